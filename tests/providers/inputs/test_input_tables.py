"""Provider labels, suppressed counts, published variances, and layouts that are rejected."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import clinpred as cp


def review_counts(data, by="hospital", **options):
    return cp.oe_from_counts(pd.DataFrame(data), observed="o", expected="e", by=by, **options)


@pytest.mark.parametrize(
    "names",
    [
        ("0001", "1"),
        ("0001", 1),
        ("12.0", "12"),
        ("H-01", "H1"),
        ("Eastfield.", "Eastfield"),
        ("St. Mary's", "St Marys"),
        ("H\u00f4pital Nord", "Hopital Nord"),
        ("Guy & Thomas", "Guy and Thomas"),
    ],
    ids=str,
)
def test_near_identical_providers_are_rejected(names):
    data = pd.DataFrame({"hospital": [*names] * 2, "o": [0, 1, 1, 0], "e": 0.3, "day": range(4)})
    options = {"outcome": "o", "risk": "e", "by": "hospital"}
    for call in (
        lambda: review_counts(data),
        lambda: cp.oe_ratio(data, **options),
        lambda: cp.validate(data, **options),
        lambda: cp.cusum(data, order="day", **options),
        lambda: cp.standardised_rates(data, observed="o", strata="day", by="hospital"),
    ):
        with pytest.raises(cp.DataError, match="differ only in"):
            call()


def test_distinct_labels_are_accepted():
    names = ["1", "-1", "10", "1.5", "15", "1.05", "1-5", "<5", ">5", "A", "A-", "A+", "R01A1"]
    assert len(review_counts({"hospital": [*names, "R1A01"], "o": 3, "e": 3}).to_frame()) == 14


def test_starred_provider_is_suppressed_at_source():
    data = {"hospital": list("ABCD"), "o": ["*", "0", "12", "9"], "e": ["4", "*", "10", None]}
    with pytest.warns(cp.ClinpredWarning):
        review = review_counts(data)
    flags = review.to_frame()["flag"].tolist()
    assert flags[:3] == ["suppressed at source", "suppressed at source", "as expected"]
    assert flags[3] != "suppressed at source"
    assert "2 providers, whose counts were suppressed at source" in review.methods


def test_flag_must_hold_whatever_the_suppressed_rows_held():
    data = {
        "hospital": list("AAABBC"),
        "ward": range(6),
        "o": ["12", "*", "*", "90", "*", "20"],
        "e": [5, 6, 6, 40, 3, 20],
    }
    with pytest.warns(cp.ClinpredWarning):
        table = review_counts(data).to_frame()
    assert table["flag"].tolist() == ["suppressed at source", "high", "as expected"]
    assert table["excluded"].tolist() == [3, 1, 0]


@pytest.mark.parametrize("preset", ["shmi", "cqc"])
def test_published_variance_gives_a_subset_its_national_limits(preset):
    rng = np.random.default_rng(0)
    expected = rng.uniform(500, 3000, 130)
    observed = rng.poisson(expected * rng.lognormal(0, 0.1, 130))
    data = pd.DataFrame({"hospital": range(130), "o": observed, "e": expected})
    national = review_counts(data, preset=preset).to_frame()
    limit, z = national["limit_upper"].iloc[0], 1.959963984540054
    if preset == "shmi":
        variance = (np.log(limit) / z) ** 2 - 1 / expected[0]
    else:
        variance = ((np.sqrt(limit) - 1) / z) ** 2 - 0.25 / expected[0]
    names = ["limit_lower", "limit_upper", "flag"]
    for size in (1, 8):
        subset = review_counts(data[:size], preset=preset, between_variance=variance)
        assert_frame_equal(subset.to_frame()[names], national[names][:size])
    assert "published variance" in subset.methods
    with pytest.raises(cp.DataError, match="hold 8.*between_variance"):
        review_counts(data[:8], preset=preset)
    periods = data.assign(hospital=data.index % 10, quarter=data.index // 10)
    with pytest.raises(cp.DataError, match="between_variance"):
        review_counts(periods, ["hospital", "quarter"], preset=preset)


def test_published_variance_on_patient_rows():
    data = {"y": [1, 0, 0, 1] * 50, "risk": [0.5] * 200}
    review = cp.oe_ratio(data, outcome="y", risk="risk", preset="shmi", between_variance=0.03)
    assert_allclose(review.to_frame()["limit_upper"], np.exp(1.959964 * 0.2), rtol=1e-6)
    with pytest.raises(cp.DataError, match="between_variance"):
        cp.oe_ratio(data, outcome="y", risk="risk", preset="shmi")


@pytest.mark.parametrize(("preset", "variance"), [(None, 0.1), ("shmi", -1), ("shmi", "0.1")])
def test_invalid_between_variance(preset, variance):
    with pytest.raises(cp.ClinpredError, match="between_variance="):
        review_counts({"hospital": ["A"], "o": 3, "e": 3}, preset=preset, between_variance=variance)


def test_blank_cells_below_a_name_are_rejected():
    data = {"hospital": ["A", None, "B", None], "o": [1, 0, 1, 1], "e": [0.5] * 4}
    with pytest.raises(cp.DataError, match="ffill"):
        review_counts(data)
    with pytest.raises(cp.DataError, match="ffill"):
        cp.oe_ratio(data, outcome="o", risk="e", by="hospital")


def test_duplicate_rows_of_counts_are_rejected():
    data = {"hospital": list("AABA"), "year": [1, 2, 1, 2], "o": [9, 14, 8, 14], "e": [9, 8, 8, 8]}
    with pytest.raises(cp.DataError, match="copies of earlier rows in row 3"):
        review_counts(data)
    assert review_counts(data | {"year": [1, 2, 1, 3]}).overall["observed"] == 45


def test_duplicate_patient_records_need_id():
    data = pd.DataFrame({"Patient ID": [1, 2, 3, 2], "y": [0, 1, 0, 1], "risk": 0.2})
    with pytest.raises(cp.DataError, match="in row 3. Pass id='Patient ID'"):
        cp.oe_ratio(data, outcome="y", risk="risk")
    with pytest.warns(cp.ClinpredWarning, match="excluded: 1"):
        assert cp.oe_ratio(data, outcome="y", risk="risk", id="Patient ID").overall["n"] == 3
    assert cp.oe_ratio(data[["y", "risk"]], outcome="y", risk="risk").overall["n"] == 4


@pytest.mark.parametrize(
    ("name", "values"), [("Expected rate", [1.5, 2.1, 1.8]), ("e", [0.015, 0.021, 0.018])]
)
def test_rates_in_place_of_expected_counts_are_rejected(name, values):
    with pytest.raises(cp.DataError, match="appears to hold rates"):
        cp.oe_from_counts({"o": [17, 9, 12], name: values}, observed="o", expected=name)


def test_overlapping_periods_are_not_added():
    data = {"hospital": "A", "years": ["2008-2010", "2009-2011"], "o": [9, 8], "e": 7}
    with pytest.raises(cp.DataError, match="overlapping periods"):
        review_counts(data)
    assert len(review_counts(data, ["hospital", "years"]).to_frame()) == 2


def test_rounding_error_decides_nothing():
    data = {"hospital": "A", "ward": range(10), "o": [0.1 * 3 * 10] + [0] * 9, "e": 0.1}
    row = review_counts(data, preset="nhsn").to_frame().iloc[0]
    assert row["observed"] == 3 and row["estimate"] == pytest.approx(3)
