"""The ``censoring_model`` option: what the hazard of censoring may depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.families.outcome import Outcome
from clinpred.formula.design import Design, Inputs
from clinpred.formula.parser import Formula, parse_formula
from clinpred.formula.variable import Variable
from clinpred.frames import columns
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray, compute_quantiles
from clinpred.numerics.censoring import CENSORED, Followup
from clinpred.numerics.cox_censoring import (
    CensoringFit,
    CoxFollowup,
    UnmodifiedCoxFollowup,
    fit_censoring_model,
)
from clinpred.numerics.links import CLOGLOG
from clinpred.options import reject_options

MAX_CENSORING_COLUMNS = 200
MIN_SUBGROUP_CENSORED = 25
"""With fewer censored patients for each column, a subgroup takes the hazard ratios of all rows."""


@dataclass(frozen=True, eq=False)
class CensoringModel:
    """Kaplan-Meier censoring weights, or a Cox model on the (column, row) ``covariates``.

    Without ``covariates``, the Cox model is on the prediction. A subgroup has the
    ``inherited_log_hazard_ratio`` of the sample from which it was selected.
    """

    method: Literal["cox", "kaplan_meier"] = "cox"
    formula: Formula | None = None
    covariates: FloatArray | None = None
    inherited_log_hazard_ratio: FloatArray | None = None

    @classmethod
    def from_option(cls, option: object, outcome: Outcome) -> CensoringModel:
        """Validate the ``censoring_model`` argument of a public function."""
        if not outcome.is_timed:
            reject_options("without Surv(time, status)", censoring_model=option)
        if option is None or (isinstance(option, str) and option in ("cox", "kaplan_meier")):
            return cls("kaplan_meier" if option == "kaplan_meier" else "cox")
        if not isinstance(option, str) or "~" not in option:
            raise ClinpredError(
                t"{Option('censoring_model', option)} must be 'cox', 'kaplan_meier' or a formula "
                t"such as '~ age + centre'."
            )
        formula = _check_formula(option, outcome)
        return cls("cox", formula) if formula.terms else cls("kaplan_meier")

    @property
    def is_unmodified(self) -> bool:
        """Whether the formula has the outcome on its left, which selects Score's estimator."""
        return self.formula is not None and self.formula.response is not None

    def find_missing(self, frame: pd.DataFrame) -> dict[str, BoolArray]:
        """Return the mask of missing values of each column of the formula."""
        names = self.formula.columns if self.formula else ()
        return {name: columns.is_missing(columns.read_column(frame, name)) for name in names}

    def read_covariates(
        self, frame: pd.DataFrame, rows: IntArray, weights: FloatArray
    ) -> CensoringModel:
        """Return the model with the formula's design matrix for ``rows`` of ``frame``."""
        if self.formula is None:
            return self
        for name, is_missing in self.find_missing(frame).items():
            if count := np.count_nonzero(is_missing[np.unique(rows)]):
                raise DataError(
                    t"Column {name!r} of {Option('censoring_model')} is missing in {count:,} of "
                    t"the rows used. Fill or remove those rows, or leave the column out."
                )
        return replace(self, covariates=_build_design_matrix(self.formula, frame, rows, weights))

    def share_between(self, risks: Sequence[FloatArray], weights: FloatArray) -> CensoringModel:
        """Return one model for several predictions: by default, a Cox model on all of them."""
        if self.method != "cox" or self.formula is not None or len(risks) == 1:
            return self
        return replace(self, covariates=np.array([_transform_risk(r, weights) for r in risks]))

    def select_rows(self, rows: Array, followup: Followup | None) -> CensoringModel:
        """Return the model of ``rows``. ``followup`` is that of all rows, for a subgroup."""
        fit = followup.fit if isinstance(followup, CoxFollowup) else None
        return replace(
            self,
            covariates=None if self.covariates is None else self.covariates[:, rows],
            inherited_log_hazard_ratio=None if fit is None else fit.log_hazard_ratio[rows],
        )

    def build_followup(
        self,
        time: FloatArray,
        status: FloatArray,
        horizon: float,
        risk: FloatArray,
        weights: FloatArray,
    ) -> Followup:
        """Return the follow-up with this model fitted, or Kaplan-Meier's if that is the same."""
        followup = Followup(time, status, horizon)
        if self.method == "kaplan_meier" or not followup.is_censored_early.any():
            return followup
        if self.is_unmodified:
            is_censored = status == CENSORED
        else:  # at a tied time, events come before censorings
            is_censored = followup.is_censored_early
            time = followup.time_index + is_censored / 2
        # Rounding keeps sums of the fractional weights of stacked copies on one side of a limit.
        count, fit = round(float(weights @ is_censored), 6), None
        column_count = 1 if self.covariates is None else len(self.covariates)
        inherited = self.inherited_log_hazard_ratio
        if inherited is not None and count < MIN_SUBGROUP_CENSORED * column_count:
            fit = CensoringFit.from_known(inherited)
        else:
            x = _transform_risk(risk, weights)[None] if self.covariates is None else self.covariates
            fit = fit_censoring_model(time, is_censored, x, weights, count)
        if fit is None:
            return followup
        return (UnmodifiedCoxFollowup if self.is_unmodified else CoxFollowup)(
            followup, fit, weights
        )

    def describe(self, followup: Followup) -> str:
        """Return a sentence that names the method."""
        if self.method == "kaplan_meier":
            return "Censoring weights are Kaplan-Meier's: censoring is assumed unrelated to risk."
        terms = "the prediction" if self.covariates is None else "all the predictions"
        if self.formula is not None:
            terms = self.formula.text.partition("~")[2].strip()
        details = ", fitted to all follow-up" if self.is_unmodified else ""
        if isinstance(followup, CoxFollowup) and followup.fit.is_penalised:
            details += ", with a ridge penalty because the data on censoring are sparse"
        return f"Censoring weights are from a Cox model on {terms}{details}."


def _check_formula(text: str, outcome: Outcome) -> Formula:
    formula = parse_formula(text)
    option = Option("censoring_model", text)
    if formula.response is not None and formula.outcome_text != outcome.text:
        raise ClinpredError(t"{option} must have {outcome.text} or nothing to the left of '~'.")
    if names := sorted(set(formula.columns) & set(outcome.columns)):
        raise ClinpredError(t"{option} uses {names[0]!r}, which is the outcome. Remove it.")
    if formula.offsets:
        raise ClinpredError(t"{option} has an offset. Give its column as an ordinary term.")
    return formula


def _build_design_matrix(
    formula: Formula, frame: pd.DataFrame, rows: IntArray, weights: FloatArray
) -> FloatArray:
    categories = {factor.node.value for factor in formula.factors if factor.kind == "category"}
    variables, values = [], {}
    for name in formula.columns:
        column = columns.read_column(frame, name)[rows]
        if not isinstance(column, columns.CategoricalArray):
            column = columns.check_magnitude(column, name, frame.index[rows])
            column = columns.to_categorical(column) if name in categories else column
        is_boolean = columns.is_boolean(frame[name])
        variables.append(
            Variable.from_values(
                name, column, weights, boolean=is_boolean, category=name in categories
            )
        )
        values[name] = variables[-1].match_levels(column)
    inputs = Inputs(values, frame.index[rows])
    design = Design.from_formula(formula, tuple(variables), inputs, weights)
    if (count := len(design.names) - design.has_intercept) > MAX_CENSORING_COLUMNS:
        raise ClinpredError(
            t"{Option('censoring_model', formula.text)} makes {count:,} columns, and the limit is "
            t"{MAX_CENSORING_COLUMNS}. Merge levels or drop terms."
        )
    return design.build_matrix(inputs)[0][int(design.has_intercept) :]


def _transform_risk(risk: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the log cumulative hazard of ``risk``, limited so that no outlier decides the fit.

    Risks of 0 and 1 take the nearest other value, unless that leaves one value. The limits are as
    far beyond the central 90% as that range is wide: 4.9 SDs for a normal distribution.
    """
    values, is_interior = CLOGLOG.forward(risk), (risk > 0) & (risk < 1)
    if not is_interior.all() and len(interior := values[is_interior]) and np.ptp(interior):
        values = values.clip(interior.min(), interior.max())
    low, high = compute_quantiles(values, weights, np.array([0.05, 0.95]))
    return values.clip(2 * low - high, 2 * high - low) if high > low else values
