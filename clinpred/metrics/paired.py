"""Checks and notes for several sets of predictions for the same patients."""

from collections.abc import Iterable, Mapping

import numpy as np

from clinpred.errors import ClinpredError
from clinpred.metrics.predictions import Predictions

MAX_MODELS = 30


def check_names(names: Iterable[object], min_count: int = 1) -> None:
    """Raise unless there are ``min_count`` to ``MAX_MODELS`` distinct strings in ``names``."""
    names = list(names)
    if not min_count <= len(names) <= MAX_MODELS:
        raise ClinpredError(
            f"Give {min_count} to {MAX_MODELS} models or columns, not {len(names)}."
        )
    for name in names:
        if not isinstance(name, str):
            raise ClinpredError(
                f"Name each model or column with text, not {type(name).__name__}, as in "
                "{'old': model, 'new': other}."
            )
        if names.count(name) > 1:
            raise ClinpredError(f"{name!r} is given twice. Give each model or column once.")


def check_paired(named: Mapping[str, Predictions], min_count: int = 1) -> Predictions:
    """Return the first predictions, if all are for the same rows."""
    check_names(named, min_count)
    first, *others = named.values()
    for other in others:
        pairs = (first.rows, other.rows), (first.y, other.y)
        if not all(a is b or np.array_equal(a, b) for a, b in pairs):
            raise ClinpredError("The predictions are for different patients. Gather them together.")
    return first


def collect_shared_notes(models: Iterable[Predictions]) -> tuple[str, ...]:
    """Return the notes on rows, coding and weights, each once."""
    models = list(models)
    notes = list(dict.fromkeys(note for model in models for note in model.describe_rows()))
    if len(models) > 1 and models[0].flow.excluded:
        notes.insert(1, f"All are judged on the same {models[0].n:,} patients.")
    return tuple(notes)
