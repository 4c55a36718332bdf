import re
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from openpyxl.styles import Font

import clinpred as cp
from clinpred.errors import ClinpredWarning, DataError
from clinpred.tables import read_table
from clinpred.tables.workbooks import worksheet
from clinpred.tables.workbooks.ods import scan_ods
from tests.tables.workbook_builders import (
    create_workbook,
    write_archive,
    write_ods,
    write_xlsb,
    write_xlsx,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"
WRITERS = {"xlsx": write_xlsx, "xlsb": write_xlsb, "ods": write_ods}


@pytest.fixture
def save_rows(tmp_path):
    def save_rows(rows, merged_ranges=()):
        create_workbook(rows, merged_ranges).save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save_rows


def create_file(directory, extension, outlier=None):
    if extension == "xls":
        return FIXTURES / ("outlying_cell.xls" if outlier else "counts.xls")
    WRITERS[extension](path := directory / f"a.{extension}", outlier)
    return path


def replace_in_archive(path, pattern, replacement):
    with ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    write_archive(path, {k: re.sub(pattern, replacement, v) for k, v in members.items()})


@pytest.mark.parametrize("extension", ["xls", *WRITERS])
def test_merges_errors_hidden_rows_and_padding_in_every_format(tmp_path, extension):
    with pytest.warns(ClinpredWarning) as caught:
        frame = read_table(create_file(tmp_path, extension))
    assert frame["code"].tolist() == ["0001", "0012", "0345"]
    assert frame["hospital"].tolist() == ["A", "A", "B"]
    np.testing.assert_array_equal(frame["observed"], [20, 15, np.nan])
    hidden, error = (str(warning.message) for warning in caught)
    assert "1 of its 3 data rows, starting at row 3" in hidden
    assert "'observed' has 1 cell with the spreadsheet error '#DIV/0!'" in error


@pytest.mark.parametrize(
    ("extension", "outlier", "location"),
    [
        ("xls", (65_535, 255), "row 65,536 and column IV"),
        *[(name, (1_048_575, 25), "row 1,048,576 and column Z") for name in WRITERS],
        *[(name, (1_048_575, 16_383), "row 1,048,576 and column XFD") for name in WRITERS],
        *[(name, (5_000, 16_383), "row 5,001 and column XFD") for name in WRITERS],
    ],
)
def test_outlying_cell_is_rejected_before_loading(
    tmp_path, monkeypatch, extension, outlier, location
):
    monkeypatch.delattr(worksheet, "CalamineWorkbook")
    with pytest.raises(DataError, match=location):
        read_table(create_file(tmp_path, extension, outlier))


@pytest.mark.parametrize("dimension", [b"", b'<dimension ref="A1"/>'])
def test_outlying_cell_is_found_without_a_declared_range(tmp_path, dimension):
    book = create_workbook([["x", "y"], [1, 2]])
    book.active["Z1048576"] = "note"
    book.save(path := tmp_path / "a.xlsx")
    replace_in_archive(path, rb"<dimension [^>]*>", dimension)
    with pytest.raises(DataError, match="row 1,048,576"):
        read_table(path)


@pytest.mark.parametrize("outlier", [(1_048_575, 1), (4, 16_383)])
def test_outlying_cell_is_found_in_an_otherwise_plain_ods(tmp_path, outlier):
    path = create_file(tmp_path, "ods", outlier)
    features = rb'<table:covered[^>]*>| table:(?:visibility|number-rows-spanned)="\w+"'
    replace_in_archive(path, features + rb'| calcext:value-type="error"|(?<=:p>)0+', b"")
    replace_in_archive(path, rb'<table:table-row table:number-rows-repeated="0">.*?-row>', b"")
    with ZipFile(path) as archive:
        metadata = scan_ods(archive)["Données"]
    assert max(metadata.used_rows) == outlier[0]
    assert outlier[1] in metadata.used_columns


def test_formatted_empty_cell_and_other_sheets_do_not_count(tmp_path):
    book = create_workbook([["x", "y"], [1, 2]])
    book.active["XFD1048576"].font = Font(bold=True)
    book.create_sheet("Other")["Z1048576"] = "note"
    book.save(path := tmp_path / "a.xlsx")
    assert read_table(path, sheet="Sheet").to_dict("list") == {"x": [1], "y": [2]}


def test_merged_title_and_note_are_not_data(save_rows):
    rows = [["Annual review"], ["unit", "o", "e"], ["A", 1, 2], [], [None, 3, 4], [], ["A note"]]
    with pytest.warns(ClinpredWarning, match="Left out row [17] "):
        frame = read_table(save_rows(rows, ["A1:F1", "A3:A5", "A7:C7"]))
    assert frame.to_dict("list") == {"unit": ["A", "A"], "o": [1, 3], "e": [2, 4]}


@pytest.mark.parametrize("first_range", [["A1:A2"], []])
@pytest.mark.parametrize(
    ("subheader", "expected"),
    [(["o", "e", "o", "e"], ["2023 o", "2023 e", "2024 o", "2024 e"]), (list("pqrs"),) * 2],
)
def test_header_of_two_rows(save_rows, first_range, subheader, expected):
    rows = [["unit", 2023, None, 2024], [None, *subheader], ["A", 1, 2, 3, 4]]
    path = save_rows(rows, [*first_range, "B1:C1", "D1:E1"])
    with pytest.warns(ClinpredWarning, match="Left out row 1 "):
        frame = read_table(path)
    assert frame.columns.tolist() == ["unit", *expected]
    assert frame.to_numpy().tolist() == [["A", 1, 2, 3, 4]]
    assert read_table(path, header=2).columns.tolist()[1:] == expected


def test_columns_merged_for_width_are_one_column(save_rows):
    rows = [["unit", None, "sex"], ["A", None, "F"], ["B", None, "M"]]
    frame = read_table(save_rows(rows, ["A1:B1", "A2:B2"]))
    assert frame.to_dict("list") == {"unit": ["A", "B"], "sex": ["F", "M"]}


def test_first_patient_is_not_taken_for_a_subheader(save_rows):
    rows = [["name", None, "sex"], ["Ann", "Lee", "F"], ["Bo", "Li", "M"]]
    frame = read_table(save_rows(rows, ["A1:B1"]))
    assert frame["name (column 1)"].tolist() == ["Ann", "Bo"]


def test_merged_number_is_filled_but_rejected_as_a_count(save_rows):
    rows = [["unit", "o", "e"], ["A", 1, 7], ["A", 2], ["B", "*"]]
    frame = read_table(save_rows(rows, ["C2:C3", "B4:C4"]))
    assert frame["e"].tolist() == ["7", "7", "*"]
    with pytest.raises(DataError, match="'e' has a count merged.*row 2"):
        cp.oe_from_counts(frame, observed="o", expected="e", by="unit")


@pytest.mark.parametrize("cached_value", [b"<v/>", b"<v></v>", b"", b"<v>0</v>"])
def test_formula_without_a_result_is_rejected(save_rows, cached_value):
    path = save_rows([["x", "y"], [1, "=A2*2"], ["=A2+1", "=A3*2"]])
    replace_in_archive(path, rb"<v ?/>|<v></v>", cached_value)
    with pytest.raises(DataError, match="'x' has 1 cell whose formula has no stored result"):
        read_table(path)
    assert read_table(path, missing=["#UNCALCULATED"]).isna().sum().tolist() == [1, 2]


def test_formula_results_are_read_and_a_skipped_formula_is_ignored(save_rows):
    path = save_rows([["x", "y"], [1, 2], [3, "=A3*2"]])
    assert len(read_table(path, footer=1)) == 1
    replace_in_archive(path, rb"<v ?/>|<v></v>", b"<v>6</v>")
    assert read_table(path)["y"].tolist() == [2, 6]


def test_errors_are_missing_in_text_columns_too(save_rows):
    path = save_rows([["unit", "x"], ["#N/A", 1], ["A", 2], ["#REF!", 3]])
    with pytest.warns(ClinpredWarning, match="2 cells with the spreadsheet error '#N/A', '#REF!'"):
        assert read_table(path, text=["unit"])["unit"].count() == 1
    assert read_table(path, missing=["#N/A", "#REF!"])["unit"].count() == 1


def test_text_code_beside_a_number_stays_distinct(save_rows):
    path = save_rows([["code", "x"], ["0001", 1], [1, 2], [123456789012345, 3]])
    assert read_table(path)["code"].tolist() == ["0001", "1", "123456789012345"]


def test_long_identifier_stored_as_a_number_is_reported(save_rows):
    path = save_rows([["id", "x"], ["12345678901234567", 1], [2e16, 2]])
    with pytest.warns(ClinpredWarning, match="Column A has numbers of 16 digits"):
        assert read_table(path)["id"].tolist() == ["12345678901234567", "20000000000000000"]


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("exponents", [(-12, 8), (-300, -20), (22, 300)])
def test_long_columns_of_numbers_are_exact(save_rows, decimal, exponents):
    rng = np.random.default_rng(0)
    values = [float(f"{v:.12g}") for v in rng.normal(size=99) * 10 ** rng.uniform(*exponents, 99)]
    path = save_rows([["x", "n"], *zip(values, range(99), strict=True)])
    assert read_table(path, decimal=decimal).to_dict("list") == {"x": values, "n": [*range(99)]}
