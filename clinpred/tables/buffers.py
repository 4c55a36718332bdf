"""Checks on the raw bytes of Arrow string arrays, several times faster than per-cell kernels."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from clinpred.numerics.arrays import IntArray


def _get_buffers(cells: pa.Array) -> tuple[IntArray, IntArray]:
    """Return the cell offsets, shape (cells + 1,), and the data buffer that they index."""
    _, offsets, content = cells.buffers()
    if not len(cells) or content is None:
        return np.zeros(len(cells) + 1, np.int32), np.zeros(0, np.uint8)
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + len(cells) + 1]
    return bounds, np.frombuffer(content, np.uint8)


def get_bytes(cells: pa.Array) -> IntArray:
    """Return a view of the concatenated UTF-8 bytes of ``cells``."""
    offsets, data = _get_buffers(cells)
    return data[offsets[0] : offsets[-1]]


def may_have_spaces(cells: pa.Array) -> bool:
    """Return False if every character is visible ASCII. Other UTF-8 bytes are negative int8."""
    return bool(get_bytes(cells).view(np.int8).min(initial=127) <= ord(" "))


def may_contain(cells: pa.Array, tokens: Collection[str]) -> bool:
    """Return False if each of ``tokens`` has a byte that occurs nowhere in ``cells``."""
    content = get_bytes(cells).tobytes()
    return any(all(byte in content for byte in token.encode()) for token in tokens)


def has_leading_zero(cells: pa.Array) -> bool:
    """Return whether any cell starts like 007 or 0x7."""
    offsets, data = _get_buffers(cells)
    if offsets[-1] - offsets[0] < 2:
        return False
    first, second = (data[shift:].take(offsets[:-1], mode="clip") for shift in (0, 1))
    is_digit_or_x = (second - np.uint8(ord("0")) < 10) | (second | 32 == ord("x"))
    return bool(((first == ord("0")) & is_digit_or_x & (np.diff(offsets) > 1)).any())


def replace_commas(cells: pa.Array) -> pa.Array:
    """Return ``cells`` with a point in place of each comma."""
    data = _get_buffers(cells)[1]
    replaced = pa.py_buffer(data + (data == ord(",")) * np.uint8(ord(".") - ord(",")))
    buffers = [*cells.buffers()[:2], replaced]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, cells.null_count, cells.offset)
