"""The validation of a column of risks from any model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from clinpred.errors import ClinpredError
from clinpred.families.outcome import Outcome
from clinpred.families.target import Target
from clinpred.formula.parser import quote_name
from clinpred.frames.columns import Data, as_frame, copy_frame
from clinpred.frames.rows import Weighting, WeightType
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions, RiskColumn, build_predictions
from clinpred.model import ClinicalModel
from clinpred.numerics.links import BOUNDARY_OFFSET
from clinpred.options import SEED
from clinpred.reporting.validation_writer import write_report
from clinpred.result import Measures
from clinpred.suppression.rules import RuleName
from clinpred.validation.builder import ValidationResult, build_validation
from clinpred.validation.external.assessment import Smoother, assess_auc
from clinpred.validation.external.validation import Validation, ValidationSource
from clinpred.validation.groups.suppressed_validation import SuppressedValidation
from clinpred.validation.horizons import Horizon, map_horizons

_CALIBRATION_MODELS = {
    Target.BINARY: ("binomial", "qlogis({})"),
    Target.CENSORED: (None, "log(-log(1 - {}))"),
    Target.COUNT: ("poisson", "log({})"),
    Target.CONTINUOUS: ("gaussian", "{}"),
}
"""By target, the ``family`` argument and the term that maps a prediction to the link scale."""


def validate(
    data: Data,
    *,
    outcome: str,
    risk: str | Sequence[str],
    by: str | None = None,
    horizon: Horizon = None,
    event: object = None,
    censored: object = None,
    censoring_model: str | None = None,
    family: str | None = None,
    weights: str | None = None,
    weight_type: WeightType | None = None,
    cluster: str | None = None,
    survey_strata: str | None = None,
    small_sample: bool = True,
    level: float = 0.95,
    smoother: Smoother = "spline",
    knots: int | None = None,
    n_boot: int | None = None,
    suppress: RuleName | None = None,
    seed: int = SEED,
) -> ValidationResult:
    """Estimate the discrimination, calibration and accuracy of a column of predictions.

    Parameters
    ----------
    data : DataFrame
        One row per patient. Rows with a missing value are excluded, with a warning.
    outcome : str
        A column, an expression such as ``"stage >= 3"``, or ``"Surv(time, status)"``.
    risk : str or sequence of str
        The column of predictions. With several horizons, one column per horizon, in their order.
    by : str, optional
        A column of subgroups or centres, each of which is validated.
    horizon : float or sequence of float, optional
        For a time to event, the time by which ``risk`` applies.
    event, censored : scalar, optional
        The values that mean the event and censoring, if not 1 and 0. With a time to event and
        ``event`` specified, any other value is a competing event.
    censoring_model : str, optional
        For a time to event, the source of the censoring weights: ``"cox"`` (the default), a Cox
        model on the prediction; a formula such as ``"~ age + centre"``, a Cox model on those terms;
        or ``"kaplan_meier"``, which assumes that censoring is unrelated to risk.
    family : str, optional
        ``"poisson"`` if ``risk`` holds expected counts, or ``"gaussian"`` if it holds means.
    weights : str, optional
        A column of weights.
    weight_type : {"frequency", "sampling"}, optional
        Whether a weight counts identical patients or is an inverse probability of selection.
    cluster : str, optional
        A column that identifies correlated rows, such as the admissions of one patient.
    survey_strata : str, optional
        A column of the strata within which rows or clusters were sampled.
    small_sample : bool
        Correct the variance for few or unequal clusters. False gives that of R's survey package.
    level : float
        The confidence level.
    smoother : {"spline", "lowess"}
        The estimator of the calibration curve, from which ICI, E50, E90 and Emax are computed.
    knots : int, optional
        The number of knots of the spline, from 3 to 7. By default 4, or 3 for a time to event
        or under 100 events.
    n_boot : int, optional
        The number of bootstrap samples for the intervals. By default they are analytic.
    suppress : {"cms", "nhs"} or int, optional
        With ``by``, the disclosure rule, or the largest count to hide in groups. It takes one
        horizon, since differences between horizons would disclose small counts.
    seed : int
        The seed of the bootstrap.

    Returns
    -------
    Validation
        A ``GroupedValidation`` with ``by``, a ``SuppressedValidation`` with ``suppress``, and a
        ``ByHorizon`` of validations with a sequence of horizons.

    References
    ----------
    Van Calster B, Nieboer D, Vergouwe Y, et al. (2016). A calibration hierarchy for risk models
    was defined: from utopia to empirical data. Journal of Clinical Epidemiology 74, 167-176.

    Austin PC, Steyerberg EW (2019). The Integrated Calibration Index (ICI) and related metrics
    for quantifying the calibration of logistic regression models. Statistics in Medicine 38,
    4051-4065.

    Gerds TA, Schumacher M (2006). Consistent estimation of the expected Brier score in general
    survival models with right-censored event times. Biometrical Journal 48, 1029-1040.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> data["old"] = 0.06 * data["stage"]
    >>> data["new"] = data["old"] * data["histol"] ** 1.5
    >>> result = cp.validate(data, outcome="rel", risk="new")
    >>> result.to_frame().loc[["auc", "oe_ratio", "calibration_slope"]].round(2)
                       estimate  lower  upper
    measure
    auc                    0.69   0.67   0.72
    oe_ratio               0.92   0.86   0.99
    calibration_slope      0.97   0.86   1.07
    """
    frame = copy_frame(as_frame(data))
    weighting = Weighting.from_options(weights, weight_type, cluster, survey_strata, small_sample)
    declared = Outcome.from_text(frame, outcome, family, event, censored)
    columns = _iterate_risk_columns(risk, horizon)

    def validate_at(horizon: float | None) -> Validation | SuppressedValidation:
        column = next(columns)
        copies = build_predictions(
            frame, declared, [RiskColumn(column, declared)], horizon=horizon, weighting=weighting,
            groups=[] if by is None else [by], censoring_model=censoring_model,
        )  # fmt: skip
        recalibrate = partial(_recalibrate_column, frame, copies[0], column)
        return build_validation(
            copies, ValidationSource(frame, recalibrate, write_report, seed), by=by, level=level,
            smoother=smoother, knots=knots, n_boot=n_boot, suppress=suppress,
        )  # fmt: skip

    return map_horizons(validate_at, horizon, suppress=suppress)


def auc(
    data: Data,
    *,
    outcome: str,
    risk: str,
    horizon: float | None = None,
    event: object = None,
    censored: object = None,
    censoring_model: str | None = None,
    weights: str | None = None,
    weight_type: WeightType | None = None,
    cluster: str | None = None,
    survey_strata: str | None = None,
    small_sample: bool = True,
    level: float = 0.95,
) -> Measures:
    """Estimate the AUC that ``validate`` reports, without the cost of the other metrics.

    The AUC is the probability that a patient with the event has a higher risk than one without,
    with ties counted as one half. Its interval uses DeLong's variance on the logit scale.

    Parameters
    ----------
    data, outcome, risk, event, censored, censoring_model, level
        As in :func:`clinpred.validate`.
    weights, weight_type, cluster, survey_strata, small_sample
        As in :func:`clinpred.validate`.
    horizon : float, optional
        For a time to event, the one time of the cumulative/dynamic AUC.

    Returns
    -------
    Measures
        One row, ``auc``.

    References
    ----------
    DeLong ER, DeLong DM, Clarke-Pearson DL (1988). Comparing the areas under two or more
    correlated receiver operating characteristic curves. Biometrics 44, 837-845.

    Examples
    --------
    >>> data = pd.DataFrame({"y": [0, 0, 1, 1], "risk": [0.1, 0.4, 0.35, 0.8]})
    >>> cp.auc(data, outcome="y", risk="risk").to_frame()["estimate"].item()
    0.75
    """
    frame = as_frame(data)
    weighting = Weighting.from_options(weights, weight_type, cluster, survey_strata, small_sample)
    declared = Outcome.from_text(frame, outcome, None, event, censored)
    (predictions,) = build_predictions(
        frame, declared, [RiskColumn(risk, declared)], horizon=horizon, weighting=weighting,
        censoring_model=censoring_model,
    )  # fmt: skip
    return assess_auc(predictions, level)


def _iterate_risk_columns(risk: Any, horizon: Any) -> Iterator[str]:
    """Return an iterator over the column of each horizon."""
    if not is_list_like(horizon):
        return iter([risk])
    if not isinstance(risk, list | tuple | pd.Index) or len(risk) != len(horizon):
        raise ClinpredError(
            t"{Option('risk', risk)} must list one column for each time in "
            t"{Option('horizon', horizon)}, since a risk applies to one horizon."
        )
    return iter(risk)


def _recalibrate_column(
    frame: pd.DataFrame,
    predictions: Predictions,
    risk: str,
    *,
    method: Any,
    prevalence: float | None,
    horizon: float | None,
) -> ClinicalModel:
    """Return the column ``risk`` as a published model with a slope of 1, updated on ``frame``.

    The risks apply to one horizon, so follow-up after it is not used for their slope.
    """
    outcome, weighting = predictions.outcome, predictions.weighting
    if outcome.has_competing_events:
        raise ClinpredError(
            "Risks with competing events cannot be recalibrated by a Cox model. The calibration "
            "intercept and slope of this validation quantify their miscalibration."
        )
    column = quote_name(risk)
    if outcome.is_risk and ((predictions.risk == 0) | (predictions.risk == 1)).any():
        column = f"pmin(pmax({column}, {BOUNDARY_OFFSET}), {1 - BOUNDARY_OFFSET})"
    family, template = _CALIBRATION_MODELS[outcome.target]
    term = template.format(column)
    coefficients = {term: 1.0} if outcome.is_timed else {"Intercept": 0.0, term: 1.0}
    model = ClinicalModel.from_coefficients(
        f"{outcome.text} ~ {term}",
        coefficients,
        covariance=np.zeros((len(coefficients),) * 2),
        family=family,
        event=outcome.event,
        centre=0 if outcome.is_timed else None,
        baseline_survival={predictions.horizon: np.exp(-1)} if predictions.horizon else None,
    )
    return model.recalibrate(
        frame,
        method=method,
        prevalence=prevalence,
        horizon=predictions.horizon if horizon is None and method == "slope" else horizon,
        **weighting.to_options(),
    )
