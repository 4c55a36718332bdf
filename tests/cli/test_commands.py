import inspect
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clinpred as cp
from clinpred.cli import main
from clinpred.cli.formatting import format_message
from clinpred.cli.options import READ_OPTIONS
from clinpred.messages import Alternatives, Option

FORMULA = "died ~ age80 + factor(type) + log(los)"
STAYS = cp.datasets.load("medpar")
MODEL = cp.ClinicalModel(FORMULA, STAYS).fit()
STAYS = STAYS.assign(p=MODEL.predict(STAYS))
RISKS = "stays.csv --outcome died --risk p"
COUNTS = "--observed o --expected e --by site"
TABLE = "site,o,e\nSüd,4,5.5\n007,12,6.25\n"
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STAYS.to_csv("stays.csv", index=False)
    MODEL.save("model.json")


def snapshot_files():
    return {path: path.read_bytes() if path.is_file() else None for path in Path().rglob("*")}


@pytest.fixture
def run_command(capsys):
    """Run a command that must succeed. Its last arguments may hold spaces."""

    def run_command(command, *extra_arguments):
        status = main([*command.split(), *extra_arguments])
        output = capsys.readouterr()
        assert status == 0, output.err
        return output

    return run_command


@pytest.fixture
def run_failing_command(capsys):
    """Run a command that must fail with one line, and change no file."""

    def run_failing_command(command, *extra_arguments, status=(1, 2)):
        before = snapshot_files()
        assert main([*command.split(), *extra_arguments]) in status
        output = capsys.readouterr()
        assert (output.out, output.err.count("\n"), snapshot_files()) == ("", 1, before)
        assert output.err.startswith("error: ")
        return output.err

    return run_failing_command


def read_output(**options):
    return pd.read_csv("out.csv", keep_default_na=False, na_values="", **options)


def assert_written(frame):
    limits = ["estimate", "lower", "upper"]
    assert_allclose(read_output()[limits], frame[limits], atol=1e-9)


def test_fit_saves_the_librarys_model(run_command):
    output = run_command(
        "fit stays.csv --method firth --level 0.9 --save new.json --csv out.csv --formula", FORMULA
    )
    firth = cp.ClinicalModel(FORMULA, STAYS).fit("firth")
    assert_allclose(cp.ClinicalModel.load("new.json").params, firth.params)
    assert_written(firth.summary(level=0.9).to_frame())
    assert "odds ratio" in output.out


def test_predict_keeps_rows_and_codes(run_command):
    Path("new.csv").write_text("Ward 4\nid,age80,type,los\n1.10,1,2,5\n\n007,0,,3\n")
    run_command("predict model.json new.csv --keep id --csv out.csv")
    table = read_output(dtype={"id": str})
    assert table[["row", "id"]].to_numpy().tolist() == [[3, "1.10"], [5, "007"]]
    assert_allclose(table.estimate, [*MODEL.predict({"age80": 1, "type": 2, "los": 5}), np.nan])


def test_predict_output_can_be_validated(run_command):
    output = run_command("predict model.json stays.csv --keep died --csv risks.csv")
    assert "first 20 of 1,495 rows" in output.out
    run_command("validate risks.csv --outcome died --risk estimate --csv out.csv")
    assert_written(MODEL.validate().to_frame())


def test_a_published_model_predicts_without_intervals(run_command, run_failing_command):
    cp.ClinicalModel.from_coefficients("died ~ hmo", {"Intercept": 0, "hmo": 0}).save("old.json")
    assert "no intervals" in run_command("predict old.json stays.csv --csv out.csv").err
    assert (read_output().estimate == 0.5).all()
    assert "--level does not apply" in run_failing_command("predict old.json stays.csv --level 0.9")


def test_validate_by_a_predictor(run_command):
    run_command("validate stays.csv --model model.json --by type --csv out.csv")
    assert_written(MODEL.validate(STAYS, by="type").to_frame())


def test_time_to_event(run_command, run_failing_command):
    patients, formula = cp.datasets.load("gbsg"), "Surv(rfstime, status) ~ nodes"
    patients.to_csv("women.csv", index=False)
    run_command("fit women.csv --save cox.json --horizons 1000 --formula", formula)
    assert "Pass --horizon," in run_failing_command("predict cox.json women.csv")
    run_command("validate women.csv --model cox.json --horizon 1000 --csv out.csv")
    assert_written(cp.ClinicalModel(formula, patients).fit().validate(horizon=1000).to_frame())


@pytest.mark.parametrize("source", [RISKS, "stays.csv --model model.json"])
def test_oe_from_patients(run_command, source):
    run_command(f"oe {source} --by provnum --interval exact --csv out.csv")
    assert_written(MODEL.oe_ratio(by="provnum", interval="exact").to_frame())
    assert read_output(dtype=str).provnum[0] == "030001"


def test_suppression_applies_to_the_csv(run_command):
    run_command(f"oe {RISKS} --by provnum --suppress cms --csv out.csv")
    assert not read_output().observed.between(1, 10).any()


@pytest.mark.parametrize(
    "periods", [["9", "10", "11"], ["30/11/2023", "31/01/2024", "01/02/2024"], ["1.1", "1.10", "2"]]
)
def test_groups_keep_their_spelling_and_their_order(run_command, periods):
    rows = [f"A,{periods[i]},{i},2\n" for i in (2, 0, 1)]
    Path("t.csv").write_text("site,period,o,e\n" + "".join(rows))
    run_command(f"oe t.csv {COUNTS} --by period --csv out.csv")
    assert read_output(dtype=str).period.tolist() == periods
    assert read_output().estimate.tolist() == [0, 0.5, 1]


def test_provider_named_like_a_missing_marker_warns(run_command):
    Path("t.csv").write_text(TABLE + "NA,3,3\n")
    assert "--missing NA" in run_command(f"oe t.csv {COUNTS}").err
    assert "NA" not in run_command(f"oe t.csv {COUNTS} --missing NA").out
    assert run_command(f"oe t.csv {COUNTS} --text site").err == ""


def test_every_provider_is_printed(run_command):
    Path("t.csv").write_text("site,o,e\n" + "".join(f"H{i}x,5,5\n" for i in range(150)))
    output = run_command(f"oe t.csv {COUNTS}").out
    assert all(f"H{i}x" in output for i in range(150))


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (TABLE.encode("cp1252"), "--encoding cp1252"),
        (TABLE.replace(",", "\t").encode("utf-16"), "--encoding utf-16"),
    ],
)
def test_suggested_flag_resolves_the_error(run_command, run_failing_command, content, remedy):
    Path("clean.csv").write_text(TABLE, encoding="utf-8")
    Path("t.csv").write_bytes(content)
    assert remedy in run_failing_command(f"oe t.csv {COUNTS}")
    assert run_command(f"oe t.csv {COUNTS} {remedy}") == run_command(f"oe clean.csv {COUNTS}")


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        (f"{TABLE}Total,16,11.75\n", "--footer 0"),
        (TABLE.replace("e\n", "e\n,count,count\n"), "--header 1"),
    ],
)
def test_a_row_of_totals_or_units_is_skipped_with_a_warning(run_command, content, flag):
    Path("clean.csv").write_text(TABLE, encoding="utf-8")
    Path("t.csv").write_text(content, encoding="utf-8")
    output = run_command(f"oe t.csv {COUNTS}")
    assert output.out == run_command(f"oe clean.csv {COUNTS}").out
    assert flag in output.err


def test_a_workbook_gives_the_same_review(run_command):
    STAYS[:200].to_excel("few.xlsx", index=False)
    STAYS[:200].to_csv("few.csv", index=False)
    options = "--outcome died --risk p --by provnum"
    assert run_command(f"oe few.xlsx {options}") == run_command(f"oe few.csv {options}")


def test_unused_invalid_column_is_ignored(run_command, run_failing_command):
    STAYS.assign(day="01/02/2024").to_csv("dated.csv", index=False)
    for command in (
        "validate {} --outcome died --risk p",
        "oe {} --model model.json --by provnum",
        "predict model.json {}",
        "fit {} --formula died~los",
    ):
        assert run_command(command.format("dated.csv")) == run_command(command.format("stays.csv"))
    assert "--dates" in run_failing_command("fit dated.csv --formula died~.")
    assert "Did you mean 'died'" in run_failing_command(
        "validate stays.csv --outcome dies --risk p"
    )


def test_unused_column_determines_the_decimal_separator(run_command):
    Path("counts.csv").write_text("site;o;e;share\nA;1200;1.234;0,5\n")
    run_command(f"oe counts.csv {COUNTS} --csv out.csv")
    assert read_output()["expected"].tolist() == [1234]


def test_every_reading_option_has_a_flag():
    options = set(inspect.signature(cp.read_table).parameters) - {"path", "numbered"}
    assert set(READ_OPTIONS.split()) == options


def test_errors_use_the_file_row_number(run_failing_command):
    Path("t.csv").write_text("Title of it\n\nage80,type,los\n1,2,5\n\n1,2,0\n")
    assert "row 6" in run_failing_command("predict model.json t.csv")


def test_warnings_are_one_line_each(run_command):
    Path("t.csv").write_text(f"Deaths by site\n{TABLE}C,*,3\n", encoding="utf-8")
    lines = run_command(f"oe t.csv {COUNTS}").err.splitlines()
    assert [line[:9] for line in lines] == ["warning: "] * 2
    assert lines[0].endswith("set --header.")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (t"as in {Option('event', 'dead')}.", "as in --event dead."),
        (t"Set {Option('footer', 1)}, or {Option('footer', 0)}.", "Set --footer 1, or --footer 0."),
        (t"Set {Option('missing', ['NA', '*'])} if", 'Set --missing NA --missing "*" if'),
        (t"Pass {Option('weight_type')}.", "Pass --weight-type."),
        (t"Pass {Option('recalibrate', True)}.", "Pass --recalibrate."),
        (t"Use {Option('event', None)}.", "Use no --event."),
        (t"Use {Alternatives('fit()', t'{Option("method", "firth")}')}", "Use --method firth"),
        (t"Pass {Option('other', 2)}.", "Pass other=2."),
        (t"Column {'event=1'} holds footer=2.", "Column event=1 holds footer=2."),
    ],
)
def test_options_become_flags(message, expected):
    names = {"event", "footer", "missing", "weight_type", "recalibrate", "method"}
    assert format_message(message, names) == expected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required"),
        ("fit stays.csv", "--formula"),
        ("oe stays.csv --risk p", "--formula, or --model, or --observed and --expected, or"),
        ("oe absent.csv --model model.json", "no file 'absent.csv'"),
        ("predict stays.csv model.json", "stays.csv"),
        (f"oe {RISKS} --by hospital", "no column 'hospital'"),
        (f"oe {RISKS} --risk los", "--risk is given twice"),
        (f"oe {RISKS} --over", "does not take --over"),
        (f"oe {RISKS} --level 95", "--level 95"),
        (f"oe {RISKS} --model model.json", "--outcome does not apply"),
        (f"oe {RISKS} --n los", "--n does not apply"),
        (f"oe {RISKS} --observed died --expected p", "--outcome does not apply"),
        ("oe stays.csv --observed died --expected p --horizon 0", "--horizon does not apply"),
        (f"oe {RISKS} --title Deaths", "--title does not apply without --report"),
        (f"oe {RISKS} --sheet one", "--sheet does not apply"),
        (f"validate {RISKS} --risk hmo", "requires one --horizon for each"),
        (f"validate {RISKS} --seed 0", "--seed does not apply"),
        (f"validate {RISKS} --impute 5", "--impute does not apply"),
        (f"validate {RISKS} --by hmo --by white", "--by is given twice"),
        ("validate stays.csv --outcome type --risk p", "--family poisson"),
        ("fit stays.csv --formula died~provnum", "values, or write C(provnum)"),
        ("fit stays.csv --formula died~hmo --seed 2", "--seed does not apply"),
        ("fit stays.csv --formula died~hmo --horizon 2", "--horizon does not apply"),
        ("fit stays.csv --formula died~hmo --penalty 2", "--penalty does not apply"),
        (
            "fit stays.csv --formula died~hmo --save m.json --csv no/t.csv",
            "directory does not exist",
        ),
        (f"oe {RISKS} --csv out.xlsx", "must end in .csv"),
        ("fit stays.csv --formula died~hmo --report a.html --calculator ./a.html", "of --report"),
    ],
)
def test_invalid_arguments_print_one_error(run_failing_command, command, message):
    assert message in run_failing_command(command)


@pytest.mark.parametrize("name", ["stays.csv", "sub/../stays.csv", "soft.csv", "hard.csv", "m.csv"])
def test_input_is_never_overwritten(run_failing_command, name):
    Path("sub").mkdir()
    Path("soft.csv").symlink_to("stays.csv")
    Path("hard.csv").hardlink_to("stays.csv")
    Path("m.csv").symlink_to("model.json")
    assert "is also an input" in run_failing_command(f"predict model.json stays.csv --csv {name}")


@pytest.mark.parametrize(
    ("exception", "status"),
    [(KeyboardInterrupt, 130), (MemoryError, 1), (ZeroDivisionError, 1), (cp.DataError, 1)],
)
def test_nothing_is_written_if_the_last_file_fails(
    run_failing_command, monkeypatch, exception, status
):
    def save(self, path):
        path.write_text("half")
        raise exception

    Path("out.csv").write_text("as it was")
    monkeypatch.setattr(cp.ClinicalModel, "save", save)
    run_failing_command(
        "fit stays.csv --formula died~hmo --csv out.csv --save new.json", status=[status]
    )


def test_names_stay_text_in_every_output(run_command):
    Path("t.csv").write_text("site,o,e\n=1+1,30,5\n<script>x,31,5\n\x1b[2J,3,3\n")
    output = run_command(f"oe t.csv {COUNTS} --csv out.csv --report out.html")
    assert "\x1b" not in output.out
    assert "'=1+1" in read_output().site.tolist()
    page = Path("out.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;x" in page
    assert "<script>x" not in page


def test_pages_are_those_of_the_library(run_command):
    run_command(
        "fit stays.csv --title Wards --report r.html --calculator c.html --formula", FORMULA
    )
    run_command(f"validate {RISKS} --title Wards --report v.html")
    assert Path("c.html").read_bytes() == MODEL.calculator("own.html", title="Wards").read_bytes()
    for name in ("r.html", "v.html"):
        assert "Wards" in Path(name).read_text(encoding="utf-8")


def run_python(*argv, **streams):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *argv], env=environment, text=True, **streams)


def test_help_loads_no_scientific_library():
    process = run_python("-X", "importtime", "-m", "clinpred", "oe", "--help", capture_output=True)
    assert (process.returncode, "--observed" in process.stdout) == (0, True)
    assert "numpy" not in process.stderr


@pytest.mark.parametrize("command", ["validate", "oe"])
def test_a_column_of_risks_needs_no_slow_library(command):
    argv = ("-X", "importtime", "-m", "clinpred", command, *RISKS.split())
    process = run_python(*argv, capture_output=True)
    slow = ("statsmodels", "sklearn", "scipy.stats", "scipy.optimize", "matplotlib", "jinja2")
    assert (process.returncode, [name for name in slow if f" {name}\n" in process.stderr]) == (
        0,
        [],
    )


def test_broken_pipe_is_silent_and_the_file_is_complete():
    reader, writer = os.pipe()
    os.close(reader)
    argv = ("-m", "clinpred", "predict", "model.json", "stays.csv", "--csv", "out.csv")
    process = run_python(*argv, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (process.returncode, process.stderr, len(read_output())) == (141, "", len(STAYS))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("died ~ age80 + hmo", {"link": "probit"}),
        ("los ~ age80 + hmo", {"family": "gamma", "link": "log"}),
        ("los ~ age80 + hmo", {"family": "negative_binomial"}),
        ("cbind(died, los) ~ age80", {}),
    ],
)
def test_family_and_link_are_fitted_and_saved(run_command, formula, options):
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    run_command(f"fit stays.csv {flags} --save new.json --formula", formula)
    run_command("predict new.json stays.csv --csv out.csv")
    assert_written(cp.ClinicalModel(formula, STAYS, **options).fit().predict_ci(STAYS))


class TestRepeatedHorizon:
    FLAGS = "--horizon 365 --horizon 1000"
    FORMULA = "Surv(rfstime, status) ~ nodes"

    @pytest.fixture
    def model(self, working_directory):
        data = cp.datasets.load("gbsg")
        model = cp.ClinicalModel(self.FORMULA, data).fit()
        model.save("cox.json", horizons=[365, 1000])
        risks = {f"p{time}": model.predict(data, horizon=time) for time in (365, 1000)}
        data.assign(**risks).to_csv("gbsg.csv", index=False)
        return model

    def test_predict_writes_a_row_per_horizon_and_patient(self, run_command, model):
        run_command(f"predict cox.json gbsg.csv {self.FLAGS} --keep nodes --csv out.csv")
        data = cp.datasets.load("gbsg")
        assert_written(pd.concat(model.predict_ci(data, horizon=time) for time in (365, 1000)))
        table = read_output()
        assert list(table)[:4] == ["horizon", "row", "nodes", "estimate"]
        assert table.horizon.tolist() == [365] * len(data) + [1000] * len(data)
        assert table.nodes.tolist() == 2 * data.nodes.tolist()

    def test_predict_without_intervals(self, run_command):
        cp.ClinicalModel.from_coefficients(
            self.FORMULA, {"nodes": np.log(2)}, centre={"nodes": 0},
            baseline_survival={365: 0.9, 1000: 0.5},
        ).save("cox.json")  # fmt: skip
        Path("new.csv").write_text("row,nodes\n7,0\n8,1\n")
        run_command(f"predict cox.json new.csv {self.FLAGS} --csv out.csv")
        expected = [[365, 2, 0.1], [365, 3, 0.19], [1000, 2, 0.5], [1000, 3, 0.75]]
        assert_allclose(read_output()[["horizon", "row", "estimate"]], expected)

    @pytest.mark.parametrize(
        "source", ["--model cox.json", "--outcome Surv(rfstime,status) --risk p365 --risk p1000"]
    )
    def test_validate(self, run_command, model, source):
        run_command(f"validate gbsg.csv {source} {self.FLAGS} --csv out.csv")
        assert_written(model.validate(horizon=[365, 1000]).to_frame())

    def test_fit_passes_both_to_the_pages(self, run_command, model):
        pages = "--report r.html --calculator c.html"
        run_command(f"fit gbsg.csv {self.FLAGS} {pages} --formula", self.FORMULA)
        expected = model.calculator("expected.html", horizon=[365.0, 1000.0])
        assert Path("c.html").read_bytes() == expected.read_bytes()
        report = Path("r.html").read_text(encoding="utf-8")
        assert "by time 365" in report
        assert "by time 1000" in report

    def test_oe_takes_one(self, run_failing_command):
        assert "--horizon is given twice" in run_failing_command(f"oe {RISKS} {self.FLAGS}")
