"""The row filter ``where=``, a condition in the formula language."""

import re
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import pandas as pd

from clinpred.errors import DataError, FormulaError, format_values, warn
from clinpred.formula.expression import (
    CENTRING_OPERATIONS,
    LOGICAL_OPERATIONS,
    Node,
    evaluate_expression,
)
from clinpred.formula.parser import parse_formula, quote_name
from clinpred.frames.columns import (
    CategoricalArray,
    ColumnValues,
    as_number,
    get_series,
    holds_dates,
    is_missing,
    normalise_text,
    read_column,
    require_columns,
    to_categorical,
    to_numbers,
)
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.options import check_text
from clinpred.tables.date_columns import convert_dates, convert_to_days, read_dates
from clinpred.tables.dates import is_date_text

_QUOTED = r"""("[^"]*"|'[^']*'|`[^`]*`)"""
_IS_MISSING = "is.na "
"""The prefix of the derived column that stands for ``is.na(column)`` in a parsed condition."""
_EQUALITIES = frozenset({"==", "!=", "in"})
_COMPARISONS = _EQUALITIES | {"<", "<=", ">", ">="}


@dataclass(frozen=True, eq=False)
class FilteredRows:
    """The selected rows as ``frame``, their indices in the input, and sentences for the result."""

    frame: pd.DataFrame
    rows: IntArray
    notes: tuple[str, ...] = ()


def filter_rows(frame: pd.DataFrame, where: str | None) -> FilteredRows:
    """Return the rows of ``frame`` for which the condition ``where`` is true.

    Column names with spaces need no backticks. A date is written as "2024-03-31", and covers that
    whole day. Labels match regardless of case and spaces. Missing values follow R's three-valued
    logic; rows whose condition is undefined are excluded, with a warning.
    """
    if where is None:
        return FilteredRows(frame, np.arange(len(frame)))
    where = check_text("where", where)
    node = _parse_condition(where, frame.columns)
    require_columns(frame, _list_columns(node))
    evaluator = _ConditionEvaluator(frame)
    values = evaluator.evaluate_condition(node)
    rows, undefined_count = np.flatnonzero(values == 1), int(np.isnan(values).sum())
    if not len(rows):
        hint = " ".join(evaluator.unmatched_labels) or "Check the condition."
        raise DataError(t"{Option('where', where)} selects none of the {len(frame):,} rows. {hint}")
    for sentence in evaluator.unmatched_labels:
        warn(t"In {Option('where')}: {sentence}")
    notes = [
        f"The filter {where} selected {len(rows):,} of {len(frame):,} rows and excluded "
        f"{len(frame) - len(rows):,}."
    ]
    if undefined_count:
        notes.append(f"The filter excluded {undefined_count:,} of them for missing values.")
        warn(" ".join(notes))
    return FilteredRows(frame if len(rows) == len(frame) else frame.iloc[rows], rows, tuple(notes))


def find_filter_columns(where: str, columns: pd.Index) -> tuple[str, ...]:
    """Return the names of the columns that the condition ``where`` reads."""
    return _list_columns(_parse_condition(check_text("where", where), columns))


def _list_columns(node: Node) -> tuple[str, ...]:
    return tuple(name.removeprefix(_IS_MISSING) for name in node.columns)


def _parse_condition(where: str, columns: pd.Index) -> Node:
    text = re.sub(
        rf"{_QUOTED}|is\.na\(\s*(?:`([^`]+)`|([\w.]+))\s*\)",
        lambda match: match[1] or f"`{_IS_MISSING}{match[2] or match[3]}`",
        _quote_operands(where, columns),
    )
    remedy = "Write a condition such as age >= 18 & specialty == 'Cardiology'"
    if re.search(r"(?<![<>=!])=(?!=)", re.sub(rf"{_QUOTED}|\b(base|digits)\s*=", "", text)):
        raise FormulaError(t"{Option('where', where)} has '=' in place of '=='. {remedy}.")
    try:
        formula = parse_formula(f"~ I({text})")
    except FormulaError as error:
        reason = str(error).replace(f"~ I({text})", text).split(". Quote unusual")[0].rstrip(".")
        raise FormulaError(t"{Option('where')} is invalid. {reason}. {remedy}.") from error
    nodes = [factor.node for factor in formula.factors]
    if len(nodes) != 1 or any(node.op in CENTRING_OPERATIONS for node in nodes[0].walk()):
        raise FormulaError(t"{Option('where', where)} is not a condition on one row. {remedy}.")
    return nodes[0]


def _quote_operands(where: str, columns: pd.Index) -> str:
    """Put backticks around bare column names that need them, and quotes around bare dates."""
    names = sorted((n for n in columns if n.strip() and quote_name(n) != n), key=len, reverse=True)
    bare_name = "|".join(re.escape(name) for name in names if re.search(r"[^\W\d]", name))
    pattern = (
        rf"as\.Date\(\s*{_QUOTED}\s*\)|{_QUOTED}"
        rf"|(?<![\w.])(?:(\d{{4}}-\d\d-\d\d)|({bare_name or '(?!)'}))(?![\w.])"
    )
    return re.sub(
        pattern, lambda m: m[1] or m[2] or (f'"{m[3]}"' if m[3] else f"`{m[4]}`"), where, flags=re.I
    )


@dataclass
class _ConditionEvaluator:
    """Evaluates conditions on ``frame``, and records the labels that match no row."""

    frame: pd.DataFrame
    unmatched_labels: list[str] = field(default_factory=list)

    def evaluate_condition(self, node: Node) -> FloatArray:
        """Return 1, 0 or NaN for each row."""
        if node.op == "not":
            return 1 - self.evaluate_condition(node.args[0])
        if node.op in ("and", "or"):
            operands = [self.evaluate_condition(arg) for arg in node.args]
            decisive = float(node.op == "or")
            is_decided = reduce(np.logical_or, (values == decisive for values in operands))
            return np.where(is_decided, decisive, reduce(np.minimum, operands))
        if self._compares_with_date(node):
            node, columns = self._convert_date_comparison(node)
        else:
            columns = {name: self._read_operand(name, node) for name in node.columns}
        values = to_numbers(evaluate_expression(node, columns, {}), node.text)
        if (
            node.op not in LOGICAL_OPERATIONS
            and not np.isin(values[values == values], (0, 1)).all()
        ):
            raise FormulaError(
                t"In {Option('where')}, {node.text} is not true or false. Compare it with a value."
            )
        return np.broadcast_to(values, len(self.frame))

    def _compares_with_date(self, node: Node) -> bool:
        if node.op not in _COMPARISONS or {arg.op for arg in node.args} != {"column", "constant"}:
            return False
        return holds_dates(get_series(self.frame, _list_columns(node)[0])) or any(
            arg.op == "constant" and is_date_text(str(arg.value)) for arg in node.args
        )

    def _convert_date_comparison(self, node: Node) -> tuple[Node, dict[str, ColumnValues]]:
        """Return ``node`` and its column with dates as days since 1970."""
        name, args = node.columns[0], list(node.args)
        days, has_time = convert_to_days(read_dates(self.frame, name).values), False
        for index, arg in enumerate(args):
            if arg.op == "constant":
                args[index] = replace(arg, value=_parse_date_constant(arg, name))
                has_time |= ":" in str(arg.value)
        return replace(node, args=tuple(args)), {name: days if has_time else np.floor(days)}

    def _read_operand(self, name: str, node: Node) -> ColumnValues:
        """Return a column, with each label spelled like its matching constant in ``node``."""
        if name.startswith(_IS_MISSING):
            return is_missing(self._read_operand(name.removeprefix(_IS_MISSING), node)) * 1.0
        if holds_dates(get_series(self.frame, name)):
            return convert_to_days(read_dates(self.frame, name).values)
        column = read_column(self.frame, name)
        constants = [arg.value for arg in node.args if arg.op == "constant"]
        has_text = isinstance(column, CategoricalArray) or str in map(type, constants)
        if node.op not in _EQUALITIES or not has_text:
            return column
        column, spellings = to_categorical(column), {normalise_text(str(v)): v for v in constants}
        levels = tuple(spellings.get(normalise_text(str(level)), level) for level in column.levels)
        # A number also matches its other spellings, such as "007" or "7.0".
        numbers = {as_number(value): value for value in constants if not isinstance(value, str)}
        levels = tuple(numbers.get(as_number(level), level) for level in levels)
        if unmatched := [constant for constant in spellings.values() if constant not in levels]:
            self.unmatched_labels.append(
                f"Column {name!r} has no value {format_values(unmatched)}. Its values are "
                f"{format_values(column.levels)}."
            )
        return CategoricalArray(column.codes, levels).recode(
            tuple(dict.fromkeys([*levels, *constants]))
        )


def _parse_date_constant(constant: Node, name: str) -> float:
    message = (
        t"In {Option('where')}, {name!r} is compared with {constant.text}, which is not an "
        t"unambiguous date. Write the year, month and day, as in '2024-03-31'."
    )
    if not is_date_text(str(constant.value)):
        raise FormulaError(message)
    try:
        return float(convert_to_days(convert_dates(pd.Series([constant.value])).values)[0])
    except DataError as error:
        raise FormulaError(message) from error
