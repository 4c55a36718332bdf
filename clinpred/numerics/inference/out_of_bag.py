"""Optimism from the fraction of bootstrap models' skill that remains in out-of-bag rows.

The *skill* of a model is its AUC, concordance or calibration slope less the value that has no
information. Let a model have signal ``S`` and estimation noise ``p``, in units of chi-squared. Its
true skill is ``S / (S + p)`` times its apparent skill. A bootstrap model has the same ratio between
its out-of-bag skill and its skill in the original sample. Harrell's correction takes the noise for
signal, and gives ``(S + p) / (S + 2 * p)``, which is 1/2 for pure noise.

This is a multiplicative form of Burman's (1989) adjustment of cross-validation, and is clinpred's
own.
"""

from typing import NamedTuple

import numpy as np

from clinpred.numerics.arrays import FloatArray

_NORMAL_SD_PROBABILITIES = (0.1587, 0.8413)


class CorrectedSkill(NamedTuple):
    """The corrected skill, and the SD of the out-of-bag skill on the same scale."""

    value: float
    out_of_bag_sd: float


def correct_skill(
    apparent: float, original: FloatArray, out_of_bag: FloatArray, *, is_long_tailed: bool
) -> CorrectedSkill:
    """Return the corrected skill from each resample's; NaN if under half of them are finite.

    With ``is_long_tailed``, the loss of skill is a median. An out-of-bag skill below 0 or above the
    original one is not scaled up, since the ratio is unstable there.
    """
    losses = original - out_of_bag
    losses = losses[np.isfinite(losses)]
    if 2 * len(losses) < len(original) or len(losses) < 2:
        return CorrectedSkill(np.nan, np.nan)
    reference = float(original[np.isfinite(original)].mean())
    loss = float(np.median(losses) if is_long_tailed else losses.mean())
    ratio = abs(apparent) / max(abs(reference), 1e-12)
    if loss >= reference:
        value = (reference - loss) * min(ratio, 1)
    else:
        value = apparent - loss * (ratio if loss > 0 else min(ratio, 1))
    sd = np.abs(np.quantile(losses, _NORMAL_SD_PROBABILITIES, method="weibull") - loss).max()
    return CorrectedSkill(value, float(sd * np.clip(ratio, 1, 2.5 if is_long_tailed else 1.5)))


def standardise_slopes(slopes: FloatArray, sds: FloatArray) -> FloatArray:
    """Return calibration ``slopes`` as if each linear predictor had the median of ``sds``.

    The slope of a heavily penalised model is large, and would otherwise dominate a mean.
    """
    sds = np.where(np.isfinite(sds) & (sds > 0), sds, np.nan)
    return slopes * sds / (np.nan if np.isnan(sds).all() else np.nanmedian(sds))
