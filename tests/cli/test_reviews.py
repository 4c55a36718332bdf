"""The whole review in one command, CUSUM and drift, and analysis files."""

import inspect
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import clinpred as cp
from clinpred.cli import main
from clinpred.cli.arguments import parse_arguments
from clinpred.cli.options import group_options

RISKS = "spells.csv --outcome died --risk p"


def simulate_spells(row_count=3000):
    rng = np.random.default_rng(1)
    data = pd.DataFrame(
        {
            "spell": [f"S{row:05}" for row in range(row_count)],
            "trust": rng.choice(["01", "02", "03"], row_count),
            "dx": rng.choice(["stroke", "sepsis"], row_count),
            "day": pd.Timestamp("2025-04-01") + pd.to_timedelta(np.arange(row_count) % 183, "D"),
            "age": rng.integers(10, 95, row_count),
        }
    )
    data["p"] = expit(-4 + 0.04 * data.age)
    data["died"] = rng.binomial(1, np.minimum(data.p * np.where(data.trust == "02", 1.6, 1), 1))
    return data.assign(title="Trust " + data.trust)


SPELLS = simulate_spells()


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SPELLS.to_csv("spells.csv", index=False)


@pytest.fixture
def run_command(capsys):
    def run_command(command, status=0):
        exit_status, output = main(shlex.split(command)), capsys.readouterr()
        assert exit_status == status, output.err
        return output.out + output.err

    return run_command


def test_one_command_fits_filters_and_reviews(run_command):
    pd.concat([SPELLS, SPELLS[:5]]).to_csv("spells.csv", index=False)
    output = run_command(
        "oe spells.csv --formula died~age --fit-by dx --id spell --where 'age >= 18' --by trust "
        "--date day --year-start April --names title --highlight 02 --event-label deaths "
        "--drill-down dx --csv out.csv --save model.json --case-notes notes.csv --provider 02 "
        "--max-risk 0.1 --report paper.html --workbook paper.xlsx"
    )
    adults = SPELLS[SPELLS.age >= 18]
    model = cp.ClinicalModel("died ~ age", adults, fit_by="dx").fit()
    expected = model.oe_ratio(by="trust", date="day", year_start=4).to_frame()
    assert_allclose(pd.read_csv("out.csv").estimate, expected.estimate)
    assert "apparent" in output and "Largest excesses of 02 in 2025/26 Q2" in output
    notes = pd.read_csv("notes.csv")
    is_listed = (adults.trust == "02") & (adults.died == 1) & (model.predict(adults) <= 0.1)
    assert sorted(notes.row) == (adults.index[is_listed] + 2).tolist() != []
    page = Path("paper.html").read_text(encoding="utf-8")
    assert "Trust 02 (02)" in page and not any(spell in page for spell in notes.spell)
    assert_allclose(cp.ClinicalModel.load("model.json").predict(adults), model.predict(adults))


def test_spells_that_differ_in_an_unused_column_are_kept(run_command):
    pd.concat([SPELLS, SPELLS[:1].assign(dx="other")]).to_csv("spells.csv", index=False)
    run_command(f"oe {RISKS} --id spell --csv out.csv")
    assert pd.read_csv("out.csv").n.item() == len(SPELLS) + 1


def test_case_notes_do_not_lift_suppression(run_command):
    run_command(f"oe {RISKS} --by trust --suppress 500 --csv out.csv --case-notes notes.csv")
    assert pd.read_csv("out.csv").observed.isna().all()
    assert len(pd.read_csv("notes.csv")) == len(SPELLS.query("died == 1 and p <= 0.05"))


def test_loaded_model_keeps_its_clusters(run_command):
    run_command("fit spells.csv --formula died~age --cluster day --save model.json")
    run_command("validate spells.csv --model model.json --csv out.csv")
    expected = cp.ClinicalModel.load("model.json").validate(SPELLS).to_frame()
    assert_allclose(pd.read_csv("out.csv").lower, expected.lower)


def test_cusum_and_drift_use_a_saved_model(run_command):
    run_command("fit spells.csv --formula died~age --where 'day < 2025-06-01' --save model.json")
    model, later = cp.ClinicalModel.load("model.json"), SPELLS[SPELLS.day >= "2025-06-01"]
    run_command(
        "cusum spells.csv --model model.json --where 'day >= 2025-06-01' --order day --by trust "
        "--threshold 3 --no-reset --cases cases.csv --report cusum.html"
    )
    chart = cp.cusum(
        later.assign(p=model.predict(later)), outcome="died", risk="p", order="day", by="trust",
        threshold=3, reset=False,
    )  # fmt: skip
    assert_allclose(pd.read_csv("cases.csv").estimate, chart.to_frame().estimate, atol=1e-9)
    run_command("drift spells.csv --model model.json --date day --period month --csv out.csv")
    drift = model.monitor_drift(SPELLS, date="day", period="month")
    assert_allclose(pd.read_csv("out.csv").estimate, drift.to_frame().estimate)


@pytest.mark.parametrize(
    ("command", "functions"),
    [
        ("oe", [cp.oe_ratio, cp.oe_from_counts, cp.ClinicalModel.oe_ratio, cp.OEReview.report]),
        ("oe", [cp.ClinicalModel, cp.ClinicalModel.fit]),
        ("fit", [cp.ClinicalModel, cp.ClinicalModel.fit]),
        ("validate", [cp.validate, cp.ClinicalModel.validate]),
        ("cusum", [cp.cusum, cp.Cusum.report]),
        ("drift", [cp.ClinicalModel.monitor_drift]),
    ],
)
def test_every_python_option_has_a_flag(command, functions):
    flags = {name for names in group_options(command).values() for name in names}
    parameters = {name for function in functions for name in inspect.signature(function).parameters}
    assert parameters - flags <= {"self", "data", "path"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"oe {RISKS} --fit-by dx", "--fit-by does not apply without --formula"),
        (f"oe {RISKS} --formula died~age", "--outcome does not apply together with --formula"),
        (f"oe {RISKS} --max-risk 0.1", "--max-risk does not apply without --case-notes"),
        (f"oe {RISKS} --by day", "--date"),
        (f"oe {RISKS} --no-totals", "does not apply to a table of patients"),
        (f"oe {RISKS} --csv a.csv --case-notes a.csv", "is also the file of --csv"),
        (f"cusum {RISKS} --order day --suppress cms --cases a.csv", "lists every patient"),
    ],
)
def test_inapplicable_flags_are_rejected(run_command, command, message):
    assert message in run_command(command, status=1)


class TestAnalysisFile:
    def test_saved_command_gives_the_same_options(self, run_command):
        command = (
            f"oe {RISKS} --by trust --by dx --no-peers --level 0.9 --suppress 5 --recalibrate "
            """--where 'dx != "stroke"' --fill-blanks died=0 --csv 'é {data}.csv'"""
        )
        run_command(f"{command} --save-command review.toml")
        options = vars(parse_arguments(["run", "review.toml"]))
        assert options == vars(parse_arguments(shlex.split(command))) | {"analysis": "review.toml"}

    def test_new_file_and_flags_replace_saved_ones(self, run_command, monkeypatch):
        Path("saved").mkdir()
        run_command(f"oe {RISKS} --by dx --csv 'out_{{data}}.csv' --save-command saved/review.toml")
        monkeypatch.chdir("saved")
        SPELLS[:900].to_csv("next.csv", index=False)
        run_command("run review.toml next.csv --by trust")
        assert (
            pd.read_csv("../out_next.csv").n.tolist()
            == SPELLS[:900].groupby("trust").size().tolist()
        )
        assert pd.read_csv("../out_spells.csv").n.sum() == len(SPELLS)

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ('data = "spells.csv"', 'command = "oe"'),
            ('command = "oe"\nperiods = "month"', "Did you mean 'period'?"),
            ('command = "oe"\nlevel = "high"', "level: 'high' must be a number"),
            ('command = "oe"\nrisk = ["a", "b"]', "must be one number, or text"),
            ('command = "oe"\nrecalibrate = "no"', "must be true or false"),
            ('command = "oe"', "names no data"),
            ("command = oe", "line 1"),
        ],
    )
    def test_invalid_file_is_rejected(self, run_command, text, message):
        Path("review.toml").write_text(text)
        assert message in run_command("run review.toml", status=2)


CLEAN = SPELLS.assign(age=SPELLS.age.clip(upper=90), sex=np.resize(["F", "M", "M"], len(SPELLS)))
REVIEW = "--formula died~age+sex --fit-by dx --by trust --csv out.csv"


def compute_expected_counts(data):
    model = cp.ClinicalModel("died ~ age + sex", data, fit_by="dx").fit()
    return model.oe_ratio(by="trust").to_frame().expected


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_messy_extract_gives_the_results_of_the_clean_one(run_command, suffix):
    messy = CLEAN.assign(age=CLEAN.age.astype(str).replace("90", "90+"))
    messy.loc[::7, "sex"], messy.loc[::9, "dx"] = messy.sex.str.lower(), messy.dx.str.upper()
    messy.loc[:2, "sex"] = "U"
    getattr(messy, f"to_{suffix}")(f"messy.{suffix}", index=False)
    output = run_command(
        f"oe messy.{suffix} {REVIEW} --replace age:90+=90 --replace SEX:U= --save-command oe.toml"
    )
    assert f"'90+', read as '90': {(CLEAN.age == 90).sum()}." in output and "'f' as 'F'" in output
    assert_allclose(pd.read_csv("out.csv").expected, compute_expected_counts(CLEAN[3:]))
    assert run_command("run oe.toml") == output


@pytest.mark.parametrize("options", ["", "--where age>17"])
def test_error_for_a_capped_age_names_the_replacement(run_command, options):
    CLEAN.assign(age=CLEAN.age.astype(str).replace("90", "90+")).to_csv("messy.csv", index=False)
    assert '--replace "age:90+=90"' in run_command(f"oe messy.csv {REVIEW} {options}", 1)


@pytest.mark.parametrize(
    ("replacement", "status", "message"),
    [("90+=90", 2, "COLUMN:OLD=NEW"), ("years:90+=90", 1, "no column 'years'")],
)
def test_invalid_replacement_is_rejected(run_command, replacement, status, message):
    assert message in run_command(
        f"fit spells.csv --formula died~age --replace {replacement}", status
    )


def test_levels_take_the_spelling_of_a_saved_model(run_command):
    model = cp.ClinicalModel("died ~ age + sex", CLEAN, fit_by="dx").fit()
    model.save("model.json")
    CLEAN.assign(sex=CLEAN.sex.str.lower(), dx=CLEAN.dx.str.upper()).to_csv("new.csv", index=False)
    run_command("predict model.json new.csv --csv out.csv")
    assert_allclose(pd.read_csv("out.csv").estimate, model.predict(CLEAN))


def test_genotypes_are_not_combined(run_command):
    CLEAN.assign(gene=np.resize(["AA", "Aa", "aa"], len(CLEAN))).to_csv("genes.csv", index=False)
    assert "differ only in case" in run_command("fit genes.csv --formula died~gene", 1)


@pytest.mark.parametrize("command", ["cusum --order day --by trust", "drift --date day"])
def test_duplicate_spells_are_excluded_under_a_saved_model(run_command, command):
    cp.ClinicalModel("died ~ age", SPELLS).fit().save("model.json")
    pd.concat([SPELLS, SPELLS[:5]]).to_csv("copies.csv", index=False)
    options = "--model model.json --id spell --csv"
    output = run_command(f"{command} copies.csv {options} actual.csv")
    run_command(f"{command} spells.csv {options} expected.csv")
    assert "excluded: 5." in output and "other values" not in output
    pd.testing.assert_frame_equal(pd.read_csv("actual.csv"), pd.read_csv("expected.csv"))


@pytest.mark.parametrize("specialties", [["Medicine", "Surgery"], [100, 300]])
def test_blank_specialty_counts_towards_its_provider(specialties):
    specialty = pd.Series(np.resize(specialties, len(SPELLS)))
    data = SPELLS.assign(specialty=specialty.mask((SPELLS.index % 10 == 0) & (SPELLS.died == 1)))
    review = cp.oe_ratio(data, outcome="died", risk="p", by=["trust", "specialty"], date="day")
    totals = review.aggregate("trust").to_frame()
    assert totals.observed.tolist() == SPELLS.groupby("trust").died.sum().tolist()
    blanks = review.to_frame().xs("(blank)", level="specialty")
    assert blanks.n.sum() == data.specialty.isna().sum()
    assert "(blank)" in review.report("paper.html").read_text(encoding="utf-8")


def test_public_drill_down_states_that_it_omits_suppressed_results(run_command):
    run_command(
        "oe spells.csv --outcome died --risk p --by trust --drill-down dx --highlight 02 "
        "--suppress cms --report public.html"
    )
    assert "their excesses can be larger" in Path("public.html").read_text(encoding="utf-8")


def test_saved_footer_warns_if_the_new_file_has_none(run_command):
    Path("totals.csv").write_text(Path("spells.csv").read_text() + "Total,,,,,,1,\n")
    options = "--outcome died --risk p --by trust --footer 1 --save-command oe.toml"
    assert "Left out" not in run_command(f"oe totals.csv {options}")
    assert "Left out row 3,001" in run_command("run oe.toml spells.csv")
