"""Outcomes in which blank means no are rejected, and the remedy in the error works."""

import ast
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp

pytestmark = pytest.mark.filterwarnings("ignore::clinpred.ClinpredWarning")
INDEX = np.arange(400)
IS_EVENT = INDEX % 10 == 0
COMPLETE = pd.DataFrame(
    {
        "died": IS_EVENT * 1,
        "risk": 0.05 + INDEX % 11 / 100,
        "time": 1.0 + INDEX % 17,
        "hospital": np.repeat(list("ABCD"), 100),
        "order": INDEX,
    }
)
COLUMNS = {"outcome": "died", "risk": "risk"}
TIMED = {"outcome": "Surv(time, died)", "risk": "risk", "horizon": 10}
CALLS = {
    "validate": lambda data: cp.validate(data, **COLUMNS),
    "decision_curve": lambda data: cp.decision_curve(data, **COLUMNS),
    "oe_ratio": lambda data: cp.oe_ratio(data, **COLUMNS, by="hospital"),
    "cusum": lambda data: cp.cusum(data, **COLUMNS, order="order", threshold=3),
    "timed": lambda data: cp.validate(data, **TIMED),
    "fit": lambda data: cp.ClinicalModel("died ~ risk", data).fit().summary(),
    "cox": lambda data: cp.ClinicalModel("Surv(time, died) ~ risk", data).fit().summary(),
    "model": lambda data: cp.ClinicalModel("died ~ risk", COMPLETE).fit().validate(data),
    "recalibrate": lambda data: (
        cp.ClinicalModel("died ~ risk", COMPLETE).fit().recalibrate(data[1:]).summary()
    ),
}


def mark_events(event="Y", blank=None, dtype=object):
    return COMPLETE.assign(died=pd.Series([event if e else blank for e in IS_EVENT], dtype=dtype))


def apply_remedy(call, data):
    with pytest.raises(cp.DataError, match="fill_blanks") as caught:
        call(data)
    values = ast.literal_eval(re.search(r"fill_blanks\(data, ({.*?})\)", str(caught.value))[1])
    return call(cp.fill_blanks(data, values))


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("event", ["Y", 1])
def test_every_call_rejects_blank_survivors_and_accepts_the_remedy(name, event):
    actual = apply_remedy(CALLS[name], mark_events(event)).to_frame().select_dtypes("number")
    assert_allclose(actual, CALLS[name](COMPLETE).to_frame().select_dtypes("number"))


@pytest.mark.parametrize(
    ("event", "blank", "dtype", "options"),
    [
        ("Y", " ", "str", {}),
        ("Yes", None, "category", {}),
        (1, None, "category", {}),
        (1, None, "Int64", {}),
        (True, None, "boolean", {}),
        ("Died", "", "str", {"event": "Died"}),
        (0, None, float, {"event": 0}),
        (4, None, float, {"outcome": "I(died == 4)"}),
        (4, None, float, {"outcome": "I(died != 2)"}),
        ("Died", None, "str", {"outcome": "I(died != 'Alive')"}),
        (1, None, float, {"family": "poisson"}),
    ],
)
def test_remedy_suits_the_coding(event, blank, dtype, options):
    data = mark_events(event, blank, dtype)
    result = apply_remedy(lambda frame: cp.validate(frame, **COLUMNS | options), data)
    assert (result.n, result.events) == (400, 40)


@pytest.mark.parametrize("stray", ["N", "no"])
def test_stray_non_events_do_not_hide_the_blanks(stray):
    data = mark_events()
    data.loc[[1, 2, 3], "died"] = stray
    assert apply_remedy(CALLS["validate"], data).n == 400


@pytest.mark.parametrize("options", [{"event": 1}, {"outcome": "Surv(time, died == 1)"}])
def test_competing_events_do_not_hide_blank_censoring(options):
    data = mark_events(1, dtype=float)
    data.loc[INDEX % 5 == 1, "died"] = 2
    result = apply_remedy(lambda frame: cp.validate(frame, **TIMED | options), data)
    expected = cp.validate(data.fillna(0), **TIMED | options)
    assert_allclose(result.to_frame(), expected.to_frame())


def test_blank_times_of_survivors_are_rejected():
    with pytest.raises(cp.DataError, match="'time' is blank in 360 of 400.*last follow-up"):
        CALLS["cox"](COMPLETE.assign(time=COMPLETE.time.where(IS_EVENT)))


def test_one_provider_with_blank_survivors_is_named():
    data = COMPLETE.assign(died=COMPLETE.died.where(IS_EVENT | (COMPLETE.hospital != "C")))
    with pytest.raises(cp.DataError, match="90 of 100 rows where hospital is 'C'"):
        CALLS["oe_ratio"](data)
    assert apply_remedy(CALLS["oe_ratio"], data).to_frame()["n"].tolist() == [100] * 4


def test_one_period_of_one_provider_with_blank_survivors_is_named():
    data = COMPLETE.assign(half=INDEX // 50 % 2)
    data["died"] = data.died.where(IS_EVENT | (INDEX >= 50))
    with pytest.raises(cp.DataError, match="hospital is 'A' and half is 0"):
        cp.oe_ratio(data, **COLUMNS, by=["hospital", "half"])


@pytest.mark.parametrize("missing_share", [0.1, 0.5, 0.8])
def test_outcomes_missing_at_random_are_excluded_and_counted(missing_share):
    rng = np.random.default_rng(1)
    died = np.where(rng.random(3000) < missing_share, np.nan, rng.random(3000) < 0.3)
    data = pd.DataFrame({"died": died, "risk": 0.3, "hospital": rng.integers(400, size=3000)})
    assert CALLS["oe_ratio"](data).to_frame()["excluded"].sum() == np.isnan(died).sum()


def test_complete_follow_up_with_a_few_unknown_statuses_is_accepted():
    data = COMPLETE.assign(died=np.where(INDEX < 5, np.nan, 1))
    assert CALLS["timed"](data).n == 395


def test_fill_blanks_converts_numeric_text_and_leaves_its_input():
    data = mark_events(1, dtype=float)
    assert cp.fill_blanks(data, {"died": "0"})["died"].tolist() == COMPLETE.died.tolist()
    assert data.died.isna().sum() == 360


@pytest.mark.parametrize("values", ["died", {"dead": 0}, {"died": None}, {"died": ""}])
def test_fill_blanks_rejects_bad_values(values):
    with pytest.raises(cp.ClinpredError, match="died"):
        cp.fill_blanks(mark_events(), values)


@pytest.mark.parametrize("name", ["validate", "oe_ratio", "cusum", "timed"])
def test_blank_deaths_are_rejected_and_the_remedy_works(name):
    data = COMPLETE.assign(died=COMPLETE.died.mask(IS_EVENT))
    actual = apply_remedy(CALLS[name], data).to_frame().select_dtypes("number")
    assert_allclose(actual, CALLS[name](COMPLETE).to_frame().select_dtypes("number"))


def test_zero_counts_left_blank_in_a_minority_of_rows_are_rejected():
    deaths = np.random.default_rng(1).poisson(1.2, 40)
    data = {"hospital": np.arange(40) // 10, "o": np.where(deaths, deaths, np.nan), "e": 1.2}
    with pytest.raises(cp.DataError, match="blanks but no 0.*fill_blanks"):
        cp.oe_from_counts(data, observed="o", expected="e", by="hospital")


def simulate_providers():
    generator = np.random.default_rng(3)
    risk = generator.beta(1, 9, 4000)
    died = generator.binomial(1, risk) * 1.0
    return pd.DataFrame({"died": died, "risk": risk, "hospital": np.arange(4000) % 8})


@pytest.mark.parametrize("review", [cp.oe_ratio, partial(cp.cusum, order="order", threshold=3)])
@pytest.mark.parametrize("scope", ["hospital == 0", "hospital >= 0"])
@pytest.mark.parametrize("value", [0, 1])
def test_one_outcome_that_is_partly_blank_is_rejected(review, scope, value):
    complete = simulate_providers().assign(order=np.arange(4000))
    is_blank = complete.eval(f"died == {value} and {scope} and order % 5 < 3")
    data = complete.assign(died=complete.died.mask(is_blank))
    call = partial(review, **COLUMNS, by="hospital")
    pd.testing.assert_frame_equal(apply_remedy(call, data).to_frame(), call(complete).to_frame())


def test_true_outlier_with_outcomes_missing_at_random_is_flagged():
    data = simulate_providers()
    data.loc[data.hospital == 0, "risk"] /= 2
    data.loc[data.index % 11 == 0, "died"] = np.nan
    assert CALLS["oe_ratio"](data).to_frame().loc[0, "flag"] == "high"
