"""The board paper, as a page and as a workbook."""

import re
import zipfile

import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from tests.reporting.test_reports import Report, strip_markup

CODES = [f"{number:03}" for number in range(14)]
NAME = "The Royal Example and District University Hospitals NHS Foundation Trust {}"
OPTIONS = {"observed": "o", "expected": "e", "by": ["trust", "specialty", "year"], "n": "n"}


def build_counts():
    """Trust 000 is high in all three years, 001 in the last, and 002 in the second."""
    index = pd.MultiIndex.from_product([CODES, ["Surgery", "Medicine"], [2023, 2024, 2025]])
    table = index.to_frame(False, ["trust", "specialty", "year"]).assign(e=50.0, n=1000)
    is_high = table.eval(
        "trust == '000' or (trust == '001' and year == 2025) or (trust == '002' and year == 2024)"
    )
    observed = np.where(is_high & (table.specialty == "Medicine"), 150, 50)
    return table.assign(o=observed, title=table.trust.map(NAME.format))


@pytest.fixture(scope="module")
def review():
    return cp.oe_from_counts(
        build_counts(), **OPTIONS, names="title", highlight="003", event_label="deaths"
    )


@pytest.fixture(scope="module")
def page(review, tmp_path_factory):
    path = tmp_path_factory.mktemp("paper") / "paper.html"
    return Report(review.report(path, labels={"trust": "hospital"}))


def read_sheets(path):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}


def test_page_opens_with_changes(page):
    assert next(iter(page.sections)) == "findings"
    answer = page.get_answer("findings")
    assert "2 are flagged for more deaths than expected among their peers" in answer
    assert "Since 2024, 1 is newly high, 1 is still high and 1 is no longer flagged high." in answer
    assert f"{NAME.format('003')} (003) had 100 deaths" in answer
    rows = {row[0][-4:-1]: row[1:] for row in page.get_rows("findings")}
    assert rows["000"][0] == "▲ High for 3 periods running"
    assert rows["001"][0] == "▲ Newly high"
    assert rows["002"][-1] == "As expected"


def test_each_level_has_totals_a_funnel_and_a_trend(page):
    total = page.get_rows("table")[len(CODES) + 1]
    assert (total[0], total[3]) == ("All", "1,600")
    assert [row[2] for row in page.get_rows("trend")[1:]] == ["1,500", "1,600", "1,600"]
    rows = {row[0]: row[1:] for row in page.get_rows("by-specialty")}
    assert rows["Medicine"][1:] == ["900", "700", "14,000"]
    assert rows[f"{NAME.format('001')} (001), all"][2] == "200"
    assert (
        'class="wide"' in page.sections["funnel"] and 'class="panel own"' in page.sections["trend"]
    )
    assert all(kind in page.sections["by-specialty"] for kind in ('class="wide"', 'class="panel"'))


def test_drill_down_lists_the_excess(page):
    assert page.get_rows("drill-down")[1][:4] == ["Medicine", "100.0", "150", "50"]


def test_page_uses_the_labels_and_shows_q_values(page):
    assert not re.search(r"\bevents\b", page["findings"] + page["table"] + page["funnel"])
    assert page.get_rows("table")[0][0] == "Hospital"
    assert "q-value" in page.get_rows("table")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"ward": "Ward"}}, "labels= names 'ward'"),
        ({"drill_down": "ward"}, "no column 'ward'"),
        ({"drill_down": "trust"}, "divides the providers"),
    ],
)
def test_invalid_options_are_rejected(review, tmp_path, options, message):
    with pytest.raises(cp.ClinpredError, match=message):
        review.report(tmp_path / "paper.html", **options)


def test_every_high_provider_is_listed_before_any_low(tmp_path):
    counts = {"site": range(90), "o": [135] * 30 + [20] * 60, "e": [100] * 90}
    review = cp.oe_from_counts(counts, observed="o", expected="e", by="site", peers=False)
    flags = [row[1] for row in Report(review.report(tmp_path / "p.html")).get_rows("findings")]
    assert flags[1:31] == ["▲ High"] * 30


def test_no_row_describes_one_patient(tmp_path):
    data = {
        "site": ["A"] + ["B", "C"] * 20,
        "y": [1] + [0, 0, 1, 1] * 10,
        "p": [0.0123] + [0.5] * 40,
    }
    review = cp.oe_ratio(data, outcome="y", risk="p", by="site")
    page = Report(review.report(tmp_path / "p.html", labels={"y": "death in hospital"}))
    assert page.get_rows("table")[1][:5] == ["A", "One patient", "–", "–", "–"]
    assert "Outcome: Death in hospital." in page.html and "0.0123" not in strip_markup(page.html)
    row = read_sheets(review.report(tmp_path / "p.xlsx"))["Site"][1]
    assert set(row) == {"A", "one patient", None}


def test_workbook_holds_the_reviews_numbers(review, tmp_path):
    path = review.report(tmp_path / "paper.xlsx")
    sheets = read_sheets(path)
    header, *rows = sheets["Specialty by period"]
    table, expected = pd.DataFrame(rows, columns=header), review.to_frame()
    assert table["Trust"].tolist() == expected.index.get_level_values("trust").tolist()
    ratios = expected[["estimate", "peer_ratio"]].round(2)
    assert_allclose(table[["O/E", "Ratio to peers"]], ratios)
    assert_allclose(table["Expected by the model"], expected["expected"].round(1))
    assert [row[0] for row in sheets["What changed"][1:]] == ["001", "002"]
    assert path.read_bytes() == review.report(tmp_path / "again.xlsx").read_bytes()


def test_workbook_text_stays_text(tmp_path):
    names, column = ["=1+1", "http://example.org", "1E5", "{=A1}"], "=[a]/'b'" + "c" * 40
    counts = {column: names, "o": [30, 5, 5, 5], "e": [5] * 4}
    path = cp.oe_from_counts(counts, observed="o", expected="e", by=column).report(
        tmp_path / "paper.xlsx", title="=2+2"
    )
    sheets = list(read_sheets(path).values())
    assert {row[0] for row in sheets[-1][1:]} == set(names) and sheets[0][0] == ("=2+2",)
    with zipfile.ZipFile(path) as archive:
        assert not any(
            re.search(b"<f[ >]|<hyperlink", archive.read(name)) for name in archive.namelist()
        )


def test_hidden_counts_change_neither_page_nor_workbook(tmp_path):
    contents = []
    for hidden in ([2, 4, 3, 4], [3, 3, 2, 5]):
        counts = build_counts()
        counts.loc[counts.eval("trust >= '012' and year == 2025"), "o"] = hidden
        review = cp.oe_from_counts(counts, **OPTIONS, suppress=5)
        sheets = read_sheets(review.report(tmp_path / "paper.xlsx"))
        contents.append((review.report(tmp_path / "paper.html").read_bytes(), sheets))
    assert contents[0] == contents[1]


def test_funnel_labels_cover_no_point_and_keep_their_period(review):
    ax = review.plot(peers=True)
    ax.figure.draw_without_rendering()
    key, *labels = ax.texts
    points = ax.transData.transform(review.to_frame()[["peer_expected", "peer_ratio"]])
    assert len(labels) == len(review.peer_flagged) == 5
    assert not any(
        label.get_bbox_patch().get_window_extent().count_contains(points) for label in labels
    )
    assert "(001), Medicine, 2025" in key.get_text()
    plt.close(ax.figure)


def test_trend_plot_survives_long_names_and_a_tiny_provider():
    counts = build_counts()
    counts.loc[counts.trust == "013", ["o", "e"]] = 2, 0.02
    review = cp.oe_from_counts(counts, **OPTIONS | {"by": ["trust", "year"]}, names="title")
    ax = review.trend_plot()
    ax.figure.draw_without_rendering()
    assert ax.get_ylim()[1] < 4
    assert ax.get_position().width > 0.8
    assert ax.get_legend().get_window_extent().x1 < ax.figure.bbox.x1
    plt.close(ax.figure)
