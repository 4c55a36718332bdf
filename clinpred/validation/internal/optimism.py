"""Corrected values and their intervals, from the metrics of bootstrap models.

An array called ``rows`` is (estimate/lower/upper, metric or grid point).
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from clinpred.metrics.batch import PredictionBatch, ResampledPredictions
from clinpred.metrics.estimates import compute_exact_values, compute_metric_values
from clinpred.metrics.registry import METRICS
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.intervals import (
    compute_normal_quantile,
    compute_student_width_ratio,
    compute_wilson_interval,
)
from clinpred.numerics.inference.out_of_bag import CorrectedSkill, correct_skill, standardise_slopes
from clinpred.numerics.resampling import create_generators, run_parallel
from clinpred.validation.internal.corrected_curve import RescaledCurve
from clinpred.validation.internal.replicates import (
    ORIGINAL,
    OUT_OF_BAG,
    TRAINING,
    Replicates,
    Resampler,
    compute_finite_mean,
    compute_percentile_limits,
)

type BootstrapMethod = Literal["out_of_bag", "harrell", "632+"]
type BootstrapInterval = Literal["optimism", "location_shifted", "two_stage"]

INNER_RESAMPLES = 40
"""Resamples within each resample of the two-stage interval."""
MARGIN, CURVE_MARGIN, BENEFIT_MARGIN = 0.5, 1.25, 1.0
"""Fractions of the optimism by which limits are extended, chosen by simulation.

Harrell's method treats a weak model's noise as signal, and so detects only half of the optimism in
its calibration curve. Resamples also cross thresholds that the model itself rarely reaches, and so
can overstate the optimism in its net benefit.
"""
RANK_MARGIN, SLOPE_MARGIN = 0.1, 0.2
"""The same fractions for the out-of-bag correction, which has little bias."""
_SLOPE = "calibration_slope"


def select_out_of_bag_metrics(method: BootstrapMethod, names: Collection[str]) -> list[str]:
    """Return those of ``names`` that ``method`` evaluates on out-of-bag rows.

    Harrell's correction of a mean loss is nearly unbiased, so the default retains it. The default
    replaces it for the metrics that have a constant value without information.
    """
    if method == "out_of_bag":
        return [name for name in names if np.isfinite(_get_no_information_value(name))]
    return list(names) if method == "632+" else []


def _get_no_information_value(name: str) -> float:
    return np.nan if (value := METRICS[name].no_information_value) is None else value


@dataclass(frozen=True, eq=False)
class Correction:
    """The correction of the apparent performance in ``batch`` by the models of ``resampler``."""

    method: BootstrapMethod
    batch: PredictionBatch
    resampler: Resampler
    replicates: Replicates
    level: float

    @cached_property
    def apparent_values(self) -> dict[str, float]:
        """The apparent value of each metric."""
        return compute_exact_values(self.batch)

    @cached_property
    def _apparent(self) -> FloatArray:
        return np.array(list(self.apparent_values.values()))

    @cached_property
    def _names(self) -> list[str]:
        return list(self.apparent_values)

    @cached_property
    def _no_information(self) -> FloatArray:
        return _compute_no_information(self.resampler)

    @cached_property
    def _skill_rows(self) -> dict[str, FloatArray]:
        """The estimate and limits of each metric that has an out-of-bag correction."""
        skills = self._correct_skills(self._apparent, self.replicates)
        return {name: self._build_skill_limits(name, skill) for name, skill in skills.items()}

    @cached_property
    def rescaled_curve(self) -> RescaledCurve | None:
        """The curve that has the out-of-bag slope; None if there is no such slope."""
        if _SLOPE not in self._skill_rows or abs(slope := self.apparent_values[_SLOPE]) < 1e-6:
            return None
        return RescaledCurve(self.batch, self._skill_rows[_SLOPE] / slope)

    def correct_metrics(self, interval: BootstrapInterval, n_jobs: int) -> FloatArray:
        """Return the rows of corrected metrics, with limits of the kind ``interval``."""
        names, values, level = self._names, self.replicates.values, self.level
        estimate = self._correct_values(self._apparent, self.replicates)
        margins = np.array([CURVE_MARGIN if METRICS[n].is_from_curve else MARGIN for n in names])
        if self.rescaled_curve is not None:
            margins[:] = MARGIN
            for name, distance in self.rescaled_curve.compute_distances().items():
                estimate[names.index(name)] = distance
        if interval == "two_stage":
            blocks = [range(index, index + 1) for index in range(len(self.replicates.status))]
            estimates = np.array(
                list(run_parallel(self._correct_resample, blocks, n_jobs, "Two-stage"))
            )
            return np.vstack([estimate, compute_percentile_limits(estimates, level)])
        if interval == "location_shifted":
            limits = compute_percentile_limits(values[:, TRAINING], level)
            return np.vstack([estimate, limits + estimate - self._apparent])
        rows = _build_limits(names, estimate, self._metric_half_widths, level)
        rows = widen_limits(rows, self._apparent, margins)
        for name, column in self._skill_rows.items():
            rows[:, names.index(name)] = column
        return rows

    def correct_curve(self) -> FloatArray:
        """Return the rows of the corrected calibration curve, at the grid of ``resampler``."""
        link, grid, curves = self.batch.link, self.resampler.grid, self.replicates.curves
        (apparent,) = link.inverse(self.batch.curve(link.forward(grid)))
        offsets = np.outer([0, -1, 1], self._compute_half_width(curves))
        if self.rescaled_curve is None:
            return widen_limits(
                apparent - _compute_optimism(curves) + offsets, apparent, CURVE_MARGIN
            )
        intercept = self._metric_half_widths[self._names.index("calibration_intercept")]
        curve, lower, upper = self.rescaled_curve.compute_limits(grid, intercept)
        rows = [curve, np.fmin(curve + offsets[1], lower), np.fmax(curve + offsets[2], upper)]
        return widen_limits(np.array(rows), apparent, SLOPE_MARGIN, SLOPE_MARGIN)

    def compute_positives_optimism(self) -> FloatArray:
        """Return the (class, threshold) optimism in positives per patient.

        The chance difference in the resamples' prevalence is removed: treating all has no optimism.
        """
        if self.rescaled_curve is not None and self.batch.predictions.outcome.is_risk:
            return self.rescaled_curve.compute_positives_optimism()
        training, original = self.replicates.positives / len(self.replicates.values)
        optimism = training - original
        return optimism - optimism[:, :1] * np.nan_to_num(divide_or_nan(original, original[:, :1]))

    @property
    def benefit_margin(self) -> float:
        """The fraction of its optimism by which the limits of net benefit are extended."""
        return BENEFIT_MARGIN if self.rescaled_curve is None else MARGIN

    def _correct_values(self, apparent: FloatArray, replicates: Replicates) -> FloatArray:
        if self.method == "632+":
            out_of_bag = compute_finite_mean(replicates.values[:, OUT_OF_BAG])
            return _compute_632_plus(apparent, out_of_bag, self._no_information)
        estimate = apparent - _compute_optimism(replicates.values)
        for name, skill in self._correct_skills(apparent, replicates).items():
            estimate[self._names.index(name)] = _get_no_information_value(name) + skill.value
        return estimate

    def _correct_skills(
        self, apparent: FloatArray, replicates: Replicates
    ) -> dict[str, CorrectedSkill]:
        """Return the out-of-bag corrections that are defined, by metric."""
        skills = {}
        for name in self.resampler.out_of_bag_names if self.method == "out_of_bag" else ():
            index, null = self._names.index(name), _get_no_information_value(name)
            draws = replicates.values[:, [ORIGINAL, OUT_OF_BAG], index].T - null
            if name == _SLOPE:
                draws = standardise_slopes(draws, replicates.sds)
            skills[name] = correct_skill(
                apparent[index] - null, *draws, is_long_tailed=name == _SLOPE
            )
        return {name: skill for name, skill in skills.items() if np.isfinite(skill.value)}

    def _build_skill_limits(self, name: str, skill: CorrectedSkill) -> FloatArray:
        """Return the estimate and its limits, from the variation between out-of-bag samples."""
        apparent, estimate = (
            self.apparent_values[name],
            _get_no_information_value(name) + skill.value,
        )
        fraction = self.resampler.out_of_bag_fraction
        # A fraction f of a sample has (1 - f) / f times its variance, about the sample's value.
        standard_error = skill.out_of_bag_sd * np.sqrt(fraction / (1 - fraction))
        half_width = compute_normal_quantile(self.level) * standard_error * self._width_inflation
        margin = (SLOPE_MARGIN if name == _SLOPE else RANK_MARGIN) * abs(apparent - estimate)
        rows = _build_limits([name], np.array([estimate]), np.array([half_width]), self.level)[:, 0]
        rows += [0, -margin, margin]
        if name == _SLOPE and apparent > 0:
            # A model with signal S has a true slope of (S + z * sqrt(S)) * se**2 * apparent, for a
            # standard normal z. Over all S, its quantile is never below -(z * se)**2 / 4.
            bound = (half_width + margin) ** 2 / (4 * apparent)
            rows[1:] = min(max(rows[1], -bound), estimate), max(rows[2], min(bound, -rows[1]))
        return rows

    @cached_property
    def _width_inflation(self) -> float:
        """Resamples of few clusters understate the variation, which Student's t corrects."""
        df = self.resampler.predictions.variance_estimator.get_degrees_of_freedom()
        return np.sqrt(1 + 1 / df) * compute_student_width_ratio(df, self.level)

    @cached_property
    def _metric_half_widths(self) -> FloatArray:
        half_widths = self._compute_half_width(self.replicates.values)
        # A median distance follows the curve's error at one point, which may be its largest.
        half_widths[self._names.index("e50")] = half_widths[self._names.index("e90")]
        return half_widths

    def _compute_half_width(self, values: FloatArray) -> FloatArray:
        """Return the longer arm of the percentile interval of the optimism.

        A resample's model is to the original sample as the model is to its population, so the
        optimism varies as the error of the apparent value does.
        """
        optimism = values[:, TRAINING] - values[:, ORIGINAL]
        lower, upper = compute_percentile_limits(optimism, self.level)
        mean = compute_finite_mean(optimism)
        return np.maximum(upper - mean, mean - lower) * self._width_inflation

    def _correct_resample(self, block: range) -> FloatArray:
        """Return the corrected metrics of one resample, from a bootstrap within it."""
        resampler = self.resampler
        assert resampler.learner is not None
        weights, (generator,) = (
            resampler.predictions.weights,
            create_generators(resampler.seed, block),
        )
        training = resampler.predictions.variance_estimator.draw_replicate_weights([generator])
        outer = resampler.evaluate(training, [generator], weights).values
        if not len(outer):
            return np.full(outer.shape[2], np.nan)
        clusters = resampler.predictions.weighting.get_clusters(resampler.predictions.rows)
        units = np.arange(len(weights)) if clusters is None else clusters
        codes, first_rows = np.unique(units, return_index=True)
        sample, inner = np.repeat(codes, np.rint(training[0] / weights)[first_rows].astype(int)), []
        for indices in resampler.learner.split_refits(INNER_RESAMPLES):
            draws = (generator.choice(sample, len(sample)) for _ in indices)
            counts = np.array([np.bincount(draw, None, len(codes))[units] for draw in draws])
            inner.append(
                resampler.evaluate(counts * weights, [generator] * len(counts), training[0])
            )
        return self._correct_values(outer[0, TRAINING], Replicates.concatenate(inner))


def widen_limits(
    rows: FloatArray,
    apparent: FloatArray,
    far_margin: FloatArray | float = MARGIN,
    near_margin: float = MARGIN,
) -> FloatArray:
    """Return ``rows`` with each limit extended by a fraction of the optimism.

    ``near_margin`` applies on the side of the apparent value. The correction is itself uncertain,
    and is smallest when the apparent value is most favourable by chance. Without a margin,
    intervals undercover in small samples; in large ones the margin vanishes.
    """
    optimism = np.nan_to_num(apparent - rows[0])
    shifts = np.array([-far_margin * optimism, near_margin * optimism])
    return rows + np.array([0 * optimism, shifts.min(0), shifts.max(0)])


def _build_limits(
    names: list[str], estimate: FloatArray, half_width: FloatArray, level: float
) -> FloatArray:
    """Return rows with symmetric limits; for a proportion, with Wilson's."""
    rows, variance = estimate + np.outer([0, -1, 1], half_width), estimate * (1 - estimate)
    is_proportion = np.array([METRICS[name].scale == "logit" for name in names])
    is_proportion &= (variance > 0) & (half_width > 0)
    size = variance * divide_or_nan(compute_normal_quantile(level), half_width) ** 2
    rows[1:, is_proportion] = compute_wilson_interval(
        estimate[is_proportion], size[is_proportion], level
    )
    return rows


def _compute_optimism(values: FloatArray) -> FloatArray:
    """Return Harrell's optimism."""
    return compute_finite_mean(values[:, TRAINING] - values[:, ORIGINAL])


def _compute_632_plus(
    apparent: FloatArray, out_of_bag: FloatArray, no_information: FloatArray
) -> FloatArray:
    """Return the estimate of Efron and Tibshirani (1997)."""
    maximum_change = no_information - apparent
    rate = np.clip(np.nan_to_num(divide_or_nan(out_of_bag - apparent, maximum_change)), 0, 1)
    adjustment = np.nan_to_num(maximum_change) * 0.368 * 0.632 * rate**2 / (1 - 0.368 * rate)
    return 0.368 * apparent + 0.632 * out_of_bag + adjustment


def _compute_no_information(resampler: Resampler) -> FloatArray:
    """Return each metric's value when the predictions are permuted among patients."""
    predictions, generator = resampler.predictions, np.random.default_rng([resampler.seed, 5])
    count = int(np.clip(200_000 // predictions.n, 2, 200))
    permuted = np.array([generator.permutation(predictions.linear_predictor) for _ in range(count)])
    (batch,) = ResampledPredictions(predictions, permuted, [predictions.weights]).build_batches()
    return np.array(
        [
            compute_finite_mean(values)
            if (exact := METRICS[name].no_information_value) is None
            else exact
            for name, values in compute_metric_values(batch).items()
        ]
    )
