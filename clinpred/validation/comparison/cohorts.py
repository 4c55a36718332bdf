"""Brier scores of several models in several cohorts."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.metrics.paired import check_paired, collect_shared_notes
from clinpred.metrics.predictions import Predictions
from clinpred.options import check_proportion
from clinpred.result import INTERVAL_COLUMNS, Measures
from clinpred.validation.external.assessment import assess_predictions
lazy from clinpred.plots.forest import plot_brier_by_cohort

_PREVALENCE_NOTE = "A Brier score depends on prevalence: judge it against null_brier of its cohort."


@dataclass(frozen=True, repr=False, eq=False)
class CohortScores(Measures):
    """Brier scores by cohort and model. ``null_brier`` is that of the cohort's observed risk.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> data["old"] = 0.06 * data["stage"]
    >>> data["new"] = data["old"] * data["histol"] ** 1.5
    >>> list(cp.brier_by_cohort(["new"], {"all": data}, outcome="rel").to_frame())
    ['estimate', 'lower', 'upper', 'null_brier', 'n', 'events']
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the scores with their intervals, grouped by cohort.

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
        >>> ax = cp.brier_by_cohort(["old", "new"], {"all": data}, outcome="rel").plot()
        """
        return plot_brier_by_cohort(self.table, ax)


def compute_cohort_scores(
    cohorts: Mapping[str, Mapping[str, Predictions]], level: float = 0.95
) -> CohortScores:
    """Return the scores, from each cohort's named predictions."""
    level, rows, notes = check_proportion("level", level), {}, [_PREVALENCE_NOTE]
    for cohort, named in cohorts.items():
        first = check_paired(named)
        first.outcome.require_risk("A Brier score")
        risk = first.estimate_observed()[0]
        notes += [f"{cohort}: {note}" for note in collect_shared_notes(named.values())]
        for name, predictions in named.items():
            brier = assess_predictions(predictions, level).table.loc["brier"]
            rows[cohort, name] = (*brier, risk * (1 - risk), predictions.n, predictions.events)
            if predictions.is_apparent:
                notes.append(
                    f"{cohort}: {name} was fitted to these data, so its score is apparent."
                )
    columns = [*INTERVAL_COLUMNS, "null_brier", "n", "events"]
    index = pd.MultiIndex.from_tuples(list(rows), names=["cohort", "model"])
    table = pd.DataFrame(list(rows.values()), index, columns)
    return CohortScores(table, "Brier score by cohort and model", tuple(notes))
