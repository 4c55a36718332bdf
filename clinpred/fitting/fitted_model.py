"""Fitted parameters, with optional training data and fit options."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.fitting.equation import Equation
from clinpred.fitting.full_model import fit_full_model
from clinpred.fitting.imputation.multiple_imputation import impute_for_fit
from clinpred.fitting.imputation.options import ImputationOptions
from clinpred.fitting.model_frame import ModelFrame, ModelSpec
from clinpred.fitting.options import FitOptions
from clinpred.fitting.recalibration.full_model import recalibrate_full_model
from clinpred.fitting.recalibration.update import get_refit_options, recalibrate
from clinpred.fitting.resampling import draw_bootstrap_coefficients, refit_and_predict
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.refits import Generators, split_refits
from clinpred.fitting.stacked.equation import StackedEquation
from clinpred.fitting.stacked.problem import StackedProblem
from clinpred.fitting.stacked.training import fit_stacked_equation, fit_stacked_full_model
from clinpred.fitting.training import fit_equation
from clinpred.formula.design import Design, Inputs
from clinpred.formula.extrapolation import describe_extrapolation
from clinpred.formula.parser import parse_formula
from clinpred.frames.columns import Data, as_frame, copy_frame, get_series, is_missing, read_column
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.predictions import (
    Origin,
    Predictions,
    Predictor,
    RowPredictions,
    build_predictions,
)
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.optimisation.result import FitResult
from clinpred.options import check_booleans, reject_options


@dataclass(frozen=True, eq=False)
class _DevelopmentPredictor:
    """An equation on its development rows, which exclude those that lack any of ``candidates``."""

    equation: Equation
    origin: Origin
    candidates: tuple[str, ...]

    def predict_rows(self, frame: pd.DataFrame, horizon: float | None) -> RowPredictions:
        predictions = self.equation.predict_rows(frame, horizon)
        variables = self.equation.design.variables
        dropped_columns = [
            name for name in self.candidates if all(name != v.name for v in variables)
        ]
        missing = {name: is_missing(read_column(frame, name)) for name in dropped_columns}
        return replace(predictions, missing={**predictions.missing, **missing}, origin=self.origin)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """An equation, with ``frame``, the data on which it was fitted or last recalibrated.

    ``model_frame`` holds every candidate term. It is None unless ``equation`` is the result of
    fitting it with ``options``. Resampling and diagnostics require it.
    """

    equation: Equation
    frame: pd.DataFrame | None = None
    weighting: Weighting = field(default_factory=Weighting)
    options: FitOptions = field(default_factory=FitOptions)
    model_frame: ModelFrame = None  # type: ignore[assignment]

    @classmethod
    def fit(cls, spec: ModelSpec, options: FitOptions, until: float | None = None) -> FittedModel:
        """Select the rows, learn the design and fit. Follow-up is censored at ``until``."""
        input_rows, variables = spec.build_model_frame(keep_incomplete=bool(options.impute))
        input_rows = input_rows.truncate_followup(until)
        patients = (
            input_rows.expand_frequencies()
            if options.impute or options.is_regularised
            else input_rows
        )
        completed = impute_for_fit(spec, patients, variables, options.impute, options.seed)
        design = Design.from_formula(spec.formula, variables, completed[0], patients.frequencies)
        model_frame = patients.with_design(design, completed)
        fit = fit_stacked_equation if spec.outcome.family.is_stacked else fit_equation
        equation = fit(options, input_rows, model_frame)
        return cls(equation, spec.frame, spec.weighting, options, model_frame)

    @property
    def development(self) -> FittedModel | None:
        """This model, or None if it was published, loaded or recalibrated without a refit."""
        return None if self.model_frame is None else self

    @cached_property
    def equation_with_uncertainty(self) -> Equation:
        """The equation with its uncertainty. Any full model is fitted on first use."""
        if not self.options.is_regularised:
            return self.equation
        if isinstance(self.equation, StackedEquation):
            full_model: Equation = fit_stacked_full_model(self.equation, self.model_frame)
        else:
            full_model = fit_full_model(self.equation, self.options, self.model_frame)
        return replace(self.equation, full_model=full_model)

    @cached_property
    def problem(self) -> Problem:
        """The solver's problem with one row for each patient, as resampling needs."""
        return (StackedProblem if self.equation.outcome.family.is_stacked else Problem).from_frame(
            self.model_frame.expand_frequencies(), self.options.whitening_scope
        )

    @property
    def cohort(self) -> ModelFrame:
        """The model frame with one row for each patient."""
        return self.problem.model_frame

    @property
    def is_retained(self) -> BoolArray:
        """The mask of the candidate design columns that ``equation`` retains."""
        return np.isin(self.model_frame.design.names, self.equation.design.names)

    @cached_property
    def solver_coef(self) -> FloatArray:
        """The coefficients in the solver's coordinates, from which refits start."""
        is_retained = self.is_retained.repeat(self.problem.block_count)
        coef = np.zeros(len(is_retained))
        coef[is_retained] = self.equation.coef
        return self.problem.whitening.to_solver @ coef

    def split_refits(self, count: int) -> list[range]:
        """Return the blocks in which workers run ``count`` refits."""
        self.solver_coef  # noqa: B018  # computed once here, not by every worker
        return split_refits(self.options, self.problem, count)

    def refit_and_predict(
        self, weights: FloatArray, generators: Generators, horizon: float | None
    ) -> FitResult:
        """Refit under each row of ``weights`` (batch, patients), and predict for all patients."""
        return refit_and_predict(self, weights, generators, horizon)

    def draw_bootstrap_coefficients(self, count: int, seed: int) -> FloatArray:
        """Return the coefficients as refitted in ``count`` bootstrap samples."""
        return draw_bootstrap_coefficients(self, count, seed)

    def resolve_data(
        self,
        data: Data,
        weights: str | None = None,
        weight_type: str | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
    ) -> tuple[pd.DataFrame, Weighting]:
        """Return ``data`` as a frame with its weighting; if it is None, the stored frame.

        The model's weights, clusters and strata are each the default if the frame has that column.
        """
        if data is None:
            reject_options("to the model's own data", weights=weights, weight_type=weight_type)
            if self.frame is None:
                raise ClinpredError(
                    "A published or loaded model has no data of its own. Pass data."
                )
        frame, population = as_frame(self.frame if data is None else data), self.equation.population
        stored = (
            self.weighting if population is None or self.frame is not None else population.weighting
        )
        if weights is None and weight_type is None and stored.column in frame.columns:
            weights, weight_type = stored.column, stored.kind
        check_booleans(small_sample=small_sample)
        if cluster is None and stored.cluster in frame.columns:
            cluster, small_sample = stored.cluster, small_sample and stored.small_sample
        if survey_strata is None and stored.survey_strata in frame.columns:
            survey_strata = stored.survey_strata
            small_sample = small_sample and stored.small_sample
        return frame, Weighting.from_options(
            weights, weight_type, cluster, survey_strata, small_sample
        )

    def read_inputs(self, data: Data, allow_extrapolation: bool = False) -> Inputs:
        """Return the validated predictors in ``data``; if it is None, in the stored frame."""
        frame = self.resolve_data(None)[0] if data is None else as_frame(data)
        inputs = self.equation.read_inputs(frame)
        self.check_ranges(frame, allow_extrapolation, inputs)
        return inputs

    def check_ranges(
        self, frame: pd.DataFrame, allow_extrapolation: bool, inputs: Inputs | None = None
    ) -> None:
        """Raise DataError if ``frame`` appears to have another coding or unit.

        ``inputs`` avoids reading ``frame`` again. Stored rows always pass, because the ranges omit
        the rows that the fit excluded.
        """
        check_booleans(allow_extrapolation=allow_extrapolation)
        if allow_extrapolation or frame is self.frame:
            return
        try:
            self.equation.design.check_ranges(frame if inputs is None else inputs)
        except DataError:
            if not self._is_stored_subset(frame):
                raise

    def retain_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a private copy of ``frame``; a shallow one if it is the stored frame."""
        is_stored = frame is self.frame
        return frame.copy(deep=False) if is_stored else copy_frame(frame)

    def get_predictor(self, frame: pd.DataFrame) -> Predictor:
        """Return the predictor for ``frame``, which marks the development rows as apparent."""
        if not self._is_stored_subset(frame):
            return self.equation
        steps = self.equation.history
        last_step = next((step for step in reversed(steps) if step.signature), steps[0])
        candidates = (
            ()
            if self.model_frame is None or self.options.impute
            else self.model_frame.design.variables
        )
        required = tuple(v.name for v in candidates if v.name in frame.columns)
        return _DevelopmentPredictor(self.equation, last_step.origin, required)

    def match_development(self, frame: pd.DataFrame) -> FittedModel | None:
        """Return this model if it has a fit, and ``frame`` holds all its rows in order."""
        if self.model_frame is None or self.frame is None:
            return None
        return self if self._has_same_values(self.frame, frame) else None

    def _is_stored_subset(self, frame: pd.DataFrame) -> bool:
        """Return whether every row of ``frame`` is a stored row, by index label and values."""
        stored_frame = self.frame
        if stored_frame is None or len(frame) > len(stored_frame):
            return False
        if frame.index.equals(stored_frame.index):
            return self._has_same_values(stored_frame, frame)
        if not stored_frame.index.is_unique:
            return False
        rows = stored_frame.index.get_indexer(frame.index)
        return rows.min(initial=0) >= 0 and self._has_same_values(stored_frame, frame, rows)

    def _has_same_values(
        self, stored_frame: pd.DataFrame, frame: pd.DataFrame, rows: IntArray | slice = slice(None)
    ) -> bool:
        """Return whether ``frame`` equals ``rows`` of ``stored_frame`` in the model's columns."""
        equation = self.equation
        names = [*equation.outcome.columns, *(v.name for v in equation.design.variables)]
        names += [self.weighting.column] if self.weighting.column else []
        return all(
            name in frame.columns
            and stored_frame[name].array[rows].equals(get_series(frame, name).array)
            for name in names
        )

    def build_predictions(
        self,
        frame: pd.DataFrame,
        horizon: float | None,
        weighting: Weighting,
        by: str | None = None,
        censoring_model: str | None = None,
    ) -> Predictions:
        """Return the predictions and observed outcomes of the rows of ``frame``."""
        outcome = self.equation.outcome
        predictor = self.get_predictor(frame)
        groups = [] if by is None else [by]
        return build_predictions(
            frame, outcome, [predictor], horizon=horizon, weighting=weighting, groups=groups,
            censoring_model=censoring_model,
        )[0]  # fmt: skip

    def recalibrate(
        self,
        frame: pd.DataFrame | None,
        method: str,
        prevalence: float | None,
        weighting: Weighting,
        impute: ImputationOptions,
        horizon: float | None,
    ) -> FittedModel:
        """Return the recalibrated model. See ``ClinicalModel.recalibrate`` for the parameters."""
        source = self.equation if method == "refit" else self.equation_with_uncertainty

        def update(equation: Equation, method: str) -> tuple[Equation, ModelFrame | None]:
            return recalibrate(equation, frame, method, prevalence, weighting, impute, horizon)

        equation, model_frame = update(source, method)
        equation = recalibrate_full_model(source, equation, lambda *args: update(*args)[0])
        if frame is not None and model_frame is None:
            equation = _count_extrapolation(equation, frame)
        if prevalence is not None:
            return FittedModel(equation, self.frame, self.weighting)
        if model_frame is None:
            return FittedModel(equation, frame, weighting)
        return FittedModel(equation, frame, weighting, get_refit_options(model_frame), model_frame)

    def require_development(self, feature: str) -> FittedModel:
        """Return this model, or raise an error that names ``feature`` if it has no fit."""
        if self.development is None:
            raise ClinpredError(
                t"{feature} needs the model's own fit, which a published, loaded or recalibrated "
                t"model lacks. Use the original model, or recalibrate(data, "
                t"{Option('method', 'refit')})."
            )
        return self

    @cached_property
    def resampling_model(self) -> FittedModel:
        """The fit that resampling repeats: this one, or that of a recalibration on its data."""
        step = self.equation.history[-1]
        if step.is_tested:
            raise ClinpredError(
                "Resampling cannot repeat the closed test's choice. Recalibrate with the method "
                "that it chose and resample that model, or validate on new data."
            )
        if self.development is not None:
            return self
        if self.frame is None or step.action not in ("intercept", "slope"):
            raise ClinpredError(
                t"Resampling repeats a fit to outcomes, and this model has none to repeat. For "
                t"bootstrap intervals in new data, use validate(data, {Option('n_boot', 200)})."
            )
        return self._express_update_as_fit(
            self.frame, step.action == "slope", step.details.get("horizon")
        )

    def _express_update_as_fit(
        self, frame: pd.DataFrame, has_slope: bool, horizon: float | None
    ) -> FittedModel:
        """Return the fit equivalent to a recalibration, with the linear predictor as a term.

        Without ``has_slope`` the linear predictor is an offset.
        """
        equation, inputs = self.equation, self.equation.read_inputs(frame)
        linear_predictor = equation.compute_linear_predictor(inputs)
        offset = replace(equation, coef=0 * equation.coef).compute_linear_predictor(inputs)
        components = {
            "linear predictor": linear_predictor - offset,
            "fixed part": offset if has_slope else linear_predictor,
        }
        terms = "`linear predictor` + offset(`fixed part`)" if has_slope else "offset(`fixed part`)"
        outcome = equation.outcome
        spec = ModelSpec(
            parse_formula(f"{outcome.text} ~ {terms}"),
            frame.assign(**components),
            outcome,
            self.weighting,
        )
        return FittedModel.fit(spec, FitOptions(), horizon)

    def build_design_matrix(
        self, frame: pd.DataFrame, rows: IntArray
    ) -> tuple[FloatArray, FloatArray | None]:
        """Return the design matrix (rows, coefficients) of ``rows``, and the offset (rows,)."""
        chunks = list(self.equation.iterate_design_chunks(self.equation.read_inputs(frame)[rows]))
        offset = np.concatenate([chunk.offset + np.zeros(chunk.x.shape[1]) for chunk in chunks])
        return np.hstack([chunk.x for chunk in chunks]).T, offset


def _count_extrapolation(equation: Equation, frame: pd.DataFrame) -> Equation:
    """Return the equation with the extrapolated rows of ``frame`` counted in its last step."""
    notes = describe_extrapolation(
        equation.design.find_out_of_range(equation.read_inputs(frame)), len(frame)
    )
    *earlier_steps, last_step = equation.history
    last_step = replace(last_step, description=" ".join([last_step.description, *notes]))
    return replace(equation, history=(*earlier_steps, last_step))
