"""Cox's partial likelihood with Efron's ties, for a batch, in time linear in the patients."""

from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from clinpred.numerics.arrays import (
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    compute_tail_sums,
    dot,
    sum_by_group,
)
from clinpred.numerics.chunking import CHUNK_ELEMENTS
from clinpred.numerics.likelihoods.glm import SingleLikelihood
from clinpred.numerics.matrices import (
    ColumnProducts,
    InformationPrecision,
    compute_gram,
    compute_linear_predictor,
    compute_quadratic_form,
    project_on_columns,
)
from clinpred.numerics.optimisation.newton import ObjectiveEvaluation
from clinpred.numerics.ranks import argsort_stable, compute_dense_ranks
from clinpred.numerics.tolerance import TIME_TOLERANCE, is_at_most

MAX_LOG_HAZARD_RATIO = 32.0
"""A linear predictor this far above all others in a risk set has all of its hazard, to 1e-14."""


class TimeTrend(NamedTuple):
    """The terms of the score test for effects that vary with a transform of time.

    ``clock`` is the transformed time of each event, and ``weights`` its weight. ``information`` has
    a matrix for each power of ``clock`` from 0 to 2. ``residuals`` holds the Schoenfeld residuals,
    of shape (coefficients, events). ``compute_score_residuals`` returns each patient's term of
    ``score``.
    """

    score: FloatArray
    information: list[FloatArray]
    residuals: FloatArray
    clock: FloatArray
    weights: FloatArray
    compute_score_residuals: Callable[[], FloatArray]


class RiskSets:
    """Patients in order of decreasing time, so that every risk set is a prefix of that order.

    At the k-th event time, patients up to index ``last[k]`` are at risk, and those from
    ``first[k]`` on have the event. ``unit_weights`` is the weight of one copy of each
    row: its sampling weight, or 1.
    """

    def __init__(
        self, time: FloatArray, event: BoolArray, unit_weights: FloatArray | None = None
    ) -> None:
        ranks, size = compute_dense_ranks(time, exact=True)
        self.order = argsort_stable(2 * (size - ranks) + event)
        self.event = event[self.order]
        self.unit_weights = None if unit_weights is None else unit_weights[self.order]
        self.event_rows = np.flatnonzero(self.event)
        event_times = time[self.order][self.event_rows]
        self.starts = np.flatnonzero(
            np.append(True, event_times[1:] != event_times[:-1])[: len(event_times)]
        )
        self.times, self.first = event_times[self.starts], self.event_rows[self.starts]
        self.last = self.event_rows[np.append(self.starts, len(event_times))[1:] - 1]

    @property
    def tie_counts(self) -> IntArray:
        """The rows that have the event at each event time."""
        return self.last - self.first + 1

    def sort_rows(self, values: Array) -> Array:
        """Return ``values`` (..., patients) sorted by ``order``."""
        return values.take(self.order, axis=-1)


class TiedEvents:
    """Arrays of shape (batch, events), padded with entries whose ``mass`` is 0.

    The j-th of d tied events has ``removed_fraction`` = j/d of the tied patients removed from its
    risk set. That set is a mixture of two prefixes of the order; ``ends`` holds each prefix's last
    index in the flattened batch, and its weight. Without ties there is one prefix.
    """

    def __init__(
        self,
        risk_sets: RiskSets,
        time_index: IntArray,
        removed_fraction: FloatArray,
        mass: FloatArray,
    ) -> None:
        self.risk_sets, self.time_index = risk_sets, time_index
        self.removed_fraction, self.mass = removed_fraction, mass

    @classmethod
    def from_weights(cls, risk_sets: RiskSets, weights: FloatArray) -> TiedEvents:
        """Return the events under each row of sorted weights. A weight of 2 is two tied events."""
        event_weights = weights[:, risk_sets.event_rows]
        copies = (
            event_weights
            if risk_sets.unit_weights is None
            else event_weights / risk_sets.unit_weights[risk_sets.event_rows]
        )
        counts = np.rint(np.add.reduceat(copies, risk_sets.starts, 1)).astype(np.intp)
        totals = counts.sum(1)
        is_entry = np.arange(max(totals.max(), 1)) < totals[:, None]
        cell_index = np.arange(counts.size).repeat(counts.ravel())
        tie_sizes = counts.ravel()[cell_index]
        time_index, removed_fraction, mass = (
            np.zeros(is_entry.shape, np.intp),
            *np.zeros((2, *is_entry.shape)),
        )
        time_index[is_entry] = cell_index % counts.shape[1]
        removed_fraction[is_entry] = (
            np.arange(len(cell_index)) - counts.cumsum()[cell_index] + tie_sizes
        ) / tie_sizes
        mass[is_entry] = (
            np.add.reduceat(event_weights, risk_sets.starts, 1).ravel()[cell_index] / tie_sizes
        )
        return cls(risk_sets, time_index, removed_fraction, mass)

    def __getitem__(self, rows: IntArray) -> TiedEvents:
        if len(rows) == len(self.time_index):
            return self
        return TiedEvents(
            self.risk_sets, self.time_index[rows], self.removed_fraction[rows], self.mass[rows]
        )

    @cached_property
    def ends(self) -> list[tuple[Array, Array]]:
        base = np.arange(len(self.time_index))[:, None] * len(self.risk_sets.order)
        ends = [(base + self.risk_sets.last[self.time_index], 1 - self.removed_fraction)]
        if np.count_nonzero(self.removed_fraction):
            first = self.risk_sets.first[self.time_index]
            ends.append((base + np.maximum(first - 1, 0), self.removed_fraction * (first > 0)))
        return ends


class HazardFractions:
    """Each patient's fraction of the hazard in the risk set of each event.

    ``eta`` (batch, patients) is the linear predictor minus ``maximum``, a constant for each risk
    set. Where an outlier would make the other hazards underflow, the order is split into blocks
    with separate constants, and ``maximum_indices`` holds the index of the largest hazard in each
    patient's block.
    """

    def __init__(self, tied_events: TiedEvents, weights: FloatArray, eta: FloatArray) -> None:
        self.mass, self._ends = tied_events.mass, tied_events.ends
        self.maximum = eta.max(-1, keepdims=True)
        self.maximum_indices: IntArray | None = None
        self.eta = eta - self.maximum
        if self.eta.min(initial=0) < -MAX_LOG_HAZARD_RATIO:
            self._split_blocks(tied_events, weights, eta)
            self.hazard = weights * np.exp(np.clip(self.eta, -340, 0))
        else:
            self.hazard = weights * np.exp(self.eta)
        self.total = np.where(self.mass > 0, self._sum_risk_sets(self.hazard), 1)

    def _split_blocks(self, tied_events: TiedEvents, weights: FloatArray, eta: FloatArray) -> None:
        """Limit to ``MAX_LOG_HAZARD_RATIO`` the rise in maximum ``eta`` between risk sets."""
        ends, indices = tied_events.risk_sets.last, np.arange(eta.shape[1])
        sampled_eta = np.where(weights > 0, eta, -np.inf)
        cumulative = np.maximum.accumulate(sampled_eta, axis=1)
        set_maxima = cumulative[:, ends]
        smallest_maximum = np.where(set_maxima > -np.inf, set_maxima, np.inf).min(1, keepdims=True)
        set_maxima = np.maximum(
            set_maxima, np.where(smallest_maximum < np.inf, smallest_maximum, 0)
        )
        excess = np.maximum(
            np.diff(set_maxima, prepend=set_maxima[:, :1]) - MAX_LOG_HAZARD_RATIO, 0
        )
        shifts = excess.cumsum(1)
        maxima = shifts + (set_maxima - shifts)[:, -1:]
        first_set = np.minimum(ends.searchsorted(indices), len(ends) - 1)
        self.eta = eta - maxima[:, first_set]
        self.maximum = np.take_along_axis(maxima, tied_events.time_index, 1)
        if excess.any():
            record_indices = np.maximum.accumulate(indices * (sampled_eta == cumulative), axis=1)[
                :, ends
            ]
            is_block_end = np.c_[excess[:, 1:] > 0, np.ones(len(eta), bool)]
            block_maximum_indices = np.where(is_block_end, record_indices, len(indices))
            self.maximum_indices = np.minimum.accumulate(block_maximum_indices[:, ::-1], axis=1)[
                :, ::-1
            ][:, first_set]

    def centre_columns(self, x: FloatArray) -> FloatArray:
        """Return ``x`` minus its value at ``maximum_indices``, to avoid cancellation."""
        if self.maximum_indices is None:
            return x
        x = np.broadcast_to(x, (len(self.maximum_indices), *x.shape[-2:]))
        centred = x - np.take_along_axis(x, self.maximum_indices[:, None], 2)
        return centred[0] if len(centred) == 1 else centred

    def _sum_risk_sets(self, values: Array) -> FloatArray:
        cumulative = values.cumsum(-1).reshape(*values.shape[:-2], self.hazard.size)
        (last, retained_fraction), *ties = self._ends
        sums = cumulative.take(last, -1)
        for end, fraction in ties:
            sums *= retained_fraction
            sums += cumulative.take(end, -1) * fraction
        return sums

    def compute_means(self, x: FloatArray) -> FloatArray:
        """Return the mean of each column in each risk set: (batch, coefficients, events)."""
        x = x[:, None, :] if x.ndim == 2 else x.swapaxes(0, 1)
        means = np.empty((len(x), *self.total.shape))
        step = max(CHUNK_ELEMENTS // self.hazard.size, 1)
        for j in range(0, len(x), step):
            means[j : j + step] = self._sum_risk_sets(x[j : j + step] * self.hazard) / self.total
        return means.swapaxes(0, 1)

    def approximate_means(
        self, x: FloatArray, chunk_size: int = 16
    ) -> tuple[FloatArray, FloatArray]:
        """Return the means of risk sets rounded to blocks of patients, and the events of each."""
        (batch, n), count = self.hazard.shape, self.hazard.shape[1] // chunk_size
        hazard = (
            self.hazard[:, : count * chunk_size].reshape(batch, count, chunk_size).swapaxes(0, 1)
        )
        sums = np.cumsum(
            hazard @ x[:, : count * chunk_size].T.reshape(count, chunk_size, len(x)), axis=0
        )
        means = sums / (np.cumsum(hazard.sum(2), axis=0)[..., None] + 1e-300)
        block_index = np.minimum(
            (self._ends[0][0] + self._ends[-1][0]) // 2 % n // chunk_size, count - 1
        )
        return means.transpose(1, 2, 0), sum_by_group(block_index, self.mass, count)

    def distribute_events(self, values: Array | float = 1.0) -> FloatArray:
        """Return each patient's sum over events of the hazard fraction times ``values``."""
        increments, size = values * self.mass / self.total, self.hazard.size
        chunks = (
            np.bincount(end.ravel(), (increments * fraction).ravel(), size)
            for end, fraction in self._ends
        )
        ends = reduce(np.add, chunks)
        return self.hazard * compute_tail_sums(ends.reshape(self.hazard.shape))


def compute_third_moments(x: FloatArray, fractions: Any, inverse: FloatArray) -> FloatArray:
    """Return half the columns' third moment in each risk set (Heinze and Schemper 2001).

    ``fractions`` has the ``mass``, ``compute_means`` and ``distribute_events`` of the risk sets.
    """
    means, distances = fractions.compute_means(x), compute_quadratic_form(inverse, x)
    projected = inverse @ means
    patient_terms = distances * fractions.distribute_events()
    for j in range(inverse.shape[1]):
        patient_terms -= 2 * x[..., j, :] * fractions.distribute_events(projected[:, j])
    event_terms = fractions.compute_means(distances[:, None])[:, 0] - 2 * (projected * means).sum(1)
    event_sums = np.matvec(means, fractions.mass * event_terms)
    return (project_on_columns(x, patient_terms) - event_sums) / 2


def linearise_hazards(
    risk_sets: RiskSets,
    x: FloatArray,
    weights: FloatArray,
    expected: FloatArray,
    scores: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return ``linearise``, from the Poisson model whose offset is the cumulative baseline hazard.

    ``scores`` is in the unsorted order, and the other arrays in the sorted one.
    """
    centred = x - (x @ expected / expected.sum())[:, None]
    factor = np.vstack([np.ones(len(expected)), centred]) * np.sqrt(expected)
    martingale_residuals = risk_sets.event - expected / weights
    unsort = np.argsort(risk_sets.order)
    return np.vstack([martingale_residuals[unsort], scores]), factor[:, unsort]


class CoxLikelihood(SingleLikelihood):
    """``x``, ``weights`` and ``offset`` are as for ``GlmLikelihood``, sorted by ``risk_sets``."""

    def __init__(
        self,
        risk_sets: RiskSets,
        x: FloatArray,
        weights: FloatArray,
        offset: FloatArray | float | None = None,
        products: ColumnProducts | None = None,
    ) -> None:
        self.products = products if len(weights) > 1 else None
        self.risk_sets, self.x, self.weights = risk_sets, x, weights
        self.offset = 0.0 if offset is None else offset
        self.tied_events = TiedEvents.from_weights(risk_sets, weights)
        self.n = float(weights[0].sum()) or 1.0

    def compute_fractions(
        self, coef: FloatArray, rows: IntArray
    ) -> tuple[FloatArray, HazardFractions]:
        """Return the design of the problems numbered ``rows``, and their risk sets at ``coef``."""
        x = self.x if self.x.ndim == 2 else self.x[rows]
        fractions = HazardFractions(
            self.tied_events[rows],
            self.weights[rows],
            compute_linear_predictor(coef, x) + self.offset,
        )
        return fractions.centre_columns(x), fractions

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        """Return the partial log-likelihood, gradient and information."""
        size = self.x.shape[-1] * (
            max(coef.shape[1], 1) if precision == InformationPrecision.EXACT else 2
        )
        chunk_size = max(2 * CHUNK_ELEMENTS // size, 1)
        if len(rows) <= chunk_size:
            return self._evaluate(coef, rows, precision)
        chunks = [
            self._evaluate(
                coef[start : start + chunk_size], rows[start : start + chunk_size], precision
            )
            for start in range(0, len(rows), chunk_size)
        ]
        value, gradient, information = zip(*chunks, strict=True)
        joined_information = np.concatenate(information) if precision else None
        return ObjectiveEvaluation(
            np.concatenate(value), np.concatenate(gradient), joined_information
        )

    def _evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        x, fractions = self.compute_fractions(coef, rows)
        observed = self.weights[rows] * self.risk_sets.event
        expected = fractions.distribute_events()
        value = dot(observed, fractions.eta) - dot(fractions.mass, np.log(fractions.total))
        information = None
        if precision:
            products = self.products if fractions.maximum_indices is None else None
            information = (
                products.compute_gram(expected, precision)
                if products
                else compute_gram(x, expected, precision)
            )
            is_approximate = precision == InformationPrecision.APPROXIMATE and x.ndim == 2
            information -= compute_gram(
                *(
                    fractions.approximate_means(x)
                    if is_approximate
                    else (fractions.compute_means(x), fractions.mass)
                )
            )
        return ObjectiveEvaluation(value, project_on_columns(x, observed - expected), information)

    def compute_jeffreys_terms(
        self, coef: FloatArray, rows: IntArray, inverse: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        x, fractions = self.compute_fractions(coef, rows)
        return compute_third_moments(x, fractions, inverse), np.zeros_like(inverse)

    def compute_score_residuals(
        self, coef: FloatArray, multipliers: FloatArray | None = None
    ) -> FloatArray:
        """Return the score residuals (coefficients, patients), in the unsorted order.

        With ``multipliers``, one for each event time, they are those of the columns times them.
        """
        x, fractions = self.compute_fractions(coef[None], np.arange(1))
        x, means, risk_sets = x.reshape(x.shape[-2:]), fractions.compute_means(x)[0], self.risk_sets
        multipliers = np.ones(len(risk_sets.times)) if multipliers is None else multipliers
        by_event = multipliers[self.tied_events.time_index]
        scores = np.array([fractions.distribute_events(mean * by_event)[0] for mean in means])
        scores = (
            scores.reshape(x.shape) - x * fractions.distribute_events(by_event)
        ) / self.weights
        residuals = self._compute_schoenfeld_residuals(x, fractions, means)
        scores[:, risk_sets.event_rows] += residuals * multipliers.repeat(risk_sets.tie_counts)
        return scores[:, np.argsort(risk_sets.order)]

    def linearise(self, coef: FloatArray) -> tuple[FloatArray, FloatArray]:
        x, fractions = self.compute_fractions(coef[None], np.arange(1))
        x, expected = x.reshape(x.shape[-2:]), fractions.distribute_events()[0]
        scores = self.compute_score_residuals(coef)
        return linearise_hazards(self.risk_sets, x, self.weights[0], expected, scores)

    def sum_baseline_influence(
        self, coef: FloatArray, groups: IntArray, group_count: int, steps: IntArray
    ) -> FloatArray:
        """Return (step, group) weighted influences on the log cumulative hazard, given ``coef``.

        ``groups`` is in the unsorted order. ``steps`` indexes the event times in increasing order.
        """
        _, fractions = self.compute_fractions(coef[None], np.arange(1))
        risk_sets, weights, mass = self.risk_sets, self.weights[0], fractions.mass
        events, jumps, squares = self.sum_by_event_time(
            np.vstack([mass / fractions.total**power for power in range(3)])
        )
        # A patient's influence is constant from the last event time at which they are at risk.
        final = -fractions.distribute_events(1 / fractions.total)[0]
        final[risk_sets.event_rows] += weights[risk_sets.event_rows] * (jumps / events).repeat(
            risk_sets.tie_counts
        )
        last_steps = len(jumps) - 1 - risk_sets.last.searchsorted(np.arange(len(weights)))
        cells = steps.searchsorted(last_steps) * group_count + risk_sets.sort_rows(groups)
        finals, hazards = (
            np.bincount(cells, values, (len(steps) + 1) * group_count).reshape(-1, group_count)
            for values in (final, fractions.hazard[0])
        )
        hazard, square = (values[::-1].cumsum()[steps, None] for values in (jumps, squares))
        return (finals.cumsum(0)[:-1] - square * compute_tail_sums(hazards.T).T[1:]) / hazard

    def extract(self, row: int) -> CoxLikelihood:
        x = self.x if self.x.ndim == 2 else self.x[row]
        return CoxLikelihood(self.risk_sets, x, self.weights[row, None], self.offset)

    def combine_columns(self, coef: FloatArray) -> FloatArray:
        linear_predictor = (coef @ self.x)[self.weights[0] > 0]
        return linear_predictor - np.median(linear_predictor)

    def factor_information(self, coef: FloatArray) -> FloatArray:
        """Apply Welford's update to each risk set's covariance; approximate for ties."""
        x, fractions = self.compute_fractions(coef[None], np.arange(1))
        x, totals = x.reshape(x.shape[-2:]), fractions.hazard.cumsum(1) + 1e-300
        means = (x * fractions.hazard).cumsum(1) / totals
        weights = fractions.distribute_events()[:, 1:] * totals[:, :-1] / totals[:, 1:]
        return (x[:, 1:] - means[:, :-1]) * np.sqrt(weights)

    def reparameterise(self, origin: FloatArray, basis: FloatArray) -> CoxLikelihood:
        x = self.x - np.median(self.x[:, self.weights[0] > 0], axis=1, keepdims=True)
        return CoxLikelihood(self.risk_sets, basis.T @ x, self.weights, origin @ x + self.offset)

    def omit_patients(self, patients: BoolArray) -> CoxLikelihood | None:
        weights = self.weights * ~self.risk_sets.sort_rows(patients)
        if not weights[0] @ self.risk_sets.event or (weights == self.weights).all():
            return None
        return CoxLikelihood(self.risk_sets, self.x, weights, self.offset)

    def sum_by_event_time(self, values: Array) -> FloatArray:
        """Sum the events' ``values`` at each event time, for a batch of one."""
        return np.add.reduceat(values, self._first_event_indices, 1)

    @cached_property
    def _first_event_indices(self) -> IntArray:
        return self.tied_events.time_index[0].searchsorted(np.arange(len(self.risk_sets.times)))

    def compute_log_hazard(self, coef: FloatArray, until: float = np.inf) -> FloatArray:
        """Return the log cumulative hazard (batch,) at ``until``, where all columns are 0.

        It is NaN for a problem with no events by then.
        """
        _, fractions = self.compute_fractions(coef, np.arange(len(coef)))
        is_included = is_at_most(
            self.risk_sets.times[self.tied_events.time_index], until, TIME_TOLERANCE
        )
        steps = fractions.mass / fractions.total * is_included
        maximum = np.where(steps > 0, fractions.maximum, fractions.maximum.max()).min(
            1, keepdims=True
        )
        hazard = (steps * np.exp(np.minimum(maximum - fractions.maximum, 0))).sum(1)
        return np.log(np.where(hazard > 0, hazard, np.nan)) - maximum[:, 0]

    def compute_hazard_steps(self, coef: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the event times, the baseline's steps (batch, times), and a reference (batch,).

        The steps are those of a patient whose linear predictor equals the reference.
        """
        _, fractions = self.compute_fractions(coef, np.arange(len(coef)))
        times, reference = self.risk_sets.times, fractions.maximum.min(1, keepdims=True)
        steps = fractions.mass / fractions.total * np.exp(reference - fractions.maximum)
        return times, sum_by_group(self.tied_events.time_index, steps, len(times)), reference[:, 0]

    def estimate_baseline(self, coef: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the baseline of a batch of one at increasing event times, as R's ``survfit``.

        The arrays are the log cumulative hazard where all columns are 0, its variance given the
        coefficients, and the column means at which it is uncorrelated with them.
        """
        _, fractions = self.compute_fractions(coef[None], np.arange(1))
        step = fractions.mass / fractions.total
        square = step / fractions.total
        if self.risk_sets.unit_weights is not None:
            event_weights = self.weights[0, self.risk_sets.event_rows]
            size = (
                np.add.reduceat(event_weights**2, self.risk_sets.starts)
                / self.sum_by_event_time(fractions.mass)[0]
            )
            square = square * size[self.tied_events.time_index]
        sums = self.sum_by_event_time(
            np.vstack([step, square, step * fractions.compute_means(self.x)[0]])
        )
        sums = np.cumsum(sums[:, ::-1], axis=1)
        maximum = np.broadcast_to(fractions.maximum, step.shape)[0, self._first_event_indices[::-1]]
        return np.log(sums[0]) - maximum, sums[1] / sums[0] ** 2, (sums[2:] / sums[0]).T

    def compute_time_trend(self, coef: FloatArray) -> TimeTrend:
        """Return the terms with time transformed to the Kaplan-Meier risk before each event."""
        risk_sets, event_counts = self.risk_sets, self.sum_by_event_time(self.tied_events.mass)[0]
        survival = (1 - event_counts / np.cumsum(self.weights[0])[risk_sets.last])[::-1]
        transformed_time = 1 - np.cumprod(np.r_[1, survival[:-1]])[::-1]
        x, fractions = self.compute_fractions(coef[None], np.arange(1))
        means, times = fractions.compute_means(x), transformed_time[self.tied_events.time_index]
        residuals = self._compute_schoenfeld_residuals(x, fractions, means[0])
        information = [
            (
                compute_gram(x, fractions.distribute_events(power))
                - compute_gram(means, fractions.mass * power)
            )[0]
            for power in (np.ones(times.shape), times, times * times)
        ]
        compute_score_residuals = partial(self.compute_score_residuals, coef, transformed_time)
        transformed_time, weights = (
            transformed_time.repeat(risk_sets.tie_counts),
            self.weights[0, risk_sets.event_rows],
        )
        return TimeTrend(
            residuals @ (weights * transformed_time),
            information,
            residuals,
            transformed_time,
            weights,
            compute_score_residuals,
        )

    def _compute_schoenfeld_residuals(
        self, x: FloatArray, fractions: HazardFractions, means: FloatArray
    ) -> FloatArray:
        """Return each event's predictors, less their mean over the risk sets at its time."""
        tied_means = self.sum_by_event_time(means * fractions.mass) / self.sum_by_event_time(
            fractions.mass
        )
        return x[:, self.risk_sets.event_rows] - tied_means.repeat(self.risk_sets.tie_counts, 1)
