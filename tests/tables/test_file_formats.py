"""Files from statistical packages, compressed files, and columns in another spelling."""

import bz2
import gzip
import lzma
import zipfile
from functools import partial
from pathlib import Path

import pandas as pd
import pyreadstat
import pytest
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

import clinpred as cp
from clinpred.formula.row_filter import find_filter_columns
from clinpred.tables import grid
from clinpred.tables.reading import TableFile

FIXTURES = Path(__file__).parents[1] / "fixtures"
CSV = b"age,died\n50,0\n61,1\n"
EXPECTED = pd.DataFrame({"age": [50, 61], "died": [0, 1]})


@pytest.fixture
def read_bytes(tmp_path):
    def read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content)
        return cp.read_table(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.sav", pyreadstat.write_sav),
        ("a.zsav", partial(pyreadstat.write_sav, compress=True)),
        ("a.dta", pyreadstat.write_dta),
        ("a.xpt", partial(pyreadstat.write_xport, file_format_version=8)),
    ],
)
def test_statistical_formats_keep_names_text_and_dates(tmp_path, name, write):
    days = pd.to_datetime(["2024-03-31", None])
    data = EXPECTED.assign(hospital_code=["007", "\u00c9"], admission_date=days)
    write(data, tmp_path / name)
    assert_frame_equal(cp.read_table(tmp_path / name), data, check_dtype=False)


@pytest.mark.parametrize(
    ("name", "write"), [("a.sav", pyreadstat.write_sav), ("a.dta", pyreadstat.write_dta)]
)
def test_codes_that_share_a_label_are_one_category(tmp_path, name, write):
    labels = {"route": {1: "Planned", 2: "Emergency", 3: "Emergency"}}
    write(pd.DataFrame({"route": [3, 1, 2]}), tmp_path / name, variable_value_labels=labels)
    route = cp.read_table(tmp_path / name)["route"]
    assert route.tolist() == ["Emergency", "Planned", "Emergency"]
    assert route.cat.categories.tolist() == ["Planned", "Emergency"]


def test_spss_user_missing_code_is_missing(tmp_path):
    data = pd.DataFrame({"age": [50.0, 999.0]})
    pyreadstat.write_sav(data, tmp_path / "a.sav", missing_ranges={"age": [999]})
    assert cp.read_table(tmp_path / "a.sav")["age"].isna().tolist() == [False, True]


@pytest.mark.parametrize(("name", "sheet"), [("cases.rds", None), ("cases.RData", "cases")])
def test_r_column_classes(name, sheet):
    frame = cp.read_table(FIXTURES / name, sheet=sheet)
    assert frame.iloc[0].tolist() == [
        "007", "mild", 50, True, pd.Timestamp("2024-03-31"),
        pd.Timestamp("2024-03-31 00:30", tz="Europe/London"), 1, "female",
    ]  # fmt: skip
    assert frame["hospital"][1] == "Saint-\u00c9loi"
    assert frame.isna().sum().tolist() == [1] * 8
    assert frame["grade"].cat.categories.tolist() == ["severe", "mild"]


def test_r_workspace_with_several_data_frames_needs_a_name():
    with pytest.raises(cp.DataError, match="'cases', 'counts'.*sheet="):
        cp.read_table(FIXTURES / "cases.RData")
    counts = cp.read_table(FIXTURES / "cases.RData", sheet="counts")
    assert counts.to_dict("list") == {"row name": ["East", "West"], "deaths": [3, 4]}


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(read_bytes, monkeypatch, suffix, module):
    assert_frame_equal(read_bytes(module.compress(CSV), f"a.csv.{suffix}"), EXPECTED)
    monkeypatch.setattr(grid, "MAX_BYTES", 10)
    with pytest.raises(cp.DataError, match="unpacks past the limit"):
        read_bytes(module.compress(CSV), f"a.csv.{suffix}")


def test_zip_archive_must_hold_one_text_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", CSV)
    assert_frame_equal(cp.read_table(path), EXPECTED)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", CSV)
    with pytest.raises(cp.DataError, match="not one text file"):
        cp.read_table(path)


@pytest.mark.parametrize(
    "content",
    [
        b'"age" "died"\n"1" 50 0\n"2" 61 1\n',
        b'"age" "died"\r\n50 0\r\n61 1\r\n',
        b'"age","died"\n"a",50,0\n"b",61,1\n',
        b"age\tdied\n1\t50\t0\n7\t61\t1\n",
        b"sep=;\nage;died\n50;0\n61;1\n",
        b"age,died,age\n50,0,50\n61,1,61\n",
        b"age,Complete?,died,Complete?\n50,Yes,0,No\n61,No,1,No\n",
    ],
)
def test_layouts_of_other_programs(read_bytes, content):
    assert_frame_equal(read_bytes(content)[["age", "died"]], EXPECTED)


def test_split_decimal_is_not_taken_for_row_names(read_bytes):
    with pytest.raises(cp.DataError):
        read_bytes(b"n,died,risk\n1,0,0,12\n2,1,0,4\n")


def test_repeated_name_of_different_columns_cannot_be_used(read_bytes):
    frame = read_bytes(b"died,risk,risk\n0,0.1,0.2\n1,0.3,0.4\n")
    with pytest.raises(cp.DataError, match=r"no column 'risk'.*'risk \(column 2\)'"):
        cp.oe_ratio(frame, outcome="died", risk="risk")


@pytest.mark.parametrize(
    "content", [b"a,b\n1,12.5%\n2,0\n3,7 %\n4,NA\n", b"a;b\n1;12,5%\n2;0%\n3;7%\n4;\n"]
)
def test_percentages_are_proportions(read_bytes, content):
    assert read_bytes(content)["b"].dropna().tolist() == [0.125, 0, 0.07]


def test_percentages_among_plain_numbers_stay_text(read_bytes):
    assert read_bytes(b"a,b\n1,12.5%\n2,3\n")["b"].tolist() == ["12.5%", "3"]


@pytest.mark.parametrize(
    "texts",
    [
        ["31st March 2024", "Mon 1 Apr 2024"],
        ["Sunday, March 31, 2024", "1-Apr-24"],
        ["31/03/2024", "2024-04-01", "13/04/2024", "2024-04-14"],
        ["2024-03-31T00:00:00Z", "2024-04-01T00:00:00+01:00"],
        ["3/31/2024 12:00:00 AM", "4/1/2024 12:00:00 AM"],
        pd.date_range("2024-03-31", periods=40).strftime("%d/%m/%y").tolist(),
    ],
)
def test_date_spellings(read_bytes, texts):
    frame = read_bytes("\n".join(["a;day", *(f"1;{text}" for text in texts)]).encode())
    assert frame["day"][:2].tolist() == pd.date_range("2024-03-31", periods=2).tolist()


def test_dates_half_converted_by_a_spreadsheet_are_rejected(read_bytes):
    with pytest.raises(cp.DataError, match="swapped their day and month"):
        read_bytes(b"a,day\n1,31/03/2024\n1,2024-01-04\n1,2024-02-04\n")


def test_two_digit_year_of_birth_is_in_the_past(read_bytes):
    assert read_bytes(b"a,born\n1,31/03/65\n")["born"][0] == pd.Timestamp("1965-03-31")


def test_documentation_and_hidden_sheets_are_not_the_data(tmp_path):
    book = Workbook()
    book.active.append(["Extract of 2024"])
    for name in ("Read me", "Lookup", "Spells"):
        sheet = book.create_sheet(name)
        for row in [["age", "died"], *(EXPECTED + (name != "Spells")).to_numpy().tolist()]:
            sheet.append(row)
    book["Lookup"].sheet_state = "hidden"
    book.save(path := tmp_path / "a.xlsx")
    assert_frame_equal(cp.read_table(path), EXPECTED)
    book.create_sheet("Wards").append(["ward", "beds"])
    book["Wards"].append(["A", 20])
    book.save(path)
    assert_frame_equal(TableFile(path).read(["age", "died"]), EXPECTED)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_required_columns_match_in_any_case(tmp_path, name):
    data = pd.DataFrame({"DIED": [0, 1], "Site": ["b", "a"], "Age Now": [50, 61], "note": "x"})
    (data.to_csv if name == "a.csv" else data.to_parquet)(tmp_path / name, index=False)
    read = partial(TableFile(tmp_path / name).read, ["died"], ["site"])
    frame = read(partial(find_filter_columns, "age now > 18"))
    assert frame.to_dict("list") == {"died": [0, 1], "site": ["b", "a"], "Age Now": [50, 61]}
    assert read(keep_unused=True).shape == (2, 4)


@pytest.mark.parametrize(
    "content",
    [
        b"age,died,\n50,0\n61,1\n",
        b"age,died\n50,0,\n61,1,\n",
        b'"age", "died"\n"50", "0"\n"61", "1"\n',
        b'age,died\n="50",0\n="61",1\n\x1a',
        b"age,died,,\n50,0,,check this\n61,1,,\n",
    ],
)
def test_stray_separators_and_quotes(read_bytes, content):
    assert_frame_equal(read_bytes(content)[["age", "died"]], EXPECTED)


@pytest.mark.parametrize(
    "content",
    [
        b"age,died\n(years),0/1\n50,0\n61,1\n",
        b"age,died\n---,----\n50,0\n61,1\n\n(2 rows affected)\n",
        b"age,died\n50,0\n\xef\xbb\xbfage,died\n61,1\n",
        b"age,died\n50,0\n61,1\nTotal,1\n",
        b"age,died\nTotal,1\n50,0\n61,1\n",
    ],
)
def test_units_totals_and_repeated_headers_are_left_out(read_bytes, content):
    with pytest.warns(cp.ClinpredWarning, match="Left out row"):
        assert_frame_equal(read_bytes(content), EXPECTED)


def test_decimal_comma_in_a_comma_separated_file(read_bytes):
    assert read_bytes(b'a,risk\n1,"0,25"\n2,"0,5"\n')["risk"].tolist() == [0.25, 0.5]
    with pytest.raises(cp.DataError, match="decimal="):
        read_bytes(b'a,risk\n1.132,"0,25"\n2,"0,5"\n')


def test_number_labelled_unknown_is_missing(tmp_path):
    data, labels = pd.DataFrame({"age": [50, 999]}), {"age": {999: "Not recorded"}}
    pyreadstat.write_sav(data, tmp_path / "a.sav", variable_value_labels=labels)
    with pytest.warns(cp.ClinpredWarning, match="labelled 'Not recorded', read as missing"):
        assert cp.read_table(tmp_path / "a.sav")["age"].isna().tolist() == [False, True]
