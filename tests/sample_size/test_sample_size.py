import math

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from clinpred.errors import ClinpredError
from clinpred.sample_size import development, validation


def test_worked_example():
    result = development(r2_cox_snell=0.288, parameters=24, prevalence=0.174)
    assert (result.n, result.events) == (662, 116)
    assert result.to_frame()["estimate"].to_dict() == result.criteria
    assert "662 patients with 116 events" in repr(result)


def test_binary_agrees_with_pmsampsize(reference):
    for case in reference("sample_size")["binary"]:
        ours = development(
            r2_cox_snell=case["r2"], parameters=case["p"], prevalence=case["prevalence"]
        )
        assert [*ours.criteria.values(), ours.n] == case["sizes"]


def test_auc_agrees_with_the_simulation_in_pmsampsize(reference):
    for case in reference("sample_size")["auc"]:
        ours = development(auc=case["auc"], parameters=24, prevalence=case["prevalence"])
        assert ours.n == pytest.approx(case["sizes"][-1], rel=0.02)


def test_time_to_event_agrees_with_pmsampsize(reference):
    for case in reference("sample_size")["survival"]:
        ours = development(
            r2_cox_snell=case["r2"],
            parameters=case["p"],
            rate=case["rate"],
            horizon=2,
            follow_up=2.07,
        )
        assert list(ours.criteria.values())[:2] == case["sizes"][:2]


def test_continuous_agrees_with_pmsampsize(reference):
    for case in reference("sample_size")["continuous"]:
        ours = development(r2=case["r2"], parameters=case["p"], mean=1.9, sd=0.6)
        sizes = case["sizes"][:3]
        if case["r2"] == 0.7:
            sizes[1] = 1 + 6 * case["p"]  # exactly; R rounds its rounding error up
        assert list(ours.criteria.values())[:3] == sizes
        assert (ours.n, ours.events) == (case["sizes"][-1], None)


def test_cases_solved_on_paper():
    # At prevalence 0.5 the largest R2 is 0.75, and 1.96^2 x 0.25 / 0.05^2 is 384.16.
    half = development(r2_nagelkerke=0.6, parameters=2, prevalence=0.5)
    assert half.criteria["shrinkage"] == math.ceil(20 / math.log(2))
    assert half.n == 385
    # The lower limit binds: the rate may fall by log(1 + 0.05 exp(0.5)) = 0.0792.
    timed = development(r2_nagelkerke=0.6, parameters=2, rate=0.5, horizon=1, follow_up=1)
    assert timed.n == math.ceil(0.5 * (1.96 / math.log1p(0.05 * math.exp(0.5))) ** 2) == 307


@pytest.mark.parametrize("mean", [1, -1])
def test_an_imprecise_mean_raises_the_size(mean):
    n = development(r2=0.5, parameters=3, mean=mean, sd=3).n
    half = [stats.t.ppf(0.975, m - 4) * 3 * math.sqrt(0.5 / m) for m in (n, n - 1)]
    assert half[0] <= 0.1 < half[1]


@given(st.floats(0.55, 0.95), st.floats(0.01, 0.5), st.integers(1, 100))
def test_more_parameters_need_more_and_the_event_label_does_not_matter(auc, prevalence, p):
    n = development(auc=auc, prevalence=prevalence, parameters=p).n
    assert development(auc=auc, prevalence=prevalence, parameters=p + 1).n >= n
    assert development(auc=auc, prevalence=1 - prevalence, parameters=p).n == pytest.approx(
        n, abs=1
    )


def test_validation_agrees_with_the_values_in_pmvalsampsize_tests():
    """It steps the standard error of O/E by 0.0001, and gets 905 where the exact size is 905.05."""
    ours = validation(prevalence=0.018, auc=0.8, logit_normal=(-5, 2.5), oe_width=1)
    assert (ours.criteria["oe_ratio"], ours.criteria["auc"]) == (906, 4252)
    assert ours.n == pytest.approx(4501, rel=0.02)
    assert "far from the prevalence" in ours.notes[1]


def test_slope_size_agrees_with_adaptive_quadrature():
    def moment(power):
        density = stats.beta(1.33, 1.75).pdf
        return integrate.quad(lambda p: density(p) * p * (1 - p) * special.logit(p) ** power, 0, 1)[
            0
        ]

    exact = (3.92 / 0.2) ** 2 / (moment(2) - moment(1) ** 2 / moment(0))
    ours = validation(prevalence=0.43, auc=0.77, beta=(1.33, 1.75))
    assert ours.criteria["calibration_slope"] == math.ceil(exact)


def test_validation_sizes_give_the_precision_asked_for():
    sizes = validation(prevalence=0.2, auc=0.8, threshold=0.25).criteria
    rng, sd = np.random.default_rng(1), math.sqrt(2) * special.ndtri(0.8)

    def cohorts(count, n):
        y = rng.random((count, n)) < 0.2
        return y, special.logit(0.2) + sd**2 * (y - 0.5) + rng.normal(0, sd, y.shape)

    y, linear = cohorts(2000, sizes["net_benefit"])
    treated = special.expit(linear) >= 0.25
    benefit = ((treated & y).sum(1) - (treated & ~y).sum(1) / 3) / y.sum(1)
    assert 3.92 * benefit.std() == pytest.approx(0.2, rel=0.05)
    y, _ = cohorts(2000, sizes["oe_ratio"])
    assert 3.92 * (y.mean(1) / 0.2).std() == pytest.approx(0.2, rel=0.05)
    y, linear = cohorts(1, 50 * sizes["calibration_slope"])
    se = sm.Logit(y[0], sm.add_constant(linear[0])).fit(disp=0).bse[1]
    assert 3.92 * se * math.sqrt(50) == pytest.approx(0.2, rel=0.02)


def test_net_benefit_on_paper():
    # The variance is 0.16 / 0.5 + 0.24 / 0.5 + 0.16 / 0.25 = 1.44, and 1.44 x 19.6^2 is 553.2.
    ours = validation(prevalence=0.5, auc=0.75, threshold=0.5, sensitivity=0.8, specificity=0.6)
    assert ours.criteria["net_benefit"] == 554


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"auc": 0.8}, "Describe the outcome"),
        ({"prevalence": 17.4, "auc": 0.8}, "not a percentage"),
        ({"prevalence": 0.1}, "exactly one"),
        ({"prevalence": 0.1, "auc": 0.8, "r2_cox_snell": 0.1}, "exactly one"),
        ({"prevalence": 0.1, "auc": 0.4}, "Chance is 0.5"),
        ({"prevalence": 0.01, "r2_cox_snell": 0.3}, "between 0 and 0.106"),
        ({"prevalence": 0.1, "auc": 0.8, "horizon": 5}, "horizon= does not apply"),
        ({"prevalence": 0.1, "r2_cox_snell": 1e-300}, "would need more than"),
        ({"rate": 0.1, "follow_up": 2, "horizon": 1, "auc": 0.8}, "auc= does not apply"),
        ({"rate": 6.5, "follow_up": 2, "horizon": 1, "r2_cox_snell": 0.1}, "at most one"),
        ({"rate": 0.1, "horizon": 1, "r2_cox_snell": 0.1}, "follow_up"),
        ({"r2": 0.3, "mean": 0, "sd": 1}, "centred outcome"),
        ({"r2": 0.3, "margin": 0.2}, "margin= does not apply"),
    ],
)
def test_development_refuses(options, message):
    with pytest.raises(ClinpredError, match=message):
        development(parameters=10, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivity": 0.8}, "without threshold"),
        ({"threshold": 0.1, "sensitivity": 0.8}, "both"),
        ({"beta": (1, 2), "logit_normal": (0, 1)}, "beta= does not apply"),
        ({"beta": 2}, "two numbers"),
        ({"logit_normal": (0, -1)}, "above 0"),
        ({"auc_width": 10}, "auc_width=10"),
    ],
)
def test_validation_refuses(options, message):
    with pytest.raises(ClinpredError, match=message):
        validation(prevalence=0.2, auc=0.8, **options)
