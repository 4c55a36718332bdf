"""Public functions for decision curves and model comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.families.outcome import Outcome
from clinpred.fitting.equation import Equation
from clinpred.frames.columns import Data, as_frame
from clinpred.frames.rows import Weighting, WeightType
from clinpred.messages import Option
from clinpred.metrics.paired import check_names
from clinpred.metrics.predictions import Predictions, RiskColumn, build_predictions
from clinpred.metrics.utility.decision_curve import DecisionCurve, build_decision_curve
from clinpred.model import ClinicalModel, get_fitted_model
from clinpred.options import reject_options
from clinpred.validation.comparison.cohorts import CohortScores, compute_cohort_scores
from clinpred.validation.comparison.models import Comparison, compare_predictions
from clinpred.validation.comparison.nested_test import ChiSquared, run_nested_test

type Source = ClinicalModel | str
type Sources = Mapping[str, Source] | Sequence[str]


def decision_curve(
    data: Data,
    *,
    outcome: str | None = None,
    risk: Source | Sources,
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
    thresholds: object = None,
    harm: float | Mapping[str, float] | None = None,
    prevalence: float | None = None,
    allow_extrapolation: bool = False,
) -> DecisionCurve:
    """Estimate the net benefit of models or tests, of treating all and of treating none.

    At threshold t, net benefit per patient is ``TP/n - FP/n * t/(1 - t) - harm``.

    Parameters
    ----------
    data : DataFrame
        One row per patient.
    outcome : str, optional
        As in :func:`clinpred.validate`. It is required unless ``risk`` includes a model.
    risk : str, ClinicalModel, sequence of str or mapping
        A column of risks or of yes/no test results, a model, a list of columns, or
        ``{name: column or model}``. A single one is the strategy ``model``.
    horizon : float, optional
        For a time to event, the one time by which the risks apply.
    censoring_model : str, optional
        As in :func:`clinpred.validate`. All models share it; the default uses all the predictions.
    weights, weight_type, cluster, survey_strata, small_sample : optional
        As in :func:`clinpred.validate`.
    event, censored, level : optional
        As in :func:`clinpred.validate`.
    thresholds : sequence of float, optional
        Risks at or above which a patient is treated. By default 1%, 2% ... 99%.
    harm : float or mapping, optional
        The cost of using a model or test, in true positives per patient; or one for each name.
    prevalence : float, optional
        The prevalence in the population, for case-control data.
    allow_extrapolation : bool
        Accept predictors that appear to have another coding or unit than in development.

    Returns
    -------
    DecisionCurve

    References
    ----------
    Vickers AJ, Elkin EB (2006). Decision curve analysis: a novel method for evaluating prediction
    models. Medical Decision Making 26, 565-574.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> data["old"] = 0.06 * data["stage"]
    >>> data["new"] = data["old"] * data["histol"] ** 1.5
    >>> curve = cp.decision_curve(data, outcome="rel", risk=["old", "new"], thresholds=[0.2])
    >>> curve.difference("new", against="old").round(3)
      strategy  threshold  estimate  lower  upper
    0      new        0.2     0.021  0.015  0.026
    """
    sources = _check_sources({"model": risk} if isinstance(risk, ClinicalModel | str) else risk, 1)
    frame = as_frame(data)
    weighting = Weighting.from_options(weights, weight_type, cluster, survey_strata, small_sample)
    declared = _resolve_outcome(sources, frame, outcome, None, event, censored)
    named = _predict_sources(
        sources, frame, declared, horizon, weighting, censoring_model, allow_extrapolation
    )
    return build_decision_curve(
        named, thresholds=thresholds, harm=harm, prevalence=prevalence, level=level
    )


def compare(
    models: Sources,
    data: Data = None,
    *,
    outcome: str | None = None,
    horizon: float | None = None,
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
    thresholds: object = None,
    allow_extrapolation: bool = False,
) -> Comparison:
    """Compare each model or column with the first, on the rows that all of them can predict.

    Parameters
    ----------
    models : mapping or sequence of str
        ``{name: model or column}``, or a list of columns.
    data : DataFrame, optional
        By default the models' development data, with their weights. There, nested models get a
        likelihood-ratio test, and their other p-values are withheld.
    outcome : str, optional
        As in :func:`clinpred.validate`. It is required unless ``models`` includes a model.
    horizon : float, optional
        For a time to event, the one time by which the risks apply.
    censoring_model : str, optional
        As in :func:`clinpred.validate`. All models share it; the default uses all the predictions.
    weights, weight_type, cluster, survey_strata, small_sample : optional
        As in :func:`clinpred.validate`.
    event, censored, family, level : optional
        As in :func:`clinpred.validate`.
    thresholds : sequence of float, optional
        Risks at which to add the difference in net benefit.
    allow_extrapolation : bool
        Accept predictors that appear to have another coding or unit than in development.

    Returns
    -------
    Comparison

    References
    ----------
    DeLong ER, DeLong DM, Clarke-Pearson DL (1988). Comparing the areas under two or more
    correlated receiver operating characteristic curves. Biometrics 44, 837-845.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> data["old"] = 0.06 * data["stage"]
    >>> data["new"] = data["old"] * data["histol"] ** 1.5
    >>> cp.compare(["old", "new"], data, outcome="rel").to_frame().iloc[:, :4].round(3)
            model  estimate  lower  upper
    measure
    auc       new      0.06  0.047  0.074
    brier     new     -0.01 -0.013 -0.007
    """
    sources = _check_sources(models, 2)
    weighting = Weighting.from_options(weights, weight_type, cluster, survey_strata, small_sample)
    if data is None:
        reject_options("to the development data, which carry their own weights", weights=weights)
        declared_design = weighting
        data, weighting = _get_development_data(sources)
        if declared_design.has_units:
            weighting = replace(declared_design, column=weighting.column, kind=weighting.kind)
    frame = as_frame(data)
    declared = _resolve_outcome(sources, frame, outcome, family, event, censored)
    named = _predict_sources(
        sources, frame, declared, horizon, weighting, censoring_model, allow_extrapolation
    )
    tests = _run_nested_tests(sources, frame, named)
    return compare_predictions(named, tests=tests, thresholds=thresholds, level=level)


def _run_nested_tests(
    sources: Mapping[str, Source], frame: pd.DataFrame, named: Mapping[str, Predictions]
) -> dict[str, ChiSquared]:
    """Return the test of each model that is nested with the first, where both were fitted here."""
    base, *others = sources
    fitted = {n: e for n, e in _get_equations(sources).items() if named[n].origin == "apparent"}
    return {
        name: test
        for name in others
        if base in fitted and name in fitted
        if (test := run_nested_test(fitted[base], fitted[name], frame, named[base]))
    }


def brier_by_cohort(
    models: Sources,
    cohorts: Mapping[str, Data],
    *,
    outcome: str | None = None,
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
    allow_extrapolation: bool = False,
) -> CohortScores:
    """Estimate the Brier score, ``mean((y - risk)**2)``, of each model in each cohort.

    Parameters
    ----------
    models : mapping or sequence of str
        ``{name: model or column}``, or a list of columns.
    cohorts : mapping
        ``{name: data}``.
    weights, weight_type, cluster, survey_strata, small_sample : optional
        As in :func:`clinpred.validate`.
    outcome, horizon, event, censored, censoring_model, level, allow_extrapolation : optional
        As in :func:`clinpred.compare`.

    Returns
    -------
    CohortScores
        The scores, each beside the null score of its cohort.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> data["old"] = 0.06 * data["stage"]
    >>> data["new"] = data["old"] * data["histol"] ** 1.5
    >>> cohorts = {"third": data.query("study == 3"), "fourth": data.query("study == 4")}
    >>> cp.brier_by_cohort(["new"], cohorts, outcome="rel").to_frame()["estimate"].round(3)
    cohort  model
    third   new      0.112
    fourth  new      0.106
    Name: estimate, dtype: float64
    """
    if not isinstance(cohorts, Mapping) or not cohorts:
        raise ClinpredError("Give the cohorts as a dict, as in {'2024': data, '2025': newer}.")
    sources = _check_sources(models, 1)
    weighting = Weighting.from_options(weights, weight_type, cluster, survey_strata, small_sample)
    predictions = {}
    for name, data in cohorts.items():
        frame = as_frame(data)
        declared = _resolve_outcome(sources, frame, outcome, None, event, censored)
        predictions[name] = _predict_sources(
            sources, frame, declared, horizon, weighting, censoring_model, allow_extrapolation
        )
    return compute_cohort_scores(predictions, level)


def _check_sources(argument: object, min_count: int) -> dict[str, Source]:
    if not isinstance(argument, Mapping | list | tuple):
        remedy = "Add any values to the data first, as in data.assign(name=values)."
        if isinstance(argument, pd.DataFrame):
            remedy = "The models come first, as in compare(['old', 'new'], data)."
        raise ClinpredError(
            f"Give a list of columns or {{name: model or column}}, not {type(argument).__name__}. "
            + remedy
        )
    check_names(argument, min_count)
    sources = dict(argument) if isinstance(argument, Mapping) else {name: name for name in argument}
    for name, source in sources.items():
        if not isinstance(source, ClinicalModel | str):
            raise ClinpredError(
                f"{name!r} must be a ClinicalModel or the name of a column, not "
                f"{type(source).__name__}. Add another model's risks to the data as a column."
            )
    return sources


def _get_equations(sources: Mapping[str, Source]) -> dict[str, Equation]:
    return {name: s.equation for name, s in sources.items() if isinstance(s, ClinicalModel)}


def _resolve_outcome(
    sources: Mapping[str, Source],
    frame: pd.DataFrame,
    outcome: str | None,
    family: object,
    event: object,
    censored: object,
) -> Outcome:
    """Return the outcome that the models share, or else the one that is named."""
    outcomes = {name: equation.outcome for name, equation in _get_equations(sources).items()}
    if not outcomes:
        if outcome is None:
            raise ClinpredError(
                t"Columns of risks need {Option('outcome')}, the name of the outcome's column."
            )
        return Outcome.from_text(frame, outcome, family, event, censored)
    (base, first), *others = outcomes.items()
    if outcome is not None and Outcome.from_text(frame, outcome, None, None).text != first.text:
        raise ClinpredError(
            t"{Option('outcome', outcome)}, but {base!r} predicts {first.text}. To judge it "
            t"against another outcome, such as one with competing events, add its predictions to "
            t"the data and name that column. Otherwise leave {Option('outcome')} out."
        )
    reject_options(
        "where a model states the outcome", family=family, event=event, censored=censored
    )
    for name, other in others:
        if not other.is_equivalent_to(first):
            raise ClinpredError(
                f"{base!r} predicts {first.target.value} {first.describe()}, but {name!r} predicts "
                f"{other.target.value} {other.describe()}. To judge both against one outcome, add "
                "their predictions to the data and compare the columns."
            )
    return first


def _predict_sources(
    sources: Mapping[str, Source],
    frame: pd.DataFrame,
    outcome: Outcome,
    horizon: float | None,
    weighting: Weighting,
    censoring_model: str | None,
    allow_extrapolation: bool,
) -> dict[str, Predictions]:
    for source in sources.values():
        if isinstance(source, ClinicalModel):
            get_fitted_model(source).check_ranges(frame, allow_extrapolation)
    predictors = [
        RiskColumn(s, outcome) if isinstance(s, str) else get_fitted_model(s).get_predictor(frame)
        for s in sources.values()
    ]
    predictions = build_predictions(
        frame, outcome, predictors, horizon=horizon,
        weighting=_inherit_design(sources, frame, weighting), censoring_model=censoring_model,
    )  # fmt: skip
    return dict(zip(sources, predictions, strict=True))


def _inherit_design(
    sources: Mapping[str, Source], frame: pd.DataFrame, weighting: Weighting
) -> Weighting:
    """Return the design of the models whose clusters or strata ``frame`` has, or ``weighting``."""
    if weighting.has_units:
        return weighting
    models = (get_fitted_model(s) for s in sources.values() if isinstance(s, ClinicalModel))
    designs = (model.resolve_data(frame, **weighting.to_options())[1] for model in models)
    inherited = {design for design in designs if design.has_units}
    if len(inherited) > 1:
        raise ClinpredError(
            t"The models differ in their weights, clusters or survey strata. Pass "
            t"{Option('cluster')} or {Option('survey_strata')}, with any weights, to state the "
            t"design of these data."
        )
    return inherited.pop() if inherited else weighting


def _get_development_data(sources: Mapping[str, Source]) -> tuple[pd.DataFrame, Weighting]:
    """Return the data and weights that all the models were fitted with."""
    models = {name: s for name, s in sources.items() if isinstance(s, ClinicalModel)}
    _get_equations(sources)  # rejects a model that is not fitted
    developments = [m.development for m in models.values() if m.development is not None]
    if not developments:
        raise ClinpredError("None of these carries development data. Pass the data to compare on.")
    frame, *others = (fit.frame for fit in developments if fit.frame is not None)
    for other in others:
        if other.index.equals(frame.index):
            frame = pd.concat([frame, other.loc[:, ~other.columns.isin(frame.columns)]], axis=1)
    for name, model in models.items():
        development = model.development
        if development is not None and not (
            get_fitted_model(model).match_development(frame)
            and development.weighting == developments[0].weighting
        ):
            raise DataError(
                f"{name!r} was fitted to other data or weights than the models before it. Pass "
                "the data to compare on."
            )
    return frame, developments[0].weighting
