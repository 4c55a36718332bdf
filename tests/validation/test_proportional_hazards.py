import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import chdtrc

import clinpred as cp
from clinpred.validation.diagnostics.proportional_hazards import pool_p_values

FORMULA = "Surv(rfstime, status) ~ age + size + nodes + pgr + hormon"


@pytest.fixture(scope="module")
def gbsg():
    return cp.datasets.load("gbsg")


@pytest.fixture(scope="module")
def small_cohort(gbsg):
    return gbsg[(gbsg.nodes > 9) & ~gbsg.rfstime.duplicated()]


def run_hazards_test(data, **options):
    return cp.ClinicalModel(FORMULA, data, **options).fit().proportional_hazards()


def test_few_events_keep_the_statistics_of_r_and_correct_the_p_values(small_cohort, reference):
    r, actual = reference("pooling")["hazards"], run_hazards_test(small_cohort)
    assert_allclose(actual.table.statistic, r["chi2"], rtol=1e-5)
    expected = chdtrc([1, 1, 1, 1, 1, 5], np.array(r["chi2"]) / r["dispersion"])
    assert_allclose(actual.table.p_value, expected, rtol=1e-5)
    assert f"divided by {r['dispersion']:.2f}" in " ".join(actual.notes)


def test_many_events_get_plain_p_values(gbsg):
    table = run_hazards_test(gbsg).table
    assert_allclose(table.p_value, chdtrc(table.df.to_numpy(float), table.statistic.to_numpy()))


def test_frequency_weights_equal_repeated_rows(small_cohort):
    data = small_cohort.assign(w=1 + (small_cohort.index % 4 == 0))
    weighted = run_hazards_test(data, weights="w", weight_type="frequency")
    assert_allclose(
        weighted.table.p_value, run_hazards_test(data.loc[data.index.repeat(data.w)]).table.p_value
    )


def test_pooled_p_values_equal_mitml(reference):
    r = reference("pooling")["d2"]
    assert_allclose(pool_p_values(np.c_[r["chi2"]], np.array([r["df"]])), r["p"])


def test_one_imputed_value_hardly_moves_the_tests(gbsg):
    incomplete = gbsg.assign(size=gbsg["size"].mask(gbsg.index == 3))
    actual = cp.ClinicalModel(FORMULA, incomplete).fit(impute=5).proportional_hazards()
    assert_allclose(actual.table.p_value, run_hazards_test(gbsg).table.p_value, atol=0.03)
    assert "pooled over 5 imputations" in " ".join(actual.notes)
