"""The length of the Markov chain, and the iterations that become imputations."""

import math

import numpy as np

from clinpred.errors import format_values, warn
from clinpred.fitting.imputation.compatible_sampler import CompatibleSampler
from clinpred.fitting.imputation.completed_data import ChainTrace, get_raw_values
from clinpred.numerics.arrays import Array, FloatArray, divide_or_nan

TARGET_AUTOCORRELATION = 0.15
"""The correlation between successive imputations at which their spacing aims."""
MAX_INTERVAL = 12
"""The largest spacing at the start. It is tripled, at most twice, if the chain mixes slowly."""
MIN_BURN_IN = 8


def run_chain(sampler: CompatibleSampler, count: int) -> tuple[dict[str, Array], ChainTrace]:
    """Return ``count`` imputations (copies, missing rows) of each column, and the trace."""
    initial_interval, statistics = _choose_interval(sampler), list[dict[str, FloatArray]]()
    columns = [column for column in sampler.columns.values() if len(column.missing_rows)]

    def advance_chain(iteration_count: int) -> dict[str, Array]:
        for _ in range(iteration_count):
            sampler.run_iteration()
            state = {c.name: get_raw_values(c.get_values(c.missing_rows)) for c in columns}
            statistics.append(
                {
                    name: np.concatenate([(v.mean(), v.std()), sampler.get_coefficients(name)])
                    for name, v in state.items()
                }
            )
        return state

    advance_chain(max(3 * initial_interval, MIN_BURN_IN))
    for interval in (initial_interval, 3 * initial_interval, 9 * initial_interval):
        burn_in = len(statistics)
        copies = [advance_chain(interval) for _ in range(count)]
        series = {name: np.array([row[name] for row in statistics]) for name in copies[0]}
        correlations = {
            name: _compute_autocorrelation(np.delete(values[burn_in:], 1, axis=1), interval)
            for name, values in series.items()
        }
        # The second term bounds the largest of that many estimates where the chain mixes well.
        series_count = sum(values.shape[1] for values in series.values())
        limit = 0.25 + (2 * math.log(series_count) / min(count * interval, 2 * count)) ** 0.5
        if not (slow := [name for name, value in correlations.items() if value > limit]):
            break
    else:
        warn(
            f"The imputations of {format_values(slow)} are still correlated {interval} iterations "
            "apart, so intervals may be too narrow. Leave out a predictor that is mostly missing "
            "or nearly a copy of another."
        )
    moments = {name: values[:, :2] for name, values in series.items()}
    imputed = {name: np.array([copy[name] for copy in copies]) for name in copies[0]}
    return imputed, ChainTrace(moments, correlations, burn_in, interval)


def _choose_interval(sampler: CompatibleSampler) -> int:
    """Return the spacing for a chain that converges at the rate of its missing fraction."""
    fractions = [
        model.features.estimate_missing_fraction(rows) for model, rows, _ in sampler.updates
    ]
    rate = min(0.15 + 0.85 * max(fractions, default=0), 0.99)
    return min(math.ceil(math.log(TARGET_AUTOCORRELATION) / math.log(rate)), MAX_INTERVAL)


def _compute_autocorrelation(series: FloatArray, lag: int) -> float:
    """Return the largest correlation at ``lag`` among the columns of ``series``; 0 if constant."""
    centred = series - series[0]
    centred -= centred.mean(0)
    correlations = divide_or_nan((centred[lag:] * centred[:-lag]).sum(0), (centred**2).sum(0))
    return float(np.nan_to_num(correlations).max())
