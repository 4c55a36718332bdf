"""Linear algebra that keeps ill-conditioned designs accurate."""

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.numerics.chunking import split_into_chunks


def compute_triangular_factor(x: FloatArray, weights: FloatArray, centre: FloatArray) -> FloatArray:
    """Return the upper triangular ``r`` with ``r'r`` the weighted cross-products of ``x - centre``.

    It comes from a QR decomposition, since forming cross-products squares the condition number.
    """
    r: FloatArray = np.zeros((len(x), len(x)))
    for chunk in split_into_chunks(x.shape[1]):
        r = _compute_qr_factor(
            np.vstack([r, ((x[:, chunk] - centre[:, None]) * np.sqrt(weights[chunk])).T])
        )
    return r


def _compute_qr_factor(matrix: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def invert_triangular(upper: FloatArray) -> FloatArray:
    """Return the inverse of an upper triangular matrix, by halves.

    SciPy has one, but its BLAS threads and NumPy's then compete for the cores.
    """
    if (half := len(upper) // 2) < 24:
        return np.linalg.inv(upper)
    first, last = invert_triangular(upper[:half, :half]), invert_triangular(upper[half:, half:])
    return np.block([[first, -first @ upper[:half, half:] @ last], [0 * upper[half:, :half], last]])


def compute_inverse_root(information: FloatArray) -> FloatArray:
    """Return a root of the inverse of a positive definite matrix."""
    return invert_triangular(np.linalg.cholesky(information).T)


def compute_matrix_root(covariance: FloatArray) -> FloatArray:
    """Return ``root`` such that ``root @ root.T`` is ``covariance``, which may be singular."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), 0))
    scale = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def compute_symmetric_root(root: FloatArray) -> FloatArray:
    """Return the symmetric matrix whose square is ``root @ root.T``."""
    vectors, values, _ = np.linalg.svd(combine_covariance_roots(root), full_matrices=False)
    return vectors * values @ vectors.T


def combine_covariance_roots(*roots: FloatArray) -> FloatArray:
    """Return the root of the sum of the covariances that have these roots."""
    return _compute_qr_factor(np.hstack(roots).T).T


def compute_null_space(rows: FloatArray) -> FloatArray:
    """Return an orthonormal basis, as columns, of what is orthogonal to independent rows."""
    return np.linalg.qr(rows.T, mode="complete")[0][:, len(rows) :]


def find_independent_columns(x: FloatArray, weights: FloatArray) -> BoolArray:
    """Return a mask of the rows of ``x`` that are no combination of earlier rows, on any scale."""
    upper = compute_triangular_factor(x, weights, np.zeros(len(x)))
    is_independent = np.zeros(len(x), bool)
    for j in range(len(x)):
        is_independent[j] = True
        residual = _compute_qr_factor(upper[:, is_independent])[-1, -1]
        is_independent[j] = abs(residual) > 1e-12 * np.linalg.norm(upper[:, j])
    return is_independent


def find_independent_indices(products: FloatArray) -> BoolArray:
    """Return a mask of the columns that are no combination of earlier columns.

    ``products`` is their (column, column) cross-product matrix, on a common scale.
    """
    residual_products, max_diagonal = products.copy(), products.diagonal().max(initial=0)
    is_independent = np.zeros(len(residual_products), bool)
    for j in range(len(residual_products)):
        is_independent[j] = residual_products[j, j] > 1e-10 * max_diagonal
        if is_independent[j]:
            residual_products -= (
                np.outer(residual_products[j], residual_products[j]) / residual_products[j, j]
            )
    return is_independent
