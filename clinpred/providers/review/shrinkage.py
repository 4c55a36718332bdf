"""Providers' ratios from a random-intercept model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import DataError
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.numerics.counts.count_tests import CountTest, to_scaled_test
from clinpred.numerics.counts.poisson_binomial import PoissonBinomialTest
from clinpred.numerics.inference.intervals import compute_normal_quantile
from clinpred.numerics.inference.random_intercept import (
    ClusteredData,
    compute_effect_errors,
    fit_random_intercept,
)
from clinpred.numerics.links import LOGIT
from clinpred.numerics.ranks import argsort_stable
from clinpred.options import check_booleans, reject_options
from clinpred.providers.review import charts, wording
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.providers.review.dispersion import build_clusters
from clinpred.providers.review.options import MIN_PROVIDERS
from clinpred.result import Result, format_percent


@dataclass(frozen=True, repr=False, eq=False)
class Shrunken(Result):
    """Predicted over expected events, as CMS and NSQIP report them.

    ``OEReview.shrunken`` returns it.

    Attributes
    ----------
    sd : float
        The SD of the providers' log odds or log rates.
    typical : float
        The ratio towards which all are shrunk. It is 1 in a joint fit, whose expected counts are
        those of the average provider.
    joint : bool
        Whether the model's coefficients were refitted together with the intercepts.
    level : float
        The confidence level of the intervals.

    Examples
    --------
    >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
    >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
    >>> review.shrunken().sd > 0
    True
    """

    sd: float
    typical: float
    joint: bool
    level: float
    _table: pd.DataFrame
    _notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return the table of shrunken ratios, with a row for each provider.

        Returns
        -------
        pandas.DataFrame
            The counts ``observed`` and ``expected``, their ratio ``raw``, and:

            - ``estimate``, ``lower``, ``upper``: the shrunken ratio and its interval.
            - ``reliability``: ``sd**2 / (sd**2 + v)``, for the provider's sampling variance ``v``.
            - ``effect``: the provider's intercept.
            - ``average``, in a joint fit: the events of an average provider with these patients,
              which is the denominator of ``estimate``. ``unshrunken`` is ``observed / average``.

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> review.shrunken().to_frame()["raw"].tolist()
        [0.9, 2.0, 1.1]
        """
        return self._table.copy()

    @property
    def title(self) -> str:
        """The heading of the printed result."""
        return f"Shrunken observed/expected, with {format_percent(self.level)} intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        """The method of estimation and its limitations."""
        method = "fitted with the model's predictors" if self.joint else "over the expected risks"
        notes = [
            f"Random intercepts {method}: SD {self.sd:.3f}. Ratios are pulled towards "
            f"{self.typical:.2f}, and intervals allow for the error of the SD."
        ]
        if self.joint:
            notes.append(
                "The predictors' effects are estimated again within providers, so events are "
                "compared with those of an average provider. The estimate is pulled in from the "
                "unshrunken ratio, and can lie further from 1 than the raw one."
            )
        if self.sd == 0:
            notes.append("The SD is estimated as 0, so the data do not tell these providers apart.")
        return (
            *notes,
            "Intervals hold their level on average over providers. A small provider that is truly "
            "extreme is pulled in too far.",
            *self._notes,
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a caterpillar plot of the shrunken ratios, beside the ratios before shrinkage.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
        >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
        >>> review.shrunken().plot().get_xlabel()
        'Shrunken observed / expected (95% interval)'
        """
        table = self._table.assign(raw=self._table["unshrunken" if self.joint else "raw"])
        return charts.draw_caterpillar(table, ax, "Shrunken observed / expected", self.level)


def shrink_ratios(review: ReviewAnalysis, joint: bool | None) -> Shrunken:
    """Fit the random-intercept model to the rated providers of ``review``."""
    if review.has_overlap:
        raise DataError(
            "Shrinkage takes the rows as independent, but these periods share patients. Call "
            "select_period() first."
        )
    providers, counts = review.providers, review.counts
    is_rated = review.options.find_rated(counts)
    joint = _resolve_joint(review, joint)
    event_count, max_count = counts.observed[is_rated].sum(), counts.test.max_count[is_rated].sum()
    if is_rated.sum() < MIN_PROVIDERS or not 0 < event_count < max_count:
        raise DataError(
            f"Shrinkage needs {MIN_PROVIDERS} or more providers, and patients with and without "
            "the event. Review more providers or a longer period."
        )
    # Overdispersed counts are divided by their design effect.
    scale = to_scaled_test(counts.test).scale if counts.excess else np.ones(len(is_rated))
    data, start = (
        _build_joint_data(review, is_rated, scale)
        if joint
        else _build_offset_data(counts.test, is_rated)
    )
    fit = fit_random_intercept(data, start)
    errors = compute_effect_errors(data, fit, relative=joint)
    half_width, zeros = compute_normal_quantile(review.level) * errors, np.zeros_like(errors)
    average, estimate, lower, upper = (
        data.sum_weighted(data.link.inverse(fit.eta + data.broadcast_to_rows(effects)))
        for effects in (zeros, fit.effects, fit.effects - half_width, fit.effects + half_width)
    )
    expected = average if joint else data.sum_weighted(data.link.inverse(data.offset))
    variance_ratio = fit.sd**2 * data.compute_group_scores(fit.eta, zeros)[1]
    columns = {"raw": counts.ratio[is_rated]}
    if joint:
        events = average * scale[is_rated]
        columns |= {"average": events, "unshrunken": counts.observed[is_rated] / events}
    columns |= {
        "estimate": estimate / expected,
        "lower": lower / expected,
        "upper": upper / expected,
        "reliability": variance_ratio / (1 + variance_ratio),
        "effect": fit.effects,
    }
    rated_providers = replace(providers, is_present=providers.expand_values(is_rated, False))
    table = pd.DataFrame(
        {name: providers.expand_values(getattr(counts, name)) for name in ("observed", "expected")}
        | {name: rated_providers.expand_values(values) for name, values in columns.items()},
        providers.index,
    )
    notes = (wording.describe_suppression(review),) if review.rule else ()
    typical = float(average.sum() / expected.sum())
    return Shrunken(fit.sd, typical, joint, review.level, review.mask_table(table), notes)


def _resolve_joint(review: ReviewAnalysis, joint: bool | None) -> bool:
    """Return ``joint``, which defaults to whether a joint fit is possible."""
    if joint is not None:
        check_booleans(joint=joint)
    if review.rounded_counts:
        reason = t"under {Option('suppress', 'nhs')}, since a joint fit uses unrounded counts"
    elif review.source.has_units:
        reason = t"with {Option('cluster')} or {Option('survey_strata')}"
    elif review.source.build_design is None or review.source.is_estimated:
        reason = t"unless a binary or count model is reviewed on its development data"
    else:
        return joint is None or joint
    reject_options(reason, joint=joint)
    return False


def _build_offset_data(test: CountTest, is_rated: BoolArray) -> tuple[ClusteredData, FloatArray]:
    """Return the data with predictions as the offset, and the starting intercept.

    Without covariates a provider's total is sufficient, so each row takes its mean outcome.
    """
    start = np.log([test.observed[is_rated].sum() / test.expected[is_rated].sum()])
    if not isinstance(test, PoissonBinomialTest):
        return build_clusters(test, is_rated, True), start
    mix = test.case_mix
    rows = mix.broadcast_to_rows(is_rated)
    y = mix.broadcast_to_rows(test.observed / test.max_count)[rows]
    x, offset = np.ones((1, len(y))), LOGIT.forward(mix.risk[rows])
    return ClusteredData(mix.weights[rows], mix.sizes[is_rated], LOGIT, y, x, offset), start


def _build_joint_data(
    review: ReviewAnalysis, is_rated: BoolArray, scale: FloatArray
) -> tuple[ClusteredData, FloatArray]:
    """Return the patients in provider order, and the model's coefficients as starting values."""
    source, codes = review.source, review.providers.codes
    predictions = source.predictions
    assert predictions is not None and source.build_design is not None
    order = argsort_stable(codes)
    order = order[is_rated[codes[order]]]
    x, offset = source.build_design(predictions.rows)
    offset = np.broadcast_to(0.0 if offset is None else offset, len(x))[order]
    # Whitening drops collinear columns, and makes the starting values a projection. It takes
    # x from shape (rows, coefficients) to (rank, rows).
    x = x[order] / np.maximum(np.abs(x).max(0), 1e-300)
    _, singular_values, rotation = np.linalg.svd(np.linalg.qr(x, "r"), full_matrices=False)
    is_nonzero = singular_values > 1e-12 * singular_values[0]
    x = (rotation[is_nonzero] * (np.sqrt(len(x)) / singular_values[is_nonzero, None])) @ x.T
    weights, sizes = predictions.weights[order] / scale[codes[order]], np.bincount(codes)[is_rated]
    link, y = predictions.outcome.target.link, predictions.y[order]
    start = x @ (predictions.linear_predictor[order] - offset) / len(order)
    return ClusteredData(weights, sizes, link, y, x, offset), start
