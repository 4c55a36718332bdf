"""The linear combination of coefficients for the effect that a summary reports for each column.

``exp(coefficient)`` of a term inside an interaction holds where the other factors are 0, such as
age 0. The linear predictor is multilinear in the factors, so the same comparison can be evaluated
at any values of the others. Here those are the median of a number and the reference of a category.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.fitting.inspection.effects import format_value
from clinpred.formula.design import Design
from clinpred.formula.factor import Factor
from clinpred.formula.terms import Block
from clinpred.formula.variable import Variable
from clinpred.numerics.arrays import FloatArray


@dataclass(frozen=True, eq=False)
class RatioContrasts:
    """``matrix`` is (coefficient, column), and NaN for a column that has no ratio of its own.

    ``conditions`` has, for each column, the values of the other predictors at which it holds.
    """

    matrix: FloatArray
    conditions: list[str]


def build_ratio_contrasts(design: Design) -> RatioContrasts:
    """Return the contrast and the conditions of every column of ``design``."""
    matrix, conditions = np.eye(len(design.names)), list[str]()
    blocks = [block for term in design.terms for block in term.blocks]
    dependent = find_dependent_factors(design)
    for block in blocks:
        columns = slice(len(conditions), len(conditions) + _count_columns(design, block))
        condition = ""
        if not _has_ratio(design, block, dependent):
            matrix[:, columns] = np.nan
        elif modifiers := _find_modifiers(block, blocks):
            try:
                matrix[:, columns] = _evaluate_contrast(design, block, blocks, modifiers)
                condition = ", ".join(dict.fromkeys(_describe_modifiers(design, modifiers)))
            except DataError:
                matrix[:, columns] = np.nan
        conditions += [condition] * (columns.stop - columns.start)
    return RatioContrasts(matrix, conditions)


def find_dependent_factors(design: Design) -> set[Factor]:
    """Return the factors that cannot change while the others stay fixed, as in x + I(x**2).

    A step in a main effect, as in x + I(x > 65), changes alone at its cut-off.
    """
    factors = dict.fromkeys(factor for term in design.terms for factor in term.factors)
    interacting = {f for term in design.terms if len(term.factors) > 1 for f in term.factors}
    factors_by_column: dict[str, list[Factor]] = {}
    for factor in factors:
        for name in factor.node.columns:
            factors_by_column.setdefault(name, []).append(factor)
    dependent: set[Factor] = set()
    for pair in (pair for group in factors_by_column.values() for pair in combinations(group, 2)):
        is_step = any(factor.label in design.levels for factor in pair) and not any(
            factor in interacting or len(factor.node.columns) > 1 for factor in pair
        )
        dependent.update(() if is_step else pair)
    return dependent


def _count_columns(design: Design, block: Block) -> int:
    widths = (
        getattr(design.bases.get(factor.label), "width", 1) if coding is None else coding.shape[1]
        for factor, coding in block
    )
    return int(np.prod(list(widths)))


def _get_compared_factors(block: Block) -> set[Factor]:
    """Return the factors that ``block`` compares. One with a column per level only selects rows."""
    return {f for f, coding in block if coding is None or coding.shape[1] < len(coding)}


def _has_ratio(design: Design, block: Block, dependent: set[Factor]) -> bool:
    is_interpretable = all(f.label not in design.bases and f not in dependent for f, _ in block)
    return is_interpretable and bool(_get_compared_factors(block))


def _find_modifiers(block: Block, blocks: list[Block]) -> list[Factor]:
    """Return the other factors on which the comparison that ``block`` makes depends."""
    compared, members = _get_compared_factors(block), dict(block)
    containing = (other for other in blocks if compared <= dict(other).keys())
    return list(dict.fromkeys(f for other in containing for f, _ in other if f not in members))


def _invert_coding(coding: FloatArray) -> FloatArray:
    """Return (column, level): the weights of the levels that each coefficient estimates."""
    if coding.shape[1] == len(coding):
        return np.linalg.inv(coding)
    return np.linalg.inv(np.c_[np.ones(len(coding)), coding])[1:]


def _evaluate_contrast(
    design: Design, block: Block, blocks: list[Block], modifiers: list[Factor]
) -> FloatArray:
    """Return (coefficient, column of ``block``), with ``modifiers`` at their held values."""
    weights = {f: np.ones((1, 1)) if c is None else _invert_coding(c) for f, c in block}
    held = {factor: _get_held_row(design, factor) for factor in modifiers}
    compared, submatrices = _get_compared_factors(block), []
    for other in blocks:
        codings = dict(other)
        if not compared <= codings.keys():
            submatrices.append(
                np.zeros((_count_columns(design, other), _count_columns(design, block)))
            )
            continue
        # The first factor varies fastest, both down the rows and across the columns.
        rows = [weights[f] if f in weights else held[f] for f in codings]
        rows = [r if c is None else r @ c for r, c in zip(rows, codings.values(), strict=True)]
        indices = np.indices([len(weights[f]) for f in reversed(weights)]).reshape(len(weights), -1)
        index_of = dict(zip(reversed(weights), indices, strict=True))
        selected = (
            r[index_of.get(f, 0 * indices[0])].T for f, r in zip(codings, rows, strict=True)
        )
        submatrices.append(reduce(_multiply_columns, selected))
    return np.vstack(submatrices)


def _multiply_columns(fast: FloatArray, slow: FloatArray) -> FloatArray:
    return (slow[:, None] * fast).reshape(-1, fast.shape[1])


def is_treatment_coded(factor: Factor) -> bool:
    """Return whether each level of ``factor`` is compared with a reference level."""
    return bool(factor.options.get("contrast", "Treatment") == "Treatment")


def _get_held_value(variable: Variable) -> object:
    """Return 0 for an indicator, so that its ratios are those that R prints; else the median."""
    if variable.kind == "boolean" or (
        variable.is_integer and (variable.low, variable.high) == (0, 1)
    ):
        return 0
    if variable.kind == "number" and None in (variable.low, variable.high):
        raise DataError(f"The range of {variable.name!r} is unknown.")
    return variable.typical


def _get_held_row(design: Design, factor: Factor) -> FloatArray:
    """Return (1, level) weights for a category, or the (1, width) values of a number."""
    if levels := design.levels.get(factor.label):
        if not is_treatment_coded(factor):
            return np.full((1, len(levels)), 1 / len(levels))
        return np.array([[level == factor.get_reference_level(levels) for level in levels]], float)
    patient = {
        v.name: [_get_held_value(v) if v.name in factor.node.columns else v.typical]
        for v in design.variables
    }
    return design.evaluate_factor(factor, design.read_inputs(pd.DataFrame(patient))).T


def _describe_modifiers(design: Design, modifiers: list[Factor]) -> Iterator[str]:
    for factor in modifiers:
        if (levels := design.levels.get(factor.label)) is None:
            variables = (v for v in design.variables if v.name in factor.node.columns)
            yield from (f"{v.name} = {format_value(_get_held_value(v))}" for v in variables)
        elif is_treatment_coded(factor):
            yield f"{factor.node.text} = {factor.get_reference_level(levels)}"
        else:
            yield f"mean over {factor.node.text}"
