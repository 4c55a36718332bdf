"""The summary of a model: effects with intervals, a test of each term, and its population."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinpred.errors import DataError
from clinpred.fitting.equation import Equation
from clinpred.fitting.inspection.coefficients import estimate_combinations
from clinpred.fitting.inspection.effects import build_varied_inputs, format_value
from clinpred.fitting.inspection.ratio_contrasts import (
    build_ratio_contrasts,
    find_dependent_factors,
    is_treatment_coded,
)
from clinpred.fitting.inspection.sample_shortfall import describe_sample_shortfall
from clinpred.fitting.inspection.wald_tests import compute_wald_tests
from clinpred.formula.design import Design
from clinpred.formula.variable import Variable
from clinpred.numerics.arrays import FloatArray
from clinpred.options import check_proportion
from clinpred.result import INTERVAL_COLUMNS, Result, format_percent


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Result):
    """Effects, tests and population of a model, as ``ClinicalModel.summary`` returns them.

    Attributes
    ----------
    tests : pandas.DataFrame
        Wald tests of each term and of its non-linearity. As in rms's ``anova``, a term is tested
        together with the interactions that contain it, so that no test depends on a reference
        level or on the origin of a predictor. With an estimated dispersion, imputation or clusters
        the p-value is that of an F test, and ``denominator_df`` has the covariance's degrees of
        freedom. A term with more coefficients than that cannot be tested between clusters.
    contrasts : pandas.DataFrame
        For each predictor whose coefficients have no interpretation of their own, such as a
        spline: the upper against the lower quartile, or each level against the first.
    level : float
        The confidence level of the intervals.

    References
    ----------
    Harrell FE (2015). Regression Modeling Strategies, 2nd edition. Springer.

    Examples
    --------
    >>> model = cp.ClinicalModel("status ~ rcs(age, 4)", cp.datasets.load("gbsg")).fit()
    >>> model.summary().tests["df"].to_dict()
    {'rcs(age, 4)': 3, 'rcs(age, 4), non-linear': 2}
    """

    equation: Equation
    table: pd.DataFrame
    tests: pd.DataFrame
    contrasts: pd.DataFrame
    level: float

    def to_frame(self) -> pd.DataFrame:
        """Return the effect of each coefficient.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower`` and ``upper`` hold the effect that ``effect_name`` names: a
            ratio for a logit or log link or a Cox model, and otherwise a difference on the scale
            of the link. They are NaN for the intercept and for the columns of a spline.
            ``coefficient``, ``se`` and ``p_value`` follow. In a model with interactions, ``at``
            has the values of the other predictors at which the effect and ``p_value`` hold.

        Examples
        --------
        >>> model = cp.ClinicalModel("status ~ hormon", cp.datasets.load("gbsg")).fit()
        >>> model.summary().to_frame().loc[["hormon"]].round(2)
                estimate  lower  upper  coefficient    se  p_value
        hormon      0.71   0.52   0.97        -0.34  0.16     0.03
        """
        return self.table.copy()

    @property
    def events_per_parameter(self) -> float:
        """Events, or non-events if they are fewer, per candidate coefficient; NaN if unknown."""
        population = self.equation.population
        if not (population and population.n and population.events and population.parameter_count):
            return np.nan
        events = population.events
        if self.equation.outcome.is_binary:
            events = min(events, population.n - events)
        return events / population.parameter_count

    @property
    def effect_name(self) -> str:
        """What ``estimate`` is, such as ``odds ratio``; ``coefficient`` for a link like probit."""
        equation = self.equation
        is_risk_ratio = equation.is_risk_ratio and equation.outcome.family.is_multiplicative
        return "risk ratio" if is_risk_ratio else equation.outcome.family.effect_name

    @property
    def title(self) -> str:
        """The heading of the printed table."""
        outcome, level = self.equation.outcome, format_percent(self.level)
        return f"{outcome.family.model_name} model of {outcome.describe()}; {level} intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        """The population, the history of the model, and how to interpret the table."""
        history = (step.description for step in self.equation.history)
        return (*self._describe_population(), *history, *self.reading)

    @property
    def reading(self) -> tuple[str, ...]:
        """The notes that say how to interpret the coefficients and their intervals."""
        equation, family, notes = self.equation, self.equation.outcome.family, []
        if references := _list_reference_levels(equation.design):
            notes.append(f"Reference levels: {'; '.join(references)}.")
        if not (family.is_multiplicative or family.is_additive):
            notes.append(
                f"With the {family.link.name} link, an effect is a difference on the scale of the "
                "link, and not a ratio. A positive one means a "
                f"{'higher' if family.link.is_increasing else 'lower'} prediction."
            )
        if "at" in self.table:
            notes.append(
                f"A term inside an interaction has no single {self._effect_heading}. The one shown "
                "and its p-value hold at the stated values of the other predictors; the "
                "coefficient is the one in the equation."
            )
        if equation.is_risk_ratio and equation.draws is None:
            notes.append("The outcome is 0/1, so standard errors are robust (Zou 2004).")
        if dispersion := family.describe_dispersion(equation.scale):
            notes.append(dispersion)
        if "denominator_df" in self.tests:
            notes.append("Intervals use Student's t, and the tests of terms use F.")
        if equation.is_overdispersed:
            notes.append(
                "The counts vary more than a Poisson model allows (Pearson's dispersion is "
                f"{equation.scale:.2f}), so standard errors, intervals and tests use a robust "
                "covariance."
            )
        if equation.draws is not None or equation.full_model is not None:
            notes.append(
                f"Intervals come from {equation.describe_interval_method()}. Tests are not given, "
                "since they would ignore the selection or shrinkage."
            )
        return tuple(notes)

    @property
    def _effect_heading(self) -> str:
        """A heading for ``estimate`` that differs from that of the ``coefficient`` column."""
        return "effect" if self.effect_name == "coefficient" else self.effect_name

    def _describe_population(self) -> Iterator[str]:
        population = self.equation.population
        if population is None or population.n is None or population.flow is None:
            return
        events = "" if population.events is None else f" and {population.events:,} events"
        if np.isfinite(self.events_per_parameter):
            events += f" ({self.events_per_parameter:.1f} events per parameter)"
        yield f"{population.n:,} patients{events}. {population.flow.describe()}"
        if population.weighting.columns:
            yield population.weighting.describe()
        if shortfall := describe_sample_shortfall(self.equation):
            yield shortfall

    def _build_display_table(self) -> pd.DataFrame:
        order = ["coefficient", "se", *INTERVAL_COLUMNS, "p_value", "at"]
        table = self.table.reindex(columns=order).dropna(axis=1, how="all")
        return table.rename(columns={"estimate": self._effect_heading})

    def _build_extra_tables(self) -> dict[str, pd.DataFrame]:
        contrasts = self.contrasts.rename(columns={"estimate": self._effect_heading})
        tables = {"Contrasts": contrasts, "Wald tests": self.tests}
        return {heading: table for heading, table in tables.items() if len(table)}


def build_summary(equation: Equation, level: float) -> Summary:
    """Return the summary. A model without a covariance has no intervals or tests."""
    level = check_proportion("level", level)
    if equation.outcome.family.is_stacked:
        return _join_summaries(equation, level)
    return _summarise_block(equation, level)


def _join_summaries(equation: Equation, level: float) -> Summary:
    """Return the tables of all linear predictors, under an index level that names them."""
    blocks = {label: _summarise_block(block, level) for label, block in equation.blocks.items()}
    table, tests, contrasts = (
        pd.concat(
            {label: getattr(block, name) for label, block in blocks.items()},
            names=equation.params.index.names[:1],
        )
        for name in ("table", "tests", "contrasts")
    )
    return Summary(equation, table, tests, contrasts, level)


def _summarise_block(equation: Equation, level: float) -> Summary:
    ratios, identity = build_ratio_contrasts(equation.design), np.eye(len(equation.coef))
    has_effect = ~np.isnan(ratios.matrix[0])
    effects = estimate_combinations(equation, np.where(has_effect, ratios.matrix, identity), level)
    effects.loc[~has_effect, INTERVAL_COLUMNS] = np.nan
    table = _to_effect_scale(equation, effects).assign(
        coefficient=equation.coef,
        se=estimate_combinations(equation, identity, level)["se"],
        p_value=effects["p_value"],
    )
    table = _add_conditions(table, ratios.conditions).set_axis(pd.Index(equation.design.names))
    contrasts = _compare_values(equation, level)
    tests = compute_wald_tests(equation)
    return Summary(equation, table[equation.reported_slice], tests, contrasts, level)


def _add_conditions(table: pd.DataFrame, conditions: list[str]) -> pd.DataFrame:
    return table.assign(at=conditions) if any(conditions) else table


def _to_effect_scale(equation: Equation, table: pd.DataFrame) -> pd.DataFrame:
    """Return the interval columns, exponentiated if the link makes that a ratio."""
    interval = table[INTERVAL_COLUMNS]
    return (
        np.exp(np.minimum(interval, 700)) if equation.outcome.family.is_multiplicative else interval
    )


def _compare_values(equation: Equation, level: float) -> pd.DataFrame:
    """Return the contrasts of the predictors that are transformed, or read by several factors."""
    design, contrasts, conditions = equation.design, dict[str, FloatArray](), []
    numbers = [f for term in design.terms for f in term.factors if f.label not in design.levels]
    transformed = {f for f in numbers if f.label in design.bases or f.node.op != "column"}
    names = {name for f in transformed | find_dependent_factors(design) for name in f.node.columns}
    for variable in (v for v in design.variables if v.name in names):
        reference, *others = values = _select_values(variable)
        # A term of several columns, such as log(a - b), may be undefined at typical values.
        with suppress(DataError):
            x, _ = design.build_matrix(build_varied_inputs(design, variable.name, values))
            for index, value in enumerate(others, 1):
                pair = f"{format_value(value, 4)} against {format_value(reference, 4)}"
                contrasts[f"{variable.name}: {pair}"] = x[:, index] - x[:, 0]
                conditions.append(_describe_held_values(design, variable))
    matrix = np.reshape(list(contrasts.values()), (len(contrasts), len(equation.coef))).T
    table = _to_effect_scale(equation, estimate_combinations(equation, matrix, level))
    return _add_conditions(table, conditions).set_axis(list(contrasts))


def _select_values(variable: Variable) -> Sequence[object]:
    """Return the reference value, then those compared with it. A published model has no medians."""
    if not variable.quartiles:
        return variable.levels if variable.proportions else [variable.typical]
    low, _, high = variable.quartiles
    if variable.is_integer and (variable.low, variable.high) == (0, 1):
        return (0, 1)
    return (low, high) if low < high else (low,)


def _describe_held_values(design: Design, variable: Variable) -> str:
    """Return the typical values of the predictors that share a term with ``variable``."""
    names = {n for term in design.terms if variable.name in term.columns for n in term.columns}
    others = (v for v in design.variables if v.name in names and v is not variable)
    return ", ".join(f"{v.name} = {format_value(v.typical)}" for v in others)


def _list_reference_levels(design: Design) -> list[str]:
    pairs = (pair for term in design.terms for block in term.blocks for pair in block)
    factors = dict.fromkeys(
        factor
        for factor, coding in pairs
        if is_treatment_coded(factor) and coding is not None and coding.shape[1] < len(coding)
    )
    return [f"{f.label} = {f.get_reference_level(design.levels[f.label])}" for f in factors]
