"""The results that a board paper presents, for both its page and its workbook.

They are taken only from published tables, so they obey the review's suppression rule.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.frames.columns import require_column
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, IntArray
from clinpred.options import check_text
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.providers.review.charts import build_lead_table
from clinpred.reporting.report.document import check_title
from clinpred.reporting.report.review.naming import Naming

MAX_DRILL_DOWNS, MAX_PARTS = 10, 5
NO_RESULT, ONE_PATIENT = "no result", "one patient"
FLAGS = ["high", "low"]


def build_presented_table(review: ReviewAnalysis, uses_peers: bool) -> pd.DataFrame:
    """Return the lead table of ``review``, without the values of a row that is one patient."""
    table = build_lead_table(review, uses_peers)
    flag_columns = table.columns.intersection(["flag", "peer_flag", "lead_flag"])
    number_columns = table.select_dtypes("number").columns
    table = table.astype(dict.fromkeys(number_columns, float))
    if "n" in table and (is_one_patient := table["n"] == 1).any():
        table.loc[is_one_patient, number_columns] = np.nan
        table.loc[is_one_patient, flag_columns] = ONE_PATIENT
    return table


@dataclass(frozen=True, eq=False)
class Level:
    """One level of the hierarchy, such as hospitals or their specialties.

    Its tables are those of ``build_presented_table``, whose ``lead_`` columns hold the comparison
    with peers if ``uses_peers``, and otherwise that with the model.
    """

    review: ReviewAnalysis
    names: tuple[str, ...]

    @property
    def has_providers(self) -> bool:
        """Whether the rows are whole providers, and not their parts or sums over them."""
        return self.names == self.review.levels.layout.hierarchy[:1]

    @property
    def noun(self) -> str:
        """The noun for a row of ``table``."""
        return "provider" if self.has_providers else "result"

    @cached_property
    def periods(self) -> list[object]:
        """The labels of the review's periods, in calendar order."""
        return self.review.periods

    @cached_property
    def by_period(self) -> ReviewAnalysis:
        """The results in every period. Without periods, it is ``pooled``."""
        period_name = self.review.period_name
        return self.review.aggregate((*self.names, period_name)) if period_name else self.pooled

    @cached_property
    def pooled(self) -> ReviewAnalysis:
        """The results of all periods together."""
        return self.review.aggregate(self.names)

    @cached_property
    def latest(self) -> ReviewAnalysis:
        """The results in the latest period. Without periods, it is ``pooled``."""
        return self.by_period.select_period() if self.review.has_trend else self.pooled

    @cached_property
    def uses_peers(self) -> bool:
        """Whether any result of the latest period is compared with peers."""
        return self.latest.has_peers and bool(self.latest.table["peer_ratio"].notna().any())

    @cached_property
    def table(self) -> pd.DataFrame:
        """The table of ``latest``."""
        return build_presented_table(self.latest, self.uses_peers)

    @cached_property
    def period_table(self) -> pd.DataFrame:
        """The table of ``by_period``."""
        return build_presented_table(self.by_period, self.uses_peers)

    @cached_property
    def pooled_table(self) -> pd.DataFrame:
        """The table of ``pooled``."""
        return build_presented_table(self.pooled, self.uses_peers and self.pooled.has_peers)

    @cached_property
    def keys(self) -> pd.Index:
        """The providers that have a row in any period."""
        index = self.period_table.index
        return index.droplevel(self.review.period_name).unique() if self.names else self.table.index

    @cached_property
    def history(self) -> pd.DataFrame:
        """The leading flag of each of ``keys`` in each period."""
        return pd.DataFrame(self.pivot_column("lead_flag", NO_RESULT), self.keys)

    def pivot_column(self, name: str, fill_value: object = np.nan) -> Array:
        """Return a column of ``period_table`` with the shape (``keys``, periods)."""
        shape = len(self.keys), len(self.periods)
        values = np.full(shape, fill_value, object if isinstance(fill_value, str) else float)
        values[self._positions] = self.period_table[name].to_numpy(values.dtype, na_value=np.nan)
        return values

    @cached_property
    def _positions(self) -> tuple[IntArray, IntArray]:
        index, period_name = self.period_table.index, self.review.period_name
        columns = pd.Index(self.periods).get_indexer(index.get_level_values(period_name))
        rows = self.keys.get_indexer(index.droplevel(period_name)) if self.names else 0 * columns
        return rows, columns

    def select_flagged(self, flag: str) -> pd.DataFrame:
        """Return the rows of ``table`` that have the leading ``flag``, by strength of evidence."""
        return self.table[self.table["lead_flag"] == flag].sort_values(
            "lead_p_value", kind="stable"
        )

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The ``previous`` and ``latest`` flags, of each provider that either period flags.

        ``change`` describes the pair. It is empty without two periods.
        """
        if len(self.periods) < 2:
            return pd.DataFrame(columns=["previous", "latest", "change"])
        flags = self.history[self.history.iloc[:, -2:].isin(FLAGS).any(axis=1)]
        table = flags.iloc[:, -2:].set_axis(["previous", "latest"], axis=1)
        return table.assign(change=[_describe_change(row) for row in flags.to_numpy()])


def _describe_change(flags: Array) -> str:
    *_, previous, latest = flags
    if latest == previous:
        run_length = np.cumprod(flags[::-1] == latest).sum()
        return f"{latest.capitalize()} for {run_length} periods running"
    if latest in FLAGS:
        is_known = previous in (*FLAGS, "as expected", "too small")
        return f"Newly {latest}" if is_known else f"{latest.capitalize()}, not judged before"
    return f"No longer {previous}" if latest == "as expected" else f"Was {previous}, now not judged"


def _check_drill_column(review: ReviewAnalysis, column: str) -> None:
    if not review.hierarchy or column in review.table.index.names:
        raise ClinpredError(
            t"{Option('drill_down', column)} must be a column that divides the providers in "
            t"{Option('by')}, such as a diagnosis group."
        )
    require_column(review.levels.layout.frame, column)


@dataclass(frozen=True, eq=False)
class Paper:
    """A review and the options of its report. ``levels`` run from coarse to fine."""

    review: ReviewAnalysis
    naming: Naming
    title: str
    levels: list[Level]
    drill_column: str | None

    @classmethod
    def from_options(
        cls, review: ReviewAnalysis, title: str | None, labels: object, drill_down: str | None
    ) -> Self:
        """Validate the options of ``OEReview.report``."""
        hierarchy, predictions = review.hierarchy, review.source.predictions
        levels = [Level(review, hierarchy[: depth + 1]) for depth in range(len(hierarchy) or 1)]
        if drill_down is not None and drill_down not in hierarchy[1:]:
            _check_drill_column(review, check_text("drill_down", drill_down))
        drill_column = drill_down or next(iter(hierarchy[1:]), None)
        columns = [*review.table.index.names, drill_column]
        outcome = None if predictions is None else predictions.outcome
        naming = Naming.from_option(
            labels,
            review.labels,
            next(iter(review.levels.layout.hierarchy), None),
            columns,
            outcome,
        )
        default_title = f"Observed and expected {naming.events}"
        if len(review.table) > 1:
            default_title += f", by {naming.format_columns(review.table.index.names)}"
        return cls(review, naming, check_title(title, default_title), levels, drill_column)

    @property
    def top(self) -> Level:
        """The level of the providers, with which the paper leads."""
        return self.levels[0]

    @property
    def periods(self) -> list[object]:
        """The labels of the periods, in calendar order."""
        return self.top.periods

    @property
    def period(self) -> object:
        """The label of the latest period, or None."""
        return self.periods[-1] if self.review.has_trend else None

    @property
    def when(self) -> str:
        """The phrase that names the latest period, with a leading space, or an empty string."""
        return f" in {self.period}" if self.review.has_trend else ""

    @cached_property
    def totals(self) -> Level:
        """All providers together."""
        return Level(self.review, ())

    @cached_property
    def drill_downs(self) -> dict[object, pd.DataFrame]:
        """The parts with an excess of events, of one's own providers and the first high ones."""
        if self.drill_column is None:
            return {}
        table = self.top.table
        is_own = table["is_highlighted"] & table["estimate"].notna()
        providers = [*table.index[is_own], *self.top.select_flagged("high").index[:MAX_DRILL_DOWNS]]
        return {provider: self._select_parts(provider) for provider in dict.fromkeys(providers)}

    def _select_parts(self, provider: object) -> pd.DataFrame:
        assert self.drill_column is not None
        parts = self.review.drill_down(provider, self.drill_column, self.period).omit_peers()
        table = build_presented_table(parts, False)
        table = table[(table["excess"] > 0) & (table["flag"] != ONE_PATIENT)]
        return table.sort_values("excess", ascending=False, kind="stable")

    def sum_over_providers(self, level: Level) -> pd.DataFrame | None:
        """Return the latest totals by the last column of ``level``, if providers share it."""
        name = level.names[-1:]
        if level is self.top or level.table.index.unique(*name).size * 2 > len(level.table):
            return None
        table = build_presented_table(Level(self.review, name).latest, False)
        return table[table["estimate"].notna()]
