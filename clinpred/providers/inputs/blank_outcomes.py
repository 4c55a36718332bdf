"""Detection of blank outcomes that explain why providers look high or low.

Excluding blank rows is right if they are blank at random. If they are mostly survivors, O/E is too
high, and if they are mostly deaths it is too low. This check is specific to clinpred.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from clinpred.errors import DataError
from clinpred.frames.blanks import describe_group, iterate_groupings
from clinpred.frames.columns import CategoricalArray, is_missing, read_column
from clinpred.metrics.predictions import Predictions, Predictor
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.censoring import EVENT

_FLAG_Z, _OVERALL_Z, _CONTRADICTION_Z = 1.96, 3.0, 2.5
_MIN_Z_CHANGE = 0.5
_MIN_OVERALL_RATIO = 1.2
_MAX_CORRELATION = 0.05
"""The intraclass correlation of blanks up to which completeness varies for ordinary reasons."""
_FALSE_REJECTION_RATE = 0.005


@dataclass(frozen=True)
class _Sums:
    """By group: the rows, their events, their risks and their squared risks."""

    n: FloatArray
    events: FloatArray
    risk: FloatArray
    risk_squared: FloatArray

    @classmethod
    def from_rows(cls, terms: FloatArray, codes: IntArray, size: int) -> _Sums:
        return cls(*(np.bincount(codes + 1, values, size + 1)[1:] for values in terms))


def check_blank_outcomes(
    frame: pd.DataFrame,
    predictions: Predictions,
    predictor: Predictor,
    groups: Mapping[str, CategoricalArray],
) -> None:
    """Raise DataError if blank outcomes, read as all events or all non-events, explain a flag.

    ``predictions`` holds the complete rows of ``frame``, and ``groups`` the labels of all rows.
    """
    outcome, rows = predictions.outcome, predictions.rows
    names = [name for name in outcome.response.columns if name in predictions.flow.missing]
    if not names or not outcome.is_risk or outcome.is_grouped:
        return
    name = max(names, key=predictions.flow.missing.__getitem__)
    blank_rows = np.flatnonzero(is_missing(read_column(frame, name)))
    recorded, blank = _build_terms(frame, predictions, predictor, blank_rows)
    # With censoring or sampling, the events recorded are only proportional to the risks.
    uses_model = not predictions.is_estimated
    overall: list[tuple[list[str], IntArray]] = (
        [([], np.zeros(len(frame), int))] if uses_model else []
    )
    for columns, codes in [*iterate_groupings(groups), *overall]:
        size = codes.max() + 1
        sums = _Sums.from_rows(recorded, codes[rows], size)
        blank_sums = _Sums.from_rows(blank, codes[blank_rows], size)
        for is_high in (True, False):
            with np.errstate(all="ignore"):
                is_explained = _find_explained(sums, blank_sums, is_high, uses_model, not columns)
            if is_explained.any():
                code = is_explained.argmax()
                scope = describe_group(groups, columns, codes, np.flatnonzero(is_explained))
                remedy = outcome.describe_blank_remedy(name, read_column(frame, name), not is_high)
                raise DataError(
                    t"Column {name!r} is blank in {blank_sums.n[code]:,.0f} of "
                    t"{sums.n[code] + blank_sums.n[code]:,.0f} rows{scope}. The other rows have "
                    t"{sums.events[code]:,.0f} events, which looks {'high' if is_high else 'low'}, "
                    t"but not if the blank rows had {'no' if is_high else 'the'} event. {remedy}"
                )


def _build_terms(
    frame: pd.DataFrame, predictions: Predictions, predictor: Predictor, blank_rows: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the terms of ``_Sums`` for the recorded and the blank rows, in shape (4, rows)."""
    blank_frame, weighting = frame.iloc[blank_rows], predictions.weighting
    try:
        blank_risk = predictor.predict_rows(blank_frame, predictions.horizon).values
    except DataError:  # An excluded row need not have valid predictors.
        blank_risk = np.full(len(blank_rows), np.nan)
    blank_risk = np.where(np.isnan(blank_risk), predictions.risk.mean(), blank_risk)
    weights: FloatArray | float = 1.0
    blank_weights: FloatArray | float = 1.0
    if weighting.kind == "frequency":
        weights = predictions.weights
        blank_weights = np.nan_to_num(weighting.read_weights(blank_frame)[0])

    def stack_terms(events: FloatArray | BoolArray, risk: FloatArray) -> FloatArray:
        return np.array([np.ones(len(risk)), events, risk, risk * risk])

    return (
        weights * stack_terms(predictions.y == EVENT, predictions.risk),
        blank_weights * stack_terms(np.zeros(len(blank_rows)), blank_risk),
    )


def _find_explained(
    recorded: _Sums, blank: _Sums, is_high: bool, uses_model: bool, is_overall: bool
) -> BoolArray:
    """Return which groups are flagged only because of blanks beyond the other groups' share."""
    sizes = recorded.n + blank.n
    share = 0 if is_overall else (blank.n.sum() - blank.n + 0.5) / (sizes.sum() - sizes + 1)
    excess = np.maximum(blank.n - recorded.n * share / (1 - share), 0)
    risk_z, class_z = _score_blank_risks(recorded, blank, is_high)
    if is_overall and not is_high:
        # Blank rows of high risk can be partly deaths, and partly unknown.
        deficit = recorded.risk + blank.risk - recorded.events
        excess = np.where(risk_z > _OVERALL_Z, np.minimum(excess, deficit), excess)
    fraction = excess / blank.n
    events = recorded.events + (0 if is_high else excess)
    expected = recorded.risk + fraction * blank.risk
    peer_ratio = (recorded.events.sum() - recorded.events) / (recorded.risk.sum() - recorded.risk)
    is_explained, sign = np.zeros(len(sizes), bool), 1 if is_high else -1
    for ratio in (1, peer_ratio) if uses_model else (peer_ratio,):
        standard_error = np.sqrt(ratio * (recorded.risk - recorded.risk_squared))
        z = sign * (recorded.events - ratio * recorded.risk) / standard_error
        filled_z = sign * (events - ratio * expected) / standard_error
        # The fill must remove the flag or half of its size, and not give the opposite flag.
        max_z = np.maximum(z / 2, 0 if is_overall else np.minimum(_FLAG_Z, z - _MIN_Z_CHANGE))
        is_flagged = z > (_OVERALL_Z if is_overall else _FLAG_Z)
        is_explained |= (
            is_flagged & (filled_z < max_z) & (filled_z > -np.maximum(z / 2, _OVERALL_Z))
        )
    # The blank rows' risks can show that they are ordinary patients.
    distance = np.abs(risk_z - fraction * class_z)
    is_contradicted = (distance > np.abs(risk_z)) & (distance > _CONTRADICTION_Z)
    is_explained &= ~is_contradicted
    if not is_high:
        is_explained |= (recorded.events == 0) & (peer_ratio * recorded.risk > _FLAG_Z**2)
    if is_overall:
        return is_explained & ((recorded.events / recorded.risk) ** sign > _MIN_OVERALL_RATIO)
    dispersion = _estimate_dispersion(blank.n, sizes)
    # This is the upper tail of the binomial distribution.
    excess_p_value = special.betainc(blank.n / dispersion, recorded.n / dispersion + 1, share)
    return is_explained & (excess_p_value * is_explained.sum() < _FALSE_REJECTION_RATE)


def _estimate_dispersion(blank_counts: FloatArray, sizes: FloatArray) -> float:
    """Return a robust variance of the blank shares relative to the binomial; 1 unless above 2."""
    blank_counts, sizes = blank_counts[sizes > 0], sizes[sizes > 0]
    angles = np.arcsin(np.sqrt(blank_counts / sizes))
    dispersion = np.median(4 * sizes * (angles - np.median(angles)) ** 2) / special.chdtri(1, 0.5)
    dispersion = min(dispersion, 1 + _MAX_CORRELATION * np.median(sizes))
    return float(dispersion) if dispersion > 2 and len(sizes) > 4 else 1.0


def _score_blank_risks(
    recorded: _Sums, blank: _Sums, is_high: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the z-score of the blank rows' mean risk, and its value if all had one outcome."""
    n = recorded.n + blank.n
    mean = (recorded.risk + blank.risk) / n
    mean_square = (recorded.risk_squared + blank.risk_squared) / n
    class_mean = (mean - mean_square) / (1 - mean) if is_high else mean_square / mean
    standard_error = np.sqrt((mean_square - mean**2) / blank.n * recorded.n / n)
    return (blank.risk / blank.n - mean) / standard_error, (class_mean - mean) / standard_error
