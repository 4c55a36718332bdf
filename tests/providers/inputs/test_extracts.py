"""Duplicate spells, expected rates, period columns and display names."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import clinpred as cp
from clinpred.frames.duplicates import drop_duplicate_spells
from clinpred.providers.inputs.expected_rates import resolve_expected_counts
from clinpred.providers.inputs.provider_index import read_display_names
from clinpred.tables.period_labels import find_overlapping_periods, find_period_column


def simulate_rates(seed=1):
    generator = np.random.default_rng(seed)
    cases, rate = generator.integers(20, 400, 30), generator.uniform(2, 6, 30)
    return pd.DataFrame(
        {"cases": cases, "deaths": generator.poisson(cases * rate / 100), "e": rate}
    )


def test_copies_are_excluded_and_repeated_identifiers_are_kept():
    spells = pd.DataFrame({"spell": ["a", "a", "b", "b", "", ""], "died": [1, 1, 0, 1, 0, 0]})
    with pytest.warns(cp.ClinpredWarning, match="See row"):
        frame, notes = drop_duplicate_spells(spells, "spell")
    assert frame.index.tolist() == [0, 2, 3, 4, 5]
    assert [note[-2] for note in notes] == ["1", "1", "2"]


def test_group_column_is_rejected_as_identifier():
    with pytest.raises(cp.DataError, match="only 2 different values"):
        drop_duplicate_spells(pd.DataFrame({"hospital": ["a", "b"] * 20}), "hospital")


@pytest.mark.parametrize(
    ("name", "scale", "per"),
    [("e", 1, None), ("e", 0.01, None), ("e per 1,000", 10, None), ("e", 10, 1000)],
)
def test_rate_is_multiplied_by_cases(name, scale, per):
    counts = simulate_rates()
    rates = counts.assign(**{name: counts["e"] * scale})
    frame, column, _ = resolve_expected_counts(rates, "deaths", None, name, "cases", per)
    np.testing.assert_allclose(frame[column], counts["e"] * counts["cases"] / 100)


def test_rate_of_unknown_unit_is_rejected():
    counts = simulate_rates().assign(e=lambda frame: 10 * frame["e"])
    with pytest.raises(cp.DataError, match="per=1000"):
        resolve_expected_counts(counts, "deaths", None, "e", "cases")


@pytest.mark.parametrize("seed", range(5))
def test_rate_passed_as_count_is_rejected_whatever_its_name(seed):
    counts = simulate_rates(seed)
    with pytest.raises(cp.DataError, match=r"expected_rate='e'.*n='cases'"):
        resolve_expected_counts(counts, "deaths", "e", None, None)
    counts["e"] *= counts["cases"] / 100
    assert resolve_expected_counts(counts, "deaths", "e", None, None)[1] == "e"


@pytest.mark.parametrize(
    ("name", "values", "is_period"),
    [
        ("specialty", ["Urology", "Cardiology"], False),
        ("Age (years)", ["18-64", "65+"], False),
        ("phase", ["Before", "After"], True),
        ("x", ["Dec-24", "Jan-25"], True),
        ("x", [2023, 2024], True),
    ],
)
def test_period_column_is_found_by_labels_or_name(name, values, is_period):
    frame = pd.DataFrame({name: values, "hospital": ["A", "B"]})
    assert find_period_column(frame, [name, "hospital"]) == (name if is_period else None)


def test_display_name_is_the_commonest():
    frame = pd.DataFrame({"code": list("aaab"), "name": ["East", "East", "Esat", None]})
    assert read_display_names(frame, "code", "name") == {"a": "East"}


def test_spellings_of_one_provider_are_merged_and_noted():
    names = ["SAINT \u00c9LOI", "Saint\u00a0\u00c9loi", "Saint E\u0301loi", "Saint \u00c9loi", "B"]
    counts = {"Hospital": names, "O": [1, 2, 3, 4, 9], "E": [2.5, 2.4, 2.6, 2.7, 8]}
    with pytest.warns(cp.ClinpredWarning, match="were combined"):
        review = cp.oe_from_counts(counts, observed="o", expected="e", by="hospital")
    assert review.to_frame()["observed"].to_dict() == {"B": 9, "Saint \u00c9loi": 10}
    assert any("'SAINT \u00c9LOI'" in note for note in review.notes)


def test_typed_outcomes_and_percentages_in_any_letter_case():
    data = {"DIED": ["Yes", "yes ", "N", "no"], "Risk": ["50%", "25 %", "12.5%", "12.5%"]}
    row = cp.oe_ratio(data, outcome="died", risk="risk").to_frame().iloc[0]
    assert (row["observed"], row["expected"]) == (2, 1)


def test_discharge_code_gets_the_remedy_that_keeps_survivors():
    data = {"dismeth": [1, 2, 4, 1], "risk": 0.2}
    with pytest.raises(cp.DataError, match=r"I\(dismeth == 4\)"):
        cp.oe_ratio(data, outcome="dismeth", risk="risk", event=4)


@pytest.mark.parametrize("time", ["exit - entry", "(exit_text - entry) / 1", "duration"])
def test_follow_up_from_dates_equals_days(time):
    data = cp.datasets.load("gbsg").head(200)
    data["entry"] = pd.date_range("2000-01-01", periods=200)
    data["duration"] = pd.to_timedelta(data["rfstime"], "D")
    data["exit"] = data["entry"] + data["duration"]
    data["exit_text"] = data["exit"].dt.strftime("%d/%m/%Y")
    actual, expected = (
        cp.ClinicalModel(f"Surv({text}, status) ~ nodes", data).fit().validate(horizon=1000)
        for text in (time, "rfstime")
    )
    pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame())


@pytest.mark.parametrize(
    ("labels", "pairs"),
    [
        (["2009-2011", "2008-2010", "2012-2014"], [(1, 0)]),
        (["Apr 2010 - Mar 2011", "Jul 2010 - Jun 2011"], [(0, 1)]),
        (["Apr 2010 to Mar 2011", "Apr 2011 to Mar 2012"], []),
        (["2008-2009", "2009-2010"], []),
        (["2008-2010", "2009", "2010", "2011"], [(0, 1), (0, 2)]),
    ],
)
def test_overlapping_periods(labels, pairs):
    assert find_overlapping_periods(labels) == pairs


@pytest.mark.parametrize("marker", ["<5", "[c]", "Suppressed"])
def test_other_suppression_markers(marker):
    counts = {"hospital": list("ABC"), "o": ["12", marker, "20"], "e": [11, 3, 22]}
    with pytest.warns(cp.ClinpredWarning, match="suppressed"):
        review = cp.oe_from_counts(counts, observed="o", expected="e", by="hospital")
    assert review.to_frame().loc["B", "flag"] == "suppressed at source"


def test_codes_that_lost_their_zeros_are_merged_if_the_names_agree():
    counts = {"code": ["0001", "1", "0052"], "o": [12, 3, 9], "e": [8.5, 4.1, 7]}
    review = partial(cp.oe_from_counts, observed="o", expected="e", by="code")
    with pytest.warns(cp.ClinpredWarning, match="'1' as '0001'"):
        table = review(counts | {"name": ["Albany", "Albany", "Buffalo"]}).to_frame()
    assert table["observed"].to_dict() == {"0001": 15, "0052": 9}
    with pytest.raises(cp.DataError, match="leading zeros"):
        review(counts | {"name": ["Albany", "Bronx", "Buffalo"], "state": "NY"})
