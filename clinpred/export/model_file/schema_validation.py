"""Consistency checks of a model file that its schema cannot express."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinpred.errors import ModelFileError
from clinpred.families.baseline import Baseline
from clinpred.families.interpolated_baseline import InterpolatedBaseline
from clinpred.families.outcome import MAX_CAUSE_COUNT, Outcome
from clinpred.fitting.equation import Equation, PopulationSummary
from clinpred.fitting.imputation.discrete_predictors import DiscretePredictor
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.formula.design import Design
from clinpred.formula.expression import CENTRING_OPERATIONS, COMPARISON_TOLERANCE
from clinpred.formula.factor import Factor
from clinpred.formula.spline_bases import BASIS_KINDS, MAX_KNOTS, MIN_GAP
from clinpred.formula.variable import MAX_LEVELS, Variable
from clinpred.frames.columns import MAX_MAGNITUDE, Level
from clinpred.numerics.linear_algebra import compute_matrix_root
from clinpred.numerics.splines import Basis


def require_condition(condition: object, message: str) -> None:
    """Raise ``ModelFileError(message)`` unless ``condition`` is true."""
    if not condition:
        raise ModelFileError(message)


def check_design(design: Design, outcome: Outcome) -> None:
    """Require that ``design`` and ``outcome`` hold exactly the state that the formula needs."""
    formula, variables = design.parsed, design.candidate_variables
    require_condition(
        outcome.text and outcome.text == formula.outcome_text, "the outcome is not the formula's"
    )
    require_condition(
        outcome.is_timed == (formula.time is not None), "the family does not suit the outcome"
    )
    causes, family = outcome.causes, outcome.family
    require_condition(
        family.has_competing_events
        and causes[0] == outcome.event
        and 1 < len(causes) <= MAX_CAUSE_COUNT
        if causes
        else not (family.has_competing_events and family.is_stacked),
        "the causes do not match the family",
    )
    coding = _drop_none(outcome.event, outcome.non_event, *causes[1:])
    require_condition(
        _are_valid_levels(coding) and (outcome.is_risk or not coding),
        "the coding of the outcome is invalid",
    )
    require_condition(
        0 <= design.tolerance <= COMPARISON_TOLERANCE, "comparison_tolerance is out of range"
    )
    names = tuple(variable.name for variable in variables)
    require_condition(names == formula.columns, "the columns are not the formula's")
    for variable in variables:
        require_condition(
            _is_valid_variable(variable), f"the summary of {variable.name!r} is invalid"
        )
    nodes = (node for factor in formula.factors for node in factor.node.walk())
    centring_calls = {node.text for node in nodes if node.op in CENTRING_OPERATIONS}
    require_condition(centring_calls == set(design.centres), "the centres do not match the formula")
    require_condition(
        all(scale > 0 for _, scale in design.centres.values()), "a scale is not positive"
    )
    kinds = {factor.label: factor.kind for factor in formula.factors if factor.kind in BASIS_KINDS}
    stored_kinds = {label: basis.kind for label, basis in design.bases.items()}
    require_condition(kinds == stored_kinds, "the splines do not match the formula")
    for basis in design.bases.values():
        require_condition(_is_valid_basis(basis), f"the knots of a {basis.kind} term are invalid")
    labels = {factor.label for factor in formula.factors}
    require_condition(labels >= set(design.levels), "the levels do not match the formula")
    for factor in formula.factors:
        _check_levels(factor, design)
    require_condition(design.names, "the model has no terms")
    require_condition(
        design.has_intercept or not outcome.is_timed, "the baseline's column is dropped"
    )


def check_equation(equation: Equation) -> None:
    """Require that every array has the shape that the design implies, and values in range."""
    column_count, block_count = len(equation.design.names), equation.outcome.block_count
    size, draws, baselines = column_count * block_count, equation.draws, equation.baselines
    for coef in _drop_none(equation.coef, equation.unshrunk_coef):
        require_condition(coef.shape == (size,), "the coefficients do not match the formula")
        require_condition(_is_bounded(coef), "a coefficient is out of range")
    if full := equation.full_model:
        check_equation(full)
        needs_imputer = equation.imputer or equation.design.dropped
        require_condition(
            equation.covariance_root is None
            and draws is None
            and (full.imputer or not needs_imputer)
            and all(baseline.variance is not None for baseline in full.baselines),
            "the full model is invalid",
        )
    between = equation.between_imputation
    require_condition(equation.df > 0, "the degrees of freedom are not positive")
    require_condition(
        not between or 2 <= between.count <= MAX_MAGNITUDE, "imputation_count is out of range"
    )
    for root in _drop_none(
        equation.covariance_root,
        equation.model_based_root,
        equation.df_root,
        between and between.root,
    ):
        require_condition(
            root.shape[:-1] == (size,) and _is_bounded(root), "the covariance is invalid"
        )
    if draws is not None:
        is_valid = draws.shape[1:] == (size,) and len(draws) >= 10 and _is_bounded(draws)
        require_condition(
            is_valid and equation.covariance_root is None, "the bootstrap models are invalid"
        )
    require_condition((equation.scale or 0) >= 0, "the dispersion is negative")
    require_condition(equation.history, "the history is empty")
    require_condition(
        len(baselines) == (0 if equation.outcome.family.has_intercept else block_count),
        "the baseline does not match the family",
    )
    require_condition(
        all(_is_valid_baseline(baseline, column_count - 1) for baseline in baselines),
        "the baseline hazard is invalid",
    )
    require_condition(
        block_count == 1
        or (
            draws is None
            and len({type(baseline) for baseline in baselines}) < 2
            and all(item.variance is not None and item.last_time is not None for item in baselines)
        ),
        "the baselines of several linear predictors are incomplete",
    )
    if imputer := equation.imputer:
        require_condition(
            _is_valid_imputer(imputer, equation.design), "the imputation summaries are invalid"
        )
    if population := equation.population:
        require_condition(
            _is_valid_population(population, equation.outcome), "the population is invalid"
        )


def _drop_none(*values: Any) -> list[Any]:
    return [value for value in values if value is not None]


def _is_bounded(*arrays: Any) -> bool:
    return all((np.abs(values) <= MAX_MAGNITUDE).all() for values in arrays)


def _check_levels(factor: Factor, design: Design) -> None:
    levels, node, label = design.levels.get(factor.label), factor.node, factor.label
    if levels is None:
        categorical_names = [item.name for item in design.candidate_variables if item.levels]
        is_category = (
            factor.kind == "plain" and node.op == "column" and node.value in categorical_names
        )
        require_condition(factor.kind != "category" and not is_category, f"{label} has no levels")
        return
    require_condition(factor.kind in ("plain", "category"), f"{label} cannot have levels")
    require_condition(
        len(levels) > 1 and _are_valid_levels(levels), f"the levels of {label} are invalid"
    )
    require_condition(factor.get_reference_level(levels) is not None, "a reference is not a level")


def _are_valid_levels(levels: Sequence[Level]) -> bool:
    """Return whether ``levels`` are bounded and distinct, both as values and as text."""
    is_bounded = all(isinstance(level, str) or abs(level) <= MAX_MAGNITUDE for level in levels)
    return (
        is_bounded and len(set(levels)) == len(set(map(str, levels))) == len(levels) <= MAX_LEVELS
    )


def _is_valid_variable(variable: Variable) -> bool:
    quantiles = _drop_none(variable.low, *variable.quartiles, variable.high)
    non_negative = [variable.sd or 0, *variable.proportions]
    return (
        _are_valid_levels(variable.levels)
        and len(variable.proportions) in (0, len(variable.levels))
        and len(variable.quartiles) in (0, 3)
        and not (quantiles if variable.kind == "category" else variable.levels)
        and quantiles == sorted(quantiles)
        and min(non_negative) >= 0
        and _is_bounded(quantiles, non_negative, variable.mean or 0)
    )


@np.errstate(all="ignore")
def _is_valid_basis(basis: Basis) -> bool:
    kind, knots, degree, constants = basis.kind, basis.knots, basis.degree, basis.constants
    if not (1 <= degree <= 10 and _is_bounded(constants, knots)):
        return False
    if kind == "poly":
        is_valid = (
            not knots
            and len(constants) in (0, 2 * degree + 2)
            and min(constants[degree:], default=1) > 0
        )
    else:
        is_valid = (
            (3 if kind == "rcs" else 2) <= len(knots) <= MAX_KNOTS + 2
            and all(np.diff(knots) > MIN_GAP)
            and (degree == 3 or kind == "bs")
            and (not constants or (kind == "cr" and len(constants) == len(knots)))
        )
    return is_valid and all(np.isfinite(basis(np.r_[0.0, knots])).flat)


def _is_valid_imputer(imputer: PredictorImputer, design: Design) -> bool:
    size, covariance = len(design.names), imputer.covariance
    predictors = imputer.discrete_predictors or ()
    if not (
        (imputer.mean.shape, covariance.shape) == ((size,), (size, size))
        and _is_bounded(imputer.mean, covariance)
        and covariance.diagonal().min() >= 0
        and all(item.levels for item in design.candidate_variables if item.kind == "category")
        and all(_is_valid_discrete(item, design) for item in predictors)
        and len({item.name for item in predictors}) == len(predictors)
    ):
        return False
    # Only a positive semi-definite matrix equals the square of its root.
    root, sds = compute_matrix_root(covariance), np.sqrt(covariance.diagonal())
    return np.allclose(root @ root.T, covariance, 0, 1e-6 * np.outer(sds, sds) + 1e-12)


def _is_valid_discrete(predictor: DiscretePredictor, design: Design) -> bool:
    variable = next((item for item in design.variables if item.name == predictor.name), None)
    levels, proportions = predictor.levels, predictor.proportions
    if variable is None or variable.name in design.parsed.offset_columns:
        return False
    is_numeric = not any(isinstance(level, str) for level in levels)
    return (
        (levels == variable.levels if variable.kind == "category" else is_numeric)
        and _are_valid_levels(levels)
        and len(levels) == len(proportions)
        and abs(sum(proportions) - 1) < 1e-6
        and min(proportions) >= 0
    )


def _is_valid_population(population: PopulationSummary, outcome: Outcome) -> bool:
    values = _drop_none(
        population.n, population.events, population.parameter_count, population.sd,
        population.linear_predictor_sd, population.dispersion,
    )  # fmt: skip
    if flow := population.flow:
        values += [flow.total, flow.used, flow.excluded]
    return (
        (not outcome.is_binary or 0 < population.rate < 1)
        and population.n != 0
        and all(0 <= value <= MAX_MAGNITUDE for value in values)
    )


def _is_valid_baseline(baseline: Baseline, column_count: int) -> bool:
    times, mean_indices, last_time = baseline.times, baseline.anchors, baseline.last_time
    variance = np.zeros(len(times)) if baseline.variance is None else baseline.variance
    return (
        0 < len(times) == len(baseline.log_hazard) == len(variance)
        and baseline.means.shape == (len(mean_indices) or -1, column_count)
        and _is_bounded(times, baseline.log_hazard, variance, baseline.means, last_time or 0)
        and all(np.r_[times[0], np.diff(baseline.log_hazard), variance] >= 0)
        and all(np.r_[np.diff(times), np.diff(mean_indices)] > 0)
        and all(np.isin(mean_indices, range(len(times))))
        and (last_time is None or (times[-1] <= last_time and baseline.variance is not None))
        and (
            not isinstance(baseline, InterpolatedBaseline)
            or 0 <= baseline.min_horizon <= times[0] > 0
        )
    )
