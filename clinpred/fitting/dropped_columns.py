"""The columns that selection dropped. Intervals use them where a table has them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinpred.errors import DataError, warn
from clinpred.formula.design import Design, Inputs
from clinpred.formula.extrapolation import check_column
from clinpred.frames.columns import CategoricalArray, ColumnValues
from clinpred.numerics.arrays import Array


@dataclass(frozen=True)
class _CandidateInputs(Inputs):
    """Inputs with the dropped columns, which are not validated until an interval needs them."""

    dropped_columns: pd.DataFrame

    def __getitem__(self, rows: Array | slice) -> _CandidateInputs:
        inputs = super().__getitem__(rows)
        return _CandidateInputs(inputs.values, inputs.index, self.dropped_columns.iloc[rows])


def attach_dropped_columns(design: Design, inputs: Inputs, frame: pd.DataFrame) -> Inputs:
    """Return ``inputs`` with the candidate columns of ``frame`` that ``design`` does not read."""
    names = {variable.name for variable in design.candidate_variables} - inputs.values.keys()
    if not names or not (is_dropped := frame.columns.isin(names)).any():
        return inputs
    return _CandidateInputs(inputs.values, inputs.index, frame.loc[:, is_dropped])


def read_dropped_values(full_design: Design, inputs: Inputs) -> dict[str, ColumnValues]:
    """Return the columns of ``full_design`` that ``inputs`` lacks.

    The model does not require them, so an absent or invalid column is missing in every row.
    """
    frame = inputs.dropped_columns if isinstance(inputs, _CandidateInputs) else pd.DataFrame()
    values: dict[str, ColumnValues] = {}
    for variable in full_design.variables:
        if (name := variable.name) in inputs.values:
            continue
        values[name] = (
            CategoricalArray(np.full(len(inputs), -1), variable.levels)
            if variable.kind == "category"
            else np.full(len(inputs), np.nan)
        )
        if name in frame.columns:
            try:
                values[name] = _read_valid_column(full_design, name, frame)
            except DataError as error:
                warn(f"The intervals treat the dropped predictor {name!r} as unknown. {error}")
    return values


def _read_valid_column(design: Design, name: str, frame: pd.DataFrame) -> ColumnValues:
    """Return one column, after checking its range and the factors that depend on it alone."""
    variable = next(variable for variable in design.variables if variable.name == name)
    values = variable.read_values(frame)
    if name in design.ranges:
        check_column(variable, frame)
    inputs = Inputs({name: variable.fill_with_typical(values)}, frame.index)
    for factor in design.parsed.factors:
        if set(factor.node.columns) == {name}:
            design.evaluate_factor(factor, inputs)
    return values
