"""The tables of a review's hierarchy, and their joint suppression.

The *primary* tables form a chain in which each divides the one before: hospitals, hospitals by
period, then specialties by period, and so on. Each has true counts and its own suppression pattern,
and hides every part of a cell that the table before it hides. Any other table, such as a rolling
window, has a cell only where it is a sum of published cells, so it tells a reader nothing new.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clinpred.frames.columns import read_groups
from clinpred.numerics.arrays import BoolArray, IntArray
from clinpred.providers.inputs.provider_index import ProviderIndex
from clinpred.providers.review.cells import assign_windows, group_cells, split_cells
from clinpred.providers.review.data import ReviewData
from clinpred.providers.review.layout import ReviewLayout
from clinpred.providers.review.options import ReviewOptions
from clinpred.tables.period_labels import find_overlapping_periods

type LevelNames = tuple[str, ...]

MAX_UNPOOLED_ROWS = 2_000_000
"""Rolling windows that would repeat more rows than this first merge nearly equal risks."""


class PublishedData(NamedTuple):
    """A table without the rows of its suppressed cells, and the mask of those cells."""

    data: ReviewData
    is_suppressed: BoolArray


@dataclass(frozen=True, eq=False)
class ReviewLevels:
    """The input of a review, and the tables that have been computed from it.

    Attributes
    ----------
    input_data
        The finest table, neither suppressed nor recalibrated.
    row_cells : shape (rows of the layout's frame,)
        Each row's position in the index of that table, or -1.
    used_rows, withheld_rows
        The indices of the rows in use, and of those whose counts the publisher suppressed.
    """

    layout: ReviewLayout
    options: ReviewOptions
    input_data: ReviewData
    row_cells: IntArray
    used_rows: IntArray
    withheld_rows: IntArray
    is_extended: bool = False
    cache: dict[object, Any] = field(default_factory=dict, init=False)

    @cached_property
    def chain(self) -> list[LevelNames]:
        """The names of the primary tables, coarsest first."""
        layout = self.layout
        prefixes = [layout.hierarchy[: depth + 1] for depth in range(len(layout.hierarchy))]
        by_period = [layout.order_names([*names, layout.period_name]) for names in prefixes]
        top = [] if self.disjoint_periods else prefixes[:1]
        return list(dict.fromkeys([*top, *by_period, layout.names]))

    @cached_property
    def disjoint_periods(self) -> list[Any]:
        """The periods that totals use, if the input's own overlap, like 2008-2010 and 2009-2011."""
        name = self.layout.period_name
        if name is None or self.layout.calendar is not None:
            return []
        labels, selected = self._group_cells((name,))[0].tolist(), list[Any]()
        for label in labels[::-1] if find_overlapping_periods(labels) else ():
            if not any(find_overlapping_periods([label, later]) for later in selected):
                selected.insert(0, label)
        return selected

    def get_extension(self, column: str) -> ReviewLevels:
        """Return the levels with the frame's ``column`` at the bottom of the hierarchy."""
        if (key := ("extension", column)) not in self.cache:
            labels = read_groups(self.layout.frame, column)
            index, codes = split_cells(
                self.input_data.providers.index, self.row_cells, labels, column
            )
            providers = ProviderIndex.from_codes(index, codes, self.used_rows, None)
            self.cache[key] = replace(
                self,
                layout=replace(self.layout, names=(*self.layout.names, column)),
                input_data=replace(self.input_data, providers=providers),
                row_cells=codes,
                is_extended=True,
            )
        return self.cache[key]

    def publish_table(self, names: LevelNames, is_rolling: bool) -> PublishedData:
        """Return the table with the levels ``names``, suppressed and recalibrated."""
        data, is_suppressed = self._suppress_table(self.recalibrated_data, names)
        if is_rolling:
            calendar, period_name = self.layout.calendar, self.layout.period_name
            assert calendar is not None and period_name is not None
            if len(data.providers.codes) * calendar.window_size > MAX_UNPOOLED_ROWS:
                data = data.pool_rows()
            index, cells, windows = assign_windows(data.providers.index, period_name, calendar)
            data = _clear_withheld(data.copy_cells(index, cells, windows))
            is_suppressed = np.bincount(windows, is_suppressed[cells]) > 0
        return PublishedData(data.clear_cells(is_suppressed), is_suppressed)

    def find_withheld(self, names: LevelNames) -> BoolArray:
        """Return the mask of the cells that have a row which was suppressed at source."""
        index, targets = self._group_cells(names)
        return np.bincount(targets[self.row_cells[self.withheld_rows]], minlength=len(index)) > 0

    @cached_property
    def recalibrated_data(self) -> ReviewData:
        """``input_data``, shifted once for all tables, by the providers that are published."""
        data, rule = self.input_data, self.options.rule
        if not self.options.recalibrate:
            return data
        published = data
        if rule:
            published = self._merge_cells(data, self.chain[0])
            published = published.clear_cells(self._find_suppressed(self.chain[0]))
        if not published.providers.is_present.any():
            return data
        shift = published.solve_shift(rule.step if rule else None)
        return replace(data, source=data.source.apply_shift(shift))

    def _suppress_table(self, data: ReviewData, names: LevelNames) -> PublishedData:
        """Return the table ``names`` of ``data``, and the cells to hide, which keep their rows."""
        is_pooled = bool(self.disjoint_periods) and self.layout.period_name not in names
        is_omitted = np.zeros(len(data.providers.index), bool)
        if is_pooled:
            periods = data.providers.index.get_level_values(self.layout.period_name)
            data = data.clear_cells(is_omitted := ~periods.isin(self.disjoint_periods))
        if self.options.rule is None or names in self.chain:
            data, is_suppressed = self._merge_cells(data, names), self._find_suppressed(names)
        else:
            primary = next(level for level in self.chain if set(names) <= set(level))
            is_hidden = self._find_suppressed(primary)[self._group_cells(primary)[1]] & ~is_omitted
            is_suppressed = np.bincount(self._group_cells(names)[1], is_hidden) > 0
            is_total = set(names) <= {self.layout.period_name}
            data = self._merge_cells(data.clear_cells(is_hidden) if is_total else data, names)
            is_suppressed &= ~data.providers.is_present if is_total else True
        if len(self.withheld_rows) and (names != self.layout.names or self.is_extended):
            providers = replace(data.providers, is_suppressed_at_source=self.find_withheld(names))
            data = _clear_withheld(replace(data, providers=providers))
        return PublishedData(data, is_suppressed)

    def _find_suppressed(self, names: LevelNames) -> BoolArray:
        """Return the suppression pattern of the primary table ``names``."""
        index, targets = self._group_cells(names)
        is_forced = np.zeros(len(index), bool)
        if (rule := self.options.rule) is None:
            return is_forced
        if (key := ("pattern", names)) not in self.cache:
            if depth := self.chain.index(names):
                parent = self.chain[depth - 1]
                is_forced[targets] = self._find_suppressed(parent)[self._group_cells(parent)[1]]
            data = self._merge_cells(self.input_data, names)
            self.cache[key] = data.find_suppressed(rule, is_forced)
        return self.cache[key]

    def _merge_cells(self, data: ReviewData, names: LevelNames) -> ReviewData:
        return data if names == self.layout.names else data.merge_cells(*self._group_cells(names))

    def _group_cells(self, names: LevelNames) -> tuple[pd.Index, IntArray]:
        index = self.input_data.providers.index
        if names == self.layout.names:
            return index, np.arange(len(index))
        if (key := ("groups", names)) not in self.cache:
            self.cache[key] = group_cells(index, names)
        return self.cache[key]


def _clear_withheld(data: ReviewData) -> ReviewData:
    """Return ``data`` without the totals that lack a part which was suppressed at source."""
    providers = data.providers
    return data.clear_cells(
        np.broadcast_to(providers.is_suppressed_at_source, len(providers.index))
    )
