"""Reviews of providers: flags against peers, unequal dispersion, clusters and censoring.

The methods were developed on the scenarios in ``DEVELOPMENT``. Those in ``CHECKS`` came afterwards.
"""

from functools import partial

import numpy as np
from scipy.special import expit, ndtr

from benchmarks.simulation import Alarm, Detection, Interval, Scenario
from clinpred import oe_from_counts, oe_ratio


def summarise_flags(table, outlier_count=0):
    """Return the false flags of the in-control providers, and the power for the first others."""
    results = {}
    for column in table.columns.intersection(["peer_flag", "flag"]):
        flags = table[column].to_numpy()
        if column == "peer_flag" or "peer_flag" not in table:
            results[column] = Alarm(np.isin(flags[outlier_count:], ["high", "low"]))
            if outlier_count:
                results[f"{column} of an outlier"] = Detection(flags[:outlier_count] == "high")
    return results


def draw_sizes(rng, provider_count, size, size_sd):
    return np.ceil(size * rng.lognormal(0, size_sd, provider_count)).astype(int)


def simulate_patients(
    rng, provider_count=50, size=400, size_sd=0.0, mean=-2.55, odds_ratio=1.0, slope=1.0,
    case_mix_sd=0.0, between_sd=0.0, outlier_count=0,
):  # fmt: skip
    """Risks average 10% by default. The odds of the first ``outlier_count`` providers double."""
    provider = np.arange(provider_count).repeat(draw_sizes(rng, provider_count, size, size_sd))
    score = rng.normal(mean, case_mix_sd, provider_count)[provider] + rng.normal(size=len(provider))
    effects = rng.normal(np.log(odds_ratio), between_sd, provider_count)
    effects[:outlier_count] += np.log(2)
    died = rng.random(len(score)) < expit(mean + slope * (score - mean) + effects[provider])
    data = {"provider": provider, "died": died, "risk": expit(score)}
    review = oe_ratio(data, outcome="died", risk="risk", by="provider")
    return summarise_flags(review.to_frame(), outlier_count)


def simulate_totals(
    rng, provider_count=50, size=40, size_sd=0.7, factor=1.0, between_sd=0.0, drift=1.0
):
    """Totals whose variance is ``factor`` times Poisson's, or whose log rates vary."""
    expected = size * rng.lognormal(0, size_sd, provider_count)
    mean = drift * expected * rng.lognormal(0, between_sd, provider_count)
    if factor > 1:
        mean = rng.gamma(mean / (factor - 1), factor - 1)
    data = {"observed": rng.poisson(mean), "expected": expected}
    return summarise_flags(
        oe_from_counts(data, observed="observed", expected="expected").to_frame()
    )


def simulate_dispersions(
    rng, provider_count=30, size=50, size_sd=0.0, variable_count=10, shapes=(0.5, 20), mean=4.0,
    is_lognormal=False,
):  # fmt: skip
    """The variance is mean + mean**2 / shape, with a small shape in the first providers."""
    provider = np.arange(provider_count).repeat(draw_sizes(rng, provider_count, size, size_sd))
    shape = np.where(provider < variable_count, *shapes)
    expected, sd = mean * rng.lognormal(0, 0.4, len(shape)), np.sqrt(np.log1p(1 / shape))
    frailty = rng.lognormal(-(sd**2) / 2, sd) if is_lognormal else rng.gamma(shape, 1 / shape)
    data = {"provider": provider, "days": rng.poisson(expected * frailty), "expected": expected}
    review = oe_ratio(data, outcome="days", risk="expected", by="provider", family="poisson")
    table = review.to_frame()
    return {
        f"{column} in {kind} providers": Alarm(table[column].iloc[rows].isin(["high", "low"]))
        for kind, rows in (
            ("variable", slice(variable_count)),
            ("other", slice(variable_count, None)),
        )
        for column in ("flag", "peer_flag")
    }


def summarise_ratios(review):
    """Return the intervals of a review in which every true ratio is 1."""
    table, overall = review.to_frame(), review.overall
    results = {
        "O/E of a provider": Interval(table["estimate"], table["lower"], table["upper"], 1),
        "overall O/E": Interval(overall["estimate"], overall["lower"], overall["upper"], 1),
    }
    return results | summarise_flags(table)


def simulate_clusters(
    rng, provider_count=10, cluster_count=200, size=4, size_sd=None, sd=2.0, mean=-1.5
):
    """Clusters share a latent normal term. The predictions are the true marginal risks."""
    total = provider_count * cluster_count
    sizes = (
        rng.geometric(1 / size, total) if size_sd is None else draw_sizes(rng, total, size, size_sd)
    )
    cluster = np.arange(total).repeat(sizes)
    risk = expit(rng.normal(mean, 0.8, len(cluster)))
    latent = (sd * rng.normal(size=total)[cluster] + rng.normal(size=len(risk))) / np.hypot(sd, 1)
    data = {
        "provider": cluster // cluster_count,
        "unit": cluster,
        "y": ndtr(latent) < risk,
        "p": risk,
    }
    return summarise_ratios(oe_ratio(data, outcome="y", risk="p", by="provider", cluster="unit"))


def simulate_censoring(rng, provider_count=10, size=300, log_ratio=0.7, follow_up_sd=0.0):
    """The hazard of censoring rises with risk by ``log_ratio`` per SD, and varies by provider."""
    provider = np.arange(provider_count).repeat(size)
    score = rng.normal(size=len(provider))
    hazard = 0.06 * np.exp(0.8 * score)
    censoring_hazard = 0.1 * np.exp(
        log_ratio * score + rng.normal(0, follow_up_sd, provider_count)[provider]
    )
    times = rng.exponential(1 / np.array([hazard, censoring_hazard]))
    data = {
        "provider": provider,
        "time": times.min(0),
        "died": times[0] < times[1],
        "p": -np.expm1(-5 * hazard),
    }
    return summarise_ratios(
        oe_ratio(data, outcome="Surv(time, died)", risk="p", by="provider", horizon=5)
    )


def define(name, simulate, replicate_count=200, **options):
    return Scenario(name, partial(simulate, **options), replicate_count)


DEVELOPMENT = [
    define("50 providers, calibrated model", simulate_patients),
    define("50 providers, odds drifted by 0.75", simulate_patients, odds_ratio=0.75),
    define("50 providers, slope 0.7", simulate_patients, slope=0.7, case_mix_sd=0.4),
    define("50 totals, variance 4.5 times Poisson's", simulate_totals, factor=4.5),
    define("50 totals, SD 0.3 between log rates", simulate_totals, between_sd=0.3),
    define(
        "10 totals, SD 0.3 between log rates",
        simulate_totals,
        600,
        provider_count=10,
        between_sd=0.3,
    ),
    define(
        "20 totals, variance 4.5 times Poisson's",
        simulate_totals,
        400,
        provider_count=20,
        factor=4.5,
    ),
    define("50 providers, 1 with doubled odds", simulate_patients, outlier_count=1),
    define("50 providers, 5 with doubled odds", simulate_patients, outlier_count=5),
    define(
        "15 providers, 3 with doubled odds, drift 0.75",
        simulate_patients,
        provider_count=15,
        outlier_count=3,
        odds_ratio=0.75,
    ),
    define("Counts, 10 of 30 providers more variable", simulate_dispersions),
    define(
        "Counts of 15 patients, 10 of 30 providers more variable", simulate_dispersions, size=15
    ),
    define("Providers of 200 patients with about 4 admissions each", simulate_clusters, sd=1.0),
    define(
        "Providers of 30 patients with about 4 admissions each",
        simulate_clusters,
        cluster_count=30,
        sd=1.0,
    ),
    define("Providers of 300, censoring that depends on risk", simulate_censoring),
]
CHECKS = [
    define(
        "140 unequal providers, drift 1.3, slope 0.8, SD 0.12",
        simulate_patients,
        60,
        provider_count=140,
        size_sd=0.8,
        odds_ratio=1.3,
        slope=0.8,
        case_mix_sd=0.3,
        between_sd=0.12,
    ),
    define(
        "12 unequal providers, risk 60%, SD 0.3",
        simulate_patients,
        400,
        provider_count=12,
        size=150,
        size_sd=0.6,
        mean=0.5,
        between_sd=0.3,
    ),
    define(
        "80 providers of 30, risk 3%, drift 1.5",
        simulate_patients,
        100,
        provider_count=80,
        size=30,
        size_sd=1.0,
        mean=-4,
        odds_ratio=1.5,
    ),
    define(
        "100 very unequal totals, variance 3 times Poisson's",
        simulate_totals,
        provider_count=100,
        size=15,
        size_sd=1.5,
        factor=3,
        drift=0.8,
    ),
    define(
        "30 totals of 500, SD 0.1 between log rates",
        simulate_totals,
        300,
        provider_count=30,
        size=500,
        between_sd=0.1,
    ),
    define(
        "40 totals of 3, SD 0.6 between log rates",
        simulate_totals,
        300,
        provider_count=40,
        size=3,
        between_sd=0.6,
    ),
    define(
        "Counts, 3 of 40 unequal providers much more variable",
        simulate_dispersions,
        300,
        provider_count=40,
        size=60,
        size_sd=0.7,
        variable_count=3,
        shapes=(0.3, 50),
        mean=2,
    ),
    define(
        "Lognormal counts, 10 of 20 providers more variable",
        simulate_dispersions,
        provider_count=20,
        size=100,
        shapes=(0.7, 5),
        mean=7,
        is_lognormal=True,
    ),
    define(
        "Providers of 5 unequal clusters of 40",
        simulate_clusters,
        cluster_count=5,
        size=40,
        size_sd=0.6,
        sd=0.35,
    ),
    define(
        "Providers of 100 patients with a rare, strongly repeated event",
        simulate_clusters,
        cluster_count=100,
        mean=-3,
    ),
    define(
        "Providers of 100 with unequal censoring that depends on risk",
        simulate_censoring,
        150,
        provider_count=15,
        size=100,
        log_ratio=0.4,
        follow_up_sd=0.5,
    ),
]
SCENARIOS = DEVELOPMENT + CHECKS
