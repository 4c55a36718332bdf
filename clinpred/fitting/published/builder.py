"""A published model: an equation from a formula and a table of coefficients, with no data."""

import re
from collections.abc import Mapping, Sequence, Set, Sized
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, FormulaError, format_values
from clinpred.families.baseline import Baseline
from clinpred.families.outcome import Outcome
from clinpred.families.registry import FamilyArgument, LinkArgument
from clinpred.fitting.equation import Equation, HistoryStep, PopulationSummary
from clinpred.fitting.published.coefficients import (
    check_finite,
    match_names,
    read_covariance_root,
    read_named_numbers,
)
from clinpred.formula.design import Design
from clinpred.formula.factor import Factor
from clinpred.formula.parser import Formula, expand_dot, parse_formula
from clinpred.formula.variable import MAX_LEVELS, Variable
from clinpred.frames.columns import Level, as_level, as_number, find_level, normalise_text
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.options import check_mapping, check_positive, check_proportion, reject_options


def build_published_model(
    text: str,
    coefficients: Any,
    *,
    covariance: Any,
    family: FamilyArgument,
    link: LinkArgument,
    event: object,
    levels: Mapping[str, Sequence[object]] | None,
    ranges: Mapping[str, tuple[float, float]] | None,
    prevalence: float | None,
    centre: Any,
    baseline_survival: Mapping[float, float] | None,
    baseline_se: Mapping[float, float] | None,
) -> Equation:
    """Return the equation. See ``ClinicalModel.from_coefficients`` for the parameters."""
    if expand_dot(text, []) != text:
        raise FormulaError("A published model has no data from which to fill '.'. Name the terms.")
    formula, values_by_name = parse_formula(text), read_named_numbers(coefficients, "coefficients")
    outcome = Outcome.from_formula(formula, family, event, link)
    if outcome.family.is_stacked:
        raise ClinpredError(
            t"{Option('family', family)} needs each cause's hazard at every event time, which a "
            t"publication lacks. Load its model file, or validate a column of its risks."
        )
    if isinstance(family, str) and outcome.family.extra_parameter_count > outcome.family.has_scale:
        raise ClinpredError(
            t"{Option('family', family)} estimates its dispersion from data, which a published "
            t"model lacks. Pass a statsmodels family object with the published value."
        )
    design = Design.from_formula(
        formula, _build_variables(formula, list(values_by_name), levels, ranges), None
    )
    intercept_count = int(outcome.is_timed)
    names = design.names[intercept_count:]
    order = match_names(list(values_by_name), names, "coefficients")
    coef = np.r_[np.zeros(intercept_count), np.array([*values_by_name.values()])[order]]
    root = baseline = population = None
    if covariance is not None:
        root = np.pad(
            read_covariance_root(covariance, order, names), ((intercept_count, 0), (0, 0))
        )
    if outcome.is_timed:
        baseline = _build_baseline(coef[1:], names, centre, baseline_survival, baseline_se)
    else:
        reject_options(
            "without Surv(time, status)", centre=centre, baseline_survival=baseline_survival,
            baseline_se=baseline_se,
        )  # fmt: skip
    if not outcome.is_binary:
        reject_options(f"to a {outcome.family.name} model", prevalence=prevalence)
    elif prevalence is not None:
        population = PopulationSummary(check_proportion("prevalence", prevalence))
    step = HistoryStep("published", "Built from published coefficients.")
    return Equation(
        design, outcome, coef, root, baseline=baseline, population=population, history=(step,)
    )


def _build_variables(
    formula: Formula, names: list[str], levels: object, ranges: object
) -> tuple[Variable, ...]:
    """Return a variable for each column, from the options, the formula and ``names``."""
    levels_by_column = _check_column_mapping("levels", levels, formula)
    limits = _check_column_mapping("ranges", ranges, formula)
    compared_values, boolean_columns = _find_text_comparisons(formula), set()
    for factor in formula.factors:
        column = str(factor.node.value)
        if factor.node.op != "column" or column in levels_by_column:
            continue
        if _parse_levels(names, factor.label) == ["True"] or f"{factor.label}TRUE" in names:
            boolean_columns.add(column)
        elif inferred_levels := _infer_levels(factor, names):
            levels_by_column[column] = inferred_levels
    for name, constants in compared_values.items():
        _require_levels(name, levels_by_column.get(name), constants)
    return tuple(
        _build_category(
            name, levels_by_column[name], compared_values.get(name, []), limits.get(name)
        )
        if name in levels_by_column
        else _build_number(name, limits.get(name), name in boolean_columns)
        for name in formula.columns
    )


def _require_levels(name: str, levels: Any, constants: list[Level]) -> None:
    if levels is None or (isinstance(levels, Sized) and not len(levels)):
        texts = format_values(dict.fromkeys(constants))
        raise FormulaError(
            t"The formula compares {name!r} with {texts}, so any other spelling would be scored as "
            t"a different value. List all its values: "
            t"{Option('levels')}{{{name!r}: [{texts}, ...]}}."
        )


def _check_column_mapping(option: str, value: object, formula: Formula) -> dict[str, Any]:
    mapping = check_mapping(option, value)
    if unmatched := [key for key in mapping if key not in formula.columns]:
        raise ClinpredError(
            t"{Option(option)} names {format_values(unmatched)}, which the formula does not use."
        )
    return mapping


def _find_text_comparisons(formula: Formula) -> dict[str, list[Level]]:
    """Return the texts that each column is compared with, as in ``sex == "male"``."""
    comparisons: dict[str, list[Level]] = {}
    for name, constants in formula.iterate_comparisons():
        if any(isinstance(value, str) for value in constants):
            comparisons.setdefault(name, []).extend(constants)
    return comparisons


def _infer_levels(factor: Factor, names: list[str]) -> list[Any]:
    """Return the levels that the formula gives a bare column; none if it is a number."""
    named_levels = _parse_levels(names, factor.label)
    if "levels" in factor.options:
        return factor.options["levels"]
    if "ref" in factor.options and named_levels:
        is_numeric = not isinstance(factor.options["ref"], str)
        other_levels = (
            as_number(v) if is_numeric and as_number(v) is not None else v for v in named_levels
        )
        return [factor.options["ref"], *other_levels]
    if named_levels or factor.kind == "category":
        raise FormulaError(
            t"{factor.node.value!r} is a category, but the coefficients do not name its reference "
            t"level. Pass {Option('levels')}{{{factor.node.value!r}: "
            t"[reference, {format_values(named_levels) or '...'}]}}."
        )
    return []


def _parse_levels(names: list[str], label: str) -> list[str]:
    """Return the levels in names such as ``label[T.level]``, however they are spaced and quoted."""
    character_patterns = ("['\"]" if c in "'\"" else re.escape(c) for c in label if c not in " `")
    prefix = "[ `]*".join(["(?:^|:)", *character_patterns, ""])
    pattern = re.compile(prefix + r"\[T\.(.+?)\](?=:|$)")
    return list(dict.fromkeys(level for name in names for level in pattern.findall(name)))


def _build_category(
    name: str, levels: Any, compared_values: list[Level], limits: object
) -> Variable:
    reject_options(f"to the category {name!r}", ranges=limits)
    is_ordered = pd.api.types.is_list_like(levels) and not isinstance(levels, Set | Mapping)
    values = tuple(map(as_level, levels)) if is_ordered else ()
    spellings = {normalise_text(str(level)) for level in values} - {"", "nan", "inf", "-inf"}
    if not is_ordered or not len(values) == len(set(values)) == len(spellings) <= MAX_LEVELS:
        raise ClinpredError(
            f"Give the levels of {name!r} as a list of up to {MAX_LEVELS}, each once, with the "
            "reference first."
        )
    if values and (
        unmatched := [text for text in compared_values if find_level(values, text) is None]
    ):
        raise FormulaError(
            f"The formula compares {name!r} with {format_values(unmatched)}, but its levels are "
            f"{format_values(values)}. Spell them the same way."
        )
    return Variable(name, "category", values)


def _build_number(name: str, limits: Any, is_boolean: bool) -> Variable:
    if is_boolean or limits is None:
        reject_options(f"to {name!r}, which is True or False", ranges=limits)
        return Variable(name, "boolean" if is_boolean else "number")
    endpoints = list(limits) if pd.api.types.is_list_like(limits) else []
    bounds = [check_finite(end, f"An end of the range of {name!r}") for end in endpoints]
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ClinpredError(f"The range of {name!r} must be (lowest, highest), not {limits!r}.")
    return Variable(name, low=bounds[0], high=bounds[1])


def _build_baseline(
    coef: FloatArray, names: Sequence[str], centre: Any, survival: Any, se: Any
) -> Baseline:
    """Return the baseline from ``survival`` and its ``se`` by horizon, which hold at ``centre``."""
    survival, se = (v.to_dict() if isinstance(v, pd.Series) else v for v in (survival, se))
    if centre is None or not isinstance(survival, Mapping) or not survival:
        raise ClinpredError(
            t"A published Cox model needs {Option('baseline_survival')}{{horizon: survival}} and "
            t"{Option('centre')}: the mean of each column by name, or of the linear predictor, at "
            t"which that survival holds. If it holds where every column is 0, pass "
            t"{Option('centre', 0)}."
        )
    means = _read_centre(coef, names, centre, se is not None)
    times = np.array(sorted(check_positive("a horizon", time) for time in survival))
    probabilities = np.array(
        [check_proportion("baseline_survival", survival[time]) for time in times]
    )
    if (np.diff(probabilities) > 0).any():
        raise ClinpredError("baseline_survival rises with time. Give survival, not risk.")
    variance = None
    if se is not None:
        if not isinstance(se, Mapping) or set(se) != set(survival):
            raise ClinpredError("baseline_se needs the same horizons as baseline_survival.")
        standard_errors = np.array([check_proportion("baseline_se", se[time]) for time in times])
        variance = (standard_errors / (probabilities * np.log(probabilities))) ** 2
    log_hazard = np.log(-np.log(probabilities)) - means @ coef
    return Baseline(times, log_hazard, variance, np.zeros(1), means[None])


def _read_centre(coef: FloatArray, names: Sequence[str], centre: Any, has_se: bool) -> FloatArray:
    """Return the column means (coefficients,) at which the baseline survival holds.

    If ``centre`` is a mean linear predictor, the result is the shortest vector that gives it.
    """
    if not isinstance(centre, Real):
        values_by_name = read_named_numbers(centre, "centre")
        return np.array([*values_by_name.values()])[
            match_names(list(values_by_name), names, "centre")
        ]
    mean = check_finite(centre, "centre")
    if mean and has_se:
        raise ClinpredError(
            t"With {Option('baseline_se')}, give {Option('centre')} as the mean of each column."
        )
    if mean and not coef @ coef:
        raise ClinpredError(
            t"The linear predictor is always 0, not {Option('centre', mean)}. Pass 0."
        )
    return coef * (mean and mean / (coef @ coef))
