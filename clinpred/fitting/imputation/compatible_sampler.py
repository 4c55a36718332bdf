"""Substantive-model-compatible fully conditional specification (SMC-FCS), by Gibbs sampling.

Each incomplete predictor is drawn from its distribution given the other predictors, times the
likelihood of the outcome under the formula (Bartlett, Seaman, White and Carpenter 2015). The
imputations therefore preserve the formula's interactions, splines and transforms.
"""

from typing import NamedTuple

import numpy as np

from clinpred.fitting.imputation.chain_columns import ChainColumn
from clinpred.fitting.imputation.cluster_constants import fill_from_clusters
from clinpred.fitting.imputation.covariate_models import (
    CategoryModel,
    CovariateModel,
    DonorModel,
    Proposal,
)
from clinpred.fitting.imputation.feature_matrix import FeatureMatrix
from clinpred.fitting.imputation.formula_domain import (
    draw_start,
    extend_tails,
    find_constraints,
    find_undefined,
)
from clinpred.fitting.imputation.outcome_columns import ExistingModel, OutcomeColumns
from clinpred.fitting.imputation.outcome_models import OutcomeModel, build_outcome_models
from clinpred.fitting.imputation.posterior_draws import draw_categorical
from clinpred.fitting.model_frame import ModelFrame
from clinpred.formula.design import Design, Inputs
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, sum_by_group
from clinpred.numerics.chunking import split_into_chunks

MIN_CANDIDATE_COUNT, MAX_CANDIDATE_COUNT = 6, 20
"""The candidates for each numeric value. More mix faster, and cost little in a small sample."""


class _Update(NamedTuple):
    """The ``rows`` to draw from ``model``. ``is_shared`` if those of a cluster have one value."""

    model: CovariateModel
    rows: IntArray
    is_shared: bool


class CompatibleSampler:
    """The Markov chain over the missing values of ``inputs``, in the rows that have ``weights``.

    ``inputs`` holds the variables of ``design`` and any auxiliary columns.
    """

    def __init__(
        self,
        model_frame: ModelFrame,
        inputs: Inputs,
        design: Design,
        existing_model: ExistingModel | None,
        weights: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        self.rng, self.clusters = rng, model_frame.clusters
        self.columns = draw_start(inputs, design.parsed, rng)
        # A count or measurement can demand a value beyond those observed. Capping it there would
        # leave a residual of high leverage.
        if not model_frame.outcome.is_risk:
            self.columns = extend_tails(self.columns, design.parsed)
        self.constraints = find_constraints(design.parsed, list(self.columns))
        self.updates = self._plan_updates(weights)
        self.outcome_columns = OutcomeColumns(design, self.columns, inputs.index, existing_model)
        self.outcome_models: list[OutcomeModel] = []
        # The start, from observed values and without the outcome, shortens the burn-in.
        for model, rows, is_shared in self.updates:
            if (features := model.features.omit_rows(rows)).weights.any():
                self._update_column(type(model)(model.column, features, None, rng), rows, is_shared)
        # A random intercept is confounded with a value that its cluster shares, and the chain would
        # not mix. Such a value is weighted by a marginal model.
        self.outcome_models = [
            model
            for is_shared in sorted(self.feature_matrices)
            for model in build_outcome_models(
                model_frame, self.outcome_columns, weights, rng, is_marginal=is_shared
            )
        ]

    def _plan_updates(self, weights: FloatArray) -> list[_Update]:
        """Return the updates of an iteration, and set the feature matrices of their models."""
        columns, clusters = list(self.columns.values()), self.clusters
        targets = []
        for column in (c for c in columns if len(c.missing_rows) and len(c.counts) > 1):
            unknown_rows = None if clusters is None else fill_from_clusters(column, clusters)
            rows = column.missing_rows if unknown_rows is None else unknown_rows
            if len(rows := rows[weights[rows] > 0]):
                targets.append((column, rows, unknown_rows is not None))
        # In the model of a column that is constant within clusters, each cluster counts once.
        self.feature_matrices = {
            is_shared: FeatureMatrix(
                columns,
                weights / np.bincount(clusters)[clusters]
                if is_shared and clusters is not None
                else weights,
            )
            for is_shared in {target[2] for target in targets}
        }
        updates = []
        for column, rows, is_shared in targets:
            model = (CategoryModel if column.is_discrete else DonorModel)(
                column, self.feature_matrices[is_shared], None if is_shared else clusters, self.rng
            )
            updates.append(_Update(model, rows, is_shared))
        return updates

    def run_iteration(self) -> None:
        """Draw the parameters of every model, and every missing value, once."""
        for outcome_model in self.outcome_models:
            outcome_model.draw_parameters()
        for model, rows, is_shared in self.updates:
            self._update_column(model, rows, is_shared)

    def _update_column(self, model: CovariateModel, rows: IntArray, is_shared: bool) -> None:
        proposal = model.draw_proposal()
        count = min(max(3000 // len(rows), MIN_CANDIDATE_COUNT), MAX_CANDIDATE_COUNT)
        for chunk in [slice(None)] if is_shared else split_into_chunks(len(rows), count):
            self._draw_values(model.column, proposal, rows[chunk], count, is_shared)

    def get_coefficients(self, name: str) -> FloatArray:
        """Return the latest draw of the outcome's coefficients for the predictor ``name``."""
        if not self.outcome_models:
            return np.empty(0)
        return self.outcome_models[0].coef[self.outcome_columns.get_design_indices(name)]

    def _draw_values(
        self, column: ChainColumn, proposal: Proposal, rows: IntArray, count: int, is_shared: bool
    ) -> None:
        """Replace the values of one column in ``rows`` by draws given everything else.

        With ``is_shared``, the rows of a cluster get one value.
        """
        matrix = self.outcome_columns.values
        first = units = np.arange(len(rows))
        if is_shared:
            assert self.clusters is not None
            _, first, units = np.unique(self.clusters[rows], return_index=True, return_inverse=True)
        states, log_prior = proposal(rows[first], count)
        states = states.take(units, axis=1)
        log_weights, repeated_rows = np.zeros(states.shape), np.tile(rows, len(states))
        if self.constraints:
            is_undefined = self._find_undefined(column, repeated_rows, states)
            states = np.where(is_undefined, column.state[rows], states)
            log_weights[is_undefined] = -np.inf
        indices, values = self.outcome_columns.evaluate_candidates(
            column, repeated_rows, states.ravel()
        )
        current, linear_predictors = matrix[np.ix_(indices, rows)], []
        for outcome_model in self.outcome_models:
            coef = outcome_model.coef[indices]
            candidates = (coef @ values).reshape(states.shape)
            candidates += outcome_model.linear_predictor[rows] - coef @ current
            if outcome_model.is_marginal == is_shared:
                log_likelihood = outcome_model.weigh_candidates(candidates, rows)
                log_weights += log_likelihood / outcome_model.design_effects[rows]
            linear_predictors.append(candidates)
        if is_shared:
            log_weights = sum_by_group(units, log_weights, len(first))
        chosen = draw_categorical(log_prior + log_weights, self.rng)[units]
        chosen = chosen * len(rows) + np.arange(len(rows))
        column.state[rows] = states.take(chosen)
        matrix[np.ix_(indices, rows)] = values.take(chosen, axis=1)
        for outcome_model, candidates in zip(self.outcome_models, linear_predictors, strict=True):
            outcome_model.linear_predictor[rows] = candidates.take(chosen)
        for features in self.feature_matrices.values():
            features.update_column(column, rows)

    def _find_undefined(self, column: ChainColumn, rows: IntArray, states: IntArray) -> BoolArray:
        """Return the mask of the candidate ``states`` at which the formula is undefined."""
        is_undefined = np.zeros(len(rows), bool)
        for node in self.constraints:
            if column.name in node.columns:
                values = {name: self.columns[name].get_values(rows) for name in node.columns}
                values[column.name] = column.support[states.ravel()]
                is_undefined |= find_undefined(node, values)
        return is_undefined.reshape(states.shape)
