"""Positive measurements with a long right tail."""

from clinpred.families.glm import GlmFamily
from clinpred.families.target import Target


class InverseGaussian(GlmFamily):
    """Inverse Gaussian outcomes, with variance ``scale * mean**3``."""

    name, title, statsmodels_name = "inverse_gaussian", "Inverse Gaussian", "InverseGaussian"
    target, has_scale = Target.CONTINUOUS, True
    link_names = ("inverse_squared", "log", "identity", "sqrt", "inverse", "power")
