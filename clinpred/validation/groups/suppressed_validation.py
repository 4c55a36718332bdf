"""A validation by group for publication, under a rule for small counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, DataError, format_values
from clinpred.frames.columns import Level
from clinpred.messages import Option
from clinpred.metrics.calibration.overlay import plot_curves
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import BoolArray
from clinpred.result import (
    Measures,
    Result,
    build_display_tables,
    format_horizon,
    format_percent,
)
from clinpred.suppression.rules import SuppressionRule, redact_row_notes
from clinpred.tables.output_files import PathLike
from clinpred.validation.external.assessment import assess_predictions
from clinpred.validation.external.imputation_pooling import pool_imputations
from clinpred.validation.external.validation import Validation, ValidationSource
from clinpred.validation.groups.pooling import Pooling, PoolingMethod
from clinpred.validation.groups.rounded_validation import round_groups, round_overall
from clinpred.validation.groups.subgroups import (
    Subgroups,
    describe_groups,
    select_curves,
    sort_groups,
    validate_by_group,
)


@dataclass(frozen=True, repr=False, eq=False)
class SuppressedValidation(Result):
    """Metrics by group, computed without the groups that a disclosure rule hides.

    It is not a ``Validation``: it offers no patient rows, ROC curve or classification table, which
    would disclose small counts. Indexing by a published group returns its table of metrics.

    Attributes
    ----------
    level : float
        The confidence level.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.validate(by="study", suppress="cms").title
    'Performance by study (apparent): 2 of 2 groups shown'
    """

    level: float
    _groups: Subgroups
    _overall: Validation
    _labels: pd.Index
    _rule: SuppressionRule
    _source: ValidationSource

    @property
    def groups(self) -> SuppressedValidation:
        """This result, so that ``groups.sizes`` reads as it does without suppression."""
        return self

    @property
    def sizes(self) -> pd.DataFrame:
        """Each group's patients and events. A hidden group has the note ``suppressed``."""
        sizes = self._groups.sizes.astype({"n": "Int64", "events": "Int64", "pooled": "boolean"})
        sizes = sizes.reindex(self._labels).fillna({"note": "suppressed", "pooled": False})
        return sizes.astype({"pooled": bool})

    @property
    def overall(self) -> Measures:
        """The measures of the groups shown, together."""
        title = f"The groups shown, together; {format_percent(self.level)} intervals"
        table = self._overall.table.copy() if self._rule.step else self._overall.to_frame()
        return Measures(table, title, self._get_remarks())

    def __iter__(self) -> Iterator[Level]:
        return iter(self._groups)

    def __getitem__(self, group: Level) -> Measures:
        """Return the metrics of a published ``group``."""
        if group not in self._groups.group_rows:
            raise ClinpredError(
                f"Group {group!r} of {self._groups.column!r} is suppressed or does not exist. Use "
                f"one of {format_values(self)}."
            )
        title = f"Group {group}; {format_percent(self.level)} intervals"
        is_complete = not self._rule.step and group in self._groups.estimates
        table = self._groups[group].to_frame() if is_complete else self._groups.table.loc[group]
        return Measures(table.copy(), title, self._get_remarks())

    def to_frame(self) -> pd.DataFrame:
        """Return ``Subgroups.to_frame``, with missing values for a hidden group."""
        table = self._groups.table
        index = pd.MultiIndex.from_product([self._labels, table.index.unique("measure")])
        return table.reindex(index).join(self.sizes, on="group")

    def pooled(self, *, method: PoolingMethod | None = None) -> Pooling:
        """Return the random-effects mean of each metric over the published groups.

        Parameters
        ----------
        method : {"one_stage", "two_stage"}, optional
            As in ``Subgroups.pooled``. Required if any group is hidden or too small to pool,
            because the mean of the others is biased.

        Returns
        -------
        Pooling
        """
        pooling = self._groups.pooled(method=method)
        return replace(pooling, remarks=(*pooling.remarks, self._describe_rule()))

    def plot(self, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
        """Draw the forest plot of one metric in the published groups.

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
        return self._groups.plot(ax, measure=measure)

    def calibration_plot(
        self, ax: Axes | None = None, *, only: Sequence[Level] | None = None
    ) -> Axes:
        """Draw the calibration curves of the published groups, unless the rule rounds counts.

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
        if self._rule.step:
            raise ClinpredError(
                t"calibration_plot() does not apply with {Option('suppress', 'nhs')}: a curve "
                t"gives back the unrounded count of events. Use plot(measure='calibration_slope')."
            )
        curves = select_curves(self._groups, only)
        if grouped := [name for name, curve in curves.items() if curve.band is None]:
            raise DataError(
                t"The groups {format_values(grouped)} have too few distinct predictions for a "
                t"smooth curve, and their points would give small counts. Name other groups in "
                t"{Option('only')}."
            )
        return plot_curves(curves, ax)

    def report(self, path: PathLike, *, title: str | None = None) -> Path:
        """Write one HTML page on the published groups.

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
        >>> model.validate(by="study", suppress="cms").report("groups.html").name
        'groups.html'
        """
        return self._source.write_report(
            self._overall, self._groups, self._source.seed, path, title, self._get_remarks()
        )

    @property
    def title(self) -> str:
        groups, predictions = self._groups, self._overall.predictions
        counts = f"{len(groups.group_rows):,} of {len(self._labels):,} groups shown"
        heading = f"Performance by {groups.column}{predictions.origin_suffix}"
        return f"{heading}{format_horizon(predictions.horizon)}: {counts}"

    @property
    def notes(self) -> tuple[str, ...]:
        return (*describe_groups(self._groups), *self._get_remarks())

    def _build_display_table(self) -> pd.DataFrame:
        table = build_display_tables(self._groups)[self._groups.title]
        counts = dict.fromkeys(table.columns.intersection(["n", "events"]), "string")
        table = table.astype(counts).reindex(self._labels.rename(self._groups.column))
        return table.fillna(dict.fromkeys(counts, "*"))

    def _get_remarks(self) -> tuple[str, ...]:
        # A remark that starts with a digit counts rows, such as those with a risk of exactly 0.
        remarks = [remark for remark in self._overall.remarks if not remark[0].isdigit()]
        return (*remarks, *redact_row_notes(self._overall.predictions), self._describe_rule())

    def _describe_rule(self) -> str:
        text = self._rule.describe_effect(len(self._labels) - len(self._groups.group_rows), "group")
        omitted = " Measures that would give back an unrounded count are left out."
        return text + omitted if self._rule.step else text


def validate_with_suppression(
    copies: Sequence[Predictions],
    column: str,
    level: float,
    rule: SuppressionRule,
    source: ValidationSource,
) -> SuppressedValidation:
    """Validate the groups of ``column`` that ``rule`` allows, over the imputed ``copies``."""
    copies = [sort_groups(copy, column) for copy in copies]
    labels, hidden_rows = _find_hidden_rows(copies[0], column, rule)
    if hidden_rows.all():
        raise DataError(
            t"{Option('suppress', rule.name.lower())} hides all {len(labels):,} groups of "
            t"{column!r}. Merge groups until their counts exceed {rule.max_small_count}."
        )
    copies = [replace(copy.select_rows(~hidden_rows), flow=copy.flow) for copy in copies]
    groups = validate_by_group(copies[0], column, level, copies[1:])
    groups = replace(groups, has_hidden_groups=bool(hidden_rows.any()))
    overall = pool_imputations([assess_predictions(copy, level) for copy in copies])
    if rule.step:
        groups, overall = round_groups(groups, rule.step), round_overall(overall, groups, rule.step)
    return SuppressedValidation(level, groups, overall, labels, rule, source)


def _find_hidden_rows(
    predictions: Predictions, column: str, rule: SuppressionRule
) -> tuple[pd.Index, BoolArray]:
    """Return the groups that have rows, and the mask of the rows in hidden groups."""
    outcome, labels = predictions.outcome, predictions.groups[column]
    present, codes = np.unique(labels.codes, return_inverse=True)
    index = pd.Index([labels.levels[code] for code in present], name="group")
    frequencies = np.ones(len(codes)) if predictions.weighting.is_sampling else predictions.weights
    n = np.bincount(codes, frequencies)
    events = expected = np.zeros(len(n))
    if not outcome.is_continuous:
        events = np.bincount(codes, frequencies * predictions.response)
        expected = np.bincount(codes, predictions.weights * predictions.risk)
    return index, rule.find_suppressed(index, events, n, expected, outcome.is_risk)[codes]
