"""No total determines a hidden count: audits by linear programming and by enumeration."""

import time
from collections import defaultdict
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import clinpred as cp
from clinpred.suppression import complementary
from clinpred.suppression.rules import RULES


def simulate_table(generator, shape, mean, density=1.0):
    table = pd.DataFrame(product(*map(range, shape)), columns=list("abc")[: len(shape)])
    table = table[generator.random(len(table)) < density].reset_index(drop=True)
    by = list(table)
    table["e"] = mean * generator.uniform(0.7, 1.3, len(table))
    table["o"] = generator.poisson(table["e"])
    return table, by


def find_suppressed(table, by, rule="cms", **options):
    review = cp.oe_from_counts(table, observed="o", expected="e", by=by, suppress=rule, **options)
    flags = review.to_frame()["flag"].reindex(table.set_index(by).index)
    return (flags == "suppressed").to_numpy()


def build_totals(table, by):
    """Return a row for each total over a proper subset of ``by`` that is not a single cell."""
    rows = [np.ones((1, len(table)))]
    for size in range(1, len(by)):
        for names in combinations(by, size):
            groups = table.groupby(list(names)).ngroup().to_numpy()
            if groups.max() + 1 < len(table):
                rows.append(np.eye(groups.max() + 1)[:, groups])
    return np.vstack(rows)


def compute_widths(totals, counts, is_suppressed, lower, upper):
    """Return the width of each hidden count's feasible range, given the totals and the bounds."""
    program = {
        "A_eq": totals[:, is_suppressed],
        "b_eq": totals[:, is_suppressed] @ counts[is_suppressed],
        "bounds": np.column_stack(np.broadcast_arrays(lower, upper, counts)[:2])[is_suppressed],
    }
    widths = np.full(len(counts), np.inf)
    for cell, objective in zip(
        np.flatnonzero(is_suppressed), np.eye(is_suppressed.sum()), strict=True
    ):
        widths[cell] = -linprog(-objective, **program).fun - linprog(objective, **program).fun
    return widths + 1e-6


def assert_undetermined(table, by, counts, is_suppressed, max_small_count=10):
    """Return the reader knows every total, and which hidden counts are 0, small and large."""
    counts, totals = counts.to_numpy(), build_totals(table, by)
    is_small = (counts > 0) & (counts <= max_small_count)
    lower = np.where(counts > max_small_count, max_small_count + 1, is_small)
    upper = np.where(counts > max_small_count, np.inf, max_small_count * is_small)
    assert is_suppressed[is_small].all()
    assert (compute_widths(totals, counts, is_suppressed, lower, upper)[is_small] >= 1).all()


@pytest.mark.parametrize(
    ("shape", "mean", "rule"),
    [((8,), 14, "cms"), ((8, 8), 18, "cms"), ((6, 6), 13, "nhs"), ((4, 3, 3), 19, "cms")],
)
def test_totals_and_bounds_determine_no_small_count(shape, mean, rule):
    generator = np.random.default_rng(1)
    for _ in range(4):
        table, by = simulate_table(generator, shape, mean)
        is_suppressed = find_suppressed(table, by, rule)
        assert_undetermined(table, by, table["o"], is_suppressed, RULES[rule].max_small_count)


@pytest.mark.parametrize("solver_work", [complementary.MAX_SOLVER_WORK, 0])
@pytest.mark.parametrize(("shape", "mean"), [((7, 7), 0.8), ((9, 6), 15), ((4, 4, 3), 14)])
def test_sparse_tables_are_as_safe_as_with_every_cell_hidden(shape, mean, solver_work, monkeypatch):
    monkeypatch.setattr(complementary, "MAX_SOLVER_WORK", solver_work)
    table, by = simulate_table(np.random.default_rng(2), shape, mean, 0.4 + 0.4 * (len(shape) > 2))
    counts, totals, is_suppressed = (
        table["o"].to_numpy(),
        build_totals(table, by),
        find_suppressed(table, by),
    )
    widths = compute_widths(totals, counts, is_suppressed, 0, np.inf)
    max_widths = compute_widths(totals, counts, np.ones_like(is_suppressed), 0, np.inf)
    assert (widths >= np.minimum(max_widths, 1))[counts > 0].all()


def test_a_bridge_between_two_hidden_rectangles_is_protected():
    counts = np.full((5, 5), 30)
    counts[:2, :2] = counts[2:4, 2:4] = counts[1, 2] = 6
    table = pd.DataFrame(product(range(5), repeat=2), columns=["a", "b"])
    table = table.assign(o=counts.ravel(), e=20)
    is_suppressed = find_suppressed(table, ["a", "b"])
    assert is_suppressed.sum() == 10
    assert_undetermined(table, ["a", "b"], table["o"], is_suppressed)


def test_totals_of_a_nesting_column_determine_no_count():
    table, by = simulate_table(np.random.default_rng(3), (9, 5), 15)
    table["region"], by = table["a"] // 3, ["region", *by]
    is_suppressed = find_suppressed(table, by)
    assert 0 < is_suppressed.mean() < 0.6
    assert_undetermined(table, by, table["o"], is_suppressed)


def test_non_events_are_protected_whether_or_not_patients_are_known():
    generator = np.random.default_rng(4)
    for _ in range(3):
        table, by = simulate_table(generator, (6, 6), 19)
        non_events = pd.Series(generator.poisson(17, len(table)))
        table["n"] = table["o"] + non_events
        table["e"] = np.minimum(table["e"], table["n"])
        is_suppressed = find_suppressed(table, by, n="n")
        assert_undetermined(table, by, non_events, is_suppressed)
        counts, totals = table["o"].to_numpy(), build_totals(table, by)
        assert (compute_widths(totals, counts, is_suppressed, 0, table["n"]) >= 1).all()


@pytest.mark.parametrize("rule", ["cms", "nhs"])
def test_a_reader_who_knows_the_algorithm_finds_no_small_count(rule):
    """Group all tables by what they publish. Each group must hold two values of a small count."""
    rule, index, tables = RULES[rule], pd.Index(list("ABCD")), defaultdict(list)
    for first, second in product(range(24), repeat=2):
        counts = np.array([first, second, 60 - first - second, 40.0])
        is_suppressed = rule.find_suppressed(
            index, counts, np.zeros(4), np.array([20.0, 9, 30, 40]), False
        )
        tables[tuple(np.where(is_suppressed, -1, counts))].append(counts)
    for candidates in map(np.array, tables.values()):
        assert (np.ptp(candidates, axis=0) > 0)[rule.is_small(candidates).any(0)].all()


def test_the_complementary_provider_does_not_depend_on_observed_counts():
    for counts in ([3, 12, 50, 60], [3, 50, 12, 60], [10, 60, 50, 12]):
        table = pd.DataFrame({"a": range(4), "o": counts, "e": [9, 30, 20, 40]})
        assert find_suppressed(table, ["a"]).tolist() == [True, False, True, False]


def test_thousands_of_cells_take_seconds_and_stay_mostly_visible():
    table, by = simulate_table(np.random.default_rng(5), (500, 12), 20)
    start = time.process_time()
    is_suppressed = find_suppressed(table, by)
    assert time.process_time() - start < 10
    assert is_suppressed.sum() < 2.5 * table["o"].between(1, 10).sum()
