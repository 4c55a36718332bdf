"""Internal validation by the bootstrap, and bootstrap intervals for fixed predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.fitting.options import MAX_RESAMPLES
from clinpred.frames.rows import Weighting, expand_row_indices
from clinpred.messages import Option
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.calibration.curve import (
    CalibrationCurve,
    compute_centiles,
    compute_distance_limits,
)
from clinpred.metrics.discrimination.measures import count_auc_pairs
from clinpred.metrics.estimates import build_metric_table
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.registry import select_metrics
from clinpred.metrics.utility.decision_curve import DecisionCurve, build_decision_curve
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.inference.intervals import compute_student_width_ratio
from clinpred.numerics.resampling import split_into_blocks
from clinpred.options import check_choice, check_count, check_proportion, check_seed
from clinpred.validation.external.validation import Validation
from clinpred.validation.horizons import ByHorizon, Horizon, map_horizons
from clinpred.validation.internal.corrected_benefit import CorrectedBenefit
from clinpred.validation.internal.corrected_curve import InterpolatedBand
from clinpred.validation.internal.instability import Instability
from clinpred.validation.internal.learners import (
    Learner,
    SklearnLearner,
    check_worker_count,
    compute_selection_frequencies,
    predict_apparent,
    tabulate_failures,
)
from clinpred.validation.internal.optimism import (
    BootstrapInterval,
    BootstrapMethod,
    Correction,
    select_out_of_bag_metrics,
)
from clinpred.validation.internal.replicates import (
    ORIGINAL,
    OUT_OF_BAG,
    THRESHOLD_STEPS,
    TRAINING,
    Resampler,
)
from clinpred.validation.internal.result import InternalValidation, build_corrected_table
from clinpred.variance.estimators import ClusterVariance

_METHOD_NAMES = {
    "out_of_bag": "the bootstrap with out-of-bag correction",
    "harrell": "Harrell's bootstrap",
    "632+": "the .632+ bootstrap",
}
_INTERVAL_NOTES = {
    "optimism": "Intervals allow for the spread of the optimism and for doubt in the correction.",
    "location_shifted": "Intervals are the location-shifted ones of Noma et al. (2021), "
    "which are too narrow, above all with under 200 events.",
    "two_stage": "Intervals are the two-stage ones of Noma et al. (2021), "
    "which can be a little too narrow.",
}


@dataclass(frozen=True, repr=False, eq=False)
class BootstrapValidation(InternalValidation):
    """Performance corrected for optimism by the bootstrap.

    Each resample's model is evaluated on its own sample, on the original one, and on the rows that
    it left out. Harrell's estimate is ``apparent - mean(training - original)``. It leaves up to
    half of the optimism in the AUC, concordance and calibration slope of a weak model, so by
    default their distance from no information is multiplied by ``left out / original`` instead.
    That correction is clinpred's own, a multiplicative form of Burman's. The calibration curve,
    its errors and net benefit follow from the corrected slope.

    Attributes
    ----------
    draws : pandas.DataFrame
        Each resample's metrics, under the columns ``training``, ``original`` and, where the
        method uses them, ``left out``.

    References
    ----------
    Harrell FE, Lee KL, Mark DB (1996). Multivariable prognostic models. Statistics in Medicine
    15, 361-387.

    Burman P (1989). A comparative study of ordinary cross-validation, v-fold cross-validation and
    the repeated learning-testing methods. Biometrika 76, 503-514.

    Efron B, Tibshirani R (1997). Improvements on cross-validation: the .632+ bootstrap method.
    Journal of the American Statistical Association 92, 548-560.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.bootstrap(20).draws["training", "auc"].size
    20
    """

    draws: pd.DataFrame
    _positives_optimism: FloatArray
    _instability: Instability
    _benefit_margin: float

    def instability(self, *, threshold: float | None = None) -> Instability:
        """Return the variation of each patient's prediction between the bootstrap models.

        Parameters
        ----------
        threshold : float, optional
            A risk at which to count the models that classify the patient differently.

        Returns
        -------
        Instability

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> list(model.bootstrap(20).instability(threshold=0.2).to_frame())
        ['estimate', 'lower', 'upper', 'mape', 'reclassified']
        """
        if threshold is not None:
            self.predictions.outcome.require_risk("A threshold")
            threshold = check_proportion("threshold", threshold)
        return replace(self._instability, threshold=threshold)

    def decision_curve(
        self,
        *,
        thresholds: Sequence[float] | FloatArray | None = None,
        harm: float | None = None,
        prevalence: float | None = None,
    ) -> DecisionCurve:
        """Return the net benefit, corrected for the optimism in its true and false positives.

        Parameters
        ----------
        thresholds, harm, prevalence : optional
            As in :func:`clinpred.decision_curve`.

        Returns
        -------
        DecisionCurve

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> model.bootstrap(20).decision_curve(thresholds=[0.2]).title
        'Net benefit (corrected for optimism): 4,028 patients, 571 events'
        """
        curve = build_decision_curve(
            {"model": self.predictions}, thresholds=thresholds, harm=harm, prevalence=prevalence,
            level=self.level,
        )  # fmt: skip
        apparent = curve.benefit
        benefit = CorrectedBenefit(
            apparent.models, apparent.thresholds, apparent.harms, apparent.prevalence,
            self._interpolate_optimism, self._benefit_margin,
        )  # fmt: skip
        return replace(curve, benefit=benefit)

    def _describe_rows(self) -> tuple[str, ...]:
        weighting = self.predictions.weighting
        # A remark describes how clusters and strata were resampled, in place of their jackknife.
        independent = Weighting(weighting.column, weighting.kind).describe()
        notes = (independent if n == weighting.describe() else n for n in super()._describe_rows())
        return tuple(note for note in notes if note)

    def _interpolate_optimism(self, thresholds: FloatArray) -> tuple[FloatArray, FloatArray]:
        steps, grid = thresholds * THRESHOLD_STEPS, np.arange(THRESHOLD_STEPS + 1)
        false, true = (np.interp(steps, grid, row) for row in self._positives_optimism)
        return true, false


def run_bootstrap(
    learner: Learner,
    *,
    n_boot: int,
    method: BootstrapMethod | None,
    interval: BootstrapInterval,
    horizon: Horizon,
    level: float,
    seed: int,
    n_jobs: int,
    **design: Any,
) -> BootstrapValidation | ByHorizon[BootstrapValidation]:
    """Refit in each resample, and correct the apparent performance. Horizons share resamples.

    ``design`` holds the keyword arguments of ``predict_apparent``.
    """
    n_boot, seed = check_count("n_boot", n_boot, 2, MAX_RESAMPLES), check_seed(seed)
    level, n_jobs = check_proportion("level", level), check_worker_count(n_jobs)
    if method is None:
        method = "632+" if isinstance(learner, SklearnLearner) else "out_of_bag"
    method = check_choice("method", "632+" if str(method) == ".632+" else method, BootstrapMethod)
    note = _INTERVAL_NOTES[check_choice("interval", interval, BootstrapInterval)]

    def validate_at(horizon: float | None) -> BootstrapValidation:
        predictions = predict_apparent(learner, horizon, **design)
        if interval == "two_stage":
            _require_simple_resamples(predictions)
        grid, rows = _build_grid(predictions), _select_tracked_rows(predictions, n_boot)
        target = predictions.outcome.target
        out_of_bag_names = select_out_of_bag_metrics(method, select_metrics(target))
        resampler = Resampler(predictions, grid, seed, learner, rows, out_of_bag_names)
        replicates = resampler.run(learner.split_refits(n_boot), n_jobs)
        batch = PredictionBatch.from_predictions(predictions)
        correction = Correction(method, batch, resampler, replicates, level)
        corrected = correction.correct_metrics(interval, n_jobs)
        table = build_corrected_table(correction.apparent_values, corrected, target)
        draws = _tabulate_draws(table.index, replicates.values, out_of_bag_names)
        return BootstrapValidation(
            method=f"{_METHOD_NAMES[method]}, {n_boot:,} resamples",
            predictions=predictions,
            table=_reset_auc_limits(table, predictions),
            calibration=_build_corrected_curve(correction),
            n_resamples=n_boot,
            failures=tabulate_failures(replicates.status, replicates.messages),
            term_frequencies=compute_selection_frequencies(learner, replicates.terms),
            level=level,
            seed=seed,
            remarks=(note, *_describe_resampling(predictions), *_describe_undefined(draws)),
            draws=draws,
            _positives_optimism=correction.compute_positives_optimism(),
            _instability=Instability(
                learner.cohort.inputs.index[rows], predictions.risk[rows], replicates.risks, grid,
                replicates.curves[:200, ORIGINAL], predictions.outcome.prediction_name,
                predictions.n, level,
            ),
            _benefit_margin=correction.benefit_margin,
        )  # fmt: skip

    return map_horizons(validate_at, horizon)


def _require_simple_resamples(predictions: Predictions) -> None:
    estimator = predictions.variance_estimator
    if isinstance(estimator, ClusterVariance) and estimator.strata is not None:
        raise ClinpredError(
            t"{Option('interval', 'two_stage')} does not apply to {Option('survey_strata')}, or to "
            t"clusters with sampling weights. Use {Option('interval', 'optimism')}."
        )


def _describe_resampling(predictions: Predictions) -> Iterator[str]:
    cluster, strata = predictions.weighting.cluster, predictions.weighting.survey_strata
    if predictions.weighting.has_units:
        units = "Patients" if cluster is None else f"Whole clusters of {cluster}"
        scope = "" if strata is None else f" within the strata of {strata}"
        yield f"{units} were resampled{scope}."


def _reset_auc_limits(table: pd.DataFrame, predictions: Predictions) -> pd.DataFrame:
    """Set the AUC's limits to 0 and 1 if resamples can only repeat a single case or control."""
    if "auc" in table.index and count_auc_pairs(predictions) == 1:
        table.loc["auc", ["lower", "upper"]] = 0, 1
    return table


def _tabulate_draws(
    names: pd.Index, values: FloatArray, out_of_bag_names: Sequence[str] = ()
) -> pd.DataFrame:
    samples = ["training", "original", "left out"][: values.shape[1]]
    columns = pd.MultiIndex.from_product([samples, names])
    is_evaluated = np.ones(values.shape[1:], bool)
    is_evaluated[OUT_OF_BAG:] = names.isin(out_of_bag_names)
    return pd.DataFrame(values[:, is_evaluated], columns=columns[is_evaluated.ravel()])


def _build_grid(predictions: Predictions) -> FloatArray:
    """Return predictions that cover the whole range, and are dense where the patients are."""
    points = compute_centiles(predictions)
    return np.unique(np.r_[points[1::3], np.linspace(points[0], points[-1], 30), points[-2:]])


def _build_corrected_curve(correction: Correction) -> CalibrationCurve:
    batch, level, grid = correction.batch, correction.level, correction.resampler.grid
    predictions = batch.predictions
    if batch.distinct_count <= batch.resampled.knot_count:
        return CalibrationCurve(predictions, None, "apparent, grouped", level)
    curve = correction.correct_curve()
    band = InterpolatedBand(grid, np.clip(curve, 0, 1) if predictions.outcome.is_risk else curve)
    return CalibrationCurve(
        predictions, band, "corrected for optimism", level, heading="Corrected for optimism"
    )


def _select_tracked_rows(predictions: Predictions, n_boot: int) -> IntArray:
    """Return all rows, or as many as memory allows, evenly spaced in the order of risk."""
    row_count, max_count = len(predictions.y), min(5000, 20_000_000 // n_boot)
    ranks = np.linspace(0, row_count - 1, min(row_count, max_count)).astype(int)
    return np.sort(np.argsort(predictions.risk)[ranks])


def _describe_undefined(draws: pd.DataFrame) -> Iterator[str]:
    is_undefined, names = (
        ~np.isfinite(draws.to_numpy()),
        draws.columns.get_level_values(1).to_numpy(),
    )
    counts = {name: is_undefined[:, names == name].any(1).sum() for name in dict.fromkeys(names)}
    if items := [f"{name} in {count:,}" for name, count in counts.items() if count]:
        yield f"Not defined in some resamples, and averaged over the rest: {', '.join(items)}."


def add_bootstrap_intervals(validation: Validation, n_boot: int, seed: int) -> Validation:
    """Return ``validation`` with bootstrap standard errors; for distances, bootstrap curves."""
    n_boot, predictions = check_count("n_boot", n_boot, 20, MAX_RESAMPLES), validation.predictions
    if predictions.weighting.kind == "frequency":
        predictions = predictions.select_rows(expand_row_indices(predictions.weights))
        predictions = replace(predictions, weights=np.ones(len(predictions.y)))
    curve, estimates, level = validation.calibration, validation.estimates, validation.level
    resampler = Resampler(predictions, curve.centiles, seed, knot_count=curve.knots)
    replicates = resampler.run(
        split_into_blocks(n_boot, len(predictions.y), is_memory_intensive=True), -1
    )
    names, limits = validation.table.index, {}
    # Resamples of k clusters have (k - 1) / k of the variance.
    cluster_factor = np.sqrt(1 + 1 / predictions.variance_estimator.get_degrees_of_freedom())
    for name, draws in zip(names, replicates.values[:, TRAINING].T, strict=True):
        draws = draws[np.isfinite(draws)]
        if len(draws) > 1 and (se := draws.std(ddof=1)) > 0:
            width_ratio = compute_student_width_ratio(len(draws) - 1, level)
            interval = (
                estimates[name]._replace(se=se * cluster_factor).compute_limits(level, width_ratio)
            )
            if np.isfinite(interval).all():
                limits[name] = interval
    if curve.band is not None:
        fitted, draws = curve.band(curve.centiles)[0], replicates.curves[:, TRAINING]
        limits |= compute_distance_limits(estimates, fitted, draws, level)
    rows = validation.table.to_numpy(copy=True)
    rows[:, 1:] = [limits.get(name, row[1:]) for name, row in zip(names, rows, strict=True)]
    remarks = (
        *validation.remarks,
        f"Intervals come from {n_boot:,} bootstrap samples.",
        *_describe_undefined(_tabulate_draws(names, replicates.values)),
    )
    table = build_metric_table(names, rows.T, predictions.outcome.target)
    return replace(validation, table=_reset_auc_limits(table, predictions), remarks=remarks)
