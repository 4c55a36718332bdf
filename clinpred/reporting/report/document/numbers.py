"""The formats of numbers, intervals and lists in a report."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from clinpred.metrics.registry import METRICS
from clinpred.reporting.report.document.blocks import Cell
from clinpred.result import format_number, format_percent

BLANK = "–"
SHORT_LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    "calibration_intercept": "Intercept",
    "calibration_slope": "Slope",
}


def format_fixed(value: float, digits: int = 2) -> str:
    """Return ``value`` with ``digits`` decimals and a Unicode minus sign."""
    if np.isnan(value):
        return BLANK
    text = f"{value:.1e}" if abs(value) >= 1e9 else f"{round(value, digits):z,.{digits}f}"
    return text.replace("-", "−").replace("inf", "∞")


def format_significant(value: float) -> str:
    """Return ``value`` with about three significant digits."""
    if not 0.001 <= abs(value) < 1000:
        return format_number(value).replace("-", "−") or BLANK
    return format_fixed(value, max(2 - int(np.floor(np.log10(abs(value)))), 0))


def format_proportion(value: float) -> str:
    """Return ``value`` as a percentage, never rounded to 0% or 100%."""
    if np.isnan(value):
        return BLANK
    if 0 < value < 0.0001 or 0.999 < value < 1 - 1e-12:
        return "<0.01%" if value < 0.5 else ">99.9%"
    return f"{value:.{2 if 0 < value < 0.01 else 1}%}"


def format_interval(
    values: Iterable[float], format_value: Callable[[float], str] = format_fixed
) -> Cell:
    """Return the first three ``values`` as an estimate and, unless one is NaN, its limits."""
    estimate, lower, upper, *_ = values
    if np.isnan([estimate, lower, upper]).any():
        return Cell(format_value(estimate))
    return Cell(format_value(estimate), f"({format_value(lower)} to {format_value(upper)})")


def format_scaled_interval(values: Iterable[float], min_digits: int = 0) -> Cell:
    """Return an interval with enough decimals to resolve its width, or else its estimate."""
    estimate, lower, upper, *_ = values
    scale = next((size for size in (upper - lower, abs(estimate) / 10) if 1e-9 < size < np.inf), 1)
    digits = int(np.clip(1 - np.floor(np.log10(scale)), min_digits, 8))
    return format_interval(values, partial(format_fixed, digits=digits))


def format_metric(name: str, values: Iterable[float], is_risk: bool) -> Cell:
    """Return the estimate and limits in ``values``, at the precision of the metric ``name``."""
    if not is_risk and name in ("ici", "rmse", "mae", "calibration_intercept"):
        return format_scaled_interval(values)
    digits = 2 if name in ("oe_ratio", "calibration_intercept", "calibration_slope") else 3
    if name in ("brier", "null_brier", "ici") and 0 <= next(iter(values)) < 0.005:
        digits = 4 if name == "ici" else 5
    return format_interval(values, partial(format_fixed, digits=digits))


def format_inline(cell: Cell, level: float) -> str:
    """Return an estimate for a sentence, with the confidence ``level`` of its interval."""
    if not cell.detail:
        return cell.text
    return f"{cell.text} ({format_percent(level)} interval {cell.detail[1:]}"


def format_list(items: Iterable[str], limit: int = 8) -> str:
    """Return ``a, b and c``, truncated after ``limit`` items."""
    items = list(items)
    if len(items) > limit:
        items[limit:] = [f"{len(items) - limit:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
