"""Rounding of a predictor's minimum, quartiles and maximum, which are single patients' values."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clinpred.fitting.equation import Equation
from clinpred.formula.design import Design
from clinpred.formula.expression import evaluate_expression
from clinpred.formula.variable import Variable
from clinpred.frames.columns import CategoricalArray
from clinpred.numerics.tolerance import round_down, round_up


def round_ranges(equation: Equation) -> Equation:
    """Return the equation with ranges rounded outward and quartiles rounded. Idempotent."""
    design = equation.design
    variables = tuple(
        replace(
            variable,
            low=_round_bound(design, variable, variable.low, round_down),
            high=_round_bound(design, variable, variable.high, round_up),
            quartiles=_round_quartiles(variable),
        )
        for variable in design.candidate_variables
    )
    return replace(equation, design=replace(design, candidate_variables=variables))


def _round_quartiles(variable: Variable) -> tuple[float, ...]:
    """Round each quartile to three significant digits of itself or of the standard deviation.

    A quartile that equals a neighbour is shared by many patients. No prediction depends on one.
    """
    values = [variable.low or 0, *variable.quartiles, variable.high or 0]
    for index in range(1, len(values) - 1):
        previous, value, following = values[index - 1 : index + 2]
        magnitude = min(abs(value), variable.sd or 0)
        if magnitude and previous < value < following:
            rounded = round(value, 2 - math.floor(math.log10(magnitude)))
            values[index] = rounded if previous < rounded < following else value
    return tuple(values[1:-1])


def _round_bound(
    design: Design, variable: Variable, bound: float | None, round_outward: Callable
) -> float | None:
    """Round by the largest step that keeps the sign of ``bound`` and the formula's domain.

    Steps are 1, 2 or 5 times a power of 10, up to half a standard deviation. A bound that is also
    a quartile is shared by many patients, and a published range has no standard deviation.
    """
    if bound is None or not variable.sd or bound in variable.quartiles:
        return bound
    largest_exponent = math.floor(math.log10(variable.sd))
    for exponent in range(largest_exponent, largest_exponent - 8, -1):
        for multiple in (5, 2, 1):
            step = float(f"{multiple}e{exponent}")
            if variable.is_integer and step <= 1:
                return bound
            if 0 < step <= variable.sd / 2:
                rounded = float(f"{round_outward(bound / step) * multiple:.0f}e{exponent}") + 0.0
                # A range of 0 to 1 would mark the column as a yes/no code.
                is_code = variable.low == 0 and rounded == 1 != bound
                has_same_sign = np.sign(rounded) == np.sign(bound)
                if has_same_sign and not is_code and _is_defined(design, variable, rounded):
                    return rounded
    return bound


def _is_defined(design: Design, variable: Variable, value: float) -> bool:
    """Return whether every factor of this variable alone is finite at ``value``."""
    results = (
        evaluate_expression(factor.node, {variable.name: np.array([value])}, design.centres)
        for factor in design.parsed.factors
        if factor.node.columns == (variable.name,)
    )
    return all(
        isinstance(result, CategoricalArray) or np.isfinite(result).all() for result in results
    )
