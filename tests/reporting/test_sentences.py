import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import clinpred as cp


def explain_risk(risk, se=0.1, **options):
    """Return the sentences for a patient with this risk and this standard error of the log odds."""
    model = cp.ClinicalModel.from_coefficients(
        "died ~ x",
        {"Intercept": 0, "x": 1},
        covariance=None if se is None else np.diag([se**2, 0]),
        ranges={"x": (-30, 30)},
    )
    table = model.explain({"x": logit(np.atleast_1d(risk))}, labels={"died": "death"}, **options)
    return table if np.ndim(risk) else table.iloc[0]


def test_a_case_solved_on_paper():
    # Odds of 1/4 times exp(+-0.392) are risks of 0.1445 and 0.2701; Phi(ln(3/4) / 0.2) is 0.075.
    actual = explain_risk(0.2, 0.2, threshold=0.25, cutoffs={"high": 0.15, "low": 0})
    assert actual["clinician"] == (
        "Death. The estimated risk is 20.0% (95% confidence interval 14.5% to 27.0%). Risk "
        "category: high (15% or more), but the interval reaches into another. The probability "
        "that the true risk is 25% or more is 8%."
    )
    assert actual["patient"] == (
        "Death. This is expected to happen to about 20 of 100 people like you, and not to happen "
        "to the other 80. Going by the data behind it, confidence in this number is moderate. Its "
        "likely range is from 14 to 27 of 100. No calculation can say what will happen to you."
    )


def test_nothing_is_called_impossible_or_certain():
    risks = np.r_[np.geomspace(1e-12, 0.5, 300), 1 - np.geomspace(1e-12, 0.5, 300)]
    text = " ".join(explain_risk(risks, threshold=0.3).to_numpy().ravel())
    assert not re.search(r"(?<![\d.])(0|100)(\.0+)?(%| of 1)|other (0|100)\b|from 0 ", text)
    assert (
        "fewer than 1 of 100 people like you (about 4 of 1,000)" in explain_risk(0.004)["patient"]
    )
    assert "(fewer than 1 of 1,000)" in explain_risk(0.0004)["patient"]
    assert "more than 99 of 100 people" in explain_risk(0.997)["patient"]


def test_rounding_never_crosses_a_cutoff():
    text = explain_risk(0.19996, cutoffs=[0.1, 0.2])["clinician"]
    assert "is 19.996%" in text and "10% to under 20%" in text


@pytest.mark.parametrize(
    ("risk", "se", "grade"),
    [(0.023, 0.1, "high"), (0.023, 0.35, "moderate"), (0.023, 1.5, "low"), (0.5, 0.25, "low")],
)
def test_confidence_follows_the_interval_but_not_its_level(risk, se, grade):
    assert f"this number is {grade}." in explain_risk(risk, se)["patient"]
    assert explain_risk(risk, se, level=0.5)["patient"] == explain_risk(risk, se)["patient"]
    assert "(50% confidence interval" in explain_risk(risk, se, level=0.5)["clinician"]


def test_without_a_covariance_no_precision_is_claimed():
    actual = explain_risk(0.3, None, threshold=0.2)
    assert "no interval" in actual["clinician"] and "probability" not in actual["clinician"]
    assert "at or above the threshold of 20%" in actual["clinician"]
    assert "not known how certain" in actual["patient"]


def test_few_draws_cannot_show_a_probability_under_one_percent():
    model = cp.ClinicalModel.load(
        Path(__file__).parents[1] / "fixtures/format1/logistic_ridge.json"
    )
    assert len(model.equation.draws) == 20
    patient = {"age": 57, "nodes": 2, "sex": "male"}
    assert model.explain(patient, threshold=0.99)["clinician"].item().endswith("under 5%.")


@pytest.fixture(scope="module")
def cox():
    return cp.ClinicalModel("Surv(rfstime, status) ~ age + nodes", cp.datasets.load("gbsg")).fit()


def test_rows_keep_their_order_and_say_what_is_missing_or_unusual(cox):
    data = pd.DataFrame({"age": [50, np.nan, 99], "nodes": 2}, index=[7, 7, 1])
    labels = {"status": "recurrence", "age": "Age", 1826: "5 years"}
    actual = cox.explain(data, horizon=1826, labels=labels)
    assert list(actual.index) == [7, 7, 1]
    assert set(actual.iloc[1]) == {"Recurrence within 5 years. There is no estimate without: Age."}
    assert "development data: Age." in actual.iloc[2]["clinician"]
    assert "is low, because you differ" in actual.iloc[2]["patient"]
    assert cox.explain(data[:0], horizon=1826, threshold=0.2).shape == (0, 2)


def test_several_horizons_add_an_index_level(cox):
    data = pd.DataFrame({"age": [50, 60], "nodes": 2}, index=pd.Index([7, 1], name="id"))
    labels = {"status": "recurrence", 365: "1 year", 1826: "5 years"}
    actual = cox.explain(data, horizon=[1826, 365], labels=labels)
    assert actual.index.names == ["horizon", "id"]
    assert list(actual.index) == [(1826, 7), (1826, 1), (365, 7), (365, 1)]
    for horizon in (365, 1826):
        assert actual.loc[horizon].equals(cox.explain(data, horizon=horizon, labels=labels))
    for horizons in ([], [365, 365], [365, -1], [[365]]):
        with pytest.raises(cp.ClinpredError, match="horizon="):
            cox.explain(data, horizon=horizons)


def test_a_label_for_another_horizon_is_rejected(cox):
    patient = {"age": 50, "nodes": 2}
    assert cox.explain(patient, horizon=365)["patient"].item().startswith("status by time 365.")
    with pytest.raises(cp.ClinpredError, match="not horizon=365"):
        cox.explain(patient, horizon=365, labels={1826: "5 years"})


def test_an_outcome_that_is_an_expression_needs_its_own_label():
    model = cp.ClinicalModel("I(los > 10) ~ hmo", cp.datasets.load("medpar")).fit()
    with pytest.raises(cp.ClinpredError, match="the outcome is los > 10"):
        model.explain({"hmo": 1}, labels={"los": "Length of stay"})
    actual = model.explain({"hmo": 1}, labels={"los > 10": "A long stay"})
    assert actual["patient"].item().startswith("A long stay. ")


def test_a_count_is_an_average_and_has_no_risk_category():
    data = cp.datasets.load("medpar")
    model = cp.ClinicalModel("los ~ hmo", data, family="poisson").fit()
    mean = data.los[data.hmo == 1].mean()
    assert f"the average is about {mean:.2f}." in model.explain({"hmo": 1})["patient"].item()
    with pytest.raises(cp.ClinpredError, match="cutoffs= does not apply"):
        model.explain({"hmo": 1}, cutoffs=[0.1])
