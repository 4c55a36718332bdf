"""Calibration and discrimination over time, their trend, and whether to recalibrate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes

from clinpred.errors import DataError
from clinpred.fitting.by_group.model import GroupedModel
from clinpred.fitting.fitted_model import FittedModel
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.estimates import build_metric_table
from clinpred.metrics.predictions import PatientCountsMixin, Predictions
from clinpred.metrics.registry import METRICS, select_metrics
from clinpred.metrics.utility.positives import is_followup_too_short
from clinpred.numerics.arrays import FloatArray, split_by_group
from clinpred.numerics.inference.intervals import compute_critical_value, compute_p_value
from clinpred.options import check_choice, check_proportion
from clinpred.result import INTERVAL_COLUMNS, Result, format_number, format_percent
from clinpred.tables.periods import Periods
lazy from clinpred.plots.drift import plot_drift

type Advice = Literal["none", "intercept", "slope", "refit"]

MIN_EVENT_COUNT = 10
"""A period with fewer events or non-events enters the trend of O/E only."""
RECENT_EVENT_COUNT = 100
"""The events and non-events on which advice rests: the minimum of Vergouwe et al. (2005)."""
_PERIODS_PER_YEAR = {"month": 12, "quarter": 4, "year": 1}


@dataclass(frozen=True, repr=False, eq=False)
class Drift(PatientCountsMixin, Result):
    """A model's performance in each period. ``ClinicalModel.monitor_drift`` returns it.

    Attributes
    ----------
    trend : pandas.DataFrame
        Each measure's change per year, with its limits, ``p_value`` and ``period_count``.
    recent : pandas.DataFrame
        The measures in ``recent_periods`` together, with the limits on which ``advice`` rests.
    recent_periods : tuple of str
        The fewest latest periods that have 100 events and non-events, or all of them.
    advice : {"none", "intercept", "slope", "refit"}
        The ``method`` with which to call ``recalibrate`` on the recent periods, if any.

    Examples
    --------
    >>> data = cp.datasets.load("rotterdam").assign(date=lambda d: d.year.astype(str) + "-07-01")
    >>> model = cp.ClinicalModel("death ~ age + nodes", data[data.year < 1987]).fit()
    >>> drift = model.monitor_drift(data[data.year >= 1987], date="date", period="year")
    >>> drift.advice
    'slope'
    """

    predictions: Predictions
    table: pd.DataFrame
    trend: pd.DataFrame
    recent: pd.DataFrame
    recent_periods: tuple[str, ...]
    advice: Advice
    level: float
    remarks: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each period and measure.

        Returns
        -------
        pandas.DataFrame
            ``estimate`` and its limits, NaN where undefined, and the period's ``n`` and ``events``.

        Examples
        --------
        >>> data = cp.datasets.load("rotterdam").assign(date=lambda d: d.year * 10000 + 701)
        >>> drift = cp.ClinicalModel("death ~ nodes", data).fit().monitor_drift(date="date")
        >>> list(drift.to_frame().columns)
        ['estimate', 'lower', 'upper', 'n', 'events']
        """
        return self.table.copy()

    def plot(self, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
        """Draw one measure by period, with its intervals.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        measure : str, optional
            The measure. By default, the first in the table.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("rotterdam").assign(date=lambda d: d.year * 10000 + 701)
        >>> model = cp.ClinicalModel("death ~ nodes", data).fit()
        >>> ax = model.monitor_drift(date="date", period="year").plot(measure="auc")
        """
        names = list(self.trend.index)
        name = check_choice("measure", names[0] if measure is None else measure, names)
        label = f"{METRICS[name].label} ({format_percent(self.level)} interval)"
        return plot_drift(self.table.xs(name, level="measure"), label, METRICS[name].ideal, ax)

    @property
    def title(self) -> str:
        """The heading of the printed result."""
        predictions = self.predictions
        return f"Performance by period{predictions.origin_suffix}: {predictions.describe()}"

    @property
    def notes(self) -> tuple[str, ...]:
        """The advice, the method, and notes on the data."""
        return (*self.remarks, *self.predictions.describe_rows())

    def _build_display_table(self) -> pd.DataFrame:
        tables = {name: self.table.xs(name, level="measure") for name in self.trend.index}
        sizes = next(iter(tables.values()))[["n", "events"]].dropna(axis=1)
        return sizes.assign(**{name: table["estimate"] for name, table in tables.items()})

    def _build_extra_tables(self) -> dict[str, pd.DataFrame]:
        return {f"Change per year, with {format_percent(self.level)} intervals": self.trend}


def monitor_drift(
    model: FittedModel,
    frame: pd.DataFrame,
    weighting: Weighting,
    date: str,
    periods: Periods,
    *,
    horizon: float | None,
    censoring_model: str | None,
    tolerance: float,
    level: float,
) -> Drift:
    """Return the drift of ``model``. ``ClinicalModel.monitor_drift`` describes the parameters."""
    level, tolerance = check_proportion("level", level), check_proportion("tolerance", tolerance)
    # Only the presence of a date is read, so that rows without one are excluded and counted.
    label = f"period of {date}"
    frame = frame.assign(**{label: np.where(periods.codes < 0, np.nan, 0)})
    predictions = model.build_predictions(frame, horizon, weighting, label, censoring_model)
    codes = periods.codes[predictions.rows]
    subsets = {
        code: predictions.select_rows(rows)
        for code, rows in enumerate(split_by_group(codes, len(periods.labels)))
        if len(rows)
    }
    assessed = {k: v for k, v in subsets.items() if not is_followup_too_short(v, slice(None))}
    if len(assessed) < 2:
        raise DataError(
            t"Drift needs two or more periods with enough follow-up, but {date!r} has "
            t"{len(assessed)}. Choose a shorter {Option('period')}, or give more data."
        )
    tables = {code: _assess_subset(subset, level) for code, subset in assessed.items()}
    trend = _estimate_trends(tables, assessed, _PERIODS_PER_YEAR[periods.unit], level)
    recent_codes = _select_recent(assessed)
    # Two measures are tested, so each has half of the error rate.
    recent = _assess_subset(predictions.select_rows(np.isin(codes, recent_codes)), (1 + level) / 2)
    advice = _choose_advice(recent, predictions, tolerance)
    advice = "refit" if advice != "none" and isinstance(model, GroupedModel) else advice
    recent_labels = tuple(periods.labels[code] for code in recent_codes)
    remarks = [*_describe_drift(advice, recent, recent_labels, trend, tolerance, level)]
    if omitted := [periods.labels[code] for code in subsets if code not in assessed]:
        remarks.append(f"Follow-up ends before the horizon in {', '.join(omitted)}.")
    table = pd.concat(
        {
            periods.labels[code]: tables[code][INTERVAL_COLUMNS].assign(n=v.n, events=v.events)
            for code, v in assessed.items()
        },
        names=["period"],
    )
    return Drift(
        predictions, table, trend, recent[INTERVAL_COLUMNS], recent_labels, advice, level,
        (*remarks, *periods.notes),
    )  # fmt: skip


def _assess_subset(predictions: Predictions, level: float) -> pd.DataFrame:
    """Return the mean calibration, the slope and any AUC, with limits and standard errors."""
    metrics = select_metrics(predictions.outcome.target)
    first = "oe_ratio" if "oe_ratio" in metrics else "calibration_intercept"
    names = [name for name in (first, "calibration_slope", "auc") if name in metrics]
    batch = PredictionBatch.from_predictions(predictions)
    estimates = [metrics[name].compute_estimate(batch) for name in names]
    rows = [
        (estimate.value, *metrics[name].compute_limits(batch, estimate, level))
        for name, estimate in zip(names, estimates, strict=True)
    ]
    table = build_metric_table(names, np.transpose(rows), predictions.outcome.target)
    return table.assign(se=[estimate.se for estimate in estimates])


def _count_cases(predictions: Predictions) -> int:
    return predictions.outcome.count_limiting_cases(predictions.n, predictions.events)


def _estimate_trends(
    tables: dict[int, pd.DataFrame], subsets: dict[int, Predictions], per_year: int, level: float
) -> pd.DataFrame:
    """Return each measure's trend. Weights come from predictions, so the outcomes bias none."""
    years = np.array([*subsets]) / per_year
    weights = np.array(
        [p.n if p.outcome.is_continuous else p.weights @ p.risk for p in subsets.values()]
    )
    is_large = np.array([_count_cases(subset) >= MIN_EVENT_COUNT for subset in subsets.values()])
    measures, rows = next(iter(tables.values())).index, []
    for index, name in enumerate(measures):
        values, errors = np.transpose([t.loc[name, ["estimate", "se"]] for t in tables.values()])
        if name == "oe_ratio":
            errors = np.where(values == 0, 0, errors)
        is_used = np.isfinite(values + errors) & (is_large | (index == 0))
        arrays = (array[is_used] for array in (years, values, errors, weights))
        rows.append((*fit_linear_trend(*arrays, level=level), is_used.sum()))
    return pd.DataFrame(rows, measures, [*INTERVAL_COLUMNS, "p_value", "period_count"])


def fit_linear_trend(
    times: FloatArray, values: FloatArray, errors: FloatArray, weights: FloatArray, *, level: float
) -> tuple[float, float, float, float]:
    """Return the weighted least-squares slope, its limits and its p-value.

    If ``values`` scatter about the line significantly more than their standard ``errors`` allow,
    as with seasons, the residuals give the variance instead, with Student's t.
    """
    if len(times) < 2:
        return (np.nan,) * 4
    centred = times - np.average(times, weights=weights)
    contrast = weights * centred / (weights @ centred**2)
    slope, variance, df = contrast @ values, contrast**2 @ errors**2, np.inf
    residuals = values - np.average(values, weights=weights) - slope * centred
    leverage = weights / weights.sum() + contrast * centred
    expected_squares = (weights * (1 - leverage)) @ errors**2
    if (residual_df := len(times) - 2) and expected_squares > 0:
        dispersion = weights @ residuals**2 / expected_squares
        if special.chdtrc(residual_df, residual_df * dispersion) < 0.05:
            variance, df = variance * dispersion, residual_df
    se = np.sqrt(variance) or np.nan
    half_width = compute_critical_value(level, df) * se
    return slope, slope - half_width, slope + half_width, float(compute_p_value(slope / se, df))


def _select_recent(subsets: dict[int, Predictions]) -> list[int]:
    codes = [*subsets]
    totals = np.cumsum([_count_cases(subsets[code]) for code in reversed(codes)])
    return codes[-1 - int(np.searchsorted(totals[:-1], RECENT_EVENT_COUNT)) :]


def _choose_advice(recent: pd.DataFrame, predictions: Predictions, tolerance: float) -> Advice:
    """Return the update for a miscalibration that is both significant and above ``tolerance``."""

    def is_miscalibrated(name: str, unit: float = 1) -> bool:
        estimate, lower, upper = recent.loc[name, INTERVAL_COLUMNS] - METRICS[name].ideal
        return bool(abs(estimate) > tolerance * unit and (lower > 0 or upper < 0))

    if is_miscalibrated("calibration_slope"):
        return "slope"
    unit = float(predictions.y.std()) if predictions.outcome.is_continuous else 1
    return "intercept" if is_miscalibrated(recent.index[0], unit) else "none"


def _describe_drift(
    advice: Advice,
    recent: pd.DataFrame,
    labels: tuple[str, ...],
    trend: pd.DataFrame,
    tolerance: float,
    level: float,
) -> Iterator[str]:
    span = labels[0] if len(labels) == 1 else f"{labels[0]} to {labels[-1]}"
    figures = "; ".join(
        f"{METRICS[name].label} {format_number(row.estimate)} ({format_number(row.lower)} to "
        f"{format_number(row.upper)})"
        for name, row in recent.head(2).dropna().iterrows()
    )
    verdict = {
        "none": "Recalibration is not indicated",
        "intercept": "Recalibrate the intercept",
        "slope": "Recalibrate the intercept and slope",
        "refit": "Refit the model",
    }[advice]
    yield (
        f"{verdict}. In {span}: {figures or 'calibration is undefined'}. An update is advised if "
        f"either is off by more than {format_percent(tolerance)} and its "
        f"{format_percent((1 + level) / 2)} interval excludes perfect calibration."
    )
    if advice == "none" and ((trend["lower"] > 0) | (trend["upper"] < 0)).head(2).any():
        yield "Calibration is changing over time, so check it again in the next period."
    if "auc" in trend.index and trend.at["auc", "upper"] < 0:
        yield (
            "The AUC is falling, which recalibration cannot change. Check the case mix and the "
            "coding of the predictors, or refit the model."
        )
    yield (
        "Trends are weighted least-squares lines through the periods, with wider intervals if "
        f"they scatter more than by chance. Periods with under {MIN_EVENT_COUNT} events enter only "
        "the first."
    )
