"""A CUSUM adds tied cases as one batch."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

from clinpred.api.providers import cusum
from clinpred.numerics.counts.cusum_batches import compute_batch_steps


def build_chart(data, **options):
    return cusum(data, outcome="y", risk="risk", order="day", **options)


def simulate_cases(row_count, batch_size, family="binomial"):
    rng = np.random.default_rng(2)
    risk = rng.beta(2, 12, row_count)
    y = rng.poisson(risk) if family == "poisson" else rng.random(row_count) < risk
    days = rng.integers(row_count // batch_size, size=row_count)
    return pd.DataFrame({"y": y, "risk": risk, "day": days})


def test_two_batches_on_paper():
    data = {"y": [1, 0, 1, 1], "risk": [0.25] * 4, "day": [1, 1, 2, 2]}
    table, first = build_chart(data, threshold=1).to_frame(), np.log(1.6 * 0.8)
    assert_allclose(table["estimate"], [first] * 2 + [first + 2 * np.log(1.6)] * 2)
    assert_allclose(table["vlad"], [-0.5, -0.5, -2, -2])
    assert table["signal"].tolist() == [False, False, False, True]


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_row_order_within_ties_changes_nothing(family):
    data = simulate_cases(3000, 100, family).assign(unit=lambda d: d.index % 2)
    options = {"by": "unit", "family": family, "odds_ratio": (2, 0.5), "run_length": 500}
    expected = build_chart(data, **options).to_frame()
    for ascending in (True, False):
        chart = build_chart(data.sort_values("y", ascending=ascending), **options)
        assert_frame_equal(chart.to_frame(), expected, check_exact=True)


def test_batch_distribution_matches_the_binomial():
    steps, probabilities = np.log([1 / 1.1, 2 / 1.1]), np.array([0.9, 0.1])
    values, masses = compute_batch_steps(steps, probabilities, np.array([40]))
    limits = 40 * steps[0] + (np.arange(12) + 0.5) * np.log(2)
    expected = stats.binom.cdf(np.arange(12), 40, 0.1)
    assert_allclose((values < limits[:, None]) @ masses, expected, atol=1e-6)
    assert_allclose(masses @ np.exp(values), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("batch_size", "family", "odds_ratio"),
    [(2, "binomial", 2), (30, "binomial", 0.5), (30, "poisson", 2)],
)
def test_threshold_keeps_its_run_length(batch_size, family, odds_ratio):
    data = simulate_cases(400_000, batch_size, family)
    chart = build_chart(data, family=family, odds_ratio=odds_ratio, run_length=300)
    assert_allclose(len(data) / len(chart.signals), 300, rtol=0.07)


def test_rounding_error_decides_no_tie_or_signal():
    data = {"y": [1, 0], "risk": [0.25] * 2, "day": [0.3, 0.1 + 0.2]}
    assert build_chart(data, threshold=0.4).signals.empty
    exact = build_chart(data | {"day": [1, 2]}, threshold=np.nextafter(np.log(1.6), 1) + 1e-15)
    assert exact.signals["case"].tolist() == [1]
