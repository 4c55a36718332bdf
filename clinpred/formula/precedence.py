"""Brackets that give a formula R's operator precedence when Python and patsy parse it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from clinpred.errors import FormulaError

_SIGNS = frozenset({"+", "-"})
_POWERS = frozenset({"^", "**"})
_ARITHMETIC = _SIGNS | _POWERS | {"*", "/", ":"}
_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "!="})
_ABOVE_NEGATION = _ARITHMETIC | _COMPARISONS | {"%in%"}
_BELOW_NEGATION = frozenset({"&", "&&", "|", "||", "and", "or", ",", "~"})
_OPERATORS = _ABOVE_NEGATION | _BELOW_NEGATION | {"!", "not", "in"}


@dataclass
class _Item:
    """A token, or a bracketed group with the name of any function in its ``opening``."""

    opening: str
    children: list[_Item] = field(default_factory=list)
    closing: str = ""
    prefix: str = ""
    """The white space before the item."""

    @property
    def is_operator(self) -> bool:
        return self.opening in _OPERATORS or self.opening.endswith("=")

    def iterate_tokens(self) -> Iterator[str]:
        yield self.prefix + self.opening
        for child in self.children:
            yield from child.iterate_tokens()
        yield self.closing


def apply_r_precedence(tokens: Iterable[str]) -> str:
    """Return the formula with brackets around each ``%in%`` or ``!`` that needs them.

    Raises
    ------
    FormulaError
        If a bare condition adjoins other terms, as in ``y ~ a + b > 3``.
    """
    root = _build_tree(tokens)
    for items, is_term_list in _iterate_lists(root):
        if is_term_list:
            _reject_ambiguous_condition(items)
        else:
            _bracket_memberships(items)
            _bracket_negations(items)
    return _format_items([root])


def preserve_python_precedence(tokens: Iterable[str]) -> str:
    """Return a formula that means what ``tokens`` mean under Python's and patsy's precedence."""
    root = _build_tree(tokens)
    for items, is_term_list in _iterate_lists(root):
        if is_term_list and _is_ambiguous(items):
            _bracket_conditions(items)
        elif not is_term_list:
            for index, item in enumerate(items):
                if item.opening == "%in%" and _find_membership_span(items, index):
                    item.opening, item.prefix = "in", " "
                    for following in items[index + 1 : index + 2]:
                        following.prefix = " "
    return _format_items([root])


def _build_tree(tokens: Iterable[str]) -> _Item:
    """Nest the tokens by bracket. Unbalanced brackets are left for the parser to report."""
    stack, prefix = [_Item("")], ""
    for token in tokens:
        siblings = stack[-1].children
        if token.isspace():
            prefix = token
            continue
        if token in (")", "]") and len(stack) > 1:
            stack.pop().closing = prefix + token
        elif (
            token == "(" and siblings and not siblings[-1].is_operator and not siblings[-1].closing
        ):
            siblings[-1].opening += prefix + token
            stack.append(siblings[-1])
        else:
            siblings.append(_Item(token, prefix=prefix))
            if token in ("(", "["):
                stack.append(siblings[-1])
        prefix = ""
    stack[-1].closing = prefix
    return _split_sides(stack[0])


def _split_sides(root: _Item) -> _Item:
    """Group the root's children into the outcome, and the terms from ``~`` on."""
    items = root.children
    index = next((k for k, item in enumerate(items) if item.opening == "~"), len(items))
    root.children = [_Item("", items[:index])]
    if items[index:]:
        root.children.append(_Item("~", items[index + 1 :], prefix=items[index].prefix))
    return root


def _iterate_lists(parent: _Item, in_terms: bool = False) -> Iterator[tuple[list[_Item], bool]]:
    """Yield each group's items, innermost first, and whether its operators join terms."""
    for item in parent.children:
        if item.children:
            is_term_list = item.opening == "~" or (in_terms and item.opening == "(")
            yield from _iterate_lists(item, is_term_list)
            yield item.children, is_term_list


def _format_items(items: Iterable[_Item]) -> str:
    return "".join(token for item in items for token in item.iterate_tokens())


def _insert_brackets(items: list[_Item], start: int, stop: int) -> None:
    prefix, items[start].prefix = items[start].prefix, ""
    items[start:stop] = [_Item("(", items[start:stop], ")", prefix)]


def _get_token(items: list[_Item], index: int) -> str:
    return items[index].opening if 0 <= index < len(items) else ""


def _bracket_negations(items: list[_Item]) -> None:
    """Bracket a ``!`` that follows a tighter operator: ``a * !b + c`` is ``a * !(b + c)``."""
    for start in reversed(range(1, len(items))):
        if items[start].opening == "!" and items[start - 1].opening in _ABOVE_NEGATION:
            ends = (k for k in range(start, len(items)) if items[k].opening in _BELOW_NEGATION)
            _insert_brackets(items, start, next(ends, len(items)))


def _bracket_memberships(items: list[_Item]) -> None:
    """Bracket each ``%in%`` that has an arithmetic or comparison operator beside its operands."""
    index = 0
    while index < len(items):
        if items[index].opening == "%in%" and (span := _find_membership_span(items, index)):
            _insert_brackets(items, *span)
            index = span[0]
        index += 1


def _find_membership_span(items: list[_Item], index: int) -> tuple[int, int] | None:
    """Return the extent of the ``%in%`` at ``index``; None if it needs no brackets.

    Only ``^`` and unary signs bind more tightly.
    """
    start, stop = index - 1, index + 1
    if start < 0:
        return None
    while start > 0:
        previous = items[start - 1].opening
        if previous in _SIGNS and (start == 1 or items[start - 2].is_operator):
            start -= 1
        elif previous in _POWERS and start > 1:
            start -= 2
        else:
            break
    while _get_token(items, stop) in _SIGNS or _get_token(items, stop + 1) in _POWERS:
        stop += 1 if _get_token(items, stop) in _SIGNS else 2
    neighbours = {_get_token(items, start - 1), _get_token(items, stop + 1)}
    return (start, stop + 1) if neighbours & _ABOVE_NEGATION else None


def _is_ambiguous(items: list[_Item]) -> bool:
    """Return True if R reads one condition where patsy reads several terms."""
    tokens = [item.opening for item in items]
    if _COMPARISONS.isdisjoint(tokens):
        tokens = tokens[tokens.index("!") :] if "!" in tokens else []
    return not _ARITHMETIC.isdisjoint(tokens)


def _reject_ambiguous_condition(items: list[_Item]) -> None:
    if _is_ambiguous(items):
        raise FormulaError(
            f"{_format_items(items).strip()[:200]!r} is ambiguous: R reads a comparison or '!' "
            "together with the terms beside it. Put each condition inside I(), as in "
            "age + I(nodes > 3)."
        )


def _bracket_conditions(items: list[_Item]) -> None:
    """Bracket each condition between the operators that join terms."""
    groups = [list(group) for _, group in groupby(items, lambda item: item.opening in _ARITHMETIC)]
    for group in groups:
        if any(item.opening == "!" or item.opening in _COMPARISONS for item in group):
            _insert_brackets(group, 0, len(group))
    items[:] = [item for group in groups for item in group]
