"""Positive measurements with a constant coefficient of variation, such as costs."""

from clinpred.families.glm import GlmFamily
from clinpred.families.target import Target


class Gamma(GlmFamily):
    """Gamma outcomes, with variance ``scale * mean**2``."""

    name, title, statsmodels_name = "gamma", "Gamma", "Gamma"
    target, has_scale = Target.CONTINUOUS, True
    link_names = ("inverse", "log", "identity", "sqrt", "inverse_squared", "power")
