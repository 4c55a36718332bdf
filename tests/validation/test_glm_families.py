"""Validation, resampling and uncertainty with links other than the target's."""

import numpy as np
import pandas as pd
import pytest

import clinpred as cp


@pytest.fixture(scope="module")
def data(simulate_cohort):
    data, generator = simulate_cohort(600, effect=0.3, intercept=-1.5), np.random.default_rng(1)
    return data.assign(
        cost=generator.gamma(5, 0.2 / (1 + 0.1 * data.x0)),
        visits=generator.negative_binomial(2, 2 / (2 + np.exp(1 + 0.4 * data.x0))),
    )


@pytest.mark.parametrize(
    ("outcome", "family", "link", "column_family"),
    [
        ("y", "binomial", "probit", None),
        ("y", "binomial", "log", None),
        ("cost", "gamma", "inverse", "gaussian"),
        ("visits", "negative_binomial", "log", "poisson"),
    ],
)
def test_results_depend_only_on_the_predictions(data, outcome, family, link, column_family):
    model = cp.ClinicalModel(f"{outcome} ~ x0 + x1", data, family=family, link=link).fit()
    data = data.assign(risk=model.predict())
    expected = cp.validate(data, outcome=outcome, risk="risk", family=column_family).table
    pd.testing.assert_frame_equal(model.validate().table, expected)
    for result in model.bootstrap(20), model.cross_validate(5):
        table = result.to_frame()
        assert table["apparent"].tolist() == pytest.approx(expected["estimate"].tolist())
        assert abs(table.loc["calibration_intercept", "optimism"]) < 0.05
    assert (cp.compare({"model": model, "column": "risk"}, data).to_frame()["estimate"] == 0).all()

    uncertainty, interval = model.uncertainty(data[:5]), model.predict_ci(data[:5])
    table = uncertainty.to_frame()
    assert np.allclose(table[["lower", "upper"]], interval[["lower", "upper"]], rtol=1e-3)
    assert table["mean"].between(table["lower_50"], table["upper_50"]).all()
    assert uncertainty.probability_above(table["upper"].iloc[0]).iloc[0] == pytest.approx(0.025)
    assert (uncertainty.width_by("site")["link_width"] > 0).all()
    resampled = model.uncertainty(data[:5], method="bootstrap", n_boot=50).to_frame()
    assert table["estimate"].between(resampled["lower"], resampled["upper"]).all()


@pytest.mark.parametrize("events", [[3, 5, 9, 12], [0, 5, 9, 12]])
def test_grouped_counts_equal_one_row_per_patient(events):
    groups = pd.DataFrame({"x": [0, 1, 2, 3], "events": events, "others": [20, 15, 12, 9]})
    counts = groups[["events", "others"]].to_numpy().ravel()
    patients = pd.DataFrame({"x": np.repeat(groups.x, 2).repeat(counts)})
    patients = patients.assign(y=np.tile([1, 0], 4).repeat(counts)).reset_index(drop=True)
    grouped = cp.ClinicalModel("cbind(events, others) ~ x", groups).fit()
    expanded = cp.ClinicalModel("y ~ x", patients).fit()
    for method in "validate", "bootstrap", "cross_validate":
        actual, expected = (getattr(model, method)().to_frame() for model in (grouped, expanded))
        pd.testing.assert_frame_equal(actual, expected, atol=1e-6)
    assert grouped.validate().apparent
    assert grouped.generalisability(groups).n == len(patients)
    assert grouped.validate(groups.assign(x=[0, 1, 2, 4])).extrapolated_count == 1


def test_grouped_rows_align_when_their_count_equals_that_of_the_frame():
    data = pd.DataFrame({"risk": [0.1, 0.3, 0.9], "events": [1, 4, 0], "others": [9, 0, 0]})
    result = cp.validate(data, outcome="cbind(events, others)", risk="risk")
    assert result.to_frame().loc["oe_ratio", "estimate"] == pytest.approx(5 / (1 + 1.2))
