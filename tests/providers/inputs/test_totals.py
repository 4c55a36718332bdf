"""Totals, subtotals and benchmarks are omitted, and ordinary rows are kept."""

import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from clinpred.api.providers import oe_from_counts, standardised_rates
from clinpred.errors import ClinpredWarning, DataError
from clinpred.providers.inputs.count_table import read_count_table


def review_counts(data, by="hospital"):
    return oe_from_counts(data, observed="o", expected="e", by=by)


def simulate_counts(procedures=("Colon", "Hip", "Knee"), hospitals="ABCD", seed=0):
    rng = np.random.default_rng(seed)
    levels = {"hospital": list(hospitals), "procedure": procedures, "year": [2023, 2024]}
    data = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    expected = rng.lognormal(2, 1, len(data)).round(1) + 0.1
    return data.assign(o=rng.poisson(expected), e=expected)


def append_totals(data, column, label):
    keys = [name for name in ("hospital", "procedure", "year") if name != column]
    totals = data.groupby(keys, as_index=False)[["o", "e"]].sum().assign(**{column: label})
    return pd.concat([data, totals]).sample(frac=1, random_state=1).reset_index(drop=True)


@pytest.mark.parametrize("by", ["hospital", ["hospital", "year"], "procedure"], ids=str)
@pytest.mark.parametrize(
    ("column", "label"),
    [
        ("procedure", "All procedures"),
        ("procedure", "TOTAL"),
        ("procedure", "Gesamt"),
        ("hospital", "England"),
        ("hospital", "NYS - All Hospitals"),
        ("hospital", "California"),
        ("year", "Total"),
    ],
)
def test_totals_leave_the_review_unchanged(column, label, by):
    data = simulate_counts()
    with pytest.warns(ClinpredWarning, match=label):
        review = review_counts(append_totals(data, column, label), by)
    assert_frame_equal(
        review.to_frame(), review_counts(data, by).to_frame(), check_index_type=False
    )
    assert label in review.methods


def test_totals_in_two_columns():
    data = simulate_counts()
    margins = append_totals(append_totals(data, "procedure", "All"), "hospital", "Statewide")
    with pytest.warns(ClinpredWarning, match="Statewide.*All"):
        assert_frame_equal(review_counts(margins).to_frame(), review_counts(data).to_frame())


def test_total_with_its_own_code_and_a_subset_of_providers():
    data = {"code": [0, 1, 2], "name": ["England", "A", "B"], "o": [900, 12, 9], "e": [900, 8, 9]}
    with pytest.warns(ClinpredWarning, match="England"):
        assert review_counts(data, "code").to_frame().index.tolist() == [1, 2]


@pytest.mark.parametrize("hip_count", ["*", "1"])
def test_total_replaces_incomplete_components(hip_count):
    data = {
        "hospital": list("AAABBBC"),
        "procedure": [*["All procedures", "Colon", "Hip"] * 2, "All procedures"],
        "o": ["12", "8", hip_count, "9", "5", "4", "30"],
        "e": [7, 4, 3, 9, 5, 4, 28],
    }
    with pytest.warns(ClinpredWarning, match="All procedures"):
        table = review_counts(data).to_frame()
    assert table[["observed", "expected"]].to_numpy().tolist() == [[12, 7], [9, 9], [30, 28]]


@pytest.mark.parametrize("labels", [("North Total", "South Total"), ("Subtotal", "Subtotal")])
def test_spreadsheet_subtotals(labels):
    data = {
        "hospital": ["A", "B", labels[0], "C", "D", labels[1], "Grand Total"],
        "o": [3, 4, 7, 5, 6, 11, 18],
        "e": [2.5, 4, 6.5, 5, 7, 12, 18.5],
    }
    with pytest.warns(ClinpredWarning, match="3 rows were left out"):
        assert review_counts(data).to_frame().index.tolist() == list("ABCD")


def test_label_that_contains_a_subset():
    data = {"hospital": "A", "kind": ["All PCI", "Elective PCI", "CABG"], "o": [9, 4, 20]}
    with pytest.warns(ClinpredWarning, match="All PCI"):
        review = review_counts(pd.DataFrame(data).assign(e=[8, 5, 21]))
    assert review.overall["observed"] == 29


def test_total_label_that_contradicts_its_components_is_rejected():
    data = {"hospital": "A", "kind": ["All procedures", "Hip", "Knee"], "o": [2, 9, 8], "e": 5}
    with pytest.raises(DataError, match="All procedures"):
        review_counts(pd.DataFrame(data))


def test_provider_that_reports_only_a_total_is_kept():
    data = {"hospital": list("ABB"), "kind": ["All procedures", "Hip", "Knee"], "o": [30, 4, 5]}
    assert review_counts(data | {"e": [28, 4, 6]}).to_frame()["observed"].tolist() == [30, 9]


def test_standardised_rates_omit_totals():
    data = simulate_counts()
    options = {"observed": "o", "n": "e", "strata": "procedure", "by": "hospital"}
    with pytest.warns(ClinpredWarning, match="England"):
        rates = standardised_rates(append_totals(data, "hospital", "England"), **options)
    assert_frame_equal(rates.to_frame(), standardised_rates(data, **options).to_frame())


@pytest.mark.parametrize(
    "procedures",
    [
        ("Total hip replacement", "Total knee replacement", "Hemiarthroplasty"),
        ("Total", "Subtotal", "Partial"),
        ("ALL", "AML", "CLL"),
        ("CABG", "Valve", "Combined"),
        ("Hip", "Knee", "All other procedures"),
        ("Colectomy, total", "Colectomy, left", "Colectomy, right"),
    ],
    ids=lambda procedures: procedures[0],
)
def test_ordinary_tables_lose_no_row(procedures):
    hospitals = ["All Saints", "New England Baptist", "State University", "National Heart"]
    for seed in range(8):
        data = simulate_counts(procedures, hospitals, seed)
        assert review_counts(data).overall["observed"] == data["o"].sum()


def test_england_beside_wales_is_a_provider():
    data = {"hospital": ["England", "Scotland", "Wales"], "o": [900, 90, 50], "e": [890, 95, 55]}
    assert len(review_counts(data).to_frame()) == 3


@pytest.mark.parametrize("by", ["hospital", ["hospital", "year"]], ids=str)
@pytest.mark.parametrize(
    "label",
    ["England average", "National", "Average", "National rate", "Mean (all trusts)", "Peer group"],
)
def test_benchmark_rows_are_not_providers(label, by):
    data = simulate_counts()
    benchmarks = data[data["hospital"] == "A"].assign(hospital=label, o=9, e=0.5)
    with pytest.warns(ClinpredWarning, match=re.escape(label)):
        review = review_counts(pd.concat([data, benchmarks]), by)
    assert_frame_equal(review.to_frame(), review_counts(data, by).to_frame())


@pytest.mark.parametrize("by", ["code", None])
def test_fractional_benchmark_beside_a_total(by):
    data = {
        "code": range(5),
        "name": ["A", "B", "C", "England average", "England"],
        "o": [12, 9, 20, 13.67, 41],
        "e": [8, 9, 21, 12.67, 38],
    }
    with pytest.warns(ClinpredWarning, match="2 rows were left out"):
        assert review_counts(data, by).to_frame().index.tolist() == [0, 1, 2]


@pytest.mark.parametrize("by", ["hospital", "rating"])
@pytest.mark.parametrize(
    "ratings",
    [
        ("Good", "Average", "Poor"),
        ("Above the national average", "Same as the national average", "Not available"),
        ("Average risk", "Mean Creek", "Median sternotomy"),
    ],
    ids=lambda ratings: ratings[0],
)
def test_ratings_are_not_benchmarks(ratings, by):
    data = {"hospital": list("ABC"), "rating": ratings, "o": [5, 11, 9], "e": [7, 9, 12]}
    assert review_counts(data, by).overall["observed"] == 25


@pytest.mark.parametrize("label", ["Overall", "North total"])
def test_total_label_that_is_not_a_sum_needs_a_decision(label):
    data = pd.DataFrame({"hospital": ["A", "B", label], "o": [20, 30, 9], "e": [21, 28, 4]})
    with pytest.raises(DataError, match=f"{label!r} in 'hospital' are labelled like.*totals=True"):
        review_counts(data)
    assert read_count_table(data, ["o", "e"], ["hospital"], False).rows.tolist() == [0, 1, 2]
    with pytest.warns(ClinpredWarning, match="1 row was left out"):
        assert read_count_table(data, ["o", "e"], ["hospital"], True).rows.tolist() == [0, 1]


def simulate_regions(seed=0):
    """Return hospitals, and the same table with a row before each region's hospitals."""
    rng = np.random.default_rng(seed)
    regions = np.repeat(["Avon", "Borders", "Cumbria", "Devon", "Essex"], [4, 6, 1, 3, 5])
    expected = rng.lognormal(3, 0.7, len(regions)).round(1)
    hospitals = pd.DataFrame({"region": regions, "o": rng.poisson(expected), "e": expected})
    hospitals["hospital"] = [f"Hospital {letter}" for letter in "ABCDEFGHIJKLMNOPQRS"]
    subtotals = hospitals.groupby("region", as_index=False)[["o", "e"]].sum()
    table = pd.concat([subtotals.assign(hospital=subtotals["region"]), hospitals])
    return hospitals, table.sort_values("region", kind="stable", ignore_index=True)


def add_country(table):
    total = {"hospital": ["Albion"], "o": table["o"].sum() / 2, "e": table["e"].sum() / 2}
    return pd.concat([pd.DataFrame(total), table])


REGION_LAYOUTS = {
    "above": lambda table: table,
    "below": lambda table: table[::-1],
    "first": lambda table: table.sort_values("hospital", key=lambda s: s.str.contains("Hospital")),
    "nested": add_country,
    "rounded": lambda table: table.assign(e=table["e"] + 0.1 * (table.index == 0)),
}


@pytest.mark.parametrize("layout", REGION_LAYOUTS)
def test_region_rows_are_not_providers(layout):
    hospitals, table = simulate_regions()
    with pytest.warns(ClinpredWarning, match="'(Avon|Essex)' in 'hospital'"):
        review = review_counts(REGION_LAYOUTS[layout](table.drop(columns="region")))
    assert_frame_equal(review.to_frame(), review_counts(hospitals).to_frame())


def test_shuffled_region_rows_are_found_by_their_region_column():
    hospitals, table = simulate_regions()
    with pytest.warns(ClinpredWarning, match="5 rows were left out"):
        review = review_counts(table.sample(frac=1, random_state=0), "region")
    assert_frame_equal(review.to_frame(), review_counts(hospitals, "region").to_frame())


@pytest.mark.parametrize("by", ["hospital", ["hospital", "year"]], ids=str)
@pytest.mark.parametrize("is_year_major", [True, False])
def test_region_rows_in_several_periods(is_year_major, by):
    hospitals, table = (
        pd.concat(years, keys=[2024, 2025], names=["year"]).reset_index("year")
        for years in zip(simulate_regions(0), simulate_regions(1), strict=True)
    )
    table = table if is_year_major else table.sort_index(kind="stable")
    with pytest.warns(ClinpredWarning, match="10 rows were left out"):
        review = review_counts(table.drop(columns="region"), by)
    assert_frame_equal(review.to_frame(), review_counts(hospitals, by).to_frame())


def test_region_row_with_a_suppressed_hospital():
    hospitals, table = simulate_regions()
    table["o"] = table["o"].astype(str).mask(table.index == table["o"].idxmin(), "*")
    with pytest.warns(ClinpredWarning):
        assert review_counts(table).to_frame().index.tolist() == hospitals["hospital"].tolist()


@pytest.mark.parametrize("unit", [1, 0.1, 0.13712345])
def test_coincidental_sums_remove_no_provider(unit):
    rng = np.random.default_rng(0)
    for size in (10, 40, 400) * 5:
        expected = unit * rng.integers(1, 40, size)
        data = {"hospital": range(size), "o": rng.poisson(expected), "e": expected}
        assert len(review_counts(data).to_frame()) == size


def test_shuffled_region_rows_are_found_by_their_labels():
    hospitals, table = simulate_regions()
    with pytest.warns(ClinpredWarning, match="5 rows were left out"):
        review = review_counts(table.drop(columns="region").sample(frac=1, random_state=0))
    assert_frame_equal(review.to_frame(), review_counts(hospitals).to_frame())


def test_two_small_regions_are_never_reviewed_as_providers():
    names = ["Avon", "Essex", "Bath", "Wells", "Harlow", "Maldon"]
    data = {"hospital": names, "o": [1, 2, 0, 1, 2, 0], "e": [2.3, 3.0, 0.7, 1.6, 2.2, 0.8]}
    with pytest.raises(DataError, match="'Avon', 'Essex'.*coincidence"):
        review_counts(data)
