"""Measures of performance pooled over groups by random effects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from clinpred.errors import format_values
from clinpred.frames.columns import Level
from clinpred.metrics.base import Metric
from clinpred.metrics.estimates import estimate_metrics
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.registry import METRICS, select_metrics
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.inference.intervals import (
    Estimate,
    compute_critical_value,
    transform_from_scale,
    transform_to_scale,
)
from clinpred.numerics.inference.meta_analysis import (
    MIN_SIZE_GROUPS,
    PooledEstimate,
    adjust_lower_limit_for_skew,
    centre_log_sizes,
    estimate_size_effect,
    pool_estimates,
)
from clinpred.result import Result
from clinpred.validation.groups.one_stage import OneStageModels, WorkingValues
from clinpred.validation.groups.two_stage import TwoStageGroups

type PoolingMethod = Literal["one_stage", "two_stage"]

_TRANSFORMED_COLUMNS = list(PooledEstimate._fields[:5])
_SIZE_COLUMNS = ["size_effect", "p_size"]
_SIZE_CHECK_METRICS = ("oe_ratio", "calibration_intercept")
"""The first of these that applies is the one whose effect of size is stated in a note."""


@dataclass(frozen=True, repr=False, eq=False)
class Pooling(Result):
    """Each metric's random-effects mean over groups, and the prediction interval for a new group.

    Pooling is on the metric's ``scale``, which is also that of ``tau`` and ``size_effect``. The
    one-stage method fits mixed models to the patients of all groups, with the logarithm of a
    group's size as a covariate, so that the mean gives small and large groups the same weight. O/E
    and the calibration intercept are fitted by maximum likelihood, as by ``lme4::glmer``. The other
    metrics are linearised in each group, by a method of clinpred's own. Intervals are Hartung and
    Knapp's, and allow for the error of ``tau``.

    Attributes
    ----------
    method : {"one_stage", "two_stage"}
        The method of pooling.
    sizes : pandas.DataFrame
        The patient and event counts of each group, and whether it was ``pooled``.

    References
    ----------
    Hartung J, Knapp G (2001). On tests of the overall treatment effect in meta-analysis with
    normally distributed responses. Statistics in Medicine 20, 1771-1782.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> list(model.validate(by="study").pooled().to_frame())
    ['estimate', 'lower', 'upper', 'prediction_lower', 'prediction_upper', 'tau', 'i2',
     'p_heterogeneity', 'scale', 'groups', 'size_effect', 'p_size']
    """

    table: pd.DataFrame
    column: str
    sizes: pd.DataFrame
    method: PoolingMethod
    remarks: tuple[str, ...]
    _source: PoolingSource

    def to_frame(self) -> pd.DataFrame:
        """Return each metric's mean, limits, prediction limits, heterogeneity and effect of size.

        Returns
        -------
        pandas.DataFrame
            ``size_effect`` is the change on ``scale`` when a group's size doubles, and ``p_size``
            is its p-value.
        """
        return self.table.copy()

    def as_metafor(self) -> Pooling:
        """Return the pooling of ``metafor::rma(method = "REML", test = "knha")``.

        It pools only the groups that are large enough, without the corrections for small groups,
        so its intervals can undercover.

        Returns
        -------
        Pooling

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> table = model.validate(by="study").pooled().as_metafor().to_frame()
        >>> print(table.loc["auc", "estimate"].round(2))
        0.72
        """
        note = (
            "As metafor gives it. The prediction interval is too narrow when groups are few or "
            "differ little, and with small groups the means are biased."
        )
        return replace(self._source.pool_two_stage(as_metafor=True), remarks=(note,))

    @property
    def title(self) -> str:
        pooled, total = self.sizes.pooled.sum(), len(self.sizes)
        return (
            f"Random-effects pooling over {pooled:,} of the {total:,} groups of {self.column} "
            f"({self.method.replace('_', '-')})"
        )

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [
            "The prediction interval is for a new group's true value. It needs three groups. For "
            "the scaled Brier score and R2, its lower end may be too high.",
            "'groups' counts those that carry information on a measure: discrimination and the "
            "slope need events. The ICI family is not pooled.",
        ]
        if len(excluded := self.sizes.index[~self.sizes.pooled]):
            notes.append(
                f"Too small to pool without bias: {format_values(excluded)}. The means describe "
                "the other groups only. Merge these to pool them."
            )
        small = self.sizes.index[self.sizes.pooled & (self.sizes.note != "")]
        if len(small) and self.method == "two_stage":
            notes.append(
                "Too small to judge alone, but pooled for the events expected: "
                f"{format_values(small)}."
            )
        return (*notes, *self.remarks)

    def _build_display_table(self) -> pd.DataFrame:
        rows = self.table.groups > 0 if self.table.groups.any() else slice(None)
        size_columns = ["p_size"] if self.table.p_size.notna().any() else []
        return self.table.loc[rows, [*_TRANSFORMED_COLUMNS, "i2", *size_columns, "groups"]]


@dataclass(frozen=True, eq=False)
class PoolingSource:
    """The groups of ``column``. Two-stage pooling takes those marked ``pooled`` in ``sizes``."""

    column: str
    estimates: Mapping[Level, Mapping[str, Estimate]]
    sizes: pd.DataFrame
    level: float

    def pool_two_stage(self, as_metafor: bool = False) -> Pooling:
        """Pool each metric over the large groups in which it has a standard error."""
        groups, rows = TwoStageGroups.from_estimates(self.estimates, self.sizes), {}
        for name in groups.measures:
            working = WorkingValues(*groups.compute_values(name, not as_metafor))
            rows[name] = _pool_metric(METRICS[name], working, self.level, plug_in=as_metafor)
        note = (
            "Groups are small, so their estimates are corrected for bias and weighted by their "
            "size. Weights from their own standard errors would favour the lucky ones."
        )
        remarks = (note,) if groups.has_small_groups else ()
        return Pooling(_build_table(rows), self.column, self.sizes, "two_stage", remarks, self)

    def pool_one_stage(
        self, copies: Sequence[Predictions], group_rows: Sequence[IntArray]
    ) -> Pooling:
        """Pool each metric over all groups, and over the imputed ``copies``."""
        predictions, rows = copies[0], {}
        models = [OneStageModels(copy, group_rows) for copy in copies]
        log_sizes = models[0].log_sizes
        half_widths = _compute_cluster_half_widths(predictions, self.level)
        for name, metric in select_metrics(predictions.outcome.target).items():
            working = _combine_imputations(
                [model.compute_working_values(metric) for model in models]
            )
            half_width = half_widths.get(name, np.nan)
            rows[name] = _pool_metric(metric, working, self.level, log_sizes, half_width)
        table, sizes = _build_table(rows), self.sizes.assign(pooled=True)
        remarks = tuple(_iterate_remarks(table, models[0]))
        return Pooling(table, self.column, sizes, "one_stage", remarks, self)


def _combine_imputations(copies: Sequence[WorkingValues]) -> WorkingValues:
    """Apply Rubin's rules to each group."""
    values, variances, means = map(np.array, zip(*copies, strict=True))
    between = values.var(0, ddof=1) * (1 + 1 / len(copies)) if len(copies) > 1 else 0
    return WorkingValues(values.mean(0), variances.mean(0) + between, means.mean())


def _compute_cluster_half_widths(predictions: Predictions, level: float) -> dict[str, float]:
    """Return the half-widths for all patients, on each metric's scale, if there are clusters."""
    if predictions.weighting.cluster is None:
        return {}
    return {
        name: float(compute_critical_value(level, df) * transform_to_scale(value, se, scale)[1])
        for name, (value, se, scale, df) in estimate_metrics(predictions).items()
    }


def _pool_metric(
    metric: Metric,
    working: WorkingValues,
    level: float,
    log_sizes: FloatArray | None = None,
    min_half_width: float = np.nan,
    *,
    plug_in: bool = False,
) -> list[object]:
    """Return a row of the table.

    Groups that share clusters are correlated, so the mean is no more precise than the estimate from
    all patients, whose interval has ``min_half_width``.
    """
    is_usable = np.isfinite(working.values + working.variances) & (working.variances > 1e-20)
    values, variances, count = (
        working.values[is_usable],
        working.variances[is_usable],
        int(is_usable.sum()),
    )
    row, size_effect = np.full(len(PooledEstimate._fields), np.nan), (np.nan, np.nan)
    if log_sizes is not None:
        log_sizes = log_sizes[is_usable]
        log_sizes = None if centre_log_sizes(2**log_sizes) is None else log_sizes
    if count > 1:
        pooled = pool_estimates(values, variances, level, plug_in=plug_in, log_sizes=log_sizes)
        if metric.is_explained_fraction and not plug_in:
            pooled = adjust_lower_limit_for_skew(pooled, count, level)
        row, columns = np.array(pooled), slice(len(_TRANSFORMED_COLUMNS))
        row[columns] += np.nan_to_num(working.mean - pooled.estimate)
        if min_half_width > 0:
            row[[1, 3]] = np.minimum(row[[1, 3]], row[0] - min_half_width)
            row[[2, 4]] = np.maximum(row[[2, 4]], row[0] + min_half_width)
        row[columns] = transform_from_scale(row[columns], metric.scale).clip(*metric.bounds)
        if log_sizes is not None:
            size_effect = estimate_size_effect(values, variances, log_sizes)
    return [*row, metric.scale, count, *size_effect]


def _build_table(rows: Mapping[str, list[object]]) -> pd.DataFrame:
    columns = [*PooledEstimate._fields, "scale", "groups", *_SIZE_COLUMNS]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="measure"), columns)


def _iterate_remarks(table: pd.DataFrame, samples: OneStageModels) -> Iterator[str]:
    """Yield the notes of a one-stage pooling. Reports print them, so they are in plain words."""
    yield "Mixed models pool all groups, however small. A mean describes a typical group."
    name = next(name for name in _SIZE_CHECK_METRICS if name in table.index)
    effect, p_value = table.loc[name, _SIZE_COLUMNS]
    if np.isnan(p_value):
        yield (
            f"An effect of size was not checked. That needs {MIN_SIZE_GROUPS} or more groups of "
            "unequal size, and enough events in the smaller ones."
        )
    elif p_value < 0.05:
        yield (
            f"Size matters: smaller groups have {'higher' if effect < 0 else 'lower'} outcomes, "
            f"relative to the predictions, than larger ones (p = {p_value:.2g}). The means allow "
            "for this, so they differ from the figures for all patients together."
        )
    else:
        yield (
            "Smaller and larger groups do not differ clearly in their outcomes, relative to the "
            f"predictions (p = {p_value:.2g})."
        )
    if count := sum(group.pseudo_outcomes is not None for group in samples.groups):
        yield (
            f"Follow-up ends before the horizon in {count:,} of the groups. Their later events are "
            "estimated from the follow-up of all groups."
        )
