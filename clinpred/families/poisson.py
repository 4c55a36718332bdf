"""Counts whose variance equals their mean."""

from clinpred.families.glm import POWER_LINKS, GlmFamily
from clinpred.families.target import Target
from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.numerics.counts.overdispersion import detect_overdispersion
from clinpred.numerics.links import LOG


class Poisson(GlmFamily):
    """Poisson counts. Overdispersed counts and 0/1 outcomes get a sandwich covariance."""

    name, title, statsmodels_name = "poisson", "Poisson", "Poisson"
    target, standard_link, link_names = Target.COUNT, LOG, ("log", *POWER_LINKS)

    def is_risk_ratio(self, y: FloatArray, offset: FloatArray | None) -> bool:
        """Recognise the modified Poisson regression of Zou (2004)."""
        return self.is_standard and offset is None and bool(((y == 0) | (y == 1)).all())

    def detect_overdispersion(
        self, y: FloatArray, mean: FloatArray, weights: FloatArray, parameter_count: int
    ) -> BoolArray:
        return detect_overdispersion(y, mean, weights, parameter_count)
