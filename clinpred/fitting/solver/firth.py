"""Firth's fit to a batch of resamples, from several starting values if there are outliers."""

from collections.abc import Iterator

import numpy as np

from clinpred.fitting.solver.problem import Problem
from clinpred.numerics.arrays import FloatArray, IntArray, dot
from clinpred.numerics.likelihoods.glm import Likelihood
from clinpred.numerics.optimisation.newton import (
    maximise_objective,
)
from clinpred.numerics.optimisation.outliers import combine_groups
from clinpred.numerics.optimisation.penalties import Firth
from clinpred.numerics.optimisation.result import FitResult

MIN_SEPARATION = 0.3
"""Two points closer than this many standard errors are assumed to converge to the same maximum."""


def maximise_firth(
    problem: Problem, likelihood: Likelihood, weights: FloatArray, start: FloatArray, rows: IntArray
) -> FitResult:
    """Return the highest maximum of the problems at the batch indices ``rows``.

    ``weights`` has shape (batch, patients), and ``start`` (len(rows), coefficients).
    """
    if problem.has_gross_outliers:
        unsolved = maximise_objective(likelihood, start, rows=rows, steps=0)
        return problem.repair_fit(unsolved, likelihood, rows, firth=True)
    objective = Firth(likelihood)
    best = maximise_objective(objective, start, rows=rows, steps=500)
    for other_start in _generate_starts(problem, likelihood, weights, best.coef, rows):
        approximate = maximise_objective(
            objective, other_start, rows=rows, steps=20, tolerance=0.01
        ).coef
        difference = approximate - best.coef
        indices = np.flatnonzero(
            dot(difference, np.matvec(best.information, difference)) > MIN_SEPARATION**2
        )
        if len(indices):
            fit = maximise_objective(objective, approximate[indices], rows=rows[indices], steps=500)
            is_higher = fit.converged & (fit.value > best.value[indices] + 1e-8)
            best.assign(indices[is_higher], fit, is_higher)
    return best


def _generate_starts(
    problem: Problem, likelihood: Likelihood, weights: FloatArray, coef: FloatArray, rows: IntArray
) -> Iterator[FloatArray]:
    """Yield zeros, and then an approximate fit without each group of outliers.

    At zero every outlier contributes information.
    """
    if problem.outlier_groups:
        yield np.zeros(coef.shape)
    for group in combine_groups(problem.outlier_groups, max_exhaustive=2):
        reduced_weights = weights * ~group.reshape(problem.model_frame.copy_count, -1).any(0)
        reduced = problem.build_likelihood(
            np.where(problem.has_events(reduced_weights)[:, None], reduced_weights, weights)
        )
        reduced.free_projection = likelihood.free_projection
        yield maximise_objective(Firth(reduced), coef, rows=rows, steps=6, tolerance=0.1).coef
