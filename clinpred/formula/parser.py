"""Formula parsing: R syntax is translated, patsy expands the terms, and each is validated."""

import ast
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from tokenize import TokenError

import patsy
from patsy.infix_parser import ParseNode
from patsy.parse_formula import parse_formula as build_syntax_tree

from clinpred.errors import FormulaError
from clinpred.formula.expression import CENTRING_OPERATIONS, MAX_DEPTH, ExpressionParser, Node
from clinpred.formula.factor import Factor, parse_factor
from clinpred.formula.precedence import apply_r_precedence, preserve_python_precedence
from clinpred.frames.columns import Level
from clinpred.messages import Option

MAX_LENGTH = 20_000
MAX_TERMS = 300
MAX_ORDER = 6
MAX_NESTING = 20
_TERM_LIMIT_MARGIN = 50
"""The unsimplified term count may exceed the limit by this, since ``-`` and duplicates lower it."""
_TOO_DEEP = f"An expression in the formula is deeper than the limit of {MAX_DEPTH}. Make a column."
_TOO_MANY_TERMS = f"The formula expands past the limit of {MAX_TERMS} terms. Use fewer."

_TOKEN = re.compile(
    r"""(?P<text>"[^"\\\n]*"|'[^'\\\n]*')
    |`(?P<quoted>[^`\x00-\x08\x0e-\x1f\x7f-\x9f\ud800-\udfff]+)`
    |(?P<number>(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)L?(?![\w.])
    |(?P<option>[A-Za-z][A-Za-z_.]*)\s*=(?!=)
    |(?P<name>[^\W\d][\w.]*|\.[^\W\d][\w.]*)
    |(?P<symbol>%in%|&&?|\|\|?|[!<>=]=|\*\*|!|\^|\s+|[-+*/:~()\[\],<>=.])""",
    re.VERBOSE,
)
_PYTHON_TOKENS = {
    "%in%": " in ", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not ",
    "^": "**", "TRUE": "True", "FALSE": "False", "True": "True", "False": "False",
    "and": "and", "or": "or", "not": "not", "in": "in",
}  # fmt: skip
_PLACEHOLDER = re.compile(r"""("[^"]*"|'[^']*')|\b_(\d+)_\b|Boundary_knots""")
_DOT = "(`.` + `..`)"
"""Stands for ``.`` until the columns are known."""
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")


@dataclass(frozen=True)
class Formula:
    """A validated formula.

    ``response`` is the outcome: the status in ``Surv(time, status)``, and the events in
    ``cbind(events, non_events)``. ``mentioned_columns`` holds the columns named right of ``~``,
    including those in terms that ``-`` removes.
    """

    text: str
    outcome_text: str
    response: Node | None
    time: Node | None
    intercept: bool
    terms: tuple[tuple[Factor, ...], ...]
    offsets: tuple[Factor, ...]
    mentioned_columns: tuple[str, ...] = ()
    non_events: Node | None = None

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """Each factor once, offsets included."""
        return tuple(dict.fromkeys([f for term in self.terms for f in term] + [*self.offsets]))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the predictors and offsets read."""
        return _collect_columns(factor.node for factor in self.factors)

    @cached_property
    def offset_columns(self) -> tuple[str, ...]:
        """The columns that the offsets read, which can be neither imputed nor dropped."""
        return _collect_columns(factor.node for factor in self.offsets)

    @cached_property
    def outcome_columns(self) -> tuple[str, ...]:
        """The columns that the outcome reads."""
        return _collect_columns(filter(None, (self.time, self.response, self.non_events)))

    def iterate_comparisons(self) -> Iterator[tuple[str, list[Level]]]:
        """Yield the column and the constants of each ``==``, ``!=`` or ``in`` on a bare column."""
        for node in (node for factor in self.factors for node in factor.node.walk()):
            if node.op in ("==", "!=", "in"):
                constants = [arg.value for arg in node.args if arg.op == "constant"]
                yield from ((str(arg.value), constants) for arg in node.args if arg.op == "column")


def _collect_columns(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.columns))


def quote_name(name: str) -> str:
    """Return a column name as a formula spells it, in backticks if necessary."""
    return name if _PLAIN_NAME.fullmatch(name) and name not in _PYTHON_TOKENS else f"`{name}`"


def expand_dot(text: str, columns: Iterable[object]) -> str:
    """Return ``text`` with ``.`` replaced by all ``columns`` but the outcome and offsets."""
    check_formula(text)
    if "." not in text or (marked := _replace_dots(text, _DOT)) == text:
        return text
    formula = parse_formula(marked)
    nested = _collect_columns(f.node for f in formula.factors if f.node.op != "column")
    if "." in (*formula.outcome_columns, *nested):
        raise FormulaError("'.' stands for the other columns only as a term, as in y ~ . - id.")
    excluded = {*formula.outcome_columns, *formula.offset_columns}
    names = [str(name) for name in columns if name not in excluded]
    for name in names:
        if not _TOKEN.fullmatch(f"`{name}`"):
            raise FormulaError(f"A formula cannot name the column {name!r}. Rename or drop it.")
    return _replace_dots(text, f"({' + '.join(map(quote_name, names)) or 1})")


def upgrade_formula(text: str) -> str:
    """Return the formula of a format 1 model file, with its meaning and its labels preserved.

    There ``%in%`` had the precedence of Python's ``in``, ``a + b > 3`` was two terms, and
    ``a + (b - 1)`` kept its intercept.
    """
    text = preserve_python_precedence(_tokenize(text))
    has_intercept = parse_formula(text).intercept
    right = _drop_outcome(build_syntax_tree(_translate_to_python(text)[0]))
    if has_intercept == (patsy.INTERCEPT in patsy.ModelDesc.from_formula(right).rhs_termlist):
        return text
    return f"{text} {'-' if has_intercept else '+'} 1"


def bracket_label(label: str) -> str:
    """Return an R coefficient name with the brackets that ``parse_formula`` adds to labels."""
    if "%in%" in label or "!" in label:
        with suppress(FormulaError):
            return apply_r_precedence(_tokenize(f"~{label}"))[1:]
    return label


def find_written_columns(text: str) -> tuple[str, ...]:
    """Return the columns named explicitly right of ``~``, not through ``.``."""
    return tuple(
        name
        for name in parse_formula(_replace_dots(text, _DOT)).mentioned_columns
        if name.strip(".")
    )


def _replace_dots(text: str, replacement: str) -> str:
    return "".join(replacement if token == "." else token for token in _tokenize(text))


def parse_formula(text: str) -> Formula:
    """Return the validated formula. Nothing in ``text`` is evaluated."""
    check_formula(text)
    return _parse_cached(text)


@lru_cache(maxsize=256)
def _parse_cached(text: str) -> Formula:
    code, parser = _translate_to_python(text)
    try:
        outcome, factors, terms = _expand_terms(text, code, parser)
    except RecursionError as error:
        raise FormulaError(_TOO_MANY_TERMS) from error
    except (patsy.PatsyError, SyntaxError, TokenError, AssertionError) as error:
        reason = getattr(error, "message", None) or getattr(error, "msg", "invalid syntax")
        reason = parser.restore_names(reason).split(". ")[0].rstrip(".")
        raise FormulaError(
            f"Cannot read the formula {text[:200]!r}: {reason}. Quote unusual column names with "
            "backticks, and put arithmetic inside I()."
        ) from error
    _check_terms(terms)
    offsets = tuple(term[0] for term in terms if term and term[0].kind == "offset")
    effects = tuple(term for term in terms if term and term[0].kind != "offset")
    mentioned = _collect_columns(factor.node for factor in factors)
    label = parser.format_syntax(outcome) if outcome else ""
    nodes = _parse_outcome(outcome, parser) if outcome else {}
    for node in nodes.values():
        if not node.columns or any(child.op in CENTRING_OPERATIONS for child in node.walk()):
            raise FormulaError(f"{node.text} cannot be an outcome. Name a column of the data.")
    response, time, non_events = map(nodes.get, ("response", "time", "non_events"))
    formula = Formula(
        text, label, response, time, () in terms, effects, offsets, mentioned, non_events
    )
    for name in set(formula.outcome_columns) & set(formula.columns):
        raise FormulaError(f"Column {name!r} is both the outcome and a predictor. Remove one.")
    return formula


def _expand_terms(
    text: str, code: str, parser: ExpressionParser
) -> tuple[ast.expr | None, list[Factor], list[tuple[Factor, ...]]]:
    """Return the outcome's syntax, every factor in ``code``, and the expanded terms."""
    tree = build_syntax_tree(code)
    if tree.type != "~" or tree.token is None:
        raise FormulaError(f"{text!r} has no '~'. Write it as outcome ~ predictors.")
    _check_size(tree.args[-1], parser)
    right = _drop_outcome(tree)
    description = patsy.ModelDesc.from_formula(right)
    factors, pending = {}, [right]
    while pending:
        node = pending.pop()
        pending += reversed(node.args)
        if node.type == "PYTHON_EXPR":
            key = patsy.EvalFactor(node.token.extra).code
            factors[key] = _parse_factor_code(key, parser)
    terms = [tuple(factors[f.code] for f in term.factors) for term in description.rhs_termlist]
    terms = [term for term in terms if term]
    terms = [(), *terms] if _has_intercept(right) else terms
    outcome = _parse_syntax(code[: tree.token.origin.start]) if len(tree.args) > 1 else None
    return outcome, list(factors.values()), terms


def _drop_outcome(tree: ParseNode) -> ParseNode:
    return ParseNode("~", tree.token, tree.args[-1:], tree.origin)


def _has_intercept(right: ParseNode) -> bool:
    """Apply R's rule, by which the last 0 or 1 decides. patsy ignores most of those in brackets."""
    has_intercept, pending = True, [(right, True)]
    while pending:
        node, is_added = pending.pop()
        if node.type in ("ZERO", "ONE"):
            has_intercept = is_added == (node.type == "ONE")
        children = [(arg, is_added) for arg in node.args[: 1 if node.type == "**" else None]]
        if node.type == "-":
            children[-1] = (node.args[-1], not is_added)
        pending += reversed(children)
    return has_intercept


def _check_terms(terms: list[tuple[Factor, ...]]) -> None:
    if sum(map(bool, terms)) > MAX_TERMS:
        raise FormulaError(_TOO_MANY_TERMS)
    for term in terms:
        if len(term) > MAX_ORDER:
            raise FormulaError(f"An interaction may join at most {MAX_ORDER} factors.")
        if len(term) > 1 and any(factor.kind == "offset" for factor in term):
            raise FormulaError("An offset cannot be part of an interaction. Add it on its own.")


def check_formula(text: str) -> None:
    """Raise unless ``text`` is a string of at most ``MAX_LENGTH`` characters."""
    if not isinstance(text, str):
        raise FormulaError(
            f"The formula must be text, not {type(text).__name__}. It comes first, as in "
            "ClinicalModel('died ~ age', data)."
        )
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula is longer than the limit of {MAX_LENGTH:,} characters.")


def _tokenize(text: str) -> list[str]:
    check_formula(text)
    return [token[0] for token in _match_tokens(text)]


def _match_tokens(text: str) -> list[re.Match[str]]:
    tokens: list[re.Match[str]] = []
    end = depth = 0
    while end < len(text):
        token = _TOKEN.match(text, end)
        if token is None or not (token["text"] or "").isprintable():
            raise FormulaError(
                f"Cannot read the formula at {text[end : end + 20]!r}. "
                "Quote unusual column names with backticks."
            )
        depth += (token[0] in "([") - (token[0] in ")]")
        if depth > MAX_NESTING:
            raise FormulaError(f"The formula nests brackets past the limit of {MAX_NESTING}.")
        tokens.append(token)
        end = token.end()
    return tokens


def _translate_to_python(text: str) -> tuple[str, ExpressionParser]:
    """Return the formula in Python syntax with a placeholder for each name, and its parser."""
    names: dict[str, int] = {}
    fragments = []
    for token in _match_tokens(apply_r_precedence(_tokenize(text))):
        if token[0] in _PYTHON_TOKENS:
            fragments.append(_PYTHON_TOKENS[token[0]])
        elif name := token["quoted"] or token["name"]:
            fragments.append(f" _{names.setdefault(name, len(names))}_ ")
        elif token["option"]:
            fragments.append(token["option"].replace(".", "_") + "=")
        else:
            fragments.append(token["number"] or (" " if token[0].isspace() else token[0]))
    originals = tuple(names)

    def restore_name(match: re.Match[str]) -> str:
        return quote_name(originals[int(match[2])]) if match[2] else match[1] or "Boundary.knots"

    return "".join(fragments).strip(), ExpressionParser(
        originals, partial(_PLACEHOLDER.sub, restore_name)
    )


def _check_size(tree: ParseNode, parser: ExpressionParser) -> int:
    """Return an upper bound on the term count, raising before patsy expands too many."""
    sizes = []
    while tree.type in ("+", "-", "~") and tree.args:
        sizes += [_check_size(arg, parser) for arg in tree.args[1:]]
        tree = tree.args[0]
    operand_sizes = [_check_size(arg, parser) for arg in tree.args]
    if tree.type == "**":
        size = _count_power_terms(tree, operand_sizes[0], parser)
    else:
        size = math.prod(operand_sizes) + (sum(operand_sizes) if tree.type in ("*", "/") else 0)
    if size + sum(sizes) > MAX_TERMS + _TERM_LIMIT_MARGIN:
        raise FormulaError(_TOO_MANY_TERMS)
    return size + sum(sizes)


def _count_power_terms(tree: ParseNode, term_count: int, parser: ExpressionParser) -> int:
    base, power = tree.args
    order = power.token.extra if power.type in ("NUMBER", "ONE") else "2"
    if term_count == 1:
        name = parser.restore_names(base.token.extra) if base.type == "PYTHON_EXPR" else "x"
        raise FormulaError(
            f"In a formula, {name}**{order} and {name}^{order} mean plain {name}. "
            f"For the power, write I({name}**{order})."
        )
    if order not in map(str, range(1, MAX_ORDER + 1)):
        raise FormulaError(f"The order of interactions must be from 1 to {MAX_ORDER}, not {order}.")
    return sum(math.comb(term_count, k + 1) for k in range(int(order)))


def _parse_syntax(code: str) -> ast.expr:
    try:
        syntax = ast.parse(code.strip(), mode="eval").body
    except (MemoryError, RecursionError) as error:
        raise FormulaError(_TOO_DEEP) from error
    layer: list[ast.AST] = [syntax]
    for _ in range(MAX_DEPTH):
        layer = [child for node in layer for child in ast.iter_child_nodes(node)]
        if not layer:
            return syntax
    raise FormulaError(_TOO_DEEP)


def _parse_factor_code(code: str, parser: ExpressionParser) -> Factor:
    syntax = _parse_syntax(code)
    factor = parse_factor(syntax, parser.restore_names(code), parser)
    if not factor.node.columns:
        raise FormulaError(f"{factor.label} uses no column. Quote column names with backticks.")
    if isinstance(syntax, ast.BoolOp):
        raise FormulaError(
            "Random effects such as (1 | hospital) are not supported in a formula; in Python, "
            "oe_ratio(by=...).shrunken() fits a random intercept. To join conditions, put "
            f"{factor.label} inside I()."
        )
    return factor


def _parse_outcome(syntax: ast.expr, parser: ExpressionParser) -> dict[str, Node]:
    """Return the expressions left of ``~``, keyed by the ``Formula`` field that holds each."""
    if isinstance(syntax, ast.Call) and parser.get_function_name(syntax) == "cbind":
        if len(syntax.args) != 2 or syntax.keywords:
            raise FormulaError(f"{parser.format_syntax(syntax)} must be cbind(events, non_events).")
        return {
            "response": parser.parse_expression(syntax.args[0]),
            "non_events": parser.parse_expression(syntax.args[1]),
        }
    if isinstance(syntax, ast.Call) and parser.get_function_name(syntax) == "Surv":
        keywords = {keyword.arg: keyword.value for keyword in syntax.keywords}
        args = [*syntax.args, *(keywords.pop(key) for key in ("time", "event") if key in keywords)]
        if len(args) != 2 or keywords:
            raise FormulaError(
                f"{parser.format_syntax(syntax)} must be Surv(time, status). Delayed entry and "
                "interval censoring are not supported."
            )
        return {
            "response": parser.parse_expression(args[1]),
            "time": parser.parse_expression(args[0]),
        }
    factor = parse_factor(syntax, parser.format_syntax(syntax), parser)
    if factor.kind not in ("plain", "category") or factor.options:
        raise FormulaError(
            t"{factor.label} cannot be an outcome. Name the event with {Option('event')}."
        )
    return {"response": factor.node}
