"""The risk-adjusted CUSUM of Steiner et al. (2000): its path, run length and threshold."""

from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from scipy.linalg import solve_toeplitz

from clinpred.numerics.arrays import Array, FloatArray, IntArray
from clinpred.numerics.counts.cusum_batches import compute_batch_steps
from clinpred.numerics.counts.overdispersion import ExcessVariance, compute_negative_binomial_tails
from clinpred.numerics.optimisation.roots import find_increasing_root
from clinpred.numerics.tolerance import subtract_margin

_STATE_COUNT, _BAND_COUNT, _WINDOW_SIZE, _MAX_OUTCOMES = 400, 500, 2048, 2000
_MIN_THRESHOLD = 0.01
_SUM_TOLERANCE = 1e-9


@dataclass(frozen=True)
class CaseDistribution:
    """How one case's outcome varies: as yes or no, or as a count.

    A count is Poisson, or with an ``excess`` negative binomial.
    """

    is_binary: bool
    excess: ExcessVariance | None = None

    def compute_increments(self, y: FloatArray, mean: FloatArray, multiplier: float) -> FloatArray:
        """Return log likelihood ratios: y ln R - ln(1 - p + R p), or y ln R - (R - 1) mean.

        For the negative binomial they are those of Höhle and Paul (2008).
        """
        cost = (multiplier - 1) * mean
        if self.excess:
            excess_ratio = self.excess.compute_excess_ratio(mean)
            cost = (y + mean / excess_ratio) * np.log1p(
                (multiplier - 1) * excess_ratio / (1 + excess_ratio)
            )
        return y * np.log(multiplier) - (np.log1p(cost) if self.is_binary else cost)

    def tabulate_outcomes(self, mean: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return (outcome, band) outcomes and probabilities. A wide range of counts is binned."""
        if self.is_binary:
            return np.array([[0.0], [1.0]]), np.array([1 - mean, mean])
        excess_ratio = self.excess.compute_excess_ratio(mean) if self.excess else 0.0
        half_width = 8 * np.sqrt(mean * (1 + excess_ratio)) + 10 + 20 * excess_ratio
        count = min(int(2 * half_width.max()) + 1, _MAX_OUTCOMES)
        step = np.ceil(2 * half_width / count)
        edges = np.maximum(np.floor(mean - half_width), 0) + step * np.arange(count + 1)[:, None]
        if self.excess:
            upper_tails = compute_negative_binomial_tails(edges, mean, excess_ratio)[1]
        else:
            upper_tails = np.where(edges > 0, special.gammainc(np.maximum(edges, 1), mean), 1)
        return edges[:-1] + (step - 1) / 2, -np.diff(upper_tails, axis=0)


def compute_cusum_path(steps: FloatArray, threshold: float, reset: bool) -> tuple[Array, Array]:
    """Return the sum floored at 0, and where it reaches the threshold from below."""
    threshold = float(subtract_margin(threshold, _SUM_TOLERANCE))
    values, start, level = np.empty(len(steps)), 0, 0.0
    while start < len(steps):
        window = level + np.cumsum(steps[start : start + _WINDOW_SIZE])
        window -= np.minimum(np.minimum.accumulate(window), 0)
        level = window[-1]
        if reset and window.max() >= threshold:
            window, level = window[: np.argmax(window >= threshold) + 1], 0.0
        values[start : start + len(window)] = window
        start += len(window)
    above = values >= threshold
    return values, above if reset else above & ~np.append(False, above[:-1])


class RunLength:
    """The mean number of cases to a false signal, when cases are drawn from a case mix.

    The chart is a Markov chain on 400 states (Brook and Evans 1972). Each step is shared between
    the two nearest states so that the mean of exp(step) stays 1, which fixes the rate at which
    the run length grows with the threshold. With `batch_sizes`, a step is the sum over a batch
    of tied cases, and the run length is still counted in cases.
    """

    def __init__(
        self,
        means: FloatArray,
        multiplier: float,
        distribution: CaseDistribution,
        batch_sizes: IntArray,
    ) -> None:
        starts = np.unique(np.arange(_BAND_COUNT) * len(means) // _BAND_COUNT)
        sizes = np.diff(starts, append=len(means))
        mean = np.maximum(np.add.reduceat(np.sort(means), starts) / sizes, 1e-6)
        mean = np.minimum(mean, 1 - 1e-6) if distribution.is_binary else mean
        y, probabilities = distribution.tabulate_outcomes(mean)
        self.steps = distribution.compute_increments(y, mean, multiplier).ravel()
        self.probabilities = (probabilities * sizes / len(means)).ravel()
        self.mean_batch_size = len(means) / len(batch_sizes)
        if self.mean_batch_size > 1:
            self.steps, self.probabilities = compute_batch_steps(
                self.steps, self.probabilities, batch_sizes
            )

    def compute_run_length(self, threshold: float) -> float:
        """Return the run length at a threshold: cases per excursion from 0, over its signal
        probability.
        """
        spacing = threshold / (_STATE_COUNT - 0.5)
        jump = np.clip(self.steps / spacing, -_STATE_COUNT, _STATE_COUNT)
        lower_state = np.floor(jump)
        upper_probability = (
            self.probabilities * np.expm1((jump - lower_state) * spacing) / np.expm1(spacing)
        )
        state_index, size = lower_state.astype(np.intp) + _STATE_COUNT, 2 * _STATE_COUNT + 2
        transitions = np.bincount(
            state_index, self.probabilities - upper_probability, size
        ) + np.bincount(state_index + 1, upper_probability, size)
        first = np.eye(1, _STATE_COUNT)[0]
        rises, falls = first - transitions[_STATE_COUNT:-2], first - transitions[_STATE_COUNT:0:-1]
        visits = solve_toeplitz((rises, falls), first, check_finite=False)
        signal = visits @ np.cumsum(transitions[::-1])[1 : _STATE_COUNT + 1]
        return float(self.mean_batch_size * visits.sum() / max(signal, 1e-100))

    def solve_threshold(self, run_length: float) -> float:
        """Return the threshold that gives a run length, or 0.01 if even that gives a longer one.

        The search starts from Wald's approximation, in which the run length is about exp(threshold)
        over the mean fall at each case.
        """

        def compute_log_ratio(h: FloatArray) -> FloatArray:
            return np.log(
                self.compute_run_length(max(h[0], _MIN_THRESHOLD)) / run_length
            ) + np.minimum(h - _MIN_THRESHOLD, 0)

        start = np.log1p([run_length * abs(self.probabilities @ self.steps) / self.mean_batch_size])
        return max(
            float(find_increasing_root(compute_log_ratio, start, np.ones(1), tolerance=1e-5)[0]),
            _MIN_THRESHOLD,
        )
