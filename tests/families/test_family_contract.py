"""The checks that every family passes. A new family is included without an edit here."""

import ast
import pickle
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod.generalized_linear_model import GLM

import clinpred as cp
from clinpred import ClinicalModel
from clinpred.families.base import Response
from clinpred.families.glm import StatsmodelsLikelihood
from clinpred.families.registry import discover_families, resolve_family
from clinpred.families.target import Target
from clinpred.formula.expression import evaluate_expression
from clinpred.numerics.matrices import InformationPrecision
from tests.cases import simulate_patients

OUTCOMES = {
    Target.BINARY: ["y"],
    Target.CENSORED: ["Surv(time, status)"],
    Target.COUNT: ["count", "positive_count"],
    Target.CONTINUOUS: ["cost", "proportion"],
}
DEFAULT_CASES = [(name, None) for name in discover_families()]
CASES = [
    *DEFAULT_CASES,
    *(("binomial", link) for link in ("probit", "cloglog", "log", "logc")),
    *(("gamma", "log"), ("poisson", "power(0.25)"), ("negative_binomial", "nbinom(0.5)")),
]
EXACT = InformationPrecision.EXACT
DATA = simulate_patients(300).assign(
    cost=lambda data: np.exp(data.value / 5),
    proportion=lambda data: data.cost / (1 + data.cost),
    positive_count=lambda data: data["count"] + 1,
    y=lambda data: data.y * (data.days < 7),
    cause=lambda data: data.status * (1 + (data.index % 3 == 0)),
    z=lambda data: (data.age - 60) / 20,
)
for_each_case = pytest.mark.parametrize("case", CASES, ids=str)


def select_outcome(family):
    """Return the first outcome in ``OUTCOMES`` whose values ``family`` accepts."""
    if family.has_competing_events:
        return "Surv(time, cause)"
    if family.target.is_risk:
        return OUTCOMES[family.target][0]
    for name in OUTCOMES[family.target]:
        y = DATA[name].to_numpy(float)
        if (
            DATA[name].between(*family.mean_range).all()
            and not family.find_invalid_values(y)[0].any()
        ):
            return name
    pytest.fail(f"The {family.name} family rejects every outcome. Add one to OUTCOMES and DATA.")


def declare_model(case, data=DATA, terms="z + g", **options):
    outcome = select_outcome(family := resolve_family(*case))
    options |= {"event": 1} if family.has_competing_events else {}
    return ClinicalModel(f"{outcome} ~ {terms}", data, family=case[0], link=case[1], **options)


@cache
def fit_model(case):
    return declare_model(case).fit()


def get_horizon(model):
    return {"horizon": 3} if model.equation.outcome.is_timed else {}


def evaluate(case, weights, shifts):
    development = fit_model(case).development
    likelihood = development.problem.build_likelihood(weights)
    shifts = np.reshape(shifts, (len(weights), -1)) / likelihood.curvature_scale**0.5
    coef = development.solver_coef + shifts
    return likelihood.evaluate(coef, np.arange(len(weights)), EXACT), coef


@for_each_case
def test_gradient_matches_numerical_derivative(case):
    size = len(fit_model(case).params)
    shifts = 0.003 + 1e-5 * np.r_[np.eye(size), -np.eye(size), np.zeros((1, size))]
    result, coef = evaluate(case, np.ones((len(shifts), len(DATA))), shifts)
    numerical = (result.value[:size] - result.value[size:-1]) / (coef[0, 0] - coef[size, 0])
    assert_allclose(result.gradient[-1], numerical, rtol=1e-4)
    assert np.linalg.eigvalsh(result.information[-1]).min() > 0


@for_each_case
def test_batch_matches_single_evaluations(case):
    weights, shifts = np.random.default_rng(0).poisson(1, (4, len(DATA))) * 1.0, np.arange(4) / 999
    batch = evaluate(case, weights, shifts)[0]
    for index in range(4):
        single = evaluate(case, weights[index, None], shifts[index])[0]
        for actual, expected in zip(batch, single, strict=True):
            assert_allclose(actual[index], expected[0], rtol=1e-7, atol=1e-7)


@for_each_case
def test_frequency_weights_match_repeated_rows(case):
    weighted = declare_model(case, weights="k", weight_type="frequency").fit()
    repeated = declare_model(case, DATA.loc[DATA.index.repeat(DATA.k)]).fit()
    assert_allclose(weighted.params, repeated.params, rtol=1e-6)
    assert_allclose(weighted.cov_params(), repeated.cov_params(), rtol=1e-6)


@for_each_case
def test_resample_matches_a_separate_fit_on_the_targets_link(case):
    model = fit_model(case)
    options, weights = get_horizon(model), DATA.k.to_numpy(float)[None]
    result = model.development.refit_and_predict(
        weights, [np.random.default_rng(0)], options.get("horizon")
    )
    expected = declare_model(case, weights="k", weight_type="frequency").fit().predict(**options)
    outcome = model.equation.outcome
    tolerance = 2e-3 if outcome.family.is_stacked else 1e-5  # a refit merges event times
    assert_allclose(outcome.target.link.inverse(result.score[0]), expected, rtol=tolerance)


@for_each_case
def test_saved_and_pickled_models_predict_the_same(case, tmp_path):
    model = fit_model(case)
    options = get_horizon(model)
    model.save(tmp_path / "model.json", **({"horizons": [3]} if options else {}))
    expected = model.predict_ci(DATA, **options)
    assert (expected.lower < expected.estimate).all() and (expected.estimate < expected.upper).all()
    # A saved risk from several hazards interpolates them before the horizon.
    tolerance = 0.02 if model.equation.outcome.family.is_stacked else 1e-3 if options else 0
    for restored in (
        ClinicalModel.load(tmp_path / "model.json"),
        pickle.loads(pickle.dumps(model)),
    ):
        assert restored.equation.outcome.family == model.equation.outcome.family
        assert_allclose(restored.predict_ci(DATA, **options).upper, expected.upper, rtol=tolerance)


@for_each_case
def test_residuals_and_influence(case):
    model = fit_model(case)
    if model.equation.outcome.has_competing_events:
        with pytest.raises(cp.ClinpredError, match="hazard of one cause"):
            model.compute_influence()
        return
    assert np.isfinite(model.resid_deviance).all()
    influence = model.compute_influence()
    assert (influence.cooks_distance >= 0).all()
    if not model.equation.outcome.is_timed:
        assert influence.leverage.sum() == pytest.approx(len(model.params))


@for_each_case
def test_validation_and_resampling(case):
    model = fit_model(case)
    options = get_horizon(model)
    apparent = model.validate(**options).to_frame().estimate
    assert apparent["calibration_slope"] == pytest.approx(1, abs=0.35)
    for result in (model.bootstrap(20, **options), model.cross_validate(4, **options)):
        slope = result.to_frame().estimate["calibration_slope"]
        assert 0.4 < slope < apparent["calibration_slope"] + 0.1


@for_each_case
def test_recalibration_on_development_data_changes_nothing(case):
    model = fit_model(case)
    is_stacked = model.equation.outcome.family.is_stacked
    for method in ("intercept", "slope", "refit", *([] if is_stacked else ["closed_test"])):
        assert_allclose(model.recalibrate(DATA, method=method).params, model.params, rtol=1e-5)


@for_each_case
def test_calculator_graphs_match_the_link(case, tmp_path):
    model = fit_model(case)
    options, family = get_horizon(model), model.equation.outcome.family
    prediction = model.predict(**options).to_numpy()
    lp = evaluate_expression(family.build_link_graph(), {"prediction": prediction}, {})
    assert_allclose(family.predict_outputs(lp[:, None])[:, 0], prediction)
    lp = np.r_[lp, -5, 5]
    actual = evaluate_expression(family.build_prediction_graph(), {"lp": lp}, {})
    assert_allclose(actual, family.link.inverse(lp), atol=1e-12)
    model.calculator(tmp_path / "calculator.html", **options)
    assert "<script" in (tmp_path / "calculator.html").read_text()


@for_each_case
@pytest.mark.parametrize(
    "options",
    [{"method": "ridge"}, {"method": "lasso"}, {"select": "backward"}, {"shrink": True}],
    ids=str,
)
def test_regularised_fits_are_close_to_maximum_likelihood(case, options):
    model = declare_model(case, terms="z + g + flag")
    if "shrink" in options and resolve_family(*case).is_stacked:
        with pytest.raises(cp.ClinpredError, match="several linear predictors"):
            model.fit(**options)
        return
    model = model.fit(n_boot=20, **options)
    horizon = get_horizon(model)
    prediction, expected = (m.predict(DATA, **horizon) for m in (model, fit_model(case)))
    assert np.corrcoef(prediction, expected)[0, 1] > 0.9
    assert 0.3 < prediction.std() / expected.std() < 1.1


@for_each_case
def test_imputation_firth_and_sampling_weights(case):
    expected = fit_model(case)
    family = expected.equation.outcome.family
    models = [
        declare_model(case, DATA.assign(z=DATA.z.mask(DATA.index < 10))).fit(impute=2),
        declare_model(case, DATA.assign(w=2.5), weights="w", weight_type="sampling").fit(),
    ]
    if family.has_scale or family.link.is_bounded:
        with pytest.raises(cp.ClinpredError, match=r"(?i)firth"):
            declare_model(case).fit("firth")
    else:
        models.append(declare_model(case).fit("firth"))
    errors = np.sqrt(np.diag(expected.cov_params()))
    for model in models:
        assert (np.abs(model.params - expected.params) < errors).all()


@pytest.mark.parametrize("name", ["binomial", "poisson", "gaussian"])
def test_tuned_kernel_matches_statsmodels(name):
    family, rng = resolve_family(name), np.random.default_rng(0)
    y = DATA[select_outcome(family)].to_numpy(float)
    x, weights, coef = (
        rng.normal(size=(3, len(y))),
        rng.random((1, len(y))),
        rng.normal(size=(2, 3)),
    )
    tuned = family.build_likelihood(x, Response(y), weights.repeat(2, 0))
    general = StatsmodelsLikelihood(family, x, y, weights.repeat(2, 0))
    actual, expected = (kernel.evaluate(coef, np.arange(2), EXACT) for kernel in (tuned, general))
    assert_allclose(np.diff(actual.value), np.diff(expected.value))
    model = GLM(y, x.T, family.to_statsmodels(), freq_weights=weights[0])
    assert_allclose(actual.gradient[0], model.score(coef[0], scale=1))
    assert_allclose(actual.information[0], -model.hessian(coef[0], scale=1))


def find_family_tests(tree):
    """Yield the expressions that depend on which family or link a model has."""
    names = set(discover_families())
    identity = re.compile(r".*\b(family(\.link)?|problem\.link)(\.name)?$")
    for node in ast.walk(tree):
        operands = []
        if isinstance(node, ast.ImportFrom) and node.module.startswith("clinpred.families."):
            if node.module.rpartition(".")[2] in names:
                yield node
        elif isinstance(node, ast.Compare) and not any(
            ast.unparse(side) == "None" or "target.link" in ast.unparse(side)
            for side in node.comparators
        ):
            operands = [node.left, *node.comparators]
        elif isinstance(node, ast.Subscript | ast.Match):
            operands = [node.slice if isinstance(node, ast.Subscript) else node.subject]
        elif isinstance(node, ast.Call) and re.search(
            r"(\.get|^isinstance|^type)$", ast.unparse(node.func)
        ):
            operands = node.args[:1]
        if any(isinstance(a, ast.Attribute) and identity.match(ast.unparse(a)) for a in operands):
            yield node


@pytest.mark.parametrize(
    "source",
    [
        "outcome.family.name == 'cox'",
        "LABELS[outcome.family.name]",
        "LABELS.get(family.link.name)",
        "model.family.link is LOGIT",
        "isinstance(outcome.family, Cox)",
        "from clinpred.families.cox import Cox",
    ],
)
def test_family_tests_are_detected(source):
    assert list(find_family_tests(ast.parse(source)))


def test_no_other_package_asks_which_family_it_has():
    root = Path(cp.__file__).parent
    # Format 1 stored one of four family names, which its migration maps to links.
    paths = (p for p in root.rglob("*.py") if p.parent.name != "families" and p.stem != "format1")
    violations = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in paths
        for node in find_family_tests(ast.parse(path.read_text()))
    ]
    assert violations == []
