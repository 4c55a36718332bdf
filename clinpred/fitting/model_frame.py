"""The rows on which a model is fitted, as arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from clinpred.errors import DataError, format_values
from clinpred.families.outcome import Outcome
from clinpred.families.registry import FamilyArgument, LinkArgument
from clinpred.formula.coded_layout import CodedLayout
from clinpred.formula.design import Design, Inputs
from clinpred.formula.parser import (
    Formula,
    check_formula,
    expand_dot,
    find_written_columns,
    parse_formula,
    quote_name,
)
from clinpred.formula.variable import Variable
from clinpred.frames import columns
from clinpred.frames.columns import CategoricalArray, ColumnValues, Data, Level
from clinpred.frames.rows import (
    RowFlow,
    Weighting,
    expand_row_indices,
    select_complete_rows,
    to_row_indexer,
)
from clinpred.metrics.predictions import Origin, Predictions, check_followup
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.chunking import split_into_chunks
from clinpred.numerics.matrices import (
    CodedMatrix,
    Matrix,
    compute_gram,
    compute_linear_predictor,
    project_on_columns,
    select_rows,
)
from clinpred.numerics.tolerance import TIME_TOLERANCE, snap_to
from clinpred.variance.estimators import VarianceEstimator, select_variance_estimator

MIN_OBSERVED_COUNT = 5
"""The minimum number of observed values from which a column is imputed."""
_IDENTIFIER = re.compile(r"(^|[\W_]|^p|pat|seq)(id|no|nr|number|mrn)$|^(unnamed|index$)", re.I)


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """Validated rows. ``rows`` holds their indices in the frame; ``inputs`` may be incomplete.

    ``with_design`` sets the fields from ``design`` on. The design matrix has shape (columns,
    ``copy_count`` * rows), with each imputed copy in turn. Where ``stored_matrix`` holds
    categories as codes, the design matrix is ``expansion @ stored_matrix``.
    """

    outcome: Outcome
    inputs: Inputs
    y: FloatArray
    time: FloatArray | None
    weights: FloatArray
    weighting: Weighting
    rows: IntArray
    flow: RowFlow
    design: Design = None  # type: ignore[assignment]
    stored_matrix: Matrix = None  # type: ignore[assignment]
    offset: FloatArray | None = None
    copy_count: int = 1
    expansion: FloatArray | None = None
    completed: Sequence[Inputs] = ()

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        outcome: Outcome,
        inputs: Inputs,
        weighting: Weighting,
        required: Sequence[str],
    ) -> ModelFrame:
        """Return the rows that have an outcome, a weight and the ``required`` inputs."""
        outcome_columns = outcome.read_columns(frame)
        weighting = weighting.read_units(frame)
        weights, missing_weights = weighting.read_weights(frame)
        missing = {name: columns.is_missing(values) for name, values in outcome_columns.items()}
        missing |= {
            name: is_missing for name, is_missing in inputs.missing.items() if name in required
        }
        rows, flow = select_complete_rows(missing | missing_weights, len(frame))
        outcome, y, time, weights, weighting, rows = outcome.encode_rows(
            outcome_columns, frame.index, rows, weights, weighting
        )
        weighting.check_units(rows)
        inputs = inputs[to_row_indexer(rows, len(frame))]
        return cls(outcome, inputs, y, time, weights, weighting, rows, flow)

    @property
    def frequencies(self) -> FloatArray | None:
        """``weights`` if they are frequency weights, or else None."""
        return self.weights if self.weighting.kind == "frequency" else None

    @cached_property
    def clusters(self) -> IntArray | None:
        """Each row's cluster, numbered from 0; None without clusters."""
        return self.weighting.get_clusters(self.rows)

    @cached_property
    def variance_estimator(self) -> VarianceEstimator:
        """The estimator for these rows, which takes influences of one imputed copy."""
        return select_variance_estimator(self.weights, self.weighting, self.rows)

    @property
    def events(self) -> int | None:
        """The number of events; None for a continuous outcome."""
        if self.outcome.is_continuous:
            return None
        y = self.outcome.indicate_event(self.y)
        return round(float(y.sum() if self.frequencies is None else y @ self.weights))

    def count_input_rows(self, mask: BoolArray) -> int:
        """Return the number of rows in ``mask``. A row of ``cbind`` counts once, though split."""
        return len(np.unique(self.rows[mask])) if self.outcome.is_grouped else int(mask.sum())

    def format_missing_counts(self) -> str:
        """Return the missing values by column, as in ``"age: 3, sex: 1"``; empty without any."""
        masks = self.inputs.missing.items()
        return ", ".join(f"{name}: {self.count_input_rows(mask):,}" for name, mask in masks)

    def summarise_variable(self, variable: Variable) -> Variable:
        """Return a numeric variable with the range and moments that it has in these rows."""
        if variable.kind != "number" or variable.name not in self.inputs.values:
            return variable
        values = np.asarray(self.inputs.values[variable.name])
        is_observed = ~np.isnan(values)
        weights = self.weights[is_observed] if self.weighting.kind else None
        return Variable.from_values(
            variable.name, values[is_observed], weights, boolean=False, category=False
        )

    def truncate_followup(self, horizon: float | None) -> ModelFrame:
        """Return the rows censored at ``horizon``; unchanged if it or ``time`` is None."""
        if horizon is None or self.time is None:
            return self
        check_followup(self.time, self.y, horizon)
        time = snap_to(self.time, horizon, TIME_TOLERANCE)
        return replace(self, y=self.y * (time <= horizon), time=np.minimum(time, horizon))

    def build_predictions(
        self, risk: FloatArray, horizon: float | None, origin: Origin
    ) -> Predictions:
        """Return ``risk``, of shape (rows,), with the outcomes and weights of these rows."""
        if self.time is not None and horizon is not None:
            check_followup(self.time, self.y, horizon)
        return Predictions(
            self.outcome, self.y, risk, self.weights, self.weighting, self.rows, self.flow,
            self.time, horizon, origin,
        )  # fmt: skip

    def expand_frequencies(self) -> ModelFrame:
        """Return one row for each patient, as folds, resamples and imputations need."""
        if self.frequencies is None or (self.weights == 1).all():
            return self
        indices = expand_row_indices(self.weights)
        time = None if self.time is None else self.time[indices]
        result = replace(
            self, inputs=self.inputs[indices], y=self.y[indices], time=time,
            weights=np.ones(len(indices)), rows=self.rows[indices],
        )  # fmt: skip
        return result if self.design is None else result.with_design(self.design)

    def with_design(self, design: Design, completed: Sequence[Inputs] = ()) -> ModelFrame:
        """Return the rows with the design matrix of their inputs, or of ``completed`` copies."""
        x: Matrix
        completed, expansion = completed if self.inputs.missing else (), None
        if not self.inputs.missing and (layout := CodedLayout.from_design(design)):
            (x, offset), expansion = layout.build_matrix(self.inputs), layout.expansion_matrix
        elif not completed:
            x, offset = design.build_matrix(self.inputs)
        else:
            x = np.empty((len(design.names), len(completed) * len(self.y)))
            for block, inputs in zip(np.split(x, len(completed), axis=1), completed, strict=True):
                block[:], offset = design.build_matrix(inputs)
        return replace(
            self,
            design=design,
            stored_matrix=x,
            offset=offset,
            copy_count=len(completed) or 1,
            expansion=expansion,
            completed=completed,
        )

    @cached_property
    def x(self) -> FloatArray:
        """The dense design matrix, of shape (columns, ``copy_count`` * rows)."""
        if isinstance(self.stored_matrix, CodedMatrix):
            return self.design.build_matrix(self.inputs)[0]
        return self.stored_matrix

    def to_stored_coefficients(self, coef: FloatArray) -> FloatArray:
        """Convert coefficients of the design's columns into those of the stored columns."""
        return coef if self.expansion is None else coef @ self.expansion

    def get_column(self, index: int) -> FloatArray:
        """Return ``x[index]`` without forming ``x``."""
        if self.expansion is None:
            return self.x[index]
        return compute_linear_predictor(self.expansion[index], self.stored_matrix)

    def sum_columns(self, weights: FloatArray) -> FloatArray:
        """Return the column sums (batch, columns) under ``weights`` (batch, stacked rows)."""
        sums = project_on_columns(self.stored_matrix, weights)
        return sums if self.expansion is None else sums @ self.expansion.T

    def sum_products(self, weights: FloatArray) -> FloatArray:
        """Return ``x @ diag(weights) @ x.T``, of shape (columns, columns)."""
        grams = (
            compute_gram(select_rows(self.stored_matrix, chunk), weights[None, chunk])[0]
            for chunk in split_into_chunks(len(weights))
        )
        sums = reduce(np.add, grams)
        return sums if self.expansion is None else self.expansion @ sums @ self.expansion.T

    def stack_values(self, values: FloatArray) -> FloatArray:
        """Return ``values`` (..., rows) repeated along the last axis for each imputed copy."""
        return values if self.copy_count == 1 else np.tile(values, self.copy_count)

    def stack_weights(self, weights: FloatArray) -> FloatArray:
        """Return ``weights`` (..., rows) divided equally among the imputed copies."""
        return weights if self.copy_count == 1 else self.stack_values(weights / self.copy_count)

    @property
    def stacked_weights(self) -> FloatArray:
        """The weight of each column of ``x``."""
        return self.stack_weights(self.weights)

    def split_copies(self) -> list[ModelFrame]:
        """Return each imputed copy as a model frame."""
        if self.copy_count == 1:
            return [self]
        matrices = np.split(self.x, self.copy_count, axis=1)
        return [replace(self, stored_matrix=x, copy_count=1) for x in matrices]

    def drop_terms(self, labels: tuple[str, ...]) -> ModelFrame:
        """Return the model frame without the terms ``labels``."""
        design = self.design.drop_terms(labels)
        if self.expansion is not None:
            return self.with_design(design)
        x = self.x[np.isin(self.design.names, design.names)]
        return replace(self, design=design, stored_matrix=x)


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A formula and the data that it was declared on, before any fit."""

    formula: Formula
    frame: pd.DataFrame
    outcome: Outcome
    weighting: Weighting

    @classmethod
    def from_arguments(
        cls,
        text: str,
        data: Data,
        family: FamilyArgument,
        event: object,
        weighting: Weighting,
        link: LinkArgument = None,
    ) -> ModelSpec:
        """Return the specification, after checking the formula and that its columns exist."""
        check_formula(text)
        written = parse_formula(expand_dot(text, (".1", ".2")))  # placeholders for any "."
        names = [*written.outcome_columns, *written.mentioned_columns, *weighting.columns]
        frame = columns.copy_frame(columns.match_column_names(columns.as_frame(data), names))
        for name in weighting.columns:
            columns.require_column(frame, name)
        expanded = expand_dot(text, (c for c in frame.columns if c not in weighting.columns))
        formula = parse_formula(expanded)
        outcome = Outcome.from_formula(formula, family, event, link)
        for name in (*formula.outcome_columns, *formula.mentioned_columns):
            columns.require_column(frame, name)
        outcome = (outcome.infer_family(frame) if family is None else outcome).learn_causes(frame)
        if expanded != text:
            explicit_columns = find_written_columns(text)
            for name in formula.columns:
                if name not in explicit_columns:
                    _reject_identifier(name, frame[name])
        return cls(formula, frame, outcome, weighting)

    def build_model_frame(self, keep_incomplete: bool) -> tuple[ModelFrame, tuple[Variable, ...]]:
        """Return the rows to fit on, and the summary of each column over them."""
        names = self.formula.columns
        series = {name: self.frame[name] for name in names}
        inputs = Inputs(
            {name: self._read_column(name, series[name]) for name in names}, self.frame.index
        )
        offsets = self.formula.offset_columns
        required = offsets if keep_incomplete else names
        model_frame = ModelFrame.from_frame(
            self.frame, self.outcome, inputs, self.weighting, required
        )
        variables = tuple(
            self._summarise_column(name, model_frame, columns.is_boolean(series[name]))
            for name in names
        )
        values = {v.name: v.match_levels(model_frame.inputs.values[v.name]) for v in variables}
        return replace(model_frame, inputs=model_frame.inputs.replace_values(values)), variables

    @cached_property
    def _categories(self) -> set[Level]:
        """The columns in ``C()``, except those that are also a plain factor, as in ``k:x``."""
        column_factors = [factor for factor in self.formula.factors if factor.node.op == "column"]
        plain_columns = {factor.node.value for factor in column_factors if factor.kind == "plain"}
        return {
            factor.node.value for factor in column_factors if factor.kind == "category"
        } - plain_columns

    def _read_column(self, name: str, column: pd.Series) -> ColumnValues:
        values = columns.convert_series(column)
        if isinstance(values, CategoricalArray):
            return values
        values = columns.check_magnitude(values, name, self.frame.index)
        return columns.to_categorical(values) if name in self._categories else values

    def _summarise_column(self, name: str, model_frame: ModelFrame, is_boolean: bool) -> Variable:
        values = model_frame.inputs.values[name]
        weights = model_frame.weights if model_frame.weighting.kind else None
        if name in model_frame.inputs.missing:
            is_observed = ~model_frame.inputs.missing[name]
            if (observed_count := model_frame.count_input_rows(is_observed)) < MIN_OBSERVED_COUNT:
                raise DataError(
                    f"Column {name!r} has {observed_count} values, too few to impute from."
                )
            indices = np.flatnonzero(is_observed)
            values, weights = values[indices], None if weights is None else weights[indices]
        category = name in self._categories
        return Variable.from_values(name, values, weights, boolean=is_boolean, category=category)


def _reject_identifier(name: str, column: pd.Series) -> None:
    """Raise DataError if ``.`` would make a predictor of a patient identifier."""
    if column.dtype.kind not in "iuf" or len(column) < 20:
        return
    values = column.to_numpy(float, na_value=np.nan)
    if not (np.isfinite(values) & (values == np.floor(values))).all():
        return
    if (_IDENTIFIER.search(name) or np.ptp(values) == len(values) - 1) and column.is_unique:
        raise DataError(
            f"Column {name!r} looks like an identifier ({format_values(column[:3])}, ...), and '.' "
            f"would make it a predictor. Write '. - {quote_name(name)}', or name it to keep it."
        )
