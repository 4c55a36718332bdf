"""What a timed job is, and how it and its peers are measured.

A job that is set beside one Python peer and one R peer::

    Job(
        "validate a column of risks",
        ours,                                   # ours(rows) -> the call to time
        peers={
            "scikit-learn": theirs,             # the same form; it imports its package itself
            "pROC": RPeer("roc(d$y, d$risk, quiet = TRUE)", simulated, packages=("pROC",)),
            "dcurves": IsolatedPeer("dca(d, 'y', ['risk'])", simulated, "from dcurves import dca"),
        },
        targets={"pROC": 10},                   # any other peer: twice as fast
    )
"""

import gc
import importlib
import os
import pkgutil
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

REPOSITORY = Path(__file__).parent.parent
SIZES = (300, 40_000, 1_000_000)
DEFAULT_TARGET = 2.0
REPEAT_BUDGET_SECONDS = 4.0  # seconds spent on repeats
REPEATS = 5
MAX_REPEATED_SECONDS = 15.0  # a first call that takes longer than this is not repeated

Call = Callable[[], object]
Prepare = Callable[[int], Call]


class UnavailableError(Exception):
    """A peer or a data set is not installed. The message names it."""


@dataclass(frozen=True)
class Peer:
    """Another Python package doing the same job, at the sizes in ``rows`` (default: all)."""

    prepare: Prepare
    rows: Sequence[int] | None = None

    def measure_seconds(self, rows: int) -> float:
        try:
            return measure_best_time(self.prepare(rows))
        except ModuleNotFoundError as error:
            raise UnavailableError(f"{error.name} is not installed") from error


@dataclass(frozen=True)
class RPeer:
    """R code, timed inside Rscript.

    ``data(rows)`` reaches R as the data frame ``d``, text as factors. ``packages`` are attached and
    ``setup`` is run before the clock starts. The first run is a warm-up, unless it is slow. Slow
    code can give a cheaper ``warm_up``, which is run beforehand.
    """

    code: str
    data: Callable[[int], pd.DataFrame]
    packages: Sequence[str] = ()
    setup: str = ""
    rows: Sequence[int] | None = None
    warm_up: str = ""

    def measure_seconds(self, rows: int) -> float:
        rscript = shutil.which("Rscript")
        if rscript is None:
            raise UnavailableError("Rscript is not on PATH")
        with tempfile.TemporaryDirectory() as directory:
            self.data(rows).to_csv(Path(directory) / "d.csv", index=False)
            (Path(directory) / "job.R").write_text(self._build_script(), encoding="utf-8")
            run = subprocess.run([rscript, "job.R"], cwd=directory, capture_output=True, text=True)
            if run.returncode == 3:
                raise UnavailableError(f"R package {run.stdout.split()[-1]} is not installed")
            if run.returncode:
                raise RuntimeError(f"R failed: {run.stderr[-500:]}")
            return float((Path(directory) / "seconds").read_text())

    def _build_script(self) -> str:
        return f"""
for (.p in strsplit("{" ".join(self.packages)}", " ")[[1]])
  if (!suppressMessages(require(.p, character.only = TRUE))) {{ cat("", .p); quit(status = 3) }}
d <- read.csv("d.csv", stringsAsFactors = TRUE, na.strings = "")
{self.setup}
{self.warm_up}
.job <- quote({{
{self.code}
}})
.once <- function() {{
  start <- Sys.time()
  eval(.job, globalenv())
  as.numeric(Sys.time() - start, units = "secs")
}}
.first <- .once()
.times <- c()
while (.first < {MAX_REPEATED_SECONDS} && length(.times) < {REPEATS} &&
       sum(.times) < {REPEAT_BUDGET_SECONDS})
  .times <- c(.times, .once())
cat(min(.first, .times), file = "seconds")
"""


@dataclass(frozen=True)
class IsolatedPeer:
    """Python code, timed by the interpreter that ``CLINPRED_PEER_PYTHON`` names.

    It is for packages that do not install beside clinpred. ``data(rows)`` reaches the code as the
    DataFrame ``d``, and ``setup`` is run before the clock starts.
    """

    code: str
    data: Callable[[int], pd.DataFrame]
    setup: str = ""
    rows: Sequence[int] | None = None

    def measure_seconds(self, rows: int) -> float:
        interpreter = shutil.which(os.environ.get("CLINPRED_PEER_PYTHON", ""))
        if interpreter is None:
            raise UnavailableError("CLINPRED_PEER_PYTHON does not name an interpreter")
        script = (
            "import sys, pandas\n"
            "from benchmarks.harness import measure_best_time\n"
            "d = pandas.read_parquet(sys.argv[1])\n"
            f"{self.setup}\n"
            f"print(measure_best_time(lambda: {self.code}))"
        )
        with tempfile.TemporaryDirectory() as directory:
            self.data(rows).to_parquet(path := Path(directory) / "d.parquet")
            command = [Path(interpreter).absolute(), "-W", "ignore", "-c", script, str(path)]
            run = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
        if run.returncode:
            raise RuntimeError(f"The peer failed: {run.stderr[-500:]}")
        return float(run.stdout.split()[-1])


type AnyPeer = Peer | RPeer | IsolatedPeer


@dataclass(frozen=True)
class Job:
    """One call to time. ``prepare(rows)`` builds its input and returns the call.

    ``targets`` says how many times as fast as each peer it should be; the default is twice,
    which is also the target below ``targets_from`` rows.
    ``scales=False`` marks a job that has no use for other sizes than its own.
    """

    name: str
    prepare: Prepare
    rows: Sequence[int] = SIZES
    peers: Mapping[str, Prepare | AnyPeer] = field(default_factory=dict)
    targets: Mapping[str, float] = field(default_factory=dict)
    scales: bool = True
    targets_from: int = 0

    def __post_init__(self) -> None:
        if unknown := set(self.targets) - set(self.peers):
            raise ValueError(f"{self.name!r} has targets for {sorted(unknown)}, but no such peers.")

    def get_target(self, peer: str, rows: int) -> float:
        return (
            self.targets.get(peer, DEFAULT_TARGET) if rows >= self.targets_from else DEFAULT_TARGET
        )

    def iterate_peers(self, rows: int) -> Iterator[tuple[str, AnyPeer]]:
        for name, candidate in self.peers.items():
            peer = Peer(candidate) if callable(candidate) else candidate
            if peer.rows is None or rows in peer.rows:
                yield name, peer


def measure_best_time(call: Call) -> float:
    """Return the least of a few wall times. A slow first call is not repeated."""
    first = _measure_once(call)
    times: list[float] = []
    while (
        first < MAX_REPEATED_SECONDS and len(times) < REPEATS and sum(times) < REPEAT_BUDGET_SECONDS
    ):
        times.append(_measure_once(call))
    return min([first, *times])


def _measure_once(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_peak_memory(call: Call) -> int:
    """Most bytes held at once by Python and NumPy during a call, beyond its input.

    Tracing slows the call, so it is a run of its own. It does not see Arrow's buffers.
    """
    gc.collect(1)
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def discover_items(package: str, attribute: str) -> Iterator[tuple[str, Any]]:
    """Return each item of the list ``attribute`` in each module of a package, with the module's
    name.
    """
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        for item in getattr(importlib.import_module(f"{package}.{module.name}"), attribute, ()):
            yield module.name, item


def format_table_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def format_table_header(names: Sequence[str]) -> str:
    return format_table_row(names) + "\n" + "|---" * len(names) + "|"
