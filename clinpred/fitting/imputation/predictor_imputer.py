"""Imputation of a new patient's missing predictors from summaries, without the outcome.

The model is a general location model (Olkin and Tate 1961) that is derived from the mean and
covariance of the design matrix. A row is completed with each level of a missing discrete predictor.
Within a completion, the other missing columns are normal.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from clinpred.fitting.design_chunk import DesignChunk
from clinpred.fitting.imputation.discrete_predictors import (
    MAX_COMBINATIONS,
    DiscretePredictor,
    LevelModel,
    build_level_model,
    find_columns_within,
    find_discrete_predictors,
)
from clinpred.formula.design import Design, Inputs
from clinpred.frames.columns import CategoricalArray
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.chunking import split_into_chunks, sum_chunks
from clinpred.numerics.links import Link
from clinpred.numerics.matrices import combine_columns
lazy from clinpred.fitting.model_frame import ModelFrame

QUADRATURE_NODES, _weights = np.polynomial.hermite_e.hermegauss(15)
QUADRATURE_WEIGHTS = _weights / _weights.sum()
MIN_PROBABILITY_RATIO = 0.01
"""The floor of a level's linear probability, as a fraction of its proportion."""
VARIANCE_JITTER = 1e-4
"""The fraction of a column's variance that is added to its residual variance in a density."""


@dataclass(frozen=True, eq=False)
class PredictorImputer:
    """The ``mean`` (columns,) and ``covariance`` (columns, columns) of the design matrix.

    ``discrete_predictors`` is None if a model file predates it. Every missing column is then
    imputed by its own linear regression, which reproduces that file's predictions.
    """

    mean: FloatArray
    covariance: FloatArray
    discrete_predictors: tuple[DiscretePredictor, ...] | None = None

    @classmethod
    def from_frame(cls, model_frame: ModelFrame, weights: FloatArray) -> PredictorImputer:
        """Return the imputer of a completed model frame, under ``weights`` (patients,)."""
        discrete = find_discrete_predictors(
            model_frame.design, model_frame.inputs, model_frame.weights
        )
        x, weights = model_frame.x, model_frame.stack_weights(weights)
        weights = weights / weights.sum()
        mean = x[:, 0] + sum_chunks(lambda part, w: (part - x[:, :1]) @ w, x, weights)

        def sum_products(part: FloatArray, part_weights: FloatArray) -> FloatArray:
            scaled = (part - mean[:, None]) * np.sqrt(part_weights)
            return scaled @ scaled.T

        return cls(mean, sum_chunks(sum_products, x, weights), tuple(discrete))

    def regress_missing(self, is_missing: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Regress the columns in the mask ``is_missing`` on the others."""
        return self._regress_columns(np.flatnonzero(is_missing), np.flatnonzero(~is_missing))

    def _regress_columns(self, targets: IntArray, known: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the slopes (targets, known) and the residual covariance (targets, targets)."""
        sds = np.sqrt(self.covariance.diagonal()[known])
        scale = np.where(sds > 1e-12 * np.abs(self.mean[known]), sds, np.inf)
        correlation = self.covariance[known[:, None], known] / scale / scale[:, None]
        correlation.flat[:: len(known) + 1] += 1e-8
        cross_covariance = self.covariance[targets[:, None], known]
        slopes = np.linalg.solve(correlation, (cross_covariance / scale).T).T / scale
        return slopes, self.covariance[targets[:, None], targets] - slopes @ cross_covariance.T

    def _predict_columns(
        self, x: FloatArray, rows: IntArray, targets: IntArray, known: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the conditional means (targets, rows) and the residual covariance."""
        slopes, residual_covariance = self._regress_columns(targets, known)
        centred = x[known[:, None], rows] - self.mean[known, None]
        return self.mean[targets, None] + combine_columns(slopes, centred), residual_covariance

    def sort_discrete_predictors(self, design: Design, coef: FloatArray) -> list[DiscretePredictor]:
        """Return the discrete predictors by descending variance of their terms' contribution."""

        def compute_contribution(predictor: DiscretePredictor) -> float:
            effects = coef * design.find_dependent_columns(predictor.name)
            return float(np.sum(effects @ self.covariance * effects))

        return sorted(self.discrete_predictors or (), key=compute_contribution, reverse=True)

    def iterate_completions(
        self,
        design: Design,
        inputs: Inputs,
        coef: FloatArray,
        covariance_root: FloatArray | None = None,
    ) -> Iterator[DesignChunk]:
        """Yield the completions of every row of ``inputs``, in chunks of about ``len(inputs)``.

        Discrete predictors are enumerated in the order of ``sort_discrete_predictors``. One that
        would take a row past ``MAX_COMBINATIONS`` is imputed like a continuous one.
        """
        counts, stages = np.ones(len(inputs), np.intp), []
        for predictor in self.sort_discrete_predictors(design, coef) if inputs.missing else ():
            if (is_missing := inputs.missing.get(predictor.name)) is not None:
                is_enumerated = is_missing & (counts * len(predictor.levels) <= MAX_COMBINATIONS)
                counts[is_enumerated] *= len(predictor.levels)
                stages.append((build_level_model(design, predictor), is_enumerated))
        for count in np.unique(counts).tolist() if stages else [1]:
            matching = np.flatnonzero(counts == count)
            chunk_count = len(matching) * count // max(len(inputs), 2048) + 1
            for rows in np.array_split(matching, chunk_count):
                completed, probabilities = self._complete_rows(design, inputs, rows, stages)
                chunk = DesignChunk.from_complete(design, _fill_placeholders(design, completed))
                variance = None
                if missing := completed.missing:
                    variance = self._fill_missing(design, chunk.x, missing, coef, covariance_root)
                weights = probabilities.reshape(-1, count) if count > 1 else None
                yield DesignChunk(rows, chunk.x, chunk.offset, variance, weights)

    def _complete_rows(
        self,
        design: Design,
        inputs: Inputs,
        rows: IntArray,
        stages: list[tuple[LevelModel, BoolArray]],
    ) -> tuple[Inputs, FloatArray]:
        """Return the completions of ``rows``, and their probabilities.

        Each stage repeats the rows in its mask, once for each level of its predictor.
        """
        completed = inputs if len(rows) == len(inputs) else inputs[rows]
        probabilities = np.ones(len(rows))
        for model, is_enumerated in stages:
            if not (is_selected := is_enumerated[rows]).any():
                continue
            factors = self._compute_probabilities(design, completed[is_selected], model)
            indices = np.repeat(np.arange(len(rows)), np.where(is_selected, len(factors), 1))
            completed, rows, probabilities = (
                completed[indices],
                rows[indices],
                probabilities[indices],
            )
            is_new, codes = is_selected[indices], np.arange(factors.size) % len(factors)
            probabilities[is_new] *= factors.T.ravel()
            if isinstance(values := completed.values[model.name], CategoricalArray):
                values.codes[is_new] = codes
            else:
                values[is_new] = np.array(model.levels, float)[codes]
        return completed, probabilities

    def _compute_probabilities(
        self, design: Design, inputs: Inputs, model: LevelModel
    ) -> FloatArray:
        """Return the probabilities (levels, rows) of a missing predictor, given the known columns.

        They are linear in the known discrete columns. The known continuous columns then update
        them as in linear discriminant analysis, whose likelihood ratio is that of two normal
        densities of the predictor's own columns: given all known columns, and the discrete ones.
        """
        x = design.build_matrix(_fill_placeholders(design, inputs))[0]
        is_discrete = find_columns_within(design, {p.name for p in self.discrete_predictors or ()})
        targets, log_weights = model.column_indices, np.empty((len(model.levels), len(inputs)))
        jitter = np.diag(VARIANCE_JITTER * self.covariance.diagonal()[targets] + 1e-100)

        def compute_log_density(mean: FloatArray, covariance: FloatArray) -> FloatArray:
            # Terms that are equal for all levels are omitted.
            centred = model.values - self.mean[targets]
            weighted = np.linalg.solve(covariance + jitter, centred.T).T
            constants = (weighted * centred).sum(1, keepdims=True) / 2
            return combine_columns(weighted, mean - self.mean[targets, None]) - constants

        for rows, is_missing in _group_by_pattern(design, inputs.missing):
            given_discrete, given_all = (
                self._predict_columns(x, rows, targets, np.flatnonzero(is_known))
                for is_known in (~is_missing & is_discrete, ~is_missing)
            )
            prior = model.intercepts[:, None] + combine_columns(model.slopes, given_discrete[0])
            prior = np.maximum(prior, MIN_PROBABILITY_RATIO * model.proportions[:, None] + 1e-100)
            log_weights[:, rows] = (
                np.log(prior)
                + compute_log_density(*given_all)
                - compute_log_density(*given_discrete)
            )
        weights = np.exp(log_weights - log_weights.max(0))
        return weights / sum(weights)  # in a fixed order, whatever the number of rows

    def _fill_missing(
        self,
        design: Design,
        x: FloatArray,
        missing: Mapping[str, BoolArray],
        coef: FloatArray,
        covariance_root: FloatArray | None = None,
    ) -> FloatArray:
        """Write conditional means into ``x`` (columns, rows), and return the added variance.

        That is the residual variance of each linear predictor, of shape (..., rows). With
        ``covariance_root`` it includes the uncertainty of the missing columns' coefficients. An
        interaction of a missing column with a known one is the product of the two.
        """
        effects = coef[..., None]
        if covariance_root is not None:
            effects = np.concatenate([effects, covariance_root], -1)
        variance, products = np.zeros((*coef.shape[:-1], x.shape[1])), self.list_products(design)
        for rows, is_missing in _group_by_pattern(design, missing):
            targets = np.flatnonzero(is_missing)
            means, covariance = self._predict_columns(x, rows, targets, np.flatnonzero(~is_missing))
            sources, multipliers = np.arange(len(targets)), np.ones(means.shape)
            for column, first, second in products:
                if is_missing[first] and not is_missing[second]:
                    index, source = np.searchsorted(targets, [column, first])
                    sources[index], multipliers[index] = source, x[second, rows]
            x[targets[:, None], rows] = means[sources] * multipliers
            for block in np.ndindex(coef.shape[:-1]):
                selected = effects[block][targets]
                moments = selected @ selected.T * covariance[sources[:, None], sources]
                variance[block][rows] = sum(multipliers * combine_columns(moments, multipliers))
        return np.maximum(variance, 0)

    def list_products(self, design: Design) -> list[tuple[int, int, int]]:
        """Return the indices (c, a, b) for which design column c is the product of a and b."""
        if self.discrete_predictors is None:
            return []
        indices = {parts: index for index, parts in enumerate(_iterate_column_factors(design))}
        # For each product, a later entry has fewer factors in its first operand, and prevails.
        return [
            (index, indices[first], indices[parts - first])
            for parts, index in indices.items()
            for size in range(min(len(parts) - 1, 3), 0, -1)
            for first in map(frozenset, combinations(sorted(parts), size))
            if first in indices and parts - first in indices
        ]


def _iterate_column_factors(design: Design) -> Iterator[frozenset[tuple[str, int, int]]]:
    """Yield, for each design column, the label, width and column index of each of its factors."""
    for block in (block for term in design.terms for block in term.blocks):
        operands = []
        for factor, contrast in reversed(block):
            basis = design.bases.get(factor.label)
            width = (basis.width if basis else 1) if contrast is None else contrast.shape[1]
            operands.append([(factor.label, width, index) for index in range(width)])
        yield from map(frozenset, product(*operands))


def _fill_placeholders(design: Design, inputs: Inputs) -> Inputs:
    """Return ``inputs`` with a valid value in each missing cell, for imputation to overwrite."""
    filled = {
        variable.name: variable.fill_with_typical(inputs.values[variable.name])
        for variable in design.variables
        if variable.name in inputs.missing
    }
    return Inputs(inputs.values | filled, inputs.index)


def _group_by_pattern(
    design: Design, missing: Mapping[str, BoolArray]
) -> Iterator[tuple[IntArray, BoolArray]]:
    """Yield the indices of the incomplete rows of each pattern, and its mask of design columns."""
    masks = np.array(list(missing.values()))
    rows = np.flatnonzero(masks.any(0))
    rows = rows[np.lexsort(np.packbits(masks[:, rows], axis=0))]
    starts = np.flatnonzero(np.diff(masks[:, rows]).any(0)) + 1
    dependencies = np.array([design.find_dependent_columns(name) for name in missing])
    for group in np.split(rows, starts) if len(rows) else ():
        yield group, dependencies[masks[:, group[0]]].any(0)


def compute_average_prediction(
    link: Link, linear_predictor: FloatArray, variance: FloatArray | None
) -> FloatArray:
    """Return the mean prediction when the linear predictor is normal, by 15-point Gauss-Hermite."""
    prediction = link.inverse(linear_predictor)
    if variance is not None:
        imputed_rows = np.flatnonzero(variance > 0)
        for chunk in split_into_chunks(len(imputed_rows), len(QUADRATURE_NODES)):
            rows = imputed_rows[chunk]
            nodes = linear_predictor[rows, None] + np.sqrt(variance[rows, None]) * QUADRATURE_NODES
            prediction[rows] = (link.inverse(nodes) * QUADRATURE_WEIGHTS).sum(1)
    return prediction
