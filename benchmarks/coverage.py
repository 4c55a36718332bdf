"""Measure each interval's coverage and each test's false alarms, and print a Markdown table."""

import argparse
import math
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from benchmarks import harness
from clinpred.errors import ClinpredError

Trial = Callable[[np.random.Generator, int], dict[str, float]]

EVENTS = (50, 200, 1000)
MIN_COVERAGE, MAX_ALARM_RATE = 0.93, 0.07
CHUNK_SIZE = 50


def find_trials(only: str = "") -> list[Trial]:
    """Return the trials with ``only`` in their ``file.function`` name."""
    discovered = harness.discover_items("benchmarks.studies", "TRIALS")
    return [
        trial for area, trial in discovered if only.lower() in f"{area}.{trial.__name__}".lower()
    ]


def _run_replicates(trial: Trial, events: int, indices: range, seed: int) -> list[dict[str, float]]:
    """Return each replicate has its own stream. One that clinpred refuses gives no values."""
    key = zlib.crc32(f"{trial.__module__}.{trial.__name__.removeprefix('run_')}".encode())
    results = []
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        for index in indices:
            try:
                results.append(trial(np.random.default_rng([seed, key, events, index]), events))
            except ClinpredError as error:
                results.append({})
                print(f"{trial.__name__}, {events} events, refused: {error}", file=sys.stderr)
    return results


def run_trials(
    trials: Sequence[Trial],
    *,
    replicates: int = 1000,
    events: Sequence[int] = EVENTS,
    n_jobs: int = 1,
    seed: int = 1,
) -> pd.DataFrame:
    """Return a row per label and number of events: the mean ``rate``, its ``se``, ``counted``,
    ``run``.
    """
    rows = []
    for trial in trials:
        indices = range(math.ceil(replicates * getattr(trial, "replicate_fraction", 1)))
        for size in events:
            chunks = Parallel(n_jobs)(
                delayed(_run_replicates)(trial, size, indices[start : start + CHUNK_SIZE], seed)
                for start in indices[::CHUNK_SIZE]
            )
            values = pd.DataFrame(
                [replicate for chunk in chunks for replicate in chunk], dtype=float
            )
            if values.columns.empty:
                raise RuntimeError(f"{trial.__name__} gave no result at {size} events.")
            rows += [
                (label, size, column.mean(), column.sem(), column.count(), len(indices))
                for label, column in values.items()
            ]
    return pd.DataFrame(rows, columns=["label", "events", "rate", "se", "counted", "run"])


def _format_cell(label: str, rate: float) -> str:
    if math.isnan(rate):
        return ""
    is_out_of_bounds = rate > MAX_ALARM_RATE if label.startswith("alarm") else rate < MIN_COVERAGE
    return f"**{rate:.1%}**" if is_out_of_bounds else f"{rate:.1%}"


def format_table_lines(results: pd.DataFrame, events: Sequence[int]) -> Iterator[str]:
    """Markdown rows. Coverage under 93% and false alarms over 7% are bold."""
    for label, rows in results.groupby("label", sort=False):
        rates = dict(zip(rows["events"], rows["rate"], strict=True))
        counted = rows["counted"][rows["counted"] > 0]
        counts = " to ".join(f"{n:,.0f}" for n in counted.agg(["min", "max"]).dropna().unique())
        cells = [_format_cell(label, rates.get(size, math.nan)) for size in events]
        yield harness.format_table_row([label, *cells, counts])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="TEXT", help="trials with this in their file.function name")
    add("--trials", type=int, default=1000, metavar="N", help="replicates (default 1000)")
    add("--events", type=int, nargs="+", default=EVENTS, metavar="N", help="default 50 200 1000")
    add("--jobs", type=int, default=1, metavar="N", help="processes; the results do not change")
    add("--seed", type=int, default=1)
    add("--output", type=Path, metavar="FILE", help="write the table here too")
    options = parser.parse_args(arguments)
    trials, events = find_trials(options.only), options.events
    if not trials:
        parser.error(f"no trial matches {options.only!r}")
    lines = [
        harness.format_table_header(["", *(f"{size:,} events" for size in events), "Data sets"])
    ]
    print(lines[0], flush=True)
    for trial in trials:
        results = run_trials(
            [trial],
            replicates=options.trials,
            events=events,
            n_jobs=options.jobs,
            seed=options.seed,
        )
        for line in format_table_lines(results, events):
            print(line, flush=True)
            lines.append(line)
        if options.output:
            options.output.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
