"""Reviews with clusters, strata, informative censoring and unequal dispersion."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import ndtr

import clinpred as cp
from clinpred.errors import ClinpredError
from clinpred.frames.rows import Weighting
from clinpred.numerics.counts.design_effects import estimate_design_effects
from clinpred.variance.estimators import select_variance_estimator


def simulate_admissions(provider_count, patient_count):
    rng = np.random.default_rng(1)
    total = provider_count * patient_count
    patient = np.arange(total).repeat(rng.geometric(0.25, total))
    risk = rng.uniform(0.1, 0.4, len(patient))
    latent = (rng.normal(size=total)[patient] + rng.normal(size=len(risk))) / np.sqrt(2)
    columns = {"patient": patient, "h": patient // patient_count, "p": risk}
    return pd.DataFrame(columns | {"y": ndtr(latent) < risk})


def compute_coverage(review):
    table = review.to_frame()
    return ((table["lower"] <= 1) & (table["upper"] >= 1)).mean()


def test_design_effect_on_paper():
    """Two clusters of two equal residuals give (2**2 + 2**2) * 2, and independent rows 4."""
    residuals, ones = np.array([1.0, 1, -1, -1]), np.ones(4)
    groups, units = np.zeros(4, int), np.array([0, 0, 1, 1])
    assert estimate_design_effects(residuals, ones, ones, ones, groups, units, None, False) == 4


@pytest.mark.parametrize("survey_strata", [None, "stratum"])
def test_design_effects_equal_those_of_the_variance_estimator(survey_strata):
    data = simulate_admissions(2, 30).assign(stratum=lambda d: d["patient"] % 3)
    weighting = Weighting.from_options(None, None, "patient", survey_strata, False).read_units(data)
    units, groups, ones = weighting.get_units(), data["h"].to_numpy(), np.ones(len(data))
    residuals = (data["y"] - data.groupby("h")["y"].transform("mean")).to_numpy()
    actual = estimate_design_effects(
        residuals, ones, ones, ones, groups, units.codes, survey_strata and units.strata, False
    )
    for group, effect in enumerate(actual):
        rows = np.flatnonzero(groups == group)
        variance = select_variance_estimator(ones[rows], weighting, rows).compute_variance
        assert effect == pytest.approx(variance(residuals[rows]) / (residuals[rows] ** 2).sum())


def test_intervals_cover_with_repeated_admissions():
    data, options = simulate_admissions(400, 60), {"outcome": "y", "risk": "p", "by": "h"}
    assert compute_coverage(cp.oe_ratio(data, cluster="patient", peers=False, **options)) >= 0.93
    assert compute_coverage(cp.oe_ratio(data, peers=False, **options)) < 0.85


def test_clusters_that_are_the_providers_widen_only_the_total():
    data, options = simulate_admissions(4, 30), {"outcome": "y", "risk": "p", "by": "h"}
    clustered, plain = cp.oe_ratio(data, cluster="h", **options), cp.oe_ratio(data, **options)
    assert_allclose(clustered.to_frame()["upper"], plain.to_frame()["upper"], rtol=0.01)
    assert clustered.overall["upper"] > plain.overall["upper"]
    validation = cp.validate(data, outcome="y", risk="p", cluster="h").to_frame()
    assert validation.loc["oe_ratio", "upper"] == pytest.approx(clustered.overall["upper"])
    with pytest.raises(ClinpredError, match="preset= does not apply"):
        cp.oe_ratio(data, cluster="patient", preset="phe", **options)


def test_censoring_that_depends_on_risk_does_not_bias_the_ratios():
    rng = np.random.default_rng(1)
    score = rng.normal(size=20_000)
    hazards = np.array([0.06 * np.exp(0.8 * score), 0.1 * np.exp(0.7 * score)])
    times = rng.exponential(1 / hazards)
    data = {"t": times.min(0), "d": times[0] < times[1], "p": -np.expm1(-5 * hazards[0])}
    options = {"outcome": "Surv(t, d)", "risk": "p", "horizon": 5, "by": "h"}
    data["h"] = np.arange(len(score)) % 5
    weighted, textbook = (
        cp.oe_ratio(data, censoring_model=model, **options) for model in (None, "kaplan_meier")
    )
    assert weighted.to_frame()["estimate"].mean() == pytest.approx(1, abs=0.03)
    assert textbook.to_frame()["estimate"].mean() < 0.93
    assert "Cox model" in weighted.methods and "Kaplan-Meier risk" in textbook.methods


def test_variable_providers_have_their_own_variance():
    rng, provider = np.random.default_rng(1), np.arange(1200).repeat(40)
    shape = np.where(provider < 400, 0.5, 20)
    data = {"h": provider, "y": rng.poisson(rng.gamma(shape, 4 / shape)), "e": 4 + 0.0 * provider}
    review = cp.oe_ratio(data, outcome="y", risk="e", by="h", family="poisson", peers=False)
    table = review.to_frame()
    assert (table["flag"][:400] != "as expected").mean() < 0.07
    widths = table["limit_upper"] - table["limit_lower"]
    assert widths[400:].median() < 0.7 * widths[:400].median()
    assert "a variance for each provider" in review.methods


def test_small_and_large_providers_have_scipys_p_values():
    """These providers are tabulated, too extreme to tabulate, and too large, in that order."""
    rng = np.random.default_rng(1)
    risks = [rng.uniform(0, 0.3, 80), np.repeat([1e-9, 1 - 1e-9, 0.5], 60), rng.random(1200)]
    data = pd.concat(pd.DataFrame({"h": i, "p": risk}) for i, risk in enumerate(risks))
    data["y"] = rng.random(len(data)) < data["p"]
    table = cp.oe_ratio(data, outcome="y", risk="p", by="h").to_frame()
    for risk, (_, row) in zip(risks, table.iterrows(), strict=True):
        distribution = stats.poisson_binom(risk)
        low = distribution.cdf(row["observed"]) - distribution.pmf(row["observed"]) / 2
        assert row["p_value"] == pytest.approx(2 * min(low, 1 - low), rel=1e-5)
