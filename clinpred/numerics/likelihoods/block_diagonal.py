"""The product of likelihoods that share no coefficient."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.likelihoods.glm import Likelihood
from clinpred.numerics.matrices import InformationPrecision
from clinpred.numerics.optimisation.newton import ObjectiveEvaluation


class BlockDiagonalLikelihood(Likelihood):
    """The sum of the log-likelihoods ``blocks``, whose coefficients are interleaved."""

    def __init__(self, blocks: Sequence[Likelihood]) -> None:
        self.inherit_scales(blocks[0])
        self.pairs = [(block, slice(k, None, len(blocks))) for k, block in enumerate(blocks)]

    def evaluate(
        self, coef: FloatArray, rows: IntArray, precision: InformationPrecision
    ) -> ObjectiveEvaluation:
        value, gradient = np.zeros(len(coef)), np.empty(coef.shape)
        information = np.zeros((*coef.shape, coef.shape[1])) if precision else None
        for block, index in self.pairs:
            evaluation = block.evaluate(coef[:, index].copy(), rows, precision)
            value += evaluation.value
            gradient[:, index] = evaluation.gradient
            if information is not None:
                information[:, index, index] = evaluation.information
        return ObjectiveEvaluation(value, gradient, information)

    def compute_jeffreys_terms(
        self, coef: FloatArray, rows: IntArray, inverse: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        gradient, curvature = np.empty(coef.shape), np.zeros(inverse.shape)
        for block, index in self.pairs:
            gradient[:, index], curvature[:, index, index] = block.compute_jeffreys_terms(
                coef[:, index], rows, inverse[:, index, index]
            )
        return gradient, curvature

    def compute_score_residuals(self, coef: FloatArray) -> FloatArray:
        scores = np.stack([block.compute_score_residuals(coef[k]) for block, k in self.pairs], 1)
        return scores.reshape(len(coef), scores.shape[-1])

    def extract(self, row: int) -> NoReturn:
        raise NotImplementedError("Each block has its own columns: extract from the blocks.")
