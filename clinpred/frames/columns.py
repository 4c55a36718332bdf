"""Conversion of a user's table to float64 arrays and categorical codes."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from numbers import Real
from string.templatelib import Template
from typing import Any

import numpy as np
import pandas as pd

from clinpred.errors import DataError, format_values, warn
from clinpred.frames.identifiers import check_distinct_identifiers, find_unpadded_codes
from clinpred.frames.integers import restore_long_integers
from clinpred.messages import Alternatives, Option
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray

type Data = Any
"""A pandas, polars or Arrow table, a dict of columns, or a dict or Series for one patient."""
type Level = bool | int | float | str
type Extremes = tuple[float, float]
MAX_MAGNITUDE = 1e100
"""The largest magnitude of a number in a model, so that products and squares cannot overflow."""
_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014", "''\"\"----", "\u200b\u2060\ufeff\xad"
)
"""The quotes and dashes that word processors substitute, and invisible characters."""
_LARGE_FRAME_SIZE = 1_000_000
_NUMERIC_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEMPORAL_TYPES = {"datetime64", "datetime", "date", "time", "period"}


@dataclass(frozen=True)
class CategoricalArray:
    """``codes`` into ``levels``; -1 is missing. ``is_declared`` marks a categorical dtype.

    ``notes`` holds sentences for the result on spellings that were merged.
    """

    codes: IntArray
    levels: tuple[Level, ...]
    is_declared: bool = False
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: IntArray | BoolArray | slice) -> CategoricalArray:
        return CategoricalArray(self.codes[rows], self.levels, self.is_declared, self.notes)

    def count_levels(self, weights: FloatArray | None = None) -> Array:
        """Return the number of rows, or the sum of ``weights``, at each level."""
        return np.bincount(self.codes + 1, weights, len(self.levels) + 1)[1:]

    def get_observed_levels(self) -> tuple[Level, ...]:
        """Return the levels that occur in at least one row."""
        return tuple(v for v, count in zip(self.levels, self.count_levels(), strict=True) if count)

    def map_levels(self, values: Iterable[object], missing: float = np.nan) -> Array:
        """Return for each row the element of ``values`` at its code, or ``missing``."""
        return np.array([*values, missing])[self.codes]

    def recode(self, levels: tuple[Level, ...]) -> CategoricalArray:
        """Return the array coded against ``levels``. A value not in ``levels`` becomes missing."""
        if levels == self.levels:
            return CategoricalArray(self.codes, levels, True)
        code_by_level = {level: code for code, level in enumerate(levels)}
        return CategoricalArray(
            self.map_levels([code_by_level.get(v, -1) for v in self.levels], -1), levels, True
        )


type ColumnValues = FloatArray | CategoricalArray


def as_frame(data: Data) -> pd.DataFrame:
    """Return ``data`` as a pandas DataFrame, without copying one that already is."""
    if isinstance(data, pd.DataFrame):
        return _convert_column_names(data)
    if hasattr(data, "to_pandas"):
        return as_frame(restore_long_integers(data.to_pandas(), data))
    try:
        if isinstance(data, pd.Series):
            return as_frame(pd.DataFrame([data.to_dict()], [0 if data.name is None else data.name]))
        if isinstance(data, Mapping):
            is_single_row = all(np.ndim(v) == 0 for v in data.values())
            return as_frame(pd.DataFrame([dict(data)] if is_single_row else dict(data)))
        if isinstance(data, list) and all(isinstance(row, Mapping) for row in data):
            return as_frame(pd.DataFrame(data))
    except (ValueError, TypeError, OverflowError) as error:
        raise DataError(f"The data do not form a table: {error}.") from error
    raise DataError(
        f"The data must be a DataFrame or a dict of columns, not {type(data).__name__}. "
        "To read a file, use clinpred.read_table(path)."
    )


def _convert_column_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Return ``frame`` with string column names, as a formula spells them: 2024 is "2024"."""
    if frame.columns.nlevels > 1:
        raise DataError(
            f"The columns have names of several levels, such as {format_values(frame.columns[:2])}"
            ". Give each column one name."
        )
    if frame.columns.inferred_type in ("string", "empty"):
        return frame
    return frame.rename(columns=str)


def copy_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a copy that no later edit of ``frame`` or of its arrays can change.

    pandas' copy-on-write does not cover ``frame[name].array``, or an array that the frame was built
    on. Arrow buffers, which hold text columns, are immutable and stay shared.
    """
    if frame.size < _LARGE_FRAME_SIZE:
        return frame.copy()
    # DataFrame.copy also consolidates the blocks, which copies most values a second time.
    columns = {index: frame.iloc[:, index].array.copy() for index in range(frame.shape[1])}
    return pd.DataFrame(columns, frame.index.view(), copy=False).set_axis(
        frame.columns.view(), axis=1
    )


def find_column(names: Collection[str], name: str) -> str | None:
    """Return ``name`` if it is in ``names``, or else its only match apart from case and spaces."""
    if not isinstance(name, str):
        return None
    if name in names:
        return name
    matches = [other for other in names if normalise_text(str(other)) == normalise_text(name)]
    return matches[0] if len(matches) == 1 else None


def match_column_names(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return ``frame`` with each column that ``find_column`` matches spelled as in ``names``."""
    matches = {name: find_column(frame.columns, name) for name in names if isinstance(name, str)}
    renamed = {old: new for new, old in matches.items() if old is not None and old not in matches}
    return frame.rename(columns=renamed) if renamed else frame


def require_column(frame: pd.DataFrame, name: str) -> None:
    """Raise unless ``name`` identifies exactly one column, suggesting the closest match."""
    if not isinstance(name, str):
        remedy = "Add the values to the data first, as in data.assign(name=values)."
        if hasattr(name, "oe_ratio"):
            remedy = "A model has its own methods, as in model.validate(data)."
        raise DataError(f"Give the name of a column, not {type(name).__name__}. {remedy}")
    if name not in frame.columns:
        name_by_key = {normalise_text(str(column)): column for column in frame.columns}
        matches = get_close_matches(normalise_text(name), name_by_key, 1)
        hint = f"Did you mean {name_by_key[matches[0]]!r}? " if matches else ""
        if name in frame.index.names:
            hint = "It is in the index: use data.reset_index(). "
        raise DataError(
            f"The data have no column {name!r}. {hint}"
            f"The columns are {format_values(frame.columns, 20)}."
        )
    if not frame.columns.is_unique and (count := frame.columns.tolist().count(name)) > 1:
        raise DataError(f"The data have {count} columns named {name!r}. Keep one.")


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Raise if any of ``names`` is not a column, listing all that are absent."""
    if absent := [name for name in names if find_column(frame.columns, name) is None]:
        try:
            require_column(frame, absent[0])
        except DataError as error:
            suffix = f" Also absent: {format_values(absent[1:])}." if absent[1:] else ""
            raise DataError(f"{error}{suffix}") from None


def get_series(frame: pd.DataFrame, name: str) -> pd.Series:
    """Return the column ``name``, which must exist and be unique, in any letter case."""
    name = find_column(frame.columns, name) or name
    require_column(frame, name)
    return frame[name]


def read_column(frame: pd.DataFrame, name: str) -> ColumnValues:
    """Return a column as float64 with NaN for missing, or as codes if it is text or categorical.

    A duration is a number of days.
    """
    return convert_series(get_series(frame, name))


def convert_series(column: pd.Series) -> ColumnValues:
    """Return ``column`` converted as by ``read_column``."""
    inferred_type = _infer_type(column)
    if inferred_type in _NUMERIC_TYPES:
        values = _convert_to_float(column)
        is_float32 = column.dtype.kind == "f" and getattr(column.dtype, "itemsize", 8) == 4
        return _round_float32(values) if is_float32 else values
    if inferred_type in ("timedelta", "timedelta64"):
        return pd.to_timedelta(column).to_numpy("timedelta64[us]") / np.timedelta64(1, "D")
    if inferred_type in _TEMPORAL_TYPES:
        raise DataError(
            f"Column {column.name!r} holds dates or times, such as "
            f"{format_values(column.dropna()[:3])}. "
            "Turn them into a number first, such as days since a fixed date. For follow-up, "
            "write Surv(exit - entry, status)."
        )
    return _convert_to_categorical(column)


def is_boolean(column: pd.Series) -> bool:
    """Return whether ``column`` holds booleans."""
    return _infer_type(column) == "boolean"


def holds_dates(column: pd.Series) -> bool:
    """Return whether ``column`` holds dates or timestamps, as opposed to their text."""
    return _infer_type(column) in ("datetime64", "datetime", "date")


def read_numbers(frame: pd.DataFrame, name: str) -> FloatArray:
    """Return the column ``name`` as finite numbers, with NaN for missing."""
    return check_magnitude(to_numbers(read_column(frame, name), name), name, frame.index)


def compute_extremes(values: FloatArray) -> Extremes:
    """Return the minimum and maximum without NaN; ``(inf, -inf)`` if there is no value."""
    minimum = np.fmin.reduce(values, initial=np.inf)
    return float(minimum), float(np.fmax.reduce(values, initial=-np.inf))


def check_magnitude(
    values: FloatArray, name: str, index: pd.Index, extremes: Extremes | None = None
) -> FloatArray:
    """Return ``values``, or raise if one is infinite or exceeds ``MAX_MAGNITUDE``."""
    minimum, maximum = extremes or compute_extremes(values)
    if maximum > MAX_MAGNITUDE or minimum < -MAX_MAGNITUDE:
        is_invalid = np.abs(values) > MAX_MAGNITUDE
        raise DataError(
            f"Column {name!r} is {describe_invalid_values(values, index, is_invalid)}. "
            "Correct the value or mark it as missing."
        )
    return values


def read_groups(frame: pd.DataFrame, name: str) -> CategoricalArray:
    """Return a grouping column, such as a hospital or a quarter, as categorical codes.

    Labels that differ only in case, spaces or Unicode form are merged, with a warning and a note.
    So are codes that lost their leading zeros, if a column of names shows that they are the same.
    """
    labels = _convert_to_categorical(get_series(frame, name))
    labels = _merge_spellings(labels, name, find_unpadded_codes(frame, labels.levels, labels.codes))
    check_distinct_identifiers(labels.levels, name)
    return labels


def _merge_spellings(
    labels: CategoricalArray, name: str, aliases: Mapping[object, str]
) -> CategoricalArray:
    """Return ``labels`` without unused levels, and with each label in its commonest spelling."""
    count_by_level = dict(zip(labels.levels, labels.count_levels().tolist(), strict=True))
    observed = tuple(level for level, count in count_by_level.items() if count)
    spellings: dict[str, list[Level]] = {}
    for level in observed if str in map(type, observed) else ():
        spellings.setdefault(aliases.get(level) or normalise_text(str(level)), []).append(level)
    groups = [group for group in spellings.values() if len(group) > 1]
    if not groups:
        return labels if len(observed) == len(labels.levels) else labels.recode(observed)
    replacements: dict[Level, Level] = {}
    for group in groups:
        # Of equally common spellings, one in mixed case with plain spaces is preferred.
        group.sort(
            key=lambda v: (v in aliases, -count_by_level[v], str(v).isupper(), len(ascii(v)))
        )
        replacements |= dict.fromkeys(group[1:], group[0])
    note = warn_of_merged_spellings(groups, name)
    levels = tuple(level for level in observed if level not in replacements)
    respelled = CategoricalArray(labels.codes, tuple(replacements.get(v, v) for v in labels.levels))
    return CategoricalArray(respelled.recode(levels).codes, levels, labels.is_declared, (note,))


def warn_of_merged_spellings(groups: Sequence[Sequence[Level]], name: str) -> str:
    """Warn that each of ``groups`` is read as its first spelling, and return the message."""
    examples = "; ".join(f"{format_values(group[1:], 3)} as {group[0]!r}" for group in groups[:5])
    suffix = f"; and {len(groups) - 5:,} more" if len(groups) > 5 else ""
    note = f"Different spellings of one {name} were combined: {examples}{suffix}."
    warn(note)
    return note


def suggest_replacement(name: str, value: Level) -> Template:
    """Return the command-line flag that reads ``value``, such as 90+, as its number or missing."""
    number = re.fullmatch(r"[<>≤≥=\s]*(\d+(?:\.\d+)?)\s*\+?", str(value))
    flag = Option("replace", f"{name}:{value}={number[1] if number else ''}")
    return t"{flag} to read {value!r} as {number[1] if number else 'missing'}"


def to_numbers(values: ColumnValues, name: str) -> FloatArray:
    """Return ``values`` as numbers, parsing text or categories. "12.5%" is 0.125."""
    if not isinstance(values, CategoricalArray):
        return values
    if all(str(level).endswith("%") for level in values.get_observed_levels()):
        numbers = [as_number(f"{str(level)[:-1].strip()}e-2") for level in values.levels]
        if None not in numbers:
            return values.map_levels(numbers)
    non_numeric = [level for level in values.get_observed_levels() if as_number(level) is None]
    if non_numeric:
        remedy = Alternatives(
            "mark them as missing", t"add {suggest_replacement(name, non_numeric[0])}"
        )
        raise DataError(
            t"Column {name!r} must hold numbers, but holds {format_values(non_numeric)}. "
            t"Correct these values or {remedy}."
        )
    numbers = [as_number(level) for level in values.levels]
    return values.map_levels(np.nan if number is None else number for number in numbers)


def to_categorical(values: ColumnValues) -> CategoricalArray:
    """Return ``values`` as categorical codes, with numeric levels sorted."""
    if isinstance(values, CategoricalArray):
        return values
    codes, uniques = pd.factorize(values, sort=True)
    return CategoricalArray(codes, tuple(as_level(value) for value in uniques.tolist()))


def check_distinct_levels(labels: CategoricalArray, name: str) -> CategoricalArray:
    """Return ``labels`` without unused levels. Raise if two differ only in case or whitespace."""
    level_by_key: dict[object, Level] = {}
    observed_levels = labels.get_observed_levels()
    has_text = any(isinstance(level, str) for level in observed_levels)
    for level in observed_levels:
        other = level_by_key.setdefault(normalise_text(str(level)) if has_text else level, level)
        if other != level:
            raise DataError(
                f"Column {name!r} has the levels {other!r} and {level!r}, which differ only in "
                "case, spaces or type. Spell them one way, or rename one if they do differ."
            )
    levels = tuple(level_by_key.values())
    return labels if len(levels) == len(labels.levels) else labels.recode(levels)


def combine_codes(columns: Sequence[IntArray], row_count: int) -> IntArray:
    """Return a code from 0 for each combination of the codes in ``columns``, which may be -1."""
    combined = np.zeros(row_count, np.intp)
    for codes in columns:
        combined = pd.factorize(combined * (codes.max() + 2) + codes + 1)[0]
    return combined


def is_missing(values: ColumnValues) -> BoolArray:
    """Return a mask of the missing ``values``."""
    return values.codes < 0 if isinstance(values, CategoricalArray) else np.isnan(values)


def as_number(level: Level) -> float | None:
    """Return ``level`` as a finite number, or None if it is not one."""
    try:
        value = float(level)
    except ValueError, OverflowError:
        return None
    return value if math.isfinite(value) and "_" not in str(level) else None


def as_level(value: object) -> Level:
    """Return the canonical form in which levels are compared and stored: 2.0 is 2."""
    if type(value) is str:
        return value
    if isinstance(value, pd.Interval):
        opening, closing = "(["[value.closed_left], ")]"[value.closed_right]
        return f"{opening}{as_level(value.left)}, {as_level(value.right)}{closing}"
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Real | Decimal):
        exact: Decimal | float = value if isinstance(value, Decimal) else float(value)
        return round(exact) if float(value).is_integer() else float(value)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)


def normalise_text(text: str) -> str:
    """Return ``text`` case-folded, NFC-normalised, with plain quotes and without whitespace."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return "".join(text.split()).casefold()


def find_level(levels: Iterable[Level], value: object) -> Level | None:
    """Return the level equal to ``value`` or spelled like it: ``"2"`` matches 2."""
    return next((v for v in levels if v == value or str(v) == str(value)), None)


def describe_rows(index: pd.Index, mask: BoolArray) -> str:
    """Return the labels in ``index`` of the rows in ``mask``, for a message."""
    rows = np.flatnonzero(mask)
    suffix = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
    return f"{'rows' if len(rows) > 1 else 'row'} {format_values(index[rows[:5]])}{suffix}"


def describe_invalid_values(values: FloatArray, index: pd.Index, mask: BoolArray) -> str:
    """Return the first of the ``values`` in ``mask``, and the invalid rows, for a message."""
    invalid = values[mask]
    if len(np.unique(invalid)) == 1:
        return f"{invalid[0]:g} in {describe_rows(index, mask)}"
    others = mask & (np.cumsum(mask) > 1)
    first = f"{invalid[0]:g} in {describe_rows(index, mask & ~others)}"
    return f"{first} (and is wrong in {describe_rows(index, others)})"


def _infer_type(column: pd.Series) -> str:
    """Return the type of the cells, as named by pandas' ``infer_dtype``."""
    dtype = column.dtype
    if dtype.kind in "fiubmM":
        return {"b": "boolean", "m": "timedelta", "M": "datetime"}.get(dtype.kind, "floating")
    if isinstance(dtype, pd.ArrowDtype):
        type_names = {"Decimal": "decimal", "time": "time", "NAType": "empty"}
        return type_names.get(dtype.type.__name__, "other")
    return pd.api.types.infer_dtype(column, skipna=True) if dtype == np.object_ else "other"


def _convert_to_float(column: pd.Series) -> FloatArray:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return column.to_numpy().astype(np.float64, copy=False)
    try:
        cells = column if column.dtype.kind in "fiub" else column.astype(object)
        return cells.to_numpy(np.float64, na_value=np.nan)
    except OverflowError as error:
        raise DataError(
            f"Column {column.name!r} holds a vast number, beyond float64. Correct it."
        ) from error


def _round_float32(values: FloatArray) -> FloatArray:
    """Round float32 ``values`` to the decimals that they represent, so that 1.2 > 1.2 is False."""
    with np.errstate(all="ignore"):
        scale = 10 ** np.clip(5 - np.floor(np.log10(np.abs(values))), 0, 22)
        rounded = np.rint(values * scale) / scale
        return np.where(rounded.astype(np.float32) == values, rounded, values)


def _convert_to_categorical(column: pd.Series) -> CategoricalArray:
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    if is_declared:
        codes, uniques = column.array.codes.astype(np.intp), column.dtype.categories
    else:
        try:
            codes, uniques = pd.factorize(column)
        except (TypeError, NotImplementedError) as error:
            nested = [cell for cell in column if not pd.api.types.is_scalar(cell)]
            raise DataError(
                f"Column {column.name!r} holds values such as {format_values(nested[:1])}. "
                "Each cell must be one number or one label."
            ) from error
    unsorted = CategoricalArray(codes, tuple(map(as_level, uniques.tolist())))
    levels = [level for level in dict.fromkeys(unsorted.levels) if str(level).strip()]
    if not is_declared:
        levels.sort(key=lambda level: (isinstance(level, str), level))
    return CategoricalArray(unsorted.recode(tuple(levels)).codes, tuple(levels), is_declared)
