"""The check that a Cox model's hazards are proportional."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from clinpred.errors import ClinpredError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.solver.estimation import estimate_coefficients
from clinpred.fitting.solver.problem import Problem
from clinpred.messages import Option
from clinpred.metrics.calibration.calibration_tests import Tests, build_tests
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.optimisation.newton import solve_matrix, solve_vector
from clinpred.variance.estimators import select_variance_estimator
from clinpred.variance.wald import compute_wald_p_value, compute_wald_statistic

MIN_EVENTS_PER_COEFFICIENT = 30
"""Below this, the statistics are overdispersed enough to need a correction."""


def check_proportional_hazards(model: FittedModel, level: float) -> Tests:
    """Return score tests that each term's effect varies with Kaplan-Meier time, as R's ``cox.zph``.

    With few events R's global test has up to three times its nominal size, so the statistics are
    divided by their dispersion. After imputation the statistic is the mean over the completed
    copies, and the p-value is pooled. With sampling weights or clusters, the variance of the score
    is design-based.
    """
    _require_plain_cox(model)
    equation, dropped = model.equation, model.equation.design.dropped
    model_frame = model.model_frame.drop_terms(dropped) if dropped else model.model_frame
    rows: dict[Any, Any] = {}
    dispersions = []
    outcome = equation.outcome
    parts = outcome.family.split_outcome(outcome, model_frame.y) or [(outcome, model_frame.y)]
    for (label, block), (part, y) in zip(equation.blocks.items(), parts, strict=True):
        tests, values = _test_terms(replace(model_frame, outcome=part, y=y), block.coef)
        prefix = f"cause {label}: " if len(parts) > 1 else ""
        rows |= {prefix + term: row for term, row in tests.items()}
        dispersions.append(values)
    notes = tuple(_iterate_notes(np.mean(dispersions, 0)))
    if model.weighting.is_design_based:
        notes += (
            f"The score tests allow for the design in {', '.join(model.weighting.columns)}. Each "
            "statistic is the chi-square that has the robust test's p-value.",
        )
    return build_tests("Tests of proportional hazards", rows, 1 - level, "a changing effect", notes)


def _test_terms(
    model_frame: ModelFrame, design_coef: FloatArray
) -> tuple[dict[str, tuple], FloatArray]:
    """Return each term's statistic, degrees of freedom and p-value, and each copy's dispersion."""
    term_slices = {
        label: slice(columns.start - 1, columns.stop - 1)
        for label, columns in model_frame.design.slices.items()
        if columns.start
    }
    coefficient_count = len(design_coef) - 1
    term_slices["global"] = slice(0, coefficient_count)
    has_few_events = (model_frame.events or 0) < MIN_EVENTS_PER_COEFFICIENT * coefficient_count
    results, slices = [], list(term_slices.values())
    for copy in model_frame.split_copies() if model_frame.copy_count > 1 else [model_frame]:
        problem = Problem.from_frame(copy, "columns")
        coef = problem.whitening.to_solver @ design_coef
        coef = coef if model_frame.copy_count == 1 else estimate_coefficients(problem).coef[0]
        results.append(
            (_compute_robust_statistics(problem, coef, slices), 1.0)
            if copy.weighting.is_design_based
            else _compute_statistics(problem, coef, slices, has_few_events)
        )
    chi2, dispersions = map(np.array, zip(*results, strict=True))
    df = np.array([columns.stop - columns.start for columns in term_slices.values()])
    p_values = pool_p_values(chi2 / dispersions[:, None], df)
    rows = zip(chi2.mean(0), df, p_values, strict=True)
    return dict(zip(term_slices, rows, strict=True)), dispersions


def _require_plain_cox(model: FittedModel) -> None:
    equation, options = model.equation, model.options
    if not equation.outcome.is_timed or len(equation.design.names) == 1:
        raise ClinpredError("This test needs a Surv(...) model with at least one predictor.")
    if equation.outcome.family.needs_sandwich:
        raise ClinpredError(
            t"This test does not apply to the weighted risk sets of the "
            t"{equation.outcome.family.title} model. Compare its calibration at several "
            t"horizons, or use {Option('family', 'cause_specific')}."
        )
    if options.method != "ml" or options.shrink:
        raise ClinpredError(
            "The test needs a maximum-likelihood fit without shrinkage. "
            "Fit the same formula with fit() and check that model."
        )


def _iterate_notes(dispersions: FloatArray) -> Iterator[str]:
    yield "A large p-value is inconclusive: it does not show that hazards are proportional."
    if dispersions.max() > 1:
        yield (
            "With so few events for each coefficient the statistics run high, so the p-values are "
            f"of the statistics divided by {dispersions.mean():.2f}."
        )
    if len(dispersions) > 1:
        yield (
            f"The tests are pooled over {len(dispersions)} imputations. Those assume proportional "
            "hazards, so a changing effect of an often missing predictor is harder to see."
        )


def _compute_statistics(
    problem: Problem, coef: FloatArray, term_slices: Sequence[slice], has_few_events: bool
) -> tuple[list[float], float]:
    """Return the chi-square of each term and then of all; and with few events, the dispersion."""
    trend = problem.family.compute_time_trend(problem.likelihood, coef)
    constant_information, cross_information, trend_information = trend.information
    score = trend.score
    projection = solve_matrix(constant_information, cross_information)
    information = trend_information - cross_information @ projection
    term_codes = np.arange(len(term_slices) - 1).repeat(
        [columns.stop - columns.start for columns in term_slices[:-1]]
    )
    term_statistics, global_statistics = score * solve_vector(
        np.array([information * (term_codes == term_codes[:, None]), information]), score
    )
    chi2 = [*np.bincount(term_codes, term_statistics), global_statistics.sum()]
    if not has_few_events:
        return chi2, 1.0
    residuals = trend.residuals * trend.clock - projection.T @ trend.residuals
    return chi2, _compute_dispersion(residuals, trend.weights, information)


def _compute_robust_statistics(
    problem: Problem, coef: FloatArray, term_slices: Sequence[slice]
) -> list[float]:
    """Return, for each term, the chi-square whose p-value is that of its robust score test."""
    trend = problem.family.compute_time_trend(problem.likelihood, coef)
    constant_information, cross_information, _ = trend.information
    residuals = trend.compute_score_residuals()
    residuals -= solve_matrix(
        constant_information, cross_information
    ).T @ problem.likelihood.compute_score_residuals(coef)
    # A score is a plain sum over units, so Hotelling's test needs no correction for leverage.
    model_frame, statistics = problem.model_frame, []
    weighting = replace(model_frame.weighting, small_sample=False)
    estimator = select_variance_estimator(model_frame.weights, weighting, model_frame.rows)
    root, df = estimator.compute_covariance_root(residuals), estimator.get_degrees_of_freedom()
    for columns in term_slices:
        chi2 = compute_wald_statistic(trend.score[columns], root[columns])
        count = columns.stop - columns.start
        p_value = compute_wald_p_value(chi2, count, df, model_frame.weighting.small_sample)
        statistics.append(float(special.chdtri(count, np.maximum(p_value, 1e-300))))
    return statistics


def _compute_dispersion(
    residuals: FloatArray, weights: FloatArray, information: FloatArray
) -> float:
    """Return the ratio of the variance of ``residuals`` to the model-based one, and at least 1.

    It is the mean generalised eigenvalue: Rao and Scott's first-order correction. An overfitted
    model concentrates the weight of each risk set on few rows, which understates ``information``.
    """
    return max(
        float(solve_matrix(information, residuals * weights @ residuals.T).trace())
        / len(residuals),
        1.0,
    )


def pool_p_values(chi2: FloatArray, df: IntArray) -> FloatArray:
    """Pool chi-squares (imputations, tests) by the D2 rule of Li, Meng, Raghunathan and Rubin."""
    copy_count = len(chi2)
    if copy_count == 1:
        return special.chdtrc(df, chi2[0])
    variance_increase = (1 + 1 / copy_count) * np.sqrt(np.maximum(chi2, 0)).var(0, ddof=1)
    f_statistic = (chi2.mean(0) / df - (copy_count + 1) / (copy_count - 1) * variance_increase) / (
        1 + variance_increase
    )
    denominator_df = (
        df ** (-3 / copy_count)
        * (copy_count - 1)
        * (1 + 1 / np.maximum(variance_increase, 1e-4)) ** 2
    )
    return special.fdtrc(df, denominator_df, np.maximum(f_statistic, 0))
