"""Fitting of one model for each group: checks, the shared design, and the history."""

from collections import Counter
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, FitError, FormulaError
from clinpred.fitting.by_group.equation import (
    GROUP_METHODS,
    GroupedEquation,
    GroupFit,
    split_groups,
)
from clinpred.fitting.by_group.estimation import (
    PreparedGroup,
    complete_groups,
    count_limiting_cases,
    prepare_group,
)
from clinpred.fitting.equation import Equation, HistoryStep, PopulationSummary, compute_signature
from clinpred.fitting.model_frame import ModelFrame, ModelSpec
from clinpred.fitting.rare_groups import (
    count_group_sizes,
    count_isolated_patients,
    record_group_sizes,
)
from clinpred.formula.design import Design
from clinpred.formula.parser import parse_formula, quote_name
from clinpred.formula.variable import Variable
from clinpred.frames.columns import CategoricalArray, require_column
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.numerics.arrays import IntArray, split_by_group
from clinpred.numerics.resampling import run_parallel


def check_fit_by(spec: ModelSpec, column: str) -> None:
    """Raise ClinpredError unless ``spec`` can be fitted within each level of ``column``."""
    require_column(spec.frame, column)
    outcome, option = spec.outcome, Option("fit_by", column)
    if column in (*spec.formula.columns, *spec.formula.outcome_columns):
        raise FormulaError(
            t"{column!r} is constant within each group of {option}. Remove it from the formula; "
            t"after '.', write '- {quote_name(column)}'."
        )
    if not spec.formula.intercept:
        raise FormulaError(t"{option} needs an intercept. Remove '- 1' or '+ 0' from the formula.")
    family = outcome.family
    if outcome.is_timed or family.has_dispersion or family.link.is_bounded:
        raise ClinpredError(
            t"{option} does not apply to the {family.name} family with the {family.link.name} "
            t"link, since a sparse group cannot borrow a baseline, dispersion or boundary from "
            t"the others. Use a logistic or Poisson model, or add interactions with "
            t"C({quote_name(column)})."
        )
    if spec.weighting.is_design_based:
        raise ClinpredError(
            t"{option} takes independent rows and frequency weights only, since its rule for "
            t"sparse groups counts patients. Leave out the sampling weights, clusters and strata."
        )


def fit_groups(spec: ModelSpec, column: str) -> GroupedEquation:
    """Return the equation with coefficients for each level of ``column``."""
    formula = parse_formula(f"{spec.formula.text} + C({quote_name(column)})")
    model_frame, variables = replace(spec, formula=formula).build_model_frame(False)
    model_frame.outcome.family.check_development_outcome(model_frame.y)
    if not count_limiting_cases(model_frame, model_frame.weights):
        raise FitError(
            t"The rows used lack events or non-events in {model_frame.outcome.describe()}, so no "
            t"model can be fitted. Check the outcome's coding and {Option('event')}."
        )
    predictors = tuple(variable for variable in variables if variable.name != column)
    patterns = _merge_equal_rows(model_frame, variables)
    inputs, labels = model_frame.inputs, patterns.inputs.values[column]
    assert isinstance(labels, CategoricalArray)
    design = Design.from_formula(spec.formula, predictors, patterns.inputs, patterns.frequencies)
    indices = split_by_group(labels.codes, len(labels.levels))

    def prepare_block(block: range) -> list[PreparedGroup]:
        return [prepare_group(_select_rows(patterns, indices[k], design)) for k in block]

    blocks = split_groups(len(indices), len(labels))
    groups = [*chain.from_iterable(run_parallel(prepare_block, blocks, -1, "Groups"))]
    average_coef, fits, excluded_count = complete_groups(groups, design)
    names = [*(variable.name for variable in design.variables), column]
    signature = compute_signature(
        inputs.replace_values({name: inputs.values[name] for name in names}),
        model_frame.y,
        model_frame.weights,
    )
    step = HistoryStep("fit", _describe_fit(column, fits, excluded_count), signature=signature)
    population = _summarise_population(model_frame)
    average = Equation(
        design, model_frame.outcome, average_coef, population=population, history=(step,)
    )
    # The covariances of sparse groups hold the sums of products over all patients.
    products = np.sum([group.products for group in groups], 0)
    sizes = chain(
        count_group_sizes(design, design.terms, patterns),
        *(count_isolated_patients(g.model_frame, products) for g in groups if g.model_frame),
    )
    fits_by_level = dict(zip(labels.levels, fits, strict=True))
    return GroupedEquation(record_group_sizes(average, sizes), column, fits_by_level)


def _merge_equal_rows(model_frame: ModelFrame, variables: tuple[Variable, ...]) -> ModelFrame:
    """Return one row, with its frequency, for each combination of categories and integers.

    Administrative data repeat few combinations. With any other column, no rows are merged.
    """
    y = model_frame.y
    keys, size = y.astype(np.int64), int(y.max()) + 1
    if (keys != y).any() or not all(v.levels or v.is_integer for v in variables):
        return model_frame
    for variable in variables:
        values, low = model_frame.inputs.values[variable.name], variable.low or 0
        radix = len(variable.levels) or int((variable.high or 0) - low) + 1
        if (size := size * radix) >= 2**62:
            return model_frame
        keys *= radix
        keys += (
            values.codes
            if isinstance(values, CategoricalArray)
            else (values - low).astype(np.int64)
        )
    codes, distinct = pd.factorize(keys)
    rows = np.empty(len(distinct), np.intp)
    rows[codes] = np.arange(len(codes))
    return replace(
        model_frame, inputs=model_frame.inputs[rows], y=y[rows], rows=model_frame.rows[rows],
        weights=np.bincount(codes, model_frame.weights), weighting=Weighting("count", "frequency"),
    )  # fmt: skip


def _select_rows(model_frame: ModelFrame, rows: IntArray, design: Design) -> ModelFrame:
    return replace(
        model_frame, inputs=model_frame.inputs[rows], y=model_frame.y[rows],
        weights=model_frame.weights[rows], rows=model_frame.rows[rows],
    ).with_design(design)  # fmt: skip


def _summarise_population(model_frame: ModelFrame) -> PopulationSummary:
    weights = model_frame.weights
    return PopulationSummary(
        float(weights @ model_frame.y / weights.sum()),
        round(weights.sum()),
        model_frame.events,
        flow=model_frame.flow,
        weighting=model_frame.weighting if model_frame.weighting.column else Weighting(),
    )


def _describe_fit(column: str, fits: list[GroupFit], excluded_count: int) -> str:
    counts = Counter(fit.method for fit in fits)
    clauses = [f"{counts[name]:,} {text}" for name, text in GROUP_METHODS.items() if counts[name]]
    description = f"One model for each of {len(fits):,} groups of {column}: {'; '.join(clauses)}."
    if excluded_count:
        description += (
            f" {excluded_count:,} patient(s) with values that are rare in their group contributed "
            "only to the average group."
        )
    return description
