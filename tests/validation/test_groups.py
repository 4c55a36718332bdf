"""Groups of patients count the patients seen, and a grouped validation gives each group."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import clinpred as cp
from clinpred.plots.calibration import plot_calibration
from clinpred.reporting.report.sections.calibration import coarsen_calibration_curve
from clinpred.reporting.report.sections.discrimination import compute_coarse_roc

SAMPLED = {"weights": "w", "weight_type": "sampling"}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    x = rng.normal(size=300)
    risk = 1 / (1 + np.exp(1 - x))
    columns = {"x": x, "z": rng.normal(size=300), "risk": risk, "y": rng.binomial(1, risk)}
    return pd.DataFrame(columns).assign(w=rng.uniform(1, 3, 300), site=np.arange(300) % 3)


def test_imputed_copies_of_sampled_patients_count_once(data):
    model = cp.ClinicalModel("y ~ x + z", data).fit()
    incomplete_data = data.assign(z=data.z.mask(data.index < 20), x=data.x + 0.1)
    table = model.validate(incomplete_data, impute=5, **SAMPLED).risk_groups([0.3]).to_frame()
    assert (table.n.sum(), table.events.sum()) == (300, data.y.sum())


def test_no_point_of_a_report_is_one_heavily_weighted_patient(data):
    weighted = data.assign(w=np.where(data.risk.rank() > 295, 100.0, 1.0))
    validation = cp.validate(weighted, outcome="y", risk="risk", **SAMPLED)
    assert np.isclose(validation.calibration.groups().predicted, data.risk.max()).any()
    points = coarsen_calibration_curve(validation.calibration).groups()
    assert len(points) and not np.isclose(points.predicted, data.risk.max()).any()
    last_point = compute_coarse_roc(validation).iloc[-2]
    assert (
        last_point.sensitivity > 0 and last_point.specificity < 1
    )  # one patient moves only one of them


def test_a_grouped_validation_gives_each_group(data):
    validation = cp.validate(data, outcome="y", risk="risk", by="site")
    separate = cp.validate(data[data.site == 1], outcome="y", risk="risk")
    assert list(validation) == [0, 1, 2] and validation.groups.sizes.n.tolist() == [100] * 3
    assert_allclose(validation[1].to_frame(), separate.to_frame())
    legend = validation.calibration_plot(only=[0, 2]).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["Ideal", "0", "2"]
    with pytest.raises(cp.ClinpredError, match="must list the groups"):
        validation.calibration_plot(only=10)


def test_an_invalid_seed_is_rejected_even_where_nothing_is_drawn(data):
    with pytest.raises(cp.ClinpredError, match="seed='x'"):
        cp.validate(data, outcome="y", risk="risk", seed="x")


def test_copies_of_a_patient_make_no_finer_bars(data):
    def get_bin_edges(copies):
        risk, ax = np.tile(data.risk, copies), Figure().add_subplot()
        plot_calibration(
            None, None, risk, {"Patients": np.ones(len(risk))}, np.array([0, 0.9, 1]), None,
            prediction_label="risk", level=0.95, heading="", ax=ax, copy_count=copies,
        )  # fmt: skip
        return ax.patches[0].get_data().edges

    assert_allclose(get_bin_edges(20), get_bin_edges(1))
    patients = np.histogram(data.risk, get_bin_edges(20))[0]
    assert patients[patients > 0].min() >= 10


def test_summary_and_report_ask_for_the_same_sample_size(data, tmp_path):
    sampled = data.head(100).assign(w=lambda frame: np.where(frame.y == 1, 1.0, 2.0))
    model = cp.ClinicalModel("y ~ x", sampled, **SAMPLED).fit()
    (requested,) = re.findall(r"ask for about [\d,]+ patients", " ".join(model.summary().notes))
    assert requested in model.report(tmp_path / "report.html", internal=False).read_text("utf-8")


def test_one_outlying_group_does_not_hide_the_differences_between_the_rest():
    rng, site = np.random.default_rng(1), np.repeat(np.arange(5), [3000, 3000, 3000, 3000, 50])
    risk = 1 / (1 + np.exp(1 - rng.normal(size=len(site)) * np.array([0.5, 1, 1.5, 2, 1])[site]))
    y = np.where(site == 4, np.arange(len(site)) == len(site) - 1, rng.random(len(site)) < risk)
    validation = cp.validate({"y": y, "p": risk, "site": site}, outcome="y", risk="p", by="site")
    assert validation.pooled().table.i2["scaled_brier"] > 0.9
    two_stage = validation.pooled(method="two_stage")
    assert two_stage.table.i2["scaled_brier"] > 0.9
    assert "pooled for the events expected: 4." in " ".join(two_stage.notes)
