"""Binary outcomes: logistic, probit, complementary log-log and log-binomial regression."""

from clinpred.families.glm import GlmFamily
from clinpred.families.links import UNIT_INTERVAL
from clinpred.families.target import Target
from clinpred.numerics.links import LOGIT

_MODEL_NAMES = {"logit": "Logistic", "probit": "Probit", "log": "Log-binomial"}


class Binomial(GlmFamily):
    """Bernoulli outcomes, with variance ``mean * (1 - mean)``."""

    name, title, statsmodels_name = "binomial", "Binomial", "Binomial"
    target, mean_range, standard_link = Target.BINARY, UNIT_INTERVAL, LOGIT
    link_names = ("logit", "probit", "cloglog", "loglog", "cauchy", "log", "logc", "identity")

    @property
    def model_name(self) -> str:
        return _MODEL_NAMES.get(self.link.name, super().model_name)
