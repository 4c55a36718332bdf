"""Generalised linear models, with the link, variance and deviance of a statsmodels family."""

from typing import Any, ClassVar, Self

import numpy as np
lazy import statsmodels.genmod.families as statsmodels_families

from clinpred.families.base import Family, Response
from clinpred.families.links import POSITIVE_REALS, get_link_name, to_statsmodels_link
from clinpred.families.target import Target
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, dot
from clinpred.numerics.likelihoods.glm import (
    GlmLikelihood,
    RowFunction,
    RowTerms,
    solve_intercept_shift,
)
from clinpred.numerics.links import IDENTITY
from clinpred.numerics.matrices import ColumnProducts, Matrix
from clinpred.numerics.optimisation.newton import maximise_objective

POWER_LINKS: tuple[str, ...] = ("identity", "sqrt", "inverse", "inverse_squared", "power")
_EPSILON = float(np.finfo(float).eps)
_EFFECT_NAMES = {
    (Target.BINARY, "logit"): "odds ratio",
    (Target.BINARY, "log"): "risk ratio",
    (Target.BINARY, "cloglog"): "hazard ratio",
    (Target.BINARY, "identity"): "risk difference",
    (Target.COUNT, "log"): "rate ratio",
    (Target.COUNT, "identity"): "difference",
    (Target.CONTINUOUS, "log"): "ratio of means",
    (Target.CONTINUOUS, "identity"): "difference",
}


class GlmFamily(Family):
    """A family that statsmodels' class ``statsmodels_name`` describes.

    A distribution that statsmodels lacks overrides ``compute_variance`` and
    ``compute_unit_deviance`` instead, or returns its own family object from ``to_statsmodels``.
    One that overrides ``estimate_parameters`` sets ``is_profiled``.
    """

    statsmodels_name: ClassVar[str] = ""
    mean_range = POSITIVE_REALS

    @classmethod
    def from_statsmodels(cls, family: Any) -> Self:
        """Return the equivalent of a statsmodels family object."""
        return cls.from_link(get_link_name(family.link))

    def to_statsmodels(self, **parameters: Any) -> Any:
        if not self.statsmodels_name:
            return super().to_statsmodels()
        link = to_statsmodels_link(self.link.name)
        family_class = getattr(statsmodels_families, self.statsmodels_name)
        return family_class(link=link, check_link=False, **parameters)

    @property
    def effect_name(self) -> str:
        return _EFFECT_NAMES.get((self.target, self.link.name), "coefficient")

    @property
    def is_profiled(self) -> bool:
        """Whether each evaluation of the likelihood calls ``estimate_parameters``."""
        return False

    def has_same_likelihood(self, other: Family) -> bool:
        if type(other) is type(self) and self.is_profiled and other.is_profiled:
            return self.link is other.link
        return self == other

    def find_invalid_values(self, y: FloatArray) -> tuple[BoolArray, str]:
        if self.target is Target.CONTINUOUS and self.mean_range == POSITIVE_REALS:
            return y <= 0, f"above 0 for the {self.name} family"
        return super().find_invalid_values(y)

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        if self.is_standard:
            return self.link.mean_derivative(mean)
        return self.to_statsmodels().variance(mean)

    def compute_unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return self.to_statsmodels().resid_dev(y, mean) ** 2

    def compute_log_density(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return each row's log-likelihood at a scale of 1, up to a term in ``y`` alone."""
        return -self.compute_unit_deviance(y, mean) / 2

    def build_likelihood(
        self,
        design_matrix: Matrix,
        response: Response,
        weights: FloatArray,
        offset: FloatArray | None = None,
        products: ColumnProducts | None = None,
    ) -> GlmLikelihood:
        arguments = design_matrix, response.y, weights, offset, products
        # The tuned kernels need one exponential per row, and no import of statsmodels.
        if self.is_standard:
            return GlmLikelihood(self.link, *arguments)
        return StatsmodelsLikelihood(self, *arguments)

    def solve_intercept(
        self, linear_predictor: FloatArray, y: FloatArray, weights: FloatArray
    ) -> FloatArray:
        total = weights.sum(1)
        mean = weights @ y / total
        if self.is_standard:
            return solve_intercept_shift(self.link, linear_predictor, weights, mean)
        # The start keeps every row inside the link's domain, where that is possible.
        centre, (lower, upper) = self.link.forward(mean), self.link.domain
        rows = np.where(weights > 0, linear_predictor, np.nan)
        lowest, highest = lower - np.nanmin(rows, 1), upper - np.nanmax(rows, 1)
        margin = np.minimum(np.minimum(centre - lower, upper - centre) / 10, (highest - lowest) / 2)
        start = centre - dot(weights, linear_predictor) / total
        if self.link.is_bounded:
            start = np.clip(start, lowest + margin, highest - margin)
        ones = np.ones((1, len(y)))
        likelihood = self.build_likelihood(ones, Response(y), weights, linear_predictor)
        fit = maximise_objective(likelihood, start[:, None], tolerance=1e-14, steps=200)
        return np.where(fit.has_finite_maximum, fit.coef[:, 0], np.nan)


class StatsmodelsLikelihood(GlmLikelihood):
    """The likelihood of any ``GlmFamily``, with the expected information as in Fisher scoring.

    Its value is minus infinity if a row with weight lies outside the link's domain.
    """

    may_overshoot = True

    def __init__(self, family: GlmFamily, x: Matrix, y: FloatArray, *arguments: Any) -> None:
        super().__init__(family.link, x, y, *arguments)
        self.family, self.is_profiled, self.unit = family, family.is_profiled, 1.0
        mean = np.array([y.mean()])
        self.curvature_scale = float(family.compute_working_terms(mean, mean)[1][0])
        if family.has_scale:
            self.unit = float(np.mean((y - mean) ** 2 / family.compute_variance(mean))) or 1.0
        # Rows are evaluated this far inside the domain, where their information is finite.
        distance = np.abs(np.subtract(self.link.domain, self.link.forward(mean))).min()
        self._margin = 1e-11 * distance if self.link.is_bounded else 0.0

    def _compute_mean(self, eta: FloatArray) -> FloatArray:
        lower, upper = self.link.domain
        mean = self.link.inverse(np.clip(eta, lower + self._margin, upper - self._margin))
        # statsmodels clips these means in its variance functions, so all terms must do likewise.
        if self.family.target is Target.CONTINUOUS:
            return mean if self.link is IDENTITY else np.maximum(mean, 1e-60)
        return np.clip(mean, _EPSILON, self.family.mean_range[1] - _EPSILON)

    def build_row_function(self, coef: FloatArray, rows: IntArray) -> RowFunction:
        family = self.family
        if self.is_profiled:
            chunks = [eta for *_, eta in self.iterate_chunks(coef, rows)]
            mean = self._compute_mean(np.concatenate(chunks, -1))
            family = family.estimate_parameters(self.y, mean, self.weights[rows])
        lower, upper = np.add(self.link.domain, [-1e3 * self._margin, 1e3 * self._margin])

        @np.errstate(all="ignore")
        def compute_terms(y: FloatArray, eta: FloatArray, weights: FloatArray) -> RowTerms:
            mean = self._compute_mean(eta)
            value = dot(weights, family.compute_log_density(y, mean))
            if self.link.is_bounded:
                value[(((eta < lower) | (eta > upper)) & (weights > 0)).any(-1)] = -np.inf
            score, information = family.compute_working_terms(y, mean)
            return RowTerms(value, score, lambda: information)

        return compute_terms

    def compute_jeffreys_factors(
        self, row_function: RowFunction, y: FloatArray, eta: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Differentiate numerically, since statsmodels has no third derivatives."""
        below, above = (
            row_function(y, eta + step, weights).compute_information() for step in (-1e-4, 1e-4)
        )
        return (above - below) / 4e-4, np.zeros(1)
