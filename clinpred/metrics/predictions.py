"""Validated outcomes, predictions and weights: the input of every metric and curve."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.families.outcome import Outcome
from clinpred.formula.extrapolation import (
    count_extrapolated,
    describe_extrapolation,
    select_outside,
)
from clinpred.frames import columns
from clinpred.frames.columns import CategoricalArray, describe_invalid_values, is_missing
from clinpred.frames.rows import RowFlow, Weighting, select_complete_rows, to_row_indexer
from clinpred.messages import Message, Option
from clinpred.metrics.censoring_model import CensoringModel
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray, divide_or_nan, dot
from clinpred.numerics.censoring import COMPETING, EVENT, Followup
from clinpred.numerics.chunking import map_chunks
from clinpred.numerics.cox_censoring import CoxFollowup
from clinpred.numerics.inference.intervals import (
    compute_critical_value,
    compute_normal_quantile,
    compute_satterthwaite_df,
)
from clinpred.numerics.links import LOGIT, Link
from clinpred.numerics.tolerance import TIME_TOLERANCE, TOLERANCE, is_above, is_below
from clinpred.result import format_count, format_horizon
from clinpred.variance.estimators import VarianceEstimator, select_variance_estimator
from clinpred.variance.imputed import ImputedVariance

MIN_FOLLOWED = 10
"""With fewer patients still followed at the horizon, results have a caution."""

_MAX_LEVERAGE = 0.75

Origin = Literal["apparent", "external", "recalibrated", "held out"]
"""``apparent``: the model was fitted on these rows. ``recalibrated``: it was updated on them."""

APPARENT_ORIGINS = ("apparent", "recalibrated")
"""The origins whose figures are apparent."""


class CacheMixin:
    """Memoises functions of an immutable object, for as long as the object exists."""

    @cached_property
    def _cache(self) -> dict[object, Any]:
        return {}

    def get_cached[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Return ``function(self, *arguments)``, which is computed once."""
        if (key := (function, *arguments)) not in self._cache:
            self._cache[key] = function(self, *arguments)
        return self._cache[key]


@dataclass(frozen=True, eq=False)
class Predictions(CacheMixin):
    """Complete rows only. ``rows`` holds their indices in the data that they came from.

    ``y`` is 0 or 1, a count or a measurement; for a time to event it is the status, before any cut
    at the horizon. ``risk`` is the prediction on the scale of the outcome. Sampling weights have a
    mean of 1. Imputed or repeated predictions stack ``copy_count`` copies of each patient, who
    share the patient's weight; with ``is_imputed``, variances include that between copies.
    ``outside`` marks, by predictor, the rows beyond its development
    range.

    An *influence* is the derivative of a statistic by each row's weight.
    """

    outcome: Outcome
    y: FloatArray
    risk: FloatArray
    weights: FloatArray
    weighting: Weighting
    rows: IntArray
    flow: RowFlow
    time: FloatArray | None = None
    horizon: float | None = None
    origin: Origin = "external"
    groups: dict[str, CategoricalArray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    copy_count: int = 1
    is_imputed: bool = False
    outside: dict[str, BoolArray] = field(default_factory=dict)
    censoring_model: CensoringModel = field(default_factory=CensoringModel)

    def __post_init__(self) -> None:
        if len(self.outcome.causes) > COMPETING:  # metrics do not tell competing causes apart
            object.__setattr__(self, "y", np.minimum(self.y, COMPETING))

    def select_rows(self, rows: Array) -> Predictions:
        """Return the predictions of ``rows``, which holds indices or a mask.

        They have their own censoring model. If they are all of one cluster, they are taken as
        independent, so that intervals apply to that cluster.
        """
        selected_rows, weighting = self.rows[rows], self.weighting
        if (clusters := weighting.get_clusters(selected_rows)) is not None and not clusters.any():
            weighting = Weighting(weighting.column, weighting.kind)
        is_subgroup = len(selected_rows) < len(self.rows)
        return replace(
            self,
            weighting=weighting,
            censoring_model=self.censoring_model.select_rows(
                rows, self.followup if is_subgroup else None
            ),
            y=self.y[rows],
            risk=self.risk[rows],
            weights=self.weighting.scale_weights(self.weights[rows])
            / (self.copy_count if self.weighting.is_sampling else 1),
            rows=selected_rows,
            is_imputed=False,
            flow=RowFlow(len(selected_rows), len(selected_rows)),
            time=None if self.time is None else self.time[rows],
            groups={name: labels[rows] for name, labels in self.groups.items()},
            outside=select_outside(self.outside, rows),
        )

    def with_censoring_model(self, option: str | None, frame: pd.DataFrame) -> Predictions:
        """Return these predictions under the ``censoring_model`` argument of a public function.

        ``frame`` is the table that ``rows`` indexes.
        """
        model = CensoringModel.from_option(option, self.outcome)
        return replace(self, censoring_model=model.read_covariates(frame, self.rows, self.weights))

    @property
    def extrapolated_count(self) -> int:
        """The number of rows with a predictor outside the development range."""
        return count_extrapolated(select_outside(self.outside, self._index_input_rows()))

    def describe_extrapolated_rows(self) -> tuple[str, ...]:
        """Return a sentence that counts the extrapolated rows, if there are any."""
        indices = self._index_input_rows()
        return describe_extrapolation(select_outside(self.outside, indices), len(self.y[indices]))

    def _index_input_rows(self) -> IntArray | slice:
        """Return an index of the first copy, in which a row of ``cbind`` counts once."""
        if self.outcome.is_grouped:
            return np.unique(self.rows, return_index=True)[1]
        return slice(len(self.y) // self.copy_count)

    @cached_property
    def total_weight(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

    @property
    def n(self) -> int:
        """Patients: rows, or the sum of frequency weights."""
        return round(self.total_weight)

    @cached_property
    def events(self) -> int | None:
        """Observed events, by the horizon if there is one. None for a continuous outcome."""
        return None if self.outcome.is_continuous else self.sum_over_patients(self.response)

    @cached_property
    def non_events(self) -> int:
        """Patients known not to have had the event, which excludes those censored early."""
        if self.followup is None:
            return self.n - (self.events or 0)
        return self.sum_over_patients((self.response == 0) & ~self.followup.is_censored_early)

    def sum_over_patients(self, values: FloatArray | BoolArray) -> int:
        """Return the rounded sum of ``values`` with frequency weights but no sampling weights."""
        if self.weighting.is_sampling:
            return round(float(values.sum()) / self.copy_count)
        return round(float(dot(values, self.weights)))

    @property
    def is_apparent(self) -> bool:
        """Whether the model was fitted or updated on these patients."""
        return self.origin in APPARENT_ORIGINS

    @property
    def is_estimated(self) -> bool:
        """Whether counts of events are estimates, because of censoring or sampling weights."""
        return self.outcome.is_timed or self.weighting.is_sampling

    @property
    def origin_suffix(self) -> str:
        """The origin in brackets, to follow a title; nothing for new patients."""
        return "" if self.origin == "external" else f" ({self.origin})"

    @cached_property
    def followup(self) -> Followup | None:
        """Follow-up cut at the horizon, with the fitted censoring model, for a time to event."""
        if self.time is None or self.horizon is None:
            return None
        return self.censoring_model.build_followup(
            self.time, self.y, self.horizon, self.risk, self.weights
        )

    @cached_property
    def response(self) -> FloatArray:
        """``y``; for a time to event, 1 where the event was observed by the horizon."""
        return self.y if self.followup is None else (self.followup.status == EVENT).astype(float)

    @cached_property
    def censoring_weights(self) -> FloatArray:
        """Censoring weights: 1 throughout unless this is a time to event."""
        if self.followup is None:
            return np.ones(len(self.y))
        return self.followup.compute_censoring_weights(self.weights)

    @cached_property
    def combined_weights(self) -> FloatArray:
        """The product of ``weights`` and ``censoring_weights``."""
        return self.weights if self.followup is None else self.weights * self.censoring_weights

    @cached_property
    def linear_predictor(self) -> FloatArray:
        """The predictions on the scale of the link."""
        return map_chunks(self.outcome.target.link.forward, self.risk)

    @property
    def needs_weighted_calibration(self) -> bool:
        """Whether calibration is a regression with censoring weights, and not a Cox model.

        A Cox model on the prediction allows for no competing event, and for no censoring that
        depends on anything but the prediction.
        """
        return self.outcome.has_competing_events or self.censoring_model.covariates is not None

    @property
    def calibration_link(self) -> Link:
        """The target's link; the logit where censoring weights replace a Cox model."""
        if self.outcome.is_timed and (self.needs_weighted_calibration or not self.events):
            return LOGIT
        return self.outcome.target.link

    @cached_property
    def variance_estimator(self) -> VarianceEstimator:
        """The estimator for this design. Only a binomial or Cox likelihood is taken as true."""
        robust = self.needs_weighted_calibration or not self.outcome.is_risk
        estimator = select_variance_estimator(
            self.weights, self.weighting, self.rows, robust=robust, copy_count=self.copy_count
        )
        if self.is_imputed:
            return ImputedVariance(self.weights, estimator, self.copy_count)
        return estimator

    @property
    def has_design_effect(self) -> bool:
        """Whether clusters, strata or imputation change the variance of independent rows."""
        return self.weighting.has_units or self.is_imputed

    @property
    def variance_weights(self) -> FloatArray:
        """The multiplier of each row's squared influence, if the rows were independent."""
        return self.variance_estimator.independent.variance_weights

    @property
    def bessel_factor(self) -> float:
        """The square root of n / (n - 1); 1 for clusters or strata, whose variance includes it."""
        if self.weighting.has_units:
            return 1.0
        return (self.total_weight / (self.n - 1 or np.nan)) ** 0.5

    def compute_variance(self, influence: FloatArray) -> FloatArray:
        """Return the variance of each statistic, from its (..., row) ``influence``."""
        return self.variance_estimator.compute_variance(influence)

    def compute_design_df(self, influence: FloatArray) -> FloatArray:
        """Return its degrees of freedom, which are infinite without clusters or strata."""
        return self.variance_estimator.compute_degrees_of_freedom(influence)

    @property
    def has_skewed_weights(self) -> bool:
        """Whether a few censoring weights can dominate a variance, which intervals allow for."""
        return isinstance(self.followup, CoxFollowup) and not self.censoring_model.is_unmodified

    def compute_leverage_factors(self, classes: BoolArray | None = None) -> FloatArray | float:
        """Return the factors that convert influences to a jackknife's; 1 without skewed weights.

        A patient's leverage is their fraction of the weight of all rows, or of their class.
        """
        if not self.has_skewed_weights:
            return 1.0
        totals: FloatArray | float = self.total_weight
        if classes is not None:
            total = dot(self.combined_weights, classes)
            totals = np.maximum(np.where(classes, total, totals - total), 1e-300)
        weights = self.censoring_weights * self.variance_weights / self.weights
        return 1 / (1 - np.minimum(weights / totals, _MAX_LEVERAGE))

    def compute_interval_df(self, influence: FloatArray) -> FloatArray:
        """Return the degrees of freedom of Wald intervals, from (..., row) ``influence``."""
        if not self.has_skewed_weights:
            return self.compute_design_df(influence)
        return np.apply_along_axis(self.compute_degrees_of_freedom, -1, influence)

    def compute_degrees_of_freedom(self, influence: FloatArray) -> float:
        """Return the design's degrees of freedom, or Satterthwaite's if those are fewer."""
        df = compute_satterthwaite_df(influence**2, self.weights, self.variance_weights)
        return float(np.fmin(df, self.compute_design_df(influence)))

    def compute_student_factor(self, level: float, members: Array | None = None) -> FloatArray:
        """Return t / z, on the degrees of freedom of a mean of all rows or of ``members``."""
        if not self.weighting.has_units:
            return np.ones(())
        df = self.compute_design_df(np.ones(len(self.y)) if members is None else members)
        return np.asarray(compute_critical_value(level, df) / compute_normal_quantile(level))

    def compute_variance_inflation(
        self, influence: FloatArray, level: float, members: Array | None = None
    ) -> FloatArray:
        """Return the factor by which clusters and strata reduce the size behind an interval.

        It is the design effect times (t / z) squared, as in Korn and Graubard (1998). With the
        small-sample correction, the design effect is at least 1.
        """
        if not self.has_design_effect:
            return np.ones(influence.shape[:-1])
        effect = np.nan_to_num(self.variance_estimator.compute_design_effect(influence), nan=1)
        effect = np.maximum(effect, 1 if self.weighting.small_sample else 1e-12)
        factor = self.compute_student_factor(level, members)
        if self.is_imputed:
            t = compute_critical_value(level, self.compute_design_df(influence))
            factor = np.fmax(factor, t / compute_normal_quantile(level))
        return effect * factor**2

    def inflate_variance_weights(self, influence: FloatArray, level: float) -> FloatArray:
        """Return ``variance_weights`` times the inflation of each statistic, as (..., row)."""
        if not self.has_design_effect:
            return self.variance_weights
        return self.variance_weights * self.compute_variance_inflation(influence, level)[..., None]

    def compute_effective_size(self, members: BoolArray) -> float:
        """Return Kish's effective number of ``members`` with a known outcome, or of their clusters.

        It serves for a proportion of 0 or 1, from which no design effect can be estimated.
        """
        weights = self.censoring_weights * members
        squares = self.variance_estimator.independent.compute_variance(weights)
        if (clusters := self.weighting.get_clusters(self.rows)) is not None:
            squares = np.square(np.bincount(clusters, self.weights * weights)).sum()
        return float(divide_or_nan(dot(self.weights, weights) ** 2, squares))

    def compute_influence(self, gradient: FloatArray) -> FloatArray:
        """Return a statistic's influence from its ``gradient`` by ``combined_weights``."""
        if self.followup is None:
            return gradient
        direct = gradient * self.censoring_weights
        return direct + self.followup.compute_censoring_influence(self.weights, direct)

    def compute_mean(self, values: FloatArray) -> tuple[float, FloatArray]:
        """Return the mean of a function of ``response``, under censoring, and its influence."""
        mean = float(dot(self.combined_weights, values)) / self.total_weight
        return mean, (self.compute_influence(values) - mean) / self.total_weight

    def estimate_observed(self, members: BoolArray | None = None) -> tuple[float, FloatArray]:
        """Return the mean outcome of all rows or of a mask, and its influence over all rows.

        For a time to event, those rows have their own baseline hazard of censoring.
        """
        if members is None:
            return self.compute_mean(self.response)
        weights = self.weights * members
        if not (total := weights.sum()):
            return np.nan, np.zeros(len(weights))
        outcomes, indirect = self.y, 0.0
        if (followup := self.followup) is not None:
            outcomes, gradient = followup.linearise_risk(weights)
            indirect = gradient @ followup.coefficient_influence
        mean = float(weights @ outcomes / total)
        return mean, (members * (outcomes - mean) + indirect) / total

    def describe(self) -> str:
        """Return the counts of patients and events and any horizon, for a title."""
        events = "" if self.events is None else f", {format_count(self.events, 'event')}"
        return f"{self.n:,} patients{events}{format_horizon(self.horizon)}"

    def describe_sparse_followup(self) -> tuple[str, ...]:
        """Return a caution if fewer than ``MIN_FOLLOWED`` patients are followed to the horizon."""
        if (followup := self.followup) is None:
            return ()
        count = self.sum_over_patients(np.isinf(followup.times)[followup.time_index])
        # The count comes first: a suppressed validation omits remarks that start with a digit.
        note = (
            f"{count} of the patients {'is' if count == 1 else 'are'} still followed at the "
            "horizon. That is too few for a reliable AUC, and other intervals may be too narrow. "
            "Choose an earlier horizon."
        )
        return (note,) if count < MIN_FOLLOWED else ()

    def describe_rows(self) -> tuple[str, ...]:
        """Return the notes on excluded rows, the outcome's coding, censoring and the design."""
        notes = [self.flow.describe()] if self.flow.excluded else []
        notes += self.notes + self.describe_extrapolated_rows()
        outcome = self.outcome
        if outcome.is_risk and (
            outcome.event != 1 or outcome.has_competing_events or outcome.censored_levels
        ):
            notes.append(f"Outcome: {self.outcome.describe()}.")
        if self.followup is not None and self.followup.is_censored_early.any():
            notes.append(self.censoring_model.describe(self.followup))
        if design := self.weighting.describe():
            notes.append(design)
        return tuple(notes)


class PatientCountsMixin:
    """The counts of patients and events, for a result that has ``predictions``."""

    predictions: Predictions

    @property
    def n(self) -> int:
        """Patients used."""
        return self.predictions.n

    @property
    def events(self) -> int | None:
        """Their events, by the horizon if there is one."""
        return self.predictions.events

    @property
    def extrapolated_count(self) -> int:
        """The number of rows with a predictor outside the development range."""
        return self.predictions.extrapolated_count


@dataclass(frozen=True)
class RowPredictions:
    """A prediction for every row of a frame, NaN where ``missing`` says what the row lacks.

    ``origin`` may be a function of the rows used, their outcomes and weights, with which a model
    recognises its own development data.
    """

    values: FloatArray
    missing: Mapping[str, BoolArray]
    origin: Origin | Callable[[IntArray, FloatArray, FloatArray], Origin] = "external"
    notes: tuple[str, ...] = ()
    outside: Mapping[str, BoolArray] = field(default_factory=dict)

    def resolve_origin(self, rows: IntArray, y: FloatArray, weights: FloatArray) -> Origin:
        """Return the origin of the predictions for these rows."""
        return self.origin(rows, y, weights) if callable(self.origin) else self.origin


class Predictor(Protocol):
    """Anything that predicts for the rows of a frame: an equation, or a column of risks."""

    def predict_rows(self, frame: pd.DataFrame, horizon: float | None) -> RowPredictions:
        """Return the predictions."""
        ...


@dataclass(frozen=True)
class RiskColumn:
    """A column that holds the predictions of any model, or the result of a yes/no test."""

    name: str
    outcome: Outcome

    def predict_rows(self, frame: pd.DataFrame, horizon: float | None) -> RowPredictions:
        """Return a copy of the checked column, with rounding error beyond its bounds removed."""
        values = columns.read_column(frame, self.name)
        if (
            isinstance(values, CategoricalArray)
            and self.outcome.is_risk
            and _is_test_result(values)
        ):
            values = values.map_levels(
                _TEST_RESULTS.get(columns.normalise_text(str(v)), np.nan) for v in values.levels
            )
        else:
            values = columns.to_numbers(values, self.name)
        maximum = 1 if self.outcome.is_risk else columns.MAX_MAGNITUDE
        if self.outcome.is_continuous:
            values = columns.check_magnitude(values, self.name, frame.index).copy()
        elif (is_invalid := (values < -TOLERANCE) | (values > maximum + TOLERANCE)).any():
            columns.check_magnitude(values, self.name, frame.index)
            raise DataError(self._describe_out_of_range(values, is_invalid, frame.index))
        else:
            values = values.clip(0, maximum)
        return RowPredictions(values, {self.name: np.isnan(values)})

    def _describe_out_of_range(
        self, values: FloatArray, is_invalid: BoolArray, index: pd.Index
    ) -> str:
        description = (
            f"Column {self.name!r} is {describe_invalid_values(values, index, is_invalid)}"
        )
        if not self.outcome.is_risk:
            return f"{description}, but an expected count cannot be negative. Correct the value."
        if np.nanmin(values) >= 0 and np.nanmax(values) <= 100:
            return Message(
                t"{description}, but a risk lies from 0 to 1. If these are percentages, divide by "
                t"100. If they are expected counts, pass {Option('family', 'poisson')}."
            )
        return f"{description}, but a risk lies from 0 to 1. Convert a score or log odds first."


_TEST_RESULTS = {"yes": 1, "true": 1, "positive": 1, "no": 0, "false": 0, "negative": 0}


def _is_test_result(labels: CategoricalArray) -> bool:
    return all(
        columns.normalise_text(str(level)) in _TEST_RESULTS
        for level in labels.get_observed_levels()
    )


def build_predictions(
    frame: pd.DataFrame,
    outcome: Outcome,
    predictors: Sequence[Predictor],
    *,
    horizon: float | None,
    weighting: Weighting,
    groups: Sequence[str] = (),
    censoring_model: str | None = None,
) -> list[Predictions]:
    """Return the predictions of each predictor, on the rows that are complete for all of them.

    They share one censoring model.
    """
    horizon, weighting = outcome.check_horizon(horizon), weighting.read_units(frame)
    censoring = CensoringModel.from_option(censoring_model, outcome)
    labels = {name: columns.read_groups(frame, name) for name in groups}
    raw = outcome.read_columns(frame, labels)
    weights, missing = weighting.read_weights(frame)
    missing = {name: is_missing(values) for name, values in (raw | labels).items()} | missing
    missing |= censoring.find_missing(frame)
    row_predictions = [
        _predict_used_rows(predictor, frame, horizon, missing) for predictor in predictors
    ]
    for prediction in row_predictions:
        missing |= prediction.missing
    rows, flow = select_complete_rows(missing, len(frame))
    outcome, y, time, weights, weighting, rows = outcome.encode_rows(
        raw, frame.index, rows, weights, weighting
    )
    weighting.check_units(rows)
    indexer = to_row_indexer(rows, len(frame))
    if time is not None and horizon is not None:
        check_followup(time, y, horizon)
        censoring = censoring.read_covariates(frame, rows, weights).share_between(
            [prediction.values[indexer] for prediction in row_predictions], weights
        )
    # These can be views of the frame, and results compute from them lazily.
    y = np.require(y, requirements="O")
    time = None if time is None else np.require(time, requirements="O")
    labels = {name: values[indexer] for name, values in labels.items()}
    return [
        Predictions(
            outcome, y, prediction.values[indexer], weights, weighting, rows, flow, time, horizon,
            prediction.resolve_origin(rows, y, weights), labels, prediction.notes,
            outside=select_outside(prediction.outside, indexer), censoring_model=censoring,
        )
        for prediction in row_predictions
    ]  # fmt: skip


def _predict_used_rows(
    predictor: Predictor,
    frame: pd.DataFrame,
    horizon: float | None,
    missing: Mapping[str, BoolArray],
) -> RowPredictions:
    """Return the predictions, ignoring invalid predictors in rows that ``missing`` excludes."""
    try:
        return predictor.predict_rows(frame, horizon)
    except DataError:
        is_unused = np.logical_or.reduce(list(missing.values()))
        if is_unused.all() or not is_unused.any():
            raise
    # Excluded rows are replaced by the first usable one, so that row indices are unchanged.
    indices = np.where(is_unused, is_unused.argmin(), np.arange(len(frame)))
    prediction = predictor.predict_rows(frame.iloc[indices], horizon)
    return replace(
        prediction,
        missing={name: is_absent & ~is_unused for name, is_absent in prediction.missing.items()},
    )


def check_followup(time: FloatArray, status: FloatArray, horizon: float) -> None:
    """Raise DataError if ``horizon`` is before the first event or after the last follow-up."""
    events = time[status == EVENT]
    first, last = events.min() if len(events) else time.min(), time.max()
    if is_below(horizon, first, TIME_TOLERANCE) or is_above(horizon, last, TIME_TOLERANCE):
        raise DataError(
            t"{Option('horizon', horizon)} is outside these data, which run from the first event "
            t"at {first:g} to the last follow-up at {last:g}. Choose a horizon in that range, in "
            t"the units of the time column."
        )
