import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from clinpred.api.utility import brier_by_cohort, compare, decision_curve
from clinpred.errors import ClinpredError, ClinpredWarning
from clinpred.model import ClinicalModel

NUMBERS = ["estimate", "lower", "upper", "p_value"]
TIMED = {"outcome": "Surv(time, cause)", "horizon": 60.5, "event": 1}
Z = stats.norm.ppf(0.975)


def fit_nested_models(data, small="y ~ stage", large="y ~ stage + histol + age", **options):
    formulas = {"small": small, "large": large}
    return {name: ClinicalModel(text, data, **options).fit() for name, text in formulas.items()}


def test_auc_differences_equal_proc(wilms_scores, reference):
    actual, expected = compare(["a", "b", "c"], wilms_scores, outcome="y"), reference("utility")
    rows = actual.to_frame().loc["auc", NUMBERS]
    assert_allclose(rows, [expected["delong"]["b"], expected["delong"]["c"]], rtol=1e-6)
    assert actual.joint_test.statistic == pytest.approx(expected["joint"])
    assert actual.joint_test.df == 2


def test_brier_and_competing_risks_equal_riskregression(wilms_scores, breast, reference):
    binary = compare(["a", "c"], wilms_scores, outcome="y").to_frame()
    timed = compare(["old", "new"], breast, censoring_model="kaplan_meier", **TIMED).to_frame()
    rows = {
        "brier": binary.loc["brier"],
        "competing_auc": timed.loc["auc"],
        "competing_brier": timed.loc["brier"],
    }
    for name, row in rows.items():
        difference, se = reference("utility")[name].values()
        assert row.estimate == pytest.approx(difference, abs=1e-8)
        assert (row.upper - row.estimate) / Z == pytest.approx(se, rel=2e-3)


def test_a_model_against_itself_differs_by_nothing(wilms_scores):
    actual = compare({"a": "a", "again": "a", "c": "c"}, wilms_scores, outcome="y")
    assert actual.to_frame().loc["auc"].iloc[0][NUMBERS].tolist() == [0, 0, 0, 1]
    assert actual.joint_test.df == 1


def test_nested_models_get_the_likelihood_ratio_test_and_no_other(wilms_scores, reference):
    models = fit_nested_models(wilms_scores)
    for actual in (
        compare(models),
        compare(models, wilms_scores),
        compare(dict(reversed(models.items()))),
    ):
        test = next(iter(actual.tests.values()))
        assert_allclose(test[1:4], reference("utility")["likelihood_ratio"], rtol=1e-6)
        assert actual.to_frame().p_value.notna().tolist() == [False, False, True]
        assert "DeLong" in repr(actual)
    assert (
        compare(models, wilms_scores.assign(age=wilms_scores.age + 1))
        .to_frame()
        .p_value.notna()
        .all()
    )


def test_nesting_is_judged_by_the_columns_not_their_names(wilms_scores):
    assert (
        compare(fit_nested_models(wilms_scores, "y ~ stage", "y ~ factor(stage)")).tests["large"].df
        == 2
    )
    assert not compare(fit_nested_models(wilms_scores, "y ~ stage", "y ~ age + histol")).tests


def test_the_likelihood_ratio_test_uses_only_shared_rows(wilms_scores):
    incomplete_data = wilms_scores.assign(age=wilms_scores.age.where(wilms_scores.seqno % 5 > 0))
    with pytest.warns(ClinpredWarning, match="age"):
        actual = compare(fit_nested_models(incomplete_data))
    complete = compare(fit_nested_models(incomplete_data.dropna()))
    assert actual.tests["large"].statistic == pytest.approx(complete.tests["large"].statistic)


def test_sampling_weights_give_a_wald_test(wilms_scores):
    models = fit_nested_models(
        wilms_scores, large="y ~ stage + age", weights="w", weight_type="sampling"
    )
    large = models["large"]
    expected = large.params["age"] ** 2 / large.cov_params().loc["age", "age"]
    assert compare(models).to_frame().estimate["wald"] == pytest.approx(expected)


def test_linear_models_get_the_f_test_and_no_decisions(wilms_scores):
    actual = compare(fit_nested_models(wilms_scores, "age ~ 1", "age ~ histol", family="gaussian"))
    assert list(actual.to_frame().index) == ["mse", "mae", "likelihood_ratio"]
    assert actual.tests["large"].p_value == pytest.approx(
        stats.pearsonr(wilms_scores.age, wilms_scores.histol)[1]
    )
    for call in (actual.decision_curve, actual.reclassification, actual.roc_plot):
        with pytest.raises(ClinpredError, match="needs risks"):
            call()


def test_nested_cox_models_equal_r(breast, reference):
    models = fit_nested_models(
        breast, "Surv(time, recur) ~ grade", "Surv(time, recur) ~ grade + age + meno"
    )
    test = compare(models, horizon=60).tests["large"]
    assert_allclose(test[1:4], reference("utility")["cox_likelihood_ratio"], rtol=1e-6)


def test_both_are_judged_on_the_same_eight_of_ten(wilms_scores):
    ten_rows = pd.concat(
        [wilms_scores[wilms_scores.y == y].head(5) for y in (0, 1)], ignore_index=True
    )
    incomplete_data = ten_rows.assign(a=ten_rows.a.drop(2), c=ten_rows.c.drop(7))
    with pytest.warns(ClinpredWarning, match="8 of 10"):
        actual = compare(["a", "c"], incomplete_data, outcome="y")
    assert "the same 8 patients" in " ".join(actual.notes)
    pd.testing.assert_frame_equal(
        actual.to_frame(), compare(["a", "c"], ten_rows.drop([2, 7]), outcome="y").to_frame()
    )


def test_a_missing_risk_is_excluded_and_counted_not_negative():
    data = {"y": [1, 1, 0, 0], "r": [0.9, None, 0.1, 0.6]}
    with pytest.warns(ClinpredWarning, match="3 of 4"):
        curve = decision_curve(data, outcome="y", risk="r", thresholds=0.2)
    assert curve.to_frame().query("strategy == 'model'").estimate.item() == pytest.approx(0.75 / 3)
    assert "3 of 4" in repr(curve)


def test_a_frequency_weight_of_three_is_three_rows():
    four_rows = pd.DataFrame(
        {"y": [1, 1, 0, 0], "a": [0.7, 0.3, 0.4, 0.1], "b": [0.3, 0.8, 0.2, 0.5], "w": [1, 1, 3, 1]}
    )
    options = {"outcome": "y", "thresholds": [0.25, 0.35]}
    weighted = compare(["a", "b"], four_rows, weights="w", weight_type="frequency", **options)
    repeated = compare(["a", "b"], four_rows.loc[four_rows.index.repeat(four_rows.w)], **options)
    pd.testing.assert_frame_equal(weighted.to_frame(), repeated.to_frame())


def test_a_model_equals_the_column_of_its_risks(wilms_scores):
    model, data = fit_nested_models(wilms_scores.iloc[::2])["large"], wilms_scores.iloc[1::2]
    data = data.assign(r=model.predict(data), test=np.where(data.histol == 2, "yes", "no"))
    a = decision_curve(data, risk={"m": model, "test": "test"})
    b = decision_curve(data, outcome="y", risk={"m": "r", "test": "test"})
    pd.testing.assert_frame_equal(a.to_frame(), b.to_frame())


def test_brier_by_cohort(wilms_scores):
    cohorts = {f"study {k}": rows for k, rows in wilms_scores.groupby("study")}
    actual = brier_by_cohort(["a", "c"], cohorts, outcome="y")
    expected = [((frame.y - frame[r]) ** 2).mean() for frame in cohorts.values() for r in "ac"]
    assert_allclose(actual.to_frame().estimate, expected)
    assert_allclose(actual.plot().lines[0].get_ydata(), expected[::2])


@pytest.mark.parametrize("kind", ["roc", "calibration", "decision"])
def test_overlays_name_each_model(wilms_scores, kind):
    ax = compare({"_old $1": "b", "new": "c"}, wilms_scores, outcome="y").plot(kind=kind)
    labels = " ".join(text.get_text() for text in ax.get_legend().get_texts())
    assert r"_old \$1" in labels
    assert "new" in labels


def test_invalid_input_is_rejected(wilms_scores):
    models = fit_nested_models(wilms_scores)
    other = ClinicalModel("I(stage > 2) ~ age", wilms_scores).fit()
    half = ClinicalModel("y ~ age", wilms_scores.iloc[::2]).fit()
    for message, arguments, options in [
        ("Give 2 to 30", (["a"], wilms_scores), {"outcome": "y"}),
        ("given twice", (["a", "a"], wilms_scores), {"outcome": "y"}),
        ("need outcome=", (["a", "b"], wilms_scores), {}),
        ("Pass the data", (["a", "b"],), {"outcome": "y"}),
        ("name of a column", ({"a": wilms_scores.a, "b": "b"}, wilms_scores), {"outcome": "y"}),
        ("add its predictions", (models, wilms_scores), {"outcome": "instit"}),
        ("one outcome", (models | {"other": other},), {}),
        ("other data", (models | {"half": half},), {}),
        ("weights= does not apply", (models,), {"weights": "w", "weight_type": "frequency"}),
    ]:
        with pytest.raises(ClinpredError, match=message):
            compare(*arguments, **options)


def test_a_difference_that_is_only_rounding_is_no_evidence(breast):
    data = breast.assign(perturbed=np.nextafter(breast.old, 1))
    table = compare(["old", "perturbed"], data, outcome="recur").to_frame()
    assert (table.estimate == 0).all() and (table.p_value == 1).all()
