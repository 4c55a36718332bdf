"""Performance in each subgroup or centre, and pooled over them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, DataError, format_values
from clinpred.frames.columns import Level
from clinpred.messages import Option
from clinpred.metrics.calibration.curve import CalibrationCurve
from clinpred.metrics.calibration.overlay import plot_curves
from clinpred.metrics.predictions import PatientCountsMixin, Predictions
from clinpred.metrics.registry import METRICS
from clinpred.metrics.utility.positives import is_followup_too_short
from clinpred.numerics.arrays import IntArray, divide_or_nan, split_by_group
from clinpred.numerics.inference.intervals import Estimate
from clinpred.options import check_choice, check_proportion
from clinpred.result import INTERVAL_COLUMNS, Result
from clinpred.tables.period_labels import is_period_column, sort_levels
from clinpred.validation.external.assessment import assess_predictions
from clinpred.validation.external.imputation_pooling import pool_imputations
from clinpred.validation.external.validation import Validation
from clinpred.validation.groups.pooling import Pooling, PoolingMethod, PoolingSource
lazy from clinpred.plots.forest import plot_forest

MIN_COUNT = 10
MAX_GROUPS = 10_000
MAX_CURVES = 60
_SHORT_FOLLOWUP = "follow-up ends before the horizon"
_FEW_EXPECTED = f"fewer than {MIN_COUNT} events or non-events expected"
_DISPLAYED_METRICS = ("auc", "oe_ratio", "calibration_slope", "brier", "r2", "rmse")


@dataclass(frozen=True, repr=False, eq=False)
class Subgroups(PatientCountsMixin, Result):
    """Every metric in each group. Indexing by a group returns its ``Validation``.

    Attributes
    ----------
    sizes : pandas.DataFrame
        Each group's ``n`` and ``events``, a ``note`` if it is small, and whether it is ``pooled``.
    level : float
        The confidence level.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.validate(by="study").groups.sizes["events"].to_dict()
    {3: 282, 4: 289}
    """

    column: str
    predictions: Predictions
    copies: Sequence[Predictions]
    group_rows: Mapping[Level, IntArray]
    estimates: Mapping[Level, Mapping[str, Estimate]]
    sizes: pd.DataFrame
    table: pd.DataFrame
    level: float
    is_large: pd.Series
    """Whether each group is large enough for two-stage pooling."""
    is_rounded: bool = False
    """Whether the table is rounded for publication, so that only its estimates may be pooled."""
    has_hidden_groups: bool = False
    """Whether a suppression rule removed groups, which it selects by their outcomes."""

    @property
    def can_pool_all(self) -> bool:
        """Whether every group can be pooled. A mean of the groups that remain would be biased."""
        return not self.has_hidden_groups and (not self.is_rounded or bool(self.is_large.all()))

    def __iter__(self) -> Iterator[Level]:
        return iter(self.group_rows)

    def __getitem__(self, group: Level) -> Validation:
        """Return the validation of ``group``."""
        if group not in self.group_rows:
            raise ClinpredError(
                f"{self.column!r} has no group {group!r}. Use one of "
                f"{format_values(self.group_rows)}."
            )
        if group not in self.estimates:
            raise DataError(f"In group {group!r}, {_SHORT_FOLLOWUP}. Choose an earlier horizon.")
        return _assess_rows(self.copies, self.group_rows[group], self.level)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each group and metric.

        Returns
        -------
        pandas.DataFrame
            ``estimate`` and its limits, NaN where undefined, and the columns of ``sizes``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> table = model.validate(by="study").groups.to_frame()
        >>> table.xs("auc", level="measure")["estimate"].round(2).to_dict()
        {3: 0.73, 4: 0.71}
        """
        return self.table.join(self.sizes, on="group")

    def pooled(self, *, method: PoolingMethod | None = None) -> Pooling:
        """Return each metric's random-effects mean, and the prediction interval for a new group.

        Parameters
        ----------
        method : {"one_stage", "two_stage"}, optional
            By default, one-stage mixed models of the patients of all groups. ``"two_stage"`` is a
            meta-analysis of the estimates of the groups with at least 10 expected events and
            non-events. It is the only method under a suppression rule that rounds counts. If
            suppression keeps any group out, the mean is biased, so there is no default.

        Returns
        -------
        Pooling

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate(by="study").groups.pooled().title
        'Random-effects pooling over 2 of the 2 groups of study (one-stage)'
        """
        if len(self.group_rows) < 2:
            raise DataError(f"Pooling needs two or more groups, but {self.column!r} has one.")
        if method is None:
            method = "two_stage" if self.is_rounded else "one_stage"
            if not self.can_pool_all:
                raise DataError(
                    t"With {Option('suppress')}, groups of {self.column!r} with small counts "
                    t"cannot be pooled, and the mean of the others is biased. Merge the small "
                    t"groups, or pool without {Option('suppress')} for internal use. To describe "
                    t"only the remaining groups, pass {Option('method', method)}."
                )
        if check_choice("method", method, PoolingMethod) == "two_stage":
            return self._pooling_source.pool_two_stage()
        if self.is_rounded:
            raise ClinpredError(
                t"{Option('method', method)} uses the unrounded counts, which "
                t"{Option('suppress', 'nhs')} hides. Pass {Option('method', 'two_stage')}."
            )
        return replace(self._one_stage_pooling, table=self._one_stage_pooling.to_frame())

    @property
    def _pooling_source(self) -> PoolingSource:
        sizes = self.sizes.assign(pooled=self.is_large)
        return PoolingSource(self.column, self.estimates, sizes, self.level)

    @cached_property
    def _one_stage_pooling(self) -> Pooling:
        group_rows = list(self.group_rows.values())
        return self._pooling_source.pool_one_stage(self.copies, group_rows)

    def plot(self, ax: Axes | None = None, *, measure: str | None = None) -> Axes:
        """Draw the forest plot of one metric, with its pooled value if all groups are pooled.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        measure : str, optional
            The metric. By default, the first in the table.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate(by="study").groups.plot(measure="oe_ratio")
        """
        names = list(self.table.index.unique("measure"))
        name = check_choice("measure", names[0] if measure is None else measure, names)
        table = self.table.xs(name, level="measure").assign(small=self.sizes.note != "")
        has_mean = len(table) > 1 and self.can_pool_all
        pooled = self.pooled().to_frame().loc[name] if has_mean else None
        pooled = None if pooled is None or np.isnan(pooled.estimate) else pooled
        label = METRICS[name].label
        is_logarithmic = name == "oe_ratio" and not (table.estimate == 0).any()
        return plot_forest(
            table, label, pooled=pooled, ideal=METRICS[name].ideal, log=is_logarithmic, ax=ax
        )

    def calibration_plot(
        self, ax: Axes | None = None, *, only: Sequence[Level] | None = None
    ) -> Axes:
        """Overlay the calibration curves of the groups.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        only : sequence, optional
            The groups to draw. By default, all that are large enough.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate(by="study").groups.calibration_plot(only=[4])
        """
        return plot_curves(select_curves(self, only), ax)

    @property
    def title(self) -> str:
        predictions = self.predictions
        heading = f"Performance by {self.column}{predictions.origin_suffix}"
        return f"{heading}: {len(self.group_rows):,} groups, {predictions.describe()}"

    @property
    def notes(self) -> tuple[str, ...]:
        return (*describe_groups(self), *self.predictions.describe_rows())

    def _build_display_table(self) -> pd.DataFrame:
        names = [name for name in _DISPLAYED_METRICS if name in self.table.index.unique("measure")]
        columns = {name: self.table.estimate.xs(name, level="measure") for name in names}
        return (
            self.sizes.drop(columns=["note", "pooled"])
            .dropna(axis=1)
            .assign(**columns)
            .rename_axis(self.column)
        )


def select_curves(
    subgroups: Subgroups, only: Sequence[Level] | None = None
) -> dict[str, CalibrationCurve]:
    """Return the curves that ``calibration_plot`` draws, by group."""
    if only is not None and not pd.api.types.is_list_like(only):
        raise ClinpredError(
            t"{Option('only', only)} must list the groups to draw, from "
            t"{format_values(subgroups.group_rows)}."
        )
    selected = list(subgroups.sizes.index[subgroups.sizes.note == ""] if only is None else only)
    if not 0 < len(selected) <= MAX_CURVES:
        raise ClinpredError(
            t"There are {len(selected):,} groups large enough or chosen, and a plot holds 1 to "
            t"{MAX_CURVES}. Name some with {Option('only')}."
        )
    return {str(group): subgroups[group].calibration for group in selected}


def describe_groups(subgroups: Subgroups) -> list[str]:
    """Return the notes on the groups, without those on the rows."""
    reasons = subgroups.sizes.note[subgroups.sizes.note != ""]
    groups_by_reason = reasons.groupby(reasons, sort=False)
    notes = [
        f"Too small to judge ({reason}): {format_values(rows.index)}."
        for reason, rows in groups_by_reason
    ]
    suffix = "; pooled() combines groups" if subgroups.can_pool_all else ""
    notes.append(f"to_frame() has every measure with its interval{suffix}.")
    return notes


def validate_by_group(
    predictions: Predictions, column: str, level: float = 0.95, others: Sequence[Predictions] = ()
) -> Subgroups:
    """Validate each group of ``column`` separately. ``others`` holds further imputed copies."""
    predictions = sort_groups(predictions, column)
    copies = (predictions, *others)
    level, group_rows = check_proportion("level", level), dict(_split_rows(predictions, column))
    sizes, estimates, limits = [], {}, {}
    mean_risk = predictions.weights @ predictions.risk / predictions.total_weight
    overall_ratio = float(divide_or_nan(predictions.estimate_observed()[0], mean_risk))
    for group, rows in group_rows.items():
        subset = predictions.select_rows(rows)
        is_large_enough = _has_enough_expected(subset, overall_ratio)
        note = _describe_small_group(subset) or ("" if is_large_enough else _FEW_EXPECTED)
        sizes.append((subset.n, subset.events, note, is_large_enough and note != _SHORT_FOLLOWUP))
        if note != _SHORT_FOLLOWUP:
            validation = _assess_rows(copies, rows, level)
            estimates[group] = _get_poolable_estimates(validation)
            limits[group] = validation.table.to_numpy()
    index = pd.Index(list(group_rows), name="group")
    names = list(next(iter(estimates.values()), ()))
    missing_limits = np.full((len(names), 3), np.nan)
    table = pd.DataFrame(
        np.vstack([limits.get(group, missing_limits) for group in group_rows]),
        pd.MultiIndex.from_product([index, names], names=["group", "measure"]),
        INTERVAL_COLUMNS,
    )
    counts = pd.DataFrame(sizes, index, ["n", "events", "note", "pooled"])
    return Subgroups(
        column, predictions, copies, group_rows, estimates, counts.assign(pooled=True), table,
        level, counts["pooled"],
    )  # fmt: skip


def sort_groups(predictions: Predictions, column: str) -> Predictions:
    """Return ``predictions`` with the groups of ``column`` in calendar order, if they have one.

    Categories keep a declared order, unless it is alphabetical.
    """
    labels = predictions.groups[column]
    texts = [level for level in labels.levels if isinstance(level, str)]
    if not texts or len(texts) > MAX_GROUPS or (labels.is_declared and texts != sorted(texts)):
        return predictions
    ordered = sort_levels(labels, is_period_column(column), np.zeros(len(labels), np.intp))
    if ordered.levels == labels.levels:
        return predictions
    return replace(predictions, groups=predictions.groups | {column: ordered})


def _assess_rows(copies: Sequence[Predictions], rows: IntArray, level: float) -> Validation:
    return pool_imputations([assess_predictions(copy.select_rows(rows), level) for copy in copies])


def _get_poolable_estimates(validation: Validation) -> Mapping[str, Estimate]:
    """Return the estimates. Without events, O/E uses 0.5, so that the group is still pooled."""
    predictions = validation.predictions
    if predictions.events != 0 or not (expected := float(predictions.weights @ predictions.risk)):
        return validation.estimates
    return {
        **validation.estimates,
        "oe_ratio": Estimate(0.5 / expected, 0.5**0.5 / expected, "log"),
    }


def _split_rows(predictions: Predictions, column: str) -> Iterator[tuple[Level, IntArray]]:
    labels = predictions.groups[column]
    counts = labels.count_levels()
    if (group_count := np.count_nonzero(counts)) > MAX_GROUPS:
        raise DataError(
            t"Column {column!r} has {group_count:,} different values, and {Option('by')} takes at "
            t"most {MAX_GROUPS:,} groups. If it is a measurement, cut it into bands first."
        )
    for group, rows in zip(labels.levels, split_by_group(labels.codes, len(counts)), strict=True):
        if len(rows):
            yield group, rows


def _has_enough_expected(predictions: Predictions, overall_ratio: float) -> bool:
    """Return whether a group is large enough to pool, from its risks times ``overall_ratio``.

    Selection by observed events would bias the pooled O/E upward.
    """
    if predictions.outcome.is_continuous:
        return predictions.n >= MIN_COUNT
    events = overall_ratio * float(predictions.weights @ predictions.risk)
    return events >= MIN_COUNT and not (
        predictions.outcome.is_risk and predictions.n - events < MIN_COUNT
    )


def _describe_small_group(predictions: Predictions) -> str:
    """Return the reason why a group's metrics are unreliable, or an empty string."""
    if is_followup_too_short(predictions, slice(None)):
        return _SHORT_FOLLOWUP
    if predictions.events is None:
        return f"fewer than {MIN_COUNT} patients" if predictions.n < MIN_COUNT else ""
    if predictions.events < MIN_COUNT:
        return f"fewer than {MIN_COUNT} events"
    if predictions.outcome.is_risk and predictions.non_events < MIN_COUNT:
        return f"fewer than {MIN_COUNT} non-events"
    return ""
