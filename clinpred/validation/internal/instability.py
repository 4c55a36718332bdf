"""How much predictions change between bootstrap models (Riley and Collins 2023)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.tolerance import is_at_least
from clinpred.options import check_choice
from clinpred.result import Result, format_percent
lazy from clinpred.plots import resampling

type InstabilityPlot = Literal["prediction", "calibration", "classification", "mape"]


@dataclass(frozen=True, repr=False, eq=False)
class Instability(Result):
    """The variation of individual predictions between bootstrap models.

    Attributes
    ----------
    n : int
        The number of development patients. Above 5,000, a sample of them is retained.
    level : float
        The coverage of each patient's range.
    threshold : float or None
        The risk at which classification is compared.

    References
    ----------
    Riley RD, Collins GS (2023). Stability of clinical prediction models developed using
    statistical or machine learning methods. Biometrical Journal 65, 2200302.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.bootstrap(20).instability().title
    'Instability of predictions over 20 bootstrap models'
    """

    index: pd.Index
    original: FloatArray
    risks: FloatArray
    grid: FloatArray
    curves: FloatArray
    prediction_name: str
    n: int
    level: float
    threshold: float | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each patient.

        Returns
        -------
        pandas.DataFrame
            The model's ``estimate``, the percentile limits of the bootstrap predictions, their mean
            absolute difference from it (``mape``), and the proportion ``reclassified``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.bootstrap(20).instability().to_frame().shape
        (4028, 4)
        """
        lower, upper = np.quantile(self.risks, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)
        mape = np.abs(self.risks - self.original).mean(0)
        table = pd.DataFrame(
            {"estimate": self.original, "lower": lower, "upper": upper, "mape": mape}, self.index
        )
        if self.threshold is not None:
            is_reclassified = is_at_least(self.risks, self.threshold) != is_at_least(
                self.original, self.threshold
            )
            table["reclassified"] = is_reclassified.mean(0)
        return table

    def plot(self, ax: Axes | None = None, *, kind: InstabilityPlot = "prediction") -> Axes:
        """Draw an instability plot.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        kind : {"prediction", "calibration", "classification", "mape"}
            The plot. ``"classification"`` requires a threshold.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.bootstrap(20).instability().plot(kind="mape")
        """
        check_choice("kind", kind, InstabilityPlot)
        if kind == "prediction":
            return resampling.plot_predictions(
                self.to_frame(), self.risks, self.prediction_name, self.level, ax
            )
        if kind == "calibration":
            return resampling.plot_curves(
                self.grid, self.curves, self.original, self.prediction_name, ax
            )
        if kind == "classification" and self.threshold is None:
            raise ClinpredError(
                t"{Option('kind', kind)} requires instability({Option('threshold', 0.1)})."
            )
        column = "mape" if kind == "mape" else "reclassified"
        return resampling.plot_by_patient(
            self.to_frame(), column, self.prediction_name, self.threshold, ax
        )

    @property
    def title(self) -> str:
        return f"Instability of predictions over {len(self.risks):,} bootstrap models"

    @property
    def notes(self) -> tuple[str, ...]:
        note = (
            f"width is that of each patient's {format_percent(self.level)} range; mape is the mean "
            "absolute difference from the model's own prediction."
        )
        sample = f"These are {len(self.index):,} of {self.n:,} patients, spread over all risks."
        return (note, sample) if len(self.index) < self.n else (note,)

    def _build_display_table(self) -> pd.DataFrame:
        table = self.to_frame()
        variation = table.iloc[:, 3:].assign(width=table["upper"] - table["lower"])
        return variation.agg(["mean", "median", "max"]).T
