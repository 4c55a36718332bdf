"""The checked options of a model's report, and the validations that they require."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, ClinpredWarning, format_values
from clinpred.families.outcome import Outcome
from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.frames.rows import RowFlow
from clinpred.messages import Alternatives, Option
from clinpred.metrics.censoring_model import CensoringModel
from clinpred.options import check_mapping, check_text
from clinpred.reporting.display_labels import DisplayLabels
from clinpred.reporting.report.analysis.evidence import Evidence, mark_horizons
from clinpred.reporting.report.analysis.overlap import have_same_rows, mark_overlap
from clinpred.validation.external.assessment import assess_predictions
from clinpred.validation.external.validation import Validation, split_groups
from clinpred.validation.horizons import ByHorizon, Horizon, map_horizons
from clinpred.validation.internal.bootstrap import run_bootstrap
from clinpred.validation.internal.cross_validation import CrossValidation, cross_validate
from clinpred.validation.internal.result import InternalValidation

MAX_COHORTS = 50
MAX_BOOTSTRAP_ROWS, MAX_EXPENSIVE_BOOTSTRAP_ROWS = 100_000, 10_000
"""Above these, 10 folds replace 200 resamples. The second is for a tuned or imputed fit."""

suppress_warnings = partial(warnings.catch_warnings, action="ignore", category=ClinpredWarning)
"""A context for reading data a second time, whose exclusions have already been warned of."""


@dataclass(frozen=True, eq=False)
class Study:
    """A model and its evidence, which is ordered by basis, then cohort, then horizon.

    ``horizons`` is increasing, or ``[None]`` unless the outcome is a time to event.
    """

    model: FittedModel
    labels: DisplayLabels
    horizons: list[Any]
    level: float
    censoring_model: str | None = None
    evidence: list[Evidence] = field(default_factory=list)
    no_internal_reason: str = ""

    @property
    def equation(self) -> Equation:
        """The equation with its uncertainty."""
        return self.model.equation_with_uncertainty

    @property
    def outcome(self) -> Outcome:
        """The definition of the outcome."""
        return self.model.equation.outcome

    @property
    def cohorts(self) -> list[Evidence]:
        """The evidence without the internal validation."""
        return [item for item in self.evidence if item.basis != "internal"]

    @property
    def external(self) -> list[Evidence]:
        """The evidence from patients who were not used to fit or update the model."""
        return [item for item in self.evidence if item.basis == "external"]

    @property
    def internal(self) -> list[Evidence]:
        """The internal validation at each horizon."""
        return [item for item in self.evidence if item.basis == "internal"]

    @property
    def is_updated(self) -> bool:
        """Whether the model was changed after it was fitted or published."""
        return any(step.action != "none" for step in self.equation.history[1:])

    @property
    def stored_flow(self) -> RowFlow | None:
        """The row counts of the development data, unless those data are among the cohorts."""
        population = self.equation.population
        has_data = any(item.predictions.origin == "apparent" for item in self.cohorts)
        return population.flow if population and not has_data else None


def build_study(
    model: FittedModel, validation: Any, internal: Any, labels: Any, horizon: Horizon,
    level: float, seed: int, allow_extrapolation: bool, censoring_model: str | None = None,
) -> Study:  # fmt: skip
    """Validate ``model`` in its training data, in each cohort, and internally."""
    if not isinstance(_list_results(internal)[0], InternalValidation | bool | None):
        raise ClinpredError(
            t"{Option('internal')} takes the result of bootstrap() or cross_validate(), or True or "
            t"False, not {type(_list_results(internal)[0]).__name__}. Pass new patients as "
            t"{Option('validation')}."
        )
    sources = _name_cohorts(validation)
    horizons = _check_horizons(model.equation.outcome, horizon, [*sources.values(), internal])
    CensoringModel.from_option(censoring_model, model.equation.outcome)
    display_labels = _check_labels(model.equation, labels, sources)
    study = Study(model, display_labels, horizons, level, censoring_model)
    training, evidence = _assess_training_data(study), []
    for name, source in sources.items():
        evidence += _assess_cohort(study, name, source, allow_extrapolation, training)
    if training and not any(have_same_rows(training[-1], item) for item in evidence):
        evidence = training + evidence
    results, reason = _validate_internally(study, internal, evidence, seed)
    evidence += map(_build_internal_evidence, results)
    evidence.sort(key=lambda item: ("apparent", "internal", "external").index(item.basis))
    evidence = mark_horizons(evidence, study.labels.horizons)
    return replace(study, evidence=evidence, no_internal_reason=reason)


def _list_results(value: Any) -> list[Any]:
    """Return the items of a ``ByHorizon``, or any other value as the only item."""
    return list(value.results.values()) if isinstance(value, ByHorizon) else [value]


def _check_horizons(outcome: Outcome, horizon: Horizon, sources: list[Any]) -> list[Any]:
    """Return the sorted horizons, by default those of the first result in ``sources``."""
    if horizon is None and outcome.is_timed:
        for source in sources:
            if isinstance(source, Validation | InternalValidation | ByHorizon):
                return sorted(result.predictions.horizon for result in _list_results(source))
    return sorted(_list_results(map_horizons(outcome.check_horizon, horizon)))


def _name_cohorts(validation: Any) -> dict[str, Any]:
    """Return the cohorts by name. A mapping of columns is one cohort."""
    if validation is None:
        return {}
    if isinstance(validation, list | tuple) and any(map(_is_cohort, validation[:1])):
        validation = {f"Validation {number}": data for number, data in enumerate(validation, 1)}
    if not isinstance(validation, Mapping) or (
        validation
        and not any(isinstance(data, Mapping) or _is_cohort(data) for data in validation.values())
    ):
        return {"Validation": validation}
    cohorts = {str(name): data for name, data in validation.items()}
    if not len(validation) == len(cohorts) <= MAX_COHORTS:
        remedy = Alternatives("pass model.validate(data, by='centre')", t"use {Option('by')}")
        raise ClinpredError(
            t"{Option('validation')} takes up to {MAX_COHORTS} cohorts with different names, but "
            t"has {format_values(validation)}. For many centres, {remedy}."
        )
    return cohorts


def _is_cohort(value: object) -> bool:
    return isinstance(value, Validation | ByHorizon) or hasattr(value, "columns")


def _check_labels(equation: Equation, labels: Any, sources: dict[str, Any]) -> DisplayLabels:
    """Return the calculator's labels, and those of the columns by which a validation is grouped."""
    labels = check_mapping("labels", labels)
    variable_names = {variable.name for variable in equation.design.candidate_variables}
    group_labels = {
        name: check_text(f"labels[{name!r}]", labels.pop(name))
        for source in sources.values()
        if isinstance(result := _list_results(source)[0], Validation)
        for name in result.predictions.groups
        if name in labels.keys() - variable_names
    }
    checked = DisplayLabels.from_option(labels, [equation])
    return replace(checked, columns=checked.columns | group_labels)


def _assess_data(
    study: Study, data: Any, allow_extrapolation: bool
) -> tuple[list[Validation], pd.DataFrame]:
    """Return the validation at each horizon, and the data as a frame."""
    frame, weighting = study.model.resolve_data(data)
    study.model.check_ranges(frame, allow_extrapolation)
    predictions = (
        study.model.build_predictions(frame, horizon, weighting, None, study.censoring_model)
        for horizon in study.horizons
    )
    return [assess_predictions(item, study.level) for item in predictions], frame


def _assess_training_data(study: Study) -> list[Evidence]:
    """Return the apparent performance in the data of the fit, or of the last update."""
    if study.model.frame is None:
        return []
    with suppress_warnings():
        results, frame = _assess_data(study, None, allow_extrapolation=True)
    name = "Development" if results[0].predictions.origin == "apparent" else "Update"
    prefix = f"In the {name.lower()} data"
    return [Evidence(name, prefix, "apparent", result, frame) for result in results]


def _assess_cohort(
    study: Study, name: str, source: Any, allow_extrapolation: bool, training: list[Evidence]
) -> list[Evidence]:
    """Return the evidence at each horizon. ``source`` is data, or a result of ``validate``."""
    try:
        if source is None:
            raise ClinpredError("It is None. Pass its data, or omit it.")
        if isinstance(first := _list_results(source)[0], Validation):
            frame = first.data
            results = _select_results(study, source, [frame])
        else:
            results, frame = _assess_data(study, source, allow_extrapolation)
    except ClinpredError as error:
        raise type(error)(t"Validation cohort {name!r}: {error.args[0]}") from error
    prefix = "In the validation cohort" if name == "Validation" else f"In “{name}”"
    # The basis is decided once, so that it is the same at every horizon.
    cohort = mark_overlap(
        Evidence(name, prefix, "external", results[-1], frame),
        study.model.equation,
        training[-1] if training else None,
    )
    return [
        replace(cohort, result=overall, groups=groups)
        for overall, groups in map(split_groups, results)
    ]


def _select_results(study: Study, source: Any, frames: list[Any]) -> list[Any]:
    """Return the result at each horizon. Raise if one has another horizon, level or model."""
    by_horizon = {result.predictions.horizon: result for result in _list_results(source)}
    for horizon in study.horizons:
        result = by_horizon.get(horizon)
        if result is None:
            horizons = list(by_horizon)
            actual = Option("horizon", horizons if len(horizons) > 1 else horizons[0])
            expected = Option("horizon", horizon)
        elif result.level != study.level:
            actual, expected = Option("level", result.level), Option("level", study.level)
        elif not _has_censoring_model(result, study):
            raise ClinpredError(
                t"The result has another censoring model than the report's "
                t"{Option('censoring_model', study.censoring_model)}. Make them agree."
            )
        elif any(_has_model_predictions(study.model.equation, result, frame) for frame in frames):
            continue
        else:
            raise ClinpredError(
                "The result does not hold this model's predictions, or the model has no data with "
                "which to check them. Compute the result and the report from the same fitted model."
            )
        raise ClinpredError(
            t"The result has {actual}, but the report has {expected}. Make them agree."
        )
    return [by_horizon[horizon] for horizon in study.horizons]


def _has_censoring_model(result: Any, study: Study) -> bool:
    """Return whether ``result`` has the report's censoring model, if the report names one."""
    actual = result.predictions.censoring_model
    expected = CensoringModel.from_option(study.censoring_model, study.outcome)
    is_same = (actual.method, actual.formula) == (expected.method, expected.formula)
    return is_same or study.censoring_model is None


def _has_model_predictions(equation: Equation, result: Any, frame: pd.DataFrame) -> bool:
    predictions = result.predictions
    if predictions.outcome.text != equation.outcome.text or predictions.rows.max() >= len(frame):
        return False
    inputs = equation.read_inputs(frame)[predictions.rows]
    is_complete = ~np.any([np.zeros(len(inputs), bool), *inputs.missing.values()], axis=0)
    expected = equation.predict(inputs, predictions.horizon)
    return np.allclose(expected[is_complete], predictions.risk[is_complete], rtol=1e-4)


def _validate_internally(
    study: Study, internal: Any, cohorts: list[Evidence], seed: int
) -> tuple[list[InternalValidation], str]:
    """Return the internal validation at each horizon, or the reason why there is none."""
    if not isinstance(internal, bool | None):
        frames = [item.frame for item in cohorts if item.is_apparent]
        try:
            return _select_results(study, internal, frames), ""
        except ClinpredError as error:
            raise ClinpredError(t"{Option('internal')}: {error.args[0]}") from error
    reason = _explain_no_resampling(study.model)
    if internal is False or (internal is None and reason):
        return [], reason or "It was left out of this report."
    try:
        return _run_resampling(study, seed), ""
    except ClinpredError as error:
        if internal:
            raise
        return [], f"It failed. {error}"


def _build_internal_evidence(result: InternalValidation) -> Evidence:
    groups = None
    with suppress(ClinpredError):  # only a cross-validation by cluster has groups
        groups = result.groups if isinstance(result, CrossValidation) else None
    return Evidence(
        "Internal validation", "On internal validation", "internal", result, None, groups
    )


def _explain_no_resampling(model: FittedModel) -> str:
    step = model.equation.history[-1]
    if model.frame is None:
        return (
            "It needs the patients on whom the model was fitted, which a published or saved model "
            "does not hold."
        )
    if step.action == "prevalence":
        return (
            "The model was last moved to a stated prevalence, which is not a fit that resampling "
            "can repeat."
        )
    return (
        "Resampling cannot repeat the choice that the closed test made." if step.is_tested else ""
    )


def _run_resampling(study: Study, seed: int) -> list[InternalValidation]:
    with suppress_warnings():
        learner = study.model.resampling_model
    is_expensive = learner.options.is_regularised or learner.options.impute
    run: Any = partial(run_bootstrap, n_boot=200, method=None, interval="optimism")
    if len(learner.cohort.y) > (
        MAX_EXPENSIVE_BOOTSTRAP_ROWS if is_expensive else MAX_BOOTSTRAP_ROWS
    ):
        run = partial(cross_validate, folds=10, repeats=None, by=None, holdout=None)
    horizon = study.horizons if study.outcome.is_timed else None
    run = partial(run, level=study.level, censoring_model=study.censoring_model)
    return _list_results(run(learner, horizon=horizon, seed=seed, n_jobs=-1))
