"""The rules for small counts, and the providers that they hide."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray
from clinpred.options import check_choice, check_count
from clinpred.result import format_count
from clinpred.suppression.complementary import Directions, Requirement, SuppressionPattern
from clinpred.suppression.margins import Margins
from clinpred.suppression.rounding import round_counts

type RuleName = Literal["cms", "nhs"] | int
"""A published rule, or the largest count to suppress."""

MAX_THRESHOLD = 1000

EXCLUSION_NOTE = "Rows with missing values were excluded."
_EXTRAPOLATION_NOTE = "Some rows are extrapolated: outside the development range of a predictor."
_NUMBER = re.compile(r"\b\d+(,\d{3})*\b")


@dataclass(frozen=True)
class SuppressionRule:
    """A suppression rule: the range of counts to suppress, and the ``step`` to round others to."""

    name: str
    max_small_count: int
    step: int | None = None

    def is_small(self, counts: FloatArray) -> BoolArray:
        """Return the mask of the ``counts`` that must be suppressed."""
        return (counts > 0) & (counts <= self.max_small_count)

    def find_suppressed(
        self,
        index: pd.Index,
        events: FloatArray,
        n: FloatArray,
        expected: FloatArray,
        is_binary: bool,
        is_forced: BoolArray | bool = False,
    ) -> BoolArray:
        """Return the mask of the cells of ``index`` to hide, primary and complementary.

        ``n`` is 0 where unknown. With ``is_binary``, ``n - events`` is protected too. Complementary
        cells are chosen by ``expected``, so the choice sets no bound on an observed count. Cells
        in ``is_forced`` are hidden and protected whatever their counts.
        """
        counts = np.array([events, n - events if is_binary else n], float)
        return self._complete_pattern(
            index, counts, self._rank_cells(events, n, expected), is_binary, is_forced
        )

    def find_suppressed_counts(self, index: pd.Index, counts: Array) -> BoolArray:
        """Return the mask of the cells to hide in one further column of ``counts``."""
        return self._complete_pattern(index, counts[None], np.arange(len(counts)), False)

    def describe_effect(self, suppressed_count: int, unit: str) -> str:
        """Return the sentences that state the rule and its effect."""
        text = (
            f"Under the {self.name} rule, results are suppressed for "
            f"{format_count(suppressed_count, unit)}: any with a count from 1 to "
            f"{self.max_small_count}, and enough others that no such count follows from the "
            "totals."
        )
        if suppressed_count:
            text += (
                f" Every statistic and plot uses only the {unit}s shown, which tend to be "
                "those with more events."
            )
        if self.step:
            text += (
                f" Other counts are rounded to {self.step}, and an expected count that would round "
                "to 0 is left blank. Ratios use the rounded counts, and intervals and tests allow "
                "for the rounding."
            )
        return text

    def _complete_pattern(
        self,
        index: pd.Index,
        counts: FloatArray,
        ranks: IntArray,
        is_binary: bool,
        is_forced: BoolArray | bool = False,
    ) -> BoolArray:
        is_primary = self.is_small(counts).any(0)
        is_hidden = is_primary | is_forced
        if is_hidden.all() or not is_hidden.any():
            return is_hidden
        bounds = np.where(is_primary, counts, self._compute_lower_bounds(counts, is_binary))
        requirements = [self._require_count(values, is_primary) for values in bounds]
        if is_binary:
            requirements.append(self._require_split(bounds, is_primary))
            counts = np.vstack([counts, counts.sum(0)])
        pattern = SuppressionPattern(Margins.from_index(index), is_hidden, ranks)
        return pattern.complete_mask(requirements, counts, self.max_small_count)

    def _compute_lower_bounds(self, counts: FloatArray, is_binary: bool) -> FloatArray:
        """Return the minimum counts that round alike, so that the pattern undoes no rounding."""
        if not self.step:
            return counts
        bounds = round_counts(counts, self.step) - self.step // 2
        if is_binary:
            bounds[1] = round_counts(counts.sum(0), self.step) - bounds[0] - 3 * (self.step // 2)
        return np.where(counts > 0, np.maximum(bounds, self.max_small_count + 1), 0)

    def _require_count(self, counts: FloatArray, is_primary: BoolArray) -> Requirement:
        """Require that one count can change, if possible within its class: 0, small or large."""
        up = (counts > 0) & (counts != self.max_small_count)
        down = (counts > 1) & (counts != self.max_small_count + 1)
        relaxed = Directions(np.ones_like(up), counts > 0)
        return Requirement(counts > 0, _build_tiers(up, down, is_primary, relaxed))

    def _require_split(self, counts: FloatArray, is_primary: BoolArray) -> Requirement:
        """Require that an event and a non-event can be exchanged, since ``n`` may be public."""
        events, non_events = counts
        relaxed = Directions(non_events > 0, events > 0)
        up = self.is_small(np.array([events + 1, non_events - 1])).any(0) == is_primary
        down = self.is_small(np.array([events - 1, non_events + 1])).any(0) == is_primary
        tiers = _build_tiers(
            up & relaxed.can_increase, down & relaxed.can_decrease, is_primary, relaxed
        )
        return Requirement(counts.all(0) | is_primary, tiers)

    def _rank_cells(self, events: FloatArray, n: FloatArray, expected: FloatArray) -> IntArray:
        """Rank by ``expected``, or by position where that would order the observed counts."""
        is_proportional = n.any() and np.allclose(expected * n.sum(), n * expected.sum())
        if is_proportional or np.allclose(expected, events, rtol=1e-4, atol=1e-4):
            return np.arange(len(events))
        sizes = round_counts(expected, self.step) if self.step else expected.astype(np.float32)
        return np.argsort(np.argsort(sizes, kind="stable"))


def _build_tiers(
    up: BoolArray, down: BoolArray, is_primary: BoolArray, relaxed: Directions
) -> list[Directions]:
    """Prefer complementary cells that move both ways: their choice shows no cell's direction."""
    is_eligible = is_primary | (up & down)
    return [Directions(up & is_eligible, down & is_eligible), Directions(up, down), relaxed]


RULES = {"cms": SuppressionRule("CMS", 10), "nhs": SuppressionRule("NHS", 7, 5)}


def select_rule(value: object, option: str = "suppress") -> SuppressionRule:
    """Return the rule that ``value`` names, or the one that hides counts from 1 to ``value``."""
    if isinstance(value, str) and not value.isdecimal():
        return RULES[check_choice(option, value, RULES)]
    threshold = int(value) if isinstance(value, str) else value
    # With a threshold of 1, a reader would know that every small count is 1.
    return SuppressionRule("local", check_count(option, threshold, 2, MAX_THRESHOLD))


def redact_row_notes(predictions: Predictions) -> list[str]:
    """Return the notes on the rows of ``predictions``, with their counts removed."""
    replacements = {note: _NUMBER.sub("*", note) for note in predictions.notes}
    replacements |= dict.fromkeys(predictions.describe_extrapolated_rows(), _EXTRAPOLATION_NOTE)
    replacements[predictions.flow.describe()] = EXCLUSION_NOTE
    return [replacements.get(note, note) for note in predictions.describe_rows()]
