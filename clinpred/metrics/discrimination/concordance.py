"""Harrell's and Uno's C, with follow-up cut at the horizon."""

from typing import NamedTuple

import numpy as np

from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray, IntArray, divide_or_nan, dot
from clinpred.numerics.censoring import COMPETING, EVENT, Followup
from clinpred.numerics.cox_censoring import CoxFollowup
from clinpred.numerics.ranks import sum_later_and_lower, sum_later_weights


class _Pairs(NamedTuple):
    """Each case is compared with the controls at a later ``stage``.

    The factors multiply the weights: first for Harrell's C, then for Uno's.
    """

    stage: IntArray
    cases: FloatArray
    controls: FloatArray


def _build_pairs(
    followup: Followup, weights: FloatArray, censoring_weights: FloatArray | None
) -> list[_Pairs]:
    """Return the comparable pairs, with Uno's weights or the product of two ``censoring_weights``.

    Where censoring depends on covariates, Uno's weight of a control would change with the time of
    each case. Pairs with two known outcomes estimate the same index in n log n steps.
    """
    is_event, ones = followup.status == EVENT, np.ones_like(weights)
    stage = 2 * followup.time_index + ~is_event
    if censoring_weights is None:
        censoring_weights = followup.compute_censoring_weights(weights)
        pairs = [_Pairs(stage, is_event * np.stack([ones, censoring_weights**2]), ones[None])]
    else:
        factors = np.stack([ones, censoring_weights])
        pairs = [_Pairs(stage, is_event * factors, factors)]
    is_competing = followup.status == COMPETING
    if is_competing.any():
        # A patient with an earlier competing event is known never to have the event (Wolbers 2014).
        factors = np.stack([ones, censoring_weights])
        pairs.append(_Pairs(stage.max() - stage, is_event * factors, is_competing * factors))
    return pairs


def _sum_case_pairs(
    pairs: _Pairs, ranks: IntArray, rank_count: int, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the concordant and the comparable weight of each patient as the case."""
    controls = pairs.controls * weights
    flat_controls = controls.reshape(-1, *ranks.shape)
    concordant = sum_later_and_lower(pairs.stage, ranks, rank_count, flat_controls).reshape(
        controls.shape
    )
    return pairs.cases * concordant, pairs.cases * sum_later_weights(pairs.stage, controls)


def compute_concordance(
    followup: Followup,
    ranks: IntArray,
    rank_count: int,
    weights: FloatArray,
    censoring_weights: FloatArray | None = None,
) -> FloatArray:
    """Return both indices from (resample, row) ``ranks`` and (..., resample, row) ``weights``.

    ``censoring_weights`` are those of a Cox model; None means Kaplan-Meier's.
    """
    sums = [
        _sum_case_pairs(pairs, ranks, rank_count, weights)
        for pairs in _build_pairs(followup, weights, censoring_weights)
    ]
    concordant_sum, comparable_sum = (
        sum(dot(weights, values) for values in column) for column in zip(*sums, strict=True)
    )
    return divide_or_nan(concordant_sum, comparable_sum)


def compute_concordance_influence(
    predictions: Predictions, ranks: IntArray, rank_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return both indices and their influences, from (1, row) ``ranks``.

    With Kaplan-Meier weights, these are taken as known, as in R's ``concordance``.
    """
    followup, weights = predictions.followup, predictions.weights[None]
    assert followup is not None
    is_cox = isinstance(followup, CoxFollowup)
    concordant_sum, comparable_sum = np.zeros((2, 2, *weights.shape))
    censoring_weights = predictions.censoring_weights[None] if is_cox else None
    for pairs in _build_pairs(followup, weights, censoring_weights):
        mirrored = _Pairs(pairs.stage.max() - pairs.stage, pairs.controls, pairs.cases)
        for side, order in ((pairs, ranks), (mirrored, rank_count - 1 - ranks)):
            concordant, comparable = _sum_case_pairs(side, order, rank_count, weights)
            concordant_sum += concordant
            comparable_sum += comparable
    total = dot(weights, comparable_sum)[..., None]
    value = divide_or_nan(dot(weights, concordant_sum)[..., None], total)
    influence = divide_or_nan(concordant_sum - value * comparable_sum, total / 2)[:, 0]
    if is_cox:
        influence[1] += followup.compute_censoring_influence(predictions.weights, influence[1])
    return value[:, 0, 0], influence
