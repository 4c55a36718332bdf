"""The base class of results: a table, a title and notes, for a terminal or a notebook."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from html import escape
from textwrap import fill

import numpy as np
import pandas as pd

INTERVAL_COLUMNS = ["estimate", "lower", "upper"]
"""The columns that every result's table has."""


def format_number(value: float) -> str:
    """Return ``value`` at the precision of printed results; an empty string for NaN."""
    if np.isnan(value):
        return ""
    if value == 0 or abs(value) >= 1000:
        return f"{value + 0.0:,.0f}"
    if abs(value) < 0.001:
        return f"{value:.1e}"
    return f"{value:.4f}" if abs(value) < 0.1 else f"{value:.3f}"


def _format_p_value(value: float) -> str:
    """Return a p-value as text, showing an underflow as a bound rather than as 0."""
    return "<1e-300" if value < 1e-300 else format_number(value)


def format_percent(proportion: float) -> str:
    """Return a proportion as a percentage: 0.998 gives ``99.8%``."""
    return f"{100 * proportion:.6g}%"


def format_count(count: float | np.integer, noun: str) -> str:
    """Return ``count`` with ``noun`` in the right number: ``1 provider``, ``2 providers``."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_horizon(horizon: float | None) -> str:
    """Return ``" by time <horizon>"``, or an empty string if ``horizon`` is None."""
    return f" by time {horizon:g}" if horizon else ""


_FORMATTERS = {"p_value": _format_p_value}


class Result(ABC):
    """Base of results. Subclasses are ``@dataclass(frozen=True, repr=False, eq=False)``."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the estimates as a new DataFrame."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The one-line heading of the printed result."""

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences printed below the table, needed to interpret it."""
        return ()

    def _build_display_table(self) -> pd.DataFrame:
        """Return the table to print, which may be a subset of ``to_frame()``."""
        return self.to_frame()

    def _build_extra_tables(self) -> dict[str, pd.DataFrame]:
        """Return additional tables to print, keyed by heading."""
        return {}

    def __repr__(self) -> str:
        tables = [format_table(*pair, max_rows=100) for pair in build_display_tables(self).items()]
        return "\n".join(["\n\n".join(tables), *(fill(note, 100) for note in self.notes)])

    def _repr_html_(self) -> str:
        tables = "".join(
            f"<p><strong>{escape(heading)}</strong></p>"
            + table.to_html(
                formatters=_FORMATTERS,
                float_format=format_number,
                na_rep="",
                max_rows=100,
                border=0,
            )
            for heading, table in build_display_tables(self).items()
        )
        return f"<div>{tables}{''.join(f'<p>{escape(note)}</p>' for note in self.notes)}</div>"


@dataclass(frozen=True, repr=False, eq=False)
class Measures(Result):
    """Performance measures with their confidence intervals.

    Examples
    --------
    >>> data = {"y": [0, 0, 1, 0, 1, 1], "p": [0.1, 0.2, 0.3, 0.4, 0.6, 0.8]}
    >>> round(cp.auc(data, outcome="y", risk="p").to_frame().estimate.item(), 3)
    0.889
    """

    table: pd.DataFrame
    heading: str
    remarks: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return a row per measure, with ``estimate``, ``lower`` and ``upper``."""
        return self.table.copy()

    @property
    def title(self) -> str:
        return self.heading

    @property
    def notes(self) -> tuple[str, ...]:
        return self.remarks


def build_display_tables(result: Result) -> dict[str, pd.DataFrame]:
    """Return the tables that ``result`` prints, keyed by heading, starting with its title."""
    return {result.title: result._build_display_table()} | result._build_extra_tables()


def format_table(heading: str, table: pd.DataFrame, max_rows: int | None = None) -> str:
    """Return ``table`` under ``heading`` as text, truncated to ``max_rows``."""
    text = table.to_string(
        formatters=_FORMATTERS, float_format=format_number, na_rep="", max_rows=max_rows
    )
    return f"{heading}\n{text if len(table) else '(none)'}"
