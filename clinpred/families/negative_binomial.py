"""Counts with variance ``mean + alpha * mean**2``."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from clinpred.errors import ClinpredError, DataError
from clinpred.families.glm import POWER_LINKS, GlmFamily
from clinpred.families.links import get_link_name
from clinpred.families.target import Target
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray, dot, sum_by_group
from clinpred.numerics.optimisation.roots import find_increasing_root

MIN_ALPHA = 1e-6
"""The estimate for counts that vary no more than Poisson counts."""


@dataclass(frozen=True)
class NegativeBinomial(GlmFamily):
    """Negative binomial counts. ``alpha`` is ``1 / theta`` of R's ``MASS::glm.nb``.

    Unless it is fixed, the likelihood is profiled over ``alpha``, so every resample, candidate
    model and recalibration has its own maximum-likelihood estimate.
    """

    name, title, statsmodels_name = "negative_binomial", "Negative binomial", "NegativeBinomial"
    target, link_names = Target.COUNT, ("log", *POWER_LINKS, "nbinom")

    alpha: Any = 1.0
    is_alpha_fixed: bool = False

    def __post_init__(self) -> None:
        if not np.all(self.alpha > 0):
            raise ClinpredError(f"A negative binomial alpha of {self.alpha} is not above 0.")

    @classmethod
    def from_statsmodels(cls, family: Any) -> Self:
        return cls.from_link(get_link_name(family.link), alpha=family.alpha, is_alpha_fixed=True)

    def to_statsmodels(self, **parameters: Any) -> Any:
        return super().to_statsmodels(alpha=self.alpha)

    @property
    def extra_parameter_count(self) -> int:
        return int(self.is_profiled)

    @property
    def has_dispersion(self) -> bool:
        return True

    @property
    def is_profiled(self) -> bool:
        return not self.is_alpha_fixed

    def describe_dispersion(self, scale: float | None) -> str:
        return (
            f"The dispersion alpha is {'fixed' if self.is_alpha_fixed else 'estimated'} at "
            f"{self.alpha:.4g} (theta = 1/alpha = {1 / self.alpha:.4g}); the variance is "
            "mean + alpha * mean^2."
        )

    def check_development_outcome(self, y: FloatArray) -> None:
        if y.max() == 1:
            raise DataError(
                t"A negative binomial model needs counts above 1, but the outcome is 0/1. Pass "
                t"{Option('family', 'binomial')} for odds ratios, or "
                t"{Option('family', 'poisson')} for risk or rate ratios."
            )

    def compute_log_density(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        # Deviances at different values of alpha are not comparable.
        return self.to_statsmodels().loglike_obs(y, mean)

    def estimate_parameters(self, y: FloatArray, mean: FloatArray, weights: FloatArray) -> Self:
        """Estimate ``alpha``: a number, or a column for ``weights`` of shape (batch, rows)."""
        if self.is_alpha_fixed:
            return self
        alpha = _estimate_alpha(y, np.atleast_2d(mean), np.atleast_2d(weights))
        return replace(self, alpha=float(alpha[0]) if weights.ndim == 1 else alpha[:, None])


def _estimate_alpha(y: FloatArray, mean: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the root of the score for ``alpha``, for each row of ``weights``."""
    weights = weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)
    counts, codes = np.unique(y, return_inverse=True)
    frequencies, floor = sum_by_group(codes, weights, len(counts)), np.log(MIN_ALPHA)

    def compute_score(log_alpha: FloatArray) -> FloatArray:
        theta = np.exp(-np.clip(log_alpha, floor, 30))[:, None]
        score = dot(frequencies, special.digamma(counts + theta) - special.digamma(theta))
        score += dot(weights, (mean - y) / (theta + mean) - np.log1p(mean / theta))
        # The factor keeps the score from vanishing at either end; the last term ensures a root.
        return (theta * (1 + theta))[:, 0] * score + np.minimum(log_alpha - floor, 0)

    moment = dot(weights, (y - mean) ** 2 - y) / np.maximum(dot(weights, mean**2), 1e-300)
    start, is_overdispersed = np.log(np.clip(moment, 1e-3, 10)), moment > 0
    # A non-positive moment estimate is a negative score at 0, but a maximum may lie further out.
    is_overdispersed |= compute_score(np.full(len(start), np.log(0.01))) < 0
    root = find_increasing_root(compute_score, start, np.ones(len(start)), is_overdispersed)
    return np.exp(np.where(is_overdispersed, np.clip(root, floor, 30), floor))
