"""The table of a review, with a row for each provider."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from clinpred.metrics.calibration.observed_expected import ObservedExpectedCounts
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray, divide_or_nan
from clinpred.numerics.counts.count_tests import CountTest, compute_critical_z
from clinpred.numerics.inference.intervals import compute_normal_p_value
from clinpred.providers.inputs.provider_index import ProviderIndex
from clinpred.providers.review.options import ReviewOptions
from clinpred.providers.review.peers import PeerComparison
from clinpred.result import INTERVAL_COLUMNS

POWER = 0.8
WITHHELD_FLAGS = ["suppressed", "suppressed at source"]
RATIO_COLUMNS = [
    *INTERVAL_COLUMNS, "limit_lower", "limit_upper", "detectable", "poisson_lower", "poisson_upper",
    "peer_ratio", "peer_limit_lower", "peer_limit_upper",
]  # fmt: skip


def build_review_table(
    providers: ProviderIndex,
    counts: ObservedExpectedCounts,
    test: CountTest,
    peers: PeerComparison | None,
    rates: FloatArray,
    options: ReviewOptions,
    is_suppressed: BoolArray,
) -> pd.DataFrame:
    """Return the counts, ratios, tests and flags. Adjusted rates are O/E times ``rates``."""
    is_rated, expand = options.find_rated(counts), providers.expand_values
    statistics, flags = _compute_statistics(counts, test, rates, options)
    table = {} if np.isnan(counts.n).any() else {"n": expand(counts.n, 0)}
    table["excluded"] = providers.excluded_counts
    if not np.array_equal(counts.events, counts.observed):
        table["events"] = expand(counts.events, 0)
    observed, expected = expand(counts.observed, 0), expand(counts.expected, 0)
    table |= {"observed": observed, "expected": expected, "excess": observed - expected}
    table |= {name: expand(np.where(is_rated, v, np.nan)) for name, v in statistics.items()}
    # A suppressed provider still counts as a test, with a p-value of 1.
    table["q_value"] = _compute_q_values(np.where(is_suppressed, 1.0, table["p_value"]))
    flags = expand(np.where(is_rated, flags, "too small"), "too small")
    conditions = [is_suppressed, providers.is_suppressed_at_source]
    table["flag"] = np.select(conditions, WITHHELD_FLAGS, flags)
    if peers is not None:
        table |= _build_peer_columns(providers, counts, peers, options, table["flag"])
    return pd.DataFrame(table, providers.index)


def _build_peer_columns(
    providers: ProviderIndex,
    counts: ObservedExpectedCounts,
    peers: PeerComparison,
    options: ReviewOptions,
    model_flags: Array,
) -> dict[str, Array]:
    """Return the columns that compare each provider with its peers."""
    test, expand = peers.test, providers.expand_values
    result = _evaluate_test(test, counts.max_count, options)
    statistics = {
        "peer_expected": test.expected,
        "peer_ratio": test.observed / test.expected,
        "peer_p_value": result.p_value,
        "peer_limit_lower": result.lower_limit / test.expected,
        "peer_limit_upper": result.upper_limit / test.expected,
        "peer_chance": test.compute_false_alarm_rate(result.lower_limit, result.upper_limit),
    }
    columns = {k: expand(np.where(peers.is_compared, v, np.nan)) for k, v in statistics.items()}
    p_values = np.where(model_flags == "suppressed", 1.0, columns["peer_p_value"])
    flags = np.select(
        [peers.is_compared, peers.is_partial, options.find_rated(counts)],
        [result.flags, "suppressed at source", "too few peers"],
        "too small",
    )
    flags = np.where(np.isin(model_flags, WITHHELD_FLAGS), model_flags, expand(flags, "too small"))
    return columns | {"peer_q_value": _compute_q_values(p_values), "peer_flag": flags}


class _TestResult(NamedTuple):
    p_value: FloatArray
    lower_limit: FloatArray
    upper_limit: FloatArray
    flags: Array


def _evaluate_test(test: CountTest, max_count: FloatArray, options: ReviewOptions) -> _TestResult:
    """Return the p-values, the control limits of the counts, and the flags."""
    z, (lower_limit, upper_limit) = test.compute_z_scores(), test.compute_limits(options.level)
    upper_limit = np.where(upper_limit < max_count, upper_limit, np.inf)
    is_flagged, p_value = np.abs(z) > compute_critical_z(options.level), compute_normal_p_value(z)
    conditions = [(lower_limit == 0) & np.isinf(upper_limit), ~is_flagged, z > 0]
    flags = np.select(conditions, ["too small", "as expected", "high"], "low")
    # Rounding error must not put an unflagged provider's p-value below alpha.
    p_value = np.where(is_flagged, p_value, np.maximum(p_value, options.alpha))
    return _TestResult(p_value, lower_limit, upper_limit, flags)


def _compute_statistics(
    counts: ObservedExpectedCounts, test: CountTest, rates: FloatArray, options: ReviewOptions
) -> tuple[dict[str, FloatArray], Array]:
    """Return the numeric columns and the flags of the providers that are present."""
    (lower, upper), expected = test.compute_interval(options.level), test.expected
    p_value, lower_limit, upper_limit, flags = _evaluate_test(test, counts.max_count, options)
    null_test = test if options.allows_for_variation else counts.test
    columns = {
        "estimate": counts.ratio,
        "lower": lower,
        "upper": upper,
        "p_value": p_value,
        "limit_lower": lower_limit / expected,
        "limit_upper": upper_limit / expected,
        "detectable": counts.test.compute_detectable_ratio(upper_limit, POWER),
        "chance": null_test.compute_false_alarm_rate(lower_limit, upper_limit),
    }
    if options.reference_rate is not None or not np.isnan(rates).all():
        is_proportion = options.reference_rate is None and np.isfinite(counts.max_count).all()
        adjusted = np.minimum(rates * [counts.ratio, lower, upper], 1 if is_proportion else np.inf)
        columns |= zip(("adjusted_rate", "adjusted_lower", "adjusted_upper"), adjusted, strict=True)
    if options.preset == "shmi":
        columns["poisson_lower"] = special.gammaincinv(expected, 0.001) / expected
        columns["poisson_upper"] = special.gammaincinv(expected + 1, 0.999) / expected
    return columns, flags


def compute_pooled_rates(counts: ObservedExpectedCounts, groups: IntArray) -> FloatArray:
    """Return the crude rate of each provider's group, which is NaN if patients are not counted."""
    is_defined = ~np.isnan(counts.observed)
    observed, n = (
        np.bincount(groups, np.where(is_defined, v, 0)) for v in (counts.observed, counts.n)
    )
    return divide_or_nan(observed, n)[groups]


def _compute_q_values(p_values: FloatArray) -> FloatArray:
    """Return Benjamini and Hochberg's adjusted p-values, among those that are not NaN."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))][::-1]
    q_values = np.full(len(p_values), np.nan)
    ranks = np.arange(len(order), 0, -1)
    q_values[order] = np.minimum.accumulate(p_values[order] * len(order) / ranks)
    return q_values
