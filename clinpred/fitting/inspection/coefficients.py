"""Standard errors, intervals and p-values of coefficients and of their linear combinations."""

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.fitting.equation import Equation
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.intervals import compute_p_value
from clinpred.options import check_proportion


def estimate_combinations(equation: Equation, matrix: FloatArray, level: float) -> pd.DataFrame:
    """Return ``coef @ matrix`` on the scale of the link, with a row for each column of ``matrix``.

    The columns are ``estimate``, ``lower``, ``upper``, ``se`` and ``p_value``; NaN where unknown.
    """
    coefficients = equation.coefficient_distribution
    estimate = equation.coef @ matrix
    lower = upper = se = p_value = np.full(len(estimate), np.nan)
    if coefficients.covariance_root is not None or coefficients.draws is not None:
        below, above, se = coefficients.compute_half_widths(matrix, level)
        # A selected or shrunk estimate may lie outside the full model's interval.
        centre = coefficients.coef @ matrix
        lower, upper = np.minimum(centre - below, estimate), np.maximum(centre + above, estimate)
    if equation.covariance_root is not None:
        p_value = compute_p_value(divide_or_nan(estimate, se), coefficients.compute_df(matrix))
    columns = {"estimate": estimate, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"se": se, "p_value": p_value})


def estimate_coefficients(equation: Equation, alpha: float = 0.05) -> pd.DataFrame:
    """Return ``estimate_combinations`` by coefficient. Raise if there is no covariance."""
    equation.compute_covariance()
    level = 1 - check_proportion("alpha", alpha)
    if alpha >= 0.5:
        raise ClinpredError(
            t"{Option('alpha', alpha)} must be below 0.5: it is one minus the confidence level. "
            t"For a 95% interval, pass {Option('alpha', 0.05)}."
        )
    matrix = np.eye(len(equation.coef))[:, equation.reported_slice]
    return estimate_combinations(equation, matrix, level).set_axis(equation.params.index)


def compute_p_values(equation: Equation) -> pd.Series:
    """Return the p-value of each coefficient. Raise if the fit selected or shrank them."""
    if equation.draws is not None or equation.full_model is not None:
        raise ClinpredError(
            "pvalues is undefined for a penalised, selected or shrunk model, since a Wald test "
            "ignores those steps. Use conf_int(), which allows for them."
        )
    return estimate_coefficients(equation)["p_value"]


def build_covariance_frame(equation: Equation) -> pd.DataFrame:
    """Return the covariance of the reported coefficients, labelled by their names."""
    reported, names = equation.reported_slice, equation.params.index
    return pd.DataFrame(equation.compute_covariance()[reported][:, reported], names, names)
