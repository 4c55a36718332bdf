"""The names by which a page calls providers, columns, the outcome and its events."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from clinpred.families.outcome import Outcome
from clinpred.numerics.arrays import BoolArray
from clinpred.options import check_keys, check_mapping, check_text
from clinpred.providers.review.labels import ReviewLabels
from clinpred.reporting.display_labels import DisplayLabels
from clinpred.reporting.report.document import Cell, format_list


@dataclass(frozen=True)
class Naming:
    """A result's own ``labels``, and the ``display`` labels that were passed to its report."""

    labels: ReviewLabels
    display: DisplayLabels
    provider_column: str | None

    @classmethod
    def from_option(
        cls,
        option: object,
        labels: ReviewLabels,
        provider_column: str | None,
        columns: Iterable[Any],
        outcome: Outcome | None,
    ) -> Self:
        """Parse ``{column: label, column: (label, {value: label}), horizon: label}``."""
        display, columns, names = DisplayLabels(), list(filter(None, columns)), dict(labels.names)
        outcome_keys = [*outcome.columns, outcome.text, outcome.response.text] if outcome else []
        for key, label in check_mapping("labels", option).items():
            if isinstance(key, Real) and outcome and outcome.is_timed:
                display.horizons[float(key)] = check_text(f"labels[{key!r}]", label)
                continue
            check_keys("labels", [key], [*columns, *outcome_keys])
            match (key, label) if isinstance(label, Mapping) else label:
                case [label, Mapping() as values] if key in columns:
                    texts = {code: check_text(f"labels[{key!r}]", v) for code, v in values.items()}
                    names[key] = names.get(key, {}) | texts
            display.columns[key] = check_text(f"labels[{key!r}]", label)
        return cls(
            ReviewLabels(labels.event_label, names, labels.highlight), display, provider_column
        )

    @property
    def events(self) -> str:
        """The plural noun of the event."""
        return self.labels.event_label

    @property
    def observed_heading(self) -> str:
        """The heading of a column of observed counts."""
        return "Observed" if self.events == "events" else capitalise(self.events)

    def format_columns(self, names: Iterable[Any]) -> str:
        """Return the labels of the columns ``names``, for a sentence."""
        return format_list(self._list_labels(names))

    def format_heading(self, names: Iterable[Any]) -> str:
        """Return the labels of the columns ``names``, for the heading of a table column."""
        return capitalise(", ".join(self._list_labels(names)))

    def _list_labels(self, names: Iterable[Any]) -> list[str]:
        return [self.display.get_column_label(str(name or "provider")) for name in names]

    def format_key(self, names: Sequence[Any], key: object) -> str:
        """Return an entry of an index with the levels ``names``, with display names and codes."""
        values = key if isinstance(key, tuple) else (key,)
        return ", ".join(map(self.labels.format_code, names, values, strict=True))

    def format_title(self, names: Sequence[Any], key: object) -> str:
        """Return an index entry to stand alone: a bare number gets its column, as in Surgeon 2."""
        text = self.format_key(names, key)
        return f"{self.format_heading(names)} {text}" if text.isdecimal() else text

    def find_own(self, index: pd.Index) -> BoolArray:
        """Return the mask of the entries of ``index`` that belong to a highlighted provider."""
        if self.provider_column is None or self.provider_column not in index.names:
            return np.zeros(len(index), bool)
        return index.get_level_values(self.provider_column).isin(self.labels.highlight)

    def build_cells(self, index: pd.Index) -> list[Cell]:
        """Return a row header for each entry of ``index``."""
        return [
            Cell(self.format_key(index.names, key), "", "own" if is_own else "")
            for key, is_own in zip(index, self.find_own(index), strict=True)
        ]


def capitalise(text: str) -> str:
    """Return ``text`` with a capital first letter, and its other letters unchanged."""
    return text[:1].upper() + text[1:]
