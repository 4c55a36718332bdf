"""Each fast refit equals a plain fit to the same resampled rows."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from clinpred import ClinicalModel
from clinpred.fitting.solver.refits import refit_batch
from clinpred.numerics.likelihoods.glm import GlmLikelihood
from clinpred.numerics.links import LOG
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.penalties import Firth
from clinpred.numerics.optimisation.result import FitStatus
from clinpred.numerics.resampling import assign_folds, create_generators, draw_bootstrap_counts


def iterate_refits(model, count=24):
    fitted_model, rngs = model.development, create_generators(3, range(count))
    counts = draw_bootstrap_counts(rngs, len(fitted_model.cohort.y))
    actual = refit_batch(
        fitted_model.options,
        fitted_model.problem,
        counts * fitted_model.cohort.weights,
        rngs,
        fitted_model.solver_coef,
    )
    rows = [np.repeat(np.arange(len(row)), row.astype(int)) for row in counts]
    return zip(
        rows, fitted_model.problem.to_design_coefficients(actual.coef), actual.status, strict=True
    )


@pytest.mark.parametrize(
    "outcome, family, n, effect",
    [
        ("y", "Binomial", 6000, 1),
        ("y", "Binomial", 1500, 1),
        ("y", "Binomial", 50, 1),
        ("y", "Binomial", 90, 3),
        ("count", "Poisson", 1500, 1),
        ("count", "Poisson", 50, 1),
        ("value", "Gaussian", 1500, 1),
    ],
)
def test_refits_match_statsmodels(outcome, family, n, effect, simulate_cohort):
    formula = f"{outcome} ~ rcs(x0, 4) + x1 * x2"
    model = ClinicalModel(formula, simulate_cohort(n, effect=effect), family=family.lower()).fit()
    x, y, checked_count = model.results.model.exog, model.results.model.endog, 0
    for rows, coef, status in iterate_refits(model):
        if status == FitStatus.CONVERGED:
            expected = sm.GLM(y[rows], x[rows], getattr(sm.families, family)())
            with np.errstate(over="ignore"):
                fit = expected.fit(tol=1e-13, maxiter=300)
            if fit.converged and np.abs(x[rows] @ coef).max() < 35:  # statsmodels clips beyond
                assert_allclose(coef, fit.params, atol=1e-6, rtol=1e-7)
                checked_count += 1
    assert checked_count >= 8


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ x0 + x1 + x2", {"method": "firth"}),
        ("y ~ x0 + x1 + x2", {"method": "elastic_net", "penalty": 0.03}),
        ("y ~ x0 + x1 + x2 + site", {"select": "backward"}),
        ("Surv(time, status) ~ x0 + x1 + x2", {}),
        ("Surv(time, status) ~ x0 + x1 + x2", {"method": "firth"}),
        ("Surv(time, status) ~ x0 + x1 + x2", {"method": "lasso", "penalty": 0.03}),
        ("Surv(time, status) ~ x0 + x1 + x2", {"select": "backward"}),
    ],
)
@pytest.mark.parametrize("weighted", [{}, {"weights": "w", "weight_type": "sampling"}])
def test_refits_match_a_fit_to_repeated_rows(formula, options, weighted, simulate_cohort):
    data = simulate_cohort(200).assign(time=lambda d: d.time.round(1), w=lambda d: 1 + d.index % 3)
    model = ClinicalModel(formula, data, **weighted).fit(**options)
    names = list(model.development.model_frame.design.names)
    tolerance = 0.01 if weighted and options.get("method") == "firth" else 1e-6
    for rows, coef, _ in iterate_refits(model, 8):
        expected = ClinicalModel(formula, data.iloc[rows], **weighted).fit(**options).params
        expected = expected.reindex(names, fill_value=0)
        assert_allclose(coef, expected, atol=tolerance)


def test_separated_and_absent_levels_are_refitted(simulate_cohort):
    data = simulate_cohort(60).assign(rare=lambda d: (d.index < 2) * 1.0)
    data.loc[:1, "y"] = [0, 1]
    observed = set()
    for rows, coef, status in iterate_refits(ClinicalModel("y ~ x0 + rare", data).fit(), 40):
        rare_count = len({0, 1} & set(rows))
        assert status == [FitStatus.ABSENT, FitStatus.SEPARATED, FitStatus.CONVERGED][rare_count]
        formula = "y ~ x0 + rare" if rare_count else "y ~ x0"
        method = "firth" if rare_count == 1 else "ml"
        expected = ClinicalModel(formula, data.iloc[rows]).fit(method).params
        assert_allclose(coef, [*expected, 0][:3], atol=1e-6)
        observed.add(rare_count)
    assert observed == {0, 1, 2}


def test_folds_distribute_the_events_evenly():
    events = (np.arange(200) < 20).astype(float)
    folds = assign_folds(np.random.default_rng(0), events, 10)
    assert (np.bincount(folds) == 20).all()
    assert (np.bincount(folds, events) == 2).all()


def test_approximate_selection_in_large_resamples_equals_an_exhaustive_search(simulate_cohort):
    terms, data = [f"x{k}" for k in range(6)], simulate_cohort(1500, columns=6, effect=0.15)
    model = ClinicalModel("y ~ " + " + ".join(terms), data).fit(select="backward")
    for rows, coef, _ in iterate_refits(model, 12):
        sample, retained = sm.add_constant(data.iloc[rows]), terms

        def compute_aic(names, sample=sample):
            return sm.Logit(sample.y, sample[["const", *names]]).fit(disp=0).aic

        while retained and compute_aic(
            best := min(([t for t in retained if t != k] for k in retained), key=compute_aic)
        ) < compute_aic(retained):
            retained = best
        assert [t for t, b in zip(terms, coef[1:], strict=True) if abs(b) > 1e-10] == retained


def test_firth_survives_a_step_that_makes_the_information_singular():
    x, y = np.array([[1.0, 1, 1], [-1, 0, 1]]), np.array([1.0, 2, 3])
    evaluation = Firth(GlmLikelihood(LOG, x, y, np.ones((1, 3)))).evaluate(
        np.array([[0.0, 59]]), np.arange(1), InformationPrecision.EXACT
    )
    assert evaluation.value[0] < -1e20
