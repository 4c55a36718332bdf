"""The options of a public ``validate`` call, applied to predictions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from clinpred.errors import ClinpredError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.imputation.options import ImputationOptions
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions
from clinpred.options import check_seed, reject_options
from clinpred.suppression.rules import RuleName, select_rule
from clinpred.validation.external.assessment import Smoother, assess_predictions
from clinpred.validation.external.imputation_pooling import pool_imputations, predict_imputed_copies
from clinpred.validation.external.validation import Validation, ValidationSource
from clinpred.validation.groups.grouped_validation import GroupedValidation
from clinpred.validation.groups.subgroups import validate_by_group
from clinpred.validation.groups.suppressed_validation import (
    SuppressedValidation,
    validate_with_suppression,
)
from clinpred.validation.horizons import ByHorizon, Horizon, map_horizons
from clinpred.validation.internal.bootstrap import add_bootstrap_intervals

type ValidationResult = Validation | SuppressedValidation | ByHorizon[Validation]
"""What ``validate`` returns: the second with ``suppress``, the third with several horizons."""


def validate_model(
    fitted_model: FittedModel,
    source: ValidationSource,
    weighting: Weighting,
    *,
    by: str | None,
    horizon: Horizon,
    impute: ImputationOptions,
    suppress: RuleName | None,
    censoring_model: str | None = None,
    **options: Any,
) -> ValidationResult:
    """Validate a model on ``source.frame``. ``options`` go to ``build_validation``."""
    seed = check_seed(source.seed)

    def validate_at(horizon: float | None) -> Validation | SuppressedValidation:
        if impute:
            copies = predict_imputed_copies(
                fitted_model.equation, source.frame, impute, horizon, weighting, seed, by
            )
            model = copies[0].with_censoring_model(censoring_model, source.frame).censoring_model
            copies = [replace(copy, censoring_model=model) for copy in copies]
        else:
            copies = [
                fitted_model.build_predictions(
                    source.frame, horizon, weighting, by, censoring_model
                )
            ]
        return build_validation(copies, source, by=by, suppress=suppress, **options)

    return map_horizons(validate_at, horizon, suppress=suppress)


def build_validation(
    copies: Sequence[Predictions],
    source: ValidationSource,
    *,
    by: str | None,
    level: float,
    smoother: Smoother,
    knots: int | None,
    n_boot: int | None,
    suppress: RuleName | None = None,
) -> Validation | SuppressedValidation:
    """Return the validation of one set of predictions, or pooled over imputed ``copies``."""
    seed = check_seed(source.seed)
    if by is not None:
        reject_options(
            "to a validation by group", n_boot=n_boot, knots=knots, smoother=smoother != "spline"
        )
    if suppress is not None:
        rule = select_rule(suppress)
        if by is None:
            raise ClinpredError(
                t"{Option('suppress', suppress)} hides groups, so it requires {Option('by')}. Name "
                t"the column of groups, or omit {Option('suppress')}."
            )
        return validate_with_suppression(copies, by, level, rule, source)
    if smoother == "lowess":
        reject_options(t"to {Option('smoother', 'lowess')}", n_boot=n_boot)
    validations = [assess_predictions(copy, level, smoother, knots) for copy in copies]
    if n_boot is not None:
        validations = [add_bootstrap_intervals(result, n_boot, seed) for result in validations]
    overall = replace(pool_imputations(validations), source=source)
    if by is None:
        return overall
    groups = validate_by_group(copies[0], by, level, copies[1:])
    return GroupedValidation(**vars(overall), groups=groups, overall=overall)
