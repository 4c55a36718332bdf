"""Fitting, predicting, validating and updating, on GUSTO-I and on simulated patients."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import patsy

import clinpred as cp
from benchmarks.cohorts import (
    FORMULA,
    GUSTO_FORMULA,
    HORIZON,
    PREDICTORS,
    SURVIVAL_FORMULA,
    load_gusto,
    simulate_patients,
)
from benchmarks.harness import IsolatedPeer, Job, RPeer
from benchmarks.splines import build_rcs_basis
from clinpred import ClinicalModel

SMALL = (300, 40_000)
HUGE = (300, 40_000, 1_000_000, 10_000_000)
LINEAR = "age + sex + stage + creatinine + sbp + diabetes"
OUTCOME = "Surv(time, status)"
TRAINED = f"fit <- glm(y ~ {LINEAR}, binomial, d)"


def prepare_fit(formula, build_input=simulate_patients, family=None, **options):
    def prepare(rows):
        data = build_input(rows)
        return lambda: ClinicalModel(formula, data, family=family).fit(**options)

    return prepare


def prepare_statsmodels_fit(formula, build_input=simulate_patients):
    def prepare(rows):
        import statsmodels.api as sm
        import statsmodels.formula.api as smf

        data, text = build_input(rows), formula.replace("log(", "np.log(")
        environment = patsy.EvalEnvironment([{"np": np, "rcs": build_rcs_basis}])
        return lambda: smf.glm(
            text, data, family=sm.families.Binomial(), eval_env=environment
        ).fit()

    return prepare


def build_glum_peer(formula, build_input=simulate_patients, rows=None):
    options = f"family='binomial', alpha=0, formula={formula!r}, drop_first=True"
    code = f"GeneralizedLinearRegressor({options}).fit(d, context={{'rcs': rcs}})"
    setup = "from glum import GeneralizedLinearRegressor\n"
    setup += "from benchmarks.splines import build_rcs_basis as rcs"
    return IsolatedPeer(code, build_input, setup, rows)


def prepare_on_model(run_job, formula=FORMULA, build_input=simulate_patients, **options):
    """Return ``call(model, data)``, with the model fitted beforehand."""

    def prepare(rows):
        data = build_input(rows)
        model = ClinicalModel(formula, data).fit(**options)
        return lambda: run_job(model, data)

    return prepare


def prepare_on_validation(run_job, **options):
    def prepare(rows):
        validation = cp.validate(
            simulate_patients(rows), **{"outcome": "y", "risk": "risk"} | options
        )
        return lambda: run_job(validation)

    return prepare


def prepare_on_data(run_job, build_input=simulate_patients):
    def prepare(rows):
        data = build_input(rows)
        return lambda: run_job(data)

    return prepare


def render_plot(axes):
    """Render a plot, as saving it would."""
    import matplotlib.pyplot as plt

    figure = np.ravel(axes)[0].figure
    figure.canvas.draw()
    plt.close(figure)


def prepare_one_patient(rows):
    data = simulate_patients(rows)
    model, patient = ClinicalModel(f"y ~ {LINEAR}", data).fit(), data[:1]
    return lambda: model.predict_ci(patient)


def prepare_statsmodels_intervals(patients):
    def prepare(rows):
        fit, data = (
            prepare_statsmodels_fit(f"y ~ {LINEAR}")(min(rows, 40_000))(),
            simulate_patients(rows)[:patients],
        )
        return lambda: fit.get_prediction(data).summary_frame()

    return prepare


def prepare_import(statement):
    return lambda rows: lambda: subprocess.run([sys.executable, "-c", statement], check=True)


def save_and_load(model, data):
    with tempfile.TemporaryDirectory() as directory:
        return ClinicalModel.load(model.save(Path(directory) / "model.json"))


def simulate_wide(rows):
    x = np.random.default_rng(1).normal(size=(rows, 149))
    return pd.DataFrame(x).add_prefix("x").assign(y=simulate_patients(rows).y)


def simulate_many_levels(rows):
    site = np.random.default_rng(1).integers(200, size=rows)
    return simulate_patients(rows).assign(site=pd.Index([f"S{k}" for k in range(200)]).take(site))


def simulate_incomplete(rows):
    data = simulate_patients(rows)
    return data.assign(
        sbp=data.sbp.mask(data.index % 5 == 0), stage=data.stage.mask(data.index % 7 == 0)
    )


def simulate_with_dtype(dtype):
    def build_input(rows):
        data = simulate_patients(rows)
        if dtype == "arrow":
            return data.convert_dtypes(dtype_backend="pyarrow")
        return data.astype({"sex": object, "stage": object})

    return build_input


def simulate_tied(rows):
    return simulate_patients(rows).assign(time=lambda d: np.ceil(d.time))


def simulate_timed_risks(rows):
    return simulate_patients(rows)[["time", "status", "true_risk_horizon"]]


def build_shape_job(name, formula, build_input, rows=(40_000, 1_000_000)):
    peers = {"glum": build_glum_peer(formula, build_input)}
    return Job(f"fit, {name}", prepare_fit(formula, build_input), rows, peers)


def simulate_stays(rows):
    data, rng = simulate_patients(rows), np.random.default_rng(1)
    return data.assign(stay=rng.poisson(rng.gamma(2, 1 + 5 * data.true_risk)))


def build_family_job(name, outcome, family, link, r_call):
    formula = f"{outcome} ~ {LINEAR}"

    def prepare(rows):
        data = simulate_stays(rows)
        return lambda: ClinicalModel(formula, data, family=family, link=link).fit()

    peer = RPeer(r_call.format(formula), simulate_stays, rows=(40_000,))
    return Job(f"fit, {name}", prepare, (40_000, 1_000_000), {r_call.partition("(")[0]: peer})


WIDE = "y ~ " + " + ".join(f"x{k}" for k in range(149))
MATRIX = f"x <- model.matrix(~ {LINEAR}, d)[, -1]"
JOBS = [
    Job(
        "fit, GUSTO-I",
        prepare_fit(GUSTO_FORMULA, load_gusto),
        (2_188, 40_830, 1_000_000),
        {
            "smf.glm": prepare_statsmodels_fit(GUSTO_FORMULA, load_gusto),
            "glum": build_glum_peer(GUSTO_FORMULA, load_gusto),
            "rms::lrm": RPeer(
                f"lrm({GUSTO_FORMULA}, d)", load_gusto, ["rms"], rows=(2_188, 40_830)
            ),
        },
        {"smf.glm": 10},
        targets_from=1_000_000,
    ),
    Job(
        "fit",
        prepare_fit(FORMULA),
        HUGE,
        {
            "glum": build_glum_peer(FORMULA, rows=(300, 40_000, 1_000_000)),
            "glm": RPeer(f"glm({FORMULA}, binomial, d)", simulate_patients, ["rms"], rows=SMALL),
        },
    ),
    build_shape_job("150 coefficients", WIDE, simulate_wide, (40_000, 400_000)),
    build_shape_job(
        "a 200-level factor", "y ~ age + site", simulate_many_levels, (40_000, 400_000)
    ),
    build_shape_job(
        "two large factors",
        "y ~ rcs(age, 4) + site + hospital",
        simulate_many_levels,
        (40_000, 400_000),
    ),
    build_shape_job("0.3% events", FORMULA, lambda rows: simulate_patients(rows, prevalence=0.003)),
    build_shape_job("text as objects", FORMULA, simulate_with_dtype("object")),
    Job(
        "fit, Arrow columns",
        prepare_fit(FORMULA, simulate_with_dtype("arrow")),
        (40_000, 1_000_000),
    ),
    Job("fit, Poisson", prepare_fit(f"cause ~ {PREDICTORS}", family="poisson")),
    Job("fit, linear", prepare_fit(f"time ~ {PREDICTORS}", family="gaussian")),
    build_family_job("probit", "y", "binomial", "probit", "glm({}, binomial('probit'), d)"),
    build_family_job("Gamma", "time", "gamma", "log", "glm({}, Gamma('log'), d)"),
    build_family_job("negative binomial", "stay", "negative_binomial", None, "MASS::glm.nb({}, d)"),
    Job(
        "fit, Firth",
        prepare_fit(f"y ~ {LINEAR}", method="firth"),
        peers={
            "logistf": RPeer(
                f"logistf(y ~ {LINEAR}, d, pl = FALSE)", simulate_patients, ["logistf"], rows=SMALL
            ),
        },
    ),
    Job(
        "fit, tuned lasso",
        prepare_fit(f"y ~ {LINEAR}", method="lasso"),
        peers={
            "cv.glmnet": RPeer(
                f"{MATRIX}; cv.glmnet(x, d$y, family = 'binomial')",
                simulate_patients,
                ["glmnet"],
                rows=SMALL,
            ),
        },
    ),
    Job(
        "fit, backward selection",
        prepare_fit(FORMULA, select="backward"),
        peers={
            "step": RPeer(
                f"step(glm({FORMULA}, binomial, d), trace = 0)",
                simulate_patients,
                ["rms"],
                rows=SMALL,
            ),
        },
    ),
    Job(
        "fit, 20 imputations",
        prepare_fit(f"y ~ {LINEAR}", simulate_incomplete, impute=20),
        SMALL,
        {
            "mice": RPeer(
                f"copies <- mice(d[all.vars(y ~ {LINEAR})], 20, printFlag = FALSE); "
                f"pool(with(copies, glm(y ~ {LINEAR}, binomial)))",
                simulate_incomplete,
                ["mice"],
            ),
        },
    ),
    Job(
        "fit, Cox",
        prepare_fit(SURVIVAL_FORMULA),
        peers={
            "coxph": RPeer(f"coxph({SURVIVAL_FORMULA}, d)", simulate_patients, ["rms", "survival"]),
        },
    ),
    Job(
        "fit, Cox with heavy ties",
        prepare_fit(SURVIVAL_FORMULA, simulate_tied),
        (40_000, 1_000_000),
        {
            "coxph": RPeer(f"coxph({SURVIVAL_FORMULA}, d)", simulate_tied, ["rms", "survival"]),
        },
    ),
    Job("predict", prepare_on_model(lambda model, data: model.predict(data))),
    Job(
        "predict_ci",
        prepare_on_model(lambda model, data: model.predict_ci(data), f"y ~ {LINEAR}"),
        peers={
            "get_prediction": prepare_statsmodels_intervals(None),
            "predict.glm": RPeer(
                "predict(fit, d, se.fit = TRUE)", simulate_patients, setup=TRAINED
            ),
        },
    ),
    Job(
        "predict_ci, one patient",
        prepare_one_patient,
        (300,),
        {"get_prediction": prepare_statsmodels_intervals(1)},
    ),
    Job(
        "predict_ci, after selection",
        prepare_on_model(lambda model, data: model.predict_ci(data), select="backward"),
        SMALL,
    ),
    Job(
        "predict_ci, Cox",
        prepare_on_model(
            lambda model, data: model.predict_ci(data, horizon=HORIZON), SURVIVAL_FORMULA
        ),
    ),
    Job(
        "risk_curve",
        prepare_on_model(lambda model, data: model.risk_curve(data[:5]), SURVIVAL_FORMULA),
    ),
    Job("summary", prepare_on_model(lambda model, data: repr(model.summary()))),
    Job(
        "effects and their plot",
        prepare_on_model(lambda model, data: render_plot(model.effects().plot())),
    ),
    Job("simplify", prepare_on_model(lambda model, data: model.simplify())),
    Job(
        "proportional_hazards",
        prepare_on_model(lambda model, data: model.proportional_hazards(), SURVIVAL_FORMULA),
        peers={
            "cox.zph": RPeer(
                "cox.zph(fit)",
                simulate_patients,
                ["rms", "survival"],
                f"fit <- coxph({SURVIVAL_FORMULA}, d, x = TRUE)",
                SMALL,
            ),
        },
    ),
    Job("uncertainty", prepare_on_model(lambda model, data: model.uncertainty(data).to_frame())),
    Job(
        "uncertainty, posterior",
        prepare_on_model(lambda model, data: model.uncertainty(data[:5], method="bayes")),
        SMALL,
    ),
    Job("save and load", prepare_on_model(save_and_load)),
    Job("save and load, Cox", prepare_on_model(save_and_load, SURVIVAL_FORMULA)),
    *(
        Job(
            f"recalibrate, {method}",
            prepare_on_model(lambda model, data, m=method: model.recalibrate(data, method=m)),
        )
        for method in ("intercept", "slope", "closed_test")
    ),
    Job("validate a model", prepare_on_model(lambda model, data: model.validate(data)), HUGE),
    Job(
        "validate a column of risks",
        prepare_on_data(lambda data: cp.validate(data, outcome="y", risk="risk")),
        peers={
            "val.prob": RPeer(
                "val.prob(d$risk, d$y, pl = FALSE)",
                lambda rows: simulate_patients(rows)[["y", "risk"]],
                ["rms"],
            )
        },
        targets={"val.prob": 10},
        targets_from=1_000_000,
    ),
    Job(
        "validate, heavy ties",
        prepare_on_data(
            lambda data: cp.validate(data, outcome="y", risk="risk"),
            lambda rows: simulate_patients(rows).round(2),
        ),
    ),
    Job(
        "validate, lowess",
        prepare_on_data(
            lambda data: cp.validate(data, outcome="y", risk="risk", smoother="lowess")
        ),
    ),
    Job(
        "validate, time to event",
        prepare_on_data(
            lambda data: cp.validate(
                data, outcome=OUTCOME, risk="true_risk_horizon", horizon=HORIZON
            )
        ),
        (300, 100_000, 1_000_000),
        {
            "Score and concordance": RPeer(
                f"Score(list(d$true_risk_horizon), {OUTCOME} ~ 1, d, times = {HORIZON}, "
                f"summary = 'ipa'); "
                f"for (w in c('n', 'n/G2')) concordance({OUTCOME} ~ true_risk_horizon, d, "
                f"reverse = TRUE, ymax = {HORIZON}, timewt = w)",
                simulate_timed_risks,
                ["riskRegression", "survival"],
                rows=(300, 100_000),
            ),
        },
    ),
    Job(
        "calibration_tests",
        prepare_on_validation(lambda validation: validation.calibration_tests()),
    ),
    Job(
        "calibration_plot",
        prepare_on_validation(lambda validation: render_plot(validation.calibration_plot())),
    ),
    Job("roc_plot", prepare_on_validation(lambda validation: render_plot(validation.roc_plot()))),
    Job("risk_plot", prepare_on_validation(lambda validation: render_plot(validation.risk_plot()))),
    Job(
        "survival_plot",
        prepare_on_validation(
            lambda validation: render_plot(validation.survival_plot()),
            outcome=OUTCOME,
            horizon=HORIZON,
        ),
    ),
    Job(
        "import clinpred",
        prepare_import("import clinpred"),
        (1,),
        {"statsmodels.api": prepare_import("import statsmodels.api")},
        scales=False,
    ),
    Job(
        "import ClinicalModel",
        prepare_import("from clinpred import ClinicalModel"),
        (1,),
        {"statsmodels.api": prepare_import("import statsmodels.api")},
        scales=False,
    ),
]
