"""The completed copies of incomplete inputs, stored as the imputed values alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinpred.fitting.imputation.options import ImputationOptions
from clinpred.formula.design import Inputs
from clinpred.frames.columns import CategoricalArray, ColumnValues
from clinpred.numerics.arrays import Array, FloatArray


@dataclass(frozen=True, eq=False)
class ChainTrace:
    """The course of a Markov chain, of which every ``interval``-th iteration was kept.

    ``moments`` has, by column, the mean and SD (iterations, 2) of its imputed values or level
    codes. ``autocorrelation`` is the largest correlation between successive imputations of that
    mean and of the column's coefficients.
    """

    moments: dict[str, FloatArray]
    autocorrelation: dict[str, float]
    burn_in: int
    interval: int


@dataclass(frozen=True, eq=False)
class CompletedData(Sequence[Inputs]):
    """The completed copies of ``inputs``, which include any auxiliary columns.

    ``imputed`` has, by incomplete column, its values or level codes (copies, missing rows).
    Complete ``inputs`` have one copy.
    """

    inputs: Inputs
    options: ImputationOptions
    imputed: dict[str, Array]
    trace: ChainTrace | None = None

    def __len__(self) -> int:
        return self.options.count if self.imputed else 1

    def __getitem__(self, index: int) -> Inputs:  # type: ignore[override]
        index = range(len(self))[index]
        values = dict(self.inputs.values)
        for name, imputed in self.imputed.items():
            column = get_raw_values(values[name]).copy()
            column[self.inputs.missing[name]] = imputed[index]
            values[name] = replace_raw_values(values[name], column)
        return Inputs(values, self.inputs.index) if self.imputed else self.inputs


def get_raw_values(values: ColumnValues) -> Array:
    """Return the numbers of a numeric column, or the level codes of a categorical one."""
    return values.codes if isinstance(values, CategoricalArray) else values


def replace_raw_values(original: ColumnValues, raw_values: Array) -> ColumnValues:
    """Return a column of the same kind as ``original``, with these numbers or level codes."""
    if isinstance(original, CategoricalArray):
        return CategoricalArray(raw_values.astype(np.intp, copy=False), original.levels)
    return raw_values
