"""The results of internal validation."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.families.target import Target
from clinpred.messages import Option
from clinpred.metrics.calibration.curve import CalibrationCurve
from clinpred.metrics.estimates import build_metric_table
from clinpred.metrics.predictions import PatientCountsMixin, Predictions
from clinpred.numerics.arrays import FloatArray
from clinpred.result import Result, format_percent


@dataclass(frozen=True, repr=False, eq=False)
class InternalValidation(PatientCountsMixin, Result):
    """Performance corrected for the optimism of evaluating a model on its development data.

    Attributes
    ----------
    calibration : CalibrationCurve
        The corrected calibration curve.
    n_resamples : int
        The number of refits attempted.
    failures : pandas.DataFrame
        The ``count`` of failed refits by ``reason``, and the ``action`` taken.
    level : float
        The confidence level.
    seed : int
        The seed of the resamples.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> result = model.bootstrap(20)
    >>> result.n_used, result.n_failed
    (20, 0)
    """

    method: str
    predictions: Predictions
    table: pd.DataFrame
    calibration: CalibrationCurve
    n_resamples: int
    failures: pd.DataFrame
    term_frequencies: pd.Series | None
    level: float
    seed: int
    remarks: tuple[str, ...]

    @property
    def n_failed(self) -> int:
        """The number of resamples whose refit failed, whether they were repaired or excluded."""
        return int(self.failures["count"].sum())

    @property
    def n_used(self) -> int:
        """The number of resamples on which the estimates are based."""
        return self.n_resamples - int(
            self.failures["count"][self.failures["action"] == "left out"].sum()
        )

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each metric.

        Returns
        -------
        pandas.DataFrame
            The corrected ``estimate``, its limits, ``apparent`` and ``optimism``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.bootstrap(50).to_frame().loc[["auc"]].round(2)
                 estimate  lower  upper  apparent  optimism
        measure
        auc          0.72   0.68   0.75      0.72       0.0
        """
        return self.table.copy()

    def selection_frequency(self) -> pd.Series:
        """Return the proportion of resamples in which selection or the lasso retained each term.

        Returns
        -------
        pandas.Series
            Indexed by term, in descending order.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + study", cp.datasets.load("nwtco"))
        >>> model.fit(select="backward").bootstrap(20).selection_frequency().to_dict()
        {'stage': 1.0, 'study': 0.65}
        """
        if self.term_frequencies is None:
            raise ClinpredError(
                t"Nothing was selected. Fit with {Option('select', 'backward')} or "
                t"{Option('method', 'lasso')}."
            )
        return self.term_frequencies.copy()

    def calibration_plot(self, ax: Axes | None = None) -> Axes:
        """Draw the corrected calibration curve with its band.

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
        >>> ax = model.bootstrap(20).calibration_plot()
        """
        return self.calibration.plot(ax, groups=None, measures=self.table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the calibration plot.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self.calibration_plot(ax)

    @property
    def title(self) -> str:
        patients, level = self.predictions.describe(), format_percent(self.level)
        return f"Internal validation by {self.method}: {patients}; {level} intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        failed = [f"{r.count:,} where {r.reason} ({r.action})" for r in self.failures.itertuples()]
        note = f"{self.n_failed:,} of {self.n_resamples:,} refits failed: {'; '.join(failed)}."
        return (
            note if failed else "No refit failed.",
            *self.remarks,
            *self.predictions.describe_sparse_followup(),
            *self._describe_rows(),
        )

    def _describe_rows(self) -> tuple[str, ...]:
        return self.predictions.describe_rows()

    def _build_display_table(self) -> pd.DataFrame:
        table = self.table[["apparent", "optimism", "estimate", "lower", "upper"]].round(10)
        return table.rename(columns={"estimate": "corrected"})


def build_corrected_table(
    apparent: Mapping[str, float], corrected: FloatArray, target: Target
) -> pd.DataFrame:
    """Return the table, from rows of corrected estimates, lower and upper limits."""
    table, values = build_metric_table(apparent, corrected, target), list(apparent.values())
    return table.assign(apparent=values, optimism=values - table["estimate"])
