# %% [markdown]
# # Validate and update a published model
#
# A paper gives an equation, and you want to know whether it can be used in your patients. Test it
# exactly as published, and then change no more of it than your data justify.
#
# The "paper" here is a stand-in: a model for relapse of Wilms' tumour within a year, fitted to the
# third National Wilms' Tumor Study and rounded as a journal would print it. It used histology as
# read by a central laboratory. Our patients are those of the fourth study, and we suppose that we
# have only the local pathologist's reading.

# %%
import math

import matplotlib.pyplot as plt

import clinpred as cp

# %% [markdown]
# ## Enter the equation
#
# Name each coefficient as the formula does, and list each category's levels with the reference
# first. The range of each number lets the model mark predictions that extrapolate.

# %%
published_model = cp.ClinicalModel.from_coefficients(
    "relapse ~ histology + stage + years",
    {
        "Intercept": -3.32,
        "histology[T.unfavourable]": 1.95,
        "stage[T.II]": 0.33,
        "stage[T.III]": 1.23,
        "stage[T.IV]": 1.50,
        "years": -0.015,
    },
    event=1,
    levels={"histology": ["favourable", "unfavourable"], "stage": ["I", "II", "III", "IV"]},
    ranges={"years": (0, 16)},
)
published_model.equation

# %% [markdown]
# To detect a typing error, compare one prediction with a manual calculation or, better, with the
# paper's own example.

# %%
expected_risk = 1 / (1 + math.exp(-(-3.32 + 1.95 + 1.23 - 0.015 * 4)))
patient = {"histology": "unfavourable", "stage": "III", "years": 4}
print(
    f"By hand: {expected_risk:.4f}. From the model: {published_model.predict(patient).item():.4f}."
)

# %% [markdown]
# ## Match the paper's definitions
#
# Mismatched units are the most common error: the cohort records age in months, and the equation
# requires years. Children followed for under a year without relapse have no known outcome, so we
# count them and exclude them. This overstates the risk slightly. With more censoring than this, use
# a [time-to-event analysis](5_time_to_event.py).

# %%
cohort = cp.datasets.load("nwtco").query("study == 4")
ends_before_horizon = cohort.edrel <= 365.25
local_data = cohort.assign(
    relapse=(ends_before_horizon & (cohort.rel == 1))
    .astype(float)
    .mask(ends_before_horizon & (cohort.rel == 0)),
    histology=cohort.instit.map({1: "favourable", 2: "unfavourable"}),
    stage=cohort.stage.map({1: "I", 2: "II", 3: "III", 4: "IV"}),
    years=cohort.age / 12,
)
print(f"Outcome unknown for {local_data.relapse.isna().sum()} of {len(local_data):,} children.")
local_data = local_data.dropna(subset="relapse")

# %% [markdown]
# ## Is the sample large enough?
#
# A small validation study gives intervals too wide to show that a model is accurate. Compare the
# size that each criterion requires with the sample, to see which metrics will be imprecise.

# %%
cp.sample_size.validation(prevalence=local_data.relapse.mean(), auc=0.75)

# %% [markdown]
# ## Validate it as published

# %%
validation = published_model.validate(local_data)
validation

# %%
validation.calibration_plot()
plt.show()

# %% [markdown]
# O/E near 1 does not make a model calibrated. A slope below 1 says that high risks are too high and
# low risks too low, which is what a less accurate measurement of a strong predictor produces. Look
# at O/E in the groups for which the model would change care.

# %%
group_metrics = published_model.validate(local_data, by="histology").to_frame()
group_metrics.xs("oe_ratio", level="measure")[["estimate", "lower", "upper"]].round(2)

# %% [markdown]
# ## Update it
#
# | Method | Parameters estimated | What it corrects |
# |---|---|---|
# | `intercept` | One | The mean risk |
# | `slope` | Two | Also risks that are too extreme or too moderate |
# | `refit` | Every coefficient | Also the ranking, but it discards the published coefficients |
#
# The curves below are apparent: each update is drawn in the children it was fitted to.

# %%
updated_models = {
    method: validation.recalibrate(method=method) for method in ("intercept", "slope", "refit")
}
cp.compare({"published": published_model, **updated_models}, local_data).calibration_plot()
plt.show()

# %% [markdown]
# The closed test selects the simplest update that the data do not reject.

# %%
updated_model = validation.recalibrate(method="closed_test")
updated_model

# %% [markdown]
# An updated model is a new model, so its performance in these children is optimistic. The bootstrap
# repeats a named update and corrects for its optimism. Here we apply it to the refit, which has the
# most optimism. The bootstrap does not allow for the closed test's choice, so a validation in later
# patients should follow.

# %%
updated_models["refit"].bootstrap()

# %%
updated_model.save("wilms_updated.json")
updated_model.equation

# %% [markdown]
# ## If you have only the risks
#
# You can validate risks from a registry or a vendor without their equation. A column of risks gets
# the same metrics, plots, updates and <a href="wilms_validation.html">report</a>.

# %%
local_data["risk"] = published_model.predict(local_data)
risk_validation = cp.validate(local_data, outcome="relapse", risk="risk")
risk_validation.report("wilms_validation.html", title="Relapse within a year")
risk_validation.recalibrate(method="slope").equation

# %% tags=["remove-cell"]
# These assertions check the statements in the text. The site does not display this cell.
assert math.isclose(published_model.predict(patient).item(), expected_risk)
metrics = validation.to_frame()
assert metrics.lower["oe_ratio"] < 1 < metrics.upper["oe_ratio"]
assert metrics.upper["calibration_slope"] < 1
