"""Reviews and charts of counts that vary more between patients than Poisson counts do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import clinpred as cp
from clinpred.numerics.counts.cusum import CaseDistribution
from clinpred.numerics.counts.overdispersion import ExcessVariance, estimate_excess_variance
from clinpred.numerics.inference.intervals import compute_student_width_ratio

COUNT_OPTIONS = {"outcome": "los", "risk": "days", "family": "poisson"}


@pytest.fixture(scope="module")
def model():
    return cp.ClinicalModel(
        "los ~ hmo + C(type)", cp.datasets.load("medpar"), family="poisson"
    ).fit()


@pytest.fixture(scope="module")
def stays(model):
    return cp.datasets.load("medpar").assign(days=model.predict())


def test_permuted_hospitals_have_the_nominal_flag_rate(stays):
    rng = np.random.default_rng(1)
    shuffled = (stays.assign(provnum=rng.permutation(stays.provnum.tolist())) for _ in range(10))
    reviews = [cp.oe_ratio(data, by="provnum", **COUNT_OPTIONS) for data in shuffled]
    assert 0.01 < np.mean([len(review.flagged) / 54 for review in reviews]) < 0.06
    assert "negative binomial" in reviews[0].methods
    assert np.mean([review.shrunken().sd for review in reviews]) < 0.06


def test_excess_variance_on_paper():
    """Both means are 5. Each squared error is 25, doubled since the total was fitted."""
    excess = estimate_excess_variance(
        np.array([0.0, 10, 0, 10]), np.ones(4), np.ones(4), np.array([0, 0, 1, 1])
    )
    assert excess.factor == pytest.approx(200 / 20)
    assert excess.linear == pytest.approx(10 * compute_student_width_ratio(2, 0.95) ** 2 - 1)


def test_excess_variance_excludes_differences_between_providers():
    site = np.arange(4000) % 20
    data = {"los": np.random.default_rng(1).poisson(1 + site), "days": np.full(4000, 10.5)}
    review = cp.oe_ratio(data | {"site": site}, by="site", **COUNT_OPTIONS)
    assert "mid-P Poisson test" in review.methods and len(review.flagged) >= 17


def test_p_values_are_scipys_negative_binomial(stays):
    table = cp.oe_ratio(stays, by="provnum", **COUNT_OPTIONS).to_frame()
    codes = pd.factorize(stays.provnum, sort=True)[0]
    excess = estimate_excess_variance(
        stays.los.to_numpy(), stays.days.to_numpy(), np.ones(len(codes)), codes
    )
    squares = np.bincount(codes, stays.days**2) / table.expected
    excess_ratio = np.maximum(excess.linear, excess.square * squares)
    distribution = stats.nbinom(table.expected / excess_ratio, 1 / (1 + excess_ratio))
    low = distribution.cdf(table.observed) - distribution.pmf(table.observed) / 2
    assert_allclose(table.p_value, 2 * np.minimum(low, 1 - low), rtol=1e-6)
    assert ((table.lower > 1) == (table.flag == "high")).all()
    assert ((table.estimate < table.limit_lower) == (table.flag == "low")).all()


@pytest.mark.parametrize("patient_count", [4, 10])
def test_zero_total_p_value_allows_for_zero_inflation(patient_count):
    """If a share z of counts is 0, so are z**n of totals. That is their two-sided mid-P value."""
    rng, site = np.random.default_rng(1), np.arange(200 * patient_count) // patient_count
    los = rng.poisson(40 * (rng.random(len(site)) < 0.2))
    data = {"los": los, "days": np.full(len(site), 8.0), "site": site}
    table = cp.oe_ratio(data, by="site", **COUNT_OPTIONS).to_frame()
    assert_allclose(table.p_value[table.observed == 0], np.mean(los == 0) ** patient_count)
    assert (table.flag != "as expected").mean() < 0.05
    assert (table.upper[table.observed == 0] > 1).all() and (table.limit_lower == 0).all()


def test_a_validation_and_a_review_agree(stays):
    reviewed = cp.oe_ratio(stays, **COUNT_OPTIONS).to_frame()[["estimate", "lower", "upper"]]
    assert_allclose(cp.validate(stays, **COUNT_OPTIONS).table.loc[["oe_ratio"]], reviewed)


def test_frequency_weights_are_repeated_rows(stays):
    weighted = stays.assign(w=1 + stays.index % 3)
    options = COUNT_OPTIONS | {"by": "provnum"}
    weighted_review = cp.oe_ratio(weighted, weights="w", weight_type="frequency", **options)
    repeated_review = cp.oe_ratio(weighted.loc[weighted.index.repeat(weighted.w)], **options)
    pd.testing.assert_frame_equal(weighted_review.to_frame(), repeated_review.to_frame())


def test_shrinkage_plot_and_presets_accept_overdispersed_counts(model):
    review = model.oe_ratio(by="provnum")
    assert 0 < review.shrunken().sd < 0.3 and len(review.plot().lines) > 2
    assert len(model.oe_ratio(by="provnum", overdispersion=True).flagged) < len(review.flagged)
    assert "does not allow for that" in model.oe_ratio(by="provnum", preset="phe").methods


def test_cusum_steps_are_log_likelihood_ratios():
    y, mean, distribution = (
        np.arange(6.0),
        np.full(6, 2.0),
        CaseDistribution(False, ExcessVariance(1.0, 1.5, 2.0)),
    )
    size = 2 / 3
    alternative_log_pmf, null_log_pmf = (
        stats.nbinom(size, size / (size + m)).logpmf(y) for m in (4, 2)
    )
    assert_allclose(distribution.compute_increments(y, mean, 2), alternative_log_pmf - null_log_pmf)


def test_a_cusum_of_shuffled_stays_seldom_signals(stays):
    data = stays.assign(case_order=np.random.default_rng(1).permutation(len(stays)))
    assert len(cp.cusum(data, order="case_order", **COUNT_OPTIONS).signals) <= 1
    longer = data.assign(los=data.los * np.where(data.case_order > 1400, 2, 1))
    assert (cp.cusum(longer, order="case_order", **COUNT_OPTIONS).signals.case > 1400).any()


def test_noise_is_neither_selected_nor_significant(stays):
    noise = np.random.default_rng(3).normal(size=(10, len(stays)))
    data = stays[["los", "type"]].assign(**{f"n{index}": row for index, row in enumerate(noise)})
    small, large = (
        cp.ClinicalModel(formula, data, family="poisson") for formula in ("los ~ type", "los ~ .")
    )
    assert cp.compare({"small": small.fit(), "large": large.fit()}).tests["large"].p_value > 0.05
    assert stats.chi2.sf(small.results.deviance - large.results.deviance, 10) < 0.001
    assert len(large.fit(select="backward").params) <= 5


def test_a_joint_fit_shows_its_denominator_in_events(model):
    table = model.oe_ratio(by="provnum").shrunken().to_frame()
    assert_allclose(table.average, table.expected, rtol=0.35)
    assert_allclose(table.unshrunken, table.observed / table.average)


def test_sampling_weights_preserve_the_false_alarm_rate(stays):
    rng, sampling_options = np.random.default_rng(1), {"weights": "w", "weight_type": "sampling"}
    shuffled = (stays.assign(h=rng.permutation(stays.provnum.tolist()), w=1) for _ in range(10))
    flags = [
        len(cp.oe_ratio(data, by="h", **COUNT_OPTIONS, **sampling_options).flagged)
        for data in shuffled
    ]
    assert np.mean(flags) / 54 < 0.06


@pytest.mark.parametrize("value", [365, 9999])
def test_one_outlier_changes_no_other_flag(stays, value):
    with_outlier = stays.assign(
        los=stays.los.mask(stays.index == stays.provnum.eq("030061").idxmax(), value)
    )
    before, after = (
        cp.oe_ratio(data, by="provnum", **COUNT_OPTIONS) for data in (stays, with_outlier)
    )
    assert set(after.flagged.index) - {"030061"} == set(before.flagged.index) - {"030061"}
    assert "missing value" in " ".join(after.notes)


def test_no_provider_under_its_expected_count_is_high(stays):
    with_outlier = stays.assign(los=stays.los.mask(stays.index % 100 == 0, 9999))
    table = cp.oe_ratio(with_outlier, by="provnum", **COUNT_OPTIONS).to_frame()
    assert (table.estimate[table.flag == "high"] > 1).all()
    assert table.estimate.between(table.lower, table.upper).all()
