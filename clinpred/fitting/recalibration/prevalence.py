"""Recalibration to a known prevalence, without outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.fitting.equation import Equation, HistoryStep
from clinpred.fitting.linear_coefficients import BetweenImputation
from clinpred.fitting.solver.design_covariance import Covariance
from clinpred.frames.rows import Weighting, select_complete_rows
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.likelihoods.glm import solve_intercept_shift
from clinpred.numerics.linear_algebra import combine_covariance_roots
from clinpred.options import SEED, check_proportion, reject_options
from clinpred.variance.estimators import select_variance_estimator


def update_coefficients[E: Equation](
    equation: E,
    coef: FloatArray,
    jacobian: FloatArray,
    noise: Covariance,
    step: HistoryStep,
    rate: float,
    between: BetweenImputation | None = None,
) -> E:
    """Return ``equation`` with the coefficients ``coef`` and their propagated uncertainty.

    Their error is ``jacobian`` (columns, columns) times the previous error, plus an independent
    error with the covariance ``noise``, and ``between`` the imputations of the new data.
    """
    if between:
        noise = noise._replace(root=np.c_[noise.root, between.root])
    draws, noise_root = equation.draws, noise.root
    if equation.covariance_root is not None:
        previous = equation.coefficient_distribution.map_roots(lambda root: jacobian @ root)
        root, df, df_root = noise.add(
            Covariance(jacobian @ equation.covariance_root, previous.df, previous.df_root)
        )
        if between and (earlier := previous.between_imputation):
            between = BetweenImputation(
                combine_covariance_roots(between.root, earlier.root),
                min(between.count, earlier.count),
            )
        equation = replace(
            equation, covariance_root=root, df=df, df_root=df_root,
            between_imputation=between or previous.between_imputation,
        )  # fmt: skip
    if draws is not None:
        draw_normals = np.random.default_rng([SEED, len(equation.history)]).standard_normal
        draws = (
            coef
            + (draws - equation.coef) @ jacobian.T
            + draw_normals((len(draws), noise_root.shape[1])) @ noise_root.T
        )
    step = replace(step, details=step.details | {"rate": rate})
    population, slope = equation.population, step.details.get("slope", 1.0)
    if (
        population is not None
        and population.linear_predictor_mean is not None
        and population.linear_predictor_sd is not None
    ):
        # The slope does not scale an offset, so with both the new moments are unknown.
        moments = (
            slope * population.linear_predictor_mean + step.details.get("intercept", 0.0),
            slope * population.linear_predictor_sd,
        )
        mean, sd = (None, None) if slope != 1 and equation.design.parsed.offsets else moments
        population = replace(population, linear_predictor_mean=mean, linear_predictor_sd=sd)
    history = (*equation.history, step)
    return replace(
        equation,
        coef=coef,
        draws=draws,
        population=population,
        history=history,
        model_based_root=None,
    )


def _get_current_rate(equation: Equation) -> float | None:
    """Return the prevalence to which the model was last fitted or recalibrated."""
    for step in reversed(equation.history):
        if "rate" in step.details:
            return step.details["rate"]
        if step.action == "refit":
            break
    return None if equation.population is None else equation.population.rate


def recalibrate_to_prevalence(
    equation: Equation,
    frame: pd.DataFrame | None,
    method: str,
    prevalence: float,
    weighting: Weighting,
) -> Equation:
    """Return the equation with its intercept shifted to ``prevalence``, in ``frame`` if given."""
    if not equation.outcome.is_binary or method != "intercept":
        raise ClinpredError(
            t"{Option('prevalence')} moves only the intercept of a yes/no model. Otherwise "
            t"recalibrate on patients with outcomes."
        )
    prevalence, size = check_proportion("prevalence", prevalence), len(equation.coef)
    jacobian, noise_root, df = np.eye(size), np.zeros((size, 1)), np.inf
    if frame is None:
        reject_options(
            "without data",
            weights=weighting.column,
            cluster=weighting.cluster,
            survey_strata=weighting.survey_strata,
        )
        previous_rate = _get_current_rate(equation)
        if previous_rate is None:
            raise ClinpredError(
                t"The model's own prevalence is unknown. Pass {Option('prevalence')} to "
                t"from_coefficients, or give recalibrate the new patients' predictors as data."
            )
        link_values = equation.outcome.family.link.forward(np.array([previous_rate, prevalence]))
        shift, source = link_values[1] - link_values[0], f"from {previous_rate:.4g}"
    else:
        shift, gradient, noise_root[0], df, patient_count = _solve_prevalence_shift(
            equation, frame, prevalence, weighting
        )
        jacobian[0] -= gradient
        source = f"over the case mix of {patient_count:,} patients"
    text = f"Recalibrated to a prevalence of {prevalence:g} {source}: intercept {shift:+.4f}."
    step = HistoryStep("prevalence", text, {"intercept": float(shift)})
    return update_coefficients(
        equation,
        equation.coef + shift * np.eye(size)[0],
        jacobian,
        Covariance(noise_root, df),
        step,
        prevalence,
    )


def _solve_prevalence_shift(
    equation: Equation, frame: pd.DataFrame, prevalence: float, weighting: Weighting
) -> tuple[float, FloatArray, float, float, int]:
    """Return the intercept shift that makes the mean risk in ``frame`` equal ``prevalence``.

    The other results are minus its gradient by the coefficients, its standard error with
    degrees of freedom, and the patient count.
    """
    inputs, link = equation.read_inputs(frame), equation.outcome.family.link
    weighting = weighting.read_units(frame)
    weights, missing = weighting.read_weights(frame)
    rows, _ = select_complete_rows(missing | equation.find_unfillable(inputs), len(frame))
    weighting.check_units(rows)
    inputs, weights = inputs[rows], weighting.scale_weights(weights[rows])
    shift, total_weight = 0.0, weights.sum()
    # The risk of an imputed row is an average, so the shift is iterated to convergence.
    for _ in range(20 if inputs.missing else 1):
        shifted = replace(equation, coef=equation.coef + shift * np.eye(len(equation.coef))[0])
        linear_predictor = (
            link.forward(shifted.predict(inputs, None))
            if inputs.missing
            else shifted.compute_linear_predictor(inputs)
        )
        increment = float(
            solve_intercept_shift(
                link, linear_predictor[None], weights[None], np.array([prevalence])
            )[0]
        )
        shift, risk = shift + increment, link.inverse(linear_predictor + increment)
        if abs(increment) < 1e-12:
            break
    slopes = weights * link.mean_derivative(risk)
    chunks = equation.iterate_design_chunks(inputs)
    gradient = np.sum([chunk.x @ slopes[chunk.row_indices] for chunk in chunks], 0) / slopes.sum()
    estimator = select_variance_estimator(weights, weighting, rows)
    return (
        shift,
        gradient,
        np.sqrt(estimator.compute_variance(risk - prevalence)) / slopes.sum(),
        estimator.get_degrees_of_freedom(),
        round(total_weight),
    )
