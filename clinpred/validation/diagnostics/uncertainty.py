"""The uncertainty of each patient's prediction, as a distribution."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.families.outcome import Outcome
from clinpred.fitting.equation import Equation, generate_imputation_normals
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.full_model import PRIOR_DESCRIPTION, list_full_options
from clinpred.fitting.imputation.predictor_imputer import compute_average_prediction
from clinpred.fitting.options import MAX_RESAMPLES
from clinpred.fitting.solver.posterior import PRIOR_SD, draw_posterior
from clinpred.formula.design import Inputs
from clinpred.formula.extrapolation import describe_extrapolation
from clinpred.frames.columns import read_groups
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, FloatArray, IntArray, compute_percentiles
from clinpred.numerics.links import Link
from clinpred.options import (
    check_choice,
    check_count,
    check_proportion,
    check_seed,
    reject_options,
)
from clinpred.result import Result, format_percent
lazy from clinpred.plots.resampling import plot_uncertainty

type UncertaintyMethod = Literal["covariance", "bootstrap", "bayes"]

MAX_VALUES = 250_000_000
"""The maximum product of the patient count and the draw count."""
MAX_PLOTTED_PATIENTS = 40
BISECTION_STEPS = 30
_SOURCES = {
    "bootstrap": "{count:,} bootstrap models",
    "bayes": "the posterior under normal priors with SD {sd} per SD of each column; its "
    "{count:,} draws are worth {effective:,.0f} independent ones",
}


@dataclass(frozen=True, eq=False)
class _MixtureDistribution:
    """Each patient's linear predictor, as a mixture of t distributions with a term per completion.

    The terms are sorted by patient, and ``starts`` has the index of each patient's first.
    """

    link: Link
    starts: IntArray
    weights: FloatArray
    locations: FloatArray
    scales: FloatArray
    df: FloatArray

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        probabilities = (probabilities if self.link.is_increasing else 1 - probabilities)[:, None]
        distinct_df, indices = np.unique(self.df, return_inverse=True)
        quantiles = (
            self.locations + special.stdtrit(distinct_df, probabilities)[:, indices] * self.scales
        )
        lower, upper = (f.reduceat(quantiles, self.starts, 1) for f in (np.minimum, np.maximum))
        sizes = np.diff(self.starts, append=len(self.weights))
        if len(rows := np.flatnonzero(sizes > 1)):
            terms, starts = np.repeat(sizes > 1, sizes), np.cumsum(sizes[rows]) - sizes[rows]
            for _ in range(BISECTION_STEPS):
                middle = (lower[:, rows] + upper[:, rows]) / 2
                z = (middle.repeat(sizes[rows], 1) - self.locations[terms]) / self.scales[terms]
                masses = special.stdtr(self.df[terms], z) * self.weights[terms]
                is_low = np.add.reduceat(masses, starts, 1) < probabilities
                lower[:, rows] = np.where(is_low, middle, lower[:, rows])
                upper[:, rows] = np.where(is_low, upper[:, rows], middle)
        return self.link.inverse(lower)

    def compute_mean(self) -> FloatArray:
        # Under a log link the mean of a t distribution is infinite, so the normal one is used.
        return self._average(compute_average_prediction(self.link, self.locations, self.scales**2))

    def compute_exceedance(self, threshold: float) -> FloatArray:
        z = (self.locations - self.link.forward(np.array(threshold))) / self.scales
        return self._average(special.stdtr(self.df, z if self.link.is_increasing else -z))

    def _average(self, values: FloatArray) -> FloatArray:
        return np.add.reduceat(self.weights * values, self.starts)

    def get_draws(self) -> FloatArray:
        return self.compute_quantiles((np.arange(1000) + 0.5) / 1000).T


@dataclass(frozen=True, eq=False)
class _EmpiricalDistribution:
    """Each patient's predictions under the coefficient draws, in ascending order."""

    values: Array

    def compute_quantiles(self, probabilities: FloatArray) -> FloatArray:
        return compute_percentiles(self.values, probabilities)

    def compute_mean(self) -> FloatArray:
        return self.values.mean(1, dtype=float)

    def compute_exceedance(self, threshold: float) -> FloatArray:
        return np.where(np.isnan(self.values[:, 0]), np.nan, (self.values >= threshold).mean(1))

    def get_draws(self) -> FloatArray:
        return self.values.astype(float)


@dataclass(frozen=True, repr=False, eq=False)
class Uncertainty(Result):
    """Each patient's plug-in prediction, and its sampling or posterior distribution.

    Attributes
    ----------
    level : float
        The coverage of the outer interval.
    effective_draws : float or None
        The effective sample size of a posterior's draws.
    limits : ndarray of shape (2, patients) or None
        The limits of ``predict_ci``, which replace the outer quantiles for the covariance method.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.uncertainty(cp.datasets.load("nwtco")[:2]).notes
    ('From the covariance of the coefficients.',)
    """

    frame: pd.DataFrame
    outcome: Outcome
    estimate: FloatArray
    distribution: _MixtureDistribution | _EmpiricalDistribution
    source: str
    prediction_name: str
    level: float
    effective_draws: float | None
    row_notes: tuple[str, ...] = ()
    limits: FloatArray | None = None

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each patient.

        Returns
        -------
        pandas.DataFrame
            The plug-in ``estimate``, its limits, the ``mean`` and ``median`` of the distribution,
            and its quartiles ``lower_50`` and ``upper_50``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.uncertainty(cp.datasets.load("nwtco")[:1]).to_frame().round(2)
           estimate  lower  upper  mean  median  lower_50  upper_50
        0      0.28   0.23   0.33  0.28    0.28      0.26      0.29
        """
        tail = (1 - self.level) / 2
        probabilities = np.array([tail, 1 - tail, 0.5, 0.25, 0.75])
        lower, upper, median, lower_50, upper_50 = self.distribution.compute_quantiles(
            probabilities
        )
        if self.limits is not None:
            lower, upper = self.limits
        columns = {"estimate": self.estimate, "lower": lower, "upper": upper}
        columns |= {"mean": self.distribution.compute_mean(), "median": median}
        return pd.DataFrame(
            columns | {"lower_50": lower_50, "upper_50": upper_50}, self.frame.index
        )

    @property
    def draws(self) -> pd.DataFrame:
        """Each patient's distribution, as equally probable values in ascending order."""
        return pd.DataFrame(self.distribution.get_draws(), self.frame.index)

    def probability_above(self, threshold: float) -> pd.Series:
        """Return the probability that each patient's prediction is at least ``threshold``.

        Parameters
        ----------
        threshold : float
            A value on the scale of the prediction.

        Returns
        -------
        pandas.Series

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> result = model.uncertainty(cp.datasets.load("nwtco")[:2])
        >>> result.probability_above(0.25).round(2).tolist()
        [0.89, 0.0]
        """
        if self.outcome.is_risk:
            check_proportion("threshold", threshold)
        return pd.Series(
            self.distribution.compute_exceedance(threshold),
            self.frame.index,
            name="probability_above",
        )

    def utility(
        self, threshold: float | None = None, *, utilities: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Return the expected utility of acting minus that of not acting.

        It is ``risk * benefit - (1 - risk) * harm``, averaged over the distribution of the risk.

        Parameters
        ----------
        threshold : float, optional
            The risk at which both are equal. Utility is then in units of true positives.
        utilities : mapping, optional
            In place of ``threshold``, the utilities of ``true_positive``, ``false_positive``,
            ``false_negative`` and ``true_negative``.

        Returns
        -------
        pandas.DataFrame
            ``estimate``, its limits and ``probability_act_better``. The decision ``act`` follows
            the mean risk, and ``act_plug_in`` the plug-in one.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.uncertainty(cp.datasets.load("nwtco")[:2]).utility(0.2)["act"].tolist()
        [True, False]
        """
        self.outcome.require_risk("Expected utility")
        benefit, harm = _compute_benefit_and_harm(threshold, utilities)
        table, threshold_risk = self.to_frame(), harm / (benefit + harm)
        gain = table[["mean", "lower", "upper"]] * (benefit + harm) - harm
        has_estimate = table["estimate"].notna()
        return gain.rename(columns={"mean": "estimate"}).assign(
            probability_act_better=self.distribution.compute_exceedance(threshold_risk),
            act=(table["mean"] >= threshold_risk).astype("boolean").where(has_estimate),
            act_plug_in=(table["estimate"] >= threshold_risk).astype("boolean").where(has_estimate),
        )

    def width_by(self, column: str) -> pd.DataFrame:
        """Return the median width of the intervals in each subgroup, as a check of fairness.

        Parameters
        ----------
        column : str
            The column of subgroups.

        Returns
        -------
        pandas.DataFrame
            ``n``, the median ``prediction`` and ``width``, and ``link_width`` on the scale of the
            link, which does not grow with risk.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.uncertainty().width_by("histol").round(2)
                   n  prediction  width  link_width
        histol
        1       3569        0.09   0.02        0.33
        2        459        0.42   0.10        0.45
        """
        labels, table = read_groups(self.frame, column), self.to_frame()
        link = self.outcome.family.link
        lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
        widths = {
            "prediction": self.estimate,
            "width": upper - lower,
            "link_width": np.abs(link.forward(upper) - link.forward(lower)),
        }
        groups = pd.DataFrame(widths).groupby(labels.codes)
        medians = groups.median().assign(n=groups["width"].count())[["n", *widths]]
        return medians.set_axis(
            pd.Index([(*labels.levels, "(missing)")[code] for code in medians.index], name=column)
        )

    def plot(self, ax: Axes | None = None, *, threshold: float | None = None) -> Axes:
        """Draw the distribution and intervals of each of at most 40 patients.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        threshold : float, optional
            A decision threshold to mark.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.uncertainty(cp.datasets.load("nwtco")[:3]).plot(threshold=0.2)
        """
        if not 0 < len(self.frame) <= MAX_PLOTTED_PATIENTS:
            raise ClinpredError(
                f"The plot takes 1 to {MAX_PLOTTED_PATIENTS} patients. Pass those to show."
            )
        return plot_uncertainty(
            self.to_frame(),
            self.distribution.get_draws(),
            self.prediction_name,
            self.level,
            threshold,
            ax,
        )

    @property
    def title(self) -> str:
        level = format_percent(self.level)
        return f"Uncertainty of each patient's {self.prediction_name}; {level} and 50% intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        return (f"From {self.source}.", *self.row_notes)


def _compute_benefit_and_harm(
    threshold: float | None, utilities: Mapping[str, float] | None
) -> tuple[float, float]:
    """Return the utility gained by treating an event, and lost by treating a non-event."""
    if utilities is None:
        threshold = check_proportion("threshold", threshold)
        return 1.0, threshold / (1 - threshold)
    reject_options(t"beside {Option('utilities')}, which imply it", threshold=threshold)
    names = ["true_positive", "false_negative", "true_negative", "false_positive"]
    if set(utilities) != set(names):
        raise ClinpredError(t"{Option('utilities')} needs exactly these keys: {', '.join(names)}.")
    benefit, harm = (utilities[a] - utilities[b] for a, b in (names[:2], names[2:]))
    if not (benefit > 0 and harm > 0):
        raise ClinpredError("A right decision must have a higher utility than the wrong one.")
    return benefit, harm


def estimate_uncertainty(
    equation: Equation,
    fitted_model: FittedModel | None,
    frame: pd.DataFrame,
    *,
    method: UncertaintyMethod | None,
    n_boot: int | None,
    horizon: float | None,
    level: float,
    seed: int,
) -> Uncertainty:
    """Return each prediction's distribution. ``method`` defaults to that of the fit."""
    default_method = "covariance" if equation.draws is None else "bootstrap"
    if method is None and n_boot is not None and equation.full_model is not None:
        method = "bootstrap"
    method = check_choice("method", default_method if method is None else method, UncertaintyMethod)
    if equation.outcome.family.is_stacked:
        scope = "to several linear predictors, whose uncertainty comes from the delta method"
        reject_options(scope, method=method != "covariance", n_boot=n_boot)
    level, seed = check_proportion("level", level), check_seed(seed)
    inputs = equation.read_inputs(frame)
    estimate, effective_draws = equation.predict(inputs, horizon), None
    if method != "bootstrap":
        reject_options(t"to {Option('method', method)}", n_boot=n_boot)
    source, limits = equation.describe_interval_method(), None
    if method != default_method or n_boot is not None:
        draws, effective_draws = _draw_coefficients(fitted_model, method, n_boot, seed)
        source = _SOURCES[method].format(count=len(draws), effective=effective_draws, sd=PRIOR_SD)
        sampled = replace(equation.interval_model, covariance_root=None, draws=draws)
        if equation.full_model is not None:
            sampled = replace(equation, full_model=sampled)
            source += ", with all candidate terms and no shrinkage"
        equation = sampled
    elif method == "covariance":
        limits = equation.predict_ci(inputs, horizon, level)[["lower", "upper"]].to_numpy().T
    distribution = build_distribution(equation, inputs, horizon)
    notes = equation.describe_imputation(inputs)
    notes += describe_extrapolation(equation.design.find_out_of_range(inputs), len(inputs))
    return Uncertainty(
        frame, equation.outcome, estimate, distribution, source,
        equation.outcome.describe_prediction(horizon), level, effective_draws, notes, limits,
    )  # fmt: skip


def _draw_coefficients(
    fitted_model: FittedModel | None, method: UncertaintyMethod, n_boot: int | None, seed: int
) -> tuple[FloatArray, float | None]:
    """Return new coefficient draws and, for a posterior, their effective sample size."""
    if method == "covariance":
        raise ClinpredError(
            "This model's file has bootstrap models instead of a covariance. Use 'bootstrap'."
        )
    if fitted_model is None:
        raise ClinpredError(
            t"{Option('method', method)} refits on the development data, which a published, "
            t"loaded or recalibrated model lacks. Leave out {Option('method')} and "
            t"{Option('n_boot')} to use its own uncertainty."
        )
    default_count = 1000
    if fitted_model.options.is_regularised:
        default_count, fitted_model = (
            fitted_model.options.n_boot,
            _get_full_model(fitted_model, method),
        )
    if method == "bayes":
        return draw_posterior(fitted_model, seed)
    draw_count = check_count(
        "n_boot", default_count if n_boot is None else n_boot, 20, MAX_RESAMPLES
    )
    return fitted_model.draw_bootstrap_coefficients(draw_count, seed), None


def _get_full_model(model: FittedModel, method: UncertaintyMethod) -> FittedModel:
    """Return the fit of all candidate terms. Draws of a shrunk fit would all share its bias."""
    full = model.equation_with_uncertainty.interval_model
    if full.history[0].description == PRIOR_DESCRIPTION:
        raise ClinpredError(
            t"{Option('method', method)} refits all candidate terms without a penalty, which these "
            t"data cannot determine. Use {Option('method', 'covariance')}."
        )
    return replace(
        model, equation=full, options=list_full_options(model.options, model.model_frame)[0]
    )


def build_distribution(
    equation: Equation, inputs: Inputs, horizon: float | None
) -> _MixtureDistribution | _EmpiricalDistribution:
    """Return the distribution of each row's prediction; NaN where there is none."""
    equation.require_intervals()
    coefficients, chunks = equation.linearise(inputs, horizon)
    if coefficients.draws is not None:
        return _sample_predictions(equation, inputs, coefficients.draws)
    is_undefined, blocks = np.ones(len(inputs), bool), []
    for chunk in chunks:
        rows = np.arange(len(inputs))[chunk.row_indices]
        weights = np.ones((len(rows), 1)) if chunk.probabilities is None else chunk.probabilities
        variance = coefficients.compute_variance(chunk.x)
        variance += 0 if chunk.imputation_variance is None else chunk.imputation_variance
        is_undefined[rows] = False
        blocks.append(np.broadcast_arrays(
            rows.repeat(weights.shape[1]), weights.ravel(),
            chunk.compute_linear_predictor(coefficients.coef), np.sqrt(variance) + 1e-300,
            coefficients.compute_df(chunk.x, variance),
        ))  # fmt: skip
    blocks.append(np.broadcast_arrays(np.flatnonzero(is_undefined), 1.0, np.nan, 1.0, np.inf))
    terms = np.hstack(blocks)
    rows, *parameters = terms[:, np.argsort(terms[0], kind="stable")]
    starts = np.searchsorted(rows, np.arange(len(inputs)))
    return _MixtureDistribution(equation.outcome.family.link, starts, *parameters)


def _sample_predictions(
    equation: Equation, inputs: Inputs, draws: FloatArray
) -> _EmpiricalDistribution:
    """Return the predictions under ``draws``, each with its own draw of any missing predictors."""
    if len(inputs) * len(draws) > MAX_VALUES:
        raise ClinpredError(
            f"{len(inputs):,} patients by {len(draws):,} draws pass the limit of "
            f"{MAX_VALUES:,} values. Pass the patients in parts, or use predict_ci."
        )
    values = np.full((len(inputs), len(draws)), np.nan, np.float32)
    normals = generate_imputation_normals(len(draws))
    uniforms = (np.random.default_rng(1).permutation(len(draws)) + 0.5) / len(draws)
    for chunk in equation.iterate_interval_chunks(inputs, len(draws)):
        samples = (draws @ chunk.x + chunk.offset).T
        if chunk.imputation_variance is not None:
            samples = samples + np.sqrt(chunk.imputation_variance)[:, None] * normals
        if (probabilities := chunk.probabilities) is not None:
            choices = (probabilities[:, :-1, None].cumsum(1) < uniforms).sum(1, keepdims=True)
            samples = np.take_along_axis(samples.reshape(*probabilities.shape, -1), choices, 1)[
                :, 0
            ]
        values[chunk.row_indices] = equation.outcome.family.link.inverse(samples)
    values.sort(1)
    return _EmpiricalDistribution(values)
