"""Whole commands, from starting Python to the last file written."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Job
from benchmarks.jobs.files import get_temporary_directory, write_table

FORMULA = "y ~ age + sbp + creatinine"
READ = "import sys, pandas as pd; d = pd.read_csv(sys.argv[1]); "
SCRIPTS = {
    "fit": "import statsmodels.formula.api as smf; "
    f"print(smf.logit({FORMULA!r}, d).fit().summary())",
    "validate": "from sklearn.metrics import brier_score_loss, roc_auc_score; "
    "print(roc_auc_score(d.y, d.true_risk), brier_score_loss(d.y, d.true_risk))",
}


def prepare_python(*words):
    command = [sys.executable, *map(str, words)]
    return lambda: subprocess.run(command, check=True, capture_output=True)


def prepare_command(name, *options):
    return lambda rows: prepare_python(
        "-m", "clinpred", name, write_table(rows, "plain.csv"), *options
    )


def prepare_script(name):
    return lambda rows: prepare_python("-c", READ + SCRIPTS[name], write_table(rows, "plain.csv"))


def prepare_predict(rows):
    model, risks = (
        Path(get_temporary_directory().name) / name for name in ("model.json", "risks.csv")
    )
    prepare_command("fit", "--formula", FORMULA, "--save", model)(300)()
    return prepare_python(
        "-m", "clinpred", "predict", model, write_table(rows, "plain.csv"), "--csv", risks
    )


RISKS = ("--outcome", "y", "--risk", "true_risk")
JOBS = [
    Job(
        "clinpred --help",
        lambda rows: prepare_python("-m", "clinpred", "--help"),
        (1,),
        scales=False,
    ),
    Job(
        "clinpred fit",
        prepare_command("fit", "--formula", FORMULA),
        peers={"a statsmodels script": prepare_script("fit")},
    ),
    Job("clinpred predict --csv", prepare_predict),
    Job(
        "clinpred validate",
        prepare_command("validate", *RISKS),
        peers={"a scikit-learn script (AUC and Brier, no intervals)": prepare_script("validate")},
    ),
    Job("clinpred oe", prepare_command("oe", *RISKS, "--by", "hospital")),
]
