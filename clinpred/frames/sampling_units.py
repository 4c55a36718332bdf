"""Clusters and survey strata: the independent sampling units behind the rows of a table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinpred.errors import DataError, format_values
from clinpred.frames.columns import CategoricalArray, read_groups
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, IntArray

MIN_CLUSTER_COUNT = 3


@dataclass(frozen=True, eq=False)
class SamplingUnits:
    """``codes`` holds each row's unit, or -1, and ``strata`` holds each unit's stratum.

    ``missing`` marks, by column, the rows without an identifier. ``is_renumbered`` is True where
    cluster identifiers restart in each stratum.
    """

    codes: IntArray
    strata: IntArray
    missing: dict[str, BoolArray]
    is_renumbered: bool = False


def read_sampling_units(
    frame: pd.DataFrame, cluster: str | None, survey_strata: str | None
) -> SamplingUnits:
    """Return the units of all rows of ``frame``. Without ``cluster``, each row is a unit."""
    labels = {
        name: read_groups(frame, name) for name in (cluster, survey_strata) if name is not None
    }
    missing = {name: values.codes < 0 for name, values in labels.items()}
    is_known = ~np.logical_or.reduce(list(missing.values()))
    row_count = len(frame)
    clusters = (np.arange(row_count) if cluster is None else labels[cluster].codes)[is_known]
    codes = np.full(row_count, -1)
    if survey_strata is None:
        codes[is_known] = clusters
        return SamplingUnits(codes, np.zeros(codes.max(initial=-1) + 1, np.intp), missing)
    keys = labels[survey_strata].codes[is_known] * row_count + clusters
    keys, codes[is_known] = np.unique(keys, return_inverse=True)
    strata, unit_clusters = np.divmod(keys, max(row_count, 1))
    is_renumbered = cluster is not None and _check_nesting(
        unit_clusters, strata, labels[cluster], cluster, survey_strata
    )
    _check_stratum_sizes(strata, labels[survey_strata], cluster, survey_strata)
    return SamplingUnits(codes, strata, missing, is_renumbered)


def _check_nesting(
    clusters: IntArray, strata: IntArray, labels: CategoricalArray, cluster: str, survey_strata: str
) -> bool:
    """Return whether identifiers restart in each stratum; raise if clusters cross strata."""
    stratum_counts = np.bincount(clusters)
    if stratum_counts.max(initial=0) <= 1:
        return False
    if np.count_nonzero(stratum_counts) == np.bincount(strata).max():
        return True
    crossing = [labels.levels[code] for code in np.flatnonzero(stratum_counts > 1)]
    raise DataError(
        t"The clusters {format_values(crossing)} of {cluster!r} occur in several strata of "
        t"{survey_strata!r}, but a cluster is sampled within one stratum. Give different clusters "
        t"different identifiers, or leave out {Option('survey_strata')}."
    )


def _check_stratum_sizes(
    strata: IntArray, labels: CategoricalArray, cluster: str | None, survey_strata: str
) -> None:
    if singletons := [labels.levels[code] for code in np.flatnonzero(np.bincount(strata) == 1)]:
        unit = "row" if cluster is None else f"cluster of {cluster!r}"
        raise DataError(
            f"The strata {format_values(singletons)} of {survey_strata!r} have one {unit} each, "
            "and a variance needs two. Merge each with a similar stratum."
        )


def check_cluster_count(codes: IntArray, cluster: str) -> None:
    """Raise DataError if the ``codes`` of the used rows have too few distinct values."""
    if (count := np.count_nonzero(np.bincount(codes))) < MIN_CLUSTER_COUNT:
        raise DataError(
            t"{Option('cluster', cluster)} has {count} {'cluster' if count == 1 else 'clusters'} "
            t"in the rows used, and a variance needs at least {MIN_CLUSTER_COUNT}. Leave it out "
            t"for intervals that apply to these clusters only."
        )
