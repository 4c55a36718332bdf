"""A predictor column: its summary in the development data, and the values that it accepts."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from clinpred.errors import DataError, format_values
from clinpred.formula.expression import COMPARISON_TOLERANCE, snap_levels
from clinpred.formula.parser import quote_name
from clinpred.frames import columns
from clinpred.frames.columns import (
    CategoricalArray,
    ColumnValues,
    Level,
    as_level,
    as_number,
    normalise_text,
)
from clinpred.messages import Alternatives, Option
from clinpred.numerics.arrays import (
    BoolArray,
    FloatArray,
    compute_moments,
    compute_quantiles,
)
from clinpred.numerics.tolerance import is_close

MAX_LEVELS = 500
_QUARTILE_PROBABILITIES = np.linspace(0, 1, 5)
_DATE = re.compile(
    r"\d{1,4}([-/. ])(\d{1,2}|[a-z]{3,9})\1\d{1,4}|\d{1,2}[a-z]{3}\d{2}|[a-z]{3,9} \d{1,2}, \d{4}",
    re.IGNORECASE,
)
_NUMBER_WITH_UNIT = re.compile(r"[<>≤≥=~$£€\s]*-?\d[\d,.']*\s*[^\d\s]*\s*")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")


@dataclass(frozen=True)
class Variable:
    """Summaries are None or empty for a published model that does not state them.

    A category without ``levels`` accepts any text. ``is_integer`` is True if every value was an
    integer.
    """

    name: str
    kind: Literal["number", "boolean", "category"] = "number"
    levels: tuple[Level, ...] = ()
    proportions: tuple[float, ...] = ()
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    sd: float | None = None
    quartiles: tuple[float, ...] = ()
    is_integer: bool = False

    @classmethod
    def from_values(
        cls,
        name: str,
        values: ColumnValues,
        weights: FloatArray | None,
        *,
        boolean: bool,
        category: bool,
    ) -> Variable:
        """Summarise complete ``values``. ``category`` is True where the formula uses ``C()``."""
        if isinstance(values, CategoricalArray) or category:
            labels = merge_close_levels(columns.to_categorical(values))
            _check_category(name, labels, declared=category or labels.is_declared)
            labels = columns.check_distinct_levels(labels, name)
            levels = tuple(map(bool, labels.levels)) if boolean else labels.levels
            counts = labels.count_levels(weights)
            return cls(name, "category", levels, tuple((counts / counts.sum()).tolist()))
        low, *quartiles, high = compute_quantiles(values, weights, _QUARTILE_PROBABILITIES).tolist()
        mean, sd = compute_moments(values, weights)
        kind: Literal["number", "boolean"] = "boolean" if boolean else "number"
        is_integer = low.is_integer() and bool((values == np.floor(values)).all())
        return cls(name, kind, (), (), low, high, mean, sd, tuple(quartiles), is_integer)

    @property
    def typical(self) -> Level:
        """The median, rounded for integers, or the most frequent level."""
        if self.kind == "category":
            return self.levels[int(np.argmax(self.proportions or [0]))] if self.levels else "other"
        if self.quartiles:
            median = self.quartiles[1]
            return float(round(median)) if self.is_integer or self.kind == "boolean" else median
        return 1.0 if self.low is None or self.high is None else (self.low + self.high) / 2

    def read_values(self, frame: pd.DataFrame) -> ColumnValues:
        """Return this column of ``frame``, validated."""
        if self.kind == "category":
            return self.match_levels(columns.read_column(frame, self.name))
        values = columns.read_numbers(frame, self.name)
        if self.kind == "boolean" and (is_invalid := np.abs(values * (values - 1)) > 0).any():
            raise DataError(
                f"Column {self.name!r} must be True or False (or 1 or 0), but holds "
                f"{format_values(np.unique(values[is_invalid]))}. Recode these values."
            )
        return values

    def match_levels(self, values: ColumnValues) -> ColumnValues:
        """Return categorical ``values`` coded against ``levels``, and others unchanged."""
        if self.kind != "category":
            return values
        labels = columns.to_categorical(values)
        return match_levels(labels, self.levels, f"Column {self.name!r}") if self.levels else labels

    def match_levels_except(self, values: ColumnValues, is_ignored: BoolArray) -> CategoricalArray:
        """Apply ``match_levels``, but code any value in ``is_ignored`` rows as the first level."""
        labels = columns.to_categorical(values)
        used = replace(labels, codes=np.where(is_ignored, -1, labels.codes))
        codes = match_levels(used, self.levels, f"Column {self.name!r}").codes
        return CategoricalArray(np.where(is_ignored & (labels.codes >= 0), 0, codes), self.levels)

    def fill_with_typical(self, values: ColumnValues) -> ColumnValues:
        """Return ``values`` with each missing value replaced by ``typical``."""
        if isinstance(values, CategoricalArray):
            code = values.levels.index(self.typical)
            return CategoricalArray(np.where(values.codes < 0, code, values.codes), values.levels)
        return np.where(np.isnan(values), self.typical, values)


def merge_close_levels(labels: CategoricalArray) -> CategoricalArray:
    """Merge numeric levels that differ by rounding error into one with few digits."""
    if not any(type(level) is float for level in labels.levels):
        return labels
    numbers = sorted(level for level in labels.levels if not isinstance(level, str))
    values = np.array(numbers, float)
    is_new = ~is_close(values[1:], values[:-1], COMPARISON_TOLERANCE)
    starts = [0, *(np.flatnonzero(is_new) + 1), len(numbers)]
    if len(starts) > len(numbers):
        return labels
    replacements: dict[Level, Level] = {}
    for start, stop in pairwise(starts):
        cluster = numbers[start:stop]
        replacements |= dict.fromkeys(cluster, _choose_shortest(cluster))
    merged = tuple(replacements.get(level, level) for level in labels.levels)
    recoded = CategoricalArray(labels.codes, merged).recode(tuple(dict.fromkeys(merged)))
    return replace(recoded, is_declared=labels.is_declared)


def _choose_shortest(cluster: list[float]) -> Level:
    """Return the number with the fewest digits that equals each number in ``run``."""
    rounded = as_level(
        round(cluster[0], 3) if abs(cluster[0]) > 1e9 else float(f"{cluster[0]:.12g}")
    )
    candidates = [*cluster, rounded] if len(cluster) > 1 else cluster
    return min(candidates, key=lambda level: len(str(level)))


def match_levels(
    labels: CategoricalArray, levels: tuple[Level, ...], subject: str
) -> CategoricalArray:
    """Return ``labels`` coded against ``levels``. ``subject`` begins the error message."""
    if labels.levels == levels:
        return CategoricalArray(labels.codes, levels)
    level_set, level_by_text = set(levels), {str(level): level for level in levels}
    matched = tuple(v if v in level_set else level_by_text.get(str(v), v) for v in labels.levels)
    matched = snap_levels(matched, levels)
    labels = CategoricalArray(labels.codes, matched)
    if unknown := [level for level in labels.get_observed_levels() if level not in level_set]:
        has_similar = {normalise_text(str(v)) for v in unknown} & {
            normalise_text(str(v)) for v in levels
        }
        remedy = "Match their case and spaces" if has_similar else "Recode it or mark it as missing"
        flags = Alternatives("", t", with {Option('replace')}")
        raise DataError(
            t"{subject} holds {format_values(unknown)}, which the model has not seen. "
            t"The known levels are {format_values(levels, 20)}. {remedy}{flags}."
        )
    return labels.recode(levels)


def _check_category(name: str, labels: CategoricalArray, declared: bool) -> None:
    """Reject numbers, dates and identifiers that would become many indicator columns."""
    observed_levels = labels.get_observed_levels()
    levels = [
        str(level) for level in (*observed_levels[:MAX_LEVELS], *observed_levels[MAX_LEVELS:][-20:])
    ]
    if not declared:
        _reject_numeric_or_date_text(name, levels)
    if len(observed_levels) > min(MAX_LEVELS, max(len(labels) / 2, 10)):
        raise DataError(
            f"Column {name!r} has {len(observed_levels):,} different values in {len(labels):,} "
            f"rows, such as {format_values(levels[:3])}. If it identifies patients, leave it out. "
            f"Otherwise merge its levels; the limit is {MAX_LEVELS}, and half the number of rows."
        )


def _reject_numeric_or_date_text(name: str, levels: list[str]) -> None:
    """Reject text that is mostly numbers or dates. A few labels such as 2a and 2b pass."""
    non_numeric = [v for v in levels if as_number(v) is None]
    number_pattern = _NUMBER_WITH_UNIT if len(levels) > 20 else _DECIMAL_COMMA
    if 2 * sum(bool(_DATE.match(v)) for v in levels) > len(levels):
        raise DataError(
            f"Column {name!r} holds dates, such as {format_values(levels[:3])}. Turn them into a "
            "number first, such as days since a fixed date."
        )
    if 2 * sum(not number_pattern.fullmatch(v.strip()) for v in non_numeric) <= len(levels):
        evidence = (
            f"because of {format_values(non_numeric)}"
            if non_numeric
            else f"such as {format_values(levels, 3)}"
        )
        flag = t", add {columns.suggest_replacement(name, non_numeric[0])}" if non_numeric else ""
        conversion = Alternatives(" and use pandas.to_numeric", flag)
        raise DataError(
            t"Column {name!r} holds numbers stored as text, {evidence}. Correct such "
            t"values{conversion}, or write C({quote_name(name)}) for categories."
        )


def is_indicator(variable: Variable) -> bool:
    """Return whether a numeric column holds only 0 and 1."""
    return variable.is_integer and (variable.low, variable.high) == (0, 1)
