"""The transform between the design's columns and the solver's whitened columns."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from clinpred.errors import DataError, FitError, format_values
from clinpred.fitting.model_frame import ModelFrame
from clinpred.messages import Alternatives, Option
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, compute_moments
from clinpred.numerics.chunking import split_into_chunks
from clinpred.numerics.linear_algebra import compute_triangular_factor, invert_triangular

type WhiteningScope = Literal["design", "terms", "columns"]
MAX_GRAM_ERROR_GROWTH = 1e10
"""The largest ``error_growth`` at which the transform is computed from cross-products."""
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-120, 1e120
"""Limits on a column's largest absolute value, within which its variance can be inverted."""
MAX_DYNAMIC_RANGE = 1e12
"""The largest distance from the median, over the upper quartile of the non-zero distances."""


@dataclass(frozen=True, eq=False)
class WhiteningTransform:
    """The solver's columns are ``to_design.T @ x``; its coefficients map to ``to_design @ coef``.

    ``to_solver`` is the inverse map. A family without an intercept has no column for the constant.
    Sums derived from those of the design's columns magnify rounding by ``error_growth``.
    """

    centre: FloatArray
    to_design: FloatArray
    to_solver: FloatArray
    error_growth: float = np.inf

    @classmethod
    def from_frame(
        cls, model_frame: ModelFrame, scope: WhiteningScope, is_omitted: BoolArray | None = None
    ) -> WhiteningTransform:
        """Return columns of mean 0 and variance 1, uncorrelated within ``scope``."""
        weights, intercept_count = (
            model_frame.stacked_weights,
            int(model_frame.design.has_intercept),
        )
        weights = weights if is_omitted is None else weights * ~is_omitted
        products = _compute_mean_products(model_frame, weights)
        means, groups = products[0] * intercept_count, _assign_groups(model_frame, scope)
        covariance = (products - means * means[:, None]) * (groups == groups[:, None])
        try:
            to_solver, to_design = _build_maps(
                np.linalg.cholesky(covariance[intercept_count:, intercept_count:]).T, means
            )
            with np.errstate(over="ignore"):
                error_growth = (products.diagonal() @ to_design**2).max()
        except np.linalg.LinAlgError:
            error_growth = np.inf
        if not error_growth < MAX_GRAM_ERROR_GROWTH:
            to_solver, to_design = _build_maps(
                _compute_root_by_qr(model_frame, weights, means, groups), means
            )
        return cls._from_maps(model_frame, means, to_solver, to_design, error_growth)

    @classmethod
    def from_means(cls, model_frame: ModelFrame) -> WhiteningTransform:
        """Return columns that are only centred, for a design with an intercept."""
        weights = model_frame.stacked_weights
        products = model_frame.sum_products(weights) / weights.sum()
        means, squares = products[0], products.diagonal()[1:]
        error_growth = squares / np.maximum(squares - means[1:] ** 2, squares * 1e-16 + 1e-300)
        to_solver, to_design = _build_maps(np.eye(len(means) - 1), means)
        return cls._from_maps(model_frame, means, to_solver, to_design, error_growth.max(initial=1))

    @classmethod
    def standardise(cls, model_frame: ModelFrame, weights: FloatArray) -> WhiteningTransform:
        """Return standardised columns in one resample. The design has an intercept."""
        weights = model_frame.stack_weights(weights)
        means, sds = np.transpose([compute_moments(column, weights) for column in model_frame.x])
        sds = np.where(sds > 1e-11 * np.abs(means), sds, 1 + np.abs(means))
        return cls._from_maps(model_frame, means, *_build_maps(np.diag(sds[1:]), means), np.inf)

    @classmethod
    def _from_maps(
        cls,
        model_frame: ModelFrame,
        means: FloatArray,
        to_solver: FloatArray,
        to_design: FloatArray,
        error_growth: float,
    ) -> WhiteningTransform:
        """Return the transform, without the intercept's coordinate if the family has none."""
        centre = means.copy()
        estimated = slice(int(not model_frame.outcome.family.has_intercept), None)
        centre[: int(model_frame.design.has_intercept)] = 0
        return cls(centre, to_design[:, estimated], to_solver[estimated], float(error_growth))

    def transform(self, x: FloatArray, order: IntArray | None = None) -> FloatArray:
        """Return the whitened columns of ``x`` (columns, rows), with the rows in ``order``.

        The columns are centred before the product, to avoid cancellation.
        """
        scale = self.to_design.T.copy()
        if self.centre.any():
            scale[len(scale) - len(self.centre) + 1 :, 0] = 0
        x = x if order is None else x.take(order, axis=1)
        z = np.empty((len(scale), x.shape[1])) if order is None else x[: len(scale)]
        for chunk in split_into_chunks(x.shape[1]):
            np.matmul(scale, x[:, chunk] - self.centre[:, None], out=z[:, chunk])
        return z


def _compute_mean_products(model_frame: ModelFrame, weights: FloatArray) -> FloatArray:
    """Return the mean product of each pair of columns; reject one whose square is out of range."""
    with np.errstate(over="ignore", invalid="ignore"):
        products = model_frame.sum_products(weights) / weights.sum()
    squares = products.diagonal()
    for j in np.flatnonzero(~((squares > MIN_MAGNITUDE**2) & (squares < MAX_MAGNITUDE**2))):
        largest = np.abs(model_frame.get_column(int(j))).max()
        if largest and not MIN_MAGNITUDE < largest < MAX_MAGNITUDE:
            raise DataError(
                f"The largest absolute value of {model_frame.design.names[j]!r} is {largest:.3g}; "
                f"it must be between {MIN_MAGNITUDE:g} and {MAX_MAGNITUDE:g}. Change its unit."
            )
    return products


def check_dynamic_range(model_frame: ModelFrame) -> None:
    """Reject a column with an outlier so large that centring would round away the other values."""
    for j, name in enumerate(model_frame.design.names):
        column = model_frame.get_column(j)
        median = np.median(column)
        distances = np.abs(column - median)
        # A column that is mostly near 0, such as a spline's, is measured by its upper values.
        typical_distance = np.quantile(distances[distances > 0], 0.75) if distances.any() else 1.0
        if distances.max() > MAX_DYNAMIC_RANGE * typical_distance:
            raise DataError(
                f"{name!r} has the value {column[distances.argmax()]:.6g}, over "
                f"{MAX_DYNAMIC_RANGE:g} times as far from the median ({median:.6g}) as is typical, "
                "so no fit would be accurate. Correct it, set it to missing, or take logarithms."
            )


def _assign_groups(model_frame: ModelFrame, scope: WhiteningScope) -> IntArray:
    """Return a group number for each column. Columns of one group are decorrelated."""
    if scope == "terms":
        sizes = [len(term.names) for term in model_frame.design.terms]
        return np.repeat(np.arange(len(sizes)), sizes)
    return np.arange(len(model_frame.design.names)) * (scope == "columns")


def _build_maps(root: FloatArray, means: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return ``to_solver`` and ``to_design``, from the covariance root of the slopes' columns."""
    intercept_count, to_solver, to_design = (
        len(means) - len(root),
        np.eye(len(means)),
        np.eye(len(means)),
    )
    to_solver[intercept_count:, intercept_count:], to_design[intercept_count:, intercept_count:] = (
        root,
        invert_triangular(root),
    )
    if intercept_count:
        to_solver[0, 1:], to_design[0, 1:] = means[1:], -means[1:] @ to_design[1:, 1:]
    return to_solver, to_design


def _compute_root_by_qr(
    model_frame: ModelFrame, weights: FloatArray, means: FloatArray, groups: IntArray
) -> FloatArray:
    """Return the root for nearly collinear columns, and reject exactly collinear ones."""
    intercept_count = int(model_frame.design.has_intercept)
    root = np.zeros((len(means), len(means)))
    for group in np.unique(groups[intercept_count:]):
        column_indices = intercept_count + np.flatnonzero(groups[intercept_count:] == group)
        block = slice(column_indices[0], column_indices[-1] + 1)
        root[block, block] = compute_triangular_factor(
            model_frame.x[block], weights / weights.sum(), means[block]
        )
    _reject_collinear(
        root[intercept_count:, intercept_count:],
        means[intercept_count:],
        model_frame.design.names[intercept_count:],
    )
    return root[intercept_count:, intercept_count:]


def _reject_collinear(root: FloatArray, centre: FloatArray, names: tuple[str, ...]) -> None:
    """Raise FitError for the first column whose diagonal entry in ``root`` is negligible."""
    sds = np.sqrt((root * root).sum(0))
    floor = 1e-11 * np.hypot(sds, centre)
    for j in np.flatnonzero(np.abs(root.diagonal()) <= floor)[:1]:
        if sds[j] <= floor[j]:
            raise FitError(
                f"{names[j]} is constant in the rows used, so it has no effect to estimate. "
                "Leave it out, or merge the levels of an empty combination."
            )
        is_involved = np.abs(np.linalg.solve(root[:j, :j], root[:j, j])) * sds[:j] > 1e-6 * sds[j]
        ridge = Alternatives("fit(method='ridge')", t"{Option('method', 'ridge')}")
        raise FitError(
            t"{names[j]!r} is collinear with {format_values(np.array(names[:j])[is_involved])}, so "
            t"their effects cannot be told apart. Leave one out, or use {ridge}."
        )
