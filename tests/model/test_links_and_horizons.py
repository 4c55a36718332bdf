"""Summaries, equations and effects under every link, and predictions at several horizons."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special

import clinpred as cp
from clinpred import ClinicalModel

GBSG = cp.datasets.load("gbsg")
COX = ClinicalModel("Surv(rfstime, status) ~ nodes + hormon", GBSG).fit()
HORIZONS = [1826, 365, 730.5]


def compute_odds_ratio(a, b):
    return b / (1 - b) / (a / (1 - a))


@pytest.mark.parametrize(
    ("outcome", "family", "link", "effect_name", "compute_effect"),
    [
        ("status", None, "logit", "odds ratio", compute_odds_ratio),
        ("status", None, "log", "risk ratio", lambda a, b: b / a),
        ("status", None, "identity", "risk difference", lambda a, b: b - a),
        ("status", None, "probit", "coefficient", lambda a, b: special.ndtri(b) - special.ndtri(a)),
        ("status", None, "cloglog", "hazard ratio", lambda a, b: np.log1p(-b) / np.log1p(-a)),
        ("size", "gamma", "log", "ratio of means", lambda a, b: b / a),
        ("size", "gamma", "inverse", "coefficient", lambda a, b: 1 / b - 1 / a),
        ("nodes", "negative_binomial", None, "rate ratio", lambda a, b: b / a),
    ],
)
def test_saturated_model_on_paper(outcome, family, link, effect_name, compute_effect):
    """With one binary predictor, the predictions are the two group means under any link."""
    model = ClinicalModel(f"{outcome} ~ hormon", GBSG, family=family, link=link).fit()
    means, summary = GBSG.groupby("hormon")[outcome].mean(), model.summary()
    assert summary.effect_name == effect_name
    assert summary.to_frame().estimate["hormon"] == pytest.approx(compute_effect(*means))
    assert ("not a ratio" in " ".join(summary.notes)) == (effect_name == "coefficient")
    assert ("lower prediction" in " ".join(summary.notes)) == (link == "inverse")
    effects = model.effects().to_frame()
    assert_allclose(effects.estimate, means)
    assert ((effects.lower < means) & (means < effects.upper)).all()


def test_published_probit_model_on_paper():
    coefficients = {"Intercept": -1, "x": 2.959964}
    model = ClinicalModel.from_coefficients("y ~ x", coefficients, link="probit")
    assert model.predict({"x": 1})[0] == pytest.approx(0.975)
    assert model.equation.text().startswith("risk = pnorm(lp)\n\nlp = -1\n")


def test_predictions_at_several_horizons_equal_those_at_each():
    data = GBSG[5:9]
    predictions, intervals = (
        COX.predict(data, horizon=HORIZONS),
        COX.predict_ci(data, horizon=HORIZONS),
    )
    assert predictions.columns.tolist() == HORIZONS
    assert intervals.index.names == ["horizon", None]
    for horizon in HORIZONS:
        assert_allclose(predictions[horizon], COX.predict(data, horizon=horizon))
        assert_frame_equal(intervals.loc[horizon], COX.predict_ci(data, horizon=horizon))


@pytest.mark.parametrize("method", ["predict", "predict_ci", "validate"])
@pytest.mark.parametrize("horizon", [[], [365, 365], [365, None], [365, -1], [[365]]])
def test_invalid_horizons_are_rejected(method, horizon):
    with pytest.raises(cp.ClinpredError, match="horizon"):
        getattr(COX, method)(horizon=horizon)


@pytest.mark.parametrize(
    "method", ["effects", "points", "uncertainty", "decision_curve", "oe_ratio"]
)
def test_method_of_one_horizon_rejects_a_list(method):
    with pytest.raises(cp.ClinpredError, match="horizon"):
        getattr(COX, method)(horizon=HORIZONS)
