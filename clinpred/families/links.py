"""statsmodels' links by name, restricted to the range of a family's mean."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy import statsmodels.genmod.families.links as statsmodels_links

from clinpred.errors import ClinpredError
from clinpred.formula.expression import Node, evaluate_expression
from clinpred.formula.parser import parse_formula
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.links import CLOGLOG, IDENTITY, LOG, LOGIT, Link

type Interval = tuple[float, float]
UNIT_INTERVAL, POSITIVE_REALS, REALS = (0.0, 1.0), (0.0, np.inf), (-np.inf, np.inf)


class _Definition(NamedTuple):
    """A class of statsmodels, and its formulas. ``{0}`` stands for the link's parameter."""

    class_name: str
    forward_formula: str
    inverse_formula: str
    mean_range: Interval = POSITIVE_REALS


_TUNED_LINKS = {link.name: link for link in (LOGIT, CLOGLOG, LOG, IDENTITY)}
_DEFINITIONS = {
    "logit": _Definition("Logit", LOGIT.forward_formula, LOGIT.inverse_formula, UNIT_INTERVAL),
    "probit": _Definition("Probit", "qnorm(prediction)", "pnorm(lp)", UNIT_INTERVAL),
    "cauchy": _Definition(
        "Cauchy", f"tan({np.pi} * (prediction - 0.5))", f"0.5 + atan(lp) / {np.pi}", UNIT_INTERVAL
    ),
    "cloglog": _Definition(
        "CLogLog", CLOGLOG.forward_formula, CLOGLOG.inverse_formula, UNIT_INTERVAL
    ),
    "loglog": _Definition("LogLog", "-log(-log(prediction))", "exp(-exp(-lp))", UNIT_INTERVAL),
    "logc": _Definition("LogC", "log1p(-prediction)", "-expm1(lp)", UNIT_INTERVAL),
    "log": _Definition("Log", "log(prediction)", "exp(lp)"),
    "identity": _Definition("Identity", "prediction", "lp", REALS),
    "sqrt": _Definition("Sqrt", "sqrt(prediction)", "lp ** 2"),
    "inverse": _Definition("InversePower", "1 / prediction", "1 / lp"),
    "inverse_squared": _Definition("InverseSquared", "1 / prediction ** 2", "1 / sqrt(lp)"),
    "power": _Definition("Power", "prediction ** ({0})", "lp ** (1 / ({0}))"),
    "nbinom": _Definition(
        "NegativeBinomial", "-log1p(1 / ({0} * prediction))", "1 / ({0} * expm1(abs(lp)))"
    ),
}
LINK_NAMES = tuple(_DEFINITIONS)
_PARAMETERS = {"power": "power", "nbinom": "alpha"}
_POWERS = {1: "identity", 0.5: "sqrt", -1: "inverse", -2: "inverse_squared"}


@dataclass(frozen=True, eq=False)
class _StatsmodelsLink(Link):
    mean_range: Interval = REALS

    def __reduce__(self) -> tuple[object, ...]:
        return build_link, (self.name, self.mean_range)


def get_link_name(link: Any) -> str:
    """Return the name of a statsmodels link object, such as ``probit`` or ``power(0.25)``."""
    if isinstance(link, str):
        return link
    # A subclass may compute anything, so only the classes themselves are recognised.
    for name, definition in _DEFINITIONS.items():
        if type(link) is getattr(statsmodels_links, definition.class_name):
            if name not in _PARAMETERS:
                return name
            value = float(getattr(link, _PARAMETERS[name]))
            return _POWERS[value] if name == "power" and value in _POWERS else f"{name}({value})"
    raise ClinpredError(
        t"{Option('link', link)} is not supported, because a model file must name its link. "
        t"Pass a name such as 'probit', or an instance of one of statsmodels' link classes."
    )


def _split_name(name: str) -> tuple[_Definition, tuple[float, ...]]:
    match = re.fullmatch(r"(power|nbinom)\((-?\d+\.?\d*(?:e-?\d\d?)?)\)", name)
    if match and (float(match[2]) > 0 or (match[1] == "power" and float(match[2]))):
        return _DEFINITIONS[match[1]], (float(match[2]),)
    if name not in _DEFINITIONS or name in _PARAMETERS:
        raise ClinpredError(
            t"{Option('link', name)} is not valid. Write 'power(0.25)' with a non-zero power, or "
            t"'nbinom(0.5)' with a positive alpha."
        )
    return _DEFINITIONS[name], ()


def to_statsmodels_link(name: str) -> Any:
    """Return a new statsmodels link object."""
    definition, parameters = _split_name(name)
    return getattr(statsmodels_links, definition.class_name)(*parameters)


def parse_expression(text: str) -> Node:
    """Return the graph of an arithmetic expression."""
    return parse_formula(f"~ I({text})").factors[0].node


@cache
def build_link(name: str, mean_range: Interval) -> Link:
    """Return the link ``name``, whose inverse stays within ``mean_range``."""
    definition, parameters = _split_name(name)
    bounds = np.clip(mean_range, *definition.mean_range)
    if name in _TUNED_LINKS and tuple(bounds) == definition.mean_range:
        return _TUNED_LINKS[name]
    link = to_statsmodels_link(name)
    forward_formula = definition.forward_formula.format(*parameters)
    limits = np.asarray(
        evaluate_expression(parse_expression(forward_formula), {"prediction": bounds}, {})
    )
    # The tangent of a right angle is finite in floating point.
    lower, upper = (
        np.sort(np.where(np.abs(limits) < 1e15, limits, np.copysign(np.inf, limits))) + 0.0
    )
    argument = "lp" if lower == -np.inf else f"pmax(lp, {lower:g})"
    argument = argument if upper == np.inf else f"pmin({argument}, {upper:g})"

    def invert(linear_predictor: FloatArray) -> FloatArray:
        with np.errstate(all="ignore"):
            return np.abs(link.inverse(np.clip(linear_predictor, lower, upper)))

    return _StatsmodelsLink(
        name,
        np.errstate(all="ignore")(link.__call__),
        invert,
        np.errstate(all="ignore")(lambda mean: 1 / link.deriv(mean)),
        forward_formula,
        definition.inverse_formula.format(*parameters).replace("lp", argument),
        domain=(float(lower), float(upper)),
        is_increasing=bool(limits[0] < limits[1]),
        mean_range=mean_range,
    )
