"""Residuals and influence of the rows on which a model was fitted."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, format_values
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.inspection.cox_residuals import CoxResiduals
from clinpred.fitting.inspection.fitted_rows import FittedRows
from clinpred.fitting.inspection.likelihood import require_maximum_likelihood
from clinpred.frames.columns import as_number, read_column, read_numbers, to_categorical
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.intervals import compute_normal_quantile, compute_student_quantile
from clinpred.options import check_proportion
lazy from clinpred.plots import diagnostics

type ResidualName = Literal[
    "resid_response", "resid_pearson", "resid_deviance", "martingale_residuals"
]

MAX_BIN_COUNT = 40


def compute_residuals(model: FittedModel, name: ResidualName) -> pd.Series:
    """Return the residuals called ``name``, with the index of the rows that were used."""
    rows = FittedRows.from_model(model, name)
    residuals = _compute_glm_residuals(rows) if rows.time is None else _compute_cox_residuals(rows)
    if name not in residuals:
        raise ClinpredError(
            f"{name} is undefined for a {model.equation.outcome.target.value} outcome. "
            f"Use {' or '.join(residuals)}."
        )
    return pd.Series(residuals[name], rows.frame.index, name=name)


def _compute_glm_residuals(rows: FittedRows) -> dict[str, FloatArray]:
    family, mean = rows.equation.outcome.family, _predict_mean(rows)
    # A mean on the boundary has no variance. If the outcome equals it, the residual is 0.
    variance = np.maximum(family.compute_variance(mean) / rows.prior_weights, 1e-300)
    deviance = family.compute_unit_deviance(rows.y, mean).clip(min=0) * rows.prior_weights
    return {
        "resid_response": rows.y - mean,
        "resid_pearson": (rows.y - mean) / np.sqrt(variance),
        "resid_deviance": np.sign(rows.y - mean) * np.sqrt(deviance),
    }


def _compute_cox_residuals(rows: FittedRows) -> dict[str, FloatArray]:
    expected = CoxResiduals(rows).expected
    deviance = np.sqrt(2 * special.kl_div(rows.y, expected).clip(min=0))
    return {
        "martingale_residuals": rows.y - expected,
        "resid_deviance": np.sign(rows.y - expected) * deviance,
    }


def _predict_mean(rows: FittedRows) -> FloatArray:
    return rows.equation.outcome.family.link.inverse(rows.compute_linear_predictor())


def compute_influence(model: FittedModel) -> pd.DataFrame:
    """Return ``cooks_distance`` and, for a GLM, ``leverage`` and ``standardised_residual``."""
    require_maximum_likelihood(model, "Influence")
    rows = FittedRows.from_model(model, "Influence")
    if rows.time is not None:
        displacement = CoxResiduals(rows).compute_displacement()
        return pd.DataFrame({"cooks_distance": displacement}, rows.frame.index)
    family, x = rows.equation.outcome.family, rows.build_matrix()[0]
    weights = family.compute_working_terms(rows.y, _predict_mean(rows))[1] * rows.prior_weights
    basis = np.linalg.qr((x * np.sqrt(weights * rows.frequencies)).T)[0]
    leverage = (basis**2).sum(1) / rows.frequencies
    # A row with its own coefficient has leverage 1, and the fit without it is undefined.
    complement = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    scale = rows.equation.scale if family.has_scale else 1.0
    pearson = _compute_glm_residuals(rows)["resid_pearson"]
    standardised = divide_or_nan(pearson, np.sqrt(complement * scale))
    columns = {
        "cooks_distance": standardised**2 * leverage / complement / len(x),
        "leverage": leverage,
        "standardised_residual": standardised,
    }
    return pd.DataFrame(columns, rows.frame.index)


def compute_binned_residuals(rows: FittedRows, x: FloatArray, level: float) -> pd.DataFrame:
    """Return the mean ``x`` and ``residual`` in quantile bins of ``x``, and the ``limit``.

    If the model is correct, a mean residual is within ``limit`` of 0 with probability ``level``.
    """
    if rows.time is None:
        expected = _predict_mean(rows)
        variance = rows.equation.outcome.family.compute_variance(expected) / rows.trials
        variance *= rows.equation.scale or 1.0
    else:
        expected = variance = CoxResiduals(rows).expected
    weights = rows.frequencies * rows.prior_weights
    sums = pd.DataFrame({
        "weight": weights, "x": weights * x, "residual": weights * (rows.y - expected),
        "limit": weights * rows.prior_weights * variance,
    })  # fmt: skip
    bin_count = min(round(weights.sum() ** 0.5), MAX_BIN_COUNT)
    bins = np.ceil(pd.Series(x).rank(pct=True) * bin_count)
    multiplier = compute_normal_quantile(level)
    if rows.clusters is not None:
        # All bins share a design effect, since one bin may hold too few clusters to estimate it.
        totals = sums["residual"].groupby([bins, rows.clusters]).sum()
        effect = divide_or_nan(totals @ totals, (sums["residual"] ** 2 / rows.frequencies).sum())
        multiplier = (
            compute_student_quantile(int(rows.clusters.max()), level) * np.fmax(effect, 1) ** 0.5
        )
    sums = sums.groupby(bins).sum()
    sums["limit"] = multiplier * np.sqrt(sums["limit"])
    return sums.div(sums.pop("weight"), axis=0)


def _select_axis(rows: FittedRows, column: str | None) -> tuple[FloatArray, str]:
    """Return the values and the label of a diagnostic plot's horizontal axis."""
    if column is not None:
        levels = to_categorical(read_column(rows.frame, column)).get_observed_levels()
        if labels := [level for level in levels if as_number(level) is None]:
            raise ClinpredError(
                t"{Option('column', column)} must name a numeric column, but it has the levels "
                t"{format_values(labels)}. For a category, use "
                t"model.resid_deviance.groupby(data[{column!r}]).describe()."
            )
        return read_numbers(rows.frame, column), column
    if rows.time is not None:
        return rows.compute_linear_predictor(), "Linear predictor"
    return _predict_mean(rows), f"Predicted {rows.equation.outcome.prediction_name}"


def plot_residuals(model: FittedModel, column: str | None, level: float, ax: Axes | None) -> Axes:
    """Plot binned residuals against ``column``, or against the prediction if it is None."""
    rows, outcome = FittedRows.from_model(model, "plot_residuals"), model.equation.outcome
    x, x_label = _select_axis(rows, column)
    table = compute_binned_residuals(rows, x, check_proportion("level", level))
    y_label = "Mean martingale residual" if outcome.is_timed else "Mean observed minus predicted"
    percent_axes = (outcome.is_binary and column is None, outcome.is_binary)
    return diagnostics.plot_binned_residuals(table, (x_label, y_label), percent_axes, level, ax)


def plot_influence(model: FittedModel, ax: Axes | None) -> Axes:
    """Plot Cook's distance against the prediction, by outcome if that is an event."""
    distances, outcome = compute_influence(model)["cooks_distance"], model.equation.outcome
    rows = FittedRows.from_model(model, "plot_influence")
    x, x_label = _select_axis(rows, None)
    groups = {"": np.ones(len(x), bool)}
    if outcome.is_risk and not outcome.is_grouped:
        groups = {"Censored" if outcome.is_timed else "No event": rows.y == 0, "Event": rows.y > 0}
    return diagnostics.plot_cooks_distances(distances, x, groups, x_label, outcome.is_binary, ax)
