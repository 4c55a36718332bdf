"""Coded categories and implicit whitening give the same results as dense columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.special import expit

from clinpred import ClinicalModel
from clinpred.errors import FitError
from clinpred.fitting.solver import problem
from clinpred.formula import coded_layout as layout
from clinpred.numerics.matrices import (
    CodedMatrix,
    compute_gram,
    compute_linear_predictor,
    project_on_columns,
    to_dense,
)


def simulate_sites(n, seed=0):
    rng = np.random.default_rng(seed)
    site, team, x = rng.integers(45, size=n), rng.integers(21, size=n), rng.normal(50, 10, n)
    linear_predictor = 0.04 * (x - 50) + rng.normal(0, 0.3, 45)[site]
    return pd.DataFrame(
        {
            "site": [f"s{k:02}" for k in site], "team": team, "x": x, "beds": 10.0 * site,
            "noise": rng.normal(size=n), "y": rng.binomial(1, expit(linear_predictor)),
            "count": rng.poisson(np.exp(linear_predictor)),
            "size": linear_predictor + rng.normal(size=n),
            "w": rng.integers(1, 4, n), "time": rng.exponential(np.exp(-linear_predictor)),
        }
    )  # fmt: skip


DATA = simulate_sites(2500)


def test_products_of_codes_on_paper():
    x = CodedMatrix(np.array([[1.0, 2, 3]]), (np.array([0, 1, 1]), np.array([1, 1, 0])), (2, 2))
    assert to_dense(x).tolist() == [[1, 2, 3], [1, 0, 0], [0, 1, 1], [0, 0, 1], [1, 1, 0]]
    assert compute_linear_predictor(np.array([[1.0, 10, 20, 100, 200]]), x).tolist() == [
        [211, 222, 123]
    ]
    assert project_on_columns(x, np.array([[1.0, 2, 4]])).tolist() == [[17, 1, 6, 4, 3]]
    assert compute_gram(x, np.array([[1.0, 2, 4]]))[0].tolist() == [
        [45, 1, 16, 12, 5], [1, 1, 0, 0, 1], [16, 0, 6, 4, 2], [12, 0, 4, 4, 0], [5, 1, 2, 0, 3],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("formula", "family", "rows"),
    [
        ("y ~ x + site + C(team)", "binomial", 2500),
        ("y ~ 0 + site", "binomial", 2500),
        ("y ~ C(site, Sum) + x + x:C(team)", "binomial", 2500),
        ("count ~ site + x", "poisson", 2500),
        ("size ~ C(site, Helmert) + x", "gaussian", 2500),
        ("y ~ x + C(team)", "binomial", 125_000),
    ],
)
def test_the_fit_is_that_of_statsmodels_on_all_columns(formula, family, rows):
    data = simulate_sites(rows)
    model = ClinicalModel(formula, data, family=family).fit()
    expected = smf.glm(formula, data, family=getattr(sm.families, family.title())()).fit(tol=1e-12)
    assert isinstance(model.development.model_frame.stored_matrix, CodedMatrix)
    assert "x" not in vars(model.development.model_frame)
    assert model.params.to_numpy() == pytest.approx(expected.params.to_numpy(), abs=1e-9)
    assert model.cov_params().to_numpy() == pytest.approx(
        expected.cov_params().to_numpy(), abs=1e-8
    )
    assert model.predict(data[:500]).to_numpy() == pytest.approx(expected.fittedvalues[:500])


def run_all_steps(formula, model_options, options):
    model = ClinicalModel(formula, DATA, **model_options).fit(**options)
    horizon_option = {"horizon": 0.5} if "Surv" in formula else {}
    updated = model.recalibrate(simulate_sites(1500, 1), method="slope")
    outputs = [
        model.params,
        model.predict(DATA.assign(x=DATA.x.mask(DATA.index == 3))[:50], **horizon_option).dropna(),
        model.predict_ci(DATA[:50], **horizon_option).iloc[:, :4],
        updated.predict_ci(DATA[:50], **horizon_option).iloc[:, :4],
        model.cross_validate(folds=3, **horizon_option).to_frame().estimate,
        [model.equation.population.r2],
    ]
    return np.concatenate([np.ravel(output) for output in outputs])


@pytest.mark.parametrize(
    ("formula", "model_options", "options"),
    [
        ("y ~ x + site + C(team) + offset(noise / 10)", {}, {}),
        ("y ~ x + site", {"weights": "w", "weight_type": "sampling"}, {}),
        ("y ~ x + C(team)", {"weights": "w", "weight_type": "frequency"}, {}),
        ("y ~ x + site + C(team)", {}, {"method": "firth"}),
        ("y ~ x + site + C(team)", {}, {"method": "ridge", "penalty": 0.02, "n_boot": 20}),
        ("y ~ x + noise + site + C(team)", {}, {"select": "backward", "n_boot": 20}),
        ("Surv(time, y) ~ x + C(team)", {}, {}),
    ],
)
def test_every_step_agrees_with_dense_columns(formula, model_options, options, monkeypatch):
    coded_results = run_all_steps(formula, model_options, options)
    monkeypatch.setattr(layout, "MIN_CODED_LEVELS", np.inf)
    monkeypatch.setattr(problem, "MAX_DIRECT_ERROR_GROWTH", 0)
    assert coded_results == pytest.approx(
        run_all_steps(formula, model_options, options), rel=1e-5, abs=1e-7
    )


def test_a_property_of_the_site_is_named_as_collinear():
    with pytest.raises(FitError, match=r"'beds' is collinear with 'site"):
        ClinicalModel("y ~ site + beds", DATA).fit()


@pytest.mark.parametrize("rows", [2500, 125_000])
def test_a_site_with_no_events_is_named(rows):
    data = simulate_sites(rows)
    data.loc[data.site == "s07", "y"] = 0
    with pytest.raises(FitError, match=r"separated by 'site\[T.s07\]'"):
        ClinicalModel("y ~ x + site", data).fit()
