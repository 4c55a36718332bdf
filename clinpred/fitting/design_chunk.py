"""Rows of a design matrix, with a completion for each level of their missing predictors."""

from typing import NamedTuple

import numpy as np

from clinpred.formula.design import Design, Inputs
from clinpred.numerics.arrays import Array, FloatArray
from clinpred.numerics.matrices import combine_columns

OMITTED_FRACTION = 0.0499
"""Just under a round number, so that rounding error cannot decide a tie with a proportion."""


class DesignChunk(NamedTuple):
    """The design matrix of some rows, each of which has the same number of completions.

    ``probabilities`` has shape (rows, completions), or is None if there is one completion. ``x`` is
    (columns, rows * completions). ``offset`` and the variance that normal imputation adds to the
    linear predictor have a value for each of its columns.
    """

    row_indices: Array | slice
    x: FloatArray
    offset: FloatArray | float
    imputation_variance: FloatArray | None = None
    probabilities: FloatArray | None = None

    @classmethod
    def from_complete(cls, design: Design, inputs: Inputs) -> DesignChunk:
        """Return the chunk of all rows of ``inputs``, which have no missing values."""
        x, offset = design.build_matrix(inputs)
        return cls(slice(None), x, 0.0 if offset is None else offset)

    def compute_linear_predictor(self, coef: FloatArray) -> FloatArray:
        """Return the linear predictor of each completion."""
        return combine_columns(coef, self.x) + self.offset

    def average_completions(self, values: FloatArray) -> FloatArray:
        """Return each row's mean (..., rows) of ``values`` (..., rows * completions)."""
        if self.probabilities is None:
            return values
        shape = (*values.shape[:-1], *self.probabilities.shape)
        return (values.reshape(shape) * self.probabilities).sum(-1)

    def compute_total_sd(self, means: FloatArray, sds: FloatArray) -> FloatArray:
        """Return the standard deviation of each row's mixture of its completions."""
        if self.probabilities is None:
            return sds
        deviations = means - self.average_completions(means).repeat(self.probabilities.shape[1])
        return np.sqrt(self.average_completions(sds**2 + deviations**2))

    def enclose_completions(
        self, lower: FloatArray, upper: FloatArray, level: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return limits for each row that enclose the intervals of its plausible completions.

        Quantiles of the mixture would cover on average, but would miss the patients at an uncommon
        level. On each side, only completions with a total probability below
        ``OMITTED_FRACTION * (1 - level)`` are left out. The method is this package's own.
        """
        if (probabilities := self.probabilities) is None:
            return lower, upper

        def find_lowest(limits: FloatArray) -> FloatArray:
            limits = limits.reshape(probabilities.shape)
            order = np.argsort(limits, 1)
            totals = np.take_along_axis(probabilities, order, 1).cumsum(1)
            ranks = (totals > OMITTED_FRACTION * (1 - level)).argmax(1, keepdims=True)
            return np.take_along_axis(limits, np.take_along_axis(order, ranks, 1), 1)[:, 0]

        return find_lowest(lower), -find_lowest(-upper)
