"""Measure, on simulated tables, the checks for subtotals and for blank outcomes."""

import argparse
import warnings
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import clinpred as cp
from benchmarks.harness import format_table_header, format_table_row
from clinpred.providers.inputs.count_table import read_count_table

LAYOUTS = ("above", "below", "first", "shuffled")
BLANK_RULES = {
    "2% at random": lambda y, provider, u, shares: u < 0.02,
    "20% at random": lambda y, provider, u, shares: u < 0.2,
    "at random, at a rate that varies by provider": lambda y, provider, u, shares: u < shares,
    "one provider's deaths": lambda y, provider, u, shares: (provider == 0) & y,
    "half of one provider's deaths": lambda y, provider, u, _: (provider == 0) & y & (u < 0.5),
    "half of one provider's survivors": lambda y, provider, u, _: (provider == 0) & ~y & (u < 0.5),
    "half of all deaths": lambda y, provider, u, shares: y & (u < 0.5),
    "half of all survivors": lambda y, provider, u, shares: ~y & (u < 0.5),
}


def simulate_hospitals(generator, count, size, suffix_share):
    """Return hospitals with random names, and expected counts around ``size`` to one decimal."""
    expected = generator.lognormal(np.log(size), 0.7, count).round(1) + 0.1
    names = ["".join(generator.choice(list("bcdfglmnprst"), 7)).title() for _ in range(count)]
    names = [f"{name} Hospital" if generator.random() < suffix_share else name for name in names]
    return pd.DataFrame({"name": names, "o": generator.poisson(expected), "e": expected})


def add_regions(generator, hospitals, region_count, layout):
    """Return ``hospitals`` with a row for each region, whose index is negative."""
    regions = np.arange(len(hospitals)) * region_count // len(hospitals)
    subtotals = hospitals.groupby(regions)[["o", "e"]].sum().round(1)
    subtotals["name"] = simulate_hospitals(generator, region_count, 1, 0)["name"]
    table = pd.concat([subtotals.set_axis(-1 - subtotals.index), hospitals])
    order = np.argsort(np.append(np.arange(region_count), regions), kind="stable")
    orders = (order, order[::-1], np.arange(len(order)), generator.permutation(order))
    return table.iloc[orders[LAYOUTS.index(layout)]]


def classify_table(table):
    """Return "correct", "asks" or "wrong" for the rows that the search leaves out of ``table``."""
    try:
        is_redundant = read_count_table(table, ["o", "e"], ["name"]).is_redundant
    except cp.DataError:
        return "asks"
    return "correct" if np.array_equal(is_redundant, table.index < 0) else "wrong"


def measure_subtotals(generator, replicates):
    """Yield a row of results for each layout, with and without the word Hospital in the names."""
    for layout, has_suffix in product((*LAYOUTS, "no subtotals"), (True, False)):
        results = Counter()
        for regions, members, size, _ in product(
            (2, 3, 8), (2, 4, 8), (2, 10, 100), range(replicates)
        ):
            share = has_suffix * (1 if layout in LAYOUTS else 0.75)
            table = simulate_hospitals(generator, regions * members, size, share)
            if layout in LAYOUTS:
                table = add_regions(generator, table, regions, layout)
            results[classify_table(table)] += 1
        names = "distinct" if has_suffix else "alike"
        yield [layout, names, *(str(results[key]) for key in ("correct", "asks", "wrong"))]


def measure_blanks(generator, replicates):
    """Yield, for each rule, the rejections and the false flags of the first provider that pass."""
    provider = np.repeat(np.arange(20), 400)
    for name, rule in BLANK_RULES.items():
        rejected_count = false_flag_count = 0
        for _ in range(replicates):
            log_odds = logit(0.08) + generator.normal(size=len(provider))
            effects = np.append(0, generator.normal(0, 0.2, 19))[provider]
            y = generator.random(len(provider)) < expit(log_odds + effects)
            shares = generator.beta(2, 30, 20)[provider]
            is_blank = rule(y, provider, generator.random(len(y)), shares)
            is_blank |= generator.random(len(y)) < 0.02 * ("random" not in name)
            data = pd.DataFrame({"y": y * 1.0, "risk": expit(log_odds), "provider": provider})
            try:
                flag = get_first_flag(data.assign(y=data["y"].mask(is_blank)))
            except cp.DataError:
                rejected_count += 1
                continue
            false_flag_count += flag != "as expected" and flag != get_first_flag(data)
        yield [name, str(replicates), str(rejected_count), str(false_flag_count)]


def get_first_flag(data):
    review = cp.oe_ratio(data, outcome="y", risk="risk", by="provider", peers=False)
    return review.to_frame()["flag"].iloc[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=("subtotals", "blanks"))
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--seed", type=int, default=2027)
    args = parser.parse_args()
    generator = np.random.default_rng(args.seed)
    warnings.simplefilter("ignore", cp.ClinpredWarning)
    if args.check == "subtotals":
        header = ["Region rows", "Names", "Correct", "Error that asks", "Wrong"]
        rows = measure_subtotals(generator, args.replicates or 20)
    else:
        header = ["Blank outcomes", "Data sets", "Rejected", "Passed with a changed flag"]
        rows = measure_blanks(generator, args.replicates or 100)
    print(format_table_header(header), *map(format_table_row, rows), sep="\n")


if __name__ == "__main__":
    main()
