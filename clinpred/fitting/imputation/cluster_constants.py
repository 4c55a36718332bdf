"""Predictors that have one value in each cluster, such as a patient's height over admissions."""

import numpy as np

from clinpred.fitting.imputation.chain_columns import ChainColumn
from clinpred.numerics.arrays import IntArray

MIN_REPEAT_COUNT = 10
"""The number of repeated observations that must all agree."""


def fill_from_clusters(column: ChainColumn, clusters: IntArray) -> IntArray | None:
    """Copy each cluster's value to its missing rows, and return the rows that still lack one.

    Return None, and change nothing, if the observed values vary within clusters.
    """
    is_observed = np.ones(len(clusters), bool)
    is_observed[column.missing_rows] = False
    observed_clusters, observed_states = clusters[is_observed], column.state[is_observed]
    states = np.full(clusters.max() + 1, -1)
    states[observed_clusters] = observed_states
    counts = np.bincount(observed_clusters, minlength=len(states))
    if (
        (states[observed_clusters] != observed_states).any()
        or len(observed_states) - np.count_nonzero(counts) < MIN_REPEAT_COUNT
        or np.ptp(states[counts > 1]) == 0
    ):
        return None
    is_known = counts[clusters] > 0
    column.state[is_known] = states[clusters[is_known]]
    return np.flatnonzero(~is_known)
