"""Conversion from the objects in memory to the schema."""

import math
from typing import Any

from clinpred.export.model_file import schema
from clinpred.families.baseline import Baseline
from clinpred.families.interpolated_baseline import InterpolatedBaseline
from clinpred.fitting.equation import Equation, HistoryStep, PopulationSummary
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.formula.design import Design
from clinpred.formula.variable import Variable


def serialize_equation(equation: Equation) -> schema.Document:
    """Return the document of ``equation``."""
    outcome, full = equation.outcome, equation.full_model
    parameters = dict(outcome.family.parameters)
    if equation.scale is not None:
        parameters["dispersion"] = equation.scale
    return schema.Document(
        format="clinpred model",
        format_version=schema.FORMAT_VERSION,
        family=schema.Family(outcome.family.name, outcome.family.link.name, parameters),
        outcome=schema.Outcome(
            expression=outcome.text,
            event_value=outcome.event,
            non_event_value=outcome.non_event,
            censored_values=outcome.censored_levels,
            is_risk_ratio=equation.is_risk_ratio,
            causes=outcome.causes,
        ),
        coefficients={
            ": ".join(map(str, key)) if isinstance(key, tuple) else key: value
            for key, value in equation.params.to_dict().items()
        },
        history=[_serialize_step(step) for step in equation.history],
        population=_serialize_population(equation.population) if equation.population else None,
        design=_serialize_design(equation.design),
        model_based_covariance_factor=_to_list(equation.model_based_root),
        bootstrap_coefficients=_to_list(equation.draws),
        full_model=None
        if full is None
        else schema.FullModel(
            description=full.history[0].description,
            coefficients=_to_list(full.coef),
            unshrunk_coefficients=_to_list(full.unshrunk_coef),
            **_serialize_shared_fields(full),
        ),
        **_serialize_shared_fields(equation),
    )


def _serialize_shared_fields(equation: Equation) -> dict[str, Any]:
    """Return the fields that a document and its full model both have."""
    between = equation.between_imputation
    return {
        "covariance_factor": _to_list(equation.covariance_root),
        "degrees_of_freedom": float(equation.df) if math.isfinite(equation.df) else None,
        "degrees_of_freedom_factor": _to_list(equation.df_root),
        "between_imputation": between
        and schema.BetweenImputation(between.root.tolist(), between.count),
        "baseline": equation.baseline and _serialize_baseline(equation.baseline),
        "other_baselines": [*map(_serialize_baseline, equation.baselines[1:])],
        "imputer": equation.imputer and _serialize_imputer(equation.imputer),
    }


def _serialize_imputer(imputer: PredictorImputer) -> schema.Imputer:
    record = schema.Imputer(imputer.mean.tolist(), imputer.covariance.tolist())
    if imputer.discrete_predictors is not None:
        record.discrete_predictors = [
            schema.DiscretePredictor(item.name, item.levels, item.proportions)
            for item in imputer.discrete_predictors
        ]
    return record


def _to_list(values: Any) -> Any:
    return None if values is None else values.tolist()


def _serialize_step(step: HistoryStep) -> schema.HistoryStep:
    fingerprint = schema.Fingerprint(*step.signature) if step.signature else None
    return schema.HistoryStep(step.action, step.description, step.details, fingerprint)


def _serialize_population(population: PopulationSummary) -> schema.Population:
    flow = population.flow
    return schema.Population(
        outcome_mean=population.rate,
        outcome_standard_deviation=population.sd,
        patient_count=population.n,
        event_count=population.events,
        linear_predictor_mean=population.linear_predictor_mean,
        linear_predictor_standard_deviation=population.linear_predictor_sd,
        r_squared=population.r2,
        dispersion=population.dispersion,
        candidate_parameter_count=population.parameter_count,
        row_counts=schema.RowCounts(flow.total, flow.used, flow.missing) if flow else None,
        weight_column=population.weighting.column,
        weight_type=population.weighting.kind,
        cluster_column=population.weighting.cluster,
        survey_strata_column=population.weighting.survey_strata,
        has_small_sample_correction=population.weighting.small_sample,
    )


def _serialize_design(design: Design) -> schema.Design:
    return schema.Design(
        formula=design.formula,
        variables=[_serialize_variable(variable) for variable in design.candidate_variables],
        factor_levels=design.levels,
        bases={
            label: schema.Basis(basis.kind, basis.knots, basis.degree, basis.constants)
            for label, basis in design.bases.items()
        },
        scalings={text: schema.Scaling(*pair) for text, pair in design.centres.items()},
        dropped_terms=design.dropped,
        comparison_tolerance=design.tolerance,
    )


def _serialize_variable(variable: Variable) -> schema.Variable:
    return schema.Variable(
        name=variable.name,
        kind=variable.kind,
        levels=variable.levels,
        proportions=variable.proportions,
        lower_bound=variable.low,
        upper_bound=variable.high,
        mean=variable.mean,
        standard_deviation=variable.sd,
        quartiles=variable.quartiles,
        is_integer=variable.is_integer,
    )


def _serialize_baseline(baseline: Baseline) -> schema.StepBaseline | schema.InterpolatedBaseline:
    shared_fields = {
        "times": _to_list(baseline.times),
        "log_cumulative_hazard": _to_list(baseline.log_hazard),
        "variance": _to_list(baseline.variance),
        "column_means": _to_list(baseline.means),
        "max_horizon": baseline.last_time,
    }
    if isinstance(baseline, InterpolatedBaseline):
        return schema.InterpolatedBaseline(min_horizon=baseline.min_horizon, **shared_fields)
    return schema.StepBaseline(mean_indices=_to_list(baseline.anchors), **shared_fields)
