from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import clinpred as cp


@cache
def load_cohort():
    data, rng = cp.datasets.load("rotterdam"), np.random.default_rng(1)
    sites = ["North General", "St Mary $x$", "Royal Infirmary", "Harbour", "West", "University"]
    return data.assign(bmi=rng.normal(26, 4, len(data)), site=rng.choice(sites, len(data)))


@cache
def fit_model(formula, family=None):
    return cp.ClinicalModel(formula, load_cohort(), family=family).fit()


CASES = [
    ("death ~ rcs(age, 4) + size + log(pgr + 1) + meno", None, None),
    ("death ~ rcs(age, 5) * size + nodes * hormon * grade", None, None),
    ("death ~ pmin(nodes, 10) + I(age > 65) + size * meno + site + sqrt(er)", None, None),
    ("death ~ poly(bmi, 3) + I(bmi > 30) + I(pgr == 0) + log1p(pgr) + pmax(age, 50)", None, None),
    ("death ~ 0 + size + floor(bmi / 10) + pmin(log(er + 1), 4)", None, None),
    ("Surv(dtime, death) ~ rcs(age, 4) + size + rcs(nodes, 3) * hormon", None, 1826),
    ("nodes ~ size + bs(age, df=4) + offset(log(bmi))", "poisson", None),
    ("age ~ meno + ns(bmi, df=3) + grade", "gaussian", None),
    ("age ~ meno + ns(bmi, df=3) + grade", "gamma", None),
    ("nodes ~ size + age + grade", "negative_binomial", None),
    ("death ~ size + age", sm.families.Binomial(sm.families.links.Probit()), None),
    ("hormon ~ size + age", sm.families.Binomial(sm.families.links.Log()), None),
    ("I(hormon == 0) ~ size + age", sm.families.Binomial(sm.families.links.LogC()), None),
    ("cbind(nodes, grade) ~ size + age", None, None),
]


def read_total(table, patient):
    """Return the total that linear interpolation between the ticks gives."""
    total = 0
    for name, rows in table.groupby("predictor"):
        rows = rows[
            [
                all(patient[column] == level for column, level in conditions.items())
                for conditions in rows["given"]
            ]
        ]
        total += next(
            points
            for _, axis in rows.groupby("axis")
            for points in iterate_points(axis, patient[name])
        )
    return total


def iterate_points(axis, value):
    """Yield the points of ``value`` if it lies on ``axis``."""
    if isinstance(value, str) or "Yes (1)" in set(axis["label"]):
        yield from axis["points"][axis["value"] == value]
        return
    spans = [label.split(" to ") for label in axis["label"]]
    bounds = [(float(span[0].strip("<>")), float(span[-1].strip("<>"))) for span in spans]
    yield from (
        points
        for (low, high), points in zip(bounds, axis["points"], strict=True)
        if low <= value <= high
    )
    if bounds[0][0] <= value <= bounds[-1][1]:
        yield np.interp(value, axis["value"].astype(float), axis["points"])


@pytest.mark.parametrize(("formula", "family", "horizon"), CASES)
def test_points_reproduce_the_predictions(formula, family, horizon):
    model, data = fit_model(formula, family), load_cohort()
    points = model.points(horizon=horizon)
    patient_points, table = points.score(data), points.to_frame()
    np.testing.assert_allclose(
        patient_points["estimate"], model.predict(data, horizon=horizon), rtol=1e-9
    )
    np.testing.assert_allclose(points.prediction(points.totals["total"]), points.totals["estimate"])
    assert table["points"].min() == pytest.approx(0, abs=1e-6)
    assert table["points"].max() == pytest.approx(100)
    read_totals = [read_total(table, patient) for _, patient in data[::150].iterrows()]
    np.testing.assert_allclose(read_totals, patient_points["total"][::150], atol=2)


@pytest.mark.parametrize(("formula", "family", "horizon"), CASES[1:4] + CASES[5:6])
def test_no_two_labels_overlap(formula, family, horizon):
    ax = fit_model(formula, family).nomogram(horizon=horizon)
    ax.figure.draw_without_rendering()
    texts = [*ax.texts, *ax.get_yticklabels()]
    boxes = [(text.get_text(), text.get_window_extent().padded(-0.5)) for text in texts]
    assert not [
        (a, b)
        for (a, first_box), (b, second_box) in combinations(boxes, 2)
        if first_box.overlaps(second_box)
    ]
    assert all(box.x0 >= 0 and box.x1 <= ax.figure.bbox.x1 for _, box in boxes)


def test_points_match_rms(reference):
    expected, points = (
        reference("nomogram"),
        fit_model("death ~ rcs(age, 4) + size + nodes").points(),
    )
    values_by_name = {"age": range(24, 91), "nodes": range(35), "size": ["<=20", "20-50", ">50"]}
    for name, values in values_by_name.items():
        data = pd.DataFrame({"age": 50, "nodes": 0, "size": ">50"} | {name: list(values)})
        np.testing.assert_allclose(points.score(data)[name], expected[name], atol=1e-5)
    np.testing.assert_allclose(points.prediction(expected["totals"]), [0.3, 0.5, 0.9], atol=1e-4)


def test_a_case_solved_on_paper():
    # Age spans 50 * 0.04 = 2 on the log odds, so a point is 0.02 and the drug is worth 25.
    model = cp.ClinicalModel.from_coefficients(
        "y ~ age + drug", {"Intercept": -4, "age": 0.04, "drug": -0.5}, ranges={"age": (30, 80)}
    )
    points = model.points(labels={"drug": ("Drug", {0: "None", 1: "Given"})})
    table = points.to_frame().set_index(["axis", "label"])["points"]
    assert table["Drug"].to_dict() == pytest.approx({"None": 25, "Given": 0})
    assert table["age"][["30", "50", "80"]].tolist() == pytest.approx([0, 40, 100])
    assert points.prediction(65) == pytest.approx(expit(-4 + 0.04 * 50))
    assert "Drug" in repr(points)


def test_the_totals_stop_where_the_risk_passes_99_percent():
    model = cp.ClinicalModel.from_coefficients(
        "y ~ a + b", {"Intercept": -5, "a": 1, "b": 1}, ranges={"a": (0, 10), "b": (0, 10)}
    )
    points = model.points()
    assert points.max_total == 100 and points.totals["label"].iloc[-1] == "99%"
    assert "risk above 99%" in points.notes[-1]


def test_a_turn_or_a_jump_starts_a_new_axis():
    model = cp.ClinicalModel.from_coefficients(
        "y ~ I((x - 3)**2) + I(x >= 7.25)",
        {"Intercept": -3, "I((x - 3)**2)": 0.1, "I(x >= 7.25)": 1},
        ranges={"x": (0, 10)},
    )
    axes = model.points().to_frame()["axis"].unique()
    assert list(axes) == ["x, 0 to 3", "x, 3 to <7.25", "x, 7.25 to 10"]


def test_a_predictor_without_effect_is_named_and_a_missing_value_has_no_points():
    model = cp.ClinicalModel.from_coefficients(
        "y ~ a + b", {"Intercept": 0, "a": 1, "b": 0}, ranges={"a": (0, 2), "b": (0, 2)}
    )
    points = model.points()
    assert points.notes[-1] == "No points for: b."
    assert points.score({"a": [1, np.nan], "b": 1})["total"].isna().tolist() == [False, True]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("death ~ age * bmi", "'age', 'bmi' are continuous"),
        ("death ~ I(pgr / (er + 1))", "share a term"),
        ("death ~ age:site:size:grade:meno", "needs 72 axes"),
        ("death ~ floor(bmi * 2)", "steps"),
        ("death ~ 1", "No predictor changes"),
        ("Surv(dtime, death) ~ age", "Pass horizon="),
    ],
)
def test_what_cannot_be_drawn_is_rejected(formula, message):
    with pytest.raises(cp.ClinpredError, match=message):
        fit_model(formula).points()


def test_a_published_model_needs_its_ranges():
    with pytest.raises(cp.ClinpredError, match="Pass ranges="):
        cp.ClinicalModel.from_coefficients("y ~ a", {"Intercept": 0, "a": 1}).points()
