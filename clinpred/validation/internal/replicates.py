"""The metrics of one block of bootstrap resamples: all that a worker returns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clinpred.metrics.batch import PredictionBatch, ResampledPredictions
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.registry import select_metrics
from clinpred.numerics.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_tail_sums,
    divide_or_nan,
)
from clinpred.numerics.optimisation.result import FitResult
from clinpred.numerics.resampling import create_generators, run_parallel
from clinpred.numerics.tolerance import add_margin
from clinpred.validation.internal.learners import Learner, require_enough_fits
from clinpred.variance.estimators import ClusterVariance

THRESHOLD_STEPS = 1000
"""Positives are counted at the thresholds that are multiples of its reciprocal."""
TRAINING, ORIGINAL, OUT_OF_BAG = range(3)
"""The sets of weights under which a resample's model is evaluated."""


class Replicates(NamedTuple):
    """``values`` and ``curves`` are (resample, set of weights, metric or grid point).

    ``sds`` is the SD of each model's linear predictor in the last set of weights that has a curve.
    ``positives`` is (set of weights, class, threshold), summed over resamples.
    """

    values: FloatArray
    curves: FloatArray
    sds: FloatArray
    risks: FloatArray
    status: IntArray
    terms: BoolArray
    positives: FloatArray
    messages: tuple[str, ...]

    @classmethod
    def concatenate(cls, blocks: Sequence[Replicates]) -> Replicates:
        """Return the replicates of all ``blocks``, in order."""
        *arrays, positives, messages = zip(*blocks, strict=True)
        return cls._make([*map(np.concatenate, arrays), np.sum(positives, 0), sum(messages, ())])


@dataclass(frozen=True, eq=False)
class Resampler:
    """Refits ``learner`` in bootstrap samples, and evaluates each model there and on the original.

    Without a ``learner`` the predictions are fixed. The calibration curves are retained at the
    predictions in ``grid``, and the risks for ``tracked_rows``. Frequency weights are expanded.
    The metrics in ``out_of_bag_names`` are also evaluated on the rows that a resample omits.
    """

    predictions: Predictions
    grid: FloatArray
    seed: int
    learner: Learner | None = None
    tracked_rows: IntArray = field(default_factory=lambda: np.arange(0))
    out_of_bag_names: Collection[str] = ()
    knot_count: int | None = None

    @cached_property
    def out_of_bag_fraction(self) -> float:
        """The expected proportion of the sampling units that a resample omits."""
        estimator = self.predictions.variance_estimator
        if not isinstance(estimator, ClusterVariance):
            return float(np.exp(-1))
        sizes = np.bincount(estimator.unit_strata)[estimator.unit_strata]
        return float(np.mean((1 - 1 / sizes) ** (sizes - (estimator.strata is not None))))

    def run(self, blocks: Sequence[range], n_jobs: int) -> Replicates:
        """Return the replicates of all ``blocks``."""
        replicates = Replicates.concatenate(list(run_parallel(self, blocks, n_jobs, "Bootstrap")))
        require_enough_fits(replicates.status, replicates.messages)
        return replicates

    def __call__(self, block: range) -> Replicates:
        generators = create_generators(self.seed, block)
        training = self.predictions.variance_estimator.draw_replicate_weights(generators)
        return self.evaluate(training, generators, self.predictions.weights)

    def evaluate(
        self, training: FloatArray, generators: Sequence[np.random.Generator], original: FloatArray
    ) -> Replicates:
        """Return the replicates of (resample, row) ``training`` weights from ``original``."""
        predictions, weight_sets = self.predictions, [training]
        if self.learner is None:
            fixed = np.broadcast_to(predictions.linear_predictor, training.shape)
            fits = FitResult(np.zeros(len(training), int), score=fixed)
        else:
            fits = self.learner.refit_and_predict(training, generators, predictions.horizon)
            weight_sets.append(original)
        if self.out_of_bag_names:
            out_of_bag = (training == 0) * original
            weight_sets.append(np.where(out_of_bag.any(1, keepdims=True), out_of_bag, original))
        linear_predictor, is_usable = fits.score, fits.has_finite_maximum
        if not is_usable.all():
            linear_predictor = np.where(
                is_usable[:, None], fits.score, predictions.linear_predictor
            )
        resampled = ResampledPredictions(
            predictions, linear_predictor, weight_sets, self.knot_count
        )
        batches, grid = resampled.build_batches(), resampled.link.forward(self.grid)
        values = np.array([self._compute_values(batch) for batch in batches])
        batches = batches[:OUT_OF_BAG]
        curves = np.stack([batch.link.inverse(batch.curve(grid)) for batch in batches], 1)
        risks = predictions.outcome.target.link.inverse(linear_predictor[:, self.tracked_rows])
        terms = np.zeros((len(training), 0), bool) if fits.terms is None else fits.terms
        return Replicates(
            values.transpose(2, 0, 1)[is_usable],
            curves[is_usable],
            batches[-1].regression.line.sd[is_usable],
            risks[is_usable].astype(np.float32),
            fits.status,
            terms[is_usable],
            np.array([_count_positives(batch, is_usable) for batch in batches]),
            fits.messages,
        )

    def _compute_values(self, batch: PredictionBatch) -> list[FloatArray]:
        return [
            metric.compute_value(batch)
            if batch.index != OUT_OF_BAG or name in self.out_of_bag_names
            else batch.observed_mean * np.nan
            for name, metric in select_metrics(self.predictions.outcome.target).items()
        ]


def _count_positives(batch: PredictionBatch, is_usable: BoolArray) -> FloatArray:
    """Return the false and true positives per patient at each threshold, summed over resamples."""
    points, size = batch.outcomes, THRESHOLD_STEPS + 1
    if not batch.predictions.outcome.is_risk:
        return np.zeros((2, size))
    cells = (batch.compute_risk(points) * add_margin(THRESHOLD_STEPS)).astype(np.intp)
    cells += size * points.y.astype(np.intp)
    weights = points.weights * (is_usable / batch.case_mix.total_weight)[:, None]
    return compute_tail_sums(np.bincount(cells.ravel(), weights.ravel(), 2 * size).reshape(2, -1))


def compute_finite_mean(values: FloatArray) -> FloatArray:
    """Return the mean over the resamples with a finite value; NaN if they are under half."""
    is_finite = np.isfinite(values)
    count = is_finite.sum(0)
    return divide_or_nan(np.where(is_finite, values, 0).sum(0), count * (2 * count >= len(values)))


def compute_percentile_limits(values: FloatArray, level: float) -> FloatArray:
    """Return the (lower/upper, ...) percentile limits over those same resamples."""
    is_undefined, is_finite = np.isnan(compute_finite_mean(values)), np.isfinite(values)
    values = np.where(is_undefined, 0, np.where(is_finite, values, np.nan))
    quantile = np.quantile if (is_finite | is_undefined).all() else np.nanquantile
    limits = quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    return np.where(is_undefined, np.nan, limits)
