"""Competing risks, by a Cox model of the hazard of each cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from clinpred.families.baseline import Baseline
from clinpred.families.cox import Cox
from clinpred.families.interpolated_baseline import InterpolatedBaseline
from clinpred.families.links import UNIT_INTERVAL
from clinpred.families.outcome import Outcome
from clinpred.families.stacked import OutputDerivatives, OutputFunction, StackedFamily
from clinpred.families.target import Target
from clinpred.frames.columns import Level
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.incidence import (
    HazardIntervals,
    compute_incidence_terms,
    differentiate_incidence,
    select_interval_starts,
)
from clinpred.numerics.tolerance import TIME_TOLERANCE, add_margin, is_above

MAX_INTERVAL_COUNT, RESAMPLE_INTERVAL_COUNT = 300, 16
"""Event times are merged beyond this many, for a fitted model and for a resample."""
MAX_LOG_RATIO = 200.0
_CHUNK_CELLS = 1 << 14


@dataclass(frozen=True, eq=False)
class CumulativeIncidence(OutputFunction):
    """The absolute risk of the block ``cause`` over ``intervals``.

    Their hazards hold where the linear predictors equal ``centres``. For the delta method,
    ``variances`` (causes, intervals) are those of the hazards given the coefficients, and
    ``slopes`` (causes, columns, intervals) their derivatives by the coefficients.
    """

    cause: int
    intervals: HazardIntervals
    centres: FloatArray
    variances: FloatArray | None = None
    slopes: FloatArray | None = None

    def _iterate_ratios(self, linear_predictors: FloatArray) -> Iterator[FloatArray]:
        """Yield hazard ratios (rows, causes), in chunks that fit the processor's cache."""
        ratios = np.exp((linear_predictors.T - self.centres).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
        size = max(_CHUNK_CELLS // max(self.intervals.hazard.shape[1], 1), 1)
        return (ratios[start : start + size] for start in range(0, len(ratios) or 1, size))

    def predict(self, linear_predictors: FloatArray) -> FloatArray:
        return np.concatenate([
            compute_incidence_terms(self.intervals, ratios, self.cause).increments.sum(1)
            for ratios in self._iterate_ratios(linear_predictors)
        ]).clip(max=1)  # fmt: skip

    def differentiate(self, linear_predictors: FloatArray) -> OutputDerivatives:
        assert self.variances is not None and self.slopes is not None
        chunks = []
        for ratios in self._iterate_ratios(linear_predictors):
            risk, derivatives = differentiate_incidence(self.intervals, ratios, self.cause)
            chunks.append((
                risk,
                np.matvec(derivatives, self.intervals.hazard),
                (self.slopes @ derivatives.swapaxes(1, 2)).swapaxes(0, 1),
                np.matvec(derivatives**2, self.variances).clip(0),
            ))  # fmt: skip
        return OutputDerivatives(*(np.concatenate(part, -1) for part in zip(*chunks, strict=True)))

    def serialize(self) -> dict[str, Any]:
        return {
            "kind": "incidence", "cause": self.cause, "centres": self.centres,
            "variances": self.variances, "slopes": self.slopes, **self.intervals._asdict(),
        }  # fmt: skip


class CauseSpecific(StackedFamily):
    """Cox models whose hazards give each cause's absolute risk (Benichou and Gail 1990).

    Block k models the status k + 1. Risks are product-limit sums, as in R's ``riskRegression``.
    """

    name, title, target = "cause_specific", "Cause-specific Cox", Target.CENSORED
    link_names, mean_range, block_name = ("cloglog",), UNIT_INTERVAL, "cause"
    has_intercept, has_competing_events = False, True

    @property
    def effect_name(self) -> str:
        return "cause-specific hazard ratio"

    def list_blocks(self, outcome: Outcome) -> tuple[Level, ...]:
        return outcome.causes

    def split_outcome(self, outcome: Outcome, y: FloatArray) -> list[tuple[Outcome, FloatArray]]:
        return [
            (Outcome(outcome.text, Cox.from_link(), cause), (y == status).astype(float))
            for status, cause in enumerate(outcome.causes, 1)
        ]

    def build_likelihood(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("The likelihood is the product of those of split_outcome().")

    def build_output(
        self, outcome: Outcome, baselines: Sequence[Baseline], horizon: float | None
    ) -> CumulativeIncidence:
        assert horizon is not None
        cause = outcome.causes.index(outcome.event)
        baselines[cause].evaluate_at(horizon)  # rejects a horizon outside the follow-up
        times = _list_times(baselines, horizon)
        centres = np.array([baseline.log_hazard[-1] for baseline in baselines])
        cumulative = np.array([_tabulate_hazard(baseline, times) for baseline in baselines])
        steps = np.diff(cumulative, prepend=0).clip(0)
        starts = select_interval_starts(steps, MAX_INTERVAL_COUNT)
        ends = np.r_[starts[1:], len(times)] - 1
        errors = np.diff([_tabulate_errors(item, times[ends]) for item in baselines], prepend=0)
        variances, slopes = errors[:, 0].copy(), errors.copy()
        slopes[:, 0] = 0
        intervals = HazardIntervals.from_steps(steps, starts)
        return CumulativeIncidence(cause, intervals, -centres, variances, slopes)

    def build_refit_outputs(
        self,
        outcome: Outcome,
        likelihood: Any,
        coef: FloatArray,
        horizon: float | None,
    ) -> list[OutputFunction]:
        limit = add_margin(np.array(horizon, float), TIME_TOLERANCE)
        blocks = [block.compute_hazard_steps(coef[:, index]) for block, index in likelihood.pairs]
        times = np.unique(np.concatenate([block_times for block_times, *_ in blocks]))
        steps = np.zeros((len(coef), len(blocks), len(times)))
        for k, (block_times, block_steps, _) in enumerate(blocks):
            steps[:, k, times.searchsorted(block_times)] = block_steps
        centres = np.column_stack([centre for *_, centre in blocks])
        return [
            CumulativeIncidence(
                0,
                HazardIntervals.from_steps(
                    row, select_interval_starts(row, RESAMPLE_INTERVAL_COUNT)
                ),
                row_centres,
            )
            for row, row_centres in zip(steps[..., times <= limit], centres, strict=True)
        ]

    def format_prediction(self) -> str:
        return (
            "risk of cause k by time t = sum over event times u <= t of S(u-) * h_k(u)\n"
            "h_k(u) = exp(lp_k) * (the step of -log(S0_k) at u)\n"
            "S(u) = product over event times v <= u of (1 - sum over causes of h_k(v))\n"
            "The sum needs S0 at earlier times too, which the model file and calculator hold."
        )


def _list_times(baselines: Sequence[Baseline], horizon: float) -> FloatArray:
    """Return the times up to ``horizon`` at which a hazard has a step."""
    times = np.unique(np.concatenate([baseline.times for baseline in baselines]))
    if not isinstance(baselines[0], InterpolatedBaseline):
        return times[times <= add_margin(np.array(horizon, float), TIME_TOLERANCE)]
    # Small steps approximate the linear interpolation of a saved baseline.
    knots = np.r_[0, times[times < horizon], horizon]
    return np.unique(np.linspace(knots[:-1], knots[1:], 33))


def _evaluate_saved(baseline: InterpolatedBaseline, values: FloatArray, times: FloatArray) -> Any:
    """Interpolate cumulative ``values`` (..., stored times), as ``baseline`` does its hazard."""
    knots = np.r_[min(0.9 * baseline.min_horizon, baseline.times[0] - 1e-300), baseline.times]
    return np.apply_along_axis(lambda row: np.interp(times, knots, np.r_[0, row]), -1, values)


def _tabulate_hazard(baseline: Baseline, times: FloatArray) -> FloatArray:
    """Return the cumulative hazard at ``times``, over its last value."""
    hazard = np.exp(baseline.log_hazard - baseline.log_hazard[-1])
    if isinstance(baseline, InterpolatedBaseline):
        assert baseline.last_time is not None
        if is_above(times[-1], baseline.last_time, TIME_TOLERANCE):
            baseline.evaluate_at(times[-1])  # raises the error that states its range
        return _evaluate_saved(baseline, hazard, times)
    return np.r_[0, hazard][baseline.times.searchsorted(times, "right")]


def _tabulate_errors(baseline: Baseline, times: FloatArray) -> FloatArray:
    """Return the variance of ``_tabulate_hazard``, then its derivative by each coefficient."""
    assert baseline.variance is not None
    if isinstance(baseline, InterpolatedBaseline):
        hazard = _tabulate_hazard(baseline, baseline.times)
        values = np.vstack([baseline.variance * hazard, -baseline.means.T]) * hazard
        return _evaluate_saved(baseline, values, times)
    hazard = _tabulate_hazard(baseline, times)
    steps = np.maximum(baseline.times.searchsorted(times, "right") - 1, 0)
    anchors = baseline.log_hazard[baseline.anchors.astype(int)]
    means = [-np.interp(baseline.log_hazard[steps], anchors, row) for row in baseline.means.T]
    return np.vstack([baseline.variance[steps] * hazard, *means]) * hazard
