"""Internal validation by holding patients out: in folds, by cluster, or once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clinpred.errors import ClinpredError, DataError, FitError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.frames.columns import CategoricalArray, read_groups
from clinpred.messages import Alternatives, Message, Option
from clinpred.metrics.batch import PredictionBatch
from clinpred.metrics.estimates import compute_exact_values
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.utility.decision_curve import DecisionCurve
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, divide_or_nan
from clinpred.numerics.optimisation.result import FitResult
from clinpred.numerics.ranks import argsort_stable
from clinpred.numerics.resampling import (
    assign_folds,
    create_generators,
    draw_stratified_order,
    run_parallel,
)
from clinpred.numerics.tolerance import round_down
from clinpred.options import check_count, check_proportion, check_seed, reject_options
from clinpred.validation.external.assessment import assess_predictions
from clinpred.validation.external.imputation_pooling import pool_validations
from clinpred.validation.external.validation import Validation
from clinpred.validation.groups.subgroups import Subgroups, validate_by_group
from clinpred.validation.horizons import ByHorizon, Horizon, map_horizons
from clinpred.validation.internal.learners import (
    Learner,
    check_worker_count,
    compute_selection_frequencies,
    predict_apparent,
    require_enough_fits,
    tabulate_failures,
)
from clinpred.validation.internal.optimism import widen_limits
from clinpred.validation.internal.result import InternalValidation, build_corrected_table

_MEAN_CALIBRATION_METRICS = ("oe_ratio", "calibration_intercept")


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(InternalValidation):
    """Performance estimated from predictions for patients who were held out of the fit.

    The predictions of all folds are evaluated together, and repeats are averaged.

    Attributes
    ----------
    held_out : Validation
        The validation of the held-out predictions.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.cross_validate(5).held_out.n
    4028
    """

    held_out: Validation
    _groups: Subgroups | None

    @property
    def groups(self) -> Subgroups:
        """The performance in each cluster of ``by``, with its forest plot and pooling."""
        if self._groups is None:
            raise ClinpredError(
                t"There are no groups. Pass {Option('by', 'hospital')} to cross_validate()."
            )
        return self._groups

    def decision_curve(
        self,
        *,
        thresholds: Sequence[float] | FloatArray | None = None,
        harm: float | None = None,
        prevalence: float | None = None,
    ) -> DecisionCurve:
        """Return the net benefit of the held-out predictions.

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
        >>> model.cross_validate(5).decision_curve(thresholds=[0.2]).title
        'Net benefit (held out): 4,028 patients, 571 events'
        """
        return self.held_out.decision_curve(thresholds=thresholds, harm=harm, prevalence=prevalence)


def cross_validate(
    learner: Learner, *, horizon: Horizon, **options: Any
) -> CrossValidation | ByHorizon[CrossValidation]:
    """Return ``_cross_validate_at`` at one horizon or at several, with the same folds."""
    return map_horizons(lambda time: _cross_validate_at(learner, horizon=time, **options), horizon)


def _cross_validate_at(
    learner: Learner,
    *,
    folds: int | None,
    repeats: int | None,
    by: str | None,
    holdout: float | None,
    horizon: float | None,
    level: float,
    seed: int,
    n_jobs: int,
    **design: Any,
) -> CrossValidation:
    """Measure the held-out predictions of all folds together, and average over repeats.

    ``design`` holds the keyword arguments of ``predict_apparent``.
    """
    level, seed = check_proportion("level", level), check_seed(seed)
    predictions = predict_apparent(learner, horizon, **design)
    if by is None:
        assignment, method = _assign_held_out(predictions, folds, repeats, holdout, seed)
    else:
        reject_options(
            "when each cluster is left out", folds=folds, repeats=repeats, holdout=holdout
        )
        predictions = replace(predictions, groups={by: _read_held_out_groups(learner, by)})
        assignment, method = predictions.groups[by].codes[None], f"leaving out each {by}"
    fits = _fit_folds(learner, assignment, predictions.horizon, seed, check_worker_count(n_jobs))
    held_out, failed_count = _assess_held_out(predictions, assignment, fits.score, level)
    apparent = compute_exact_values(PredictionBatch.from_predictions(predictions))
    limits = widen_limits(_adjust_held_out_limits(held_out), np.array(list(apparent.values())))
    table = build_corrected_table(apparent, limits, predictions.outcome.target)
    return CrossValidation(
        method, predictions, table, held_out.calibration, len(fits.status),
        tabulate_failures(fits.status, fits.messages),
        compute_selection_frequencies(learner, fits.terms), level, seed,
        tuple(_iterate_notes(predictions, assignment, by, failed_count)), held_out,
        None if by is None else validate_by_group(held_out.predictions, by, level),
    )  # fmt: skip


def _adjust_held_out_limits(held_out: Validation) -> FloatArray:
    """Return rows of the held-out estimates and their limits, as limits for the model itself.

    The plain limits of O/E and the intercept take the risks as true, with variance p(1 - p). The
    error of a model's own intercept is a mean of held-out residuals, which overfitting makes larger
    than that.
    """
    rows, predictions = held_out.table.to_numpy(copy=True).T, held_out.predictions
    if predictions.outcome.is_binary and not predictions.is_estimated:
        variance_ratio = divide_or_nan(
            predictions.weights @ (predictions.y - predictions.risk) ** 2,
            predictions.weights @ (predictions.risk * (1 - predictions.risk)),
        )
        is_mean_calibration = np.array(
            [name in _MEAN_CALIBRATION_METRICS for name in held_out.estimates]
        )
        rows[1:] += (
            (rows[1:] - rows[0]) * (np.sqrt(np.fmax(variance_ratio, 1)) - 1) * is_mean_calibration
        )
    return rows


def _read_held_out_groups(learner: Learner, by: str) -> CategoricalArray:
    if any(v.name == by and v.levels for v in learner.model_frame.design.variables):
        raise ClinpredError(
            t"{by!r} is a category in the model, so a fit without one of its levels cannot "
            t"predict for it. Remove it from the formula, or pass {Option('by')} to validate()."
        )
    labels = read_groups(learner.frame, by)[learner.cohort.rows]
    if len(labels.get_observed_levels()) < 2:
        raise DataError(f"Column {by!r} has only one cluster. At least two are needed.")
    return labels.recode(labels.get_observed_levels())


def predict_held_out(
    learner: FittedModel, rows: IntArray, codes: IntArray, horizon: float | None
) -> FloatArray:
    """Return the predictions for ``rows``, each from the model without its group in ``codes``."""
    assert learner.frame is not None
    group, linear_predictor = np.full(len(learner.frame), -1), np.full(len(learner.frame), np.nan)
    group[rows] = codes
    fitted_rows = learner.cohort.rows
    if not np.isin(rows, fitted_rows).all():
        raise FitError("Some of these rows were not used in the fit, so cannot be left out of it.")
    linear_predictor[fitted_rows] = _fit_folds(
        learner, group[None, fitted_rows], horizon, learner.options.seed, -1
    ).score[0]
    if np.isnan(linear_predictor[rows]).any():
        raise FitError("The model cannot be fitted without one of the groups. Keep it in.")
    return learner.cohort.outcome.target.link.inverse(linear_predictor[rows])


def _fit_folds(
    learner: Learner, assignment: IntArray, horizon: float | None, seed: int, n_jobs: int
) -> FitResult:
    """Return the fits without each fold of the (repeat, row) ``assignment``.

    ``score`` has the same shape: the held-out linear predictors, or NaN where there is none.
    """
    fold_count = int(assignment.max()) + 1

    def fit_block(block: range) -> FitResult:
        is_held_out = (
            assignment[np.array(block) // fold_count] == (np.array(block) % fold_count)[:, None]
        )
        fits = learner.refit_and_predict(
            learner.cohort.weights * ~is_held_out, create_generators(seed, block, 6), horizon
        )
        linear_predictor = np.where(fits.has_finite_maximum[:, None], fits.score, np.nan)
        return replace(fits, score=linear_predictor[is_held_out])

    blocks = learner.split_refits(len(assignment) * fold_count)
    fits = FitResult.concatenate(list(run_parallel(fit_block, blocks, n_jobs, "Folds")))
    require_enough_fits(fits.status, fits.messages)
    linear_predictors = np.full(assignment.shape, np.nan)
    fold_values = fits.score.reshape(len(assignment), -1)
    for row, folds, block in zip(linear_predictors, assignment, fold_values, strict=True):
        row[argsort_stable(folds + 1)[len(row) - len(block) :]] = block
    return replace(fits, score=linear_predictors)


def _iterate_notes(
    predictions: Predictions, assignment: IntArray, by: str | None, failed_count: int
) -> Iterator[str]:
    yield "Intervals are those of the held-out predictions, widened for overfitting."
    cluster = predictions.weighting.cluster
    if by is None and cluster is not None:
        yield f"Whole clusters of {cluster} were held out."
    if by is not None and by != cluster:
        yield Message(
            f"They hold for these groups of {by}.",
            Alternatives(" For other groups, which may differ, use groups.pooled().", ""),
        )
    if by is not None and (unassigned_count := int((assignment < 0).sum())):
        yield f"{unassigned_count:,} patients have no {by}, and were never held out."
    if by is None and predictions.events is not None and assignment.max() >= predictions.events:
        yield "With fewer events than folds, the AUC and slope are biased downward."
    if failed_count:
        yield f"{failed_count:,} patients have no held-out prediction, since their refit failed."


def _assign_held_out(
    predictions: Predictions,
    folds: int | None,
    repeats: int | None,
    holdout: float | None,
    seed: int,
) -> tuple[IntArray, str]:
    """Return each patient's fold in each repeat, or -1 if never held out, and a description."""
    clusters = predictions.weighting.get_clusters(predictions.rows)
    if holdout is not None:
        reject_options("to a single hold-out", folds=folds, repeats=repeats)
        fraction = check_proportion("holdout", holdout)
        is_held_out = _draw_holdout(predictions, clusters, fraction, seed)
        return is_held_out[None] - 1, f"holding out {is_held_out.sum():,} patients"
    unit_count = predictions.n if clusters is None else int(clusters.max()) + 1
    if folds is None:
        folds = 10 if clusters is None else min(10, unit_count)
    folds = check_count("folds", folds, 2, min(unit_count, 5000))
    repeats = check_count("repeats", 1 if repeats is None else repeats, 1, 200)
    assignment = np.array(
        [
            assign_folds(rng, predictions.y, folds, None, clusters)
            for rng in create_generators(seed, range(repeats), 7)
        ]
    )
    suffix = f", repeated {repeats} times" if repeats > 1 else ""
    return assignment, f"{folds}-fold cross-validation{suffix}"


def _draw_holdout(
    predictions: Predictions, clusters: IntArray | None, fraction: float, seed: int
) -> BoolArray:
    """Return the mask of held-out rows, or of whole ``clusters``, stratified by outcome."""
    totals = predictions.y if clusters is None else np.bincount(clusters, predictions.y)
    order, count = draw_stratified_order(create_generators(seed, [0], 7)[0], totals), len(totals)
    is_held_out = np.empty(count, bool)
    is_held_out[order] = np.diff(round_down(np.arange(count + 1) * fraction + 0.5)) > 0
    if not 2 <= is_held_out.sum() <= count - 2:
        units = "patients" if clusters is None else "clusters"
        raise ClinpredError(
            t"{Option('holdout', fraction)} leaves too few {units} on one side. Change it."
        )
    return is_held_out if clusters is None else is_held_out[clusters]


def _assess_held_out(
    predictions: Predictions, assignment: IntArray, linear_predictors: FloatArray, level: float
) -> tuple[Validation, int]:
    """Return the validation of ``linear_predictors``, and the count of rows whose refit failed."""
    risk, is_assigned = predictions.outcome.target.link.inverse(linear_predictors), assignment >= 0
    has_prediction = np.asarray(~np.isnan(risk).any(0))
    base = replace(
        predictions.select_rows(has_prediction), origin="held out", flow=predictions.flow
    )
    validations = [
        assess_predictions(replace(base, risk=row[has_prediction]), level) for row in risk
    ]
    note = f"Averaged over {len(validations)} repeats."
    failed_count = int((is_assigned.all(0) & ~has_prediction).sum())
    return pool_validations(validations, False, note), failed_count
