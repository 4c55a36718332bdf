"""A suppressed result is the same for data that differ only in what it withholds."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import clinpred as cp
from clinpred.errors import ClinpredError, ClinpredWarning

SIZES = [60, 70, 150, 200, 250, 300, 350]
EVENTS = [3, 25, 31, 44, 90, 62, 71]
REVIEW_OPTIONS = [
    {},
    {"recalibrate": True, "overdispersion": True},
    {"preset": "cqc", "between_variance": 0.01},
    {"preset": "nhsn"},
    {"outcome": "Surv(time, died)", "horizon": 5, "recalibrate": True},
    {"weights": "weight", "weight_type": "sampling"},
    {"family": "poisson"},
]


def simulate_patients(events=EVENTS, sizes=SIZES):
    tables = []
    for index, (event_count, size) in enumerate(zip(events, sizes, strict=True)):
        generator = np.random.default_rng(index)
        risk = generator.uniform(0.1, 0.3, size)
        died = np.argsort(np.argsort(-risk - generator.normal(0, 0.15, size))) < event_count
        time = np.where(died, 5 - 10 * risk, 9)
        columns = {"risk": risk, "died": died * 1, "weight": generator.uniform(1, 2, size)}
        tables.append(pd.DataFrame(columns | {"hospital": "ABCDEFG"[index], "time": time}))
    return pd.concat(tables, ignore_index=True)


def review_patients(data, **options):
    return cp.oe_ratio(data, **{"outcome": "died", "risk": "risk", "by": "hospital"} | options)


def review_counts(observed, expected, **options):
    return cp.oe_from_counts({"o": observed, "e": expected}, observed="o", expected="e", **options)


def validate_patients(data, **options):
    return cp.validate(data, **{"outcome": "died", "risk": "risk", "by": "hospital"} | options)


def get_coordinates(ax):
    points = [line.get_xydata() for line in ax.lines] + [c.get_offsets() for c in ax.collections]
    plt.close(ax.figure)
    return np.vstack(points).astype(float)


def collect_review_outputs(review):
    shrunken = review.shrunken()
    numbers = [review.to_frame().drop(columns="flag").astype(float), review.overall]
    numbers += [review.dispersion, review.chance_flags, shrunken.to_frame(), shrunken.sd]
    numbers += map(get_coordinates, [review.plot(), review.caterpillar_plot(), shrunken.plot()])
    text = [repr(review), review.methods, repr(shrunken)]
    return np.concatenate([np.ravel(values) for values in numbers]), text


def assert_same_outputs(first, second):
    (numbers, text), (other_numbers, other_text) = map(collect_review_outputs, (first, second))
    np.testing.assert_allclose(numbers, other_numbers, rtol=1e-6, atol=1e-7)
    assert text == other_text


@pytest.mark.parametrize("options", REVIEW_OPTIONS, ids=str)
def test_no_output_of_a_review_uses_hidden_providers(options):
    changed = simulate_patients([9, 40, *EVENTS[2:]], [55, 80, *SIZES[2:]])
    first = review_patients(simulate_patients(), suppress="cms", **options)
    assert first.to_frame()["flag"].eq("suppressed").tolist() == [True] * 2 + [False] * 5
    assert_same_outputs(first, review_patients(changed, **options).suppressed("cms"))


def test_a_suppressed_review_equals_a_review_of_the_providers_shown():
    data, options = simulate_patients(), {"recalibrate": True, "overdispersion": True}
    actual = review_patients(data, suppress="cms", **options).to_frame().iloc[2:]
    expected = review_patients(data[data["hospital"] > "B"], **options).to_frame()
    columns = expected.columns.drop(["flag", "q_value"])
    np.testing.assert_allclose(actual[columns].astype(float), expected[columns], rtol=1e-6)


@pytest.mark.parametrize("options", REVIEW_OPTIONS[:4], ids=str)
def test_no_output_of_a_review_uses_unrounded_events(options):
    changed = simulate_patients([6, 21, 28, 47, 92, 58, 68])
    assert_same_outputs(
        *(review_patients(d, suppress="nhs", **options) for d in (simulate_patients(), changed))
    )


def test_no_output_uses_unrounded_patients_although_risk_is_constant():
    first, second = (
        review_patients(simulate_patients(sizes=sizes).assign(risk=0.2), suppress="nhs")
        for sizes in (SIZES, [61, 68, 152, 199, 248, 301, 352])
    )
    assert_same_outputs(first, second)


def test_reports_are_identical_under_rounding(tmp_path):
    pages = [
        review_counts(observed, expected, suppress="nhs").report(tmp_path / "a.html").read_text()
        for observed, expected in (
            ([0, 9, 21, 43, 88], [0.3, 1.1, 18.2, 41.0, 52.4]),
            ([0, 12, 18, 47, 92], [0.4, 2.2, 22.1, 38.5, 47.9]),
        )
    ]
    assert pages[0] == pages[1] and "▲ High" in pages[0]


@pytest.mark.parametrize("options", [{}, {"interval": "exact"}, {"preset": "phe"}], ids=str)
def test_rounding_creates_no_flag_and_narrows_no_interval(options):
    generator = np.random.default_rng(0)
    expected = np.exp(generator.uniform(-1, 6, 600))
    observed = generator.poisson(expected * np.exp(generator.normal(0, 0.7, 600)))
    review = review_counts(observed, expected, **options)
    rounded = review.suppressed("nhs").to_frame().dropna(subset="estimate")
    exact, flagged = review.to_frame().loc[rounded.index], rounded["flag"].isin(["high", "low"])
    assert flagged.sum() > 100 and (rounded["flag"] == exact["flag"])[flagged].all()
    assert (rounded["lower"] <= exact["lower"]).all() and (rounded["upper"] >= exact["upper"]).all()
    assert flagged.equals((rounded["lower"] > 1) | (rounded["upper"] < 1))
    assert flagged.equals(
        ~rounded["estimate"].between(rounded["limit_lower"], rounded["limit_upper"])
    )


def test_rounded_interval_on_paper():
    """15 against 10 stands for 13 to 17 events against 7.5 to 12.5."""
    row = review_counts([13], [8], interval="exact", suppress="nhs").to_frame().iloc[0]
    assert (row["observed"], row["expected"], row["estimate"]) == (15, 10, 1.5)
    # Garwood's limits: qgamma(0.025, 13) and qgamma(0.975, 18).
    assert (row["lower"], row["upper"]) == pytest.approx((6.92195 / 12.5, 27.21865 / 7.5), 1e-5)


def test_small_counts_of_excluded_rows_are_hidden():
    data = simulate_patients([20, *EVENTS[1:]])
    extra = data.groupby("hospital").head(15).assign(risk=np.nan).iloc[12:]
    with pytest.warns(ClinpredWarning, match="excluded"):
        review = review_patients(pd.concat([data, extra]), suppress="cms")
    assert review.to_frame()["excluded"].isna().tolist() == [True] * 2 + [False] * 5
    assert "Rows with missing values were excluded." in review.notes


def test_too_few_providers_shown_is_explained():
    with pytest.raises(ClinpredError, match="suppress='cms' hides 2 providers"):
        review_counts([3, 20, 30], [5, 20, 30], overdispersion=True, suppress="cms")


@pytest.mark.parametrize("rule", ["cms", "nhs"])
@pytest.mark.parametrize("options", REVIEW_OPTIONS, ids=str)
def test_a_review_with_every_provider_hidden_prints(rule, options):
    review = review_patients(simulate_patients([3, 2, 4], [30] * 3), suppress=rule, **options)
    assert review.overall.isna().all() and "suppressed for 3 providers" in repr(review)


@pytest.mark.parametrize("rule", ["cms", "nhs"])
def test_no_output_of_a_validation_uses_hidden_groups(rule, tmp_path):
    changed = simulate_patients([6, 40, *EVENTS[2:]], [55, 80, *SIZES[2:]])
    first, second = (validate_patients(d, suppress=rule) for d in (simulate_patients(), changed))
    assert first.to_frame().equals(second.to_frame())
    method = "two_stage" if rule == "nhs" else "one_stage"
    assert first.pooled(method=method).to_frame().equals(second.pooled(method=method).to_frame())
    assert repr(first) == repr(second) and repr(first.overall) == repr(second.overall)
    assert first.report(tmp_path / "a").read_text() == second.report(tmp_path / "b").read_text()
    assert first.groups.sizes["n"].isna().tolist() == [True] * 2 + [False] * 5
    assert first.to_frame().loc["A", ["estimate", "n", "events"]].isna().all(axis=None)
    assert list(first) == list("CDEFG") and not hasattr(first, "data")
    with pytest.raises(ClinpredError, match="'A' of 'hospital' is suppressed"):
        first["A"]


def test_groups_shown_keep_their_measures_under_cms():
    full, public = (validate_patients(simulate_patients(), suppress=r) for r in (None, "cms"))
    pd.testing.assert_frame_equal(public["C"].to_frame(), full["C"].to_frame())
    assert len(public.calibration_plot().get_legend().get_texts()) >= 5


def test_a_rounded_validation_has_the_ratios_of_a_rounded_review():
    validation = validate_patients(simulate_patients(), suppress="nhs")
    table, columns = validation.to_frame(), ["estimate", "lower", "upper"]
    expected = review_patients(simulate_patients(), suppress="nhs").to_frame()[columns]
    np.testing.assert_allclose(table.xs("oe_ratio", level="measure")[columns], expected)
    assert set(table.index.unique("measure")) == {"auc", "oe_ratio", "calibration_slope"}
    assert (table[["n", "events"]].dropna() % 5 == 0).all(axis=None)
    with pytest.raises(ClinpredError, match="unrounded count"):
        validation.calibration_plot()


@pytest.mark.parametrize("rule", ["cms", "nhs"])
@pytest.mark.parametrize(
    "options",
    [
        {"outcome": "Surv(time, died)", "horizon": 5},
        {"outcome": "weight", "family": "gaussian"},
        *REVIEW_OPTIONS[-2:],
    ],
    ids=str,
)
def test_every_kind_of_outcome_is_suppressed(rule, options, tmp_path):
    data = simulate_patients(sizes=[6, *SIZES[1:]])
    validation = validate_patients(data, suppress=rule, **options)
    assert "5 of 7 groups shown" in repr(validation)
    assert "suppressed for 2 groups" in validation.report(tmp_path / "a.html").read_text()


def test_the_count_of_imputed_rows_is_withheld():
    data = simulate_patients().assign(x=lambda d: logit(d["risk"]), z=lambda d: expit(d["weight"]))
    model = cp.ClinicalModel("died ~ x + z", data).fit()
    data.loc[200:202, "x"] = np.nan
    notes = " ".join(model.validate(data, by="hospital", impute=2, suppress="cms").notes)
    assert "imputed" in notes and not re.search(r"\b3\b", notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": None}, "requires by="),
        ({"suppress": "gdpr"}, "not known"),
        ({"n_boot": 100}, "n_boot= does not apply"),
        ({}, "hides all 2 groups"),
    ],
)
def test_validate_rejects_suppression_that_cannot_apply(options, message):
    with pytest.raises(ClinpredError, match=message):
        validate_patients(simulate_patients([3, 20], [40, 40]), **{"suppress": "cms"} | options)
