"""Conversion from the schema to the objects in memory, with validation."""

from dataclasses import replace
from typing import Any

import numpy as np

from clinpred.export.model_file import schema
from clinpred.export.model_file.schema_validation import (
    check_design,
    check_equation,
    require_condition,
)
from clinpred.families.baseline import Baseline
from clinpred.families.interpolated_baseline import InterpolatedBaseline
from clinpred.families.outcome import Outcome
from clinpred.families.registry import restore_family
from clinpred.fitting.equation import Equation, HistoryStep, PopulationSummary
from clinpred.fitting.imputation.discrete_predictors import DiscretePredictor
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.fitting.linear_coefficients import BetweenImputation
from clinpred.fitting.stacked.equation import StackedEquation
from clinpred.formula.design import Design
from clinpred.formula.variable import Variable
from clinpred.frames.rows import RowFlow, Weighting
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.splines import Basis


def deserialize_equation(document: schema.Document) -> Equation:
    """Return the equation of ``document``, or raise ``ModelFileError`` if it is inconsistent."""
    design = _deserialize_design(document.design)
    outcome = _deserialize_outcome(document.outcome, document.family)
    check_design(design, outcome)
    first_index = int(not outcome.family.has_intercept)
    names = design.names[first_index:]
    if outcome.family.is_stacked:
        labels = outcome.block_labels
        names = tuple(f"{label}: {name}" for name in names for label in labels)
        first_index *= len(labels)
    require_condition(
        set(names) == set(document.coefficients), "the coefficients do not match the formula"
    )
    equation = _build_equation(
        document,
        design=design,
        outcome=outcome,
        coef=np.r_[np.zeros(first_index), [document.coefficients[name] for name in names]],
        model_based_root=_to_optional_array(document.model_based_covariance_factor),
        draws=_to_optional_array(document.bootstrap_coefficients),
        scale=document.family.parameters.get("dispersion"),
        population=_deserialize_population(document.population) if document.population else None,
        history=tuple(map(_deserialize_step, document.history)),
        is_risk_ratio=document.outcome.is_risk_ratio,
        full_model=None
        if document.full_model is None
        else _deserialize_full_model(document.full_model, design, outcome),
    )
    check_equation(equation)
    return equation


def _deserialize_full_model(record: schema.FullModel, design: Design, outcome: Outcome) -> Equation:
    return _build_equation(
        record,
        design=replace(design, dropped=()),
        outcome=outcome,
        coef=_to_array(record.coefficients),
        unshrunk_coef=_to_optional_array(record.unshrunk_coefficients),
        history=(HistoryStep("fit", record.description),),
    )


def _build_equation(record: schema.Document | schema.FullModel, **fields: Any) -> Equation:
    fields |= _deserialize_shared_fields(record)
    others = tuple(map(_deserialize_baseline, record.other_baselines))
    if fields["outcome"].family.is_stacked:
        return StackedEquation(**fields, other_baselines=others)
    require_condition(not others, "the baseline does not match the family")
    return Equation(**fields)


def _deserialize_shared_fields(record: schema.Document | schema.FullModel) -> dict[str, Any]:
    between, df = record.between_imputation, record.degrees_of_freedom
    return {
        "covariance_root": _to_optional_array(record.covariance_factor),
        "df": np.inf if df is None else df,
        "df_root": _to_optional_array(record.degrees_of_freedom_factor),
        "between_imputation": between
        and BetweenImputation(_to_array(between.covariance_factor), between.imputation_count),
        "baseline": record.baseline and _deserialize_baseline(record.baseline),
        "imputer": record.imputer and _deserialize_imputer(record.imputer),
    }


def _deserialize_imputer(record: schema.Imputer) -> PredictorImputer:
    imputer = PredictorImputer(_to_array(record.mean), _to_array(record.covariance))
    if record.discrete_predictors is None:
        return imputer
    predictors = (
        DiscretePredictor(item.name, item.levels, item.proportions)
        for item in record.discrete_predictors
    )
    return replace(imputer, discrete_predictors=tuple(predictors))


def _to_array(values: list) -> FloatArray:
    require_condition(
        len({len(row) for row in values if isinstance(row, list)}) <= 1, "a matrix is ragged"
    )
    return np.array(values, float)


def _to_optional_array(values: list | None) -> FloatArray | None:
    return None if values is None else _to_array(values)


def _deserialize_outcome(record: schema.Outcome, family: schema.Family) -> Outcome:
    parameters = {name: value for name, value in family.parameters.items() if name != "dispersion"}
    outcome = Outcome(
        text=record.expression,
        family=restore_family(family.name, family.link, parameters),
        event=record.event_value,
        non_event=record.non_event_value,
        censored_levels=record.censored_values,
        causes=record.causes,
    )
    outcome = replace(outcome, has_competing_events=outcome.family.has_competing_events)
    suffix = f"is not supported for the family {family.name!r}"
    has_dispersion = "dispersion" in family.parameters
    require_condition(
        not (has_dispersion and outcome.is_risk), f"the parameter 'dispersion' {suffix}"
    )
    require_condition(not record.is_risk_ratio or outcome.is_count, f"is_risk_ratio {suffix}")
    return outcome


def _deserialize_design(record: schema.Design) -> Design:
    return Design(
        formula=record.formula,
        candidate_variables=tuple(map(_deserialize_variable, record.variables)),
        levels=record.factor_levels,
        bases={
            label: Basis(basis.kind, basis.knots, basis.degree, basis.constants)
            for label, basis in record.bases.items()
        },
        centres={
            text: (scaling.center, scaling.scale) for text, scaling in record.scalings.items()
        },
        dropped=record.dropped_terms,
        tolerance=record.comparison_tolerance,
    )


def _deserialize_variable(record: schema.Variable) -> Variable:
    return Variable(
        name=record.name,
        kind=record.kind,
        levels=record.levels,
        proportions=record.proportions,
        low=record.lower_bound,
        high=record.upper_bound,
        mean=record.mean,
        sd=record.standard_deviation,
        quartiles=record.quartiles,
        is_integer=record.is_integer,
    )


def _deserialize_step(record: schema.HistoryStep) -> HistoryStep:
    fingerprint = record.fingerprint
    signature = (fingerprint.row_count, fingerprint.checksum) if fingerprint else ()
    return HistoryStep(record.action, record.description, record.statistics, signature)


def _deserialize_population(record: schema.Population) -> PopulationSummary:
    counts = record.row_counts
    return PopulationSummary(
        rate=record.outcome_mean,
        sd=record.outcome_standard_deviation,
        n=record.patient_count,
        events=record.event_count,
        linear_predictor_mean=record.linear_predictor_mean,
        linear_predictor_sd=record.linear_predictor_standard_deviation,
        r2=record.r_squared,
        dispersion=record.dispersion,
        parameter_count=record.candidate_parameter_count,
        flow=RowFlow(counts.total, counts.used, counts.missing) if counts else None,
        weighting=Weighting(
            record.weight_column,
            record.weight_type,
            record.cluster_column,
            record.survey_strata_column,
            record.has_small_sample_correction,
        ),
    )


def _deserialize_baseline(record: schema.StepBaseline | schema.InterpolatedBaseline) -> Baseline:
    times, log_hazard = _to_array(record.times), _to_array(record.log_cumulative_hazard)
    variance, means = _to_optional_array(record.variance), _to_array(record.column_means)
    if isinstance(record, schema.StepBaseline):
        mean_indices = _to_array(record.mean_indices)
        return Baseline(times, log_hazard, variance, mean_indices, means, record.max_horizon)
    indices = np.arange(len(times))
    return InterpolatedBaseline(
        times, log_hazard, variance, indices, means, record.max_horizon, record.min_horizon
    )
