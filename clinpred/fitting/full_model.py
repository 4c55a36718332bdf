"""The model of all candidate terms, which gives the intervals of a selected or shrunk fit.

An interval around a selected or shrunk estimate inherits its bias, which is largest for the
patients at the highest risk and for those with a rare predictor. The full model has no such bias.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from clinpred.errors import FitError
from clinpred.fitting.equation import Equation, HistoryStep
from clinpred.fitting.imputation.pooling import pool_baselines, pool_fits, summarise_between
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.options import METHODS, FitMethod, FitOptions
from clinpred.fitting.solver.normal_prior import approximate_posterior, select_prior_precision
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.whitening import WhiteningTransform
from clinpred.fitting.training import fit_equation

MIN_EVENTS_PER_COEFFICIENT = 1.5
"""With fewer events, or patients for a continuous outcome, the full model needs a prior."""
AMPLE_EVENTS_PER_COEFFICIENT = 20
"""With this many, maximum likelihood is tried before Firth's slower method."""
RARE_PROPORTION = 0.2
"""A dropped predictor with no rarer level is imputed as normal, which covers each of its levels."""
PRIOR_DESCRIPTION = "the full model with all candidate terms, under a wide normal prior"


def fit_full_model(equation: Equation, options: FitOptions, model_frame: ModelFrame) -> Equation:
    """Return the full model for ``equation``, which ``options`` fitted to ``model_frame``."""
    full_model = _fit_without_prior(options, model_frame) or _fit_with_prior(equation, model_frame)
    imputer = build_full_imputer(equation, model_frame)
    return replace(full_model, imputer=imputer, population=None, model_based_root=None)


def build_full_imputer(equation: Equation, model_frame: ModelFrame) -> PredictorImputer | None:
    """Return the imputer of the predictors that are missing, or that ``equation`` dropped."""
    if equation.imputer is None and model_frame.design.names == equation.design.names:
        return None
    imputer = PredictorImputer.from_frame(model_frame, model_frame.weights)
    discrete = tuple(
        item
        for item in imputer.discrete_predictors or ()
        if item.name in equation.design.predictors or min(item.proportions) < RARE_PROPORTION
    )
    return replace(imputer, discrete_predictors=discrete)


def list_full_options(options: FitOptions, model_frame: ModelFrame) -> list[FitOptions]:
    """Return the options with which to fit the full model, in order of preference."""
    outcome, patient_count = model_frame.outcome, len(model_frame.y)
    y = outcome.indicate_event(model_frame.y)
    event_count = patient_count if outcome.is_continuous else np.count_nonzero(y)
    if outcome.is_binary:
        event_count = min(event_count, patient_count - event_count)
    ratio = event_count / max(len(model_frame.design.names) - 1, 1)
    methods: list[FitMethod] = ["ml"]
    if not (outcome.family.has_scale or outcome.family.link.is_bounded):
        methods = ["ml", "firth"] if ratio >= AMPLE_EVENTS_PER_COEFFICIENT else ["firth"]
    plain = replace(options, penalty=None, l1_ratio=1.0, select=False, force=(), shrink=False)
    return [
        replace(plain, method=method) for method in methods if ratio >= MIN_EVENTS_PER_COEFFICIENT
    ]


def _fit_without_prior(options: FitOptions, model_frame: ModelFrame) -> Equation | None:
    """Return None if there are too few events, the columns are collinear, or no fit converges."""
    for full_options in list_full_options(options, model_frame):
        with suppress(FitError):
            equation = fit_equation(full_options, model_frame, model_frame)
            text = f"the full model with all candidate terms, by {METHODS[full_options.method]}"
            return replace(
                _shrink_halfway(equation, model_frame), history=(HistoryStep("fit", text),)
            )
    return None


def _shrink_halfway(equation: Equation, model_frame: ModelFrame) -> Equation:
    """Apply half the heuristic shrinkage (van Houwelingen and le Cessie 1990) to the estimates.

    Without shrinkage, intervals are too high for the highest predictions. With all of it, they
    are too low for the highest true risks. Half, with the covariance unchanged, keeps both errors
    under half a standard error. The rule is this package's own.
    """
    population, slope_count = equation.population, len(equation.coef) - 1
    assert population and population.n and population.r2 is not None
    if not equation.design.has_intercept or not slope_count or population.r2 >= 1:
        return equation
    likelihood_ratio = -population.n * np.log1p(-population.r2)
    factor = 1 - slope_count / max(likelihood_ratio, slope_count) / 2
    problem = Problem(model_frame, WhiteningTransform.from_means(model_frame))
    coef = problem.whitening.to_solver @ equation.coef
    coef[int(problem.has_intercept) :] *= factor
    coef = problem.adjust_intercept(coef[None], problem.frame_weights)[0]
    if not np.isfinite(coef).all():  # A bounded link may have no valid intercept.
        return equation
    baseline = problem.estimate_baseline(coef)
    return replace(
        equation,
        coef=problem.to_design_coefficients(coef),
        unshrunk_coef=equation.coef,
        baseline=baseline and baseline.to_baseline(model_frame.time),
    )


def _fit_with_prior(equation: Equation, model_frame: ModelFrame) -> Equation:
    """Return the normal approximation to the posterior, pooled over any imputations."""
    problem = Problem.from_frame(model_frame, "columns")
    precision, start = select_prior_precision(problem)
    problems = [Problem(copy, problem.whitening) for copy in model_frame.split_copies()]
    fits = [approximate_posterior(item, precision, start) for item in problems]
    pairs = zip(problems, fits, strict=True)
    coef = problem.to_design_coefficients(np.concatenate([fit.coef for fit in fits]))
    baseline = pool_baselines([item.estimate_baseline(fit.coef[0]) for item, fit in pairs], coef)
    fit = pool_fits(fits)
    assert fit.covariance_root is not None
    return Equation(
        model_frame.design,
        equation.outcome,
        problem.to_design_coefficients(fit.coef[0]),
        problem.to_design_root(fit.covariance_root[0]),
        baseline=baseline and baseline.to_baseline(model_frame.time),
        history=(HistoryStep("fit", PRIOR_DESCRIPTION),),
        df=model_frame.variance_estimator.get_degrees_of_freedom(),
        between_imputation=summarise_between(coef),
    )
