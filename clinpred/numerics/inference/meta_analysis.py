"""Random-effects pooling of estimates from separate groups."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy.optimize import brentq

from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.intervals import compute_p_value, compute_student_quantile
from clinpred.numerics.optimisation.roots import find_increasing_root

_GRID_SIZE = 400
MAX_VARIANCE_RATIO = 4
"""The ratio of variances above which Hartung and Knapp's interval can be much too narrow."""
MIN_SIZE_GROUPS, MIN_SIZE_RATIO = 6, 1.5
"""An effect of size needs this many groups, and this ratio of the largest size to the smallest."""


class PooledEstimate(NamedTuple):
    """The mean with its interval, the interval for a new group, and the heterogeneity."""

    estimate: float
    lower: float
    upper: float
    prediction_lower: float
    prediction_upper: float
    tau: float
    i2: float
    p_heterogeneity: float


class _Regression(NamedTuple):
    """Weighted least squares on any centred log sizes. ``mean`` is the value at a log size of 0."""

    mean: FloatArray
    mean_variance: FloatArray
    slope: FloatArray
    slope_variance: FloatArray
    squares: FloatArray
    """The weighted squared residuals."""
    fitted_variances: FloatArray
    log_determinant: FloatArray


def _fit_regression(
    weights: FloatArray, values: FloatArray, log_sizes: FloatArray | None
) -> _Regression:
    """Return the fit under each of (..., group) ``weights``."""
    total = weights.sum(-1)
    mean, zero = weights @ values / total, 0 * total
    residuals, variances = values - mean[..., None], 1 / total[..., None]
    if log_sizes is None:
        return _Regression(
            mean, 1 / total, zero, zero, weights * residuals**2, variances, np.log(total)
        )
    centre = weights @ log_sizes / total
    x = log_sizes - centre[..., None]
    spread = (weights * x * x).sum(-1)
    slope = (weights * x * residuals).sum(-1) / spread
    return _Regression(
        mean - slope * centre, 1 / total + centre**2 / spread, slope, 1 / spread,
        weights * (residuals - slope[..., None] * x) ** 2, variances + x * x / spread[..., None],
        np.log(total * spread),
    )  # fmt: skip


def centre_log_sizes(sizes: FloatArray) -> FloatArray | None:
    """Return the centred base-2 logarithms; None if ``sizes`` are too few or too similar."""
    if len(sizes) < MIN_SIZE_GROUPS or sizes.max() < MIN_SIZE_RATIO * sizes.min():
        return None
    return np.log2(sizes) - np.log2(sizes).mean()


def pool_estimates(
    values: FloatArray,
    variances: FloatArray,
    level: float,
    *,
    plug_in: bool = False,
    log_sizes: FloatArray | None = None,
) -> PooledEstimate:
    """Pool two or more estimates; with ``plug_in``, as ``metafor::rma(test = "knha")`` does.

    The mean is by REML, with Hartung and Knapp's interval, and the p-value is of Cochran's Q.
    metafor takes the estimate of tau as known. Otherwise it is integrated out for the interval of
    a new group, which needs three groups, and where groups are very unequal for the mean's too.

    With centred ``log_sizes`` as a covariate, the mean is not weighted towards large groups. The
    intervals and the heterogeneity include the variation that size explains.
    """
    count, tau2 = len(values), estimate_between_variance(values, variances, log_sizes)
    fit, df = (
        _fit_regression(1 / (variances + tau2), values, log_sizes),
        count - 1 - (log_sizes is not None),
    )
    explained = 0 if log_sizes is None else fit.slope**2 * log_sizes.var()
    variance = fit.mean_variance * fit.squares.sum() / df + explained / count
    multipliers = np.array([-1, 1]) * compute_student_quantile(df, level)
    limits, prediction_limits = fit.mean + multipliers * np.sqrt([[variance], [variance + tau2]])
    if not plug_in:
        integrated_limits, prediction_limits = _compute_integrated_limits(
            values, variances, level, log_sizes, float(explained)
        )
        if variances.max() > MAX_VARIANCE_RATIO * variances.min():
            limits = np.array(
                [min(limits[0], integrated_limits[0]), max(limits[1], integrated_limits[1])]
            )
    total_tau2 = tau2 if log_sizes is None else estimate_between_variance(values, variances)
    return PooledEstimate._make([
        fit.mean, *limits, *(prediction_limits if df > 1 else [np.nan] * 2),
        *_describe_heterogeneity(values, variances, total_tau2),
    ])  # fmt: skip


def _describe_heterogeneity(values: FloatArray, variances: FloatArray, tau2: float) -> list[float]:
    """Return tau, I squared and the p-value of Cochran's Q."""
    weights, df = 1 / variances, len(values) - 1
    q = _fit_regression(weights, values, None).squares.sum()
    typical = df * weights.sum() / (2 * weights[1:] @ np.cumsum(weights)[:-1])
    return [np.sqrt(tau2), tau2 / (tau2 + typical), special.chdtrc(df, q)]


def estimate_size_effect(
    values: FloatArray, variances: FloatArray, log_sizes: FloatArray
) -> tuple[float, float]:
    """Return the slope on ``log_sizes`` and its p-value, as ``metafor::rma(test = "adhoc")``."""
    tau2, df = estimate_between_variance(values, variances, log_sizes), len(values) - 2
    fit = _fit_regression(1 / (variances + tau2), values, log_sizes)
    error = np.sqrt(fit.slope_variance * max(fit.squares.sum() / df, 1))
    return float(fit.slope), float(compute_p_value(fit.slope / error, df))


def shrink_for_linearisation(values: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the points about which a smooth function of ``values`` is best expanded.

    Each value moves towards the mean by the fraction ``sqrt(variance / (variance + tau**2))``. The
    linear expansion there has no bias of second order, for the mean of the function over groups.
    """
    is_usable = np.isfinite(values + variances) & (variances > 1e-20)
    if is_usable.sum() < 2:
        return values
    tau2 = estimate_between_variance(values[is_usable], variances[is_usable])
    variances = np.where(is_usable, variances, np.nan)
    mean = np.nansum(values / (variances + tau2)) / np.nansum(1 / (variances + tau2))
    return values + (mean - values) * np.nan_to_num(np.sqrt(variances / (variances + tau2)))


def adjust_lower_limit_for_skew(pooled: PooledEstimate, count: int, level: float) -> PooledEstimate:
    """Return the mean's lower limit, where true values may be as skewed as minus a squared normal.

    A few groups seldom show such a tail, so its skewness is assumed. The limit moves by the first
    term of the Cornish-Fisher expansion of t (Johnson 1978).
    """
    t = compute_student_quantile(count - 1, level)
    extra = 8**0.5 * (2 * t * t + 1) / (6 * count**0.5) / t
    return pooled._replace(lower=pooled.lower - min(extra, 1) * (pooled.estimate - pooled.lower))


def _compute_integrated_limits(
    values: FloatArray,
    variances: FloatArray,
    level: float,
    log_sizes: FloatArray | None,
    explained: float,
) -> FloatArray:
    """Return limits for the mean, and for a new group's true value, under Jeffreys' prior for tau.

    Given tau, each is normal. The mixture is over a grid that is even in ``asinh(tau / unit)``:
    fine near 0, and long enough for the heavy tail that few groups leave. ``explained`` is the
    variance between groups that their sizes account for.
    """
    unit = np.sqrt(variances.min() / len(values))
    upper_bound = (
        3000 ** (2 / (len(values) - 1 - (log_sizes is not None)))
        * 3
        * np.sqrt(values.var() + variances.max())
    )
    steps = (np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE * np.arcsinh(upper_bound / unit)
    tau2 = (unit * np.sinh(steps)[:, None]) ** 2
    weights = 1 / (variances + tau2)
    prior = np.log((weights**2).sum(1)) / 2 + np.log(np.sinh(2 * steps))
    posterior = special.softmax(_evaluate_reml(tau2, values, variances, log_sizes)[0] / 2 + prior)
    fit = _fit_regression(weights, values, log_sizes)
    means, mean_variances = fit.mean, fit.mean_variance + explained / len(values)
    sds = np.sqrt(mean_variances + np.outer([0, 0, 1, 1], tau2 + explained))
    tails, mode_index = np.tile([1 - level, 1 + level], 2) / 2, posterior.argmax()

    def compute_limits(z: FloatArray) -> FloatArray:
        return means[mode_index] + z * sds[:, mode_index]

    def compute_tail_error(z: FloatArray) -> FloatArray:
        return special.ndtr((compute_limits(z)[:, None] - means) / sds) @ posterior - tails

    return compute_limits(
        find_increasing_root(compute_tail_error, special.ndtri(tails), np.full(4, 10.0))
    ).reshape(2, 2)


def estimate_between_variance(
    values: FloatArray, variances: FloatArray, log_sizes: FloatArray | None = None
) -> float:
    """Return the REML estimate of tau squared: the highest peak on a grid, refined as a root."""
    evaluate = partial(_evaluate_reml, values=values, variances=variances, log_sizes=log_sizes)
    upper_bound = 4 * (np.ptp(values) ** 2 + variances.max())
    grid = np.r_[0, np.geomspace(variances.min() / 1000, upper_bound, 100)]
    log_likelihoods, slopes = evaluate(grid[:, None])
    peaks = np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] <= 0))
    roots = [brentq(lambda t: evaluate(t)[1], *grid[k : k + 2], xtol=grid[1] / 1e10) for k in peaks]
    return float(max([(log_likelihoods[0], 0.0), *((evaluate(t)[0], t) for t in roots)])[1])


def _evaluate_reml(
    tau2: FloatArray | float,
    values: FloatArray,
    variances: FloatArray,
    log_sizes: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """Return twice the restricted log-likelihood, and its derivative by tau squared."""
    weights = 1 / (variances + tau2)
    fit = _fit_regression(weights, values, log_sizes)
    log_likelihood = np.log(weights).sum(-1) - fit.log_determinant - fit.squares.sum(-1)
    return log_likelihood, (weights * (fit.squares - 1 + weights * fit.fitted_variances)).sum(-1)
