"""The coefficients of each group, by the rule for sparse groups."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from clinpred.errors import FitError
from clinpred.fitting.by_group.equation import GroupFit
from clinpred.fitting.by_group.partial_pooling import (
    Expansion,
    Prior,
    estimate_prior,
    expand_at_mode,
    fit_intercept,
)
from clinpred.fitting.model_frame import ModelFrame
from clinpred.fitting.rare_groups import compute_leverage
from clinpred.fitting.solver.estimation import estimate_coefficients
from clinpred.fitting.solver.overdispersion import compute_dispersion
from clinpred.fitting.solver.problem import Problem
from clinpred.fitting.solver.whitening import WhiteningTransform
from clinpred.formula.design import Design
from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.numerics.linear_algebra import (
    combine_covariance_roots,
    compute_inverse_root,
    find_independent_indices,
    invert_triangular,
)

MIN_EVENTS_PER_COEFFICIENT = 10
MIN_EVENT_COUNT = 10
"""Slopes that are fitted to fewer events, or non-events, would disclose those patients' rows."""
MIN_PATIENT_COUNT = 10
MAX_LEVERAGE = 0.24
"""Each patient at a level that has 1 to 4 patients has a leverage of at least 0.25."""


@dataclass(eq=False)
class PreparedGroup:
    """A group's sums of products, and either its final ``fit`` or its rows."""

    products: FloatArray
    fit: GroupFit | None = None
    model_frame: ModelFrame = None  # type: ignore[assignment]
    is_typical: BoolArray = None  # type: ignore[assignment]


def count_limiting_cases(model_frame: ModelFrame, weights: FloatArray) -> int:
    """Return the patients with an event, or the patients without one if they are fewer."""
    case_count = round(weights @ (model_frame.y > 0))
    return model_frame.outcome.count_limiting_cases(round(weights.sum()), case_count)


def prepare_group(model_frame: ModelFrame) -> PreparedGroup:
    """Return the group with its maximum-likelihood fit if it has enough data, else its rows."""
    weights, size = model_frame.weights, len(model_frame.design.names)
    products = model_frame.sum_products(weights)
    is_typical = _find_typical_rows(model_frame, products)
    has_events = count_limiting_cases(model_frame, weights) >= MIN_EVENTS_PER_COEFFICIENT * size
    if has_events and is_typical.all() and products.diagonal().all():
        with suppress(FitError):  # separated or collinear in this group
            problem = Problem.from_frame(model_frame)
            fit = estimate_coefficients(problem)
            roots = fit.covariance_root if fit.robust_root is None else fit.robust_root
            assert roots is not None
            root = problem.to_design_root(roots[0])
            coef = problem.to_design_coefficients(fit.coef[0])
            return PreparedGroup(products, GroupFit("separate", coef, root))
    return PreparedGroup(products, None, model_frame, is_typical)


def _find_typical_rows(model_frame: ModelFrame, products: FloatArray) -> BoolArray:
    """Return the mask of rows left when those of high leverage are removed, repeatedly.

    A patient who nearly alone determines a coefficient could be recovered from the covariance.
    """
    is_typical = np.ones(len(model_frame.y), bool)
    while True:
        leverage = compute_leverage(model_frame, products)
        if not (is_influential := is_typical & (leverage > MAX_LEVERAGE)).any():
            return is_typical
        is_typical &= ~is_influential
        products = model_frame.sum_products(model_frame.weights * is_typical)


def _build_whitening(products: FloatArray, design: Design) -> WhiteningTransform:
    """Return columns that are uncorrelated, with variance 1, over the patients of all groups."""
    scale = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1))
    is_independent = find_independent_indices(products / np.outer(scale, scale))
    if not is_independent.all():
        raise FitError(
            f"{design.names[is_independent.argmin()]!r} is constant, or collinear with earlier "
            "terms, over all groups. Leave it out, or centre the columns that it uses."
        )
    means = products / products[0, 0]
    to_solver = np.linalg.cholesky(means).T
    to_design = invert_triangular(to_solver)
    error_growth = float((means.diagonal() @ to_design**2).max())
    return WhiteningTransform(np.r_[0, means[0, 1:]], to_design, to_solver, error_growth)


def complete_groups(
    groups: list[PreparedGroup], design: Design
) -> tuple[FloatArray, list[GroupFit], int]:
    """Return the average group's coefficients, every group's fit, and the rows excluded."""
    whitening = _build_whitening(np.sum([group.products for group in groups], 0), design)
    problems = [Problem(group.model_frame, whitening) for group in groups if group.fit is None]
    fixed = [_expand_fit(group.fit, whitening) for group in groups if group.fit is not None]
    prior, expansions = _estimate_jointly(problems, fixed, len(design.names))
    dispersion = _estimate_dispersion(problems, expansions)
    if dispersion > 1:
        for problem in problems:
            problem.likelihood = problem.build_likelihood(problem.frame_weights / dispersion)
        prior, expansions = _estimate_jointly(problems, fixed, len(design.names))
    prior, excluded_count = prior.round_values(), 0
    sparse_groups = (group for group in groups if group.fit is None)
    for group, problem, expansion in zip(sparse_groups, problems, expansions, strict=True):
        weights = problem.model_frame.weights
        typical_weights = weights * group.is_typical
        if count_limiting_cases(problem.model_frame, typical_weights) >= MIN_EVENT_COUNT:
            if not group.is_typical.all():
                excluded_count += round(weights.sum() - typical_weights.sum())
                likelihood = problem.build_likelihood(typical_weights[None] / dispersion)
                expansion = expand_at_mode(likelihood, prior, expansion.coef)
            root = compute_inverse_root(expansion.information + np.diag(1 / prior.variance))
            fit = GroupFit("shrunk", expansion.find_mode(prior), root)
        elif weights.sum() >= MIN_PATIENT_COUNT:
            fit = GroupFit("intercept", *fit_intercept(problem.likelihood, prior))
        else:
            fit = GroupFit("average", prior.mean, np.diag(np.sqrt(prior.variance)))
        root = combine_covariance_roots(whitening.to_design @ fit.covariance_root)
        group.fit = GroupFit(fit.method, whitening.to_design @ fit.coef, root)
    fits = [group.fit for group in groups if group.fit is not None]
    return whitening.to_design @ prior.mean, fits, excluded_count


def _expand_fit(fit: GroupFit, whitening: WhiteningTransform) -> Expansion:
    inverse_root = np.linalg.inv(whitening.to_solver @ fit.covariance_root)
    coef = whitening.to_solver @ fit.coef
    return Expansion(coef, np.zeros(len(coef)), inverse_root.T @ inverse_root)


def _estimate_jointly(
    problems: list[Problem], fixed: list[Expansion], size: int
) -> tuple[Prior, list[Expansion]]:
    """Alternate between the prior and the sparse groups' modes, until no mode moves far."""
    prior = Prior.from_intercept(_guess_intercept(problems), size)
    if fixed:
        prior = estimate_prior(fixed, prior.variance)
    expansions = [expand_at_mode(problem.likelihood, prior, prior.mean) for problem in problems]
    for _ in range(30):
        prior = estimate_prior([*fixed, *expansions], prior.variance)
        modes = [expansion.find_mode(prior) for expansion in expansions]
        moved = [
            k for k, mode in enumerate(modes) if np.linalg.norm(mode - expansions[k].coef) > 0.03
        ]
        for k in moved:
            expansions[k] = expand_at_mode(problems[k].likelihood, prior, modes[k])
        if not moved:
            break
    return prior, expansions


def _guess_intercept(problems: list[Problem]) -> float:
    """Return the median intercept of the null models of the groups that have one."""
    intercepts = [p.null_coef[0, 0] for p in problems if p.has_events(p.frame_weights)[0]]
    return float(np.median(intercepts)) if intercepts else 0.0


def _estimate_dispersion(problems: list[Problem], expansions: list[Expansion]) -> float:
    """Return Pearson's dispersion of counts over the sparse groups, and at least 1."""
    if not problems or problems[0].model_frame.outcome.is_risk:
        return 1.0
    values = [compute_dispersion(p, e.coef, 0) for p, e in zip(problems, expansions, strict=True)]
    sizes = [problem.model_frame.weights.sum() for problem in problems]
    return max(round(float(np.average(values, weights=sizes)), 1), 1.0)
