"""Fitting of an equation to a model frame, under given fit options."""

from dataclasses import replace

import numpy as np

from clinpred.errors import FitError, format_values
from clinpred.families.base import BaselineEstimate
from clinpred.fitting.equation import SELECTION_KEY, Equation, HistoryStep, compute_signature
from clinpred.fitting.imputation.pooling import pool_baselines, pool_fits, summarise_between
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.fitting.linear_coefficients import BetweenImputation
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.options import METHODS, FitOptions
from clinpred.fitting.solver.estimation import (
    estimate_coefficients,
    require_events,
    summarise_population,
)
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.refits import refit_batch
from clinpred.formula.design import Design
from clinpred.messages import Option
from clinpred.numerics.optimisation.result import FitResult
from clinpred.numerics.resampling import create_generators


def fit_equation(options: FitOptions, input_rows: ModelFrame, model_frame: ModelFrame) -> Equation:
    """Return the equation fitted on ``model_frame``.

    ``input_rows`` holds the same patients before frequency weights were expanded into rows.
    """
    problem, details = Problem.from_frame(model_frame, options.whitening_scope), dict[str, float]()
    between = None
    if options.is_regularised:
        problem, fit, details = _fit_regularised(problem, options)
        baseline = problem.estimate_baseline(fit.coef[0])
    else:
        fit, baseline, between = _fit_pooled(problem, options)
    design, outcome = problem.model_frame.design, problem.estimate_outcome(fit.coef[0])
    candidate_count = len(model_frame.design.names) - design.has_intercept
    population = summarise_population(problem, fit, candidate_count)
    root, robust_root, df_root = (
        None if roots is None else problem.to_design_root(roots[0])
        for roots in (fit.covariance_root, fit.robust_root, fit.df_root)
    )
    if outcome.family.has_scale and population.dispersion is None and root is not None:
        raise FitError(
            f"Residual variance is undefined: there are no more patients ({population.n}) than "
            f"coefficients ({problem.size}). Use fewer terms."
        )
    equation = Equation(
        design,
        outcome,
        problem.to_design_coefficients(fit.coef[0]),
        root,
        baseline=baseline and baseline.to_baseline(model_frame.time),
        scale=population.dispersion if outcome.family.has_scale else None,
        population=population,
        history=(build_fit_step(options, input_rows, design, details),),
        is_risk_ratio=problem.is_risk_ratio,
        df=float("inf") if fit.df is None else float(fit.df[0]),
        df_root=df_root,
        between_imputation=between,
    )
    if robust_root is not None:
        equation = replace(
            equation,
            covariance_root=robust_root,
            model_based_root=root,
            scale=population.dispersion,
        )
    if options.impute:
        imputer = PredictorImputer.from_frame(problem.model_frame, model_frame.weights)
        equation = replace(equation, imputer=imputer)
    return equation


def build_fit_step(
    options: FitOptions, input_rows: ModelFrame, design: Design, details: dict[str, float]
) -> HistoryStep:
    """Return the first step of the history, with the signature of ``input_rows``."""
    inputs = input_rows.inputs.replace_values(
        {variable.name: input_rows.inputs.values[variable.name] for variable in design.variables}
    )
    signature = compute_signature(inputs, input_rows.y, input_rows.weights)
    description = _describe_fit(options, input_rows, design, details)
    return HistoryStep("fit", description, details, signature)


def _fit_pooled(
    problem: Problem, options: FitOptions
) -> tuple[FitResult, BaselineEstimate | None, BetweenImputation | None]:
    """Return the unpenalised fit and its baseline, pooled over any imputations."""
    copies, fits, baselines = problem.model_frame.split_copies(), [], []
    for copy in copies:
        copy_problem = problem if len(copies) == 1 else Problem(copy, problem.whitening)
        fits.append(estimate_coefficients(copy_problem, options.method == "firth"))
        baselines.append(copy_problem.estimate_baseline(fits[-1].coef[0]))
    coef = problem.to_design_coefficients(np.concatenate([fit.coef for fit in fits]))
    return pool_fits(fits), pool_baselines(baselines, coef), summarise_between(coef)


def _fit_regularised(
    problem: Problem, options: FitOptions
) -> tuple[Problem, FitResult, dict[str, float]]:
    """Tune, select or shrink. Return the problem of the retained terms, the fit, and details."""
    require_events(problem)
    design, weights = problem.model_frame.design, problem.frame_weights
    if (options.is_penalised or options.shrink) and not design.has_intercept:
        raise FitError("Shrinkage needs an intercept. Remove '- 1' or '+ 0' from the formula.")
    is_tuned = options.shrink or (options.is_penalised and options.penalty is None)
    if is_tuned and (events := problem.model_frame.events) is not None and events < 3:
        raise FitError(
            t"The amount of shrinkage cannot be learned from {events} event(s). Give a "
            t"{Option('penalty')}, or collect more data."
        )
    fit = refit_batch(options, problem, weights, create_generators(options.seed, [0], 3))
    if options.is_penalised:
        penalty = float(fit.penalty[0])
        if not fit.has_finite_maximum[0]:
            raise FitError(t"The fit did not converge at {Option('penalty', penalty)}. Raise it.")
        return problem, fit, {"penalty": penalty}
    dropped = tuple(
        term for term, columns in design.slices.items() if not fit.columns[0, columns].any()
    )
    if len(dropped) == len(design.terms):
        raise FitError(t"Selection kept no term. Keep the intercept, or use {Option('force')}.")
    if dropped:
        problem = Problem.from_frame(problem.model_frame.drop_terms(dropped))
    coef = _fit_pooled(problem, options)[0].coef
    details = {SELECTION_KEY: 1.0} if options.select else {}
    if options.shrink:
        details["shrinkage"] = float(fit.shrinkage[0])
        coef = problem.adjust_intercept(coef * fit.shrinkage[0], weights)
    return problem, FitResult(fit.status, coef=coef), details


def _describe_fit(
    options: FitOptions, input_rows: ModelFrame, design: Design, details: dict[str, float]
) -> str:
    """Return the sentence that the history shows for this fit."""
    clauses = [f"Fitted by {METHODS[options.method]}"]
    if options.is_penalised:
        source = "as given" if options.penalty is not None else "tuned by 10-fold cross-validation"
        ratio = f" and l1_ratio {options.l1_ratio:g}" if options.method == "elastic_net" else ""
        clauses.append(f"with penalty {details['penalty']:.4g} ({source}){ratio}")
    if options.select:
        dropped = format_values(design.dropped, 50) or "nothing"
        clauses.append(f"after backward selection by AIC, which dropped {dropped}")
    if options.shrink:
        clauses.append(f"and shrunk by the bootstrap slope, {details['shrinkage']:.3f}")
    if counts := input_rows.format_missing_counts():
        clauses.append(
            f"over {options.impute.count} imputations of missing values ({counts}) by "
            f"{options.impute.describe_method()}"
        )
    return ", ".join(clauses) + "."
