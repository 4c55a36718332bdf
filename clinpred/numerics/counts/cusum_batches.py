"""The distribution of a CUSUM's step when tied cases are added as one batch."""

import numpy as np
from scipy import fft

from clinpred.numerics.arrays import FloatArray, IntArray

_MAX_STEP = 60.0
_MAX_GRID_SIZE = 2**15
_MIN_PROBABILITY = 1e-14


def compute_batch_steps(
    steps: FloatArray, probabilities: FloatArray, sizes: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the values and probabilities of the sum of `steps` over one batch of cases.

    The batch size is drawn from `sizes`, and each case's step from (`steps`, `probabilities`).
    Sizes within a factor of 16 share a grid.
    """
    distinct_sizes, counts = np.unique(sizes, return_counts=True)
    proportions, size_classes = counts / len(sizes), np.ceil(np.log2(distinct_sizes) / 4)
    components = [(steps, probabilities * proportions[0])] if distinct_sizes[0] == 1 else []
    for size_class in np.unique(size_classes[distinct_sizes > 1]):
        is_member = size_classes == size_class
        components.append(
            _convolve(steps, probabilities, distinct_sizes[is_member], proportions[is_member])
        )
    values, masses = zip(*components, strict=True)
    return np.concatenate(values), np.concatenate(masses)


def _convolve(
    steps: FloatArray, probabilities: FloatArray, sizes: IntArray, proportions: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the mixture over `sizes` of the convolution powers of one case's distribution.

    Each step is split between two grid points so that the mean of exp(step) is preserved.
    """
    is_possible = probabilities > _MIN_PROBABILITY
    steps = np.clip(steps[is_possible], -_MAX_STEP, _MAX_STEP)
    probabilities = probabilities[is_possible]
    mean = probabilities @ steps
    sd, size = np.sqrt(probabilities @ (steps - mean) ** 2), int(sizes.max())
    half_width = 8 * sd * np.sqrt(size) + 6 * np.abs(steps).max()
    lower_bound = max(min(size * mean, 0) - half_width, size * min(steps.min(), 0))
    upper_bound = min(half_width, size * max(steps.max(), 0))
    spacing = max(min(sd / 12, 0.02), (upper_bound - lower_bound) / _MAX_GRID_SIZE)
    length = fft.next_fast_len(
        int((upper_bound - lower_bound) / spacing) + 2 * _count_margin(size), True
    )
    cells = np.floor(steps / spacing)
    upper = probabilities * np.exp(steps - (cells + 1) * spacing)
    upper *= np.expm1(cells * spacing - steps) / np.expm1(-spacing)
    cells = cells.astype(np.intp)
    masses = np.bincount(cells % length, probabilities - upper, length)
    masses += np.bincount((cells + 1) % length, upper, length)
    spectrum = fft.rfft(masses / masses.sum())
    mixture = fft.irfft(
        sum(s * spectrum**m for m, s in zip(sizes, proportions, strict=True)), length
    )
    first_cell = int(lower_bound / spacing) - _count_margin(size)
    mixture = np.roll(mixture, -first_cell)
    support = np.flatnonzero(mixture > _MIN_PROBABILITY)
    return (first_cell + support) * spacing, mixture[support]


def _count_margin(size: int) -> int:
    """Return the number of grid points by which splitting can widen a sum of `size` steps."""
    return int(min(size, 5 * np.sqrt(size))) + 2
