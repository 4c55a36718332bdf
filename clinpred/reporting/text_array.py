"""Dictionary-encoded text columns, so that each distinct string is formatted once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from clinpred.numerics.arrays import Array, IntArray


class TextArray(NamedTuple):
    """Row ``i`` holds ``texts[codes[i]]``."""

    codes: IntArray
    texts: Array


def format_rows(formatter: Callable[..., str], *columns: TextArray | Array) -> TextArray:
    """Apply ``formatter`` once to each distinct row of ``columns``. Round numbers beforehand."""
    encoded = [
        column if isinstance(column, TextArray) else pd.factorize(column, use_na_sentinel=False)
        for column in columns
    ]
    # A row's key is a mixed-radix number, renumbered before it would overflow.
    keys, key_count = np.zeros(len(encoded[0][0]), np.int64), 1
    for codes, values in encoded:
        if len(values) > 1:
            if key_count * len(values) >= 2**63:
                keys, key_count = pd.factorize(keys)[0], len(keys)
            keys, key_count = keys * len(values) + codes, key_count * len(values)
    keys, distinct_keys = pd.factorize(keys)
    row_indices = np.empty(len(distinct_keys), np.intp)
    row_indices[keys] = np.arange(len(keys))
    arguments = (values[codes[row_indices]].tolist() for codes, values in encoded)
    codes, texts = pd.factorize(np.array(list(map(formatter, *arguments, strict=True)), object))
    return TextArray(codes[keys], texts)
