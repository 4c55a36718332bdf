"""Suppression of directly standardised rates."""

import pandas as pd
import pytest

import clinpred as cp

OPTIONS = {"observed": "deaths", "n": "n", "strata": "age", "by": "area", "per": 1000}


def build_counts(**deaths):
    deaths = {"A": [1, 2], "B": [20, 31], "C": [40, 52], "D": [61, 70], "E": [3, 90]} | deaths
    rows = [(area, age, d[age], 1000 + 500 * age) for area, d in deaths.items() for age in (0, 1)]
    return pd.DataFrame(rows, columns=["area", "age", "deaths", "n"])


@pytest.mark.parametrize("rule", ["cms", "nhs", 5])
def test_nothing_published_depends_on_a_hidden_count(rule):
    first, second = (
        cp.standardised_rates(build_counts(A=deaths), suppress=rule, **OPTIONS)
        for deaths in ([1, 2], [2, 2])
    )
    assert repr(first) == repr(second)
    assert first.to_frame().loc[["A", "E"]].isna().all(axis=None)


def test_shown_rates_have_two_digits():
    table = cp.standardised_rates(build_counts(), suppress="cms", **OPTIONS).to_frame()
    assert table.loc["D", ["observed", "estimate"]].tolist() == [131, 52]


def test_rounded_counts_give_the_same_rates():
    first, second = (
        cp.standardised_rates(build_counts(D=deaths), suppress="nhs", **OPTIONS).to_frame()
        for deaths in ([61, 70], [60, 69])
    )
    pd.testing.assert_frame_equal(first, second)
