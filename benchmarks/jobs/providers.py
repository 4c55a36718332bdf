"""Provider reviews, the random-intercept fit and the CUSUM."""

import numpy as np

from benchmarks import cohorts
from benchmarks.harness import Job, Peer, RPeer
from clinpred.api.providers import cusum, oe_ratio

GLMER = (
    "glmer(day30 ~ rcs(age, 4) + sex + Killip + rcs(sysbp, 4) + rcs(pulse, 4) + miloc + pmi + smk"
    " + dia + ttr + weight + (1 | grps), d, binomial)"
)


def _simulate_patients(rows):
    return cohorts.simulate_patients(rows, hospitals=max(10, rows // 2500))


def prepare_review(rows):
    data = _simulate_patients(rows)
    return lambda: oe_ratio(data, outcome="y", risk="true_risk", by="hospital").to_frame()


def prepare_hierarchy(rows):
    rng = np.random.default_rng(1)
    data = cohorts.simulate_patients(rows, hospitals=140).assign(
        diagnosis=rng.integers(140, size=rows),
        admitted=np.datetime64("2024-01-01") + rng.integers(366, size=rows).astype("m8[D]"),
    )
    options = {"by": ["hospital", "diagnosis"], "date": "admitted"}
    return lambda: oe_ratio(data, outcome="y", risk="true_risk", **options).to_frame()


def prepare_suppression(rows):
    data = cohorts.simulate_patients(rows, hospitals=rows // 200)
    review = oe_ratio(data, outcome="y", risk="true_risk", by="hospital")
    return lambda: review.suppressed("cms").to_frame()


def prepare_scipy_p_values(rows):
    from scipy.stats import poisson_binom

    data = _simulate_patients(rows)

    def p_value(patients):
        distribution, observed = (
            poisson_binom(patients["true_risk"].to_numpy()),
            patients["y"].sum(),
        )
        low = distribution.cdf(observed) - distribution.pmf(observed) / 2
        return 2 * min(low, 1 - low)

    return lambda: [p_value(patients) for _, patients in data.groupby("hospital")]


def prepare_random_intercept(rows):
    from clinpred import ClinicalModel

    sites = ClinicalModel(cohorts.GUSTO_FORMULA, cohorts.load_gusto(rows)).fit().oe_ratio(by="grps")
    return sites.shrunken


def prepare_cusum(rows):
    data = _simulate_patients(rows).assign(turn=np.arange(rows))
    return lambda: cusum(data, outcome="y", risk="true_risk", order="turn", by="hospital")


SIZES = (300, 40_000, 1_000_000, 5_000_000)
JOBS = [
    Job(
        "O/E by provider",
        prepare_review,
        rows=SIZES,
        peers={"scipy p-values alone": Peer(prepare_scipy_p_values, rows=SIZES[-1:])},
        targets={"scipy p-values alone": 10},
    ),
    Job("O/E by 140 hospitals, 140 diagnoses and quarter", prepare_hierarchy, rows=SIZES[-1:]),
    Job("suppression of providers with 200 patients", prepare_suppression, rows=(1_000_000,)),
    Job(
        "random intercepts for GUSTO-I's 121 sites",
        prepare_random_intercept,
        rows=(cohorts.GUSTO_ROWS,),
        peers={"glmer": RPeer(GLMER, cohorts.load_gusto, packages=("lme4", "rms"))},
        targets={"glmer": 10},
        scales=False,
    ),
    Job("CUSUM with solved thresholds", prepare_cusum),
]
