"""Normal priors on standardised coefficients, for data that cannot determine them all."""

import numpy as np

from clinpred.errors import FitError
from clinpred.fitting.solver.overdispersion import compute_sandwich_factor
from clinpred.fitting.solver.problem import Problem
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.linear_algebra import compute_inverse_root
from clinpred.numerics.optimisation.newton import maximise_objective
from clinpred.numerics.optimisation.penalties import ElasticNet
from clinpred.numerics.optimisation.result import FitResult

EVIDENCE_MARGIN = 4.0
"""The widest prior is chosen whose log marginal likelihood is within this much of the maximum."""
PRECISION_RATIOS = np.logspace(1.5, -3, 19)
"""The candidate precisions of the prior, over the null model's information on one coefficient."""


def maximise_posterior(problem: Problem, precision: float, start: FloatArray) -> FitResult:
    """Return the mode at unit dispersion. The intercept has a flat prior."""
    ridge = np.full((1, problem.size), precision)
    ridge[:, : problem.intercept_count] = 0
    return maximise_objective(ElasticNet(problem.likelihood, 0 * ridge, ridge), start)


def select_prior_precision(problem: Problem) -> tuple[float, FloatArray]:
    """Return the lowest precision that the marginal likelihood supports, and the mode under it.

    The best-supported prior gives intervals that cover on average, but not for the largest
    predictions, which it shrinks most. The rule is this package's own.
    """
    coef, best_evidence, selected = problem.null_coef, -np.inf, None
    information = problem.evaluate_likelihood(coef[0]).information
    assert information is not None
    slope_count = problem.size - problem.intercept_count
    for precision in (PRECISION_RATIOS * information[0].diagonal().mean()).tolist():
        mode = maximise_posterior(problem, precision, coef)
        if not mode.has_finite_maximum[0]:
            break
        coef, value = mode.coef, mode.value[0]
        if problem.family.has_scale:
            dispersion = _estimate_dispersion(problem, precision, coef)
            value = -(problem.frame_weights.sum() - 1) / 2 * np.log(dispersion)
        log_determinant = np.linalg.slogdet(mode.information[0])[1]
        evidence = value + (slope_count * np.log(precision) - log_determinant) / 2
        if evidence < best_evidence - EVIDENCE_MARGIN:
            break
        best_evidence, selected = max(evidence, best_evidence), (precision, coef)
    if selected is None:
        raise FitError(
            "The model of all candidate terms did not converge under any prior, so there are no "
            "intervals. Use fewer terms or another link."
        )
    return selected


def approximate_posterior(problem: Problem, precision: float, start: FloatArray) -> FitResult:
    """Return the mode, with the root of the covariance in Laplace's approximation."""
    mode = maximise_posterior(problem, precision, start)
    root, weighting = compute_inverse_root(mode.information[0]), problem.model_frame.weighting
    dispersion = (
        _estimate_dispersion(problem, precision, mode.coef) if problem.family.has_scale else 1.0
    )
    variances, axes = np.full(problem.size, dispersion), np.eye(problem.size)
    if weighting.is_sampling or weighting.has_units or problem.model_frame.outcome.is_count:
        # Residuals are too small in so close a fit, so the sandwich can only widen the posterior.
        factor, slopes = (
            compute_sandwich_factor(problem, mode.coef[0], root),
            root[problem.intercept_count :],
        )
        variances, axes = np.linalg.eigh(
            factor @ factor.T + dispersion * precision * slopes.T @ slopes
        )
    root = root @ axes * np.sqrt(np.maximum(variances, dispersion))
    return FitResult(mode.status, coef=mode.coef, covariance_root=root[None])


def _estimate_dispersion(problem: Problem, precision: float, coef: FloatArray) -> float:
    """Return the dispersion that maximises the marginal likelihood."""
    slopes, weights = coef[0, problem.intercept_count :], problem.frame_weights
    total = problem.compute_deviance(coef, weights)[0] + precision * slopes @ slopes
    return float(total / max(weights.sum() - 1, 1)) + 1e-300
