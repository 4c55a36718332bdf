import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, log_expit, logit

from clinpred import ClinicalModel


@pytest.fixture(scope="module")
def fixed_model():
    covariance = [[0.25, 0], [0, 0]]
    model = ClinicalModel.from_coefficients(
        "y ~ x", {"Intercept": 0, "x": 1}, covariance=covariance
    )
    return model.uncertainty({"x": [logit(0.05) - 0.05, 0]})


def test_logit_normal_against_manual_calculation(fixed_model):
    table, centre = fixed_model.to_frame(), logit(0.05) - 0.05
    assert_allclose(table["median"], table.estimate)
    assert table["mean"][0] == pytest.approx(stats.norm(centre, 0.5).expect(expit))
    assert table.upper_50[1] == pytest.approx(expit(0.5 * stats.norm.ppf(0.75)))
    assert fixed_model.probability_above(0.05)[0] == pytest.approx(stats.norm.sf(0.1))


def test_uncertainty_can_change_the_decision(fixed_model):
    actual, mean = fixed_model.utility(0.05).iloc[0], fixed_model.to_frame()["mean"][0]
    assert actual.estimate == pytest.approx(mean - (1 - mean) / 19)
    assert actual.act and not actual.act_plug_in
    values = {"true_positive": 20, "false_negative": 1, "true_negative": 5, "false_positive": 4}
    assert fixed_model.utility(utilities=values).estimate[0] == pytest.approx(19 * actual.estimate)


def test_the_three_methods_agree_in_a_large_sample(relapse, wilms):
    patients = wilms[1][:5]
    expected = relapse.predict_ci(patients).iloc[:, :3]
    assert_allclose(relapse.uncertainty(patients).to_frame().iloc[:, :3], expected)
    for method in ("bootstrap", "bayes"):
        assert_allclose(
            relapse.uncertainty(patients, method=method).to_frame().iloc[:, :3],
            expected,
            atol=0.015,
        )


@pytest.mark.parametrize("effect", [1, 30])
def test_posterior_agrees_with_metropolis(effect, simulate_cohort):
    """Forty patients, and at the larger effect separated ones, where a normal posterior fails."""
    data, rng = simulate_cohort(40, effect=effect), np.random.default_rng(0)
    x = data[["x0", "x1"]].to_numpy()
    x = np.c_[np.ones(40), (x - x.mean(0)) / x.std(0)]

    def compute_log_density(b):
        return (
            log_expit((b @ x.T) * (2 * data.y.to_numpy() - 1)).sum(1)
            - (b[:, 1:] ** 2).sum(1) / 12.5
        )

    chains, retained = np.zeros((500, 3)), []
    for step in range(600):
        proposal = chains + 0.7 * rng.normal(size=chains.shape)
        accept = np.log(rng.random(500)) < compute_log_density(proposal) - compute_log_density(
            chains
        )
        chains = np.where(accept[:, None], proposal, chains)
        retained += [expit(chains @ x[:6].T)] * (step >= 200 and step % 10 == 0)
    actual = ClinicalModel("y ~ x0 + x1", data).fit("firth").uncertainty(data[:6], method="bayes")
    table, draws = actual.to_frame(), np.concatenate(retained)
    assert_allclose(table["mean"], draws.mean(0), atol=0.01)
    assert_allclose(
        table[["lower", "upper"]].T, np.quantile(draws, [0.025, 0.975], axis=0), atol=0.03
    )
    assert actual.effective_draws > 1000


def test_a_selected_model_never_uses_the_covariance_of_its_retained_terms(simulate_cohort):
    data = simulate_cohort(200, columns=10)
    model = ClinicalModel("y ~ " + " + ".join(f"x{k}" for k in range(10)), data).fit(
        select="backward"
    )
    naive = ClinicalModel("y ~ " + " + ".join(model.params.index[1:]), data).fit()
    assert_allclose(model.params, naive.params)
    assert model.predict_ci().effective_n.median() < 0.7 * naive.predict_ci().effective_n.median()
    assert "all candidate terms" in model.uncertainty(method="covariance").notes[0]


def test_a_small_subgroup_has_wider_intervals(simulate_cohort):
    data = simulate_cohort(600).assign(
        group=lambda frame: np.where(frame.index < 30, "few", "many")
    )
    widths = ClinicalModel("y ~ x0 + group", data).fit().uncertainty().width_by("group")
    assert list(widths.n) == [30, 570]
    assert widths.link_width["few"] > 3 * widths.link_width["many"]


def test_an_incomplete_patient_has_no_distribution(relapse):
    patients = pd.DataFrame({"stage": [1, 2], "histol": 1, "age": [None, 30]})
    for options in ({}, {"method": "bootstrap", "n_boot": 40}):
        actual = relapse.uncertainty(patients, **options)
        assert actual.to_frame().isna().all(axis=1).tolist() == [True, False]
        assert actual.probability_above(0.1).isna().tolist() == [True, False]
        assert actual.plot(threshold=0.1).has_data()
