"""The comparison of providers with their peers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import clinpred as cp
from clinpred.errors import ClinpredError
from clinpred.numerics.counts.count_tests import build_poisson_test
from clinpred.numerics.counts.group_calibration import fit_group_calibration
from clinpred.numerics.counts.peer_variation import PeerTest, build_peer_test
from clinpred.numerics.links import LOGIT


def simulate_patients(odds_ratios, slope=1.0, period_count=1):
    rng = np.random.default_rng(1)
    cell = np.arange(len(odds_ratios) * period_count).repeat(400)
    hospital = cell % len(odds_ratios)
    score = rng.normal(0, 0.4, cell[-1] + 1)[cell] + rng.normal(size=len(cell))
    died = rng.random(len(cell)) < expit(slope * score - 2.55 + np.log(odds_ratios)[hospital])
    columns = {"hospital": hospital, "year": 2000 + cell // len(odds_ratios), "died": died}
    return pd.DataFrame(columns | {"risk": expit(score - 2.55)})


def review_patients(data, **options):
    return cp.oe_ratio(data, **{"outcome": "died", "risk": "risk", "by": "hospital"} | options)


def review_counts(observed, expected, **options):
    return cp.oe_from_counts({"o": observed, "e": expected}, observed="o", expected="e", **options)


def test_peers_on_paper():
    """Eleven peers have exactly twice their expected count, so the twelfth is Poisson about 20."""
    review = review_counts([20] * 11 + [45], [10] * 12)
    table = review.to_frame()
    assert_allclose(table["peer_expected"], 20, rtol=1e-6)
    tail = stats.poisson.sf(45, 20) + stats.poisson.pmf(45, 20) / 2
    assert table["peer_p_value"].iloc[-1] == pytest.approx(2 * tail, rel=1e-4)
    assert len(review.flagged) == 12 and review.peer_flagged.index.tolist() == [11]
    assert review.findings[0].startswith("Flags against peers among 12 providers: 1 high")


@pytest.mark.parametrize(
    ("max_count", "inflation", "distribution"),
    [
        (np.inf, 3.0, stats.nbinom(6, 1 / 3)),
        (np.inf, 1.0, stats.poisson(12)),
        (40.0, 1.0, stats.binom(40, 0.3)),
        (15.0, 1.0, stats.binom(15, 0.8)),
    ],
)
def test_tails_are_scipys(max_count, inflation, distribution):
    counts, ones = np.arange(16.0), np.ones(16)
    test = PeerTest(counts, 12 * ones, max_count * ones, 0.5, ones, inflation=inflation * ones)
    low, high = test.compute_tails(counts, 0.0, 0.5)
    assert_allclose(low, distribution.cdf(counts) - distribution.pmf(counts) / 2, rtol=1e-8)
    assert_allclose(high, distribution.sf(counts) + distribution.pmf(counts) / 2, rtol=1e-8)


def test_each_period_has_the_calibration_that_statsmodels_fits():
    data = simulate_patients([0.75] * 20, 0.7, 2)
    risk, died, groups = (data[name].to_numpy() for name in ("risk", "died", "year"))
    fitted = fit_group_calibration(LOGIT, risk, died * 1.0, np.ones(len(data)), groups - 2000)
    for rows in (groups == 2000, groups == 2001):
        design = sm.add_constant(LOGIT.forward(risk[rows]))
        expected = sm.Logit(died[rows] * 1.0, design).fit(disp=0).predict()
        assert_allclose(fitted[rows], expected, rtol=0.02)  # the weak priors move the extremes


@pytest.mark.parametrize(("odds_ratio", "slope"), [(0.75, 1), (1, 0.7)])
def test_a_miscalibrated_model_raises_no_peer_flags(odds_ratio, slope):
    review = review_patients(
        simulate_patients([odds_ratio] * 50, slope, 8), by=["hospital", "year"]
    )
    assert len(review.peer_flagged) < 0.06 * 400 and len(review.flagged) > 0.12 * 400


@pytest.mark.parametrize("is_additive", [True, False])
def test_overdispersed_totals_keep_the_level(is_additive):
    rng, groups = np.random.default_rng(1), np.arange(200).repeat(50)
    expected = 40 * rng.lognormal(0, 0.7, len(groups))
    shape = np.full(len(groups), 11) if is_additive else expected / 3.5
    test = build_poisson_test(rng.poisson(rng.gamma(shape, expected / shape)) * 1.0, expected)
    assert (
        0.035 < np.mean(build_peer_test(test, groups, groups >= 0).compute_p_value() < 0.05) < 0.06
    )


def test_five_outliers_do_not_mask_each_other():
    data = simulate_patients([2] * 5 + [1] * 45, period_count=8)
    table = review_patients(data, by=["hospital", "year"]).to_frame()
    assert (table.loc[:4, "peer_flag"] == "high").mean() >= 0.9
    is_inside = table["peer_ratio"].between(table["peer_limit_lower"], table["peer_limit_upper"])
    assert is_inside.equals(table["peer_flag"] == "as expected")
    assert is_inside.equals(table["peer_p_value"] >= 0.05)


def test_another_period_changes_no_peer_result():
    data = simulate_patients([1] * 12, period_count=2)
    data["died"] &= (data["year"] == 2001) | (data.index % 2 == 0)
    actual = review_patients(data, by=["hospital", "year"]).select_period().to_frame()
    expected = review_patients(data, where="year == 2001").to_frame()
    assert_allclose(actual["peer_p_value"], expected["peer_p_value"], rtol=1e-3)


def test_a_specialty_is_compared_with_that_specialty_and_a_surgeon_with_all():
    data = pd.DataFrame({"hospital": np.arange(24) // 2, "specialty": ["a", "b"] * 12, "e": 20})
    data = data.assign(o=[20, 50] * 12, surgeon=np.arange(24))
    by_specialty, by_surgeon = (
        cp.oe_from_counts(data, observed="o", expected="e", by=["hospital", name]).to_frame()
        for name in ("specialty", "surgeon")
    )
    assert_allclose(by_specialty["peer_ratio"], 1, rtol=1e-4)
    assert by_surgeon["peer_expected"].nunique() == 1


def test_peers_need_ten_providers_and_no_preset():
    assert not review_counts([20] * 9, [10] * 9).has_peers
    assert review_counts([20] * 9, [10] * 9).peer_flagged.empty
    assert not review_counts([20] * 12, [10] * 12, preset="phe").has_peers
    assert review_counts([20] * 12, [10] * 12, preset="phe", peers=True).has_peers
    with pytest.raises(ClinpredError, match="peers=True needs 10"):
        review_counts([20] * 9, [10] * 9, peers=True)
    data = {"h": [*range(10), 0], "year": [2024] * 10 + [2025], "o": [21] * 11, "e": [10] * 11}
    table = cp.oe_from_counts(data, observed="o", expected="e", by=["h", "year"]).to_frame()
    assert table.loc[(0, 2025), "peer_flag"] == "too few peers"


@pytest.mark.parametrize(("events", "risk"), [(0, 0.1), (30, 0.9), (0, 0.0), (3, 0.99)])
def test_degenerate_providers_have_no_peer_flag(events, risk):
    data = {"hospital": np.arange(360) // 30, "died": (np.arange(360) % 30 < events) * 1}
    assert review_patients(data | {"risk": np.full(360, risk)}).peer_flagged.empty


def test_counts_with_patients_are_binomial():
    data = {"o": [18, 9], "e": [12.0, 10.0], "n": [20, 1000]}
    table = cp.oe_from_counts(data, observed="o", expected="e", n="n", interval="exact").to_frame()
    interval = stats.binomtest(18, 20).proportion_ci()
    assert_allclose(table.loc[0, ["lower", "upper"]].tolist(), np.divide(interval, 0.6), rtol=1e-6)
    assert table.loc[0, "p_value"] == pytest.approx(2 * stats.binom.sf(17, 20, 0.6))
