"""Variance estimators: how the sampling design turns influences into covariances and resamples.

The *influence* of a row is the derivative of a statistic by the row's weight. Arrays of influences
have the shape (..., row).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from clinpred.frames.rows import Weighting
from clinpred.numerics.arrays import FloatArray, IntArray, divide_or_nan, dot, sum_by_group
from clinpred.numerics.chunking import sum_chunks
from clinpred.numerics.linear_algebra import combine_covariance_roots
from clinpred.numerics.resampling import draw_bootstrap_counts, draw_rescaled_counts


@dataclass(frozen=True, eq=False)
class VarianceEstimator(ABC):
    """The independent sampling units behind rows that have these ``weights``."""

    is_model_based: ClassVar[bool] = False
    """Whether a likelihood's inverse information is the covariance of its coefficients."""

    weights: FloatArray

    @abstractmethod
    def compute_unit_errors(self, influence: FloatArray) -> FloatArray:
        """Return the (..., unit) errors whose cross-products sum to the covariance."""

    def compute_variance(self, influence: FloatArray) -> FloatArray:
        """Return the variance of each statistic, with the shape ``influence.shape[:-1]``."""
        errors = self.compute_unit_errors(influence)
        return dot(errors, errors)

    def compute_covariance(self, influence: FloatArray) -> FloatArray:
        """Return the covariance matrix from a (statistic, row) ``influence``."""
        errors = self.compute_unit_errors(influence)
        return dot(errors[:, None], errors)

    def compute_covariance_root(self, influence: FloatArray) -> FloatArray:
        """Return a lower triangular root of that covariance, without squaring its condition.

        With score residuals as ``influence``, this is a root of the meat of the sandwich.
        """
        return combine_covariance_roots(self.compute_unit_errors(influence))

    def get_degrees_of_freedom(self) -> float:
        """Return the degrees of freedom of Student's t for intervals; infinity for the normal."""
        return np.inf

    def compute_degrees_of_freedom(self, influence: FloatArray) -> FloatArray:
        """Return those of each statistic, which are fewer if few units hold its ``influence``."""
        return np.full(influence.shape[:-1], self.get_degrees_of_freedom())

    @property
    @abstractmethod
    def independent(self) -> SandwichVariance:
        """The estimator for the same weights if the rows were independent."""

    def compute_design_effect(self, influence: FloatArray) -> FloatArray:
        """Return each statistic's variance divided by its variance for independent rows."""
        variance = self.independent.compute_variance(influence)
        return divide_or_nan(self.compute_variance(influence), variance)

    def draw_replicate_weights(self, generators: Sequence[np.random.Generator]) -> FloatArray:
        """Return (generator, row) bootstrap weights. Frequency weights must be expanded to rows."""
        counts = draw_bootstrap_counts(generators, len(self.weights))
        counts *= self.weights
        return counts


@dataclass(frozen=True, eq=False)
class SandwichVariance(VarianceEstimator):
    """The HC0 sandwich for independent patients.

    A frequency weight counts patients, so it enters a variance once. A sampling weight scales one
    patient's influence, so it enters squared; the ``copy_count`` stacked copies of a patient share
    that weight.
    """

    is_sampling: bool = False
    copy_count: int = 1

    @cached_property
    def variance_weights(self) -> FloatArray:
        """The multiplier of each row's squared influence in a variance."""
        return self.weights**2 * self.copy_count if self.is_sampling else self.weights

    @property
    def independent(self) -> SandwichVariance:
        return self

    def compute_unit_errors(self, influence: FloatArray) -> FloatArray:
        return influence * np.sqrt(self.variance_weights)

    def compute_variance(self, influence: FloatArray) -> FloatArray:
        # Chunks keep the squares of a large sample in the processor's cache.
        return sum_chunks(lambda chunk, w: dot(chunk * chunk, w), influence, self.variance_weights)


class ModelBasedVariance(SandwichVariance):
    """The inverse information for coefficients, and the sandwich for other statistics."""

    is_model_based = True


@dataclass(frozen=True, eq=False)
class ClusterVariance(VarianceEstimator):
    """The sandwich for units, numbered from 0 in ``clusters``, sampled with replacement in strata.

    ``strata`` holds each unit's stratum, and may include units without a row, as in the analysis of
    a subpopulation. Uncorrected, it equals ``sandwich::vcovCL(type = "HC0")`` and R's survey
    package. With ``small_sample`` it is the delete-one-unit jackknife of a weighted mean, which is
    larger where units differ in size. With no degree of freedom, every variance is NaN.
    """

    clusters: IntArray
    strata: IntArray | None = None
    small_sample: bool = False
    is_sampling: bool = False
    copy_count: int = 1

    @cached_property
    def independent(self) -> SandwichVariance:
        return SandwichVariance(self.weights, self.is_sampling, self.copy_count)

    @cached_property
    def unit_strata(self) -> IntArray:
        """The stratum of each unit."""
        return np.zeros(self.clusters.max() + 1, np.intp) if self.strata is None else self.strata

    @cached_property
    def _stratum_sizes(self) -> IntArray:
        return np.bincount(self.unit_strata)

    @cached_property
    def unit_factors(self) -> FloatArray:
        """For each unit, n / (n - 1), where its stratum has n units."""
        sizes = self._stratum_sizes[self.unit_strata]
        return divide_or_nan(sizes, (sizes - 1) * (self.design_df > 0))

    @cached_property
    def _weight_shares(self) -> FloatArray:
        return self.sum_by_unit(self.weights) / self.weights.sum()

    @cached_property
    def design_df(self) -> int:
        """The number of units that have rows, less the number of their strata."""
        strata = self.unit_strata[self._weight_shares > 0]
        return len(strata) - int(np.count_nonzero(np.bincount(strata)))

    def sum_by_unit(self, values: FloatArray) -> FloatArray:
        """Return (..., unit) sums of ``values`` (..., row)."""
        return sum_by_group(self.clusters, values, len(self.unit_strata))

    def centre_in_strata(self, totals: FloatArray) -> FloatArray:
        """Return ``totals`` (..., unit) less the mean of each unit's stratum."""
        if len(sizes := self._stratum_sizes) == 1:
            return totals - totals.mean(-1, keepdims=True)
        means = sum_by_group(self.unit_strata, totals, len(sizes)) / np.maximum(sizes, 1)
        return totals - means[..., self.unit_strata]

    def compute_unit_errors(self, influence: FloatArray) -> FloatArray:
        return self.scale_totals(self.sum_by_unit(influence * self.weights))

    def scale_totals(self, totals: FloatArray) -> FloatArray:
        """Return the unit errors from (..., unit) ``totals`` of weighted influences."""
        errors = self.centre_in_strata(totals) * np.sqrt(self.unit_factors)
        if not self.small_sample:
            return errors
        return errors / (1 - self.unit_factors * self.centre_in_strata(self._weight_shares))

    def get_degrees_of_freedom(self) -> float:
        """Return units less strata, or with ``small_sample`` those of a weighted mean."""
        return float(self.compute_degrees_of_freedom(np.ones(len(self.weights))))

    def compute_degrees_of_freedom(self, influence: FloatArray) -> FloatArray:
        if not (self.small_sample and self.design_df):
            return np.full(influence.shape[:-1], self.design_df or np.nan, float)
        variances = self.sum_by_unit(influence**2 * self.independent.variance_weights)
        return self.compute_satterthwaite_df(variances)

    def compute_satterthwaite_df(self, variances: FloatArray) -> FloatArray:
        """Return degrees of freedom from the (..., unit) ``variances`` that independent rows give.

        Equal variances give units less strata. A stratum's variance has the effective number of its
        units, less 1, as degrees of freedom, and Satterthwaite's formula combines the strata.
        """
        shares = divide_or_nan(variances, variances.sum(-1, keepdims=True))
        totals, squares = (
            sum_by_group(self.unit_strata, values, len(self._stratum_sizes))
            for values in (shares, shares**2)
        )
        stratum_df = np.fmax(divide_or_nan(totals**2, squares) - 1, 1)
        return np.fmin(1 / (totals**2 / stratum_df).sum(-1), self.design_df)

    def draw_replicate_weights(self, generators: Sequence[np.random.Generator]) -> FloatArray:
        """Return bootstrap weights of whole units; Rao and Wu's (1988) for a survey."""
        if self.strata is None:
            counts = draw_bootstrap_counts(generators, len(self.weights), self.clusters)
        else:
            counts = draw_rescaled_counts(generators, self.strata)[:, self.clusters]
        return counts * self.weights


def select_variance_estimator(
    weights: FloatArray,
    weighting: Weighting,
    rows: IntArray | None = None,
    *,
    robust: bool = False,
    copy_count: int = 1,
) -> VarianceEstimator:
    """Return the estimator for ``rows``, which index the table that ``weighting`` has read.

    ``robust`` rules out the model-based one. A survey keeps the units that have no row in ``rows``.
    """
    if not weighting.has_units:
        kind = SandwichVariance if robust or weighting.is_sampling else ModelBasedVariance
        return kind(weights, weighting.is_sampling, copy_count)
    assert rows is not None, "clusters and strata need rows"
    clusters, strata = weighting.get_clusters(rows), None
    if clusters is None or weighting.survey_strata is not None or weighting.is_sampling:
        clusters, strata = weighting.get_units().codes[rows], weighting.get_units().strata
    return ClusterVariance(
        weights, clusters, strata, weighting.small_sample, weighting.is_sampling, copy_count
    )
