"""Recalibration of an equation's intercept and slope, or a refit, in a new population."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, FitError
from clinpred.fitting.equation import Equation, HistoryStep, compute_signature
from clinpred.fitting.imputation.completed_data import CompletedData
from clinpred.fitting.imputation.multiple_imputation import add_auxiliary, draw_imputations
from clinpred.fitting.imputation.options import ImputationOptions
from clinpred.fitting.imputation.outcome_columns import ExistingModel
from clinpred.fitting.imputation.pooling import summarise_between
from clinpred.fitting.linear_coefficients import BetweenImputation
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.options import FitOptions
from clinpred.fitting.recalibration.prevalence import recalibrate_to_prevalence, update_coefficients
from clinpred.fitting.solver.design_covariance import Covariance
from clinpred.fitting.solver.estimation import (
    compute_covariance,
    require_events,
    require_interior,
)
from clinpred.fitting.solver.overdispersion import (
    compute_dispersion,
    compute_robust_root,
    is_overdispersed,
    run_likelihood_ratio_test,
)
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.whitening import WhiteningTransform
from clinpred.fitting.stacked.equation import StackedEquation
from clinpred.fitting.stacked.recalibration import recalibrate_blocks
from clinpred.fitting.stacked.training import fit_stacked_equation
from clinpred.fitting.training import fit_equation
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import maximise_objective
from clinpred.options import SEED, check_choice, reject_options
from clinpred.result import format_horizon

type RecalibrationMethod = Literal["intercept", "slope", "refit", "closed_test", "baseline"]
METHODS = ("intercept", "slope", "refit", "closed_test")
ALPHA = 0.05
_CLOSED_TEST_NOTE = " Chosen by the closed test."


def recalibrate(
    equation: Equation,
    frame: pd.DataFrame | None,
    method: str,
    prevalence: float | None,
    weighting: Weighting,
    impute: ImputationOptions,
    horizon: float | None,
) -> tuple[Equation, ModelFrame | None]:
    """Return the updated equation; after a refit, with the model frame that resampling needs."""
    if equation.outcome.is_timed and method == "baseline":
        method = "intercept"
    check_choice("method", method, METHODS)
    if method == "closed_test" and equation.outcome.family.is_stacked:
        raise ClinpredError(
            t"The closed test is defined for one linear predictor, but this model has several. "
            t"Choose {Option('method', 'intercept')}, 'slope' or 'refit'."
        )
    if horizon is not None:
        horizon = equation.outcome.check_horizon(horizon)
        if method != "slope":
            reject_options(
                t"to {Option('method', method)}, which uses all follow-up", horizon=horizon
            )
    if frame is None and prevalence is None:
        raise ClinpredError(
            t"recalibrate() requires data or a prevalence; both are None. Call recalibrate(data, "
            t"{Option('method', 'intercept')}) with patients and their outcomes, or "
            t"recalibrate({Option('prevalence', 0.05)}) with a known rate."
        )
    if not equation.design.has_intercept and method != "refit":
        raise ClinpredError(
            t"The formula has no intercept to update. Use {Option('method', 'refit')}."
        )
    if prevalence is not None:
        reject_options("to a prevalence, which needs no outcomes", impute=bool(impute))
        return recalibrate_to_prevalence(equation, frame, method, prevalence, weighting), None
    assert frame is not None
    update = _Recalibration.from_data(
        equation, frame, weighting, impute, horizon, method == "refit"
    )
    method, details = update.run_closed_test() if method == "closed_test" else (method, {})
    sample = update.sample_description
    if method == "refit":
        step = update.refit.history[0]
        text = f"Refitted on {sample}, with the same terms, levels and knots."
        if details:
            text += _CLOSED_TEST_NOTE
        history = (*equation.history, HistoryStep("refit", text, details, step.signature))
        return replace(update.refit, history=history), update.refit_frame
    if method == "none":
        text = f"Kept as it was: the closed test on {sample} found no need to update."
        return replace(
            equation, history=(*equation.history, HistoryStep("none", text, details))
        ), None
    if isinstance(equation, StackedEquation):
        return recalibrate_blocks(
            equation, update.input_rows, update.model_frame, method, sample
        ), None
    return update.update_equation(method, details), None


def get_refit_options(model_frame: ModelFrame) -> FitOptions:
    """Return the options of a refit: maximum likelihood, with the frame's imputations."""
    completed = model_frame.completed
    return (
        FitOptions(impute=completed.options)
        if isinstance(completed, CompletedData)
        else FitOptions()
    )


@dataclass(eq=False)
class _Recalibration:
    """An update of ``equation`` on new data, with its linear predictor as the only predictor.

    ``model_frame`` is ``input_rows`` after imputation and censoring at ``horizon``.
    """

    equation: Equation
    input_rows: ModelFrame
    model_frame: ModelFrame
    horizon: float | None

    @classmethod
    def from_data(
        cls,
        equation: Equation,
        frame: pd.DataFrame,
        weighting: Weighting,
        impute: ImputationOptions,
        horizon: float | None,
        is_refit: bool,
    ) -> _Recalibration:
        inputs = equation.design.read_inputs(frame) if impute else equation.read_inputs(frame)
        offsets = equation.design.parsed.offset_columns
        required = offsets if impute or equation.imputer else list(inputs.missing)
        input_rows = ModelFrame.from_frame(frame, equation.outcome, inputs, weighting, required)
        patients = input_rows.expand_frequencies() if input_rows.inputs.missing else input_rows
        options = impute or ImputationOptions.from_arguments(True)
        completed = draw_imputations(
            patients, add_auxiliary(patients, frame, options), equation.design, options, [SEED, 1],
            existing_model=None if is_refit else ExistingModel(equation.first_block.coef),
        )  # fmt: skip
        model_frame = patients.truncate_followup(horizon).with_design(equation.design, completed)
        return cls(equation, input_rows, model_frame, horizon)

    @property
    def sample_description(self) -> str:
        count = self.input_rows.truncate_followup(self.horizon).events
        events = "" if count is None else f" with {count:,} events{format_horizon(self.horizon)}"
        if self.input_rows.outcome.is_timed and not self.horizon:
            events += " over all follow-up"
        weighting = self.input_rows.weighting
        design = {"clusters": weighting.cluster, "survey strata": weighting.survey_strata}
        units = ", ".join(f"{kind} in {name}" for kind, name in design.items() if name)
        suffix = f" (allowing for {units})" if units else ""
        return f"{round(self.input_rows.weights.sum()):,} patients{events}{suffix}"

    @cached_property
    def refit_frame(self) -> ModelFrame:
        design = self.model_frame.design
        variables = tuple(map(self.input_rows.summarise_variable, design.candidate_variables))
        return replace(self.model_frame, design=replace(design, candidate_variables=variables))

    @cached_property
    def refit(self) -> Equation:
        fit = fit_stacked_equation if self.equation.outcome.family.is_stacked else fit_equation
        return fit(get_refit_options(self.model_frame), self.input_rows, self.refit_frame)

    @cached_property
    def problem(self) -> Problem:
        """All columns, centred. A column may be constant here, since none is estimated."""
        problem = Problem(self.model_frame, WhiteningTransform.from_means(self.model_frame))
        require_events(problem)
        return problem

    def fit_line(self, has_slope: bool) -> tuple[FloatArray, FloatArray, float]:
        """Return the new coefficients, the estimated directions and the calibration slope.

        The directions have shape (coefficients, parameters), in the solver's coordinates.
        """
        problem, weights = self.problem, self.problem.frame_weights
        previous_coef, intercept_count = (
            problem.whitening.to_solver @ self.equation.coef,
            int(problem.has_intercept),
        )
        directions = np.eye(len(previous_coef))[:, :intercept_count]
        if not has_slope:
            coef = problem.adjust_intercept(previous_coef[None], weights)[0]
            if not np.isfinite(coef).all():
                raise FitError(
                    t"No intercept gives every patient a valid mean with the {problem.link.name} "
                    t"link. Use {Option('method', 'slope')} or 'refit'."
                )
            return coef, directions, 1.0
        effects = np.r_[np.zeros(intercept_count), previous_coef[intercept_count:]]
        sd = problem.combine_columns(effects).std()
        directions = np.c_[directions, effects / (sd or np.inf)]
        start = problem.fit_null_model(weights) @ directions[:, :intercept_count]
        likelihood = problem.build_likelihood(weights, problem.combine_columns(directions.T))
        tolerance = 1e-12 if problem.family.is_standard else 1e-14
        fit = maximise_objective(likelihood, np.c_[start, [0.0]], tolerance=tolerance, steps=300)
        fit = problem.repair_fit(fit, likelihood, np.arange(1))
        if not fit.has_finite_maximum[0] or sd * likelihood.curvature_scale**0.5 < 1e-10:
            raise FitError(
                t"The calibration slope cannot be estimated: the predictions are all equal, or "
                t"separate the outcomes perfectly. Use {Option('method', 'intercept')}."
            )
        return directions @ fit.coef[0], directions, float(fit.coef[0, -1] / sd)

    def update_equation(self, method: str, p_values: dict[str, float]) -> Equation:
        """Return the equation with its intercept, or intercept and slope, updated."""
        problem, equation = self.problem, self.equation
        coef, directions, slope = self.fit_line(method == "slope")
        if slope <= 0:
            raise FitError(
                t"The calibration slope is {slope:.3g}: in these data higher predictions do not "
                t"go with worse outcomes. Check the outcome's coding, or use "
                t"{Option('method', 'refit')}."
            )
        require_interior(problem, coef)
        parameter_count, input_rows = directions.shape[1], self.input_rows
        baseline, time = problem.estimate_baseline(coef, directions), self.model_frame.time
        is_inflated = is_overdispersed(problem, coef, parameter_count)
        jacobian, noise, between = self._propagate_errors(coef, directions, is_inflated)
        step = self._build_history_step(
            method, problem.to_design_coefficients(coef), slope, p_values
        )
        rate = float(
            np.average(equation.outcome.indicate_event(input_rows.y), weights=input_rows.weights)
        )
        return replace(
            update_coefficients(
                equation,
                problem.to_design_coefficients(coef),
                slope * jacobian,
                noise,
                step,
                rate,
                between,
            ),
            baseline=baseline and baseline.to_baseline(time),
            outcome=replace(equation.outcome, family=problem.estimate_outcome(coef).family),
            is_risk_ratio=problem.is_risk_ratio,
            scale=compute_dispersion(problem, coef, parameter_count)
            if problem.family.has_scale or is_inflated
            else None,
        )

    def _build_history_step(
        self, method: str, coef: FloatArray, slope: float, p_values: dict[str, float]
    ) -> HistoryStep:
        details, summary, input_rows = {"slope": slope}, "a new baseline hazard", self.input_rows
        if self.horizon:
            details["horizon"] = self.horizon
        if self.problem.has_intercept:
            details["intercept"] = float(coef[0] - slope * self.equation.coef[0])
            summary = f"intercept {round(details['intercept'], 4) + 0:+.4f}"
        if method == "slope":
            summary += f" and slope {slope:.4f}"
        text = f"Recalibrated on {self.sample_description}: {summary}."
        if p_values:
            text += _CLOSED_TEST_NOTE
        return HistoryStep(
            method,
            text,
            details | p_values,
            compute_signature(input_rows.inputs, input_rows.y, input_rows.weights),
        )

    def _propagate_errors(
        self, coef: FloatArray, directions: FloatArray, robust: bool
    ) -> tuple[FloatArray, Covariance, BetweenImputation | None]:
        """Return ``jacobian``, ``noise`` and ``between`` for ``update_coefficients``.

        The update removes the component of the previous error that lies along ``directions``.
        """
        problem = self.problem
        evaluation = problem.evaluate_likelihood(coef)
        assert evaluation.information is not None
        projected = directions.T @ evaluation.information[0]
        inverse = directions @ np.linalg.inv(projected @ directions)
        residual_map, between = np.eye(len(coef)) - inverse @ projected, None
        if self.model_frame.copy_count > 1:
            # One Newton step from the stacked estimate gives the estimate of each copy.
            copies = (Problem(copy, problem.whitening) for copy in self.model_frame.split_copies())
            gradients = np.concatenate([copy.evaluate_likelihood(coef).gradient for copy in copies])
            between = summarise_between(
                problem.to_design_coefficients(gradients @ directions @ inverse.T)
            )
        root, df, df_root = compute_covariance(problem, coef, evaluation.information[0], directions)
        root = compute_robust_root(problem, coef, root) if robust else root
        jacobian = residual_map @ problem.whitening.to_solver
        noise = Covariance(
            problem.to_design_root(root),
            df,
            None if df_root is None else problem.to_design_root(df_root),
        )
        return problem.to_design_root(jacobian), noise, between

    def _compute_deviance(self, coef: FloatArray) -> float:
        problem = self.problem
        if problem.family.has_scale:
            weights = problem.model_frame.weights
            deviance = problem.compute_deviance(coef, weights)
            return float(weights.sum() * np.log(deviance)) if np.isfinite(deviance) else np.inf
        return float(-2 * problem.evaluate_likelihood(coef, InformationPrecision.NONE).value[0])

    def run_closed_test(self) -> tuple[str, dict[str, float]]:
        """Return the simplest method not rejected against a refit at ``ALPHA``, and p-values.

        See Vergouwe et al. (2017). A partial likelihood cannot test the previous baseline hazard,
        so that of a Cox model is always estimated again. With sampling weights or clusters, the
        likelihood ratios have Rao and Scott's (1984) correction.
        """
        if self.model_frame.copy_count > 1:
            raise ClinpredError(
                t"The closed test needs a true likelihood, which imputed values do not give. "
                t"Choose {Option('method', 'intercept')}, 'slope' or 'refit'."
            )
        to_solver, intercept_count = (
            self.problem.whitening.to_solver,
            int(self.problem.has_intercept),
        )
        try:
            refit = to_solver @ self.refit.coef
        except FitError as error:
            raise FitError(
                t"The closed test needs a refit on these data, which fails. {error} "
                t"{Option('method', 'intercept')} and {Option('method', 'slope')} need no refit."
            ) from error
        details, previous_coef, refit_deviance = (
            {},
            to_solver @ self.equation.coef,
            self._compute_deviance(refit),
        )
        parameter_counts = {"none": 0} if intercept_count else {}
        parameter_counts |= {"intercept": intercept_count, "slope": intercept_count + 1}
        for method, parameter_count in parameter_counts.items():
            coef, directions = previous_coef, np.empty((len(previous_coef), 0))
            if method != "none":
                coef, directions, _ = self.fit_line(method == "slope")
            statistic, df = (
                max(self._compute_deviance(coef) - refit_deviance, 0),
                len(previous_coef) - parameter_count,
            )
            details[f"p_{method}"] = (
                run_likelihood_ratio_test(self.problem, refit, statistic, df, directions)[1]
                if df
                else 1.0
            )
            if details[f"p_{method}"] >= ALPHA:
                return method, details
        return "refit", details
