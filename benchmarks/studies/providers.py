"""False flags and coverage of provider reviews. ``events`` is the total over all providers."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from clinpred.api.providers import cusum, oe_from_counts, oe_ratio, standardised_rates

PROVIDERS = 20


def _simulate_patients(rng, sizes, risk, sd=0.0):
    """Patients whose risks centre on ``risk``, in providers whose log odds ratios have ``sd``."""
    codes = np.repeat(np.arange(len(sizes)), sizes)
    linear_predictor = logit(risk) + rng.normal(0, 0.7, len(codes))
    true = expit(linear_predictor + rng.normal(0, sd, len(sizes))[codes])
    y = rng.random(len(codes)) < true
    return pd.DataFrame({"provider": codes, "y": y, "risk": expit(linear_predictor), "true": true})


def _draw_sizes(rng, events, risk):
    return 1 + rng.poisson(rng.gamma(3, events / risk / PROVIDERS / 3, PROVIDERS))


def _run_review(data, **options):
    return oe_ratio(
        data, **{"outcome": "y", "risk": "risk", "by": "provider", "peers": False} | options
    )


def _compute_flag_rate(review):
    return len(review.flagged) / len(review.to_frame())


def _compute_coverage(result, truth):
    table = result.to_frame().assign(truth=truth).dropna(subset="estimate")
    return float(table["truth"].between(table["lower"], table["upper"]).mean())


def _compute_true_ratios(data):
    sums = data.groupby("provider")[["true", "risk"]].sum()
    return sums["true"] / sums["risk"]


def run_wide_range(rng, events):
    """Risks from 1% to 60% and 20 to 2,000 patients a provider, whatever ``events`` is."""
    risk = np.exp(rng.uniform(np.log(0.01), np.log(0.6)))
    sizes = np.exp(rng.uniform(np.log(20), np.log(2000), 40)).astype(int)
    varied = _simulate_patients(rng, sizes, risk, rng.uniform(0.1, 0.5))
    return {
        "alarm: provider flag": _compute_flag_rate(
            _run_review(_simulate_patients(rng, sizes, risk))
        ),
        "alarm: overdispersed provider flag": _compute_flag_rate(
            _run_review(varied, overdispersion=True)
        ),
    }


def run_ratios(rng, events):
    data = _simulate_patients(rng, _draw_sizes(rng, events, 0.15), 0.15, sd=0.3)
    review, truth = _run_review(data), _compute_true_ratios(data)
    return {
        "interval: provider O/E": _compute_coverage(review, truth),
        "interval: shrunken provider O/E": _compute_coverage(review.shrunken(), truth),
    }


def run_counts(rng, events):
    expected = rng.gamma(3, events / PROVIDERS / 3, PROVIDERS)
    varied = expected * rng.lognormal(0, 0.3, PROVIDERS)
    data = {"same": rng.poisson(expected), "varied": rng.poisson(varied), "e": expected}
    same = oe_from_counts(data, observed="same", expected="e")
    wide = oe_from_counts(data, observed="varied", expected="e", overdispersion=True)
    return {
        "alarm: provider flag from counts": _compute_flag_rate(same),
        "alarm: overdispersed provider flag from counts": _compute_flag_rate(wide),
        "alarm: test of overdispersion": float(same.dispersion.p_value < 0.05),
    }


def run_censored(rng, events):
    data = _simulate_patients(rng, _draw_sizes(rng, events, 0.2), 0.2)
    onset, end = rng.exponential(-1 / np.log1p(-data["risk"])), rng.uniform(0, 2, len(data))
    data = data.assign(time=np.minimum(onset, end), status=onset <= end)
    review = _run_review(data, outcome="Surv(time, status)", horizon=1)
    return {
        "interval: provider O/E at a horizon": _compute_coverage(review, 1.0),
        "interval: overall O/E at a horizon": float(review.overall["p_value"] >= 0.05),
    }


def run_sampled(rng, events):
    data = _simulate_patients(rng, _draw_sizes(rng, 3 * events, 0.15), 0.15)
    data["weight"] = np.where(data["risk"] > 0.2, 1.5, 6) * np.where(data["y"], 1, 2)
    data = data[rng.random(len(data)) < 1 / data["weight"]]
    review = _run_review(data, weights="weight", weight_type="sampling")
    return {
        "interval: provider O/E, sampling weights": _compute_coverage(review, 1.0),
        "interval: overall O/E, sampling weights": float(review.overall["p_value"] >= 0.05),
    }


def run_direct(rng, events):
    rates, shares = np.array([0.01, 0.03, 0.1]), np.array([0.5, 0.3, 0.2])
    years = np.array([0.2, 0.3, 0.5]) * events / 0.061
    data = {"band": range(3), "years": years, "events": rng.poisson(years * rates)}
    result = standardised_rates(
        data, observed="events", n="years", strata="band", standard=dict(enumerate(shares))
    )
    return {"interval: directly standardised rate": _compute_coverage(result, rates @ shares)}


def run_monitored(rng, events):
    """With a run length of 20 times the cases, about one chart in 20 gives a false signal."""
    data = _simulate_patients(rng, [5 * events], 0.2).assign(case=np.arange(5 * events))
    chart = cusum(data, outcome="y", risk="risk", order="case", run_length=100 * events)
    return {"alarm: CUSUM signal in a twentieth of its run length": len(chart.signals) > 0}


run_monitored.replicate_fraction = 0.5
TRIALS = [
    run_wide_range,
    run_ratios,
    run_counts,
    run_censored,
    run_sampled,
    run_direct,
    run_monitored,
]
