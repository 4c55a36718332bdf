"""The words in which a review names its providers and events."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from clinpred.errors import ClinpredError, format_values
from clinpred.frames.columns import as_level, normalise_text, read_groups
from clinpred.messages import Option
from clinpred.options import check_keys, check_text, reject_options
from clinpred.providers.inputs.provider_index import read_display_names

type NameColumns = str | Mapping[str, str] | None


@dataclass(frozen=True)
class ReviewLabels:
    """The plural noun for events, display names by column and code, and the providers to mark."""

    event_label: str = "events"
    names: dict[str, dict[Any, str]] = field(default_factory=dict)
    highlight: tuple[Any, ...] = ()

    @property
    def event_noun(self) -> str:
        """The singular of ``event_label``."""
        pattern = r"(?<=\w\w)ies\b|(?<=ss|sh)es\b|(?<![sui])s\b"
        return re.sub(pattern, lambda m: "y" * (m[0] == "ies"), self.event_label, count=1)

    def format_events(self, count: float) -> str:
        """Return ``count`` with its noun: ``1 death``, ``2 deaths``."""
        return f"{count:,.0f} {self.event_noun if round(count) == 1 else self.event_label}"

    def format_code(self, column: object, code: object) -> str:
        """Return a value of ``column`` as text, after its display name if it has one."""
        name = self.names.get(str(column), {}).get(code)
        return str(code) if name in (None, str(code)) else f"{name} ({code})"

    def find_code(self, column: str, codes: Iterable[Any], value: object) -> Any:
        """Return the one of ``codes`` that equals ``value``, or has it as its display name."""
        codes, text = list(codes), normalise_text(str(as_level(value)))
        for labels in (codes, [self.names.get(column, {}).get(code, code) for code in codes]):
            pairs = zip(codes, labels, strict=True)
            matches = [code for code, label in pairs if normalise_text(str(label)) == text]
            if len(matches) == 1:
                return matches[0]
        raise ClinpredError(
            f"{value!r} identifies no value of {column!r}. Choose from {format_values(codes)}."
        )


def read_labels(
    frame: pd.DataFrame,
    hierarchy: Sequence[str],
    names: NameColumns,
    highlight: Any,
    event_label: str,
) -> ReviewLabels:
    """Validate the options of these names, and read the display names from ``frame``."""
    if not hierarchy:
        reject_options(t"without providers in {Option('by')}", names=names, highlight=highlight)
    if names is not None and not isinstance(names, Mapping):
        names = {hierarchy[0]: check_text("names", names)}
    check_keys("names", names or (), hierarchy)
    display_names = {
        column: read_display_names(frame, column, name) for column, name in (names or {}).items()
    }
    labels = ReviewLabels(check_text("event_label", event_label), display_names)
    if highlight is None:
        return labels
    codes = read_groups(frame, hierarchy[0]).levels
    values = highlight if pd.api.types.is_list_like(highlight) else [highlight]
    return replace(
        labels, highlight=tuple(labels.find_code(hierarchy[0], codes, v) for v in values)
    )
