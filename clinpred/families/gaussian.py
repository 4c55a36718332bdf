"""Measurements with constant variance."""

from clinpred.families.glm import POWER_LINKS, GlmFamily
from clinpred.families.links import REALS
from clinpred.families.target import Target
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.links import IDENTITY


class Gaussian(GlmFamily):
    """Normal outcomes. With a link other than the identity, their mean is positive."""

    name, title, statsmodels_name = "gaussian", "Gaussian", "Gaussian"
    target, mean_range, standard_link, has_scale = Target.CONTINUOUS, REALS, IDENTITY, True
    link_names = (*POWER_LINKS, "log")

    @property
    def model_name(self) -> str:
        return "Linear" if self.is_standard else super().model_name

    def compute_unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        return (y - mean) ** 2
