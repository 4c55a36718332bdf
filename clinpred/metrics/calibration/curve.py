"""The calibration curve as a table, with its band and grouped points."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.calibration.grouped import compute_group_means
from clinpred.metrics.calibration.lowess import LowessBand
from clinpred.metrics.calibration.regression import CalibrationFit
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import FloatArray, IntArray, compute_quantiles
from clinpred.numerics.inference.intervals import Estimate, compute_normal_quantile
from clinpred.numerics.links import CLOGLOG, Link
from clinpred.numerics.tolerance import add_margin, find_distinct, is_below
from clinpred.options import check_count
from clinpred.result import INTERVAL_COLUMNS, Result, format_horizon, format_percent
lazy from clinpred.plots.calibration import plot_calibration

type Band = Callable[[FloatArray], tuple[FloatArray, FloatArray, FloatArray]]
"""From predictions to the observed outcome there, with its lower and upper limit."""
CENTILES = np.r_[0, (np.arange(100) + 0.5) / 100, 1]
# Antithetic quasi-random normals (a Weyl sequence), so that limits need no seed.
_NORMAL = special.ndtri(np.arange(1, 151)[:, None] * np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23]) % 1)
_DRAWS = np.vstack([_NORMAL, -_NORMAL])
HEADINGS = {
    "apparent": "Apparent performance",
    "recalibrated": "Apparent performance",
    "held out": "Held-out performance",
}


@dataclass(frozen=True, repr=False, eq=False)
class CalibrationCurve(Result):
    """The observed outcome as a function of the prediction, with a pointwise band.

    By default it is a restricted cubic spline in the linear predictor, fitted by a GLM or a Cox
    model. There is no curve if the predictions take too few values or there are no events; the
    table then holds grouped points.

    Attributes
    ----------
    level : float
        The confidence level of the band.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.validate().calibration.method
    'spline with 4 knots on the logit scale'
    """

    predictions: Predictions
    band: Band | None
    method: str
    level: float
    knots: int | None = None
    heading: str = ""
    smoother: SplineBand | LowessBand | None = None

    @cached_property
    def centiles(self) -> FloatArray:
        """The minimum prediction, 100 evenly spaced centiles, and the maximum."""
        return compute_centiles(self.predictions)

    @cached_property
    def calibrated_ici(self) -> tuple[float, float, float]:
        """The ICI of perfectly calibrated predictions in a sample like this one.

        Sampling error alone makes it positive. The values are its mean, and the limits that hold
        it with probability ``level``. They come from the normal approximation to the curve.
        """
        if self.smoother is None:
            return np.nan, np.nan, np.nan
        predicted = self.centiles[1:-1]
        values = np.abs(self.smoother.draw_calibrated_curves(predicted) - predicted).mean(1)
        lower, upper = np.quantile(values, [(1 - self.level) / 2, (1 + self.level) / 2])
        return float(values.mean()), float(lower), float(upper)

    def to_frame(self) -> pd.DataFrame:
        """Return the curve over the range of the predictions.

        Returns
        -------
        pandas.DataFrame
            ``predicted``, and the observed ``estimate`` there with ``lower`` and ``upper``.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> list(model.validate().calibration.to_frame())
        ['predicted', 'estimate', 'lower', 'upper']
        """
        if self.band is None:
            return self.groups(10)[["predicted", *INTERVAL_COLUMNS]]
        return self.at(
            np.unique(np.r_[self.centiles, np.linspace(self.centiles[0], self.centiles[-1], 100)])
        )

    def at(self, predicted: float | list[float] | FloatArray) -> pd.DataFrame:
        """Evaluate the curve.

        Parameters
        ----------
        predicted : float or array-like
            Predictions within the range of the data.

        Returns
        -------
        pandas.DataFrame
            The columns of ``to_frame``. Without a curve, each row is the nearest grouped point.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().calibration.at([0.1, 0.3]).round(2)
           predicted  estimate  lower  upper
        0        0.1      0.11   0.09   0.12
        1        0.3      0.29   0.26   0.32
        """
        points, (low, high) = np.atleast_1d(np.asarray(predicted, float)), self.centiles[[0, -1]]
        if (outside := ~((points >= low - 1e-12) & (points <= high + 1e-12))).any():
            raise ClinpredError(
                f"Nobody was given a prediction near {points[outside][0]:g}, so the data say "
                f"nothing of it. Choose one from {low:.4g} to {high:.4g}."
            )
        if self.band is not None:
            values = np.transpose([points, *self.band(points)])
            return pd.DataFrame(values, columns=["predicted", *INTERVAL_COLUMNS])
        groups = self.to_frame()
        nearest = np.abs(groups["predicted"].to_numpy() - points[:, None]).argmin(1)
        return groups.iloc[nearest].reset_index(drop=True)

    def of_100(self, risk: float) -> str:
        """Say in plain words how many of 100 people with a predicted risk have the event.

        Parameters
        ----------
        risk : float
            A risk within the range of the data.

        Returns
        -------
        str

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().calibration.of_100(0.2)
        'Of 100 people given a risk of 20%, about 19 have the event (95% interval 16 to 22).'
        """
        self.predictions.outcome.require_risk("A count out of 100")
        predicted, *counts = self.at(risk).iloc[0]
        observed, low, high = (f"{100 * c:.{int(is_below(counts[0], 0.1))}f}" for c in counts)
        horizon_text = format_horizon(self.predictions.horizon)
        return (
            f"Of 100 people given a risk of {100 * predicted:.3g}%, about {observed} have the "
            f"event{horizon_text} ({format_percent(self.level)} interval {low} to {high})."
        )

    def groups(self, count: int = 10) -> pd.DataFrame:
        """Return the observed and predicted means in quantile groups, with ties in one group.

        Parameters
        ----------
        count : int
            The number of groups, from 1 to 100.

        Returns
        -------
        pandas.DataFrame
            ``n``, the mean ``predicted``, and the observed ``estimate`` with its limits.

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.validate().calibration.groups(2).round(2)
              n  predicted  estimate  lower  upper
        0  2015       0.07      0.07   0.06   0.09
        1  2013       0.21      0.21   0.19   0.23
        """
        predictions, codes = self.predictions, assign_risk_groups(self.predictions, count)
        return compute_group_means(predictions, codes, codes.max() + 1, self.level)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        groups: int | None = 10,
        measures: pd.DataFrame | None = None,
    ) -> Axes:
        """Draw the curve, its band, grouped points and the distribution of the predictions.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.
        groups : int or None
            The number of quantile groups to draw as points; None for no points.
        measures : pandas.DataFrame, optional
            A validation's table, whose main metrics are printed on the plot.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate().calibration.plot(groups=None)
        """
        predictions = self.predictions
        histogram_weights = {"Patients": predictions.weights}
        if predictions.outcome.is_risk:
            weights = predictions.combined_weights
            histogram_weights = {
                "Event": weights * predictions.response,
                "No event": weights * (1 - predictions.response),
            }
        return plot_calibration(
            None if self.band is None else self.to_frame(),
            self.groups(groups or 10) if groups or self.band is None else None,
            predictions.risk, histogram_weights, self.centiles, measures,
            prediction_label=predictions.outcome.describe_prediction(predictions.horizon),
            level=self.level, heading=self.heading or HEADINGS.get(predictions.origin, ""),
            copy_count=predictions.copy_count, ax=ax,
        )  # fmt: skip

    @property
    def title(self) -> str:
        return f"Calibration curve ({self.method}): {self.predictions.describe()}"

    def _build_display_table(self) -> pd.DataFrame:
        table = (
            self.to_frame() if self.band is None else self.at(find_distinct(self.centiles[5::10]))
        )
        return table.rename(index=lambda _: "", columns={"estimate": "observed"})


def compute_centiles(predictions: Predictions, probabilities: FloatArray = CENTILES) -> FloatArray:
    """Return quantiles of the predictions."""
    quantiles = compute_quantiles(predictions.risk, predictions.weights, probabilities)
    return np.where(
        probabilities == 0,
        predictions.risk.min(),
        np.where(probabilities == 1, predictions.risk.max(), quantiles),
    )


def assign_risk_groups(predictions: Predictions, count: int) -> IntArray:
    """Return each patient's group, cut at quantiles, or one for each of few distinct values."""
    cuts = find_distinct(
        compute_centiles(predictions, np.linspace(0, 1, check_count("groups", count, 1, 100) + 1))
    )
    if len(cuts) <= count or len(find_distinct(predictions.risk[:1000])) <= count:
        values = find_distinct(predictions.risk)
        cuts = np.r_[values[0], values] if len(values) <= count else np.r_[cuts[0], cuts]
    codes = np.searchsorted(add_margin(cuts[1:-1]), predictions.risk)
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]


@dataclass(frozen=True, eq=False)
class SplineBand:
    """The spline of ``PredictionBatch.curve``, with a Wald band on the scale of the link."""

    link: Link
    curve: CalibrationFit
    root: FloatArray
    """The root of the covariance of the curve's coefficients."""
    level: float
    student_factor: float
    """The ratio t / z, which is 1 without clusters or strata."""

    @classmethod
    def from_batch(cls, batch: PredictionBatch, level: float) -> SplineBand:
        """Return the band of a batch of one."""
        root = batch.regression.compute_covariance_root(batch.curve, batch.predictions)
        factor = float(batch.predictions.compute_student_factor(level))
        return cls(batch.link, batch.curve, root, level, factor)

    def __call__(self, predicted: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        centre, errors = self._evaluate_on_link(predicted)
        half_width = compute_normal_quantile(self.level) * np.linalg.norm(errors, axis=0)
        inverse = self.link.inverse
        return inverse(centre), inverse(centre - half_width), inverse(centre + half_width)

    def draw_curves(self, predicted: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the curve, and quasi-random draws from its sampling distribution."""
        centre, errors = self._evaluate_on_link(predicted)
        draws = _DRAWS[:, : len(errors)] @ errors
        draws += centre
        return self.link.inverse(centre), self.link.inverse(draws)

    def draw_calibrated_curves(self, predicted: FloatArray) -> FloatArray:
        """Return draws of the curve at ``predicted`` centiles, if those were the true means.

        The covariance is transferred from the information at the fitted curve to that at the
        diagonal, so that it keeps any effect of censoring, weights, clusters and dispersion.
        """
        centre = self.link.forward(predicted)
        x = self.curve.build_design(centre)[0]
        # A Cox model's information is its number of events.
        get_information = np.positive if self.link is CLOGLOG else self.link.mean_derivative
        fitted, calibrated = (
            x * np.maximum(get_information(mean), 1e-12) @ x.T
            for mean in (self.link.inverse(self.curve.coef[0] @ x), predicted)
        )
        root = _raise_matrix(calibrated, -0.5) @ _raise_matrix(fitted, 0.5) @ self.root
        return self.link.inverse(centre + _DRAWS[:, : len(root)] @ root.T @ x)

    def _evaluate_on_link(self, predicted: FloatArray) -> tuple[FloatArray, FloatArray]:
        x = self.curve.build_design(self.link.forward(predicted))[0]
        return self.curve.coef[0] @ x, self.student_factor * self.root.T @ x


def _raise_matrix(matrix: FloatArray, power: float) -> FloatArray:
    """Return a power of a positive semidefinite matrix, which is 0 on its null space."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    is_positive = eigenvalues > 1e-10 * eigenvalues[-1]
    eigenvectors = eigenvectors[:, is_positive]
    return eigenvectors * eigenvalues[is_positive] ** power @ eigenvectors.T


def compute_distance_limits(
    estimates: Mapping[str, Estimate], curve: FloatArray, draws: FloatArray, level: float
) -> dict[str, tuple[float, float]]:
    """Return each ``CurveDistance``'s limits, from ``curve`` and its ``draws`` at ``CENTILES``.

    Sampling error alone makes a distance positive, so percentile limits would never reach 0. By the
    triangle inequality, the error of a distance is at most the same summary of the curve's error.
    """
    errors = np.abs(draws - curve)
    inner = errors[:, 1:-1]
    e90 = compute_quantiles(inner, None, np.array([0.9]))[:, 0]
    # A median obeys no such inequality: it follows the error at one point, wherever that is.
    noise = {"ici": inner.mean(1), "e50": e90, "e90": e90, "emax": errors.max(1)}
    margins = np.quantile(list(noise.values()), (1 + level) / 2, axis=1)
    return {
        name: (max(estimates[name].value - margin, 0.0), estimates[name].value + margin)
        for name, margin in zip(noise, margins, strict=True)
    }
