"""The current value of each predictor in the Markov chain, and its features as a regressor."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from clinpred.fitting.imputation.completed_data import get_raw_values, replace_raw_values
from clinpred.frames.columns import CategoricalArray, ColumnValues, is_missing
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.linear_algebra import compute_inverse_root
from clinpred.numerics.splines import build_restricted_cubic_basis

MAX_DISCRETE_VALUES = 6
"""A numeric column with no more distinct values than this is imputed as a category."""
MAX_SCORE, SCORE_STEP = 7.0, 0.002
"""The range and resolution of the table from normal scores to states."""
TAIL_COUNT = 12
"""The number of most extreme values from which a tail is interpolated and extrapolated."""
MIN_TAIL_LENGTH = 0.4
"""A tail whose extreme values span fewer interquartile ranges than this ends at a bound."""


@dataclass(eq=False)
class ChainColumn:
    """A column, as each row's index ``state`` into ``support``, its sorted possible values.

    ``counts`` holds how often each of those values was observed, and ``scores`` the normal score
    of its rank. ``feature_count`` limits the regressors that represent a continuous column.
    """

    name: str
    support: ColumnValues
    counts: IntArray
    scores: FloatArray
    state: IntArray
    missing_rows: IntArray
    feature_count: int

    @classmethod
    def from_values(
        cls, name: str, values: ColumnValues, feature_count: int, rng: np.random.Generator
    ) -> ChainColumn:
        """Return the column with each missing value replaced by a random observed one."""
        is_absent, raw = is_missing(values), get_raw_values(values)
        distinct, codes, counts = np.unique(
            raw[~is_absent], return_inverse=True, return_counts=True
        )
        state = np.empty(len(raw), np.intp)
        state[~is_absent], state[is_absent] = codes, rng.choice(codes, is_absent.sum())
        scores = special.ndtri((np.cumsum(counts) - counts / 2) / counts.sum())
        support = replace_raw_values(values, distinct)
        return cls(name, support, counts, scores, state, np.flatnonzero(is_absent), feature_count)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether each value has a probability of its own in the column's model."""
        return isinstance(self.support, CategoricalArray) or len(self.counts) <= MAX_DISCRETE_VALUES

    def extend_tails(self) -> ChainColumn:
        """Return the column with unobserved values added within and beyond any long tail.

        They have the sign of the observed values, and are integers if those are.
        """
        if self.is_discrete or not len(self.missing_rows):
            return self
        observed, scores = np.asarray(self.support), self.scores
        upper, lower = _extend_tail(observed, scores), _extend_tail(-observed[::-1], -scores[::-1])
        added, added_scores = np.hstack([upper, -lower])
        if (observed == np.round(observed)).all():
            added = np.round(added)
        is_kept = ((added > 0) | (observed[0] < 0)) & ((added < 0) | (observed[-1] > 0))
        support, first = np.unique(np.r_[observed, added[is_kept]], return_index=True)
        return replace(
            self,
            support=support,
            counts=np.r_[self.counts, np.zeros(len(added), int)][first],
            scores=np.maximum.accumulate(np.r_[scores, added_scores[is_kept]][first]),
            state=support.searchsorted(observed)[self.state],
        )

    @cached_property
    def feature_table(self) -> FloatArray:
        """The regressors (features, support) that represent each value.

        They are centred indicators for a discrete column. Otherwise they are orthonormal
        functions of the rank, which no unit, skew or outlier affects: the normal score, and a
        restricted cubic spline of it.
        """
        proportions = self.counts / self.counts.sum()
        if self.is_discrete:
            indicators = np.eye(len(proportions)) - proportions[:, None]
            return np.delete(indicators, proportions.argmax(), axis=0)
        count, scores = (
            min(self.feature_count, int(np.count_nonzero(proportions)) // 2),
            self.scores,
        )
        basis = build_restricted_cubic_basis(scores, np.linspace(-2, 2, max(count + 1, 3)))[:count]
        basis -= (basis @ proportions)[:, None]
        covariance = (basis * proportions) @ basis.T + 1e-6 * np.eye(len(basis))
        nonlinear = compute_inverse_root(covariance).T[1:] @ basis
        return np.vstack([scores, nonlinear], dtype=np.float32)

    @property
    def is_nonlinear(self) -> BoolArray:
        """The mask of the features that describe curvature."""
        return (np.arange(len(self.feature_table)) > 0) & (not self.is_discrete)

    @cached_property
    def _state_table(self) -> IntArray:
        grid = np.arange(-MAX_SCORE, MAX_SCORE, SCORE_STEP) + SCORE_STEP / 2
        return np.searchsorted((self.scores[1:] + self.scores[:-1]) / 2, grid)

    def find_states(self, scores: FloatArray) -> IntArray:
        """Return the states whose normal scores are nearest to ``scores``."""
        indices = ((scores + MAX_SCORE) / SCORE_STEP).astype(np.intp)
        return self._state_table.take(indices, mode="clip")

    def get_values(self, rows: IntArray | slice = slice(None)) -> ColumnValues:
        """Return the current values of ``rows``."""
        return self.support[self.state[rows]]


def _extend_tail(values: FloatArray, scores: FloatArray) -> FloatArray:
    """Return new values and their scores (2, count) for the upper tail of sorted ``values``.

    The logarithm of the distance from the median is taken to be linear in the score.
    """
    low, median, high = np.interp([-0.674, 0, 0.674], scores, values)
    is_in_tail = (np.arange(len(values)) >= len(values) - TAIL_COUNT) & (scores > 0.674)
    values, scores = values[is_in_tail], scores[is_in_tail]
    if len(values) < 3 or np.ptp(values) < MIN_TAIL_LENGTH * (high - low):
        return np.empty((2, 0))
    distances, grid = np.log(values - median), np.arange(scores[0] + 0.01, scores[-1] + 1.5, 0.02)
    slope = min(np.ptp(distances) / np.ptp(scores), 1.5)
    new_distances = np.interp(grid, scores, distances) + slope * np.maximum(grid - scores[-1], 0)
    return np.array([median + np.exp(new_distances), grid])
