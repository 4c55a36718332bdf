"""The calculator's page, the nomogram and the risk sentences."""

import tempfile
from pathlib import Path

from benchmarks import cohorts
from benchmarks.harness import Job, RPeer
from clinpred import ClinicalModel

FORMULA = "y ~ rcs(age, 4) + rcs(sbp, 4) + log(creatinine) + diabetes + sex + stage"
ROWS = (40_000,)


def _fit_model():
    return ClinicalModel(FORMULA, cohorts.simulate_patients(ROWS[0])).fit()


def prepare_calculator(rows):
    model = _fit_model()

    def write():
        with tempfile.TemporaryDirectory() as directory:
            model.calculator(Path(directory) / "calculator.html", threshold=0.2)

    return write


def prepare_points(rows):
    return _fit_model().points


def prepare_sentences(rows):
    model, data = _fit_model(), cohorts.simulate_patients(rows)
    return lambda: model.explain(data, threshold=0.2, cutoffs=[0.1, 0.3])


JOBS = [
    Job("write a calculator", prepare_calculator, rows=ROWS, scales=False),
    Job(
        "points of a nomogram",
        prepare_points,
        rows=ROWS,
        scales=False,
        peers={
            "rms": RPeer(
                "nomogram(fit, creatinine = c(0.5, 1, 2, 4), fun = plogis)",
                cohorts.simulate_patients,
                packages=("rms",),
                setup=f"dd <- datadist(d); options(datadist = 'dd'); fit <- lrm({FORMULA}, d)",
            )
        },
    ),
    Job("risk sentences", prepare_sentences),
]
