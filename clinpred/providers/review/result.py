"""The result of comparing providers' observed and expected events."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.options import check_booleans, reject_options
from clinpred.providers.inputs.provider_index import GroupColumns, check_column_names
from clinpred.providers.review import charts, wording
from clinpred.providers.review.analysis import COUNT_COLUMNS, ReviewAnalysis
from clinpred.providers.review.case_notes import list_low_risk_events
from clinpred.providers.review.dispersion import Dispersion
from clinpred.providers.review.shrinkage import Shrunken, shrink_ratios
from clinpred.result import INTERVAL_COLUMNS, Result
from clinpred.suppression.rules import RuleName, select_rule
from clinpred.tables.output_files import PathLike

type ReportWriter = Callable[..., Path]
"""Takes an analysis and the arguments of ``report``. A higher layer supplies it."""

_DISPLAY_COLUMNS = [*COUNT_COLUMNS, "expected", *INTERVAL_COLUMNS, "p_value", "q_value", "flag"]
_PEER_DISPLAY_COLUMNS = [
    *COUNT_COLUMNS, "peer_ratio", "peer_p_value", "peer_flag", "expected", *INTERVAL_COLUMNS, "flag"
]  # fmt: skip


@dataclass(frozen=True, repr=False, eq=False)
class OEReview(Result):
    """Observed against expected events (O/E), by provider.

    ``oe_ratio``, ``oe_from_counts`` and ``ClinicalModel.oe_ratio`` return it. The intervals,
    p-values, flags and control limits come from one test, so they agree. Every table, sentence and
    plot obeys the suppression rule, if there is one.

    Examples
    --------
    >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
    >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
    >>> review.to_frame()[["estimate", "flag"]]
              estimate         flag
    hospital
    A              0.9  as expected
    B              2.0         high
    C              1.1  as expected
    """

    _analysis: ReviewAnalysis
    _write_report: ReportWriter

    @property
    def level(self) -> float:
        """The confidence level of the intervals and flags."""
        return self._analysis.level

    @property
    def origin(self) -> str:
        """The origin of E: ``apparent``, ``external``, ``recalibrated`` or ``held out``."""
        source = self._analysis.source
        return source.origin if source.shift is None else "recalibrated"

    def to_frame(self, *, scale: float = 1) -> pd.DataFrame:
        """Return the table of results, with a row for each provider.

        Parameters
        ----------
        scale : float, default 1
            The multiplier of every ratio, such as 100. It changes no flag.

        Returns
        -------
        pandas.DataFrame
            The counts ``n``, ``excluded``, ``observed``, ``expected`` and ``excess`` (O - E), and:

            - ``estimate``, ``lower``, ``upper``: O/E and its confidence interval.
            - ``p_value``, ``q_value``: two-sided, and adjusted for the false-discovery rate.
            - ``limit_lower``, ``limit_upper``: the control limits of O/E. They are 0 and infinity
              where no count could be flagged.
            - ``detectable``: the true O/E that would be flagged high with 80% power.
            - ``chance``: the probability of a flag if the provider is as expected.
            - ``adjusted_rate``, ``adjusted_lower``, ``adjusted_upper``: O/E and its interval
              times the reference rate, where there is one.
            - ``flag``: ``high`` exactly when O/E is above ``limit_upper``; or ``low``,
              ``as expected``, ``too small``, ``suppressed`` or ``suppressed at source``.

            With ``has_peers``, these columns compare a provider with the others in its period:

            - ``peer_expected``, ``peer_ratio``: the events that a typical peer would have had with
              these patients, and the observed count over that.
            - ``peer_p_value``, ``peer_q_value``, ``peer_limit_lower``, ``peer_limit_upper``,
              ``peer_chance``: as above, for ``peer_ratio``.
            - ``peer_flag``: as ``flag``, or ``too few peers``.

            With ``names``, the first column is ``name``.

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> review.to_frame(scale=100)["estimate"].round().tolist()
        [90.0, 200.0, 110.0]
        """
        return self._analysis.build_published_table(scale)

    @property
    def flagged(self) -> pd.DataFrame:
        """The rows of ``to_frame()`` whose flag is ``high`` or ``low``."""
        return self._analysis.flagged

    @property
    def has_peers(self) -> bool:
        """Whether the table has ``peer_flag``, which needs 10 providers in a period."""
        return self._analysis.has_peers

    @property
    def peer_flagged(self) -> pd.DataFrame:
        """The rows of ``to_frame()`` whose ``peer_flag`` is ``high`` or ``low``, if it has one."""
        return self._analysis.select_flagged("peer_flag") if self.has_peers else self.flagged[:0]

    @property
    def periods(self) -> pd.Index:
        """The labels of the periods in calendar order, named as their index level. May be empty."""
        return pd.Index(self._analysis.periods, name=self._analysis.period_name)

    @property
    def levels(self) -> dict[tuple[str, ...], OEReview]:
        """A review for each level of the hierarchy, in total and by period, coarsest first."""
        return {names: self.aggregate(names) for names in self._analysis.list_levels()}

    @property
    def chance_flags(self) -> float:
        """The expected number of flags if every published provider were as expected."""
        return self._analysis.chance_flags

    @property
    def dispersion(self) -> Dispersion:
        """The variation between providers beyond chance: ``factor``, ``sd`` and ``p_value``."""
        return self._analysis.dispersion

    @property
    def overall(self) -> pd.Series:
        """O/E of all published providers pooled, with no allowance for variation between them."""
        return self._analysis.overall.copy()

    @property
    def findings(self) -> tuple[str, ...]:
        """The results in sentences for a committee."""
        return wording.describe_findings(self._analysis)

    @property
    def methods(self) -> str:
        """A paragraph that describes the methods, for a report or a paper."""
        return wording.describe_methods(self._analysis)

    @property
    def title(self) -> str:
        """The heading of the printed result."""
        return wording.describe_title(self._analysis)

    @property
    def notes(self) -> tuple[str, ...]:
        """The findings, the origin of the expected counts, and notes on the data."""
        return *self.findings, *wording.describe_inputs(self._analysis)

    def aggregate(self, by: GroupColumns) -> OEReview:
        """Return the review of totals over the index levels that are not in ``by``.

        A total over rolling periods counts each patient once.

        Parameters
        ----------
        by : str or list of str
            The index levels to keep, such as ``"hospital"``, or ``"quarter"`` for all providers
            together in each period.

        Returns
        -------
        OEReview

        Examples
        --------
        >>> data = {"hospital": list("AABB"), "year": [2024, 2025] * 2, "o": [9, 14, 12, 8]}
        >>> review = cp.oe_from_counts(
        ...     data | {"e": [10] * 4}, observed="o", expected="e", by=["hospital", "year"]
        ... )
        >>> review.aggregate("hospital").to_frame()["observed"].tolist()
        [23, 20]
        """
        return replace(self, _analysis=self._analysis.aggregate(check_column_names(by)))

    def select_period(self, period: object = None) -> OEReview:
        """Return the rows of one period, with the same flags, as for a funnel plot.

        Parameters
        ----------
        period : optional
            The label of the period. The default is the latest.

        Returns
        -------
        OEReview

        Examples
        --------
        >>> data = {"hospital": list("AABB"), "year": [2024, 2025] * 2, "o": [9, 14, 12, 8]}
        >>> review = cp.oe_from_counts(
        ...     data | {"e": [10] * 4}, observed="o", expected="e", by=["hospital", "year"]
        ... )
        >>> review.select_period().to_frame()["observed"].to_dict()
        {'A': 14, 'B': 8}
        """
        return replace(self, _analysis=self._analysis.select_period(period))

    def drill_down(
        self, provider: object, by: str, *, period: object = None, peers: bool = True
    ) -> OEReview:
        """Divide one provider's result into parts, with the most excess events first.

        A part's peers are the same part of the other providers.

        Parameters
        ----------
        provider : object or tuple
            A code or display name, or a tuple such as ``(hospital, specialty)``.
        by : str
            Any column of the data, such as the diagnosis group.
        period : optional
            The label of one period. The default is all periods together.
        peers : bool, default True
            False omits the comparison of each part with its peers, which is faster.

        Returns
        -------
        OEReview

        Examples
        --------
        >>> data = {"hospital": list("AABB"), "ward": ["x", "y"] * 2, "o": [9, 24, 12, 8]}
        >>> review = cp.oe_from_counts(
        ...     data | {"e": [10] * 4}, observed="o", expected="e", by="hospital"
        ... )
        >>> review.drill_down("A", by="ward").to_frame()["excess"].to_dict()
        {'y': 14.0, 'x': -1.0}
        """
        check_booleans(peers=peers)
        parts = self._analysis.drill_down(provider, by, period)
        return replace(self, _analysis=parts if peers else parts.omit_peers())

    def list_low_risk_events(
        self, provider: object = None, *, period: object = None, max_risk: float = 0.05
    ) -> pd.DataFrame:
        """List the patients who had the event despite a low risk, for a review of case notes.

        The list identifies patients. No report or workbook contains it, and a suppressed review
        raises an error.

        Parameters
        ----------
        provider : object or tuple, optional
            A code or display name, or a tuple such as ``(hospital, specialty)``. The default is
            all providers.
        period : optional
            The label of one period. The default is all periods.
        max_risk : float, default 0.05
            The highest predicted risk to list.

        Returns
        -------
        pandas.DataFrame
            The rows of the data, lowest risk first, after a column ``predicted_risk``.

        Examples
        --------
        >>> data = {"hospital": list("AABB"), "died": [1, 1, 0, 1], "p": [0.01, 0.2, 0.02, 0.5]}
        >>> review = cp.oe_ratio(data, outcome="died", risk="p", by="hospital")
        >>> review.list_low_risk_events("A").index.tolist()
        [0]
        """
        return list_low_risk_events(self._analysis, provider, period, max_risk)

    def suppressed(self, rule: RuleName) -> OEReview:
        """Return the review for publication, with small counts suppressed.

        Every statistic is recomputed from the providers that remain, and under ``"nhs"`` from
        their rounded counts.

        Parameters
        ----------
        rule : {"cms", "nhs"} or int
            ``"cms"`` suppresses counts from 1 to 10. ``"nhs"`` suppresses counts from 1 to 7 and
            rounds the others to a multiple of 5. A number, such as 5, suppresses counts from 1 to
            that number. All also suppress enough other providers that no total determines a
            suppressed count, at any level of the hierarchy.

        Returns
        -------
        OEReview

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> review.suppressed("cms").to_frame()["flag"].tolist()
        ['suppressed', 'suppressed', 'as expected']
        """
        select_rule(rule, "rule")
        return replace(self, _analysis=self._analysis.suppress_counts(rule))

    def shrunken(self, *, joint: bool | None = None) -> Shrunken:
        """Estimate the ratios from a random-intercept model, which shrinks small providers most.

        A provider's ratio is ``sum(h(eta + u)) / sum(h(eta))`` over its patients, where ``h`` is
        the inverse link, ``eta`` the linear predictor and ``u`` the provider's intercept.

        Parameters
        ----------
        joint : bool, optional
            Whether to refit the model's coefficients together with the intercepts. That is the
            default for a model reviewed on its development data. Otherwise the predictions are an
            offset.

        Returns
        -------
        Shrunken

        References
        ----------
        Krumholz HM, et al. (2006). An administrative claims model suitable for profiling hospital
        performance based on 30-day mortality rates among patients with an acute myocardial
        infarction. Circulation 113, 1683-1692.

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> bool(1 < review.shrunken().to_frame().loc["B", "estimate"] < 2)
        True
        """
        return shrink_ratios(self._analysis, joint)

    def report(
        self,
        path: PathLike,
        *,
        title: str | None = None,
        labels: Mapping[object, object] | None = None,
        drill_down: str | None = None,
    ) -> Path:
        """Write the board paper, as one HTML page or as an Excel workbook of its tables.

        It opens with what changed since the previous period and who needs a look. Each level of
        the hierarchy has totals, a funnel plot and a trend. It obeys the suppression rule.

        Parameters
        ----------
        path : str or pathlib.Path
            The output file, which ends in ``.html`` or ``.xlsx``.
        title : str, optional
            The heading of the page.
        labels : dict, optional
            Display labels of the outcome, the horizon and the grouping columns, as in
            ``{"died": "Death in hospital", "spec": ("Specialty", {320: "Cardiology"})}``.
        drill_down : str, optional
            The column, such as a diagnosis group, by which to list the excess events of one's own
            provider and of those that are high. The default is the second level of the hierarchy.

        Returns
        -------
        pathlib.Path
            The path of the file.

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> review.report("review.html").name
        'review.html'
        """
        return self._write_report(self._analysis, path, title, labels, drill_down)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        levels: Sequence[float] = charts.OUTER_LEVELS,
        scale: float = 1,
        peers: bool = False,
    ) -> Axes:
        """Draw the funnel plot: O/E against expected events, with control limits.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        levels : sequence of float, default (0.998,)
            Levels of further limits. The flags follow the limits at the review's ``level``.
        scale : float, default 1
            The multiplier of every ratio, such as 100.
        peers : bool, default False
            Whether to draw the comparison with peers, as the report does, instead of the model.

        Returns
        -------
        matplotlib.axes.Axes

        References
        ----------
        Spiegelhalter DJ (2005). Funnel plots for comparing institutional performance. Statistics
        in Medicine 24, 1185-1202.

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> review.plot().get_xlabel()
        'Expected events'
        """
        check_booleans(peers=peers)
        if not self.has_peers:
            reject_options("to a review that has no peer_flag", peers=peers)
        return charts.draw_funnel(self._analysis, ax, levels, scale, peers)

    def caterpillar_plot(self, ax: Axes | None = None) -> Axes:
        """Draw each provider's ratio and interval, in order of the ratio.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> [label.get_text() for label in review.caterpillar_plot().get_yticklabels()]
        ['A', 'C', 'B']
        """
        return charts.draw_caterpillar(self.to_frame(), ax, "Observed / expected", self.level)

    def trend_plot(
        self, ax: Axes | None = None, *, providers: Sequence[object] | None = None
    ) -> Axes:
        """Draw O/E over the periods, with a line for each provider.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        providers : sequence, optional
            The providers to draw in colour; the others are grey. The default is up to six: those
            in ``highlight``, then those with the most flags.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = {"hospital": list("AABB"), "year": [2024, 2025] * 2, "o": [9, 14, 12, 8]}
        >>> review = cp.oe_from_counts(
        ...     data | {"e": [10] * 4}, observed="o", expected="e", by=["hospital", "year"]
        ... )
        >>> review.trend_plot(providers=["A"]).get_xlabel()
        'year'
        """
        return charts.draw_trends(self._analysis, ax, providers)

    def _build_display_table(self) -> pd.DataFrame:
        columns = _PEER_DISPLAY_COLUMNS if self.has_peers else _DISPLAY_COLUMNS
        table = self.to_frame().filter(["name", *columns])
        if not self._analysis.source.flow.excluded:
            table = table.drop(columns="excluded")
        nullable = [name for name in table if table[name].dtype == "Int64"]
        return table.assign(**{name: table[name].astype("string").fillna("*") for name in nullable})
