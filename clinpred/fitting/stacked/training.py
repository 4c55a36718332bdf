"""Fitting of an equation with several linear predictors, and of its full model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from clinpred.errors import FitError, format_values
from clinpred.families.base import BaselineEstimate
from clinpred.fitting.equation import (
    SELECTION_KEY,
    Equation,
    HistoryStep,
)
from clinpred.fitting.full_model import (
    AMPLE_EVENTS_PER_COEFFICIENT,
    MIN_EVENTS_PER_COEFFICIENT,
    PRIOR_DESCRIPTION,
    build_full_imputer,
)
from clinpred.fitting.imputation.pooling import pool_baselines, pool_fits, summarise_between
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.options import METHODS, FitMethod, FitOptions
from clinpred.fitting.solver.design_covariance import Covariance
from clinpred.fitting.solver.estimation import estimate_coefficients, summarise_population
from clinpred.fitting.solver.normal_prior import approximate_posterior, select_prior_precision
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.refits import refit_batch
from clinpred.fitting.stacked.equation import StackedEquation
from clinpred.fitting.stacked.problem import StackedProblem
from clinpred.fitting.training import build_fit_step
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.optimisation.result import FitResult
from clinpred.numerics.resampling import create_generators

type Estimator = Callable[[Problem], FitResult]


def fit_stacked_equation(
    options: FitOptions, input_rows: ModelFrame, model_frame: ModelFrame
) -> StackedEquation:
    """Return ``fit_equation`` for a stacked family.

    The blocks share one penalty, and selection drops a term from all of them or from none. The
    population is summarised for the first block.
    """
    problem = StackedProblem.from_frame(model_frame, options.whitening_scope)
    require_all_events(problem)
    details = dict[str, float]()
    if options.is_regularised:
        fit = refit_batch(
            options, problem, problem.frame_weights, create_generators(options.seed, [0], 3)
        )
    if options.is_penalised:
        details["penalty"] = penalty = float(fit.penalty[0])
        if not fit.has_finite_maximum[0]:
            raise FitError(t"The fit did not converge at {Option('penalty', penalty)}. Raise it.")
        equation = _build_equation(problem, fit.coef, [estimate_baselines(problem, fit.coef[0])])
    else:
        if options.select:
            terms = zip(model_frame.design.slices, problem.term_slices, strict=True)
            dropped = tuple(term for term, columns in terms if not fit.columns[0, columns].any())
            problem = StackedProblem.from_frame(model_frame.drop_terms(dropped))
            details[SELECTION_KEY] = 1.0
        estimator = partial(estimate_coefficients, firth=options.method == "firth")
        equation = _fit_pooled(problem, estimator)
    if options.is_regularised:
        equation = replace(equation, covariance_root=None, df_root=None, between_imputation=None)
    if options.impute:
        imputer = PredictorImputer.from_frame(problem.model_frame, model_frame.weights)
        equation = replace(equation, imputer=imputer)
    candidate_count = len(model_frame.design.names) - model_frame.design.has_intercept
    part, index = problem.parts[0]
    first_fit = FitResult(
        np.zeros(1, int), coef=(problem.whitening.to_solver @ equation.coef)[None, index]
    )
    return replace(
        equation,
        population=summarise_population(part, first_fit, candidate_count),
        history=(build_fit_step(options, input_rows, equation.design, details),),
    )


def require_all_events(problem: StackedProblem) -> None:
    """Raise FitError unless every value of the outcome occurs."""
    if not problem.has_events(problem.frame_weights)[0]:
        outcome = problem.model_frame.outcome
        raise FitError(
            f"The rows used lack a {problem.family.block_name} of {outcome.text}, which has a "
            f"linear predictor for each of {format_values(outcome.block_labels)}. "
            "Merge that value with another, or use more data."
        )


def estimate_baselines(
    problem: StackedProblem, coef: FloatArray, directions: Sequence[FloatArray] | None = None
) -> list[BaselineEstimate | None]:
    """Return the baseline of each of ``problem.parts``, estimated in its ``directions``."""
    return [
        part.estimate_baseline(coef[index], directions[k] if directions else None)
        for k, (part, index) in enumerate(problem.parts)
    ]


def _build_equation(
    problem: StackedProblem, coef: FloatArray, baselines: Sequence[list[BaselineEstimate | None]]
) -> StackedEquation:
    """Return the mean over imputed copies, each with a row of ``coef`` and of ``baselines``."""
    model_frame, coef = problem.model_frame, problem.to_design_coefficients(coef)
    pooled = (
        pool_baselines(copies, coef[:, index])
        for copies, (_, index) in zip(zip(*baselines, strict=True), problem.parts, strict=True)
    )
    return StackedEquation(
        model_frame.design, model_frame.outcome, coef.mean(0),
        between_imputation=summarise_between(coef),
    ).with_baselines([item.to_baseline(model_frame.time) for item in pooled if item])  # fmt: skip


def _get_covariance(problem: StackedProblem, fit: FitResult) -> Covariance:
    assert fit.covariance_root is not None
    estimator = problem.model_frame.variance_estimator
    df = estimator.get_degrees_of_freedom() if fit.df is None else float(fit.df[0])
    return Covariance(fit.covariance_root[0], df, None if fit.df_root is None else fit.df_root[0])


def _fit_parts(problem: StackedProblem, estimator: Estimator) -> FitResult:
    """Return the fit of complete data, as a batch of one."""
    fits = []
    for part, _ in problem.parts:
        try:
            fits.append(estimator(part))
        except FitError as error:
            label = f"{problem.family.block_name} {part.model_frame.outcome.event!r}"
            raise FitError(t"In the model of {label}: {error.args[0]}") from error
    coef = problem.join_coefficients([fit.coef[0] for fit in fits])
    covariances = [_get_covariance(problem, fit) for fit in fits]
    root, df, df_root = problem.join_covariances(coef, covariances)
    result = FitResult(fits[0].status, coef=coef[None], covariance_root=root[None])
    result.df, result.df_root = np.array([df]), None if df_root is None else df_root[None]
    return result


def _fit_pooled(problem: StackedProblem, estimator: Estimator) -> StackedEquation:
    """Return the equation, pooled over any imputations."""
    copies, fits, baselines = problem.model_frame.split_copies(), [], []
    for copy in copies:
        copy_problem = problem if len(copies) == 1 else StackedProblem(copy, problem.whitening)
        fits.append(_fit_parts(copy_problem, estimator))
        baselines.append(estimate_baselines(copy_problem, fits[-1].coef[0]))
    root, df, df_root = _get_covariance(problem, pool_fits(fits))
    return replace(
        _build_equation(problem, np.concatenate([item.coef for item in fits]), baselines),
        covariance_root=problem.to_design_root(root),
        df=df,
        df_root=None if df_root is None else problem.to_design_root(df_root),
    )


def fit_stacked_full_model(equation: Equation, model_frame: ModelFrame) -> StackedEquation:
    """Return the model of all candidate terms, which gives the intervals of ``equation``."""
    outcome, full_model = model_frame.outcome, None
    counts = np.bincount(model_frame.y.astype(np.intp))[int(outcome.is_timed) :]
    ratio = counts.min() / max(len(model_frame.design.names) - 1, 1)
    methods: list[FitMethod] = (
        ["ml", "firth"] if ratio >= AMPLE_EVENTS_PER_COEFFICIENT else ["firth"]
    )
    for method in methods if ratio >= MIN_EVENTS_PER_COEFFICIENT else ():
        with suppress(FitError):
            estimator = partial(estimate_coefficients, firth=method == "firth")
            full_model = _fit_pooled(StackedProblem.from_frame(model_frame), estimator)
            text = f"the full model with all candidate terms, by {METHODS[method]}"
            break
    if full_model is None:
        full_model = _fit_pooled(StackedProblem.from_frame(model_frame, "columns"), _fit_prior)
        text = PRIOR_DESCRIPTION
    imputer = build_full_imputer(equation, model_frame)
    return replace(full_model, imputer=imputer, history=(HistoryStep("fit", text),))


def _fit_prior(problem: Problem) -> FitResult:
    return approximate_posterior(problem, *select_prior_precision(problem))
