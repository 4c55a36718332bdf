"""One validation from several of the same patients: imputed copies, or repeats of folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.fitting.equation import Equation
from clinpred.fitting.imputation.multiple_imputation import add_auxiliary, draw_imputations
from clinpred.fitting.imputation.options import ImputationOptions
from clinpred.fitting.imputation.outcome_columns import ExistingModel
from clinpred.fitting.model_frame import ModelFrame
from clinpred.formula.design import Inputs
from clinpred.formula.extrapolation import select_outside
from clinpred.frames.columns import CategoricalArray, read_groups
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.calibration.curve import Band
from clinpred.metrics.estimates import build_metric_table
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.intervals import Estimate, compute_critical_value
from clinpred.numerics.inference.rubin import compute_barnard_rubin_df, compute_between_variance
from clinpred.validation.external.validation import Validation

MAX_IMPUTED_GROUPS = 100


def _pool_limits(
    tables: FloatArray, level: float, is_imputed: bool, df: FloatArray | float = np.inf
) -> FloatArray:
    """Return mean estimates and limits from (copy, estimate/lower/upper, item) ``tables``.

    With ``is_imputed``, Rubin's rules and Barnard-Rubin degrees of freedom apply to each arm of
    the interval, which preserves its skew. ``df`` is that of each item in complete data.
    """
    estimate = tables[:, 0].mean(0)
    widths = np.sqrt(((tables[:, 1:] - tables[:, :1]) ** 2).mean(0))
    if is_imputed:
        between = compute_between_variance(tables[:, 0])
        total = (widths / compute_critical_value(level, df)) ** 2 + between
        pooled_df = compute_barnard_rubin_df(between / (total + 1e-300), len(tables), df)
        widths = compute_critical_value(level, pooled_df) * np.sqrt(total)
    return np.array([estimate, estimate - widths[0], estimate + widths[1]])


@dataclass(frozen=True, eq=False)
class PooledBand:
    """The calibration curves of the copies, pooled at each prediction."""

    bands: Sequence[Band]
    level: float
    is_imputed: bool
    is_risk: bool

    def __call__(self, predicted: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        pooled = _pool_limits(
            np.array([band(predicted) for band in self.bands]), self.level, self.is_imputed
        )
        return tuple(np.clip(pooled, 0, 1) if self.is_risk else pooled)


def pool_validations(validations: Sequence[Validation], is_imputed: bool, note: str) -> Validation:
    """Return the pooled table and curve. Other methods use the stacked, downweighted copies."""
    first, count = validations[0], len(validations)
    if count == 1:
        return first
    tables = np.array([validation.table.to_numpy().T for validation in validations])
    df = np.mean([[v.estimates[name].df for name in first.table.index] for v in validations], 0)
    table = build_metric_table(
        first.table.index,
        _pool_limits(tables, first.level, is_imputed, df),
        first.predictions.outcome.target,
    )
    predictions = first.predictions
    # The weights of stacked copies come from no column.
    weighting = predictions.weighting
    weighting = weighting if weighting.kind else replace(weighting, column="", kind="frequency")
    stacked = replace(
        predictions.select_rows(np.tile(np.arange(len(predictions.y)), count)),
        risk=np.concatenate([validation.predictions.risk for validation in validations]),
        weights=np.tile(predictions.weights / count, count),
        weighting=weighting,
        flow=predictions.flow,
        copy_count=count,
        is_imputed=is_imputed,
    )
    bands = [
        validation.calibration.band
        for validation in validations
        if validation.calibration.band is not None
    ]
    band = PooledBand(bands, first.level, is_imputed, predictions.outcome.is_risk)
    estimates = {
        name: _pool_estimates(
            [validation.estimates[name] for validation in validations], is_imputed
        )
        for name in first.estimates
    }
    curve = replace(
        first.calibration, predictions=stacked, band=band if len(bands) == count else None
    )
    return Validation(stacked, table, estimates, curve, first.level, (note, *first.remarks))


def _pool_estimates(copies: Sequence[Estimate], is_imputed: bool) -> Estimate:
    values, errors = np.transpose([estimate[:2] for estimate in copies])
    variance, df = (errors**2).mean(), np.asarray(np.mean([estimate.df for estimate in copies]))
    if is_imputed:
        variance += (between := compute_between_variance(values))
        df = compute_barnard_rubin_df(between / (variance + 1e-300), len(copies), df)
    return Estimate(values.mean(), np.sqrt(variance), copies[0].scale, float(df))


def pool_imputations(validations: Sequence[Validation]) -> Validation:
    """Return the validations of imputed copies, pooled by Rubin's rules."""
    note = (
        f"Results are pooled over {len(validations)} imputations by Rubin's rules, with "
        "Barnard-Rubin degrees of freedom."
    )
    return pool_validations(validations, True, note)


def predict_imputed_copies(
    equation: Equation,
    frame: pd.DataFrame,
    options: ImputationOptions,
    horizon: float | None,
    weighting: Weighting,
    seed: int,
    by: str | None = None,
) -> list[Predictions]:
    """Return the predictions for each completed copy of incomplete validation data.

    ``by`` is a predictor in the imputation, which would otherwise shrink group differences.
    """
    inputs, horizon = equation.design.read_inputs(frame), equation.outcome.check_horizon(horizon)
    groups = {} if by is None else {by: _read_imputation_groups(frame, by)}
    fixed = (*equation.design.parsed.offset_columns, *groups)
    imputation_inputs = Inputs({**groups, **inputs.values}, inputs.index)
    model_frame = ModelFrame.from_frame(
        frame, equation.outcome, imputation_inputs, weighting, fixed
    )
    origin = equation.detect_origin(inputs, model_frame.rows, model_frame.y, model_frame.weights)
    model_frame = model_frame.expand_frequencies()
    missing_counts = model_frame.format_missing_counts()
    note = f"Missing predictors were imputed ({missing_counts}) by {options.describe_method()}."
    labels = {name: values[model_frame.rows] for name, values in groups.items()}
    outside = select_outside(equation.design.find_out_of_range(inputs), model_frame.rows)
    template = replace(
        model_frame.build_predictions(model_frame.y, horizon, origin),
        groups=labels,
        notes=(note,) if missing_counts else (),
        outside=outside,
    )
    completed = draw_imputations(
        model_frame, add_auxiliary(model_frame, frame, options), equation.design, options,
        [seed, 1], existing_model=ExistingModel(equation.first_block.coef, by),
    )  # fmt: skip
    return [replace(template, risk=equation.predict(copy, horizon)) for copy in completed]


def _read_imputation_groups(frame: pd.DataFrame, by: str) -> CategoricalArray:
    labels = read_groups(frame, by)
    if len(labels.levels) > MAX_IMPUTED_GROUPS:
        raise DataError(
            t"Column {by!r} has {len(labels.levels):,} groups, and with {Option('impute')} the "
            t"limit is {MAX_IMPUTED_GROUPS}. Merge groups, or leave out {Option('impute')}."
        )
    return labels
