"""The three reports, each from data to the written file. No peer writes the same pages."""

import tempfile
from pathlib import Path

import clinpred as cp
from benchmarks import cohorts
from benchmarks.harness import Job


def _prepare_writing(write):
    def run_job():
        with tempfile.TemporaryDirectory() as directory:
            return write(Path(directory) / "report.html").stat().st_size

    return run_job


def prepare_model_report(rows):
    model = cp.ClinicalModel(cohorts.FORMULA, cohorts.simulate_patients(rows)).fit()
    new = cohorts.simulate_patients(rows, seed=2)
    return _prepare_writing(lambda path: model.report(path, validation=new))


def prepare_validation_report(rows):
    data = cohorts.simulate_patients(rows)
    return _prepare_writing(lambda path: cp.validate(data, outcome="y", risk="risk").report(path))


def prepare_review_report(rows):
    data = cohorts.simulate_patients(rows, hospitals=max(10, rows // 2500))
    options = {"outcome": "y", "risk": "true_risk", "by": "hospital"}
    return _prepare_writing(lambda path: cp.oe_ratio(data, **options).report(path))


JOBS = [
    Job("model report, with internal and external validation", prepare_model_report),
    Job("report of a column of risks", prepare_validation_report),
    Job("report of an O/E review", prepare_review_report),
]
