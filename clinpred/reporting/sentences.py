"""Predictions as sentences. ``templates/calculator_sentences.js`` selects the same ones.

Numbers are rounded by column, so that rows with equal rounded numbers share one formatted string.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress, pairwise
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.export.javascript import list_clipped_estimates
from clinpred.fitting.equation import Equation
from clinpred.formula.design import Inputs
from clinpred.messages import Option
from clinpred.metrics.utility.classification import check_cutoffs
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.tolerance import add_margin, is_at_least, subtract_margin
from clinpred.options import check_positive, check_proportion, check_text, reject_options
from clinpred.reporting.display_labels import DisplayLabels, format_number
from clinpred.reporting.message_catalog import CONFIDENCE_RULES, MESSAGES, PATIENT_LEVEL
from clinpred.reporting.text_array import TextArray, format_rows
from clinpred.result import format_percent
from clinpred.validation.diagnostics.uncertainty import build_distribution


class RowEstimates(NamedTuple):
    """Columns of shape (rows,), NaN where unavailable. The last two hold predictors' labels."""

    estimate: FloatArray
    lower: FloatArray
    upper: FloatArray
    patient_lower: FloatArray
    patient_upper: FloatArray
    probability_above: FloatArray
    extrapolated: TextArray
    imputed: TextArray


@dataclass(frozen=True)
class ExplanationConfig:
    """The options and model properties that select sentences, as JSON-serializable data.

    ``percent_resolution`` is the smallest percentage that the bootstrap draws can resolve.
    """

    subject: str
    kind: str
    level_text: str
    threshold: float | None
    threshold_text: str
    cutoffs: tuple[float, ...]
    categories: tuple[str, ...]
    percent_resolution: int
    has_ranges: bool
    censors_competing_events: bool

    @classmethod
    def from_options(
        cls,
        equation: Equation,
        labels: DisplayLabels,
        horizon: float | None,
        threshold: object,
        cutoffs: object,
        level: float,
    ) -> Self:
        """Validate the options for one model at one horizon."""
        outcome, design = equation.outcome, equation.design
        if not outcome.is_risk:
            reason = f"to a {outcome.family.name} outcome, which has no risk"
            reject_options(reason, cutoffs=cutoffs)
        limit = None if threshold is None else _check_threshold(threshold, outcome.prediction_name)
        return cls(
            labels.describe_subject(outcome, outcome.check_horizon(horizon)),
            outcome.prediction_name,
            format_percent(check_proportion("level", level)),
            limit,
            "" if limit is None else (format_percent if outcome.is_risk else format_number)(limit),
            *_parse_categories(cutoffs),
            1 if equation.draws is None else math.ceil(100 / len(equation.draws)),
            all(
                variable.name in design.ranges or labels.list_choices(variable, design)
                for variable in design.variables
                if variable.name in design.predictors
            ),
            may_censor_competing_events(equation),
        )

    def generate_clinician_sentences(self, rows: RowEstimates) -> Iterator[TextArray]:
        """Yield the estimate and interval, the risk category, the threshold and any warnings."""
        yield format_rows(self._describe_interval, *self._format_estimates(rows))
        if self.cutoffs:
            index, lower, upper = map(partial(_count_limits, self.cutoffs), rows[:3])
            yield format_rows(self._describe_category, index, lower == upper)
        if self.threshold is not None:
            percents = 100 * rows.probability_above
            yield format_rows(
                self._describe_threshold,
                is_at_least(rows.estimate, self.threshold),
                _round_half_up(percents),
                percents < self.percent_resolution,
                percents > 100 - self.percent_resolution,
            )
        yield format_rows(self._describe_warnings, rows.extrapolated, rows.imputed)

    def generate_patient_sentences(self, rows: RowEstimates) -> Iterator[TextArray]:
        """Yield the natural frequency or the average, then its uncertainty."""
        limits = rows.patient_lower, rows.patient_upper
        if self.kind == "risk":
            yield _describe_frequencies(rows.estimate)
            limit_texts = map(_format_per_hundred, limits)
        else:
            format_values = partial(_format_numbers, _count_decimals(rows.estimate))
            yield format_rows(MESSAGES["average"].format, format_values(rows.estimate))
            limit_texts = map(format_values, limits)
        grades = self._grade_confidence(*limits)
        yield format_rows(
            self._describe_uncertainty, rows.extrapolated, rows.imputed, grades, *limit_texts
        )

    def _describe_interval(self, value: str, lower: str, upper: str) -> str:
        sentence = MESSAGES["interval" if lower else "no_interval"].format(
            quantity=MESSAGES[self.kind],
            value=value,
            level=self.level_text,
            lower=lower,
            upper=upper,
        )
        return _join_sentences(sentence, self.censors_competing_events and MESSAGES["competing"])

    def _describe_category(self, index: int, contains_interval: bool) -> str:
        key = "category" if contains_interval else "category_uncertain"
        return MESSAGES[key].format(name=self.categories[index])

    def _describe_threshold(
        self, is_at_threshold: bool, percent: float, is_near_zero: bool, is_near_one: bool
    ) -> str:
        key, probability = "threshold", f"{percent:.0f}%"
        if is_near_zero:
            probability = MESSAGES["probability_under"].format(percent=self.percent_resolution)
        elif is_near_one:
            probability = MESSAGES["probability_over"].format(percent=100 - self.percent_resolution)
        elif math.isnan(percent):
            key = "at_threshold" if is_at_threshold else "below_threshold"
        return MESSAGES[key].format(
            kind=self.kind, threshold=self.threshold_text, probability=probability
        )

    def _describe_warnings(self, extrapolated: str, imputed: str) -> str:
        return _join_sentences(
            extrapolated and MESSAGES["extrapolated"].format(names=extrapolated),
            not self.has_ranges and MESSAGES["no_ranges"],
            imputed and MESSAGES["imputed"].format(names=imputed),
        )

    def _describe_uncertainty(
        self, extrapolated: str, imputed: str, grade: str, lower: str, upper: str
    ) -> str:
        is_risk = self.kind == "risk"
        interval = MESSAGES["range" if is_risk else "average_range"].format(
            lower=lower, upper=upper
        )
        confidence = _join_sentences(is_risk and MESSAGES[grade], lower != upper and interval)
        if extrapolated or not lower:
            confidence = MESSAGES["extrapolated_patient" if extrapolated else "no_interval_patient"]
        return _join_sentences(
            self.censors_competing_events and MESSAGES["competing_patient"],
            confidence,
            imputed and MESSAGES["imputed_patient"],
            is_risk and MESSAGES["individual"],
        )

    def _format_estimates(self, rows: RowEstimates) -> Iterator[TextArray]:
        if self.kind == "risk":
            return map(self._format_risks, rows[:3])
        width_decimals = _count_decimals(10 * (rows.upper - rows.lower))
        decimals = np.maximum(_count_decimals(rows.estimate), width_decimals)
        return map(partial(_format_numbers, decimals), rows[:3])

    def _format_risks(self, risks: FloatArray) -> TextArray:
        """Use one decimal, or as many as keep a risk on the same side of every limit."""
        limits = np.sort([*self.cutoffs, *filter(None, [self.threshold])])
        is_low = (risks < 0.001) & all(limits >= 0.001)
        is_high = (risks > 0.999) & all(limits <= 0.999)
        risks = np.where(is_low | is_high, np.nan, risks)
        decimals, pending = np.ones(len(risks), int), np.flatnonzero(~np.isnan(risks))
        for risk_decimals in range(3, 10):
            rounded = _round_half_up(risks[pending], risk_decimals)
            is_same_side = _count_limits(limits, rounded) == _count_limits(limits, risks[pending])
            pending = pending[~(is_same_side & (rounded > 0) & (rounded < 1))]
            decimals[pending] += 1

        def format_risk(risk: float, decimals: int, is_low: bool, is_high: bool) -> str:
            if is_low or is_high:
                return "<0.1%" if is_low else ">99.9%"
            return "" if math.isnan(risk) else f"{risk:.{decimals}%}"

        rounded = _round_half_up(risks, decimals + 2)
        return format_rows(format_risk, rounded, decimals, is_low, is_high)

    def _grade_confidence(self, lower: FloatArray, upper: FloatArray) -> TextArray:
        def meets_rule(odds_ratio: float, max_width: float, negligible_width: float) -> BoolArray:
            is_within_ratio = upper * (1 - lower) <= odds_ratio * lower * (1 - upper)
            return upper - lower <= np.where(is_within_ratio, max_width, negligible_width)

        is_high, is_moderate = (meets_rule(**rule) for rule in CONFIDENCE_RULES.values())
        codes = np.select([is_high & self.has_ranges, is_moderate], [0, 1], 2)
        return TextArray(codes, np.array([*CONFIDENCE_RULES, "low"]))


def may_censor_competing_events(equation: Equation) -> bool:
    """Return True if a Cox model's status expression may treat other causes as censored.

    The data determine this for an expression of one column. They do not for an expression of
    several, or for a published model.
    """
    outcome, population = equation.outcome, equation.population
    if not outcome.is_timed or outcome.response.op == "column":
        return False
    is_published = population is None or population.n is None
    return bool(outcome.censored_levels) or len(outcome.response.columns) > 1 or is_published


def list_horizons(equation: Equation, horizon: Any) -> list[Any]:
    """Return the validated values of ``horizon``: None, a number or a sequence of numbers."""
    values = horizon if pd.api.types.is_list_like(horizon) else [horizon]
    horizons = list(map(equation.outcome.check_horizon, values))
    if not 0 < len(horizons) == len(set(horizons)):
        raise ClinpredError(t"{Option('horizon', horizon)} must hold one or more distinct times.")
    return horizons


def explain_predictions(
    equation: Equation,
    inputs: Inputs,
    *,
    labels: Mapping[Any, Any] | None = None,
    horizon: Any = None,
    threshold: float | None = None,
    cutoffs: object = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """Return the columns ``clinician`` and ``patient`` for each row of ``inputs``.

    If ``horizon`` is a sequence, the index gains an outer level named ``horizon``.
    """
    display_labels, tables = DisplayLabels.from_option(labels, [equation]), []
    for time in list_horizons(equation, horizon):
        config = ExplanationConfig.from_options(
            equation, display_labels, time, threshold, cutoffs, level
        )
        estimates = _compute_estimates(equation, inputs, time, config.threshold, level)
        tables.append(_build_paragraphs(equation, inputs, display_labels, config, *estimates))
    if pd.api.types.is_list_like(horizon):
        return pd.concat(tables, keys=list(horizon), names=["horizon"])
    return tables[0]


def _build_paragraphs(
    equation: Equation,
    inputs: Inputs,
    labels: DisplayLabels,
    config: ExplanationConfig,
    estimate: FloatArray,
    *uncertainty: FloatArray,
) -> pd.DataFrame:
    def join_labels(masks: Mapping[str, BoolArray]) -> TextArray:
        # The first column gives the row count when there are no masks.
        texts = ["", *map(labels.get_column_label, masks)]
        columns = np.zeros(len(inputs), bool), *masks.values()
        return format_rows(lambda *flags: "; ".join(compress(texts, flags)), *columns)

    def format_paragraph(required: str, is_defined: bool, *sentences: str) -> str:
        if not is_defined:
            names = "; ".join(
                labels.get_column_label(variable.name) for variable in design.variables
            )
            sentences = (
                MESSAGES["needs" if required else "undefined"].format(names=required or names),
            )
        return _join_sentences(f"{config.subject.removesuffix('.')}.", *sentences)

    def build_column(sentences: Iterator[TextArray]) -> pd.Series:
        codes, texts = format_rows(format_paragraph, required, is_defined, *sentences)
        return pd.Series(texts).take(codes).set_axis(inputs.index)

    design = equation.design
    is_defined = np.isfinite(estimate) & ~np.isin(estimate, list_clipped_estimates(equation))
    required = join_labels(equation.find_unfillable(inputs))
    flagged = map(join_labels, (design.find_out_of_range(inputs), inputs.missing))
    # The placeholder 0.5 is formatted and then discarded.
    rows = RowEstimates._make([np.where(is_defined, estimate, 0.5), *uncertainty, *flagged])
    clinician = build_column(config.generate_clinician_sentences(rows))
    patient = build_column(config.generate_patient_sentences(rows))
    return pd.DataFrame({"clinician": clinician, "patient": patient})


def _compute_estimates(
    equation: Equation, inputs: Inputs, horizon: float | None, threshold: float | None, level: float
) -> list[FloatArray]:
    """Return the numeric columns of ``RowEstimates``."""
    probability_above = np.full(len(inputs), np.nan)
    if not equation.has_intervals:
        return [equation.predict(inputs, horizon), *[probability_above] * 5]
    # The first three columns are estimate, lower and upper.
    intervals = {
        value: equation.predict_ci(inputs, horizon, value).iloc[:, :3].to_numpy().T
        for value in {level, PATIENT_LEVEL}
    }
    if threshold is not None:
        distribution = build_distribution(equation, inputs, horizon)
        probability_above = distribution.compute_exceedance(threshold)
    return [*intervals[level], *intervals[PATIENT_LEVEL][1:], probability_above]


def _check_threshold(value: object, kind: str) -> float:
    if kind != "mean":
        return (check_proportion if kind == "risk" else check_positive)("threshold", value)
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ClinpredError(
            t"{Option('threshold', value)} must be a number in the outcome's units."
        )
    return float(value)


def _parse_categories(cutoffs: object) -> tuple[tuple[float, ...], tuple[str, ...]]:
    """Return cutoffs and category labels, from a sequence or from ``{name: lower bound}``."""
    if cutoffs is None:
        return (), ()
    names: list[str] = []
    if isinstance(cutoffs, Mapping):
        bounds = list(cutoffs.values())
        is_numeric = all(isinstance(bound, Real) for bound in bounds)
        if not (is_numeric and 0 in bounds and 1 < len(set(bounds)) == len(bounds)):
            raise ClinpredError(
                t"{Option('cutoffs', cutoffs)} must map each category to its lower bound, the "
                t"first at 0, as in {{'low': 0, 'intermediate': 0.1, 'high': 0.2}}."
            )
        keys = sorted(cutoffs, key=cutoffs.__getitem__)
        names = [check_text("A name in cutoffs", key) for key in keys]
        cutoffs = list(filter(None, bounds))
    limits = tuple(check_cutoffs(cutoffs).tolist())
    texts = list(map(format_percent, limits))
    ranges = [
        MESSAGES["category_first"].format(upper=texts[0]),
        *(MESSAGES["category_middle"].format(*pair) for pair in pairwise(texts)),
        MESSAGES["category_last"].format(lower=texts[-1]),
    ]
    return limits, tuple(map("{} ({})".format, names, ranges, strict=True) if names else ranges)


def _join_sentences(*sentences: Any) -> str:
    """Join the arguments that are not False or empty."""
    return " ".join(filter(None, sentences))


def _count_limits(limits: FloatArray | tuple[float, ...], values: FloatArray) -> IntArray:
    """Return the number of sorted ``limits`` at or below each value, ignoring rounding error."""
    return np.searchsorted(subtract_margin(np.asarray(limits, float)), values, "right")


def _round_half_up(values: FloatArray, decimals: IntArray | int = 0) -> FloatArray:
    """Round as the calculator does; NumPy rounds halves to even."""
    return np.floor(add_margin(values * 10**decimals + 0.5)) / 10**decimals


def _count_decimals(values: FloatArray) -> IntArray:
    """Return the number of decimals that gives three significant digits."""
    magnitudes = np.where(np.abs(values) > 0, np.abs(values), 100)
    return np.clip(2 - np.floor(np.log10(magnitudes)), 0, 8).astype(np.int64)


def _format_decimal(value: float, decimals: int) -> str:
    if math.isfinite(value):
        return f"{value:.{decimals}f}"
    return "" if math.isnan(value) else MESSAGES["infinity"]


def _format_numbers(decimals: IntArray, values: FloatArray) -> TextArray:
    return format_rows(_format_decimal, _round_half_up(values, decimals), decimals)


def _format_per_hundred(risks: FloatArray) -> TextArray:
    """Format risks as counts per 100, never as 0 or 100."""

    def format_count(per_thousand: float, per_hundred: float) -> str:
        if per_thousand < 10:
            return MESSAGES["under_one"]
        return MESSAGES["over_all"] if per_thousand > 990 else _format_decimal(per_hundred, 0)

    return format_rows(format_count, _round_half_up(1000 * risks), _round_half_up(100 * risks))


def _describe_frequencies(risks: FloatArray) -> TextArray:
    """Use the denominator 100 throughout, since a varying one misleads comparisons of risks."""

    def describe_frequency(is_tiny: bool, per_thousand: int, per_hundred: int, tail: int) -> str:
        if 10 <= per_thousand <= 990:
            return MESSAGES["some"].format(count=per_hundred, complement=100 - per_hundred)
        detail = MESSAGES["under_one_per_thousand" if is_tiny else "per_thousand"].format(
            count=tail
        )
        return MESSAGES["rare" if per_thousand < 10 else "near_certain"].format(detail=detail)

    tails = np.minimum(risks, 1 - risks)
    counts = _round_half_up(np.array([1000 * risks, 100 * risks, 1000 * tails])).astype(int)
    return format_rows(describe_frequency, tails < 0.001, *counts)
