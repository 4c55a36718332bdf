"""Disclosure control: the conditions under which a model may be written to a shareable file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.export.published_ranges import round_ranges
from clinpred.families.baseline import Baseline
from clinpred.families.interpolated_baseline import (
    MIN_EVENT_COUNT,
    InterpolatedBaseline,
    coarsen_baseline,
)
from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.rare_groups import MIN_GROUP_SIZE, find_rare_groups
from clinpred.messages import Option
from clinpred.options import check_positive, reject_options

MIN_RESIDUAL_COUNT = 10
"""The minimum excess of patients over coefficients."""


def check_disclosure(model: FittedModel) -> None:
    """Raise an error if the coefficients or their covariance determine a patient's values.

    The inverse covariance is X'WX. Its row for a level is the weighted sum of the rows at that
    level, so for a level of one patient it is that patient's row. It cannot be perturbed without
    changing the intervals.
    """
    _check_sample_size(model.equation_with_uncertainty)
    for description, size in find_rare_groups(model).items():
        _reject_output(
            f"Only {size:.0f} of the model's patients {'has' if size == 1 else 'have'} "
            f"{description}",
            f"Merge levels so that each has {MIN_GROUP_SIZE} patients, correct or transform an "
            "extreme value, or drop the term",
        )


def _check_sample_size(equation: Equation) -> None:
    population = equation.population
    if population is None or population.n is None:
        return
    patient_count, coefficient_count = population.n, len(equation.interval_model.params)
    if patient_count < coefficient_count + MIN_RESIDUAL_COUNT:
        _reject_output(
            f"The model has {coefficient_count} coefficients for {patient_count} patients",
            f"Use at least {MIN_RESIDUAL_COUNT} more patients than coefficients",
        )
    outcome, event_count = equation.outcome, population.events
    rarer_count = (
        event_count
        if outcome.is_timed
        else outcome.count_limiting_cases(patient_count, event_count)
    )
    if rarer_count is not None and rarer_count < MIN_GROUP_SIZE:
        _reject_output(
            f"The model has {event_count} events in {patient_count} patients",
            f"Use data with at least {MIN_GROUP_SIZE} events and non-events",
        )


def check_horizons(equation: Equation, horizons: Any) -> list[float]:
    """Return ``save(horizons=)`` as a list of times at which the model's baseline is exact."""
    if horizons is None:
        return []
    if not equation.baselines:
        reject_options(f"to a {equation.outcome.family.name} outcome", horizons=True)
    values = horizons if pd.api.types.is_list_like(horizons) else [horizons]
    times = [float(check_positive("horizons", time)) for time in values]
    for baseline, time in product(equation.baselines, times):
        baseline.evaluate_at(time)
        if isinstance(baseline, InterpolatedBaseline) and baseline.find_stored_index(time) is None:
            raise ClinpredError(
                t"{Option('horizons')} names {time:g}, where this loaded model's baseline is "
                t"interpolated. Save the original model with that horizon, or leave it out."
            )
    return times


def redact_equation(equation: Equation, horizons: Sequence[float]) -> Equation:
    """Return the equation with rounded ranges, and any baseline only at separated horizons."""
    equation = round_ranges(equation)
    baselines = [_coarsen_or_reject(baseline, horizons) for baseline in equation.baselines]
    if (full := equation.full_model) and baselines != list(equation.baselines):
        matched = [*map(_match_times, full.baselines, baselines, strict=True)]
        equation = replace(equation, full_model=full.with_baselines(matched))
    return equation.with_baselines(baselines)


def _coarsen_or_reject(baseline: Baseline, horizons: Sequence[float]) -> Baseline:
    if (coarse := coarsen_baseline(baseline, horizons)) is None:
        _reject_output(
            f"The baseline hazard rests on fewer than {MIN_EVENT_COUNT} effective events",
            "Use data with more events, or merge a rare cause with another",
        )
    return coarse


def _match_times(exact: Baseline, coarse: Baseline) -> Baseline:
    """Return ``exact`` at the times of ``coarse``, which has the same events."""
    values = [exact.evaluate_at(time) for time in exact.times[exact.count_steps(coarse.times) - 1]]
    log_hazard, variance, means = map(np.array, zip(*values, strict=True))
    return replace(coarse, log_hazard=log_hazard, variance=variance, means=means)


def _reject_output(cause: str, remedy: str) -> NoReturn:
    raise ClinpredError(
        t"{cause}, so a patient's values could be recovered from the file. {remedy}, or pass "
        t"{Option('allow_disclosure', True)} for a file that is protected like the patient data."
    )
