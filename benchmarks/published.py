"""Reproduce published results from the untouched files, with the command line alone.

They are those of the SHMI, New York State and PHE, and two CUSUM signals. pandas only compares the
commands' output with the published columns.
"""

import argparse
import io
import re
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import format_table_header, format_table_row
from clinpred import cli

Agreement = tuple[str, int, int]
NEW_YORK_FLAGS = {
    "Rate not different than Statewide Rate": "as expected",
    "Rate significantly higher than Statewide Rate": "high",
    "Rate significantly lower than Statewide Rate": "low",
}
SHMI_OPTIONS = ("--observed", "OBSERVED", "--expected", "EXPECTED", "--preset", "shmi")
NEW_YORK_OPTIONS = (
    *("--observed", "Number of Deaths", "--expected-rate", "Expected Mortality Rate"),
    *("--n", "Number of Cases", "--by", "Facility ID", "--preset", "new_york"),
)
YEAR = "Year of Hospital Discharge"


def run_command(*arguments: object) -> str:
    """Return what a clinpred command prints."""
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
        status = cli.main([str(argument) for argument in arguments])
    if status:
        sys.exit(errors.getvalue())
    return output.getvalue()


def run_review(path: Path, *options: object) -> pd.DataFrame:
    """Return the table that ``clinpred oe`` writes."""
    with tempfile.TemporaryDirectory() as directory:
        run_command("oe", path, *options, "--csv", output_path := Path(directory) / "review.csv")
        return pd.read_csv(output_path)


def _count_agreement(label: str, agree: object) -> Agreement:
    return label, int(np.sum(agree)), int(np.size(agree))


def _compare_shmi(label: str, table: pd.DataFrame) -> list[Agreement]:
    """Limits are published to four decimals."""
    computed = table[["limit_lower", "limit_upper", "poisson_lower", "poisson_upper"]].to_numpy()
    is_close = np.abs(computed - table[["OD_LL", "OD_UL", "PO_LL", "PO_UL"]].to_numpy()) <= 0.51e-4
    bands = table["OD_BANDING"].map({1: "high", 2: "as expected", 3: "low"})
    return [
        _count_agreement(f"{label}, 95% and Poisson limits", is_close.all(1)),
        _count_agreement(f"{label}, bands", table["flag"] == bands),
    ]


def check_shmi(directory: Path) -> list[Agreement]:
    """Review each of 11 releases, and one as it was published, in a Windows encoding."""
    path, options = directory / "shmi_2011_2014.csv", (*SHMI_OPTIONS, "--by", "PROVIDER")
    releases = pd.concat(
        release.merge(run_review(path, *options, "--where", f"DATE == '{date}'"), how="left")
        for date, release in pd.read_csv(path).groupby("DATE")
    )
    path = directory / "shmi_2014_april_as_published.csv"
    release = pd.read_csv(path, encoding="cp1252").dropna(subset="PROVIDER")
    release = release.merge(run_review(path, *options, "--encoding", "cp1252"), how="left")
    return [*_compare_shmi("SHMI", releases), *_compare_shmi("SHMI as published", release)]


def check_new_york(directory: Path) -> list[Agreement]:
    """Rates are published to two decimals, so each must be one that the rounding allows.

    Some reports print an upper limit above 100% as 100, and others print it in full.
    """
    path, tables = directory / "ny_cardiac_2008_2019.csv", []
    for (procedure, year), report in pd.read_csv(path).groupby(["Procedure", YEAR]):
        is_statewide = report["Comparison Results"] == "Statewide Rate"
        total = report[is_statewide].iloc[0]
        review = run_review(
            path, *NEW_YORK_OPTIONS, "--where", f"Procedure == '{procedure}' & {YEAR} == '{year}'",
            "--reference-rate", 100 * total["Number of Deaths"] / total["Number of Cases"],
        )  # fmt: skip
        tables.append(report[~is_statewide].merge(review, on="Facility ID", how="left"))
    table = pd.concat(tables, ignore_index=True)
    rate = table["Expected Mortality Rate"]

    def is_within(computed_name: str, published_name: str) -> pd.Series:
        lowest, highest = (table[computed_name] * rate / (rate + e) for e in (0.005, -0.005))
        is_capped = (table[published_name] == 100) & (lowest > 100)
        return is_capped | table[published_name].between(lowest - 0.0051, highest + 0.0051)

    lower = is_within("adjusted_lower", "Lower Limit of Confidence Interval")
    upper = is_within("adjusted_upper", "Upper Limit of Confidence Interval")
    flags = table["Comparison Results"].map(NEW_YORK_FLAGS)
    return [
        _count_agreement(
            "New York rates", is_within("adjusted_rate", "Risk-Adjusted Mortality Rate")
        ),
        _count_agreement("New York intervals", lower & upper),
        _count_agreement("New York flags", table["flag"] == flags),
    ]


def check_phe(directory: Path) -> list[Agreement]:
    """Rates and ratios, with their 95% and any published 99.8% intervals, to eight digits."""
    data = pd.read_csv(path := directory / "phe_isr_results.csv")
    times = pd.to_numeric(data["statistic"].str.extract(r"x (\d+)$")[0])
    factor, agree = data["ref_rate"].fillna(times), np.ones(len(data), bool)
    options = ("--observed", "observed", "--expected", "expected", "--preset", "phe")
    for level, name in ((0.95, "95_0cl"), (0.998, "99_8cl")):
        review = run_review(path, *options, "--level", level)
        computed = review[["estimate", "lower", "upper"]].mul(factor, axis=0)
        published = data[["value", f"lower{name}", f"upper{name}"]]
        agree &= (
            np.isclose(computed, published, rtol=1e-8, atol=0) | published.isna().to_numpy()
        ).all(1)
    return [_count_agreement("PHE rows", agree)]


def check_steiner(directory: Path) -> list[Agreement]:
    """Death by 30 days after day 730, against a Parsonnet model of the days before."""
    path, formula = directory / "cardiacsurgery.csv", "I(status == 1 & time <= 30) ~ Parsonnet"
    with tempfile.TemporaryDirectory() as output_directory:
        model = Path(output_directory) / "model.json"
        run_command("fit", path, "--formula", formula, "--where", "date < 730", "--save", model)
        output = run_command(
            "cusum", path, "--model", model, "--where", "date >= 730", "--order", "date",
            "--by", "surgeon", "--threshold", 4.5,
        )  # fmt: skip
    signals = set(re.findall(r"(\d+)\s+at\s+case\s+(\d+)", output))
    expected = {("1", "369"), ("2", "203")}
    return [("CUSUM signals", len(signals & expected), len(signals | expected))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the directory that holds the published files")
    directory = parser.parse_args().directory
    try:
        rows = [
            row
            for check in (check_shmi, check_new_york, check_phe, check_steiner)
            for row in check(directory)
        ]
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing")
    print(format_table_header(["Result", "Agree", "Of"]))
    for label, agree, total in rows:
        print(format_table_row([label, f"{agree:,}", f"{total:,}"]))
    return int(any(agree < total for _, agree, total in rows))


if __name__ == "__main__":
    sys.exit(main())
