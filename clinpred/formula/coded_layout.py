"""A design matrix whose high-cardinality categories are stored as codes, not as indicators."""

from dataclasses import dataclass

import numpy as np

from clinpred.formula.design import Design, Inputs
from clinpred.formula.factor import Factor
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.matrices import CodedMatrix, combine_columns

MIN_CODED_LEVELS = 20
"""From this many levels on, codes are faster than indicator columns."""


@dataclass(frozen=True, eq=False)
class CodedLayout:
    """The design matrix is ``expansion_matrix`` times the stacked dense and indicator rows.

    ``expansion_matrix`` has shape (design columns, dense columns + levels of ``categories``).
    """

    dense_design: Design
    categories: tuple[Factor, ...]
    expansion_matrix: FloatArray

    @classmethod
    def from_design(cls, design: Design) -> CodedLayout | None:
        """Return the layout, or None if no main effect has ``MIN_CODED_LEVELS`` levels."""
        coded = {
            term.label: (factor, contrast)
            for term in design.terms
            if len(term.factors) == 1
            for factor, contrast in term.blocks[0]
            if contrast is not None and len(contrast) >= MIN_CODED_LEVELS
        }
        if not coded:
            return None
        dense_design, identity = design.drop_terms(tuple(coded)), np.eye(len(design.names))
        blocks = [
            identity[:, columns] for label, columns in design.slices.items() if label not in coded
        ]
        blocks += [identity[:, design.slices[label]] @ pair[1].T for label, pair in coded.items()]
        return cls(dense_design, tuple(factor for factor, _ in coded.values()), np.hstack(blocks))

    def build_matrix(self, inputs: Inputs) -> tuple[CodedMatrix, FloatArray | None]:
        """Return the coded matrix and any offset, as ``Design.build_matrix`` does."""
        dense, offset = self.dense_design.build_matrix(inputs)
        codes = tuple(
            self.dense_design.evaluate_factor(factor, inputs) for factor in self.categories
        )
        sizes = tuple(len(self.dense_design.levels[factor.label]) for factor in self.categories)
        return CodedMatrix(dense, codes, sizes), offset

    def compute_linear_predictor(self, coefficients: FloatArray, inputs: Inputs) -> FloatArray:
        """Return the linear predictor with any offset. Equal rows get exactly equal values."""
        (matrix, offset), coefficients = (
            self.build_matrix(inputs),
            coefficients @ self.expansion_matrix,
        )
        linear_predictor = combine_columns(coefficients[: len(matrix.dense)], matrix.dense)
        for rows, codes, _ in matrix.iterate_categories():
            linear_predictor += coefficients[rows][codes]
        return linear_predictor if offset is None else linear_predictor + offset
