"""Decision curves: the net benefit of acting on a model, against treating all or none."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, DataError, format_values
from clinpred.messages import Option
from clinpred.metrics.paired import check_paired, collect_shared_notes
from clinpred.metrics.predictions import PatientCountsMixin, Predictions
from clinpred.metrics.utility.net_benefit import NetBenefit
from clinpred.metrics.utility.positives import ALL, NONE, check_thresholds
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.tolerance import TOLERANCE
from clinpred.options import check_choice, check_proportion, reject_options
from clinpred.result import INTERVAL_COLUMNS, Result, format_percent
lazy from clinpred.plots.decision import plot_decision, plot_evpi

type DecisionPlot = Literal["net_benefit", "standardised", "interventions_avoided", "evpi"]

DEFAULT_STRATEGIES = ("treat all", "treat none")
_DISPLAYED_THRESHOLDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)


@dataclass(frozen=True, repr=False, eq=False)
class DecisionCurve(PatientCountsMixin, Result):
    """The net benefit of each strategy at each risk threshold.

    At threshold t a patient is positive if risk >= t and risk > 0. Net benefit per patient is
    ``TP/n - FP/n * t/(1 - t) - harm``. For a time to event, positives are divided by their
    observed risk; with ``censoring_model="kaplan_meier"``, as in dcurves. Intervals are pointwise,
    treat the risks as fixed, and combine the Jeffreys limits of the cell counts in quadrature.

    References
    ----------
    Vickers AJ, Elkin EB (2006). Decision curve analysis: a novel method for evaluating prediction
    models. Medical Decision Making 26, 565-574.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.decision_curve().strategies
    ('model', 'treat all', 'treat none')
    """

    predictions: Predictions
    strategies: tuple[str, ...]
    benefit: NetBenefit
    level: float
    has_explicit_thresholds: bool

    @property
    def thresholds(self) -> FloatArray:
        """The thresholds, in ascending order."""
        return self.benefit.thresholds.copy()

    @property
    def prevalence(self) -> float:
        """The stated prevalence, or else the observed risk."""
        return self.benefit.event_rate

    def to_frame(self) -> pd.DataFrame:
        """Return the net benefit and its components.

        Returns
        -------
        pandas.DataFrame
            By ``strategy`` and ``threshold``: ``estimate`` with its limits, ``standardised``,
            ``interventions_avoided``, and ``true_positives`` and ``false_positives`` per patient.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.decision_curve(thresholds=[0.2]).to_frame().iloc[:, :5].round(3)
             strategy  threshold  estimate  lower  upper
        0       model        0.2     0.034  0.027  0.042
        1   treat all        0.2    -0.073 -0.086 -0.059
        2  treat none        0.2     0.000  0.000  0.000
        """
        benefit = self.benefit
        rates = np.where(benefit.positives.has_short_followup[:, None], np.nan, benefit.rates)
        return self._build_table(
            lambda index: benefit.estimate_difference(index, NONE, self.level)
        ).assign(
            standardised=divide_or_nan(benefit.values, benefit.event_rate).T.ravel(),
            interventions_avoided=divide_or_nan(
                benefit.values.T - benefit.values[:, ALL], benefit.odds
            ).ravel(),
            true_positives=rates[:, 1].T.ravel(),
            false_positives=rates[:, 0].T.ravel(),
        )

    def standardised(self) -> pd.DataFrame:
        """Return net benefit divided by prevalence: the fraction of a perfect model's.

        Returns
        -------
        pandas.DataFrame
            ``estimate`` and its limits, by ``strategy`` and ``threshold``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.decision_curve(thresholds=[0.2]).standardised()["estimate"].round(2).tolist()
        [0.24, -0.51, 0.0]
        """
        return self._build_table(
            lambda index: self.benefit.estimate_standardised(index, self.level)
        )

    def interventions_avoided(self) -> pd.DataFrame:
        """Return the net interventions avoided per patient, ``(NB - NB_all) * (1 - t) / t``.

        Returns
        -------
        pandas.DataFrame
            ``estimate`` and its limits, by ``strategy`` and ``threshold``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> curve = model.decision_curve(thresholds=[0.2])
        >>> curve.interventions_avoided()["estimate"].round(2).tolist()
        [0.43, 0.0, 0.29]
        """
        benefit = self.benefit
        return self._build_table(
            lambda index: divide_or_nan(
                benefit.estimate_difference(index, ALL, self.level), benefit.odds
            )
        )

    def difference(self, strategy: str | None = None, against: str = "treat all") -> pd.DataFrame:
        """Return paired differences in net benefit.

        Parameters
        ----------
        strategy : str, optional
            The strategy to compare. By default, every other one.
        against : str
            The strategy whose net benefit is subtracted.

        Returns
        -------
        pandas.DataFrame
            ``estimate`` and its limits, by ``strategy`` and ``threshold``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.decision_curve(thresholds=[0.2]).difference("model").round(3)
          strategy  threshold  estimate  lower  upper
        0    model        0.2     0.107  0.096  0.117
        """
        base = self._get_strategy_index("against", against)
        if strategy is not None and self._get_strategy_index("strategy", strategy) == base:
            raise ClinpredError(f"Both strategies are {against!r}. Name two different ones.")
        table = self._build_table(
            lambda index: self.benefit.estimate_difference(index, base, self.level)
        )
        is_selected = table.strategy != against if strategy is None else table.strategy == strategy
        return table[is_selected].reset_index(drop=True)

    def useful_range(self, *, confident: bool = False) -> pd.DataFrame:
        """Return the ranges of thresholds in which a model exceeds both default strategies.

        Parameters
        ----------
        confident : bool
            Require the lower limits of both differences to exceed zero.

        Returns
        -------
        pandas.DataFrame
            ``strategy``, ``start`` and ``end``, with a row for each range.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.decision_curve(thresholds=[0.1, 0.2, 0.3]).useful_range()
          strategy  start  end
        0    model    0.1  0.3
        """
        benefit, ranges = self.benefit, []
        for index, name in enumerate(self.strategies[:ALL]):
            margins = [
                benefit.estimate_difference(index, base, self.level)[int(confident)]
                for base in (ALL, NONE)
            ]
            edges = np.flatnonzero(np.diff(np.minimum(*margins) > TOLERANCE, prepend=0, append=0))
            ranges += [
                (name, benefit.thresholds[i], benefit.thresholds[j - 1])
                for i, j in edges.reshape(-1, 2)
            ]
        return pd.DataFrame(ranges, columns=["strategy", "start", "end"])

    def average(self, thresholds: Any, *, against: str = "treat none") -> pd.DataFrame:
        """Return net benefit averaged over a distribution of patients' thresholds.

        A patient's threshold is assumed to be independent of their risk.

        Parameters
        ----------
        thresholds : mapping, sequence or frozen scipy distribution
            ``{threshold: proportion of patients}``, equally common thresholds, or a distribution,
            which is evaluated at 500 quantiles.
        against : str
            The strategy whose net benefit is subtracted.

        Returns
        -------
        pandas.DataFrame
            ``estimate`` and its limits, indexed by ``strategy``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.decision_curve().average({0.1: 0.7, 0.2: 0.3})["estimate"].round(3).to_dict()
        {'model': 0.053, 'treat all': 0.011, 'treat none': 0.0}
        """
        base = self._get_strategy_index("against", against)
        points, proportions = _parse_threshold_distribution(thresholds)
        rows = replace(self.benefit, thresholds=points).estimate_average(
            proportions, base, self.level
        )
        return pd.DataFrame(rows, pd.Index(self.strategies, name="strategy"), INTERVAL_COLUMNS)

    def evpi(self) -> pd.DataFrame:
        """Return the expected value of perfect information, in net true positives per patient.

        It is the expected loss from choosing the strategy that is best in this sample,
        ``E max(NB) - max E(NB)``, with the net benefits jointly normal.

        Returns
        -------
        pandas.DataFrame
            ``threshold``, ``evpi`` and the ``best`` strategy in the sample.

        References
        ----------
        Sadatsafavi M, Lee TY, Wynants L, Vickers AJ, Gustafson P (2023). Value-of-information
        analysis for external validation of risk prediction models. Medical Decision Making 43,
        564-575.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.decision_curve(thresholds=[0.05]).evpi().round(4)
           threshold    evpi   best
        0       0.05  0.0001  model
        """
        benefit = self.benefit
        is_best = benefit.values >= benefit.values.max(axis=1, keepdims=True) - TOLERANCE
        best = np.array(self.strategies[::-1], object)[is_best[:, ::-1].argmax(1)]
        best[np.isnan(benefit.values).any(axis=1)] = None
        return pd.DataFrame(
            {"threshold": benefit.thresholds, "evpi": benefit.compute_evpi(), "best": best}
        )

    def plot(self, ax: Axes | None = None, *, kind: DecisionPlot = "net_benefit") -> Axes:
        """Draw the curves of all strategies.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        kind : {"net_benefit", "standardised", "interventions_avoided", "evpi"}
            The quantity on the vertical axis.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.decision_curve().plot(kind="standardised")
        """
        tables = {
            "net_benefit": self.to_frame,
            "standardised": self.standardised,
            "interventions_avoided": self.interventions_avoided,
            "evpi": self.evpi,
        }
        table = tables[check_choice("kind", kind, tables)]()
        table = table[table.threshold <= self._find_last_plotted_threshold()]
        return plot_evpi(table, ax) if kind == "evpi" else plot_decision(table, kind, ax)

    @property
    def title(self) -> str:
        origins = [model.origin for model in self.benefit.models if model.origin != "external"]
        basis = "corrected for optimism" if self.benefit.optimism else "".join(origins[:1])
        return f"Net benefit{f' ({basis})' if basis else ''}: {self.predictions.describe()}"

    @property
    def notes(self) -> tuple[str, ...]:
        benefit, ranges = self.benefit, self.useful_range()
        notes = [
            _describe_useful_range(name, ranges[ranges.strategy == name])
            for name in self.strategies[:ALL]
        ]
        harms = zip(self.strategies, benefit.harms, strict=True)
        notes += [f"A harm of {harm:g} is subtracted from {name}." for name, harm in harms if harm]
        if benefit.prevalence is not None:
            notes.append(
                f"Prevalence is set to {format_percent(benefit.prevalence)} and taken as known."
            )
        if benefit.optimism is not None:
            notes.append("Intervals are the apparent ones, moved and widened by the optimism.")
        elif any(model.is_apparent for model in benefit.models):
            notes.append("Net benefit is optimistic on the data that a model was fitted to.")
        if np.isnan(benefit.values).any():
            notes.append("Net benefit is blank where the positives' follow-up ends too early.")
        return (*notes, *collect_shared_notes(benefit.models))

    def _build_display_table(self) -> pd.DataFrame:
        benefit = self.benefit
        rows = np.flatnonzero(np.isin(benefit.thresholds, _DISPLAYED_THRESHOLDS))
        if self.has_explicit_thresholds:
            rows = np.unique(np.linspace(0, len(benefit.thresholds) - 1, 12).round().astype(int))
        table = pd.DataFrame(benefit.values, columns=list(self.strategies))
        if len(benefit.models) == 1:
            for index, limit in enumerate(benefit.estimate_difference(0, NONE, self.level)[1:], 1):
                table.insert(
                    index, f"{INTERVAL_COLUMNS[index]} {format_percent(self.level)}", limit, True
                )
        return table.iloc[rows].set_axis(
            pd.Index(map(format_percent, benefit.thresholds[rows]), name="threshold")
        )

    def _find_last_plotted_threshold(self) -> float:
        """Return the largest threshold to draw: by default, just past the last net benefit."""
        benefit = self.benefit
        is_negligible = ~(benefit.values > 0.03 * benefit.event_rate).any(axis=1)
        if self.has_explicit_thresholds or not is_negligible.any():
            return 1.0
        return max(1.2 * benefit.thresholds[is_negligible][0], benefit.thresholds[9])

    def _get_strategy_index(self, option: str, name: str) -> int:
        return self.strategies.index(check_choice(option, name, self.strategies))

    def _build_table(self, compute_limits: Callable[[int], FloatArray]) -> pd.DataFrame:
        thresholds, count = self.benefit.thresholds, len(self.strategies)
        values = np.hstack([compute_limits(index) for index in range(count)])
        return pd.DataFrame(
            {
                "strategy": np.repeat(self.strategies, len(thresholds)),
                "threshold": np.tile(thresholds, count),
                **dict(zip(INTERVAL_COLUMNS, values, strict=True)),
            }
        )


def build_decision_curve(
    models: Mapping[str, Predictions],
    *,
    thresholds: object = None,
    harm: float | Mapping[str, float] | None = None,
    prevalence: float | None = None,
    level: float = 0.95,
) -> DecisionCurve:
    """Return the decision curves of predictions for the same patients.

    Thresholds default to 1%, 2% ... 99%, and also 0.1% ... 0.9% for a risk below 2%. ``harm`` is
    the cost of using a model, in true positives per patient: one for all, or one for each name.
    """
    first, level = check_paired(models), check_proportion("level", level)
    first.outcome.require_risk("A decision curve")
    if reserved_names := [name for name in models if name in DEFAULT_STRATEGIES]:
        raise ClinpredError(
            f"{format_values(reserved_names)} names a default strategy. Choose another name."
        )
    if prevalence is not None:
        prevalence = _check_prevalence(first, prevalence)
    if thresholds is None:
        is_rare = (prevalence or (first.events or 0) / first.n) < 0.02
        points = np.r_[np.arange(1, 10 * is_rare) / 1000, np.arange(1, 100) / 100]
    else:
        points = np.unique(check_thresholds("thresholds", thresholds))
    benefit = NetBenefit(tuple(models.values()), points, _check_harms(harm, models), prevalence)
    return DecisionCurve(
        first, (*models, *DEFAULT_STRATEGIES), benefit, level, thresholds is not None
    )


def _check_prevalence(predictions: Predictions, prevalence: float) -> float:
    if predictions.outcome.is_timed:
        reject_options(
            "to a time to event, whose risk comes from the follow-up", prevalence=prevalence
        )
    if np.ptp(predictions.y) == 0:
        raise DataError(
            t"{Option('prevalence')} needs both cases and controls, but "
            t"{predictions.outcome.text!r} has one value in these data. Give data with both."
        )
    return check_proportion("prevalence", prevalence)


def _check_harms(
    harm: float | Mapping[str, float] | None, names: Mapping[str, object]
) -> FloatArray:
    harms = harm if isinstance(harm, Mapping) else dict.fromkeys(names, 0 if harm is None else harm)
    for name, value in harms.items():
        check_choice("harm", name, names)
        if not isinstance(value, Real) or not 0 <= float(value) < 1:
            raise ClinpredError(
                t"{Option('harm', value)} must be at least 0 and below 1. If you would test at "
                t"most 50 patients to find one event, it is 1/50."
            )
    return np.array([*(harms.get(name, 0) for name in names), 0, 0], float)


def _parse_threshold_distribution(distribution: Any) -> tuple[FloatArray, FloatArray]:
    """Return the distinct thresholds of ``distribution``, and the proportion at each."""
    if hasattr(distribution, "ppf"):
        distribution = distribution.ppf((np.arange(500) + 0.5) / 500)
    is_mapping = isinstance(distribution, Mapping)
    points = check_thresholds("thresholds", list(distribution) if is_mapping else distribution)
    proportions = list(distribution.values()) if is_mapping else [1] * len(points)
    if not all(
        isinstance(value, Real) and 0 <= float(value) < np.inf for value in proportions
    ) or not sum(proportions):
        raise ClinpredError(
            f"The shares of patients are {format_values(proportions)}, but must be 0 or more and "
            "not all 0."
        )
    points, codes = np.unique(points, return_inverse=True)
    totals = np.bincount(codes, np.array(proportions, float))
    return points[totals > 0], totals[totals > 0] / totals.sum()


def _describe_useful_range(name: str, ranges: pd.DataFrame) -> str:
    spans = [
        format_percent(start)
        if start == end
        else f"{format_percent(start)} to {format_percent(end)}"
        for start, end in zip(ranges.start, ranges.end, strict=True)
    ]
    description = f"at thresholds of {', '.join(spans)}" if spans else "at none of these thresholds"
    return f"Net benefit of {name} is above both treat all and treat none {description}."
