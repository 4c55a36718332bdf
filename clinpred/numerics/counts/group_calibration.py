"""Recalibration of the intercept and slope in many groups at once."""

import numpy as np

from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.chunking import map_chunks
from clinpred.numerics.links import Link

_PRIOR_PRECISION = np.diag([0.25, 4.0])
"""Normal priors about no change, with an SD of 2 for the intercept and 0.5 for the slope."""
_MAX_BINS, _BINS_PER_UNIT = 2_000_000, 32


def fit_group_calibration(
    link: Link, prediction: FloatArray, y: FloatArray, weights: FloatArray, groups: IntArray
) -> FloatArray:
    """Return each row's prediction after regressing ``y`` on ``link(prediction)`` in its group.

    ``link`` is the logit or the log. Weak priors keep a group with few events, or with equal
    predictions, near the given calibration. A prediction on the boundary of its range is kept.
    """
    x, group_count = map_chunks(link.forward, prediction), int(groups.max()) + 1
    is_free = link.mean_derivative(prediction) > 0
    x_means, y_means, totals, bin_groups = _pool_rows(x, y, weights * is_free, groups)
    centres = np.bincount(bin_groups, totals * x_means, group_count) / np.maximum(
        np.bincount(bin_groups, totals, group_count), 1e-300
    )
    design = np.array([np.ones(len(totals)), x_means - centres[bin_groups]])
    changes = np.zeros((group_count, 2))
    for _ in range(50):
        mean = link.inverse(x_means + (changes[bin_groups].T * design).sum(0))
        residuals, curvatures = totals * (y_means - mean), totals * link.mean_derivative(mean)
        gradient = [np.bincount(bin_groups, residuals * a, group_count) for a in design]
        hessian = [
            [np.bincount(bin_groups, curvatures * a * b, group_count) for a in design]
            for b in design
        ]
        step = np.linalg.solve(
            np.transpose(hessian) + _PRIOR_PRECISION,
            (np.transpose(gradient) - changes @ _PRIOR_PRECISION)[..., None],
        )[..., 0]
        size = np.abs(step) @ [1, 3]
        changes += step / np.maximum(size, 1)[:, None]
        if size.max() < 1e-8:
            break
    intercepts, slopes = changes[:, 0] - changes[:, 1] * centres, 1 + changes[:, 1]
    fitted = map_chunks(lambda x, g: link.inverse(intercepts[g] + slopes[g] * x), x, groups)
    return np.where(is_free, fitted, prediction)


def _pool_rows(
    x: FloatArray, y: FloatArray, weights: FloatArray, groups: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    """Return the mean ``x``, mean ``y``, weight and group of narrow bins, if they are fewer."""
    minimum = x.min()
    bin_count = int((x.max() - minimum) * _BINS_PER_UNIT) + 1
    if (int(groups.max()) + 1) * bin_count > min(_MAX_BINS, len(x)):
        return x, y, weights, groups
    bins = ((x - minimum) * _BINS_PER_UNIT).astype(np.intp) + groups * bin_count
    used = np.flatnonzero(totals := np.bincount(bins, weights))
    x_means, y_means = (np.bincount(bins, weights * v)[used] / totals[used] for v in (x, y))
    return x_means, y_means, totals[used], used // bin_count
