"""Backward elimination of whole terms by AIC, for a batch of resamples."""

from collections.abc import Iterator, Sequence

import numpy as np

from clinpred.errors import ClinpredError, FormulaError, format_values
from clinpred.fitting.solver.design_covariance import DesignCovariance
from clinpred.fitting.solver.overdispersion import compute_deviance_inflation, compute_dispersion
from clinpred.fitting.solver.problem import Problem
from clinpred.formula.design import Design
from clinpred.formula.expression import CENTRING_OPERATIONS, Node
from clinpred.formula.factor import Factor
from clinpred.formula.parser import parse_formula
from clinpred.formula.terms import Term
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray, dot
from clinpred.numerics.optimisation.newton import (
    add_diagonal_jitter,
    maximise_objective,
    solve_vector,
)
from clinpred.numerics.optimisation.result import FitResult

SCREENING_FRACTION = 0.6
"""A term is tested only if this fraction of its Wald statistic could give the lowest AIC."""
TIE_MARGIN = 1e-6


def find_forced_terms(design: Design, force: Sequence[str]) -> BoolArray:
    """Return the mask of terms that are never dropped. A column's name forces its main effects."""
    is_forced = np.array([not term.factors for term in design.terms])
    for name in force:
        try:
            parsed_terms = {frozenset(term) for term in parse_formula(f"~ {name}").terms}
        except FormulaError:
            parsed_terms = set()
        is_named = [
            frozenset(t.factors) in parsed_terms or (len(t.factors) == 1 and t.columns == {name})
            for t in design.terms
        ]
        if not any(is_named):
            labels = [term.label for term in design.terms if term.factors]
            raise ClinpredError(
                t"{Option('force', name)} is not a term. Use any of {format_values(labels, 30)}."
            )
        is_forced |= is_named
    return is_forced


def _split_power(factor: Factor) -> tuple[Node, float]:
    """Return a factor as a base and its power, so that ``I(x**2)`` is known to need ``x``."""
    node, power = factor.node, 1.0
    if node.op == "**" and node.args[1].op == "constant" and isinstance(node.args[1].value, int):
        node, power = node.args[0], float(node.args[1].value)
    return node.args[0] if node.op in CENTRING_OPERATIONS else node, power


def _contains_term(outer_term: Term, inner_term: Term) -> bool:
    """Return whether ``inner_term`` is a lower-order component of ``outer_term``."""
    outer_powers = [_split_power(factor) for factor in outer_term.factors]
    inner_powers = [_split_power(factor) for factor in inner_term.factors]
    is_contained = all(any(a == b and 0 < p <= q for b, q in outer_powers) for a, p in inner_powers)
    return is_contained and sum(p for _, p in inner_powers) < sum(q for _, q in outer_powers)


def _compute_design_effects(problem: Problem) -> FloatArray | float:
    """Return each term's mean design effect in the full model; 1 without clusters or strata.

    They give the design-based AIC of Lumley and Scott (2015). Resamples share them.
    """
    if not problem.model_frame.weighting.has_units:
        return 1.0
    if problem.block_problems:
        return np.mean([*map(_compute_design_effects, problem.block_problems)], 0)
    coef = maximise_objective(problem.likelihood, problem.null_coef, steps=15).coef[0]
    root = problem.compute_information_root(coef)
    factor = DesignCovariance(problem, coef, root).compute_factor()
    if problem.family.has_scale:
        factor /= np.sqrt(max(compute_dispersion(problem, coef, problem.size), 1e-300))
    design_root = problem.whitening.to_design @ root
    bases = (np.linalg.qr(design_root[columns].T)[0] for columns in problem.term_slices)
    return np.array([((basis.T @ factor) ** 2).sum() / max(basis.shape[1], 1) for basis in bases])


class BackwardElimination:
    """The state of backward elimination in each resample.

    ``is_retained`` and ``df`` have shape (batch, terms), and ``estimable`` (batch, columns).
    ``hierarchy[i, j]`` is True if term i contains term j. ``effective_df``, which the AIC
    penalises, is ``df`` times the term's design effect.
    """

    def __init__(
        self,
        problem: Problem,
        weights: FloatArray,
        start: FloatArray,
        estimable: BoolArray,
        is_forced: BoolArray,
    ) -> None:
        design, model_frame = problem.model_frame.design, problem.model_frame
        self.problem, self.estimable, self.is_forced = problem, estimable, is_forced
        self.slices = problem.term_slices
        self.sizes = [item.stop - item.start for item in self.slices]
        self.hierarchy = np.array(
            [[_contains_term(a, b) for b in design.terms] for a in design.terms]
        )
        self.df = np.add.reduceat(estimable.astype(int), [s.start for s in self.slices], axis=1)
        self.is_retained = np.ones(self.df.shape, bool)
        self.likelihood = problem.build_likelihood(weights)
        self.total = weights.sum(1)
        # With sampling weights, the likelihood is scaled to Kish's effective sample size.
        self.likelihood_weight = np.ones(len(weights))
        self.effective_df = self.df * _compute_design_effects(problem)
        if model_frame.weighting.is_sampling and not model_frame.weighting.has_units:
            self.likelihood_weight = self.total / (weights @ model_frame.weights)
        self.is_least_squares, self.weights = problem.family.is_least_squares, weights
        self.has_scale = problem.family.has_scale
        self.projections = self.likelihood.free_projection = problem.build_projections(estimable)
        rows = np.arange(len(weights))
        fit = self._fit(np.matvec(self.projections, start), rows)
        self.coef, self.information = fit.coef, fit.information
        self.likelihood_weight /= compute_deviance_inflation(problem, fit.coef, weights)
        self.deviance, self.scale = self._compute_deviance(fit, rows)

    def get_columns(
        self, is_retained: BoolArray, rows: IntArray | slice = slice(None)
    ) -> BoolArray:
        """Return the mask (rows, columns) of the estimable columns of the retained terms."""
        return np.repeat(is_retained, self.sizes, axis=1) & self.estimable[rows]

    def iterate_steps(self, cost: float = 2.0, limit: float = 0.0) -> Iterator[None]:
        """Drop one term at a time while that changes the AIC by less than ``limit``."""
        active: IntArray = np.arange(len(self.is_retained))
        while len(active):
            active = self._drop_best_term(active, cost, limit)
            if len(active):
                yield

    def _fit(
        self, start: FloatArray, rows: IntArray, initial_information: FloatArray | None = None
    ) -> FitResult:
        tolerance = (
            1e-16 if self.is_least_squares else 1e-3 if self.problem.family.is_standard else 1e-7
        )
        approximate = (
            self.likelihood.n > 1000
            and self.problem.family.is_standard
            and not self.is_least_squares
        )
        fit = maximise_objective(
            self.likelihood,
            start,
            rows=rows,
            tolerance=tolerance,
            steps=30,
            approximate=approximate,
            initial_information=initial_information if approximate else None,
        )
        return self.problem.repair_fit(fit, self.likelihood, rows)

    def _compute_deviance(self, fit: FitResult, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return minus twice the log-likelihood, and the size of its unit on the solver's scale."""
        if not self.has_scale:
            return -2 * fit.value * self.likelihood_weight[rows], 1 / self.likelihood_weight[rows]
        deviance = self.problem.compute_deviance(fit.coef, self.weights[rows])
        variance = np.maximum(deviance / self.total[rows], 1e-30 * self.likelihood.unit)
        weight = self.likelihood_weight[rows]
        return self.total[rows] * weight * np.log(variance), variance / weight

    def _compute_wald(self, active: IntArray) -> FloatArray:
        """Return the Wald statistics (active, terms); infinite where a term cannot be dropped."""
        self.projections[active] = self.problem.build_projections(
            self.get_columns(self.is_retained[active], active)
        )
        to_design = self.problem.whitening.to_design
        to_design = to_design / np.maximum(np.linalg.norm(to_design, axis=1, keepdims=True), 1e-300)
        information = add_diagonal_jitter(
            self.likelihood.restrict_information(self.information[active], active)
        )
        projected = to_design @ self.projections[active]
        covariance = projected @ np.linalg.inv(information) @ projected.swapaxes(1, 2)
        covariance += (
            np.eye(len(to_design)) * ~self.get_columns(self.is_retained[active], active)[:, None, :]
        )
        coef = self.coef[active] @ to_design.T
        wald = [dot(coef[:, s], solve_vector(covariance[:, s, s], coef[:, s])) for s in self.slices]
        statistic = np.maximum(np.transpose(wald), 0) / self.scale[active, None]
        if self.has_scale:
            size = (self.total * self.likelihood_weight)[active, None]
            statistic = size * np.log1p(statistic / size)
        is_droppable = (
            self.is_retained[active]
            & ~self.is_forced
            & ~(self.is_retained[active] @ self.hierarchy)
        )
        return np.where(is_droppable, statistic, np.inf)

    def _drop_best_term(self, active: IntArray, cost: float, limit: float) -> IntArray:
        """Drop the term with the lowest AIC change below ``limit``; return the rows that did."""
        wald = self._compute_wald(active)
        if self.problem.has_gross_outliers:
            # The Wald statistic does not bound the likelihood ratio, so test every term.
            wald[wald != np.inf] = 0
        bound = SCREENING_FRACTION * wald - cost * self.effective_df[active]
        best_change, best_term = np.full(len(active), limit), np.full(len(active), -1)
        state = [a[active] for a in (self.coef, self.information, self.deviance, self.scale)]
        while len(candidates := np.flatnonzero(bound.min(1) < best_change)):
            rows, term = active[candidates], bound[candidates].argmin(1)
            bound[candidates, term] = np.inf
            fit = self._fit_without(rows, term)
            deviance, scale = self._compute_deviance(fit, rows)
            change = deviance - self.deviance[rows] - cost * self.effective_df[rows, term] - 1e-7
            # Of terms whose AICs differ only by rounding, the first in the formula is dropped.
            is_earlier = term < best_term[candidates]
            margin = np.where(is_earlier, TIE_MARGIN, -TIE_MARGIN) * (best_term[candidates] >= 0)
            is_better = change < best_change[candidates] + margin
            best_change[candidates[is_better]] = change[is_better]
            best_term[candidates[is_better]] = term[is_better]
            for state_values, new_values in zip(
                state, (fit.coef, fit.information, deviance, scale), strict=True
            ):
                state_values[candidates[is_better]] = new_values[is_better]
        self.coef[active], self.information[active], self.deviance[active], self.scale[active] = (
            state
        )
        self.is_retained[active[best_term >= 0], best_term[best_term >= 0]] = False
        return active[best_term >= 0]

    def _fit_without(self, rows: IntArray, term: IntArray) -> FitResult:
        """Return the fit without one more term, started from the quadratic approximation."""
        is_retained = self.is_retained[rows]
        is_retained[np.arange(len(rows)), term] = False
        self.projections[rows] = self.problem.build_projections(self.get_columns(is_retained, rows))
        information, coef = self.information[rows], self.coef[rows]
        start = self.likelihood.compute_direction(
            coef, np.matvec(information, coef), information, rows
        )
        # Near separation the approximation is poor, and a cold start is safer.
        is_extreme = np.abs(coef[:, self.problem.intercept_count :]).max(1, initial=0) > 3
        if is_extreme.any() and self.problem.allows_firth:
            start[is_extreme] = 0
            return self._fit(start, rows)
        return self._fit(start, rows, information)
