"""The effect of each predictor, with the others held at typical values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, format_values
from clinpred.fitting.dropped_columns import attach_dropped_columns
from clinpred.fitting.equation import Equation
from clinpred.formula.design import Design, Inputs
from clinpred.formula.variable import Variable
from clinpred.messages import Option, format_option_value
from clinpred.options import check_proportion
from clinpred.result import INTERVAL_COLUMNS, Result, format_percent
lazy from clinpred.plots.effects import plot_effects


@dataclass(frozen=True, repr=False, eq=False)
class Effects(Result):
    """The prediction along each predictor, as ``ClinicalModel.effects`` returns it.

    Attributes
    ----------
    held : dict
        The value at which each other predictor is held.
    level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> model = cp.ClinicalModel("status ~ age + nodes", cp.datasets.load("gbsg")).fit()
    >>> model.effects("nodes").held
    {'age': 53.0}
    """

    table: pd.DataFrame
    held: dict[str, object]
    prediction_name: str
    level: float
    categories: frozenset[str]

    def to_frame(self) -> pd.DataFrame:
        """Return the predictions.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower`` and ``upper`` for each ``predictor`` and ``value``.

        Examples
        --------
        >>> model = cp.ClinicalModel("status ~ hormon", cp.datasets.load("gbsg")).fit()
        >>> model.effects().to_frame().round(2)
          predictor value  estimate  lower  upper
        0    hormon     0      0.47   0.42   0.51
        1    hormon     1      0.38   0.32   0.44
        """
        return self.table.copy()

    def plot(self, ax: Axes | None = None) -> Any:
        """Plot the prediction and its interval against each predictor.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on, for a single predictor.

        Returns
        -------
        matplotlib.axes.Axes or numpy.ndarray of Axes
            One Axes for one predictor; otherwise a panel for each, on a shared scale.

        Examples
        --------
        >>> model = cp.ClinicalModel("status ~ age", cp.datasets.load("gbsg")).fit()
        >>> model.effects().plot().get_ylabel()
        'Predicted risk'
        """
        if ax is not None and self.table["predictor"].nunique() > 1:
            raise ClinpredError("One Axes takes one predictor. Name it, as in effects('age').")
        return plot_effects(self.table, self.categories, self.prediction_name, self.notes[0], ax)

    @property
    def title(self) -> str:
        """The heading of the printed table."""
        level = format_percent(self.level)
        return f"Predicted {self.prediction_name} by predictor; {level} intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        """The values at which the other predictors are held."""
        if not self.held:
            return ("The model has no other predictor.",)
        pairs = (f"{name} {format_value(value, 4)}" for name, value in self.held.items())
        return (f"Other predictors are held at: {', '.join(pairs)}.",)

    def _build_display_table(self) -> pd.DataFrame:
        grid_index = self.table.groupby("predictor").cumcount()
        rows = self.table[(grid_index % 25 == 0) | self.table["predictor"].isin(self.categories)]
        return rows.set_index(["predictor", "value"])


def format_value(value: object, digits: int = 6) -> str:
    """Format a predictor's value, a float to ``digits`` significant digits."""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def build_varied_inputs(design: Design, name: str, values: Sequence[object]) -> Inputs:
    """Return a row for each of ``values`` of column ``name``, with typical values elsewhere."""
    typical = {v.name: [v.typical] * len(values) for v in design.candidate_variables}
    frame = pd.DataFrame(typical | {name: list(values)})
    return attach_dropped_columns(design, design.read_inputs(frame), frame)


def estimate_interval(
    equation: Equation, inputs: Inputs, horizon: float | None, level: float
) -> pd.DataFrame:
    """Return ``estimate``, ``lower`` and ``upper``; the limits are NaN without a covariance."""
    if equation.has_intervals:
        return equation.predict_ci(inputs, horizon, level).iloc[:, :3]
    return pd.DataFrame({"estimate": equation.predict(inputs, horizon)}).reindex(
        columns=INTERVAL_COLUMNS
    )


def _require_domain(variable: Variable) -> None:
    if variable.kind != "boolean" and not variable.levels and None in (variable.low, variable.high):
        option = Option("levels" if variable.kind == "category" else "ranges")
        raise ClinpredError(
            t"The values that {variable.name!r} takes are unknown. ",
            t"Pass {option} to from_coefficients.",
        )


def _build_grid(design: Design, variable: Variable) -> list[Any]:
    """Return the values at which to predict, all of which the model accepts."""
    if variable.kind == "boolean":
        return [False, True]
    if variable.levels:
        return list(variable.levels)
    assert variable.low is not None and variable.high is not None
    low, high = variable.low, variable.high
    if variable.mean is not None and variable.sd and high - low > 1:
        # A few outliers would otherwise compress the range of all other rows.
        low, high = np.clip([low, high], *(variable.mean + np.array([-5, 5]) * variable.sd))
    grid = np.linspace(low, high, 101)
    categories = [
        f for f in design.parsed.factors if f.kind == "category" and variable.name in f.node.columns
    ]
    for factor in categories:
        if factor.node.op == "column":
            return sorted(design.levels[factor.label], key=lambda v: (isinstance(v, str), v))
    if variable.is_integer and (categories or variable.high - variable.low == 1):
        return [int(value) for value in np.unique(grid.round())]
    return grid.tolist()


def _select_names(available: list[str], predictor: object) -> list[Any]:
    names: list[Any] = list(predictor) if isinstance(predictor, list | tuple) else [predictor]
    if predictor is None or not available:
        names = available
    suffix = f"The model has {format_values(available) or 'none'}."
    if not names:
        raise ClinpredError(f"There is no effect to show. {suffix}")
    for name in names:
        if not isinstance(name, str) or name not in available:
            raise ClinpredError(f"{format_option_value(name)} is not a predictor. {suffix}")
    return list(dict.fromkeys(names))


def compute_effects(
    equation: Equation, predictor: object, horizon: float | None, level: float
) -> Effects:
    """Return predictions over the development range of ``predictor``, or of every predictor."""
    design, tables, categories = equation.design, [], set()
    level = check_proportion("level", level)
    variables = {v.name: v for v in design.variables if v.name in design.predictors}
    names = _select_names(list(variables), predictor)
    for variable in variables.values():
        _require_domain(variable)
    for name in names:
        values = _build_grid(design, variables[name])
        table = pd.DataFrame({"predictor": name, "value": pd.Series(values, dtype=object)})
        inputs = build_varied_inputs(design, name, values)
        tables.append(table.join(estimate_interval(equation, inputs, horizon, level)))
        if variables[name].kind != "number" or len(values) == 2:
            categories.add(name)
    held: dict[str, object] = {
        v.name: bool(v.typical) if v.kind == "boolean" else v.typical
        for v in design.variables
        if [v.name] != names or predictor is None
    }
    prediction_name = equation.outcome.describe_prediction(horizon)
    table = pd.concat(tables, ignore_index=True)
    return Effects(table, held, prediction_name, level, frozenset(categories))
