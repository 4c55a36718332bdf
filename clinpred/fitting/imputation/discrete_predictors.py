"""The predictors that take few values, over which a prediction is averaged if they are missing."""

from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.formula.design import Design, Inputs
from clinpred.formula.factor import Factor
from clinpred.frames.columns import CategoricalArray, Level
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray

MAX_COMBINATIONS = 64
"""The limit on the combinations of levels that are enumerated for one row."""
MAX_NUMERIC_LEVELS = 6
"""A numeric column with at most this many values, such as a performance status, is discrete."""
MIN_LEVEL_SIZE = 5
"""A model file lists a number as a level only if it stands for this many patients."""


@dataclass(frozen=True)
class DiscretePredictor:
    """An input column's levels, and their proportions among the development patients."""

    name: str
    levels: tuple[Level, ...]
    proportions: tuple[float, ...]


class LevelModel(NamedTuple):
    """The design columns that depend on one discrete predictor alone, at each of its levels.

    ``values`` and ``slopes`` have shape (levels, len(``column_indices``)). If those columns have
    the mean m, the probabilities of the levels are ``intercepts + slopes @ m``.
    """

    name: str
    levels: tuple
    proportions: FloatArray
    column_indices: IntArray
    values: FloatArray
    intercepts: FloatArray
    slopes: FloatArray


def find_columns_within(design: Design, names: Set[str]) -> BoolArray:
    """Return the mask of the design columns that depend on no input column outside ``names``."""
    sizes = [len(term.names) for term in design.terms]
    return np.repeat([term.columns <= names for term in design.terms], sizes)


def build_level_model(design: Design, predictor: DiscretePredictor) -> LevelModel:
    """Return the model that gives the predictor's own columns any mean, nearest its proportions."""
    name, proportions = predictor.name, np.array(predictor.proportions)
    typical = {
        variable.name: [variable.typical] * len(proportions) for variable in design.variables
    }
    frame = pd.DataFrame(typical | {name: predictor.levels})
    indices = np.flatnonzero(
        find_columns_within(design, {name}) & design.find_dependent_columns(name)
    )
    values = design.build_matrix(design.read_inputs(frame))[0][indices].T
    mean, weights = proportions @ values, np.sqrt(proportions)[:, None]
    scale = np.abs(values - mean).max(0) + 1e-100
    slopes = weights * np.linalg.pinv(weights * (values - mean) / scale, 1e-10).T / scale
    return LevelModel(
        name, predictor.levels, proportions, indices, values, proportions - slopes @ mean, slopes
    )


def find_discrete_predictors(
    design: Design, inputs: Inputs, weights: FloatArray
) -> Iterator[DiscretePredictor]:
    """Yield the categories, the numbers with few values, and those that the formula only groups."""
    for variable in design.variables:
        if (name := variable.name) in design.parsed.offset_columns:
            continue
        if isinstance(labels := inputs.values[name], CategoricalArray):
            if len(labels.levels) <= MAX_COMBINATIONS:
                sizes = labels.count_levels(weights)
                yield DiscretePredictor(name, labels.levels, tuple((sizes / sizes.sum()).tolist()))
            continue
        values = np.asarray(inputs.values[name])
        is_observed = ~np.isnan(values)
        factors = {f: None for term in design.terms for f in term.factors if name in f.node.columns}
        if groups := _group_numbers(design, list(factors), name, values[is_observed]):
            levels, codes = groups
            sizes = np.bincount(codes, weights[is_observed])
            yield DiscretePredictor(name, levels, tuple((sizes / sizes.sum()).tolist()))


def _group_numbers(
    design: Design, factors: list[Factor], name: str, values: FloatArray
) -> tuple[tuple[float, ...], IntArray] | None:
    """Return a value for each group and each row's group index, or None for a continuous column."""
    if all(f.label in design.levels and set(f.node.columns) == {name} for f in factors):
        keys = _evaluate_groups(design, factors, name, values)
        groups, codes = np.unique(keys, axis=0, return_inverse=True)
        levels = [
            _round_within_group(design, factors, name, values[codes == index])
            for index in range(min(len(groups), MAX_COMBINATIONS + 1))
        ]
        return (tuple(levels), codes) if 1 < len(groups) <= MAX_COMBINATIONS else None
    if len(np.unique(values[:1000])) > MAX_NUMERIC_LEVELS:
        return None
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    # Two values are no disclosure, since the column's range, mean and SD determine them.
    is_common = 2 < len(distinct) <= MAX_NUMERIC_LEVELS and sizes.min() >= MIN_LEVEL_SIZE
    return (tuple(distinct.tolist()), codes) if len(distinct) == 2 or is_common else None


def _evaluate_groups(
    design: Design, factors: list[Factor], name: str, values: FloatArray
) -> IntArray:
    """Return the level codes (rows, factors) of categorical ``factors`` of the column ``name``."""
    inputs = Inputs({name: values}, pd.RangeIndex(len(values)))
    return np.column_stack([design.evaluate_factor(factor, inputs) for factor in factors])


def _round_within_group(
    design: Design, factors: list[Factor], name: str, values: FloatArray
) -> float:
    """Return the median of one group, rounded to the fewest digits that keep it in the group."""
    median = float(np.quantile(values, 0.5, method="lower"))
    expected = _evaluate_groups(design, factors, name, np.array([median]))
    for digit_count in range(1, 17):
        rounded = float(f"{median:.{digit_count}g}")
        with suppress(DataError):
            if (_evaluate_groups(design, factors, name, np.array([rounded])) == expected).all():
                return rounded
    return median
