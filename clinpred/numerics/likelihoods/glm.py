"""The log-likelihood of a generalised linear model, for a batch of weights."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, dot
from clinpred.numerics.chunking import split_into_chunks, sum_chunks
from clinpred.numerics.links import IDENTITY, LOG, LOGIT, Link
from clinpred.numerics.matrices import (
    ColumnProducts,
    InformationPrecision,
    Matrix,
    compute_gram,
    compute_linear_predictor,
    compute_quadratic_form,
    project_on_columns,
    select_rows,
    to_dense,
)
from clinpred.numerics.optimisation.newton import Objective, ObjectiveEvaluation


class Likelihood(Objective):
    """An objective that is a sum over patients. ``is_profiled`` if it maximises out a parameter."""

    is_profiled = False

    @abstractmethod
    def compute_jeffreys_terms(
        self, coef: FloatArray, rows: IntArray, inverse: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradient of half the log determinant of the information, and its curvature."""

    @abstractmethod
    def compute_score_residuals(self, coef: FloatArray) -> FloatArray:
        """Return the gradient's derivative by each weight: (coefficients, patients), batch of 1."""

    @abstractmethod
    def extract(self, row: int) -> SingleLikelihood:
        """Return the problem numbered ``row`` as a batch of one with dense columns."""


class SingleLikelihood(Likelihood):
    """A likelihood that holds its columns. These methods need the result of ``extract``."""

    @abstractmethod
    def combine_columns(self, coef: FloatArray) -> FloatArray:
        """Return the linear predictors, without the offset, of the patients who have weight."""

    @abstractmethod
    def factor_information(self, coef: FloatArray) -> FloatArray:
        """Return ``f``, with a column per patient, such that ``f @ f.T`` is the information."""

    def linearise(self, coef: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the score residuals and a factor of the information, each (parameter, patient).

        The parameters are the coefficients, after the level of the baseline if there is one.
        """
        return self.compute_score_residuals(coef), self.factor_information(coef)

    @abstractmethod
    def reparameterise(self, origin: FloatArray, basis: FloatArray) -> SingleLikelihood:
        """Return the likelihood of ``b``, where the coefficients are ``origin + basis @ b``."""

    @abstractmethod
    def omit_patients(self, patients: BoolArray) -> SingleLikelihood | None:
        """Return the likelihood without ``patients``; None if they have no weight or all events."""


class RowTerms(NamedTuple):
    """The log-likelihood (batch,), and each row's unweighted score and information.

    The information is computed on demand, since most steps of a refit do not need it.
    """

    value: FloatArray
    score: FloatArray
    compute_information: Callable[[], FloatArray]


type RowFunction = Callable[[FloatArray, FloatArray, FloatArray], RowTerms]
"""A function of the outcome, the linear predictor and the weights of a chunk of rows."""


class GlmLikelihood(SingleLikelihood):
    """The likelihood of a canonical ``link``. ``x`` has shape (coefficients, patients).

    ``weights`` has a leading batch axis; ``x``, ``y`` and ``offset`` may have one too. Other links
    override ``build_row_function`` and ``compute_jeffreys_factors``.
    """

    def __init__(
        self,
        link: Link,
        x: Matrix,
        y: FloatArray,
        weights: FloatArray,
        offset: FloatArray | None = None,
        products: ColumnProducts | None = None,
    ) -> None:
        self.products = products if len(weights) > 1 else None
        self.link, self.x, self.y, self.weights, self.offset = link, x, y, weights, offset
        self.n = float(weights[0].sum()) or 1.0
        if link is IDENTITY:
            self.unit = float(np.mean(y * y if offset is None else (y - offset) ** 2)) or 1.0

    def iterate_chunks(
        self, coef: FloatArray, rows: IntArray
    ) -> Iterator[tuple[slice, Matrix, FloatArray, FloatArray, FloatArray]]:
        """Yield the slice, design, outcome, weights and linear predictor of each chunk."""
        batch = slice(None) if len(rows) == len(self.weights) else rows
        if len(coef) > 1 and self.x.ndim == 2 and (coef == coef[0]).all():
            coef = coef[:1]  # refits share their start, so one linear predictor serves all
        for chunk in split_into_chunks(self.x.shape[-1], len(rows)):
            x = select_rows(self.x, chunk, batch)
            eta = compute_linear_predictor(coef, x)
            if self.offset is not None:
                eta = eta + _select_chunk(self.offset, batch, chunk)
            yield chunk, x, _select_chunk(self.y, batch, chunk), self.weights[batch, chunk], eta

    def build_row_function(self, coef: FloatArray, rows: IntArray) -> RowFunction:
        """Return the function that gives the likelihood's terms near ``coef``."""
        return self._compute_canonical_terms

    def _compute_canonical_terms(
        self, y: FloatArray, eta: FloatArray, weights: FloatArray
    ) -> RowTerms:
        assert self.link.cumulant is not None
        partition, mean = self.link.cumulant(eta)
        value = dot(weights, y * eta - partition)
        return RowTerms(value, y - mean, lambda: self.link.mean_derivative(mean))

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        total, row_function = None, self.build_row_function(coef, rows)
        for chunk, x, y, weights, eta in self.iterate_chunks(coef, rows):
            terms, information = row_function(y, eta, weights), None
            if precision:
                information = self._compute_gram(
                    chunk, x, weights * terms.compute_information(), precision
                )
            gradient = project_on_columns(x, weights * terms.score)
            total = ObjectiveEvaluation(terms.value, gradient, information).accumulate_into(total)
        assert total is not None
        return total

    def _compute_gram(
        self, chunk: slice, x: Matrix, weights: FloatArray, precision: InformationPrecision
    ) -> FloatArray:
        if self.products is None:
            return compute_gram(x, weights, precision)
        return self.products.compute_gram(weights, precision, chunk)

    def compute_jeffreys_factors(
        self, row_function: RowFunction, y: FloatArray, eta: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return half the derivative of each row's information, and the curvature that it adds.

        For the logit link, a row's leverage acts as half an event and half a non-event.
        """
        mean = self.link.inverse(eta)
        variance = self.link.mean_derivative(mean)
        if self.link is LOGIT:
            return variance * (0.5 - mean), variance * variance
        return variance / 2, np.zeros(1)

    def compute_jeffreys_terms(
        self, coef: FloatArray, rows: IntArray, inverse: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        gradient, curvature = np.zeros_like(coef), np.zeros_like(inverse)
        row_function, products = self.build_row_function(coef, rows), self.products
        precision = InformationPrecision.APPROXIMATE if products else InformationPrecision.EXACT
        for chunk, x, y, weights, eta in self.iterate_chunks(coef, rows):
            gradient_factor, curvature_factor = self.compute_jeffreys_factors(
                row_function, y, eta, weights
            )
            distances = weights * (
                products.compute_quadratic_form(inverse, chunk)
                if products
                else compute_quadratic_form(inverse, x)
            )
            gradient += project_on_columns(x, distances * gradient_factor)
            if curvature_factor.ndim > 1:
                curvature += self._compute_gram(chunk, x, distances * curvature_factor, precision)
        return gradient, curvature

    def _predict_link(self, coef: FloatArray) -> FloatArray:
        eta = compute_linear_predictor(coef[None], self.x)
        return eta if self.offset is None else eta + self.offset

    def _compute_row_terms(self, coef: FloatArray) -> RowTerms:
        row_function = self.build_row_function(coef[None], np.arange(1))
        return row_function(self.y, self._predict_link(coef), self.weights)

    def _replace(self, **changes: object) -> Self:
        result = copy(self)
        vars(result).update(changes, products=None, free_projection=None, feasible_start=None)
        result.n = float(result.weights[0].sum()) or 1.0
        return result

    def compute_score_residuals(self, coef: FloatArray) -> FloatArray:
        return to_dense(self.x).reshape(self.x.shape[-2:]) * self._compute_row_terms(coef).score

    def extract(self, row: int) -> Self:
        return self._replace(
            x=self.x[row] if self.x.ndim == 3 else to_dense(self.x),  # type: ignore[index]
            y=_select_chunk(self.y, row),
            weights=self.weights[row, None],
            offset=None if self.offset is None else _select_chunk(self.offset, row),
        )

    def combine_columns(self, coef: FloatArray) -> FloatArray:
        return compute_linear_predictor(coef, self.x)[self.weights[0] > 0]

    def factor_information(self, coef: FloatArray) -> FloatArray:
        return to_dense(self.x) * np.sqrt(
            self.weights * self._compute_row_terms(coef).compute_information()
        )

    def reparameterise(self, origin: FloatArray, basis: FloatArray) -> Self:
        x = compute_linear_predictor(basis.T, self.x)
        return self._replace(x=x, offset=self._predict_link(origin)[0])

    def omit_patients(self, patients: BoolArray) -> Self | None:
        weights = self.weights * ~patients
        if not (weights[0] @ self.y and self.weights[0] @ patients):
            return None
        return self._replace(weights=weights)


def _select_chunk(
    values: FloatArray, batch: IntArray | slice | int, chunk: slice = slice(None)
) -> FloatArray:
    return values[chunk] if values.ndim == 1 else values[batch, chunk]


class ReparameterizedLikelihood(Likelihood):
    """The likelihood of the columns ``transform @ x``, from that of ``x``, without forming them.

    The transform magnifies rounding by ``error_growth``, which may rule out single precision.
    """

    def __init__(self, base: Likelihood, transform: FloatArray, error_growth: float) -> None:
        self.inherit_scales(base)
        self.base, self.transform, self.needs_exact = base, transform, error_growth >= 1e3
        self.is_profiled = base.is_profiled

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        if precision and self.needs_exact:
            precision = InformationPrecision.EXACT
        value, gradient, information = self.base.evaluate(coef @ self.transform, rows, precision)
        if information is not None:
            information = self.transform @ information @ self.transform.T
        return ObjectiveEvaluation(value, gradient @ self.transform.T, information)

    def compute_jeffreys_terms(
        self, coef: FloatArray, rows: IntArray, inverse: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        transform = self.transform
        gradient, curvature = self.base.compute_jeffreys_terms(
            coef @ transform, rows, transform.T @ inverse @ transform
        )
        return gradient @ transform.T, transform @ curvature @ transform.T

    def compute_score_residuals(self, coef: FloatArray) -> FloatArray:
        return self.transform @ self.base.compute_score_residuals(coef @ self.transform)

    def extract(self, row: int) -> SingleLikelihood:
        origin = np.zeros(self.transform.shape[1])
        return self.base.extract(row).reparameterise(origin, self.transform.T)


def solve_intercept_shift(
    link: Link, linear_predictor: FloatArray, weights: FloatArray, target: FloatArray
) -> FloatArray:
    """Return the shift of each row of ``linear_predictor`` that gives the mean ``target``.

    For a canonical link and the observed mean, this is the maximum-likelihood intercept with the
    linear predictor as an offset. It is NaN where the target is at a bound of the link. The search
    is Newton's method on the scale of the link, inside a bracket.
    """
    total, link_target = weights.sum(-1), link.forward(target)
    is_feasible = np.abs(link.mean_derivative(target)) > 0
    lower, upper = link_target - linear_predictor.max(-1), link_target - linear_predictor.min(-1)
    shift = np.minimum(np.maximum(lower, 0), upper)
    if link is LOG and (lower < -50).any():
        # The inverse link is capped, so far from the root the Newton steps would be too short.
        shift = link_target - special.logsumexp(linear_predictor, -1, weights) + np.log(total)

    def compute_sums(eta: FloatArray, weights: FloatArray) -> FloatArray:
        eta = eta + shift[..., None]
        mean = link.inverse(eta)
        derivative = link.mean_derivative(mean)
        if link.is_bounded:
            derivative = derivative * ((eta > link.domain[0]) & (eta < link.domain[1]))
        return np.array([dot(weights, mean), np.abs(dot(weights, derivative))])

    for _ in range(100):
        mean, slope = sum_chunks(compute_sums, linear_predictor, weights) / total
        error = np.where(is_feasible, link_target - link.forward(mean), 0)
        lower, upper = np.where(error > 0, shift, lower), np.where(error < 0, shift, upper)
        newton_shift = shift + error * np.abs(link.mean_derivative(mean)) / np.maximum(
            slope, 1e-200
        )
        is_inside = (newton_shift >= lower) & (newton_shift <= upper) & (slope > 0)
        shift, previous = np.where(is_inside, newton_shift, (lower + upper) / 2), shift
        if (np.abs(shift - previous) < np.where(is_inside, 1e-6, 1e-11))[is_feasible].all():
            break
    return np.where(is_feasible, shift, np.nan)
