"""Spline and polynomial bases, with the knots and scaling of the R functions they are named for."""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal

import numpy as np
lazy from scipy.interpolate import BSpline, CubicSpline

from clinpred.numerics.arrays import Array, FloatArray, compute_quantiles, compute_sorted_quantiles
from clinpred.numerics.linear_algebra import compute_null_space
from clinpred.numerics.tolerance import (
    find_distinct,
    is_above,
    is_at_least,
    round_down,
    snap_to_integers,
)


@dataclass(frozen=True)
class Basis:
    """A basis as plain data. Between and beyond its ``knots`` each column is a polynomial.

    For ``poly``, ``constants`` holds the centres and then the squared norms of the recurrence,
    and is empty for raw powers. For ``cr`` it holds the constraint that the columns obey.
    """

    kind: Literal["rcs", "ns", "bs", "cr", "poly"]
    knots: tuple[float, ...] = ()
    degree: int = 3
    constants: tuple[float, ...] = ()

    def __call__(self, x: FloatArray) -> FloatArray:
        """Return the (column, row) basis at ``x`` (row,)."""
        knots = np.array(self.knots)
        if self.kind == "rcs":
            return build_restricted_cubic_basis(x, knots)
        if self.kind == "poly":
            return _build_polynomial_basis(x, self.degree, self.constants)
        spline = _build_spline(self)
        if self.kind == "bs":
            return spline(x).T
        inside = np.clip(x, knots[0], knots[-1])
        values, outside_rows = spline(inside), np.flatnonzero(x != inside)
        values[outside_rows] += (x - inside)[outside_rows, None] * spline(inside[outside_rows], 1)
        return values.T

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.knots) - 1 if self.kind == "rcs" else len(self(np.zeros(1)))

    def compute_pieces(self) -> tuple[FloatArray, FloatArray]:
        """Return the basis as polynomials in ``x - origin``: origins, and (piece, column, rising
        power).

        Piece 0 holds below the first knot, and piece k from the k-th knot on.
        """
        knots = np.array(self.knots or self.constants[:1] or (0.0,))
        outer_width = np.ptp(knots) or 1.0
        if self.kind == "poly" and self.constants:
            outer_width = (self.constants[self.degree + 2] / self.constants[self.degree + 1]) ** 0.5
        origins, widths = np.r_[knots[0], knots], np.r_[-outer_width, np.diff(knots), outer_width]
        coef = np.zeros((len(origins), len(self(knots)), self.degree + 1))
        for k, (origin, width) in enumerate(zip(origins, widths, strict=True)):
            is_linear = self.kind in ("rcs", "ns", "cr") and k in (0, len(knots))
            u = np.linspace(0, 1, 2 if is_linear else self.degree + 1)
            unit = np.linalg.solve(np.vander(u, increasing=True), self(origin + width * u).T).T
            unit[np.abs(unit) < 1e-13 * np.abs(unit).max(1, keepdims=True)] = 0
            coef[k, :, : len(u)] = unit / width ** np.arange(len(u))
        return origins, coef


@lru_cache(maxsize=256)
def _build_spline(basis: Basis) -> Any:
    """Return the scipy spline whose values are the columns of ``ns``, ``bs`` or ``cr``."""
    knots = np.array(basis.knots)
    if basis.kind == "cr":
        columns = compute_null_space(np.reshape(basis.constants, (-1, len(knots))))
        return CubicSpline(knots, columns, bc_type="natural")
    padded = np.pad(knots, basis.degree, mode="edge")
    spline = BSpline(padded, np.eye(len(knots) + basis.degree - 1)[:, 1:], basis.degree)
    if basis.kind == "bs":
        return spline
    return BSpline(padded, spline.c @ compute_null_space(spline(knots[[0, -1]], 2)), 3)


def build_restricted_cubic_basis(x: FloatArray, knots: FloatArray) -> FloatArray:
    """Harrell's basis: ``x``, then truncated cubes divided by the squared range of the knots.

    Leading axes of ``x`` and ``knots`` are a batch. The columns go on the last axis but one.
    """
    x, knots = x[..., None, :], knots[..., :, None]
    first, penultimate, last = knots[..., :1, :], knots[..., -2:-1, :], knots[..., -1:, :]
    cubes = np.maximum(x - knots, 0)
    cubes *= cubes * cubes
    inner = knots[..., :-2, :]
    nonlinear = cubes[..., :-2, :] - cubes[..., -2:-1, :] * ((last - inner) / (last - penultimate))
    nonlinear += cubes[..., -1:, :] * ((penultimate - inner) / (last - penultimate))
    nonlinear /= (last - first) ** 2
    return np.concatenate([x, nonlinear], axis=-2)


@cache
def get_knot_probabilities(count: int, total: int | None = None) -> FloatArray:
    """Return the quantiles at which Harrell puts ``count`` knots, in a spline of ``total``."""
    total = total or count
    outer = 0.1 if total <= 3 else 0.05 if total <= 6 else 0.025
    return np.linspace(outer, 1 - outer, count)


def compute_harrell_knots(x: FloatArray, weights: FloatArray | None, count: int) -> FloatArray:
    """Return the knots that rms chooses, with its rules for ties and for under 100 patients."""
    sizes: Array
    if weights is None:
        values, sizes = np.unique(x, return_counts=True)
    else:
        values, codes = np.unique(x, return_inverse=True)
        sizes = np.bincount(codes, weights)
    starts = np.flatnonzero(np.append(True, is_above(values[1:], values[:-1])))
    if len(starts) < len(values):
        values, sizes = values[starts], np.add.reduceat(sizes, starts)
    if len(values) - 2 <= count:
        return values[1:-1]
    # A heap at either end, such as many zeros, gets a knot beside it.
    is_heaped = is_at_least(sizes / sizes.sum(), 0.05)
    low, high = (bool(is_heaped[end]) and not is_heaped[1:-1].any() for end in (0, -1))
    adjacent_knots = [values[1]] * low + [values[-2]] * high
    inner, remaining_count = slice(2 * low, len(values) - 2 * high), count - low - high
    values, sizes = values[inner], sizes[inner]
    probabilities = get_knot_probabilities(remaining_count, count)
    if remaining_count < 3:
        probabilities = np.array([0.5, probabilities[-1]][:remaining_count])
    knots = compute_sorted_quantiles(values, sizes, probabilities)
    if len(find_distinct(knots)) < min(remaining_count, 3):
        knots = compute_sorted_quantiles(
            values, sizes, get_knot_probabilities(2 * remaining_count, count)
        )
    if remaining_count > 1 and 5 <= snap_to_integers(sizes.sum()) < 100:
        ordered = np.repeat(values, round_down(sizes).astype(int))
        knots[0] = knots[0] if low else ordered[4]
        knots[remaining_count - 1] = knots[remaining_count - 1] if high else ordered[-5]
    return find_distinct(np.r_[adjacent_knots, knots])


def compute_quantile_knots(x: FloatArray, weights: FloatArray | None, count: int) -> FloatArray:
    """Return ``count`` knots that cut the values into parts of equal size."""
    return compute_quantiles(x, weights, np.linspace(0, 1, count + 2)[1:-1])


def compute_orthogonal_constants(
    x: FloatArray, weights: FloatArray | None, degree: int
) -> tuple[float, ...]:
    """Return the recurrence of the polynomials orthogonal over ``x``, as in R's ``poly``."""
    weights = np.ones(len(x)) if weights is None else weights
    centres, norms = [], [1.0, float(weights.sum())]
    previous, current = np.zeros(len(x)), np.ones(len(x))
    for _ in range(degree):
        centres.append(float((weights * x) @ current**2 / norms[-1]))
        previous, current = current, (x - centres[-1]) * current - norms[-1] / norms[-2] * previous
        norms.append(float(weights @ current**2))
    return (*centres, *norms)


def _build_polynomial_basis(x: FloatArray, degree: int, constants: tuple[float, ...]) -> FloatArray:
    if not constants:
        return x ** np.arange(1, degree + 1)[:, None]
    centres, norms = constants[:degree], np.array(constants[degree:])
    rows = [np.zeros(len(x)), np.ones(len(x))]
    for k in range(degree):
        rows.append((x - centres[k]) * rows[-1] - norms[k + 1] / norms[k] * rows[-2])
    return np.array(rows[2:]) / np.sqrt(norms[2:, None])
