"""Families with several linear predictors, each a block of coefficients over one design."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from clinpred.families.base import Family
from clinpred.families.baseline import Baseline
from clinpred.frames.columns import Level
from clinpred.numerics.arrays import FloatArray
lazy from clinpred.families.outcome import Outcome


class OutputDerivatives(NamedTuple):
    """A prediction (rows,), and its ``gradient`` (blocks, rows) by the linear predictors.

    Estimated baselines add ``baseline_gradient`` (columns, blocks, rows) to the derivative by the
    coefficients. Given those, each adds its ``baseline_variance`` (blocks, rows).
    """

    prediction: FloatArray
    gradient: FloatArray
    baseline_gradient: FloatArray | None = None
    baseline_variance: FloatArray | None = None


class OutputFunction(ABC):
    """One output, such as a category's probability, from linear predictors (blocks, rows)."""

    @abstractmethod
    def predict(self, linear_predictors: FloatArray) -> FloatArray:
        """Return the prediction of each row."""

    @abstractmethod
    def differentiate(self, linear_predictors: FloatArray) -> OutputDerivatives:
        """Return the prediction with the terms of the delta method."""

    @abstractmethod
    def serialize(self) -> dict[str, Any]:
        """Return the parameters for ``calculator_stacked.js``, with the function's ``kind``."""


class StackedFamily(Family):
    """A family whose coefficients are the flattened array (columns, blocks).

    Any intercepts therefore come first, and the coefficients of a term are contiguous. ``link``
    is the scale on which the intervals of predictions are symmetric.

    Attributes
    ----------
    block_name : str
        What a block stands for, as the name of an index level.
    """

    is_stacked = True
    block_name: ClassVar[str]

    @abstractmethod
    def list_blocks(self, outcome: Outcome) -> tuple[Level, ...]:
        """Return the label of each block, for an ``outcome`` whose coding is resolved."""

    @abstractmethod
    def build_output(
        self, outcome: Outcome, baselines: Sequence[Baseline], horizon: float | None
    ) -> OutputFunction:
        """Return the function that predicts ``outcome.event``."""

    @abstractmethod
    def build_refit_outputs(
        self, outcome: Outcome, likelihood: Any, coef: FloatArray, horizon: float | None
    ) -> list[OutputFunction]:
        """Return ``build_output`` for each of a batch, in the coordinates of ``likelihood``."""
