"""Levels, periods, drill-downs and labels of a review, checked against reviews of subsets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import clinpred as cp
from clinpred.errors import ClinpredError, ClinpredWarning
from clinpred.providers.review.labels import ReviewLabels

COLUMNS = ["n", "observed", "expected", "lower", "upper", "p_value", "flag"]


@pytest.fixture(scope="module")
def spells():
    rng, size = np.random.default_rng(1), 3000
    data = pd.DataFrame(
        {
            "spell": np.arange(size) + 7_000_000,
            "hospital": rng.choice(["RA1", "RB2", "RC3"], size),
            "specialty": rng.choice(["Cardiology", "Surgery"], size),
            "diagnosis": rng.choice(["sepsis", "stroke", None], size),
            "admitted": pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(size) % 547, "D"),
            "risk": rng.uniform(0.01, 0.3, size),
        }
    )
    multiplier = 1 + 2 * ((data["hospital"] == "RB2") & (data["diagnosis"] == "stroke"))
    return data.assign(
        died=(rng.random(size) < multiplier * data["risk"]) * 1, trust="Trust " + data["hospital"]
    )


def review_spells(data, **options):
    return cp.oe_ratio(data, **{"outcome": "died", "risk": "risk", "by": "hospital"} | options)


def assert_same_results(actual, expected):
    assert_frame_equal(actual.to_frame()[COLUMNS], expected.to_frame()[COLUMNS], rtol=1e-4)


def test_each_level_equals_a_review_by_its_columns(spells):
    levels = review_spells(spells, by=["hospital", "specialty"], date="admitted").levels
    assert [len(names) for names in levels] == [1, 2, 2, 3]
    assert_same_results(levels["hospital",], review_spells(spells))
    assert_same_results(levels["hospital", "quarter"], review_spells(spells, date="admitted"))
    by_specialty = levels["hospital", "specialty"]
    assert_same_results(by_specialty, review_spells(spells, by=["hospital", "specialty"]))
    assert by_specialty.periods.empty and len(levels["hospital", "quarter"].periods) == 6


@pytest.mark.parametrize("max_unpooled_rows", [0, 1_000_000])
def test_a_rolling_window_equals_a_review_of_its_dates(spells, max_unpooled_rows, monkeypatch):
    monkeypatch.setattr("clinpred.providers.review.levels.MAX_UNPOOLED_ROWS", max_unpooled_rows)
    review = review_spells(spells, date="admitted", rolling=12)
    assert len(review.periods) == 7 and review.periods[-1] == "Jul 2024 to Jun 2025"
    window = review_spells(spells, where="admitted >= '2024-07-01'")
    assert_same_results(review.select_period(), window)
    assert_allclose(review.select_period().overall, window.overall, rtol=1e-3)
    assert review.dispersion.factor == pytest.approx(window.dispersion.factor, rel=1e-4)
    cases = review.list_low_risk_events(period=review.periods[-1])
    assert cases.index.equals(window.list_low_risk_events().index)
    with pytest.raises(ClinpredError, match="share patients"):
        review.shrunken()


def test_totals_of_rolling_windows_count_each_patient_once(spells):
    review, plain = review_spells(spells, date="admitted", rolling=12), review_spells(spells)
    assert_same_results(review.aggregate("hospital"), plain)
    assert_allclose(review.overall, plain.overall)
    assert review_spells(spells, by=None, date="admitted", rolling=12).overall["n"] == 3000
    assert review.list_low_risk_events().index.is_unique


def test_totals_omit_the_overlapping_periods_of_a_table():
    data = {"h": ["A"] * 4, "period": ["2008-2010", "2009-2011", "2010-2012", "2011-2013"]}
    data |= {"o": [30, 41, 55, 60], "e": [30, 31, 32, 33]}
    review = cp.oe_from_counts(data, observed="o", expected="e", by=["h", "period"])
    assert review.overall["observed"] == review.aggregate("h").to_frame()["observed"].item() == 90
    assert "totals use only '2008-2010', '2011-2013'" in " ".join(review.notes)


def test_a_drill_down_lists_the_parts_by_excess(spells):
    review = review_spells(spells, date="admitted", names="trust")
    table = review.drill_down("Trust RB2", by="diagnosis").to_frame()
    assert table.index[0] == "stroke" and table["excess"].is_monotonic_decreasing
    assert table["n"].sum() == (spells["hospital"] == "RB2").sum() and "(missing)" in table.index
    without_peers = review.drill_down("RB2", by="diagnosis", peers=False)
    assert not without_peers.has_peers
    assert_frame_equal(without_peers.to_frame()[COLUMNS], table[COLUMNS])
    actual = review.drill_down("RB2", by="specialty", period="2025 Q2").to_frame()[COLUMNS]
    rows = spells[(spells["hospital"] == "RB2") & (spells["admitted"] >= "2025-04-01")]
    expected = review_spells(rows, by="specialty").to_frame()[COLUMNS]
    assert_frame_equal(actual, expected.loc[actual.index])
    with pytest.raises(ClinpredError, match="'RZ9' identifies no value of 'hospital'"):
        review.drill_down("RZ9", by="diagnosis")


def test_a_total_with_a_part_suppressed_at_source_has_no_result():
    data = {"h": list("AABB"), "ward": list("xyxy"), "o": [20, "*", 31, 44], "e": [20, 3, 30, 40]}
    with pytest.warns(ClinpredWarning):
        review = cp.oe_from_counts(data, observed="o", expected="e", by=["h", "ward"])
    flags = review.aggregate("h").to_frame()["flag"]
    assert flags.tolist() == ["suppressed at source", "as expected"]


def test_low_risk_events_are_private(spells, tmp_path):
    review = review_spells(spells, date="admitted", id="spell")
    cases = review.list_low_risk_events("RB2", max_risk=0.1)
    expected = spells.query("hospital == 'RB2' and died == 1 and risk <= 0.1").sort_values("risk")
    assert cases.index.equals(expected.index) and len(cases) > 10
    outputs = repr(review) + review.methods + review.report(tmp_path / "a.html").read_text()
    assert not any(str(spell) in outputs for spell in cases["spell"])
    with pytest.raises(ClinpredError, match="lists no patients"):
        review.suppressed(5).aggregate("hospital").list_low_risk_events()


def test_labels_reach_the_table_and_the_findings(spells):
    review = review_spells(spells, names="trust", highlight="trust rc3", event_label="deaths")
    assert review.to_frame().iloc[:, 0].tolist() == ["Trust RA1", "Trust RB2", "Trust RC3"]
    text = " ".join(review.findings)
    assert "Trust RC3 (RC3): O/E" in text and "'Trust RB2 (RB2)'" in text and "deaths" in text
    labels = ["deaths", "injuries", "falls with harm", "abscesses", "sepsis"]
    singulars = ["death", "injury", "fall with harm", "abscess", "sepsis"]
    assert [ReviewLabels(label).event_noun for label in labels] == singulars


def test_a_suppressed_review_gives_no_count_of_filtered_or_duplicate_rows(spells):
    with pytest.warns(ClinpredWarning, match="Exact copies"):
        review = review_spells(pd.concat([spells, spells[:3]]), id="spell", where="spell > 7000001")
    assert review.overall["n"] == 2998 and "excluded: 3." in review.methods
    assert not {"3.", "2.", "2,998"} & set(review.suppressed("cms").methods.split())


def test_a_preset_takes_its_variance_from_each_period():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"h": np.arange(200) % 100, "year": 2024 + np.arange(200) // 100, "e": 900})
    data["o"] = rng.poisson(900 * rng.lognormal(0, np.where(data["year"] == 2024, 0.08, 0.2)))
    options = {"observed": "o", "expected": "e", "preset": "shmi"}
    actual = cp.oe_from_counts(data, by=["h", "year"], **options).select_period(2024).to_frame()
    expected = cp.oe_from_counts(data[:100], by="h", **options).to_frame()
    assert_allclose(actual["limit_upper"], expected["limit_upper"])


def test_the_reference_rate_is_that_of_the_same_procedure():
    data = {"h": list("AABB"), "procedure": ["pci", "valve"] * 2, "n": [1000] * 4}
    data |= {"o": [12, 61, 8, 39], "e": [10, 50, 10, 50]}
    review = cp.oe_from_counts(data, observed="o", expected="e", n="n", by=["h", "procedure"])
    assert_allclose(review.to_frame()["adjusted_rate"], [0.012, 0.061, 0.008, 0.039])
    parts = review.drill_down("A", by="procedure").to_frame()
    assert_allclose(parts["adjusted_rate"], [0.061, 0.012])
