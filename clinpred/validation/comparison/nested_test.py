"""The test of the terms that one model adds to another, on their development data."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from clinpred.errors import FitError
from clinpred.fitting.equation import Equation
from clinpred.fitting.inspection.wald_tests import run_wald_test
from clinpred.fitting.linear_coefficients import LinearCoefficients
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.solver.estimation import compute_covariance
from clinpred.fitting.solver.overdispersion import run_likelihood_ratio_test
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.stacked.problem import StackedProblem
from clinpred.formula.design import Inputs
from clinpred.frames.rows import to_row_indexer
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.linear_algebra import compute_null_space
from clinpred.numerics.optimisation.newton import maximise_objective
from clinpred.numerics.optimisation.result import FitResult


class ChiSquared(NamedTuple):
    """A chi-squared test. If ``statistic`` is NaN, ``reason`` states why."""

    name: str
    statistic: float
    df: int
    p_value: float
    reason: str = ""

    @classmethod
    def from_statistic(cls, name: str, statistic: float, df: int) -> ChiSquared:
        """Return the test, with its p-value."""
        return cls(name, statistic, df, float(special.chdtrc(df, statistic)))


def run_nested_test(
    first: Equation, second: Equation, frame: pd.DataFrame, predictions: Predictions
) -> ChiSquared | None:
    """Return the test of nested models; None unless one's columns span the other's.

    Both are refitted by maximum likelihood on the rows of ``predictions``, and compared by the
    likelihood ratio, allowing for overdispersed counts. A family with a scale has the F test. With
    sampling weights, clusters, risk ratios or Fine and Gray's weights there is no likelihood, so
    the test is Wald's, with the sandwich covariance.
    """
    reduced, full = sorted((first, second), key=lambda equation: len(equation.coef))
    model_frames = [
        _build_model_frame(equation, frame, predictions) for equation in (reduced, full)
    ]
    if len(reduced.coef) == len(full.coef) or not _is_nested(*model_frames):
        return None
    df = len(full.coef) - len(reduced.coef)
    if not reduced.outcome.family.has_same_likelihood(full.outcome.family):
        return None
    if reduced.design.dropped or full.design.dropped:
        return _omit_test(df, "terms were selected on these same data")
    if any(model_frame.inputs.missing for model_frame in model_frames):
        return _omit_test(df, "predictors were imputed; use the joint tests of summary()")
    is_stacked = full.outcome.family.is_stacked
    if is_stacked and (len(full.blocks) > 2 or predictions.weighting.is_design_based):
        return _omit_test(df, "it needs two causes and independent rows; use summary()'s tests")
    problem_type = StackedProblem if is_stacked else Problem
    try:
        return _test_refits([*map(problem_type.from_frame, model_frames)], df)
    except FitError:
        return _omit_test(df, "columns are constant or collinear in these rows")


def _test_refits(problems: list[Problem], df: int) -> ChiSquared:
    """Return the test that suits the outcome and weights; ``problems`` are in order of size."""
    fits = []
    for problem in problems:
        fit = maximise_objective(problem.likelihood, problem.null_coef)
        fits.append(problem.repair_fit(fit, problem.likelihood, np.arange(1)))
    if not all(fit.has_finite_maximum[0] for fit in fits):
        return _omit_test(df, "the outcome is separated, so there is no maximum likelihood")
    model_frame = problems[1].model_frame
    if model_frame.weighting.is_design_based or problems[1].needs_sandwich:
        return _run_wald_test(problems[0], problems[1], fits[1], df)
    statistic = max(2 * float(fits[1].value[0] - fits[0].value[0]), 0)
    if model_frame.outcome.family.has_scale:
        weights = model_frame.weights
        reduced_deviance, full_deviance = (
            max(float(problem.compute_deviance(fit.coef[0], weights)), 1e-150)
            for problem, fit in zip(problems, fits, strict=True)
        )
        statistic = float(weights.sum() * np.log(max(reduced_deviance / full_deviance, 1)))
    statistic, p_value = run_likelihood_ratio_test(problems[1], fits[1].coef[0], statistic, df)
    return ChiSquared("likelihood_ratio", statistic, df, p_value)


def _omit_test(df: int, reason: str) -> ChiSquared:
    return ChiSquared("likelihood_ratio", np.nan, df, np.nan, reason)


def _build_model_frame(
    equation: Equation, frame: pd.DataFrame, predictions: Predictions
) -> ModelFrame:
    design = equation.design
    inputs = equation.read_inputs(frame)[to_row_indexer(predictions.rows, len(frame))]
    model_frame = ModelFrame(
        replace(predictions.outcome, family=equation.outcome.family), inputs, predictions.y,
        predictions.time, predictions.weights, predictions.weighting, predictions.rows,
        predictions.flow,
    )  # fmt: skip
    imputed = {v.name: v.fill_with_typical(inputs.values[v.name]) for v in design.variables}
    return model_frame.with_design(design, [Inputs(imputed, inputs.index)])


def _is_nested(reduced: ModelFrame, full: ModelFrame) -> bool:
    """Return whether ``reduced`` is ``full`` with constraints on its coefficients."""
    constraints, basis = np.vstack([reduced.x, _get_offset(reduced) - _get_offset(full)]), full.x
    if full.design.has_intercept:
        constraints, basis = (x - x.mean(1, keepdims=True) for x in (constraints, basis))
    constraints, basis = _normalise_rows(constraints), _normalise_rows(basis)
    fitted = np.linalg.lstsq(basis.T, constraints.T, rcond=None)[0].T @ basis
    return bool(np.linalg.norm(constraints - fitted, axis=1).max() < 1e-6)


def _get_offset(model_frame: ModelFrame) -> FloatArray:
    return np.zeros(len(model_frame.y)) if model_frame.offset is None else model_frame.offset


def _normalise_rows(x: FloatArray) -> FloatArray:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-6)


def _run_wald_test(reduced: Problem, full: Problem, fit: FitResult, df: int) -> ChiSquared:
    """Test the contrasts of ``fit`` that are orthogonal to the columns of ``reduced``."""
    constraints = np.vstack(
        [reduced.z, _get_offset(reduced.model_frame) - _get_offset(full.model_frame)]
    )
    weighted = full.z * full.frame_weights
    coordinates = np.linalg.solve(weighted @ full.z.T, weighted @ constraints.T).T
    contrasts = compute_null_space(coordinates[:-1]).T
    root, covariance_df, df_root = compute_covariance(full, fit.coef[0], fit.information[0])
    difference = LinearCoefficients(
        fit.coef[0] - coordinates[-1], root, None, covariance_df, df_root=df_root
    )
    is_jackknife = full.model_frame.weighting.is_jackknife
    statistic, _, p_value, _ = run_wald_test(difference, contrasts, is_jackknife)
    if np.isnan(p_value):
        return ChiSquared("wald", np.nan, df, np.nan, f"too few clusters inform {df} coefficients")
    return ChiSquared("wald", statistic, df, p_value)
