"""Outcome x way of fitting x origin x method: each works, or is refused for a stated reason."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import clinpred as cp
from clinpred import ClinicalModel

OUTCOMES = {"binomial": "y", "poisson": "count", "gaussian": "value", "cox": "Surv(time, status)"}
FITS = {
    "ml": {},
    "firth": {"method": "firth"},
    "ridge": {"method": "ridge", "n_boot": 20},
    "lasso": {"method": "lasso", "n_boot": 20},
    "elastic_net": {"method": "elastic_net", "penalty": 0.01, "n_boot": 20},
    "selected": {"select": "backward", "n_boot": 20},
    "shrunk": {"shrink": True, "n_boot": 20},
    "imputed": {"impute": 2},
    "imputed and selected": {"impute": 2, "select": "backward", "n_boot": 20},
    "frequency": {},
    "sampling": {},
}
ORIGINS = ("fitted", "published", "recalibrated", "refitted", "loaded")
METHODS = {
    "summary": lambda m, d, h: m.summary(),
    "cov_params": lambda m, d, h: m.cov_params(),
    "results": lambda m, d, h: m.results.params,
    "predict": lambda m, d, h: m.predict(d, **h),
    "predict_ci": lambda m, d, h: m.predict_ci(d, **h),
    "effects": lambda m, d, h: m.effects("x0", **h),
    "risk_curve": lambda m, d, h: m.risk_curve(d[:2], times=[1]),
    "proportional_hazards": lambda m, d, h: m.proportional_hazards(),
    "simplify": lambda m, d, h: m.simplify(**h),
    "uncertainty": lambda m, d, h: m.uncertainty(d[:3], **h),
    "bayes": lambda m, d, h: m.uncertainty(d[:3], method="bayes", **h),
    "apparent": lambda m, d, h: m.validate(**h),
    "validate": lambda m, d, h: m.validate(d, **h),
    "by": lambda m, d, h: m.validate(d, by="half", **h),
    "n_boot": lambda m, d, h: m.validate(d, n_boot=20, **h),
    "impute": lambda m, d, h: m.validate(d.assign(x1=d.x1.mask(d.x2 > 1)), impute=2, **h),
    "decision_curve": lambda m, d, h: m.decision_curve(d, thresholds=[0.2], **h),
    "compare": lambda m, d, h: cp.compare({"a": m, "b": m.recalibrate(d)}, d, **h),
    "generalisability": lambda m, d, h: m.generalisability(d, **h),
    "bootstrap": lambda m, d, h: m.bootstrap(4, **h),
    "cross_validate": lambda m, d, h: m.cross_validate(3, **h),
    "slope": lambda m, d, h: m.recalibrate(d, method="slope").predict_ci(d, **h),
    "closed_test": lambda m, d, h: m.recalibrate(d, method="closed_test").predict(d, **h),
    "prevalence": lambda m, d, h: m.recalibrate(d, prevalence=0.2).predict_ci(d, **h),
    "oe_ratio": lambda m, d, h: m.oe_ratio(d, by="site", **h),
    "leave_out": lambda m, d, h: m.oe_ratio(by="site", leave_out=True, **h),
    "points": lambda m, d, h: m.points(**h),
    "explain": lambda m, d, h: m.explain(d[:2], **h),
    "pickle": lambda m, d, h: pickle.loads(pickle.dumps(m)).predict(d, **h),
}


def get_expected_errors(family, fit, origin, method):
    """Return what a refusal of this cell may say; nothing if the cell must work."""
    has_fit = origin in ("fitted", "refitted")
    way = fit if origin == "fitted" else fit if fit in ("frequency", "sampling") else "ml"
    plain, risk = way in ("ml", "frequency", "sampling"), family in ("binomial", "cox")
    tested = ("ml", "frequency", "sampling", "selected", "imputed", "imputed and selected")
    rules = [
        (method in ("apparent", "leave_out") and origin in ("published", "loaded"), "Pass data"),
        (method in ("results", "simplify", "proportional_hazards") and not has_fit, "refit"),
        (method == "bayes" and not has_fit, "refits on the development data"),
        (method in ("bootstrap", "cross_validate") and origin in ("published", "loaded"), "n_boot"),
        (method == "results" and (family == "cox" or not plain), "GLMResults"),
        (method in ("risk_curve", "proportional_hazards") and family != "cox", "Surv"),
        (method == "proportional_hazards" and way not in tested, "fit()"),
        (method == "bayes" and way == "sampling", "bootstrap"),
        (method == "decision_curve" and not risk, "needs risks"),
        (method == "prevalence" and family != "binomial", "yes/no"),
        (method == "leave_out" and not has_fit, "leave_out"),
        (method in ("oe_ratio", "leave_out") and family == "gaussian", "O/E"),
    ]
    return [reason for applies, reason in rules if applies]


@pytest.fixture(scope="module")
def cohort(simulate_cohort):
    return cache(
        lambda seed: simulate_cohort(240, seed).assign(
            w=lambda d: 1 + d.index % 2, half=lambda d: d.x2 > 0
        )
    )


def build_model(family, fit, origin, cohort, directory):
    formula, data = f"{OUTCOMES[family]} ~ rcs(x0, [-1, 0, 1]) + x1 + x2", cohort(0)
    options = {} if family == "cox" else {"family": family}
    weights = {"weights": "w", "weight_type": fit} if fit in ("frequency", "sampling") else {}
    data = data.assign(x1=data.x1.mask(data.index % 9 == 0)) if "imputed" in fit else data
    model = ClinicalModel(formula, data, **options, **weights).fit(**FITS[fit])
    if origin == "published":
        if family == "cox":
            options = {"centre": 0, "baseline_survival": {1: 0.7}, "baseline_se": {1: 0.03}}
        ranges = dict.fromkeys(["x0", "x1", "x2"], (-3, 3))
        return ClinicalModel.from_coefficients(
            formula, model.params, covariance=model.cov_params(), ranges=ranges, **options
        )
    if origin == "loaded":
        return ClinicalModel.load(model.save(directory / "model.json"))
    method = {"recalibrated": "slope", "refitted": "refit"}.get(origin)
    return model.recalibrate(cohort(1), method=method) if method else model


CELLS = [
    (family, fit, origin)
    for family in OUTCOMES
    for fit in FITS
    for origin in ORIGINS
    if (family, fit) != ("gaussian", "firth")
    and (origin != "published" or fit == "ml")
    and (origin != "refitted" or fit in ("ml", "sampling", "imputed and selected"))
]


@pytest.mark.parametrize("family, fit, origin", CELLS)
def test_every_method(family, fit, origin, cohort, tmp_path):
    model = build_model(family, fit, origin, cohort, tmp_path)
    horizon = {"horizon": 1} if family == "cox" else {}
    for name, call in METHODS.items():
        if reasons := get_expected_errors(family, fit, origin, name):
            with pytest.raises(cp.ClinpredError) as refused:
                call(model, cohort(2), horizon)
            assert any(reason in str(refused.value) for reason in reasons), (name, refused.value)
            continue
        result = call(model, cohort(2), horizon)
        table = result if isinstance(result, pd.DataFrame) else result.to_frame()
        column = "coefficient" if name == "summary" else "estimate"
        numbers = table[column] if column in table else table.select_dtypes("number")
        assert len(table) and np.isfinite(numbers.to_numpy(float)).sum() >= 0.7 * numbers.size, name
        if "lower" in table:
            assert not (table["lower"] > table["upper"]).any(), name


def test_firth_is_rejected_for_a_linear_model(cohort):
    with pytest.raises(cp.ClinpredError, match="use 'ml'"):
        build_model("gaussian", "firth", "fitted", cohort, None)
