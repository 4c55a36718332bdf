"""Detection of a validation cohort that overlaps the model's training data."""

from dataclasses import replace

import numpy as np
import pandas as pd

from clinpred.fitting.equation import Equation
from clinpred.metrics.predictions import Predictions
from clinpred.reporting.report.analysis.evidence import Evidence
from clinpred.reporting.report.document import format_proportion

MAX_OVERLAP = 0.1
"""From this proportion of matching rows, a cohort's performance counts as apparent."""


def have_same_rows(first: Evidence, second: Evidence) -> bool:
    """Return True if predictions, outcomes and weights are equal, in the same order."""
    return all(
        np.array_equal(getattr(first.predictions, name), getattr(second.predictions, name))
        for name in ("risk", "y", "weights")
    )


def mark_overlap(cohort: Evidence, equation: Equation, training: Evidence | None) -> Evidence:
    """Return ``cohort`` with a caution if ``equation`` was fitted or updated on its patients."""
    predictions = cohort.predictions
    # A column of the model's risks has no origin, so the equation checks its data signatures.
    if (
        predictions.origin != "external"
        or equation.detect_origin(
            equation.read_inputs(cohort.frame), predictions.rows, predictions.y, predictions.weights
        )
        != "external"
    ):
        caution = (
            f"“{cohort.name}” holds the patients on whom the model was fitted or recalibrated, so "
            "its figures are apparent."
        )
        return replace(cohort, basis="apparent", caution=caution)
    return _mark_partial_overlap(cohort, training) if training else cohort


def _mark_partial_overlap(cohort: Evidence, training: Evidence) -> Evidence:
    """Return ``cohort`` with a caution if some of its rows are those of ``training``.

    Rows are matched on prediction and outcome. The proportion of duplicated training rows
    estimates the probability that a new patient matches by chance (Good, Biometrika 1953), and
    only a match rate far above it counts. So no overlap is detected if the predictors are few
    and discrete.
    """
    predictions = training.predictions
    training_hashes = _hash_rows(predictions)
    is_duplicate = training_hashes.duplicated(keep=False)
    if not predictions.weighting.is_sampling:
        is_duplicate |= predictions.weights > 1
    chance_rate = np.average(is_duplicate, weights=predictions.weights)
    is_match = _hash_rows(cohort.predictions).isin(training_hashes)
    match_rate = is_match.mean()
    exceeds_chance = match_rate > 4 * chance_rate + 10 / len(is_duplicate) and is_match.sum() >= 5
    if not exceeds_chance and not have_same_rows(training, cohort):
        return cohort
    text = (
        f"In “{cohort.name}”, {format_proportion(match_rate)} of rows have the same prediction and "
        f"outcome as a row of the {training.name.lower()} data"
    )
    if match_rate < MAX_OVERLAP:
        return replace(cohort, caution=f"{text}. Check whether they are the same patients.")
    return replace(cohort, basis="apparent", caution=f"{text}, so its figures are apparent.")


def _hash_rows(predictions: Predictions) -> pd.Series:
    time = 0 if predictions.time is None else predictions.time
    columns = {"risk": predictions.risk, "y": predictions.y, "time": time}
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False)
