"""Measurements whose variance is a power of the mean, such as costs with exact zeros."""

from dataclasses import dataclass
from typing import Any, Self

from clinpred.errors import ClinpredError
from clinpred.families.glm import POWER_LINKS, GlmFamily
from clinpred.families.links import get_link_name
from clinpred.families.target import Target
from clinpred.numerics.arrays import BoolArray, FloatArray


@dataclass(frozen=True)
class Tweedie(GlmFamily):
    """Tweedie outcomes, with variance ``scale * mean**var_power``."""

    name, title, statsmodels_name = "tweedie", "Tweedie", "Tweedie"
    target, has_scale, link_names = Target.CONTINUOUS, True, ("log", *POWER_LINKS)

    var_power: float = 1.5

    def __post_init__(self) -> None:
        if not 1 <= self.var_power <= 5:
            raise ClinpredError(f"A Tweedie var_power of {self.var_power:g} is not from 1 to 5.")

    @classmethod
    def from_statsmodels(cls, family: Any) -> Self:
        return cls.from_link(get_link_name(family.link), var_power=float(family.var_power))

    def to_statsmodels(self, **parameters: Any) -> Any:
        return super().to_statsmodels(var_power=self.var_power)

    @property
    def model_name(self) -> str:
        return f"Tweedie (power {self.var_power:g}, {self.link.name} link)"

    def find_invalid_values(self, y: FloatArray) -> tuple[BoolArray, str]:
        if self.var_power >= 2:
            return super().find_invalid_values(y)
        return y < 0, "0 or more for the tweedie family"
