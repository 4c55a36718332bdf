# %% [markdown]
# # A hospital's quarterly review
#
# Which trusts have more deaths than their patients' risks explain, and what changed this quarter?
# We go from an extract of spells to the board paper. [From extract to board
# paper](../docs/board-paper.md) does the same from the command line.
#
# The spells are simulated, so that we know the truth. There are 24 trusts and two years. Care
# improves everywhere in the second year, and in its last six months the odds of dying of sepsis
# rise five-fold in trust T07.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import clinpred as cp

rng, size = np.random.default_rng(1), 100_000
trust, age = rng.choice(24, size, p=rng.dirichlet([12] * 24)) + 1, rng.integers(10, 100, size)
diagnosis = rng.choice(["Heart failure", "Hip fracture", "Pneumonia", "Sepsis", "Stroke"], size)
admitted = pd.Timestamp("2024-04-01") + pd.to_timedelta(rng.integers(730, size=size), "D")
log_odds = (
    0.04 * age
    + np.where(diagnosis == "Sepsis", -4, -5)
    + np.log(0.75) * (admitted >= "2025-04-01")
    + np.log(5) * ((trust == 7) & (diagnosis == "Sepsis") & (admitted >= "2025-10-01"))
)
spells = pd.DataFrame(
    {
        "spell": range(size),
        "trust": [f"T{code:02}" for code in trust],
        "trust_name": [f"Example {code} NHS Trust" for code in trust],
        "specialty": np.where(diagnosis == "Hip fracture", "Surgery", "Medicine"),
        "diagnosis": diagnosis,
        "admitted": admitted,
        "age": age,
        "died": rng.binomial(1, 1 / (1 + np.exp(-log_odds))),
    }
)

# %% [markdown]
# ## The case-mix model
#
# Adjust only for what was known on admission. Length of stay predicts death, but it is partly a
# result of care, so adjusting for it could hide what the review should detect. Any severity that
# the model omits is attributed to the trust, so a real review needs more than age.
#
# `fit_by` gives each diagnosis group its own model. We fit the adults of the first year, and then
# check whether the model still holds.

# %%
adults = spells[spells.age >= 18]
first_year = adults[adults.admitted < "2025-04-01"]
model = cp.ClinicalModel("died ~ rcs(age, 3)", first_year, fit_by="diagnosis").fit()
drift = model.monitor_drift(adults, date="admitted", year_start="April")
drift.plot()
plt.show()

# %% [markdown]
# The model expects too many deaths in the second year. That matters for the choice of question.
#
# ## Two questions
#
# One call removes duplicate spells, selects the adults, assigns financial quarters, and reviews
# each trust and its specialties.

# %%
review = model.oe_ratio(
    spells,
    id="spell",
    where="age >= 18",
    by=["trust", "specialty"],
    date="admitted",
    year_start="April",
    names="trust_name",
    highlight="T07",
    event_label="deaths",
)
trusts = review.aggregate(["trust", "quarter"])
latest = trusts.select_period()
pd.crosstab(latest.to_frame()["flag"], latest.to_frame()["peer_flag"])

# %% [markdown]
# `flag` compares a trust with the model, and calls many trusts low only because the model is out of
# date. `peer_flag` compares it with the other trusts in the same quarter, and allows for their
# usual variation. The board paper leads with `peer_flag`.

# %%
latest.plot(peers=True)
plt.show()

# %% [markdown]
# T09 stands as far out as T07, although we gave it no excess risk. About one result in twenty is
# flagged when nothing is wrong, and a few lie far beyond the limits. A run of high results says
# more: only T07 was also high against its peers in the quarter before. The trend below is against
# the model, so it also shows the fall in every trust.

# %%
trusts.trend_plot(providers=["T07", "T09"])
plt.show()

# %% [markdown]
# ## Behind the flag
#
# A drill-down divides a trust's excess deaths by any column.

# %%
parts = review.drill_down("T07", by="diagnosis", period=review.periods[-1]).to_frame()
parts[["observed", "expected", "excess", "estimate", "flag"]].round(1)

# %% [markdown]
# Check the coding first, then the case mix, and only then the care. Deaths at low risk are a good
# place to start reading case notes. This list identifies patients, so no report contains it.

# %%
review.list_low_risk_events("T07", period=review.periods[-1])[["spell", "predicted_risk"]].head()

# %% [markdown]
# ## For the board, and for the public
#
# The <a href="review.html">board paper</a> opens with what changed and who needs a look, and the
# <a href="review.xlsx">workbook</a> has its tables. The <a href="review_public.html">public
# paper</a> hides small counts, and any others from which they could be worked out.

# %%
for path in ("review.html", "review.xlsx"):
    review.report(path, title="Deaths in hospital", drill_down="diagnosis")
trusts.suppressed("nhs").report("review_public.html", title="Deaths in hospital")

# %% [markdown]
# ## Between reviews
#
# A risk-adjusted cumulative sum (CUSUM) accumulates the evidence after every spell, so it need not
# wait for the end of a quarter. It compares each trust with the model, so first refit the model to
# the six months before monitoring starts. Fix two values in advance: the odds ratio to detect, and
# the mean number of spells before a false signal.

# %%
updated_model = model.recalibrate(
    adults[adults.admitted.between("2025-04-01", "2025-09-30")], method="refit"
)
recent = adults[adults.admitted >= "2025-10-01"]
chart = cp.cusum(
    recent.assign(risk=updated_model.predict(recent)),
    outcome="died",
    risk="risk",
    order="admitted",
    by="trust",
    odds_ratio=1.5,
    run_length=100_000,
    names="trust_name",
    event_label="deaths",
)
chart.plot()
plt.show()

# %% [markdown]
# T07 signals first. The chance run of deaths in T09 signals too, since these are the same data.
# Each step of this chart shows single patients, so it is for the analyst. The
# <a href="cusum.html">CUSUM report</a> draws each trust by month, and shows none.

# %%
chart.report("cusum.html")
chart.signals[["provider", "order"]]

# %% tags=["remove-cell"]
# These assertions check the statements in the text. The site does not display this cell.
table = latest.to_frame()
assert table.index[table["peer_flag"] == "high"].tolist() == ["T07", "T09"]
previous = trusts.select_period(review.periods[-2]).to_frame()
assert (previous.loc[["T07", "T09"], "peer_flag"] == "high").tolist() == [True, False]
assert (table["flag"] == "low").sum() >= 6 > (table["peer_flag"] == "low").sum()
assert latest.overall["upper"] < 0.9
assert parts.index[0] == "Sepsis"
assert chart.signals.sort_values("order")["provider"].tolist() == ["T07", "T09"]
