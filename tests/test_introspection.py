"""help(), inspect.signature and typing.get_type_hints work for the whole public interface."""

import inspect
import pydoc
import typing
from functools import cached_property

import pytest

import clinpred as cp


def iterate_functions(name, value, visited):
    """Yield the public functions, properties and classes under ``value``."""
    if isinstance(value, property | cached_property):
        value = value.fget if isinstance(value, property) else value.func
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    if not module.startswith("clinpred") or id(value) in visited:
        return
    visited[id(value)] = value
    if inspect.isroutine(value) or inspect.isclass(value):
        yield name, value
    if inspect.ismodule(value) or inspect.isclass(value):
        for member in getattr(value, "__all__", dir(value)):
            if not member.startswith("_"):
                yield from iterate_functions(f"{name}.{member}", getattr(value, member), visited)


def list_subclasses(parent):
    return [
        subclass
        for child in parent.__subclasses__()
        for subclass in (child, *list_subclasses(child))
    ]


def collect_public_objects():
    visited = {}
    objects = dict(iterate_functions("clinpred", cp, visited))
    (result_base,) = (base for base in cp.Validation.__mro__ if base.__name__ == "Result")
    for result_class in list_subclasses(result_base):
        objects |= dict(iterate_functions(result_class.__name__, result_class, visited))
    return objects


PUBLIC_OBJECTS = collect_public_objects()


def test_the_public_interface_is_collected():
    expected = {"ClinicalModel.bootstrap", "ClinicalModel.params", "datasets.load", "compare"}
    assert {f"clinpred.{name}" for name in expected} <= set(PUBLIC_OBJECTS)
    assert "Uncertainty.plot" in PUBLIC_OBJECTS


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_help_signature_and_type_hints(name):
    value = PUBLIC_OBJECTS[name]
    assert value.__name__ in pydoc.render_doc(value, renderer=pydoc.plaintext)
    hints = typing.get_type_hints(value)
    if inspect.isroutine(value):
        assert set(inspect.signature(value).parameters) - {"self"} <= set(hints)
        assert not any(inspect.isroutine(hint) for hint in hints.values())
    elif not issubclass(value, BaseException):
        assert isinstance(inspect.signature(value), inspect.Signature)
