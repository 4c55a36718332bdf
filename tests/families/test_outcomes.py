"""Outcomes, fits and measures on which other tools give a wrong answer in silence."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import clinpred as cp
from tests.cases import fit_model, simulate_patients

Y = np.array([1, 0, 0, 0, 1, 1, 1, 0])
EIGHT = pd.DataFrame({"exposed": [0] * 4 + [1] * 4, "y": Y})
DATA = simulate_patients()


def recode_outcome(no, yes, dtype=None):
    return pd.Series([(no, yes)[v] for v in Y], dtype=dtype)


def validate_risks(y, risk, **options):
    return cp.validate(pd.DataFrame({"y": y, "p": risk}), outcome="y", risk="p", **options)


@pytest.mark.parametrize(
    ("values", "event"),
    [
        (recode_outcome(0.0, 1.0), "1"),
        (recode_outcome(False, True), "1"),
        (recode_outcome(False, True, "boolean"), "1"),
        (recode_outcome(False, True, object), "1"),
        (recode_outcome(0, 1, "uint8[pyarrow]"), "1"),
        (recode_outcome("0", "1"), "1"),
        (recode_outcome("no", "yes"), "yes"),
        (recode_outcome("N", "Y", "string"), "Y"),
        (recode_outcome("FALSE", "TRUE"), "TRUE"),
        (recode_outcome("No", "Yes", pd.CategoricalDtype(["Yes", "Unknown", "No"])), "Yes"),
        (recode_outcome(0, 1, pd.CategoricalDtype([1, 0])), "1"),
        (recode_outcome(False, True, "category"), "True"),
    ],
)
def test_any_spelling_of_yes_and_no_gives_the_same_sign(values, event):
    model = fit_model("y ~ exposed", EIGHT.assign(y=values))
    assert model.params["exposed"] == pytest.approx(2.1972, abs=1e-4)
    assert f"event: {event};" in repr(model.summary())
    assert model.validate(EIGHT).events == 4


@pytest.mark.parametrize("outcome", ["I(y == 1)", "y == 1", "y > 0", "factor(y)", "I(y %in% c(1))"])
def test_an_expression_as_outcome(outcome):
    assert fit_model(f"{outcome} ~ exposed", EIGHT).params["exposed"] == pytest.approx(np.log(9))


@pytest.mark.parametrize(("no", "yes"), [(1, 2), ("alive", "dead"), (-1, 1), ("生", "死")])
def test_other_codings_need_the_event_named(no, yes):
    data = EIGHT.assign(y=recode_outcome(no, yes))
    with pytest.raises(cp.DataError, match="Say which is the event, as in event=") as error:
        fit_model("y ~ exposed", data)
    assert repr(no) in str(error.value) and repr(yes) in str(error.value)
    assert fit_model("y ~ exposed", data, event=yes).params["exposed"] == pytest.approx(np.log(9))
    assert fit_model("y ~ exposed", data, event=no).params["exposed"] == pytest.approx(-np.log(9))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([*Y[:7], 9], {}, "holds 0, 1, 9. A yes/no outcome has two values"),
        ([*Y[:7], 9], {"event": 1}, "9 is neither the event"),
        ([*Y[:7], 0.5], {}, "0, 0.5, 1"),
        ([*Y[:7], np.inf], {}, "is inf in row 7"),
        (recode_outcome("alive", "dead"), {"event": "died"}, "event='died' is not a value"),
        (Y, {"event": [1, 2]}, "must be one value"),
        (Y - 1, {"family": "poisson"}, "a count of 0 or more, but is -1 in rows 1, 2"),
        (Y / 2, {"family": "poisson"}, "a count of 0 or more, but is 0.5"),
        (recode_outcome("a", "b"), {"family": "gaussian"}, "must hold numbers, but holds 'a', 'b'"),
        (Y, {"family": "gaussian", "event": 1}, "event= does not apply"),
        (Y, {"family": "cox"}, r"Surv\(time, status\)"),
        (Y, {"family": "logistic"}, "Use one of 'binomial'"),
        (0 * Y, {}, "no events"),
        (0 * Y + 1, {}, "only events"),
    ],
)
def test_unusable_outcomes_are_rejected(y, options, message):
    with pytest.raises(cp.ClinpredError, match=message):
        fit_model("y ~ exposed", EIGHT.assign(y=y), **options)


def test_new_data_in_another_coding_are_rejected():
    with pytest.raises(cp.DataError, match="2 is neither the event"):
        fit_model("y ~ exposed", EIGHT).validate(EIGHT.assign(y=Y + 1))
    with pytest.raises(cp.DataError, match="0 is neither the event"):
        fit_model("y ~ exposed", EIGHT.assign(y=Y + 1), event=2).validate(EIGHT)


@pytest.mark.parametrize("y", [0, 1])
def test_one_outcome_value_gives_what_is_defined(y):
    risk = np.linspace(0.1, 0.5, 20)
    result = validate_risks(y, risk)
    actual = result.to_frame().estimate
    assert actual["oe_ratio"] == pytest.approx(y / 0.3)
    assert actual["brier"] == pytest.approx(np.mean((y - risk) ** 2))
    assert actual.reindex(["auc", "calibration_slope"]).isna().all()
    assert "event" in " ".join(result.notes)


def test_a_status_coded_one_and_two_needs_the_event_named():
    formula, data = "Surv(time, status) ~ age", DATA.assign(status=DATA.status + 1)
    with pytest.raises(cp.DataError, match="holds 1, 2. Say which is the event, as in event=2"):
        fit_model(formula, data)
    expected = fit_model(formula, DATA).params
    assert expected["age"] > 0
    assert_allclose(fit_model(formula, data, event=2).params, expected)
    assert_allclose(fit_model("Surv(time, event = status == 2) ~ age", data).params, expected)


def test_a_third_status_is_never_censored_silently():
    data = DATA.assign(status=DATA.status * (1 + DATA.flag))
    with pytest.raises(cp.DataError, match="competing event"):
        fit_model("Surv(time, status) ~ age", data, event=1, family="cox")
    assert fit_model("Surv(time, status) ~ age", data, event=1).equation.outcome.causes == (1, 2)
    with pytest.warns(cp.ClinpredWarning, match="treats 0, 2 all as censored"):
        fit_model("Surv(time, status == 1) ~ age", data)
    with pytest.raises(cp.DataError, match="a time of 0 or more"):
        fit_model("Surv(time, status) ~ age", DATA.assign(time=DATA.time - 1))


def test_separation_names_the_term_and_offers_firth():
    data = DATA.assign(sign=DATA.index.isin(DATA.index[DATA.y == 1][:3]).astype(int))
    with pytest.raises(cp.FitError, match=r"(?s)sign.*firth") as error:
        fit_model("y ~ age + sign", data)
    assert "'age'" not in str(error.value)
    assert 0 < cp.ClinicalModel("y ~ age + sign", data).fit("firth").params["sign"] < 5


@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ("x + age + months", ["age", "months"]),
        ("x + age + total + g", ["x", "age", "total"]),
        ("age + one", ["one", "constant"]),
        ("age + same", ["same", "constant"]),
        ("age + I(x > 1000)", ["x > 1000", "constant"]),
        ("age + rcs(age, 3)", ["rcs(age, 3)"]),
    ],
)
def test_collinear_and_constant_columns_are_named(terms, named):
    data = DATA.assign(months=12 * DATA.age, total=DATA.age + DATA.x, one=0.1, same="a")
    with pytest.raises(cp.ClinpredError) as error:
        fit_model(f"y ~ {terms}", data)
    assert all(name in str(error.value) for name in named)


@pytest.mark.parametrize("sd", [30_000, 1000])
def test_a_cubic_in_a_large_column_equals_the_cubic_in_a_small_one(sd):
    data = DATA.assign(z=DATA.x - 4, big=240_000 + sd * (DATA.x - 4))
    expected = sm.GLM(data.y, np.vander(data.z, 4), sm.families.Binomial()).fit().fittedvalues
    assert_allclose(fit_model("y ~ big + I(big^2) + I(big^3)", data).predict(), expected, atol=1e-6)


def test_a_huge_ridge_penalty_leaves_the_prevalence():
    data = DATA[:20].assign(y=[1, 1] + [0] * 18)
    model = cp.ClinicalModel("y ~ age + x", data).fit("ridge", penalty=1e6)
    assert_allclose(model.predict(), 0.1, atol=1e-6)


def test_sampling_weights_get_the_sandwich_and_must_be_declared():
    with pytest.raises(cp.ClinpredError, match="weight_type='frequency'"):
        fit_model("y ~ age", DATA, weights="days")
    x, family = sm.add_constant(DATA.age), sm.families.Binomial()
    expected = sm.GLM(DATA.y, x, family, var_weights=DATA.days).fit(cov_type="HC0")
    model = fit_model("y ~ age", DATA, weights="days", weight_type="sampling")
    assert_allclose(model.params, expected.params, rtol=1e-6)
    assert_allclose(model.summary().to_frame().se, expected.bse, rtol=1 / len(DATA))


def test_a_bootstrap_with_a_level_of_two_finishes_and_says_what_happened():
    data = DATA[:40].assign(g=["rare"] * 2 + ["common"] * 38, y=[0, 1, *DATA.y[2:40]])
    result = fit_model("y ~ age + g", data).bootstrap(100)
    assert 0 <= result.n_failed < 100
    assert np.isfinite(result.to_frame().estimate["auc"])
    assert "separat" in " ".join(result.notes).lower()


def test_cox_uses_efron_ties_and_predicts_the_rows_given():
    data = DATA.assign(time=np.ceil(DATA.time))
    model = fit_model("Surv(time, status) ~ age + x", data)
    expected = sm.PHReg(data.time, data[["age", "x"]], data.status, ties="efron").fit()
    assert_allclose(model.params, expected.params, rtol=1e-6)
    assert model.predict(data[5:7], horizon=3).index.tolist() == [5, 6]
    four = pd.DataFrame({"time": [1, 2, 3, 4], "status": [1, 1, 0, 1]})
    null = fit_model("Surv(time, status) ~ 1", four)
    assert_allclose(null.predict(horizon=2), 1 - np.exp(-1 / 4 - 1 / 3))


def test_the_calibration_intercept_fixes_the_slope_at_one():
    y = [1] * 4 + [0] * 6 + [1] * 5 + [0] * 5
    actual = validate_risks(y, [0.2] * 10 + [0.5] * 10).to_frame().estimate
    assert actual["calibration_intercept"] == pytest.approx(0.4675, abs=1e-4)
    assert actual["calibration_slope"] == pytest.approx(0.2925, abs=1e-4)


def test_an_auc_under_a_half_is_kept_with_a_hint():
    result = validate_risks([0, 0, 1, 1], [0.8, 0.6, 0.7, 0.2])
    assert result.to_frame().estimate["auc"] == 0.25
    assert "0.5" in " ".join(result.notes)


def test_risks_of_zero_and_one_are_kept_and_counted():
    risk = np.r_[0, 1, expit(DATA.x[2:] - 4)]
    data = DATA.assign(y=[0, 1, *DATA.y[2:]], p=risk)
    result = validate_risks(data.y, risk)
    actual, cases = result.to_frame().estimate, data.y.to_numpy() == 1
    assert result.n == len(data)
    assert actual["auc"] == pytest.approx(
        np.sign(risk[cases, None] - risk[~cases]).mean() / 2 + 0.5
    )
    assert actual["brier"] == pytest.approx(np.mean((data.y - risk) ** 2))
    assert actual["oe_ratio"] == pytest.approx(data.y.sum() / risk.sum())
    assert np.isfinite(actual[["calibration_slope", "log_loss"]]).all()
    assert any(note.startswith("2 ") and "exactly 0 or 1" in note for note in result.notes)


@pytest.mark.parametrize(
    ("risk", "message"),
    [([10, 55.5], "percentages, divide by 100"), ([-2, 0.3], "log odds"), (["5%", "0.09"], "'5%'")],
)
def test_risks_on_another_scale_are_rejected(risk, message):
    with pytest.raises(cp.DataError, match=message):
        validate_risks([0, 1], risk)


@pytest.mark.parametrize("smoother", ["spline", "lowess"])
@pytest.mark.parametrize("kind", ["three values", "80% tied", "15% events"])
def test_smoothers_follow_calibrated_risks(kind, smoother):
    rng = np.random.default_rng(0)
    sd = expit(rng.normal(logit(0.13), 0.7, 4000))
    risk = {
        "three values": rng.choice([0.1, 0.2, 0.4], 4000),
        "80% tied": np.where(rng.random(4000) < 0.8, 0.2, sd),
        "15% events": sd,
    }[kind]
    actual = validate_risks(rng.binomial(1, risk), risk, smoother=smoother).to_frame().estimate
    assert 0 < actual["ici"] < 0.025


@pytest.mark.parametrize("formula", ["y ~ rcs(age, 3) + g", "Surv(time, status) ~ rcs(age, 3) + g"])
def test_every_interval_responds_to_the_level(formula):
    model, new = fit_model(formula, DATA), simulate_patients(seed=1)
    at = {"horizon": 4} if "Surv" in formula else {}
    calls = [
        lambda level: model.summary(level=level).to_frame().dropna(subset="estimate"),
        lambda level: model.summary(level=level).contrasts,
        lambda level: model.predict_ci(new, level=level, **at),
        lambda level: model.effects(level=level, **at).to_frame(),
        lambda level: model.validate(new, level=level, **at).to_frame().dropna(),
        lambda level: model.oe_ratio(new, by="g", level=level, **at).to_frame(),
    ]
    for call in calls:
        narrow, wide = call(0.8), call(0.99)
        assert len(wide) and (wide.upper - wide.lower > narrow.upper - narrow.lower).all()


def test_a_weight_of_three_validates_as_three_rows():
    data = pd.DataFrame({"y": [0, 1, 0, 1], "p": [0.2, 0.3, 0.5, 0.7], "w": [1, 1, 3, 1]})
    weighted = cp.validate(data, outcome="y", risk="p", weights="w", weight_type="frequency")
    repeated = cp.validate(data.loc[data.index.repeat(data.w)], outcome="y", risk="p")
    assert weighted.n == 6
    assert_allclose(weighted.to_frame(), repeated.to_frame(), rtol=1e-6)


@pytest.mark.parametrize("horizon", [0.01, 1000])
def test_a_horizon_outside_the_follow_up_gets_the_range(horizon):
    first, last = DATA.time[DATA.status == 1].min(), DATA.time.max()
    message = f"first event at {first:g} to the last follow-up at {last:g}"
    with pytest.raises(cp.ClinpredError, match=message):
        fit_model("Surv(time, status) ~ age", DATA).predict(horizon=horizon)
    with pytest.raises(cp.DataError, match=message):
        cp.validate(DATA.assign(p=0.3), outcome="Surv(time, status)", risk="p", horizon=horizon)


def test_time_past_the_horizon_does_not_matter():
    model, new = fit_model("Surv(time, status) ~ age + x", DATA), simulate_patients(seed=1)
    longer = new.assign(time=new.time.mask(new.time > 4, 100 * new.time))
    assert_allclose(*(model.validate(d, horizon=4).to_frame() for d in (new, longer)), rtol=1e-8)
