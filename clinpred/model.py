"""``ClinicalModel``: signatures and documentation, with each method delegating to its package."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from statsmodels.genmod.generalized_linear_model import GLMResultsWrapper

from clinpred.errors import ClinpredError
from clinpred.export import model_file
from clinpred.families.registry import FamilyArgument, LinkArgument
from clinpred.fitting.by_group.equation import GroupedEquation
from clinpred.fitting.by_group.model import GroupedModel, wrap_equation
from clinpred.fitting.by_group.summary import summarise_groups
from clinpred.fitting.by_group.training import check_fit_by
from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.imputation.options import ImputationMethod, ImputationOptions
from clinpred.fitting.imputation.result import Imputation
from clinpred.fitting.inspection import coefficients, likelihood, residuals
from clinpred.fitting.inspection.effects import Effects, compute_effects
from clinpred.fitting.inspection.risk_curves import (
    RiskCurves,
    compute_risk_curves,
    predict_intervals,
)
from clinpred.fitting.inspection.statsmodels_glm import fit_statsmodels_glm
from clinpred.fitting.inspection.summary import Summary, build_summary
from clinpred.fitting.model_frame import ModelSpec
from clinpred.fitting.options import FitMethod, FitOptions, Shrinkage
from clinpred.fitting.published.builder import build_published_model
from clinpred.fitting.rare_groups import record_rare_groups
from clinpred.fitting.recalibration.update import RecalibrationMethod
from clinpred.fitting.statsmodels_import import import_statsmodels_fit
from clinpred.frames.columns import Data
from clinpred.frames.rows import Weighting, WeightType
from clinpred.messages import Option
from clinpred.metrics.calibration import calibration_tests
from clinpred.metrics.utility.decision_curve import DecisionCurve, build_decision_curve
from clinpred.options import SEED, check_proportion, reject_options
from clinpred.providers.inputs.provider_index import GroupColumns
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.providers.review.labels import NameColumns
from clinpred.providers.review.layout import LayoutOptions
from clinpred.providers.review.options import IntervalMethod, Preset, ReviewOptions
from clinpred.providers.review.patients import review_model
from clinpred.providers.review.result import OEReview
from clinpred.reporting.validation_writer import write_report
from clinpred.result import Measures
from clinpred.suppression.rules import RuleName
from clinpred.tables.output_files import PathLike
from clinpred.tables.periods import PeriodUnit, assign_periods
from clinpred.validation.builder import ValidationResult, validate_model
from clinpred.validation.diagnostics.conformal import predict_conformal
from clinpred.validation.diagnostics.proportional_hazards import check_proportional_hazards
from clinpred.validation.diagnostics.simplification import Simplification, simplify_model
from clinpred.validation.diagnostics.uncertainty import (
    Uncertainty,
    UncertaintyMethod,
    estimate_uncertainty,
)
from clinpred.validation.drift import Drift, monitor_drift
from clinpred.validation.external.assessment import Smoother
from clinpred.validation.external.generalisability import Generalisability, assess_generalisability
from clinpred.validation.external.validation import Validation, ValidationSource
from clinpred.validation.horizons import ByHorizon, Horizon
from clinpred.validation.internal.bootstrap import (
    BootstrapValidation,
    run_bootstrap,
)
from clinpred.validation.internal.cross_validation import CrossValidation, cross_validate
from clinpred.validation.internal.learners import Learner, select_learner
from clinpred.validation.internal.optimism import BootstrapInterval, BootstrapMethod
from clinpred.validation.internal.result import InternalValidation
lazy from clinpred.reporting.calculator import write_calculator
lazy from clinpred.reporting.nomogram import Nomogram, build_nomogram
lazy from clinpred.reporting.report import write_model_report, write_review_report
lazy from clinpred.reporting.sentences import explain_predictions


class _ValidationOptions(TypedDict, total=False):
    """The options of ``validate`` on which its return type does not depend."""

    by: str | None
    censoring_model: str | None
    weights: str | None
    weight_type: WeightType | None
    cluster: str | None
    survey_strata: str | None
    small_sample: bool
    level: float
    smoother: Smoother
    knots: int | None
    n_boot: int | None
    impute: bool | int | None
    auxiliary: str | Sequence[str] | None
    imputation_method: ImputationMethod | None
    seed: int
    allow_extrapolation: bool


class ClinicalModel:
    """A clinical prediction model, declared by an R-style formula.

    The model keeps a copy of ``data``, and only ``fit`` changes it. A method that takes new data
    rejects a predictor that appears to have another coding or unit than in development, such as
    1/2 for 0/1 or months for years, unless ``allow_extrapolation=True``.

    Parameters
    ----------
    formula : str
        Such as ``died ~ rcs(age, 4) + sex``. ``Surv(time, status) ~`` declares a Cox model, and
        ``cbind(events, non_events) ~`` grouped binomial data. It is never passed to ``eval``.
    data : table
        The development data: a pandas, polars or Arrow table, or a dict of columns.
    family : str or statsmodels family, optional
        ``"binomial"`` (the default), ``"poisson"``, ``"negative_binomial"``, ``"gaussian"``,
        ``"gamma"``, ``"inverse_gaussian"``, ``"tweedie"``, or a statsmodels family object. For
        ``Surv(...)``: ``"cox"`` (the default), ``"cause_specific"`` (the default with ``event`` and
        a third status value) or ``"fine_gray"``.
    link : str or statsmodels link, optional
        The link, such as ``"probit"``, ``"cloglog"`` or ``"log"``. By default, the family's.
    event : scalar, optional
        The value that means the event, if the outcome is not 0/1, True/False or yes/no. With
        competing risks, the cause to predict; the censored rows are coded 0 or ``"censored"``.
    weights : str, optional
        The column of weights.
    weight_type : {"frequency", "sampling"}, optional
        Whether a weight counts identical patients, or is an inverse probability of selection.
    fit_by : str, optional
        A column of groups, such as diagnosis groups, each of which gets its own coefficients. A
        sparse group is shrunk towards the average group. For logistic and Poisson models.
    cluster : str, optional
        The column that identifies related rows, such as a patient's admissions, a centre or a
        survey's primary sampling unit. Intervals, tests, folds and resamples then allow for it.
    survey_strata : str, optional
        The column of strata within which clusters, or else rows, were sampled.
    small_sample : bool, default True
        With ``cluster`` or ``survey_strata``, whether to use the jackknife, which holds with few
        or unequal clusters. False gives the standard errors of R's sandwich and survey packages.

    Examples
    --------
    >>> data = cp.datasets.load("gbsg")
    >>> model = cp.ClinicalModel("status ~ nodes + hormon", data, link="probit").fit()
    >>> model.predict({"nodes": 3, "hormon": 1}).round(2).tolist()
    [0.33]
    """

    _spec: ModelSpec | None = None
    _fit: FittedModel | None = None
    _fit_by: str | None = None

    def __init__(
        self,
        formula: str,
        data: Data,
        *,
        family: FamilyArgument = None,
        link: LinkArgument = None,
        event: object = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        fit_by: str | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
    ) -> None:
        weighting = Weighting.from_options(
            weights, weight_type, cluster, survey_strata, small_sample
        )
        self._spec = ModelSpec.from_arguments(formula, data, family, event, weighting, link)
        if fit_by is not None:
            check_fit_by(self._spec, fit_by)
            self._fit_by = fit_by

    def fit(
        self,
        method: FitMethod = "ml",
        *,
        penalty: float | None = None,
        l1_ratio: float | None = None,
        select: Literal["backward"] | None = None,
        force: str | Sequence[str] | None = None,
        shrink: Shrinkage = False,
        impute: bool | int | None = None,
        auxiliary: str | Sequence[str] | None = None,
        imputation_method: ImputationMethod | None = None,
        n_boot: int | None = None,
        seed: int = SEED,
    ) -> ClinicalModel:
        """Fit this model in place.

        Parameters
        ----------
        method : {"ml", "firth", "ridge", "lasso", "elastic_net"}, default "ml"
            Maximum likelihood, Firth's penalised likelihood, or a penalty on the slopes.
        penalty : float, optional
            glmnet's lambda. By default, it is tuned by 10-fold cross-validation.
        l1_ratio : float, optional
            glmnet's alpha, for the elastic net. By default, 0.5.
        select : {"backward"}, optional
            Drop whole terms by AIC.
        force : str or sequence of str, optional
            The terms that selection must keep.
        shrink : bool or "harrell", default False
            Multiply the slopes by the corrected calibration slope of ``bootstrap``, or with
            ``"harrell"`` by that of ``rms::validate``.
        impute : bool or int, optional
            The number of multiple imputations of missing predictors; True means 20.
        auxiliary : str or sequence of str, optional
            Columns outside the formula that inform the imputation. Predictions do not need them.
        imputation_method : {"smcfcs", "pmm"}, optional
            By default, ``"smcfcs"``: chained equations that are compatible with the formula.
            ``"pmm"`` is predictive mean matching, which biases interactions and curves towards 0.
        n_boot : int, optional
            For a penalised, selected or shrunk fit, the number of resamples, by default 200, for
            ``shrink`` and for ``uncertainty(method="bootstrap")``.
        seed : int, default 1
            The seed of the random number generator.

        Returns
        -------
        ClinicalModel
            An independent copy, which a later ``fit`` of this object does not change.

        References
        ----------
        Firth D (1993). Bias reduction of maximum likelihood estimates. Biometrika 80, 27-38.

        Friedman J, Hastie T, Tibshirani R (2010). Regularization paths for generalized linear
        models via coordinate descent. Journal of Statistical Software 33(1).

        Examples
        --------
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", cp.datasets.load("gbsg"))
        >>> model.fit("firth").history
        ("Fitted by Firth's penalised likelihood.",)
        """
        if self._spec is None:
            raise ClinpredError(
                "This model has no data to fit. Use recalibrate(data, method='refit')."
            )
        options = FitOptions.from_arguments(
            self._spec.outcome, method, penalty=penalty, l1_ratio=l1_ratio, select=select,
            force=force, shrink=shrink, impute=impute, n_boot=n_boot, seed=seed,
            imputation_method=imputation_method, auxiliary=auxiliary,
        )  # fmt: skip
        if self._fit_by is None:
            fitted = FittedModel.fit(self._spec, options)
            self._spec.outcome.family.check_development_outcome(fitted.model_frame.y)
        else:
            fitted = GroupedModel.from_spec(self._spec, options, self._fit_by)
        self._fit = fitted
        vars(self).pop("results", None)
        return copy(self)

    @classmethod
    def from_coefficients(
        cls,
        formula: str,
        coefficients: Any,
        *,
        covariance: Any = None,
        family: FamilyArgument = None,
        link: LinkArgument = None,
        event: object = None,
        levels: Mapping[str, Sequence[object]] | None = None,
        ranges: Mapping[str, tuple[float, float]] | None = None,
        prevalence: float | None = None,
        centre: Any = None,
        baseline_survival: Mapping[float, float] | None = None,
        baseline_se: Mapping[float, float] | None = None,
    ) -> ClinicalModel:
        """Build a published model from its coefficients.

        Parameters
        ----------
        formula : str
            The formula, with any knots and centres written as numbers.
        coefficients : dict, Series or table
            The coefficients by name, as patsy or R spells them.
        covariance : array or table, optional
            Their covariance, which intervals require.
        family : str or statsmodels family, optional
            ``"binomial"`` (the default), ``"poisson"``, ``"negative_binomial"``, ``"gaussian"``,
            ``"gamma"``, ``"inverse_gaussian"``, ``"tweedie"``, or a statsmodels family object. For
            ``Surv(...)``: ``"cox"`` (the default) or ``"fine_gray"``.
        link : str or statsmodels link, optional
            The link, such as ``"probit"``, ``"cloglog"`` or ``"log"``. By default, the family's.
        event : scalar, optional
            The value that means the event, if the outcome is not 0/1, True/False or yes/no.
        levels : dict, optional
            The levels of each category, reference first. Required for a column that the formula
            compares with text.
        ranges : dict, optional
            ``{column: (lowest, highest)}`` in development, against which new data are checked.
        prevalence : float, optional
            The proportion with the event in development.
        centre : float or dict, optional
            For a Cox model, where ``baseline_survival`` holds: the mean of the linear predictor,
            or of each column.
        baseline_survival, baseline_se : dict, optional
            For a Cox model, the baseline survival and its standard error by horizon.

        Returns
        -------
        ClinicalModel

        Examples
        --------
        >>> model = cp.ClinicalModel.from_coefficients("died ~ age", {"Intercept": -2, "age": 0.04})
        >>> model.predict({"age": 50}).tolist()
        [0.5]
        """
        equation = build_published_model(
            formula, coefficients, covariance=covariance, family=family, link=link, event=event,
            levels=levels, ranges=ranges, prevalence=prevalence, centre=centre,
            baseline_survival=baseline_survival, baseline_se=baseline_se,
        )  # fmt: skip
        return cls._from_fit(FittedModel(equation))

    @classmethod
    def from_statsmodels(cls, results: Any) -> ClinicalModel:
        """Adopt a model that was fitted with statsmodels' formula interface.

        The model is refitted on the same data, with the same family, link, offset, exposure and
        weights, and must reproduce the design matrix, the coefficients and the predictions.
        An offset or exposure must be a column of the data, or its logarithm. ``var_weights``
        become sampling weights, and require ``cov_type="HC0"``.

        Parameters
        ----------
        results : statsmodels results
            What ``fit()`` returned for ``smf.glm``, ``logit``, ``probit``, ``poisson`` or ``ols``.

        Returns
        -------
        ClinicalModel
            A fitted model with its development data, so that it can be resampled.

        Raises
        ------
        ClinpredError
            With the reason, if the model cannot be reproduced.

        Examples
        --------
        >>> import statsmodels.formula.api as smf
        >>> results = smf.probit("status ~ np.log(nodes)", cp.datasets.load("gbsg")).fit(disp=0)
        >>> model = cp.ClinicalModel.from_statsmodels(results)
        >>> np.allclose(model.predict(), results.predict())
        True
        """
        return cls._from_fit(*import_statsmodels_fit(results))

    @classmethod
    def load(cls, path: PathLike) -> ClinicalModel:
        """Read a model file. Nothing in the file is executed.

        Parameters
        ----------
        path : str or path-like
            A file that ``save`` wrote.

        Returns
        -------
        ClinicalModel
            The model, without development data.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> cp.ClinicalModel.load(model.save("model.json")).params.equals(model.params)
        True
        """
        return cls._from_fit(wrap_equation(model_file.load_equation(path)))

    def save(
        self, path: PathLike, *, horizons: Horizon = None, allow_disclosure: bool = False
    ) -> Path:
        """Write a JSON file, atomically, with all that predictions need and no patient rows.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        horizons : float or sequence of float, optional
            Times at which a Cox model's baseline must be exact. It is also stored at round times
            that enough events separate, and is interpolated between them.
        allow_disclosure : bool, default False
            Write the model exactly as it is in memory. Otherwise a model from which a patient
            could be recovered, such as one with a level of under 5 patients, is rejected.

        Returns
        -------
        pathlib.Path
            The file that was written.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.save("model.json").name
        'model.json'
        """
        return model_file.save_model(self._fitted, path, horizons, allow_disclosure)

    @property
    def equation(self) -> Equation:
        """The equation. It prints in full; ``equation.text(horizon)`` gives a Cox model's."""
        return self._fitted.equation

    def get_group(self, group: object) -> ClinicalModel:
        """Return the model of one group of a model with ``fit_by``.

        Parameters
        ----------
        group : scalar
            A value of the ``fit_by`` column.

        Returns
        -------
        ClinicalModel
            A model without development data, like a loaded one.

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> model = cp.ClinicalModel("rel ~ age + C(histol)", data, fit_by="stage").fit()
        >>> model.get_group(4).history
        ('The model for stage = 4, fitted by maximum likelihood.',)
        """
        if not isinstance(self.equation, GroupedEquation):
            raise ClinpredError(
                t"get_group needs a model that was declared with {Option('fit_by')}."
            )
        return self._from_fit(FittedModel(self.equation.get_group(group)))

    @property
    def development(self) -> FittedModel | None:
        """The data and options of the fit; None if published, loaded or updated without a refit."""
        return self._fitted.development

    @property
    def history(self) -> tuple[str, ...]:
        """A description of the fit and of each later recalibration."""
        return tuple(step.description for step in self.equation.history)

    @property
    def imputation(self) -> Imputation:
        """The completed data sets and diagnostics of ``fit(impute=...)``."""
        return Imputation.from_model(self._fitted)

    @property
    def params(self) -> pd.Series:
        """The coefficients by name."""
        return self.equation.params

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance of the coefficients.

        For a penalised, selected or shrunk model it is that of all candidate terms. For
        overdispersed counts it is Poisson's, as in statsmodels, although ``bse`` is robust.

        Returns
        -------
        pandas.DataFrame

        Examples
        --------
        >>> data = {"y": [1, 0, 0, 0, 0]}
        >>> model = cp.ClinicalModel("y ~ 1", data).fit()
        >>> model.cov_params()
                   Intercept
        Intercept       1.25
        """
        return coefficients.build_covariance_frame(self._fitted.equation_with_uncertainty)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of the coefficients: the ``se`` column of ``summary()``."""
        return coefficients.estimate_coefficients(self._fitted.equation_with_uncertainty)["se"]

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided Wald p-value of each coefficient, from the normal distribution.

        They equal those of ``summary()``, except inside an interaction, where the summary tests
        the effect at typical values. A penalised, selected or shrunk model has none.
        """
        return coefficients.compute_p_values(self._fitted.equation_with_uncertainty)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return confidence intervals of the coefficients, on the scale of the link.

        They are Wald intervals, ``params`` plus and minus z times ``bse``, as R's
        ``confint.default``. A penalised, selected or shrunk model has bootstrap percentiles.

        Parameters
        ----------
        alpha : float, default 0.05
            One minus the confidence level, as in statsmodels. It must be below 0.5.

        Returns
        -------
        pandas.DataFrame
            ``lower`` and ``upper`` by coefficient.

        Examples
        --------
        >>> data = {"y": [1, 0, 0, 0, 0]}
        >>> model = cp.ClinicalModel("y ~ 1", data).fit()
        >>> model.conf_int().round(2)
                   lower  upper
        Intercept  -3.58   0.81
        """
        return coefficients.estimate_coefficients(self._fitted.equation_with_uncertainty, alpha)[
            ["lower", "upper"]
        ]

    @property
    def llf(self) -> float:
        """The maximised log-likelihood, as R's ``logLik``; for a Cox model, the partial one.

        It is undefined after a penalty, shrinkage, imputation or a recalibration other than a
        refit, with sampling weights, and for a Poisson model of a 0/1 outcome.

        Examples
        --------
        >>> data = {"y": [1, 0, 0, 0, 0]}
        >>> model = cp.ClinicalModel("y ~ 1", data).fit()
        >>> round(model.llf, 4)  # log(0.2) + 4 log(0.8)
        -2.502
        """
        return likelihood.compute_log_likelihood(self._fitted)

    @property
    def aic(self) -> float:
        """Akaike's information criterion, ``2 * parameters - 2 * llf``, as R's ``AIC``.

        An estimated scale or dispersion counts as a parameter. ``results.aic`` does not count it.
        """
        return likelihood.compute_aic(self._fitted)

    @property
    def resid_response(self) -> pd.Series:
        """The outcome minus the prediction, for each row of a GLM's fit."""
        return residuals.compute_residuals(self._fitted, "resid_response")

    @property
    def resid_pearson(self) -> pd.Series:
        """The response residual over the root of the variance function, for each row of a GLM.

        With frequency weights, every residual is that of one patient of the row.
        """
        return residuals.compute_residuals(self._fitted, "resid_pearson")

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's contribution to the deviance, for a GLM or a Cox model."""
        return residuals.compute_residuals(self._fitted, "resid_deviance")

    @property
    def martingale_residuals(self) -> pd.Series:
        """The status minus the cumulative hazard, for each row of a Cox model's fit."""
        return residuals.compute_residuals(self._fitted, "martingale_residuals")

    def compute_influence(self) -> pd.DataFrame:
        """Return the influence of each row on a maximum-likelihood fit.

        Cook's distance is ``r**2 * h / (1 - h) / p``, for the standardised Pearson residual r, the
        leverage h and p coefficients. For a Cox model it is ``U' V U / p``, for the row's score
        residuals U and the inverse information V. With frequency weights, it is one patient's.

        Returns
        -------
        pandas.DataFrame
            ``cooks_distance`` and, for a GLM, ``leverage`` and ``standardised_residual``.

        References
        ----------
        Pregibon D (1981). Logistic regression diagnostics. Annals of Statistics 9, 705-724.

        Examples
        --------
        >>> data = {"y": [1, 0, 0, 0, 0]}
        >>> model = cp.ClinicalModel("y ~ 1", data).fit()
        >>> model.compute_influence().head(2).round(3)
           cooks_distance  leverage  standardised_residual
        0           1.250       0.2                  2.236
        1           0.078       0.2                 -0.559
        """
        return residuals.compute_influence(self._fitted)

    def plot_residuals(
        self, column: str | None = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Axes:
        """Plot the mean residual in quantile bins, with the limits that the model implies.

        Bins make the plot readable for a binary outcome. A trend suggests a missing term, a
        non-linear effect or another link. A Cox model uses martingale residuals.

        Parameters
        ----------
        column : str, optional
            A numeric column of the development data, in the model or not, for the horizontal
            axis; rows where it is missing are omitted. By default, the prediction.
        level : float, default 0.95
            The probability that a bin is within its limits if the model is correct.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        References
        ----------
        Gelman A, Hill J (2007). Data Analysis Using Regression and Multilevel/Hierarchical
        Models, section 5.6. Cambridge University Press.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.plot_residuals("age").get_ylabel()
        'Mean observed minus predicted'
        """
        return residuals.plot_residuals(self._fitted, column, level, ax)

    def plot_influence(self, *, ax: Axes | None = None) -> Axes:
        """Plot Cook's distance against the prediction, and label the most influential rows.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.plot_influence().get_ylabel()
        "Cook's distance"
        """
        return residuals.plot_influence(self._fitted, ax)

    @cached_property
    def results(self) -> GLMResultsWrapper:
        """statsmodels' ``GLMResults``, for a maximum-likelihood GLM on complete rows.

        ``GLM.fit`` is called on first use, starting from ``params``. The result behaves as after
        ``smf.glm``: ``predict`` and ``get_prediction`` take a raw DataFrame and, unlike this
        model's ``predict``, include an offset for new data only if it is passed as ``offset=``.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> np.allclose(model.results.predict(data), model.predict(data))
        True
        """
        return fit_statsmodels_glm(self._fitted)

    def summary(self, *, level: float = 0.95) -> Summary | Measures:
        """Return effects with intervals, tests of each term and its non-linearity, and row counts.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        Summary

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.summary().effect_name
        'odds ratio'
        """
        if isinstance(self.equation, GroupedEquation):
            return summarise_groups(self.equation, level)
        return build_summary(self._fitted.equation_with_uncertainty, level)

    def effects(
        self,
        predictor: str | Sequence[str] | None = None,
        *,
        horizon: float | None = None,
        level: float = 0.95,
    ) -> Effects:
        """Return the prediction along each predictor, with the others at typical values.

        Parameters
        ----------
        predictor : str or sequence of str, optional
            The predictors to vary. By default, all.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        Effects

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.effects("hormon").held
        {'nodes': 3.0}
        """
        return compute_effects(self._fitted.equation_with_uncertainty, predictor, horizon, level)

    def proportional_hazards(self, *, level: float = 0.95) -> calibration_tests.Tests:
        """Test that each term of a Cox model has a constant effect over time, as R's ``cox.zph``.

        Parameters
        ----------
        level : float, default 0.95
            One minus the significance level at which a test is interpreted.

        Returns
        -------
        Tests

        References
        ----------
        Grambsch PM, Therneau TM (1994). Proportional hazards tests and diagnostics based on
        weighted residuals. Biometrika 81, 515-526.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes + hormon", data).fit()
        >>> model.proportional_hazards().to_frame().index.tolist()
        ['nodes', 'hormon', 'global']
        """
        development = self._fitted.require_development("This test")
        return check_proportional_hazards(development, check_proportion("level", level))

    def simplify(
        self, *, force: str | Sequence[str] = (), horizon: float | None = None, level: float = 0.95
    ) -> Simplification:
        """Return the performance that is lost as terms are removed, least useful first.

        Parameters
        ----------
        force : str or sequence of str, optional
            The terms that are never removed.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        level : float, default 0.95
            The confidence level of the intervals.

        Returns
        -------
        Simplification

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.simplify().to_frame().index.tolist()
        ['(none)', 'hormon', 'nodes']
        """
        return simplify_model(
            self._fitted.require_development("simplify"),
            [force] if isinstance(force, str) else force, horizon, check_proportion("level", level),
        )  # fmt: skip

    def predict(
        self,
        data: Data = None,
        *,
        horizon: Horizon = None,
        cause: object = None,
        allow_extrapolation: bool = False,
    ) -> pd.Series | pd.DataFrame:
        """Return the prediction for each row, with the index of ``data``.

        An incomplete row gets NaN. A model fitted with ``impute`` instead fills missing predictors
        and warns; a row with no observed predictor stays NaN.

        Parameters
        ----------
        data : table, optional
            The predictors: a table, or a dict for one patient. By default, the development data.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        cause : scalar, optional
            For a cause-specific model, the cause whose risk is predicted. By default, ``event``.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            A DataFrame, with a column for each horizon, if ``horizon`` is a sequence.
            ``attrs["extrapolated_count"]`` counts the rows outside the development range.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes + hormon", data).fit()
        >>> model.predict({"nodes": 3, "hormon": 1}, horizon=[365, 1826]).round(2)
        horizon  365   1826
        0        0.06   0.4
        """
        return self.equation.select_cause(cause).predict_series(
            self._fitted.read_inputs(data, allow_extrapolation), horizon
        )

    def predict_ci(
        self,
        data: Data = None,
        *,
        level: float = 0.95,
        horizon: Horizon = None,
        cause: object = None,
        allow_extrapolation: bool = False,
    ) -> pd.DataFrame:
        """Return the prediction for each row, with a confidence interval from the link's scale.

        Parameters
        ----------
        data : table, optional
            The predictors: a table, or a dict for one patient. By default, the development data.
        level : float, default 0.95
            The confidence level of the intervals.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        cause : scalar, optional
            For a cause-specific model, the cause whose risk is predicted. By default, ``event``.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower``, ``upper``, ``effective_n`` and ``extrapolated``.
            ``effective_n`` is the number of such patients whose mean outcome would be as precise.
            A model fitted with ``impute`` widens the interval of an incomplete row, and marks it
            ``imputed``. A sequence of horizons adds an outer index level, ``horizon``. After a
            penalty, selection or shrinkage, the limits come from all candidate terms, and use any
            dropped predictor that ``data`` has. ``attrs["method"]`` names their source.

        Examples
        --------
        >>> data = {"y": [1, 0, 0, 0, 0]}
        >>> model = cp.ClinicalModel("y ~ 1", data).fit()
        >>> model.predict_ci().head(1).round(2)
           estimate  lower  upper  effective_n  extrapolated
        0       0.2   0.03   0.69          5.0         False
        """
        inputs = self._fitted.read_inputs(data, allow_extrapolation)
        equation = self._fitted.equation_with_uncertainty.select_cause(cause)
        return predict_intervals(equation, inputs, horizon, level)

    def predict_conformal(
        self,
        data: Data,
        *,
        calibration_data: Data,
        level: float = 0.95,
        horizon: float | None = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        allow_extrapolation: bool = False,
    ) -> pd.DataFrame:
        """Return predictions whose guarantee rests on held-out data, even if the model is wrong.

        The guarantee holds on average over patients who are exchangeable with the held-out ones.

        Parameters
        ----------
        data : table
            The predictors: a table, or a dict for one patient.
        calibration_data : table
            Predictors and outcomes of patients on whom the model was not fitted or recalibrated.
            For a time to event, none may be censored before ``horizon``.
        level : float, default 0.95
            The probability that the interval, or for a risk the set, holds the patient's outcome.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        weights : str, optional
            The column of weights in ``calibration_data``.
        weight_type : {"frequency"}, optional
            The meaning of the weights. Sampling weights are rejected.
        cluster : str, optional
            The column of clusters in ``calibration_data``. The interval is then for a patient of a
            new cluster. For a risk, each cluster must have one row.
        survey_strata : str, optional
            The column of survey strata in ``calibration_data``. A stratified sample is rejected.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower``, ``upper`` and ``extrapolated``; ``attrs["method"]`` names the
            method. For a count or measurement, the limits are for the outcome itself (split
            conformal). For a risk they are the two Venn-Abers probabilities, of which one is
            calibrated; they are not a confidence interval. ``estimate`` merges them,
            ``uncalibrated`` is the model's risk, and ``event_in_set`` and ``non_event_in_set``
            give the set of plausible outcomes.

        References
        ----------
        Lei J, G'Sell M, Rinaldo A, Tibshirani RJ, Wasserman L (2018). Distribution-free predictive
        inference for regression. Journal of the American Statistical Association 113, 1094-1111.

        Vovk V, Petej I, Fedorova V (2015). Large-scale probabilistic predictors with and without
        guarantees of validity. Advances in Neural Information Processing Systems 28.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("size ~ nodes + age", data[::2], family="gaussian").fit()
        >>> patient = {"nodes": 3, "age": 50}
        >>> model.predict_conformal(patient, calibration_data=data[1::2], level=0.8).round()
           estimate  lower  upper  extrapolated
        0      28.0   13.0   42.0         False
        """
        inputs = self._fitted.read_inputs(data, allow_extrapolation)
        frame, weighting = self._read_data(
            calibration_data, allow_extrapolation, weights, weight_type, cluster, survey_strata
        )
        return predict_conformal(self._fitted, inputs, frame, weighting, horizon, level)

    def risk_curve(
        self,
        data: Data,
        *,
        times: Sequence[float] | None = None,
        level: float = 0.95,
        cause: object = None,
        allow_extrapolation: bool = False,
    ) -> RiskCurves:
        """Return each patient's risk over time, with a pointwise band, for a time to event.

        Parameters
        ----------
        data : table
            The predictors: a table, or a dict for one patient.
        times : sequence of float, optional
            The times at which to predict. By default, up to 100 event times.
        level : float, default 0.95
            The confidence level of the intervals.
        cause : scalar, optional
            For a cause-specific model, the cause whose risk is predicted. By default, ``event``.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        RiskCurves

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes + hormon", data).fit()
        >>> curve = model.risk_curve({"nodes": 3, "hormon": 1}, times=[365, 1826])
        >>> curve.to_frame()["estimate"].round(2).tolist()
        [0.06, 0.4]
        """
        inputs = self._fitted.read_inputs(data, allow_extrapolation)
        equation = self._fitted.equation_with_uncertainty.select_cause(cause)
        return compute_risk_curves(equation, inputs, times, level)

    def uncertainty(
        self,
        data: Data = None,
        *,
        method: UncertaintyMethod | None = None,
        n_boot: int | None = None,
        horizon: float | None = None,
        level: float = 0.95,
        seed: int = SEED,
        allow_extrapolation: bool = False,
    ) -> Uncertainty:
        """Return the distribution of each prediction.

        Parameters
        ----------
        data : table, optional
            The predictors: a table, or a dict for one patient. By default, the development data.
        method : {"covariance", "bootstrap", "bayes"}, optional
            The source of the distribution. By default, that of ``predict_ci``.
        n_boot : int, optional
            The number of bootstrap models.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        level : float, default 0.95
            The confidence level of the intervals.
        seed : int, default 1
            The seed of the random number generator.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        Uncertainty

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> len(model.uncertainty(data[:3]).to_frame())
        3
        """
        frame, _ = self._read_data(data, allow_extrapolation)
        return estimate_uncertainty(
            self._fitted.equation_with_uncertainty, self.development,
            self._fitted.retain_frame(frame), method=method, n_boot=n_boot, horizon=horizon,
            level=level, seed=seed,
        )  # fmt: skip

    @overload
    def validate(
        self, data: Data = None, *, horizon: float | None = None, suppress: None = None,
        **options: Unpack[_ValidationOptions],
    ) -> Validation: ...  # fmt: skip

    @overload
    def validate(
        self, data: Data = None, *, horizon: Sequence[float], suppress: None = None,
        **options: Unpack[_ValidationOptions],
    ) -> ByHorizon[Validation]: ...  # fmt: skip

    @overload
    def validate(
        self, data: Data = None, *, horizon: Horizon = None, suppress: RuleName | None = None,
        **options: Unpack[_ValidationOptions],
    ) -> ValidationResult: ...  # fmt: skip

    def validate(
        self,
        data: Data = None,
        *,
        by: str | None = None,
        horizon: Horizon = None,
        censoring_model: str | None = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        level: float = 0.95,
        smoother: Smoother = "spline",
        knots: int | None = None,
        n_boot: int | None = None,
        impute: bool | int | None = None,
        auxiliary: str | Sequence[str] | None = None,
        imputation_method: ImputationMethod | None = None,
        suppress: RuleName | None = None,
        seed: int = SEED,
        allow_extrapolation: bool = False,
    ) -> ValidationResult:
        """Return discrimination, calibration and accuracy, each with an interval.

        Parameters
        ----------
        data : table, optional
            The patients. By default, the development data, and the result is apparent.
        by : str, optional
            The column of subgroups or centres, each of which is validated.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        censoring_model : str, optional
            For a time to event: ``"cox"`` (the default), ``"kaplan_meier"`` or a formula, as in
            :func:`clinpred.validate`.
        weights : str, optional
            The column of weights. By default, the model's own, if ``data`` has that column.
        weight_type : {"frequency", "sampling"}, optional
            The type of ``weights``, which is required with them.
        cluster, survey_strata : str, optional
            The columns of clusters and of survey strata, with the same default as ``weights``.
        small_sample : bool, default True
            Whether their variance is corrected for few or unequal clusters. False gives R's.
        level : float, default 0.95
            The confidence level of the intervals.
        smoother : {"spline", "lowess"}, default "spline"
            The calibration curve, from which the ICI is also computed.
        knots : int, optional
            The number of knots of that spline.
        n_boot : int, optional
            Take every interval from this many bootstrap resamples.
        impute : bool or int, optional
            Pool over this many multiple imputations of missing predictors; True means 20.
        auxiliary, imputation_method : optional
            As in ``fit``.
        suppress : {"cms", "nhs"}, optional
            The rule that hides small counts in the groups of ``by``.
        seed : int, default 1
            The seed of the random number generator.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        Validation
            For a sequence of horizons, a ``ByHorizon`` that holds one for each.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.validate().to_frame()["estimate"].round(2)[["auc", "calibration_slope"]].tolist()
        [0.66, 1.0]
        """
        frame, weighting = self._read_data(
            data, allow_extrapolation, weights, weight_type, cluster, survey_strata, small_sample
        )
        frame = self._fitted.retain_frame(frame)
        recalibrate = partial(
            copy(self).recalibrate, frame, **weighting.to_options(),
            impute=impute, auxiliary=auxiliary, imputation_method=imputation_method,
            allow_extrapolation=True,
        )  # fmt: skip
        imputation = ImputationOptions.from_arguments(impute, imputation_method, auxiliary)
        return validate_model(
            self._fitted, ValidationSource(frame, recalibrate, write_report, seed), weighting,
            by=by, horizon=horizon, impute=imputation, suppress=suppress, level=level,
            smoother=smoother, knots=knots, n_boot=n_boot, censoring_model=censoring_model,
        )  # fmt: skip

    def calibration_plot(
        self,
        data: Data = None,
        *,
        horizon: Horizon = None,
        censoring_model: str | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
        allow_extrapolation: bool = False,
    ) -> Axes:
        """Plot observed against predicted outcomes: ``validate(data).calibration_plot()``.

        Parameters
        ----------
        data : table, optional
            The patients. By default, the development data, and the result is apparent.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        censoring_model : str, optional
            For a time to event: ``"cox"`` (the default), ``"kaplan_meier"`` or a formula, as in
            :func:`clinpred.validate`.
        level : float, default 0.95
            The confidence level of the intervals.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on. By default, a new figure.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.calibration_plot().figure.savefig("calibration.png")
        """
        return self.validate(
            data, horizon=horizon, censoring_model=censoring_model, level=level,
            allow_extrapolation=allow_extrapolation,
        ).calibration_plot(ax)  # fmt: skip

    def decision_curve(
        self,
        data: Data = None,
        *,
        horizon: float | None = None,
        censoring_model: str | None = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        level: float = 0.95,
        thresholds: object = None,
        harm: float | None = None,
        prevalence: float | None = None,
        allow_extrapolation: bool = False,
    ) -> DecisionCurve:
        """Return the net benefit of the model, of treating all, and of treating none.

        At threshold t it is ``(true positives - false positives * t / (1 - t)) / patients``.

        Parameters
        ----------
        data : table, optional
            The patients. By default, the development data, and the result is apparent.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        censoring_model : str, optional
            For a time to event: ``"cox"`` (the default), ``"kaplan_meier"`` or a formula, as in
            :func:`clinpred.validate`.
        weights : str, optional
            The column of weights. By default, the model's own, if ``data`` has that column.
        weight_type : {"frequency", "sampling"}, optional
            The type of ``weights``, which is required with them.
        cluster, survey_strata : str, optional
            The columns of clusters and of survey strata, with the same default as ``weights``.
        small_sample : bool, default True
            Whether their variance is corrected for few or unequal clusters. False gives R's.
        level : float, default 0.95
            The confidence level of the intervals.
        thresholds : sequence of float, optional
            The risks at or above which a patient is treated. By default, 1% to 99%.
        harm : float, optional
            The cost of using the model, in true positives per patient.
        prevalence : float, optional
            The prevalence in the population, for case-control data.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        DecisionCurve

        References
        ----------
        Vickers AJ, Elkin EB (2006). Decision curve analysis: a novel method for evaluating
        prediction models. Medical Decision Making 26, 565-574.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> len(model.decision_curve(thresholds=[0.4]).to_frame())
        3
        """
        frame, weighting = self._read_data(
            data, allow_extrapolation, weights, weight_type, cluster, survey_strata, small_sample
        )
        predictions = self._fitted.build_predictions(
            frame, horizon, weighting, censoring_model=censoring_model
        )
        return build_decision_curve(
            {"model": predictions},
            thresholds=thresholds, harm=harm, prevalence=prevalence, level=level,
        )  # fmt: skip

    def generalisability(
        self,
        data: Data,
        *,
        horizon: float | None = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        level: float = 0.95,
        allow_extrapolation: bool = False,
    ) -> Generalisability:
        """Compare new patients with the development population, and give their case-mix AUC.

        Parameters
        ----------
        data : table
            The new patients.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        weights : str, optional
            The column of weights. By default, the model's own, if ``data`` has that column.
        weight_type : {"frequency", "sampling"}, optional
            The type of ``weights``, which is required with them.
        cluster, survey_strata : str, optional
            The columns of clusters and of survey strata, with the same default as ``weights``.
        small_sample : bool, default True
            Whether their variance is corrected for few or unequal clusters. False gives R's.
        level : float, default 0.95
            The confidence level of the intervals.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        Generalisability

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.generalisability(data[data.age > 60]).n
        188
        """
        frame, weighting = self._read_data(
            data, allow_extrapolation, weights, weight_type, cluster, survey_strata, small_sample
        )
        return assess_generalisability(
            self.equation, frame, horizon=horizon, weighting=weighting, level=level
        )

    def bootstrap(
        self,
        n_boot: int = 200,
        *,
        method: BootstrapMethod | None = None,
        interval: BootstrapInterval = "optimism",
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        censoring_model: str | None = None,
        estimator: Any = None,
        horizon: Horizon = None,
        level: float = 0.95,
        seed: int = SEED,
        n_jobs: int = -1,
    ) -> BootstrapValidation | ByHorizon[BootstrapValidation]:
        """Return performance corrected for optimism. Each resample repeats every step of the fit.

        Parameters
        ----------
        n_boot : int, default 200
            The number of resamples.
        method : {"out_of_bag", "harrell", "632+"}, optional
            The correction. The default is Harrell's, with the AUC, concordance and calibration
            slope corrected from out-of-bag rows; ``"harrell"`` gives those of ``rms::validate``.
            With ``estimator`` the default is the .632+, which suits a learner that can memorise
            its data.
        interval : {"optimism", "location_shifted", "two_stage"}, default "optimism"
            The method of the intervals.
        cluster : str, optional
            A column whose clusters are resampled whole. By default, the model's own.
        survey_strata : str, optional
            A column of survey strata. By default, the model's own.
        small_sample : bool, default True
            Whether the degrees of freedom of the intervals allow for unequal clusters.
        censoring_model : str, optional
            For a time to event: "cox" (the default), "kaplan_meier" or a formula, as in
            :func:`clinpred.validate`.
        estimator : scikit-learn classifier, optional
            A learner to validate on the formula's columns, instead of this model's fit.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        level : float, default 0.95
            The confidence level of the intervals.
        seed : int, default 1
            The seed of the random number generator.
        n_jobs : int, default -1
            The number of parallel workers; -1 uses all cores. It does not affect the result.

        Returns
        -------
        BootstrapValidation
            For a sequence of horizons, a ``ByHorizon`` that holds one for each.

        References
        ----------
        Harrell FE, Lee KL, Mark DB (1996). Multivariable prognostic models. Statistics in
        Medicine 15, 361-387.

        Efron B, Tibshirani R (1997). Improvements on cross-validation: the .632+ bootstrap method.
        Journal of the American Statistical Association 92, 548-560.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.bootstrap(50).to_frame()["estimate"].round(1)[["auc"]].tolist()
        [0.7]
        """
        return run_bootstrap(
            self._select_learner(estimator, seed), n_boot=n_boot, method=method, interval=interval,
            cluster=cluster, survey_strata=survey_strata, small_sample=small_sample,
            censoring_model=censoring_model, horizon=horizon, level=level, seed=seed, n_jobs=n_jobs,
        )  # fmt: skip

    def cross_validate(
        self,
        folds: int | None = None,
        *,
        repeats: int | None = None,
        by: str | None = None,
        holdout: float | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        censoring_model: str | None = None,
        estimator: Any = None,
        horizon: Horizon = None,
        level: float = 0.95,
        seed: int = SEED,
        n_jobs: int = -1,
    ) -> CrossValidation | ByHorizon[CrossValidation]:
        """Return performance on held-out rows. Each fold repeats every step of the fit.

        Parameters
        ----------
        folds : int, optional
            The number of folds. By default 10, or the number of clusters if that is less.
        repeats : int, optional
            The number of random partitions into folds.
        by : str, optional
            A column whose clusters are held out in turn, instead of folds.
        holdout : float, optional
            The proportion of rows to hold out once, instead of folds.
        cluster : str, optional
            A column whose clusters are never split between folds. By default, the model's own.
        survey_strata : str, optional
            A column of survey strata. By default, the model's own.
        small_sample : bool, default True
            Whether to correct the variance for few or unequal clusters.
        censoring_model : str, optional
            For a time to event: "cox" (the default), "kaplan_meier" or a formula, as in
            :func:`clinpred.validate`.
        estimator : scikit-learn classifier, optional
            A learner to validate on the formula's columns, instead of this model's fit.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        level : float, default 0.95
            The confidence level of the intervals.
        seed : int, default 1
            The seed of the random number generator.
        n_jobs : int, default -1
            The number of parallel workers; -1 uses all cores. It does not affect the result.

        Returns
        -------
        CrossValidation
            For a sequence of horizons, a ``ByHorizon`` that holds one for each.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.cross_validate(5).to_frame()["estimate"].round(1)[["auc"]].tolist()
        [0.7]
        """
        return cross_validate(
            self._select_learner(estimator, seed), folds=folds, repeats=repeats, by=by,
            holdout=holdout, cluster=cluster, survey_strata=survey_strata,
            small_sample=small_sample,
            censoring_model=censoring_model, horizon=horizon, level=level, seed=seed, n_jobs=n_jobs,
        )  # fmt: skip

    def recalibrate(
        self,
        data: Data = None,
        *,
        method: RecalibrationMethod = "intercept",
        prevalence: float | None = None,
        horizon: float | None = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        impute: bool | int | None = None,
        auxiliary: str | Sequence[str] | None = None,
        imputation_method: ImputationMethod | None = None,
        allow_extrapolation: bool = False,
    ) -> ClinicalModel:
        """Return a new model, updated for another population.

        Parameters
        ----------
        data : table, optional
            The patients of that population.
        method : {"intercept", "slope", "refit", "closed_test"}, default "intercept"
            What is estimated again: the intercept (for a Cox model, the baseline hazard), also
            the calibration slope, all coefficients, or whichever the closed test selects.
        prevalence : float, optional
            A substitute for outcomes. With ``data``, the mean risk is made equal to it. Without,
            the intercept is shifted by the difference of the two prevalences on the link's scale.
        horizon : float, optional
            For a Cox model, the end of the follow-up from which a slope is estimated.
        weights : str, optional
            The column of weights. By default, the model's own, if ``data`` has that column.
        weight_type : {"frequency", "sampling"}, optional
            The type of ``weights``, which is required with them.
        cluster, survey_strata : str, optional
            The columns of clusters and of survey strata, with the same default as ``weights``.
        small_sample : bool, default True
            Whether their variance is corrected for few or unequal clusters. False gives R's.
        impute : bool or int, optional
            Keep incomplete rows, with this many multiple imputations; True means 20.
        auxiliary, imputation_method : optional
            As in ``fit``.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        ClinicalModel

        References
        ----------
        Vergouwe Y, Nieboer D, Oostenbrink R, et al. (2017). A closed testing procedure to select
        an appropriate method for updating prediction models. Statistics in Medicine 36, 4529-4539.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> updated = model.recalibrate(data, prevalence=0.2)
        >>> print(updated.predict(data).mean().round(3))
        0.2
        """
        if data is None:
            frame = None
            weighting = Weighting.from_options(
                weights, weight_type, cluster, survey_strata, small_sample
            )
        else:
            frame, weighting = self._read_data(
                data,
                allow_extrapolation,
                weights,
                weight_type,
                cluster,
                survey_strata,
                small_sample,
            )
            frame = self._fitted.retain_frame(frame)
        imputation = ImputationOptions.from_arguments(impute, imputation_method, auxiliary)
        updated = self._fitted.recalibrate(
            frame, method, prevalence, weighting, imputation, horizon
        )
        return self._from_fit(record_rare_groups(updated, self._fitted))

    def monitor_drift(
        self,
        data: Data = None,
        *,
        date: str,
        period: PeriodUnit | None = None,
        year_start: int | str | None = None,
        tolerance: float = 0.1,
        horizon: float | None = None,
        censoring_model: str | None = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        level: float = 0.95,
        allow_extrapolation: bool = False,
    ) -> Drift:
        """Follow O/E, the calibration slope and the AUC over time, and advise on recalibration.

        Parameters
        ----------
        data : table, optional
            The patients. By default, the development data.
        date : str
            The column of dates.
        period : {"month", "quarter", "year"}, optional
            The length of a period. By default, a quarter.
        year_start : int or str, optional
            The first month of a financial year, such as 4.
        tolerance : float, default 0.1
            How far O/E or the slope may be from 1 before an update is advised. For the mean error
            of a continuous outcome, it is a multiple of the outcome's standard deviation.
        horizon : float, optional
            The time at which a Cox model's risks are assessed.
        censoring_model : str, optional
            The model of censoring, as for ``validate``.
        weights, weight_type, cluster, survey_strata, small_sample : optional
            The sampling design, as for ``ClinicalModel``.
        level : float, default 0.95
            The confidence level.
        allow_extrapolation : bool, default False
            Whether to accept a predictor that appears to have another coding or unit.

        Returns
        -------
        Drift

        References
        ----------
        Vergouwe Y, Steyerberg EW, Eijkemans MJC, Habbema JDF (2005). Substantial effective sample
        sizes were required for external validation studies of predictive logistic regression
        models. Journal of Clinical Epidemiology 58, 475-483.

        Examples
        --------
        >>> data = cp.datasets.load("rotterdam").assign(date=lambda d: d.year * 10000 + 701)
        >>> model = cp.ClinicalModel("death ~ age + nodes", data).fit()
        >>> drift = model.monitor_drift(date="date", period="year")
        >>> bool(drift.trend.loc["oe_ratio", "upper"] < 0)
        True
        """
        frame, weighting = self._read_data(
            data, allow_extrapolation, weights, weight_type, cluster, survey_strata, small_sample
        )
        periods = assign_periods(frame, date, period, year_start)
        if periods is None:
            raise ClinpredError(t"{Option('date')} must name the column of dates.")
        return monitor_drift(
            self._fitted, frame, weighting, date, periods, horizon=horizon, tolerance=tolerance,
            censoring_model=censoring_model, level=level,
        )  # fmt: skip

    def oe_ratio(
        self,
        data: Data = None,
        *,
        by: GroupColumns = None,
        date: str | None = None,
        period: PeriodUnit | None = None,
        year_start: int | str | None = None,
        rolling: int | None = None,
        where: str | None = None,
        id: str | None = None,
        names: NameColumns = None,
        highlight: object = None,
        event_label: str = "events",
        peers: bool | None = None,
        horizon: float | None = None,
        censoring_model: str | None = None,
        weights: str | None = None,
        weight_type: WeightType | None = None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
        level: float = 0.95,
        interval: IntervalMethod | None = None,
        preset: Preset | None = None,
        overdispersion: bool = False,
        recalibrate: bool = False,
        leave_out: bool = False,
        reference_rate: float | None = None,
        suppress: RuleName | None = None,
        between_variance: float | None = None,
        allow_extrapolation: bool = False,
    ) -> OEReview:
        """Compare observed with expected events, overall or by provider.

        ``clinpred.oe_ratio`` describes the methods.

        Parameters
        ----------
        data : table, optional
            The patients. By default, the development data, and the result is apparent.
        by : str or sequence of str, optional
            The provider's column, or a hierarchy such as ``["hospital", "specialty"]``.
        date : str, optional
            The column of dates, which divides the rows into periods.
        period : {"month", "quarter", "year"}, optional
            The length of a period. By default, a quarter, or a month with ``rolling``.
        year_start : int or str, optional
            The first month of a financial year, such as 4 or ``"April"``.
        rolling : int, optional
            The number of periods in each overlapping window.
        where : str, optional
            A condition that selects the rows, such as ``"age >= 18"``.
        id : str, optional
            The column that identifies a spell. Exact copies are excluded and counted.
        names : str or dict, optional
            The column of display names, or one for each of several ``by`` columns.
        highlight : optional
            The code or display name of one's own provider, or a list of them.
        event_label : str, default "events"
            The plural noun for the events, such as ``"deaths"``.
        peers : bool, optional
            Compare each provider with the others in its period. By default, where there are 10.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        censoring_model : str, optional
            For a time to event: "cox" (the default), "kaplan_meier" or a formula, as in
            :func:`clinpred.validate`.
        weights : str, optional
            The column of weights. By default, the model's own, if ``data`` has that column.
        weight_type : {"frequency", "sampling"}, optional
            The type of ``weights``, which is required with them.
        cluster, survey_strata : str, optional
            The columns of clusters and of survey strata, with the same default as ``weights``.
        small_sample : bool, default True
            Whether their variance is corrected for few or unequal clusters. False gives R's.
        level : float, default 0.95
            The confidence level of the intervals.
        interval : {"mid_p", "exact", "byar"}, optional
            The method of the intervals and tests. By default, mid-P.
        preset : {"shmi", "new_york", "phe", "nhsn", "cqc"}, optional
            Use that programme's test of the totals.
        overdispersion : bool, default False
            Widen the limits by the variation between providers.
        recalibrate : bool, default False
            First shift all predictions so that the expected total equals the observed one.
        leave_out : bool, default False
            On the development data, predict each provider from a fit without it.
        reference_rate : float, optional
            The rate that multiplies O/E to give the risk-adjusted rate. By default, the overall.
        suppress : {"cms", "nhs"} or int, optional
            The rule that hides small counts, or the largest count to hide.
        between_variance : float, optional
            A programme's published variance between providers, instead of an estimate.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        OEReview

        Examples
        --------
        >>> model = cp.ClinicalModel("died ~ age80 + C(type)", cp.datasets.load("medpar")).fit()
        >>> len(model.oe_ratio(by="provnum").to_frame())
        54
        """
        frame, weighting = self._read_data(
            data, allow_extrapolation, weights, weight_type, cluster, survey_strata, small_sample
        )
        options = ReviewOptions(
            level, interval, preset, overdispersion, recalibrate, reference_rate, suppress,
            between_variance, peers,
        )  # fmt: skip
        layout_options = LayoutOptions(
            by, date, period, year_start, rolling, where, names, highlight, event_label, id
        )
        return review_model(
            self._fitted, frame, weighting, options, layout_options=layout_options,
            horizon=horizon, censoring_model=censoring_model, leave_out=leave_out,
            write_report=_write_review_report,
        )  # fmt: skip

    def report(
        self,
        path: PathLike,
        *,
        validation: Data | Mapping[str, Data | Validation] = None,
        internal: InternalValidation | bool | None = None,
        title: str | None = None,
        labels: Mapping[Any, Any] | None = None,
        horizon: Horizon = None,
        censoring_model: str | None = None,
        thresholds: Sequence[float] | None = None,
        level: float = 0.95,
        seed: int = SEED,
        allow_extrapolation: bool = False,
        allow_disclosure: bool = False,
    ) -> Path:
        """Write an HTML page on the model, its validation in each cohort, and its usefulness.

        Parameters
        ----------
        path : str or path-like
            The HTML file to write.
        validation : table or dict, optional
            External data, or ``{cohort name: data or Validation}``.
        internal : InternalValidation or bool, optional
            A result of ``bootstrap`` or ``cross_validate``, or False for none. By default, the
            model is bootstrapped, or cross-validated if it is large.
        title : str, optional
            The heading of the page.
        labels : dict, optional
            Display names of columns, levels and horizons, as in ``clinpred.calculator``.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        censoring_model : str, optional
            For a time to event: ``"cox"`` (the default), ``"kaplan_meier"`` or a formula, as in
            :func:`clinpred.validate`.
        thresholds : sequence of float, optional
            The decision thresholds at which usefulness is reported.
        level : float, default 0.95
            The confidence level of the intervals.
        seed : int, default 1
            The seed of the random number generator.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.
        allow_disclosure : bool, default False
            Accept a model from which a patient could be recovered, which ``save`` would reject.

        Returns
        -------
        pathlib.Path
            The file that was written.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.report("report.html", internal=False).name
        'report.html'
        """
        return write_model_report(
            self._fitted, path, validation=validation, internal=internal, title=title,
            labels=labels, horizon=horizon, thresholds=thresholds, level=level, seed=seed,
            allow_extrapolation=allow_extrapolation, allow_disclosure=allow_disclosure,
            censoring_model=censoring_model,
        )  # fmt: skip

    def calculator(
        self,
        path: PathLike,
        *,
        title: str | None = None,
        labels: Mapping[Any, Any] | None = None,
        units: Mapping[str, str] | None = None,
        limits: Mapping[str, tuple[float, float]] | None = None,
        horizon: Horizon = None,
        threshold: float | None = None,
        cutoffs: Sequence[float] | Mapping[str, float] | None = None,
        level: float = 0.95,
        allow_disclosure: bool = False,
    ) -> Path:
        """Write a bedside calculator as one offline HTML page.

        Parameters
        ----------
        path : str or path-like
            The HTML file to write.
        title : str, optional
            The heading of the page.
        labels : dict, optional
            Display names of columns, levels and horizons, as in ``clinpred.calculator``.
        units : dict, optional
            The unit of each column.
        limits : dict, optional
            ``{column: (lowest, highest)}`` that the form accepts. By default, the development
            range widened by its own width.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        threshold : float, optional
            A decision threshold. Adds the probability that the true risk is at least this.
        cutoffs : sequence of float or dict, optional
            The boundaries of risk categories, or ``{category: lowest risk}``.
        level : float, default 0.95
            The confidence level of the intervals.
        allow_disclosure : bool, default False
            Accept a model from which a patient could be recovered, which ``save`` would reject.

        Returns
        -------
        pathlib.Path
            The file that was written.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.calculator("risk.html", labels={"nodes": "Positive lymph nodes"}).name
        'risk.html'
        """
        return write_calculator(
            {"": self._fitted}, path, title=title, labels=labels, units=units, limits=limits,
            horizon=horizon, threshold=threshold, cutoffs=cutoffs, level=level,
            allow_disclosure=allow_disclosure,
        )  # fmt: skip

    def nomogram(
        self,
        *,
        labels: Mapping[Any, Any] | None = None,
        horizon: float | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the nomogram, whose total of points determines the prediction.

        Parameters
        ----------
        labels : dict, optional
            Display names of columns, levels and horizons, as in ``clinpred.calculator``.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.
        ax : matplotlib.axes.Axes, optional
            The Axes to draw on. By default, a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.nomogram().figure.savefig("nomogram.png")
        """
        return self.points(labels=labels, horizon=horizon).plot(ax)

    def points(
        self, *, labels: Mapping[Any, Any] | None = None, horizon: float | None = None
    ) -> Nomogram:
        """Return the nomogram as numbers: the points of each value, and each total's prediction.

        Parameters
        ----------
        labels : dict, optional
            Display names of columns, levels and horizons, as in ``clinpred.calculator``.
        horizon : float, optional
            The time by which risk is predicted. Required for a time to event.

        Returns
        -------
        Nomogram

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> "points" in model.points().to_frame()
        True
        """
        return build_nomogram(self.equation, labels=labels, horizon=horizon)

    def explain(
        self,
        data: Data,
        *,
        labels: Mapping[Any, Any] | None = None,
        horizon: Horizon = None,
        threshold: float | None = None,
        cutoffs: Sequence[float] | Mapping[str, float] | None = None,
        level: float = 0.95,
        allow_extrapolation: bool = False,
    ) -> pd.DataFrame:
        """Return the calculator's sentences for each row.

        Parameters
        ----------
        data : table
            The predictors: a table, or a dict for one patient.
        labels : dict, optional
            Display names of columns, levels and horizons, as in ``clinpred.calculator``.
        horizon : float or sequence of float, optional
            The time or times by which risk is predicted. Required for a time to event.
        threshold : float, optional
            A decision threshold. Adds the probability that the true risk is at least this.
        cutoffs : sequence of float or dict, optional
            The boundaries of risk categories, or ``{category: lowest risk}``.
        level : float, default 0.95
            The confidence level of the intervals.
        allow_extrapolation : bool, default False
            Accept a predictor that appears to have another coding or unit than in development.

        Returns
        -------
        pandas.DataFrame
            A sentence for the ``clinician`` and one for the ``patient``. A sequence of horizons
            adds an outer index level, ``horizon``.

        Examples
        --------
        >>> data = cp.datasets.load("gbsg")
        >>> model = cp.ClinicalModel("status ~ nodes + hormon", data).fit()
        >>> model.explain({"nodes": 3, "hormon": 1}).columns.tolist()
        ['clinician', 'patient']
        """
        return explain_predictions(
            self._fitted.equation_with_uncertainty,
            self._fitted.read_inputs(data, allow_extrapolation), labels=labels, horizon=horizon,
            threshold=threshold, cutoffs=cutoffs, level=level,
        )  # fmt: skip

    def __repr__(self) -> str:
        if self._fit is None and self._spec is not None:
            return f"ClinicalModel({self._spec.formula.text!r}), not fitted"
        return "\n".join([f"ClinicalModel({self.equation.design.formula!r})", *self.history])

    def __getstate__(self) -> dict[str, object]:
        # statsmodels' results are mutable, so a copy or an unpickled model fits its own.
        return {"_spec": self._spec, "_fit": self._fit, "_fit_by": self._fit_by}

    @classmethod
    def _from_fit(cls, fit: FittedModel, spec: ModelSpec | None = None) -> ClinicalModel:
        model = cls.__new__(cls)
        model._fit, model._spec = fit, spec
        return model

    @property
    def _fitted(self) -> FittedModel:
        if self._fit is None:
            raise ClinpredError("The model is not fitted yet. Call .fit() first.")
        return self._fit

    def _read_data(
        self, data: Data, allow_extrapolation: bool, *design: Any
    ) -> tuple[pd.DataFrame, Weighting]:
        frame, weighting = self._fitted.resolve_data(data, *design)
        self._fitted.check_ranges(frame, allow_extrapolation)
        return frame, weighting

    def _select_learner(self, estimator: Any, seed: int) -> Learner:
        if estimator is not None:
            reject_options(t"with {Option('estimator')}", fit_by=self._fit_by)
        fit = self._fitted if estimator is None else self._fit
        return select_learner(self._spec, fit, estimator, seed)


def _write_review_report(analysis: ReviewAnalysis, *arguments: Any) -> Path:
    """Call the writer. Passing its lazy name as an argument would import it for every review."""
    return write_review_report(analysis, *arguments)


def get_fitted_model(model: ClinicalModel) -> FittedModel:
    """Return the fit of ``model``, for the public functions that take several models."""
    return model._fitted
