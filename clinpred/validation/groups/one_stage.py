"""One-stage pooling: mixed models of the patients of all groups.

Each metric gives every group a *working value* on its scale, which is linear in the group's data.
It therefore exists where the group's own estimate does not, as with no events, and its variance
does not depend on the group's luck.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from clinpred.metrics.accuracy.measures import Loss, LossMetric
from clinpred.metrics.base import Metric
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.calibration.measures import CurveDistance
from clinpred.metrics.discrimination.measures import RankMetric
from clinpred.metrics.registry import METRICS
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, divide_or_nan
from clinpred.numerics.counts.count_tests import MIN_EXPECTED
from clinpred.numerics.inference.intervals import transform_to_scale
from clinpred.numerics.inference.meta_analysis import shrink_for_linearisation
from clinpred.numerics.inference.random_intercept import ClusteredData, fit_random_intercept
from clinpred.numerics.likelihoods.cox import CoxLikelihood
from clinpred.numerics.likelihoods.glm import solve_intercept_shift
from clinpred.numerics.links import CLOGLOG, LOG, LOGIT, Link
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.roots import find_increasing_root
from clinpred.validation.groups.group_samples import GroupSamples

_BIN_WIDTH = 0.02
"""Linear predictors this close are merged within a group, which changes an intercept by 1e-5."""
_MAX_STANDARD_SCORE = 6
"""An event that was predicted to be impossible would otherwise have an unbounded working value."""
_MIN_SLOPE_SIZE = 10
"""The size from which a group's own slope is a better starting value than one Newton step."""

_QUASI_CLOGLOG = replace(
    CLOGLOG,
    cumulant=lambda eta: (eta + special.exp1(np.exp(eta.clip(-700, 60))), CLOGLOG.inverse(eta)),
)
"""The quasi-likelihood whose score is ``y - mean``, as the calibration intercept requires."""

type MeanEstimates = list[tuple[float, FloatArray]]
"""Each group's mean and its influence."""


class WorkingValues(NamedTuple):
    """Each group's working value and variance, and any maximum-likelihood mean."""

    values: FloatArray
    variances: FloatArray
    mean: float = np.nan


@dataclass(frozen=True, eq=False)
class OneStageModels(GroupSamples):
    """The mixed model of each metric."""

    def compute_working_values(self, metric: Metric) -> WorkingValues:
        """Return the working values of ``metric``; NaN where a group has no information on it."""
        is_continuous = self.predictions.outcome.is_continuous
        if isinstance(metric, CurveDistance):
            return self._build_undefined()
        if metric.name == "oe_ratio":
            return self._fit_ratio()
        if metric.name == "calibration_intercept" and not is_continuous:
            return self._fit_intercept()
        if metric.name == "calibration_slope":
            return self._linearise_slopes()
        if isinstance(metric, LossMetric):
            return self._linearise_losses(metric)
        return self._linearise_estimates(metric)

    @cached_property
    def _outcome_estimates(self) -> MeanEstimates:
        return [group.estimate_mean(np.positive) for group in self.groups]

    @cached_property
    def _observed_means(self) -> FloatArray:
        means = np.array([mean for mean, _ in self._outcome_estimates])
        return np.minimum(means, 1) if self.predictions.outcome.is_risk else means

    @cached_property
    def _count_variances(self) -> FloatArray:
        """The variance of each group's observed count, given its predictions."""
        if (
            self.predictions.outcome.is_binary
            and self.predictions.variance_estimator.is_model_based
        ):
            return self.sizes
        variances, means = [], self.sum_rows(self.fitted_means) / self.patient_counts
        for index, (group, rows) in enumerate(zip(self.groups, self.group_rows, strict=True)):
            influence = self._outcome_estimates[index][1] * self.patient_counts[index]
            residuals = influence - (self.fitted_means[rows] - means[index])
            variances.append(group.compute_covariance(residuals[None]).item())
        smoothed = self.smooth_variances(np.array(variances), self.sizes)
        return np.where(smoothed > 1e-8 * self.sizes, smoothed, self.sizes)

    def _fit_ratio(self) -> WorkingValues:
        """Fit a quasi-Poisson model with a random intercept and the offset log E."""
        expected = np.maximum(self.sum_rows(self.predictions.risk), MIN_EXPECTED)
        if expected.max() == MIN_EXPECTED:
            return self._build_undefined()
        linear_predictor = np.log(expected / self.patient_counts)
        return self._fit_shifts(
            LOG, linear_predictor, self.patient_counts, np.arange(len(expected))
        )

    def _fit_intercept(self) -> WorkingValues:
        """Fit a model with a random intercept and the linear predictor as offset."""
        link = _QUASI_CLOGLOG if self.batch.link is CLOGLOG else self.batch.link
        x = self.batch.resampled.linear_predictor[0, np.concatenate(self.group_rows)]
        weights = np.concatenate([group.predictions.weights for group in self.groups])
        codes = np.arange(len(self.groups)).repeat([len(rows) for rows in self.group_rows])
        bins = ((x - x.min()) / _BIN_WIDTH).astype(np.int64)
        keys, cells = np.unique(codes * (bin_count := bins.max() + 1) + bins, return_inverse=True)
        totals = np.bincount(cells, weights)
        return self._fit_shifts(
            link, np.bincount(cells, weights * x) / totals, totals, keys // bin_count
        )

    def _fit_shifts(
        self, link: Link, offset: FloatArray, weights: FloatArray, codes: Array
    ) -> WorkingValues:
        """Fit the random intercepts. A group's total is sufficient, so rows take its mean outcome.

        Each group's rows are weighted so that their information equals the precision of its count.
        """
        y = self._observed_means[codes]
        (start,) = solve_intercept_shift(
            link, offset[None], weights[None], np.average(y, weights=weights, keepdims=True)
        )
        if np.isnan(start + self.overall_shift):
            return self._build_undefined()
        derivatives = np.bincount(
            codes, weights * link.mean_derivative(link.inverse(offset + start))
        )
        weights = weights * (derivatives / self._count_variances)[codes]
        columns = [np.ones(len(y))]
        if self.log_sizes is not None:
            columns.append(self.log_sizes[codes])
        data = ClusteredData(weights, np.bincount(codes), link, y, np.array(columns), offset)
        fit = fit_random_intercept(data, np.array([start, 0])[: len(columns)])
        score, information = data.compute_group_scores(fit.eta, fit.effects)
        shifts = (fit.eta - offset)[np.cumsum(data.sizes) - 1] + fit.effects
        variances = divide_or_nan(1.0, information * (information > 1e-8))
        limit = _MAX_STANDARD_SCORE * np.sqrt(information)
        values = shifts + score.clip(-limit, limit) * variances
        return WorkingValues(values, variances, fit.coefficients[0])

    def _linearise_slopes(self) -> WorkingValues:
        """Return one Newton step from each group's shrunken slope, with stratified intercepts."""
        metric = METRICS["calibration_slope"]
        indices = [index for index, group in enumerate(self.groups) if _has_slope(group.batch)]
        batches, start = (
            [self.groups[index].batch for index in indices],
            metric.compute_value(self.batch),
        )
        if not indices or np.isnan(start[0]):
            return self._build_undefined()

        def evaluate(slopes: FloatArray) -> FloatArray:
            terms, slopes = (
                np.full((2, len(self.groups)), np.nan),
                np.resize(slopes, len(self.groups)),
            )
            terms[:, indices] = np.transpose(
                [*map(_evaluate_slope, batches, slopes[indices], strict=True)]
            )
            return np.where(terms[1] > 1e-12, terms, np.nan)

        step = divide_or_nan(1.0, np.nansum(evaluate(start)[1], keepdims=True))
        common = find_increasing_root(
            lambda slope: -np.nansum(evaluate(slope)[0], keepdims=True) * step,
            start,
            np.ones(1),
            tolerance=1e-6,
        )
        score, information = evaluate(common)
        is_model_based = self.predictions.variance_estimator.is_model_based
        is_large = self.sizes >= _MIN_SLOPE_SIZE
        own_slopes, own_errors = self._estimate_own_values(metric, is_large | (not is_model_based))
        variances = 1 / information
        if not is_model_based:
            ratios = own_errors**2 * evaluate(np.where(np.isnan(own_slopes), common, own_slopes))[1]
            if np.isfinite(ratios).any():
                variances = self.smooth_variances(
                    np.minimum(ratios, 4 * np.nanmedian(ratios)) * variances, variances
                )
        is_reliable = is_large & np.isfinite(own_slopes)
        points = shrink_for_linearisation(
            np.where(is_reliable, own_slopes, common + score / information), variances
        )
        score, information = evaluate(np.nan_to_num(points))
        return WorkingValues(points + score / information, variances)

    def _linearise_estimates(self, metric: Metric) -> WorkingValues:
        """Linearise the groups' own estimates. A proportion of pairs is unbiased in any group."""
        values, errors = self._estimate_own_values(metric)
        counts: Array = self.sizes
        if isinstance(metric, RankMetric):
            counts = np.array([metric.count_pairs(group.predictions) for group in self.groups])
        shapes = divide_or_nan(1.0, counts)
        return self._linearise(
            metric, np.positive, values[None], errors[None, None] ** 2, shapes, shapes
        )

    def _linearise_losses(self, metric: LossMetric) -> WorkingValues:
        """Linearise a function of the groups' mean losses."""
        estimates = [self._estimate_losses(metric.loss, is_null) for is_null in metric.models]
        means, covariances = self._collect_moments(estimates)
        return self._linearise(
            metric, metric.transform, means, covariances, self._mean_shapes, 1 / self.sizes
        )

    def _linearise(
        self,
        metric: Metric,
        transform: Callable[..., Array],
        means: FloatArray,
        covariances: FloatArray,
        mean_shapes: FloatArray,
        shapes: FloatArray,
    ) -> WorkingValues:
        """Expand ``transform`` of (component, group) ``means`` about their shrunken values.

        The variances of the means and of the result are about proportional to ``mean_shapes`` and
        ``shapes``.
        """
        variances = [self.smooth_variances(row, mean_shapes) for row in covariances.diagonal().T]
        points = np.array([*map(shrink_for_linearisation, means, variances, strict=True)])
        with np.errstate(invalid="ignore", over="ignore"):  # a complex step gives the gradient
            steps = transform(*(points[:, None] + 1e-30j * np.eye(len(means))[..., None]))
        values, gradient = transform_to_scale(steps[0].real, steps.imag * 1e30, metric.scale)
        own_variances = np.einsum("ig,ijg,jg->g", gradient, covariances, gradient)
        values = values + (gradient * (means - points)).sum(0)
        return WorkingValues(values, self.smooth_variances(own_variances, shapes))

    @property
    def _mean_shapes(self) -> FloatArray:
        return self.sizes / self.patient_counts**2

    @cached_property
    def _null_predictions(self) -> FloatArray:
        """Each group's shrunken mean outcome. Its own mean would understate the null loss."""
        _, covariances = self._collect_moments([self._outcome_estimates])
        variances = self.smooth_variances(covariances[0, 0], self._mean_shapes)
        return shrink_for_linearisation(self._observed_means, variances)

    def _estimate_losses(self, loss: Loss, is_null: bool) -> MeanEstimates:
        estimates = []
        for group, mean in zip(self.groups, self._null_predictions, strict=True):
            risk = group.predictions.risk
            prediction = np.full(len(risk), mean) if is_null else risk
            estimates.append(group.estimate_mean(partial(_apply_loss, loss, prediction)))
        return estimates

    def _collect_moments(self, estimates: list[MeanEstimates]) -> tuple[FloatArray, FloatArray]:
        """Return (component, group) means and (component, component, group) covariances."""
        covariances = [
            group.compute_covariance(np.array([influence for _, influence in components]))
            for group, *components in zip(self.groups, *estimates, strict=True)
        ]
        return np.array([[mean for mean, _ in row] for row in estimates]), np.stack(covariances, -1)

    def _estimate_own_values(
        self, metric: Metric, is_selected: BoolArray | bool = True
    ) -> FloatArray:
        """Return the (value/standard error, group) estimates of the selected groups."""
        estimates = np.full((2, len(self.groups)), np.nan)
        for index in np.flatnonzero(np.resize(is_selected, len(self.groups))):
            estimates[:, index] = metric.compute_estimate(self.groups[index].batch)[:2]
        return estimates

    def _build_undefined(self) -> WorkingValues:
        return WorkingValues(*np.full((2, len(self.groups)), np.nan))


def _apply_loss(loss: Loss, prediction: FloatArray, y: FloatArray) -> FloatArray:
    return loss(y, prediction)


def _has_slope(batch: PredictionBatch) -> bool:
    has_outcomes = batch.has_both_outcomes[0] or batch.regression.risk_sets is not None
    return bool(has_outcomes and batch.distinct_count > 1)


def _evaluate_slope(batch: PredictionBatch, slope: float) -> tuple[float, float]:
    """Return the score and information of a group's calibration slope, whatever its intercept."""
    link, points, risk_sets = batch.link, batch.regression.points, batch.regression.risk_sets
    x, weights = points.linear_predictor, points.weights
    if risk_sets is not None:
        likelihood = CoxLikelihood(risk_sets, risk_sets.sort_rows(x), risk_sets.sort_rows(weights))
        terms = likelihood.evaluate(np.array([[slope]]), np.arange(1), InformationPrecision.EXACT)
        assert terms.information is not None
        return terms.gradient.item(), terms.information.item()
    means = link.inverse(
        slope * x + solve_intercept_shift(link, slope * x, weights, points.compute_mean(points.y))
    )
    curvature = weights * link.mean_derivative(means) + 1e-300
    x = x - np.average(x, weights=curvature)
    score = (weights * (points.y - means) * x).sum()
    if link is LOGIT:
        # The modified profile likelihood removes the bias from estimating the intercept.
        score += np.average((0.5 - means) * x, weights=curvature)
    return score, (curvature * x * x).sum()
