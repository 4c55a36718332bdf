"""The Bayesian posterior of the coefficients, by importance sampling around its mode."""

from dataclasses import replace

import numpy as np
from scipy import special

from clinpred.errors import ClinpredError, FitError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.solver.normal_prior import maximise_posterior
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.whitening import WhiteningTransform
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray, dot
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.outliers import GROSS_DISTANCE

PRIOR_SD = 2.5
"""The SD of the normal prior on the coefficient of each standardised column.

The columns of one term, such as a spline, are made uncorrelated first. Otherwise the prior would
be far from weak for them.
"""
DRAW_COUNT = 4000
MIN_EFFECTIVE_DRAWS = 400
_PROPOSAL_DF = 12


def draw_posterior(model: FittedModel, seed: int) -> tuple[FloatArray, float]:
    """Return draws for the equation's columns, and their effective sample size.

    The intercept's prior is flat. With imputation, the posteriors of the copies are mixed.
    """
    if model.weighting.is_design_based:
        raise ClinpredError(
            t"The posterior is of the plain likelihood, so it would ignore sampling weights and "
            t"clusters. Use {Option('method', 'bootstrap')}, or fit without them."
        )
    if model.equation.is_overdispersed:
        raise ClinpredError(
            t"The counts vary more than a Poisson model allows, so its posterior would be too "
            t"narrow. Use {Option('method', 'covariance')} or 'bootstrap'."
        )
    if model.equation.is_risk_ratio:
        raise ClinpredError(
            t"{Option('method', 'bayes')} needs a likelihood, and a 0/1 outcome does not follow "
            t"that of {Option('family', 'poisson')}. Use {Option('method', 'covariance')} or "
            t"'bootstrap'."
        )
    rng, copies = np.random.default_rng([seed, 8]), model.model_frame.split_copies()
    scale = model.equation.scale or 1.0
    samples = [
        _sample_posterior(_build_problem(copy), scale, max(DRAW_COUNT // len(copies), 500), rng)
        for copy in copies
    ]
    effective_size = sum(size for _, size in samples)
    if effective_size < MIN_EFFECTIVE_DRAWS:
        raise FitError(
            t"The posterior is too far from normal to sample: its draws are worth "
            t"{effective_size:.0f} independent ones, and {MIN_EFFECTIVE_DRAWS} are needed. Use "
            t"{Option('method', 'bootstrap')}."
        )
    return np.concatenate([draws for draws, _ in samples]), effective_size


def _build_problem(model_frame: ModelFrame) -> Problem:
    """Return the problem on the prior's scale, which a gross outlier must not narrow."""
    problem = Problem.from_frame(model_frame, "terms")
    if not problem.has_gross_outliers:
        return problem
    is_outlier = np.any(problem.find_outlier_groups(GROSS_DISTANCE), 0)
    return Problem(
        model_frame,
        replace(
            WhiteningTransform.from_frame(model_frame, "terms", is_outlier), error_growth=np.inf
        ),
    )


def _sample_posterior(
    problem: Problem, scale: float, count: int, rng: np.random.Generator
) -> tuple[FloatArray, float]:
    """Return ``count`` draws (draws, design columns), and their effective sample size.

    The Student t proposal is adapted to the weighted moments until it is efficient.
    """
    size, prior_sd = problem.size, PRIOR_SD
    if problem.family.has_scale or problem.link.is_bounded:
        # The prior is in standard deviations of the outcome, carried to the scale of the link.
        prior_sd *= problem.y.std() / abs(
            problem.link.mean_derivative(problem.y.mean(keepdims=True))[0]
        )
    precision = scale / prior_sd**2
    ridge = precision * (np.arange(size) >= problem.has_intercept)
    mode = maximise_posterior(problem, precision, problem.null_coef)
    if not mode.has_finite_maximum[0]:
        raise FitError(
            t"The search for the posterior mode did not converge. Use "
            t"{Option('method', 'bootstrap')}."
        )
    centre, covariance = mode.coef[0], scale * np.linalg.inv(mode.information[0])
    for multiplier in (1, 2, 4, 8):
        df = _PROPOSAL_DF + 3 * size
        steps = rng.standard_normal((count * multiplier, size)) * np.sqrt(
            df / rng.chisquare(df, (count * multiplier, 1))
        )
        steps = np.r_[steps[::2], -steps[::2]]
        draws = centre + steps @ np.linalg.cholesky(covariance).T
        log_densities = [
            _compute_log_density(problem, block)
            for block in np.array_split(draws, len(draws) // _get_block_size(problem) + 1)
        ]
        log_weights = (np.concatenate(log_densities) - dot(ridge, draws**2) / 2) / scale
        weights = special.softmax(log_weights + (df + size) / 2 * np.log1p(dot(steps, steps) / df))
        effective_size = 1 / (weights @ weights)
        if effective_size > count / 2:
            break
        update_weight = effective_size / (effective_size + 5 * size)
        centre = centre + update_weight * (weights @ draws - centre)
        covariance = (1 - update_weight) * covariance + update_weight * (
            (draws - centre).T * weights
        ) @ (draws - centre)
    indices = np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count)
    return problem.to_design_coefficients(draws[rng.permutation(indices)]), min(
        effective_size, count
    )


def _get_block_size(problem: Problem) -> int:
    return int(np.clip((1 << 21) // len(problem.y), 1, 64))


def _compute_log_density(problem: Problem, draws: FloatArray) -> FloatArray:
    weights = np.broadcast_to(problem.frame_weights, (len(draws), len(problem.y)))
    return (
        problem.build_likelihood(weights)
        .evaluate(draws, np.arange(len(draws)), InformationPrecision.NONE)
        .value
    )
