# %% [markdown]
# # Develop and validate a Cox model
#
# What is a woman's risk of recurrence or death within five years of surgery for breast cancer? Many
# women are followed for less than that, and leaving them out would bias every measure. This is the
# worked example of McLernon and colleagues (2023): a Cox model is developed in the Rotterdam cohort
# and validated in the German Breast Cancer Study Group's trial.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import clinpred as cp

# %% [markdown]
# ## One outcome and one coding in both cohorts
#
# Rotterdam records recurrence and death separately, and we take the first of them. The German
# cohort has tumour size in millimetres, which we cut into Rotterdam's groups. Both cohorts are
# censored at five years, so that the hazard ratios describe the period of the prediction.

# %%
HORIZON = 5


def censor_at_horizon(cohort, days, event):
    years = days / 365.25
    return cohort.assign(
        years=np.minimum(years, HORIZON),
        event=(event & (years <= HORIZON)).astype(int),
        grade3=(cohort.grade == 3).astype(int),
    )


rotterdam = cp.datasets.load("rotterdam")
is_death_only = (rotterdam.recur == 0) & (rotterdam.death == 1)
rotterdam = censor_at_horizon(
    rotterdam,
    rotterdam.rtime.mask(is_death_only, rotterdam.dtime),
    (rotterdam.recur == 1) | is_death_only,
)

gbsg = cp.datasets.load("gbsg")
gbsg = censor_at_horizon(gbsg, gbsg.rfstime, gbsg.status == 1)
gbsg["size"] = pd.cut(gbsg["size"], [0, 20, 50, np.inf], labels=["<=20", "20-50", ">50"])

# %% [markdown]
# ## Fit
#
# The count of nodes is capped, so that a few extreme values do not steer its spline.

# %%
formula = "Surv(years, event) ~ size + rcs(pmin(nodes, 19), [0, 1, 9]) + grade3"
model = cp.ClinicalModel(formula, rotterdam).fit()
model.summary()

# %% [markdown]
# A Cox model assumes that each hazard ratio is constant over time. In a large cohort the test finds
# small departures too. For prediction, what counts is whether the risks at the horizon are
# calibrated.

# %%
model.proportional_hazards()

# %%
model.bootstrap(horizon=HORIZON)

# %% [markdown]
# ## Predict
#
# The intervals include the uncertainty of the baseline hazard.

# %%
patients = pd.DataFrame(
    {"size": ["<=20", ">50"], "nodes": [0, 6], "grade3": [0, 1]},
    index=["small tumour, no nodes", "large tumour, six nodes"],
)
model.risk_curve(patients).plot()
plt.show()

# %% [markdown]
# ## Validate
#
# First see how the populations differ. Every woman in the trial had positive nodes. A narrower mix
# of patients lowers discrimination even if the model is right.

# %%
model.generalisability(gbsg, horizon=HORIZON)

# %% [markdown]
# Harrell's C and Uno's C measure whether women with earlier events had higher risks; Uno's C does
# not depend on the censoring distribution. The AUC considers only who had the event by the horizon.
# O/E is the observed risk divided by the mean predicted risk. Except for Harrell's C, these allow
# for censoring that depends on the predicted risk; `censoring_model="kaplan_meier"` gives the
# textbook figures. The integrated calibration index (ICI) depends on the smoother, which here is a
# spline with three knots. `ici_if_calibrated` is what a perfect model would score in this sample.

# %%
validation = model.validate(gbsg, horizon=HORIZON, knots=3)
validation

# %%
figure, (left_axes, right_axes) = plt.subplots(1, 2, figsize=(11, 5.5), layout="constrained")
validation.calibration_plot(left_axes)
validation.survival_plot(right_axes)
plt.show()

# %% [markdown]
# A woman still followed at exactly the horizon counts as event-free, so data cut at five years can
# be judged at five years. The worked example takes its AUC and Brier score at 4.99 years, with
# Kaplan-Meier censoring weights. To get those, validate the five-year risks as a column, as you
# would the risks of any other model.

# %%
gbsg["risk"] = model.predict(gbsg, horizon=HORIZON)
risk_validation = cp.validate(
    gbsg, outcome="Surv(years, event)", risk="risk", horizon=4.99, censoring_model="kaplan_meier"
)
risk_validation.to_frame().loc[["auc", "brier"]].round(4)

# %% [markdown]
# ## Is it useful?
#
# Where nearly everyone's risk is above the threshold, a model cannot improve on treating all.

# %%
validation.decision_curve(thresholds=np.arange(10, 71) / 100).plot()
plt.show()

# %% [markdown]
# ## Competing risks
#
# If the outcome is recurrence alone, death without recurrence is a competing event: it prevents
# recurrence, whereas censoring only leaves it unobserved. A Cox model that censors those deaths
# overstates the risk, most of all in older women. To validate against the actual risk, give each
# type of event its own code and name the cause in `event`. The observed risk is then the
# cumulative incidence of that cause. The vignette on competing risks fits models of it.

# %%
full_follow_up = cp.datasets.load("rotterdam").assign(years=lambda cohort: cohort.rtime / 365.25)
is_competing_death = (
    (full_follow_up.recur == 0)
    & (full_follow_up.death == 1)
    & (full_follow_up.dtime <= full_follow_up.rtime)
)
full_follow_up["ending"] = np.select(
    [full_follow_up.recur == 1, is_competing_death], ["recurrence", "death"], "censored"
)

cause_specific_model = cp.ClinicalModel(
    "Surv(years, recur) ~ age + size + log(nodes + 1) + grade", full_follow_up
).fit()
older_patients = full_follow_up.assign(
    risk=cause_specific_model.predict(full_follow_up, horizon=10)
).query("age >= 70")
outcome_definitions = {
    "deaths censored": {"outcome": "Surv(years, recur)"},
    "deaths compete": {"outcome": "Surv(years, ending)", "event": "recurrence"},
}
pd.DataFrame(
    {
        name: cp.validate(older_patients, risk="risk", horizon=10, **definition)
        .to_frame()
        .loc["oe_ratio"]
        for name, definition in outcome_definitions.items()
    }
).T.round(2)

# %% [markdown]
# These are the O/E ratios at ten years in women aged 70 or more. The first row censors the deaths
# as the model does, so it cannot reveal the overestimation.

# %% tags=["remove-cell"]
# These assertions check the statements in the text. The site does not display this cell.
assert rotterdam.event.sum() == 1275
assert abs(validation.to_frame().estimate["harrell_c"] - 0.6524) < 5e-5
estimates = risk_validation.to_frame().estimate[["auc", "brier"]]
np.testing.assert_allclose(estimates, [0.6775, 0.2248], rtol=0, atol=5e-5)
