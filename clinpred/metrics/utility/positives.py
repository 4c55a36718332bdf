"""True and false positives per patient at each threshold, with their covariance.

Arrays here have the axes threshold, class (0 for non-events, 1 for events) and strategy. The
strategies are the models, then treat all, then treat none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

import numpy as np

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray, compute_tail_sums
from clinpred.numerics.censoring import Followup
from clinpred.numerics.inference.cell_intervals import count_thresholds_reached
from clinpred.numerics.tolerance import snap_to

type _Lineariser = Callable[[int], tuple[FloatArray, FloatArray]]

ALL, NONE = -2, -1
MAX_THRESHOLDS = 10_000


def check_thresholds(name: str, values: object) -> FloatArray:
    """Return one or more risks from 0 up to but not including 1, in their input order.

    Rounding error is removed, so the 0.15000000000000002 of ``np.arange`` becomes 0.15.
    """
    try:
        thresholds = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError) as error:
        raise ClinpredError(
            t"{Option(name, values)} must be numbers, such as [0.1, 0.2]."
        ) from error
    if thresholds.ndim > 1 or not 0 < len(thresholds) <= MAX_THRESHOLDS:
        raise ClinpredError(t"{Option(name)} must be a flat list of 1 to {MAX_THRESHOLDS:,} risks.")
    decimals = np.clip(thresholds, 0, 1).round(10)
    thresholds = np.where(
        np.abs(thresholds) < np.finfo(float).eps, 0, snap_to(thresholds, decimals)
    )
    is_invalid = ~((thresholds >= 0) & (thresholds < 1))
    if is_invalid.any():
        raise ClinpredError(
            t"{Option(name)} holds {thresholds[is_invalid][0]:g}, but each must be at least 0 and "
            t"below 1. Give proportions, not percentages."
        )
    return thresholds


def compute_class_fractions(
    predictions: Predictions, members: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the fractions of all patients in ``members``, by class, and their influences.

    For a time to event, ``members`` are divided by their observed risk.
    """
    share = float(predictions.weights @ members) / predictions.total_weight
    if not share:
        return np.zeros(2), np.zeros((2, len(members)))
    risk, risk_influence = predictions.estimate_observed(members)
    share_influence = (members - share) / predictions.total_weight
    event_influence = share * risk_influence + risk * share_influence
    return share * np.array([1 - risk, risk]), np.stack(
        [share_influence - event_influence, event_influence]
    )


def is_followup_too_short(predictions: Predictions, members: Array | slice) -> bool:
    """Return whether the members' last follow-up is a censoring before the horizon."""
    if (followup := predictions.followup) is None:
        return False
    time_index = followup.time_index[members]
    return bool(
        len(time_index)
        and followup.is_censored_early[members][time_index == time_index.max()].any()
    )


def compute_patient_fraction(predictions: Predictions) -> FloatArray:
    """Return the fraction of the sample that one effective non-event, and event, represents."""
    if predictions.followup is None and not predictions.weighting.is_sampling:
        return np.full(2, 1 / predictions.total_weight)
    classes = predictions.response.astype(np.intp)
    totals = np.bincount(classes, predictions.combined_weights, 2)
    squares = np.bincount(
        classes, predictions.variance_weights * predictions.censoring_weights**2, 2
    )
    return np.divide(squares, totals, out=np.ones(2), where=totals > 0) / predictions.total_weight


@dataclass(frozen=True, eq=False)
class Positives:
    """The ``rates`` of positives per patient, and the ``joint_rates`` under pairs of strategies.

    ``has_short_followup`` marks, by threshold and strategy, positives whose follow-up ends before
    the horizon. Their rates use the last observed risk.
    """

    rates: FloatArray
    covariance: FloatArray
    has_short_followup: BoolArray
    joint_rates: FloatArray
    patient_fraction: FloatArray

    def compute_variance(self, gradient: FloatArray) -> FloatArray:
        """Return the variance at each threshold of a function of the rates with ``gradient``."""
        variance = np.einsum("kcs,kcsdr,kdr->k", gradient, self.covariance, gradient)
        return np.maximum(variance, 0)

    def compute_cells(
        self, gradient: FloatArray, first: int, second: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (threshold, cell) influences and counts of two strategies' 2x2x2 table."""
        first_rate, second_rate, overlap = (
            self.joint_rates[..., i, j] for i, j in ((first,) * 2, (second,) * 2, (first, second))
        )
        neither = self.joint_rates[..., ALL, ALL] - first_rate - second_rate + overlap
        counts = (
            np.stack([overlap, first_rate - overlap, second_rate - overlap, neither], -1)
            / self.patient_fraction[:, None]
        )
        positive = np.zeros((gradient.shape[-1], 4))
        positive[first] = in_first = np.array([1, 1, 0, 0])
        positive[second] = in_second = np.array([1, 0, 1, 0])
        positive[ALL], positive[NONE] = 1, 0
        is_possible = (positive[first] == in_first) & (positive[second] == in_second)
        centre = np.einsum("kcs,kcs->k", gradient, self.rates)[:, None, None]
        influences = (gradient @ positive - centre) * is_possible * self.patient_fraction[:, None]
        return influences.reshape(len(influences), -1), counts.reshape(len(influences), -1)


def count_positives(models: Sequence[Predictions], thresholds: FloatArray) -> Positives:
    """Return the positives of models on the same patients, at sorted thresholds.

    A yes/no outcome of independent rows takes one pass over them, for any number of thresholds.
    """
    predictions, threshold_count = models[0], len(thresholds)
    codes = [count_thresholds_reached(model.risk, thresholds) for model in models]
    joint_rates = (
        _count_joint_positives(
            codes, predictions.response, predictions.combined_weights, threshold_count
        )
        / predictions.total_weight
    )
    has_short_followup = np.zeros((threshold_count, len(models) + 2), bool)
    if predictions.followup is not None:
        has_short_followup[:, :ALL] = np.transpose(
            [_find_short_followup(predictions.followup, c, threshold_count) for c in codes]
        )
    if predictions.followup is not None or predictions.has_design_effect:
        rates, covariance = _linearise_positives(predictions, codes, threshold_count)
    else:
        rates, squares = joint_rates[..., ALL], joint_rates * predictions.total_weight
        if predictions.weighting.is_sampling:
            squares = _count_joint_positives(
                codes, predictions.response, predictions.variance_weights, threshold_count
            )
        products = np.einsum("kcsr,cd->kcsdr", squares, np.eye(2))
        covariance = _centre_products(products, rates) / predictions.total_weight**2
    patient_fraction = compute_patient_fraction(predictions)
    return Positives(rates, covariance, has_short_followup, joint_rates, patient_fraction)


def compute_summed_influence(
    model: Predictions, thresholds: FloatArray, gradient: FloatArray
) -> FloatArray:
    """Return the influence of a sum over thresholds of one model's rates, times ``gradient``."""
    codes = count_thresholds_reached(model.risk, thresholds)
    if model.followup is None:
        steps = np.vstack([np.zeros(2), np.cumsum(gradient, axis=0)])
        return model.compute_mean(steps[codes, model.response.astype(np.intp)])[1]
    influence, linearise = np.zeros(len(codes)), _build_lineariser(model, codes)
    for span in _split_thresholds([codes]):
        influence += gradient[span].sum(0) @ linearise(span.start)[1]
    return influence / model.total_weight


def _count_joint_positives(
    codes: list[IntArray], response: FloatArray, weights: FloatArray, threshold_count: int
) -> FloatArray:
    offset = response.astype(np.intp)
    offset *= threshold_count + 1
    joint_rates = np.zeros((threshold_count, 2, len(codes) + 2, len(codes) + 2))
    for i, j in combinations_with_replacement(range(len(codes)), 2):
        lowest_code = codes[i] if i == j else np.minimum(codes[i], codes[j])
        tail_sums = compute_tail_sums(
            np.bincount(lowest_code + offset, weights, 2 * threshold_count + 2).reshape(2, -1)
        ).T
        joint_rates[..., i, j] = joint_rates[..., j, i] = tail_sums[1:]
        if i == j:
            joint_rates[..., i, ALL] = joint_rates[..., ALL, i] = tail_sums[1:]
            joint_rates[..., ALL, ALL] = tail_sums[0]
    return joint_rates


def _centre_products(products: FloatArray, rates: FloatArray) -> FloatArray:
    """Return the sums of products of centred indicators, from the uncentred ``products``."""
    sums = products[..., ALL].sum(-1)
    cross = np.einsum("kcs,kdr->kcsdr", rates, rates * sums[0, :, ALL].sum() / 2 - sums)
    return products + cross + cross.transpose(0, 3, 4, 1, 2)


def _split_thresholds(codes: list[IntArray]) -> list[slice]:
    """Return the slices of thresholds with the same positives, up to the last with any."""
    edges = np.flatnonzero(np.bincount(np.append(0, codes)))
    return [slice(start, end) for start, end in pairwise(edges)]


def _build_lineariser(predictions: Predictions, codes: IntArray) -> _Lineariser:
    """Return the function of a threshold's index that gives one model's rates and influences.

    Both are by class, and the influences are those of the sums. Rows are sorted so that the
    positives form a prefix, which is all that the censoring model reads.
    """
    order = np.argsort(-codes.astype(np.int16), kind="stable")
    counts = np.append(compute_tail_sums(np.bincount(codes)), 0)
    followup = None if predictions.followup is None else predictions.followup[order]
    weights, response = predictions.weights[order], predictions.response[order]

    def linearise(index: int) -> tuple[FloatArray, FloatArray]:
        prefix = slice(counts[min(index + 1, len(counts) - 1)])
        events, influence = response[prefix], np.zeros((2, len(order)))
        if predictions.followup is not None and followup is not None and len(events):
            events, gradient = followup[prefix].linearise_risk(weights[prefix])
            np.dot(gradient, predictions.followup.coefficient_influence, out=influence[1])
        influence[1, order[prefix]] += events
        np.subtract(codes > index, influence[1], out=influence[0])
        rates = np.array([1 - events, events]) @ weights[prefix] / predictions.total_weight
        influence -= rates[:, None]
        return rates, influence

    return linearise


def _find_short_followup(followup: Followup, codes: IntArray, threshold_count: int) -> BoolArray:
    """Return ``is_followup_too_short`` of the positives at each threshold."""
    last = np.zeros(threshold_count + 1, np.intp)
    np.maximum.at(last, codes, 2 * followup.time_index + followup.is_censored_early)
    return np.maximum.accumulate(last[::-1])[-2::-1] % 2 == 1


def _linearise_positives(
    predictions: Predictions, codes: list[IntArray], threshold_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the rates and their covariance, from each row's influence at each threshold."""
    strategy_count, estimator = len(codes) + 2, predictions.variance_estimator
    rates = np.zeros((threshold_count, 2, strategy_count))
    covariance = np.zeros((threshold_count, 2, strategy_count, 2, strategy_count))
    risk, influence = predictions.estimate_observed()
    factors = predictions.compute_leverage_factors()
    errors_of_all = estimator.compute_unit_errors(np.array([-influence, influence]) * factors)
    rates[..., ALL], covariance[:, :, ALL, :, ALL] = (
        (1 - risk, risk),
        errors_of_all @ errors_of_all.T,
    )
    errors = np.repeat(errors_of_all[:, None], strategy_count - 1, 1) * predictions.total_weight
    linearisers = [_build_lineariser(predictions, model_codes) for model_codes in codes]
    for span in _split_thresholds(codes):
        for index, linearise in enumerate(linearisers):
            rates[span, :, index], influence = linearise(span.start)
            influence *= factors
            errors[:, index] = estimator.compute_unit_errors(influence)
        flat = errors.reshape(-1, errors.shape[-1])
        products = (flat @ flat.T).reshape(errors.shape[:2] * 2)
        covariance[span, :, :NONE, :, :NONE] = products / predictions.total_weight**2
    return rates, covariance
