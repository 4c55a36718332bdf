"""The design of a model: terms, levels, knots and centres, and the validation of new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate

import numpy as np
import pandas as pd

from clinpred.errors import DataError, FormulaError, format_values
from clinpred.formula.expression import (
    CENTRING_OPERATIONS,
    COMPARISON_TOLERANCE,
    LOGICAL_OPERATIONS,
    Node,
    evaluate_expression,
)
from clinpred.formula.extrapolation import check_column, check_values, find_outside, is_outside
from clinpred.formula.factor import Factor
from clinpred.formula.parser import Formula, parse_formula
from clinpred.formula.spline_bases import BASIS_KINDS, learn_basis
from clinpred.formula.terms import INTERCEPT, Term, build_terms
from clinpred.formula.variable import Variable, match_levels
from clinpred.frames import columns
from clinpred.frames.columns import (
    MAX_MAGNITUDE,
    CategoricalArray,
    ColumnValues,
    Extremes,
    Level,
    describe_rows,
    find_level,
)
from clinpred.numerics.arrays import Array, BoolArray, FloatArray
from clinpred.numerics.chunking import split_into_chunks
from clinpred.numerics.splines import Basis


@dataclass(frozen=True)
class Inputs:
    """Validated columns, and the row labels that error messages quote."""

    values: dict[str, ColumnValues]
    index: pd.Index

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Array | slice) -> Inputs:
        if isinstance(rows, slice) and rows == slice(None):
            return self
        return Inputs(
            {name: variable[rows] for name, variable in self.values.items()}, self.index[rows]
        )

    def replace_values(self, values: dict[str, ColumnValues]) -> Inputs:
        """Return inputs with the recoded ``values``, reusing the cached missing-value masks."""
        inputs = Inputs(values, self.index)
        vars(inputs)["missing"] = {
            name: mask for name, mask in self.missing.items() if name in values
        }
        return inputs

    def get_extremes(self, name: str) -> Extremes:
        """Return the minimum and maximum of a numeric column, which are computed once."""
        if name not in self._extremes:
            self._extremes[name] = columns.compute_extremes(np.asarray(self.values[name]))
        return self._extremes[name]

    @cached_property
    def _extremes(self) -> dict[str, Extremes]:
        return {}

    @cached_property
    def missing(self) -> dict[str, BoolArray]:
        """The mask of missing values of each column that has any."""
        masks = {name: columns.is_missing(values) for name, values in self.values.items()}
        return {name: mask for name, mask in masks.items() if np.count_nonzero(mask)}


@dataclass(frozen=True)
class Design:
    """``levels`` and ``bases`` are keyed by factor, ``centres`` by the text of the call.

    ``dropped`` names the terms that selection removed. They stay in the formula, since they
    decide how the other terms are coded. ``tolerance`` is the relative difference up to which an
    expression's values are equal; a model from a format 1 file has 0.
    """

    formula: str
    candidate_variables: tuple[Variable, ...]
    levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)
    bases: dict[str, Basis] = field(default_factory=dict)
    centres: dict[str, tuple[float, float]] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()
    tolerance: float = COMPARISON_TOLERANCE

    @classmethod
    def from_formula(
        cls,
        formula: Formula,
        variables: tuple[Variable, ...],
        inputs: Inputs | None,
        weights: FloatArray | None = None,
    ) -> Design:
        """Estimate the design from complete rows; ``inputs`` is None for a published model."""
        design = cls(formula.text, variables)
        for factor in formula.factors:
            for node in factor.node.walk():
                if node.op in CENTRING_OPERATIONS:
                    design.centres[node.text] = design._estimate_centre(node, inputs, weights)
            values = (
                None if inputs is None else design._evaluate_node(factor.label, factor.node, inputs)
            )
            if factor.kind in BASIS_KINDS:
                x = None if values is None else columns.to_numbers(values, factor.node.text)
                intercept = formula.intercept or formula.time is not None
                design.bases[factor.label] = learn_basis(factor, x, weights, intercept)
            elif factor.kind != "offset" and (
                observed_levels := design._find_levels(factor, values)
            ):
                design.levels[factor.label] = _order_levels(factor, observed_levels)
        return design

    @cached_property
    def parsed(self) -> Formula:
        """The formula's factors and offsets."""
        return parse_formula(self.formula)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms in the order of their columns. Any intercept is first."""
        widths = {label: basis.width for label, basis in self.bases.items()}
        terms = build_terms(self.parsed, self.levels, widths)
        return tuple(term for term in terms if term.label not in self.dropped)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each column."""
        return tuple(name for term in self.terms for name in term.names)

    @cached_property
    def slices(self) -> dict[str, slice]:
        """The columns of each term."""
        ends = accumulate(len(term.names) for term in self.terms)
        pairs = zip(self.terms, ends, strict=True)
        return {term.label: slice(end - len(term.names), end) for term, end in pairs}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The columns that a prediction needs."""
        needed = self.parsed.offset_columns
        return tuple(
            variable
            for variable in self.candidate_variables
            if variable.name in needed or variable.name in self.predictors
        )

    @cached_property
    def predictors(self) -> frozenset[str]:
        """The columns that have a coefficient, which one in an offset alone does not."""
        return frozenset(name for term in self.terms for name in term.columns)

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the constant."""
        return INTERCEPT in self.slices

    def drop_terms(self, labels: tuple[str, ...]) -> Design:
        """Return the design without the terms ``labels``."""
        return replace(self, dropped=(*self.dropped, *labels))

    def read_inputs(self, frame: pd.DataFrame) -> Inputs:
        """Return the validated predictor columns of ``frame``."""
        values = {
            variable.name: columns.to_numbers(
                columns.read_column(frame, variable.name), variable.name
            )
            if variable.kind == "number"
            else variable.read_values(frame)
            for variable in self.variables
        }
        inputs = Inputs(values, frame.index)
        for name in (variable.name for variable in self.variables if variable.kind == "number"):
            columns.check_magnitude(
                np.asarray(values[name]), name, frame.index, inputs.get_extremes(name)
            )
        return inputs

    def read_complete_inputs(self, frame: pd.DataFrame) -> Inputs:
        """Return ``read_inputs(frame)``, but accept any level in an incomplete row.

        The fit excludes such rows, so their levels can be unknown even in the development data.
        """
        try:
            return self.read_inputs(frame)
        except DataError:
            columns.require_columns(frame, [variable.name for variable in self.variables])
            raw = {
                variable.name: columns.read_column(frame, variable.name)
                for variable in self.variables
            }
        is_incomplete = reduce(np.logical_or, map(columns.is_missing, raw.values()))
        for variable in self.variables:
            raw[variable.name] = (
                variable.match_levels_except(raw[variable.name], is_incomplete)
                if variable.levels
                else variable.read_values(frame)
            )
        return Inputs(raw, frame.index)

    def build_matrix(self, inputs: Inputs) -> tuple[FloatArray, FloatArray | None]:
        """Return the design matrix, of shape (columns, rows), and any offset, of shape (rows,)."""
        matrix = np.empty((len(self.names), len(inputs)))
        offset = np.zeros(len(inputs)) if self.parsed.offsets else None
        for chunk in split_into_chunks(len(inputs)):
            chunk_inputs = inputs[chunk]
            self._fill_matrix(matrix[:, chunk], chunk_inputs)
            for factor in self.parsed.offsets:
                offset[chunk] += self.evaluate_factor(factor, chunk_inputs)[0]  # type: ignore[index]
        return matrix, offset

    def evaluate_factor(self, factor: Factor, inputs: Inputs) -> Array:
        """Return a category's level codes, shape (rows,); otherwise shape (columns, rows)."""
        values = self._evaluate_node(factor.label, factor.node, inputs)
        if factor.label in self.levels:
            labels = columns.to_categorical(values)
            return match_levels(labels, self.levels[factor.label], factor.label).codes
        values = columns.to_numbers(values, factor.node.text)
        if factor.label not in self.bases:
            return values[None]
        with np.errstate(all="ignore"):
            basis = self.bases[factor.label](values)
        _check_finite(basis, factor.label, factor.node.columns, inputs)
        return basis

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The development range of each numeric predictor, where it is known."""
        return {
            variable.name: (variable.low, variable.high)
            for variable in self.variables
            if variable.kind == "number" and variable.name in self.predictors
            if variable.low is not None and variable.high is not None
        }

    def find_out_of_range(self, inputs: Inputs) -> dict[str, BoolArray]:
        """Return the mask of out-of-range rows for each predictor that has any."""
        return {
            name: find_outside(np.asarray(inputs.values[name]), low, high)
            for name, (low, high) in self.ranges.items()
            if is_outside(inputs.get_extremes(name), low, high)
        }

    def check_ranges(self, data: Inputs | pd.DataFrame) -> None:
        """Raise ``DataError`` if a predictor appears to have another coding or unit."""
        for variable in (variable for variable in self.variables if variable.name in self.ranges):
            if isinstance(data, Inputs):
                values = np.asarray(data.values[variable.name])
                check_values(variable, values, data.get_extremes(variable.name))
            else:
                check_column(variable, data)

    def find_extrapolated_rows(self, inputs: Inputs) -> BoolArray | None:
        """Return the mask of rows outside the development range; None if no range is known."""
        is_numeric = (
            variable.kind == "number" and variable.name in self.predictors
            for variable in self.variables
        )
        if not self.ranges and any(is_numeric):
            return None
        return reduce(
            np.logical_or, self.find_out_of_range(inputs).values(), np.zeros(len(inputs), bool)
        )

    def find_dependent_columns(self, name: str) -> BoolArray:
        """Return the mask of matrix columns that are computed from the data column ``name``."""
        sizes = [len(term.names) for term in self.terms]
        return np.repeat([name in term.columns for term in self.terms], sizes)

    def _fill_matrix(self, matrix: FloatArray, inputs: Inputs) -> None:
        evaluated: dict[str, Array] = {}
        row = 0
        for term in self.terms:
            for block in term.blocks:
                operands = []
                for factor, contrast in block:
                    if factor.label not in evaluated:
                        evaluated[factor.label] = self.evaluate_factor(factor, inputs)
                    values = evaluated[factor.label]
                    operands.append(values if contrast is None else contrast.T.take(values, axis=1))
                product = reduce(_multiply_columns, operands) if operands else np.ones((1, 1))
                if len(operands) > 1:
                    _check_finite(product, term.label, sorted(term.columns), inputs)
                matrix[row : row + len(product)] = product
                row += len(product)

    def _evaluate_node(self, label: str, node: Node, inputs: Inputs) -> ColumnValues:
        values = evaluate_expression(node, inputs.values, self.centres, self.tolerance)
        if node.op != "column":
            numbers = (
                values.map_levels(map(bool, values.levels))
                if isinstance(values, CategoricalArray)
                else values
            )
            _check_finite(numbers, label, node.columns, inputs)
        return values

    def _estimate_centre(
        self, node: Node, inputs: Inputs | None, weights: FloatArray | None
    ) -> tuple[float, float]:
        if inputs is None:
            raise FormulaError(
                f"{node.text} takes its mean from data, which a published model does not have. "
                "Write the numbers out, as in I((age - 60) / 10)."
            )
        if not node.columns:
            raise FormulaError(f"{node.text} uses no column.")
        x = columns.to_numbers(
            self._evaluate_node(node.text, node.args[0], inputs), node.args[0].text
        )
        mean, total_weight = (
            np.average(x, weights=weights),
            len(x) if weights is None else weights.sum(),
        )
        variance = (
            np.average((x - mean) ** 2, weights=weights)
            * total_weight
            / max(total_weight - (node.op == "scale"), 1)
        )
        return float(mean), float(np.sqrt(variance)) or 1.0

    def _find_levels(self, factor: Factor, values: ColumnValues | None) -> tuple[Level, ...]:
        """Return the levels of ``factor``, or an empty tuple if it is numeric."""
        variable = next(
            (
                variable
                for variable in self.candidate_variables
                if variable.name == factor.node.value
            ),
            None,
        )
        if factor.node.op == "column" and variable and variable.levels:
            return variable.levels
        if factor.node.op in LOGICAL_OPERATIONS or (variable and variable.kind == "boolean"):
            return (False, True)
        if values is None:
            declared_levels = tuple(
                dict.fromkeys(factor.options.get("levels", _find_text_results(factor.node)))
            )
            if factor.kind == "category" and not declared_levels:
                raise FormulaError(f"List the levels in {factor.label}, as in levels=[0, 1, 2].")
            return declared_levels
        if isinstance(values, CategoricalArray) or factor.kind == "category":
            return Variable.from_values(
                factor.label, values, None, boolean=False, category=True
            ).levels
        return ()


def _multiply_columns(fast: FloatArray, slow: FloatArray) -> FloatArray:
    """Return all products of the rows of two matrices, with those of ``fast`` varying fastest."""
    with np.errstate(all="ignore"):
        return (slow[:, None] * fast).reshape(-1, fast.shape[1])


def _find_text_results(node: Node) -> list[Level]:
    """Return the text constants that an ``ifelse`` expression can evaluate to."""
    if node.op == "ifelse":
        return sorted(
            {*_find_text_results(node.args[1]), *_find_text_results(node.args[2])}, key=str
        )
    return [node.value] if node.op == "constant" and isinstance(node.value, str) else []


def _order_levels(factor: Factor, observed_levels: tuple[Level, ...]) -> tuple[Level, ...]:
    """Return the levels in the order that ``factor`` specifies, and validate its reference."""
    levels = observed_levels
    if "levels" in factor.options:
        requested = dict.fromkeys(
            find_level(observed_levels, level) for level in factor.options["levels"]
        )
        if unlisted := [level for level in observed_levels if level not in requested]:
            raise DataError(
                f"{factor.label} lacks the level {format_values(unlisted)}. Add it to levels."
            )
        levels = tuple(level for level in requested if level is not None)
    if len(levels) < 2:
        raise DataError(
            f"{factor.label} is constant: always {format_values(levels)}. Leave it out."
        )
    if factor.get_reference_level(levels) is None:
        raise FormulaError(
            f"In {factor.label}, the reference {factor.options['ref']!r} is not a level. "
            f"Use one of {format_values(levels, 20)}."
        )
    return levels


def _check_finite(values: FloatArray, label: str, names: Sequence[str], inputs: Inputs) -> None:
    """Raise if one of ``values`` is NaN or exceeds ``MAX_MAGNITUDE``, naming the row's inputs."""
    if values.min(initial=0) >= -MAX_MAGNITUDE and values.max(initial=0) <= MAX_MAGNITUDE:
        return
    is_invalid = ~(np.abs(np.atleast_2d(values)) <= MAX_MAGNITUDE).all(0)
    row = np.flatnonzero(is_invalid)[:1]
    row_values = {name: columns.to_categorical(inputs.values[name][row]) for name in names}
    description = ", ".join(
        f"{name} is {format_values(labels.get_observed_levels())}"
        for name, labels in row_values.items()
    )
    raise DataError(
        f"{label} is not a finite number in {describe_rows(inputs.index, is_invalid)}, where "
        f"{description}. Correct the value or leave the row out; or change the term, as in log(x "
        "+ 1)."
    )
