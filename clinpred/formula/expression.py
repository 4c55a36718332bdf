"""The expressions that a formula may hold, and their evaluation.

An expression is parsed into a tree of the operations in ``OPERATIONS`` and interpreted. Nothing
is passed to ``eval``, and every operation is elementwise, so a formula can neither
run code nor make one patient's risk depend on another's.
"""

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from clinpred.errors import DataError, FormulaError, format_values
from clinpred.frames.columns import (
    CategoricalArray,
    ColumnValues,
    Level,
    as_level,
    is_missing,
    normalise_text,
    to_categorical,
    to_numbers,
)
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray
from clinpred.numerics.tolerance import (
    compute_margin,
    is_above,
    is_at_least,
    is_at_most,
    is_below,
    is_close,
    snap_to,
)

MAX_DEPTH = 60
COMPARISON_TOLERANCE = 1e-10
"""The relative difference up to which predictor values are equal. It exceeds the general tolerance
because a predictor is often a difference of larger numbers, such as 2024.3 - 2024.2."""


@dataclass(frozen=True)
class Node:
    """An operation on ``args``, a ``column`` named by ``value``, or a ``constant``."""

    op: str
    args: tuple[Node, ...] = ()
    value: Level = 0
    text: str = ""

    def walk(self) -> Iterator[Node]:
        """Yield every node of the tree in post-order."""
        for arg in self.args:
            yield from arg.walk()
        yield self

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the expression reads."""
        return tuple(dict.fromkeys(str(n.value) for n in self.walk() if n.op == "column"))


class Operation(NamedTuple):
    """An elementwise function and the range of its argument count."""

    function: Callable[..., Array]
    min_arguments: int = 1
    max_arguments: int = 1


def _compute_log(x: FloatArray, base: FloatArray | None = None) -> FloatArray:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _snap_to_integers(x: FloatArray, tolerance: float) -> FloatArray:
    return snap_to(x, np.rint(x), tolerance)


def _add(x: FloatArray, y: FloatArray, tolerance: float) -> FloatArray:
    """Return ``x + y``, with 0 where the operands cancel up to rounding error."""
    total = np.asarray(x + y)
    total[np.abs(total) < compute_margin(y, tolerance)] = 0
    return total


def _is_member(x: FloatArray, *values: FloatArray, tolerance: float) -> BoolArray:
    return reduce(np.logical_or, (is_close(x, value, tolerance) for value in values))


OPERATIONS = {
    "log": Operation(_compute_log, 1, 2),
    "log2": Operation(np.log2),
    "log10": Operation(np.log10),
    "log1p": Operation(np.log1p),
    "exp": Operation(np.exp),
    "expm1": Operation(np.expm1),
    "tan": Operation(np.tan),
    "atan": Operation(np.arctan),
    "pnorm": Operation(special.ndtr),
    "qnorm": Operation(special.ndtri),
    "plogis": Operation(special.expit),
    "sqrt": Operation(np.sqrt),
    "abs": Operation(np.abs),
    "floor": Operation(lambda x, tolerance: np.floor(_snap_to_integers(x, tolerance))),
    "ceiling": Operation(lambda x, tolerance: np.ceil(_snap_to_integers(x, tolerance))),
    "qlogis": Operation(special.logit),
    "pmin": Operation(lambda *xs: reduce(np.minimum, xs), 2, 20),
    "pmax": Operation(lambda *xs: reduce(np.maximum, xs), 2, 20),
    "as.numeric": Operation(np.positive),
    "negative": Operation(np.negative),
    "+": Operation(_add, 2, 2),
    "-": Operation(lambda x, y, tolerance: _add(x, -y, tolerance), 2, 2),
    "*": Operation(np.multiply, 2, 2),
    "/": Operation(np.divide, 2, 2),
    "**": Operation(np.power, 2, 2),
    "<": Operation(is_below, 2, 2),
    "<=": Operation(is_at_most, 2, 2),
    ">": Operation(is_above, 2, 2),
    ">=": Operation(is_at_least, 2, 2),
    "==": Operation(is_close, 2, 2),
    "!=": Operation(lambda x, y, tolerance: ~is_close(x, y, tolerance), 2, 2),
    "in": Operation(_is_member, 2, 500),
    "and": Operation(lambda *xs: reduce(np.logical_and, xs), 2, 100),
    "or": Operation(lambda *xs: reduce(np.logical_or, xs), 2, 100),
    "not": Operation(np.logical_not),
    "ifelse": Operation(np.where, 3, 3),
    # These also take the centre and the scale estimated from the development data.
    "center": Operation(lambda x, centre, _: x - centre),
    "standardize": Operation(lambda x, centre, scale: (x - centre) / scale),
    "scale": Operation(lambda x, centre, scale: (x - centre) / scale),
}
LOGICAL_OPERATIONS = frozenset({"<", "<=", ">", ">=", "==", "!=", "in", "and", "or", "not"})
_TOLERANT_OPERATIONS = (LOGICAL_OPERATIONS - {"and", "or", "not"}) | {"+", "-", "floor", "ceiling"}
"""The operations that take ``tolerance``."""
CENTRING_OPERATIONS = frozenset({"center", "standardize", "scale"})
_ALIASES = {
    "minimum": "pmin", "maximum": "pmax", "where": "ifelse", "ceil": "ceiling", "power": "**",
    "logit": "qlogis", "absolute": "abs",
}  # fmt: skip
_SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.Lt: "<",
    ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=", ast.And: "and",
    ast.Or: "or", ast.Not: "not", ast.Invert: "not", ast.USub: "negative", ast.UAdd: "as.numeric",
}  # fmt: skip
_AGGREGATES = frozenset(
    {"mean", "median", "sd", "std", "var", "sum", "min", "max", "rank", "qcut", "cut", "quantile"}
    | {"percentile", "cumsum", "shift", "diff", "rankdata", "argsort", "zscore", "ntile", "len"}
)
Centres = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class ExpressionParser:
    """Converts Python syntax, in which ``_0_`` stands for ``names[0]``, to ``Node`` trees."""

    names: tuple[str, ...]
    restore_names: Callable[[str], str]

    def get_name(self, syntax: ast.AST) -> str:
        """Return the name that a placeholder stands for, or the empty string."""
        return self.names[int(syntax.id.strip("_"))] if isinstance(syntax, ast.Name) else ""

    def get_function_name(self, syntax: ast.AST) -> str:
        """Return the name of the called function, or the empty string."""
        return self.get_name(syntax.func) if isinstance(syntax, ast.Call) else ""

    def format_syntax(self, syntax: ast.AST) -> str:
        """Return ``syntax`` as formula text."""
        return self.restore_names(ast.unparse(syntax))

    def parse_literal(self, syntax: ast.AST) -> Any:
        """Return a constant, or a list of constants written as ``[...]`` or ``c(...)``."""
        if isinstance(syntax, ast.List | ast.Tuple):
            return [self.parse_literal(item) for item in syntax.elts]
        if (
            isinstance(syntax, ast.Call)
            and self.get_function_name(syntax) == "c"
            and not syntax.keywords
        ):
            return [self.parse_literal(item) for item in syntax.args]
        if self.get_name(syntax) in ("T", "F"):
            return self.get_name(syntax) == "T"
        node = self.parse_expression(syntax)
        if node.op == "negative" and node.args[0].op == "constant":
            value = node.args[0].value
            if not isinstance(value, str):
                return -value
        if node.op != "constant":
            raise FormulaError(
                f"{node.text} must be written out as a number, a quoted text or a list of them. "
                "A formula reads only columns of the data, never the caller's variables."
            )
        return node.value

    def parse_expression(self, syntax: ast.AST) -> Node:
        """Return the validated tree of an expression."""
        text = self.format_syntax(syntax)
        match syntax:
            case ast.Name():
                return Node("column", value=self.get_name(syntax), text=text)
            case ast.Constant(value=str() as value):
                return Node("constant", value=value, text=text)
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
                return Node("constant", value=as_level(value), text=text)
            case ast.BinOp(left, op, right) if type(op) in _SYMBOLS:
                return self._build_operation(_SYMBOLS[type(op)], [left, right], text)
            case ast.UnaryOp(op, operand):
                return self._build_operation(_SYMBOLS[type(op)], [operand], text)
            case ast.BoolOp(op, values):
                return self._build_operation(_SYMBOLS[type(op)], values, text)
            case ast.Compare(left, [ast.In()], [right]):
                return self._parse_membership(left, right, text)
            case ast.Compare(left, ops, rights) if all(type(op) in _SYMBOLS for op in ops):
                pairs = zip(ops, [left, *rights], rights, strict=False)
                tests = tuple(
                    self._build_operation(_SYMBOLS[type(op)], [a, b], text) for op, a, b in pairs
                )
                return tests[0] if len(tests) == 1 else Node("and", tests, text=text)
            case ast.Call():
                return self._parse_call(syntax, text)
        raise FormulaError(f"{text} is not allowed in a formula. Make it a column of the data.")

    def _build_operation(self, op: str, args: list[ast.expr], text: str) -> Node:
        _, minimum, maximum = OPERATIONS[op]
        if not minimum <= len(args) <= maximum:
            count = minimum if minimum == maximum else f"{minimum} to {maximum}"
            raise FormulaError(f"In {text}, {op} takes {count} argument(s), not {len(args)}.")
        return Node(op, tuple(self.parse_expression(arg) for arg in args), text=text)

    def _parse_membership(self, left: ast.expr, right: ast.expr, text: str) -> Node:
        values = self.parse_literal(right)
        values = values if isinstance(values, list) else [values]
        return self._build_operation("in", [left, *map(ast.Constant, values)], text)

    def _parse_call(self, call: ast.Call, text: str) -> Node:
        name = self.get_function_name(call).removeprefix("np.").removeprefix("numpy.")
        op = _ALIASES.get(name, name)
        _check_function(op, text)
        if op == "log" and [keyword.arg for keyword in call.keywords] == ["base"]:
            return self._build_operation(op, [*call.args, call.keywords[0].value], text)
        if call.keywords:
            raise FormulaError(
                f"In {text}, {name} takes no named arguments. Give them in order, or write == "
                "to compare."
            )
        if op in OPERATIONS:
            return self._build_operation(op, call.args, text)
        inner = self._build_operation("as.numeric", call.args, text).args[0]
        if op == "Q" and not (inner.op == "constant" and isinstance(inner.value, str)):
            raise FormulaError(f"In {text}, put the name of the column in quotes.")
        return inner if op == "I" else Node("column", value=inner.value, text=text)


def _check_function(op: str, text: str) -> None:
    if op.split(".")[-1] in _AGGREGATES:
        raise FormulaError(
            f"{text} can depend on all rows, and a patient's risk must not depend on the other "
            "patients. Use center(x) or standardize(x), which remember the development "
            "data; pmin and pmax for limits; or comparisons with fixed cut-offs."
        )
    if op not in OPERATIONS and op not in ("I", "Q"):
        functions = sorted(
            op for op in OPERATIONS if op[0].isalpha() and op not in LOGICAL_OPERATIONS
        )
        raise FormulaError(
            f"{text} calls a function that is not allowed here. Expressions may use "
            f"{', '.join(functions)}. These must be outermost: rcs, ns, bs, cr, poly, C, factor, "
            "relevel, offset. Strata, clusters and time-varying effects are not supported. For "
            "anything else, make a column of the data."
        )


def evaluate_expression(
    node: Node,
    columns: Mapping[str, ColumnValues],
    centres: Centres,
    tolerance: float = COMPARISON_TOLERANCE,
) -> ColumnValues:
    """Return the value of ``node`` in each row, with NaN where it is undefined."""
    if node.op == "column":
        return columns[str(node.value)]
    if node.op == "constant":
        if isinstance(node.value, str):
            return CategoricalArray(np.array(0), (node.value,))
        return np.array(float(node.value))
    args = [evaluate_expression(arg, columns, centres, tolerance) for arg in node.args]
    if node.op in ("==", "!=", "in") and any(isinstance(arg, CategoricalArray) for arg in args):
        return _compare_labels(node, args, tolerance)
    if node.op == "ifelse" and any(isinstance(arg, CategoricalArray) for arg in args[1:]):
        return _choose_labels(_require_numbers(args[0], node.args[0], node), args[1], args[2])
    numbers = [
        _require_numbers(arg, operand, node) for arg, operand in zip(args, node.args, strict=True)
    ]
    options = {"tolerance": tolerance} if node.op in _TOLERANT_OPERATIONS else {}
    with np.errstate(all="ignore"):
        result = OPERATIONS[node.op].function(*numbers, *centres.get(node.text, ()), **options)
    if node.op in LOGICAL_OPERATIONS or node.op == "ifelse":
        conditions = numbers[:1] if node.op == "ifelse" else numbers
        return np.where(reduce(np.logical_or, map(np.isnan, conditions)), np.nan, result)
    return result


def _require_numbers(values: ColumnValues, operand: Node, parent: Node) -> FloatArray:
    if isinstance(values, CategoricalArray) and operand.op != "column":
        raise FormulaError(f"In {parent.text}, {operand.text} is text where a number is needed.")
    return to_numbers(values, str(operand.value))


def _as_labels(values: ColumnValues) -> CategoricalArray:
    if isinstance(values, CategoricalArray) or values.ndim > 0:
        return to_categorical(values)
    return CategoricalArray(np.array(0), (as_level(float(values)),))


def _compare_labels(node: Node, args: list[ColumnValues], tolerance: float) -> FloatArray:
    """Return the result of ``==``, ``!=`` or ``in`` on labels, as 0, 1 or NaN."""
    left, *others = map(_as_labels, args)
    for other in others:
        for a, b in ((left, other), (other, left)):
            if b.codes.ndim == 0:
                _reject_spelling_mismatch(node, a.levels, b.levels[0])
    _reject_type_mismatch(node, left, others)
    is_equal = reduce(
        np.logical_or,
        (left.codes == _find_codes(other, left.levels, tolerance) for other in others),
    )
    is_undefined = reduce(np.logical_or, map(is_missing, [left, *others]))
    return np.where(is_undefined, np.nan, is_equal != (node.op == "!="))


def _find_codes(labels: CategoricalArray, levels: tuple[Level, ...], tolerance: float) -> IntArray:
    snapped = CategoricalArray(labels.codes, snap_levels(labels.levels, levels, tolerance))
    return snapped.recode(levels).codes


def snap_levels(
    values: tuple[Level, ...], levels: tuple[Level, ...], tolerance: float = COMPARISON_TOLERANCE
) -> tuple[Level, ...]:
    """Return ``values``, replacing a number within rounding error of a level by that level."""
    level_set = set(levels)
    numbers = [level for level in levels if not isinstance(level, str)]
    # Integer codes are exact, also where they are too long for float64.
    if not numbers or float not in map(type, (*values, *numbers)):
        return values
    targets = np.array(numbers, float)

    def snap_level(value: Level) -> Level:
        if value in level_set or isinstance(value, str):
            return value
        matches = np.flatnonzero(is_close(float(value), targets, tolerance))
        return numbers[matches[0]] if len(matches) else value

    return tuple(map(snap_level, values))


def _reject_spelling_mismatch(node: Node, levels: tuple[Level, ...], constant: Level) -> None:
    similar_levels = [
        v
        for v in levels
        if v != constant and normalise_text(str(v)) == normalise_text(str(constant))
    ]
    if similar_levels:
        raise DataError(
            f"{node.text} looks for {constant!r}, but {format_values(node.columns)} holds "
            f"{similar_levels[0]!r}, which differs only in case, spaces or type. Spell them the "
            "same way."
        )


def _reject_type_mismatch(
    node: Node, left: CategoricalArray, others: list[CategoricalArray]
) -> None:
    """Raise if text is compared with numbers, since they are never equal."""
    operands = [level for other in others for level in other.levels]
    for text, numbers in ((operands, [*left.levels]), ([*left.levels], operands)):
        if {type(v) for v in text} == {str} and numbers and str not in map(type, numbers):
            raise DataError(
                f"{node.text} compares text, such as {format_values(text[:3])}, with numbers, "
                f"such as {format_values(numbers[:3])}. Code {format_values(node.columns)} as the "
                "formula does."
            )


def _choose_labels(
    condition: FloatArray, if_true: ColumnValues, if_false: ColumnValues
) -> CategoricalArray:
    first, second = _as_labels(if_true), _as_labels(if_false)
    levels = tuple(sorted({*first.levels, *second.levels}, key=str))
    codes = np.where(condition != 0, first.recode(levels).codes, second.recode(levels).codes)
    return CategoricalArray(np.where(np.isnan(condition), -1, codes), levels)
