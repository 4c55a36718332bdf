"""Tests of calibration. They can show that it is poor, never that it is good."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from clinpred.errors import ClinpredError
from clinpred.metrics.calibration.curve import assign_risk_groups
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray, IntArray, divide_or_nan
from clinpred.numerics.inference.intervals import compute_normal_p_value, compute_p_value
from clinpred.result import Measures


@dataclass(frozen=True, repr=False, eq=False)
class Tests(Measures):
    """A table of hypothesis tests.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> list(model.validate().calibration_tests().to_frame().index)
    ['hosmer_lemeshow', 'spiegelhalter_z']
    """

    __test__ = False  # not a pytest class, despite its name

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each test.

        Returns
        -------
        pandas.DataFrame
            The statistic as ``estimate``, with ``df``, ``p_value`` and a ``reading``. A statistic
            has no interval, so ``lower`` and ``upper`` are NaN.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().calibration_tests(groups=5).to_frame()["df"].tolist()
        [3, <NA>]
        """
        table = self.table.rename(columns={"statistic": "estimate"})
        return table.assign(lower=np.nan, upper=np.nan)

    def _build_display_table(self) -> pd.DataFrame:
        return self.table


def build_tests(
    heading: str, rows: dict[str, tuple], alpha: float, finding: str, notes: tuple[str, ...]
) -> Tests:
    """Return the tests from ``rows`` of statistic, degrees of freedom and p-value."""
    statistics, df, p_values = np.array(list(rows.values()), float).T
    readings = {True: f"evidence of {finding}", False: "inconclusive"}
    columns = {
        "statistic": statistics,
        "df": pd.array(np.floor(df.clip(0)), "Int64"),
        "p_value": p_values,
        "reading": ["not defined" if np.isnan(p) else readings[p < alpha] for p in p_values],
    }
    return Tests(pd.DataFrame(columns, list(rows)), heading, notes)


def run_calibration_tests(predictions: Predictions, groups: int, level: float) -> Tests:
    """Return the result that ``Validation.calibration_tests`` documents."""
    if not predictions.outcome.is_binary or predictions.weighting.is_sampling:
        raise ClinpredError(
            "These tests are for a yes/no outcome without sampling weights. Use the intervals of "
            "the calibration intercept, slope and curve."
        )
    codes, is_apparent = assign_risk_groups(predictions, groups), predictions.is_apparent
    n, observed, expected = (
        np.bincount(codes, predictions.weights * v) for v in (1, predictions.y, predictions.risk)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        chi2 = float(np.nansum((observed - expected) ** 2 / (expected * (1 - expected / n))))
    df, contrast = len(n) - 2 * is_apparent, 1 - 2 * predictions.risk
    z = divide_or_nan(
        predictions.weights @ ((predictions.y - predictions.risk) * contrast),
        np.sqrt(predictions.weights @ (contrast**2 * predictions.risk * (1 - predictions.risk))),
    )
    rows = {
        "hosmer_lemeshow": (chi2, max(df, 0), special.chdtrc(df, chi2) if df > 0 else np.nan),
        "spiegelhalter_z": (float(z), None, float(compute_normal_p_value(z))),
    }
    if predictions.has_design_effect:
        variances = expected * (1 - expected / n)
        rows["hosmer_lemeshow"] = (
            chi2,
            max(df, 0),
            _adjust_grouped_test(predictions, codes, variances, chi2, df),
        )
        rows["spiegelhalter_z"] = _test_mean(
            predictions, (predictions.y - predictions.risk) * contrast
        )
    notes = ["A large p-value is inconclusive: it may only reflect too few events. See the curve."]
    if is_apparent:
        notes.append("The risks were fitted to these data, so the tests have little power.")
    heading = f"Tests of calibration: {predictions.describe()}"
    return build_tests(
        heading, rows, 1 - level, "miscalibration", (*notes, *predictions.describe_rows())
    )


def _adjust_grouped_test(
    predictions: Predictions, codes: IntArray, variances: FloatArray, chi2: float, df: int
) -> float:
    """Return the p-value of ``chi2`` with Rao and Scott's (1984) second-order correction."""
    if df <= 0 or not np.isfinite(chi2):
        return np.nan
    residuals = np.nan_to_num(
        divide_or_nan(predictions.y - predictions.risk, np.sqrt(variances)[codes])
    )
    influence = (codes == np.arange(len(variances))[:, None]) * residuals
    influence -= (influence @ predictions.weights / predictions.total_weight)[:, None]
    estimator = predictions.variance_estimator
    covariance, share = estimator.compute_covariance(influence), df / len(variances)
    numerator_df = share * divide_or_nan(np.trace(covariance) ** 2, np.square(covariance).sum())
    statistic = divide_or_nan(chi2, share * np.trace(covariance))
    denominator_df = numerator_df * estimator.get_degrees_of_freedom()
    return float(special.fdtrc(numerator_df, denominator_df, statistic))


def _test_mean(predictions: Predictions, values: FloatArray) -> tuple[float, None, float]:
    """Return the row of a t test that the mean of ``values`` is 0."""
    mean, influence = predictions.compute_mean(values)
    statistic = divide_or_nan(mean, np.sqrt(predictions.compute_variance(influence)))
    p_value = compute_p_value(statistic, predictions.compute_design_df(influence))
    return float(statistic), None, float(p_value)
