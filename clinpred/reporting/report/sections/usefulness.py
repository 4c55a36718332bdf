"""The section on clinical usefulness: net benefit, and classification at each threshold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap

import numpy as np
import pandas as pd
from scipy.special import logit

from clinpred.families.outcome import Outcome
from clinpred.metrics.calibration.curve import compute_centiles
from clinpred.metrics.calibration.grouped import count_patients
from clinpred.metrics.utility.decision_curve import DecisionCurve
from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.numerics.tolerance import subtract_margin
from clinpred.reporting.report.analysis.evidence import (
    MAX_DESCRIBED_COHORTS,
    MIN_PATIENTS,
    Evidence,
    build_answer,
    select_strongest,
)
from clinpred.reporting.report.document import (
    Block,
    Figures,
    Row,
    Section,
    Table,
    Text,
    format_fixed,
    format_interval,
    format_proportion,
    render_figure,
)
from clinpred.result import format_percent

MAX_ROWS = 8
_ROUND_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9)
_GUIDE = Text(
    "A threshold is the risk at which one would act. Choosing 10% says that finding one event is "
    "worth nine needless interventions. Net benefit counts the events found, less the needless "
    "interventions at that rate of exchange. Predictions help only at thresholds where they beat "
    "both treating all and treating none, and do so “clearly” where the intervals of both "
    "differences lie above 0. The threshold is a clinical choice. Net benefit does not show that "
    "using the model changes care or outcomes."
)


def build_section(
    evidence: Sequence[Evidence], outcome: Outcome, thresholds: FloatArray | None
) -> Section:
    """Return a decision curve and a table for each item of the strongest evidence."""
    heading = "Would it improve decisions?"
    if not outcome.is_risk:
        return Section(
            "usefulness",
            heading,
            answer="Not assessed. Net benefit weighs decisions made on a risk, and these "
            f"predictions are of a {outcome.prediction_name}.",
        )
    curves = {
        item: _build_curve(item, thresholds)
        for item in select_strongest(evidence)
        if item.predictions.n >= 2 * MIN_PATIENTS and np.isfinite(item.get_interval("auc")[0])
    }
    figures = [
        render_figure(
            _restrict_curve(curve, values).plot, f"Decision curve: {item.label}.", 4.6, 3.7
        )
        for item, curve in curves.items()
        if len(values := select_separated_thresholds(curve))
    ]
    blocks: list[Block] = [_GUIDE, Figures(figures), *starmap(_build_table, curves.items())]
    answer = build_answer(evidence, partial(_summarise_cohorts, curves=curves))
    return Section("usefulness", heading, blocks if curves else (), answer)


def _summarise_cohorts(evidence: list[Evidence], curves: dict[Evidence, DecisionCurve]) -> str:
    """Return the answer for the ``evidence`` of one horizon."""
    suffix = evidence[0].horizon_suffix
    curves = {item: curves[item] for item in evidence if item in curves}
    if not curves:
        return (
            f"Not known{suffix}. It takes at least {2 * MIN_PATIENTS} patients, some with the "
            "event and some without."
        )
    if len(curves) <= MAX_DESCRIBED_COHORTS:
        return "\n".join(starmap(_describe_benefit, curves.items()))
    count = sum(not _find_useful_ranges(curve, True).empty for curve in curves.values())
    return (
        f"In {count} of {len(curves)} cohorts there are thresholds at which acting on the model "
        f"clearly beats treating all and treating none{suffix}."
    )


def _build_curve(item: Evidence, thresholds: FloatArray | None) -> DecisionCurve:
    """Return the curve. Default thresholds end where under ``MIN_PATIENTS`` would be treated."""
    curve = item.result.decision_curve(thresholds=thresholds)  # type: ignore[union-attr]
    if curve.has_explicit_thresholds:
        return curve
    count = max(_find_distinct_thresholds(curve)["none"].sum(), 10)
    return _restrict_curve(curve, curve.thresholds[:count])


def _restrict_curve(curve: DecisionCurve, thresholds: FloatArray) -> DecisionCurve:
    return replace(curve, benefit=replace(curve.benefit, thresholds=thresholds))


def _find_distinct_thresholds(curve: DecisionCurve) -> dict[str, BoolArray]:
    """Return masks of where the model differs from treating all, or none, for ``MIN_PATIENTS``.

    Elsewhere the strategies coincide, and any difference is noise in the correction for optimism.
    """
    predictions = curve.benefit.models[0]
    tail = MIN_PATIENTS / predictions.n
    low, high = compute_centiles(predictions, np.array([tail, 1 - tail]))
    return {"all": curve.thresholds > low, "none": curve.thresholds <= high}


def _get_min_run_length(curve: DecisionCurve) -> int:
    """Return how many thresholds must agree: of many, one or two are significant by chance."""
    return 1 if len(curve.thresholds) <= MAX_ROWS else 3


def _find_useful_ranges(curve: DecisionCurve, confident: bool) -> pd.DataFrame:
    """Return the ``start`` and ``end`` of each range where the model beats both defaults."""
    thresholds = curve.thresholds[np.logical_and(*_find_distinct_thresholds(curve).values())]
    if not len(thresholds):
        return pd.DataFrame()
    ranges = _restrict_curve(curve, thresholds).useful_range(confident=confident)
    lengths = thresholds.searchsorted(ranges["end"]) - thresholds.searchsorted(ranges["start"]) + 1
    return ranges[lengths >= _get_min_run_length(curve)] if confident else ranges


def _describe_benefit(item: Evidence, curve: DecisionCurve) -> str:
    estimated, significant = _find_useful_ranges(curve, False), _find_useful_ranges(curve, True)
    text, defaults = f"{item.prefix}, acting on the model", "treating all and treating none"
    if estimated.empty:
        text += f" does not beat {defaults} at any threshold examined."
    elif significant.empty:
        text += (
            f" does not clearly beat {defaults} at any threshold examined. Its lead at "
            f"{_format_longest_range(estimated)} could be chance."
        )
    else:
        text += f" clearly beats {defaults} at {_format_longest_range(significant)}."
    text += _describe_harm(curve)
    if curve.has_explicit_thresholds and item.is_last_horizon:
        text += " Only the chosen thresholds were examined."
    if item.is_apparent and item.is_last_horizon:
        text += " This is apparent benefit, which tends to flatter."
    return text


def _describe_harm(curve: DecisionCurve) -> str:
    for default, is_distinct in _find_distinct_thresholds(curve).items():
        differences = curve.difference("model", f"treat {default}")
        harmful = differences["threshold"][(differences["upper"] < 0) & is_distinct]
        if len(harmful) >= _get_min_run_length(curve):
            start, end = map(format_percent, harmful.iloc[[0, -1]])
            extent = start if start == end else f"some thresholds from {start} to {end}"
            return f" It does clearly worse than treating {default} at {extent}."
    return ""


def _format_longest_range(ranges: pd.DataFrame) -> str:
    longest = ranges.loc[(ranges["end"] - ranges["start"]).idxmax(), ["start", "end"]]
    start, end = map(format_percent, longest)
    text = f"a threshold of {start}" if start == end else f"thresholds from {start} to {end}"
    return f"{text} and some others" if len(ranges) > 1 else text


def _select_table_thresholds(curve: DecisionCurve) -> FloatArray:
    """Return up to ``MAX_ROWS`` of the user's thresholds, or 5 round ones near the prevalence."""
    thresholds = curve.thresholds
    if curve.has_explicit_thresholds:
        indices = np.linspace(0, len(thresholds) - 1, MAX_ROWS).round().astype(int)
        return thresholds[np.unique(indices)]
    thresholds = np.intersect1d(thresholds, _ROUND_THRESHOLDS)
    distances = abs(logit(thresholds) - logit(curve.prevalence))
    return np.sort(thresholds[distances.argsort(kind="stable")[:5]])


def select_separated_thresholds(curve: DecisionCurve) -> FloatArray:
    """Return thresholds with either none or at least ``MIN_PATIENTS`` patients between them.

    Otherwise the change in net benefit discloses the outcome of a patient with a known risk. The
    thresholds of the table have priority.
    """
    predictions, thresholds = curve.benefit.models[0], curve.thresholds
    codes = subtract_margin(thresholds).searchsorted(predictions.risk, "right")
    cumulative_counts = count_patients(predictions, codes).cumsum()
    total = cumulative_counts[-1]
    counts_below = np.r_[cumulative_counts, np.full(len(thresholds), total)]
    boundaries, selected = {0.0, float(total)}, []
    for index in np.r_[thresholds.searchsorted(_select_table_thresholds(curve)), : len(thresholds)]:
        if not any(0 < abs(counts_below[index] - other) < MIN_PATIENTS for other in boundaries):
            boundaries.add(float(counts_below[index]))
            selected.append(thresholds[index])
    return np.unique(selected)


def _build_table(item: Evidence, curve: DecisionCurve) -> Table:
    table = curve.to_frame().set_index(["strategy", "threshold"])
    format_benefit = partial(format_fixed, digits=2 if curve.prevalence < 0.05 else 1)
    candidates = _select_table_thresholds(curve)
    rows: list[Row] = []
    for threshold in np.intersect1d(candidates, select_separated_thresholds(curve)):
        row = table.loc["model", threshold]
        positives = row.true_positives
        proportions = positives + row.false_positives, positives / curve.prevalence
        rows.append([
            f"{format_percent(threshold)} or more",
            *map(format_proportion, np.clip(proportions, 0, 1)),
            format_interval(100 * row, format_benefit),
            format_benefit(100 * table.at[("treat all", threshold), "estimate"]),
        ])  # fmt: skip
    header = ["Treat at a risk of", "Treated", "Events found", "Net benefit", "Treating all"]
    note = (
        f"Net benefit is per 100 patients, with its {format_percent(curve.level)} interval. "
        "The last column is that of treating all; that of treating none is 0."
    )
    if len(rows) < len(candidates):
        note += (
            f" A threshold is left out if it would set apart fewer than {MIN_PATIENTS} patients, "
            "whose outcomes it could disclose."
        )
    return Table(f"Acting at a threshold: {item.label}.", header, rows, note)
