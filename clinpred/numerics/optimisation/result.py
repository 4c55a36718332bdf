"""The result of a batch of fits, from the optimiser to the resampled predictions."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray


class FitStatus(IntEnum):
    """The outcome of one fit. From ``NO_EVENTS`` on, it gave no model."""

    CONVERGED = 0
    ABSENT = 1
    SEPARATED = 2
    NO_EVENTS = 3
    UNCONVERGED = 4
    RAISED = 5
    OUT_OF_RANGE = 6
    DIVERGED = 7


_UNSET: Any = None


@dataclass(eq=False)
class FitResult:
    """Arrays with a leading batch axis. Each stage of fitting sets those it computes.

    Attributes
    ----------
    status : (batch,)
        A ``FitStatus``.
    coef, step : (batch, coefficients)
        The estimate in the solver's coordinates, and the optimiser's last step.
    value : (batch,)
        The maximum of the objective.
    information, covariance_root, robust_root : (batch, coefficients, coefficients)
        ``robust_root`` replaces ``covariance_root`` in the intervals of overdispersed counts.
    df, df_root : (batch,), (batch, coefficients, rank)
        The degrees of freedom of the covariance, as ``Equation`` describes them.
    columns : (batch, design columns)
        Which columns the model retains.
    penalty, shrinkage : (batch,)
        The tuned penalty and the shrinkage factor.
    score : (batch, patients)
        The predictions on the scale of the target's link.
    terms : (batch, terms)
        Which terms the model retains.
    messages
        The errors that fits raised.
    """

    status: IntArray
    _: KW_ONLY
    coef: FloatArray = _UNSET
    step: FloatArray = _UNSET
    value: FloatArray = _UNSET
    information: FloatArray = _UNSET
    covariance_root: FloatArray | None = None
    robust_root: FloatArray | None = None
    df: FloatArray | None = None
    df_root: FloatArray | None = None
    columns: BoolArray = _UNSET
    penalty: FloatArray = _UNSET
    shrinkage: FloatArray = _UNSET
    score: FloatArray = _UNSET
    terms: BoolArray | None = None
    messages: tuple[str, ...] = ()

    @property
    def converged(self) -> BoolArray:
        """The mask of searches that met their tolerance, including those that diverged."""
        return self.status != FitStatus.UNCONVERGED

    @property
    def has_finite_maximum(self) -> BoolArray:
        """The mask of fits that gave a model."""
        return self.status < FitStatus.NO_EVENTS

    def _get_arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def assign(self, indices: Any, source: FitResult, source_indices: Any) -> None:
        """Overwrite the fits at ``indices`` with those of ``source`` at ``source_indices``."""
        for name, values in self._get_arrays().items():
            values[indices] = getattr(source, name)[source_indices]

    @classmethod
    def concatenate(cls, results: Sequence[Self]) -> Self:
        """Return one batch with the fits of ``results`` in order."""
        if len(results) == 1:
            return results[0]
        arrays = {
            name: np.concatenate([getattr(result, name) for result in results])
            for name in results[0]._get_arrays()
        }
        return cls(**arrays, messages=tuple(text for result in results for text in result.messages))


def classify_fits(converged: BoolArray, diverged: BoolArray) -> IntArray:
    """Return the status of searches, where ``diverged`` marks a maximum at infinity."""
    return np.where(converged, FitStatus.DIVERGED * diverged, FitStatus.UNCONVERGED)
