"""Reading and writing tables, and sample sizes."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohorts import simulate_patients
from benchmarks.harness import Job, RPeer
from clinpred import sample_size
from clinpred.tables import read_table, write_csv
from clinpred.tables.periods import assign_periods

EUROPEAN = {"sep": ";", "decimal": ","}


@cache
def get_temporary_directory():
    return tempfile.TemporaryDirectory(prefix="clinpred-benchmark-")


def simulate_rounded(rows):
    return simulate_patients(rows).round(4)


@cache
def write_table(rows, name):
    path = Path(get_temporary_directory().name) / f"{rows}-{name}"
    if path.suffix == ".xlsx":
        simulate_rounded(rows).to_excel(path, index=False)
    else:
        simulate_rounded(rows).to_csv(
            path, index=False, **(EUROPEAN if name == "european.csv" else {})
        )
    return path


def prepare_reading(read, name, **options):
    def prepare(rows):
        path = write_table(rows, name)
        return lambda: read(path, **options)

    return prepare


def prepare_writing(write, **options):
    def prepare(rows):
        data, path = simulate_rounded(rows), Path(get_temporary_directory().name) / "written.csv"
        return lambda: write(data, path, **options)

    return prepare


def prepare_periods(assign):
    def prepare(rows):
        days = pd.date_range("2020-01-01", periods=1500).strftime("%d/%m/%Y")
        frame = pd.DataFrame({"day": days[np.random.default_rng(1).integers(len(days), size=rows)]})
        return lambda: assign(frame)

    return prepare


JOBS = [
    Job(
        "read_table, CSV",
        prepare_reading(read_table, "plain.csv"),
        peers={"pandas": prepare_reading(pd.read_csv, "plain.csv")},
    ),
    Job(
        "read_table, semicolons and decimal commas",
        prepare_reading(read_table, "european.csv"),
        peers={"pandas": prepare_reading(pd.read_csv, "european.csv", **EUROPEAN)},
    ),
    Job(
        "read_table, Excel",
        prepare_reading(read_table, "book.xlsx"),
        rows=(300, 40_000),
        peers={"pandas": prepare_reading(pd.read_excel, "book.xlsx", engine="calamine")},
        scales=False,
    ),
    Job(
        "Financial quarters from text dates",
        prepare_periods(lambda frame: assign_periods(frame, "day", "quarter", 4)),
        peers={
            "pandas": prepare_periods(
                lambda frame: pd.to_datetime(frame["day"], format="%d/%m/%Y").dt.to_period("Q-MAR")
            )
        },
    ),
    Job(
        "write_csv",
        prepare_writing(write_csv),
        peers={"pandas": prepare_writing(pd.DataFrame.to_csv, index=False)},
    ),
    Job(
        "sample_size.development from an AUC",
        lambda rows: lambda: sample_size.development(auc=0.8, parameters=24, prevalence=0.174),
        rows=(1,),
        peers={
            "pmsampsize": RPeer(
                'pmsampsize("b", cstatistic = 0.8, parameters = 24, prevalence = 0.174)',
                lambda rows: simulate_patients(10),
                packages=("pmsampsize",),
            )
        },
        scales=False,
    ),
    Job(
        "sample_size.validation",
        lambda rows: lambda: sample_size.validation(prevalence=0.2, auc=0.8, threshold=0.2),
        rows=(1,),
        scales=False,
    ),
]
