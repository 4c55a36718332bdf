"""Multiple imputation of a model frame's missing predictors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.fitting.imputation.chain_schedule import run_chain
from clinpred.fitting.imputation.compatible_sampler import CompatibleSampler
from clinpred.fitting.imputation.completed_data import CompletedData
from clinpred.fitting.imputation.formula_domain import draw_start
from clinpred.fitting.imputation.options import ImputationOptions
from clinpred.fitting.imputation.outcome_columns import ExistingModel
from clinpred.fitting.model_frame import MIN_OBSERVED_COUNT, ModelFrame, ModelSpec
from clinpred.formula.design import Design, Inputs
from clinpred.formula.variable import Variable
from clinpred.frames import columns
from clinpred.frames.columns import CategoricalArray, ColumnValues
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
lazy from clinpred.fitting.imputation.mean_matching import impute_by_matching

MAX_AUXILIARY_LEVELS = 100
type Seed = Sequence[int] | np.random.Generator


def impute_for_fit(
    spec: ModelSpec,
    model_frame: ModelFrame,
    variables: tuple[Variable, ...],
    options: ImputationOptions,
    seed: int,
) -> CompletedData:
    """Return the completed copies of development data, which have no design yet."""
    inputs = add_auxiliary(model_frame, spec.frame, options)
    if not model_frame.inputs.missing:
        return CompletedData(model_frame.inputs, options, {})
    start = draw_start(model_frame.inputs, spec.formula, np.random.default_rng([seed, 0]))
    filled = Inputs({name: column.get_values() for name, column in start.items()}, inputs.index)
    design = Design.from_formula(spec.formula, variables, filled)
    del start, filled
    return draw_imputations(model_frame, inputs, design, options, [seed, 1])


def draw_imputations(
    model_frame: ModelFrame,
    inputs: Inputs,
    design: Design,
    options: ImputationOptions,
    seed: Seed,
    *,
    existing_model: ExistingModel | None = None,
    weights: FloatArray | None = None,
) -> CompletedData:
    """Return completed copies of ``inputs``, which is the result of ``add_auxiliary``.

    ``weights`` are those of a resample. A patient without weight has no influence, and gets a
    placeholder.
    """
    if not model_frame.inputs.missing:
        return CompletedData(model_frame.inputs, options, {})
    for name, is_missing in model_frame.inputs.missing.items():
        if (observed_count := model_frame.count_input_rows(~is_missing)) < MIN_OBSERVED_COUNT:
            raise DataError(
                t"Column {name!r} has {observed_count} values in these data, too few to impute "
                t"from. Leave out {Option('impute')}: a model fitted with {Option('impute')} "
                t"fills it from its development data."
            )
    rng, weights = np.random.default_rng(seed), model_frame.weights if weights is None else weights
    if options.method == "pmm":
        imputed = impute_by_matching(model_frame, inputs, options.count, weights > 0, rng)
        return CompletedData(inputs, options, imputed)
    # Sampling weights are scaled to Kish's effective size, so that posteriors are not too narrow.
    weights = weights * model_frame.weights.sum() / (model_frame.weights @ model_frame.weights)
    sampler = CompatibleSampler(model_frame, inputs, design, existing_model, weights, rng)
    return CompletedData(inputs, options, *run_chain(sampler, options.count))


def add_auxiliary(
    model_frame: ModelFrame, frame: pd.DataFrame, options: ImputationOptions
) -> Inputs:
    """Return the inputs of ``model_frame``, followed by its rows of the auxiliary columns."""
    inputs = model_frame.inputs
    auxiliary = {name: _read_auxiliary(model_frame, frame, name) for name in options.auxiliary}
    return Inputs(inputs.values | auxiliary, inputs.index) if auxiliary else inputs


def _read_auxiliary(model_frame: ModelFrame, frame: pd.DataFrame, name: str) -> ColumnValues:
    if name in model_frame.inputs.values or name in model_frame.outcome.columns:
        raise DataError(
            t"Column {name!r} is already in the imputation, as part of the formula or as the "
            t"groups. Remove it from {Option('auxiliary')}."
        )
    values = columns.read_column(frame, name)
    if isinstance(values, CategoricalArray):
        if (level_count := len(values.get_observed_levels())) > MAX_AUXILIARY_LEVELS:
            raise DataError(
                t"Column {name!r} has {level_count:,} levels, and the limit for "
                t"{Option('auxiliary')} is {MAX_AUXILIARY_LEVELS}. Merge levels, correct any text "
                t"among its numbers, or leave it out."
            )
        values = columns.check_distinct_levels(values, name)
    else:
        values = columns.check_magnitude(values, name, frame.index)
    values = values[model_frame.rows]
    observed_count = model_frame.count_input_rows(~columns.is_missing(values))
    if observed_count < MIN_OBSERVED_COUNT:
        raise DataError(
            t"Column {name!r} has {observed_count} values, too few to impute from. Remove it from "
            t"{Option('auxiliary')}."
        )
    return values
