import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression

from clinpred import ClinicalModel, ClinpredError, ClinpredWarning
from clinpred.numerics.inference.conformal import compute_venn_abers

LIMITS = ["lower", "upper"]


def declare_model(family=None, **options):
    """Return the published model whose linear predictor is x."""
    return ClinicalModel.from_coefficients(
        "y ~ x", {"Intercept": 0, "x": 1}, family=family, **options
    )


def test_split_conformal_on_paper():
    # The absolute errors are 1 to 9, and 80% coverage takes the 0.8 * (9 + 1) = 8th.
    calibration = {"x": np.zeros(9), "y": [1, -2, 3, -4, 5, -6, 7, -8, 9]}
    model = declare_model("gaussian")
    table = model.predict_conformal({"x": [10, None]}, calibration_data=calibration, level=0.8)
    assert_allclose(table[["estimate", *LIMITS]], [[10, 2, 18], [np.nan] * 3])
    assert table.attrs["method"] == "split conformal"
    with pytest.raises(ClinpredError, match=r"level=0.95 needs at least 19 patients.*has 9"):
        model.predict_conformal({"x": 10}, calibration_data=calibration)


def test_count_limits_are_integers_that_scale_with_the_poisson_sd():
    # At a mean of 4 the SD is 2, so the third of four scores is 1.5. At 25 that is 7.5 either way.
    calibration = {"x": np.log([4.0] * 4), "y": [4, 5, 1, 12]}
    table = declare_model("poisson").predict_conformal(
        {"x": np.log([25, 1])}, calibration_data=calibration, level=0.6
    )
    assert table[LIMITS].to_numpy().tolist() == [[18, 32], [0, 2]]


def test_clusters_have_equal_weight():
    # The ten rows of cluster 0 weigh 1 together, so 60% of 4 + 1 is reached in the third cluster.
    calibration = {"x": np.zeros(13), "y": [1] * 10 + [2, 3, 4], "id": [0] * 10 + [1, 2, 3]}
    table = declare_model("gaussian").predict_conformal(
        {"x": 0}, calibration_data=calibration, level=0.6, cluster="id"
    )
    assert table.upper.tolist() == [3]


def test_venn_abers_on_paper():
    # Between 2 and 3, the outcomes 0, 1, (0), 0, 1 pool to 1/3, and 0, 1, (1), 0, 1 to 2/3.
    calibration = {"x": [1, 2, 3, 4], "y": [0, 1, 0, 1]}
    table = declare_model().predict_conformal(
        {"x": [2.5, 0, 5]}, calibration_data=calibration, level=0.6
    )
    assert_allclose(table[LIMITS], [[1 / 3, 2 / 3], [0, 1 / 2], [1 / 2, 1]])
    assert_allclose(table.estimate, [1 / 2, 1 / 3, 2 / 3])
    # Each set takes the 0.6 * (2 + 1), so second, of two scores: events from 2, non-events to 3.
    assert table.event_in_set.tolist() == [True, False, True]
    assert table.non_event_in_set.tolist() == [True, True, False]


def test_agreement_with_the_venn_abers_and_crepes_packages(reference):
    expected = {name: np.array(values) for name, values in reference("conformal").items()}
    risk, new_risk = expected["risk"], expected["new_risk"]
    table = declare_model().predict_conformal(
        {"x": logit(new_risk)}, calibration_data={"x": logit(risk), "y": expected["event"]}
    )
    assert_allclose(table[["estimate", *LIMITS]], expected["venn_abers"], atol=1e-12)
    table = declare_model("gamma", link="log").predict_conformal(
        {"x": np.log(10 * new_risk)},
        calibration_data={"x": np.log(10 * risk), "y": expected["value"]},
        level=0.9,
    )
    assert_allclose(table[LIMITS], expected["split_conformal"])


@pytest.mark.parametrize("exponent", [-1, 0.01, 1, 30])
def test_venn_abers_equals_an_isotonic_fit_for_each_patient(exponent):
    rng = np.random.default_rng(2)
    scores, weights = rng.random(60).round(2), rng.integers(1, 4, 60) * 1.0
    y = (rng.random(60) < (1 - scores if exponent < 0 else scores**exponent)) * 1.0
    new_scores = np.r_[-1, 2, scores[:4], rng.random(6)]
    for outcome, actual in enumerate(compute_venn_abers(scores, y, weights, new_scores)):
        expected = [
            IsotonicRegression()
            .fit(np.r_[scores, score], np.r_[y, outcome], np.r_[weights, 1])
            .predict([score])[0]
            for score in new_scores
        ]
        assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("family", ["binomial", "gaussian"])
def test_frequency_weights_equal_repeated_rows(simulate_cohort, family):
    data = simulate_cohort(60).assign(x=lambda frame: frame.x0, count=np.arange(60) % 3 + 1)
    model, repeated = declare_model(family), data.loc[data.index.repeat(data["count"])]
    pd.testing.assert_frame_equal(
        model.predict_conformal(
            data, calibration_data=data, weights="count", weight_type="frequency"
        ),
        model.predict_conformal(data, calibration_data=repeated),
    )


def test_a_time_to_event_needs_complete_follow_up(simulate_cohort):
    data = simulate_cohort(400)
    model, held_out = ClinicalModel("Surv(time, status) ~ x0", data[:200]).fit(), data[200:]
    with pytest.raises(ClinpredError, match=r"censored before horizon=1\b"):
        model.predict_conformal(data, calibration_data=held_out, horizon=1)
    held_out = held_out.query("status == 1 or time > 1")
    actual = model.predict_conformal(data, calibration_data=held_out, horizon=1)
    expected = declare_model().predict_conformal(
        {"x": data.x0}, calibration_data={"x": held_out.x0, "y": held_out.time <= 1}
    )
    assert_allclose(actual[LIMITS], expected[LIMITS])


def test_data_that_void_the_guarantee_are_rejected(simulate_cohort, tmp_path):
    data = simulate_cohort(200).assign(weight=2.0, centre=np.arange(200) % 9)
    model = ClinicalModel("y ~ x0", data[:100]).fit()
    loaded = ClinicalModel.load(model.save(tmp_path / "model.json"))
    for fit, rows in [(model, data[:100]), (model, data[:30]), (model, data), (loaded, data[:100])]:
        with pytest.raises(ClinpredError, match="rows on which the model was fitted"):
            fit.predict_conformal(data, calibration_data=rows)
    for options, message in [
        ({"weights": "weight", "weight_type": "sampling"}, "not exchangeable"),
        ({"survey_strata": "centre"}, "survey strata 'centre'.*not exchangeable"),
        ({"cluster": "centre"}, "needs independent rows"),
        ({"level": 95}, "level"),
        ({"horizon": 1}, "horizon"),
    ]:
        with pytest.raises(ClinpredError, match=message):
            model.predict_conformal(data, calibration_data=data[100:], **options)


def test_incomplete_calibration_rows_are_counted():
    calibration = {"x": [1, 2, 3, None], "y": [0, 1, 0, 1]}
    with pytest.warns(ClinpredWarning, match="3 of 4 rows were used.*x: 1"):
        table = declare_model().predict_conformal({"x": [None, 1]}, calibration_data=calibration)
    assert table.iloc[0, :6].isna().all()
