"""The analysis file: a command and its options as TOML, which ``clinpred run`` repeats.

A relative path in the file is relative to the file's own directory.
"""

import json
import tomllib
from argparse import ArgumentTypeError, Namespace
from difflib import get_close_matches
from itertools import chain
from pathlib import Path
from typing import Any

from clinpred.cli.options import (
    COMMAND_SPECS,
    OPTIONS,
    OUTPUT_SUFFIXES,
    UsageError,
    group_options,
    is_repeatable,
    list_positionals,
    parse_assignment,
)

MAX_BYTES = 1_000_000
_PATH_OPTIONS = ("data", "model", *OUTPUT_SUFFIXES)


def read_analysis(path: str) -> tuple[str, dict[str, Any]]:
    """Return the command in the file ``path``, and its options as the flags would give them."""
    document = _read_toml(path)
    if (command := document.pop("command", None)) not in list(COMMAND_SPECS):
        raise UsageError(
            f'{path} requires a line such as command = "oe", with one of '
            f"{', '.join(COMMAND_SPECS)}."
        )
    options, allowed_keys = dict[str, Any](), _list_keys(command)
    for key, value in document.items():
        if (name := key.replace("-", "_")) not in allowed_keys:
            matches = get_close_matches(name, allowed_keys, 1)
            remedy = f"Did you mean {matches[0]!r}?" if matches else "Remove it."
            raise UsageError(f"{path} has the key {key!r}, which {command} does not take. {remedy}")
        if name in options:
            raise UsageError(f"{path} gives {name} twice. Remove one.")
        try:
            options[name] = _convert_value(name, value, command)
        except ArgumentTypeError as error:
            raise UsageError(f"In {path}, {key}: {error}.") from None
        if name in _PATH_OPTIONS:
            options[name] = str(Path(path).expanduser().parent / Path(value).expanduser())
    return command, options


def format_analysis(args: Namespace) -> str:
    """Return the command ``args`` as the text of the file ``args.save_command``."""
    file = Path(args.save_command).expanduser().absolute()
    lines = ["# Repeat this analysis with: clinpred run THIS_FILE [NEW_DATA]"]
    for name in ["command", *_list_keys(args.command)]:
        if (value := vars(args)[name]) is None:
            continue
        if name in _PATH_OPTIONS and not Path(value).expanduser().is_absolute():
            value = Path(value).absolute().relative_to(file.parent, walk_up=True).as_posix()
        lines.append(f"{name} = {_format_value(value)}")
    return "\n".join(lines) + "\n"


def _list_keys(command: str) -> list[str]:
    names = chain(list_positionals(command), *group_options(command).values())
    return [name for name in names if name != "save_command"]


def _read_toml(path: str) -> dict[str, Any]:
    file = Path(path).expanduser()
    if file.suffix.lower() != ".toml" or not file.is_file():
        raise UsageError(f"{path!r} is not an existing .toml file. See clinpred run --help.")
    try:
        if file.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes for an analysis.")
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(
            f"Cannot read {path} as UTF-8 TOML: {error}. Put text in double quotes, and a path "
            "with backslashes in single quotes."
        ) from None


def _convert_value(name: str, value: object, command: str) -> Any:
    """Return the TOML ``value`` of the option ``name``, converted as its flag's text would be."""
    metavar, converter, _ = OPTIONS["model" if name == "data" else name]
    if metavar is None:
        if not isinstance(value, bool):
            raise ArgumentTypeError(f"{value!r} must be true or false")
        return value if converter is bool else value or None
    if converter is parse_assignment and isinstance(value, dict):
        return [(key, _convert_scalar(item, str)) for key, item in value.items()] or None
    if is_repeatable(name, command):
        items = value if isinstance(value, list) else [value]
        return [_convert_scalar(item, converter) for item in items] or None
    if name in _PATH_OPTIONS and not isinstance(value, str):
        raise ArgumentTypeError(f"{value!r} must be one path, in quotes")
    return _convert_scalar(value, converter)


def _convert_scalar(value: object, converter: Any) -> Any:
    if isinstance(value, bool | list | dict):
        raise ArgumentTypeError(f"{value!r} must be one number, or text in quotes")
    try:
        return converter(str(value))
    except ValueError:
        kind = "a whole number" if converter is int else "a number"
        raise ArgumentTypeError(f"{value!r} must be {kind}") from None


def _format_value(value: object) -> str:
    """Return ``value`` as TOML, whose strings, numbers and arrays include those of JSON."""
    if isinstance(value, list) and isinstance(value[0], tuple):
        pairs = (f"{_format_value(k)} = {_format_value(v)}" for k, v in dict(value).items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
