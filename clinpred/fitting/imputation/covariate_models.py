"""The distribution of an incomplete predictor given the other predictors, without the outcome."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import special

from clinpred.fitting.imputation.chain_columns import ChainColumn
from clinpred.fitting.imputation.donor_pool import DonorPool
from clinpred.fitting.imputation.feature_matrix import FeatureMatrix
from clinpred.fitting.imputation.posterior_draws import (
    CoefficientSampler,
    LinearSampler,
    RandomIntercept,
)
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.likelihoods.glm import GlmLikelihood
from clinpred.numerics.links import LOGIT

SPREAD_SCALE = 0.1
"""The factor on the scales of the priors in the regression of the spread."""
MIN_HEAP_PROPORTION = 0.1
"""A value that is this frequent, such as a dose of 0, is copied from donors without a shift."""


type Proposal = Callable[[IntArray, int], tuple[IntArray, FloatArray]]
"""Returns candidate states (candidates, rows) for some rows, and their log weights. The second
argument is the number of candidates, where the possible values are too many to list."""


class CovariateModel(ABC):
    """The model of ``column``, with a random intercept if there are ``clusters``."""

    def __init__(
        self,
        column: ChainColumn,
        features: FeatureMatrix,
        clusters: IntArray | None,
        rng: np.random.Generator,
    ) -> None:
        self.column, self.features, self.clusters, self.rng = column, features, clusters, rng
        self.regressors = features.find_regressors(column)
        self._initialise_parameters()

    @abstractmethod
    def _initialise_parameters(self) -> None:
        """Set the starting values of the parameters."""

    @abstractmethod
    def draw_proposal(self) -> Proposal:
        """Return the distribution at a posterior draw of the parameters from the completed data."""


class DonorModel(CovariateModel):
    """A numeric column: regressions of its normal score's mean and spread, and a donor's residual.

    Donors are rows with a similar prediction, as in the local residual draws of Schenker and
    Taylor (1996), so no shape of distribution is assumed. Results are rounded to the support.
    """

    def _initialise_parameters(self) -> None:
        counts, scales = self.column.counts, self.features.scales[self.regressors]
        self.is_heaped = counts.max() >= MIN_HEAP_PROPORTION * counts.sum()
        self.mean_sampler = LinearSampler(scales, self.rng)
        self.spread_sampler = LinearSampler(np.r_[scales[0], scales[1:] * SPREAD_SCALE], self.rng)
        self.effects: FloatArray | float = 0.0
        if self.clusters is not None:
            self.random_intercept = RandomIntercept(self.clusters, 1.0, self.rng)

    def draw_proposal(self) -> Proposal:
        weights, spread = self.features.weights, None
        score = self.features.values[self.features.slices[self.column.name].start]
        predicted = self._draw_regression(self.mean_sampler, score - self.effects)
        if self.clusters is not None:
            information = weights / self.mean_sampler.variance
            residuals = score - predicted - self.effects
            self.effects = self.random_intercept.draw_effects(information * residuals, information)
            predicted += self.effects
        residuals = score - predicted
        if not self.is_heaped:
            roots = np.sqrt(np.abs(residuals))  # nearly normal, unlike their squares
            fitted = self._draw_regression(self.spread_sampler, roots)
            spread = np.maximum(fitted, 0.4 * roots.mean() + 1e-9) ** 2
            residuals /= spread
        return DonorPool(self.column, weights, predicted, spread, residuals, self.rng)

    def _draw_regression(self, sampler: LinearSampler, target: FloatArray) -> FloatArray:
        """Return the predictions of ``target`` from a posterior draw of its regression."""
        features, regressors = self.features, self.regressors
        weighted, coef = features.weights * target, np.zeros(len(features.values), np.float32)
        coef[regressors] = sampler.draw_coefficients(
            features.gram[regressors][:, regressors],
            (features.values @ weighted.astype(np.float32))[regressors],
            weighted @ target,
        )
        return (coef @ features.values).astype(float)


class CategoryModel(CovariateModel):
    """A discrete column: a logistic regression of each level against all later ones."""

    def _initialise_parameters(self) -> None:
        self.levels = np.arange(len(self.column.counts) - 1)[:, None]
        scales = self.features.scales[self.regressors]
        self.sampler = CoefficientSampler(
            2 * scales, len(self.levels), len(self.column.state), self.rng
        )
        self.effects: FloatArray | None = None
        if self.clusters is not None:
            self.random_intercepts = [
                RandomIntercept(self.clusters, 1.0, self.rng) for _ in self.levels
            ]
            self.effects = np.zeros((len(self.levels), len(self.clusters)))

    def draw_proposal(self) -> Proposal:
        state, x = self.column.state, self.features.get_regressors(self.column)
        y = (state == self.levels).astype(float)
        weights = self.features.weights * (state >= self.levels)
        likelihood = GlmLikelihood(LOGIT, x, y, weights, self.effects)
        log_odds = self.sampler.draw_coefficients(likelihood) @ x
        if self.effects is not None:
            mean = LOGIT.inverse(log_odds + self.effects)
            terms = self.random_intercepts, weights * (y - mean), weights * mean * (1 - mean)
            self.effects = np.array(list(map(RandomIntercept.draw_effects, *terms, strict=True)))
            log_odds += self.effects
        return lambda rows, count: _list_levels(log_odds.take(rows, axis=1))


def _list_levels(log_odds: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return every level for each row, with its log probability, from continuation ratios."""
    log_weights = np.zeros((len(log_odds) + 1, log_odds.shape[1]))
    log_weights[1:] = np.cumsum(special.log_expit(-log_odds), axis=0)
    log_weights[:-1] += special.log_expit(log_odds)
    return np.arange(len(log_weights))[:, None].repeat(log_odds.shape[1], axis=1), log_weights
