# %% [markdown]
# # Develop and validate a model
#
# Which women will die within three years of surgery for breast cancer? We develop a logistic model
# in the earlier years of the Rotterdam tumour bank, measure its optimism by the bootstrap, test it
# in the later years, and write it up.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import clinpred as cp

# %% [markdown]
# ## The cohort
#
# A binary outcome must be known for every patient. It is unknown for a woman who was last seen
# alive before three years, so we count these women and then exclude them. Exclusion is acceptable
# only if they are few; otherwise use a [time-to-event model](5_time_to_event.py).

# %%
cohort = cp.datasets.load("rotterdam")
ends_before_horizon = cohort.dtime <= 3 * 365.25
cohort["died"] = (ends_before_horizon & (cohort.death == 1)).astype(int)
cohort["period"] = (cohort.year < 1990).map({True: "development", False: "validation"})
is_censored_early = ends_before_horizon & (cohort.death == 0)
pd.crosstab(
    cohort.period,
    cohort.died.map({0: "alive", 1: "died"}).mask(is_censored_early, "lost"),
    margins=True,
)

# %% [markdown]
# We split the cohort by calendar time, to test whether the model holds in later patients. A random
# split would test it only in the same population, and would leave fewer patients for both
# development and validation.

# %%
development_data = cohort[~is_censored_early & (cohort.period == "development")]
validation_data = cohort[~is_censored_early & (cohort.period == "validation")]

# %% [markdown]
# ## Sample size
#
# Calculate the required sample size before you look at any association. Count every candidate
# coefficient, and assume the AUC that similar models reach in new patients.

# %%
sample_size = cp.sample_size.development(
    auc=0.75, parameters=9, prevalence=development_data.died.mean()
)
print(f"Needed: {sample_size.n:,}. Available: {len(development_data):,}.")
sample_size

# %% [markdown]
# ## Fit
#
# The predictors are chosen from clinical knowledge and all stay in, whatever their p-values.
# Continuous ones are not cut into groups: `rcs` is a restricted cubic spline, and the skewed
# receptor level enters by its logarithm.

# %%
formula = "died ~ rcs(age, 3) + size + factor(grade) + rcs(nodes, [0, 2, 9]) + log(pgr + 1) + meno"
model = cp.ClinicalModel(formula, development_data).fit()
model.summary()

# %% [markdown]
# The individual coefficients of a spline are not interpretable. Use the joint test of the term
# above, and the plot of its effect below.

# %%
model.effects().plot()
plt.show()

# %% [markdown]
# ## Internal validation
#
# A model performs better in its development data than in new patients. The difference is called
# optimism. The bootstrap estimates it by repeating the whole fit in each resample, and subtracts
# it. Report the corrected value. A corrected calibration slope well below 1 would call for
# shrinkage or fewer parameters.

# %%
internal_validation = model.bootstrap()
internal_validation

# %% [markdown]
# ## Validation in later patients
#
# The AUC measures whether the women who died had higher predicted risks than those who did not. It
# does not measure whether the risks are accurate. For that, read the ratio of observed to expected
# events (O/E), which tests the mean risk; the calibration slope, which tests whether the risks are
# too extreme; and, above all, the calibration curve.

# %%
validation = model.validate(validation_data)
validation

# %%
validation.calibration_plot()
plt.show()

# %% [markdown]
# The model ranks the later women as well as the earlier ones, but fewer of them died than it
# predicts: O/E is below 1, and part of the confidence band lies under the diagonal. The bootstrap
# could not have shown this, because it uses only the earlier years. The model should be
# [updated](2_update_a_model.py) before clinical use.
#
# ## Predict and publish
#
# Report a risk with its interval. `effective_n` is the number of similar women whose observed
# outcomes would estimate the risk with the same precision.

# %%
patient = {"age": 58, "size": "20-50", "grade": 3, "nodes": 4, "pgr": 20, "meno": 1}
model.predict_ci(patient)

# %% [markdown]
# The model file, the <a href="breast_report.html">report</a> and the <a
# href="breast_calculator.html">calculator</a> hold no patient's row, so they can be shared.

# %%
labels = {
    "died": "Death within three years",
    "age": "Age",
    "size": "Tumour size (mm)",
    "grade": "Grade",
    "nodes": "Positive nodes",
    "pgr": "Progesterone receptor",
    "meno": "After the menopause",
}
model.save("breast_model.json")
model.report(
    "breast_report.html",
    validation={"1990 onwards": validation_data},
    internal=internal_validation,
    labels=labels,
)
model.calculator("breast_calculator.html", labels=labels, units={"age": "years", "pgr": "fmol/l"})
cp.ClinicalModel.load("breast_model.json").predict_ci(patient)

# %% tags=["remove-cell"]
# These assertions check the statements in the text. The site does not display this cell.
assert sample_size.n < len(development_data)
assert len(model.params) - 1 == 9
assert is_censored_early.mean() < 0.02
assert validation.to_frame().upper["oe_ratio"] < 1
assert validation.to_frame().upper["auc"] > internal_validation.to_frame().estimate["auc"]
