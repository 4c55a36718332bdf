"""The row filter ``where=``."""

import pandas as pd
import pytest

import clinpred as cp
from clinpred.formula.row_filter import filter_rows

SPELLS = pd.DataFrame(
    {
        "Age (years)": [17, 40, 65, 80],
        "score": [1, None, 3, None],
        "Main Specialty": ["Cardiology", "CARDIOLOGY ", "Main Specialty", "Urology"],
        "Admission Date": pd.to_datetime(
            ["2024-03-30 08:00", "2024-03-31 23:30", "2024-04-01 00:00", "2024-10-10 12:00"]
        ),
        "discharged": ["31/03/2024", "02/04/2024", "09/04/2024", "11/10/2024"],
        "year": ["2019", "2017-2019", "2019", "007"],
        "elective": [True, False, False, True],
    }
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("`Age (years)` >= 18 & !elective", [1, 2]),
        ("18 <= Age (years) < 80", [1, 2]),
        ("Main Specialty == 'Cardiology'", [0, 1]),
        ("Main Specialty %in% c('Urology', 'Main Specialty')", [2, 3]),
        ("Admission Date <= '2024-03-31'", [0, 1]),
        ("Admission Date == 2024-10-10", [3]),
        ("Admission Date > as.Date('31 March 2024')", [2, 3]),
        ("Admission Date < '2024-03-31 12:00'", [0]),
        ("discharged >= '2024-04-02' and discharged < '2024-05-01'", [1, 2]),
        ("year == 2019", [0, 2]),
        ("year %in% c(7, '2017-2019')", [1, 3]),
        ("Age (years) == '65'", [2]),
        ("is.na(score) | score > 2", [1, 2, 3]),
        ("!is.na(score) & !is.na(Admission Date)", [0, 2]),
        ("score > 2 | Age (years) > 18", [1, 2, 3]),
    ],
)
def test_condition_selects_rows(where, rows):
    result = filter_rows(SPELLS, where)
    assert result.rows.tolist() == result.frame.index.tolist() == rows
    assert f"selected {len(rows)} of 4 rows and excluded {4 - len(rows)}" in result.notes[0]


def test_undefined_conditions_are_excluded_and_counted():
    with pytest.warns(cp.ClinpredWarning, match="excluded 2 of them for missing values"):
        assert filter_rows(SPELLS, "!(score > 2)").rows.tolist() == [0]


def test_misspelled_label_is_reported():
    with pytest.warns(cp.ClinpredWarning, match="no value 'Urolgy'"):
        filter_rows(SPELLS, "Main Specialty != 'Urolgy'")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("Main Specialty == 'Urolgy'", "selects none of the 4 rows.*no value 'Urolgy'"),
        ("Main Specialty = 'Urology'", "'=' in place of '=='"),
        ("Admission Date > '01/02/2024'", "not an unambiguous date"),
        ("Admission Date > 2024", "not an unambiguous date"),
        ("score", "not true or false"),
        ("scor > 1", "Did you mean 'score'"),
        ("score >", "where= is invalid"),
        ("score > 1) + I(elective", "not a condition"),
    ],
)
def test_invalid_condition_is_rejected(where, message):
    with pytest.raises(cp.ClinpredError, match=message):
        filter_rows(SPELLS, where)
