"""Gross outliers in a predictor, and the maximum of a likelihood whose information they dominate.

One value such as 9999999 holds nearly all of a column's variance. Where its outcome is predicted
perfectly it holds no information, so columns that were whitened once are badly conditioned at the
maximum. Firth's penalty also has a local maximum for each set of outliers that keeps information.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, compute_tail_sums
from clinpred.numerics.likelihoods.glm import Likelihood, SingleLikelihood
from clinpred.numerics.linear_algebra import invert_triangular
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import maximise_objective
from clinpred.numerics.optimisation.penalties import Firth
from clinpred.numerics.optimisation.result import FitResult, classify_fits

MILD_DISTANCE, GROSS_DISTANCE = 4, 50
"""An outlier's distance from the median, in root mean squares of the smaller distances.

A mild outlier can give Firth's penalty a second maximum. A gross one also degrades conditioning.
"""
MIN_VARIANCE_RATIO = 1.0
"""The outliers' sum of squared distances, over that of the other rows."""
SAMPLE_SIZE = 2000
MAX_GROUPS_PER_COLUMN = 3


def find_outlier_groups(x: FloatArray, min_distance: float) -> list[BoolArray]:
    """Return masks (rows,) of the rows that dominate a variance of ``x`` (columns, rows)."""
    candidate_columns = (column for column in x if _may_have_outliers(column))
    groups = (
        group for column in candidate_columns for group in _find_column_groups(column, min_distance)
    )
    return list({group.tobytes(): group for group in groups}.values())


def _may_have_outliers(column: FloatArray) -> bool:
    """Screen a long column without sorting it: by a sample, and by the weight of its far tail."""
    if len(column) < 2 * SAMPLE_SIZE:
        return True
    sample = column[:: len(column) // SAMPLE_SIZE]
    if next(_find_column_groups(sample, MILD_DISTANCE), None) is not None:
        return True
    centre = np.median(sample)
    squares = (column - centre) ** 2
    tail = squares[squares > np.quantile((sample - centre) ** 2, 0.99)].sum()
    return bool(tail > 0.8 * MIN_VARIANCE_RATIO * (squares.sum() - tail))


def _find_column_groups(column: FloatArray, min_distance: float) -> Iterator[BoolArray]:
    """Yield nested masks, one for each large jump in the sorted distances from the median."""
    sorted_values = np.sort(column)
    median = sorted_values[len(sorted_values) // 2]
    distances = np.sort(np.abs(sorted_values[sorted_values != median] - median))
    if len(distances) < 3:
        return
    squares = (distances / distances[-1]) ** 2
    inner, outer = squares.cumsum()[:-1], compute_tail_sums(squares)[1:]
    counts = np.arange(1, len(squares))
    is_split = (squares[1:] * counts > min_distance**2 * inner) & (2 * counts >= len(squares))
    is_split &= (outer > MIN_VARIANCE_RATIO * inner) & (distances[1:] > 1.5 * distances[:-1])
    splits = np.flatnonzero(is_split)
    ranked_splits = splits[np.argsort(distances[splits] / distances[splits + 1])]
    for split in ranked_splits[:MAX_GROUPS_PER_COLUMN]:
        yield np.abs(column - median) > distances[split]


def maximise_rewhitened(
    likelihood: SingleLikelihood, start: FloatArray, firth: bool = False
) -> tuple[FitResult, FloatArray]:
    """Maximise one problem, whitening its columns by the current information as it changes.

    ``likelihood`` comes from ``Likelihood.extract``. Returns the solution as a batch of one, and
    a root of the inverse information, which is accurate where the information itself is not.
    """
    coef, origin = start, np.zeros((1, len(start)))
    for _ in range(125):
        whitened, basis, triangular_factor = _whiten(likelihood, coef)
        objective = Firth(whitened) if firth else whitened
        fit = maximise_objective(objective, origin, steps=4, tolerance=1e-12)
        coef = coef + basis @ fit.coef[0]
        # The last digits are reliable only if the columns were whitened close to the maximum.
        if fit.converged[0] and np.abs(fit.coef).max() * whitened.n**0.5 < 0.5 * whitened.unit**0.5:
            break
        if not fit.coef.any():
            break
    # At a finite maximum the last step is negligible; under divergence it stays near 1.
    linear_predictor, change = (
        np.abs(likelihood.combine_columns(b)) for b in (coef, basis @ fit.step[0])
    )
    diverged = (change > 1e-3 * (likelihood.unit**0.5 + linear_predictor)).any() and not firth
    value = fit.value + firth * np.log(np.abs(triangular_factor.diagonal())).sum()
    information = objective.evaluate(fit.coef, np.arange(1), InformationPrecision.EXACT).information
    assert information is not None
    values, vectors = np.linalg.eigh(information[0])
    status = classify_fits(fit.converged, np.array([diverged or values[0] < 1e-6 * whitened.n]))
    information = triangular_factor.T @ information @ triangular_factor
    solution = FitResult(
        status, coef=coef[None], value=value, information=information, step=fit.step @ basis.T
    )
    return solution, basis @ vectors / np.sqrt(np.maximum(values, 1e-100))


def _whiten(
    likelihood: SingleLikelihood, coef: FloatArray
) -> tuple[Likelihood, FloatArray, FloatArray]:
    """Return the likelihood of a move from ``coef`` along ``basis``, the basis, and its inverse."""
    factor = likelihood.factor_information(coef) / likelihood.n**0.5
    triangular_factor = np.linalg.qr(np.vstack([factor.T, 1e-14 * np.eye(len(coef))]), mode="r")
    basis = invert_triangular(triangular_factor)
    whitened = likelihood.reparameterise(coef, basis)
    whitened.curvature_scale = 1.0
    return whitened, basis, triangular_factor


def maximise_globally(
    likelihood: SingleLikelihood, start: FloatArray, groups: Sequence[BoolArray], firth: bool
) -> tuple[FitResult, FloatArray]:
    """Return ``maximise_rewhitened``'s best result, from ``start`` and without each outlier group.

    The likelihood is concave, so only Firth's method needs more than one starting value.
    """
    best = maximise_rewhitened(likelihood, start, firth)
    for omitted in combine_groups(groups) if firth else ():
        reduced = likelihood.omit_patients(omitted)
        if reduced is None:
            continue
        coef = maximise_rewhitened(reduced, start, firth)[0].coef
        loss = _compute_value(likelihood, best[0].coef) - _compute_value(likelihood, coef)
        # An outlier that contradicts this fit would only lead back to a maximum already found.
        if loss < 10:
            candidate = maximise_rewhitened(likelihood, coef[0], firth)
            is_higher = candidate[0].value[0] > best[0].value[0] + 1e-8
            if candidate[0].has_finite_maximum[0] and (
                is_higher or not best[0].has_finite_maximum[0]
            ):
                best = candidate
    return best


def _compute_value(likelihood: Likelihood, coef: FloatArray) -> float:
    return float(likelihood.evaluate(coef, np.arange(1), InformationPrecision.NONE).value[0])


def combine_groups(groups: Sequence[BoolArray], max_exhaustive: int = 4) -> list[BoolArray]:
    """Return the distinct unions of subsets of ``groups``.

    With more than ``max_exhaustive`` groups, only each group and the union of all are returned.
    """
    count = len(groups)
    sizes = range(1, count + 1) if count <= max_exhaustive else (1, count)
    unions = (np.any(subset, 0) for size in sizes for subset in combinations(groups, size))
    return list({union.tobytes(): union for union in unions}.values())


def repair_solution(
    fit: FitResult,
    likelihood: Likelihood,
    rows: IntArray,
    indices: Iterable[int],
    groups: Sequence[BoolArray],
    firth: bool = False,
) -> None:
    """Solve again, in place, the problems at ``indices`` of ``fit``, which is for ``rows``."""
    for index in indices:
        row, basis = int(rows[index]), np.eye(fit.coef.shape[1])
        single_likelihood = likelihood.extract(row)
        if likelihood.free_projection is not None:
            values, vectors = np.linalg.eigh(likelihood.free_projection[row])
            basis = vectors[:, values > 0.5]
            single_likelihood = single_likelihood.reparameterise(np.zeros(len(basis)), basis)
        if not basis.size:
            continue
        # A fit that failed may have stopped anywhere, and 0 is always a safe start.
        start = fit.coef[index] @ basis * fit.has_finite_maximum[index]
        solution = maximise_globally(single_likelihood, start, groups, firth)[0]
        solution.coef, solution.step = solution.coef @ basis.T, solution.step @ basis.T
        solution.information = basis @ solution.information @ basis.T
        fit.assign(index, solution, 0)
