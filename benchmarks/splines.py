"""A restricted cubic spline for the Python peers, whose formulas lack one. It needs only NumPy."""

import numpy as np


def build_rcs_basis(x, knot_count):
    """Return the basis (row, column), with knots evenly spaced from the 5th to 95th percentile."""
    x = np.asarray(x, float)
    knots = np.quantile(x, np.linspace(0.05, 0.95, knot_count))
    excess = np.maximum(x - knots[:, None], 0)
    cubes = excess * excess * excess
    share = ((knots[-1] - knots[:-2]) / (knots[-1] - knots[-2]))[:, None]
    curves = cubes[:-2] - share * cubes[-2] + (share - 1) * cubes[-1]
    return np.vstack([x, curves / (knots[-1] - knots[0]) ** 2]).T
