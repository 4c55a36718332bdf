"""Random formulas and damaged model files may raise only a ClinpredError, and run no code.

Set CLINPRED_FUZZ to a multiple of the usual number of rounds for a longer search.
"""

import builtins
import copy
import json
import os
import random
import re
import sys
from pathlib import Path

import numpy as np
import patsy
import pytest

import clinpred as cp
from tests.cases import fit_model, mask_values, simulate_patients

pytestmark = pytest.mark.filterwarnings("ignore::clinpred.ClinpredWarning")
SEEDS = range(int(os.environ.get("CLINPRED_FUZZ", "1")))
FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = mask_values(simulate_patients(80), x=[0], g=[1])
COLUMNS = ["age", "x", "g", "k", "flag", "`days`"]
CONSTANTS = ["0", "1", "2", "3", "4", "-1", "0.5", "60", "1e99", "1e-99", "'a'", "''", "TRUE"]
OPERATORS = ["+", "-", "*", "/", "^", ">", "<=", "==", "!=", "&", "|"]
FORMS = [
    *["log(E)", "exp(E)", "sqrt(E)", "center(E)", "scale(E)", "floor(E)", "pmin(E, E)", "-E"],
    *["(E O E)", "(E O E)", "(E O K)", "(!E)", "ifelse(E, E, E)", "(E %in% c(K, K))", "log(E, K)"],
]
FACTORS = [
    *["E", "E", "I(E)", "I(E)", "C(E)", "C(E, Sum)", "C(E, Poly)", "relevel(E, K)", "offset(E)"],
    *["factor(E, c(K, K, K))", "rcs(E, 3)", "rcs(E, c(K, K, K))", "ns(E, K)", "poly(E, K)"],
    *["bs(E, knots=K, degree=K)", "cr(E, df=K)", "cr(E, K, constraints='center')"],
    *["ns(E, Boundary.knots=c(K, K))", "poly(E, K, raw=K)", "bs(E, lower_bound=K)"],
]
OUTCOMES = [("y", None), ("count", "poisson"), ("value", "gaussian"), ("Surv(time, status)", None)]
NOISE = [
    *"()[],~.:=`'\"\\{};@#$%*\n\0é",
    "__import__",
    "lambda",
    " in ",
    "...",
    "1e999",
    "_9_",
    "a=",
]
VALUES = [None, True, 0, 1, -1, 2, 0.5, 1e-300, 1e99, -1e99, 1e308, 10**30, "", "a", "cox", "poly"]
VALUES += ["category", "boolean", "number", "Intercept", [], {}, [[]], [0], [1, 2, 3], ["a", 1]]


@pytest.fixture(autouse=True)
def no_evaluation(monkeypatch):
    """Fail if patsy evaluates anything, or if anything evaluates text that names a column."""

    def wrap_builtin(run):
        def check_call(code, *scopes, **options):
            assert not (isinstance(code, str) and re.search(r"\b(_\d+_|flag)\b", code)), code
            caller = sys._getframe(1)
            return run(code, *(scopes or (caller.f_globals, caller.f_locals)), **options)

        return check_call

    for name in ("eval", "exec"):
        monkeypatch.setattr(builtins, name, wrap_builtin(getattr(builtins, name)))
    monkeypatch.setattr(patsy.EvalEnvironment, "eval", lambda *_, **__: pytest.fail("evaluated"))


def fill_template(form, rng, depth=0):
    """Return ``form`` with an expression for each E, a constant for K and an operator for O."""

    def generate_fragment(match):
        if match[0] != "E":
            return rng.choice(CONSTANTS if match[0] == "K" else OPERATORS)
        if depth < 3 and rng.random() < 0.35:
            return fill_template(rng.choice(FORMS), rng, depth + 1)
        return rng.choice(COLUMNS if rng.random() < 0.9 else CONSTANTS)

    return re.sub(r"\b[EKO]\b", generate_fragment, form)


def generate_formula(rng):
    outcome, family = rng.choice(OUTCOMES)
    if rng.random() < 0.1:
        outcome = fill_template(rng.choice(["E", "I(E)", "Surv(E, E)"]), rng)
    text = f"{outcome} ~ {rng.choice(['', '', '0 + '])}{fill_template(rng.choice(FACTORS), rng)}"
    for _ in range(rng.randrange(3)):
        text += f" {rng.choice('+++-*:/')} {fill_template(rng.choice(FACTORS), rng)}"
    while rng.random() < 0.25:
        index = rng.randrange(len(text))
        text = text[:index] + rng.choice(NOISE) + text[index + rng.randrange(3) :]
    return text, family


def call_model_methods(model, data, horizon):
    """Call every method that needs only the equation. Each may raise a ClinpredError."""
    index = {"horizon": horizon if model.equation.outcome.is_timed else None}
    calls = [
        lambda: model.predict(data, **index),
        lambda: model.predict_ci(data, **index),
        lambda: repr(model.summary()),
        lambda: repr(model.equation),
        lambda: repr(model.effects(**index)),
    ]
    for call in calls:
        try:
            call()
        except cp.ClinpredError as error:
            assert str(error)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_formulas(seed, tmp_path):
    rng, fitted = random.Random(seed), 0
    for _ in range(300):
        formula, family = generate_formula(rng)
        print(ascii(formula), family)
        try:
            model = fit_model(formula, DATA, family=family)
            path = model.save(tmp_path / "m.json")
        except cp.ClinpredError:
            continue
        loaded, fitted = cp.ClinicalModel.load(path), fitted + 1
        assert np.array_equal(loaded.params, model.params)
        call_model_methods(loaded, DATA, 4)
    assert fitted > 15


def corrupt_document(document, rng):
    """Replace, remove or duplicate one element, at any depth."""
    generate_fragment = document
    while True:
        key = rng.choice(
            list(generate_fragment)
            if isinstance(generate_fragment, dict)
            else range(len(generate_fragment))
        )
        key = "design" if generate_fragment is document and rng.random() < 0.35 else key
        if not (
            isinstance(generate_fragment[key], dict | list)
            and generate_fragment[key]
            and rng.random() < 0.9
        ):
            break
        generate_fragment = generate_fragment[key]
    mutation = rng.random()
    if mutation < 0.15:
        del generate_fragment[key]
    elif mutation < 0.25 and isinstance(generate_fragment, list):
        generate_fragment.append(generate_fragment[key])
    else:
        generate_fragment[key] = copy.deepcopy(rng.choice(VALUES))
    return key


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["plain", "everything"])
def test_corrupt_files(name, seed, tmp_path):
    rng, loaded, path = random.Random(seed), 0, tmp_path / "m.json"
    text = (FIXTURES / f"format1_{name}.json").read_text()
    case = json.loads((FIXTURES / "format1_expected.json").read_text())[name]
    for _ in range(150):
        document = json.loads(text)
        print(corrupt_document(document, rng))
        path.write_text(json.dumps(document))
        try:
            model = cp.ClinicalModel.load(path)
        except cp.ModelFileError:
            continue
        loaded += 1
        call_model_methods(model, case["patients"], case["horizon"])
    assert loaded > 10
