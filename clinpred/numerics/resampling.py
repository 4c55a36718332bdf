"""Resamples as vectors of weights, and their evaluation in parallel blocks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache

import numpy as np
lazy from joblib import Parallel, delayed
lazy from threadpoolctl import ThreadpoolController
lazy from tqdm import tqdm

from clinpred.numerics.arrays import Array, BoolArray, FloatArray, IntArray


def create_generators(
    seed: int, indices: Sequence[int], stream: int = 0
) -> list[np.random.Generator]:
    """Return a generator for each resample, so that no result depends on which worker made it."""
    return [np.random.default_rng([seed, stream, index]) for index in indices]


def draw_bootstrap_counts(
    rngs: Sequence[np.random.Generator], n: int, clusters: IntArray | None = None
) -> FloatArray:
    """Return (resample, patient) counts of draws, of single patients or whole ``clusters``."""
    size = n if clusters is None else int(clusters.max()) + 1
    counts = np.empty((len(rngs), size))
    for row, rng in zip(counts, rngs, strict=True):
        row[:] = np.bincount(rng.integers(size, size=size), minlength=size)
    return counts if clusters is None else counts[:, clusters]


def draw_rescaled_counts(rngs: Sequence[np.random.Generator], strata: IntArray) -> FloatArray:
    """Return (resample, unit) counts of n - 1 draws in each stratum of n, scaled by n / (n - 1)."""
    sizes, order = np.bincount(strata), np.argsort(strata, kind="stable")
    draw_counts = np.maximum(sizes - 1, np.minimum(sizes, 1))
    starts, bounds = (values.repeat(draw_counts) for values in (sizes.cumsum() - sizes, sizes))
    draws = (order[starts + rng.integers(bounds)] for rng in rngs)
    counts = np.array([np.bincount(units, minlength=len(strata)) for units in draws])
    return counts * (sizes[strata] / draw_counts[strata])


def draw_stratified_order(
    rng: np.random.Generator, strata: Array, is_included: BoolArray | None = None
) -> IntArray:
    """Return the patients in order of stratum, and at random within each."""
    order = rng.permutation(len(strata) if is_included is None else np.flatnonzero(is_included))
    return order[np.argsort(strata[order], kind="stable")]


def assign_folds(
    rng: np.random.Generator,
    strata: Array,
    fold_count: int,
    is_included: BoolArray | None = None,
    clusters: IntArray | None = None,
) -> IntArray:
    """Return a random fold for each patient, with the outcome spread evenly over the folds.

    The rows of one of the ``clusters`` share a fold. Fewer clusters than folds leave the last
    folds empty.
    """
    if clusters is not None:
        is_included = np.ones(len(strata), bool) if is_included is None else is_included
        totals, sizes = (np.bincount(clusters, v) for v in (strata * is_included, is_included))
        return _assign_cluster_folds(rng, totals, fold_count, sizes > 0)[clusters]
    order, fold_indices = (
        draw_stratified_order(rng, strata, is_included),
        np.zeros(len(strata), np.intp),
    )
    fold_indices[order] = (np.arange(len(order)) + rng.integers(fold_count)) % fold_count
    return fold_indices


def _assign_cluster_folds(
    rng: np.random.Generator, totals: FloatArray, fold_count: int, is_included: BoolArray
) -> IntArray:
    """Rank clusters by outcome ``totals``, and permute the folds within each block of ranks."""
    order = draw_stratified_order(rng, -totals, is_included)
    fold_count = min(fold_count, len(order))
    blocks = np.tile(np.arange(fold_count), (-(-len(order) // fold_count), 1))
    fold_indices = np.zeros(len(totals), np.intp)
    fold_indices[order] = rng.permuted(blocks, axis=1).ravel()[: len(order)]
    return fold_indices


def split_into_blocks(
    count: int, row_count: int, max_size: int = 50, *, is_memory_intensive: bool = False
) -> list[range]:
    """Return ranges of resamples, sized by the data alone so that any worker count agrees.

    ``heavy`` work keeps several arrays for each resample and patient, so its blocks are smaller.
    """
    max_values, size_limit = (
        1 << (22 if is_memory_intensive else 24),
        max_size if row_count <= 5000 else min(max_size, 20),
    )
    size = max(min(max_values // max(row_count, 1), size_limit), 1)
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


def run_parallel[T](
    function: Callable[[range], T], blocks: Sequence[range], n_jobs: int, label: str
) -> Iterator[T]:
    """Yield ``function(block)`` in order, from threads or from joblib's active backend.

    A run of more than two seconds shows a progress bar. An interrupt cancels the blocks that have
    not started.
    """
    with _get_thread_controller().limit(limits=1, user_api="blas"):
        yield from (
            map(function, blocks)
            if len(blocks) == 1
            else _run_on_workers(function, blocks, n_jobs, label)
        )


def _run_on_workers[T](
    function: Callable[[range], T], blocks: Sequence[range], n_jobs: int, label: str
) -> Iterator[T]:
    pool = Parallel(n_jobs, prefer="threads", return_as="generator")
    with (
        tqdm(total=sum(map(len, blocks)), desc=label, delay=2, leave=False, unit="fit") as bar,
        closing(pool(delayed(function)(block) for block in blocks)) as results,
    ):
        for block, result in zip(blocks, results, strict=True):
            bar.update(len(block))
            yield result
