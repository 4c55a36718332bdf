"""An equation whose prediction is a smooth function of several linear predictors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self, cast

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.families.baseline import Baseline
from clinpred.families.stacked import OutputFunction, StackedFamily
from clinpred.fitting.design_chunk import DesignChunk
from clinpred.fitting.equation import Equation, check_distinct_horizons
from clinpred.fitting.imputation.predictor_imputer import PredictorImputer
from clinpred.fitting.linear_coefficients import LinearCoefficients
from clinpred.formula.design import Design, Inputs
from clinpred.frames.columns import Level
from clinpred.numerics.arrays import Array, FloatArray

COVARIANCE_JITTER = 1e-12
PREDICTION_LIMITS = 1e-300, 1 - 1e-15
"""The range within which the link of a probability is finite."""


@dataclass(frozen=True, eq=False, repr=False)
class StackedEquation(Equation):
    """An equation whose ``coef`` is the flattened array (columns, blocks).

    It predicts ``outcome.event``. ``baseline`` is that of the first block. A feature that needs a
    single linear predictor raises ``ClinpredError``.

    Attributes
    ----------
    other_baselines : tuple of Baseline
        The baselines of the other blocks, if the family has any.
    """

    other_baselines: tuple[Baseline, ...] = ()

    @property
    def family(self) -> StackedFamily:
        """The family of ``outcome``."""
        return cast("StackedFamily", self.outcome.family)

    @property
    def baselines(self) -> tuple[Baseline, ...]:
        """The baseline of each block, or none."""
        return (*super().baselines, *self.other_baselines)

    def with_baselines(self, baselines: Sequence[Baseline]) -> Self:
        """Return the equation with a new baseline for each block."""
        return replace(super().with_baselines(baselines), other_baselines=tuple(baselines[1:]))

    @cached_property
    def blocks(self) -> dict[Level, Equation]:
        """The equation of each linear predictor, by its label."""
        labels = self.outcome.block_labels
        return {label: self._extract_block(k) for k, label in enumerate(labels)}

    def _extract_block(self, block: int) -> Equation:
        index, full = slice(block, None, self.outcome.block_count), self.full_model
        distribution = self.own_distribution.transform(np.eye(len(self.coef))[index])
        return Equation(
            self.design, self.outcome, **distribution._asdict(), imputer=self.imputer,
            baseline=self.baseline and self.baselines[block], history=self.history,
            full_model=full._extract_block(block) if isinstance(full, StackedEquation) else None,
        )  # fmt: skip

    def text(self, horizon: float | Sequence[float] | None = None) -> str:
        """Return the prediction as a function of the linear predictors, then each of those."""
        texts = [
            f"For {self.family.block_name} {label}:\n" + block.text(horizon).split("\n\n", 1)[1]
            for label, block in self.blocks.items()
        ]
        return "\n\n".join([self.family.format_prediction(), *texts])

    @property
    def reported_slice(self) -> Array:  # type: ignore[override]
        """The indices into ``coef`` that are reported, block by block."""
        indices = np.arange(len(self.coef)).reshape(-1, self.outcome.block_count)
        return indices[super().reported_slice].T.ravel()

    @property
    def params(self) -> pd.Series:
        """The coefficients by block and name."""
        series = {label: block.params for label, block in self.blocks.items()}
        return pd.concat(series, names=[self.family.block_name, None])

    @property
    def coefficient_distribution(self) -> LinearCoefficients:
        """The coefficients with their uncertainty, as ``Equation`` defines them for each block."""
        if (full := self.full_model) is None:
            return self.own_distribution
        projection = self.first_block.build_retained_projection()
        return full.own_distribution.transform(np.kron(projection, np.eye(len(self.blocks))))

    def reject_single_predictor(self, *arguments: object, **options: object) -> NoReturn:
        """Raise the error for a feature that needs one linear predictor."""
        raise ClinpredError(
            f"This needs one linear predictor, but the {self.family.name} family has one for each "
            f"{self.family.block_name}. Use predict_ci or the calculator, or fit a model with one."
        )

    compute_coefficients_at = compute_linear_predictor = reject_single_predictor

    def build_output(self, horizon: float | None) -> OutputFunction:
        """Return the function from the linear predictors to the prediction."""
        horizon = self.outcome.check_horizon(horizon)
        return self.family.build_output(self.outcome, self.baselines, horizon)

    @property
    def coefficient_matrix(self) -> FloatArray:
        """``coef`` in the shape (blocks, columns)."""
        return self.coef.reshape(-1, self.outcome.block_count).T

    def _impute_chunk(self, imputer: PredictorImputer, chunk: Inputs) -> Iterator[DesignChunk]:
        coef, root = self.coefficient_matrix, self.covariance_root
        return iterate_stacked_completions(imputer, self.design, chunk, coef, root)

    def predict_outputs(
        self, inputs: Inputs, horizons: Sequence[float | None] | None
    ) -> FloatArray:
        """Return predictions of shape (rows, horizons)."""
        outputs = [self.build_output(horizon) for horizon in check_distinct_horizons(horizons)]
        return self.evaluate_outputs(inputs, outputs)

    def evaluate_outputs(self, inputs: Inputs, outputs: Sequence[OutputFunction]) -> FloatArray:
        """Return the value (rows, outputs) of each function; NaN where a row has none."""
        values = np.full((len(inputs), len(outputs)), np.nan)
        for chunk in self.iterate_completions(inputs):
            linear_predictors = self.coefficient_matrix @ chunk.x + chunk.offset
            for index, output in enumerate(outputs):
                values[chunk.row_indices, index] = average_output(output, chunk, linear_predictors)
        return values

    def linearise(
        self, inputs: Inputs, horizon: float | None
    ) -> tuple[LinearCoefficients, Iterator[DesignChunk]]:
        """Return chunks in which the link of the prediction is linear: the delta method."""
        model = self.interval_model
        assert isinstance(model, StackedEquation)
        output, chunks = model.build_output(horizon), self.iterate_interval_chunks(inputs)
        return model.own_distribution, (self._linearise_chunk(model, output, c) for c in chunks)

    @property
    def is_linear(self) -> bool:
        """False, since ``linearise`` is an approximation about the estimates."""
        return False

    @property
    def has_clusters(self) -> bool:
        """Whether the errors of the baselines may be correlated, by a sampling design."""
        return bool(np.isfinite(self.interval_model.df)) and self.baseline is not None

    def _linearise_chunk(
        self, model: StackedEquation, output: OutputFunction, chunk: DesignChunk
    ) -> DesignChunk:
        link = self.family.link
        terms = output.differentiate(model.coefficient_matrix @ chunk.x + chunk.offset)
        prediction = terms.prediction.clip(*PREDICTION_LIMITS)
        scale = np.maximum(link.mean_derivative(prediction), 1e-100)
        gradient, variance = terms.gradient / scale, np.zeros(len(scale))
        x = chunk.x[:, None] * gradient
        if terms.baseline_gradient is not None and terms.baseline_variance is not None:
            x += terms.baseline_gradient / scale
            sds = np.sqrt(terms.baseline_variance) / scale
            # Whatever the correlation, the SD of a sum is at most the sum of the SDs.
            variance += sds.sum(0) ** 2 if self.has_clusters else (sds**2).sum(0)
        if (covariance := chunk.imputation_variance) is not None:
            variance += np.einsum("kn,kln,ln->n", gradient, covariance, gradient).clip(0)
        x = x.reshape(len(model.coef), -1)
        offset = link.forward(prediction) - model.coef @ x
        return chunk._replace(x=x, offset=offset, imputation_variance=variance)


def sum_block_pairs(values: FloatArray) -> FloatArray:
    """Return the sum of each pair of blocks: (blocks, blocks, ...) from (blocks, ...)."""
    return values[:, None] + values


def iterate_stacked_completions(
    imputer: PredictorImputer,
    design: Design,
    inputs: Inputs,
    coef: FloatArray,
    covariance_root: FloatArray | None = None,
) -> Iterator[DesignChunk]:
    """Yield completions whose ``imputation_variance`` is a covariance (blocks, blocks, rows).

    ``coef`` is (blocks, columns). Covariances follow from the variance of the sum of each pair.
    """
    root = covariance_root
    if root is not None:
        root = sum_block_pairs(root.reshape(*coef.T.shape, -1).swapaxes(0, 1))
    for chunk in imputer.iterate_completions(design, inputs, sum_block_pairs(coef), root):
        if (sums := chunk.imputation_variance) is not None:
            sums = (sums - sum_block_pairs(sums.diagonal().T) / 4) / 2
        yield chunk._replace(imputation_variance=sums)


def average_output(
    output: OutputFunction, chunk: DesignChunk, linear_predictors: FloatArray
) -> FloatArray:
    """Return each row's prediction, averaged over the values of its missing predictors.

    Normal ones are integrated by the unscented transform (Julier and Uhlmann 1997).
    """
    values = output.predict(linear_predictors)
    if (covariance := chunk.imputation_variance) is not None:
        rows, size = np.flatnonzero(covariance.any((0, 1))), len(covariance)
        covariance, spread = covariance[..., rows].T, max(size, 3)
        jitter = COVARIANCE_JITTER * (1 + covariance.max((1, 2), keepdims=True)) * np.eye(size)
        shifts = np.linalg.cholesky(covariance + jitter).T * np.sqrt(spread)
        total = sum(output.predict(linear_predictors[:, rows] + s) for s in (*shifts, *-shifts))
        values[rows] = (1 - size / spread) * values[rows] + total / (2 * spread)
    return chunk.average_completions(values)
