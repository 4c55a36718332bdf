"""A logistic or Poisson model with a normal intercept for each group.

The likelihood is integrated by 15-point adaptive Gauss-Hermite quadrature, as in
``lme4::glmer(nAGQ = 15)``. Written as ``sd * z``, the intercept makes ``sd`` one more coefficient,
and Louis's (1982) identity gives the Hessian for Newton's method.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from clinpred.errors import FitError
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, FloatArray, GroupedRows
from clinpred.numerics.links import Link
from clinpred.numerics.optimisation.roots import find_increasing_root

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)
_LOG_WEIGHTS = np.log(_WEIGHTS / _WEIGHTS.sum()) + _NODES**2 / 2
_MAX_CHUNK_VALUES = 50_000


@dataclass(frozen=True, eq=False)
class ClusteredData(GroupedRows):
    """The rows of a model. ``x`` has a row for each coefficient."""

    link: Link
    y: FloatArray
    x: FloatArray
    offset: FloatArray

    def compute_group_scores(
        self, eta: FloatArray, shift: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each group's score and information for a shift of its linear predictors."""
        mean = self.link.inverse(eta + self.broadcast_to_rows(shift))
        return self.sum_weighted(self.y - mean), self.sum_weighted(self.link.mean_derivative(mean))


@dataclass(frozen=True, eq=False)
class RandomIntercept:
    """A fit: ``effects`` are the conditional modes, and ``eta`` leaves them out."""

    coefficients: FloatArray
    sd: float
    effects: FloatArray
    eta: FloatArray
    log_likelihood: float


class _MarginalLikelihood:
    """The likelihood at some coefficients, of which the last is the SD."""

    def __init__(self, data: ClusteredData, theta: FloatArray, modes: FloatArray) -> None:
        assert data.link.cumulant is not None
        self.data, self.theta, sd = data, theta, theta[-1]
        self.eta = eta = data.offset + theta[:-1] @ data.x
        step = 1 / np.sqrt(1 + sd**2 * data.compute_group_scores(eta, sd * modes)[1])
        self.modes = find_increasing_root(
            lambda z: (z - sd * data.compute_group_scores(eta, sd * z)[0]) * step,
            modes,
            step,
            tolerance=1e-7,
        )
        width = 1 / np.sqrt(1 + sd**2 * data.compute_group_scores(eta, sd * self.modes)[1])
        self.z = self.modes + width * _NODES[:, None]
        log_terms = _LOG_WEIGHTS[:, None] + np.log(width) - self.z**2 / 2
        for nodes, shifted in self._iterate_nodes():
            log_terms[nodes] += data.sum_weighted(data.y * shifted - data.link.cumulant(shifted)[0])
        max_log_term = log_terms.max(0)
        mass = np.exp(log_terms - max_log_term)
        self.value, self.posterior = (
            float((max_log_term + np.log(mass.sum(0))).sum()),
            mass / mass.sum(0),
        )

    def _iterate_nodes(self) -> Iterator[tuple[slice, Array]]:
        """Return the linear predictors, for only as many nodes at once as keeps them small."""
        count = max(_MAX_CHUNK_VALUES // len(self.eta), 1)
        for start in range(0, len(_NODES), count):
            nodes = slice(start, start + count)
            yield nodes, self.eta + self.data.broadcast_to_rows(self.theta[-1] * self.z[nodes])

    def _compute_derivatives(self) -> tuple[FloatArray, FloatArray]:
        """Return (coefficient, node, group) scores, and the mean information given z."""
        data, x = self.data, self.data.x
        scores = np.empty((len(self.theta), *self.z.shape))
        (row_information, cross_information), sd_information = np.zeros((2, len(self.eta))), 0.0
        for nodes, shifted in self._iterate_nodes():
            means, z = data.link.inverse(shifted), self.z[nodes]
            residual = data.weights * (data.y - means)
            scores[:-1, nodes] = np.stack([data.sum_unweighted(x * r) for r in residual], axis=1)
            scores[-1, nodes] = z * data.sum_unweighted(residual)
            curvature = (
                data.link.mean_derivative(means)
                * data.weights
                * data.broadcast_to_rows(self.posterior[nodes])
            )
            row_information += curvature.sum(0)
            cross_information += (curvature * data.broadcast_to_rows(z)).sum(0)
            sd_information += (data.sum_unweighted(curvature) * z**2).sum()
        cross = x @ cross_information
        return scores, np.block(
            [[(x * row_information) @ x.T, cross[:, None]], [cross, sd_information]]
        )

    def compute_newton_step(self) -> tuple[FloatArray, float]:
        """Return an ascending Newton step, and twice the gain that it promises."""
        scores, complete = self._compute_derivatives()
        gradient = (scores * self.posterior).sum(1, keepdims=True)
        centred_scores = ((scores - gradient) * np.sqrt(self.posterior)).reshape(len(scores), -1)
        values, vectors = np.linalg.eigh(complete - centred_scores @ centred_scores.T)
        slope = gradient.sum((1, 2))
        step = vectors @ (slope @ vectors / np.maximum(np.abs(values), 1e-10))
        return step / max(1.0, np.abs(step).max()), float(step @ slope)


def fit_random_intercept(data: ClusteredData, start: FloatArray) -> RandomIntercept:
    """Return the maximum-likelihood fit, from coefficients ``start`` of columns of unit size."""
    zeros = np.zeros(len(data.sizes))
    score, information = data.compute_group_scores(data.offset + start @ data.x, zeros)
    initial_variance = (score @ score - information.sum()) / (information @ information + 1e-100)
    current = _MarginalLikelihood(
        data, np.append(start, np.sqrt(np.clip(initial_variance, 0.01, 1))), zeros
    )
    for _ in range(100):
        step, gain = current.compute_newton_step()
        trials = (
            _MarginalLikelihood(data, current.theta + step / 2**k, current.modes) for k in range(8)
        )
        accepted = next(
            (t for t in trials if t.value >= current.value - 1e-9 * (gain < 1e-6)), None
        )
        stalled = accepted is None or accepted.value <= current.value
        current = accepted or current
        if gain < 1e-8 or stalled or abs(current.theta[-1]) > 10:
            sd = current.theta[-1] * (abs(current.theta[-1]) > 1e-4)
            return RandomIntercept(
                current.theta[:-1], abs(float(sd)), sd * current.modes, current.eta, current.value
            )
    raise FitError(
        t"The random-intercept model did not converge: these data hold too few events for it. "
        t"Review a longer period; or, if the fit was joint, pass {Option('joint', False)}."
    )


def compute_dispersion_p_value(data: ClusteredData, fit: RandomIntercept) -> float:
    """Return the likelihood-ratio test of an SD of 0, for a model with no coefficients."""
    null = _MarginalLikelihood(data, np.zeros(1), np.zeros(len(data.sizes))).value
    gain = fit.log_likelihood - null
    return float(special.ndtr(-np.sqrt(2 * gain))) if fit.sd and gain > 0 else 1.0


def compute_effect_errors(data: ClusteredData, fit: RandomIntercept, relative: bool) -> FloatArray:
    """Return the root mean squared error of each effect, allowing for the unknown mean and SD.

    Each group's likelihood is taken as normal about its mode, and the mean and variance are
    integrated out under flat priors; one that is flat in the SD covers too little. So the error
    stays above 0 when the estimated SD is 0. ``relative`` measures an effect from the true mean,
    not the fitted one.
    """
    score, information = data.compute_group_scores(fit.eta, fit.effects)
    within = 1 / np.maximum(information, 1e-10)
    group_estimates = fit.effects + score * within
    max_sd = min(2 * fit.sd + 8 * np.sqrt(np.partition(within, 2)[2]), 5 + fit.sd)
    between = ((np.arange(100) + 0.5) * max_sd / 100)[:, None] ** 2
    weight = 1 / (within + between)
    precision = weight.sum(1, keepdims=True)
    centre = (weight * group_estimates).sum(1, keepdims=True) / precision
    log_terms = (np.log(weight) - weight * (group_estimates - centre) ** 2).sum(1) - np.log(
        precision[:, 0]
    )
    log_terms += np.log(between[:, 0])
    shrinkage = between * weight
    mean = shrinkage * (group_estimates - centre) + (0 if relative else centre)
    variance = shrinkage * within + (shrinkage if relative else 1 - shrinkage) ** 2 / precision
    return np.sqrt(special.softmax(log_terms / 2) @ (variance + (mean - fit.effects) ** 2))
