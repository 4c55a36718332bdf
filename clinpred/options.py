"""Validation of the keyword arguments that public functions share."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Integral, Real
from string.templatelib import Template
from typing import Any, TypeAliasType, TypeForm, get_args, get_origin, overload

import numpy as np

from clinpred.errors import ClinpredError, format_values
from clinpred.messages import Option

SEED = 1


def get_choices(choices: Any) -> tuple[str, ...]:
    """Return the strings of a collection, a ``Literal``, or an alias or union of ``Literal``s."""
    if isinstance(choices, TypeAliasType):
        return get_choices(choices.__value__)
    if isinstance(choices, str):
        return (choices,)
    members = get_args(choices) if get_origin(choices) else choices
    return tuple(choice for member in members for choice in get_choices(member))


@overload
def check_choice[T: str](name: str, value: object, choices: Collection[T]) -> T: ...
@overload
def check_choice[T](name: str, value: object, choices: TypeForm[T]) -> T: ...
def check_choice(name: str, value: object, choices: Any) -> Any:
    """Return ``value`` if it is in ``choices``, a collection of strings or a ``Literal`` alias."""
    allowed = get_choices(choices)
    if not isinstance(value, str) or value not in allowed:
        raise ClinpredError(
            t"{Option(name, value)} is not known. Use one of {format_values(allowed, 20)}."
        )
    return value


def check_proportion(name: str, value: object) -> float:
    """Return ``value`` if it is in the open interval (0, 1)."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ClinpredError(
            t"{Option(name, value)} must lie between 0 and 1. Give a proportion, not a percentage."
        )
    return float(value)


def check_positive(name: str, value: object) -> float:
    """Return ``value`` if it is a finite positive number."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1e300:
        raise ClinpredError(t"{Option(name, value)} must be a number above 0.")
    return float(value)


def check_count(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return ``value`` if it is an integer from ``minimum`` to ``maximum`` inclusive."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) <= maximum
    ):
        raise ClinpredError(
            t"{Option(name, value)} must be a whole number from {minimum} to {maximum:,}."
        )
    return int(value)


def check_seed(seed: object) -> int:
    """Return ``seed`` if it can seed a random generator."""
    return check_count("seed", seed, 0, 2**63)


def check_booleans(**options: object) -> None:
    """Raise unless every value in ``options`` is True or False."""
    for name, value in options.items():
        if not isinstance(value, bool | np.bool_):
            raise ClinpredError(t"{Option(name, value)} must be True or False.")


def check_text(name: str, value: object) -> str:
    """Return ``value`` without surrounding whitespace if it is a non-blank string."""
    if not isinstance(value, str) or not value.strip():
        raise ClinpredError(t"{Option(name, value)} is blank or not a string. Give some text.")
    return value.strip()


def check_mapping(name: str, value: object) -> dict[Any, Any]:
    """Return ``value`` as a dict, which is empty for None."""
    if value is not None and not isinstance(value, Mapping):
        raise ClinpredError(t"{Option(name, value)} must be a dict, not {type(value).__name__}.")
    return dict(value or {})


def check_keys(name: str, keys: Iterable[object], allowed: Iterable[object]) -> None:
    """Raise if any of ``keys``, passed in the option ``name``, is not in ``allowed``."""
    allowed = list(dict.fromkeys(allowed))
    if invalid_keys := [key for key in keys if key not in allowed]:
        remedy = f"Use {format_values(allowed, 30)}." if allowed else "Leave it out."
        raise ClinpredError(
            t"{Option(name)} names {format_values(invalid_keys)}, to which it cannot apply. "
            t"{remedy}"
        )


def reject_options(reason: Template | str, **options: object) -> None:
    """Raise for the first of ``options`` that is neither None nor False.

    ``reason`` completes the sentence "``name=`` does not apply ...".
    """
    for name, value in options.items():
        if value is not None and value is not False:
            raise ClinpredError(t"{Option(name)} does not apply {reason}. Leave it out.")
