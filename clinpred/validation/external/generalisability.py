"""How a new population differs from the one in which a model was developed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.fitting.equation import Equation, PopulationSummary
from clinpred.formula.design import Inputs
from clinpred.formula.extrapolation import select_outside
from clinpred.formula.variable import Variable
from clinpred.frames.columns import CategoricalArray, ColumnValues, is_missing
from clinpred.frames.rows import Weighting, select_complete_rows
from clinpred.metrics.predictions import Predictions, build_predictions
from clinpred.numerics.arrays import FloatArray, divide_or_nan
from clinpred.numerics.inference.intervals import (
    Scale,
    compute_wald_interval,
    compute_wilson_interval,
)
from clinpred.numerics.ranks import compute_dense_ranks, compute_placements
from clinpred.options import check_proportion
from clinpred.result import Measures
lazy from clinpred.plots.forest import plot_differences


class SummaryRow(NamedTuple):
    """A summary in development, the same in the new population, and their difference in SDs."""

    development: float
    estimate: float
    lower: float
    upper: float
    standardised_difference: float = np.nan


@dataclass(frozen=True, repr=False, eq=False)
class Generalisability(Measures):
    """Summaries of the development population and of a new one, whose value is ``estimate``.

    A standardised difference is ``(new - development) / sqrt((sd_new**2 + sd_development**2) /
    2)``. ``case_mix_auc`` is the AUC expected in the new patients if the model's risks are correct;
    its interval treats the model as fixed.

    Attributes
    ----------
    n : int
        The number of new patients.

    References
    ----------
    van Klaveren D, Gönen M, Steyerberg EW, Vergouwe Y (2016). A new concordance measure for risk
    prediction models in external validation settings. Statistics in Medicine 35, 4136-4152.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> result = model.generalisability(cp.datasets.load("nwtco").query("study == 4"))
    >>> result.to_frame().loc["age", ["development", "estimate"]].round(1).tolist()
    [42.6, 42.8]
    """

    n: int

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the standardised differences.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.generalisability(cp.datasets.load("nwtco").query("study == 4")).plot()
        """
        differences = self.table.standardised_difference.dropna()
        if differences.empty:
            raise ClinpredError(
                "This model has no summaries of its development patients, so there are no "
                "differences to draw. Use to_frame() for the new population's own values."
            )
        return plot_differences(differences, ax)

    def _build_display_table(self) -> pd.DataFrame:
        return self.table.rename(columns={"estimate": "new"})


def assess_generalisability(
    equation: Equation,
    frame: pd.DataFrame,
    *,
    horizon: float | None = None,
    weighting: Weighting | None = None,
    level: float = 0.95,
) -> Generalisability:
    """Compare new patients with the model's stored summaries. They need not have outcomes."""
    level = check_proportion("level", level)
    population = equation.population or PopulationSummary(np.nan)
    has_outcome = all(name in frame.columns for name in equation.outcome.columns)
    predictions = _build_predictions(
        equation, frame, horizon, weighting or Weighting(), has_outcome
    )
    inputs = equation.read_inputs(frame)[predictions.rows]
    rows: dict[str, SummaryRow] = {}
    for variable in equation.design.variables:
        rows |= dict(_compare_variable(predictions, variable, inputs.values[variable.name], level))
    if has_outcome:
        rows |= _compare_outcome(predictions, population, level)
    rows |= _compare_predictions(predictions, equation, inputs, population, level)
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="summary"), dtype=float)
    # No summary depends on the horizon's censoring weights, so the notes omit them.
    row_notes = replace(predictions, horizon=None).describe_rows()
    notes = (*_iterate_notes(equation, table, has_outcome), *row_notes)
    return Generalisability(
        table, f"Development population and {predictions.n:,} new patients", notes, predictions.n
    )


def compute_case_mix_auc(predictions: Predictions) -> tuple[float, FloatArray]:
    """Return the expected AUC if the risks are correct, and its influence.

    Pairs of a patient with themselves are excluded.
    """
    ranks, rank_count = compute_dense_ranks(predictions.risk)
    cases, controls = (
        np.bincount(ranks, predictions.weights * probability, rank_count)
        for probability in (predictions.risk, 1 - predictions.risk)
    )
    auc, placements = compute_placements(np.concatenate([controls, cases]))
    above, below = placements.reshape(2, -1)
    pairs = cases.sum() * controls.sum()
    self_pairs = predictions.variance_weights @ (predictions.risk * (1 - predictions.risk))
    as_case = divide_or_nan(predictions.risk * (below[ranks] - auc), cases.sum())
    as_control = divide_or_nan((1 - predictions.risk) * (above[ranks] - auc), controls.sum())
    value = (
        divide_or_nan(auc * pairs - self_pairs / 2, pairs - self_pairs)
        if predictions.n > 1
        else np.nan
    )
    return float(value), as_case + as_control


def _build_predictions(
    equation: Equation,
    frame: pd.DataFrame,
    horizon: float | None,
    weighting: Weighting,
    has_outcome: bool,
) -> Predictions:
    if has_outcome:
        return build_predictions(
            frame, equation.outcome, [equation], horizon=horizon, weighting=weighting
        )[0]
    row_predictions, weighting = equation.predict_rows(frame, horizon), weighting.read_units(frame)
    weights, missing = weighting.read_weights(frame)
    rows, flow = select_complete_rows({**row_predictions.missing, **missing}, len(frame))
    weighting.check_units(rows)
    missing_outcomes, weights = np.full(len(rows), np.nan), weighting.scale_weights(weights[rows])
    return Predictions(
        equation.outcome, missing_outcomes, row_predictions.values[rows], weights, weighting, rows,
        flow, notes=row_predictions.notes, outside=select_outside(row_predictions.outside, rows),
    )  # fmt: skip


def _compare_mean(
    predictions: Predictions, values: FloatArray, mean: float | None, sd: float | None, level: float
) -> SummaryRow:
    """Return the mean of values, which may be missing, against a stored mean and SD."""
    mean, sd, is_observed = _none_to_nan(mean), _none_to_nan(sd), ~np.isnan(values)
    if not (total := predictions.weights @ is_observed):
        return SummaryRow(mean, np.nan, np.nan, np.nan)
    new_mean = predictions.weights @ np.where(is_observed, values, 0) / total
    deviations = np.where(is_observed, values - new_mean, 0)
    inflation = predictions.compute_variance_inflation(deviations, level, is_observed)
    if ((values == 0) | (values == 1) | ~is_observed).all():
        size = total**2 / (predictions.variance_weights @ is_observed)
        if predictions.weighting.cluster is not None and not deviations.any():
            size = predictions.compute_effective_size(is_observed)
        lower, upper = compute_wilson_interval(new_mean, size / inflation, level)
    else:
        lower, upper = _compute_limits(predictions, new_mean, deviations / total, level)
    pooled_sd = np.sqrt((predictions.weights @ deviations**2 / total + sd**2) / 2)
    return SummaryRow(
        mean, new_mean, float(lower), float(upper), float(divide_or_nan(new_mean - mean, pooled_sd))
    )


def _compute_limits(
    predictions: Predictions,
    value: float,
    influence: FloatArray,
    level: float,
    scale: Scale = "identity",
) -> tuple[FloatArray, FloatArray]:
    se, df = (
        predictions.compute_variance(influence) ** 0.5,
        predictions.compute_design_df(influence),
    )
    return compute_wald_interval(value, se, level, scale, df)


def _compare_variable(
    predictions: Predictions, variable: Variable, values: ColumnValues, level: float
) -> Iterator[tuple[str, SummaryRow]]:
    if not isinstance(values, CategoricalArray):
        yield variable.name, _compare_mean(predictions, values, variable.mean, variable.sd, level)
        return
    for code, name in enumerate(values.levels):
        proportion = variable.proportions[code] if variable.proportions else np.nan
        members = np.where(is_missing(values), np.nan, values.codes == code)
        yield (
            f"{variable.name} = {name}",
            _compare_mean(predictions, members, proportion, _compute_binary_sd(proportion), level),
        )


def _compare_outcome(
    predictions: Predictions, population: PopulationSummary, level: float
) -> dict[str, SummaryRow]:
    y, rate = predictions.y, population.rate
    if not predictions.outcome.is_risk:
        return {"mean_outcome": _compare_mean(predictions, y, rate, population.sd, level)}
    row = _compare_mean(predictions, (y == 1).astype(float), rate, _compute_binary_sd(rate), level)
    return {"share_with_event" if predictions.outcome.is_timed else "prevalence": row}


def _compare_predictions(
    predictions: Predictions,
    equation: Equation,
    inputs: Inputs,
    population: PopulationSummary,
    level: float,
) -> dict[str, SummaryRow]:
    linear_predictor = equation.first_block.compute_linear_predictor(inputs)
    mean_row = _compare_mean(
        predictions,
        linear_predictor,
        population.linear_predictor_mean,
        population.linear_predictor_sd,
        level,
    )
    squares = (linear_predictor - mean_row.estimate) ** 2
    variance = predictions.weights @ squares / predictions.total_weight
    influence = (squares - variance) / predictions.total_weight
    sd_limits = np.sqrt(
        [variance, *_compute_limits(predictions, variance, influence, level, "log")]
    )
    rows = {
        "linear_predictor_mean": mean_row,
        "linear_predictor_sd": SummaryRow(_none_to_nan(population.linear_predictor_sd), *sd_limits),
    }
    if (outside := equation.design.find_extrapolated_rows(inputs)) is not None:
        rows["extrapolated"] = _compare_mean(predictions, outside.astype(float), 0.0, None, level)
    if predictions.outcome.is_risk:
        auc, influence = compute_case_mix_auc(predictions)
        limits = _compute_limits(predictions, auc, influence, level, "logit")
        rows["case_mix_auc"] = SummaryRow(np.nan, auc, *map(float, limits))
    return rows


def _iterate_notes(equation: Equation, table: pd.DataFrame, has_outcome: bool) -> Iterator[str]:
    if "case_mix_auc" in table.index:
        yield (
            "case_mix_auc is the AUC to expect here if the model's risks are right. An observed "
            "AUC below it points to wrong effects, not to a narrower case mix."
        )
    if table.development.drop("case_mix_auc", errors="ignore").isna().any():
        yield "The model does not store the development values that are blank."
    if len(equation.blocks) > 1:
        yield f"The linear predictor is that of the hazard of cause {equation.outcome.event}."
    if "extrapolated" not in table.index:
        yield "The share extrapolated is unknown: the model states no ranges of its predictors."
    if not has_outcome:
        yield f"The data have no {equation.outcome.text}, so outcomes are not compared."
    if "share_with_event" in table.index:
        yield "share_with_event is at any time, so it also depends on the length of follow-up."
    if any(step.action != "fit" for step in equation.history[1:]) and equation.population:
        yield "The outcome and linear predictor are compared with those of the last update."


def _none_to_nan(value: float | None) -> float:
    return np.nan if value is None else value


def _compute_binary_sd(proportion: float) -> float:
    return float(np.sqrt(proportion * (1 - proportion)))
