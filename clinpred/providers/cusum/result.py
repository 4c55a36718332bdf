"""The result of monitoring providers by a risk-adjusted CUSUM."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.options import check_booleans
from clinpred.providers.cusum.analysis import CusumAnalysis
from clinpred.providers.inputs.provider_index import format_provider_label
from clinpred.providers.review.charts import select_providers
from clinpred.result import Result
from clinpred.tables.output_files import PathLike
lazy from clinpred.plots.monitoring import plot_calendar_cusum, plot_cusum, plot_vlad

MAX_LISTED_SIGNALS = 10


@dataclass(frozen=True, repr=False, eq=False)
class Cusum(Result):
    """A risk-adjusted CUSUM chart for each provider and direction.

    ``cusum`` returns it. Cases are numbered from 1 within a provider. With ``suppress``, no
    table, sentence or plot refers to a case: they hold the calendar charts of ``report``.

    Examples
    --------
    >>> data = {"day": [1, 2, 3, 4], "died": [0, 1, 1, 1], "risk": [0.25] * 4}
    >>> chart = cp.cusum(data, outcome="died", risk="risk", order="day", threshold=0.9)
    >>> chart.signals[["case", "direction"]]
       case direction
    0     3     worse
    """

    _analysis: CusumAnalysis
    _write_report: Callable[..., Path]

    def to_frame(self) -> pd.DataFrame:
        """Return the charts as a table, with a row for each case and direction.

        Tied cases all show the values at the end of their batch, whose last case holds any signal.

        Returns
        -------
        pandas.DataFrame
            ``provider``, ``case``, ``order``, ``observed``, ``expected``, ``direction``, and:

            - ``row``: the case's index label in the data.
            - ``vlad``: the cumulative sum of expected minus observed events.
            - ``estimate``: the CUSUM, between ``lower`` (0) and ``upper`` (the threshold).
            - ``signal``: whether the CUSUM reached the threshold at this case.

            With ``suppress``, a row is a block of periods, from ``start`` to ``end``. Its
            ``estimate`` is its rounded peak, and ``signals`` counts its signals.

        Examples
        --------
        >>> data = {"day": [1, 2, 3, 4], "died": [0, 1, 1, 1], "risk": [0.25] * 4}
        >>> chart = cp.cusum(data, outcome="died", risk="risk", order="day", threshold=0.9)
        >>> chart.to_frame()["estimate"].round(2).tolist()
        [0.0, 0.47, 0.94, 0.47]
        """
        analysis = self._analysis
        if not analysis.rule:
            return analysis.cases.copy()
        blocks, labels = analysis.blocks, np.array(analysis.period_labels)
        charts = analysis.summary.iloc[blocks["chart"]]
        columns = {
            "provider": charts.index.to_flat_index(),
            "direction": charts["direction"].to_numpy(),
            "start": labels[blocks["start"]],
            "end": labels[blocks["end"]],
        }
        return pd.DataFrame(columns).join(blocks[["estimate", "lower", "upper", "signals"]])

    @property
    def signals(self) -> pd.DataFrame:
        """The ``provider``, ``case``, ``direction``, ``order`` and ``row`` of each signal.

        With ``suppress``, the rows of ``to_frame()`` that hold a signal.
        """
        if self._analysis.rule:
            return self.to_frame().query("signals > 0").reset_index(drop=True)
        cases, names = self._analysis.cases, ["provider", "case", "direction", "order", "row"]
        return cases.loc[cases["signal"], names].reset_index(drop=True)

    def summary(self) -> pd.DataFrame:
        """Return a table with a row for each provider and direction.

        Returns
        -------
        pandas.DataFrame
            ``direction``; the counts ``n``, ``excluded``, ``observed`` and ``expected``; the
            ``threshold``; its ``run_length``, the mean number of cases to a false signal; and the
            number of ``signals``. With ``suppress``, a hidden provider's values are missing, and
            ``excluded`` is omitted.

        Examples
        --------
        >>> data = {"day": [1, 2, 3, 4], "died": [0, 1, 1, 1], "risk": [0.25] * 4}
        >>> chart = cp.cusum(data, outcome="died", risk="risk", order="day", threshold=0.9)
        >>> chart.summary()[["n", "observed", "signals"]].to_numpy().tolist()
        [[4, 3, 1]]
        """
        return self._analysis.build_published_summary()

    @property
    def title(self) -> str:
        """The heading of the printed result."""
        return "Risk-adjusted CUSUM"

    @property
    def notes(self) -> tuple[str, ...]:
        """The signals, the method, and notes on the data."""
        analysis, signals = self._analysis, self.signals
        descriptions = [
            f"{format_provider_label(signal.provider)} {_locate_signal(signal)} "
            f"({signal.direction})"
            for _, signal in signals[:MAX_LISTED_SIGNALS].iterrows()
        ]
        if len(signals) > MAX_LISTED_SIGNALS:
            descriptions.append(f"{len(signals) - MAX_LISTED_SIGNALS:,} more")
        return (
            f"Signals: {'; '.join(descriptions) or 'none'}. Chance alone would give about "
            f"{analysis.chance_signals:.1f}.",
            *analysis.notes,
            *analysis.describe_suppression(),
        )

    def report(
        self, path: PathLike, *, title: str | None = None, labels: Mapping[str, str] | None = None
    ) -> Path:
        """Write one HTML page, with the signals and a chart for each provider on a calendar axis.

        An exact chart gives each case's outcome and risk, so the page draws only the peak of each
        period, rounded down to a multiple of ``log(odds_ratio)``. Periods are merged until they
        hold 10 cases, and a provider with fewer has no chart or counts. Signals are exact.

        Parameters
        ----------
        path : str or pathlib.Path
            The output file.
        title : str, optional
            The heading of the page.
        labels : dict, optional
            Display labels of the ``by`` columns, as in ``{"op_surgeon": "Surgeon"}``.

        Returns
        -------
        pathlib.Path
            The path of the file.

        Examples
        --------
        >>> data = {"day": range(40), "died": [0, 1] * 20, "risk": [0.25] * 40}
        >>> cp.cusum(data, outcome="died", risk="risk", order="day").report("cusum.html").name
        'cusum.html'
        """
        return self._write_report(self._analysis, path, title=title, labels=labels)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        providers: Sequence[object] | None = None,
        calendar: bool = False,
    ) -> Axes:
        """Draw the CUSUM charts and their thresholds, with improvement downwards.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        providers : sequence, optional
            The providers to draw in colour. The default is all of up to four providers, and
            otherwise the first four that signal.
        calendar : bool, default False
            Whether to draw the calendar charts of ``report``, which show no single case, instead
            of a step for each case. With ``suppress`` they are always drawn.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = {"day": [1, 2, 3, 4], "died": [0, 1, 1, 1], "risk": [0.25] * 4}
        >>> chart = cp.cusum(data, outcome="died", risk="risk", order="day", threshold=0.9)
        >>> chart.plot().get_ylabel()
        'CUSUM (up: worse)'
        """
        check_booleans(calendar=calendar)
        analysis, highlighted = self._analysis, self._select_highlighted(providers, 4)
        if not (calendar or analysis.rule):
            return plot_cusum(self._list_case_charts(), highlighted, ax)
        keys, directions = analysis.summary.index, analysis.summary["direction"].to_numpy()
        charts = [
            (format_provider_label(keys[chart]), blocks.assign(direction=directions[chart]))
            for chart, blocks in analysis.blocks.groupby("chart")
        ]
        return plot_calendar_cusum(charts, highlighted, analysis.period_labels, ax)

    def vlad_plot(
        self, ax: Axes | None = None, *, providers: Sequence[object] | None = None
    ) -> Axes:
        """Draw the variable life-adjusted display (VLAD), with the CUSUM's signals marked.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.
        providers : sequence, optional
            The providers to draw in colour. The default is all of up to eight providers, and
            otherwise the first eight that signal.

        Returns
        -------
        matplotlib.axes.Axes

        References
        ----------
        Lovegrove J, Valencia O, Treasure T, Sherlaw-Johnson C, Gallivan S (1997). Monitoring the
        results of cardiac surgery by variable life-adjusted display. Lancet 350, 1128-1130.

        Examples
        --------
        >>> data = {"day": [1, 2, 3, 4], "died": [0, 1, 1, 1], "risk": [0.25] * 4}
        >>> chart = cp.cusum(data, outcome="died", risk="risk", order="day", threshold=0.9)
        >>> chart.vlad_plot().get_ylabel()
        'Expected minus observed events'
        """
        if self._analysis.rule:
            raise ClinpredError(
                t"A VLAD's steps give each case's outcome and risk, so it is not drawn with "
                t"{Option('suppress')}. Use plot() or report()."
            )
        return plot_vlad(self._list_case_charts(), self._select_highlighted(providers, 8), ax)

    def _list_case_charts(self) -> list[tuple[str, pd.DataFrame]]:
        names = map(format_provider_label, self._analysis.summary.index)
        charts = zip(names, self._analysis.list_case_charts(), strict=True)
        return [(name, cases) for name, cases in charts if len(cases)]

    def _select_highlighted(self, providers: Sequence[object] | None, max_count: int) -> list[str]:
        """Return the labels of ``providers``, or by default of one's own and those that signal."""
        summary = self.summary()
        names = np.array([*map(format_provider_label, summary.index)], object)
        if providers is not None:
            return select_providers(providers, names.tolist())
        is_selected = summary["signals"].fillna(0).to_numpy() > 0
        is_selected |= len(set(names)) <= max_count
        own_names = names[self._analysis.is_highlighted]
        return list(dict.fromkeys([*own_names, *names[is_selected]]))[:max_count]

    def _build_display_table(self) -> pd.DataFrame:
        return self.summary()


def _locate_signal(signal: pd.Series) -> str:
    if "case" in signal:
        return f"at case {signal['case']:,}"
    return f"in {' to '.join(dict.fromkeys([signal['start'], signal['end']]))}"
