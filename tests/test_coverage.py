"""The short version of the simulation study in benchmarks/studies."""

import numpy as np
import pytest

import clinpred as cp
from benchmarks import coverage


@pytest.mark.parametrize(
    "trial", coverage.find_trials(), ids=lambda t: f"{t.__module__.split('.')[-1]}.{t.__name__}"
)
def test_intervals_cover_and_tests_hold_their_level(trial):
    """Few data sets, so each rate may stray by its simulation error. The mean may stray less."""
    results = coverage.run_trials([trial], replicates=80, events=[100]).query("counted > 0")
    alarm = results.label.str.startswith("alarm")
    wrong = np.where(alarm, results.rate, 1 - results.rate)
    allowed = 0.07 + 3.3 * np.sqrt(0.07 * 0.93 / results.counted)
    assert results.label[wrong > allowed].tolist() == []
    assert wrong.mean() < 0.07 + 1.5 * np.sqrt(0.07 * 0.93 / results.counted.max())


def test_the_shortfall_of_rmse_is_stated(simulate_cohort):
    check = cp.validate(simulate_cohort(200), outcome="count", risk="truth", family="poisson")
    assert any("rmse" in note and "too narrow" in note for note in check.notes)
