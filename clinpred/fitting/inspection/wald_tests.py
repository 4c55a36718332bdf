"""Wald tests of each term and of its non-linearity, as in rms's ``anova``."""

from functools import reduce

import numpy as np
import pandas as pd
lazy from scipy.linalg import block_diag

from clinpred.fitting.equation import Equation
from clinpred.fitting.linear_coefficients import LinearCoefficients
from clinpred.formula.design import Design
from clinpred.formula.factor import Factor
from clinpred.formula.terms import Term
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.inference.rubin import pool_wald_test
from clinpred.numerics.linear_algebra import combine_covariance_roots, compute_null_space
from clinpred.numerics.splines import Basis
from clinpred.variance.wald import compute_wald_p_value, compute_wald_statistic


def compute_wald_tests(equation: Equation) -> pd.DataFrame:
    """Return ``chi2``, ``df`` and ``p_value`` by hypothesis; no rows without a covariance.

    With an estimated covariance the p-value is from F, and ``denominator_df`` follows.
    """
    is_jackknife = equation.population is not None and equation.population.weighting.is_jackknife
    design, root, tests = equation.design, equation.covariance_root, {}
    for term in design.terms[design.has_intercept :]:
        containing = [other for other in design.terms if set(term.factors) <= set(other.factors)]
        label = f"{term.label} and its interactions" if len(containing) > 1 else term.label
        columns = np.concatenate([np.r_[design.slices[other.label]] for other in containing])
        hypotheses = {label: np.eye(len(columns))}
        if splines := [factor for factor in term.factors if factor.label in design.bases]:
            hypotheses[f"{label}, non-linear"] = _build_nonlinearity(design, containing, splines)
        for name, matrix in hypotheses.items():
            if root is not None and len(matrix):
                contrasts = np.zeros((len(matrix), len(root)))
                contrasts[:, columns] = matrix
                tests[name] = run_wald_test(
                    equation.coefficient_distribution, contrasts, is_jackknife
                )
    table = pd.DataFrame.from_dict(
        tests, "index", columns=["chi2", "df", "p_value", "denominator_df"]
    )
    return (
        table if np.isfinite(table["denominator_df"].to_numpy(float)).any() else table.iloc[:, :3]
    )


def run_wald_test(
    coefficients: LinearCoefficients, contrasts: FloatArray, is_jackknife: bool
) -> tuple[float, int, float, float]:
    """Test that ``contrasts @ coef`` is 0. Return chi-squared, df, p and the covariance's df.

    The last derives from the harmonic mean over uncorrelated combinations of the contrasts.
    After imputation, several contrasts are tested by the D1 rule.
    """
    assert coefficients.covariance_root is not None
    root, count = contrasts @ coefficients.covariance_root, len(contrasts)
    chi2, df = compute_wald_statistic(contrasts @ coefficients.coef, root), coefficients.df
    if np.isfinite(chi2) and np.ndim(coefficients.compute_df(contrasts.T)):
        uncorrelated = np.linalg.solve(combine_covariance_roots(root), contrasts)
        between = coefficients.between_imputation if count > 1 else None
        source = coefficients._replace(between_imputation=None) if between else coefficients
        with np.errstate(divide="ignore"):
            df = float(1 / np.mean(np.divide(1, source.compute_df(uncorrelated.T))))
        if is_jackknife:
            # Contrasts that few clusters inform, such as the levels of a type of centre, are
            # informed by different ones. This matches the Wishart distribution to that case.
            df = min(df * (count + 1) / 2, coefficients.df)
        if between:
            root = uncorrelated @ between.root
            chi2, df = pool_wald_test(
                uncorrelated @ coefficients.coef, root @ root.T, between.count, df
            )
    return chi2, count, compute_wald_p_value(chi2, count, df, is_jackknife), df


def _build_nonlinearity(design: Design, terms: list[Term], splines: list[Factor]) -> FloatArray:
    """Return (constraint, coefficient): combinations that are 0 if ``splines`` are linear."""

    def build_span(factor: Factor, contrast: FloatArray | None) -> FloatArray:
        if (basis := design.bases.get(factor.label)) is None:
            return np.eye(1 if contrast is None else contrast.shape[1])
        return _build_linear_span(basis) if factor in splines else np.eye(basis.width)

    blocks = [[build_span(*pair) for pair in block] for term in terms for block in term.blocks]
    spans = [reduce(np.kron, reversed(block)) for block in blocks]
    return compute_null_space(block_diag(*spans)).T


def _build_linear_span(basis: Basis) -> FloatArray:
    """Return rows that span the coefficients for which ``basis`` is a linear function."""
    if basis.kind in ("rcs", "poly"):
        return np.eye(basis.width)[:1]
    if basis.kind == "cr" and not basis.constants:
        return np.array([np.ones(len(basis.knots)), basis.knots])
    x = np.linspace(basis.knots[:-1], basis.knots[1:], 8).ravel()
    return np.linalg.lstsq(np.c_[basis(x).T, np.ones(len(x))], x)[0][None, :-1]
