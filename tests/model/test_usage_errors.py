"""Common usage errors raise a message that names the remedy."""

import pandas as pd
import pytest

import clinpred as cp
from clinpred import ClinicalModel

DATA = cp.datasets.load("gbsg")
DATA = DATA.assign(age_at_event=DATA.age.where(DATA.status == 1), percent=DATA.age / 1.0)
DATA["arm"] = DATA.hormon.map({0: "control", 1: "tamoxifen"})
INVALID_CALLS = {
    "must be text, not DataFrame": lambda model: ClinicalModel(DATA, "status ~ age"),
    "<DataFrame> is not a predictor": lambda model: model.effects(DATA),
    "n_boot=<DataFrame> must": lambda model: model.bootstrap(DATA),
    "must end in .html": lambda model: model.calculator("page.pdf"),
    "models come first": lambda model: cp.compare(DATA, ["a", "b"]),
    "'old': model": lambda model: cp.compare([model, model], DATA),
    r"model\.validate\(data\)": lambda model: cp.validate(DATA, outcome="status", risk=model),
    "Also absent: 'nodes'": lambda model: model.predict(DATA[["size"]]),
    "rcs, ns": lambda model: ClinicalModel("status ~ s(age)", DATA),
    "put them first": lambda model: ClinicalModel("Surv(status, rfstime) ~ age", DATA).fit(),
    "Pass method='ridge'": lambda model: ClinicalModel("status ~ age", DATA).fit(penalty=0.1),
    r"0\.01961, .* cbind\(events, non_events\)": lambda model: ClinicalModel(
        "nodes / 51 ~ age", DATA, weights="size", weight_type="frequency"
    ).fit(),
    r"holds 0, 1, 1\.000001": lambda model: ClinicalModel("y ~ 1", {"y": [0, 1, 1.000001]}).fit(),
    "column='arm' must name a numeric column": lambda model: model.plot_residuals("arm"),
    "Pass link='probit'": lambda model: ClinicalModel("status ~ age", DATA, family="probit"),
    "alpha=0.95 must be below 0.5.* alpha=0.05": lambda model: model.conf_int(0.95),
    "alpha=0.5 must be below": lambda model: model.conf_int(0.5),
    "is 0/1. Pass family='binomial'": lambda model: ClinicalModel(
        "status ~ age", DATA, family="negative_binomial"
    ).fit(),
    r"is 49 in row 0 \(and is wrong in rows 1, ": lambda model: cp.auc(
        DATA, outcome="status", risk="percent"
    ),
}


@pytest.fixture(scope="module")
def model():
    return ClinicalModel("status ~ age + nodes + size", DATA).fit()


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_the_message_names_the_remedy(message, model):
    with pytest.raises(cp.ClinpredError, match=message):
        INVALID_CALLS[message](model)


def test_error_names_the_column_that_excludes_every_non_event():
    with pytest.warns(cp.ClinpredWarning), pytest.raises(cp.FitError, match=r"age_at_event: 387"):
        ClinicalModel("status ~ age_at_event", DATA).fit()


def test_effects_of_several_predictors(model):
    selected, complete = model.effects(["nodes", "age"]).to_frame(), model.effects().to_frame()
    assert list(selected.predictor.unique()) == ["nodes", "age"]
    pd.testing.assert_series_equal(
        selected.estimate[101:], complete.estimate[:101], check_index=False
    )
