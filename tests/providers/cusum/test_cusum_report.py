"""The calendar charts of a CUSUM, which its report and suppression use, show no single case."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from tests.reporting.test_reports import Report


def build_chart(data, **options):
    return cp.cusum(data, **{"outcome": "y", "risk": "risk", "order": "day"} | options)


def build_months(deaths, unit="A"):
    """Return 28 cases a month at a risk of 0.25, of which the first ``deaths`` die."""
    days = pd.date_range("2025-01-01", periods=len(deaths), freq="MS").repeat(28)
    offsets = np.tile(np.arange(28), len(deaths))
    return pd.DataFrame(
        {"day": days + pd.to_timedelta(offsets, "D"), "y": offsets < np.repeat(deaths, 28)}
    ).assign(risk=0.25, unit=unit)


def test_rounded_peaks_on_paper():
    # Each death adds ln 1.6 = 0.47, and the sum is back at 0 by the end of every month.
    ax = build_chart(build_months([1, 2, 5, 7]), threshold=3).plot(calendar=True)
    assert_allclose(ax.lines[0].get_ydata(), [0, np.log(2), 3 * np.log(2), 3])
    assert [label.get_text() for label in ax.get_xticklabels()][::3] == ["Jan 2025", "Apr 2025"]
    plt.close(ax.figure)


def test_report_dates_a_signal_to_its_month(tmp_path):
    data = pd.concat([build_months([1, 2, 7, 1]), build_months([1] * 4, "B")])
    chart = build_chart(
        data.assign(title=data.unit + " <Ward>"), by="unit", threshold=3, names="title",
        highlight="B", event_label="deaths",
    )  # fmt: skip
    page = Report(chart.report(tmp_path / "cusum.html"))
    assert page.get_rows("signals")[1:] == [["A <Ward> (A)", "▲ Worse", "Mar 2025", "1"]]
    assert page.get_rows("table")[1] == ["A <Ward> (A)", "112", "11", "28.0", "1"]
    assert page.sections["charts"].count("<svg") == 2 and "<Ward>" not in page.html


def test_report_does_not_depend_on_who_died_or_when(tmp_path):
    first = build_months([1, 0, 1])
    second = first.assign(y=np.isin(first.index, [20, 70]))
    second.loc[[20, 21], "risk"] = 0.05, 0.45
    pages = [
        build_chart(data, threshold=3).report(tmp_path / "c.html").read_bytes()
        for data in (first, second)
    ]
    assert pages[0] == pages[1]


def test_provider_with_few_cases_has_no_chart_or_counts(tmp_path):
    data = pd.concat([build_months([1, 2]), build_months([7], "B")[:9]])
    page = Report(build_chart(data, by="unit", threshold=3).report(tmp_path / "cusum.html"))
    assert page.get_rows("table")[2] == ["B", "Under 10", "–", "–", "–"]
    assert page.get_rows("signals") == [] and page.sections["charts"].count("<svg") == 1


@pytest.mark.parametrize("rule", ["cms", "nhs", 9])
def test_suppression_holds_in_every_output(tmp_path, rule):
    outputs = []
    for hidden in ([7, 0, 0, 0], [1, 2, 2, 2]):
        units = {"A": [6, 7, 7, 7], "B": hidden, "C": [0, 0, 2, 2]}
        data = pd.concat(build_months(deaths, unit) for unit, deaths in units.items())
        chart = build_chart(data, by="unit", threshold=3, suppress=rule)
        frames = chart.to_frame(), chart.summary(), chart.signals
        page = chart.report(tmp_path / "cusum.html").read_text(encoding="utf-8")
        outputs.append([repr(chart), page, *(frame.to_csv() for frame in frames)])
    assert outputs[0] == outputs[1]
    assert chart.to_frame()[["provider", "start", "end"]].to_numpy().tolist() == [
        ["A", "Jan 2025", "Feb 2025"],
        ["A", "Mar 2025", "Apr 2025"],
    ]
    assert chart.summary()["observed"].iloc[0] == (25 if rule == "nhs" else 27)
    with pytest.raises(cp.ClinpredError, match="each case's outcome"):
        chart.vlad_plot()


def test_everything_can_be_suppressed(tmp_path):
    chart = build_chart(build_months([1, 2]), suppress="cms", odds_ratio=(2, 0.5))
    assert chart.to_frame().empty and "Signals: none" in repr(chart)
    assert "No chart can be shown" in Report(chart.report(tmp_path / "c.html"))["signals"]
    plt.close(chart.plot().figure)


@pytest.mark.parametrize(
    ("convert", "label"),
    [
        (lambda days: days.dt.strftime("%d/%m/%Y"), "Mar 2025"),
        (lambda days: days.dt.date, "Mar 2025"),
        (lambda days: days.dt.strftime("%b-%y"), "Mar-25"),
        (lambda days: days.dt.day_of_year, "60 to 65"),
    ],
)
def test_any_order_column_gives_an_axis(tmp_path, convert, label):
    data = build_months([0, 0, 20, 0, 0, 0, 0, 0])
    chart = build_chart(data.assign(day=convert(data.day)), threshold=3, reset=False)
    assert Report(chart.report(tmp_path / "c.html")).get_rows("signals")[1][2] == label
