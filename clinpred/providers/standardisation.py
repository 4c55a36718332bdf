"""Directly standardised rates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, DataError, format_values
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray, divide_or_nan
from clinpred.numerics.inference.intervals import compute_gamma_interval
from clinpred.options import check_positive, check_proportion
from clinpred.providers.inputs.count_table import read_count_table, reject_rows
from clinpred.providers.inputs.provider_index import (
    GroupColumns,
    ProviderIndex,
    check_column_names,
    format_provider_label,
)
from clinpred.providers.review import charts
from clinpred.result import Result, format_percent
from clinpred.suppression.rounding import round_counts
from clinpred.suppression.rules import EXCLUSION_NOTE, RuleName, SuppressionRule, select_rule

type StandardPopulation = Mapping[Any, float] | pd.Series | None

_MAX_CELLS = 20_000_000
_ROUNDING_NOTE = "Rates have two significant digits, so that they reveal no stratum's count."


@dataclass(frozen=True, repr=False, eq=False)
class StandardisedRates(Result):
    """The rate that each provider would have in a standard population.

    ``standardised_rates`` returns it.

    Attributes
    ----------
    level : float
        The confidence level of the intervals.
    per : float
        The multiplier of every rate.

    Examples
    --------
    >>> data = {"area": list("AABB"), "age": [1, 2] * 2, "deaths": [4, 8, 1, 19]}
    >>> rates = cp.standardised_rates(
    ...     data | {"n": [150, 50, 50, 150]},
    ...     observed="deaths", n="n", strata="age", by="area", per=100,
    ... )
    >>> rates.title
    'Directly standardised rate per 100, with 95% intervals'
    """

    level: float
    per: float
    _table: pd.DataFrame
    _notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return the table of rates, with a row for each provider.

        Returns
        -------
        pandas.DataFrame
            The counts ``n``, ``excluded`` and ``observed``, the ``crude`` rate, and the
            standardised rate ``estimate`` with its limits ``lower`` and ``upper``.

        Examples
        --------
        >>> data = {"area": list("AABB"), "age": [1, 2] * 2, "deaths": [4, 8, 1, 19]}
        >>> rates = cp.standardised_rates(
        ...     data | {"n": [150, 50, 50, 150]},
        ...     observed="deaths", n="n", strata="age", by="area", per=100,
        ... )
        >>> rates.to_frame()["crude"].round(1).tolist()
        [6.0, 10.0]
        """
        return self._table.copy()

    @property
    def title(self) -> str:
        """The heading of the printed result."""
        return f"{self._quantity}, with {format_percent(self.level)} intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        """The method, and notes on the data."""
        return self._notes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a caterpillar plot of the rates.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = {"area": list("AABB"), "age": [1, 2] * 2, "deaths": [4, 8, 1, 19]}
        >>> rates = cp.standardised_rates(
        ...     data | {"n": [150, 50, 50, 150]},
        ...     observed="deaths", n="n", strata="age", by="area", per=100,
        ... )
        >>> rates.plot().get_xlabel()
        'Directly standardised rate per 100 (95% interval)'
        """
        return charts.draw_caterpillar(self._table, ax, self._quantity, self.level)

    @property
    def _quantity(self) -> str:
        return "Directly standardised rate" + ("" if self.per == 1 else f" per {self.per:,g}")


def compute_standardised_rates(
    frame: pd.DataFrame,
    observed: str,
    strata: GroupColumns,
    by: GroupColumns,
    n: str | None,
    level: float,
    standard: StandardPopulation,
    per: float,
    suppress: RuleName | None = None,
    totals: bool | None = None,
) -> StandardisedRates:
    """Compute the rates. ``clinpred.standardised_rates`` describes the parameters."""
    level, per = check_proportion("level", level), check_positive("per", per)
    names, strata_names = check_column_names(by), check_column_names(strata, "strata")
    if not strata_names:
        raise ClinpredError(t"{Option('strata')} must name a column, such as an age band.")
    counts = read_count_table(
        frame, [observed] if n is None else [observed, n], names + strata_names, totals
    )
    rows = counts.rows
    events, sizes = counts.values[0, rows], np.ones(len(rows))
    is_invalid, problem = events > 1, f"{observed!r} is above 1"
    if n is not None:
        sizes = counts.values[1, rows]
        is_invalid, problem = (sizes == 0) & (events > 0), f"{n!r} is 0 beside events"
    remedy = t"Give each row's patients or person-time in {Option('n')}"
    reject_rows(frame, rows, is_invalid, problem, remedy)
    providers, stratum_index = (
        ProviderIndex.from_frame(frame, keys, rows, counts.is_redundant)
        for keys in (names, strata_names)
    )
    events, sizes = (_sum_cells(providers, stratum_index, values) for values in (events, sizes))
    stratum_labels = stratum_index.index[stratum_index.is_present]
    if suppress is not None:
        rule, index = select_rule(suppress), providers.index[providers.is_present]
        is_shown = ~_find_suppressed(rule, index, events, sizes)
        pooled_sizes = sizes[is_shown].sum(0) if is_shown.any() else sizes.sum(0)
        proportions = _compute_proportions(standard, stratum_labels, np.atleast_1d(pooled_sizes))
        columns = _compute_rounded_rates(rule, events, sizes, proportions, level, per)
        table = pd.DataFrame(columns, index).where(pd.Series(is_shown, index), axis=0)
        notes = _describe_rates(table[is_shown], strata_names, standard)
        notes += [rule.describe_effect(int((~is_shown).sum()), "provider"), _ROUNDING_NOTE]
        notes += [EXCLUSION_NOTE] if counts.flow.excluded else []
        return StandardisedRates(level, per, table.reindex(providers.index), tuple(notes))
    proportions = _compute_proportions(standard, stratum_labels, np.atleast_1d(sizes.sum(0)))
    rates, expand = _compute_rates(events, sizes, proportions, level), providers.expand_values
    table = pd.DataFrame(
        {
            "n": expand(np.atleast_1d(sizes.sum(1)), 0),
            "excluded": providers.excluded_counts,
            "observed": expand(events.sum(1).astype(int), 0),
            **{name: per * expand(rate) for name, rate in rates.items()},
        },
        providers.index,
    )
    notes = _describe_rates(table, strata_names, standard)
    if counts.flow.excluded:
        notes.append(counts.flow.describe())
    return StandardisedRates(level, per, table, (*notes, *counts.notes))


def _sum_cells(providers: ProviderIndex, strata: ProviderIndex, values: FloatArray) -> FloatArray:
    """Return the sums of ``values``, of shape (providers, strata)."""
    height, width = providers.is_present.sum(), strata.is_present.sum()
    if height * width > _MAX_CELLS:
        raise DataError(f"{height:,} providers by {width:,} strata is too many. Use wider strata.")
    sums = np.bincount(providers.codes * width + strata.codes, values, height * width)
    return sums.reshape(height, width)


def _compute_proportions(
    standard: StandardPopulation, strata: pd.Index, sizes: FloatArray
) -> FloatArray:
    """Return the proportion of ``standard``, or else of ``sizes``, in each of ``strata``."""
    option = Option("standard")
    if standard is not None:
        if not isinstance(standard, Mapping | pd.Series):
            raise ClinpredError(t"{option} must be a dict or Series from stratum to population.")
        population = {format_provider_label(key): size for key, size in standard.items()}
        labels = [format_provider_label(key) for key in strata]
        unmatched = [key for key in labels if key not in population]
        unmatched += [key for key, size in population.items() if key not in labels and size != 0]
        if unmatched:
            raise DataError(
                t"The strata {format_values(unmatched)} are in only one of the data and {option}. "
                t"Give both the same strata, merging some if need be."
            )
        sizes = pd.to_numeric(pd.Series(population)[labels], errors="coerce").to_numpy(float)
    if not (np.isfinite(sizes).all() and (sizes >= 0).all() and sizes.any()):
        raise DataError("The standard population must hold numbers of 0 or more, not all 0.")
    return sizes / sizes.sum()


def _compute_rates(
    events: FloatArray, sizes: FloatArray, proportions: FloatArray, level: float
) -> dict[str, FloatArray]:
    """Return the rate columns, from ``events`` and ``sizes`` of shape (providers, strata)."""
    crude, is_used = divide_or_nan(events.sum(1), sizes.sum(1)), proportions > 0
    weights, events = divide_or_nan(proportions[is_used], sizes[:, is_used]), events[:, is_used]
    rate, variance = (weights * events).sum(1), (weights**2 * events).sum(1)
    lower, upper = compute_gamma_interval(rate, variance, weights.max(1), level)
    return {"crude": crude, "estimate": rate, "lower": lower, "upper": upper}


def _find_suppressed(
    rule: SuppressionRule, index: pd.Index, events: FloatArray, sizes: FloatArray
) -> BoolArray:
    """Return the mask of the providers to hide, from arrays of shape (providers, strata)."""
    # The count, the rate and its interval are three equations for the events in each stratum.
    is_solvable = rule.is_small(events).any(1) & (np.count_nonzero(events, 1) <= 3)
    observed, n = events.sum(1), sizes.sum(1)
    is_binary = bool((events <= sizes).all() and (sizes % 1 == 0).all())
    return rule.find_suppressed(index, observed, n, n, is_binary, is_solvable)


def _compute_rounded_rates(
    rule: SuppressionRule,
    events: FloatArray,
    sizes: FloatArray,
    proportions: FloatArray,
    level: float,
    per: float,
) -> dict[str, FloatArray]:
    """Return the columns to publish. Rates use the rule's rounded totals, and have two digits."""
    margin: FloatArray | float = 0.0
    if rule.step:
        events, sizes = (
            np.nan_to_num(divide_or_nan(cells, totals) * round_counts(totals, rule.step))
            for cells, totals in ((a, a.sum(1, keepdims=True)) for a in (events, sizes))
        )
        margin = np.nan_to_num(divide_or_nan(rule.step // 2, events.sum(1)))
    rates = _compute_rates(events, sizes, proportions, level)
    rates |= {"lower": rates["lower"] * (1 - margin), "upper": rates["upper"] * (1 + margin)}
    rounded = {name: np.array([float(f"{per * v:.2g}") for v in rates[name]]) for name in rates}
    return {"n": sizes.sum(1).round(6), "observed": events.sum(1).round(), **rounded}


def _describe_rates(
    table: pd.DataFrame, strata: tuple[str, ...], standard: StandardPopulation
) -> list[str]:
    population = "all providers together" if standard is None else "the given standard"
    notes = [
        f"Standardised by {' and '.join(strata)} to {population}. Intervals are Fay and Feuer's, "
        "which treat events as Poisson and are wide when risks are high."
    ]
    if unrated := [format_provider_label(key) for key in table.index[table["estimate"].isna()]]:
        notes.append(
            f"There is no rate for {format_values(unrated)}: a stratum has nobody in it. Use wider "
            "strata."
        )
    return notes
