import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from scipy.special import expit
from threadpoolctl import threadpool_limits

import clinpred as cp
from clinpred.families.outcome import Outcome
from clinpred.frames.rows import Weighting
from clinpred.metrics.predictions import RiskColumn, build_predictions

threadpool_limits(1)  # the tests themselves run in parallel
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """Return values that the R script of the same name in tests/reference computed."""
    return lambda name: json.loads((Path(__file__).parent / f"reference/{name}.json").read_text())


@pytest.fixture(scope="session")
def wilms():
    """Return the third National Wilms Tumor Study, for development, and the fourth."""
    data = cp.datasets.load("nwtco")
    return data[data.study == 3], data[data.study == 4]


@pytest.fixture(scope="session")
def relapse(wilms):
    """Return the model of tests/reference/models.R."""
    return cp.ClinicalModel("rel ~ C(stage) + C(histol) + rcs(age, 4)", wilms[0]).fit()


@pytest.fixture(scope="session")
def simulate_cohort():
    """Simulated patients, of whose ``columns`` normal predictors only x0 and x1 matter."""

    def simulate_patients(n, seed=0, columns=3, effect=1.0, intercept=-1.0):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(n, columns))).add_prefix("x")
        linear_predictor = intercept + effect * (data.x0 + 0.5 * data.x1)
        time, censoring_time = rng.exponential(np.exp(-linear_predictor)), rng.uniform(0, 4, n)
        return data.assign(
            truth=expit(linear_predictor),
            y=rng.binomial(1, expit(linear_predictor)),
            count=rng.poisson(np.exp(linear_predictor.clip(upper=10))),
            value=linear_predictor + rng.normal(size=n),
            time=np.minimum(time, censoring_time),
            status=(time <= censoring_time).astype(int),
            site=rng.choice(list("abcde"), n),
        )

    return simulate_patients


@pytest.fixture
def wilms_scores():
    """Return the cohort and the three scores of tests/reference/utility.R."""
    d = cp.datasets.load("nwtco")
    return d.assign(
        y=d.rel,
        a=expit(-2.6 + 0.35 * d.stage),
        b=expit(-4.6 + 0.35 * d.stage + 1.7 * d.histol),
        c=expit(-4.9 + 0.3 * d.stage + 1.8 * d.histol + 0.008 * d.age),
        w=1 + d.seqno % 4,
    )


@pytest.fixture
def breast():
    """Return the competing-risks cohort and the two scores of tests/reference/utility.R."""
    d = cp.datasets.load("rotterdam")
    nodes = np.minimum(d.nodes, 15)
    return d.assign(
        time=np.ceil(d.rtime / 30),
        cause=np.where(d.recur == 1, 1, 2 * d.death),
        old=expit(-1 + 0.15 * nodes),
        new=expit(-2.4 + 0.17 * nodes + 0.5 * d.grade),
        w=1 + d.pid % 3,
    )


@pytest.fixture(scope="session")
def name_predictions():
    """Columns of risks as named predictions; ``kind`` is the kind of the weights in ``w``."""

    def build_named_predictions(
        data, *risks, outcome="y", horizon=None, kind=None, by=(), family=None
    ):
        frame = pd.DataFrame(data)
        parsed_outcome = Outcome.from_text(frame, outcome, family, 1 if horizon else None)
        weighting = Weighting.from_options(kind and "w", kind)
        predictors = [RiskColumn(name, parsed_outcome) for name in risks]
        predictions = build_predictions(
            frame, parsed_outcome, predictors, horizon=horizon, weighting=weighting, groups=by
        )
        return dict(zip(risks, predictions, strict=True))

    return build_named_predictions
