"""The checksum that identifies a model's development data."""

import zlib
from collections.abc import Iterable


def compute_checksum(sums: Iterable[float]) -> float:
    """Return the CRC-32 of ``sums``, each rounded to 9 significant digits.

    Rounding removes the effect of row order. The sums themselves must not be stored: with few
    events, a sum over the events determines their predictor values.
    """
    return float(zlib.crc32(" ".join(f"{value:.8e}" for value in sums).encode()))
