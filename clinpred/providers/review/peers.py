"""The comparison of each provider with its peers: the others in the same period."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from clinpred.metrics.calibration.observed_expected import ObservedExpectedCounts
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.counts.count_tests import (
    MIN_EXPECTED,
    CountTest,
    ScaledCountTest,
    to_scaled_test,
)
from clinpred.numerics.counts.group_calibration import fit_group_calibration
from clinpred.numerics.counts.peer_variation import build_peer_test
from clinpred.numerics.links import LOG, LOGIT
from clinpred.providers.review.cells import group_cells
from clinpred.providers.review.data import ReviewData
from clinpred.suppression.rounding import RoundedCounts

MIN_PEERS = 10


@dataclass(frozen=True, eq=False)
class PeerComparison:
    """The test against peers, for the cells that are present. It holds where ``is_compared``.

    ``names`` are the index levels whose values a cell shares with its peers.
    """

    names: tuple[str, ...]
    test: CountTest
    is_compared: BoolArray
    is_partial: BoolArray


def select_peer_names(
    index: pd.Index, hierarchy: Sequence[str], period_name: str | None
) -> tuple[str, ...]:
    """Return the period, and the lower levels whose values recur under different providers.

    A specialty is compared with that specialty elsewhere, and a surgeon with all other surgeons.
    """
    names = [
        name
        for name in hierarchy[1:]
        if len(group_cells(index, [hierarchy[0], name])[0]) >= 2 * len(index.unique(name))
    ]
    return (*names, period_name) if period_name else tuple(names)


def compare_with_peers(
    data: ReviewData,
    rounded: RoundedCounts | None,
    is_rated: BoolArray,
    is_partial: BoolArray,
    names: tuple[str, ...],
) -> PeerComparison | None:
    """Test the rated cells in groups that share ``names``. Return None if all groups are too small.

    ``is_partial`` marks the cells that lack rows which were suppressed at source. With ``rounded``,
    only the rounded totals are used.
    """
    providers, counts = data.providers, rounded.counts if rounded else data.counts
    groups = group_cells(providers.index, names)[1][providers.is_present]
    is_eligible = is_rated & ~is_partial
    is_compared = is_eligible & (np.bincount(groups, is_eligible) >= MIN_PEERS)[groups]
    if not is_compared.any():
        return None
    if rounded or data.source.predictions is None:
        recalibrated = _recalibrate_totals(counts, groups, is_compared)
    else:
        recalibrated = _recalibrate_patients(data, groups, is_compared)
    test: CountTest = build_peer_test(recalibrated, groups, is_compared)
    if rounded:
        test = rounded.scale_expected(test.expected / counts.test.expected).build_conservative_test(
            test
        )
    return PeerComparison(names, test, is_compared, is_partial)


def _recalibrate_patients(
    data: ReviewData, groups: IntArray, is_compared: BoolArray
) -> ScaledCountTest:
    """Return the cells' test after each group's intercept and slope are fitted to its patients."""
    predictions, codes, test = data.source.predictions, data.providers.codes, data.counts.test
    assert predictions is not None
    link = LOGIT if predictions.outcome.is_risk else LOG
    weights = predictions.combined_weights * is_compared[codes]
    risk = fit_group_calibration(
        link, predictions.risk, predictions.response, weights, groups[codes]
    )
    weighted_risk = risk * predictions.weights
    recalibrated = _replace_expected(test, np.bincount(codes, weighted_risk))
    if not data.source.is_risk or data.source.is_estimated:
        return recalibrated
    # Unequal risks make the variance less than the binomial one, by a factor that the slope alters.
    variance = np.bincount(codes, weighted_risk * (1 - risk))
    if data.source.has_units:
        risk = predictions.risk
        independent = np.bincount(codes, predictions.weights * risk * (1 - risk))
        variance *= test.variance / np.maximum(independent, MIN_EXPECTED)
    scale = variance * recalibrated.scale / recalibrated.variance
    return replace(recalibrated, scale=np.maximum(scale, 1e-3))


def _recalibrate_totals(
    counts: ObservedExpectedCounts, groups: IntArray, is_compared: BoolArray
) -> ScaledCountTest:
    """Return the cells' test, with a slope fitted to their mean risks if those are known."""
    test = to_scaled_test(counts.test)
    if not test.is_bounded:
        return test
    n = test.max_count
    risk = fit_group_calibration(
        LOGIT, test.expected / n, test.observed / n, n * is_compared, groups
    )
    return _replace_expected(test, n * risk)


def _replace_expected(test: CountTest, expected: FloatArray) -> ScaledCountTest:
    return replace(to_scaled_test(test), expected=np.maximum(expected, MIN_EXPECTED))
