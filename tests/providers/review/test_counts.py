"""Tests of counts, checked against R, manual calculation, convolution and each other."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, logit

from clinpred import datasets
from clinpred.api.providers import oe_from_counts, oe_ratio
from clinpred.numerics.counts.count_tests import ScaledCountTest

METHODS = [{}, {"interval": "exact"}, {"interval": "byar"}, {"overdispersion": True}] + [
    {"preset": name} for name in ("new_york", "phe", "nhsn", "cqc")
]
METHODS.append({"preset": "shmi", "between_variance": 0.1})


def review_one_provider(y, risk, **options):
    data = pd.DataFrame({"y": y, "risk": risk})
    return oe_ratio(data, outcome="y", risk="risk", **options).to_frame().iloc[0]


def review_counts(observed, expected, **options):
    return oe_from_counts({"o": observed, "e": expected}, observed="o", expected="e", **options)


def compute_pmf(risks):
    pmf = np.ones(1)
    for risk in risks:
        pmf = np.convolve(pmf, [1 - risk, risk])
    return pmf


def assert_agreement(table, level):
    table = table.dropna(subset="estimate")
    high, low = table["flag"] == "high", table["flag"] == "low"
    assert (high == (table["lower"] > 1)).all() and (low == (table["upper"] < 1)).all()
    assert (high == (table["estimate"] > table["limit_upper"])).all()
    assert (low == (table["estimate"] < table["limit_lower"])).all()
    assert ((high | low) == (table["p_value"] < round(1 - level, 9))).all()


def test_two_patients_on_paper():
    row = review_one_provider([1, 1], [0.1, 0.2])
    assert_allclose(row[["estimate", "upper", "p_value"]].tolist(), [2 / 0.3, 2 / 0.3, 0.02])
    assert_allclose(row["chance"], 0.02)
    assert row["flag"] == "high"


def test_mid_p_matches_r(review_medpar, reference):
    table = review_medpar().to_frame()
    for name, values in reference("providers")["mid_p"].items():
        assert_allclose(table[name], values, atol=1e-6)


@pytest.mark.parametrize("row_count", [3, 60, 500, 4000])
@pytest.mark.parametrize("shift", [-1, 0, 0.2, 1.5])
def test_far_tails_power_and_size_match_convolution(row_count, shift):
    rng = np.random.default_rng(row_count)
    risk = expit(rng.normal(-1, 1.5, row_count))
    y = rng.random(row_count) < expit(logit(risk) + shift)
    row, pmf, event_count = review_one_provider(y, risk), compute_pmf(risk), y.sum()
    tail = min(pmf[:event_count].sum(), pmf[event_count + 1 :].sum()) + pmf[event_count] / 2
    assert_allclose(row["p_value"], 2 * tail, rtol=1e-9 if row_count <= 500 else 1e-3, atol=1e-290)
    ratios = np.arange(row_count + 1) / risk.sum()
    high = ratios > row["limit_upper"]
    assert_allclose(row["chance"], pmf[high | (ratios < row["limit_lower"])].sum(), atol=1e-6)
    if row_count == 60:
        shifts = np.linspace(0, 3, 3001)
        means = expit(logit(risk) + shifts[:, None]).sum(1) / risk.sum()
        shifted_risk = expit(logit(risk) + np.interp(row["detectable"], means, shifts))
        assert_allclose(compute_pmf(shifted_risk)[high].sum(), 0.8, atol=1e-4)


def test_a_p_value_of_exactly_five_percent_is_no_flag():
    row = review_one_provider([1], [0.05])
    assert (row["p_value"], row["flag"]) == (0.05, "too small") and row["lower"] <= 1


@pytest.mark.parametrize("y", [[0, 0, 0], [1, 1, 1], [0, 1, 0], [1, 0, 1]])
@pytest.mark.parametrize("risk", [[0, 1, 0.5], [1, 1, 1], [0, 0, 1e-9]])
def test_certain_risks(y, risk):
    row = review_one_provider(y, risk)
    assert row["estimate"] == sum(y) / sum(risk)
    assert row["lower"] <= row["estimate"] <= row["upper"]


@pytest.mark.parametrize("level", [0.8, 0.95, 0.998])
@pytest.mark.parametrize("options", METHODS, ids=str)
def test_interval_p_value_flag_and_limits_agree(options, level):
    rng = np.random.default_rng(1)
    codes = np.repeat(np.arange(80), np.geomspace(1, 900, 80).astype(int))
    linear_predictor = rng.normal(-2, 1.5, 80)[codes] + rng.normal(0, 1, len(codes))
    y = rng.random(len(codes)) < expit(linear_predictor + rng.normal(0, 0.6, 80)[codes])
    data = {"y": y, "risk": expit(linear_predictor), "by": codes}
    review = oe_ratio(data, outcome="y", risk="risk", by="by", level=level, **options)
    assert_agreement(review.to_frame(), level)
    expected = np.geomspace(0.01, 1e6, 300)
    observed = rng.poisson(expected * rng.lognormal(0, 0.4, 300))
    assert_agreement(review_counts(observed, expected, level=level, **options).to_frame(), level)


def test_exact_poisson_matches_r(reference):
    counts, lower, upper = np.transpose(reference("providers")["exact"])
    table = review_counts(counts, [5] * 4, interval="exact").to_frame()
    assert_allclose(table[["lower", "upper"]].T, [lower, upper], rtol=1e-7)
    assert round(table["upper"].iloc[0], 3) == 0.738


def test_byar_and_its_presets():
    z, counts = stats.norm.ppf(0.975), np.array([3.0, 40.0])
    byar = counts * (1 - 1 / (9 * counts) - z / (3 * np.sqrt(counts))) ** 3 / 5
    exact = stats.gamma.ppf(0.025, 3) / 5
    assert_allclose(review_counts(counts, [5, 5], preset="new_york").to_frame()["lower"], byar)
    assert_allclose(
        review_counts(counts, [5, 5], preset="phe").to_frame()["lower"], [exact, byar[1]]
    )


def test_nhsn_gives_no_ratio_under_one_expected():
    review = review_counts([4, 4], [0.9, 1.0], preset="nhsn")
    assert review.to_frame()["flag"].tolist() == ["too small", "high"]
    assert np.isnan(review.to_frame()["estimate"].iloc[0]) and "under 1 event" in review.methods


@pytest.mark.parametrize("preset", ["shmi", "cqc"])
def test_programme_limits_follow_their_formulas(preset):
    rng = np.random.default_rng(2)
    expected = rng.uniform(200, 900, 109)
    observed, z = rng.poisson(expected * rng.lognormal(0, 0.2, 109)), stats.norm.ppf(0.975)
    if preset == "shmi":
        z_scores = np.sqrt(expected) * np.log(observed / expected)
        trimmed = np.argsort(z_scores)[10:98]
        z_scores, precision = z_scores[trimmed], expected[trimmed]
    else:
        z_scores, precision = 2 * (np.sqrt(observed) - np.sqrt(expected)), 4 * expected
        z_scores = np.clip(z_scores, *np.percentile(z_scores, [10, 90]))
    tau2 = (z_scores @ z_scores - len(precision) + 1) / (
        precision.sum() - precision @ precision / precision.sum()
    )
    shmi, cqc = (
        np.exp(z * np.sqrt(1 / expected + tau2)),
        (1 + z * np.sqrt(0.25 / expected + tau2)) ** 2,
    )
    limits = review_counts(observed, expected, preset=preset).to_frame()["limit_upper"]
    assert_allclose(limits, shmi if preset == "shmi" else cqc)


@pytest.mark.parametrize("sd", [0.02, 0.15, 0.6])
@pytest.mark.parametrize(("count", "max_count"), [(1, 200), (30, 200), (2, np.inf), (45, np.inf)])
def test_overdispersed_tails_match_integration(sd, count, max_count):
    def compute_tail(z):
        if np.isinf(max_count):
            return stats.poisson.sf(count - 1, 0.7 * count * np.exp(sd * z))
        return stats.binom.sf(count - 1, max_count, expit(logit(0.7 * count / max_count) + sd * z))

    test = ScaledCountTest(*np.array([[count], [0.7 * count], [max_count]]), 1.0, np.ones(1), sd)
    grid = np.linspace(-8, 8, 4001)
    expected = integrate.trapezoid(compute_tail(grid) * stats.norm.pdf(grid), grid)
    assert_allclose(test.compute_tails(test.observed, 0.0, 1.0)[1], expected, rtol=1e-3)


def test_overdispersion_holds_its_level_with_empty_providers():
    rng = np.random.default_rng(3)
    expected = np.geomspace(0.5, 500, 6000)
    observed = rng.poisson(expected * rng.lognormal(0, 0.3, 6000))
    review = review_counts(observed, expected, overdispersion=True)
    assert (observed == 0).any() and abs(review.dispersion.sd - 0.3) < 0.02
    assert 0.035 < len(review.flagged) / 6000 < 0.055
    assert "overdispersion=True does" in " ".join(
        review_counts(observed, expected, peers=False).findings
    )


def test_frequency_weights_equal_repeated_rows(medpar, review_medpar):
    data = medpar.assign(w=1 + medpar["los"] % 9)
    weighted = review_medpar(data, weights="w", weight_type="frequency")
    repeated = review_medpar(data.loc[data.index.repeat(data["w"])].sample(frac=1, random_state=1))
    pd.testing.assert_frame_equal(weighted.to_frame(), repeated.to_frame(), rtol=1e-5)
    assert_allclose(weighted.shrunken().sd, repeated.shrunken().sd, rtol=1e-5)


def test_sampling_weights_match_survey_and_ignore_their_scale(medpar, review_medpar, reference):
    for multiplier in (1, 1000):
        data = medpar.assign(w=multiplier * (1 + medpar["los"] % 4))
        total = review_medpar(data, weights="w", weight_type="sampling").overall
        expected = reference("providers")["survey"]
        assert_allclose(total["estimate"], expected[0])
        assert_allclose(total[["lower", "upper"]], expected[1:], atol=0.003)


def test_time_to_event_matches_kaplan_meier(reference):
    data, kaplan_meier = datasets.load("gbsg").assign(risk=0.5), reference("providers")["km"]
    review = oe_ratio(
        data,
        outcome="Surv(rfstime, status)",
        risk="risk",
        by="grade",
        horizon=1500,
        censoring_model="kaplan_meier",
    )
    table = review.to_frame()
    assert_allclose(table["estimate"] / 2, kaplan_meier["risk"])
    assert_allclose(
        table[["lower", "upper"]].T / 2, [kaplan_meier["lower"], kaplan_meier["upper"]], atol=0.012
    )
    assert_agreement(table, 0.95)
    assert "Kaplan-Meier" in review.methods


def test_time_to_event_with_no_events_or_short_follow_up():
    data = {"t": [3] * 10 + [1, 1, 1, 3], "s": [0] * 12 + [1, 0], "by": list("aaaaaaaaaabbcc")}
    review = oe_ratio(
        data | {"risk": [0.5] * 14}, outcome="Surv(t, s)", risk="risk", by="by", horizon=2
    )
    table = review.to_frame()
    assert_allclose(table.loc["a", "upper"], (1 - 0.05**0.1) / 0.5)
    assert np.isnan(table.loc["b", "estimate"]) and "short of the horizon" in review.methods
