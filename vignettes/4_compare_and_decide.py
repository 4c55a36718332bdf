# %% [markdown]
# # Compare models and decide
#
# In Wilms' tumour, histology can be read by the local pathologist or sent to a central laboratory.
# Does the central reading predict relapse better, and by enough to change treatment? We develop
# three models in the third National Wilms' Tumor Study and compare them in the fourth.
#
# Follow-up is censored, so these are Cox models judged at two years. For a yes/no outcome, the
# calls are the same without `horizon`.

# %%
import matplotlib.pyplot as plt
import numpy as np

import clinpred as cp

cohort = cp.datasets.load("nwtco")
cohort["years"] = cohort.edrel / 365.25
cohort["local"] = cohort.instit == 2  # unfavourable histology
cohort["central"] = cohort.histol == 2
development_data, validation_data = cohort[cohort.study == 3], cohort[cohort.study == 4]

base_formula = "Surv(years, rel) ~ factor(stage) + rcs(age, 3)"
models = {
    "stage and age": cp.ClinicalModel(base_formula, development_data).fit(),
    "local reading": cp.ClinicalModel(f"{base_formula} + local", development_data).fit(),
    "central reading": cp.ClinicalModel(f"{base_formula} + central", development_data).fit(),
}

# %% [markdown]
# ## Does histology add information?
#
# For nested models in their development data, the test is the likelihood ratio. A test of the
# difference in AUC is not valid there, so none is given.

# %%
cp.compare({name: models[name] for name in ("stage and age", "local reading")}, horizon=2)

# %% [markdown]
# ## Which reading predicts better in new patients?
#
# Each model is compared with the first, in the same children. The intervals are those of the paired
# differences. The overlap of two separate intervals is not a valid test.

# %%
histology_models = {name: models[name] for name in ("local reading", "central reading")}
comparison = cp.compare(histology_models, validation_data, horizon=2)
comparison

# %%
figure, (left_axes, right_axes) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
comparison.roc_plot(left_axes)
comparison.calibration_plot(right_axes)
plt.show()

# %% [markdown]
# ## Would decisions be better?
#
# A higher AUC does not show that decisions improve. Suppose that children above a threshold risk
# get more intensive treatment. The threshold states a trade-off: at 20%, one relapse treated early
# is worth four children treated needlessly. Choose the range of thresholds on clinical grounds,
# before seeing the curves. Our range, 10% to 40%, is for illustration.
#
# Net benefit is the proportion of true positives minus the proportion of false positives, weighted
# by that trade-off. A model is useful only at thresholds where it has a higher net benefit than
# both treating all and treating none.

# %%
thresholds = np.arange(10, 41) / 100
curve = cp.decision_curve(validation_data, risk=models, horizon=2, thresholds=thresholds)
curve.plot()
plt.show()

# %% [markdown]
# These are the ranges of thresholds in which the intervals show that each model is better than
# both.

# %%
curve.useful_range(confident=True)

# %% [markdown]
# Families differ in their thresholds. Averaging over a plausible mix gives one figure for each
# strategy, here as a gain over the local reading.

# %%
curve.average({0.15: 1, 0.20: 2, 0.30: 1}, against="local reading").round(4)

# %% [markdown]
# ## Is the central reading worth its cost?
#
# If we would send at most 200 specimens to find one more relapse, the harm of the test is 1/200. It
# is subtracted from the net benefit of the model that needs the test.

# %%
curve_with_harm = cp.decision_curve(
    validation_data,
    risk=histology_models,
    horizon=2,
    thresholds=[0.15, 0.2, 0.3],
    harm={"central reading": 1 / 200},
)
curve_with_harm.difference("central reading", against="local reading").round(4)

# %% [markdown]
# After its cost, the central reading has a slightly higher net benefit, but every interval includes
# 0. These data do not show that it is worth that cost.
#
# ## Who would be treated differently?
#
# Use the cut-offs at which care changes. Report the children with and without relapse apart: their
# sum, `nri_additive`, ignores how many there are of each, and can favour a miscalibrated model.

# %%
comparison.reclassification([0.2])

# %% [markdown]
# Finally, we tabulate how the chosen model classifies the children at a threshold of 20%.

# %%
models["central reading"].validate(validation_data, horizon=2).classify(0.2)

# %% tags=["remove-cell"]
# These assertions check the statements in the text. The site does not display this cell.
differences = curve_with_harm.difference("central reading", against="local reading")
assert ((differences.lower < 0) & (differences.estimate > 0)).all()
assert comparison.n == len(validation_data)
assert comparison.to_frame().lower["auc"] > 0
