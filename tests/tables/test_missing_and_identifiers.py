import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from clinpred.errors import ClinpredWarning, DataError
from clinpred.tables import read_table, write_csv
from clinpred.tables.reading import TableFile

LONG_ID = 2**53 + 1


@pytest.fixture
def save_text(tmp_path):
    def save_text(content):
        (tmp_path / "a.csv").write_text(content)
        return tmp_path / "a.csv"

    return save_text


@pytest.mark.parametrize("literal", ["NA", "NULL", "NaN"])
@pytest.mark.parametrize("title", ["", "Title\n\n"])
def test_only_an_unquoted_null_literal_is_missing(save_text, literal, title):
    content = f'{title}"scan","x"\n"{literal}",1\n\n{literal},2\n"fixed",NA\n{literal},"NA"\n'
    with pytest.warns(ClinpredWarning, match=f"'scan' has 2 cells with '{literal}', read as miss"):
        frame = read_table(save_text(content), header=3 if title else None)
    assert frame["scan"].fillna("").tolist() == [literal, "", "fixed", ""]
    np.testing.assert_array_equal(frame["x"], [1, 2, np.nan, np.nan])


def test_written_na_label_is_read_back(tmp_path):
    frame = pd.DataFrame({"unit": ["NA", None, "RA"], "x": [1, 2, 3]})
    pd.testing.assert_frame_equal(read_table(write_csv(frame, tmp_path / "a.csv")), frame)


def test_label_columns_keep_their_spelling_but_not_bare_na(save_text):
    with pytest.warns(ClinpredWarning, match="1 cell with 'NA'"):
        frame = TableFile(save_text("unit,x\n1.10,1\nNA,2\n1.1,3\n")).read(labels=["unit"])
    assert frame["unit"].fillna("").tolist() == ["1.10", "", "1.1"]


def test_sas_period_among_labels_is_reported(save_text):
    with pytest.warns(ClinpredWarning, match=r"holds '\.', kept as text"):
        read_table(save_text("unit,x\nA,1\n.,2\n"))


def test_spreadsheet_errors_in_csv_are_counted(save_text):
    with pytest.warns(ClinpredWarning, match="'x' has 2 cells with the spreadsheet error"):
        frame = read_table(save_text("unit,x\nA,#DIV/0!\nB,0.5\n#3,#N/A\n"))
    np.testing.assert_array_equal(frame["x"], [np.nan, 0.5, np.nan])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("u,e\nA,*\nB,895.5\nC,NA\n", ["*", "895.5", ""]),
        ("u;e\nA;*\nB;1.234,5\nC;2\n", ["*", "1234.5", "2"]),
        ("u;e;r\nA;1.234;0,5\nB;*;0,1\n", ["1234", "*"]),
        ("u,e\nA,*\nB,*\n", ["*", "*"]),
        ("u,e\nA,*\nB,007\n", ["*", "007"]),
    ],
)
def test_suppression_marks_stay_among_normalised_numbers(save_text, content, expected):
    assert read_table(save_text(content))["e"].fillna("").tolist() == expected


def test_suppression_mark_does_not_hide_an_ambiguous_number(save_text):
    with pytest.raises(DataError, match="'1.234'.*decimal="):
        read_table(save_text("u;e\nA;*\nB;1.234\n"))


def test_inner_subtotal_is_reported_but_a_category_is_not(save_text):
    with pytest.warns(ClinpredWarning, match=r"may be a subtotal. Set skip=\[3, 5\]"):
        read_table(save_text("unit,n\nA,1\nSubtotal,1\nB,2\nSubtotal,2\nC,3\n"))
    assert len(read_table(save_text("hip,n\nPartial,1\nTotal,1\nTotal,2\nPartial,3\n"))) == 4


@pytest.mark.parametrize(
    "codes", [("0001", "1"), (str(LONG_ID), "1"), (str(-LONG_ID), "1"), ("-" + "9" * 25, "1")]
)
def test_csv_codes_are_exact_beside_a_blank(save_text, codes):
    frame = read_table(save_text(f"id,x\n{codes[0]},1\n,2\n{codes[1]},3\n"))
    assert tuple(frame["id"].dropna()) == codes


@pytest.mark.parametrize(
    ("value", "arrow_type"),
    [(LONG_ID, pa.int64()), (-LONG_ID, pa.int64()), (2**64 - 1, pa.uint64())],
)
def test_parquet_identifier_is_exact_beside_a_null(tmp_path, value, arrow_type):
    table = pa.table({"id": pa.array([value, None, 7], arrow_type), "age": [50, None, 60]})
    parquet.write_table(table, path := tmp_path / "a.parquet")
    frame = read_table(path)
    assert frame["id"].dropna().tolist() == [value, 7]
    assert frame["age"].dtype == np.float64
    assert read_table(path, text=["id"])["id"].dropna().tolist() == [str(value), "7"]


def test_missing_option_is_exact(tmp_path):
    frame = pd.DataFrame({"id": [LONG_ID, -99, LONG_ID - 1], "x": np.float32([1, -99.9, 2])})
    frame.to_parquet(path := tmp_path / "a.parquet")
    frame = read_table(path, missing=["-99", "-99.9"]).dropna(how="all")
    assert frame.to_dict("list") == {"id": [LONG_ID, LONG_ID - 1], "x": [1, 2]}
    assert read_table(path, missing=[str(LONG_ID), "0.5"])["id"].count() == 2


def test_stata_column_is_categorical_only_if_every_value_has_a_label(tmp_path):
    frame = pd.DataFrame({"age": [50, 99, 61, np.nan], "sex": [1, 2, 1, np.nan]})
    labels = {"age": {99: "99 or more"}, "sex": {1: "M", 2: "F", 9: "Unused"}}
    frame.to_stata(path := tmp_path / "a.dta", write_index=False, value_labels=labels)
    with pytest.warns(ClinpredWarning, match="'age' is read as numbers.*99 = 99 or more"):
        result = read_table(path)
    np.testing.assert_array_equal(result["age"], frame["age"])
    assert result["sex"].dropna().tolist() == ["M", "F", "M"]
    for missing in ("99", "99 or more"):
        assert read_table(path, missing=[missing])["age"].dropna().tolist() == [50, 61]


def test_stata_extended_missing_value_is_missing(tmp_path):
    frame = pd.DataFrame({"x": np.int8([11, 77, 12])})
    labels = {"x": {2_147_483_622: "Refused"}}  # the key of .a
    frame.to_stata(path := tmp_path / "a.dta", write_index=False, value_labels=labels)
    path.write_bytes(path.read_bytes().replace(bytes([11, 77, 12]), bytes([11, 102, 12])))
    np.testing.assert_array_equal(read_table(path)["x"], [11, np.nan, 12])
