"""Imputation needs little memory, and does not depend on a predictor's unit."""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose

from clinpred.fitting.imputation.mean_matching import impute_chained


def simulate_matrix(row_count, column_count):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    return np.where(rng.random(matrix.shape) < 0.1, np.nan, matrix)


def test_peak_memory_is_a_small_multiple_of_the_input():
    matrix = simulate_matrix(4000, 20)
    impute_chained(matrix[:50], [0] * 20, np.random.default_rng(0), 1)
    tracemalloc.start()
    try:
        impute_chained(matrix, [0] * 20, np.random.default_rng(0), 3)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * matrix.nbytes


def test_imputed_values_scale_with_the_unit():
    matrix, units = simulate_matrix(300, 3), np.array([1e-20, 1, 1e20])
    actual, expected = (
        impute_chained(matrix * scale, [0] * 3, np.random.default_rng(0), 2) / scale
        for scale in (units, 1)
    )
    assert_allclose(actual, expected)
