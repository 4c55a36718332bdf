"""The rows, hierarchy and periods of a review, from the options that select them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from clinpred.formula.row_filter import filter_rows
from clinpred.frames.columns import match_column_names
from clinpred.frames.duplicates import drop_duplicate_spells
from clinpred.providers.inputs.provider_index import GroupColumns, check_column_names
from clinpred.providers.review.labels import NameColumns, ReviewLabels, read_labels
from clinpred.tables.period_labels import find_period_column
from clinpred.tables.periods import Periods, PeriodUnit, assign_periods


@dataclass(frozen=True)
class LayoutOptions:
    """The options that select, group and label rows. ``clinpred.oe_ratio`` describes them."""

    by: GroupColumns = None
    date: str | None = None
    period: PeriodUnit | None = None
    year_start: int | str | None = None
    rolling: int | None = None
    where: str | None = None
    names: NameColumns = None
    highlight: object = None
    event_label: str = "events"
    id: str | None = None


@dataclass(frozen=True, eq=False)
class ReviewLayout:
    """The selected rows, and how they are grouped.

    Attributes
    ----------
    frame
        The selected rows. With ``calendar``, its last column is the period of each row.
    columns, names
        The grouping columns of ``frame``, and the names of the index levels that they give.
    calendar
        The periods, if they come from a column of dates.
    notes, redacted_notes
        Sentences on the selection of rows, with and without counts of rows.
    """

    frame: pd.DataFrame
    columns: tuple[str, ...]
    names: tuple[str, ...]
    period_name: str | None
    calendar: Periods | None
    labels: ReviewLabels
    notes: tuple[str, ...]
    redacted_notes: tuple[str, ...]

    @property
    def hierarchy(self) -> tuple[str, ...]:
        """The names of the levels other than the period, provider first."""
        return tuple(name for name in self.names if name != self.period_name)

    @property
    def rolling(self) -> int | None:
        """The number of periods in a rolling window, or None if periods do not overlap."""
        size = 1 if self.calendar is None else self.calendar.window_size
        return size if size > 1 else None

    def order_names(self, names: Iterable[str | None]) -> tuple[str, ...]:
        """Return those of ``names`` that are index levels, in the order of the index."""
        selected = set(names)
        return tuple(name for name in self.names if name in selected)

    def rename_index(self, index: pd.Index) -> pd.Index:
        """Return ``index``, whose levels are ``columns``, with the levels named as ``names``."""
        return index.set_names(list(self.names)) if self.names else index


def read_layout(frame: pd.DataFrame, options: LayoutOptions) -> ReviewLayout:
    """Drop duplicate spells from ``frame``, filter its rows, and assign their periods."""
    columns = names = check_column_names(options.by)
    frame = match_column_names(frame, filter(None, [*columns, options.date, options.id]))
    frame, notes = drop_duplicate_spells(frame, options.id)
    redacted_notes = tuple(re.sub(r": [\d,]+\.$", ": some.", note) for note in notes)
    if options.where is not None:
        filtered = filter_rows(frame, options.where)
        frame, notes = filtered.frame, notes + filtered.notes
        redacted_notes += (f"The filter {options.where} selected the rows.",)
    period_name, frame = find_period_column(frame, columns), frame.copy(deep=False)
    calendar = assign_periods(
        frame, options.date, options.period, options.year_start, options.rolling
    )
    if calendar is not None:
        column = f"{options.date} ({calendar.unit})"
        frame.insert(frame.shape[1], column, calendar.to_categorical(), allow_duplicates=True)
        period_name = column if calendar.unit in names else calendar.unit
        columns, names = (*columns, column), (*names, period_name)
        notes, incomplete = notes + calendar.notes, calendar.windows.query("~is_complete").index
        redacted_notes += tuple(f"{label} is incomplete." for label in incomplete)
    hierarchy = [name for name in names if name != period_name]
    labels = read_labels(frame, hierarchy, options.names, options.highlight, options.event_label)
    return ReviewLayout(frame, columns, names, period_name, calendar, labels, notes, redacted_notes)
