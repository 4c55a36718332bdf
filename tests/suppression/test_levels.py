"""No combination of a review's tables determines a small count: an audit by linear programming."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.optimize import linprog

import clinpred as cp
from clinpred.errors import ClinpredError

THRESHOLD = 5
NAMES = ["hospital", "specialty", "quarter"]
QUARTERS = ["2024 Q1", "2024 Q2", "2024 Q3"]


def simulate_table(seed):
    """Hospitals differ so much in size that totals at every level are small."""
    rng = np.random.default_rng(seed)
    cells = product(range(6), "ab", QUARTERS, "xy")
    table = pd.DataFrame(cells, columns=[*NAMES, "diagnosis"])
    table["e"] = np.array([0.3, 1, 2, 6, 9, 14])[table["hospital"]] * rng.uniform(0.5, 1.5, 72)
    table["o"] = rng.poisson(table["e"])
    return table[rng.random(72) < 0.9].rename(columns={"quarter": "date"}).reset_index(drop=True)


def review_table(table, **options):
    return cp.oe_from_counts(
        table, observed="o", expected="e", by=NAMES[:2], date="date", totals=False, **options
    )


def list_cells(table, review, selection=None):
    """Yield the mask of the input rows in each cell of ``review``, and its published count."""
    results = review.to_frame()
    for key, count in results["observed"].items():
        values = dict(zip(results.index.names, np.atleast_1d(np.array(key, object)), strict=True))
        mask = np.ones(len(table), bool)
        for name, value in (values | (selection or {})).items():
            if name != "quarter":
                mask &= table[name] == value
            elif value in QUARTERS:
                mask &= table["date"] == value
            else:
                mask &= table["date"] != QUARTERS[2 if value.startswith("Jan") else 0]
        yield mask.to_numpy(float), count


def collect_cells(table):
    """Return every cell that a review publishes, with and without rolling windows."""
    cells = []
    for review in (review_table(table, suppress=THRESHOLD, rolling=size) for size in (None, 2)):
        for size in (1, 2, 3):
            for names in combinations(NAMES, size):
                if names != ("quarter",):  # which is a sum of published cells only
                    cells += list_cells(table, review.aggregate(names))
    review = review_table(table, suppress=THRESHOLD)
    for hospital, period in product((1, 3, 5), (None, QUARTERS[-1])):
        selection = {"hospital": hospital} | ({"quarter": period} if period else {})
        cells += list_cells(
            table, review.drill_down(hospital, "diagnosis", period=period), selection
        )
    return cells


@pytest.mark.parametrize("seed", range(2))
def test_no_combination_of_tables_determines_a_small_count(seed):
    table = simulate_table(seed)
    counts, cells = table["o"].to_numpy(), collect_cells(table)
    published = [(mask, count) for mask, count in cells if pd.notna(count)]
    assert all(mask @ counts == count and not 0 < count <= THRESHOLD for mask, count in published)
    known = np.array([np.ones(len(table)), *(mask for mask, _ in published)])
    small = np.unique([mask for mask, _ in cells if 0 < mask @ counts <= THRESHOLD], axis=0)
    assert len(small) > 10 and len(published) > 30
    for mask in small:
        low, high = (linprog(s * mask, A_eq=known, b_eq=known @ counts).fun for s in (1, -1))
        assert -high - low >= 1 - 1e-6


def test_a_total_by_period_is_the_sum_of_the_published_providers():
    review = review_table(simulate_table(0), suppress=THRESHOLD)
    providers = review.aggregate(["hospital", "quarter"]).to_frame()["observed"]
    totals = review.aggregate("quarter").to_frame()["observed"]
    assert providers.hasnans and totals.tolist() == providers.groupby("quarter").sum().tolist()


@pytest.mark.parametrize(("rule", "change"), [("cms", 0), ("nhs", 2)])
def test_peer_statistics_use_no_hidden_or_unrounded_count(rule, change):
    observed = np.array([3, 25, *range(40, 100, 5)])
    changed = np.array([6, 33, *(observed[2:] + change)])
    first, second = (
        cp.oe_from_counts(
            {"o": counts, "e": np.linspace(20, 90, 14), "n": np.arange(14) * 50 + 300},
            observed="o", expected="e", n="n", suppress=rule,
        )
        for counts in (observed, changed)
    )  # fmt: skip
    assert first.to_frame()["peer_flag"].eq("suppressed").tolist() == [True] * 2 + [False] * 12
    assert_frame_equal(first.to_frame(), second.to_frame())
    assert repr(first) == repr(second)


def test_a_custom_threshold_hides_only_its_own_range():
    data = {"o": [3, 6, 7, 40], "e": [3, 30, 9, 40]}
    review = cp.oe_from_counts(data, observed="o", expected="e")
    assert review.suppressed(5).to_frame()["observed"].isna().tolist() == [True, False, True, False]
    assert "from 1 to 5" in review.suppressed(5).methods
    for rule in (True, 1, 2.5, None):
        with pytest.raises(ClinpredError, match="whole number from 2"):
            review.suppressed(rule)
