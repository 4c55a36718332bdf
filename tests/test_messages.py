"""Messages hold the options that they mention as data, so the command line can spell them."""

import ast
import pickle
import re
from pathlib import Path

import pytest

import clinpred as cp
from clinpred.cli.options import OPTIONS
from clinpred.messages import Option

PACKAGE = Path(cp.__file__).parent
# Inside a call, as in fit(method=...), the text is Python code and has no command-line spelling.
LITERAL_OPTION = re.compile(rf"(?<![\w.-])({'|'.join(OPTIONS)})=(?!=)")
PYTHON_CALL = re.compile(r"\w\([^()]*\)?")


def iterate_literals(node):
    """Yield the text of each string below ``node``, except docstrings and ``Alternatives``.

    Regular expressions are no messages either.
    """
    match node:
        case ast.Call(ast.Attribute(ast.Name("re"), "compile")):
            return
        case ast.Expr(ast.Constant()) | ast.Call(ast.Name("Alternatives")):
            return
        case ast.Constant(str() as text):
            yield node.lineno, text
            return
        case ast.JoinedStr(values) | ast.TemplateStr(values):
            yield node.lineno, "".join(v.value if type(v) is ast.Constant else "{}" for v in values)
    for child in ast.iter_child_nodes(node):
        if not (type(node) in (ast.JoinedStr, ast.TemplateStr) and type(child) is ast.Constant):
            yield from iterate_literals(child)


def find_literal_options(source):
    return [
        f"{line}: {match[0]}"
        for line, text in iterate_literals(ast.parse(source))
        if (match := LITERAL_OPTION.search(PYTHON_CALL.sub("", text)))
    ]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("raise DataError('Set footer=1.')", ["1: footer="]),
        ("warn(f'Set n_boot={count}.')", ["1: n_boot="]),
        ("warn(t'Set {Option(\"footer\", 1)}.')", []),
        ("warn(Alternatives('Pass by=', 'Pass --by'))", []),
        ("warn('Write C(x, text=1).')", []),
    ],
)
def test_scan_detects_literal_options(source, expected):
    assert find_literal_options(source) == expected


def test_no_message_spells_an_option_as_literal_text():
    violations = [
        f"{path.relative_to(PACKAGE)}:{violation}"
        for path in sorted(PACKAGE.rglob("*.py"))
        for violation in find_literal_options(path.read_text(encoding="utf-8"))
    ]
    assert violations == []


def test_no_f_string_flattens_an_option():
    violations = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in sorted(PACKAGE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.FormattedValue)
        and ast.unparse(node.value).startswith(("Option(", "Alternatives(", "Message("))
    ]
    assert violations == []


def test_error_retains_its_options_when_pickled():
    error = pickle.loads(pickle.dumps(cp.DataError(t"Set {Option('footer', 1)}.")))
    assert (str(error), error.parameter) == ("Set footer=1.", "footer")
