import pickle

import pandas as pd
import pytest

import clinpred as cp

OUTCOME = "Surv(time, status)"


@pytest.fixture(scope="module")
def data(simulate_cohort):
    return simulate_cohort(400)


@pytest.fixture(scope="module")
def model(data):
    return cp.ClinicalModel(f"{OUTCOME} ~ x0 + x1", data).fit()


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("validate", {}),
        ("validate", {"by": "site"}),
        ("validate", {"n_boot": 20}),
        ("validate", {"impute": 2}),
        ("bootstrap", {"n_boot": 5}),
        ("cross_validate", {"folds": 3}),
    ],
)
def test_each_horizon_equals_its_separate_call(model, data, method, options):
    if "impute" in options:
        options = options | {"data": data.assign(x1=data.x1.mask(data.x2 > 1))}
    result = getattr(model, method)(horizon=[2, 1], **options)
    table = pickle.loads(pickle.dumps(result)).to_frame()
    assert list(result) == [2, 1] and table.index.names[0] == "horizon"
    for horizon in result:
        expected = getattr(model, method)(horizon=horizon, **options)
        pd.testing.assert_frame_equal(table.loc[horizon], expected.to_frame())
        assert repr(result[horizon]) == repr(expected) and expected.title in repr(result)


def test_risk_columns_pair_with_horizons(model, data):
    data = data.assign(early=model.predict(horizon=1), late=model.predict(horizon=2))
    result = cp.validate(data, outcome=OUTCOME, risk=["late", "early"], horizon=[2, 1])
    pd.testing.assert_frame_equal(result.to_frame(), model.validate(horizon=[2, 1]).to_frame())
    assert "early" in result[1].recalibrate().params.index[0]
    for risk in "early", ["early"]:
        with pytest.raises(cp.ClinpredError, match="one column for each time"):
            cp.validate(data, outcome=OUTCOME, risk=risk, horizon=[1, 2])


def test_plots_and_report_cover_every_horizon(model, tmp_path):
    result = model.validate(horizon=[1, 2], by="site")
    assert result.plot().get_legend_handles_labels()[1][-2:] == ["By time 1", "By time 2"]
    labels = [label.get_text() for label in result.plot(measure="auc").get_yticklabels()]
    assert sorted(labels) == ["By time 1", "By time 2"]
    page = result.report(tmp_path / "report.html").read_text().lower()
    assert "by time 1" in page and "by time 2" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": []}, "one or more distinct"),
        ({"horizon": [1, 1.0]}, "one or more distinct"),
        ({"horizon": [1, "2"]}, "must be a number"),
        ({"horizon": [1, 2], "by": "site", "suppress": "cms"}, "suppress.* several horizons"),
    ],
)
def test_invalid_horizons_are_rejected(model, options, message):
    with pytest.raises(cp.ClinpredError, match=message):
        model.validate(**options)


def test_unknown_horizon_and_unsupported_calls_are_rejected(model):
    with pytest.raises(cp.ClinpredError, match="no result at horizon 3"):
        model.validate(horizon=[1, 2])[3]
    with pytest.raises(cp.ClinpredError, match="horizon"):
        model.decision_curve(horizon=[1, 2])
    with pytest.raises(cp.ClinpredError, match="requires the input data"):
        model.validate(horizon=1, by="site")["a"].recalibrate()
