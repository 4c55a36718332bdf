"""Recalibration of the full model, which gives the intervals of a selected or shrunk equation."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clinpred.errors import ClinpredWarning
from clinpred.fitting.equation import Equation
from clinpred.numerics.arrays import BoolArray
from clinpred.numerics.linear_algebra import combine_covariance_roots


def recalibrate_full_model(
    source: Equation, updated: Equation, repeat_update: Callable[[Equation, str], Equation]
) -> Equation:
    """Return ``updated``, the recalibration of ``source``, with its full model recalibrated too.

    ``repeat_update`` applies a method to an equation, on the same data. Those data need not have
    the dropped predictors, so the full model is split into its regression on the retained columns,
    which is updated, and an uncorrelated remainder, which is multiplied by the calibration slope.
    """
    full, method = updated.full_model, updated.history[-1].action
    if full is None or method == "none":
        return updated
    is_dropped = ~np.isin(full.design.names, source.design.names)
    block_count = source.outcome.block_count
    projection = np.kron(full.build_projection(is_dropped), np.eye(block_count))
    is_dropped_column, is_dropped = is_dropped, is_dropped.repeat(block_count)
    retained = full.own_distribution.transform(projection[~is_dropped])
    with warnings.catch_warnings(action="ignore", category=ClinpredWarning):  # given once already
        result = repeat_update(
            replace(source, full_model=None, **retained._asdict()),
            "slope" if method == "slope" else "intercept",
        )
    details = result.history[-1].details
    slopes = [details.get(f"slope_{k}", details.get("slope", 1.0)) for k in range(block_count)]
    slope = np.tile(slopes, len(is_dropped_column))
    inverse = 2 * np.eye(len(projection)) - projection
    combined = result.own_distribution.transform(inverse[:, ~is_dropped])
    remainder = full.own_distribution.transform(slope * inverse * is_dropped)
    assert combined.covariance_root is not None and remainder.covariance_root is not None
    combined = combined._replace(
        coef=combined.coef + remainder.coef,
        covariance_root=combine_covariance_roots(
            combined.covariance_root, remainder.covariance_root
        ),
    )
    # A new slope replaces any uniform shrinkage.
    is_shrunk = full.unshrunk_coef is not None and method != "slope"
    full = replace(
        full,
        unshrunk_coef=combined.coef + full.unshrunk_coef - full.coef if is_shrunk else None,  # type: ignore[operator]
        **combined._asdict(),
    ).with_baselines(result.baselines)
    blocks = (_extend_baseline(block, is_dropped_column) for block in full.blocks.values())
    baselines = [block.baseline for block in blocks if block.baseline]
    return replace(updated, full_model=full.with_baselines(baselines))


def _extend_baseline(full: Equation, is_dropped: BoolArray) -> Equation:
    """Return ``full`` with its baseline converted from the retained columns to all columns."""
    if full.baseline is None or full.imputer is None or not is_dropped.any():
        return full
    slopes, mean = full.imputer.regress_missing(is_dropped)[0][:, 1:], full.imputer.mean[1:]
    is_dropped, baseline = is_dropped[1:], full.baseline
    intercepts = mean[is_dropped] - slopes @ mean[~is_dropped]
    means = np.empty((len(baseline.means), len(mean)))
    means[:, ~is_dropped], means[:, is_dropped] = (
        baseline.means,
        intercepts + baseline.means @ slopes.T,
    )
    log_hazard = baseline.log_hazard - intercepts @ full.coef[1:][is_dropped]
    return replace(full, baseline=replace(baseline, log_hazard=log_hazard, means=means))
