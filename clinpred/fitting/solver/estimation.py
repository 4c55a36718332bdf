"""Estimation of the coefficients and their covariance for a single problem."""

from dataclasses import replace

import numpy as np

from clinpred.errors import FitError, format_values
from clinpred.fitting.equation import PopulationSummary
from clinpred.fitting.solver.design_covariance import Covariance, DesignCovariance
from clinpred.fitting.solver.overdispersion import (
    compute_dispersion,
    compute_residual_df,
    compute_robust_root,
    compute_sandwich_factor,
    is_overdispersed,
)
from clinpred.fitting.solver.problem import Problem
from clinpred.frames.rows import Weighting
from clinpred.messages import Alternatives, Message, Option
from clinpred.numerics.arrays import FloatArray, compute_moments
from clinpred.numerics.linear_algebra import compute_inverse_root
from clinpred.numerics.optimisation.newton import (
    is_well_conditioned,
    maximise_objective,
)
from clinpred.numerics.optimisation.outliers import maximise_globally
from clinpred.numerics.optimisation.penalties import Firth
from clinpred.numerics.optimisation.result import FitResult

LARGE_ROW_COUNT = 1 << 13
"""From this many rows on, the information is computed only while it speeds convergence."""
SAMPLE_ROW_COUNT = 30_000
"""The approximate size of the subsample that gives a large problem its starting values."""
MAX_STRIDE = 32
"""The limit of subsampling. A sparser sample starts too far from the maximum to save steps."""


def estimate_coefficients(problem: Problem, firth: bool = False) -> FitResult:
    """Return the maximum-likelihood or Firth fit of complete data, as a batch of one."""
    require_events(problem)
    coef, root, value = (*_fit_firth(problem), None) if firth else _fit_maximum_likelihood(problem)
    root, df, df_root = _adjust_covariance(problem, coef, root, firth)
    if firth:
        coef = problem.adjust_intercept(coef[None], problem.frame_weights)[0]
    fit = FitResult(np.zeros(1, int), coef=coef[None], covariance_root=root[None])
    fit.df, fit.df_root = np.array([df]), None if df_root is None else df_root[None]
    if value is not None:
        fit.value = np.array([value])
    if np.isfinite(df) and is_overdispersed(problem, coef, len(coef)):
        fit.robust_root = compute_robust_root(problem, coef, root)[None]
    return fit


def _fit_maximum_likelihood(problem: Problem) -> tuple[FloatArray, FloatArray, float]:
    """Return the coefficients, the root of the inverse information, and the log-likelihood."""
    fit = _fit_approximately(problem) if problem.family.is_standard else None
    if fit is None and problem.has_gross_outliers:
        return _fit_with_outliers(problem, firth=False)
    if fit is None:
        # Fisher scoring converges only linearly unless the link is canonical.
        tolerance, steps = (1e-10, 100) if problem.family.is_standard else (1e-16, 1000)
        fit = maximise_objective(
            problem.likelihood, problem.null_coef, tolerance=tolerance, steps=steps
        )
        require_interior(problem, fit.coef[0])
        if not fit.has_finite_maximum[0]:
            raise FitError(_describe_divergence(problem, fit.coef[0]))
        # The information may be nearly singular, so form the whitened columns for accuracy.
        whitening = replace(problem.whitening, error_growth=np.inf)
        problem = type(problem)(problem.model_frame, whitening)
    # The search stops one step short, since the covariance needs this exact evaluation anyway.
    _, gradient, information = problem.evaluate_likelihood(fit.coef[0])
    assert information is not None
    root = _invert_information(problem, fit.coef[0], information[0])
    return fit.coef[0] + root @ (gradient[0] @ root), root, fit.value[0]


def _fit_with_outliers(problem: Problem, firth: bool) -> tuple[FloatArray, FloatArray, float]:
    """Return the coefficients, the root of the inverse information, and the objective's value."""
    likelihood, start = problem.likelihood.extract(0), problem.null_coef[0]
    fit, root = maximise_globally(likelihood, start, problem.outlier_groups, firth)
    require_interior(problem, fit.coef[0])
    if not fit.has_finite_maximum[0]:
        column_sds = problem.model_frame.x[:, ~np.any(problem.outlier_groups, 0)].std(1)
        standard_errors = np.linalg.norm(problem.to_design_coefficients(root.T), axis=0)
        raise FitError(_describe_separation(problem, standard_errors * column_sds))
    return fit.coef[0], root, fit.value[0]


def _fit_firth(problem: Problem) -> tuple[FloatArray, FloatArray]:
    """Return Firth's coefficients and the root of the inverse information."""
    if problem.has_gross_outliers or problem.outlier_groups:
        return _fit_with_outliers(problem, firth=True)[:2]
    initial_fit = _fit_approximately(problem) if len(problem.y) >= LARGE_ROW_COUNT else None
    start = problem.null_coef if initial_fit is None else initial_fit.coef
    fit = maximise_objective(Firth(problem.likelihood), start, steps=500, tolerance=1e-13)
    if not fit.converged[0]:
        raise FitError(_describe_divergence(problem, fit.coef[0]))
    return fit.coef[0], _invert_information(problem, fit.coef[0], fit.information[0])


def require_interior(problem: Problem, coef: FloatArray) -> None:
    """Raise FitError if a patient's fitted mean is at a limit, where Wald intervals fail."""
    if not problem.link.is_bounded:
        return
    distances = np.abs(
        np.subtract.outer(problem.link.domain, problem.compute_linear_predictor(coef))
    ).min(0)
    is_at_limit = ~(distances > 1e-7 * np.median(distances))
    if is_at_limit.any():
        model_frame = problem.model_frame
        row_count = model_frame.count_input_rows(
            is_at_limit.reshape(model_frame.copy_count, -1).any(0)
        )
        remedy = t"{Option('link', 'log')}"
        if problem.model_frame.outcome.is_binary:
            remedy = t"the default link, or {Option('family', 'poisson')} for risk ratios"
        raise FitError(
            t"The maximum is on the boundary of the {problem.link.name} link: {row_count:,} row(s) "
            t"have a fitted mean at its limit, so standard errors are not valid. Use {remedy}."
        )


def require_events(problem: Problem) -> None:
    """Raise FitError if the outcome has no events, or only events."""
    if not problem.has_events(problem.frame_weights)[0]:
        problem_text = "only events" if problem.y.any() else "no events"
        model_frame = problem.model_frame
        exclusions = ""
        if model_frame.flow.excluded:
            exclusions = (
                f" {model_frame.flow.describe()} Check whether those are the patients who are "
                "lacking."
            )
        raise FitError(
            t"The rows used have {problem_text} in {model_frame.outcome.describe()}, so no model "
            t"can be fitted.{exclusions} Check the outcome's coding and {Option('event')}."
        )


def compute_covariance(
    problem: Problem,
    coef: FloatArray,
    information: FloatArray,
    directions: FloatArray | None = None,
) -> Covariance:
    """Return the covariance that suits the family and the sampling design.

    ``directions`` holds, as columns, the only directions in which the coefficients were estimated.
    """
    restricted = information if directions is None else directions.T @ information @ directions
    root = _invert_information(problem, coef, restricted)
    return _adjust_covariance(problem, coef, root if directions is None else directions @ root)


def _adjust_covariance(
    problem: Problem, coef: FloatArray, root: FloatArray, firth: bool = False
) -> Covariance:
    """Convert ``root``, of the inverse information, to a sandwich or scale it, if required."""
    weighting, parameter_count = problem.model_frame.weighting, root.shape[1]
    if weighting.has_units:
        return DesignCovariance(problem, coef, root).compute_covariance(firth)
    is_estimated = problem.family.has_scale or is_overdispersed(problem, coef, parameter_count)
    df = compute_residual_df(problem, parameter_count) if is_estimated else np.inf
    if (weighting.is_sampling or problem.needs_sandwich) and root.size:
        return Covariance(root @ compute_sandwich_factor(problem, coef, root), df)
    if problem.family.has_scale:
        return Covariance(root * np.sqrt(compute_dispersion(problem, coef, parameter_count)), df)
    return Covariance(root, df)


def _invert_information(problem: Problem, coef: FloatArray, information: FloatArray) -> FloatArray:
    try:
        return compute_inverse_root(information)
    except np.linalg.LinAlgError as error:
        raise FitError(_describe_divergence(problem, coef)) from error


def summarise_population(
    problem: Problem, fit: FitResult, parameter_count: int
) -> PopulationSummary:
    """Return the summaries of the development data that the equation stores."""
    model_frame, weights, coef = (
        problem.model_frame,
        problem.model_frame.stacked_weights,
        fit.coef[0],
    )
    n, linear_predictor = weights.sum(), problem.compute_linear_predictor(coef)
    rate, sd = compute_moments(problem.y, weights)
    link_mean, link_sd = compute_moments(linear_predictor, weights)
    if not problem.family.has_intercept:
        link_mean += problem.whitening.centre @ problem.to_design_coefficients(coef)
    if model_frame.outcome.is_continuous:
        residuals = problem.y - problem.link.inverse(linear_predictor)
        r2 = 1 - weights @ residuals**2 / n / sd**2 if sd else 0.0
    else:
        r2 = -np.expm1(min(-2 * problem.compute_likelihood_gain(coef, fit.value) / n, 700))
    pearson = (
        np.nan if model_frame.outcome.is_risk else compute_dispersion(problem, coef, len(coef))
    )
    return PopulationSummary(
        rate, round(n), model_frame.events, sd, float(link_mean), link_sd, float(r2),
        None if np.isnan(pearson) else pearson, parameter_count, model_frame.flow,
        model_frame.weighting.drop_units() if model_frame.weighting.columns else Weighting(),
    )  # fmt: skip


def _fit_approximately(problem: Problem) -> FitResult | None:
    """Return a well-conditioned fit to within one step; a large one starts from a sample."""
    start, stride = problem.null_coef, min(len(problem.y) // SAMPLE_ROW_COUNT, MAX_STRIDE)
    information = _compute_null_information(problem, start)
    if stride >= 4 and problem.response.row_order is None:
        sample = problem.build_likelihood(problem.frame_weights, stride=stride)
        fit = maximise_objective(sample, start, steps=10, tolerance=0.1, approximate=True)
        if fit.converged[0] and is_well_conditioned(fit.information)[0]:
            start, information = fit.coef, fit.information * (problem.likelihood.n / sample.n)
    approximate = len(problem.y) >= LARGE_ROW_COUNT
    fit = maximise_objective(
        problem.likelihood,
        start,
        steps=15,
        tolerance=1e-8,
        approximate=approximate,
        initial_information=information,
    )
    return fit if fit.has_finite_maximum[0] and is_well_conditioned(fit.information)[0] else None


def _compute_null_information(problem: Problem, null_coef: FloatArray) -> FloatArray | None:
    """Return the null model's information, a multiple of the identity in whitened columns."""
    if not problem.has_intercept or problem.offset is not None:
        return None
    variance = problem.link.mean_derivative(problem.link.inverse(null_coef[:, :1, None]))
    return problem.likelihood.n * variance * np.eye(problem.size)


def _describe_divergence(problem: Problem, coef: FloatArray) -> str:
    """Return the error message for a likelihood that is flat or still rising at ``coef``."""
    if not problem.allows_firth and not problem.family.is_standard:
        return (
            f"The {problem.family.name} fit with the {problem.link.name} link has no finite "
            "maximum, or did not converge. Use another link, fewer terms or a penalty."
        )
    evaluation = problem.evaluate_likelihood(coef)
    assert evaluation.information is not None
    eigenvalues, eigenvectors = np.linalg.eigh(evaluation.information[0])
    null_directions = eigenvectors[:, eigenvalues <= max(eigenvalues[0], 1e-5)]
    loadings = np.abs(problem.to_design_coefficients(null_directions.T)).max(0)
    return _describe_separation(problem, loadings * problem.model_frame.x.std(1))


def _describe_separation(problem: Problem, contributions: FloatArray) -> str:
    """Return the error message, from each column's ``contributions`` to the divergence."""
    is_involved = contributions >= 0.05 * contributions.max()
    is_event = problem.y > 0
    x = problem.model_frame.x
    if not is_event.all():
        cases, non_cases = x[:, is_event], x[:, ~is_event]
        separates_alone = (cases.min(1) > non_cases.max(1)) | (cases.max(1) < non_cases.min(1))
        is_involved = separates_alone if separates_alone.any() else is_involved
    names = np.array(problem.model_frame.design.names)[is_involved]
    firth = Alternatives("fit(method='firth')", t"{Option('method', 'firth')}")
    return Message(
        t"The outcome is separated by {format_values(names)}: some patients are predicted "
        t"perfectly, so the maximum-likelihood estimate is infinite. Use {firth} or a penalty, "
        t"or merge the rare level with another."
    )
