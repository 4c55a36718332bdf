"""Row selection and row weights of an analysis."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Literal

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError, warn
from clinpred.frames.columns import describe_invalid_values, read_numbers
from clinpred.frames.sampling_units import SamplingUnits, check_cluster_count, read_sampling_units
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.tolerance import snap_to_integers
from clinpred.options import check_booleans, check_choice, reject_options

MAX_EXPANDED_ROWS = 20_000_000
MAX_FREQUENCY = 1e12
WeightType = Literal["frequency", "sampling"]


@dataclass(frozen=True)
class RowFlow:
    """Counts of input and used rows. ``missing`` counts by column, so its entries may overlap."""

    total: int
    used: int
    missing: dict[str, int] = field(default_factory=dict)

    @property
    def excluded(self) -> int:
        """The number of excluded rows."""
        return self.total - self.used

    def describe(self) -> str:
        """Return one sentence with the counts of used and excluded rows."""
        if not self.excluded:
            return f"All {self.total:,} rows were used."
        causes = ", ".join(f"{name}: {count:,}" for name, count in self.missing.items())
        has_zero_weight = any(name.endswith(" is 0") for name in self.missing)
        reason = "missing values or no weight" if has_zero_weight else "missing values"
        return (
            f"{self.used:,} of {self.total:,} rows were used; {self.excluded:,} "
            f"{'was' if self.excluded == 1 else 'were'} excluded for {reason} ({causes})."
        )


def select_complete_rows(missing: Mapping[str, BoolArray], total: int) -> tuple[IntArray, RowFlow]:
    """Return the indices of rows that no mask in ``missing`` marks. Warn if any is excluded."""
    counts = {
        name: count for name, mask in missing.items() if (count := int(np.count_nonzero(mask)))
    }
    masks = [missing[name] for name in counts]
    rows = np.flatnonzero(~reduce(np.logical_or, masks)) if masks else np.arange(total)
    flow = RowFlow(total, len(rows), counts)
    if not flow.used:
        cause = flow.describe() if total else "The data have no rows."
        raise DataError(f"{cause} Give at least one complete row.")
    if flow.excluded:
        warn(flow.describe())
    return rows, flow


def to_row_indexer(rows: IntArray, total: int) -> IntArray | slice:
    """Return an indexer for ``rows``: a slice, which avoids a copy, if they are all the rows."""
    return slice(None) if len(rows) == total and (rows[1:] > rows[:-1]).all() else rows


@dataclass(frozen=True)
class Weighting:
    """The sampling design: the columns of weights, clusters and survey strata, or None for each.

    ``small_sample`` selects the jackknife correction of a design-based variance. ``units`` holds
    the clusters and strata of every row of one table, and is set by ``read_units``.
    """

    column: str | None = None
    kind: WeightType | None = None
    cluster: str | None = None
    survey_strata: str | None = None
    small_sample: bool = True
    units: SamplingUnits | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_options(
        cls,
        weights: str | None,
        weight_type: str | None,
        cluster: str | None = None,
        survey_strata: str | None = None,
        small_sample: bool = True,
    ) -> Weighting:
        """Validate the arguments of a public function that have these names."""
        check_booleans(small_sample=small_sample)
        if cluster is None and survey_strata is None:
            reject_options(
                t"without {Option('cluster')} or {Option('survey_strata')}",
                small_sample=not small_sample,
            )
        elif isinstance(cluster, str) and cluster == survey_strata:
            raise ClinpredError(
                t"{Option('cluster')} and {Option('survey_strata')} are both {cluster!r}. Clusters "
                t"are sampled within strata: give two columns, or leave one out."
            )
        kind = _check_weight_type(weights, weight_type)
        return cls(weights, kind, cluster, survey_strata, bool(small_sample))

    def to_options(self) -> dict[str, Any]:
        """Return the keyword arguments of a public function that declare this design."""
        return {
            "weights": self.column,
            "weight_type": self.kind if self.column else None,
            "cluster": self.cluster,
            "survey_strata": self.survey_strata,
            "small_sample": self.small_sample,
        }

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that the design reads."""
        names = (self.column, self.cluster, self.survey_strata)
        return tuple(name for name in names if name is not None)

    @property
    def is_sampling(self) -> bool:
        """Whether the weights are inverse probabilities of selection."""
        return self.kind == "sampling"

    @property
    def has_units(self) -> bool:
        """Whether clusters or survey strata are declared, so that rows are not independent."""
        return self.cluster is not None or self.survey_strata is not None

    @property
    def is_design_based(self) -> bool:
        """Whether variances need the sandwich form, and no likelihood or exact test holds."""
        return self.is_sampling or self.has_units

    @property
    def is_jackknife(self) -> bool:
        """Whether the variance between units has the small-sample correction."""
        return self.has_units and self.small_sample

    def describe(self) -> str:
        """Return sentences that name the weights, clusters, strata and variance; empty if none."""
        sentences = [f"Rows carry the {self.kind} weights in {self.column}."] if self.column else []
        if self.has_units:
            parts = [f"the clusters in {self.cluster}"] if self.cluster else []
            parts += [f"the survey strata in {self.survey_strata}"] if self.survey_strata else []
            is_renumbered = self.units is not None and self.units.is_renumbered
            design = (", numbered within " if is_renumbered else " and ").join(parts)
            method = "linearised jackknife" if self.small_sample else "uncorrected sandwich"
            sentences.append(f"Intervals allow for {design} ({method}, Student's t).")
        return " ".join(sentences)

    def read_units(self, frame: pd.DataFrame) -> Weighting:
        """Return the design with the validated clusters and strata of all rows of ``frame``."""
        if not self.has_units:
            return self
        return replace(self, units=read_sampling_units(frame, self.cluster, self.survey_strata))

    def drop_units(self) -> Weighting:
        """Return the design without data on rows, as a model stores it."""
        return replace(self, units=None)

    def check_units(self, rows: IntArray) -> None:
        """Raise unless the ``rows`` that an analysis uses can give a design-based variance."""
        if self.cluster is not None:
            check_cluster_count(self.get_units().codes[rows], self.cluster)
        elif self.survey_strata is not None and self.kind == "frequency":
            raise ClinpredError(
                t"{Option('survey_strata')} without {Option('cluster')} takes each row as one "
                t"sampled patient, but these rows have frequencies. Give one row for each patient."
            )

    def get_units(self) -> SamplingUnits:
        """Return the units that ``read_units`` has read."""
        assert self.units is not None, "read_units(frame) was not called"
        return self.units

    def get_clusters(self, rows: IntArray) -> IntArray | None:
        """Return the clusters of ``rows``, numbered from 0 without gaps; None without clusters."""
        if self.cluster is None:
            return None
        codes = self.get_units().codes[rows]
        return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]

    def read_weights(self, frame: pd.DataFrame) -> tuple[FloatArray, dict[str, BoolArray]]:
        """Return the weights, and masks of the rows without a usable weight or unit, by reason."""
        missing = dict(self.get_units().missing) if self.has_units else {}
        if self.column is None:
            return np.ones(len(frame)), missing
        weights = read_numbers(frame, self.column)
        weights = weights.copy() if self.is_sampling else snap_to_integers(weights)
        is_invalid = weights < 0
        if not self.is_sampling:
            is_invalid |= (weights > np.floor(weights)) | (weights > MAX_FREQUENCY)
        if is_invalid.any():
            expected = "0 or more" if self.is_sampling else "whole numbers from 0 to 1e12"
            raise DataError(
                t"The {self.kind} weights in {self.column!r} must be {expected}, but are "
                t"{describe_invalid_values(weights, frame.index, is_invalid)}. Correct them, or "
                t"check {Option('weight_type')}."
            )
        missing |= {self.column: np.isnan(weights), f"{self.column} is 0": weights == 0}
        return weights, missing

    def scale_weights(self, weights: FloatArray) -> FloatArray:
        """Return sampling weights scaled to a mean of 1, and frequency weights unchanged."""
        return weights / weights.mean() if self.is_sampling else weights


def _check_weight_type(weights: str | None, weight_type: str | None) -> WeightType | None:
    if weights is None:
        reject_options(t"without {Option('weights')}", weight_type=weight_type)
        return None
    if weight_type is None:
        raise ClinpredError(
            t"The weight type determines the intervals. Pass "
            t"{Option('weight_type', 'frequency')} if a row stands for that many identical "
            t"patients, or {Option('weight_type', 'sampling')} for inverse probabilities of "
            t"selection."
        )
    return check_choice("weight_type", weight_type, WeightType)


def expand_row_indices(frequencies: FloatArray) -> IntArray:
    """Return each row index repeated by its frequency."""
    if frequencies.sum() > MAX_EXPANDED_ROWS:
        raise DataError(
            f"The frequency weights add up to {frequencies.sum():,.0f} patients, and resampling "
            f"takes at most {MAX_EXPANDED_ROWS:,}. If they are sampling weights, declare them so."
        )
    return np.repeat(np.arange(len(frequencies)), frequencies.astype(np.intp))
