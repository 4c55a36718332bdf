"""A family with a variance and a deviance, but no statsmodels class."""

import matplotlib.pyplot as plt
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import rel_entr

import clinpred as cp
from clinpred.families.glm import GlmFamily
from clinpred.families.target import Target
from tests.cases import fit_model
from tests.families.test_family_contract import DATA, select_outcome

FORMULA = "proportion ~ z + g"


class Fractional(GlmFamily):
    name, title = "fractional", "Fractional"
    target, link_names = Target.CONTINUOUS, ("logit",)
    has_scale, mean_range = True, (0.0, 1.0)

    def compute_variance(self, mean):
        return mean * (1 - mean)

    def compute_unit_deviance(self, y, mean):
        return 2 * (rel_entr(y, mean) + rel_entr(1 - y, 1 - mean))


@pytest.fixture(scope="module")
def model():
    return fit_model(FORMULA, DATA, family=Fractional.from_link())


def test_shared_checks_select_an_outcome_within_mean_range():
    assert select_outcome(Fractional.from_link()) == "proportion"


def test_diagnostics_equal_those_of_a_quasi_binomial_glm(model):
    expected = smf.glm(FORMULA, DATA, family=sm.families.Binomial()).fit(scale="X2", tol=1e-12)
    assert_allclose(model.resid_deviance, expected.resid_deviance, atol=1e-7)
    influence, expected_influence = model.compute_influence(), expected.get_influence()
    assert_allclose(influence.leverage, expected_influence.hat_matrix_diag, 1e-5)
    assert_allclose(influence.cooks_distance, expected_influence.cooks_distance[0], 1e-4, 1e-9)
    assert f"(scale) is {expected.scale:.4g}," in str(model.summary())


def test_diagnostic_plots(model):
    assert_allclose(
        model.plot_influence().lines[0].get_ydata(), model.compute_influence().cooks_distance
    )
    assert model.plot_residuals().get_xlabel() == "Predicted mean"
    plt.close("all")


@pytest.mark.parametrize("attribute", ["llf", "aic"])
def test_likelihood_is_rejected_with_the_reason(model, attribute):
    with pytest.raises(cp.ClinpredError, match=f"{attribute} is undefined: .* no density"):
        getattr(model, attribute)
