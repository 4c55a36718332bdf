"""Variation between providers beyond sampling error."""

from typing import NamedTuple

import numpy as np

from clinpred.numerics.arrays import BoolArray
from clinpred.numerics.counts.count_tests import CountTest, to_scaled_test
from clinpred.numerics.inference.random_intercept import (
    ClusteredData,
    compute_dispersion_p_value,
    fit_random_intercept,
)
from clinpred.numerics.links import LOG, LOGIT


class Dispersion(NamedTuple):
    """Variation between providers beyond sampling error.

    Attributes
    ----------
    factor : float
        Pearson's chi-square per degree of freedom.
    sd : float
        The SD of the true log odds ratios or log rate ratios, about 0 and not about their mean.
    p_value : float
        The p-value for ``sd = 0``.
    """

    factor: float
    sd: float
    p_value: float


def build_clusters(test: CountTest, is_rated: BoolArray, has_intercept: bool) -> ClusteredData:
    """Return one row for each rated provider, with its expectation as the offset."""
    counts, ones = to_scaled_test(test), np.ones(is_rated.sum())
    link, y, weights = LOG, counts.observed / counts.scale, ones
    if counts.is_bounded:
        link, y = LOGIT, counts.observed / counts.max_count
        weights = (counts.max_count / counts.scale)[is_rated]
    x = np.ones((int(has_intercept), len(ones)))
    return ClusteredData(weights, ones.astype(int), link, y[is_rated], x, counts.centre[is_rated])


def estimate_between_sd(test: CountTest, is_rated: BoolArray) -> float:
    """Return the maximum-likelihood SD from all rated providers; trimming would bias it down."""
    return fit_random_intercept(build_clusters(test, is_rated, False), np.zeros(0)).sd


def estimate_dispersion(test: CountTest, is_rated: BoolArray, is_centred: bool) -> Dispersion:
    """Return the dispersion. With ``is_centred``, the fitted total costs a degree of freedom."""
    if is_rated.sum() < 2:
        return Dispersion(np.nan, np.nan, np.nan)
    chi_square = ((test.observed - test.expected) ** 2 / test.variance)[is_rated].sum()
    data = build_clusters(test, is_rated, False)
    fit = fit_random_intercept(data, np.zeros(0))
    factor = float(chi_square / (is_rated.sum() - is_centred))
    return Dispersion(factor, fit.sd, compute_dispersion_p_value(data, fit))
