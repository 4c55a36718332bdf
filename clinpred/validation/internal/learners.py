"""Learners that resampling refits: a fitted model, or a scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from sklearn.base import clone
lazy from sklearn.utils.validation import has_fit_parameter

from clinpred.errors import ClinpredError, DataError, FitError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.model_frame import ModelFrame, ModelSpec
from clinpred.fitting.options import FitOptions
from clinpred.fitting.resampling import predict_cohort
from clinpred.formula.design import Design
from clinpred.frames.columns import describe_rows
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.optimisation.result import FitResult, FitStatus
from clinpred.numerics.resampling import assign_folds, create_generators, split_into_blocks
from clinpred.options import check_booleans, check_count, check_seed

FAILURE_REASONS = {
    FitStatus.ABSENT: ("a level was absent, or a column constant", "kept, without that column"),
    FitStatus.SEPARATED: ("the outcome was separated", "kept, refitted by Firth's method"),
    FitStatus.NO_EVENTS: ("there were no events, or only events", "left out"),
    FitStatus.UNCONVERGED: ("the fit did not converge", "left out"),
    FitStatus.DIVERGED: ("no finite maximum was found", "left out"),
    FitStatus.OUT_OF_RANGE: ("a prediction was outside the link's domain", "left out"),
}


@dataclass(frozen=True, eq=False)
class SklearnLearner:
    """A scikit-learn classifier whose features are the design matrix without the intercept."""

    frame: pd.DataFrame
    model_frame: ModelFrame
    estimator: Any
    seed: int

    @classmethod
    def from_spec(cls, spec: ModelSpec, estimator: Any, seed: int) -> SklearnLearner:
        """Return the classifier on a declared model's complete rows."""
        if not hasattr(estimator, "predict_proba") or isinstance(estimator, type):
            raise ClinpredError(
                t"{Option('estimator')} must be a scikit-learn classifier with predict_proba."
            )
        if not spec.outcome.is_binary or spec.formula.offsets:
            raise ClinpredError("A classifier needs a yes/no outcome, and takes no offset.")
        if spec.weighting.is_sampling and not has_fit_parameter(estimator, "sample_weight"):
            raise ClinpredError("Sampling weights need a classifier that takes sample_weight.")
        cohort, variables = spec.build_model_frame(keep_incomplete=False)
        cohort = cohort.expand_frequencies()
        design = Design.from_formula(spec.formula, variables, cohort.inputs)
        return cls(spec.frame, cohort.with_design(design), estimator, seed)

    @property
    def cohort(self) -> ModelFrame:
        """One row for each patient."""
        return self.model_frame

    @cached_property
    def apparent_risks(self) -> FloatArray:
        """The risks of the classifier trained on all patients."""
        try:
            return self._predict_risks(self.cohort.weights, create_generators(self.seed, [0], 3)[0])
        except ValueError as error:
            raise FitError(f"The classifier cannot be fitted to these data: {error}") from error

    def split_refits(self, count: int) -> list[range]:
        """Return the blocks in which workers run ``count`` refits."""
        return split_into_blocks(count, len(self.cohort.y), 5)

    def refit_and_predict(
        self, weights: FloatArray, generators: Sequence[np.random.Generator], horizon: float | None
    ) -> FitResult:
        """Train under each row of (resample, row) ``weights``, and predict for all rows."""
        risks, status, messages = np.full(weights.shape, 0.5), np.zeros(len(weights), int), []
        for index, (row, generator) in enumerate(zip(weights, generators, strict=True)):
            if np.ptp(self.cohort.y[row > 0]) == 0:
                status[index] = FitStatus.NO_EVENTS
                continue
            try:
                risks[index] = self._predict_risks(row, generator)
            except Exception as error:  # a failed refit is counted, and the others continue
                status[index] = FitStatus.RAISED
                messages.append(f"{type(error).__name__}: {str(error)[:100]}")
        linear_predictor = self.cohort.outcome.target.link.forward(risks)
        return FitResult(status, score=linear_predictor, messages=tuple(messages))

    def _predict_risks(self, weights: FloatArray, generator: np.random.Generator) -> FloatArray:
        cohort = self.cohort
        x = cohort.x[int(cohort.design.has_intercept) :].T
        counts = np.rint(weights / cohort.weights).astype(np.intp)
        rows = np.repeat(np.arange(len(x)), counts)
        classifier = clone(self.estimator)
        for name, value in classifier.get_params().items():
            if name.split("__")[-1] == "random_state" and value is None:
                classifier.set_params(**{name: int(generator.integers(2**31))})
            elif name.split("__")[-1] == "cv":
                # The estimator's folds would put copies of one patient in training and test sets.
                fold_count = value if isinstance(value, int) else getattr(value, "n_splits", 5)
                fold = assign_folds(generator, cohort.y, fold_count, weights > 0, cohort.clusters)[
                    rows
                ]
                splits = [
                    (np.flatnonzero(fold != index), np.flatnonzero(fold == index))
                    for index in range(fold_count)
                ]
                classifier.set_params(**{name: splits})
        fit_arguments = (
            {"sample_weight": weights[rows] / counts[rows]} if cohort.weighting.is_sampling else {}
        )
        fitted = classifier.fit(x[rows], cohort.y[rows].astype(int), **fit_arguments)
        risks = fitted.predict_proba(x)[:, 1]
        if not np.isfinite(risks).all():
            raise ValueError("predict_proba gave a value that is not a number")
        return risks.astype(float)


type Learner = FittedModel | SklearnLearner


def select_learner(
    spec: ModelSpec | None, fitted_model: FittedModel | None, estimator: Any, seed: int
) -> Learner:
    """Return ``fitted_model`` or, if there is an ``estimator``, its learner on ``spec``."""
    if estimator is None:
        assert fitted_model is not None
        return fitted_model.resampling_model
    options = fitted_model.options if fitted_model else FitOptions()
    if spec is None or options != FitOptions(seed=options.seed):
        raise ClinpredError(
            t"{Option('estimator')} takes the place of this model's fit, so it needs a model that "
            t"is only declared: ClinicalModel(formula, data).bootstrap(estimator=...)."
        )
    return SklearnLearner.from_spec(spec, estimator, check_seed(seed))


def predict_apparent(
    learner: Learner,
    horizon: float | None,
    *,
    cluster: str | None = None,
    survey_strata: str | None = None,
    small_sample: bool = True,
    censoring_model: str | None = None,
) -> Predictions:
    """Return the predictions of ``learner`` for its training rows.

    ``cluster`` and ``survey_strata`` default to those of the model.
    """
    cohort, horizon = learner.cohort, learner.cohort.outcome.check_horizon(horizon)
    if isinstance(learner, SklearnLearner):
        risk = learner.apparent_risks
    else:
        risk = predict_cohort(learner, horizon)
    predictions = cohort.build_predictions(risk, horizon, "apparent")
    check_booleans(small_sample=small_sample)
    if cluster is not None or survey_strata is not None or not small_sample:
        weighting = _read_design(learner, cluster, survey_strata, small_sample)
        predictions = replace(predictions, weighting=weighting)
    return predictions.with_censoring_model(censoring_model, learner.frame)


def _read_design(
    learner: Learner, cluster: str | None, survey_strata: str | None, small_sample: bool
) -> Weighting:
    """Return the model's weighting with other clusters or strata, which no row may lack."""
    cohort, own = learner.cohort, learner.cohort.weighting
    design = Weighting.from_options(
        None, None, own.cluster if cluster is None else cluster,
        own.survey_strata if survey_strata is None else survey_strata,
        small_sample and own.small_sample,
    )  # fmt: skip
    weighting = replace(design, column=own.column, kind=own.kind).read_units(learner.frame)
    for column, is_missing in weighting.get_units().missing.items():
        if (has_no_label := is_missing[cohort.rows]).any():
            rows = describe_rows(cohort.inputs.index, has_no_label)
            raise DataError(
                f"Column {column!r} is missing in {rows}. Fill it in, or leave these patients out "
                "of the model."
            )
    weighting.check_units(cohort.rows)
    return weighting


def tabulate_failures(status: IntArray, messages: Sequence[str]) -> pd.DataFrame:
    """Return the count of failed refits by reason, with the action taken."""
    if not status.any():
        return _get_empty_failures().copy()
    rows = [(*FAILURE_REASONS[code], int((status == code).sum())) for code in FAILURE_REASONS]
    rows += [(message, "left out", messages.count(message)) for message in dict.fromkeys(messages)]
    return pd.DataFrame([row for row in rows if row[2]], columns=_get_empty_failures().columns)


@cache
def _get_empty_failures() -> pd.DataFrame:
    dtypes = {"reason": str, "action": str, "count": int}
    return pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in dtypes.items()})


def compute_selection_frequencies(learner: Learner, terms: BoolArray | None) -> pd.Series | None:
    """Return the proportion of resamples that retain each term; None without selection."""
    if not isinstance(learner, FittedModel) or terms is None:
        return None
    if not learner.options.select and learner.options.method not in ("lasso", "elastic_net"):
        return None
    proportions = pd.Series(terms.mean(0), list(learner.model_frame.design.slices), name="share")
    return proportions.drop("Intercept", errors="ignore").sort_values(
        ascending=False, kind="stable"
    )


def require_enough_fits(status: IntArray, messages: Sequence[str]) -> None:
    """Raise FitError if fewer than half of the refits are usable."""
    if (usable_count := int((status < FitStatus.NO_EVENTS).sum())) < len(status) / 2:
        causes = "; ".join(
            f"{row.reason} ({row.count})"
            for row in tabulate_failures(status, messages).itertuples()
        )
        raise FitError(
            f"Only {usable_count} of {len(status)} resamples gave a model, too few to report on: "
            f"{causes}. Simplify the model, or use more data."
        )


def check_worker_count(n_jobs: int) -> int:
    """Return the number of workers; -1 is one for each core."""
    return -1 if n_jobs == -1 else check_count("n_jobs", n_jobs, 1, 4096)
