"""The families by name. Every module of this package is searched for them."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache

lazy import statsmodels.genmod.families as statsmodels_families

from clinpred import families
from clinpred.errors import ClinpredError, ModelFileError
from clinpred.families.base import Family
from clinpred.families.glm import GlmFamily
from clinpred.families.links import LINK_NAMES, get_link_name
from clinpred.families.poisson import Poisson
from clinpred.messages import Option
from clinpred.options import check_choice, reject_options

type FamilyArgument = str | Family | statsmodels_families.Family | None
type LinkArgument = str | statsmodels_families.links.Link | None


@cache
def discover_families() -> Mapping[str, type[Family]]:
    """Return each subclass of ``Family`` that defines a ``name``, by that name."""
    modules = (
        importlib.import_module(f"{families.__name__}.{module.name}")
        for module in pkgutil.iter_modules(families.__path__)
    )
    return {
        member.name: member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Family) and "name" in vars(member)
    }


def list_family_names() -> list[str]:
    """Return the names that ``family=`` accepts."""
    return list(discover_families())


def resolve_family(family: FamilyArgument, link: LinkArgument = None) -> Family:
    """Return the family that the arguments ``family`` and ``link`` describe."""
    classes = discover_families()
    if not isinstance(family, str):
        if isinstance(family, Family):
            reject_options("to a family object, which has its own link", link=link)
            return family
        for cls in classes.values():
            if issubclass(cls, GlmFamily) and type(family) is getattr(
                statsmodels_families, cls.statsmodels_name, None
            ):
                return resolve_family(cls.from_statsmodels(family), link)
        if isinstance(family, type):
            raise ClinpredError(t"{Option('family')} is a class. Pass {family.__name__}().")
    elif family in LINK_NAMES and family not in classes:
        raise ClinpredError(
            t"{Option('family', family)} names a link, not a family. Pass {Option('link', family)}."
        )
    cls = classes[check_choice("family", family, list(classes))]
    return cls.from_link(None if link is None else get_link_name(link))


def restore_family(name: str, link: str, parameters: Mapping[str, float]) -> Family:
    """Return the family that a model file describes, or raise ``ModelFileError``."""
    if (cls := discover_families().get(name)) is None:
        raise ModelFileError(f"the family {name!r} is not supported")
    suffix = f"is not supported for the family {name!r}"
    try:
        expected = cls.from_link(link).parameters
    except ClinpredError as error:
        raise ModelFileError(f"the link {link!r} {suffix}") from error
    for key in sorted(expected.keys() ^ parameters.keys()):
        problem = "is missing" if key in expected else suffix
        raise ModelFileError(f"the parameter {key!r} {problem}")
    try:
        return cls.from_link(link, **parameters)
    except ClinpredError as error:
        raise ModelFileError(str(error)) from error


def build_working_count_family(family: Family) -> Family:
    """Return Poisson counts with the link of ``family``, for weights that hold the dispersion."""
    return Poisson(family.link)
