"""Conformal prediction, with as many held-out patients as new ones."""

from benchmarks import cohorts
from benchmarks.harness import Job
from clinpred import ClinicalModel

TERMS = "age + log(creatinine) + diabetes + sex + stage"
ROWS = (40_000, 1_000_000)


def _prepare_data(rows, outcome, family):
    data = cohorts.simulate_patients(rows + 2000)
    return ClinicalModel(f"{outcome} ~ {TERMS}", data[:2000], family=family).fit(), data[2000:]


def prepare_venn_abers(rows):
    model, data = _prepare_data(rows, "y", "binomial")
    return lambda: model.predict_conformal(data, calibration_data=data)


def prepare_split_conformal(rows):
    model, data = _prepare_data(rows, "sbp", "gaussian")
    return lambda: model.predict_conformal(data, calibration_data=data)


JOBS = [
    Job("predict_conformal, Venn-Abers", prepare_venn_abers, ROWS),
    Job("predict_conformal, split conformal", prepare_split_conformal, ROWS),
]
