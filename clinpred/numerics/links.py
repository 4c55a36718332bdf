"""Link functions, with tuned kernels for the four scales on which calibration is assessed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from clinpred.numerics.arrays import FloatArray

BOUNDARY_OFFSET = 1e-8
"""A risk of exactly 0 or 1 is moved inwards by this amount before its link is computed."""


@dataclass(frozen=True, eq=False)
class Link:
    """A link function, its inverse, and the inverse's derivative as a function of the mean.

    The formulas are in terms of ``prediction`` and ``lp``. ``cumulant`` returns the log partition
    function and the mean at a linear predictor; for a link that has it, ``mean_derivative`` is also
    the variance function. ``inverse`` clips the linear predictor to ``domain``.
    """

    name: str
    forward: Callable[[FloatArray], FloatArray]
    inverse: Callable[[FloatArray], FloatArray]
    mean_derivative: Callable[[FloatArray], FloatArray]
    forward_formula: str
    inverse_formula: str
    cumulant: Callable[[FloatArray], tuple[FloatArray, FloatArray]] | None = None
    domain: tuple[float, float] = (-np.inf, np.inf)
    is_increasing: bool = True

    def __reduce__(self) -> str | tuple[object, ...]:
        return self.name.upper()

    @property
    def is_bounded(self) -> bool:
        """Whether some linear predictors correspond to no valid mean."""
        return self.domain != (-np.inf, np.inf)


def clip_risk(risk: FloatArray) -> FloatArray:
    """Return ``risk`` with values at or beyond 0 and 1 moved inwards by ``BOUNDARY_OFFSET``."""
    if not np.count_nonzero(risk * (1 - risk) <= 0):
        return risk
    return np.where(risk <= 0, BOUNDARY_OFFSET, np.where(risk >= 1, 1 - BOUNDARY_OFFSET, risk))


def _compute_capped_exp(eta: FloatArray) -> FloatArray:
    return np.exp(np.minimum(eta, 60))


def _compute_expit(eta: FloatArray) -> FloatArray:
    odds = _compute_capped_exp(eta)
    return odds / (1 + odds)


def _compute_logistic_cumulant(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    # In-place operations: this is the inner loop of every logistic refit.
    mean = np.minimum(eta, 700)
    np.exp(mean, out=mean)
    partition = mean + 1
    mean /= partition
    np.log(partition, out=partition)
    return np.maximum(partition, eta, out=partition), mean


def _compute_poisson_cumulant(eta: FloatArray) -> tuple[FloatArray, FloatArray]:
    mean = _compute_capped_exp(eta)
    return mean, mean


LOGIT = Link(
    "logit",
    lambda risk: special.logit(clip_risk(risk)),
    _compute_expit,
    lambda risk: risk * (1 - risk),
    "qlogis(prediction)",
    "1 / (1 + exp(-lp))",
    _compute_logistic_cumulant,
)
LOG = Link(
    "log",
    lambda mean: np.log(np.where(mean > 0, mean, BOUNDARY_OFFSET)),
    _compute_capped_exp,
    lambda mean: mean,
    "log(prediction)",
    "exp(lp)",
    _compute_poisson_cumulant,
)
IDENTITY = Link(
    "identity",
    np.positive,
    np.positive,
    np.ones_like,
    "prediction",
    "lp",
    lambda eta: (eta * eta / 2, eta),
)
CLOGLOG = Link(
    "cloglog",
    lambda risk: np.log(-np.log1p(-clip_risk(risk))),
    lambda eta: -np.expm1(-_compute_capped_exp(eta)),
    lambda risk: -special.xlog1py(1 - risk, -risk),
    "log(-log1p(-prediction))",
    "-expm1(-exp(lp))",
)
