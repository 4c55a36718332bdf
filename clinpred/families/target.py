"""The four kinds of outcome that metrics, plots, reviews and reports know."""

from enum import Enum

from clinpred.numerics import links


class Target(Enum):
    """What one output of a model is compared with.

    A family reduces each of its outputs, such as the risk by one horizon, to a target. Code outside
    ``clinpred.families`` branches on the target, never on the family.
    """

    BINARY = "binary"
    CENSORED = "time-to-event"
    COUNT = "count"
    CONTINUOUS = "continuous"

    @property
    def link(self) -> links.Link:
        """The scale on which calibration is assessed, whatever the model's own link."""
        return _CALIBRATION_LINKS[self]

    @property
    def is_risk(self) -> bool:
        """Whether predictions are probabilities."""
        return self in (Target.BINARY, Target.CENSORED)

    @property
    def prediction_name(self) -> str:
        """``risk``, ``count`` or ``mean``."""
        return "risk" if self.is_risk else "count" if self is Target.COUNT else "mean"


_CALIBRATION_LINKS = {
    Target.BINARY: links.LOGIT,
    Target.CENSORED: links.CLOGLOG,
    Target.COUNT: links.LOG,
    Target.CONTINUOUS: links.IDENTITY,
}
