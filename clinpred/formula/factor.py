"""One factor of a formula, as written: a number, a category, a spline or an offset."""

import ast
from dataclasses import dataclass, field
from typing import Any

from clinpred.errors import FormulaError, format_values
from clinpred.formula.expression import ExpressionParser, Node
from clinpred.frames.columns import Level, find_level

CONTRASTS = ("Treatment", "Sum", "Helmert", "Diff", "Poly")
SIGNATURES = {
    "C": ("contrast", "levels"),
    "factor": ("levels",),
    "as.factor": (),
    "relevel": ("ref",),
    "offset": (),
    "rcs": ("parms", "knots"),
    "poly": ("degree", "raw"),
    "ns": ("df", "knots", "Boundary_knots"),
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound", "Boundary_knots"),
    "cr": ("df", "knots", "lower_bound", "upper_bound", "constraints"),
}
_CATEGORY_FUNCTIONS = ("C", "factor", "as.factor", "relevel")


@dataclass(frozen=True)
class Factor:
    """An expression and its ``kind``: ``plain``, ``category``, ``offset`` or a basis name."""

    label: str
    node: Node
    kind: str = "plain"
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    def get_reference_level(self, levels: tuple[Level, ...]) -> Level | None:
        """Return the reference level; None if the ``ref`` option is not in ``levels``."""
        return find_level(levels, self.options["ref"]) if "ref" in self.options else levels[0]


def parse_factor(syntax: ast.expr, label: str, parser: ExpressionParser) -> Factor:
    """Return the factor that ``syntax`` describes."""
    name = parser.get_function_name(syntax)
    if not isinstance(syntax, ast.Call) or name not in SIGNATURES:
        return Factor(label, parser.parse_expression(syntax))
    if not syntax.args:
        raise FormulaError(f"{label} needs a column as its first argument.")
    options: dict[str, Any] = {}
    for key, value in _bind_arguments(syntax, SIGNATURES[name], label, skip=1).items():
        options |= (
            _parse_contrast(value, parser)
            if key == "contrast"
            else {key: parser.parse_literal(value)}
        )
    if name not in _CATEGORY_FUNCTIONS:
        return Factor(label, parser.parse_expression(syntax.args[0]), name, options)
    inner = parse_factor(syntax.args[0], label, parser)
    if inner.kind not in ("plain", "category"):
        raise FormulaError(f"In {label}, a spline or an offset cannot be made a category.")
    levels = options.get("levels", [])
    if not isinstance(levels, list) or any(isinstance(level, list) for level in levels):
        raise FormulaError(f'In {label}, give the levels as a list, such as ["low", "high"].')
    options = inner.options | options
    if "ref" in options and options.get("contrast", "Treatment") != "Treatment":
        raise FormulaError(f"In {label}, only the Treatment contrast has a reference. Drop one.")
    return Factor(label, inner.node, "category", options)


def _bind_arguments(
    call: ast.Call, names: tuple[str, ...], label: str, skip: int
) -> dict[str, ast.expr]:
    """Return the arguments of ``call`` after the first ``skip``, keyed by parameter name."""
    arguments = dict(zip(names, call.args[skip:], strict=False))
    arguments |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if len(arguments) != len(call.args) - skip + len(call.keywords) or not set(arguments) <= set(
        names
    ):
        allowed = format_values(name.replace("y_k", "y.k") for name in names) or "none"
        raise FormulaError(f"{label} has an unknown or repeated argument. It takes: {allowed}.")
    return arguments


def _parse_contrast(syntax: ast.expr, parser: ExpressionParser) -> dict[str, Any]:
    name, text = (
        parser.get_function_name(syntax) or parser.get_name(syntax),
        parser.format_syntax(syntax),
    )
    if name not in CONTRASTS:
        raise FormulaError(f"{text} is not a contrast. Use one of {format_values(CONTRASTS)}.")
    if not isinstance(syntax, ast.Call):
        return {"contrast": name}
    arguments = _bind_arguments(syntax, ("reference",) if name == "Treatment" else (), text, skip=0)
    return {"contrast": name} | (
        {"ref": parser.parse_literal(arguments["reference"])} if arguments else {}
    )
