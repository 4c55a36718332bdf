"""The nomogram: each predictor's contribution to the linear predictor, in points."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, format_values
from clinpred.export.published_ranges import round_ranges
from clinpred.fitting.equation import Equation
from clinpred.frames.columns import Data, as_frame
from clinpred.numerics.arrays import FloatArray
from clinpred.reporting.display_labels import DisplayLabels
from clinpred.reporting.message_catalog import MESSAGES
from clinpred.reporting.nomogram.axes import Axis, Tick, TickLocator, build_axes
from clinpred.reporting.nomogram.groups import (
    MAX_AXIS_COUNT,
    ConditionalEffect,
    PredictorGroup,
    build_groups,
)
from clinpred.reporting.sentences import may_censor_competing_events
from clinpred.result import Result
lazy from clinpred.plots.nomogram import plot_nomogram

MIN_RISK, MAX_RISK = 0.001, 0.99
"""The limits of the risk axis, unless few of the model's risks lie between them."""
_PREFERRED_PERCENTS = (50, 10, 90, 1, 99, 0.1, 20, 80, 5, 95, 30, 70, 40, 60, 2, 0.5)
_TICK_COLUMNS = ["axis", "predictor", "given", "value", "label", "points"]


@dataclass(frozen=True, repr=False, eq=False)
class Nomogram(Result):
    """The points of a nomogram, scaled so that the largest effect spans 0 to 100.

    The linear predictor is ``base + per_point * total``. Unlike in ``rms::nomogram``, an axis
    covers the whole development range, and interacting predictors share one set of points, whose
    minimum is 0. With a decreasing link, more points mean a lower prediction.

    Attributes
    ----------
    base : float
        The linear predictor at 0 points.
    per_point : float
        The increase in the linear predictor per point.
    groups : tuple
        The sets of interacting predictors; each lists its ``columns``.

    References
    ----------
    Harrell FE (2015). Regression Modeling Strategies, 2nd edition. Springer.

    Examples
    --------
    >>> model = cp.ClinicalModel.from_coefficients(
    ...     "y ~ age", {"Intercept": -4, "age": 0.05}, ranges={"age": (40, 80)}
    ... )
    >>> points = model.points()
    >>> round(points.base, 6), round(points.per_point, 6)
    (-2.0, 0.02)
    """

    table: pd.DataFrame
    totals: pd.DataFrame
    base: float
    per_point: float
    max_total: float
    prediction_label: str
    equation: Equation
    groups: tuple[PredictorGroup, ...]
    zero_effect_labels: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each tick.

        Returns
        -------
        DataFrame
            The columns ``axis``, ``predictor``, ``given``, ``value``, ``label`` and ``points``.
            ``given`` holds the values of other columns at which the axis applies.

        Examples
        --------
        >>> model = cp.ClinicalModel("died ~ age80", cp.datasets.load("medpar")).fit()
        >>> model.points().to_frame()[["label", "points"]].round()
             label  points
        0   No (0)     0.0
        1  Yes (1)   100.0
        """
        return self.table[_TICK_COLUMNS]

    def prediction(self, total: Any) -> Any:
        """Return the inverse link of ``base + per_point * total``.

        Parameters
        ----------
        total : float or array-like
            Total points.

        Returns
        -------
        float or ndarray
            The prediction at each total.

        Examples
        --------
        >>> model = cp.ClinicalModel("died ~ age80", cp.datasets.load("medpar")).fit()
        >>> model.points().prediction([0, 100]).round(2)
        array([0.31, 0.46])
        """
        link = self.equation.outcome.family.link
        return link.inverse(self.base + self.per_point * np.asarray(total))

    def score(self, data: Data) -> pd.DataFrame:
        """Compute each patient's points.

        Parameters
        ----------
        data : DataFrame or dict
            The predictors, with a row for each patient.

        Returns
        -------
        DataFrame
            The points of each group of predictors, their ``total``, and the ``estimate`` at that
            total. They are NaN where a value is missing.

        Examples
        --------
        >>> model = cp.ClinicalModel("died ~ age80", cp.datasets.load("medpar")).fit()
        >>> model.points().score({"age80": 1}).round(2)
           age80  total  estimate
        0  100.0  100.0      0.46
        """
        frame = as_frame(data)
        points = {
            " × ".join(group.columns): group.compute_contribution(frame) / self.per_point
            for group in self.groups
        }
        total = sum(points.values())
        totals = pd.DataFrame({"total": total, "estimate": self.prediction(total)}, frame.index)
        return pd.concat([pd.DataFrame(points, frame.index), totals], axis=1)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the nomogram.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes of the nomogram.

        Examples
        --------
        >>> model = cp.ClinicalModel("died ~ age80 + hmo", cp.datasets.load("medpar")).fit()
        >>> ax = model.points().plot()
        """
        return plot_nomogram(
            self.table, self.totals, self.max_total, self.prediction_label, self.notes, ax
        )

    @property
    def title(self) -> str:
        """The heading of the printed result."""
        return "Points of the nomogram"

    @property
    def notes(self) -> tuple[str, ...]:
        """The instructions for the reader."""
        notes = [
            "Read each predictor's points off the top scale, add them, and read the result under "
            "the total."
        ]
        if self.table.groupby("predictor")["axis_index"].nunique().max() > 1:
            notes.append(
                "Where a predictor has several axes, use only the one that fits the patient."
            )
        if not self.equation.outcome.family.link.is_increasing:
            notes.append("More points mean a lower result.")
        if sum(group.span for group in self.groups) / self.per_point > self.max_total + 1e-6:
            notes.append(
                f"A total to the right of the last axis means a risk above {MAX_RISK:.0%}."
            )
        if self.zero_effect_labels:
            notes.append(f"No points for: {'; '.join(self.zero_effect_labels)}.")
        return tuple(notes)

    def _build_display_table(self) -> pd.DataFrame:
        return self.table.set_index(["axis", "label"])[["points"]].round(1).astype(str)

    def _build_extra_tables(self) -> dict[str, pd.DataFrame]:
        totals = self.totals.set_index("label").rename_axis(None)
        return {self.prediction_label: totals[["total"]].round(1).astype(str)}


def build_nomogram(
    equation: Equation, *, labels: Mapping[Any, Any] | None = None, horizon: float | None = None
) -> Nomogram:
    """Return the nomogram of ``equation``, or raise an error that names what cannot be drawn."""
    equation = round_ranges(equation)
    display_labels, outcome = DisplayLabels.from_option(labels, [equation]), equation.outcome
    intercept = equation.compute_coefficients_at(horizon).coef[0]
    groups = build_groups(equation, display_labels)
    per_point = max((group.span for group in groups), default=0) / 100
    if not per_point > 1e-14:
        raise ClinpredError("No predictor changes this model's prediction, so it has no nomogram.")
    active = tuple(group for group in groups if group.span > 1e-9 * per_point)
    zero_effect_labels = tuple(
        display_labels.get_column_label(name)
        for group in groups
        if group not in active
        for name in group.columns
    )
    effect = groups[0].effects[0]
    reference = effect.equation.compute_linear_predictor(effect.reference)[0]
    # A Cox model's intercept, the log baseline, is the only coefficient that varies with horizon.
    base = float(
        reference
        + intercept
        - equation.coef[0]
        + sum(group.minimum - reference for group in groups)
    )
    span = sum(group.span for group in active)
    totals, max_total = _build_total_table(equation, base, per_point, span / per_point)
    label = (
        f"{display_labels.describe_subject(outcome, horizon)}: {MESSAGES[outcome.prediction_name]}"
    )
    if may_censor_competing_events(equation):
        label += " had no competing event come first"
    table = _build_tick_table(active, display_labels, per_point)
    return Nomogram(
        table, totals, base, per_point, max_total, label, equation, active, zero_effect_labels
    )


def _build_tick_table(
    groups: Sequence[PredictorGroup], labels: DisplayLabels, per_point: float
) -> pd.DataFrame:
    records, axis_index = [], 0
    for group, effect in [(owner, item) for owner in groups for item in owner.effects]:
        name, conditions = effect.variable.name, effect.conditions.items()
        condition = " and ".join(
            f"{labels.get_column_label(variable.name)}: {labels.format_value(variable, value)}"
            for variable, value in conditions
        )
        fixed_values = {variable.name: value for variable, value in conditions}
        axes = _build_effect_axes(effect, labels, group.minimum, per_point)
        for domain, is_continuous, ticks in axes:
            title_parts = (
                labels.get_column_label(name),
                domain if len(axes) > 1 else "",
                condition and f"if {condition}",
            )
            title = ", ".join(filter(None, title_parts))
            records += [
                (axis_index, is_continuous, title, name, fixed_values, *tick) for tick in ticks
            ]
            axis_index += 1
        if axis_index > MAX_AXIS_COUNT:
            raise ClinpredError(
                f"The nomogram exceeds the limit of {MAX_AXIS_COUNT} axes at "
                f"{format_values(group.columns)}. Simplify the model, or use calculator()."
            )
    table = pd.DataFrame(
        records, columns=["axis_index", "is_continuous", *_TICK_COLUMNS, "is_below"]
    )
    # Type inference would convert integer levels to floats.
    return table.assign(value=np.array([record[5] for record in records], object))


def _build_effect_axes(
    effect: ConditionalEffect, labels: DisplayLabels, minimum: float, per_point: float
) -> list[Axis]:
    def compute_points(values: FloatArray) -> FloatArray:
        return (effect.compute_linear_predictor(values) - minimum) / per_point

    segments = [
        replace(segment, y=(segment.y - minimum) / per_point) for segment in effect.segments
    ]
    if effect.choices:
        texts = [labels.format_value(effect.variable, value) for value in effect.choices]
        return [Axis("", False, list(map(Tick, effect.choices, texts, segments[0].y, strict=True)))]
    monotonic = [piece for segment in segments for piece in segment.split_monotonic()]
    return list(build_axes(monotonic, compute_points, effect.variable.is_integer))


def _round_total(total: float) -> float:
    step = 10 if total <= 150 else 20 if total <= 300 else 50
    return float(math.ceil(total / step - 1e-9) * step)


def _build_total_table(
    equation: Equation, base: float, per_point: float, attainable_total: float
) -> tuple[pd.DataFrame, float]:
    """Return the total points at round predictions, and the end of the axis of totals."""
    link, is_risk = equation.outcome.family.link, equation.outcome.is_risk

    def compute_totals(predictions: Any) -> Any:
        return (link.forward(np.asarray(predictions)) - base) / per_point

    max_total = _round_total(attainable_total)
    low, high = sorted(link.inverse(base + per_point * np.array([0, max_total])).tolist())
    if is_risk and low < 0.9 and high > 0.02:
        low, high = max(low, MIN_RISK), min(high, MAX_RISK)
        if link.is_increasing:
            max_total = min(max_total, _round_total(compute_totals(high)))
    elif not link.is_increasing:
        high = min(high, 20 * low)  # An inverse link has a pole at 0.
    if not high > low or (is_risk and high == 1):
        raise ClinpredError(f"Every prediction is about {low:.3g}, so the model has no nomogram.")
    unit, suffix, preferred = (100, "%", _PREFERRED_PERCENTS) if is_risk else (1, "", ())
    locator = TickLocator(
        unit * low,
        unit * high,
        lambda values: compute_totals(values / unit) * 100 / max_total,
        [],
        suffix=suffix,
    )
    ticks = pd.DataFrame(locator.select_ticks(preferred), columns=Tick._fields)
    estimates = ticks["value"].to_numpy(float) / unit
    return ticks[["label", "is_below"]].assign(
        total=compute_totals(estimates), estimate=estimates
    ), max_total
