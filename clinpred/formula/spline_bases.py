"""Knots and constants of the splines and polynomials in a formula."""

from typing import Any

import numpy as np

from clinpred.errors import DataError, FormulaError, format_values
from clinpred.formula.expression import COMPARISON_TOLERANCE
from clinpred.formula.factor import Factor
from clinpred.frames.columns import MAX_MAGNITUDE
from clinpred.numerics import splines
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.splines import Basis
from clinpred.numerics.tolerance import compute_margin, find_distinct

BASIS_KINDS = ("rcs", "ns", "bs", "cr", "poly")
MAX_KNOTS = 50
MIN_GAP = 1e-50


def learn_basis(
    factor: Factor, x: FloatArray | None, weights: FloatArray | None, intercept: bool
) -> Basis:
    """Return the basis of ``factor``. If ``x`` is None, the formula must state its knots."""
    builder = _BasisBuilder(factor, x, weights, intercept)
    build = {
        "poly": builder.build_polynomial,
        "rcs": builder.build_restricted,
        "cr": builder.build_cardinal,
    }
    return build.get(factor.kind, builder.build_b_spline)()


class _BasisBuilder:
    def __init__(
        self, factor: Factor, x: FloatArray | None, weights: FloatArray | None, intercept: bool
    ) -> None:
        self.factor, self.options = factor, factor.options
        self._x, self.weights, self.intercept = x, weights, intercept

    @property
    def x(self) -> FloatArray:
        if self._x is None:
            raise FormulaError(
                f"{self.factor.label} takes its knots or scaling from data, which a published "
                "model does not have. Write them out, as in rcs(age, [40, 55, 70]), "
                "ns(age, knots=[55], Boundary.knots=[40, 70]) or poly(age, 2, raw=TRUE)."
            )
        return self._x

    def _check_count(self, value: Any, name: str, minimum: int, maximum: int = MAX_KNOTS) -> int:
        if type(value) is not int or not minimum <= value <= maximum:
            raise FormulaError(
                f"In {self.factor.label}, {name} must be a whole number from {minimum} to "
                f"{maximum}."
            )
        return value

    def _check_numbers(self, value: Any) -> list[float]:
        values = value if isinstance(value, list) else [value]
        if len(values) > MAX_KNOTS or not all(
            type(v) in (int, float) and abs(v) < MAX_MAGNITUDE for v in values
        ):
            raise FormulaError(f"In {self.factor.label}, give up to {MAX_KNOTS} knots as numbers.")
        return sorted(map(float, values))

    def _check_knots(self, knots: list[float], minimum: int) -> tuple[float, ...]:
        min_spacing = MIN_GAP + compute_margin(np.array(knots[1:]), COMPARISON_TOLERANCE)
        if len(knots) < minimum or not (np.diff(knots) > min_spacing).all():
            raise DataError(
                f"{self.factor.label} needs at least {minimum} knots in rising order, but has "
                f"[{format_values(knots)}]. With few distinct values, use fewer knots, give the "
                "knots yourself, or make the column linear or a category."
            )
        return tuple(map(float, knots))

    def build_restricted(self) -> Basis:
        if len(self.options) > 1:
            raise FormulaError(f"In {self.factor.label}, give a number of knots or the knots.")
        argument = next(iter(self.options.values()), 5)
        if isinstance(argument, list):
            return Basis("rcs", self._check_knots(self._check_numbers(argument), 3))
        count = self._check_count(argument, "the number of knots", 3)
        knots = splines.compute_harrell_knots(self.x, self.weights, count)
        return Basis("rcs", self._check_knots(knots.tolist(), 3))

    def build_polynomial(self) -> Basis:
        degree = self._check_count(self.options.get("degree", 1), "the degree", 1, 10)
        if self.options.get("raw", False) not in (True, False):
            raise FormulaError(f"In {self.factor.label}, raw must be TRUE or FALSE.")
        if self.options.get("raw"):
            return Basis("poly", degree=degree)
        if len(find_distinct(self.x)) <= degree:
            raise DataError(f"{self.factor.label} has too few distinct values. Lower the degree.")
        with np.errstate(all="ignore"):
            constants = splines.compute_orthogonal_constants(self.x, self.weights, degree)
        if not all(0 < norm < MAX_MAGNITUDE for norm in constants[degree:]):
            raise DataError(f"The powers in {self.factor.label} are out of range. Rescale it.")
        return Basis("poly", (), degree, constants)

    def _compute_knots(self, base_df: int, distinct: bool = False) -> tuple[float, ...]:
        """Return boundary and inner knots. ``df`` is ``base_df`` plus the inner knot count."""
        boundaries = self._check_numbers(self.options.get("Boundary_knots", []))
        if len(boundaries) not in (0, 2) or {"df", "knots"} <= set(self.options):
            raise FormulaError(f"In {self.factor.label}, give df or knots, and two boundaries.")
        low, high = boundaries or [
            self._check_numbers(self.options[key])[0]
            if self.options.get(key, []) != []
            else get_bound(self.x)
            for key, get_bound in (("lower_bound", np.min), ("upper_bound", np.max))
        ]
        inner = self._check_numbers(self.options.get("knots", []))
        if "df" in self.options and (
            count := self._check_count(self.options["df"], "df", base_df) - base_df
        ):
            inside = (self.x >= low) & (self.x <= high)
            x, weights = self.x[inside], None if self.weights is None else self.weights[inside]
            if distinct:
                x, weights = find_distinct(x), None
            inner = splines.compute_quantile_knots(x, weights, count).tolist() if len(x) else [low]
        return self._check_knots([low, *inner, high], 2)

    def build_b_spline(self) -> Basis:
        if self.factor.kind == "ns":
            return Basis("ns", self._compute_knots(1))
        degree = self._check_count(self.options.get("degree", 3), "the degree", 1, 5)
        return Basis("bs", self._compute_knots(degree), degree)

    def build_cardinal(self) -> Basis:
        """Build patsy's ``cr``. Its columns sum to 1, so the first is dropped with an intercept."""
        centred = self.options.get("constraints") == "center"
        if "constraints" in self.options and not centred:
            raise FormulaError(f"In {self.factor.label}, constraints can only be 'center'.")
        knots = self._compute_knots(2 - centred, distinct=True)
        if centred:
            means = np.average(Basis("cr", knots)(self.x), axis=1, weights=self.weights)
            return Basis("cr", knots, 3, tuple(means.tolist()))
        return Basis("cr", knots, 3, (1.0, *[0.0] * (len(knots) - 1)) if self.intercept else ())
