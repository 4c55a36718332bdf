"""The likelihood of each patient's outcome, by which candidate imputations are weighted."""

from abc import ABC, abstractmethod

import numpy as np

from clinpred.families.base import Family
from clinpred.families.registry import build_working_count_family, resolve_family
from clinpred.fitting.imputation.outcome_columns import OutcomeColumns
from clinpred.fitting.imputation.posterior_draws import CoefficientSampler, RandomIntercept
from clinpred.fitting.model_frame import ModelFrame
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.censoring import CENSORED, EVENT

MIN_EVENTS_PER_COLUMN = 5
"""Censoring gets a hazard model from this many censored patients for each column."""
type Rows = IntArray | slice


class OutcomeModel(ABC):
    """A regression of ``y`` on ``columns``.

    Attributes
    ----------
    coef
        The latest draw, for the columns before whitening.
    linear_predictor
        Its value in each row, which the caller keeps up to date with the imputations.
    unit
        The typical size of an effect on the scale of the link.
    design_effects
        The divisor of each row's log-likelihood. With clusters, a model that ``is_marginal``
        estimates it; any other has a random intercept instead, unless its link is bounded.
    """

    def __init__(
        self,
        family: Family,
        y: FloatArray,
        model_frame: ModelFrame,
        columns: OutcomeColumns,
        weights: FloatArray,
        rng: np.random.Generator,
        is_marginal: bool,
    ) -> None:
        self.family, self.y, self.columns, self.weights, self.rng = family, y, columns, weights, rng
        self.time = model_frame.time
        self._set_design_effects(np.ones(len(y)))
        self.max_mean = 1e12 * float(np.abs(y).max())
        self.offset = np.zeros(len(y)) if columns.offset is None else columns.offset
        if family.has_intercept:
            self.offset = self.offset + family.solve_intercept(self.offset[None], y, weights[None])
        self.unit = self._initialise_parameters()
        scales = np.r_[np.full(int(family.has_intercept), 10.0), columns.scales]
        self.sampler = CoefficientSampler(scales, 1, len(y), rng)
        self.effects, self.random_intercept = np.zeros(len(y)), None
        self.clusters, self.is_marginal = model_frame.clusters, is_marginal
        if self.clusters is not None and not is_marginal and not family.link.is_bounded:
            self.random_intercept = RandomIntercept(self.clusters, self.unit, rng)

    def draw_parameters(self) -> None:
        """Draw the parameters from their posterior, given the completed columns."""
        intercept_count = int(self.family.has_intercept)
        x = self.columns.whiten_columns(self.unit, intercept_count)
        offset = self.offset + self.effects
        weights = (self._get_working_weights() / self.design_effects)[None]
        order = self.response.row_order
        sorted_x, sorted_weights, sorted_offset = (
            array if order is None else array.take(order, -1) for array in (x, weights, offset)
        )
        likelihood = self.family.build_likelihood(
            sorted_x, self.response, sorted_weights, sorted_offset
        )
        coef = self.sampler.draw_coefficients(likelihood)[0]
        self.coef = self.columns.transform @ coef[intercept_count:] * self.unit
        self.linear_predictor = coef @ x + offset
        self._draw_other_parameters(self.sampler.mode[0] @ x + offset)
        if self.random_intercept is not None:
            self.linear_predictor -= self.effects
            self.effects = self.random_intercept.draw_exact_effects(
                lambda effects: (
                    self.weights
                    * self.compute_log_likelihood(self.linear_predictor + effects, slice(None))
                )
            )
            self.linear_predictor += self.effects
        elif self.is_marginal:
            self._set_design_effects(self._estimate_design_effects())

    def _set_design_effects(self, design_effects: FloatArray) -> None:
        # Efron's method needs a whole number of tied events in each row, whatever its weight.
        weights = np.where(self.weights > 0, self.weights, 1)
        unit_weights = weights / np.maximum(np.rint(weights), 1) / design_effects
        self.response = self.family.encode_response(self.y, self.time, unit_weights)
        self.design_effects = design_effects

    def _estimate_design_effects(self) -> FloatArray:
        """Return 1 + (cluster size - 1) * the correlation of scores within clusters (Kish 1965)."""
        assert self.clusters is not None
        steps, roots = 1e-3 * self.unit * np.array([[-1], [1]]), np.sqrt(self.weights)
        below, above = self.weigh_candidates(self.linear_predictor + steps, slice(None))
        is_valid = np.isfinite(below) & np.isfinite(above)
        scores = roots * np.subtract(above, below, out=np.zeros(len(roots)), where=is_valid)
        covariance, pair_weight = (
            (np.bincount(self.clusters, values) ** 2).sum() / (values @ values + 1e-300) - 1
            for values in (scores, roots)
        )
        correlation = np.clip(covariance / max(pair_weight, 1e-9), 0, 1)
        sizes = np.bincount(self.clusters, self.weights > 0)[self.clusters]
        return 1 + np.maximum(sizes - 1, 0) * correlation

    def weigh_candidates(self, linear_predictor: FloatArray, rows: Rows) -> FloatArray:
        """Return ``compute_log_likelihood``, which is minus infinity outside the link's domain."""
        if not self.family.link.is_bounded:
            return self.compute_log_likelihood(linear_predictor, rows)
        lower, upper = self.family.link.domain
        with np.errstate(all="ignore"):
            values = self.compute_log_likelihood(linear_predictor, rows)
        is_inside = (linear_predictor > lower) & (linear_predictor < upper) & np.isfinite(values)
        return np.where(is_inside, values, -np.inf)

    def _compute_mean(self, linear_predictor: FloatArray) -> FloatArray:
        """Return the mean, kept inside the range in which the likelihood is finite."""
        lower, upper = self.family.mean_range
        with np.errstate(divide="ignore"):
            mean = self.family.link.inverse(linear_predictor)
        return np.clip(mean, lower + 1e-30, min(upper - 1e-15, self.max_mean))

    def _estimate_unit(self, variance_factor: float = 1) -> float:
        """Return the SD of an outcome on the scale of the link, at the mean outcome."""
        mean = np.array([np.average(self.y, weights=self.weights)])
        return float(variance_factor / self.family.compute_working_terms(mean, mean)[1][0]) ** 0.5

    def _get_working_weights(self) -> FloatArray:
        """Return the weights under which the family's likelihood has the outcome's variance."""
        return self.weights

    def _draw_other_parameters(self, fitted: FloatArray) -> None:
        """Update any dispersion or baseline. ``fitted`` is the linear predictor at the mode."""
        return

    @abstractmethod
    def _initialise_parameters(self) -> float:
        """Set the starting values of any dispersion or baseline, and return ``unit``."""

    @abstractmethod
    def compute_log_likelihood(self, linear_predictor: FloatArray, rows: Rows) -> FloatArray:
        """Return the log-likelihood of ``rows`` at ``linear_predictor`` (candidates, rows)."""


class _BinaryModel(OutcomeModel):
    def _initialise_parameters(self) -> float:
        mean = np.array([np.average(self.y, weights=self.weights)])
        return float(np.abs(mean * (1 - mean) / self.family.link.mean_derivative(mean))[0])

    def compute_log_likelihood(self, linear_predictor: FloatArray, rows: Rows) -> FloatArray:
        # A risk ratio's working model can predict a risk above 1.
        risk = np.minimum(self._compute_mean(linear_predictor), 1 - 1e-15)
        return np.log(np.where(self.y[rows] == 1, risk, 1 - risk))


class _CountModel(OutcomeModel):
    """Negative binomial counts, which are Poisson if the moment estimate of ``alpha`` is 0."""

    def _initialise_parameters(self) -> float:
        self.alpha, self.mean = 0.0, self._compute_mean(self.offset)
        self._draw_other_parameters(self.offset)
        return self._estimate_unit(np.average(self.y, weights=self.weights))

    def _get_working_weights(self) -> FloatArray:
        return self.weights / (1 + self.alpha * self.mean)

    def _draw_other_parameters(self, fitted: FloatArray) -> None:
        mean = self.mean = self._compute_mean(fitted)
        weights = self.weights / (1 + self.alpha * mean) ** 2
        self.alpha = max(weights @ ((self.y - mean) ** 2 - self.y) / (weights @ mean**2), 1e-9)

    def compute_log_likelihood(self, linear_predictor: FloatArray, rows: Rows) -> FloatArray:
        y, mean = self.y[rows], self._compute_mean(linear_predictor)
        return y * np.log(mean) - (y + 1 / self.alpha) * np.log1p(self.alpha * mean)


class _ContinuousModel(OutcomeModel):
    """A family with a scale, whose log-likelihood is its deviance over ``-2 * dispersion``."""

    def _initialise_parameters(self) -> float:
        squares = self._sum_pearson_squares(self.offset)
        self.dispersion = self.null_dispersion = squares / self.weights.sum() or 1.0
        return self._estimate_unit(self.dispersion)

    def _sum_pearson_squares(self, linear_predictor: FloatArray) -> float:
        mean = self._compute_mean(linear_predictor)
        return float(self.weights @ ((self.y - mean) ** 2 / self.family.compute_variance(mean)))

    def _get_working_weights(self) -> FloatArray:
        return self.weights / self.dispersion

    def _draw_other_parameters(self, fitted: FloatArray) -> None:
        residual_df = max(self.weights.sum() - self.sampler.effective_size, 2)
        dispersion = self._sum_pearson_squares(fitted) / self.rng.chisquare(residual_df)
        self.dispersion = (
            np.clip(dispersion / self.null_dispersion, 1e-8, 10) * self.null_dispersion
        )

    def compute_log_likelihood(self, linear_predictor: FloatArray, rows: Rows) -> FloatArray:
        mean = self._compute_mean(linear_predictor)
        return self.family.compute_unit_deviance(self.y[rows], mean) / (-2 * self.dispersion)


class _HazardModel(OutcomeModel):
    """Proportional hazards, with a gamma posterior for each step of the baseline."""

    def _initialise_parameters(self) -> float:
        self.time_index = np.unique(np.asarray(self.time), return_inverse=True)[1]
        self.event_counts = np.bincount(self.time_index, self.weights * self.y)
        # As in Efron's method, tied events are at risk for only part of their time's step.
        fractions = (1 - 1 / np.maximum(self.event_counts, 1)) / 2
        self.unexposed_fraction = self.y * fractions[self.time_index]
        return 1.0

    def _draw_other_parameters(self, fitted: FloatArray) -> None:
        risk = self.weights * np.exp(np.minimum(self.linear_predictor, 60))
        at_risk = np.cumsum(np.bincount(self.time_index, risk)[::-1])[::-1]
        at_risk -= np.bincount(self.time_index, risk * self.unexposed_fraction)
        steps = self.rng.standard_gamma(self.event_counts) / np.maximum(at_risk, 1e-200)
        self.cumulative_hazard = (
            np.cumsum(steps)[self.time_index] - steps[self.time_index] * self.unexposed_fraction
        )

    def compute_log_likelihood(self, linear_predictor: FloatArray, rows: Rows) -> FloatArray:
        hazard_ratio = np.exp(np.minimum(linear_predictor, 60))
        return self.y[rows] * linear_predictor - self.cumulative_hazard[rows] * hazard_ratio


def build_outcome_models(
    model_frame: ModelFrame,
    columns: OutcomeColumns,
    weights: FloatArray,
    rng: np.random.Generator,
    is_marginal: bool,
) -> list[OutcomeModel]:
    """Return the factors of the outcome's likelihood. A constant outcome has none.

    A time to event has a hazard model of each cause. It also has one of censoring, because
    censoring that depends on a predictor carries information about it.
    """
    outcome, y = model_frame.outcome, model_frame.y
    arguments = model_frame, columns, weights, rng, is_marginal
    family = outcome.family
    if (time := model_frame.time) is not None:
        min_count = MIN_EVENTS_PER_COLUMN * len(columns.values)
        ends = [(y == status, 1) for status in range(EVENT, int(y.max()) + 1)]
        ends.append(((y == CENSORED) & (time < time.max()), min_count))
        return [
            _HazardModel(resolve_family("cox"), is_end.astype(float), *arguments)
            for is_end, count in ends
            if np.count_nonzero(weights[is_end]) >= count
        ]
    if np.ptp(y[weights > 0]) == 0:
        return []
    if outcome.is_binary or family.is_risk_ratio(y, columns.offset):
        return [_BinaryModel(family, y, *arguments)]
    if outcome.is_count:
        return [_CountModel(build_working_count_family(family), y, *arguments)]
    return [_ContinuousModel(family, y, *arguments)]
