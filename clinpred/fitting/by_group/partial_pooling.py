"""Empirical Bayes estimates for groups that are too sparse for a fit of their own.

In whitened columns, each group's intercept and slopes are independent and normal about those of
the average group (Efron and Morris 1975). Their variances come from the fixed point iteration of
Schall (1991) on the Laplace approximation of the restricted likelihood, with each slope's variance
moderated towards that of all slopes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clinpred.errors import FitError
from clinpred.numerics.arrays import FloatArray, IntArray, dot
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import Objective, ObjectiveEvaluation, maximise_objective

INITIAL_VARIANCES = (1.0, 0.25**2)
"""Of intercepts and slopes. Each counts as one more observation, so that no estimate is 0."""
COMMON_DF = 4
"""The number of groups for which the slopes' common variance counts in that of each slope."""
FIXED_PRECISION = 1e14
"""The prior precision that holds a coefficient at its mean."""


class Prior(NamedTuple):
    """Independent normal distributions, with arrays of shape (coefficients,)."""

    mean: FloatArray
    variance: FloatArray

    @classmethod
    def from_intercept(cls, intercept: float, size: int) -> Prior:
        """Return the starting value, which has slopes of 0."""
        variance = np.repeat(INITIAL_VARIANCES, [1, size - 1])
        return cls(np.r_[intercept, np.zeros(size - 1)], variance)

    def round_values(self) -> Prior:
        """Return the prior rounded far within its spread, so that it reveals no single patient."""
        sd = np.array([float(f"{value:.2g}") for value in np.sqrt(self.variance)])
        return Prior((self.mean / sd).round(1) * sd, sd**2)


class Expansion(NamedTuple):
    """A group's log-likelihood near ``coef``, to second order."""

    coef: FloatArray
    gradient: FloatArray
    information: FloatArray

    def find_mode(self, prior: Prior) -> FloatArray:
        """Return the posterior mode that this expansion implies."""
        gradient = self.gradient + (prior.mean - self.coef) / prior.variance
        return self.coef + np.linalg.solve(self.information + np.diag(1 / prior.variance), gradient)


@dataclass
class _Posterior(Objective):
    likelihood: Objective
    prior: Prior

    def __post_init__(self) -> None:
        self.inherit_scales(self.likelihood)

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        value, gradient, information = self.likelihood.evaluate(coef, rows, precision)
        scaled = (coef - self.prior.mean) / self.prior.variance
        if information is not None:
            information = information + np.diag(1 / self.prior.variance)
        penalty = dot(scaled, coef - self.prior.mean) / 2
        return ObjectiveEvaluation(value - penalty, gradient - scaled, information)


def expand_at_mode(likelihood: Objective, prior: Prior, start: FloatArray) -> Expansion:
    """Return the expansion of ``likelihood`` within a tenth of a standard error of the mode."""
    fit = maximise_objective(
        _Posterior(likelihood, prior), start[None], tolerance=0.01, approximate=True
    )
    if not fit.converged[0]:
        raise FitError("The fit of a sparse group did not converge. Check for extreme values.")
    _, gradient, information = likelihood.evaluate(
        fit.coef, np.arange(1), InformationPrecision.EXACT
    )
    assert information is not None
    return Expansion(fit.coef[0], gradient[0], information[0])


def estimate_prior(expansions: list[Expansion], variance: FloatArray) -> Prior:
    """Return the distribution of a new group's coefficients, iterating from ``variance``."""
    coef, gradient, information = map(np.array, zip(*expansions, strict=True))
    natural_parameter, size = gradient + np.matvec(information, coef), len(variance)
    for _ in range(50):
        # (group, size, size): the posterior covariance for a known mean, over the prior variance.
        shrinkage = np.linalg.inv(information + np.diag(1 / variance)) / variance
        mean_covariance = np.linalg.inv((information @ shrinkage).sum(0))
        mean = mean_covariance @ np.vecmat(natural_parameter, shrinkage).sum(0)
        deviations = np.matvec(shrinkage, (natural_parameter - information @ mean) * variance)
        gain = np.eye(size) - shrinkage
        error_variance = dot(gain @ mean_covariance, gain)
        df = (np.einsum("kjj->kj", gain) - error_variance / variance).sum(0)
        squares, previous = (deviations**2).sum(0), variance
        common = (squares[1:].sum() + INITIAL_VARIANCES[1]) / (df[1:].sum() + 1)
        variance = (squares + COMMON_DF * common) / (df + COMMON_DF)
        variance[0] = (squares[0] + INITIAL_VARIANCES[0]) / (df[0] + 1)
        if np.allclose(variance, previous, rtol=1e-3, atol=0):
            break
    # An estimated variance gives Student's t, whose variance is larger by about 2 / df.
    inflation = 1 + 2 / (df + np.r_[1, np.full(size - 1, COMMON_DF)])
    return Prior(mean, variance * inflation + mean_covariance.diagonal())


def fit_intercept(likelihood: Objective, prior: Prior) -> tuple[FloatArray, FloatArray]:
    """Return coefficients with the prior's slopes, and the root of their error's covariance."""
    variance = np.r_[prior.variance[:1], np.full(len(prior.mean) - 1, 1 / FIXED_PRECISION)]
    restricted = Prior(prior.mean, variance)
    expansion = expand_at_mode(likelihood, restricted, prior.mean)
    information = expansion.information[0, 0]
    gain = information / (information + 1 / variance[0])
    # The intercept absorbs the slopes' errors at the group's weighted mean, which is rounded.
    absorption = np.eye(len(variance))
    absorption[0] -= gain * (expansion.information[0] / information).round(1)
    root = np.c_[absorption * np.sqrt(prior.variance), np.zeros(len(variance))]
    root[0, -1] = gain / np.sqrt(information)
    return np.r_[expansion.find_mode(restricted)[0], prior.mean[1:]], root
