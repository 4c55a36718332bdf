"""Date columns and the periods derived from them."""

import datetime

import numpy as np
import pandas as pd
import pytest

import clinpred as cp
from clinpred.tables.date_columns import read_dates
from clinpred.tables.periods import assign_periods

DAYS = pd.to_datetime(["2024-03-31", "2024-04-01", None])


def build_frame(start, end, frequency="D"):
    return pd.DataFrame({"day": pd.date_range(start, end, freq=frequency)})


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        DAYS.tz_localize("Europe/London"),
        pd.Series(DAYS).astype("date32[pyarrow]"),
        pd.Series(DAYS.tz_localize("Asia/Tokyo")).convert_dtypes(dtype_backend="pyarrow"),
        DAYS.to_period("D"),
        pd.Categorical(DAYS),
        [datetime.date(2024, 3, 31), datetime.date(2024, 4, 1), None],
        ["31/03/2024", "1/4/2024", ""],
        ["3/31/2024", "4/1/2024", "NULL"],
        ["31-Mar-24", "01-Apr-24", None],
        ["31MAR2024", "01APR2024", "."],
        ["2024-03-31", "2024-04-01", "9999-12-31"],
        [45382, 45383, np.nan],
        [20240331, 20240401, 19000101],
    ],
)
def test_date_spellings_give_the_same_dates(values):
    dates = read_dates(pd.DataFrame({"day": values}), "day")
    np.testing.assert_array_equal(dates.values, DAYS.to_numpy())


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024'.*not clear.*dates= to 'dmy' or 'mdy'"),
        (["2024-01-31", "pending"], "must hold dates.*'pending'"),
        ([19800, 19801], "must hold dates.*'19800'"),
        (["2010/11", "2011/12"], "must hold dates.*by="),
        ([2023, 2024], "whole years"),
        ([None, None], "no dates"),
    ],
)
def test_invalid_dates_are_rejected(values, message):
    with pytest.raises(cp.DataError, match=message):
        assign_periods(pd.DataFrame({"day": values}), "day", "quarter")


@pytest.mark.parametrize(
    ("period", "year_start", "frequency", "labels"),
    [
        ("month", None, "M", ("Feb 2023", "Mar 2023")),
        ("quarter", None, "Q", ("2023 Q1", "2023 Q2")),
        ("quarter", "April", "Q-MAR", ("2022/23 Q4", "2023/24 Q1")),
        ("quarter", 2, "Q-JAN", ("2023/24 Q1", "2023/24 Q2")),
        ("year", None, "Y", ("2023", "2024")),
        ("year", 7, "Y-JUN", ("2022/23", "2023/24")),
    ],
)
def test_periods_equal_those_of_pandas(period, year_start, frequency, labels):
    frame = build_frame("2023-02-10", "2025-05-20").sample(frac=1, random_state=1)
    periods = assign_periods(frame, "day", period, year_start)
    codes, expected = pd.factorize(frame["day"].dt.to_period(frequency), sort=True)
    np.testing.assert_array_equal(periods.codes, codes)
    assert periods.labels[:2] == labels
    assert periods.windows["start"].tolist() == expected.start_time.tolist()
    assert periods.windows["end"].tolist() == expected.end_time.normalize().tolist()
    assert periods.windows["is_complete"].tolist() == [False, *[True] * (len(expected) - 2), False]


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2023-01-03", "2023-12-29", freq="B"),
        pd.date_range("2023-01-01", "2023-12-31", freq="MS"),
        pd.date_range("2023-01-01", "2023-12-31", freq="QE"),
        pd.date_range("2023-01-01", "2023-12-31", freq="MS").strftime("%b-%y"),
        range(202301, 202313),
        ["Q1 2023", "2023Q4"],
    ],
)
def test_weekends_and_monthly_rows_leave_periods_complete(values):
    periods = assign_periods(pd.DataFrame({"day": values}), "day", "quarter")
    assert periods.labels == ("2023 Q1", "2023 Q2", "2023 Q3", "2023 Q4")
    assert periods.notes == ()


def test_notes_count_missing_dates_and_name_incomplete_periods():
    frame = build_frame("2024-01-01", "2024-05-20").reindex(range(143))
    assert assign_periods(frame, "day", None).notes == (
        "2 rows have no date in day, and therefore no period.",
        "2024 Q2 is incomplete: the data run from 1 Jan 2024 to 20 May 2024.",
    )


def test_rolling_windows_sum_consecutive_periods():
    periods = assign_periods(build_frame("2023-01-01", "2024-02-29"), "day", "month", rolling=12)
    assert periods.windows.index[1] == "Feb 2023 to Jan 2024"
    assert periods.sum_windows(np.bincount(periods.codes)).tolist() == [365, 365, 366]
    assert periods.find_rows(2).sum() == 366


@pytest.mark.parametrize(
    ("arguments", "parameter"),
    [
        ((None, "month"), "period"),
        (("day", "week"), "period"),
        (("day", "month", 4), "year_start"),
        (("day", "year", 13), "year_start"),
        (("day", "month", None, 12), "rolling"),
    ],
)
def test_inapplicable_options_are_rejected(arguments, parameter):
    with pytest.raises(cp.ClinpredError) as raised:
        assign_periods(build_frame("2024-01-01", "2024-03-31"), *arguments)
    assert raised.value.parameter == parameter


@pytest.mark.parametrize("date_format", [None, "%d/%m/%Y"])
def test_raw_dates_in_by_are_rejected(date_format):
    frame = build_frame("2024-01-01", "2024-03-31").assign(died=lambda f: f.index % 2, risk=0.5)
    if date_format:
        frame["day"] = frame["day"].dt.strftime(date_format)
    with pytest.raises(cp.DataError, match="date='day' with period='quarter'"):
        cp.oe_ratio(frame, outcome="died", risk="risk", by="day")
