"""The result of a validation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.frames.columns import copy_frame
from clinpred.metrics.accuracy.brier import compute_weighted_brier, decompose_brier
from clinpred.metrics.calibration.calibration_tests import Tests, run_calibration_tests
from clinpred.metrics.calibration.curve import CalibrationCurve
from clinpred.metrics.discrimination import incidence
from clinpred.metrics.predictions import PatientCountsMixin, Predictions
from clinpred.metrics.utility.classification import (
    Classification,
    RiskGroups,
    build_risk_groups,
    classify_predictions,
)
from clinpred.metrics.utility.decision_curve import DecisionCurve, build_decision_curve
from clinpred.numerics.arrays import FloatArray, compute_tail_sums, divide_or_nan, sum_by_group
from clinpred.numerics.inference.intervals import Estimate
from clinpred.numerics.ranks import compute_dense_ranks
from clinpred.result import Measures, Result, format_percent
from clinpred.tables.output_files import PathLike
lazy from clinpred.plots.discrimination import plot_risks, plot_roc, plot_survival

_TITLES = {
    "apparent": "Apparent performance",
    "recalibrated": "Apparent performance after recalibration",
    "external": "Validation",
    "held out": "Held-out performance",
}


@dataclass(frozen=True, eq=False)
class ValidationSource:
    """The data of a public ``validate`` call, and the operations that higher layers supply."""

    frame: pd.DataFrame
    recalibrate: Callable[..., Any]
    write_report: Callable[..., Path]
    seed: int


@dataclass(frozen=True, repr=False, eq=False)
class Validation(PatientCountsMixin, Result):
    """Discrimination, calibration and accuracy of predictions in one set of patients.

    Attributes
    ----------
    calibration : CalibrationCurve
        The observed outcome as a function of the prediction.
    level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.validate().to_frame().loc["auc"].round(3).tolist()
    [0.723, 0.698, 0.746]
    """

    predictions: Predictions
    table: pd.DataFrame
    estimates: Mapping[str, Estimate]
    calibration: CalibrationCurve
    level: float
    remarks: tuple[str, ...]
    source: ValidationSource | None = field(default=None, kw_only=True)

    @property
    def n_excluded(self) -> int:
        """The number of rows excluded for missing values."""
        return self.predictions.flow.excluded

    @property
    def apparent(self) -> bool:
        """Whether the model was fitted or recalibrated on these patients."""
        return self.predictions.is_apparent

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the input data, including any excluded rows."""
        return copy_frame(self._require_source("data").frame)

    @property
    def title(self) -> str:
        heading, level = _TITLES[self.predictions.origin], format_percent(self.level)
        return f"{heading}: {self.predictions.describe()}; {level} intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        return self.remarks + self.predictions.describe_rows()

    def to_frame(self) -> pd.DataFrame:
        """Return the metrics with their intervals.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower`` and ``upper``, indexed by ``measure``. After ``ici`` comes
            ``ici_if_calibrated``: the mean ICI of perfect predictions in a sample like this one,
            and the range that holds it with probability ``level``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().to_frame().loc[["auc", "brier"]].round(3)
                 estimate  lower  upper
        measure
        auc         0.723  0.698  0.746
        brier       0.108  0.101  0.115
        """
        index = self.table.index.get_loc("ici") + 1
        return pd.DataFrame(
            np.insert(self.table.to_numpy(), index, self.calibration.calibrated_ici, 0),
            self.table.index.insert(index, "ici_if_calibrated"),
            self.table.columns,
        )

    def recalibrate(
        self,
        *,
        method: Literal["intercept", "slope", "refit", "closed_test"] = "intercept",
        prevalence: float | None = None,
        horizon: float | None = None,
    ) -> Any:
        """Return the model updated on these patients, as ``model.recalibrate(data)`` does.

        Parameters
        ----------
        method : {"intercept", "slope", "refit", "closed_test"}
            The parameters to re-estimate.
        prevalence : float, optional
            The mean risk to solve the intercept for, in place of the observed outcomes.
        horizon : float, optional
            For a time to event, the end of the follow-up from which a slope is estimated.

        Returns
        -------
        ClinicalModel
            A new model. For a column of risks, its only predictor is that column.

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> updated = cp.validate(data, outcome="rel", risk="new").recalibrate()
        >>> print(round(updated.predict(data).mean(), 3), round(data["rel"].mean(), 3))
        0.142 0.142
        """
        source = self._require_source("recalibrate()")
        return source.recalibrate(method=method, prevalence=prevalence, horizon=horizon)

    def report(self, path: PathLike, *, title: str | None = None) -> Path:
        """Write one HTML page on discrimination, calibration, clinical utility and any groups.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        title : str, optional
            The heading of the page.

        Returns
        -------
        pathlib.Path

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().report("validation.html").name
        'validation.html'
        """
        source = self._require_source("report()")
        return source.write_report(*split_groups(self), source.seed, path, title)

    def calibration_plot(self, ax: Axes | None = None, *, groups: int | None = 10) -> Axes:
        """Draw the calibration curve, its band, grouped points and the distribution of risks.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        groups : int or None
            The number of quantile groups to draw as points; None for no points.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate().calibration_plot(groups=5)
        """
        return self.calibration.plot(ax, groups=groups, measures=self.table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the calibration plot.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate().plot()
        """
        return self.calibration_plot(ax)

    def calibration_tests(self, *, groups: int = 10) -> Tests:
        """Run the Hosmer-Lemeshow test and Spiegelhalter's z test on a binary outcome.

        The first is ``sum((O - E)**2 / (E * (1 - E / n)))`` over quantile groups, on ``groups``
        degrees of freedom, less two for apparent predictions. The second is
        ``sum((y - p) * (1 - 2 * p)) / sqrt(sum((1 - 2 * p)**2 * p * (1 - p)))``.

        Parameters
        ----------
        groups : int
            The number of quantile groups.

        Returns
        -------
        Tests

        References
        ----------
        Hosmer DW, Lemeshow S (1980). Communications in Statistics A9, 1043-1069.

        Spiegelhalter DJ (1986). Statistics in Medicine 5, 421-433.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().calibration_tests().to_frame()["p_value"].round(3).to_dict()
        {'hosmer_lemeshow': 0.207, 'spiegelhalter_z': 0.967}
        """
        return run_calibration_tests(self.predictions, groups, self.level)

    def roc_curve(self) -> pd.DataFrame:
        """Return the ROC curve; for a time to event, the cumulative/dynamic one at the horizon.

        Returns
        -------
        pandas.DataFrame
            ``sensitivity`` and ``specificity`` with each distinct risk as the ``threshold``.

        Examples
        --------
        >>> data = pd.DataFrame({"y": [0, 1, 0, 1], "risk": [0.2, 0.2, 0.2, 0.8]})
        >>> cp.validate(data, outcome="y", risk="risk").roc_curve()
           threshold  sensitivity  specificity
        0        0.2          1.0          0.0
        1        0.8          0.5          1.0
        2        inf          0.0          1.0
        """
        self.predictions.outcome.require_risk("A ROC curve")
        return compute_roc_curve(self.predictions, self.predictions.risk)

    def roc_plot(self, ax: Axes | None = None) -> Axes:
        """Draw the ROC curve, labelled with the AUC.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate().roc_plot()
        """
        return plot_roc(self.roc_curve(), self.table.loc["auc"], self.apparent, ax)

    def risk_plot(self, ax: Axes | None = None) -> Axes:
        """Draw the distribution of risks among patients with and without the event.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate().risk_plot()
        """
        predictions, upper_limit = self.predictions, self.calibration.centiles[-2]
        predictions.outcome.require_risk("A plot of risk by outcome")
        return plot_risks(
            predictions.risk, predictions.response, predictions.combined_weights, upper_limit, ax
        )

    def survival_curves(self, *, groups: int = 4) -> pd.DataFrame:
        """Return the observed risk over time in groups of predicted risk.

        With ``censoring_model="kaplan_meier"`` it is the Kaplan-Meier or Aalen-Johansen estimate.

        Parameters
        ----------
        groups : int
            The number of quantile groups.

        Returns
        -------
        pandas.DataFrame
            By ``group`` and ``time``: ``estimate``, Wilson's pointwise limits, and the group's
            size ``n`` and mean ``predicted`` risk at the horizon.

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> model = cp.ClinicalModel("Surv(edrel, rel) ~ stage + histol + age", data).fit()
        >>> curves = model.validate(horizon=730).survival_curves(groups=2)
        >>> curves.groupby("group")["estimate"].max().round(3).tolist()
        [0.064, 0.19]
        """
        risk_groups = incidence.split_by_risk(self.predictions, groups)
        return incidence.compute_incidence_curves(risk_groups, self.level)

    def survival_plot(self, ax: Axes | None = None, *, groups: int = 4) -> Axes:
        """Draw ``survival_curves`` with the mean predicted risks and the numbers at risk.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        groups : int
            The number of quantile groups.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> model = cp.ClinicalModel("Surv(edrel, rel) ~ stage + histol + age", data).fit()
        >>> ax = model.validate(horizon=730).survival_plot()
        """
        risk_groups = incidence.split_by_risk(self.predictions, groups)
        curves = incidence.compute_incidence_curves(risk_groups, self.level)
        horizon = self.predictions.horizon or 0
        return plot_survival(curves, incidence.count_at_risk(risk_groups, horizon), horizon, ax)

    def decision_curve(
        self,
        *,
        thresholds: Sequence[float] | FloatArray | None = None,
        harm: float | None = None,
        prevalence: float | None = None,
    ) -> DecisionCurve:
        """Return the net benefit of the predictions, of treating all and of treating none.

        Parameters
        ----------
        thresholds, harm, prevalence : optional
            As in :func:`clinpred.decision_curve`.

        Returns
        -------
        DecisionCurve

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> curve = model.validate().decision_curve(thresholds=[0.2])
        >>> curve.to_frame()["estimate"].round(3).tolist()
        [0.034, -0.073, 0.0]
        """
        return build_decision_curve(
            {"model": self.predictions}, thresholds=thresholds, harm=harm, prevalence=prevalence,
            level=self.level,
        )  # fmt: skip

    def classify(self, threshold: float) -> Classification:
        """Return the 2x2 table, sensitivity, specificity and predictive values at a threshold.

        Parameters
        ----------
        threshold : float
            A patient is positive if ``risk >= threshold``.

        Returns
        -------
        Classification

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().classify(0.2).to_frame().loc["sensitivity"].round(3).tolist()
        [0.422, 0.382, 0.463]
        """
        return classify_predictions(self.predictions, threshold, self.level)

    def risk_groups(self, cutoffs: Sequence[float]) -> RiskGroups:
        """Return the size and the observed and expected risk of each band of predicted risk.

        Parameters
        ----------
        cutoffs : sequence of float
            The risks that separate the bands.

        Returns
        -------
        RiskGroups

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().risk_groups([0.1, 0.3]).to_frame()["estimate"].round(3).tolist()
        [0.073, 0.151, 0.438]
        """
        return build_risk_groups(self.predictions, cutoffs, self.level)

    def weighted_brier(self, cost_ratio: float) -> Measures:
        """Return the cost-weighted Brier score, ``sum(c * (y - risk)**2) / sum(c)``.

        Parameters
        ----------
        cost_ratio : float
            The weight ``c`` of an event. That of a non-event is 1.

        Returns
        -------
        Measures
            ``weighted_brier``, and ``null_brier``, the score of the best constant risk.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().weighted_brier(4).to_frame()["estimate"].round(3).to_dict()
        {'weighted_brier': 0.257, 'null_brier': 0.24}
        """
        return compute_weighted_brier(self.predictions, cost_ratio, self.level)

    def brier_parts(self) -> Measures:
        """Decompose the Brier score as ``calibration - discrimination + uncertainty``.

        The risks are recalibrated by isotonic regression, so no bins are chosen.

        Returns
        -------
        Measures
            The score and its three components.

        References
        ----------
        Dimitriadis T, Gneiting T, Jordan AI (2021). Stable reliability diagrams for probabilistic
        classifiers. PNAS 118, e2016191118.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().brier_parts().to_frame()["estimate"].round(3).to_dict()
        {'brier': 0.108, 'calibration': 0.001, 'discrimination': 0.015, 'uncertainty': 0.122}
        """
        return decompose_brier(self.predictions, self.level)

    def _build_display_table(self) -> pd.DataFrame:
        return self.to_frame().round(10)

    def _require_source(self, operation: str) -> ValidationSource:
        if self.source is None:
            raise ClinpredError(
                f"{operation} requires the input data, which the validation of one group, of "
                "held-out predictions or within a comparison does not retain. Call validate() on "
                "those rows."
            )
        return self.source


def compute_roc_curve(predictions: Predictions, scores: FloatArray) -> pd.DataFrame:
    """Return the ROC curve of ``scores``, with the outcomes and weights of ``predictions``."""
    ranks, rank_count = compute_dense_ranks(scores)
    thresholds = np.full(rank_count + 1, np.inf)
    np.minimum.at(thresholds, ranks, scores)
    weights = predictions.combined_weights * [predictions.response, 1 - predictions.response]
    positives = compute_tail_sums(sum_by_group(ranks, weights, rank_count + 1))
    true_rate, false_rate = divide_or_nan(positives, positives[:, :1])
    return pd.DataFrame(
        {"threshold": thresholds, "sensitivity": true_rate, "specificity": 1 - false_rate}
    )


def split_groups(validation: Validation) -> tuple[Validation, Any]:
    """Return the validation of all patients, and its ``Subgroups`` or None."""
    return getattr(validation, "overall", validation), getattr(validation, "groups", None)
