"""Messages and options as the command line spells them."""

import re
from collections.abc import Collection
from string.templatelib import Template

from clinpred.cli.options import OPTIONS
from clinpred.messages import Message, Option

_SHELL_SAFE = re.compile(r"[\w.,/:+-]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def format_flag(name: str) -> str:
    """Return the flag for the keyword argument ``name``: ``n_boot`` gives ``--n-boot``."""
    return "--" + name.replace("_", "-")


def _quote_argument(value: str) -> str:
    """Return ``value`` as a shell argument. Double quotes work in POSIX and Windows shells."""
    return value if _SHELL_SAFE.fullmatch(value) and value not in ".," else f'"{value}"'


def escape_control_characters(text: str) -> str:
    """Return ``text`` with control characters escaped, so that a terminal ignores them."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def format_message(message: Template | str, option_names: Collection[str]) -> str:
    """Return ``message`` with ``Option("footer", 1)`` as ``--footer 1``.

    An option that is not in ``option_names`` has no flag, and retains its Python spelling.
    """

    def format_option(option: Option) -> str:
        flag, value = format_flag(option.name), option.value
        if option.name not in option_names:
            return str(option)
        if value is ... or value is True:
            return flag
        if value is False and OPTIONS[option.name][1] is bool:
            return format_flag(f"no_{option.name}")
        if value is None or value is False:
            return f"no {flag}"
        values = value if isinstance(value, list | tuple) else [value]
        return " ".join(f"{flag} {_quote_argument(str(item))}" for item in values)

    return Message(message).format_for_command_line(format_option)
