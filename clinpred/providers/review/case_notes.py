"""The private list of events in patients at low risk, for a review of their case notes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.numerics.arrays import BoolArray
from clinpred.options import check_proportion
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.providers.review.layout import ReviewLayout


def list_low_risk_events(
    review: ReviewAnalysis, provider: object, period: object, max_risk: float
) -> pd.DataFrame:
    """Return the input rows with the event and a risk of at most ``max_risk``, lowest first."""
    check_proportion("max_risk", max_risk)
    if review.rule:
        raise ClinpredError(
            "A suppressed review lists no patients. Use the review before suppression, and keep "
            "the list private."
        )
    if not review.source.is_risk:
        raise ClinpredError(
            "A list of low-risk events needs a row for each patient, with a predicted probability. "
            "This review has counts."
        )
    if provider is not None:
        selection = review.select_provider(provider, period).selection
    else:
        selection = (review if period is None else review.select_period(period)).view.selection
    data, layout = review.levels.recalibrated_data, review.levels.layout
    predictions, providers = data.source.predictions, data.providers
    assert predictions is not None
    is_listed = _find_cells(providers.index, selection, layout)[providers.is_present][
        providers.codes
    ]
    is_listed &= (predictions.response > 0) & (predictions.risk <= max_risk)
    rows, risks = predictions.rows[is_listed], predictions.risk[is_listed]
    order = np.lexsort((rows, risks))
    table = layout.frame.iloc[rows[order]]
    table.insert(0, "predicted_risk", risks[order], allow_duplicates=True)
    return table


def _find_cells(
    index: pd.Index, selection: Iterable[tuple[str, object]], layout: ReviewLayout
) -> BoolArray:
    """Return the mask of the finest cells in ``selection``, whose period may be a window."""
    is_selected, calendar = np.ones(len(index), bool), layout.calendar
    for name, value in selection:
        values = [value]
        if name == layout.period_name and calendar is not None:
            start = calendar.windows.index.tolist().index(value)
            values = list(calendar.labels[start : start + calendar.window_size])
        is_selected &= index.get_level_values(name).isin(values)
    return is_selected
