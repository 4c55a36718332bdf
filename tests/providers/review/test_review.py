"""Reviews: excluded rows, options, suppression, shrinkage and plots."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.text import Text
from numpy.testing import assert_allclose

from clinpred import ClinicalModel
from clinpred.api.providers import oe_from_counts, standardised_rates
from clinpred.errors import ClinpredError, ClinpredWarning
from clinpred.families.outcome import Outcome
from clinpred.frames.rows import Weighting
from clinpred.metrics.predictions import RiskColumn
from clinpred.providers.review.layout import LayoutOptions, read_layout
from clinpred.providers.review.options import ReviewOptions
from clinpred.providers.review.patients import analyse_patients
from clinpred.providers.review.result import OEReview


def review_with_model_hooks(data, **options):
    outcome = Outcome.from_text(data, "died", None, None)
    layout = read_layout(data, LayoutOptions("provnum"))
    arguments = outcome, RiskColumn("risk", outcome), Weighting(), ReviewOptions(), None
    return OEReview(analyse_patients(layout, *arguments, **options), None)


def review_counts(data, **options):
    return oe_from_counts(data, observed="o", expected="e", **options)


def test_medpar_findings(review_medpar):
    review = review_medpar()
    assert list(review.flagged.index) == ["030012", "030018", "030037", "030043", "030085"]
    assert 2 < review.chance_flags < 2.2 and review.to_frame()["q_value"].min() > 0.3
    assert_allclose(review.flagged["adjusted_rate"], review.flagged["estimate"] * 513 / 1495)
    assert "Chance alone would give about 2.1" in repr(review)
    assert (review_medpar(interval="byar").to_frame()["flag"] == "too small").sum() > 10


def test_exclusions_are_counted_by_provider(medpar, review_medpar):
    data = medpar.set_axis([0] * len(medpar))
    is_excluded = (data["provnum"] == "030001") | (
        (data["provnum"] == "030002") & (data["los"] > 9)
    )
    with pytest.warns(ClinpredWarning, match="excluded"):
        table = review_medpar(data.assign(risk=data["risk"].mask(is_excluded))).to_frame()
    assert table["excluded"].sum() == is_excluded.sum() and table.loc["030001", "n"] == 0
    pd.testing.assert_frame_equal(
        table.iloc[1:].drop(columns="excluded"),
        review_medpar(data[~is_excluded]).to_frame().drop(columns="excluded"),
    )


def test_several_columns_equal_separate_reviews(medpar, review_medpar):
    table = review_medpar(by=["provnum", "type"]).to_frame().xs(2, level="type")
    assert_allclose(table["lower"], review_medpar(medpar[medpar["type"] == 2]).to_frame()["lower"])


def test_recalibration_corrects_miscalibration(medpar, review_medpar):
    odds = medpar["risk"] / (1 - medpar["risk"]) / 3
    miscalibrated = medpar.assign(risk=odds / (1 + odds))
    assert "recalibrate=True" in repr(review_medpar(miscalibrated, peers=False))
    recalibrated = review_medpar(miscalibrated, recalibrate=True)
    assert_allclose(
        recalibrated.to_frame()["p_value"], review_medpar().to_frame()["p_value"], rtol=1e-6
    )
    assert recalibrated.origin == "recalibrated" and "all odds by 3," in recalibrated.methods


def test_held_out_predictions_give_expected_counts(medpar):
    review = review_with_model_hooks(
        medpar, held_out_predictor=lambda rows, codes: 0.2 + codes / 1000
    )
    table = review.to_frame()
    assert_allclose(table["expected"] / table["n"], 0.2 + np.arange(54) / 1000)
    assert review.origin == "held out"
    model = ClinicalModel("died ~ age80", medpar).fit()
    with pytest.raises(ClinpredError, match="leave_out= does not apply"):
        model.oe_ratio(medpar[:900], by="provnum", leave_out=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "shmi", "interval": "exact"}, "interval= does not apply"),
        ({"preset": "phe", "overdispersion": True}, "overdispersion= does not apply"),
        ({"interval": "wald"}, "not known"),
        ({"level": 95}, "not a percentage"),
        ({"recalibrate": "no"}, "True or False"),
        ({"by": None, "overdispersion": True}, "cannot be estimated from 1"),
        ({"by": "provnm"}, "Did you mean"),
        ({"outcome": "los", "family": "gaussian"}, "continuous outcome"),
        ({"outcome": "los", "family": "gaussian", "recalibrate": True}, "continuous outcome"),
        ({"outcome": "Surv(los, died)", "horizon": 5, "preset": "phe"}, "preset= does not apply"),
    ],
)
def test_invalid_options_are_rejected(review_medpar, options, message):
    with pytest.raises(ClinpredError, match=message):
        review_medpar(**options)


def test_tables_of_counts():
    with pytest.warns(ClinpredWarning, match=r"o is suppressed as \*: 1"):
        review = review_counts({"o": ["3", "*", "5"], "e": [2, 2, 2], "p": list("aab")}, by="p")
    assert review.to_frame()[["observed", "expected", "excluded"]].values.tolist() == [
        [3, 2, 1],
        [5, 2, 0],
    ]
    with pytest.warns(ClinpredWarning, match="1 row was left out"):
        review_counts({"o": [1, 2, 3, 6], "e": [2, 2, 2, 6]}, totals=True)
    for observed, message in (
        ("some", "must hold numbers"),
        (-1, "from 0"),
        (0.5, "whole"),
        (9, "exceeds"),
    ):
        with pytest.raises(ClinpredError, match=message):
            review_counts({"o": [observed], "e": [1], "n": [8]}, n="n")
    assert review_counts({"o": [2], "e": [0]}).to_frame()["estimate"].isna().all()


@pytest.mark.parametrize(("rule", "max_small_count"), [("cms", 10), ("nhs", 7)])
def test_suppression_covers_tables_text_and_plots(review_medpar, rule, max_small_count):
    full, review = review_medpar().to_frame(), review_medpar().suppressed(rule)
    table, non_events = review.to_frame(), full["n"] - full["observed"]
    is_suppressed = table["flag"] == "suppressed"
    assert is_suppressed[
        full["observed"].between(1, max_small_count) | non_events.between(1, max_small_count)
    ].all()
    assert table[is_suppressed].select_dtypes("number").isna().all(axis=None)
    assert review.shrunken().to_frame()[is_suppressed].isna().all(axis=None)
    assert sum(len(c.get_offsets()) for c in review.plot().collections) == (~is_suppressed).sum()
    assert len(review.caterpillar_plot().get_yticks()) == (~is_suppressed).sum()
    assert "030043" not in " ".join(review.notes)
    assert (table["observed"].dropna() % 5 == 0).all() == (rule == "nhs")


def test_no_total_determines_a_suppressed_count():
    data = pd.DataFrame({"o": [3, 20, 30, 40, 50, 60], "h": list("aabbcc"), "q": [1, 2] * 3})
    data["e"] = 30
    assert review_counts(data, suppress="cms").to_frame()["observed"].isna().sum() == 2
    is_suppressed = review_counts(data, by=["h", "q"], suppress="cms").to_frame()["observed"].isna()
    assert all((is_suppressed.groupby(level=name).sum() != 1).all() for name in "hq")
    single_provider = review_counts(data[:1], suppress="cms")
    assert single_provider.overall.isna().all() and single_provider.findings == ()
    assert single_provider.plot().texts[0].get_text() == "No provider can be shown"


@pytest.mark.parametrize("kind", ["joint", "offset", "poisson"])
def test_shrunken_ratios_match_lme4(kind, medpar, logit_results, review_medpar, reference):
    if kind == "poisson":
        days = smf.poisson("los ~ age80 + white + hmo + C(type)", medpar).fit(disp=0).predict()
        result = review_counts({"o": medpar.los, "e": days, "h": medpar.provnum}, by="h").shrunken()
    else:
        review = review_with_model_hooks(
            medpar, build_design=lambda rows: (logit_results.model.exog[rows], None)
        )
        result = review.shrunken(joint=None if kind == "joint" else False)
    expected, table = reference("providers")[kind], result.to_frame()
    assert_allclose(result.sd, expected["sd"], atol=1e-6)
    assert_allclose(
        table[["effect", "estimate"]].T, [expected["effect"], expected["ratio"]], atol=1e-5
    )


def test_shrunken_intervals_have_width_when_sd_is_zero():
    result = review_counts({"o": [10, 20, 30, 40], "e": [10, 20, 30, 40]}).shrunken()
    table = result.to_frame()
    assert result.sd == 0 and (table["lower"] < 0.9).all() and (table["upper"] > 1.1).all()
    with pytest.raises(ClinpredError, match="Shrinkage needs"):
        review_counts({"o": [0, 0, 0], "e": [1, 2, 3]}).shrunken()


@pytest.mark.parametrize("options", [{}, {"preset": "cqc"}, {"overdispersion": True}], ids=str)
def test_drawn_limits_agree_with_flags(review_medpar, options):
    review = review_medpar(**options)
    table, ax = review.to_frame(scale=100), review.plot(scale=100)
    upper, lower = (np.interp(table["expected"], *line.get_data()) for line in ax.lines[1:3])
    assert ((table["estimate"] > upper) == (table["flag"] == "high")).all()
    assert ((table["estimate"] < lower) == (table["flag"] == "low")).all()


def test_outlier_names_do_not_overlap():
    data = {"o": [150, 151, 152, 153, 154, 100, 900], "e": [100] * 6 + [900]}
    ax = review_counts(data | {"p": [f"Hospital ${index}^$" for index in range(7)]}, by="p").plot()
    ax.figure.draw_without_rendering()
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) == 5 and not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_trend_draws_the_chosen_provider(medpar, review_medpar):
    with pytest.raises(ClinpredError, match="needs periods"):
        review_medpar(
            medpar.assign(ward=medpar["age80"].map({0: "A", 1: "B"})), by=["provnum", "ward"]
        ).trend_plot()
    review = review_medpar(medpar.assign(batch=medpar["age80"] + 9), by=["provnum", "batch"])
    line = review.trend_plot(providers=["030001"]).lines[1]
    assert_allclose(line.get_ydata(), review.to_frame().loc["030001", "estimate"])
    review = review_medpar(medpar.assign(year=2020 + medpar["age80"]), by=["provnum", "year"])
    line = review.trend_plot(providers=["030001"]).lines[1]
    assert_allclose(line.get_ydata(), review.to_frame().loc["030001", "estimate"])
    with pytest.raises(ClinpredError, match="no provider 'x'"):
        review.trend_plot(providers=["x"])


def test_direct_standardisation_on_paper():
    data = {"p": list("aabbc"), "age": [1, 2, 1, 2, 1], "d": [1, 8, 0, 0, 1]}
    data["n"] = [100, 40, 50, 50, 9]
    options = {"observed": "d", "n": "n", "strata": "age", "by": "p"}
    result = standardised_rates(data, standard={1: 3, 2: 1}, per=100, **options)
    assert_allclose(result.to_frame()["estimate"], [0.75 + 5, 0, np.nan])
    assert_allclose(result.to_frame().loc["b", "upper"], -1.5 * np.log(0.025))
    assert "no rate for 'c'" in repr(result) and len(result.plot().get_yticks()) == 2
    with pytest.raises(ClinpredError, match="only one of"):
        standardised_rates(data, standard={1: 3, 3: 1}, **options)


def test_one_stratum_gives_the_exact_poisson_interval(reference):
    counts, lower, upper = np.transpose(reference("providers")["exact"])
    data = {"p": range(4), "d": counts, "n": [5] * 4, "age": [1] * 4}
    table = standardised_rates(data, observed="d", n="n", strata="age", by="p").to_frame()
    assert_allclose(table[["lower", "upper"]].T, [lower, upper])


def test_dispersion_of_tiny_providers_stops_at_the_accuracy_of_the_quadrature(review_medpar):
    risk = [0.797, 0.952, 0.0685, 0.206, 0.00117, 0.361, 0.406, 0.0691, 0.527, 0.316, 0.315, 0.645]
    data = {"died": list("110000010010"), "risk": risk, "provnum": list("111040521734")}
    assert 3.2 < review_medpar(data).dispersion.sd < 3.3


def test_upper_limit_is_continuous_and_above_unflaggable_providers(review_medpar):
    table, lines = review_medpar().to_frame(), review_medpar().plot().lines
    for x, upper in (lines[1].get_data(), lines[3].get_data()):
        assert (np.diff(np.flatnonzero(np.isfinite(upper))) == 1).all()
        small = table[table["flag"] == "too small"]
        assert not (small["estimate"] > np.interp(small["expected"], x, upper)).any()
