"""Performance by period, its trend, and the advice on recalibration."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import clinpred as cp
from clinpred.validation.drift import fit_linear_trend

MODEL = cp.ClinicalModel.from_coefficients("y ~ x", {"Intercept": -2, "x": 1})


def simulate_admissions(shift=0.0, slope=1.0):
    """Return two years of rows. The true coefficients change in the second."""
    rng = np.random.default_rng(0)
    days, x = rng.integers(0, 730, 16_000), rng.normal(size=16_000)
    risk = expit(np.where(days >= 365, shift + slope * x, x) - 2)
    dates = pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"x": x, "y": rng.random(len(x)) < risk, "date": dates})


def test_each_period_equals_its_own_validation():
    data = simulate_admissions()
    table = MODEL.monitor_drift(data, date="date", period="year", year_start=4).to_frame()
    expected = MODEL.validate(data[data.date.between("2022-04-01", "2023-03-31")]).to_frame()
    period = table.loc["2022/23"]
    assert list(period.index) == ["oe_ratio", "calibration_slope", "auc"]
    np.testing.assert_allclose(period.iloc[:, :3], expected.loc[period.index])


def test_a_trend_solved_on_paper():
    """The slope is (1.4 - 1) / 2, with variance 2 * 0.1^2 / 4."""
    arrays = np.array([[0, 1, 2], [1, 1.2, 1.4], [0.1] * 3, [1] * 3])
    slope, lower, _, p_value = fit_linear_trend(*arrays, level=0.95)
    assert (slope, lower, p_value) == pytest.approx((0.2, 0.061410, 0.0046777), rel=1e-4)


def test_scattered_periods_give_the_weighted_regression():
    times, values, weights = np.arange(6.0), np.array([1, 3, 2, 5, 3, 6.0]), np.arange(1.0, 7)
    expected = sm.WLS(values, sm.add_constant(times), weights).fit()
    actual = fit_linear_trend(times, values, 0.01 / weights**0.5, weights, level=0.95)
    assert actual == pytest.approx(
        (expected.params[1], *expected.conf_int()[1], expected.pvalues[1])
    )


@pytest.mark.parametrize(
    ("options", "advice"),
    [({}, "none"), ({"shift": -0.5}, "intercept"), ({"slope": 0.5}, "slope")],
)
def test_advice_names_the_update(options, advice):
    drift = MODEL.monitor_drift(simulate_admissions(**options), date="date")
    assert (drift.advice, drift.recent_periods) == (advice, ("2023 Q4",))
    assert (drift.trend.p_value.min() < 0.01) == (advice != "none")
    assert ("AUC is falling" in repr(drift)) == (advice == "slope")


def test_rows_without_a_date_are_counted():
    data = simulate_admissions().astype({"date": object})
    data.loc[:4, "date"] = None
    with pytest.warns(cp.ClinpredWarning, match="5 were excluded"):
        assert MODEL.monitor_drift(data, date="date").n == len(data) - 5


def test_periods_with_short_followup_are_named():
    data = cp.datasets.load("rotterdam").assign(date=lambda d: d.year * 10000 + 701)
    model = cp.ClinicalModel("Surv(dtime, death) ~ age + nodes", data).fit()
    drift = model.monitor_drift(date="date", period="year", horizon=4500)
    assert "1993" not in drift.to_frame().index
    assert any("before the horizon" in note and "1993" in note for note in drift.notes)


def test_one_period_is_rejected():
    with pytest.raises(cp.DataError, match="two or more periods"):
        MODEL.monitor_drift(simulate_admissions().assign(date="2022-01-05"), date="date")
