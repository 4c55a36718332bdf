"""Every public name has a numpydoc docstring that lists its parameters and gives an example."""

import inspect
import re
from annotationlib import Format

import pytest

import clinpred as cp
from docs import public_api

CLASSES = [cp.ClinicalModel, *public_api.list_result_classes().values()]
PUBLIC_OBJECTS = {
    **public_api.list_functions(),
    **public_api.list_exceptions(),
    **{cls.__name__: cls for cls in CLASSES},
    **{
        f"{cls.__name__}.{name}": member
        for cls in CLASSES
        for name, member in public_api.list_members(cls).items()
    },
}


def parse_sections(docstring):
    """Return the body of each numpydoc section, by heading."""
    _, *fields = re.split(r"(?m)^(\w[\w ]*)\n-{3,}$", docstring)
    return dict(zip(fields[::2], fields[1::2], strict=True))


def get_docstring(name):
    """Return the docstring of a public name. A member may inherit it from a base class."""
    value = PUBLIC_OBJECTS[name]
    if inspect.isclass(value):
        # A dataclass without a docstring is given its signature as one.
        docstring = inspect.cleandoc(value.__doc__ or "")
        return "" if docstring.startswith(f"{value.__name__}(") else docstring
    class_name, _, member_name = name.partition(".")
    bases = PUBLIC_OBJECTS[class_name].__mro__ if class_name in PUBLIC_OBJECTS else ()
    definitions = [value, *(getattr(b, member_name) for b in bases if member_name in vars(b))]
    return inspect.cleandoc(next((item.__doc__ for item in definitions if item.__doc__), ""))


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_is_complete(name):
    value, docstring = PUBLIC_OBJECTS[name], get_docstring(name)
    assert docstring, "no docstring"
    if not (inspect.isroutine(value) and callable(value)) and value is not cp.ClinicalModel:
        return  # A property, an exception or a result class has no parameters for a user to pass.

    sections = parse_sections(docstring)
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameter_names = set(signature.parameters) - {"self"}
    parameter_text = sections.get("Parameters", "") + sections.get("Other Parameters", "")
    entries = re.findall(r"(?m)^\S[^:\n]*", parameter_text)
    assert set(re.findall(r"\w+", " ".join(entries))) == parameter_names, "Parameters differ"

    # The class docstring may hold the example of a result's method that needs no argument.
    has_required_parameter = any(
        signature.parameters[key].default is inspect.Parameter.empty for key in parameter_names
    )
    is_entry_point = name.startswith(("clinpred.", "ClinicalModel"))
    if is_entry_point or has_required_parameter:
        assert ">>>" in sections.get("Examples", ""), "no Examples"
    else:
        assert ">>>" in docstring + get_docstring(name.partition(".")[0]), "no Examples"
    returns_value = signature.return_annotation not in ("None", signature.empty)
    if returns_value and (parameter_names or is_entry_point):
        assert "Returns" in sections, "no Returns"
