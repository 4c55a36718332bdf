"""Computation of each provider's CUSUM and VLAD."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.families.outcome import Outcome
from clinpred.frames.columns import get_series, read_groups
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictor, RowPredictions, build_predictions
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.counts.cusum import CaseDistribution, RunLength, compute_cusum_path
from clinpred.numerics.counts.overdispersion import estimate_excess_variance
from clinpred.providers.cusum.analysis import CusumAnalysis
from clinpred.providers.cusum.options import CusumOptions
from clinpred.providers.cusum.ordering import rank_times, sort_cases
from clinpred.providers.inputs.blank_outcomes import check_blank_outcomes
from clinpred.providers.inputs.layout_checks import check_patient_rows
from clinpred.providers.inputs.provider_index import ProviderIndex, encode_groups
from clinpred.providers.review.layout import LayoutOptions, read_layout
from clinpred.suppression.rules import redact_row_notes

_MAX_PROVIDERS = _MAX_EXPECTED = 10_000
_WINDOW_SIZE = 25
"""The number of consecutive cases over which a provider's true rate is taken as constant."""


@dataclass(frozen=True)
class _OrderedPredictor:
    """A predictor whose rows are also incomplete where ``missing`` marks the order as unknown."""

    predictor: Predictor
    missing: dict[str, BoolArray]

    def predict_rows(self, frame: pd.DataFrame, horizon: float | None) -> RowPredictions:
        predictions = self.predictor.predict_rows(frame, horizon)
        return replace(predictions, missing={**predictions.missing, **self.missing})


def check_cusum_outcome(outcome: Outcome) -> Outcome:
    """Return ``outcome`` if it is binary or a count."""
    if outcome.is_timed or outcome.is_continuous:
        raise ClinpredError(
            "A CUSUM adds each case's outcome in turn, so it needs a yes/no outcome or a count, "
            f"not {outcome.text}. Use a status known for every case, such as death by 30 days."
        )
    return outcome


def analyse_cases(
    frame: pd.DataFrame,
    outcome: Outcome,
    predictor: Predictor,
    options: CusumOptions,
    order: str,
    layout_options: LayoutOptions,
) -> CusumAnalysis:
    """Compute the charts. ``clinpred.cusum`` describes the parameters."""
    check_cusum_outcome(outcome)
    layout = read_layout(frame, layout_options)
    frame, names = layout.frame, layout.columns
    check_patient_rows(frame, names)
    ranks, is_file_order = rank_times(frame, order, names)
    predictors = [_OrderedPredictor(predictor, {order: ranks < 0})]
    (predictions,) = build_predictions(
        frame, outcome, predictors, horizon=None, weighting=Weighting(), groups=names
    )
    groups = {name: read_groups(frame, name) for name in names}
    check_blank_outcomes(frame, predictions, predictor, groups)
    providers = ProviderIndex.from_codes(*encode_groups(frame, groups), predictions.rows, None)
    if len(providers.index) > _MAX_PROVIDERS or predictions.risk.max() > _MAX_EXPECTED:
        raise DataError(
            t"A CUSUM takes up to {_MAX_PROVIDERS:,} providers, and expected counts up to "
            t"{_MAX_EXPECTED:,} a row. Check {Option('by')} and {Option('risk')}, or split the "
            t"data."
        )
    keys = providers.codes * (ranks.max() + 1) + ranks[predictions.rows]
    case_order, is_batch_end = sort_cases(keys, predictions)
    rows = predictions.rows[case_order]
    y, risk = predictions.y[case_order], predictions.risk[case_order]
    sizes = np.bincount(providers.codes)
    cases = pd.DataFrame(
        {
            "provider": providers.index[providers.is_present].to_flat_index().repeat(sizes),
            "case": np.concatenate([np.arange(1, size + 1) for size in sizes]),
            "row": frame.index[rows].to_flat_index(),
            "order": get_series(frame, order).array[rows],
            "observed": y,
            "expected": risk,
        },
        copy=False,
    )
    distribution = CaseDistribution(outcome.is_risk)
    if not outcome.is_risk:
        windows = _assign_windows(providers.codes[case_order], is_batch_end)
        excess = estimate_excess_variance(
            np.asarray(y, float), np.asarray(risk, float), predictions.weights, windows
        )
        distribution = CaseDistribution(False, excess)
    tables, summaries = zip(
        *(
            _compute_direction(cases, providers, is_batch_end, options, ratio, distribution)
            for ratio in options.ratios
        ),
        strict=True,
    )
    notes = _describe_method(options, outcome, order, is_file_order, not is_batch_end.all())
    if distribution.excess:
        notes.append("Counts vary more than Poisson counts, so are taken as negative binomial.")
    notes += redact_row_notes(predictions) if options.rule else predictions.describe_rows()
    notes += layout.redacted_notes if options.rule else layout.notes
    return CusumAnalysis(
        pd.concat(tables, ignore_index=True), pd.concat(summaries), ranks[rows], options,
        layout.labels,
        next(iter(layout.hierarchy), None), outcome, tuple(notes),
    )  # fmt: skip


def _assign_windows(provider_codes: IntArray, is_batch_end: BoolArray) -> IntArray:
    """Return a code for each short window of a provider's cases.

    The variance within windows is unaffected by a change in the provider's rate. A window holds
    whole batches, since a batch is sorted by outcome.
    """
    batch_ends = np.flatnonzero(is_batch_end)
    windows = batch_ends.repeat(np.diff(batch_ends, prepend=-1)) // _WINDOW_SIZE
    return pd.factorize(provider_codes * len(windows) + windows)[0]


def _compute_direction(
    cases: pd.DataFrame,
    providers: ProviderIndex,
    is_batch_end: BoolArray,
    options: CusumOptions,
    ratio: float,
    distribution: CaseDistribution,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cases and the summary of every provider's chart for one ``ratio``."""
    sizes, expand = np.bincount(providers.codes), providers.expand_values
    arrays = cases["observed"].to_numpy(), cases["expected"].to_numpy(), is_batch_end
    segments = zip(*(np.split(array, np.cumsum(sizes)[:-1]) for array in arrays), strict=True)
    *paths, statistics = zip(
        *(_compute_chart(options, ratio, distribution, *segment) for segment in segments),
        strict=True,
    )
    vlad, cusum, is_signal = map(np.concatenate, paths)
    observed, expected, thresholds, run_lengths, signal_counts = np.transpose(statistics)
    direction = "worse" if ratio > 1 else "better"
    summary = {
        "direction": direction,
        "n": expand(sizes, 0),
        "excluded": providers.excluded_counts,
        "observed": expand(observed.astype(int), 0),
        "expected": expand(expected, 0),
        "threshold": expand(thresholds),
        "run_length": expand(run_lengths),
        "signals": expand(signal_counts.astype(int), 0),
    }
    upper = thresholds.repeat(sizes)
    cases = cases.assign(
        vlad=vlad, direction=direction, estimate=cusum, lower=0.0, upper=upper, signal=is_signal
    )
    return cases, pd.DataFrame(summary, providers.index)


def _compute_chart(
    options: CusumOptions,
    ratio: float,
    distribution: CaseDistribution,
    y: FloatArray,
    risk: FloatArray,
    is_batch_end: BoolArray,
) -> tuple[FloatArray, FloatArray, BoolArray, tuple[float, ...]]:
    """Return one provider's VLAD, CUSUM and signal mask, of shape (cases,), and its statistics.

    The statistics are O, E, the threshold, its run length, and the number of signals.
    """
    batch_ends = np.flatnonzero(is_batch_end)
    sizes = np.diff(batch_ends, prepend=-1)
    chain = RunLength(risk, ratio, distribution, sizes)
    threshold = options.threshold or chain.solve_threshold(options.run_length)
    increments = distribution.compute_increments(y, risk, ratio)
    if len(sizes) < len(y):
        increments = np.add.reduceat(increments, batch_ends - sizes + 1)
    cusum, is_signal = compute_cusum_path(increments, threshold, options.reset)
    return (
        np.cumsum(risk - y)[batch_ends].repeat(sizes),
        cusum.repeat(sizes),
        is_signal.repeat(sizes) & is_batch_end,
        (y.sum(), risk.sum(), threshold, chain.compute_run_length(threshold), is_signal.sum()),
    )


def _describe_method(
    options: CusumOptions, outcome: Outcome, order: str, is_file_order: bool, has_ties: bool
) -> list[str]:
    ratios = " and ".join(f"{ratio:g}" for ratio in options.ratios)
    file_order = ", whose labels are taken in the order of the file" if is_file_order else ""
    ties = f" Cases with the same {order} are added as one batch." if has_ties else ""
    return [
        f"Charts test for {'an odds' if outcome.is_risk else 'a rate'} ratio of {ratios}, and "
        f"{'restart at 0' if options.reset else 'carry on'} after a signal. run_length is the mean "
        "number of cases to a false signal, given the provider's own case mix.",
        f"Cases are in order of {order}{file_order}.{ties}",
    ]
