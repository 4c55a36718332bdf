"""The columns of the outcome's regression within the Markov chain."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from clinpred.fitting.imputation.chain_columns import ChainColumn
from clinpred.formula.design import Design, Inputs
from clinpred.frames.columns import ColumnValues
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.chunking import split_into_chunks
from clinpred.numerics.linear_algebra import compute_inverse_root
from clinpred.numerics.splines import build_restricted_cubic_basis, get_knot_probabilities

DEVIATION_SCALE = 0.1
"""The prior scale of a column that only guards against a wrong model."""


@dataclass(frozen=True, eq=False)
class ExistingModel:
    """The coefficients of a model to assess, and the column of any groups to assess it in."""

    coef: FloatArray
    group_column: str | None = None


def build_inputs(values: Mapping[str, ColumnValues]) -> Inputs:
    """Return ``values`` as inputs whose rows have no labels of their own."""
    return Inputs(dict(values), pd.RangeIndex(len(next(iter(values.values())))))


class OutcomeColumns:
    """The columns of ``design`` and the features of auxiliary columns, at the chain's state.

    For an existing model, they start with a spline of its linear predictor and with a slope for
    each group, and include the curvature of each incomplete predictor. All coefficients are
    estimated anew, so the imputations follow the data where the model is wrong.

    Attributes
    ----------
    values
        The columns, of shape (columns, rows).
    scales
        The scale of each whitened column's prior.
    """

    def __init__(
        self,
        design: Design,
        columns: Mapping[str, ChainColumn],
        index: pd.Index,
        existing_model: ExistingModel | None,
    ) -> None:
        self.design, self.columns, self.existing_model = design, columns, existing_model
        names = [variable.name for variable in design.variables]
        x, self.offset = design.build_matrix(
            Inputs({name: columns[name].get_values() for name in names}, index)
        )
        calibration = x[:0]
        if existing_model is not None:
            linear_predictor = existing_model.coef @ x
            self.knots = np.unique(np.quantile(linear_predictor, get_knot_probabilities(4)))
            calibration = self._build_calibration(linear_predictor, slice(None))
        self.calibration_count, self.feature_indices = len(calibration), dict[str, IntArray]()
        self.feature_tables = dict[str, FloatArray]()
        blocks = [calibration, x]
        is_deviation = [False] * len(calibration) + [existing_model is not None] * len(x)
        for name, column in columns.items():
            has_curvature = existing_model is not None and len(column.missing_rows) > 0
            is_used = (column.is_nonlinear & has_curvature) | (name not in names)
            self.feature_tables[name] = column.feature_table[is_used]
            self.feature_indices[name] = len(is_deviation) + np.arange(is_used.sum())
            blocks.append(self.feature_tables[name].take(column.state, axis=1))
            is_deviation += column.is_nonlinear[is_used].tolist()
        self.values = np.vstack(blocks)
        main_scale = 3 / max(is_deviation.count(False), 9) ** 0.5
        self.scales = np.where(is_deviation, DEVIATION_SCALE, main_scale)
        self.centre, self.transform = _estimate_whitening(self.values)

    def _build_calibration(
        self, linear_predictor: FloatArray, rows: IntArray | slice
    ) -> FloatArray:
        """Return the columns (columns, rows) that depend on the existing model's predictions."""
        assert self.existing_model is not None
        blocks = [linear_predictor[None]]
        if len(self.knots) >= 3:
            blocks = [build_restricted_cubic_basis(linear_predictor, self.knots)]
        if (name := self.existing_model.group_column) is not None:
            groups = self.columns[name]
            indicators = groups.feature_table.take(groups.state[rows], axis=1)
            blocks.append(indicators * (linear_predictor - self.knots.mean()))
        return np.vstack(blocks)

    def whiten_columns(self, scale: float, intercept_count: int) -> FloatArray:
        """Return any constant and the columns, decorrelated as at the start, times ``scale``."""
        x = np.empty((intercept_count + len(self.values), self.values.shape[1]))
        x[:intercept_count] = scale
        for chunk in split_into_chunks(x.shape[1], len(x)):
            centred = self.values[:, chunk] - self.centre[:, None]
            np.matmul(scale * self.transform.T, centred, out=x[intercept_count:, chunk])
        return x

    @cached_property
    def _partial_designs(self) -> dict[str, tuple[Design, IntArray]]:
        """The terms that read each incomplete predictor, with the indices of their columns."""
        design = self.design
        return {
            name: (
                design.drop_terms(tuple(t.label for t in design.terms if name not in t.columns)),
                self.calibration_count + np.flatnonzero(design.find_dependent_columns(name)),
            )
            for name, column in self.columns.items()
            if len(column.missing_rows) and name in design.predictors
        }

    def get_design_indices(self, name: str) -> IntArray:
        """Return the indices of the design's columns that read the incomplete column ``name``."""
        return self._partial_designs[name][1] if name in self._partial_designs else np.arange(0)

    def evaluate_candidates(
        self, column: ChainColumn, rows: IntArray, states: IntArray
    ) -> tuple[IntArray, FloatArray]:
        """Return the indices of the columns that depend on ``column``, and their values.

        ``rows`` and ``states`` have shape (candidates,), and the values (indices, candidates).
        """
        indices = [self.feature_indices[column.name]]
        blocks = [self.feature_tables[column.name].take(states, axis=1)]
        if column.name in self._partial_designs:
            design, design_indices = self._partial_designs[column.name]
            values = {v.name: self.columns[v.name].get_values(rows) for v in design.variables}
            x = design.build_matrix(build_inputs(values | {column.name: column.support[states]}))[0]
            indices.append(design_indices)
            blocks.append(x)
            if self.existing_model is not None:
                change = x - self.values[np.ix_(indices[-1], rows)]
                shift = self.existing_model.coef[design_indices - self.calibration_count] @ change
                indices.append(np.arange(self.calibration_count))
                blocks.append(self._build_calibration(self.values[0, rows] + shift, rows))
        return np.concatenate(indices), np.vstack(blocks)


def _estimate_whitening(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the means of ``x``, and the matrix that makes each column orthogonal to earlier ones.

    A constant column is mapped to 0.
    """
    centre, sds = x.mean(1), x.std(1)
    sds = np.where(sds > 1e-11 * np.abs(centre), sds, np.inf)
    scaled = x - centre[:, None]
    scaled /= sds[:, None]
    correlation = scaled @ scaled.T / x.shape[1] + 1e-9 * np.eye(len(x))
    return centre, compute_inverse_root(correlation) / sds[:, None]
