"""Draws of the parameters of the regressions within the Markov chain."""

from collections.abc import Callable

import numpy as np

from clinpred.fitting.solver.estimation import LARGE_ROW_COUNT
from clinpred.numerics.arrays import FloatArray, IntArray, dot, sum_by_group
from clinpred.numerics.likelihoods.glm import Likelihood
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import (
    Objective,
    ObjectiveEvaluation,
    add_diagonal_jitter,
    maximise_objective,
)

MIN_PRIOR_PRECISION = 0.01
"""The limit on the tails of the prior, which keeps coefficients finite under separation."""
PROPOSAL_COUNT = 4
"""The number of normal draws of the coefficients from which one is resampled."""
MAX_NORMAL_VARIANCE = 0.003
"""A posterior with no larger variance is so nearly normal that its draws are not resampled."""


def draw_categorical(log_weights: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return an index into the first axis of ``log_weights`` (options, rows) for each row."""
    weights = np.exp(log_weights - log_weights.max(0, initial=-1e300))
    for index in range(1, len(weights)):  # faster than cumsum along a short first axis
        weights[index] += weights[index - 1]
    return (weights < rng.random(weights.shape[1]) * weights[-1]).sum(0)


def draw_prior_precision(
    coef: FloatArray, scales: FloatArray, rng: np.random.Generator
) -> FloatArray:
    """Return the precisions with which normal priors mix to Cauchy priors of these ``scales``.

    A coefficient that the data do not support is shrunk to its scale; a large one is left alone.
    """
    precision = rng.standard_exponential(coef.shape) * 2 / (scales**2 + coef**2)
    return np.maximum(precision, MIN_PRIOR_PRECISION)


class _LogPosterior(Objective):
    """A likelihood times independent normal priors with mean 0."""

    def __init__(self, likelihood: Likelihood, precision: FloatArray) -> None:
        self.likelihood, self.prior_precision = likelihood, precision
        self.n, self.may_overshoot = likelihood.n, likelihood.may_overshoot
        self.feasible_start = np.zeros(precision.shape[1])

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        value, gradient, information = self.likelihood.evaluate(coef, rows, precision)
        prior_precision = self.prior_precision[rows]
        if information is not None:
            information = information + prior_precision[:, None] * np.eye(coef.shape[1])
        shrinkage = prior_precision * coef
        return ObjectiveEvaluation(
            value - dot(shrinkage, coef) / 2, gradient - shrinkage, information
        )


class CoefficientSampler:
    """The coefficients of a batch of regressions, under Cauchy priors with these ``scales``.

    Attributes
    ----------
    mode
        The latest posterior mode, of shape (batch, coefficients).
    effective_size
        The effective number of coefficients in the first regression.
    """

    def __init__(
        self, scales: FloatArray, batch: int, row_count: int, rng: np.random.Generator
    ) -> None:
        self.scales, self.rng = scales, rng
        self.mode = np.zeros((batch, len(scales)))
        self.precision = np.ones_like(self.mode)
        self.effective_size, self.iteration, self.data_information = 0.0, 0, np.zeros(0)
        self.is_large = row_count >= LARGE_ROW_COUNT

    def draw_coefficients(self, likelihood: Likelihood) -> FloatArray:
        """Return a posterior draw (batch, coefficients).

        Draws from the normal approximation are resampled by their importance weights, which
        removes those that the data rule out where the posterior is skewed or bounded.
        """
        posterior, (batch, size) = _LogPosterior(likelihood, self.precision), self.mode.shape
        information = self._find_mode(posterior)
        root = np.linalg.inv(np.linalg.cholesky(add_diagonal_jitter(information)))
        variances = (root**2).sum(1)
        self.effective_size = size - float(variances[0] @ self.precision[0])
        normals = self.rng.standard_normal((PROPOSAL_COUNT, batch, size))
        draws = self.mode + np.vecmat(normals, root)
        coef = draws[0]
        if variances.max() > MAX_NORMAL_VARIANCE or posterior.may_overshoot:
            rows, no_information = np.tile(np.arange(batch), len(draws)), InformationPrecision.NONE
            values = posterior.evaluate(draws.reshape(-1, size), rows, no_information).value
            log_weights = values.reshape(-1, batch) + dot(normals, normals) / 2
            coef = draws[draw_categorical(log_weights, self.rng), np.arange(batch)]
            coef = np.where(np.isfinite(log_weights).any(0)[:, None], coef, self.mode)
        self.precision = draw_prior_precision(coef, self.scales, self.rng)
        return coef

    def _find_mode(self, posterior: _LogPosterior) -> FloatArray:
        """Update ``mode``, and return the information there.

        That of a large sample changes little, so it is computed at iterations 1, 2, 4 and so on.
        """
        self.iteration += 1
        prior = self.precision[:, None] * np.eye(len(self.scales))
        is_reused = self.is_large and self.iteration.bit_count() > 1
        fit = maximise_objective(
            posterior, self.mode, tolerance=1, steps=30, approximate=is_reused,
            initial_information=self.data_information + prior if is_reused else None,
        )  # fmt: skip
        self.mode = fit.coef
        if not is_reused:
            self.data_information = fit.information - prior
        return self.data_information + prior


class LinearSampler:
    """A linear regression with a constant first column, under Cauchy priors with these ``scales``.

    The scales are relative to the residual SD, whose square is ``variance``.
    """

    def __init__(self, scales: FloatArray, rng: np.random.Generator) -> None:
        self.scales, self.rng, self.precision, self.variance = scales, rng, 1 / scales, 1.0

    def draw_coefficients(
        self, gram: FloatArray, products: FloatArray, squares: float
    ) -> FloatArray:
        """Return a posterior draw, from the sums of products X'X, X'y and y'y."""
        information, row_count = gram + np.diag(self.precision), gram[0, 0]
        noise = np.linalg.cholesky(information) @ self.rng.standard_normal(len(gram))
        mode, error = np.linalg.solve(information, np.array([products, noise]).T).T
        residual_squares = max(squares - mode @ products, 1e-6 * row_count)
        self.variance = residual_squares / self.rng.chisquare(max(row_count, 2))
        sd = self.variance**0.5
        scaled_coef = mode / sd + error
        self.precision = draw_prior_precision(scaled_coef, self.scales, self.rng)
        return scaled_coef * sd


class RandomIntercept:
    """A normal effect of each cluster, whose SD is of the order of ``unit``."""

    def __init__(self, clusters: IntArray, unit: float, rng: np.random.Generator) -> None:
        self.clusters, self.unit, self.rng = clusters, unit, rng
        self.effects, self.variance = np.zeros(clusters.max() + 1), (unit / 2) ** 2

    def draw_effects(self, score: FloatArray, information: FloatArray) -> FloatArray:
        """Return each row's new effect, from the log-likelihood's derivatives at the last one."""
        count = len(self.effects)
        precision = np.bincount(self.clusters, information, count) + 1 / self.variance
        step = (np.bincount(self.clusters, score, count) - self.effects / self.variance) / precision
        self.effects += np.clip(step, -2 * self.unit, 2 * self.unit)
        self.effects += self.rng.standard_normal(count) / np.sqrt(precision)
        self._draw_variance()
        return self.effects[self.clusters]

    def draw_exact_effects(
        self, compute_log_likelihood: Callable[[FloatArray], FloatArray]
    ) -> FloatArray:
        """Return each row's new effect, by a Metropolis-Hastings step with a Newton proposal.

        Without the acceptance test, the variance diverges if the likelihood has an exponential.
        ``compute_log_likelihood`` maps effects (points, rows) to values of the same shape.
        """
        count, step = len(self.effects), 1e-3 * self.unit

        def evaluate_posterior(effects: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
            points = effects + np.array([[-step], [0], [step]])
            values = compute_log_likelihood(points.take(self.clusters, axis=1))
            below, centre, above = sum_by_group(self.clusters, values, count) - points**2 / (
                2 * self.variance
            )
            precision = np.maximum((2 * centre - below - above) / step**2, 1 / self.variance)
            shift = np.clip((above - below) / (2 * step * precision), -2 * self.unit, 2 * self.unit)
            return centre, effects + shift, precision

        value, mean, precision = evaluate_posterior(self.effects)
        normals = self.rng.standard_normal(count)
        proposed = mean + normals / np.sqrt(precision)
        new_value, new_mean, new_precision = evaluate_posterior(proposed)
        log_ratio = new_value - value + np.log(new_precision / precision) / 2
        log_ratio += (normals**2 - new_precision * (self.effects - new_mean) ** 2) / 2
        is_accepted = log_ratio > -self.rng.standard_exponential(count)
        self.effects = np.where(is_accepted, proposed, self.effects)
        self._draw_variance()
        return self.effects[self.clusters]

    def _draw_variance(self) -> None:
        squares = self.effects @ self.effects + (self.unit / 10) ** 2
        self.variance = squares / self.rng.chisquare(len(self.effects) + 1)
