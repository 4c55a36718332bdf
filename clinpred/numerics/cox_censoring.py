"""Censoring weights from a Cox model of the time to censoring (Gerds and Schumacher 2006)."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from clinpred.numerics.arrays import (
    Array,
    BoolArray,
    FloatArray,
    compute_tail_sums,
    dot,
    sum_by_group,
)
from clinpred.numerics.censoring import CENSORED, EVENT, Followup
from clinpred.numerics.likelihoods.cox import CoxLikelihood, RiskSets
from clinpred.numerics.optimisation.newton import add_diagonal_jitter, maximise_objective
from clinpred.numerics.optimisation.penalties import ElasticNet

MIN_CENSORED_PER_COEFFICIENT = 10
"""With fewer censored patients for each coefficient, the model has a ridge penalty."""
_PRIOR_PRECISION = 4.0
"""The ridge penalty: a normal prior with an SD of 0.5 on each log hazard ratio per SD."""
_MAX_EXPONENT = 30.0
_MAX_EXPANDED_TIES = 5_000_000


@dataclass(frozen=True, eq=False)
class CensoringFit:
    """Each row's log hazard ratio of censoring, and what its uncertainty depends on.

    ``covariates`` and the ``influence`` on their coefficients are (coefficient, row). Both have no
    coefficient where the hazard ratios are taken as known.
    """

    log_hazard_ratio: FloatArray
    covariates: FloatArray
    influence: FloatArray
    is_penalised: bool = False

    @classmethod
    def from_known(cls, log_hazard_ratio: FloatArray) -> Self:
        """Return hazard ratios that were estimated from other rows."""
        return cls(log_hazard_ratio, *np.empty((2, 0, len(log_hazard_ratio))))

    def __getitem__(self, rows: Array | slice) -> CensoringFit:
        return CensoringFit(
            self.log_hazard_ratio[rows], self.covariates[:, rows], self.influence[:, rows]
        )


def fit_censoring_model(
    time: FloatArray,
    is_censored: BoolArray,
    covariates: FloatArray,
    weights: FloatArray,
    censored_count: float,
) -> CensoringFit | None:
    """Return the Cox fit, with Efron's ties; None if no row is censored or no covariate varies."""
    if not censored_count or not len(x := _whiten_columns(covariates, weights)):
        return None
    rows = slice(None) if weights.all() else weights > 0
    weights, influence = weights[rows], np.zeros(x.shape)
    is_frequency = (weights == np.rint(weights)).all() and censored_count < _MAX_EXPANDED_TIES
    risk_sets = RiskSets(time[rows], is_censored[rows], None if is_frequency else weights)
    likelihood = CoxLikelihood(
        risk_sets, risk_sets.sort_rows(x[:, rows]), risk_sets.sort_rows(weights)[None]
    )
    start = np.zeros((1, len(x)))
    is_penalised = censored_count < MIN_CENSORED_PER_COEFFICIENT * len(x)
    if not is_penalised:
        fit = maximise_objective(likelihood, start, steps=30)
        is_penalised = not fit.has_finite_maximum[0]
    if is_penalised:
        fit = maximise_objective(ElasticNet(likelihood, start, start + _PRIOR_PRECISION), start)
    scores = likelihood.compute_score_residuals(fit.coef[0])
    scores -= dot(scores, weights)[:, None] / weights.sum()
    influence[:, rows] = np.linalg.inv(add_diagonal_jitter(fit.information[0])) @ scores
    return CensoringFit(fit.coef[0] @ x, x, influence, is_penalised)


def _whiten_columns(covariates: FloatArray, weights: FloatArray) -> FloatArray:
    """Return uncorrelated columns with a mean of 0 and an SD of 1, without redundant ones."""
    fractions = weights / weights.sum()
    mean = dot(covariates, fractions)
    x = covariates - mean[:, None]
    sd = np.sqrt(dot(x * x, fractions))
    is_variable = sd > 1e-10 * np.abs(mean)
    x = x[is_variable] / sd[is_variable, None]
    eigenvalues, eigenvectors = np.linalg.eigh(x * fractions @ x.T)
    is_retained = eigenvalues > 1e-9
    return (eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])).T @ x


class _Baseline(NamedTuple):
    """The censoring model under one array of row weights.

    At each censoring time, ``censored`` is the weight censored, and ``leaving`` and ``remaining``
    are the summed hazard ratios of those censored and of those still followed. By row,
    ``log_weights`` is the cumulative hazard, and ``inverse_survival`` is the censoring weight.
    """

    hazard_ratio: FloatArray
    censored: FloatArray
    leaving: FloatArray
    remaining: FloatArray
    increments: FloatArray
    log_weights: FloatArray
    inverse_survival: FloatArray


class CoxFollowup(Followup):
    """Follow-up whose hazard of censoring is a baseline times each patient's hazard ratio.

    The baseline is estimated afresh for each array of weights, so a subgroup has its own. It is
    the limit of Efron's estimator for finely divided weights, which is Kaplan and Meier's when all
    hazard ratios are 1. A weight is at most root n times the patient's Kaplan-Meier weight (after
    Ionides 2008), and the weights are scaled to sum to the patients, as Kaplan-Meier weights do.
    """

    def __init__(self, followup: Followup, fit: CensoringFit, weights: FloatArray) -> None:
        vars(self).update(vars(followup))
        self.fit = fit
        self._hazard_ratio = _exponentiate(fit.log_hazard_ratio)
        self._max_log_weight = self._compute_max_log_weight(followup, weights)
        is_censoring_time = np.zeros(len(self.times), bool)
        is_censoring_time[self.time_index[self.is_censored_early]] = True
        counts = np.append(0, is_censoring_time.cumsum())
        self._censoring_time_count = int(counts[-1])
        # The number of censoring times before each row's time, and of those at which it is at risk
        # but not censored. They differ only if an event tied with a censoring counts as at risk.
        self._exposure_index = counts[self.time_index]
        self._risk_index = self._count_times_at_risk(counts)

    def __getitem__(self, rows: Array | slice) -> Self:
        subset = super().__getitem__(rows)
        subset.fit = self.fit[rows]
        for name in ("_hazard_ratio", "_max_log_weight", "_exposure_index", "_risk_index"):
            setattr(subset, name, getattr(self, name)[rows])
        return subset

    @property
    def coefficient_influence(self) -> FloatArray:
        return self.fit.influence

    def compute_censoring_weights(self, weights: FloatArray) -> FloatArray:
        """Return the weights, after one Newton step of the coefficients under ``weights``."""
        hazard_ratio, fit = self._hazard_ratio, self.fit
        if len(fit.covariates):
            steps = weights @ fit.influence.T
            hazard_ratio = _exponentiate(fit.log_hazard_ratio + steps @ fit.covariates)
        baseline = self._estimate_baseline(weights, hazard_ratio)
        return baseline.inverse_survival * ~self.is_censored_early

    def compute_censoring_influence(
        self, weights: FloatArray, contributions: FloatArray
    ) -> FloatArray:
        baseline = self._estimate_baseline(weights, self._hazard_ratio)
        influence, gradient = self._differentiate(baseline, weights, contributions)
        return influence + gradient @ self.fit.influence

    def linearise_risk(self, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
        baseline = self._estimate_baseline(weights, self._hazard_ratio)
        weighted_events = (self.status == EVENT) * baseline.inverse_survival
        influence, gradient = self._differentiate(baseline, weights, weighted_events)
        return weighted_events + influence, gradient

    def _compute_max_log_weight(self, followup: Followup, weights: FloatArray) -> FloatArray:
        marginal_weights = np.maximum(followup.compute_censoring_weights(weights), 1)
        limit = np.log(marginal_weights * max(weights.sum(), 1) ** 0.5)
        return np.where(self.is_censored_early, _MAX_EXPONENT, limit)

    def _count_times_at_risk(self, counts: Array) -> Array:
        return self._exposure_index

    def _compute_increments(
        self, count: FloatArray, leaving: FloatArray, remaining: FloatArray
    ) -> FloatArray:
        return count / leaving * np.log1p(leaving / remaining)

    def _estimate_baseline(self, weights: FloatArray, hazard_ratio: FloatArray) -> _Baseline:
        size, hazards = self._censoring_time_count, weights * hazard_ratio
        rows = np.flatnonzero(self.is_censored_early)
        censored, leaving = (
            sum_by_group(self._risk_index[rows], values.take(rows, -1), size)
            for values in (weights, hazards)
        )
        remaining = compute_tail_sums(sum_by_group(self._risk_index, hazards, size + 1)[..., 1:])
        is_final = remaining == 0
        # These stand-ins make an increment 0 where nobody is censored, or nobody remains.
        censored, remaining = censored * ~is_final, remaining + is_final
        leaving = leaving + (leaving == 0)
        increments = self._compute_increments(censored, leaving, remaining)
        cumulative = np.zeros((*increments.shape[:-1], size + 1))
        increments.cumsum(-1, out=cumulative[..., 1:])
        log_weights = cumulative.take(self._exposure_index, -1)
        log_weights *= hazard_ratio
        inverse_survival = np.exp(np.minimum(log_weights, self._max_log_weight))
        # If follow-up ends in a censoring, those patients keep their weight, as event-free.
        inverse_survival[..., rows] *= is_final.take(self._risk_index[rows], -1)
        inverse_survival = self._normalise(weights, inverse_survival)
        return _Baseline(
            hazard_ratio, censored, leaving, remaining, increments, log_weights, inverse_survival
        )

    def _normalise(self, weights: FloatArray, inverse_survival: FloatArray) -> FloatArray:
        total = np.maximum(dot(weights, inverse_survival), 1e-300)
        inverse_survival *= (weights.sum(-1) / total)[..., None]
        return inverse_survival

    def _differentiate(
        self, baseline: _Baseline, weights: FloatArray, contributions: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the derivatives of a weighted sum of ``contributions`` through the weights.

        The first is by each row's weight at fixed coefficients, and the second by the coefficients.
        """
        mean = (dot(weights, contributions) / np.maximum(weights.sum(-1), 1e-300))[..., None]
        influence, gradient = self._differentiate_unscaled(
            baseline, weights, contributions - mean * baseline.inverse_survival
        )
        return influence + mean * (1 - baseline.inverse_survival), gradient

    def _differentiate_unscaled(
        self, baseline: _Baseline, weights: FloatArray, contributions: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        hazard_ratio, censored, leaving, remaining, increments, log_weights, _ = baseline
        size, rows = self._censoring_time_count, np.flatnonzero(self.is_censored_early)
        terms = weights * contributions * (log_weights < self._max_log_weight)
        exposed = sum_by_group(self._exposure_index, terms * hazard_ratio, size + 1)
        slopes = compute_tail_sums(exposed[..., 1:])  # the derivative by each increment
        rates = slopes * censored / (remaining + leaving)
        cumulative = np.zeros(exposed.shape)
        (rates / remaining).cumsum(-1, out=cumulative[..., 1:])
        influence, times = -cumulative.take(self._risk_index, -1), self._risk_index[rows]
        slopes = slopes * increments
        influence[..., rows] += ((rates - slopes) / leaving).take(times, -1)
        influence *= hazard_ratio
        gradient = (terms * log_weights + weights * influence) @ self.fit.covariates.T
        influence[..., rows] += (slopes / (censored + (censored == 0))).take(times, -1)
        return influence, gradient


class UnmodifiedCoxFollowup(CoxFollowup):
    """The weights of R's ``riskRegression::Score``, which are neither limited nor scaled.

    The baseline is Efron's, and an event is at risk of a censoring at the same time.
    """

    def _compute_max_log_weight(self, followup: Followup, weights: FloatArray) -> FloatArray:
        return np.full(len(self.status), _MAX_EXPONENT)

    def _count_times_at_risk(self, counts: Array) -> Array:
        return counts[self.time_index + (self.status != CENSORED)]

    def _compute_increments(
        self, count: FloatArray, leaving: FloatArray, remaining: FloatArray
    ) -> FloatArray:
        rate = count / leaving
        return rate * (
            special.psi(rate * remaining + count + 1) - special.psi(rate * remaining + 1)
        )

    def _normalise(self, weights: FloatArray, inverse_survival: FloatArray) -> FloatArray:
        return inverse_survival

    _differentiate = CoxFollowup._differentiate_unscaled


def _exponentiate(log_hazard_ratio: FloatArray) -> FloatArray:
    return np.exp(np.clip(log_hazard_ratio, -_MAX_EXPONENT, _MAX_EXPONENT))
