from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from clinpred.errors import ClinpredError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.model_frame import ModelSpec
from clinpred.fitting.options import FitOptions
from clinpred.formula.variable import Variable
from clinpred.frames.rows import Weighting
from clinpred.validation.external.generalisability import (
    assess_generalisability,
    compute_case_mix_auc,
)


def fit_equation(formula, data):
    return FittedModel.fit(
        ModelSpec.from_arguments(formula, data, None, None, Weighting()), FitOptions()
    ).equation


def test_side_by_side_equals_the_raw_data(wilms_scores):
    development, new = wilms_scores[wilms_scores.age < 100], wilms_scores[wilms_scores.study == 4]
    actual = assess_generalisability(fit_equation("y ~ age + factor(stage)", development), new)
    table = actual.to_frame()
    for name, expression in {"age": "age", "stage = 2": "stage == 2", "prevalence": "y"}.items():
        a, b = development.eval(expression), new.eval(expression)
        deviation = (b.mean() - a.mean()) / np.sqrt((a.var(ddof=0) + b.var(ddof=0)) / 2)
        row = table.loc[name, ["development", "estimate", "standardised_difference"]]
        assert_allclose(row, [a.mean(), b.mean(), deviation])
    assert table.estimate["extrapolated"] == pytest.approx((new.age >= 100).mean())
    assert_allclose(actual.plot().lines[1].get_xdata(), table.standardised_difference.dropna())


def test_the_development_data_differ_by_nothing(breast):
    equation = fit_equation("Surv(time, recur) ~ age + size + nodes", breast)
    table = assess_generalisability(equation, breast, horizon=60).to_frame().drop("case_mix_auc")
    assert_allclose(table.estimate, table.development, atol=1e-9)


def test_case_mix_auc_equals_the_sum_over_all_pairs(wilms_scores, name_predictions):
    risk = wilms_scores.c[:200].to_numpy()
    probability = np.outer(risk, 1 - risk) * (1 - np.eye(200))
    expected = (probability * (np.sign(risk[:, None] - risk) + 1) / 2).sum() / probability.sum()
    assert compute_case_mix_auc(name_predictions(wilms_scores[:200], "c")["c"])[0] == pytest.approx(
        expected
    )


def test_outcomes_are_not_needed_and_weights_repeat_rows(wilms_scores):
    equation, new = fit_equation("y ~ age + histol", wilms_scores), wilms_scores.drop(columns="y")
    weighted = assess_generalisability(equation, new, weighting=Weighting("w", "frequency"))
    repeated = assess_generalisability(equation, new.loc[new.index.repeat(new.w)])
    assert_allclose(weighted.to_frame(), repeated.to_frame())
    assert "outcomes are not compared" in " ".join(weighted.notes)


def test_a_model_without_summaries_gives_what_is_defined(wilms_scores):
    equation = fit_equation("y ~ age", wilms_scores)
    minimal = replace(
        equation,
        design=replace(equation.design, candidate_variables=(Variable("age"),)),
        population=None,
    )
    actual = assess_generalisability(minimal, wilms_scores)
    assert actual.to_frame().development.isna().all()
    assert_allclose(
        actual.to_frame().estimate,
        assess_generalisability(equation, wilms_scores).to_frame().estimate.drop("extrapolated"),
    )
    assert "does not store" in repr(actual)
    with pytest.raises(ClinpredError, match="no summaries"):
        actual.plot()
