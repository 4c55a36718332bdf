"""Periods are in calendar order, and otherwise in file order."""

import pandas as pd
import pytest

from clinpred.api.providers import cusum, oe_from_counts
from clinpred.errors import DataError

CALENDAR_SEQUENCES = [
    ["Dec-24", "Jan-25", "Feb-25", "Mar-25", "Apr-25"],
    ["24-Nov", "24-Dec", "25-Jan"],
    ["September 2024", "October 2024", "January 2025"],
    ["Q3 2023/24", "Q4 2023/24", "Q1 2024/25", "Q2 2024/25"],
    ["2024 Q3", "2024 Q4", "2025 Q1"],
    ["3Q24", "4Q24", "1Q25"],
    ["FY24 Q4", "FY25 Q1", "FY25 Q2"],
    ["4th quarter 2023", "1st quarter 2024", "2nd quarter 2024"],
    ["H2 2023", "H1 2024", "H2 2024"],
    ["Oct-Dec 2024", "Jan-Mar 2025", "Apr-Jun 2025"],
    ["January", "February", "March", "April"],
    ["Nov", "Dec", "Jan", "Feb"],
    ["9/2024", "10/2024", "1/2025"],
    ["2024-9", "2024-10", "2025-1"],
    ["2024M9", "2024M10", "2025M1"],
    ["2022/23", "2023/24", "2024/25"],
    ["30/11/2024", "31/12/2024", "31/01/2025"],
    ["01/11/2024", "01/12/2024", "01/01/2025"],
    ["30/11/24", "31/12/24", "31/01/25"],
    ["9 Dec 2024", "10 Dec 2024", "2 Jan 2025"],
    ["15-Jan", "31-Jan", "01-Feb"],
    ["Week 2", "Week 10", "Week 11"],
    ["9", "10", "11"],
]


def review_periods(periods, hospitals="A", by=("hospital", "period")):
    data = pd.DataFrame({"hospital": hospitals, "period": periods, "o": 3, "e": 4.5})
    return oe_from_counts(data, observed="o", expected="e", by=list(by)).to_frame().index


def chart_periods(periods):
    data = {"period": periods, "y": [1] + [0] * (len(periods) - 1), "risk": [0.1] * len(periods)}
    return cusum(data, outcome="y", risk="risk", order="period", threshold=4)


@pytest.mark.parametrize("periods", CALENDAR_SEQUENCES, ids=lambda periods: periods[0])
def test_calendar_order_ignores_row_order(periods):
    for rows in (periods, periods[::-1], sorted(periods)):
        assert review_periods(rows).get_level_values("period").tolist() == periods
    assert review_periods(periods[::-1], by=["period"]).tolist() == periods
    assert chart_periods(periods[::-1]).to_frame()["order"].tolist() == periods


def test_months_of_a_financial_year_start_where_the_file_does():
    months = pd.date_range("2024-04", periods=12, freq="MS").strftime("%b").tolist()
    assert review_periods(months).levels[1].tolist() == months
    assert review_periods(sorted(months)).levels[1].tolist() == months[9:] + months[:9]


def test_other_labels_keep_file_order():
    phases = ["Pilot", "Before", "During", "After"]
    index = review_periods(phases[1:] + phases, hospitals=list("AAABBBB"))
    assert index.levels[1].tolist() == phases
    chart = chart_periods(phases)
    assert chart.to_frame()["order"].tolist() == phases
    assert "order of the file" in " ".join(chart.notes)


def test_ordered_categorical_is_kept_and_providers_stay_sorted():
    periods = pd.Categorical(["Jan-25", "Feb-25"], ["Feb-25", "Jan-25"], ordered=True)
    assert review_periods(periods).levels[1].tolist() == ["Feb-25", "Jan-25"]
    hospitals = ["H2", "H10", "H1", "May"]
    assert review_periods("x", hospitals, ["hospital"]).tolist() == sorted(hospitals)


def test_unknown_label_follows_the_calendar():
    index = review_periods(["Unknown", "Jan-25", "Dec-24"])
    assert index.levels[1].tolist() == ["Dec-24", "Jan-25", "Unknown"]


@pytest.mark.parametrize(
    "periods", [["Before", "After", "Before"], ["Dec-24", "Jan-25", "Unknown"], ["1", "2", "x"]]
)
def test_cusum_rejects_an_undefined_order(periods):
    with pytest.raises(DataError, match="order in time is unclear"):
        chart_periods(periods)
