"""Products with a design matrix ``x`` of shape (coefficient, patient).

Coefficients are (batch, coefficient), and weights and linear predictors are (batch, patient).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import combinations

import numpy as np

from clinpred.numerics.arrays import Array, FloatArray, IntArray, sum_by_group

MAX_PAIRED_COLUMNS = 60
"""The maximum column count at which ``ColumnProducts`` is faster than one product per problem."""
_MAX_SMALL_PRODUCT = 1_000_000
"""Up to this many multiplications, BLAS neither repacks its matrices nor wakes its threads."""


class InformationPrecision(IntEnum):
    """How much of the information matrix an evaluation must give."""

    NONE = 0
    APPROXIMATE = 1
    EXACT = 2


_PRECISION = {InformationPrecision.APPROXIMATE: np.float32, InformationPrecision.EXACT: np.float64}


@dataclass(frozen=True, eq=False)
class CodedMatrix:
    """The rows of ``dense``, then an indicator for each level of each category.

    The indicators are kept as ``codes``, so a category costs the same whatever its ``sizes``.
    """

    dense: FloatArray
    codes: tuple[IntArray, ...]
    sizes: tuple[int, ...]
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the matrix that this stands for."""
        return len(self.dense) + sum(self.sizes), self.dense.shape[1]

    def iterate_categories(self) -> Iterator[tuple[slice, Array, int]]:
        """Return the rows, the codes and the number of levels of each category."""
        start = len(self.dense)
        for codes, size in zip(self.codes, self.sizes, strict=True):
            yield slice(start, start + size), codes, size
            start += size


Matrix = Array | CodedMatrix
"""An array may have a leading batch axis, which gives each problem its own."""


def select_rows(x: Matrix, patients: slice, batch: Array | slice = slice(None)) -> Matrix:
    """Return the columns of some patients, for some of the problems."""
    if isinstance(x, CodedMatrix):
        return CodedMatrix(
            x.dense[:, patients], tuple(codes[patients] for codes in x.codes), x.sizes
        )
    return x[:, patients] if x.ndim == 2 else x[batch, :, patients]


def copy_contiguous(x: Matrix) -> Matrix:
    """Return the matrix in contiguous memory of its own."""
    if isinstance(x, CodedMatrix):
        return CodedMatrix(x.dense.copy(), tuple(codes.copy() for codes in x.codes), x.sizes)
    return x.copy()


def to_dense(x: Matrix) -> FloatArray:
    """Return the matrix as an array."""
    if not isinstance(x, CodedMatrix):
        return x
    return np.vstack(
        [x.dense, *(c == np.arange(size)[:, None] for _, c, size in x.iterate_categories())]
    )


def compute_linear_predictor(coef: FloatArray, x: Matrix) -> FloatArray:
    """Return the linear predictor of each problem."""
    if not isinstance(x, CodedMatrix):
        return coef @ x if x.ndim == 2 else (coef[:, None, :] @ x)[:, 0]
    linear_predictor = coef[..., : len(x.dense)] @ x.dense
    for rows, codes, _ in x.iterate_categories():
        linear_predictor += coef[..., rows].take(codes, axis=-1)
    return linear_predictor


def project_on_columns(x: Matrix, values: FloatArray) -> FloatArray:
    """Return ``x @ values`` for each problem."""
    if not isinstance(x, CodedMatrix):
        return values @ x.T if x.ndim == 2 else (x @ values[..., None])[..., 0]
    levels = (sum_by_group(codes, values, size) for _, codes, size in x.iterate_categories())
    return np.concatenate([values @ x.dense.T, *levels], axis=-1)


def compute_quadratic_form(matrices: FloatArray, x: Matrix) -> FloatArray:
    """Return ``x' M x`` for each problem and patient, with symmetric matrices."""
    if not isinstance(x, CodedMatrix):
        return np.einsum("...jn,...jn->...n", matrices @ x, x)
    dense_count = len(x.dense)
    total = compute_quadratic_form(matrices[:, :dense_count, :dense_count], x.dense)
    for rows, codes, _ in x.iterate_categories():
        cross_terms = matrices[:, :dense_count, rows].take(codes, axis=-1)
        total += 2 * np.einsum("bjn,jn->bn", cross_terms, x.dense)
        for columns, others, _ in x.iterate_categories():
            total += matrices[:, rows, columns][:, codes, others]
    return total


def compute_gram(
    x: Matrix, weights: FloatArray, precision: InformationPrecision = InformationPrecision.EXACT
) -> FloatArray:
    """Return ``x diag(weights) x'`` as (batch, coefficient, coefficient), for weights >= 0."""
    if isinstance(x, CodedMatrix):
        return _compute_coded_gram(x, weights, precision)
    if x.ndim == 2 and len(weights) >= 4 and len(x) <= MAX_PAIRED_COLUMNS:
        return ColumnProducts(x).compute_gram(weights, precision)
    length = max(_MAX_SMALL_PRODUCT // max(len(x) ** 2, 1), 1)
    if x.ndim == 3 or x.shape[1] <= length:
        return (x * weights[:, None, :]) @ x.swapaxes(-2, -1)
    if len(x) <= 16:
        chunks = (slice(start, start + length) for start in range(0, x.shape[1], length))
        return np.sum([compute_gram(x[:, chunk], weights[:, chunk]) for chunk in chunks], axis=0)
    if len(weights) == 1 and (weights == 1).all():
        return (x @ x.T)[None]
    dtype = _PRECISION[precision]
    scaled = (np.multiply(x, root, dtype=dtype) for root in np.sqrt(np.maximum(weights, 0)))
    return np.array([s @ s.T for s in scaled], float)


def _compute_coded_gram(
    x: CodedMatrix, weights: FloatArray, precision: InformationPrecision
) -> FloatArray:
    dense_count, size = len(x.dense), x.shape[0]
    products = np.zeros((len(weights), size, size))
    products[:, :dense_count, :dense_count] = compute_gram(x.dense, weights, precision)
    for rows, codes, level_count in x.iterate_categories():
        for j, column in enumerate(x.dense):
            sums = sum_by_group(codes, weights * column, level_count)
            products[:, j, rows] = products[:, rows, j] = sums
        diagonal = np.arange(size)[rows]
        products[:, diagonal, diagonal] = sum_by_group(codes, weights, level_count)
    for (rows, row_codes, row_level_count), (
        columns,
        column_codes,
        column_level_count,
    ) in combinations(x.iterate_categories(), 2):
        cells = sum_by_group(
            row_codes * column_level_count + column_codes,
            weights,
            row_level_count * column_level_count,
        ).reshape(-1, row_level_count, column_level_count)
        products[:, rows, columns], products[:, columns, rows] = cells, cells.swapaxes(1, 2)
    return products


@lru_cache(maxsize=16)
def _index_pairs(size: int) -> tuple[IntArray, IntArray, IntArray]:
    """Return the two columns of each pair, and the number of the pair of any two."""
    first, second = np.tril_indices(size)
    pair_index = np.empty((size, size), np.intp)
    pair_index[first, second] = pair_index[second, first] = np.arange(len(first))
    return first, second, pair_index


class ColumnProducts:
    """The product of each pair of columns, with which one matrix product serves a whole batch."""

    MAX_CACHED_VALUES = 12_000_000

    def __init__(self, x: FloatArray) -> None:
        self.x, self._products = x, dict[type, Array]()
        self.first, self.second, self.pair_index = _index_pairs(len(x))

    @classmethod
    def build_if_small(cls, x: FloatArray) -> ColumnProducts | None:
        """Return the pairs, unless they would take too much memory to keep."""
        return cls(x) if x.size * (len(x) + 1) // 2 <= cls.MAX_CACHED_VALUES else None

    def _get_products(self, dtype: type) -> FloatArray:
        if dtype not in self._products:
            x: FloatArray = self.x.astype(dtype, copy=False)
            products: FloatArray = np.empty((len(self.first), x.shape[1]), dtype)
            for j, start in enumerate(self.pair_index[:, 0] if len(x) else ()):
                np.multiply(x[: j + 1], x[j], out=products[start : start + j + 1])
            self._products[dtype] = products
        return self._products[dtype]

    def compute_gram(
        self, weights: FloatArray, precision: InformationPrecision, chunk: slice = slice(None)
    ) -> FloatArray:
        """Return the Gram matrices of the patients in ``chunk``."""
        dtype = _PRECISION[precision]
        sums = weights.astype(dtype, copy=False) @ self._get_products(dtype)[:, chunk].T
        return sums[:, self.pair_index].astype(float)

    def compute_quadratic_form(self, matrices: FloatArray, chunk: slice) -> FloatArray:
        """Return ``x' M x`` for the patients in ``chunk``, with symmetric ``matrices``."""
        entries = matrices[:, self.first, self.second] * (2 - (self.first == self.second))
        return entries @ self._get_products(np.float64)[:, chunk]


def combine_columns(coef: FloatArray, x: FloatArray) -> FloatArray:
    """Return ``coef @ x``, summed in a fixed order so that equal rows give equal values.

    ``coef`` is a vector or a matrix.
    """
    total = np.zeros((*np.shape(coef)[:-1], x.shape[1]))
    for value, row in zip(np.transpose(coef)[..., None], x, strict=True):
        total += value * row
    return total
