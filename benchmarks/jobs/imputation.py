"""Multiple imputation of a table in which every predictor is incomplete."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.harness import Job, RPeer
from clinpred import ClinicalModel


def simulate_incomplete(rows):
    """Return 15 continuous and 5 binary correlated predictors, each missing in 10% of the rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20)) + 0.6 * rng.normal(size=(rows, 1))
    x[:, 15:] = x[:, 15:] > 0.5
    y = rng.random(rows) < expit(0.1 * x.sum(1) - 1)
    return pd.DataFrame(x).add_prefix("x").mask(rng.random(x.shape) < 0.1).assign(y=1 * y)


def prepare_fit(rows):
    data = simulate_incomplete(rows)
    return lambda: ClinicalModel("y ~ .", data).fit(impute=20)


MICE = (
    "copies <- mice({data}, {count}, printFlag = FALSE); "
    "pool(lapply(complete(copies, 'all'), function(copy) glm(y ~ ., binomial, copy)))"
)
JOBS = [
    Job(
        "fit, 20 imputations of 20 columns",
        prepare_fit,
        rows=(40_000,),
        peers={
            "mice": RPeer(
                MICE.format(data="d", count=20),
                simulate_incomplete,
                ["mice"],
                warm_up=MICE.format(data="d[1:300, ]", count=2),
            )
        },
        targets={"mice": 10},
        scales=False,
    ),
]
