"""The fitted equation: everything that a prediction needs, and no patient rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from clinpred.errors import ClinpredError, warn
from clinpred.families.baseline import Baseline
from clinpred.families.outcome import Outcome
from clinpred.fitting.checksum import compute_checksum
from clinpred.fitting.design_chunk import DesignChunk
from clinpred.fitting.dropped_columns import attach_dropped_columns, read_dropped_values
from clinpred.fitting.equation_text import format_equation
from clinpred.fitting.imputation.discrete_predictors import find_columns_within
from clinpred.fitting.imputation.predictor_imputer import (
    PredictorImputer,
    compute_average_prediction,
)
from clinpred.fitting.linear_coefficients import BetweenImputation, LinearCoefficients
from clinpred.formula.coded_layout import CodedLayout
from clinpred.formula.design import Design, Inputs
from clinpred.formula.extrapolation import count_extrapolated, select_outside
from clinpred.frames.columns import CategoricalArray, Level, describe_rows
from clinpred.frames.rows import RowFlow, Weighting, to_row_indexer
from clinpred.messages import Option
from clinpred.metrics.predictions import Origin, RowPredictions
from clinpred.numerics.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    dot,
)
from clinpred.numerics.chunking import sum_chunks

SELECTION_KEY = "backward_selection"
"""The key of ``HistoryStep.details`` that marks backward selection. Model files store it."""


@dataclass(frozen=True)
class PopulationSummary:
    """Summaries of the patients on whom a model was fitted, or last refitted.

    Attributes
    ----------
    rate : float
        The mean outcome; for a time to event, the proportion with an event at any time.
    n, events : int or None
        The numbers of patients and events.
    sd, linear_predictor_mean, linear_predictor_sd : float or None
        The standard deviation of the outcome, and the moments of the linear predictor.
    r2 : float or None
        The apparent Cox-Snell R2; for a continuous outcome, the ordinary R2.
    dispersion : float or None
        Pearson's statistic divided by its degrees of freedom.
    parameter_count : int or None
        The number of candidate parameters, without the intercept.
    flow : RowFlow or None
        The numbers of input rows used and excluded.
    weighting : Weighting
        The column and type of the weights.
    """

    rate: float
    n: int | None = None
    events: int | None = None
    sd: float | None = None
    linear_predictor_mean: float | None = None
    linear_predictor_sd: float | None = None
    r2: float | None = None
    dispersion: float | None = None
    parameter_count: int | None = None
    flow: RowFlow | None = None
    weighting: Weighting = field(default_factory=Weighting)


@dataclass(frozen=True)
class HistoryStep:
    """One fit or update of a model. ``signature`` identifies the data that it used."""

    action: str
    description: str
    details: dict[str, float] = field(default_factory=dict)
    signature: tuple[float, ...] = ()

    @property
    def is_tested(self) -> bool:
        """Whether the closed test chose this step."""
        return any(name.startswith("p_") for name in self.details)

    @property
    def has_selection(self) -> bool:
        """Whether this step included backward selection."""
        return SELECTION_KEY in self.details

    @property
    def origin(self) -> Origin:
        """The origin of predictions for the rows that this step used."""
        return "apparent" if self.action in ("fit", "refit") else "recalibrated"


@dataclass(frozen=True, eq=False, repr=False)
class Equation:
    """A model's coefficients and their uncertainty, as ``ClinicalModel.equation`` returns them.

    Attributes
    ----------
    coef : ndarray of shape (columns,)
        A value for each column of ``design``. A Cox model's intercept is 0.
    covariance_root : ndarray of shape (columns, rank) or None
        A matrix whose product with its transpose is the covariance used for intervals.
    draws : ndarray of shape (draws, columns) or None
        Bootstrap coefficients, which replace the covariance in an earlier release's model file.
    scale : float or None
        The dispersion of a continuous outcome, or of overdispersed Poisson counts.
    model_based_root : ndarray or None
        For overdispersed counts, the root of the model-based covariance that R reports.
    baseline : Baseline or None
        The cumulative baseline hazard of a Cox model.
    imputer : PredictorImputer or None
        The moments from which missing predictors are imputed, after ``fit(impute=...)``.
    population : PopulationSummary or None
        Summaries of the development data.
    history : tuple of HistoryStep
        The fit and each later update, in order.
    is_risk_ratio : bool
        Whether this is a Poisson fit of a 0/1 outcome, with the HC0 covariance (Zou 2004).
    df : float
        The complete-data degrees of freedom of t intervals; infinite for normal ones.
    between_imputation : BetweenImputation or None
        The part of the covariance that is due to imputation, which lowers the degrees of freedom.
    df_root : ndarray of shape (columns, rank) or None
        With clusters, the complete-data degrees of freedom depend on the combination x of the
        coefficients. Their inverse is 1 / ``df`` plus the squared norm of ``x @ df_root`` over the
        variance.
    full_model : Equation or None
        For a penalised, selected or shrunk fit, the fit of all candidate terms without those
        steps. It gives the intervals.
    unshrunk_coef : ndarray of shape (columns,) or None
        In a ``full_model``, the estimates on which the intervals of coefficients are centred.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage", cp.datasets.load("nwtco")).fit()
    >>> model.equation.population.events
    571
    """

    design: Design
    outcome: Outcome
    coef: FloatArray
    covariance_root: FloatArray | None = None
    draws: FloatArray | None = None
    baseline: Baseline | None = None
    imputer: PredictorImputer | None = None
    scale: float | None = None
    population: PopulationSummary | None = None
    history: tuple[HistoryStep, ...] = ()
    model_based_root: FloatArray | None = None
    is_risk_ratio: bool = False
    df: float = np.inf
    between_imputation: BetweenImputation | None = None
    df_root: FloatArray | None = None
    full_model: Equation | None = None
    unshrunk_coef: FloatArray | None = None

    def __post_init__(self) -> None:
        # The last bit of a matrix product depends on memory layout, which is not saved.
        for name in (
            "coef",
            "covariance_root",
            "draws",
            "model_based_root",
            "df_root",
            "unshrunk_coef",
        ):
            if (values := getattr(self, name)) is not None:
                values = np.ascontiguousarray(values).view()
                values.flags.writeable = False  # models and results share an equation
                object.__setattr__(self, name, values)
        if between := self.between_imputation:
            between = between._replace(root=np.ascontiguousarray(between.root))
            object.__setattr__(self, "between_imputation", between)

    def __repr__(self) -> str:
        return self.text()

    def text(self, horizon: float | Sequence[float] | None = None) -> str:
        """Return the equation in full, for publication.

        Parameters
        ----------
        horizon : float or sequence of float, optional
            The times at which a Cox model's baseline survival is stated.

        Returns
        -------
        str
            The prediction as a function of the linear predictor, then each term.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage", cp.datasets.load("nwtco")).fit()
        >>> model.equation.text().splitlines()[0]
        'risk = 1 / (1 + exp(-lp))'
        """
        log_hazards = None
        if horizon is not None:
            horizons = np.array(horizon, object, ndmin=1).tolist()
            log_hazards = {
                time: float(self.compute_coefficients_at(time).coef[0]) for time in horizons
            }
        return format_equation(self.design, self.outcome, self.coef, self.baseline, log_hazards)

    @property
    def reported_slice(self) -> slice:
        """The slice of ``coef`` that is reported. It omits a Cox model's intercept."""
        return slice(int(not self.outcome.family.has_intercept), None)

    @property
    def params(self) -> pd.Series:
        """The coefficients by name."""
        return pd.Series(
            self.coef[self.reported_slice], list(self.design.names[self.reported_slice]), copy=True
        )

    @property
    def has_intervals(self) -> bool:
        """Whether the uncertainty of predictions is known."""
        if self.full_model is not None:
            return True
        lacks_variance = self.baseline is not None and self.baseline.variance is None
        return (self.covariance_root is not None or self.draws is not None) and not lacks_variance

    @property
    def is_overdispersed(self) -> bool:
        """Whether the outcome is a count with more than Poisson variance."""
        return self.scale is not None and not self.outcome.family.has_scale

    @property
    def coefficient_distribution(self) -> LinearCoefficients:
        """The coefficients with their uncertainty, without a Cox model's baseline.

        With ``full_model`` they are that model's estimates, so ``coef`` differs from this one's. A
        dropped term that shares a predictor with a retained one, such as an interaction, is
        replaced by its regression on the other terms, so that the coefficients have one meaning.
        """
        if (full := self.full_model) is not None:
            projection = self.build_retained_projection()
            coef = full.coef if full.unshrunk_coef is None else full.unshrunk_coef
            return full.own_distribution._replace(coef=coef).transform(projection)
        return self.own_distribution

    def build_retained_projection(self) -> FloatArray:
        """Return the map from the coefficients of ``full_model`` to those of ``design``."""
        full = self.interval_model
        is_retained = np.isin(full.design.names, self.design.names)
        dropped_predictors = full.design.predictors - self.design.predictors
        is_related = ~find_columns_within(full.design, dropped_predictors)
        return full.build_projection(is_related & ~is_retained)[is_retained]

    @property
    def blocks(self) -> dict[Level, Equation]:
        """The equation of each linear predictor by its label, which is empty if there is one."""
        return {"": self}

    @property
    def first_block(self) -> Equation:
        """The first of ``blocks``: for competing events, the hazard of the model's own event."""
        return next(iter(self.blocks.values()))

    @property
    def baselines(self) -> tuple[Baseline, ...]:
        """The baseline of each linear predictor, or none."""
        return () if self.baseline is None else (self.baseline,)

    @property
    def event_baseline(self) -> Baseline | None:
        """The baseline of the event that is predicted."""
        return next((b for k, b in self.blocks.items() if k == self.outcome.event), self).baseline

    def with_baselines(self, baselines: Sequence[Baseline]) -> Self:
        """Return the equation with new ``baselines``."""
        return replace(self, baseline=baselines[0] if baselines else None)

    def select_cause(self, cause: object) -> Self:
        """Return the equation that predicts ``cause``; this one if it is None."""
        if cause is None:
            return self
        full_model = self.full_model and self.full_model.select_cause(cause)
        return replace(self, outcome=self.outcome.select_cause(cause), full_model=full_model)

    @property
    def own_distribution(self) -> LinearCoefficients:
        """``coef`` with its own uncertainty, regardless of any ``full_model``."""
        return LinearCoefficients(
            self.coef,
            self.covariance_root,
            self.draws,
            self.df,
            self.between_imputation,
            self.df_root,
        )

    def build_projection(self, is_replaced: BoolArray) -> FloatArray:
        """Return the map of coefficients that adds the regression of some columns on the others.

        The columns in the mask ``is_replaced`` then stand for their residuals.
        """
        projection = np.eye(len(is_replaced))
        if is_replaced.any():
            assert self.imputer is not None
            slopes, mean = self.imputer.regress_missing(is_replaced)[0], self.imputer.mean
            projection[np.ix_(~is_replaced, is_replaced)] = slopes.T
            if self.design.has_intercept and self.baseline is None:
                projection[0, is_replaced] = mean[is_replaced] - slopes @ mean[~is_replaced]
        return projection

    def compute_covariance(self) -> FloatArray:
        """Return the covariance of ``coef``; for overdispersed counts, the model-based one."""
        if self.draws is not None:
            return np.atleast_2d(np.cov(self.draws.T))
        root = self.coefficient_distribution.covariance_root
        if root is None:
            raise ClinpredError(
                t"This model has no covariance, so the uncertainty of its risks is unknown. Pass "
                t"{Option('covariance')} to from_coefficients, or use recalibrate(data, "
                t"{Option('method', 'refit')})."
            )
        root = root if self.model_based_root is None else self.model_based_root
        return root @ root.T

    def require_intervals(self) -> None:
        """Raise ClinpredError if the uncertainty of predictions is unknown."""
        if not self.has_intervals:
            self.compute_covariance()
            raise ClinpredError(
                t"The uncertainty of this model's baseline survival is unknown. Pass "
                t"{Option('baseline_se')} to from_coefficients, or recalibrate on data."
            )

    def compute_coefficients_at(self, horizon: float | None) -> LinearCoefficients:
        """Return the prediction's coefficients. A Cox model's intercept is its log baseline."""
        horizon, own_distribution = self.outcome.check_horizon(horizon), self.own_distribution
        if self.baseline is None or horizon is None:
            return own_distribution
        log_hazard, variance, means = self.baseline.evaluate_at(horizon)
        coef, root, draws = np.r_[log_hazard, self.coef[1:]], None, None
        result = own_distribution.map_roots(lambda root: np.vstack([-means @ root[1:], root[1:]]))
        if result.covariance_root is not None and variance is not None:
            root = np.c_[result.covariance_root, np.sqrt(variance) * np.eye(len(coef), 1)]
        if self.draws is not None and variance is not None:
            draws = self.draws.copy()
            draws[:, 0] += log_hazard - (draws[:, 1:] - coef[1:]) @ means
            draws[:, 0] += np.sqrt(variance) * generate_standard_normals(len(draws))
        return result._replace(coef=coef, covariance_root=root, draws=draws)

    def read_inputs(self, frame: pd.DataFrame) -> Inputs:
        """Return the validated predictors in ``frame``. Only an imputer permits missing values."""
        design = self.design
        inputs = design.read_inputs(frame) if self.imputer else design.read_complete_inputs(frame)
        return attach_dropped_columns(design, inputs, frame)

    def find_unfillable(self, inputs: Inputs) -> dict[str, BoolArray]:
        """Return, by column, the missing values that cannot be imputed: offsets and empty rows."""
        if self.imputer is None:
            return inputs.missing
        missing, predictors = inputs.missing, self.design.predictors
        unfillable = {}
        if predictors and predictors <= missing.keys():
            is_empty = reduce(np.logical_and, (missing[name] for name in predictors))
            unfillable = {
                name: is_empty for name in missing if name in predictors and is_empty.any()
            }
        offset_columns = self.design.parsed.offset_columns
        return unfillable | {
            name: is_missing for name, is_missing in missing.items() if name in offset_columns
        }

    def describe_imputation(self, inputs: Inputs) -> tuple[str, ...]:
        """Return a sentence that counts the imputed values in ``inputs``, if there are any."""
        if self.imputer is None:
            return ()
        is_usable = ~reduce(
            np.logical_or, self.find_unfillable(inputs).values(), np.zeros(len(inputs), bool)
        )
        if not (imputed_masks := select_outside(inputs.missing, is_usable)):
            return ()
        counts = ", ".join(
            f"{name}: {is_missing.sum():,}" for name, is_missing in imputed_masks.items()
        )
        return (f"Missing predictors were filled in by the model ({counts}).",)

    def predict_series(
        self, inputs: Inputs, horizon: float | Sequence[float] | None
    ) -> pd.Series | pd.DataFrame:
        """Return labelled predictions, with a column per horizon if ``horizon`` is a sequence."""
        horizons = np.array(horizon, object, ndmin=1).tolist()
        outputs = self.predict_outputs(inputs, horizons)
        values = outputs[:, 0]
        for note in self.describe_imputation(inputs):
            is_imputed = reduce(np.logical_or, inputs.missing.values()) & ~np.isnan(values)
            warn(
                f"{note} This concerns {describe_rows(inputs.index, is_imputed)}; predict_ci marks "
                "each such row as imputed."
            )
        result = pd.Series(values, inputs.index, name=self.outcome.prediction_name, copy=False)
        if np.array(horizon, object).ndim:
            result = pd.DataFrame(outputs, inputs.index, pd.Index(horizons, name="horizon"))
        result.attrs["extrapolated_count"] = count_extrapolated(
            self.design.find_out_of_range(inputs)
        )
        return result

    def iterate_design_chunks(self, inputs: Inputs) -> Iterator[DesignChunk]:
        """Yield the rows that can be predicted in order, with any missing columns at their mean."""
        for indices, chunk in self._split_usable_rows(inputs, len(self.coef)):
            if self.imputer is None or not chunk.missing:
                yield DesignChunk.from_complete(self.design, chunk)._replace(row_indices=indices)
                continue
            x, offset = np.empty((len(self.coef), len(chunk))), np.empty(len(chunk))
            for part in self.imputer.iterate_completions(self.design, chunk, self.coef):
                x[:, part.row_indices] = part.average_completions(part.x)
                offset[part.row_indices] = part.average_completions(part.offset + 0 * part.x[0])
            yield DesignChunk(indices, x, offset)

    def iterate_completions(self, inputs: Inputs, width: int = 0) -> Iterator[DesignChunk]:
        """Yield the completions of the rows that can be predicted, sized for ``width`` values."""
        for indices, chunk in self._split_usable_rows(inputs, max(len(self.coef), width)):
            yield from self._complete_chunk(indices, chunk)

    def iterate_interval_chunks(self, inputs: Inputs, width: int = 0) -> Iterator[DesignChunk]:
        """Yield ``iterate_completions`` for the columns of ``interval_model``."""
        if (full := self.full_model) is None:
            yield from self.iterate_completions(inputs, width)
            return
        dropped_values = read_dropped_values(full.design, inputs)
        for indices, chunk in self._split_usable_rows(inputs, max(len(full.coef), width)):
            values = chunk.values | {
                name: column[indices] for name, column in dropped_values.items()
            }
            yield from full._complete_chunk(indices, Inputs(values, chunk.index))

    @property
    def interval_model(self) -> Equation:
        """The equation that gives the intervals: ``full_model``, or else this one."""
        return self.full_model or self

    def _complete_chunk(self, indices: Array | slice, chunk: Inputs) -> Iterator[DesignChunk]:
        if self.imputer is None or not chunk.missing:
            yield DesignChunk.from_complete(self.design, chunk)._replace(row_indices=indices)
            return
        rows = np.arange(len(chunk)) + indices.start if isinstance(indices, slice) else indices
        for part in self._impute_chunk(self.imputer, chunk):
            yield part._replace(row_indices=rows[part.row_indices])

    def _impute_chunk(self, imputer: PredictorImputer, chunk: Inputs) -> Iterator[DesignChunk]:
        return imputer.iterate_completions(self.design, chunk, self.coef, self.covariance_root)

    @cached_property
    def _layout(self) -> CodedLayout | None:
        return CodedLayout.from_design(self.design)

    def _split_usable_rows(
        self, inputs: Inputs, width: int
    ) -> Iterator[tuple[Array | slice, Inputs]]:
        """Yield the indices and inputs of the predictable rows, in chunks of about 4 MB."""
        unfillable = self.find_unfillable(inputs)
        usable_rows = (
            np.flatnonzero(~reduce(np.logical_or, unfillable.values())) if unfillable else None
        )
        row_count = len(inputs) if usable_rows is None else len(usable_rows)
        chunk_size = max((1 << 19) // max(width, 16), 512)
        for start in range(0, row_count, chunk_size):
            row_range = slice(start, start + chunk_size)
            indices = row_range if usable_rows is None else usable_rows[row_range]
            yield (
                indices,
                inputs if usable_rows is None and row_count <= chunk_size else inputs[indices],
            )

    def _iterate_linear_predictors(
        self, coef: FloatArray, inputs: Inputs
    ) -> Iterator[tuple[DesignChunk, FloatArray]]:
        """Yield each chunk of completions, whose ``x`` may be empty, and its linear predictors."""
        if self.imputer is None and (layout := self._layout):
            for indices, chunk in self._split_usable_rows(inputs, len(layout.dense_design.names)):
                yield (
                    DesignChunk(indices, np.empty((0, 0)), 0.0),
                    layout.compute_linear_predictor(coef, chunk),
                )
        else:
            for design_chunk in self.iterate_completions(inputs):
                yield design_chunk, design_chunk.compute_linear_predictor(coef)

    def predict(self, inputs: Inputs, horizon: float | None) -> FloatArray:
        """Return the prediction for each row, NaN where none is possible."""
        return self.predict_outputs(inputs, [horizon])[:, 0]

    def predict_outputs(
        self, inputs: Inputs, horizons: Sequence[float | None] | None
    ) -> FloatArray:
        """Return predictions of shape (rows, outputs), with an output for each of ``horizons``."""
        horizons = check_distinct_horizons(horizons)
        outputs = np.full((len(horizons), len(inputs)), np.nan)
        for output, horizon in zip(outputs, horizons, strict=True):
            coef, outside_count = self.compute_coefficients_at(horizon).coef, 0
            for chunk, linear_predictor in self._iterate_linear_predictors(coef, inputs):
                output[chunk.row_indices] = self._predict_mean(chunk, linear_predictor)
                outside_count += self._count_outside_domain(chunk, linear_predictor)
            self._warn_outside_domain(outside_count)
        return outputs.T

    def _predict_mean(self, chunk: DesignChunk, linear_predictor: FloatArray) -> FloatArray:
        """Return each row's inverse link, averaged over the values of its missing predictors."""
        family, variance = self.outcome.family, chunk.imputation_variance
        if variance is None:
            mean = family.predict_outputs(linear_predictor[:, None])[:, 0]
        else:
            mean = compute_average_prediction(family.link, linear_predictor, variance)
        mean = np.where(np.isinf(mean), np.nan, mean) if family.link.is_bounded else mean
        return chunk.average_completions(mean)

    def _count_outside_domain(self, chunk: DesignChunk, linear_predictor: FloatArray) -> int:
        link = self.outcome.family.link
        if not link.is_bounded:
            return 0
        is_outside = np.clip(linear_predictor, *link.domain) != linear_predictor
        return int(np.count_nonzero(chunk.average_completions(is_outside * 1.0)))

    def _warn_outside_domain(self, row_count: int) -> None:
        if row_count:
            warn(
                f"In {row_count:,} row(s) the linear predictor is outside the domain of the "
                f"{self.outcome.family.link.name} link, so the model does not hold there. The "
                f"{self.outcome.prediction_name} is set to its nearest limit, or to NaN if that "
                "is infinite."
            )

    def compute_linear_predictor(self, inputs: Inputs) -> FloatArray:
        """Return the linear predictor of each row, without a Cox model's baseline."""
        result = np.full(len(inputs), np.nan)
        for chunk, linear_predictor in self._iterate_linear_predictors(self.coef, inputs):
            result[chunk.row_indices] = chunk.average_completions(linear_predictor)
        return result

    def predict_ci(self, inputs: Inputs, horizon: float | None, level: float) -> pd.DataFrame:
        """Return predictions with intervals that are computed on the scale of the link."""
        self.require_intervals()
        estimate, lower, upper, se = self._compute_intervals(inputs, horizon, level)
        outside = self.design.find_extrapolated_rows(inputs)
        result: dict[str, Any] = {"estimate": estimate, "lower": lower, "upper": upper}
        result["effective_n"] = self._compute_effective_n(estimate, se)
        result["extrapolated"] = (
            pd.array([None] * len(inputs), "boolean") if outside is None else outside
        )
        if self.imputer is not None:
            is_missing = reduce(np.logical_or, inputs.missing.values(), np.zeros(len(inputs), bool))
            result["imputed"] = is_missing & ~np.isnan(estimate)
        table = pd.DataFrame(result, index=inputs.index, copy=False)
        table.attrs["method"] = self.describe_interval_method()
        return table

    def describe_interval_method(self) -> str:
        """Return the name of the method that gives the intervals."""
        if self.draws is not None:
            return f"percentiles of {len(self.draws):,} bootstrap models"
        if self.full_model is not None:
            return self.full_model.history[0].description
        return "the covariance of the coefficients"

    @property
    def is_linear(self) -> bool:
        """Whether the linear predictor of ``linearise`` is exactly that of the prediction."""
        return self.full_model is None

    def linearise(
        self, inputs: Inputs, horizon: float | None
    ) -> tuple[LinearCoefficients, Iterator[DesignChunk]]:
        """Return the coefficients and chunks on whose linear predictor the intervals are based."""
        coefficients = self.interval_model.compute_coefficients_at(horizon)
        width = 0 if coefficients.draws is None else len(coefficients.draws)
        return coefficients, self.iterate_interval_chunks(inputs, width)

    def _compute_intervals(self, inputs: Inputs, horizon: float | None, level: float) -> FloatArray:
        """Return the estimate, limits that contain it, and the link-scale SE, as (4, rows)."""
        statistics, outside_count = np.full((4, len(inputs)), np.nan), 0
        if not self.is_linear:
            statistics[0] = self.predict(inputs, horizon)
        (coefficients, chunks), link = self.linearise(inputs, horizon), self.outcome.family.link
        for chunk in chunks:
            linear_predictor, rows = (
                chunk.compute_linear_predictor(coefficients.coef),
                chunk.row_indices,
            )
            if self.is_linear:
                statistics[0, rows] = self._predict_mean(chunk, linear_predictor)
                outside_count += self._count_outside_domain(chunk, linear_predictor)
            below, above, se = coefficients.compute_half_widths(
                chunk.x, level, chunk.imputation_variance
            )
            limits = chunk.enclose_completions(
                linear_predictor - below, linear_predictor + above, level
            )
            lower, upper = map(link.inverse, limits if link.is_increasing else limits[::-1])
            statistics[1, rows] = np.minimum(lower, statistics[0, rows])
            statistics[2, rows] = np.maximum(upper, statistics[0, rows])
            statistics[3, rows] = chunk.compute_total_sd(linear_predictor, se)
        self._warn_outside_domain(outside_count)
        return statistics

    def _compute_effective_n(self, estimate: FloatArray, se: FloatArray) -> FloatArray:
        """Return an outcome's variance over the prediction's (Thomassen et al. 2024)."""
        derivative = self.outcome.family.link.mean_derivative(estimate)
        outcome_variance = self.outcome.family.compute_variance(estimate)
        if self.is_risk_ratio:
            outcome_variance = estimate * np.maximum(1 - estimate, 0)
        if self.outcome.family.has_scale or self.is_overdispersed:
            outcome_variance = outcome_variance * (np.nan if self.scale is None else self.scale)
        with np.errstate(all="ignore"):
            return outcome_variance / (derivative * se) ** 2

    def predict_rows(self, frame: pd.DataFrame, horizon: float | None) -> RowPredictions:
        """Return the predictions for ``frame``, with masks of missing and extrapolated values."""
        inputs = self.read_inputs(frame)
        values, unfillable = self.predict(inputs, horizon), self.find_unfillable(inputs)
        if self.outcome.family.link.is_bounded:
            is_undefined = np.isnan(values) & ~np.any([*unfillable.values()], 0)
            unfillable = unfillable | {"prediction": is_undefined}
        notes, outside = self.describe_imputation(inputs), self.design.find_out_of_range(inputs)
        return RowPredictions(
            values, unfillable, partial(self.detect_origin, inputs), notes, outside
        )

    def detect_origin(
        self, inputs: Inputs, rows: IntArray, y: FloatArray, weights: FloatArray
    ) -> Origin:
        """Return the origin of the last step whose signature matches ``rows``, or "external"."""
        for step in reversed(self.history):
            if step.signature[:1] == (len(rows),):
                selected = inputs[to_row_indexer(rows, len(inputs))]
                signatures = (
                    compute_signature(selected, y, candidate)
                    for candidate in (np.ones(len(y)), weights)
                )
                if any(
                    np.allclose(candidate, step.signature, rtol=1e-10, atol=0)
                    for candidate in signatures
                ):
                    return step.origin
        return "external"


def check_distinct_horizons(horizons: Sequence[float | None] | None) -> Sequence[float | None]:
    """Return ``horizons``, or [None]. Raise ClinpredError if they are absent or repeated."""
    horizons = [None] if horizons is None else horizons
    if not len(horizons) or len(set(map(repr, horizons))) < len(horizons):
        raise ClinpredError(t"{Option('horizon', horizons)} must list one or more distinct times.")
    return horizons


def compute_signature(inputs: Inputs, y: FloatArray, weights: FloatArray) -> tuple[float, ...]:
    """Return the row count and a checksum of ``inputs`` and ``y``, invariant to row order."""

    def compute_sums(y: FloatArray, weights: FloatArray, *columns: FloatArray) -> FloatArray:
        total = np.ones(len(y))
        for index, values in enumerate(columns):
            magnitudes = values + 1.0 if is_categorical[index] else np.abs(values, dtype=float)
            magnitudes *= math.log(index + 2.3)  # unrelated factors, so that counts cannot cancel
            total += np.fmax(magnitudes, 0, out=magnitudes) if inputs.missing else magnitudes
        return dot(np.array([total, np.abs(y)]), weights * total)

    is_categorical = [isinstance(v, CategoricalArray) for v in inputs.values.values()]
    columns = (v.codes if isinstance(v, CategoricalArray) else v for v in inputs.values.values())
    return float(len(y)), compute_checksum(sum_chunks(compute_sums, y, weights, *columns).tolist())


def generate_standard_normals(count: int) -> FloatArray:
    """Return low-discrepancy normal deviates in a fixed order, identical in every version."""
    return special.ndtri((0.5 + np.arange(count) * 0.7548776662466927) % 1 * 0.998 + 0.001)


def generate_imputation_normals(count: int) -> FloatArray:
    """Return the deviates of an imputed value across draws, independent of the baseline's."""
    return np.random.default_rng(0).permutation(generate_standard_normals(count))
