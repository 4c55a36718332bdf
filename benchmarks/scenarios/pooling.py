"""Bias, width and coverage of metrics pooled over centres. Simulated.

The truth is each metric's mean over the population of centres, on the scale of its pooling.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

import clinpred as cp
from benchmarks.simulation import Alarm, Detection, Interval, Scenario
from clinpred.metrics.registry import METRICS
from clinpred.numerics.inference.intervals import transform_from_scale
from clinpred.numerics.likelihoods.glm import solve_intercept_shift
from clinpred.numerics.links import CLOGLOG, LOGIT

NORMALS = ndtri((np.arange(200) + 0.5) / 200)
POPULATION_CENTRES = 20_000
LABELS = {
    "oe_ratio": "O/E",
    "calibration_intercept": "intercept",
    "calibration_slope": "slope",
    "auc": "AUC",
    "brier": "Brier score",
    "scaled_brier": "scaled Brier score",
}


@dataclass(frozen=True, eq=False)
class Study:
    """Centres with log-uniform sizes. ``small_shift`` applies to those below the median size."""

    centre_count: int
    size_range: tuple[int, int]
    mean: float = -2.0
    intercept_sd: float = 0.2
    small_shift: float = 0.0
    slope_sd: float = 0.0
    case_mix_sd: float = 0.0
    is_timed: bool = False
    has_two_stage: bool = False

    @property
    def link(self):
        return CLOGLOG if self.is_timed else LOGIT

    def draw_centres(self, rng, count):
        """Return each centre's size, mean linear predictor, true mean of it, and slope."""
        quantiles, (low, high) = rng.random(count), self.size_range
        means = rng.normal(self.mean, self.case_mix_sd, count)
        shifts = rng.normal(self.small_shift * (quantiles < 0.5), self.intercept_sd)
        sizes = np.rint(low * (high / low) ** quantiles).astype(int)
        return sizes, means, means + shifts, rng.normal(1, self.slope_sd, count)

    @cached_property
    def true_values(self):
        """The metrics of many centres, on the scale of their pooling."""
        _, means, true_means, slopes = self.draw_centres(
            np.random.default_rng(0), POPULATION_CENTRES
        )
        linear_predictor = means[:, None] + NORMALS
        risk = self.link.inverse(linear_predictor)
        true_risk = self.link.inverse(true_means[:, None] + slopes[:, None] * NORMALS)
        observed, controls = true_risk.mean(1), 1 - true_risk
        pairs = (true_risk * (controls.cumsum(1) - controls / 2)).sum(1)
        brier = (true_risk * (1 - risk) ** 2 + controls * risk**2).mean(1)
        return {
            "oe_ratio": np.log(observed / risk.mean(1)),
            "calibration_intercept": solve_intercept_shift(
                self.link, linear_predictor, np.ones(risk.shape), observed
            ),
            "calibration_slope": slopes,
            "auc": logit(pairs / true_risk.sum(1) / controls.sum(1)),
            "brier": logit(brier),
            "scaled_brier": 1 - brier / (observed * (1 - observed)),
        }

    def validate(self, rng):
        sizes, means, true_means, slopes = self.draw_centres(rng, self.centre_count)
        centre = np.arange(len(sizes)).repeat(sizes)
        z = rng.normal(size=len(centre))
        true_predictor = true_means[centre] + slopes[centre] * z
        data = pd.DataFrame({"centre": centre, "risk": self.link.inverse(means[centre] + z)})
        if not self.is_timed:
            data["y"] = rng.random(len(z)) < self.link.inverse(true_predictor)
            return cp.validate(data, outcome="y", risk="risk", by="centre")
        time = rng.exponential(np.exp(-true_predictor))
        censoring = rng.exponential(rng.uniform(1, 4, len(sizes))[centre])
        data = data.assign(time=np.minimum(time, censoring), status=time <= censoring)
        return cp.validate(data, outcome="Surv(time, status)", risk="risk", by="centre", horizon=1)

    def compare_mean(self, table, name):
        truth = transform_from_scale(self.true_values[name].mean(), METRICS[name].scale)
        return Interval(*table.loc[name, ["estimate", "lower", "upper"]], truth)

    def __call__(self, rng):
        validation = self.validate(rng)
        table = validation.pooled().to_frame()
        results = {label: self.compare_mean(table, name) for name, label in LABELS.items()}
        limits = table.loc["oe_ratio", ["estimate", "prediction_lower", "prediction_upper"]]
        results["a new centre's O/E"] = Interval(*limits, np.exp(self.true_values["oe_ratio"]))
        kind = Detection if self.small_shift else Alarm
        results["effect of size on O/E"] = kind(table.p_size["oe_ratio"] < 0.05)
        if self.has_two_stage:
            table = validation.pooled(method="two_stage").to_frame()
            results['O/E, `method="two_stage"` (not a default)'] = self.compare_mean(
                table, "oe_ratio"
            )
        return results


STUDIES = {
    "30 centres, the small ones worse": Study(30, (15, 400), small_shift=0.5, has_two_stage=True),
    "40 centres with 0 to 5 events, and no heterogeneity": Study(40, (5, 60), -3, 0),
    "8 centres that differ in case mix and slope": Study(
        8, (100, 1000), -1.5, 0.4, slope_sd=0.25, case_mix_sd=0.7
    ),
    "18 centres of 5 to 60 censored patients": Study(18, (5, 60), -0.7, is_timed=True),
}
SCENARIOS = [Scenario(name, study, 200) for name, study in STUDIES.items()]
