"""The chronological order of cases, with tied cases in batches."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clinpred.frames import columns
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import BoolArray, IntArray, sort_rows
from clinpred.numerics.ranks import argsort_stable
from clinpred.numerics.tolerance import merge_near_ties
from clinpred.tables.period_labels import rank_periods

_LABEL_DTYPES = ("string", "categorical", "mixed", "mixed-integer")


def rank_times(frame: pd.DataFrame, name: str, by: Sequence[str]) -> tuple[IntArray, bool]:
    """Return each row's rank in column ``name``, or -1, and whether that is only file order."""
    column = columns.get_series(frame, name)
    is_ordered = getattr(column.dtype, "ordered", False)
    if not is_ordered and pd.api.types.infer_dtype(column) in _LABEL_DTYPES:
        labels = columns.read_groups(frame, name)
        providers = columns.combine_codes(
            [columns.read_groups(frame, key).codes for key in by], len(frame)
        )
        ranks, is_file_order = rank_periods(labels, name, providers)
        return labels.map_levels(ranks, -1), is_file_order
    codes, values = pd.factorize(column, sort=True)
    if column.dtype.kind == "f" and len(values):
        merged_codes = pd.factorize(merge_near_ties(values.to_numpy(float)))[0]
        codes = np.append(merged_codes, -1)[codes]
    return codes, False


def sort_cases(keys: IntArray, predictions: Predictions) -> tuple[IntArray, BoolArray]:
    """Return the order of the cases, and a mask of the last case of each batch of equal ``keys``.

    A batch is sorted by outcome and risk, so that even its rounding error ignores row order.
    """
    sorted_keys = np.sort(keys)
    is_batch_end = np.append(sorted_keys[1:] != sorted_keys[:-1], True)
    if is_batch_end.all():
        return np.argsort(keys), is_batch_end
    if sorted_keys[-1] >= 2**31:  # The limit of argsort_stable.
        keys = pd.factorize(keys, sort=True)[0]
    # These two sorts of values are several times faster than np.lexsort, which sorts indices.
    tie_breaker = predictions.y * (predictions.risk.max() + 1) + predictions.risk
    order = sort_rows(tie_breaker[None])[0][0]
    return order[argsort_stable(keys[order])], is_batch_end
