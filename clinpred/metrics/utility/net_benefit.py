"""Net benefit of strategies at thresholds, and the intervals of what is derived from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinpred.errors import warn
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.utility.positives import (
    ALL,
    NONE,
    Positives,
    compute_summed_influence,
    count_positives,
)
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.cell_intervals import (
    compute_cell_interval,
    compute_expected_gain,
    compute_skewed_interval,
)
from clinpred.numerics.inference.intervals import compute_normal_quantile

type Optimism = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""A function from thresholds to the optimism in true and in false positives per patient."""


@dataclass(frozen=True, eq=False)
class NetBenefit:
    """Net benefit by threshold and strategy: the ``models``, then treat all, then treat none."""

    models: tuple[Predictions, ...]
    thresholds: FloatArray
    harms: FloatArray
    prevalence: float | None = None
    optimism: Optimism | None = None

    @cached_property
    def positives(self) -> Positives:
        """Positives as counted in the sample."""
        return count_positives(self.models, self.thresholds)

    @property
    def odds(self) -> FloatArray:
        """The cost of a false positive at each threshold, in true positives."""
        return self.thresholds / (1 - self.thresholds)

    @cached_property
    def _class_weights(self) -> FloatArray:
        if self.prevalence is None:
            return np.ones(2)
        return np.array([1 - self.prevalence, self.prevalence]) / self.positives.rates[0, :, ALL]

    @cached_property
    def rates(self) -> FloatArray:
        """False and true positives per patient, less any optimism, at the stated prevalence."""
        rates = self.positives.rates.copy()
        if self.optimism is not None:
            true_optimism, false_optimism = self.optimism(self.thresholds)
            rates[:, 1, 0] -= true_optimism
            rates[:, 0, 0] -= false_optimism
        return rates * self._class_weights[:, None]

    @property
    def event_rate(self) -> float:
        """The stated prevalence, or else the observed risk."""
        return float(self.rates[0, 1, ALL])

    @cached_property
    def values(self) -> FloatArray:
        """Net benefit, by threshold and strategy; NaN where follow-up ends too early."""
        return np.where(self.positives.has_short_followup, np.nan, self._extrapolated_values)

    @property
    def _extrapolated_values(self) -> FloatArray:
        return self.rates[:, 1] - self.odds[:, None] * self.rates[:, 0] - self.harms

    def compute_gradient(self, strategy: int) -> FloatArray:
        """Return the derivatives of a strategy's net benefit by the rates in the sample."""
        sample_rates = self.positives.rates
        slopes = np.stack([-self.odds, np.ones(len(sample_rates))], -1) * self._class_weights
        gradient = np.zeros_like(sample_rates)
        gradient[..., strategy] = slopes
        if self.prevalence is not None:
            gradient[..., ALL] -= slopes * sample_rates[..., strategy] / sample_rates[..., ALL]
        return gradient

    def estimate_difference(self, first: int, second: int, level: float) -> FloatArray:
        """Return the (estimate/lower/upper, threshold) difference ``first`` minus ``second``."""
        value = self.values[:, first] - self.values[:, second]
        gradient = self.compute_gradient(first) - self.compute_gradient(second)
        return self._add_limits(value, gradient, first, second, level)

    def estimate_standardised(self, strategy: int, level: float) -> FloatArray:
        """Return net benefit divided by prevalence, with limits that allow for error in both."""
        value = divide_or_nan(self.values[:, strategy], self.event_rate)
        rows = self._add_limits(
            value, self.compute_standardised_gradient(strategy), strategy, NONE, level
        )
        return np.minimum(rows, 1)

    def compute_standardised_gradient(self, strategy: int) -> FloatArray:
        """Return the gradient of net benefit over prevalence."""
        gradient = self.compute_gradient(strategy)
        if self.prevalence is None:
            gradient[:, 1, ALL] -= divide_or_nan(self.values[:, strategy], self.event_rate)
        return divide_or_nan(gradient, self.event_rate)

    def _add_limits(
        self, value: FloatArray, gradient: FloatArray, first: int, second: int, level: float
    ) -> FloatArray:
        se = np.sqrt(self.positives.compute_variance(gradient))
        se *= self.models[0].compute_student_factor(level)
        influences, counts = self.positives.compute_cells(gradient, first, second)
        return np.stack([value, *compute_cell_interval(value, se, influences, counts, level)])

    def compute_evpi(self) -> FloatArray:
        """Return the expected value of perfect information at each threshold."""
        slopes = np.stack(
            [self.compute_gradient(strategy) for strategy in range(len(self.harms))], 1
        )
        slopes = slopes.reshape(*self.values.shape, -1)
        covariance = self.positives.covariance.reshape(len(slopes), slopes.shape[-1], -1)
        return compute_expected_gain(self.values, slopes @ covariance @ slopes.transpose(0, 2, 1))

    def estimate_average(self, proportions: FloatArray, base: int, level: float) -> FloatArray:
        """Return each strategy's net benefit minus ``base``'s, averaged with ``proportions``.

        The result is (strategy, estimate/lower/upper). The costliest error, such as an event missed
        at every threshold, may be too rare to observe, so each limit allows for one more of it.
        """
        if (incomplete_fraction := proportions @ self.positives.has_short_followup.any(axis=1)) > 0:
            warn(
                f"At the thresholds of {incomplete_fraction:.1%} of patients, follow-up of the "
                "positives ends before the horizon. Their last observed risk is used in the "
                "average."
            )
        predictions, values = self.models[0], proportions @ self._extrapolated_values
        influences = self._compute_influences(proportions)
        values, influences = values - values[base], influences - influences[base]
        variance_weights = predictions.inflate_variance_weights(influences, level)
        lower, upper = compute_skewed_interval(
            values, influences, predictions.weights, variance_weights, level
        )
        max_decrease, max_increase = self._compute_extremes(
            proportions, base
        ).T * compute_normal_quantile(level)
        below, above = (
            np.hypot(values - lower, max_decrease),
            np.hypot(upper - values, max_increase),
        )
        return np.column_stack([values, values - below, values + above])

    def _compute_extremes(self, proportions: FloatArray, base: int) -> FloatArray:
        """Return one patient's largest decrease and increase of each difference from ``base``."""
        increments = (
            np.array([proportions @ self.odds, 1])
            * self._class_weights
            * self.positives.patient_fraction
        )
        model_count, extremes = len(self.models), np.zeros((len(self.harms), 2))
        for strategy in range(len(extremes)):
            if strategy != base and min(strategy, base) < model_count:
                treats_more = strategy != model_count + 1 and base != model_count
                treats_fewer = strategy != model_count and base != model_count + 1
                extremes[strategy] = np.maximum(
                    increments * treats_more, increments[::-1] * treats_fewer
                )
        return extremes

    def _compute_influences(self, proportions: FloatArray) -> FloatArray:
        risk_influence = self.models[0].estimate_observed()[1]
        influences = np.zeros((len(self.harms), len(risk_influence)))
        for strategy in range(len(self.harms) - 1):
            slopes = self.compute_gradient(strategy) * proportions[:, None, None]
            influences[strategy] = (slopes[:, 1, ALL] - slopes[:, 0, ALL]).sum() * risk_influence
            if strategy < len(self.models):
                influences[strategy] += compute_summed_influence(
                    self.models[strategy], self.thresholds, slopes[..., strategy]
                )
        return influences
