"""Discovery of the public API, shared by the API reference and the docstring tests."""

import inspect
import pkgutil
from functools import cached_property
from importlib import import_module

import clinpred as cp
from clinpred.result import Result


def list_exports(module=cp):
    """Return the functions and classes in `module.__all__` and its submodules, by dotted name."""
    exports = {}
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if inspect.ismodule(value):
            exports |= list_exports(value)
        elif callable(value):
            exports[f"{module.__name__}.{name}"] = value
    return exports


def list_functions():
    """Return the public functions, by dotted name."""
    return {name: value for name, value in list_exports().items() if inspect.isfunction(value)}


def list_exceptions():
    """Return the public exception and warning classes, by dotted name."""
    return {
        name: value
        for name, value in list_exports().items()
        if inspect.isclass(value) and issubclass(value, Exception)
    }


def list_result_classes():
    """Return the `Result` subclasses that a call can return, by dotted name.

    A class is omitted if it is private, abstract, or only the base of an exported class.
    """
    exported_names = {value: name for name, value in list_exports().items()}
    classes = {
        value
        for module in pkgutil.walk_packages(cp.__path__, "clinpred.")
        if not module.name.endswith("__main__")
        for value in vars(import_module(module.name)).values()
        if type(value) is type(Result) and issubclass(value, Result)
        if not (inspect.isabstract(value) or value.__name__.startswith("_"))
    }
    base_classes = {base for cls in classes & exported_names.keys() for base in cls.__mro__[1:]}
    return {
        exported_names.get(cls, f"{cls.__module__}.{cls.__name__}"): cls
        for cls in sorted(classes, key=lambda cls: cls.__name__)
        if cls in exported_names or cls not in base_classes
    }


def list_members(cls):
    """Return the public methods and properties of `cls`, including inherited ones, by name.

    Users never construct a result, so the class methods of a `Result` are omitted.
    """
    descriptor_types = (property, cached_property)
    if not issubclass(cls, Result):
        descriptor_types += (classmethod,)
    members = {}
    for base in cls.__mro__:
        for name, value in vars(base).items():
            is_member = isinstance(value, descriptor_types)
            if not name.startswith("_") and (is_member or inspect.isfunction(value)):
                members.setdefault(name, getattr(cls, name))
    return members
