# %% [markdown]
# # Predict a risk when another event competes
#
# Monoclonal gammopathy of undetermined significance (MGUS) can progress to a plasma cell
# malignancy. What is a patient's risk of progression within 20 years? Most patients are old, and
# die of something else first. The data are those of 1,384 patients of the Mayo Clinic (Kyle and
# colleagues 2002).

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import clinpred as cp

HORIZON = 20
data = cp.datasets.load("mgus2").dropna(subset="mspike")
data["years"] = data.ptime / 12
data["ending"] = np.select([data.pstat == 1, data.death == 1], ["progression", "death"], "censored")
data.ending.value_counts()

# %% [markdown]
# We leave out the 11 patients whose monoclonal spike was not measured.
#
# ## Three models
#
# The first model censors the deaths, as if those patients could still progress. The other two
# treat death as a competing event. With `event=` and a third status, the default is a Cox model
# for each cause.

# %%
TERMS = "age + sex + mspike"
formula = f"Surv(years, ending) ~ {TERMS}"
models = {
    "deaths censored": cp.ClinicalModel(f"Surv(years, pstat) ~ {TERMS}", data).fit(),
    "cause-specific": cp.ClinicalModel(formula, data, event="progression").fit(),
    "Fine-Gray": cp.ClinicalModel(formula, data, event="progression", family="fine_gray").fit(),
}
risks = pd.DataFrame({name: model.predict(horizon=HORIZON) for name, model in models.items()})
risks.mean().round(3)

# %% [markdown]
# The Aalen-Johansen estimate, which needs no model, is that 10% of these patients progress within
# 20 years. Both competing-risks models agree with it. Censoring the deaths more than doubles the
# risk.
#
# ## Age acts through both causes

# %%
model = models["cause-specific"]
model.summary()

# %% [markdown]
# Older patients progress slightly faster while they are alive, but they die much sooner. Their
# risk of ever progressing is therefore lower, and the Fine-Gray ratio for age is below 1.

# %%
models["Fine-Gray"].summary().to_frame().round(3)

# %% [markdown]
# ## The risk of each cause
#
# `cause=` selects the cause. These are the curves of two women with the same spike.

# %%
patients = pd.DataFrame({"age": [55, 80], "sex": "F", "mspike": 1.5}, ["Aged 55", "Aged 80"])
_, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, cause in zip(axes, ["progression", "death"], strict=True):
    model.risk_curve(patients, cause=cause).plot(ax)
    ax.set(title=f"{cause.capitalize()} as the first event", xlabel="Years", xlim=(0, HORIZON))
axes[0].set_ylim(0, 0.4)
patient_risks = model.predict_ci(patients, horizon=HORIZON)
patient_risks.round(3)

# %% [markdown]
# ## Validate
#
# Validation compares the predictions with the cumulative incidence of progression. Few patients
# are followed for 20 years, so we validate at 10. Each bootstrap resample refits both causes.

# %%
validation = model.bootstrap(100, horizon=10)
validation

# %%
model.calibration_plot(horizon=10)

# %% [markdown]
# The risks are right on average, but the model separates patients only modestly. It should be
# validated in another cohort before it is used.

# %% tags=["remove-cell"]
# These assertions check the statements in the text. The site does not display this cell.
assert len(data) == 1384 - 11
np.testing.assert_allclose(risks.mean()[["cause-specific", "Fine-Gray"]], 0.10, atol=0.006)
assert risks["deaths censored"].mean() > 0.21
observed = model.oe_ratio(horizon=HORIZON, censoring_model="kaplan_meier").to_frame().observed
assert abs(observed.iloc[0] / len(data) - 0.10) < 0.005
assert 0 < model.params["progression", "age"] < model.params["death", "age"]
assert models["Fine-Gray"].params["age"] < 0
assert patient_risks.estimate["Aged 80"] < patient_risks.estimate["Aged 55"]
estimates = validation.to_frame().estimate
assert abs(estimates["oe_ratio"] - 1) < 0.05 and 0.55 < estimates["auc"] < 0.7
