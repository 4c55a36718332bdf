"""The charts of a CUSUM, and the parts of them that may be published."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from clinpred.families.outcome import Outcome
from clinpred.numerics.arrays import BoolArray, IntArray
from clinpred.providers.cusum.calendar import MIN_CASES, assign_periods, summarise_blocks
from clinpred.providers.cusum.options import CusumOptions
from clinpred.providers.review.labels import ReviewLabels
from clinpred.result import format_count
from clinpred.suppression.rounding import round_counts
from clinpred.suppression.rules import SuppressionRule


@dataclass(frozen=True, eq=False)
class CusumAnalysis:
    """The internal state of a ``Cusum``.

    ``summary`` has a row for each direction and provider, and ``cases`` holds their charts in that
    order. Both are unsuppressed. ``ranks`` has the chronological rank of one direction's cases.
    """

    cases: pd.DataFrame
    summary: pd.DataFrame
    ranks: IntArray
    options: CusumOptions
    labels: ReviewLabels
    provider_column: str | None
    outcome: Outcome
    notes: tuple[str, ...]

    @property
    def rule(self) -> SuppressionRule | None:
        """The suppression rule."""
        return self.options.rule

    @cached_property
    def is_suppressed(self) -> BoolArray:
        """The mask of the rows of ``summary`` that the rule hides."""
        table = self.summary.iloc[: len(self.summary) // len(self.options.ratios)]
        is_suppressed, is_present = np.zeros(len(table), bool), table["n"].to_numpy() > 0
        if self.rule:
            observed, n, expected = table[["observed", "n", "expected"]][is_present].to_numpy().T
            is_suppressed[is_present] = self.rule.find_suppressed(
                table.index[is_present], observed, n, expected, self.outcome.is_risk, n < MIN_CASES
            )
        return np.tile(is_suppressed, len(self.options.ratios))

    @property
    def is_highlighted(self) -> BoolArray:
        """The mask of the rows of ``summary`` that belong to one's own provider."""
        return self.summary.index.get_level_values(self.provider_column or 0).isin(
            self.labels.highlight
        )

    @property
    def is_charted(self) -> BoolArray:
        """The mask of the rows of ``summary`` that have a calendar chart."""
        return ~self.is_suppressed & (self.summary["n"].to_numpy() >= MIN_CASES)

    def build_published_summary(self) -> pd.DataFrame:
        """Return ``summary`` under the suppression rule."""
        if not self.rule:
            return self.summary.copy()
        table = self.summary.drop(columns="excluded")
        numbers = table.drop(columns="direction").astype(float)
        numbers[self.is_suppressed] = np.nan
        if step := self.rule.step:
            counts = ["n", "observed", "expected"]
            numbers[counts] = round_counts(numbers[counts].to_numpy(), step)
        # At full precision these two are a checksum of the risks and the number of cases.
        numbers["threshold"] = _round_significant(numbers["threshold"])
        numbers["run_length"] = _round_significant(numbers["run_length"])
        numbers = numbers.astype(dict.fromkeys(["n", "observed", "signals"], "Int64"))
        return numbers.assign(direction=table["direction"].to_numpy())[table.columns]

    def list_case_charts(self) -> list[pd.DataFrame]:
        """Return the cases of each row of ``summary``."""
        sizes = self.summary["n"]
        bounds = zip(sizes.cumsum() - sizes, sizes.cumsum(), strict=True)
        return [self.cases.iloc[start:end] for start, end in bounds]

    @property
    def period_labels(self) -> list[str]:
        """The labels of the calendar axis."""
        return self._periods[1]

    @cached_property
    def blocks(self) -> pd.DataFrame:
        """The calendar charts. The column ``chart`` is the position of a row of ``summary``."""
        thresholds, tables = self.build_published_summary()["threshold"].to_numpy(), []
        ratios = np.repeat(self.options.ratios, len(self.summary) // len(self.options.ratios))
        for chart, cases in enumerate(self.list_case_charts()):
            if self.is_charted[chart]:
                periods = self._periods[0][cases.index % len(self.ranks)]
                table = summarise_blocks(
                    cases, periods, ratios[chart], self.rule, self.outcome.is_risk
                )
                table["estimate"] = table["estimate"].clip(upper=thresholds[chart])
                tables.append(table.assign(chart=chart, lower=0.0, upper=thresholds[chart]))
        names = ["chart", "start", "end", "estimate", "lower", "upper", "signals"]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(0, [], names)

    @cached_property
    def _periods(self) -> tuple[IntArray, list[str]]:
        return assign_periods(self.cases["order"].iloc[: len(self.ranks)], self.ranks)

    def format_block(self, start: int, end: int) -> str:
        """Return the label of the periods from ``start`` to ``end``."""
        return " to ".join(dict.fromkeys([self.period_labels[start], self.period_labels[end]]))

    def describe_suppression(self) -> list[str]:
        """Return the sentence that states the suppression rule and its effect, if there is one."""
        if not self.rule:
            return []
        count = format_count(self.is_suppressed.sum() // len(self.options.ratios), "provider")
        rounding = f" Other counts are rounded to {self.rule.step}." if self.rule.step else ""
        return [
            f"Results are suppressed for {count}: any with a count from 1 to "
            f"{self.rule.max_small_count} or under {MIN_CASES} cases, and enough others that no "
            "such count follows from the totals. Periods are merged until none has such a count."
            f"{rounding}"
        ]

    @property
    def chance_signals(self) -> float:
        """The expected number of false signals among the published providers."""
        table = self.build_published_summary()
        return float((table["n"].astype(float) / table["run_length"]).sum())


def _round_significant(values: pd.Series) -> pd.Series:
    return values.map(lambda value: float(f"{value:.2g}"))
