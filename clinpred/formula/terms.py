"""The columns of each term. patsy chooses the contrasts, the order and the names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import patsy
import patsy.builtins

from clinpred.errors import FormulaError
from clinpred.formula.factor import Factor
from clinpred.formula.parser import Formula, parse_formula
from clinpred.frames.columns import Level
from clinpred.numerics.arrays import FloatArray

MAX_COLUMNS = 1_000
MAX_POLY_LEVELS = 20
INTERCEPT = "Intercept"

type Block = tuple[tuple[Factor, FloatArray | None], ...]
"""Factors whose columns are multiplied, the first varying fastest. A category has its contrast
matrix, with a row for each level."""


@dataclass(frozen=True, eq=False)
class Term:
    """A main effect, an interaction or the intercept, and its columns."""

    label: str
    factors: tuple[Factor, ...]
    blocks: tuple[Block, ...]
    names: tuple[str, ...]

    @cached_property
    def columns(self) -> frozenset[str]:
        """The columns of the data that it reads."""
        return frozenset(name for factor in self.factors for name in factor.node.columns)


@dataclass(frozen=True, eq=False)
class _FactorStub:
    """Implements patsy's factor protocol with one row of the right shape."""

    factor: Factor
    row: object
    origin = None

    def name(self) -> str:
        return self.factor.label

    def memorize_passes_needed(self, state: object, environment: object) -> int:
        return 0

    def eval(self, state: object, data: object) -> object:
        return self.row


def build_terms(
    formula: Formula, levels: Mapping[str, tuple[Level, ...]], widths: Mapping[str, int]
) -> tuple[Term, ...]:
    """Return the terms, given the levels of each category and the width of each basis.

    A Cox model always has an intercept here, which stands for its baseline hazard.
    """
    # 1 equals True but is named differently, so the cache key includes the spelling.
    return _build_cached(formula.text, tuple(levels.items()), tuple(widths.items()), repr(levels))


@lru_cache(maxsize=32)
def _build_cached(
    text: str,
    categories: tuple[tuple[str, tuple[Level, ...]], ...],
    bases: tuple[tuple[str, int], ...],
    _spelling: str,
) -> tuple[Term, ...]:
    formula, levels, widths = parse_formula(text), dict(categories), dict(bases)
    sizes = {
        label: max(len(factor_levels) - 1, 1) for label, factor_levels in levels.items()
    } | dict(widths)
    _check_width(sum(math.prod(sizes.get(f.label, 1) for f in term) for term in formula.terms))
    stubs = {f: _FactorStub(f, _build_sample_row(f, levels, widths)) for f in formula.factors}
    terms = [patsy.Term([stubs[factor] for factor in term]) for term in formula.terms]
    if formula.intercept or formula.time is not None:
        terms.insert(0, patsy.INTERCEPT)
    if not terms:
        raise FormulaError(f"{formula.text!r} has no terms. Keep the intercept or add a predictor.")
    if INTERCEPT in (factor.label for factor in stubs):
        raise FormulaError(f"A predictor cannot be called {INTERCEPT!r}. Rename the column.")
    _check_width(_compute_full_width(formula, levels, sizes) // 20)
    (info,) = patsy.design_matrix_builders([terms], lambda: iter([{}]), patsy.EvalEnvironment([]))
    _check_width(len(info.column_names))
    return tuple(
        Term(
            term.name(),
            tuple(stub.factor for stub in term.factors),
            tuple(map(_convert_subterm, subterms)),
            tuple(info.column_names[info.slice(term)]),
        )
        for term, subterms in info.term_codings.items()
        if subterms
    )


def _compute_full_width(
    formula: Formula, levels: Mapping[str, tuple[Level, ...]], sizes: Mapping[str, int]
) -> int:
    """Return the largest column count of any term under full-rank coding."""
    widths = ([sizes.get(f.label, 1) + (f.label in levels) for f in t] for t in formula.terms)
    return max(map(math.prod, widths), default=0)


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise FormulaError(
            f"The formula makes more than the limit of {MAX_COLUMNS:,} columns. "
            "Merge levels or drop interactions."
        )


def _build_sample_row(
    factor: Factor, levels: Mapping[str, tuple[Level, ...]], widths: Mapping[str, int]
) -> object:
    if factor.label not in levels:
        return np.zeros((1, widths.get(factor.label, 1)))
    factor_levels = levels[factor.label]
    names = [str(level) for level in factor_levels]
    contrast = getattr(patsy, factor.options.get("contrast", "Treatment"))
    if contrast is patsy.Poly and len(factor_levels) > MAX_POLY_LEVELS:
        raise FormulaError(f"{factor.label} takes at most {MAX_POLY_LEVELS} levels. Use a spline.")
    if contrast is patsy.Treatment:
        contrast = patsy.Treatment(str(factor.get_reference_level(factor_levels)))
    return patsy.builtins.C(names[:1], contrast, names)


def get_contrast_names(factor: Factor, levels: tuple[Level, ...], *, full: bool) -> list[str]:
    """Return the column names of a category under a contrast other than Treatment."""
    contrast = getattr(patsy, factor.options["contrast"])()
    code = contrast.code_with_intercept if full else contrast.code_without_intercept
    return [factor.label + suffix for suffix in code(list(map(str, levels))).column_suffixes]


def _convert_subterm(subterm: Any) -> Block:
    contrasts = {stub: coding.matrix for stub, coding in subterm.contrast_matrices.items()}
    return tuple((stub.factor, contrasts.get(stub)) for stub in subterm.factors)
