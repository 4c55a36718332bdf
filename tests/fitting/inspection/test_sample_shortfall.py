"""The note on a sample that is smaller than Riley's criteria require."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import clinpred as cp
from clinpred.families.target import Target
from clinpred.fitting.equation import PopulationSummary
from clinpred.fitting.inspection.sample_shortfall import describe_population_shortfall
from clinpred.sample_size import development


def describe_shortfall(target, n, parameter_count, r2, rate=0.3, sd=1):
    population = PopulationSummary(rate, n, sd=sd, r2=r2, parameter_count=parameter_count)
    return describe_population_shortfall(population, target)


def test_r2_is_adjusted_for_optimism():
    adjusted = 0.2 * (1 - 20 / (-300 * math.log(0.8)))
    expected = development(r2_cox_snell=adjusted, parameters=20, prevalence=0.2).n
    assert f"about {expected:,} patients" in describe_shortfall(Target.BINARY, 300, 20, 0.2, 0.2)
    expected = development(r2=1 - 0.7 * 99 / 89, parameters=10).n
    assert f"about {expected:,} patients" in describe_shortfall(Target.CONTINUOUS, 100, 10, 0.3)


@pytest.mark.parametrize("target", Target)
def test_only_a_small_sample_gets_a_note(target):
    assert describe_shortfall(target, 5000, 10, 0.2) is None
    assert "there are 120" in describe_shortfall(target, 120, 10, 0.2)
    assert "no better than noise" in describe_shortfall(target, 120, 10, 0.01)


@given(
    st.sampled_from(Target),
    st.integers(0, 10**7),
    st.integers(0, 500),
    *[st.floats() | st.floats(0, 1)] * 3,
)
def test_no_value_raises(target, n, parameter_count, r2, rate, sd):
    note = describe_shortfall(target, n, parameter_count, r2, rate, sd)
    assert note is None or note.startswith("The sample is")


def test_residual_sd_criterion_applies_only_to_the_linear_model(simulate_cohort):
    data = simulate_cohort(100, effect=3).assign(value=lambda d: d.value + 30)
    linear, gamma = (
        " ".join(cp.ClinicalModel("value ~ x0", data, family=family).fit().summary().notes)
        for family in ("gaussian", "gamma")
    )
    assert "residual SD" in linear
    assert "The sample is" not in gamma
