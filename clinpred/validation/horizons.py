"""Validations of a time-to-event outcome at several horizons."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, format_values
from clinpred.messages import Message, Option
from clinpred.metrics.calibration.overlay import plot_curves
from clinpred.metrics.registry import METRICS
from clinpred.options import check_choice, check_positive, reject_options
from clinpred.result import Result, build_display_tables
from clinpred.tables.output_files import PathLike
from clinpred.validation.external.validation import Validation, split_groups
from clinpred.validation.internal.result import InternalValidation
lazy from clinpred.plots.forest import plot_forest

type Horizon = float | Sequence[float] | None


@dataclass(frozen=True, repr=False, eq=False)
class ByHorizon[R: Validation | InternalValidation](Result):
    """One validation per horizon. Indexing by a horizon returns its result.

    Each result equals that of the same call with that horizon alone.

    Attributes
    ----------
    results : mapping
        The results by horizon, in the order requested.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> model = cp.ClinicalModel("Surv(edrel, rel) ~ stage + histol + age", data).fit()
    >>> result = model.validate(horizon=[365, 730])
    >>> result[365].events, result[730].events
    (355, 499)
    """

    results: Mapping[float, R]

    def __iter__(self) -> Iterator[float]:
        return iter(self.results)

    def __getitem__(self, horizon: float) -> R:
        if horizon not in list(self):
            raise ClinpredError(
                f"There is no result at horizon {horizon!r}. Use one of {format_values(self)}."
            )
        return self.results[horizon]

    def to_frame(self) -> pd.DataFrame:
        """Return the tables of all horizons.

        Returns
        -------
        pandas.DataFrame
            Each result's ``to_frame()``, under a first index level ``horizon``.

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> model = cp.ClinicalModel("Surv(edrel, rel) ~ stage + histol + age", data).fit()
        >>> table = model.validate(horizon=[365, 730]).to_frame()
        >>> table.xs("auc", level="measure").round(3)
                 estimate  lower  upper
        horizon
        365         0.724  0.693  0.753
        730         0.726  0.700  0.750
        """
        return pd.concat({horizon: self[horizon].to_frame() for horizon in self}, names=["horizon"])

    def calibration_plot(self, ax: Axes | None = None) -> Axes:
        """Overlay the calibration curves of the horizons, each for all patients.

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
        >>> model = cp.ClinicalModel("Surv(edrel, rel) ~ stage + histol + age", data).fit()
        >>> ax = model.validate(horizon=[365, 730]).calibration_plot()
        """
        return plot_curves({f"By time {time:g}": self[time].calibration for time in self}, ax)

    def plot(self, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
        """Draw the calibration curves, or one metric with its interval at each horizon.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        measure : str, optional
            The metric to draw, for all patients.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> model = cp.ClinicalModel("Surv(edrel, rel) ~ stage + histol + age", data).fit()
        >>> ax = model.validate(horizon=[365, 730]).plot(measure="auc")
        """
        if measure is None:
            return self.calibration_plot(ax)
        check_choice("measure", measure, list(self[next(iter(self))].table.index))
        table = pd.DataFrame({f"By time {time:g}": self[time].table.loc[measure] for time in self})
        return plot_forest(
            table.T.assign(small=False),
            METRICS[measure].label,
            pooled=None,
            ideal=METRICS[measure].ideal,
            log=False,
            ax=ax,
        )

    def report(self, path: PathLike, *, title: str | None = None) -> Path:
        """Write one HTML page that covers every horizon.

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
        >>> data = cp.datasets.load("nwtco")
        >>> model = cp.ClinicalModel("Surv(edrel, rel) ~ stage + histol + age", data).fit()
        >>> model.validate(horizon=[365, 730]).report("validation.html").name
        'validation.html'
        """
        results: list[Any] = [self[horizon] for horizon in sorted(self)]
        if isinstance(results[0], InternalValidation):
            raise ClinpredError(
                t"An internal validation is reported with its model. Pass it to model.report() as "
                t"{Option('internal')}."
            )
        validations, groups = map(list, zip(*map(split_groups, results), strict=True))
        source = results[0].source
        return source.write_report(
            validations, None if groups[0] is None else groups, source.seed, path, title
        )

    @property
    def title(self) -> str:
        return "Patients and events at each horizon"

    @property
    def notes(self) -> tuple[str, ...]:
        notes = {horizon: self[horizon].notes for horizon in self}
        return tuple(
            dict.fromkeys(
                note
                if all(note in others for others in notes.values())
                else Message(f"At horizon {horizon:g}: ", note)
                for horizon in self
                for note in notes[horizon]
            )
        )

    def _build_display_table(self) -> pd.DataFrame:
        counts = [(result.n, result.events) for result in self.results.values()]
        return pd.DataFrame(counts, pd.Index(list(self), name="horizon"), ["n", "events"])

    def _build_extra_tables(self) -> dict[str, pd.DataFrame]:
        return dict(item for time in self for item in build_display_tables(self[time]).items())


def map_horizons[R](
    compute: Callable[[Any], R], horizon: Horizon, **unsupported_options: object
) -> R | ByHorizon[Any]:
    """Return ``compute(horizon)``, or a ``ByHorizon`` of its results for a list of horizons.

    ``unsupported_options`` are rejected with a list.
    """
    if not pd.api.types.is_list_like(horizon):
        return compute(horizon)
    reject_options("to several horizons", **unsupported_options)
    horizons = list(horizon)  # type: ignore[arg-type]
    if not horizons or len({check_positive("horizon", time) for time in horizons}) < len(horizons):
        raise ClinpredError(t"{Option('horizon', horizons)} must list one or more distinct times.")
    return ByHorizon({time: compute(time) for time in horizons})
