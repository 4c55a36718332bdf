"""Parsing of the command line."""

from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from typing import Any, NoReturn

from clinpred import __version__
from clinpred.cli.formatting import format_flag
from clinpred.cli.options import (
    COMMAND_SPECS,
    OPTIONS,
    UsageError,
    group_options,
    is_repeatable,
    list_positionals,
)
lazy from clinpred.cli.analysis_file import read_analysis

_METAVARS = {"model": "MODEL.json", "data": "DATA"}
_RUN_DESCRIPTION = """Repeat an analysis that --save-command wrote.

DATA replaces the file's data, and any flag of its command replaces the file's value.

  clinpred run review.toml
  clinpred run review.toml next_quarter.xlsx --title "Second quarter"
"""


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        settings |= {"allow_abbrev": False, "formatter_class": RawDescriptionHelpFormatter}
        super().__init__(**settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def reject_unrecognised(self, words: Sequence[str]) -> None:
        if words:
            self.error(f"This command does not take {' '.join(words)}")


class _StoreOnce(Action):
    """Store a value, and reject a second one instead of overwriting the first."""

    def __call__(
        self, parser: ArgumentParser, args: Namespace, value: Any, option: str | None = None
    ) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"{option} is given twice")
        setattr(args, self.dest, value)


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    """Return the command and its options. An option that was not passed is None."""
    parser = _Parser(
        prog="clinpred",
        description="Develop, apply and validate clinical prediction models, and review providers.",
        epilog="Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"clinpred {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, title="commands")
    commands = {name: _add_command(subparsers, name) for name in COMMAND_SPECS}
    subparsers.add_parser(
        "run",
        help="repeat a saved analysis, on the same or a new file",
        usage="clinpred run ANALYSIS.toml [DATA] [options]",
        description=_RUN_DESCRIPTION,
    ).add_argument("analysis", metavar="ANALYSIS.toml", help=SUPPRESS)
    args, remaining = parser.parse_known_args(argv)
    if args.command == "run":
        args = _load_analysis(args.analysis, remaining)
    else:
        commands[args.command].reject_unrecognised(remaining)
    for name in ("horizon", "risk"):  # the library gives a list an extra index level
        if isinstance(values := vars(args).get(name), list) and len(values) == 1:
            setattr(args, name, values[0])
    return args


def _load_analysis(path: str, words: Sequence[str]) -> Namespace:
    """Return the options in the analysis file ``path``, overridden by the arguments ``words``."""
    command, options = read_analysis(path)
    parser = _Parser(prog=f"clinpred {command}", add_help=False)
    parser.add_argument("data", nargs="?")
    if "model" in list_positionals(command):
        parser.add_argument("--model", action=_StoreOnce)
    _add_options(parser, command)
    args, unrecognised = parser.parse_known_args(words, Namespace(command=command, analysis=path))
    parser.reject_unrecognised(unrecognised)
    vars(args).update({name: value for name, value in options.items() if vars(args)[name] is None})
    for name in list_positionals(command):
        if vars(args)[name] is None:
            raise UsageError(f'{path} names no {name}. Add the line {name} = "{_METAVARS[name]}".')
    return args


def _add_command(subparsers: Any, name: str) -> _Parser:
    summary, _, examples = COMMAND_SPECS[name]
    positionals = list_positionals(name)
    parser = subparsers.add_parser(
        name,
        help=summary,
        usage=f"clinpred {name} {' '.join(map(_METAVARS.__getitem__, positionals))} [options]",
        description=f"{summary[0].upper()}{summary[1:]}.\n"
        "DATA is a CSV, Excel, Parquet, Stata, SAS, SPSS or R file.\n\n"
        + "\n".join(f"  clinpred {name} {example}" for example in examples),
    )
    for positional in positionals:
        parser.add_argument(positional, metavar=_METAVARS[positional], help=SUPPRESS)
    _add_options(parser, name)
    return parser


def _add_options(parser: ArgumentParser, command: str) -> None:
    for heading, options in group_options(command).items():
        group = parser.add_argument_group(heading)
        for option in options:
            group.add_argument(format_flag(option), **_build_argument_settings(option, command))


def _build_argument_settings(option: str, command: str) -> dict[str, Any]:
    metavar, converter, help_text = OPTIONS[option]
    if metavar is None:
        action = BooleanOptionalAction if converter is bool else "store_true"
        return {"action": action, "default": None, "help": help_text}
    is_list = is_repeatable(option, command)
    return {
        "action": "append" if is_list else _StoreOnce,
        "metavar": metavar,
        "type": converter,
        "help": f"{help_text}; may be repeated" if is_list else help_text,
    }
