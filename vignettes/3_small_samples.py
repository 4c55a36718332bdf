# %% [markdown]
# # Small samples and uncertainty
#
# A model from a small study can have good apparent performance and still give a patient a risk that
# another sample of the same size would not reproduce. We draw a small study from the Rotterdam
# breast cancer cohort, and hold out the other women to measure the true performance.

# %%
import matplotlib.pyplot as plt
import pandas as pd

import clinpred as cp

cohort = cp.datasets.load("rotterdam")
ends_before_horizon = cohort.dtime <= 3 * 365.25
cohort["died"] = (ends_before_horizon & (cohort.death == 1)).astype(int)
cohort = cohort[~ends_before_horizon | (cohort.death == 1)]  # the outcome at three years is known

study_data = cohort.sample(250, random_state=1)
holdout_data = cohort.drop(study_data.index)

# %% [markdown]
# ## Check the sample size first

# %%
formula = "died ~ age + meno + size + grade + log(nodes + 1) + log(pgr + 1) + log(er + 1) + chemo"
sample_size = cp.sample_size.development(auc=0.75, parameters=9, prevalence=study_data.died.mean())
print(f"Needed: {sample_size.n:,} women.")
print(f"The study has {len(study_data)}, of whom {study_data.died.sum()} died.")

# %% [markdown]
# ## Three ways to fit
#
# Maximum likelihood overfits a small sample. Backward selection does not solve this, because it
# uses the same limited data to choose the terms. Ridge regression shrinks the coefficients towards
# zero, with a penalty that is tuned by cross-validation.
#
# The bootstrap repeats the selection and the tuning in every resample. Bootstrapping only the final
# terms would hide much of the optimism.

# %%
models = {
    "maximum likelihood": cp.ClinicalModel(formula, study_data).fit(),
    "backward selection": cp.ClinicalModel(formula, study_data).fit(select="backward"),
    "ridge": cp.ClinicalModel(formula, study_data).fit("ridge"),
}
bootstraps = {name: model.bootstrap() for name, model in models.items()}

metric_names = ["auc", "calibration_slope"]
performance = pd.concat(
    {name: result.to_frame().loc[metric_names] for name, result in bootstraps.items()}
)
performance["in the other women"] = pd.concat(
    {name: model.validate(holdout_data).to_frame().estimate for name, model in models.items()}
)
performance[["apparent", "estimate", "lower", "upper", "in the other women"]].round(2)

# %% [markdown]
# `estimate` is the optimism-corrected value. It is nearly unbiased, and its wide interval shows how
# imprecise one small study is. Change `random_state` above to see how much the last column varies.
# A penalty also improves performance only on average, because it is tuned on the same few patients.
#
# ## Would another sample choose the same predictors?

# %%
bootstraps["backward selection"].selection_frequency()

# %% [markdown]
# ## Would another sample give the same risks?
#
# The plot compares each woman's risk from our model with her risks from the models fitted to the
# resamples.

# %%
instability = bootstraps["ridge"].instability(threshold=0.2)
instability.plot()
plt.show()

# %% [markdown]
# If women above 20% were offered more treatment, this is how often the advice would change.

# %%
instability.plot(kind="classification")
plt.show()

# %% [markdown]
# ## What to tell a patient
#
# The interval is the uncertainty about the risk of women with these characteristics, if the form of
# the model is right. `effective_n` says the same in plainer terms: the estimate is as good as
# following that many such women. Both models here are fitted by maximum likelihood.

# %%
sampled_rows = holdout_data.sample(4, random_state=2)
patients = sampled_rows.set_axis(["A", "B", "C", "D"])
study_model = models["maximum likelihood"]
cohort_model = cp.ClinicalModel(formula, cohort.drop(sampled_rows.index)).fit()
risks = {
    "small study": study_model.predict_ci(patients),
    "whole cohort": cohort_model.predict_ci(patients),
}
pd.concat(risks).round({"estimate": 2, "lower": 2, "upper": 2, "effective_n": 0})

# %% [markdown]
# For a decision, ask how likely it is that the risk lies above the threshold. The best choice still
# follows the estimate. A probability near one half says that more data could change it.

# %%
uncertainty = study_model.uncertainty(patients)
uncertainty.probability_above(0.2).round(2)

# %%
uncertainty.plot(threshold=0.2)
plt.show()

# %% [markdown]
# Precision differs between patients. Intervals are wider where the risk is nearer one half, and in
# groups that were rare in the study. `link_width` is the width on the logit scale, which shows only
# the second effect.

# %%
study_model.uncertainty(holdout_data).width_by("size").round(2)

# %% [markdown]
# No fitting method compensates for a small sample. If the intervals are too wide for the decision,
# collect more data, or [update an existing model](2_update_a_model.py), which needs far fewer
# patients.

# %% tags=["remove-cell"]
# These assertions check the statements in the text. The site does not display this cell.
assert sample_size.n > len(study_data)
assert len(study_model.params) - 1 == 9
auc = performance.xs("auc", level=1)
assert (auc["apparent"] > auc["in the other women"]).all()
