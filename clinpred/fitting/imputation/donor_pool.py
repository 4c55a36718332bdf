"""Candidate values of a numeric column, from the residuals of rows with a similar prediction."""

import numpy as np

from clinpred.fitting.imputation.chain_columns import ChainColumn
from clinpred.numerics.arrays import FloatArray, IntArray, sort_rows


class DonorPool:
    """A Bayesian bootstrap sample of all rows, in the order of their ``predicted`` normal scores.

    ``residuals`` are in units of ``spread``. If that is None, a donor gives its value unchanged.
    Large residuals are oversampled, so that a row with an extreme outcome finds its value.
    """

    def __init__(
        self,
        column: ChainColumn,
        weights: FloatArray,
        predicted: FloatArray,
        spread: FloatArray | None,
        residuals: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        self.column, self.weights, self.rng = column, weights, rng
        self.predicted, self.spread, self.residuals = predicted, spread, residuals
        squares, row_count = residuals**2, len(weights)
        self.log_sampling_rates = np.minimum(squares * (0.35 / (squares.mean() + 1e-30)), 3)
        # Jitter breaks the ties of a prediction from categories, which row order would decide.
        order = sort_rows((predicted + 1e-6 * rng.random(row_count))[None])[0][0]
        mass = weights * np.exp(self.log_sampling_rates) * rng.standard_exponential(row_count)
        mass = np.cumsum(mass[order])
        ends = (mass * (2 * row_count / mass[-1])).astype(np.intp)
        counts = np.diff(ends, prepend=0)
        self.donors, self.positions = np.repeat(order, counts), np.empty_like(order)
        self.positions[order] = ends - counts // 2

    def __call__(self, rows: IntArray, count: int) -> tuple[IntArray, FloatArray]:
        """Return the current states and new draws, with their log weights.

        Choosing among them is conditional importance sampling, which needs few candidates.
        """
        column, predicted = self.column, self.predicted[rows]
        width = int(2 * len(self.weights) ** (0.6 if self.spread is None else 0.7))
        starts = np.clip(self.positions[rows] - width // 2, 0, len(self.donors) - width)
        donors = self.donors[starts + self.rng.integers(width, size=(count, len(rows)))]
        # At the chain's start, ``rows`` have no weight and their values are arbitrary.
        if self.weights[rows[0]] > 0:
            donors[0] = rows
        log_rates = self.log_sampling_rates[donors]
        if self.spread is None:
            scores = column.scores[column.state[donors]]
        else:
            scores = predicted + self.spread[rows] * self.residuals[donors]
        if not column.counts.all():  # Smoothing lets a sparse tail reach its unobserved values.
            is_sparse = (log_rates > 1.5) & (column.counts[column.state[donors]] <= 2)
            noise = self.rng.standard_normal(scores.shape) * is_sparse
            scores += 0.15 * noise * (scores - predicted)
        states = column.find_states(scores)
        states[0] = column.state[donors[0]]
        return states, -log_rates
