"""Measure coverage, bias and width in the scenarios of ``benchmarks/scenarios``.

Each module there lists its scenarios::

    def simulate_slope(rng, row_count):
        ...
        return {
            "slope": Interval(estimate, lower, upper, truth),
            "Wald test of a null term": Alarm(p_value < 0.05),
        }

    SCENARIOS = [Scenario("Linear model, n = 15", partial(simulate_slope, row_count=15), 400)]

``python -m benchmarks.simulation --only TEXT --save`` stores the results in
``benchmarks/results/MODULE.csv``, replacing only the scenarios that ran. ``--stored`` prints them.
"""

import argparse
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from benchmarks import harness
from benchmarks.coverage import MAX_ALARM_RATE, MIN_COVERAGE
from clinpred.errors import ClinpredError

RESULTS_DIRECTORY = Path(__file__).parent / "results"
COLUMNS = ["scenario", "quantity", "kind", "rate", "truth", "bias", "width", "counted", "run"]


@dataclass(frozen=True)
class Interval:
    """A 95% interval and its true value. Arrays, such as patients' risks, are averaged.

    A NaN limit counts as a miss. Empty arrays are not counted.
    """

    estimate: ArrayLike
    lower: ArrayLike
    upper: ArrayLike
    truth: ArrayLike

    def summarise(self) -> dict[str, object]:
        estimate, lower, upper, truth = np.broadcast_arrays(*map(np.asarray, vars(self).values()))
        return {
            "kind": "coverage",
            "rate": np.mean((lower <= truth) & (truth <= upper)),
            "truth": np.mean(truth),
            "bias": np.mean(estimate - truth),
            "width": np.mean(upper - lower),
        }


@dataclass(frozen=True)
class Alarm:
    """Whether a 5% test or flag fired although its null hypothesis is true. Arrays are averaged."""

    has_fired: ArrayLike

    def summarise(self) -> dict[str, object]:
        return {"kind": "false alarms", "rate": np.mean(self.has_fired)}


class Detection(Alarm):
    """Whether a test or flag fired where its null hypothesis is false."""

    def summarise(self) -> dict[str, object]:
        return super().summarise() | {"kind": "power"}


@dataclass(frozen=True)
class Scenario:
    """``simulate(rng)`` draws one data set, and returns its results by the name of the quantity."""

    name: str
    simulate: Callable[[np.random.Generator], Mapping[str, Interval | Alarm]]
    replicate_count: int = 400


def find_scenarios(only: str = "") -> list[tuple[str, Scenario]]:
    """Return the module and scenario of each one that has ``only`` in ``module: name``."""
    discovered = harness.discover_items("benchmarks.scenarios", "SCENARIOS")
    return [item for item in discovered if only.lower() in f"{item[0]}: {item[1].name}".lower()]


def run_scenario(
    scenario: Scenario, replicate_count: int | None = None, seed: int = 1
) -> pd.DataFrame:
    """Return a row for each quantity. Data sets that clinpred rejects are not in ``counted``."""
    replicate_count = replicate_count or scenario.replicate_count
    key, records, rejection = zlib.crc32(scenario.name.encode()), [], None
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        for index in range(replicate_count):
            try:
                results = scenario.simulate(np.random.default_rng([seed, key, index]))
            except ClinpredError as error:
                rejection = error
                continue
            records += [{"quantity": name, **item.summarise()} for name, item in results.items()]
    if not records:
        raise RuntimeError(f"The scenario {scenario.name!r} gave no result.") from rejection
    groups = pd.DataFrame(records).groupby(["quantity", "kind"], sort=False)
    table = groups.mean().assign(counted=groups["rate"].count()).reset_index()
    return table.assign(scenario=scenario.name, run=replicate_count).reindex(columns=COLUMNS)


def read_results(module: str) -> pd.DataFrame:
    """Return the stored results of the scenarios that ``module`` still lists, in its order."""
    path = RESULTS_DIRECTORY / f"{module}.csv"
    table = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=COLUMNS)
    order = {item.name: i for i, (area, item) in enumerate(find_scenarios()) if area == module}
    table = table[table["scenario"].isin(order)]
    return table.sort_values("scenario", key=lambda names: names.map(order), kind="stable")


def save_results(module: str, results: pd.DataFrame) -> None:
    """Replace the stored rows of the scenarios in ``results``."""
    stored = read_results(module)
    table = pd.concat([stored[~stored["scenario"].isin(results["scenario"])], results])
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    table.infer_objects().to_csv(
        RESULTS_DIRECTORY / f"{module}.csv", index=False, float_format="%.4g"
    )


def format_rows(results: pd.DataFrame) -> Iterator[str]:
    """Yield Markdown rows. Coverage under 93% and false alarms over 7% are bold."""
    is_repeated = results["scenario"].duplicated()
    for row, has_same_scenario in zip(results.itertuples(), is_repeated, strict=True):
        is_missed = {
            "coverage": round(row.rate, 3) < MIN_COVERAGE,
            "false alarms": round(row.rate, 3) > MAX_ALARM_RATE,
        }.get(row.kind)
        rate = f"{row.rate:.1%}" + ("" if row.kind == "coverage" else f" {row.kind}")
        moments = ["" if pd.isna(v) else f"{v:.3f}" for v in (row.truth, row.bias, row.width)]
        count = f"{row.counted:,}" + (f" of {row.run:,}" if row.counted < row.run else "")
        name = "" if has_same_scenario else row.scenario
        yield harness.format_table_row(
            [name, row.quantity, f"**{rate}**" if is_missed else rate, *moments, count]
        )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulation")
    add = parser.add_argument
    add("--only", default="", metavar="TEXT", help="scenarios with this in 'module: name'")
    add("--replicates", type=int, metavar="N", help="data sets (default: the scenario's own)")
    add("--seed", type=int, default=1)
    add("--save", action="store_true", help="store the results in benchmarks/results")
    add("--stored", action="store_true", help="print the stored results, and run nothing")
    options = parser.parse_args(arguments)
    if not (scenarios := find_scenarios(options.only)):
        parser.error(f"no scenario matches {options.only!r}")
    names = ["Scenario", "Quantity", "Coverage", "Truth", "Bias", "Width", "Data sets"]
    print(harness.format_table_header(names))
    for module, scenario in scenarios:
        if options.stored:
            results = read_results(module).query("scenario == @scenario.name")
        else:
            results = run_scenario(scenario, options.replicates, options.seed)
        if options.save:
            save_results(module, results)
        print(*format_rows(results), sep="\n", flush=True)


if __name__ == "__main__":
    main()
