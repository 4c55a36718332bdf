"""Every step from data to coefficients that uses the outcome, for a batch of resamples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clinpred.fitting.options import FitOptions
from clinpred.fitting.solver.firth import maximise_firth
from clinpred.fitting.solver.penalised import PenalisedProblem, tune_penalty
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.selection import BackwardElimination, find_forced_terms
from clinpred.fitting.solver.whitening import WhiteningTransform
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.inference.out_of_bag import correct_skill, standardise_slopes
from clinpred.numerics.likelihoods.glm import Likelihood
from clinpred.numerics.linear_algebra import find_independent_columns, find_independent_indices
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import is_well_conditioned, maximise_objective
from clinpred.numerics.optimisation.result import FitResult, FitStatus
from clinpred.numerics.resampling import split_into_blocks

NESTED_RESAMPLES = 25
"""Resamples for the shrinkage factor of a model that is itself fitted to a resample."""

type Generators = Sequence[np.random.Generator]


def split_refits(options: FitOptions, problem: Problem, count: int) -> list[range]:
    """Return the blocks in which workers run ``count`` refits."""
    row_count = max(len(problem.y), problem.size**2 // 4)
    if options.impute or options.shrink:
        return split_into_blocks(count, row_count, 5, is_memory_intensive=True)
    if options.is_penalised:
        return split_into_blocks(count, 10 * row_count, 25, is_memory_intensive=True)
    return split_into_blocks(
        count, row_count, is_memory_intensive=not problem.model_frame.outcome.is_binary
    )


def refit_batch(
    options: FitOptions,
    problem: Problem,
    weights: FloatArray,
    generators: Generators,
    start: FloatArray | None = None,
) -> FitResult:
    """Fit under each row of ``weights`` (batch, patients). ``start`` is the fit to all patients."""
    has_events = problem.has_events(weights)
    if not has_events.all():
        weights = np.where(has_events[:, None], weights, problem.frame_weights)
    if options.is_penalised and problem.has_gross_outliers and start is not None:
        fit = _fit_restandardised(options, problem, weights, generators)
    elif options.is_penalised:
        fit = _fit_penalised(options, problem, weights, generators)
    else:
        coef = (
            problem.fit_null_model(weights) if start is None else np.tile(start, (len(weights), 1))
        )
        fit = _fit_unpenalised(options, problem, weights, coef)
    fit.coef[~fit.has_finite_maximum] = 0
    if options.shrink:
        count = options.n_boot if start is None else NESTED_RESAMPLES
        _shrink_coefficients(options, problem, weights, generators, fit, count)
    fit.status[~has_events] = FitStatus.NO_EVENTS
    return fit


def _fit_restandardised(
    options: FitOptions, problem: Problem, weights: FloatArray, generators: Generators
) -> FitResult:
    """Fit each resample with a separate standardisation, since an outlier dominates the SD."""
    fits, model_frame = [], problem.model_frame
    for row, generator in zip(weights, generators, strict=True):
        resample_problem = Problem(model_frame, WhiteningTransform.standardise(model_frame, row))
        resample_problem.has_gross_outliers = True
        fit = _fit_penalised(options, resample_problem, row[None], [generator])
        fit.coef = resample_problem.to_design_coefficients(fit.coef) @ problem.whitening.to_solver.T
        fits.append(fit)
    return FitResult.concatenate(fits)


def _fit_penalised(
    options: FitOptions, problem: Problem, weights: FloatArray, generators: Generators
) -> FitResult:
    """Return the penalised fits, tuned for each resample unless ``options.penalty`` is set."""
    penalised = PenalisedProblem(problem, weights, options.l1_ratio)
    if options.penalty is None:
        penalty, start = tune_penalty(penalised, options.l1_ratio, generators)
    else:
        penalty, start = np.full(len(weights), options.penalty), problem.fit_null_model(weights)
    fit = penalised.solve(penalty, start)
    likelihood, coef = penalised.likelihood, fit.coef
    coef[np.abs(coef) < 1e-13 * (likelihood.unit / likelihood.curvature_scale) ** 0.5] = 0
    status = np.where(fit.has_finite_maximum, FitStatus.CONVERGED, FitStatus.UNCONVERGED)
    columns = problem.to_design_coefficients(coef) != 0
    return FitResult(status, coef=coef, columns=columns, penalty=penalty)


def _fit_unpenalised(
    options: FitOptions, problem: Problem, weights: FloatArray, coef: FloatArray
) -> FitResult:
    """Fit from ``coef``: first approximately, then exactly, and by Firth's method if separated."""
    likelihood, is_one_sided = problem.build_likelihood(weights), problem.find_one_sided(weights)
    is_final = options.method == "ml" and not options.select
    is_solved = _solve_approximately(
        likelihood, coef, np.flatnonzero(~is_one_sided.any(1)), is_final
    )
    columns = np.ones(is_one_sided.shape, bool)
    columns[~is_solved] = _find_estimable(problem, likelihood, weights, np.flatnonzero(~is_solved))
    status = np.where(columns.all(1), FitStatus.CONVERGED, FitStatus.ABSENT)
    if options.select:
        is_forced = find_forced_terms(problem.model_frame.design, options.force)
        elimination = BackwardElimination(problem, weights, coef, columns, is_forced)
        for _ in elimination.iterate_steps():
            pass
        columns = elimination.get_columns(elimination.is_retained)
        coef[is_solved] = elimination.coef[is_solved]
    if not columns.all():
        likelihood.free_projection = problem.build_projections(columns)
        coef = np.matvec(likelihood.free_projection, coef)
    if options.select and options.method == "ml":
        is_solved = _solve_approximately(likelihood, coef, np.flatnonzero(is_solved), is_final=True)
    needs_firth = np.asarray((is_one_sided & columns).any(1) | (options.method == "firth"))
    unsolved_rows = np.flatnonzero(~needs_firth & ~is_solved)
    needs_firth[_solve_exactly(problem, likelihood, coef, unsolved_rows)] = True
    if not problem.allows_firth:
        status[needs_firth] = FitStatus.DIVERGED
    elif len(rows := np.flatnonzero(needs_firth)):
        fit = maximise_firth(problem, likelihood, weights, coef[rows], rows)
        coef[rows] = problem.adjust_intercept(fit.coef, weights[rows])
        status[rows] = FitStatus.SEPARATED if options.method == "ml" else status[rows]
        status[rows[~fit.converged]] = FitStatus.UNCONVERGED
    return FitResult(status, coef=coef, columns=columns)


def _solve_approximately(
    likelihood: Likelihood, coef: FloatArray, rows: IntArray, is_final: bool
) -> BoolArray:
    """Fit the well-conditioned problems among ``rows`` in place, and return their mask."""
    is_solved = np.zeros(len(coef), bool)
    if len(rows):
        approximate = likelihood.n > 1000 and len(coef) > 1 and not likelihood.may_overshoot
        # The last step is taken, which leaves a large resample within 1e-5 standard errors.
        tolerance = (1e-9 if approximate else 1e-11) if is_final else 1e-4
        fit = maximise_objective(
            likelihood,
            coef[rows],
            rows=rows,
            approximate=approximate,
            steps=12,
            tolerance=tolerance,
        )
        information = likelihood.restrict_information(fit.information, rows)
        is_solved[rows] = is_well_conditioned(information / likelihood.curvature_scale)
        is_solved[rows] &= fit.has_finite_maximum if is_final else fit.converged
        coef[is_solved] = fit.coef[is_solved[rows]]
    return is_solved


def _solve_exactly(
    problem: Problem, likelihood: Likelihood, coef: FloatArray, rows: IntArray
) -> IntArray:
    """Fit the problems ``rows`` in place, and return those that have no finite maximum."""
    if not len(rows):
        return rows
    steps = 10 if problem.has_gross_outliers else 100 if problem.family.is_standard else 300
    fit = maximise_objective(likelihood, coef[rows], rows=rows, steps=steps, tolerance=1e-11)
    is_finite = problem.repair_fit(fit, likelihood, rows).has_finite_maximum
    coef[rows[is_finite]] = fit.coef[is_finite]
    return rows[~is_finite]


def _find_estimable(
    problem: Problem, likelihood: Likelihood, weights: FloatArray, rows: IntArray
) -> BoolArray:
    """Return, for each resample in ``rows``, the columns that are not constant or collinear."""
    model_frame = problem.model_frame
    columns = np.ones((len(rows), len(problem.whitening.to_design)), bool)
    if len(rows) and problem.has_gross_outliers:
        # In the solver's coordinates, a column looks constant once its outlier is left out.
        stacked_weights = model_frame.stack_weights(weights[rows])
        columns[:] = [find_independent_columns(model_frame.x, row) for row in stacked_weights]
    elif len(rows):
        origin = np.zeros(problem.size) if problem.family.is_standard else problem.null_coef[0]
        coef = np.tile(origin, (len(rows), 1))
        information = likelihood.evaluate(coef, rows, InformationPrecision.EXACT).information
        assert information is not None
        columns[:, columns.shape[1] - problem.size :] = [
            find_independent_indices(matrix / likelihood.curvature_scale) for matrix in information
        ]
    return columns


def _shrink_coefficients(
    options: FitOptions,
    problem: Problem,
    weights: FloatArray,
    generators: Generators,
    fit: FitResult,
    count: int,
) -> None:
    """Multiply the slopes of ``fit`` by its calibration slope, from ``count`` resamples."""
    inner_options, unit_weights = replace(options, shrink=False), problem.model_frame.weights
    clusters, fit.shrinkage = problem.model_frame.clusters, np.ones(len(weights))
    clusters = np.arange(len(unit_weights)) if clusters is None else clusters
    first_rows = np.unique(clusters, return_index=True)[1]
    size = len(first_rows)
    for row, (generator, coef) in enumerate(zip(generators, fit.coef, strict=True)):
        units = np.arange(size).repeat(np.rint(weights[row] / unit_weights)[first_rows].astype(int))
        draws = []
        for block in split_refits(inner_options, problem, count):
            counts = [
                np.bincount(generator.choice(units, len(units)), None, size)[clusters]
                for _ in block
            ]
            inner_fit = refit_batch(
                inner_options, problem, counts * unit_weights, [generator] * len(block), coef
            )
            weight_sets = [weights[row], np.equal(counts, 0) * weights[row]]
            estimates = [_fit_calibration_slopes(problem, inner_fit.coef, w) for w in weight_sets]
            draws.append(np.array(estimates)[..., inner_fit.has_finite_maximum])
        apparent = 1.0
        if options.method == "firth":
            apparent = _fit_calibration_slopes(problem, coef[None], weights[row])[0, 0]
        fit.shrinkage[row] = _estimate_shrinkage(options, apparent, np.concatenate(draws, -1))
    fit.coef = problem.adjust_intercept(fit.coef * fit.shrinkage[:, None], weights)


def _estimate_shrinkage(options: FitOptions, apparent: float, draws: FloatArray) -> float:
    """Return the slope that ``bootstrap`` gives, limited to 0 to 1, or 1 if there is none.

    ``draws`` is (original/out of bag, slope/SD, resample).
    """
    slopes, sds = draws[:, 0], draws[0, 1]
    slope = correct_skill(apparent, *standardise_slopes(slopes, sds), is_long_tailed=True).value
    if options.shrink == "harrell" or np.isnan(slope):
        finite_slopes = slopes[0, np.isfinite(slopes[0])]
        slope = finite_slopes.mean() if len(finite_slopes) else 1
    return float(np.clip(slope, 0, 1))


def _fit_calibration_slopes(problem: Problem, coef: FloatArray, weights: FloatArray) -> FloatArray:
    """Return each model's calibration slope (NaN if none), and the SD of its linear predictor.

    ``weights`` has one row for all models, or a row for each.
    """
    weights = np.broadcast_to(weights, (len(coef), weights.shape[-1]))
    has_events = problem.has_events(weights)
    weights = np.where(has_events[:, None], weights, problem.frame_weights)
    intercept_count = int(problem.has_intercept)
    linear_predictor = problem.combine_columns(coef * (np.arange(problem.size) >= intercept_count))
    sd = linear_predictor.std(1)
    is_variable = sd * problem.likelihood.curvature_scale**0.5 > 1e-9
    z = (linear_predictor / np.where(is_variable, sd, np.inf)[:, None])[:, None]
    if problem.has_intercept:
        z = np.concatenate([np.ones_like(z), z], axis=1)
    likelihood = problem.build_likelihood(weights, z)
    fit = maximise_objective(
        likelihood, np.c_[coef[:, :intercept_count], np.zeros(len(coef))], tolerance=1e-8
    )
    problem.repair_fit(fit, likelihood, np.arange(len(coef)))
    is_defined = fit.has_finite_maximum & is_variable & has_events
    return np.array([fit.coef[:, -1] / np.where(is_defined, sd, np.nan), sd])
