"""Observed against expected events: the one definition behind validations and reviews.

A yes/no outcome is a Poisson-binomial count. A count outcome is a Poisson one, or negative binomial
if patients of the same group vary more than that. With censoring or sampling weights, the count is
a binomial or Poisson one divided by its design effect, and likewise with clusters or strata.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from clinpred.errors import ClinpredError
from clinpred.frames.rows import Weighting
from clinpred.messages import Alternatives
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.utility.positives import is_followup_too_short
from clinpred.numerics.arrays import FloatArray, IntArray, divide_or_nan, dot
from clinpred.numerics.counts.case_mix import CaseMix
from clinpred.numerics.counts.count_tests import (
    MIN_EXPECTED,
    CountTest,
    NegativeBinomialTest,
    ScaledCountTest,
    build_poisson_test,
    to_scaled_test,
)
from clinpred.numerics.counts.design_effects import estimate_design_effects
from clinpred.numerics.counts.overdispersion import ExcessVariance, estimate_excess_variance
from clinpred.numerics.counts.poisson_binomial import PoissonBinomialTest
from clinpred.numerics.ranks import argsort_stable

_PRIOR_EVENTS = 2.0


@dataclass(frozen=True, eq=False)
class ObservedExpectedCounts:
    """Each group's patients, recorded events, observed and expected counts, and their test.

    ``observed`` differs from ``events`` under censoring or sampling weights, and is NaN where
    follow-up ends before the horizon. ``test`` is undefined where ``ratio`` is NaN.
    """

    n: FloatArray
    events: FloatArray
    observed: FloatArray
    expected: FloatArray
    test: CountTest
    max_count: FloatArray
    """The largest count that each group could have had."""

    @classmethod
    def from_poisson_counts(
        cls, n: FloatArray, observed: FloatArray, expected: FloatArray, mid_p_weight: float
    ) -> ObservedExpectedCounts:
        """Return counts that follow a Poisson distribution."""
        test = build_poisson_test(observed, np.maximum(expected, MIN_EXPECTED), mid_p_weight)
        return cls(n, observed, observed, expected, test, test.max_count)

    @property
    def excess(self) -> ExcessVariance | None:
        """The within-group variance in excess of Poisson's; None without overdispersion."""
        return self.test.excess if isinstance(self.test, NegativeBinomialTest) else None

    @property
    def ratio(self) -> FloatArray:
        """O/E; NaN where ``expected`` is below ``MIN_EXPECTED``."""
        return divide_or_nan(self.observed, self.expected * (self.expected >= MIN_EXPECTED))


def compute_overall_interval(predictions: Predictions, level: float) -> tuple[float, float]:
    """Return the mid-P interval of O/E for all rows. NaN if E is 0."""
    counts = count_observed_expected(predictions, np.zeros(len(predictions.y), np.intp))
    if np.isnan(counts.ratio[0]):
        return np.nan, np.nan
    lower, upper = counts.test.compute_interval(level)
    return float(lower[0]), float(upper[0])


def estimate_overdispersion(predictions: Predictions) -> float | None:
    """Return the ratio of the variance to Poisson's; None except for overdispersed counts."""
    if not predictions.outcome.is_count:
        return None
    excess = estimate_excess_variance(
        predictions.y, predictions.risk, predictions.weights, np.zeros(len(predictions.y), np.intp)
    )
    return None if excess is None else excess.factor


def count_observed_expected(
    predictions: Predictions, codes: IntArray, mid_p_weight: float = 0.5
) -> ObservedExpectedCounts:
    """Return the counts of the groups in ``codes``, which start at 0 and have no empty group.

    ``mid_p_weight`` is the fraction of the observed count's probability in each tail.
    """
    outcome, weights = predictions.outcome, predictions.weights
    if outcome.is_continuous:
        raise ClinpredError(
            t"O/E compares counts of events, but {outcome.text} is a continuous outcome. "
            t"Use {Alternatives('validate(by=...)', 'clinpred validate --by')} to compare mean "
            t"outcomes with mean predictions."
        )
    if predictions.weighting.has_units:
        return _count_clustered(predictions, codes, mid_p_weight)
    row_counts = np.bincount(codes) if codes.any() else np.array([len(codes)])

    def sum_groups(values: FloatArray) -> FloatArray:
        if len(row_counts) == 1:
            return dot(weights[None], values)
        return np.bincount(codes, weights * values)

    n = weights.sum(keepdims=True) if len(row_counts) == 1 else np.bincount(codes, weights)
    expected = sum_groups(predictions.risk)
    events, clipped_expected = sum_groups(predictions.response), np.maximum(expected, MIN_EXPECTED)
    if outcome.is_risk and not predictions.is_estimated:
        case_mix = CaseMix.from_risks(predictions.risk, weights, codes, row_counts)
        exact_test = PoissonBinomialTest(events, clipped_expected, n, mid_p_weight, case_mix)
        return ObservedExpectedCounts(n, events, events, expected, exact_test, n)
    counts = ObservedExpectedCounts.from_poisson_counts(n, events, expected, mid_p_weight)
    if predictions.is_estimated:
        return _estimate_counts(predictions, codes, row_counts, counts)
    excess = estimate_excess_variance(
        predictions.y, predictions.risk, weights, codes, is_by_group=True
    )
    if excess is None:
        return counts
    concentration = sum_groups(predictions.risk**2) / clipped_expected**2
    zero_probability = np.average(predictions.y == 0, weights=weights) ** n
    test = NegativeBinomialTest(
        events, clipped_expected, counts.max_count, mid_p_weight, excess, concentration,
        zero_probability,
    )  # fmt: skip
    return replace(counts, test=test)


def _count_clustered(
    predictions: Predictions, codes: IntArray, mid_p_weight: float
) -> ObservedExpectedCounts:
    """Return the counts of independent rows, with their variance times the design effect."""
    weighting, risk = predictions.weighting, predictions.risk
    independent = replace(predictions, weighting=Weighting(weighting.column, weighting.kind))
    counts = count_observed_expected(independent, codes, mid_p_weight)
    if predictions.outcome.is_timed:
        residuals, order = np.empty(len(codes)), argsort_stable(codes)
        groups = _split_predictions(independent, codes, np.bincount(codes))
        residuals[order] = np.concatenate([_compute_residuals(group)[1] for group in groups])
    else:
        residuals = predictions.y - np.nan_to_num(counts.ratio)[codes] * risk
    if codes.any():
        units = weighting.get_units()
        variances = risk * (1 - risk) if predictions.outcome.is_risk else risk
        effects = estimate_design_effects(
            np.nan_to_num(residuals), np.sqrt(np.maximum(variances, MIN_EXPECTED)),
            predictions.weights, predictions.variance_weights, codes, units.codes[predictions.rows],
            None if weighting.survey_strata is None else units.strata, weighting.small_sample,
        )  # fmt: skip
    else:
        effects = np.nan_to_num(predictions.compute_variance_inflation(residuals, 0.95), nan=1)
    test = to_scaled_test(counts.test)
    return replace(counts, test=replace(test, scale=test.scale * effects))


def _compute_residuals(group: Predictions) -> tuple[float, FloatArray]:
    """Return the mean outcome, and each row's influence on O - ratio * E."""
    n = group.total_weight
    mean, influence = group.estimate_observed()
    expected = max(float(group.weights @ group.risk) / n, MIN_EXPECTED)
    return mean, n * influence - mean * (group.risk / expected - 1)


def _estimate_counts(
    predictions: Predictions, codes: IntArray, row_counts: IntArray, counts: ObservedExpectedCounts
) -> ObservedExpectedCounts:
    """Return the weighted sums in ``counts``, adjusted for censoring or sampling weights."""
    n, events, max_count, expected = counts.n, counts.events, counts.max_count, counts.test.expected
    groups = _split_predictions(predictions, codes, row_counts)
    observed, scale = n * np.transpose([*map(_estimate_mean_and_scale, groups)])
    if predictions.outcome.is_risk:
        max_count = n
    else:
        scale = np.maximum(scale, _compute_pooled_variance(predictions, codes) / expected)
    test = ScaledCountTest(
        np.nan_to_num(observed), expected, max_count, counts.test.mid_p_weight, scale
    )
    if predictions.weighting.is_sampling:
        n, events = row_counts.astype(float), np.bincount(codes, predictions.response)
    return ObservedExpectedCounts(n, events, observed, counts.expected, test, max_count)


def _compute_pooled_variance(predictions: Predictions, codes: IntArray) -> FloatArray:
    """Return the variance of each group's weighted total, with the overdispersion of all groups.

    An estimate from a small group alone is biased downward.
    """
    risk = predictions.risk
    excess = estimate_excess_variance(predictions.y, risk, np.ones(len(risk)), codes)
    variances = 0 if excess is None else risk * (1 + excess.compute_excess_ratio(risk))
    return np.bincount(codes, predictions.variance_weights * variances)


def _split_predictions(
    predictions: Predictions, codes: IntArray, row_counts: IntArray
) -> Iterable[Predictions]:
    if len(row_counts) == 1:
        return [predictions]
    return map(predictions.select_rows, np.split(argsort_stable(codes), np.cumsum(row_counts)[:-1]))


def _estimate_mean_and_scale(group: Predictions) -> tuple[float, float]:
    """Return the mean outcome, and the design effect per patient (1 over the effective size).

    The design effect is the linearised variance of O - ratio * E over the binomial or Poisson
    variance. With few events that is unstable, and with none undefined, so it is shrunk towards
    Kish's design effect of the sampling and censoring weights, with a weight of ``_PRIOR_EVENTS``.
    """
    n = group.total_weight
    if is_followup_too_short(group, slice(None)):
        return np.nan, 1 / n
    mean, residuals = _compute_residuals(group)
    if group.outcome.is_risk and mean > 1 - MIN_EXPECTED:
        mean = 1.0
    variance = group.compute_variance(residuals)
    nominal_variance = n * mean * (1 - mean if group.outcome.is_risk else 1)
    kish_effect = group.compute_variance(group.censoring_weights) / n
    return mean, float(
        (variance + _PRIOR_EVENTS * kish_effect) / (nominal_variance + _PRIOR_EVENTS) / n
    )
