"""The measures of a validation that remain under a rule that rounds counts.

The Brier score, the calibration intercept and their relatives determine the count of events, so
they are dropped. O/E is computed from the rounded counts, as in a review.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from clinpred.metrics.calibration.observed_expected import (
    ObservedExpectedCounts,
    count_observed_expected,
)
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.counts.count_tests import CountTest
from clinpred.numerics.inference.intervals import Estimate
from clinpred.result import INTERVAL_COLUMNS
from clinpred.suppression.rounding import RoundedCounts, round_counts
from clinpred.validation.external.validation import Validation
from clinpred.validation.groups.subgroups import Subgroups

_RETAINED = ["auc", "harrell_c", "uno_c", "r2", "r2_deviance", "oe_ratio", "calibration_slope"]
_DECIMALS = 2


def round_groups(groups: Subgroups, step: int) -> Subgroups:
    """Return ``groups`` with ``sizes``, ``table`` and ``estimates`` rounded for publication."""
    table = groups.table[groups.table.index.isin(_RETAINED, "measure")].round(_DECIMALS)
    estimates = {group: _round_estimates(values) for group, values in groups.estimates.items()}
    sizes = groups.sizes.assign(n=round_counts(groups.sizes["n"].to_numpy(), step).astype(int))
    sizes["pooled"] = groups.is_large
    # "Fewer than 10 events" would narrow a count that is published as 10.
    is_replaced = sizes["note"].str.startswith("fewer") & (sizes["events"] != 0)
    sizes["note"] = sizes["note"].mask(
        is_replaced, np.where(sizes["pooled"], "", "too few to pool")
    )
    if groups.events is not None:
        rounded = _round_group_counts(groups, step)
        counts = rounded.counts
        sizes["events"] = counts.events.astype(int)
        ratios = _tabulate_ratios(
            counts, rounded.build_conservative_test(counts.test), groups.level
        )
        table.loc[table.index.isin(["oe_ratio"], "measure"), INTERVAL_COLUMNS] = ratios
        for group, estimate in zip(sizes.index, _estimate_ratios(counts), strict=True):
            if group in estimates:
                estimates[group]["oe_ratio"] = estimate
    return replace(groups, sizes=sizes, table=table, estimates=estimates, is_rounded=True)


def round_overall(overall: Validation, groups: Subgroups, step: int) -> Validation:
    """Return ``overall`` with a ``table`` that is rounded for publication."""
    table = overall.table[overall.table.index.isin(_RETAINED)].round(_DECIMALS)
    if groups.events is not None:
        total = _round_group_counts(groups, step).sum_counts()
        table.loc[["oe_ratio"], INTERVAL_COLUMNS] = _tabulate_ratios(
            total, total.test, groups.level
        )
    return replace(overall, table=table)


def _round_group_counts(groups: Subgroups, step: int) -> RoundedCounts:
    risk = np.mean([copy.risk for copy in groups.copies], 0)
    predictions = replace(groups.predictions, risk=risk)
    codes = pd.factorize(predictions.groups[groups.column].codes, sort=True)[0]
    return RoundedCounts.from_exact_counts(
        count_observed_expected(predictions, codes), step, predictions.is_estimated
    )


def _tabulate_ratios(counts: ObservedExpectedCounts, test: CountTest, level: float) -> FloatArray:
    values = np.column_stack([counts.ratio, *test.compute_interval(level)])
    return np.where(np.isnan(values[:, :1]), np.nan, values)


def _estimate_ratios(counts: ObservedExpectedCounts) -> list[Estimate]:
    """Return O/E and its standard error, to pool. A count of 0 is taken as 0.5."""
    ratios = np.maximum(counts.observed, 0.5) / counts.test.expected
    errors = np.sqrt(ratios * counts.test.variance) / counts.test.expected
    return [Estimate(ratio, error, "log") for ratio, error in zip(ratios, errors, strict=True)]


def _round_estimates(estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    return {
        name: estimate._replace(
            value=round(estimate.value, _DECIMALS), se=float(f"{estimate.se:.2g}")
        )
        for name, estimate in estimates.items()
        if name in _RETAINED
    }
