import csv
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from pandas.testing import assert_frame_equal

from clinpred.errors import ClinpredError, ClinpredWarning
from clinpred.tables import grid, read_table, write_csv

CLEAN = """hospital,name,day,risk,died
0012,Hôpital Nord,2024-01-05,0.125,0
0012,St Mary's,2024-02-17,0.31,1
0450,Süd,2024-03-09,,0
1200,None,2023-11-23,0.5,1
"""
EXPECTED = pd.DataFrame(
    {
        "hospital": ["0012", "0012", "0450", "1200"],
        "name": ["Hôpital Nord", "St Mary's", "Süd", "None"],
        "day": pd.to_datetime(["2024-01-05", "2024-02-17", "2024-03-09", "2023-11-23"]).as_unit(
            "us"
        ),
        "risk": [0.125, 0.31, np.nan, 0.5],
        "died": [0, 1, 0, 1],
    }
)
row_count = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="cases.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return read_content


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN, {}),
        (CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , "), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", "\n\n,,,,\n  \n"), {}),
        (CLEAN.replace(",,", ",NA,"), {}),
        (CLEAN.replace("ü", "u\u0308").replace(" ", "\u00a0"), {}),
        (CLEAN.replace(",,", ",*,"), {"missing": "*"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
        ("Title\n\n" + CLEAN + "Total,,,0.9,2\n", {"header": 3, "footer": 1}),
        (CLEAN.replace("died\n", "died\n,,,%,0/1\n"), {"skip": [2]}),
    ],
)
def test_variants_give_the_clean_table(read_content, content, options):
    assert_frame_equal(read_content(content, **options), EXPECTED)


@pytest.mark.parametrize(
    ("content", "expected_warnings"),
    [
        ("Deaths, by hospital\n\n" + CLEAN, "row 1 .'Deaths, by hospital'., above the header"),
        ("Report,,,,\nExported,2024,,,\n" + CLEAN, "row 2 .'Exported, 2024'"),
        (CLEAN + ",,,,\n© The Registry,,,,\n", "row 7 .'© The Registry'., below the table"),
        (CLEAN + "Source: the registry\nProvisional\n", "row 6 .*row 7"),
    ],
)
def test_titles_and_footers_are_reported(read_content, content, expected_warnings):
    with pytest.warns(ClinpredWarning, match=expected_warnings):
        assert_frame_equal(read_content(content), EXPECTED)


def test_a_sparse_last_row_is_never_dropped(read_content):
    assert len(read_content("hospital,died\nA,1\nB,0\nC,\n")) == 3
    with pytest.warns(ClinpredWarning, match="Kept row 4"):
        assert len(read_content("hospital,died\nA,1\nB,0\nSt Mary,\n")) == 3
    with pytest.warns(ClinpredWarning, match="Kept row 5"):
        assert len(read_content("hospital,died\nA,1\nB,0\n\nA,\n")) == 3
    with pytest.warns(ClinpredWarning, match="England.*note or a total"):
        assert len(read_content("unit,n,died\nA,10,1\nB,20,2\nC,30,3\nEngland,60,6\n")) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "Line 2 is not utf-8.*encoding='cp1252'"),
        (CLEAN.encode("utf-16"), "encoding='utf-16'"),
        ("a,b\n1,2\n".encode("utf-16-le"), "NUL"),
        ("", "empty"),
        ("a,b\n", "no data"),
        ("1,2\n3,4\n", "header="),
        ("a,,c\n1,2,3\n", "Column 2 has values but no name"),
        (CLEAN + "Total,,,0.9,7\n", "footer=1"),
        (CLEAN + "1200,Gene", "row 6 .* has 2"),
        (CLEAN.replace("Süd", "Süd, Ost"), "row 4 .* has 6"),
        (CLEAN.replace("died\n", "died\n,,,estimated,flag\n"), r"skip=\[2\]"),
        ('n,note\n1,a\n2,"b\n3,c\n4,d\n', "quotation mark"),
        ("weight, kg;height\n70,5;180\n80,5;170\n", "separator="),
        ("a;cost\nx;1.234\ny;12\n", "'1.234'.*decimal="),
        ('a,cost\nx,"1,234"\ny,12\n', "'1,234'.*decimal="),
        ('a,codes\nx,"1,2"\ny,3\n', r"text=\['codes'\]"),
        ("a,day\nx,01/02/2024\ny,03/04/2024\n", "dates= to 'dmy' or 'mdy'"),
        ("a,day\nx,21/02/24\n", "dates= to 'dmy' or 'ymd'"),
    ],
)
def test_ambiguous_files_raise_with_the_remedy(read_content, content, message):
    with pytest.raises(ClinpredError, match=f"Cannot read 'cases.csv'.*{message}"):
        read_content(content)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234", "12"], {"decimal": ","}, [1234, 12]),
        (["1.234", "12"], {"decimal": "."}, [1.234, 12]),
        (["1.234,5", "−2"], {}, [1234.5, -2]),
        (["1,234.5", "1e-3"], {}, [1234.5, 0.001]),
        (["1\u00a0234", "5"], {}, [1234, 5]),
        (["0,125", "0,250"], {}, [0.125, 0.25]),
        (["038.9", "410.1"], {}, ["038.9", "410.1"]),
        (["0x1F", "12"], {}, ["0x1F", "12"]),
        (["12345678901234567", "1"], {}, ["12345678901234567", "1"]),
        (["12", "*"], {}, ["12", "*"]),
        (["1.10", "NA"], {"text": "x"}, ["1.10", "NA"]),
        (["TRUE", "FALSE"], {}, [True, False]),
        (["2013-2015", "2016"], {}, ["2013-2015", "2016"]),
    ],
)
def test_column_types_are_inferred(read_content, cells, options, expected):
    content = "id;x\n" + "".join(f"a;{cell}\n" for cell in cells)
    assert read_content(content, **options)["x"].tolist() == expected


def test_other_columns_determine_the_decimal_mark(read_content):
    assert read_content("risk;cost\n0,5;1.234\n")["cost"][0] == 1234
    assert read_content("risk;cost\n0.5;1.234\n")["cost"][0] == 1.234
    assert read_content("id,cost\na,1.234\n")["cost"][0] == 1.234


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("%d/%m/%Y", {}),
        ("%m/%d/%Y", {}),
        ("%d.%m.%Y %H:%M", {}),
        ("%Y/%m/%d", {}),
        ("%d %b %Y", {}),
        ("%d-%b-%y", {}),
        ("%d%b%Y", {}),
        ("%d%b%Y:%H:%M:%S", {}),
        ("%B %d, %Y", {}),
        ("%m/%d/%Y %I:%M %p", {}),
        ("%Y-%m-%dT%H:%M:%SZ", {}),
        ("%d/%m/%y", {"dates": "dmy"}),
    ],
)
def test_dates_sort_as_dates(read_content, layout, options):
    days = pd.to_datetime(["2024-02-01 15:30", "2023-12-25 09:05", "2024-10-03 00:00"])
    actual = read_content("id;day\n" + "".join(f"a;{day:{layout}}\n" for day in days), **options)[
        "day"
    ]
    assert actual.tolist() == list(days if "%M" in layout else days.normalize())


def test_invalid_date_warns(read_content):
    with pytest.warns(ClinpredWarning, match="'31/02/2024' does not fit"):
        assert read_content("id,day\na,25/01/2024\nb,31/02/2024\n")["day"][0] == "25/01/2024"


def test_a_provider_called_na_is_kept_on_request(read_content):
    content = "unit,died\nRA,1\nNA,0\nNone,1\n"
    with pytest.warns(ClinpredWarning, match=r"1 cell with 'NA', read as missing.*text=\['unit'\]"):
        assert read_content(content)["unit"].isna().tolist() == [False, True, False]
    assert read_content(content, text=["unit"])["unit"].tolist() == ["RA", "NA", "None"]
    assert read_content(content, missing=["NA"])["unit"].isna().tolist() == [False, True, False]


def test_long_file_equals_pandas_and_infers_types_from_all_rows(read_content):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.arange(30_000).astype(str), "x": rng.normal(size=30_000)})
    data.loc[29_000, "id"] = "007"
    with pytest.warns(ClinpredWarning, match="row 30,003"):
        assert_frame_equal(
            read_content(data.to_csv(index=False) + "\nThe end\n"), data, check_exact=True
        )


@pytest.mark.parametrize(
    ("late_value", "expected"),
    [("1.234,5", 1234.5), (" 2,5 ", 2.5), ("1e-04", 1e-4), ("NA", np.nan), ("−1", -1)],
)
def test_a_late_number_among_decimal_commas(read_content, late_value, expected):
    column = read_content("id;x\n" + "a;0,5\n" * 3000 + f"a;{late_value}\n")["x"]
    np.testing.assert_array_equal(column, [0.5] * 3000 + [expected])


@pytest.mark.parametrize("late_value", ["inf", "007", "0x1", "1,2,3", "2.5"])
def test_late_text_among_decimal_commas(read_content, late_value):
    assert read_content("id;x\n" + "a;0,5\n" * 3000 + f"a;{late_value}\n")["x"].tolist()[-2:] == [
        "0,5",
        late_value,
    ]


def test_rows_can_keep_their_numbers_in_the_file(read_content):
    assert read_content("Title\na,b\n1,2\n\n3,4\n", header=2, numbered=True).index.tolist() == [
        3,
        5,
    ]


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_workbook_equals_the_clean_table(tmp_path):
    book = Workbook()
    for row in [["Review"], [], list(EXPECTED)]:
        book.active.append(row)
    for hospital, name, day, risk, died in EXPECTED.itertuples(index=False):
        book.active.append([hospital, name, day.date(), None if np.isnan(risk) else risk, died])
    book.create_sheet("Empty")
    book.save(path := tmp_path / "cases.XLSX")
    with pytest.warns(ClinpredWarning, match="row 1 .'Review'"):
        assert_frame_equal(read_table(path), EXPECTED)
    book.copy_worksheet(book.active).title = "2023"
    book.save(path)
    with pytest.raises(ClinpredError, match="'Sheet', '2023'.*sheet="):
        read_table(path)
    assert_frame_equal(read_table(path, sheet="Sheet", header=3, decimal=","), EXPECTED)


def test_stata_and_parquet(tmp_path):
    EXPECTED.to_stata(tmp_path / "a.dta", write_index=False, version=118)
    EXPECTED.set_index("hospital").to_parquet(tmp_path / "a.parquet")
    for path in tmp_path.iterdir():
        assert_frame_equal(read_table(path), EXPECTED, check_dtype=False)
        changed = read_table(path, text="died", missing=["None", "0.5"])
        assert changed["died"].tolist() == ["0", "1", "0", "1"]
        assert changed.loc[3, ["name", "risk"]].isna().all()


def test_sas_transport_file_keeps_last_rows_that_hold_blank_text():
    actual = read_table(Path(__file__).parents[1] / "fixtures/cases.xpt")
    expected = EXPECTED.drop(columns="day").assign(note=["Moved to another ward", None, None, None])
    assert_frame_equal(actual, expected, check_dtype=False, check_exact=True)


def test_workbook_distinguishes_booleans_from_numbers(tmp_path):
    data = pd.DataFrame({"died": [1, 0], "smokes": [True, False], "id": [12345678901234, 1]})
    data.to_excel(tmp_path / "a.xlsx", index=False)
    assert_frame_equal(read_table(tmp_path / "a.xlsx"), data)


@pytest.mark.parametrize("kind", ["xlsx", "xls", "dta", "sas7bdat", "xpt", "parquet", "sav"])
def test_wrong_file_format_raises(read_content, kind):
    with pytest.raises(ClinpredError, match=f"Cannot read 'a.{kind}'"):
        read_content(CLEAN, f"a.{kind}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sheet": "A"}, "sheet= does not apply"),
        ({"name": "a.parquet", "header": 2}, "header= does not apply"),
        ({"name": "a.xlsx", "separator": ";"}, "separator= does not apply"),
        ({"separator": "tab"}, "one character"),
        ({"encoding": "ansi-x"}, "not known"),
        ({"header": 0}, "from 1"),
        ({"skip": [99]}, "no row 99"),
        ({"text": ["hospitl"]}, "Did you mean 'hospital'"),
    ],
)
def test_options_are_applied_or_rejected(read_content, options, message):
    with pytest.raises(ClinpredError, match=message):
        read_content(CLEAN, **options)


def test_absent_and_oversized_files(tmp_path):
    with pytest.raises(ClinpredError, match="no file"):
        read_table(tmp_path / "big.csv")
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(grid.MAX_BYTES + 1)
    with pytest.raises(ClinpredError, match="the limit is 2,000,000,000"):
        read_table(tmp_path / "big.csv")


@row_count
@given(st.lists(st.sampled_from([*',;\t\n\n" .-', "a", "b c", "0", "12", "NA", "1/2/2024"])))
def test_any_text_gives_a_table_or_a_data_error(read_content, fragments):
    with warnings.catch_warnings(action="ignore", category=ClinpredWarning):
        try:
            assert len(read_content("a,b\n" + "".join(fragments))) > 0
        except ClinpredError as error:
            assert "with no password" not in str(error)


@row_count
@given(
    st.lists(st.tuples(st.sampled_from(["A", "B c", 'x"y', "p,q", "007"]), st.floats()), min_size=1)
)
def test_written_tables_round_trip(tmp_path, rows):
    data = pd.DataFrame(rows, columns=["unit", "x"]).assign(n=1)
    reloaded = read_table(write_csv(data, tmp_path / "a.csv"))
    assert_frame_equal(reloaded, data, check_dtype=False, check_exact=True)


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    data = pd.DataFrame(
        {"=x": [-1.5, np.nan, 2], "mixed": ["@A1", -3, None], "kind": pd.Categorical(["+a"] * 3)},
        index=pd.Index(["=1+1", "-2+3", "Süd"], name="unit"),
    )
    path = write_csv(data, tmp_path / "a.csv")
    assert list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines())) == [
        ["unit", "'=x", "mixed", "kind"],
        ["'=1+1", "-1.5", "'@A1", "'+a"],
        ["'-2+3", "", "-3", "'+a"],
        ["Süd", "2", "", "'+a"],
    ]
    assert_frame_equal(read_table(write_csv(EXPECTED, path)), EXPECTED)
    with pytest.raises(ClinpredError, match="Cannot write"):
        write_csv(data, tmp_path / "absent/a.csv")
    assert list(tmp_path.iterdir()) == [path]


def test_codes_that_look_like_exponents_stay_distinct(read_content):
    assert read_content("ward,y\n1E1,1\n10,0\n2E1,1\n").ward.tolist() == ["1E1", "10", "2E1"]
    assert read_content("count,y\n1e+05,1\n10,0\n").iloc[:, 0].tolist() == [100_000, 10]


def test_first_data_row_is_validated_like_the_others(read_content):
    assert read_content("name,x\nA,<0.5\nB,1\nC,2\n").x.tolist() == ["<0.5", "1", "2"]
    assert read_content("name,x\nA,n/k\nB,1\nC,2\n", missing="n/k").x.count() == 2
    with pytest.raises(ClinpredError, match=r"looks like totals. Set skip=\[2\]"):
        read_content("name,x\nTotal,9\nB,1\nC,2\n")


def test_workbook_numbers_do_not_disambiguate_a_comma_in_text(tmp_path):
    path = tmp_path / "book.xlsx"
    pd.DataFrame({"name": list("ABC"), "x": [1.5, "1,250", 0.9]}).to_excel(path, index=False)
    with pytest.raises(ClinpredError, match="'1,250'.*decimal="):
        read_table(path)
    assert read_table(path, decimal=",").x.tolist() == [1.5, 1.25, 0.9]
    assert read_table(path, decimal=".").x.tolist() == [1.5, 1250, 0.9]
