"""A patient's risk over time, from a model of a time to event."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.families.baseline import Baseline
from clinpred.families.interpolated_baseline import InterpolatedBaseline
from clinpred.fitting.equation import Equation
from clinpred.fitting.inspection.effects import estimate_interval
from clinpred.formula.design import Inputs
from clinpred.formula.extrapolation import describe_extrapolation
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.options import check_positive, check_proportion
from clinpred.result import INTERVAL_COLUMNS, Result, format_percent
lazy from clinpred.plots.effects import plot_risk_curves

MAX_ROW_COUNT = 20_000_000
MAX_CURVE_COUNT = 8


@dataclass(frozen=True, repr=False, eq=False)
class RiskCurves(Result):
    """Each patient's cumulative risk over time, as ``ClinicalModel.risk_curve`` returns it.

    Attributes
    ----------
    times : int
        The number of times for each patient.
    continuous : bool
        Whether the risks also hold between those times.
    level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes", cp.datasets.load("gbsg")).fit()
    >>> model.risk_curve({"nodes": 3}).continuous
    True
    """

    table: pd.DataFrame
    times: int
    continuous: bool
    level: float
    extrapolation_notes: tuple[str, ...] = ()

    def to_frame(self) -> pd.DataFrame:
        """Return the risks.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower`` and ``upper`` for each ``patient`` and ``time``.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes", data).fit()
        >>> model.risk_curve(data[:3], times=[365, 730]).to_frame().shape
        (6, 5)
        """
        return self.table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot a curve and its confidence band for each of up to 8 patients.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes", data).fit()
        >>> model.risk_curve(data[:2]).plot().get_xlabel()
        'Time'
        """
        if len(self.table) > MAX_CURVE_COUNT * self.times:
            raise ClinpredError(
                f"The plot takes up to {MAX_CURVE_COUNT} patients. Pass those to show."
            )
        return plot_risk_curves(self.table, self.times, self.continuous, ax)

    @property
    def title(self) -> str:
        """The heading of the printed table."""
        return f"Risk over time; {format_percent(self.level)} intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        """The count of any rows outside the development range."""
        return self.extrapolation_notes

    def _build_display_table(self) -> pd.DataFrame:
        stride = -(-self.times // 5)
        is_displayed = (self.times - 1 - np.arange(len(self.table)) % self.times) % stride == 0
        return self.table[is_displayed].set_index(["patient", "time"])


def predict_intervals(
    equation: Equation, inputs: Inputs, horizon: Any, level: float
) -> pd.DataFrame:
    """Return ``Equation.predict_ci``, under a ``horizon`` index level if that is a sequence."""
    level = check_proportion("level", level)
    if not pd.api.types.is_list_like(horizon):
        return equation.predict_ci(inputs, horizon, level)
    horizons = list(horizon)
    tables = [equation.predict_ci(inputs, time, level) for time in horizons]
    if not 0 < len(horizons) == len(set(horizons)):
        raise ClinpredError(t"{Option('horizon', horizons)} must list one or more distinct times.")
    return pd.concat(tables, keys=horizons, names=["horizon"])


def compute_risk_curves(
    equation: Equation, inputs: Inputs, times: Sequence[float] | None, level: float
) -> RiskCurves:
    """Return the curves at ``times``, or at up to 100 event times if it is None."""
    baseline, level = equation.event_baseline, check_proportion("level", level)
    if baseline is None:
        raise ClinpredError("A risk over time needs a model of Surv(time, status). Use predict_ci.")
    grid = _select_default_times(baseline) if times is None else _check_times(times)
    if times is None:  # The saved baseline of a competing cause may end earlier.
        grid = grid[grid <= min(item.last_time or np.inf for item in equation.baselines)]
    if not 0 < len(grid) * len(inputs) <= MAX_ROW_COUNT:
        raise ClinpredError(
            f"{len(inputs):,} patients at {len(grid):,} times were asked for. Pass at least one "
            f"of each, and at most {MAX_ROW_COUNT:,} pairs."
        )
    values = np.empty((len(inputs), len(grid), 3))
    for index, time in enumerate(grid):
        if time == 0 and baseline.times[0] > 0:
            # The risk is 0, or NaN for an incomplete row.
            values[:, index] = (
                0 * equation.first_block.compute_linear_predictor(inputs)[:, None] + 0.0
            )
        else:
            values[:, index] = estimate_interval(equation, inputs, time, level)
    table = pd.DataFrame(values.reshape(-1, 3), columns=INTERVAL_COLUMNS)
    table.insert(0, "patient", inputs.index.to_flat_index().repeat(len(grid)))
    table.insert(1, "time", np.tile(grid, len(inputs)))
    notes = describe_extrapolation(equation.design.find_out_of_range(inputs), len(inputs))
    is_continuous = times is None and baseline.last_time is not None
    return RiskCurves(table, len(grid), is_continuous, level, notes)


def _select_default_times(baseline: Baseline) -> FloatArray:
    times = baseline.times
    if isinstance(baseline, InterpolatedBaseline):
        times = np.unique(np.linspace(baseline.min_horizon, times[-1], 100))
    positive = times[times > 0]
    if len(positive) <= 100:
        return positive
    return positive[np.unique(np.searchsorted(positive, np.linspace(0, positive[-1], 100)))]


def _check_times(times: Any) -> FloatArray:
    values = list(times) if pd.api.types.is_list_like(times) else [times]
    for time in values:
        if isinstance(time, bool) or not (isinstance(time, Real) and time == 0):
            check_positive("times", time)
    return np.unique(values)
