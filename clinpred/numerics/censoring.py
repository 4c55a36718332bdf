"""Censored follow-up at a horizon, as a binary outcome with censoring weights."""

from copy import copy
from typing import Self

import numpy as np

from clinpred.numerics.arrays import Array, FloatArray, compute_tail_sums, sum_by_group
from clinpred.numerics.tolerance import TIME_TOLERANCE, snap_to

CENSORED, EVENT, COMPETING = 0, 1, 2


class Followup:
    """Times and statuses cut at a horizon.

    An event at exactly the horizon counts, and a patient still followed at the horizon is
    event-free. At a tied time, events come before censorings. With these conventions the
    weighted share of events is exactly the Kaplan-Meier risk, or with competing events the
    Aalen-Johansen risk. A time within rounding error of the horizon is at the horizon.

    ``time_index`` numbers the distinct times. ``spell`` numbers each run of events together with
    the run of censorings after it: censoring weights do not depend on the order within a run.
    """

    def __init__(self, time: FloatArray, status: Array, horizon: float) -> None:
        time = snap_to(time, horizon, TIME_TOLERANCE)
        reaches_horizon = (time > horizon) | ((time == horizon) & (status == CENSORED))
        self.status = np.where(reaches_horizon, CENSORED, status)
        self.is_censored_early = (self.status == CENSORED) & ~reaches_horizon
        self.times, self.time_index = np.unique(
            np.where(reaches_horizon, np.inf, time), return_inverse=True
        )
        censored, is_terminal = np.zeros((2, len(self.times)), bool)
        censored[self.time_index[self.is_censored_early]] = is_terminal[
            self.time_index[~self.is_censored_early]
        ] = True
        spells = np.append(0, np.cumsum(censored[:-1] & is_terminal[1:]))
        self.spell, self._spell_count = spells[self.time_index], int(spells[-1]) + 1

    def __getitem__(self, rows: Array | slice) -> Self:
        """Some of the patients, on the same time line."""
        subset = copy(self)
        subset.status, subset.is_censored_early = self.status[rows], self.is_censored_early[rows]
        subset.time_index, subset.spell = self.time_index[rows], self.spell[rows]
        return subset

    @property
    def coefficient_influence(self) -> FloatArray:
        """The (coefficient, row) influence on the censoring model; Kaplan-Meier's has none."""
        return np.empty((0, len(self.status)))

    def _estimate_censoring_hazard(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return (..., spell) hazards of censoring, and the weight followed after each spell."""
        leaving = sum_by_group(self.spell, weights, self._spell_count)
        censored = sum_by_group(self.spell, weights * self.is_censored_early, self._spell_count)
        remaining = np.zeros_like(leaving)
        remaining[..., :-1] = compute_tail_sums(leaving[..., 1:])
        return censored / np.where(remaining > 0, remaining + censored, np.inf), remaining

    def compute_censoring_weights(self, weights: FloatArray) -> FloatArray:
        """Return each patient's inverse probability of an observed outcome; 0 for those lost to
        follow-up.

        The probability is the Kaplan-Meier one of not having been censored before the patient's
        time.
        """
        return self._invert_censoring_survival(self._estimate_censoring_hazard(weights)[0])

    def _invert_censoring_survival(self, hazard: FloatArray) -> FloatArray:
        survival = 1 - hazard
        return ~self.is_censored_early * (survival / np.cumprod(survival, axis=-1)).take(
            self.spell, -1
        )

    def compute_censoring_influence(
        self, weights: FloatArray, contributions: FloatArray
    ) -> FloatArray:
        """Return what estimating the censoring weights adds to each patient's influence.

        The statistic is ``sum(weights * contributions)``, in which each contribution is
        proportional to the patient's censoring weight.
        """
        return self._sum_censoring_influence(
            *self._estimate_censoring_hazard(weights), weights * contributions
        )

    def _sum_censoring_influence(
        self, hazard: FloatArray, remaining: FloatArray, terms: FloatArray
    ) -> FloatArray:
        in_spell = sum_by_group(self.spell, terms, self._spell_count)
        later = (compute_tail_sums(in_spell) - in_spell) / np.where(
            remaining > 0, remaining, np.inf
        )
        drift = later * hazard - np.cumsum(later * hazard, axis=-1)
        by_class = np.concatenate([drift, drift + later * (1 - hazard)], axis=-1)
        return by_class.take(self.spell + self.is_censored_early * self._spell_count, -1)

    def linearise_risk(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return pseudo-outcomes, and the gradient of their weighted sum by any coefficients.

        The mean of the pseudo-outcomes is the risk. At fixed coefficients they vary as it does.
        """
        hazard, remaining = self._estimate_censoring_hazard(weights)
        weighted_events = (self.status == EVENT) * self._invert_censoring_survival(hazard)
        influence = self._sum_censoring_influence(hazard, remaining, weights * weighted_events)
        return weighted_events + influence, np.empty(0)

    def compute_risk_curve(
        self, weights: FloatArray, variance_weights: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the times of events; and at each, the cumulative risk of the event and its
        variance.

        A patient's influence on the risk F is ``direct - F * slope``, where both parts add up over
        the times at which the patient is at risk.
        """
        size, time_index = len(self.times), self.time_index
        event, is_terminal = self.status == EVENT, self.status != CENSORED
        at_risk = compute_tail_sums(np.bincount(time_index, weights, size))
        cause_hazard, total_hazard = (
            np.bincount(time_index, weights * e, size) / at_risk for e in (event, is_terminal)
        )
        survival_before = np.cumprod(np.r_[1, 1 - total_hazard[:-1]])
        risk, inverse_survival = (
            np.cumsum(survival_before * cause_hazard),
            1 / np.where(total_hazard < 1 - 1e-12, 1 - total_hazard, np.inf),
        )
        at_risk_terms = -np.cumsum(
            [
                survival_before * cause_hazard + risk * inverse_survival * total_hazard,
                inverse_survival * total_hazard,
            ]
            / at_risk,
            axis=1,
        )
        jump = is_terminal * (inverse_survival / at_risk)[time_index]
        direct = (
            at_risk_terms[0, time_index]
            + event * (survival_before / at_risk)[time_index]
            + risk[time_index] * jump
        )
        slope = at_risk_terms[1, time_index] + jump
        a, b, c, departed_weight = (
            np.cumsum(np.bincount(time_index, variance_weights * term, size))
            for term in (direct * direct, direct * slope, slope * slope, 1)
        )
        variance = a - 2 * risk * b + risk**2 * c
        variance += (departed_weight[-1] - departed_weight) * (
            at_risk_terms[0] - risk * at_risk_terms[1]
        ) ** 2
        return (
            self.times[cause_hazard > 0],
            risk[cause_hazard > 0],
            np.maximum(variance, 0)[cause_hazard > 0],
        )
