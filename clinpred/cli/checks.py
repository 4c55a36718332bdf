"""Selection of the options that were passed, and checks of their combinations."""

from argparse import Namespace
from typing import Any

from clinpred.cli.formatting import format_flag
from clinpred.cli.options import UsageError
from clinpred.errors import ClinpredError
from clinpred.messages import Option


def get_options(args: Namespace, names: str) -> dict[str, Any]:
    """Return the options in ``names`` that were passed. The others take the library's defaults."""
    return {name: value for name in names.split() if (value := vars(args).get(name)) is not None}


def require_option_set(args: Namespace, *option_sets: str) -> None:
    """Raise unless every option of at least one of ``option_sets`` was passed."""
    if not any(len(get_options(args, names)) == len(names.split()) for names in option_sets):
        alternatives = ", or ".join(
            " and ".join(map(format_flag, names.split())) for names in option_sets
        )
        raise UsageError(f"Give {alternatives}. See clinpred {args.command} --help.")


def reject_flags(args: Namespace, names: str, reason: str) -> None:
    """Raise if one of the options ``names`` was passed, even as a negative flag."""
    for name in get_options(args, names):
        raise ClinpredError(t"{Option(name)} does not apply {reason}. Leave it out.")


def require_any(args: Namespace, names: str, required_by: str) -> None:
    """Reject the options ``required_by`` unless one of the options ``names`` was passed."""
    if not get_options(args, names):
        reject_flags(args, required_by, f"without {' or '.join(map(format_flag, names.split()))}")
