"""Models of counts that vary more than a Poisson model allows. Simulated."""

import numpy as np

from benchmarks.studies.models import (
    EFFECTS,
    NOISY,
    PREDICTORS,
    compute_coverage,
    compute_effect_coverage,
    compute_prediction_coverage,
    declare_model,
    simulate_patients,
)
from clinpred import ClinicalModel, compare, cusum, oe_ratio, validate

MEAN_DISTRIBUTIONS = {
    "slightly overdispersed": lambda rng, mean: mean * rng.gamma(5, 0.2, len(mean)),
    "negative binomial": lambda rng, mean: mean * rng.exponential(size=len(mean)),
    "three times Poisson's variance": lambda rng, mean: rng.gamma(mean / 2, 2),
}


def simulate_counts(rng, events, distribution_name, shift=0.0):
    data = simulate_patients(rng, 4 * events, shift)
    return data.assign(
        count=rng.poisson(MEAN_DISTRIBUTIONS[distribution_name](rng, data.poisson.to_numpy()))
    )


def run_overdispersed(rng, events):
    new, results = simulate_patients(rng, 20), {}
    for distribution_name in MEAN_DISTRIBUTIONS:
        model = declare_model("poisson", simulate_counts(rng, events, distribution_name)).fit()
        results[f"interval: coefficient, {distribution_name}"] = compute_effect_coverage(
            model, "poisson"
        )
        results[f"interval: prediction, {distribution_name}"] = compute_prediction_coverage(
            model, new, "poisson"
        )
    updated = model.recalibrate(
        simulate_counts(rng, events, distribution_name, 0.4), method="slope"
    )
    results["interval: prediction after updating the slope, overdispersed"] = (
        compute_prediction_coverage(updated, simulate_patients(rng, 20, 0.4), "poisson")
    )
    true = ClinicalModel.from_coefficients(
        f"count ~ {PREDICTORS}",
        {"Intercept": -1.9} | EFFECTS,
        levels={"group": ["x", "y"]},
        family="poisson",
    )
    tested = true.recalibrate(
        simulate_counts(rng, events, "negative binomial"), method="closed_test"
    )
    results["alarm: closed test, overdispersed"] = tested.equation.history[-1].action != "none"
    plain = declare_model("poisson", simulate_patients(rng, 4 * events)).fit()
    results["alarm: Poisson counts taken as overdispersed"] = plain.equation.is_overdispersed
    return results


def run_reviewed(rng, events):
    results, risks = {}, {"outcome": "count", "risk": "poisson", "family": "poisson"}
    for distribution_name in MEAN_DISTRIBUTIONS:
        data = simulate_counts(rng, events, distribution_name)
        data = data.assign(site=rng.integers(10, size=len(data)), case=np.arange(len(data)))
        results[f"alarm: provider flag, {distribution_name}"] = (
            len(oe_ratio(data, by="site", peers=False, **risks).flagged) / 10
        )
        results[f"interval: O/E, {distribution_name}"] = compute_coverage(
            validate(data, **risks).table.loc[["oe_ratio"]], 1
        )
    return results


def run_mostly_zero(rng, events):
    """Seven in ten counts are 0, and the others are large, as days of ventilation are."""
    site = np.arange(3 * events) // 10
    data = {"site": site, "mean": 3 * rng.lognormal(0, 0.3, len(site))}
    data["count"] = rng.poisson(data["mean"] / 0.3 * (rng.random(len(site)) < 0.3))
    review = oe_ratio(data, outcome="count", risk="mean", by="site", family="poisson", peers=False)
    flagged = len(review.flagged) / (site[-1] + 1)
    return {"alarm: provider flag, 10 patients whose counts are mostly 0": flagged}


def run_monitored(rng, events):
    """With a run length of 20 times the cases, about one chart in 20 gives a false signal."""
    results = {}
    for distribution_name in list(MEAN_DISTRIBUTIONS)[1:]:
        data = simulate_counts(rng, events, distribution_name).assign(case=lambda d: d.index)
        chart = cusum(
            data, outcome="count", risk="poisson", family="poisson", order="case",
            run_length=20 * len(data),
        )  # fmt: skip
        results[f"alarm: CUSUM signal, {distribution_name}"] = len(chart.signals) > 0
    return results


def run_tested(rng, events):
    data = simulate_counts(rng, events, "negative binomial")
    models = {
        "small": declare_model("poisson", data),
        "large": declare_model("poisson", data, NOISY),
    }
    test = compare({name: model.fit() for name, model in models.items()}).tests["large"]
    return {"alarm: test of nested models, negative binomial": test.p_value < 0.05}


def run_exposed(rng, events):
    """Exposures whose logs have an SD of 1, so that a few counts carry most of the information."""
    mean = simulate_patients(rng, 2 * events).poisson.to_numpy() * rng.lognormal(0, 1, 2 * events)
    data = {"mean": mean, "count": rng.poisson(MEAN_DISTRIBUTIONS["negative binomial"](rng, mean))}
    table = validate(data, outcome="count", risk="mean", family="poisson").table
    truth = {"oe_ratio": 1, "calibration_intercept": 0, "calibration_slope": 1}
    label = "interval: {}, negative binomial with unequal exposures"
    return {label.format(k): compute_coverage(table.loc[[k]], v) for k, v in truth.items()}


run_monitored.replicate_fraction, run_mostly_zero.replicate_fraction = 0.4, 0.3
TRIALS = [run_overdispersed, run_reviewed, run_mostly_zero, run_monitored, run_tested, run_exposed]
