"""The combinations of predictor values at which a formula is defined."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.fitting.imputation.chain_columns import ChainColumn
from clinpred.formula.design import Inputs
from clinpred.formula.expression import CENTRING_OPERATIONS, Node, evaluate_expression
from clinpred.formula.parser import Formula
from clinpred.frames.columns import CategoricalArray, ColumnValues, describe_rows, is_missing
from clinpred.numerics.arrays import BoolArray

MAX_START_ATTEMPTS = 100


def find_constraints(formula: Formula, names: Sequence[str]) -> list[Node]:
    """Return the expressions of the columns ``names`` that can be undefined, as ``log(a - b)``."""
    nodes = [node for factor in formula.factors for node in _split_at_centring(factor.node)]
    return [
        node
        for node in nodes
        if node.op != "column" and node.columns and set(node.columns) <= set(names)
    ]


def _split_at_centring(node: Node) -> list[Node]:
    """Return the largest parts of ``node`` that need no mean or SD from the data."""
    if any(part.op in CENTRING_OPERATIONS for part in node.walk()):
        return [part for argument in node.args for part in _split_at_centring(argument)]
    return [node]


def extend_tails(columns: Mapping[str, ChainColumn], formula: Formula) -> dict[str, ChainColumn]:
    """Return the columns with their tails extended, unless that could add a level to a category."""
    categories = [factor.node for factor in formula.factors if factor.kind == "category"]
    fixed = {name for node in categories for name in node.columns}
    return {name: c if name in fixed else c.extend_tails() for name, c in columns.items()}


def find_undefined(node: Node, values: Mapping[str, ColumnValues]) -> BoolArray:
    """Return the mask of the rows in which ``node`` has no finite value."""
    result = evaluate_expression(node, values, {})
    return is_missing(result) if isinstance(result, CategoricalArray) else ~np.isfinite(result)


def draw_start(
    inputs: Inputs, formula: Formula, rng: np.random.Generator
) -> dict[str, ChainColumn]:
    """Return the columns with random observed values at which ``formula`` is defined."""
    # Curves get about 60 features in all and 3 to 7 each, unless rows are too few for that.
    column_count = len(inputs.values)
    feature_count = min(max(60 // column_count, 3), 7, max(len(inputs) // (4 * column_count), 1))
    columns = {
        name: ChainColumn.from_values(name, values, feature_count, rng)
        for name, values in inputs.values.items()
    }
    constraints = find_constraints(formula, list(columns))
    for attempt in range(MAX_START_ATTEMPTS + 1):
        is_last = attempt == MAX_START_ATTEMPTS
        if not sum(_redraw_undefined(n, columns, inputs.index, is_last, rng) for n in constraints):
            break
    return columns


def _redraw_undefined(
    node: Node,
    columns: Mapping[str, ChainColumn],
    index: pd.Index,
    is_last: bool,
    rng: np.random.Generator,
) -> int:
    """Redraw the imputed values at which ``node`` is undefined, and return their number."""
    is_undefined = find_undefined(node, {name: columns[name].get_values() for name in node.columns})
    count = 0
    for column in map(columns.__getitem__, node.columns):
        rows = column.missing_rows[is_undefined[column.missing_rows]]
        if is_last and len(rows):
            raise DataError(
                f"Column {column.name!r} cannot be imputed in "
                f"{describe_rows(index, np.isin(np.arange(len(index)), rows))}: none of its "
                f"observed values gives a finite {node.text}. Correct the row, or make "
                f"{node.text} a column of its own."
            )
        # This distribution favours the extremes, which a tight constraint needs.
        states = np.flatnonzero(column.counts)
        column.state[rows] = states[
            (rng.beta(0.2, 0.2, len(rows)) * (len(states) - 1) + 0.5).astype(int)
        ]
        count += len(rows)
    return count
