"""Serialization of an equation for ``reporting/templates/calculator_engine.js``."""

from dataclasses import replace
from typing import Any

import numpy as np

from clinpred.fitting.design_chunk import OMITTED_FRACTION
from clinpred.fitting.equation import Equation, generate_imputation_normals
from clinpred.fitting.imputation.discrete_predictors import (
    MAX_COMBINATIONS,
    build_level_model,
    find_columns_within,
)
from clinpred.fitting.imputation.predictor_imputer import (
    MIN_PROBABILITY_RATIO,
    QUADRATURE_NODES,
    QUADRATURE_WEIGHTS,
    VARIANCE_JITTER,
)
from clinpred.fitting.stacked.equation import StackedEquation, sum_block_pairs
from clinpred.formula.design import Design
from clinpred.formula.expression import CENTRING_OPERATIONS, Node
from clinpred.formula.factor import Factor
from clinpred.frames.columns import Level


def serialize_for_javascript(equation: Equation, horizon: float | None) -> dict[str, Any]:
    """Return the link graphs, design, coefficients at ``horizon``, uncertainty and imputer.

    Arrays are left for the caller to convert to lists.
    """
    design, full = equation.design, equation.full_model
    # The equation's design has the rounded summaries of every candidate column.
    full = full and replace(full, design=replace(design, dropped=()))
    return _serialize_equation(equation, horizon) | {
        "clipped_estimates": list_clipped_estimates(equation),
        "full_model": full and _serialize_equation(full, horizon),
    }


def _serialize_equation(equation: Equation, horizon: float | None) -> dict[str, Any]:
    design, family, stack = equation.design, equation.outcome.family, None
    if isinstance(equation, StackedEquation):
        coefficients = equation.own_distribution
        stack = {
            "block_count": equation.outcome.block_count,
            "output": equation.build_output(horizon).serialize(),
            "has_clusters": equation.has_clusters,
        }
    else:
        coefficients = equation.compute_coefficients_at(horizon)
    factors = list(dict.fromkeys(factor for term in design.terms for factor in term.factors))
    between = coefficients.between_imputation
    return {
        "prediction_graph": _serialize_node(family.build_prediction_graph(), design),
        "link_graph": _serialize_node(family.build_link_graph(), design),
        "tolerance": design.tolerance,
        "variables": _serialize_variables(equation),
        "factors": [_serialize_factor(factor, design) for factor in factors],
        "offsets": [_serialize_factor(factor, design) for factor in design.parsed.offsets],
        "blocks": [
            [{"factor": factors.index(factor), "contrast": contrast} for factor, contrast in block]
            for term in design.terms
            for block in term.blocks
        ],
        "coefficients": coefficients.coef,
        "covariance_root": coefficients.covariance_root,
        "inverse_df": 1 / coefficients.df,
        "df_root": coefficients.df_root,
        "between_imputation": between and between._asdict(),
        "draws": coefficients.draws,
        "stack": stack,
        "imputer": _serialize_imputer(equation),
    }


def serialize_level(level: Level) -> float | str:
    """Return ``level`` with booleans as 0 and 1, which they equal in Python."""
    return int(level) if isinstance(level, bool) else level


def list_clipped_estimates(equation: Equation) -> list[float]:
    """Return the predictions that indicate a linear predictor outside a bounded link's domain."""
    family = equation.outcome.family
    return list(filter(np.isfinite, family.mean_range)) if family.link.is_bounded else []


def is_imputable(equation: Equation, name: str) -> bool:
    """Return whether the model can predict when its input column ``name`` is missing."""
    return equation.imputer is not None and name not in equation.design.parsed.offset_columns


def _serialize_variables(equation: Equation) -> list[dict[str, Any]]:
    design = equation.design
    return [
        {
            "name": variable.name,
            "levels": list(map(serialize_level, variable.levels)),
            "is_predictor": variable.name in design.predictors,
            "range": design.ranges.get(variable.name),
            # Any valid value serves: imputation overwrites the columns that depend on it.
            "placeholder": serialize_level(variable.typical)
            if is_imputable(equation, variable.name)
            else None,
            "column_indices": np.flatnonzero(design.find_dependent_columns(variable.name)),
        }
        for variable in design.variables
    ]


def _serialize_factor(factor: Factor, design: Design) -> dict[str, Any]:
    record = {"node": _serialize_node(factor.node, design), "columns": factor.node.columns}
    if factor.label in design.levels:
        return record | {"levels": list(map(serialize_level, design.levels[factor.label]))}
    if factor.label in design.bases:
        return record | {"basis": design.bases[factor.label].compute_pieces()}
    return record


def _serialize_node(node: Node, design: Design) -> dict[str, Any]:
    if not node.args:
        return {"op": node.op, "value": serialize_level(node.value)}
    constants = design.centres[node.text] if node.op in CENTRING_OPERATIONS else ()
    args = [*node.args, *(Node("constant", value=value) for value in constants)]
    return {"op": node.op, "args": [_serialize_node(arg, design) for arg in args]}


def _serialize_imputer(equation: Equation) -> dict[str, Any] | None:
    imputer, design = equation.imputer, equation.design
    if imputer is None:
        return None
    draw_count = 0 if equation.draws is None else len(equation.draws)
    coef = equation.coef
    if isinstance(equation, StackedEquation):
        coef = sum_block_pairs(equation.coefficient_matrix)
    predictors = imputer.sort_discrete_predictors(design, coef)
    return {
        "mean": imputer.mean,
        "covariance": imputer.covariance,
        "products": imputer.list_products(design),
        "level_models": [
            build_level_model(design, item)._asdict()
            | {"levels": [*map(serialize_level, item.levels)]}
            for item in predictors
        ],
        "is_discrete": find_columns_within(design, {item.name for item in predictors}),
        "max_combinations": MAX_COMBINATIONS,
        "min_probability_ratio": MIN_PROBABILITY_RATIO,
        "variance_jitter": VARIANCE_JITTER,
        "omitted_fraction": OMITTED_FRACTION,
        "nodes": QUADRATURE_NODES,
        "weights": QUADRATURE_WEIGHTS,
        "normals": generate_imputation_normals(draw_count),
    }
