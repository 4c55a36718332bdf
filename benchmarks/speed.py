"""Time each job beside its peers, and print a Markdown table."""

import argparse
import importlib
import math
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib

from benchmarks import cohorts, harness
from benchmarks.harness import Job, UnavailableError

COLUMNS = ("Job", "Rows", "Time", "Peak memory", "Peers", "Growth per tenfold rows")
MAX_TIME_GROWTH, MAX_MEMORY_GROWTH = 13, 10
PRELOADED_MODULES = (
    "clinpred",
    "matplotlib.pyplot",
    "scipy.optimize",
    "scipy.stats",
    "statsmodels.api",
)


@dataclass(frozen=True)
class Measurement:
    rows: int
    seconds: float
    memory: int | None


@dataclass
class Findings:
    """What is listed below the table."""

    missed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def format_lines(self) -> Iterator[str]:
        for title, items in vars(self).items():
            if items:
                yield f"\n{title.capitalize()}:\n"
                yield from (f"- {item}" for item in dict.fromkeys(items))


def format_duration(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def measure_job(job: Job, rows: int, memory: bool) -> Measurement:
    call = job.prepare(rows)
    try:
        return Measurement(
            rows,
            harness.measure_best_time(call),
            harness.measure_peak_memory(call) if memory else None,
        )
    finally:
        importlib.import_module("matplotlib.pyplot").close("all")


def format_peer_cells(job: Job, measurement: Measurement, findings: Findings) -> Iterator[str]:
    for name, peer in job.iterate_peers(measurement.rows):
        try:
            seconds = peer.measure_seconds(measurement.rows)
        except UnavailableError as reason:
            findings.skipped.append(f"{name}: {reason}")
            continue
        except Exception as error:
            findings.failed.append(f"{name} on {job.name}, {measurement.rows:,} rows: {error!r}")
            continue
        ratio, target = seconds / measurement.seconds, job.get_target(name, measurement.rows)
        text = f"{name} {format_duration(seconds)}, {ratio:,.1f}× (target {target:g}×)"
        if ratio < target:
            findings.missed.append(f"{job.name}, {measurement.rows:,} rows: {text}")
        yield f"**{text}**" if ratio < target else text


def format_growth_cell(
    job: Job, previous: Measurement, current: Measurement, findings: Findings
) -> str:
    """Return the factors by which ten times the rows multiply time and memory, from a power law."""
    power = 1 / math.log10(current.rows / previous.rows)
    factors = [("time", current.seconds / previous.seconds, MAX_TIME_GROWTH)]
    if current.memory and previous.memory:
        factors.append(("memory", current.memory / previous.memory, MAX_MEMORY_GROWTH))
    cells = []
    for name, ratio, limit in factors:
        factor = round(ratio**power, 1)
        cells.append(f"{name} {factor}×" if factor <= limit else f"**{name} {factor}×**")
        if factor > limit:
            findings.missed.append(f"{job.name}, {current.rows:,} rows: {name} grows {factor}×")
    return ", ".join(cells)


def run_job(job: Job, options: argparse.Namespace, findings: Findings) -> Iterator[str]:
    previous = None
    for rows in sorted(set(options.rows if options.rows and job.scales else job.rows)):
        try:
            current = measure_job(job, rows, not options.no_memory)
        except UnavailableError as reason:
            findings.skipped.append(f"{job.name}: {reason}")
            continue
        except Exception as error:
            findings.failed.append(f"{job.name}, {rows:,} rows: {error!r}")
            continue
        memory = "" if current.memory is None else f"{current.memory / 1e6:,.1f} MB"
        peers = "" if options.no_peers else "; ".join(format_peer_cells(job, current, findings))
        growth = format_growth_cell(job, previous, current, findings) if previous else ""
        yield harness.format_table_row(
            [job.name, f"{rows:,}", format_duration(current.seconds), memory, peers, growth]
        )
        previous = current


def run_jobs(jobs: Sequence[Job], options: argparse.Namespace, findings: Findings) -> Iterator[str]:
    yield harness.format_table_header(COLUMNS)
    for job in jobs:
        yield from run_job(job, options, findings)
    yield from findings.format_lines()


def build_parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = result.add_argument
    add("--data", type=Path, metavar="DIRECTORY", help="the directory that holds gusto.csv.gz")
    add("--only", default="", metavar="TEXT", help="jobs with this in their name or file name")
    add("--rows", type=int, nargs="+", metavar="N", help="sizes, in place of each job's own")
    add("--no-peers", action="store_true", help="time clinpred alone")
    add("--no-memory", action="store_true", help="leave out the run that measures memory")
    add("--output", type=Path, metavar="FILE", help="write the table here too")
    return result


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    cohorts.data_directory = options.data
    matplotlib.use("Agg")
    for module in PRELOADED_MODULES:
        importlib.import_module(module)
    discovered = harness.discover_items("benchmarks.jobs", "JOBS")
    jobs = [job for area, job in discovered if options.only.lower() in f"{area} {job.name}".lower()]
    if not jobs:
        build_parser().error(f"no job matches {options.only!r}")
    findings, lines = Findings(), []
    with warnings.catch_warnings(action="ignore"):
        for line in run_jobs(jobs, options, findings):
            print(line, flush=True)
            lines.append(line)
            if options.output:
                options.output.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return 1 if findings.failed else 0


if __name__ == "__main__":
    sys.exit(main())
