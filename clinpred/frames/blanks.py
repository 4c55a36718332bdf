"""Outcome columns in which a blank cell has a meaning: their detection, and the remedy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from string.templatelib import Template

import numpy as np
import pandas as pd
from scipy import special

from clinpred.errors import ClinpredError, DataError, format_values
from clinpred.frames import columns
from clinpred.frames.columns import (
    CategoricalArray,
    Data,
    Level,
    as_level,
    as_number,
    combine_codes,
)
from clinpred.messages import Alternatives, Message, Option
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray

MIN_BLANKS_PER_NON_EVENT = 4
"""With more blanks than this for each non-event, the non-events may be stray entries."""
FALSE_REJECTION_RATE = 0.001
"""A bound on the chance that outcomes missing at random get any group rejected."""
_MAX_STRAY_BLANKS = 2
_MIN_EXPECTED_BLANK_ZEROS = 0.5


def fill_blanks(data: Data, values: Mapping[str, object]) -> pd.DataFrame:
    """Return a copy of the data with the blank cells of some columns filled.

    Blank cells are missing values and whitespace-only text, in a column of any type. Use this
    where a blank outcome means "no event": otherwise those rows are excluded as unknown.

    Parameters
    ----------
    data : DataFrame or dict of columns
        A pandas, polars or Arrow table. It is not modified.
    values : mapping of str to scalar
        The fill value of each column. Text such as ``"0"`` is a number in a numeric column.

    Returns
    -------
    pandas.DataFrame
        The data, with the same index.

    Examples
    --------
    >>> cp.fill_blanks({"died": ["Y", None, " "]}, {"died": "N"}).died.tolist()
    ['Y', 'N', 'N']
    """
    frame = columns.as_frame(data)
    if not isinstance(values, Mapping):
        raise ClinpredError(
            f"values={values!r} must map each column to the value of its blank cells, as in "
            "{'died': 'N'}."
        )
    filled = frame.copy(deep=False)
    for name, value in values.items():
        if not pd.api.types.is_scalar(value) or pd.isna(value) or not str(value).strip():
            raise ClinpredError(
                f"The blank cells of {name!r} cannot be filled with {value!r}. "
                "Give one number or label, such as 0 or 'N'."
            )
        filled[name] = _fill_column(columns.read_column(frame, name), as_level(value))
    return filled


def _fill_column(values: columns.ColumnValues, fill_value: Level) -> Array | pd.Categorical:
    number = as_number(fill_value)
    if not isinstance(values, CategoricalArray) and number is not None:
        return np.where(np.isnan(values), number, values)
    labels = columns.to_categorical(values)
    existing = columns.find_level(labels.levels, fill_value)
    levels = (*labels.levels, fill_value) if existing is None else labels.levels
    fill_code = len(labels.levels) if existing is None else levels.index(existing)
    codes = np.where(labels.codes < 0, fill_code, labels.codes)
    categories = pd.Index(list(levels))
    if labels.is_declared:
        return pd.Categorical.from_codes(codes, categories)
    return categories.to_numpy()[codes]


@dataclass(frozen=True, eq=False)
class BlankPattern:
    """Masks of the rows with an event, with a non-event, and with a blank in ``column``.

    ``min_blank_share`` is the share of blank rows below which the data pass, since some outcomes
    can lack non-events. ``remedy`` ends the error message.
    """

    column: str
    is_event: BoolArray
    is_non_event: BoolArray
    is_blank: BoolArray
    min_blank_share: float
    remedy: Template | str

    def check(self, groups: Mapping[str, CategoricalArray]) -> None:
        """Raise DataError if blanks stand for non-events, in all rows or in one of ``groups``."""
        masks = np.array([self.is_event, self.is_non_event, self.is_blank])
        totals = np.count_nonzero(masks, axis=1)
        if self._is_suspect(totals):
            raise self._build_error(totals, "")
        for names, codes in iterate_groupings(groups):
            size = codes.max() + 1
            counts = np.array([np.bincount(codes[m & (codes >= 0)], None, size) for m in masks])
            rejected = np.flatnonzero(self._is_suspect(counts) & _has_excess_blanks(counts))
            if len(rejected):
                scope = describe_group(groups, names, codes, rejected)
                raise self._build_error(counts[:, rejected[0]], scope)

    def _is_suspect(self, counts: IntArray) -> IntArray:
        events, non_events, blanks = counts
        return (
            (events >= np.maximum(non_events, 1))
            & (blanks > MIN_BLANKS_PER_NON_EVENT * non_events)
            & (blanks >= self.min_blank_share * counts.sum(axis=0))
        )

    def _build_error(self, counts: IntArray, scope: str) -> DataError:
        events, non_events, blanks = counts
        return DataError(
            t"Column {self.column!r} is blank in {blanks:,} of {counts.sum():,} rows{scope}. "
            t"Of the others, {events:,} record an event and {non_events:,} record its absence, so "
            t"excluding the blank rows would overstate the event rate. {self.remedy}"
        )


def describe_fill_remedy(column: str, value: Level, is_event: bool = False) -> Message:
    """Return the instruction for stating that a blank in ``column`` means ``value``."""
    remedy = Alternatives(
        f"clinpred.fill_blanks(data, {{{column!r}: {value!r}}})",
        f'--fill-blanks "{column}={value}"',
    )
    removal = Alternatives(
        f"data.dropna(subset={column!r})", t"{Option('where', f'!is.na({column})')}"
    )
    return Message(
        t"If blank means {'the' if is_event else 'no'} event, use {remedy}. If blank means "
        t"unknown, remove those rows with {removal}."
    )


def describe_group(
    groups: Mapping[str, CategoricalArray], names: list[str], codes: IntArray, rejected: IntArray
) -> str:
    """Return a clause that names the first of the ``rejected`` codes, such as " where x is 1"."""
    row = (codes == rejected[0]).argmax()
    scope = " and ".join(
        f"{name} is {format_values([groups[name].levels[groups[name].codes[row]]])}"
        for name in names
    )
    suffix = f" (as in {len(rejected) - 1:,} more)" if len(rejected) > 1 else ""
    return f" where {scope}{suffix}" if names else ""


def reject_blank_events(column: str, is_blank: BoolArray, remedy: Message) -> None:
    """Raise DataError if a column that records no event has more than a stray blank."""
    if (blank_count := np.count_nonzero(is_blank)) > _MAX_STRAY_BLANKS:
        raise DataError(
            t"Column {column!r} records no event, and is blank in {blank_count:,} of "
            t"{len(is_blank):,} rows. {remedy}"
        )


def check_blank_zeros(
    column: str,
    counts: FloatArray,
    expected: FloatArray,
    is_blank: BoolArray,
    groups: Mapping[str, CategoricalArray],
) -> None:
    """Raise DataError if a table or a group has blanks, and far too few zeros for ``expected``."""
    is_recorded = (counts >= 0) & (expected > 0) & np.isfinite(counts + expected)
    if not is_blank.any() or not is_recorded.any():
        return
    ratio = counts[is_recorded].sum() / np.nansum(expected[is_recorded | is_blank])
    zero_chance = np.exp(-ratio * np.nan_to_num(expected).clip(0)).clip(max=1 - 1e-9)
    terms = (counts == 0, is_blank * zero_chance, is_recorded * np.log1p(-zero_chance))
    for names, codes in [([], np.zeros(len(counts), int)), *iterate_groupings(groups)]:
        zeros, blank_zeros, log_chance = (np.bincount(codes + 1, values)[1:] for values in terms)
        is_suspect = (zeros == 0) & (blank_zeros > _MIN_EXPECTED_BLANK_ZEROS)
        is_suspect &= np.exp(log_chance) * is_suspect.sum() < 10 * FALSE_REJECTION_RATE
        if is_suspect.any():
            scope = describe_group(groups, names, codes, np.flatnonzero(is_suspect))
            raise DataError(
                t"Column {column!r} has blanks but no 0{scope}, although small expected counts "
                t"should give some. Excluding the blank rows would overstate the event rate. "
                t"{describe_fill_remedy(column, 0)}"
            )


def check_blank_counts(
    column: str, counts: FloatArray, is_blank: BoolArray, groups: Mapping[str, CategoricalArray]
) -> None:
    """Raise DataError if most ``counts`` are blank and zero is hardly ever recorded."""
    if is_blank.any():
        remedy = describe_fill_remedy(column, 0)
        BlankPattern(column, counts > 0, counts == 0, is_blank, 0.5, remedy).check(groups)


def iterate_groupings(
    groups: Mapping[str, CategoricalArray],
) -> Iterator[tuple[list[str], IntArray]]:
    """Yield the names and group codes of each column, then of their combination."""
    for name, labels in groups.items():
        yield [name], labels.codes
    if len(groups) > 1:
        code_arrays = [labels.codes for labels in groups.values()]
        is_labelled = np.minimum.reduce(code_arrays) >= 0
        yield list(groups), np.where(is_labelled, combine_codes(code_arrays, len(is_labelled)), -1)


def _has_excess_blanks(counts: IntArray) -> BoolArray:
    """Return which groups have more blanks among rows without an event than chance allows.

    It is a one-sided binomial test against the other groups, with Bonferroni's correction.
    """
    _, non_events, blanks = counts
    sizes = non_events + blanks
    other_share = (blanks.sum() - blanks + 1) / (sizes.sum() - sizes + 2)
    return special.bdtrc(blanks - 1, sizes, other_share) * len(sizes) < FALSE_REJECTION_RATE
