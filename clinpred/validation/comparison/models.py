"""Models compared on the same patients, each against the first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.metrics.accuracy.measures import compute_brier
from clinpred.metrics.calibration.overlay import plot_curves
from clinpred.metrics.discrimination.concordance import compute_concordance_influence
from clinpred.metrics.discrimination.measures import compute_auc
from clinpred.metrics.paired import check_paired, collect_shared_notes
from clinpred.metrics.predictions import PatientCountsMixin, Predictions
from clinpred.metrics.utility.decision_curve import DecisionCurve, build_decision_curve
from clinpred.metrics.utility.reclassification import Reclassification, compute_reclassification
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.intervals import (
    compute_joint_p_value,
    compute_p_value,
    compute_wald_interval,
)
from clinpred.numerics.ranks import compute_dense_ranks
from clinpred.options import check_choice, check_proportion
from clinpred.result import INTERVAL_COLUMNS, Result, format_number
from clinpred.validation.comparison.nested_test import ChiSquared
from clinpred.validation.external.assessment import assess_predictions
from clinpred.validation.external.validation import Validation
lazy from clinpred.plots.overlays import overlay_roc

type ComparisonPlot = Literal["roc", "calibration", "decision"]

_NUMERIC_COLUMNS = [*INTERVAL_COLUMNS, "p_value", "value", "reference"]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(PatientCountsMixin, Result):
    """Paired differences between each model and the first, on the same patients.

    Intervals and p-values come from the differences between the models' influence functions, which
    for the AUC of a binary outcome is DeLong's method.

    Attributes
    ----------
    joint_test : ChiSquared or None
        With three or more models, the test that all AUCs are equal.
    level : float
        The confidence level.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> data["old"] = 0.06 * data["stage"]
    >>> data["new"] = data["old"] * data["histol"] ** 1.5
    >>> list(cp.compare(["old", "new"], data, outcome="rel").performance)
    ['old', 'new']
    """

    predictions: Predictions
    named: Mapping[str, Predictions]
    table: pd.DataFrame
    tests: Mapping[str, ChiSquared]
    joint_test: ChiSquared | None
    level: float

    @cached_property
    def performance(self) -> dict[str, Validation]:
        """The ``Validation`` of each model on these patients, by name."""
        return {
            name: assess_predictions(predictions, self.level)
            for name, predictions in self.named.items()
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each metric and model.

        Returns
        -------
        pandas.DataFrame
            ``estimate`` is the model's ``value`` minus the first model's, ``reference``, with
            limits and ``p_value``. For a test of nested models it is the chi-squared statistic.

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> table = cp.compare(["old", "new"], data, outcome="rel").to_frame()
        >>> table.loc["auc", ["estimate", "value", "reference"]].astype(float).round(3).tolist()
        [0.06, 0.693, 0.632]
        """
        return self.table.copy()

    def reclassification(self, cutoffs: object = None) -> Reclassification:
        """Return the reclassification tables, NRI and IDI of each model against the first.

        Parameters
        ----------
        cutoffs : sequence of float, optional
            The risks that separate the groups. By default the NRI is category-free.

        Returns
        -------
        Reclassification

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> cp.compare(["old", "new"], data, outcome="rel").reclassification([0.2]).title
        'Reclassification at 20%, against old: 4,028 patients, 571 events'
        """
        return compute_reclassification(self.named, cutoffs, self.level)

    def decision_curve(
        self,
        *,
        thresholds: object = None,
        harm: float | Mapping[str, float] | None = None,
        prevalence: float | None = None,
    ) -> DecisionCurve:
        """Return the decision curves of all the models.

        Parameters
        ----------
        thresholds, harm, prevalence : optional
            As in :func:`clinpred.decision_curve`.

        Returns
        -------
        DecisionCurve

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> cp.compare(["old", "new"], data, outcome="rel").decision_curve().strategies
        ('old', 'new', 'treat all', 'treat none')
        """
        return build_decision_curve(
            self.named, thresholds=thresholds, harm=harm, prevalence=prevalence, level=self.level
        )

    def plot(self, ax: Axes | None = None, *, kind: ComparisonPlot | None = None) -> Axes:
        """Overlay the curves of the models.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        kind : {"roc", "calibration", "decision"}, optional
            By default ``"roc"`` for risks, and otherwise ``"calibration"``.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> ax = cp.compare(["old", "new"], data, outcome="rel").plot(kind="decision")
        """
        is_risk = self.predictions.outcome.is_risk
        plotters = {
            "roc": self.roc_plot,
            "calibration": self.calibration_plot,
            "decision": lambda ax: self.decision_curve().plot(ax),
        }
        kind = ("roc" if is_risk else "calibration") if kind is None else kind
        return plotters[check_choice("kind", kind, plotters)](ax)

    def roc_plot(self, ax: Axes | None = None) -> Axes:
        """Overlay the ROC curves of the models.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> ax = cp.compare(["old", "new"], data, outcome="rel").roc_plot()
        """
        curves = {name: validation.roc_curve() for name, validation in self.performance.items()}
        aucs = [validation.estimates["auc"].value for validation in self.performance.values()]
        return overlay_roc(curves, aucs, ax)

    def calibration_plot(self, ax: Axes | None = None) -> Axes:
        """Overlay the calibration curves of the models.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> ax = cp.compare(["old", "new"], data, outcome="rel").calibration_plot()
        """
        return plot_curves(
            {name: validation.calibration for name, validation in self.performance.items()}, ax
        )

    @property
    def title(self) -> str:
        name, first = next(iter(self.named.items()))
        suffix = " (apparent)" if self._apparent_names else ""
        return f"Differences from {name}{suffix}: {first.describe()}"

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self._iterate_cautions(), *collect_shared_notes(self.named.values()))

    @property
    def _apparent_names(self) -> list[str]:
        return [name for name, predictions in self.named.items() if predictions.is_apparent]

    def _iterate_cautions(self) -> Iterator[str]:
        if joint_test := self.joint_test:
            yield f"Test that all AUCs are equal: {_format_test(joint_test)}."
        for name, test in self.tests.items():
            kind = "Wald" if test.name == "wald" else "Likelihood-ratio"
            yield f"{kind} test for {name}: {_format_test(test)}."
        if self.tests:
            yield (
                "Other p-values of nested models are withheld: on the development data, DeLong's "
                "test and its like are not valid, and their intervals are only a rough guide."
            )
        if self._apparent_names:
            names = ", ".join(self._apparent_names)
            yield f"Fitted to these data, and so flattered by them: {names}."
        if "auc" in self.table.index and self.table.estimate[["auc"]].isna().any():
            yield "An AUC needs patients with and without the event."
        yield from self.predictions.describe_sparse_followup()


def compare_predictions(
    named: Mapping[str, Predictions],
    *,
    tests: Mapping[str, ChiSquared] | None = None,
    thresholds: object = None,
    level: float = 0.95,
) -> Comparison:
    """Compare predictions. ``tests`` holds the test of each model that is nested with the first."""
    first = check_paired(named, 2)
    level, tests = check_proportion("level", level), tests or {}
    others, rows, joint_test = list(named)[1:], [], None
    for name, values, covariance, df in _iterate_paired_metrics(named):
        differences, se = values[1:] - values[0], np.sqrt(covariance.diagonal())
        differences[np.abs(differences) < 1e-13 * abs(values[0])] = 0  # rounding is no evidence
        p_values = np.where(
            differences == 0, 1.0, compute_p_value(divide_or_nan(differences, se), df)
        )
        p_values[[other in tests for other in others]] = np.nan
        lower, upper = compute_wald_interval(differences, se, level, df=df)
        if name == "auc":  # without a variance, each AUC has the limits 0 and 1
            is_unbounded = np.isnan(se) & ~np.isnan(differences)
            lower, upper = np.where(is_unbounded, [[-1], [1]], [lower, upper])
        results = zip(others, differences, lower, upper, p_values, values[1:], strict=True)
        rows += [(name, *row, values[0]) for row in results]
        if name == "auc" and len(others) > 1:
            apparent_count = sum(model.origin == "apparent" for model in named.values())
            joint_test = _test_equal_aucs(differences, covariance, df.min(), apparent_count)
    missing_pair = (np.nan, np.nan)
    rows += [
        (test.name, name, test.statistic, *missing_pair, test.p_value, *missing_pair)
        for name, test in tests.items()
    ]
    table = _build_table(rows)
    if thresholds is not None:
        table = pd.concat([table, _compare_net_benefit(named, thresholds, level)])
    return Comparison(first, dict(named), table, dict(tests), joint_test, level)


def _build_table(rows: list[tuple]) -> pd.DataFrame:
    measures, models, *numbers = zip(*rows, strict=True)
    columns = dict(zip(_NUMERIC_COLUMNS, np.array(numbers), strict=True))
    return pd.DataFrame({"model": models} | columns, pd.Index(measures, name="measure"))


def _compute_metrics(predictions: Predictions) -> dict[str, tuple[float, FloatArray]]:
    """Return the value and influence of each measure that suits the outcome."""
    if not predictions.outcome.is_risk:
        return {
            "mse": compute_brier(predictions),
            "mae": predictions.compute_mean(np.abs(predictions.y - predictions.risk)),
        }
    results = {"auc": compute_auc(predictions), "brier": compute_brier(predictions)}
    if predictions.followup is not None:
        ranks = compute_dense_ranks(predictions.risk[None])
        indices = compute_concordance_influence(predictions, *ranks)
        results["harrell_c"], results["uno_c"] = zip(*indices, strict=True)
    return results


def _iterate_paired_metrics(
    named: Mapping[str, Predictions],
) -> Iterator[tuple[str, FloatArray, FloatArray, FloatArray]]:
    """Yield each metric's name and values, and its differences' covariance and df."""
    metrics_by_model = list(map(_compute_metrics, named.values()))
    predictions = next(iter(named.values()))
    for name in metrics_by_model[0]:
        values, influences = zip(*(results[name] for results in metrics_by_model), strict=True)
        differences = np.subtract(influences[1:], influences[0])
        covariance = predictions.variance_estimator.compute_covariance(differences)
        yield name, np.array(values), covariance, predictions.compute_interval_df(differences)


def _test_equal_aucs(
    differences: FloatArray, covariance: FloatArray, design_df: float, apparent_count: int
) -> ChiSquared:
    """Return DeLong's chi-squared test. Models with identical rankings count once.

    If ``design_df`` is finite, the p-value is from Hotelling's F.
    """
    if apparent_count > 1:
        return ChiSquared(
            "auc", np.nan, len(differences), np.nan, "the models were fitted to these data"
        )
    if not np.isfinite(covariance).all() or not covariance.any():
        return ChiSquared("auc", np.nan, 0, np.nan, "the differences have no variance")
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_nonzero = eigenvalues > 1e-10 * eigenvalues[-1]
    statistic = ((differences @ eigenvectors[:, is_nonzero]) ** 2 / eigenvalues[is_nonzero]).sum()
    df = int(is_nonzero.sum())
    denominator_df = max(design_df - df + 1, 1)
    adjusted = statistic * (1 if np.isinf(design_df) else denominator_df / design_df)
    p_value = compute_joint_p_value(adjusted, df, denominator_df)
    return ChiSquared("auc", float(statistic), df, p_value)


def _compare_net_benefit(
    named: Mapping[str, Predictions], thresholds: object, level: float
) -> pd.DataFrame:
    curve = build_decision_curve(named, thresholds=thresholds, level=level)
    table = curve.difference(against=curve.strategies[0]).rename(columns={"strategy": "model"})
    table = table[table.model.isin(list(named))]
    reference = np.tile(curve.benefit.values[:, 0], len(named) - 1)
    table = table.assign(value=table.estimate + reference, reference=reference)
    return table.set_axis(pd.Index(["net_benefit"] * len(table), name="measure"))


def _format_test(test: ChiSquared) -> str:
    if test.reason:
        return f"none, since {test.reason}"
    statistic, p_value = format_number(test.statistic), format_number(test.p_value)
    return f"chi-squared {statistic} on {test.df} df, p = {p_value}"
