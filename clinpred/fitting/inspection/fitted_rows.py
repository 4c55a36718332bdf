"""The rows of a fit as statsmodels and R hold them: one for each row of the data that was used."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.numerics.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The arrays are (row,). For ``cbind``, ``y`` is the proportion of ``trials`` with the event.

    ``response`` is ``y``, or the (row, 2) counts of events and non-events.
    """

    equation: Equation
    frame: pd.DataFrame
    y: FloatArray
    response: FloatArray
    time: FloatArray | None
    trials: FloatArray
    frequencies: FloatArray
    sampling_weights: FloatArray
    clusters: IntArray | None = None

    @classmethod
    def from_model(cls, model: FittedModel, caller: str) -> FittedRows:
        """Return the rows of the model's own fit. ``caller`` is named in an error."""
        cohort, outcome = model.require_development(caller).model_frame, model.equation.outcome
        if cohort.inputs.missing:
            raise ClinpredError(
                f"{caller} is undefined after multiple imputation, since each completed data set "
                "has its own fit. Fit the complete rows, or use summary() and validate()."
            )
        if outcome.has_competing_events:
            raise ClinpredError(
                f"{caller} is not available for the {outcome.family.name} family. To examine the "
                "hazard of one cause, fit "
                f"Surv(time, {outcome.response.text} == {outcome.event!r})."
            )
        # A row is repeated in the cohort for its events and non-events, or for its frequency.
        rows, first, inverse = np.unique(cohort.rows, return_index=True, return_inverse=True)
        assert model.frame is not None
        frame, ones = model.frame.iloc[rows], np.ones(len(rows))
        y = response = cohort.y[first].astype(float)
        trials = ones
        if outcome.is_grouped:
            response = outcome.read_trials(frame)
            trials = response.sum(1)
            y = response[:, 0] / trials
        weights = np.bincount(inverse, cohort.weights) / trials
        time = None if cohort.time is None else cohort.time[first]
        both_weights = (ones, weights) if cohort.weighting.is_sampling else (weights, ones)
        return cls(
            model.equation,
            frame,
            y,
            response,
            time,
            trials,
            *both_weights,
            cohort.weighting.get_clusters(rows),
        )

    @property
    def prior_weights(self) -> FloatArray:
        """The weight of one copy of each row, as in R's ``glm``."""
        return self.trials * self.sampling_weights

    def build_matrix(self) -> tuple[FloatArray, FloatArray | None]:
        """Return the (column, row) design matrix and any offset."""
        return self.equation.design.build_matrix(self.equation.read_inputs(self.frame))

    def compute_linear_predictor(self) -> FloatArray:
        """Return the linear predictor of each row, with its offset."""
        return self.equation.compute_linear_predictor(self.equation.read_inputs(self.frame))
