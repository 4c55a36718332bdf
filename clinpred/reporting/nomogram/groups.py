"""Partition of an equation's predictors into groups whose effects are additive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, format_values
from clinpred.fitting.equation import Equation
from clinpred.formula.design import Design, Inputs
from clinpred.formula.expression import LOGICAL_OPERATIONS, evaluate_expression
from clinpred.formula.variable import Variable
from clinpred.frames.columns import CategoricalArray, ColumnValues, Level
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, FloatArray
from clinpred.reporting.display_labels import DisplayLabels, round_inward
from clinpred.reporting.nomogram.axes import Segment, build_grid, split_at_jumps

MAX_AXIS_COUNT = 40
MAX_LEVEL_COUNT = 30
MAX_INTEGER_COUNT = 6
"""In an interaction, an integer with at most this many values can have an axis for each."""
_STEP_OPERATIONS = LOGICAL_OPERATIONS | {"floor", "ceiling"}


@dataclass(frozen=True, eq=False)
class ConditionalEffect:
    """The linear predictor as a function of ``variable``, at fixed values of all other columns.

    ``conditions`` fixes the columns that interact with it, and the single row ``reference`` the
    rest. ``choices`` is empty if ``variable`` is continuous.
    """

    equation: Equation
    reference: Inputs
    variable: Variable
    choices: tuple[Level, ...]
    conditions: dict[Variable, Level]

    def build_inputs(self, values: Sequence[Any] | Array) -> Inputs:
        """Return a row for each of ``values``."""
        indices = np.zeros(len(values), int)
        columns = {name: column[indices] for name, column in self.reference.values.items()}
        for variable, level in self.conditions.items():
            columns[variable.name] = _build_column(variable, [level])[indices]
        columns[self.variable.name] = _build_column(self.variable, values)
        return Inputs(columns, pd.RangeIndex(len(values)))

    def compute_linear_predictor(self, values: Sequence[Any] | Array) -> FloatArray:
        """Return the linear predictor at each of ``values``."""
        return self.equation.compute_linear_predictor(self.build_inputs(values))

    @cached_property
    def segments(self) -> list[Segment]:
        """The linear predictor on each continuous part of the range, or at the choices' indices."""
        if self.choices:
            linear_predictor = self.compute_linear_predictor(self.choices)
            return [Segment(np.arange(len(self.choices), dtype=np.float64), linear_predictor)]
        design, variable = self.equation.design, self.variable
        low, high = variable.low, variable.high
        assert low is not None and high is not None
        factors = [factor for term in design.terms for factor in term.factors]
        nodes = [
            node
            for factor in (*factors, *design.parsed.offsets)
            for node in factor.node.walk()
            if variable.name in node.columns
        ]
        step_nodes = [node for node in nodes if node.op in _STEP_OPERATIONS]

        def evaluate_steps(x: FloatArray) -> FloatArray:
            columns = self.build_inputs(x).values if step_nodes else {}
            steps = [evaluate_expression(node, columns, design.centres) for node in step_nodes]
            return np.nan_to_num(np.array(steps, float).reshape(len(steps), len(x)), nan=-1.0)

        # The effect may bend or jump at a number in the formula.
        constants = [
            sign * float(child.value)
            for node in nodes
            for child in node.walk()
            if child.op == "constant" and not isinstance(child.value, str)
            for sign in (1, -1)
        ]
        grid = build_grid(*round_inward(low, high), variable.is_integer, constants)
        is_exhaustive = variable.is_integer and high - low + 1 == len(grid)
        segments = split_at_jumps(
            grid, self.compute_linear_predictor, evaluate_steps, is_exhaustive
        )
        if len(segments) > MAX_LEVEL_COUNT:
            raise ClinpredError(
                f"The effect of {variable.name!r} has {len(segments):,} steps; the limit for an "
                f"axis is {MAX_LEVEL_COUNT}. Use wider steps, or use calculator()."
            )
        return segments


@dataclass(frozen=True, eq=False)
class PredictorGroup:
    """Columns that share terms. Their joint effect runs from ``minimum`` to ``minimum + span``."""

    variables: tuple[Variable, ...]
    effects: list[ConditionalEffect]
    minimum: float
    span: float

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return [variable.name for variable in self.variables]

    def compute_contribution(self, frame: pd.DataFrame) -> FloatArray:
        """Return each row's linear predictor above ``minimum``, with other groups at reference."""
        effect = self.effects[0]
        columns = effect.reference[np.zeros(len(frame), int)].values
        columns |= {variable.name: variable.read_values(frame) for variable in self.variables}
        return effect.equation.compute_linear_predictor(Inputs(columns, frame.index)) - self.minimum


def build_groups(equation: Equation, labels: DisplayLabels) -> list[PredictorGroup]:
    """Return the groups in formula order. An offset is treated as a predictor."""
    equation, design = replace(equation, imputer=None), equation.design
    components = [frozenset([variable.name]) for variable in design.variables]
    offset_columns = [frozenset(factor.node.columns) for factor in design.parsed.offsets]
    for columns in [term.columns for term in design.terms] + offset_columns:
        merged = columns.union(*(names for names in components if names & columns))
        components = [merged if names & columns else names for names in components]
    choices = {variable: _check_choices(variable, design, labels) for variable in design.variables}
    reference = {
        variable.name: _build_column(variable, levels[:1] or [variable.typical])
        for variable, levels in choices.items()
    }
    return [
        _build_group(
            equation,
            Inputs(reference, pd.RangeIndex(1)),
            {variable: levels for variable, levels in choices.items() if variable.name in names},
        )
        for names in dict.fromkeys(components)
    ]


def _build_column(variable: Variable, values: Sequence[Any] | Array) -> ColumnValues:
    if variable.kind != "category":
        return np.asarray(values, float)
    levels = variable.levels or tuple(dict.fromkeys(values))
    return CategoricalArray(np.array(list(map(levels.index, values))), levels)


def _check_choices(variable: Variable, design: Design, labels: DisplayLabels) -> tuple[Level, ...]:
    choices = labels.list_choices(variable, design)
    if len(choices) > MAX_LEVEL_COUNT:
        raise ClinpredError(
            f"{variable.name!r} has {len(choices)} levels; the limit for an axis is "
            f"{MAX_LEVEL_COUNT}. Merge levels, or use calculator()."
        )
    if not choices and None in (variable.low, variable.high):
        raise ClinpredError(
            t"The range of {variable.name!r} is unknown, so it has no axis. "
            t"Pass {Option('ranges')} to from_coefficients."
        )
    return choices or ((variable.typical,) if variable.low == variable.high else ())


def _list_integers(variable: Variable) -> Sequence[Level]:
    """Return the values of an integer column with at most ``MAX_INTEGER_COUNT``, or else none."""
    assert variable.low is not None and variable.high is not None
    is_short = variable.is_integer and variable.high - variable.low < MAX_INTEGER_COUNT
    return range(int(variable.low), int(variable.high) + 1) if is_short else ()


def _build_group(
    equation: Equation, reference: Inputs, choices: dict[Variable, tuple[Level, ...]]
) -> PredictorGroup:
    """Put the column with the most values on the axes, one for each combination of the rest."""
    levels = {variable: choices[variable] or _list_integers(variable) for variable in choices}
    if len(continuous := [variable.name for variable in levels if not levels[variable]]) > 1:
        raise ClinpredError(
            f"{format_values(continuous)} are continuous and share a term, so their points are "
            "not additive. Combine them into one column, or use calculator()."
        )
    axis_variable = max(levels, key=lambda variable: len(levels[variable]) or math.inf)
    del levels[axis_variable]
    if (axis_count := math.prod(map(len, levels.values()))) > MAX_AXIS_COUNT:
        raise ClinpredError(
            f"The interaction of {format_values(variable.name for variable in choices)} needs "
            f"{axis_count:,} axes; the limit is {MAX_AXIS_COUNT}. Simplify the model, or use "
            "calculator()."
        )
    effects = [
        ConditionalEffect(
            equation,
            reference,
            axis_variable,
            choices[axis_variable],
            dict(zip(levels, cell, strict=True)),
        )
        for cell in product(*levels.values())
    ]
    values = np.concatenate([segment.y for effect in effects for segment in effect.segments])
    return PredictorGroup(tuple(choices), effects, float(values.min()), float(np.ptp(values)))
