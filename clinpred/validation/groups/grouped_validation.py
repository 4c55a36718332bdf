"""The result of a validation by subgroup or centre."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.frames.columns import Level
from clinpred.result import build_display_tables
from clinpred.validation.external.validation import Validation
from clinpred.validation.groups.pooling import Pooling, PoolingMethod
from clinpred.validation.groups.subgroups import Subgroups


@dataclass(frozen=True, repr=False, eq=False)
class GroupedValidation(Validation):
    """A validation by subgroup or centre. Indexing by a group returns its ``Validation``.

    The methods that it inherits describe all patients together.

    Attributes
    ----------
    groups : Subgroups
        The metrics and size of each group.
    overall : Validation
        The validation of all patients together.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> result = model.validate(by="study")
    >>> result.overall.n, result[4].n
    (4028, 2171)
    """

    groups: Subgroups
    overall: Validation

    def __iter__(self) -> Iterator[Level]:
        return iter(self.groups)

    def __getitem__(self, group: Level) -> Validation:
        return self.groups[group]

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each group and metric. See ``Subgroups.to_frame``."""
        return self.groups.to_frame()

    def pooled(self, *, method: PoolingMethod | None = None) -> Pooling:
        """Return the random-effects mean of each metric.

        Parameters
        ----------
        method : {"one_stage", "two_stage"}, optional
            As in ``Subgroups.pooled``.

        Returns
        -------
        Pooling
        """
        return self.groups.pooled(method=method)

    def plot(self, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
        """Draw the forest plot of one metric, with its pooled value.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        measure : str, optional
            The metric. By default, the first in the table.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self.groups.plot(ax, measure=measure)

    def calibration_plot(  # type: ignore[override]
        self, ax: Axes | None = None, *, only: Sequence[Level] | None = None
    ) -> Axes:
        """Overlay the groups' calibration curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        only : sequence, optional
            The groups to draw. By default, all that are large enough.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self.groups.calibration_plot(ax, only=only)

    @property
    def title(self) -> str:
        return self.groups.title

    @property
    def notes(self) -> tuple[str, ...]:
        return self.groups.notes

    def _build_display_table(self) -> pd.DataFrame:
        return build_display_tables(self.groups)[self.title]
