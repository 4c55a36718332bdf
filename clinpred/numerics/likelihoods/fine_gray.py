"""Fine and Gray's (1999) weighted partial likelihood, for a batch, in time linear in the patients.

A patient with a competing event at time s stays in the risk set of a later time t, with the weight
G(t-) / G(s-), where G is the Kaplan-Meier estimate of remaining uncensored. That weight is a
product, so each sum over a risk set needs two cumulative sums (Kawaguchi et al. 2021). Ties are
Breslow's, as in R's ``cmprsk``.
"""

import numpy as np

from clinpred.numerics.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    compute_tail_sums,
    dot,
)
from clinpred.numerics.censoring import CENSORED, EVENT
from clinpred.numerics.chunking import CHUNK_ELEMENTS
from clinpred.numerics.likelihoods.cox import RiskSets, compute_third_moments, linearise_hazards
from clinpred.numerics.likelihoods.glm import SingleLikelihood
from clinpred.numerics.matrices import (
    InformationPrecision,
    compute_gram,
    compute_linear_predictor,
    project_on_columns,
)
from clinpred.numerics.optimisation.newton import ObjectiveEvaluation
from clinpred.numerics.tolerance import TIME_TOLERANCE, is_at_most


class SubdistributionSets(RiskSets):
    """Risk sets, with the positions of the competing events and of the censoring times.

    All arrays follow ``order``. ``first_set`` is the latest event time that each row reaches, and
    ``first_competing`` the first of ``competing_rows`` that precedes each event time.
    ``time_index`` numbers the distinct times, which begin at the rows ``time_starts``.
    """

    def __init__(
        self, time: FloatArray, status: FloatArray, unit_weights: FloatArray | None = None
    ) -> None:
        super().__init__(time, status == EVENT, unit_weights)
        time, status = time[self.order], status[self.order]
        self.is_censored, self.competing_rows = status == CENSORED, np.flatnonzero(status > EVENT)
        self.first_set = np.bincount(self.last + 1, minlength=len(time) + 1).cumsum()[:-1]
        self.first_competing = self.competing_rows.searchsorted(self.last)
        is_start = np.r_[True, time[1:] != time[:-1]]
        self.time_starts, self.time_index = np.flatnonzero(is_start), is_start.cumsum() - 1

    def count_censoring(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the weight at risk and the hazard of censoring, at each distinct time."""
        at_risk = np.add.reduceat(weights, self.time_starts, -1).cumsum(-1) + 1e-300
        return at_risk, np.add.reduceat(weights * self.is_censored, self.time_starts, -1) / at_risk


def _sum_from(values: Array) -> FloatArray:
    """Return the sums from each index on along the last axis, then a 0."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values[..., ::-1], -1, out=sums[..., :-1][..., ::-1])
    return sums


def _sum_before(values: Array) -> FloatArray:
    """Return the sums before each index along the last axis, then the total."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, -1, out=sums[..., 1:])
    return sums


class _WeightedHazards:
    """The hazards (batch, patients) of the problems ``rows``, relative to their ``maximum``."""

    def __init__(self, likelihood: FineGrayLikelihood, coef: FloatArray, rows: IntArray) -> None:
        self.sets, self.mass = likelihood.risk_sets, likelihood.mass[rows]
        self.x = likelihood.x if likelihood.x.ndim == 2 else likelihood.x[rows]
        self.uncensored, self.inverse = likelihood.uncensored[rows], likelihood.inverse[rows]
        eta = compute_linear_predictor(coef, self.x) + likelihood.offset
        self.maximum = eta.max(-1, keepdims=True)
        self.eta = eta - self.maximum
        self.hazard = likelihood.weights[rows] * np.exp(np.maximum(self.eta, -340))
        self.total = np.where(self.mass > 0, self._sum_risk_sets(self.hazard), 1)
        self.steps = self.mass / self.total

    def _sum_risk_sets(self, values: FloatArray) -> FloatArray:
        sets = self.sets
        carried = _sum_from(values.take(sets.competing_rows, -1) * self.inverse)
        carried = carried.take(sets.first_competing, -1) * self.uncensored
        return values.cumsum(-1).take(sets.last, -1) + carried

    def compute_means(self, x: FloatArray) -> FloatArray:
        """Return the mean of each column in each risk set: (batch, coefficients, event times)."""
        means = np.empty((len(self.total), x.shape[-2], self.total.shape[1]))
        for j in range(x.shape[-2]):
            np.divide(self._sum_risk_sets(x[..., j, :] * self.hazard), self.total, means[:, j])
        return means

    def distribute_events(self, values: Array | float = 1.0) -> FloatArray:
        """Return each patient's sum over events of the hazard fraction times ``values``."""
        increments, rows = values * self.steps, self.sets.competing_rows
        sums = _sum_from(increments).take(self.sets.first_set, -1)
        later = _sum_before(increments * self.uncensored).take(self.sets.first_set[rows], -1)
        sums[:, rows] += later * self.inverse
        return sums * self.hazard


class FineGrayLikelihood(SingleLikelihood):
    """``x``, ``weights`` and ``offset`` are as for ``CoxLikelihood``. Each resample has its own G.

    ``mass`` is the weight of the events at each event time, and ``uncensored`` is G just before
    it. ``inverse`` is 1 / G just before each competing event.
    """

    def __init__(
        self,
        risk_sets: SubdistributionSets,
        x: FloatArray,
        weights: FloatArray,
        offset: FloatArray | float | None = None,
    ) -> None:
        self.risk_sets, self.x, self.weights = risk_sets, x, weights
        self.offset, self.n = 0.0 if offset is None else offset, float(weights[0].sum()) or 1.0
        self.mass = np.add.reduceat(weights[:, risk_sets.event_rows], risk_sets.starts, 1)
        factors = 1 - risk_sets.count_censoring(weights)[1]
        before = np.c_[np.cumprod(factors[:, :0:-1], 1)[:, ::-1], np.ones(len(weights))]
        self.uncensored = before[:, risk_sets.time_index[risk_sets.last]]
        self.inverse = 1 / before[:, risk_sets.time_index[risk_sets.competing_rows]].clip(1e-100)

    def _compute_hazards(self, coef: FloatArray) -> _WeightedHazards:
        return _WeightedHazards(self, coef[None], np.arange(1))

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        """Return the weighted partial log-likelihood, gradient and information."""
        size = max(CHUNK_ELEMENTS // self.weights.shape[1], 1)
        chunks = (slice(start, start + size) for start in range(0, len(rows) or 1, size))
        value, gradient, information = zip(
            *(self._evaluate(coef[chunk], rows[chunk], precision) for chunk in chunks), strict=True
        )
        joined_information = np.concatenate(information) if precision else None
        return ObjectiveEvaluation(
            np.concatenate(value), np.concatenate(gradient), joined_information
        )

    def _evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        hazards, information = _WeightedHazards(self, coef, rows), None
        observed, expected = self.weights[rows] * self.risk_sets.event, hazards.distribute_events()
        value = dot(observed, hazards.eta) - dot(hazards.mass, np.log(hazards.total))
        if precision:
            information = compute_gram(hazards.x, expected, precision)
            information -= compute_gram(hazards.compute_means(hazards.x), hazards.mass)
        gradient = project_on_columns(hazards.x, observed - expected)
        return ObjectiveEvaluation(value, gradient, information)

    def compute_jeffreys_terms(
        self, coef: FloatArray, rows: IntArray, inverse: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        hazards = _WeightedHazards(self, coef, rows)
        return compute_third_moments(hazards.x, hazards, inverse), np.zeros_like(inverse)

    def compute_score_residuals(self, coef: FloatArray) -> FloatArray:
        """Return Fine and Gray's eta + psi (coefficients, patients), in the unsorted order.

        psi is each patient's influence on the score through the estimate of G.
        """
        hazards, sets, weights = self._compute_hazards(coef), self.risk_sets, self.weights[0]
        means, expected = hazards.compute_means(self.x)[0], hazards.distribute_events()[0]
        at_risk, censoring_hazard = sets.count_censoring(weights)
        # At each censoring time: the competing events before it, and the event times from it on.
        times = np.flatnonzero(censoring_hazard)
        ends = np.r_[sets.time_starts[1:], len(weights)][times]
        earlier, later = sets.competing_rows.searchsorted(ends), sets.last.searchsorted(ends)
        first_time = np.bincount(times + 1, minlength=len(at_risk) + 1).cumsum()[sets.time_index]
        carried = (hazards.hazard[:, sets.competing_rows] * hazards.inverse)[0]
        steps, censored = (hazards.steps * hazards.uncensored)[0], np.flatnonzero(sets.is_censored)
        carried_sum = _sum_from(carried)[earlier] / at_risk[times]
        step_sum = _sum_before(steps)[later] / at_risk[times]
        scores, event_sets = np.empty(self.x.shape), sets.first_set[sets.event_rows]
        unsort, residuals = np.empty_like(sets.order), sets.event - expected / weights
        unsort[sets.order] = np.arange(len(unsort))
        for row, x, mean in zip(scores, self.x, means, strict=True):
            score = x * residuals + hazards.distribute_events(mean)[0] / weights
            score[sets.event_rows] -= mean[event_sets]
            q = _sum_from(carried * x[sets.competing_rows])[earlier] * step_sum
            q -= _sum_before(steps * mean)[later] * carried_sum
            score -= _sum_from(q * censoring_hazard[times]).take(first_time)
            score[censored] += q[first_time[censored]]
            score.take(unsort, out=row)
        return scores

    def linearise(self, coef: FloatArray) -> tuple[FloatArray, FloatArray]:
        expected = self._compute_hazards(coef).distribute_events()[0]
        scores = self.compute_score_residuals(coef)
        return linearise_hazards(self.risk_sets, self.x, self.weights[0], expected, scores)

    def sum_baseline_influence(
        self, coef: FloatArray, groups: IntArray, group_count: int, steps: IntArray
    ) -> FloatArray:
        """Return the influences that ``CoxLikelihood`` does, with G taken as known."""
        hazards, sets = self._compute_hazards(coef), self.risk_sets
        jumps, squares = hazards.steps[0], (hazards.steps / hazards.total)[0]
        carried = np.zeros(len(sets.order))
        carried[sets.competing_rows] = (hazards.hazard[:, sets.competing_rows] * hazards.inverse)[0]
        weighted = _sum_from(squares * hazards.uncensored[0])
        final = carried * weighted[sets.first_set]
        final -= hazards.hazard[0] * _sum_from(squares)[sets.first_set]
        final[sets.event_rows] += self.weights[0, sets.event_rows] / hazards.total[0].repeat(
            sets.tie_counts
        )
        cells = steps.searchsorted(len(jumps) - 1 - sets.first_set) * group_count
        finals, carried_sums, at_risk = (
            np.bincount(
                cells + sets.sort_rows(groups), values, (len(steps) + 1) * group_count
            ).reshape(-1, group_count)
            for values in (final, carried, hazards.hazard[0])
        )
        hazard, square = (values[::-1].cumsum()[steps, None] for values in (jumps, squares))
        totals = finals.cumsum(0)[:-1] - weighted[-2::-1][steps, None] * carried_sums.cumsum(0)[:-1]
        return (totals - square * compute_tail_sums(at_risk.T).T[1:]) / hazard

    def extract(self, row: int) -> FineGrayLikelihood:
        x = self.x if self.x.ndim == 2 else self.x[row]
        return FineGrayLikelihood(self.risk_sets, x, self.weights[row, None], self.offset)

    def combine_columns(self, coef: FloatArray) -> FloatArray:
        linear_predictor = (coef @ self.x)[self.weights[0] > 0]
        return linear_predictor - np.median(linear_predictor)

    def factor_information(self, coef: FloatArray) -> FloatArray:
        """Centre each patient on the mean of their risk sets; approximate."""
        hazards = self._compute_hazards(coef)
        expected = hazards.distribute_events()[0] + 1e-300
        centres = [hazards.distribute_events(m)[0] for m in hazards.compute_means(self.x)[0]]
        return (self.x - np.reshape(centres, self.x.shape) / expected) * np.sqrt(expected)

    def reparameterise(self, origin: FloatArray, basis: FloatArray) -> FineGrayLikelihood:
        x = self.x - np.median(self.x[:, self.weights[0] > 0], axis=1, keepdims=True)
        offset = origin @ x + self.offset
        return FineGrayLikelihood(self.risk_sets, basis.T @ x, self.weights, offset)

    def omit_patients(self, patients: BoolArray) -> FineGrayLikelihood | None:
        weights = self.weights * ~self.risk_sets.sort_rows(patients)
        if not weights[0] @ self.risk_sets.event or (weights == self.weights).all():
            return None
        return FineGrayLikelihood(self.risk_sets, self.x, weights, self.offset)

    def compute_log_hazard(self, coef: FloatArray, until: float = np.inf) -> FloatArray:
        """Return the log cumulative hazard (batch,) at ``until``; NaN without an event by then."""
        hazards = _WeightedHazards(self, coef, np.arange(len(coef)))
        hazard = hazards.steps @ is_at_most(self.risk_sets.times, until, TIME_TOLERANCE)
        return np.log(np.where(hazard > 0, hazard, np.nan)) - hazards.maximum[:, 0]

    def estimate_baseline(self, coef: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the arrays that ``CoxLikelihood`` does, with Geskus' (2011) variance."""
        hazards, sets = self._compute_hazards(coef), self.risk_sets
        squares = hazards.steps / hazards.total
        if sets.unit_weights is not None:
            squares *= np.add.reduceat(self.weights[0, sets.event_rows] ** 2, sets.starts)
            squares /= hazards.mass
        terms = np.vstack(
            [hazards.steps, squares, hazards.steps * hazards.compute_means(self.x)[0]]
        )
        sums = terms[:, ::-1].cumsum(1)
        log_hazard = np.log(sums[0]) - hazards.maximum[0]
        return log_hazard, sums[1] / sums[0] ** 2, (sums[2:] / sums[0]).T
