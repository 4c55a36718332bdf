"""The three reports, parsed by section, table and figure."""

import os
import re
import shutil
import subprocess
import sys
from html import unescape
from pathlib import Path

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import clinpred as cp
from benchmarks.cohorts import simulate_patients
from clinpred.plots.calibration import merge_sparse_bins
from clinpred.reporting.report.analysis import study
from clinpred.reporting.report.sections import tripod
from clinpred.reporting.report.sections.discrimination import compute_coarse_roc, grade_auc

FORMULA = "y ~ age + stage + log(creatinine)"
MARKUP_NAMES = ["<script>alert(1)</script>", "=1+1", "$\\bad{$ & </svg>", "{{ 7*7 }}", "_医院"]
QUESTIONS = ["discrimination", "calibration", "precision", "validation", "population"]


class Report:
    def __init__(self, path):
        self.html = path.read_text(encoding="utf-8")
        self.sections = dict(re.findall(r'<section id="(.*?)">(.*?)</section>', self.html, re.S))

    def __getitem__(self, key):
        return strip_markup(self.sections[key])

    def get_answer(self, key):
        return strip_markup(re.search(r'<p class="answer">(.*?)</p>', self.sections[key], re.S)[1])

    def get_rows(self, key):
        rows = re.findall(r"<tr>(.*?)</tr>", self.sections[key], re.S)
        return [
            [strip_markup(c) for c in re.findall(r"<t[hd].*?>(.*?)</t[hd]>", r, re.S)] for r in rows
        ]

    def get_signal(self, topic):
        return next(row[1] for row in self.get_rows("bias") if row[0] == topic)


def strip_markup(html):
    return " ".join(unescape(re.sub(r"<svg.*?</svg>|<.*?>", " ", html, flags=re.S)).split())


def format_interval(row, digits):
    return "{1:.{0}f} ({2:.{0}f} to {3:.{0}f})".format(digits, *row.iloc[:3])


@pytest.fixture
def write_report(tmp_path):
    def write_and_parse(source, **options):
        page = Report(source.report(tmp_path / "report.html", **options))
        assert not re.search(
            r"\b(nan|inf|NaN)\b|<NA>", " ".join(map(strip_markup, page.sections.values()))
        )
        return page

    return write_and_parse


@pytest.fixture(scope="module")
def development_data():
    return simulate_patients(1000, hospitals=5)


@pytest.fixture(scope="module")
def validation_data():
    return simulate_patients(900, seed=2, prevalence=0.25, hospitals=5).eval("age = age + 6")


@pytest.fixture(scope="module")
def model(development_data):
    return cp.ClinicalModel(FORMULA, development_data).fit()


@pytest.fixture(scope="module")
def full_report(model, validation_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "model.html"
    labels = {"y": "death", "age": "Age in years", "stage": ("Stage", {"IV": "spread"})}
    return Report(model.report(path, validation={"2026": validation_data}, labels=labels))


def test_section_order(full_report):
    appendices = ["usefulness", "equation", "rows", "bias", "TRIPOD+AI", "record"]
    assert list(full_report.sections) == QUESTIONS + appendices
    assert "Prediction of “Death”" in full_report.html


def test_tables_match_validation_results(full_report, model, validation_data):
    external, internal = model.validate(validation_data).to_frame(), model.bootstrap().to_frame()
    auc = {row[0]: row[1] for row in full_report.get_rows("discrimination")}
    assert auc["2026"] == format_interval(external.loc["auc"], 3)
    assert auc["Internal validation corrected for optimism"] == format_interval(
        internal.loc["auc"], 3
    )
    assert auc["Development apparent"] == format_interval(model.validate().to_frame().loc["auc"], 3)
    assert full_report.get_rows("calibration")[3][1] == format_interval(external.loc["oe_ratio"], 2)
    assert strip_markup(model.equation.text()) in full_report["equation"]
    assert full_report.get_rows("rows")[2] == [
        "2026",
        "900",
        "0",
        "900",
        str(validation_data.y.sum()),
    ]


def test_precision_is_the_mean_interval_by_quintile(full_report, model):
    top = model.predict_ci().nlargest(200, "estimate").mean()
    expected = [f"{top.estimate:.1%}", f"{top.lower:.1%} to {top.upper:.1%}"]
    assert full_report.get_rows("precision")[5][1:3] == expected


def test_usefulness_counts_patients_at_a_threshold(write_report, model, validation_data):
    page = write_report(model, validation=validation_data, internal=False, thresholds=[0.25])
    treated = model.predict(validation_data) >= 0.25
    benefit = (treated * (validation_data.y - (1 - validation_data.y) / 3)).mean()
    (row,) = page.get_rows("usefulness")[1:]
    assert row[:3] == [
        "25% or more",
        f"{treated.mean():.1%}",
        f"{treated[validation_data.y == 1].mean():.1%}",
    ]
    assert row[3].startswith(f"{100 * benefit:.1f} (")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_no_verdict_where_the_model_treats_everyone(write_report, development_data, seed):
    model = cp.ClinicalModel("y ~ sex", development_data).fit()
    page = write_report(
        model, internal=model.bootstrap(20, seed=seed), thresholds=[0.01, 0.02, 0.05]
    )
    assert "does not beat treating all" in page.get_answer("usefulness")
    assert "clearly" not in page.get_answer("usefulness")


def test_shifted_predictor_is_named(full_report):
    assert "differ from the development patients in Age in years" in full_report.get_answer(
        "population"
    )
    assert "Stage: spread" in full_report["population"]


def test_every_tripod_item_is_listed_once(full_report):
    items = [item for topic in tripod.ITEMS.values() for item in topic]
    covered = [row[0].split()[0] for row in full_report.get_rows("TRIPOD+AI")[1:]]
    uncovered = re.findall(r"(\d+[a-g]?)\xa0", full_report.sections["TRIPOD+AI"])
    assert len(items) == 52
    assert sorted(covered + uncovered) == sorted(items)
    assert {"20c", "22", "23a"} <= set(covered)
    assert {"17", "23b", "24"} <= set(uncovered)


@pytest.mark.parametrize(
    ("auc", "qualifier"),
    [(0.599, "not"), (0.6, "possibly"), (0.7504, "possibly"), (0.751, "clearly")],
)
def test_auc_grade_boundaries(auc, qualifier):
    assert grade_auc(auc) == f"{qualifier} useful"


@pytest.mark.parametrize(
    ("rows", "distort", "expected", "unexpected"),
    [
        (40_000, lambda r: r, "close to right on average", "too"),
        (200, lambda r: r, "inconclusive", "close to right"),
        (4000, lambda r: r / 2, "too low on average", "close to right on"),
        (4000, lambda r: r**2 / (r**2 + (1 - r) ** 2), "too extreme", "moderate"),
        (4000, lambda r: 1 - r, "run the wrong way", "close to right"),
    ],
)
def test_calibration_answer_matches_simulated_miscalibration(
    write_report, rows, distort, expected, unexpected
):
    data = simulate_patients(rows)
    data["risk"] = distort(data.true_risk)
    answer = write_report(cp.validate(data, outcome="y", risk="risk")).get_answer("calibration")
    assert expected in answer
    assert unexpected not in answer


def test_training_rows_are_reported_as_apparent(
    write_report, model, development_data, validation_data
):
    updated = model.recalibrate(validation_data)
    cohorts = {
        "fitted": development_data[::-1],
        "updated": updated.validate(validation_data),
        "subset": validation_data[:300],
    }
    page = write_report(updated, validation=cohorts, internal=False)
    assert [row[0] for row in page.get_rows("discrimination")[1:]] == [
        f"{k} apparent" for k in cohorts
    ]
    assert "no validation, internal or external" in page.get_answer("validation")
    assert page.get_answer("calibration").startswith("Not known for new patients")
    assert page.get_signal("External validation") == "Concern"


def test_repeated_covariate_patterns_are_not_overlap(write_report):
    counts = pd.DataFrame({"x": np.repeat(range(50), 2), "y": [0, 1] * 50})
    counts["w"] = np.where(counts.y, 2 + counts.x // 5, 20)
    model = cp.ClinicalModel("y ~ x", counts, weights="w", weight_type="frequency").fit()
    page = write_report(model, validation=counts[:80].assign(w=counts.w + 1), internal=False)
    assert "1 cohort given as new" in page.get_answer("validation")


@pytest.mark.parametrize("covariance", [None, [[0.04, 0], [0, 1e-6]]])
def test_published_model_reports_unknown_sections(write_report, validation_data, covariance):
    model = cp.ClinicalModel.from_coefficients(
        "y ~ age", {"Intercept": -4.5, "age": 0.05}, covariance=covariance
    )
    unvalidated, validated = write_report(model), write_report(model, validation=validation_data)
    assert all(unvalidated.get_answer(key).startswith("Not known") for key in QUESTIONS[:3])
    assert unvalidated.get_signal("Sample size") == "Not known"
    assert "the AUC is" in validated.get_answer("discrimination")
    assert ("without the covariance" in validated.get_answer("precision")) == (covariance is None)


def test_loaded_model_reports_development_summary(write_report, model, tmp_path):
    page = write_report(cp.ClinicalModel.load(model.save(tmp_path / "model.json")))
    assert "fitted to 1,000 patients" in page.get_answer("population")
    assert "median or commonest value" in page.get_answer("precision")
    assert page.get_rows("rows")[1][:4] == ["Development", "1,000", "0", "1,000"]


@pytest.mark.parametrize(
    ("update", "reason"),
    [
        (lambda m, d: m.recalibrate(d, method="slope"), "Only the last update was repeated"),
        (lambda m, d: m.recalibrate(d, method="closed_test"), "the closed test"),
        (lambda m, d: m.recalibrate(prevalence=0.05), "stated prevalence"),
    ],
)
def test_updated_model_reports_scope_of_resampling(
    write_report, model, validation_data, update, reason
):
    assert reason in write_report(update(model, validation_data))["validation"]


def test_cox_model_requires_and_uses_horizon(write_report, development_data, validation_data):
    model = cp.ClinicalModel("Surv(time, status) ~ age + stage", development_data).fit()
    with pytest.raises(cp.ClinpredError, match="horizon="):
        write_report(model)
    validation = model.validate(validation_data, horizon=5)
    internal = model.bootstrap(20, horizon=5)
    page = write_report(model, validation=validation, internal=internal, labels={5: "five years"})
    assert page.get_rows("discrimination")[3][2] == format_interval(
        validation.to_frame().loc["harrell_c"], 3
    )
    assert "S0(5) =" in page["equation"] and "time 5: five years" in page["equation"]


HORIZONS = [1, 3, 5]


@pytest.fixture(scope="module")
def cox_model(development_data):
    return cp.ClinicalModel("Surv(time, status) ~ age + stage", development_data).fit()


def test_each_horizon_matches_its_single_horizon_report(write_report, cox_model, validation_data):
    options = {"validation": {"2026": validation_data}, "thresholds": [0.1, 0.2]}
    internal = cox_model.bootstrap(10, horizon=HORIZONS)
    page = write_report(cox_model, horizon=[5, 1, 3], internal=internal, **options)
    assert "status by time 1, 3 and 5" in page.html
    for horizon in HORIZONS:
        single = write_report(cox_model, horizon=horizon, internal=internal, **options)
        suffix = f" by time {horizon}"
        for key in ("discrimination", "calibration", "precision", "validation"):
            expected = [row for row in single.get_rows(key) if row not in page.get_rows(key)]
            rows = [row for row in page.get_rows(key) if suffix in row[0]]
            assert expected and expected == [[r[0].replace(suffix, ""), *r[1:]] for r in rows]
        assert all(row in page.get_rows("usefulness") for row in single.get_rows("usefulness"))
        assert re.search(r"S0\(\d\) = [\d.]+", single["equation"])[0] in page["equation"]
        assert (
            page.get_rows("rows")[2][4 + HORIZONS.index(horizon)] == single.get_rows("rows")[2][4]
        )
        assert single["record"] == page["record"]
    for text in ("The AUC is the chance", "A threshold is the risk", "lp = ", "stage: IV"):
        assert page.html.count(text) == 1
    assert page.get_answer("validation").endswith("1 cohort given as new, with 900 patients.")
    assert "under 100 events or non-events in “2026” by time 1" in page["bias"]


def test_validation_report_at_several_horizons(write_report, cox_model, validation_data):
    validations = cox_model.validate(validation_data, horizon=[5, 1], by="sex")
    page = write_report(validations)
    assert [row[:2] for row in page.get_rows("discrimination")[1:]] == [
        [f"All patients by time {time}", format_interval(validations[time].table.loc["auc"], 3)]
        for time in (1, 5)
    ]
    assert [row[0] for row in page.get_rows("groups")].count("female") == 2


def test_horizon_with_only_events_has_unknown_usefulness(write_report, cox_model, validation_data):
    data = validation_data.query("status == 1").eval("time = time.clip(0, 5)", engine="python")
    page = write_report(cox_model, validation=data, horizon=[1, 5], internal=False)
    assert "by time 1, acting on the model" in page.get_answer("usefulness")
    assert "Not known by time 5." in page.get_answer("usefulness")


def test_loaded_model_reports_baseline_at_each_horizon(write_report, cox_model, tmp_path):
    loaded = cp.ClinicalModel.load(cox_model.save(tmp_path / "model.json"))
    page = write_report(loaded, horizon=[1, 5], labels={1: "one year", 5: "five years"})
    assert "status within one year and five years" in page.html
    for horizon in (1, 5):
        assert (
            re.search(r"S0.* = .*", loaded.equation.text(horizon).partition("where")[2])[0]
            in page["equation"]
        )


def test_invalid_horizons_raise(write_report, cox_model, model, validation_data):
    for options, message in [
        ({"horizon": []}, "one or more distinct"),
        ({"horizon": [1, 1]}, "one or more distinct"),
        ({"horizon": [1, 5], "labels": {5: "five years"}}, "horizon=1"),
        (
            {"horizon": [1, 5], "validation": cox_model.validate(validation_data, horizon=5)},
            "result has horizon=5",
        ),
    ]:
        with pytest.raises(cp.ClinpredError, match=message):
            write_report(cox_model, internal=False, **options)
    with pytest.raises(cp.ClinpredError, match="horizon= does not apply"):
        write_report(model, horizon=[1, 5])


@pytest.mark.parametrize(
    ("outcome", "options", "header", "transform"),
    [
        ("died", {"link": "probit"}, "Effect", np.positive),
        ("died", {"link": "log"}, "Risk ratio", np.exp),
        ("los", {"family": "gamma", "link": "log"}, "Ratio of means", np.exp),
        ("los", {"family": "negative_binomial"}, "Rate ratio", np.exp),
    ],
)
def test_effect_column_and_signals_follow_family(write_report, outcome, options, header, transform):
    model = cp.ClinicalModel(f"{outcome} ~ age80", cp.datasets.load("medpar"), **options).fit()
    page = write_report(model, internal=False)
    titles, _, row = page.get_rows("equation")
    assert titles[3] == header
    assert row[3].startswith(f"{transform(model.params['age80']):.2f} (")
    assert page.get_signal("Sample size") == "Not known"
    assert "Poisson" not in page.html


def test_grouped_outcome_matches_individual_rows(write_report):
    stays = cp.datasets.load("medpar").eval("alive = 1 - died")
    counts = stays.groupby(["type", "age80"], as_index=False)[["died", "alive"]].sum()
    grouped, individual = (
        write_report(cp.ClinicalModel(f"{outcome} ~ age80 + C(type)", data).fit(), internal=False)
        for outcome, data in (("cbind(died, alive)", counts), ("died", stays))
    )
    for key in ("discrimination", "equation"):
        assert grouped.get_rows(key) == individual.get_rows(key)
    assert grouped.get_rows("rows")[1] == ["Development", "6", "0", "6", "1,495", "513"]


def test_advice_on_python_calls_is_omitted(write_report, validation_data):
    data = validation_data.assign(risk=validation_data.risk.mask(validation_data.index < 3, 0))
    validation = cp.validate(data, outcome="y", risk="risk")
    assert any("classify()" in note for note in validation.notes)
    assert "classify()" not in write_report(validation).html


@pytest.mark.parametrize(("family", "measure"), [("poisson", "deviance R²"), ("gaussian", "R²")])
def test_other_outcomes_have_no_auc_or_net_benefit(write_report, family, measure):
    stays = cp.datasets.load("medpar")
    model = cp.ClinicalModel("los ~ hmo + C(type)", stays[::2], family=family).fit()
    page = write_report(model, validation=stays[1::2], internal=False)
    assert f"the {measure} is" in page.get_answer("discrimination")
    assert page.get_answer("usefulness").startswith("Not assessed")
    # A Poisson interval would call a chance difference between two halves miscalibration.
    assert re.search(
        "not clearly too high or too low|close to right", page.get_answer("calibration")
    )
    with pytest.raises(cp.ClinpredError, match="thresholds= does not apply"):
        write_report(model, thresholds=[0.1])


def test_biased_study_raises_every_signal(write_report, development_data, validation_data):
    data = development_data[:130].assign(sbp=development_data.sbp.mask(development_data.index < 15))
    with pytest.warns(cp.ClinpredWarning):
        model = cp.ClinicalModel(f"{FORMULA} + sbp + sex", data).fit(select="backward", n_boot=20)
    page = write_report(
        model,
        validation={
            "few": validation_data[:8],
            "well": validation_data[validation_data.y == 0][:40],
        },
    )
    assert {row[1] for row in page.get_rows("bias")[1:]} == {"Concern"}
    assert "missing values of sbp (15 rows)" in page["rows"]
    assert "the outcome does not vary" in page.get_answer("discrimination")


def test_a_large_sample_is_cross_validated(write_report, model, monkeypatch):
    monkeypatch.setattr(study, "MAX_BOOTSTRAP_ROWS", 999)
    assert "10-fold cross-validation" in write_report(model).get_answer("validation")


def test_invalid_options_raise_and_write_no_file(
    model, development_data, validation_data, tmp_path
):
    other = cp.ClinicalModel("y ~ age", development_data).fit()
    for options, message in [
        ({"validation": other.validate(validation_data)}, "this model's predictions"),
        ({"internal": other.bootstrap(5)}, "this model's predictions"),
        ({"validation": model.validate(validation_data, level=0.9)}, "level=0.9"),
        ({"validation": {"2026": validation_data.drop(columns="age")}}, "'2026'.*'age'"),
        ({"internal": validation_data}, "internal= takes"),
        ({"labels": {"aeg": "Age"}}, "'aeg'"),
        ({"thresholds": [10]}, "thresholds"),
        ({"title": 3}, "title"),
    ]:
        with pytest.raises(cp.ClinpredError, match=message):
            model.report(tmp_path / "report.html", **options)
    assert not list(tmp_path.iterdir())


def test_roc_steps_bins_and_rows_have_at_least_10_patients(write_report, development_data):
    data = development_data[:150].assign(hospital=["singleton", *["rest"] * 149])
    validation = cp.validate(data, outcome="y", risk="risk", by="hospital")
    roc = compute_coarse_roc(validation.overall)
    steps = roc.specificity.diff() * (1 - data.y).sum() - roc.sensitivity.diff() * data.y.sum()
    assert steps.dropna().round().min() >= 10
    bars = np.histogram(data.risk, merge_sparse_bins(data.risk.to_numpy(), 0, 1) / 60)[0]
    assert bars[bars > 0].min() >= 10
    page = write_report(validation)
    assert [row[0] for row in page.get_rows("groups")[1:]] == ["rest"]
    assert "singleton" not in page.html


def test_page_size_is_independent_of_row_count(write_report):
    small, large = (
        len(write_report(cp.validate(simulate_patients(rows), outcome="y", risk="risk")).html)
        for rows in (1000, 100_000)
    )
    assert large < 1.3 * small < 150_000


def test_hash_depends_only_on_values(write_report, validation_data):
    model = cp.ClinicalModel.from_coefficients("y ~ sbp", {"Intercept": 0, "sbp": -0.01})
    same = (
        validation_data.astype({"sbp": "Int64", "y": bool})
        .assign(name="x")
        .set_axis(validation_data.index + 5)
    )
    cohorts = {
        "a": validation_data,
        "b": same,
        "c": validation_data.assign(sbp=validation_data.sbp + (validation_data.index == 7)),
    }
    a, b, c = re.findall(r"[0-9a-f]{64}", write_report(model, validation=cohorts)["record"])
    assert a == b != c


def test_output_is_reproducible_across_processes_and_settings(tmp_path):
    script = (
        "import clinpred as cp\n"
        "stays = cp.datasets.load('medpar')\n"
        "model = cp.ClinicalModel('died ~ los + age80 + C(type)', stays[::2]).fit()\n"
        "model.report(f'{name}1.html', validation=model.validate(stays[1::2], by='hmo'))\n"
        "model.oe_ratio(stays, by=['type', 'hmo']).report(f'{name}2.html')\n"
    )
    with mpl.rc_context({"font.size": 30, "text.usetex": True, "svg.hashsalt": "mine"}):
        exec(script, {"name": tmp_path / "a"})
        assert (mpl.rcParams["font.size"], plt.get_fignums()) == (30, [])
    settings = os.environ | {"PYTHONHASHSEED": "7", "MPLBACKEND": "tkagg", "DISPLAY": ""}
    command = [sys.executable, "-c", f"name = {str(tmp_path / 'b')!r}\n{script}"]
    subprocess.run(command, env=settings, check=True, cwd=Path(__file__).parents[2])
    for k in "12":
        assert (tmp_path / f"a{k}.html").read_bytes() == (tmp_path / f"b{k}.html").read_bytes()


def build_count_review(observed, expected, **options):
    table = pd.DataFrame({"site": list("ABCDEFG"), "o": observed, "e": expected})
    return cp.oe_from_counts(table, observed="o", expected="e", by="site", **options)


def test_review_section_order_and_findings(write_report):
    review = build_count_review([90, 50, 48, 20, 52, 49, 51], [50.0] * 7)
    page = write_report(review, title="Deaths")
    order = ["findings", "funnel", "trend", "table", "methods", "flags", "record"]
    assert list(page.sections) == order
    assert "1 is flagged for more events than expected (A), and 1 for fewer (D)" in page["findings"]
    first = [
        "A",
        "▲ High",
        format_interval(review.to_frame()[["estimate", "lower", "upper"]].loc["A"], 2),
    ]
    assert page.get_rows("table")[1][:5] == [*first, "90", "50"]
    assert review.methods in page["methods"]


@pytest.mark.parametrize("rule", ["cms", "nhs"])
def test_hidden_counts_change_neither_hash_nor_figure(write_report, rule):
    one, two = (
        write_report(
            build_count_review(
                [*hidden, 90, 50, 48, 52], [1.0, 6.0, 6.0, *[50.0] * 4], suppress=rule
            )
        )
        for hidden in ([7, 2, 4], [2, 6, 5])
    )
    for key in ("funnel", "table", "trend", "methods", "record"):
        assert one.sections[key] == two.sections[key]
    assert one.get_answer("findings") == two.get_answer("findings")
    assert one.get_rows("table")[1][:4] == ["A", "Suppressed", "–", "–"]


def test_rounded_funnel_does_not_disclose_exact_counts(write_report):
    exact = np.array([21.0, 29, 41, 52, 61, 69, 81])
    page = write_report(build_count_review([20, 30, 40, 50, 60, 70, 80], exact, suppress="nhs"))
    marker_positions = re.findall(
        r'<use [^>]*? x="([\d.]+)"[^>]*?fill: #9d9d9d', page.sections["funnel"]
    )
    spacings = np.diff(np.array(marker_positions[:7], float))
    assert len(spacings) == 6
    np.testing.assert_allclose(spacings, spacings[0], rtol=1e-4)


def test_fully_suppressed_review_has_no_figure(write_report):
    page = write_report(build_count_review([1] * 7, [1.0] * 7, suppress="cms"))
    assert page.get_answer("findings").startswith("No result can be shown")
    assert "<svg" not in page.html


def test_review_table_is_limited_to_1000_rows(write_report):
    table = pd.DataFrame({"site": range(3000), "e": np.linspace(20, 90, 3000)})
    table["o"] = table.e.round().mask(table.site == 0, 60)
    page = write_report(cp.oe_from_counts(table, observed="o", expected="e", by="site"))
    assert len(page.get_rows("table")) == 1002  # with the header and the total
    assert page.get_rows("table")[1][:2] == ["0", "▲ High"]
    assert len(page.html) < 400_000


def test_browser_escapes_names_and_fits_narrow_viewport(model, validation_data, tmp_path):
    api, executable = pytest.importorskip("playwright.sync_api"), shutil.which("chromium")
    if executable is None:
        pytest.skip("Chromium is not installed")
    data = validation_data.assign(
        site=np.resize(MARKUP_NAMES, len(validation_data)), period=validation_data.index % 2
    )
    cohort = {MARKUP_NAMES[0]: model.validate(data, by="site")}
    paths = [
        model.report(tmp_path / "a.html", validation=cohort, internal=False, title=MARKUP_NAMES[0]),
        model.oe_ratio(data, by=["site", "period"]).report(
            tmp_path / "b.html", title=MARKUP_NAMES[0]
        ),
    ]
    with api.sync_playwright() as driver:
        browser, requests = driver.chromium.launch(executable_path=executable), []
        page = browser.new_page(viewport={"width": 360, "height": 700})
        page.on("request", lambda request: requests.append(request.url))
        for path in paths:
            page.goto(path.as_uri())
            assert page.title() == MARKUP_NAMES[0]
            assert page.locator("script, link, iframe, img").count() == 0
            assert page.locator("meta[content^=\"default-src 'none'\"]").count() == 1
            for tag in ("tbody th", "svg text" if path == paths[0] else ".panel p"):
                text = " ".join(page.locator(tag).all_text_contents())
                assert all(name in text for name in MARKUP_NAMES)
            ids = page.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
            assert len(ids) == len(set(ids))
            assert page.evaluate("document.documentElement.scrollWidth") <= 360
        browser.close()
    assert requests == [path.as_uri() for path in paths]
