"""Patients counted into cells by their risk, and intervals that hold when cells are small."""

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

from clinpred.numerics.arrays import (
    FloatArray,
    IntArray,
    compute_quantiles,
    divide_or_nan,
    dot,
)
from clinpred.numerics.inference.intervals import compute_gamma_interval, compute_normal_quantile
from clinpred.numerics.tolerance import subtract_margin

_GRID_SIZE = 1 << 14


def count_thresholds_reached(risk: FloatArray, thresholds: FloatArray) -> IntArray:
    """Return how many of the sorted thresholds each risk equals or exceeds, ignoring rounding
    error.

    A risk of 0, such as a negative yes/no test, reaches no threshold, as in dcurves.

    A table over a fine grid settles most risks; only those near a threshold are searched for.
    """
    thresholds = np.maximum(subtract_margin(thresholds), np.finfo(float).tiny)
    if len(risk) < _GRID_SIZE:
        return np.searchsorted(thresholds, risk, "right")
    edges = np.searchsorted(thresholds, np.arange(_GRID_SIZE + 2) / _GRID_SIZE, "right")
    table = np.where(edges[:-1] == edges[1:], edges[:-1], -1)
    counts = table.take((risk * _GRID_SIZE).astype(np.intp))
    near_rows = np.flatnonzero(counts < 0)
    counts[near_rows] = np.searchsorted(thresholds, risk[near_rows], "right")
    return counts


def compute_cell_interval(
    value: FloatArray | float,
    se: FloatArray | float,
    gradient: FloatArray,
    counts: FloatArray,
    level: float,
) -> tuple[FloatArray, FloatArray]:
    """Return an interval for a function of cell counts, any of which may be small or zero.

    ``gradient`` is the change in the estimate for one more patient in each cell (the last axis).
    Each count gets Jeffreys' Poisson limits, and the distances to them are added in squares: Zou
    and Donner's method of variance estimates recovery. With large counts this is Wald's interval.
    Where ``se`` differs from what the counts imply, as it does with censoring or sampling weights,
    the width follows ``se``.
    """
    tail, counts = (1 - level) / 2, np.maximum(counts, 0)
    upper_distance = np.maximum(special.gammaincinv(counts + 0.5, 1 - tail) - counts, 0)
    lower_distance = np.maximum(counts - special.gammaincinv(counts + 0.5, tail), 0)
    implied_variance, variance = dot(gradient**2, counts), np.square(se)
    is_informative = implied_variance > 1e-9 * dot(
        gradient, gradient
    )  # any less is rounding, in cells that are empty
    shrink = np.fmin(divide_or_nan(variance, implied_variance * is_informative), 1)
    extra = compute_normal_quantile(level) ** 2 * np.maximum(variance - implied_variance, 0)
    below = dot(gradient**2, np.where(gradient > 0, lower_distance, upper_distance) ** 2)
    above = dot(gradient**2, np.where(gradient > 0, upper_distance, lower_distance) ** 2)
    return value - np.sqrt(below * shrink + extra), value + np.sqrt(above * shrink + extra)


def compute_expected_gain(means: FloatArray, covariances: FloatArray) -> FloatArray:
    """Return ``E max(X) - max E(X)`` for each normal vector in a batch, by quasi-Monte Carlo."""
    draws = special.ndtri(qmc.Sobol(means.shape[-1], seed=1).random_base2(14)).T
    draws -= draws.mean(axis=1, keepdims=True)
    gains = np.full(len(means), np.nan)
    for k in np.flatnonzero(np.isfinite(means).all(axis=1)):
        eigenvalues, eigenvectors = np.linalg.eigh(covariances[k])
        values = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, ::-1] @ draws + means[k][
            :, None
        ]
        gains[k] = (values.max(axis=0) - values[means[k].argmax()]).mean()
    return gains


def compute_skewed_interval(
    value: FloatArray | float,
    influence: FloatArray,
    weights: FloatArray,
    variance_weights: FloatArray,
    level: float,
) -> tuple[FloatArray, FloatArray]:
    """Return an interval for a mean of skewed terms, from its influence.

    It is a score interval: the variance is taken to change with the mean at the rate that the third
    moment implies, as in an exponential family. For a mean of rare counts it is the Poisson score
    interval, and without skew it is Wald's.
    """
    squares = influence * influence
    variance = dot(squares, variance_weights)
    third = dot(squares * influence, variance_weights**2 / weights)
    z = compute_normal_quantile(level)
    shift = z * z / 2 * third / np.where(variance > 0, variance, np.inf)
    half_width = np.sqrt(z * z * variance + shift**2)
    return value + shift - half_width, value + shift + half_width


def compute_long_tailed_interval(
    values: FloatArray, weights: FloatArray, variance_weights: FloatArray, level: float
) -> tuple[float, float]:
    """Return an interval for the mean of terms of 0 or more, whose largest the sample may lack.

    It is Fay and Feuer's (1997) gamma interval, whose upper limit allows for one more patient. That
    patient's term is the largest to be expected in a sample five times the size, by a Pareto tail
    through the top root-n terms (Hill 1975, Weissman 1978).
    """
    total = weights.sum()
    if not (mean := weights @ values / total):
        return 0.0, np.nan
    variance = variance_weights @ (values - mean) ** 2 / total**2 + (1e-8 * mean) ** 2
    terms = values * variance_weights / weights / total
    tail_threshold = max(
        compute_quantiles(terms, weights, np.array([1 - total**-0.5]))[0], 1e-8 * terms.max()
    )
    tail_index = weights @ np.log(np.maximum(terms / tail_threshold, 1)) / total**0.5
    lower, upper = compute_gamma_interval(
        mean, variance, terms.max() * 5 ** min(tail_index, 1), level
    )
    return min(float(lower), mean), max(float(upper), mean)
