"""The loss of apparent performance during backward elimination."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.selection import BackwardElimination, find_forced_terms
from clinpred.metrics.accuracy.measures import compute_brier
from clinpred.metrics.discrimination.measures import compute_auc_with_limits
from clinpred.metrics.estimates import estimate_metrics
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray
from clinpred.result import Result, format_percent
from clinpred.validation.internal.learners import predict_apparent
lazy from clinpred.plots.resampling import plot_steps


@dataclass(frozen=True, repr=False, eq=False)
class Simplification(Result):
    """The apparent performance of a model as its terms are removed one at a time.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each step, as ``to_frame`` returns it.
    measure : str
        The measure in ``estimate``: ``auc``, ``r2_deviance`` or ``r2``.
    level : float
        The confidence level.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol", cp.datasets.load("nwtco")).fit()
    >>> model.simplify().measure
    'auc'
    """

    table: pd.DataFrame
    measure: str
    level: float

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each step, indexed by the term removed.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, ``lower`` and ``upper`` describe ``measure``, and ``loss`` its decrease.
            ``agreement`` is the R2 with the full model's linear predictor.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol", cp.datasets.load("nwtco")).fit()
        >>> model.simplify().to_frame().index.tolist()
        ['(none)', 'stage', 'histol']
        """
        return self.table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the measure after each removal.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol", cp.datasets.load("nwtco")).fit()
        >>> ax = model.simplify().plot()
        """
        return plot_steps(self.table, f"Apparent {self.measure.replace('auc', 'AUC')}", ax)

    @property
    def title(self) -> str:
        return (
            f"Apparent {self.measure} as terms are removed; {format_percent(self.level)} intervals"
        )

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            "Each step refits by maximum likelihood without the term whose removal costs least "
            "AIC. The figures are apparent, and flatter the larger models most.",
        )


def simplify_model(
    model: FittedModel, force: Sequence[str], horizon: float | None, level: float
) -> Simplification:
    """Run backward elimination until only forced terms remain."""
    model_frame = model.problem.model_frame.drop_terms(model.equation.design.dropped)
    problem, apparent = model.problem.from_frame(model_frame), predict_apparent(model, horizon)
    measure = (
        "auc" if apparent.outcome.is_risk else "r2_deviance" if apparent.outcome.is_count else "r2"
    )
    steps = _iterate_steps(problem, force, horizon)
    full, rows = next(steps), {}
    for step in chain([full], steps):
        risk = problem.link.inverse(step.linear_predictor[: len(apparent.y)]).round(12)
        metrics = _assess_step(replace(apparent, risk=risk), measure, level)
        pair = step.linear_predictor, full.linear_predictor
        rows[step.removed] = {
            "predictors": step.predictor_count,
            "parameters": step.parameter_count,
            **metrics,
            "aic_change": step.aic - full.aic,
            "agreement": np.corrcoef(*pair)[0, 1] ** 2 if np.ptp(pair, 1).min() > 1e-9 else 0.0,
        }
    result = pd.DataFrame.from_dict(rows, "index").rename_axis("removed")
    result.insert(5, "loss", (result["estimate"].iloc[0] - result["estimate"]).round(12))
    return Simplification(result, measure, level)


class _Step(NamedTuple):
    removed: str
    predictor_count: int
    parameter_count: int
    aic: float
    linear_predictor: FloatArray


def _iterate_steps(
    problem: Problem, force: Sequence[str], horizon: float | None
) -> Iterator[_Step]:
    """Yield the full model, and then the model after each removal."""
    design, weights = problem.model_frame.design, problem.frame_weights
    is_estimable = np.ones((1, len(design.names) * problem.block_count), bool)
    forced = find_forced_terms(design, force)
    state = BackwardElimination(
        problem, weights, problem.fit_null_model(weights), is_estimable, forced
    )
    previous = np.array(state.is_retained[0])
    for _ in chain([None], state.iterate_steps(limit=np.inf)):
        is_retained = np.array(state.is_retained[0])
        removed = [term.label for term in compress(design.terms, previous & ~is_retained)]
        columns = {name for term in compress(design.terms, is_retained) for name in term.columns}
        parameter_count = (
            int(state.df[0, is_retained].sum()) - design.has_intercept * problem.block_count
        )
        aic = state.deviance[0] + 2 * parameter_count
        linear_predictor = problem.predict_link(state.coef, weights, horizon)[0]
        label = removed[0] if removed else "(none)"
        yield _Step(label, len(columns), parameter_count, aic, linear_predictor)
        previous = is_retained


def _assess_step(predictions: Predictions, measure: str, level: float) -> dict[str, float]:
    """Return the leading measure with its interval, and the Brier score or mean squared error."""
    if predictions.outcome.is_risk:
        value, lower, upper = compute_auc_with_limits(predictions, level)
    else:
        estimate = estimate_metrics(predictions)[measure]
        value, (lower, upper) = estimate.value, estimate.compute_limits(level)
    loss_name = "brier" if predictions.outcome.is_risk else "mse"
    return {
        "estimate": value,
        "lower": lower,
        "upper": upper,
        loss_name: compute_brier(predictions)[0],
    }
