"""The signals of risk of bias that can be computed from the data and the fit."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from clinpred.fitting.inspection.sample_shortfall import describe_sample_shortfall
from clinpred.fitting.inspection.summary import build_summary
from clinpred.frames.rows import RowFlow
from clinpred.metrics.calibration.observed_expected import estimate_overdispersion
from clinpred.reporting.report.analysis.evidence import MIN_SLOPE, Evidence
from clinpred.reporting.report.analysis.study import Study
from clinpred.reporting.report.document import (
    Cell,
    Row,
    Section,
    Table,
    Text,
    format_list,
    format_proportion,
)
from clinpred.result import format_count

MAX_EXCLUDED_PROPORTION, MIN_EVENTS = 0.05, 100
_GUIDE = Text(
    "These are only the signals that can be computed. Their absence does not mean a low risk "
    "of bias, which also depends on how patients were chosen and how predictors and outcomes "
    "were measured. PROBAST is the tool for a full assessment."
)


class Signal(NamedTuple):
    """One check. ``concern`` names the problem; it is empty if there is none, None if unknown."""

    topic: str
    finding: str
    concern: str | None = ""


def assess_model_bias(study: Study) -> list[Signal]:
    """Return the signals of a model and its validations."""
    flows = {"Development": study.stored_flow} if study.stored_flow else {}
    flows |= {item.name: item.predictions.flow for item in study.cohorts}
    return [
        _assess_sample_size(study),
        assess_exclusions(flows),
        _assess_selection(study),
        _assess_overfitting(study),
        *assess_dispersion(study.cohorts, study.equation.is_overdispersed),
        assess_validation_size(study.external),
    ]


def build_section(signals: Sequence[Signal]) -> Section:
    """Return the table of ``signals``."""
    verdicts = {None: Cell("Not known", "", "quiet"), "": Cell("No signal")}
    rows: list[Row] = [
        [topic, verdicts.get(concern, Cell("Concern", "", "caution")), finding]
        for topic, finding, concern in signals
    ]
    table = Table("Signals of risk of bias.", ["Topic", "Signal", "Finding"], rows, is_prose=True)
    return Section("bias", "Signals of risk of bias", [_GUIDE, table])


def build_bias_warning(signals: Sequence[Signal]) -> Text:
    """Return the concerns in one line, for the top of the page."""
    concerns = "; ".join(signal.concern for signal in signals if signal.concern)
    return Text(concerns and f"Signals of risk of bias: {concerns}.", "caution")


def assess_exclusions(flows: dict[str, RowFlow]) -> Signal:
    """Return whether any cohort lost over ``MAX_EXCLUDED_PROPORTION`` of its rows."""
    build_signal = partial(Signal, "Exclusions")
    proportions = {
        name: flow.excluded / flow.total for name, flow in flows.items() if flow.excluded
    }
    if not flows:
        return build_signal("No rows are recorded.", None)
    if not proportions:
        return build_signal("No row that was given was excluded.")
    cohorts = (f"{format_proportion(value)} of “{name}”" for name, value in proportions.items())
    text = f"Excluded for missing values: {format_list(cohorts)}."
    if max(proportions.values()) <= MAX_EXCLUDED_PROPORTION:
        return build_signal(text)
    return build_signal(
        f"{text} Complete rows may not be typical of all.",
        f"over {MAX_EXCLUDED_PROPORTION:.0%} of rows were excluded",
    )


def assess_validation_size(external: Sequence[Evidence]) -> Signal:
    """Return whether there are external cohorts, with ``MIN_EVENTS`` at every horizon."""
    if not external:
        return Signal(
            "External validation", "There is none in this report.", "no test in new patients"
        )
    outcome, topic = external[0].outcome, "Size of the validation"
    unit = "patients" if outcome.is_continuous else "events"
    if outcome.is_risk:
        unit += " or non-events"
    if small_cohorts := format_list(
        f"“{item.name}”{item.horizon_suffix}"
        for item in external
        if item.limiting_count < MIN_EVENTS
    ):
        text = (
            f"There are under {MIN_EVENTS} {unit} in {small_cohorts}, too few to judge "
            "calibration well."
        )
        return Signal(topic, text, "a small validation sample")
    scope = " in each cohort" if external[0].name != external[-1].name else ""
    unit = unit.replace(" or ", " and as many ")
    return Signal(topic, f"There are at least {MIN_EVENTS} {unit}{scope}.")


def _assess_sample_size(study: Study) -> Signal:
    equation, build_signal = study.model.equation, partial(Signal, "Sample size")
    population = equation.population
    if population is None or population.n is None or not population.parameter_count:
        return build_signal(
            "The size of the development sample, or the number of candidate parameters, is not "
            "recorded.",
            None,
        )
    ratio = build_summary(equation, study.level).events_per_parameter
    text = (
        f"{format_count(population.n, 'patient')} for "
        f"{format_count(population.parameter_count, 'candidate parameter')}"
    ) + (f", with {ratio:,.1f} events per parameter." if np.isfinite(ratio) else ".")
    if not study.outcome.family.is_standard:
        return build_signal(f"{text} Riley's criteria do not cover this kind of model.", None)
    if population.r2 is None:
        return build_signal(f"{text} The fit that Riley's criteria need is not recorded.", None)
    if shortfall := describe_sample_shortfall(equation):
        return build_signal(f"{text} {shortfall}", "too small a development sample")
    return build_signal(f"{text} That meets Riley's criteria at this strength of prediction.")


def _assess_selection(study: Study) -> Signal:
    step, build_signal = study.equation.history[0], partial(Signal, "Selection of predictors")
    if step.action != "fit":
        return build_signal("How the predictors were chosen is not recorded.", None)
    if step.has_selection:
        text = "Backward selection chose terms from the same data, which exaggerates their effects."
        if study.internal and not study.is_updated:
            text += " The internal validation repeats it."
        return build_signal(text, "predictors chosen from the data")
    text = "The fit kept every term in the formula."
    if "penalty" in step.details:
        text = "The penalty shrinks effects, and may drop some."
    return build_signal(
        f"{text} Any choice made before the formula was written cannot be seen here."
    )


def _assess_overfitting(study: Study) -> Signal:
    """Return the signal of the lowest corrected calibration slope over the horizons."""
    build_signal, metric = partial(Signal, "Overfitting"), "calibration_slope"
    if not study.internal:
        concern = "no internal validation" if study.model.development else None
        return build_signal(f"There is no internal validation. {study.no_internal_reason}", concern)
    slopes = [item.get_interval(metric)[0] for item in study.internal]
    if np.isnan(slopes).all():
        return build_signal("The corrected calibration slope could not be estimated.", None)
    item = study.internal[index := np.nanargmin(slopes)]
    text = f"The corrected calibration slope is {item.format_inline(metric)}"
    text += f"{item.horizon_suffix}, where it is lowest." if item.horizon_suffix else "."
    if round(slopes[index], 2) < MIN_SLOPE:
        text += f" Under {MIN_SLOPE}, predictions are likely to be too extreme in new patients."
        return build_signal(text, "overfitting")
    if study.is_updated:
        return build_signal(f"{text} That tests the last update, not the original fit.", None)
    return build_signal(text)


def assess_dispersion(cohorts: Sequence[Evidence], is_robust: bool = False) -> Iterator[Signal]:
    """Yield whether counts are overdispersed. ``is_robust`` refers to the model's covariance."""
    if not cohorts or not cohorts[0].outcome.is_count or cohorts[0].outcome.family.has_dispersion:
        return
    factor, prefix = max(
        (estimate_overdispersion(item.predictions) or 0, item.prefix) for item in cohorts
    )
    if factor:
        text = (
            f"{prefix}, the variance is {factor:.1f} times that of Poisson counts. The intervals "
            "of the measures allow for that. The model's own "
            f"{'are robust too' if is_robust else 'may be too narrow'}."
        )
        yield Signal("Overdispersion", text, "counts that vary more than the model allows")
    else:
        text = "The counts do not clearly vary more than a Poisson model allows."
        yield Signal("Overdispersion", text)
