"""Detection of levels and interaction cells with so few patients that a model discloses them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, product

import numpy as np
import pandas as pd

from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.model_frame import ModelFrame
from clinpred.formula.design import Design, Inputs
from clinpred.formula.factor import Factor
from clinpred.formula.terms import Term
from clinpred.formula.variable import Variable, is_indicator
from clinpred.frames.columns import Level
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.matrices import compute_quadratic_form

MIN_GROUP_SIZE = 5
MAX_LEVERAGE = 0.98
"""Above it, the covariance gives a patient's values to within about a seventh of an SD."""
_KEY_PREFIX = "rare group: "
"""The start of a key that records a group's size in the statistics of a history step."""

type GroupSizes = Iterator[tuple[str, float]]


def find_rare_groups(model: FittedModel) -> dict[str, float]:
    """Return the sizes, by description, of groups with 1 to ``MIN_GROUP_SIZE - 1`` patients."""
    if model.development is None:
        sizes = _recover_group_sizes(model.equation)
    else:
        # The covariance is that of all candidate terms, including any that selection dropped.
        model_frame = model.development.model_frame
        sizes = count_group_sizes(model_frame.design, model_frame.design.terms, model_frame)
    rare_groups = {description: size for description, size in sizes if 0 < size < MIN_GROUP_SIZE}
    if rare_groups or model.development is None:
        return rare_groups
    return dict(count_isolated_patients(model.development.model_frame))


def record_rare_groups(model: FittedModel, source: FittedModel) -> FittedModel:
    """Return ``model``, which lacks development data, with the rare groups of ``source``.

    They are recorded in the history, which recalibration and the model file preserve.
    """
    if model.development is not None or source.development is None:
        return model
    design = source.development.model_frame.design
    # The stored summaries already describe a term that is a single column.
    terms = [term for term in design.terms if term.label not in design.predictors]
    model_frame = source.development.model_frame
    sizes = chain(
        count_group_sizes(design, terms, model_frame), count_isolated_patients(model_frame)
    )
    return replace(model, equation=record_group_sizes(model.equation, sizes))


def record_group_sizes(equation: Equation, sizes: GroupSizes) -> Equation:
    """Return ``equation`` with those ``sizes`` that are rare recorded in its last fit."""
    history = list(equation.history)
    records = {_KEY_PREFIX + name: float(size) for name, size in sizes if size < MIN_GROUP_SIZE}
    if not records:
        return equation
    index = _find_last_fit(equation)
    history[index] = replace(history[index], details=history[index].details | records)
    return replace(equation, history=tuple(history))


def compute_leverage(model_frame: ModelFrame, products: FloatArray) -> FloatArray:
    """Return the least-squares leverage of each row, given the columns' sums of ``products``."""
    scale = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    scales = np.outer(scale, scale)
    inverse = np.linalg.pinv(products / scales, rtol=1e-12, hermitian=True) / scales
    if (expansion := model_frame.expansion) is not None:
        inverse = expansion.T @ inverse @ expansion
    return compute_quadratic_form(inverse[None], model_frame.stored_matrix)[0]


def count_isolated_patients(
    model_frame: ModelFrame, products: FloatArray | None = None
) -> GroupSizes:
    """Yield a group of 1 if a patient alone determines a combination of the coefficients.

    ``products`` are the sums over all patients, if ``model_frame`` holds only some.
    """
    if products is None:
        products = model_frame.sum_products(model_frame.stacked_weights)
    leverage = compute_leverage(model_frame, products)
    if model_frame.weighting.is_sampling:
        leverage = leverage * model_frame.stack_values(model_frame.weights)
    if leverage.max() > MAX_LEVERAGE:
        row = int(leverage.argmax())
        distances = np.abs(model_frame.x[:, row] - model_frame.x.mean(1))
        column = np.argmax(distances / np.maximum(model_frame.x.std(1), 1e-300))
        yield f"an extreme value of {model_frame.design.names[column]}", 1


def _find_last_fit(equation: Equation) -> int:
    steps = enumerate(equation.history)
    return max((index for index, step in steps if step.origin == "apparent"), default=0)


def _get_proportions(variable: Variable) -> dict[Level, float]:
    if is_indicator(variable) and variable.mean is not None:
        return {0: 1 - variable.mean, 1: variable.mean}
    return dict(zip(variable.levels, variable.proportions, strict=False))


def _recover_group_sizes(equation: Equation) -> GroupSizes:
    """Yield group sizes from the stored proportions and records, for a model without its data."""
    patient_count = (equation.population and equation.population.n) or 0
    for variable in equation.interval_model.design.variables:
        for level, proportion in _get_proportions(variable).items():
            yield f"{variable.name} = {level!r}", math.ceil(proportion * patient_count - 1e-6)
    for step in equation.history[_find_last_fit(equation) :][:1]:
        for key, size in step.details.items():
            if key.startswith(_KEY_PREFIX):
                yield key.removeprefix(_KEY_PREFIX), size
    if not patient_count:
        return
    # Only a format 1 file has a tolerance of 0, and it has no records.
    if equation.design.tolerance == 0 and equation.has_intervals:
        for term in equation.design.terms:
            yield from _estimate_cell_sizes(equation, term)


def _estimate_cell_sizes(equation: Equation, term: Term) -> GroupSizes:
    """Yield the effective sample size in each cell of an interaction of categorical columns.

    For a cell with its own coefficient, that is approximately the number of its patients.
    """
    variables, baseline = equation.design.variables, equation.baseline
    levels = {item.name: _get_proportions(item) for item in variables if item.name in term.columns}
    if len(levels) < 2 or not all(levels.values()) or math.prod(map(len, levels.values())) > 10_000:
        return
    cells = [dict(zip(levels, cell, strict=True)) for cell in product(*levels.values())]
    reference = {variable.name: variable.typical for variable in variables}
    inputs = equation.read_inputs(pd.DataFrame([reference | cell for cell in cells]))
    horizon = (float(np.median(baseline.times)) or baseline.last_time) if baseline else None
    sizes = equation.predict_ci(inputs, horizon, 0.95)["effective_n"].round().clip(1)
    for cell, size in zip(cells, sizes, strict=True):
        description = " and ".join(f"{name} = {level!r}" for name, level in cell.items())
        yield f"{description} (estimated from the covariance)", size


def count_group_sizes(design: Design, terms: Iterable[Term], model_frame: ModelFrame) -> GroupSizes:
    """Yield the smallest non-empty cell of each term, among the rows that are complete for it."""
    for term in terms:
        factors = [factor for factor in term.factors if factor.label not in design.bases]
        masks = [mask for name, mask in model_frame.inputs.missing.items() if name in term.columns]
        rows = ~np.any(masks, axis=0) if masks else slice(None)
        if not factors or not len(inputs := model_frame.inputs[rows]):
            continue
        codes, labels = zip(
            *(_encode_groups(design, item, inputs) for item in factors), strict=True
        )
        shape = list(map(len, labels))
        weights = None if model_frame.frequencies is None else model_frame.frequencies[rows]
        sizes = np.bincount(np.ravel_multi_index(codes, shape), weights)
        cell = np.where(sizes > 0, sizes, np.inf).argmin()
        names = map(list.__getitem__, labels, np.unravel_index(cell, shape), strict=True)
        yield " and ".join(filter(None, names)), round(sizes[cell])


def _encode_groups(design: Design, factor: Factor, inputs: Inputs) -> tuple[IntArray, list[str]]:
    """Return group codes and labels. A number has two groups if half its rows share one value."""
    values = design.evaluate_factor(factor, inputs)
    if factor.label in design.levels:
        return values, [f"{factor.label} = {level!r}" for level in design.levels[factor.label]]
    median = np.partition(values[0], len(inputs) // 2)[len(inputs) // 2]
    is_different = values[0] != median
    if 2 * np.count_nonzero(is_different) > len(inputs):
        return np.zeros(len(inputs), np.intp), [""]
    return is_different.astype(np.intp), [f"{factor.label} {op} {median:g}" for op in ("=", "!=")]
