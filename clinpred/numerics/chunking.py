"""Evaluation in chunks of rows, so that temporary arrays stay in the processor's cache."""

from collections.abc import Callable
from typing import Any

import numpy as np

from clinpred.numerics.arrays import Array

CHUNK_ELEMENTS = 1 << 16


def split_into_chunks(row_count: int, batch_size: int = 1) -> list[slice]:
    """Return slices that cover ``row_count`` rows, shorter for a larger ``batch_size``."""
    length = max(CHUNK_ELEMENTS // max(batch_size, 4), 256)
    return [slice(start, start + length) for start in range(0, row_count, length)]


def sum_chunks(function: Callable[..., Any], *arrays: Array) -> Any:
    """Return ``function(*arrays)``, for a function that is a sum along their last axis."""
    if len(chunks := split_into_chunks(arrays[0].shape[-1])) == 1:
        return function(*arrays)
    return sum(function(*(array[..., chunk] for array in arrays)) for chunk in chunks)


def map_chunks(function: Callable[..., Array], *arrays: Array) -> Array:
    """Return ``function(*arrays)``, for a function of each position on their last axis alone."""
    length = arrays[0].shape[-1]
    if len(chunks := split_into_chunks(length)) < 2:
        return function(*arrays)
    for chunk in chunks:
        values = function(*(array[..., chunk] for array in arrays))
        if not chunk.start:
            result = np.empty((*values.shape[:-1], length), values.dtype)
        result[..., chunk] = values
    return result
