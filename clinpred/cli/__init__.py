"""The command line. Scientific libraries are imported only after the arguments are parsed."""

import atexit
import gc
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from clinpred.cli.arguments import parse_arguments
from clinpred.cli.formatting import escape_control_characters, format_message
from clinpred.cli.options import UsageError
from clinpred.errors import ClinpredError, ClinpredWarning
lazy from clinpred.cli.commands import COMMANDS
lazy from clinpred.cli.outputs import check_outputs, write_outputs

EXIT_FAILURE, EXIT_USAGE, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. A failure prints one line to stderr."""
    if argv is None:
        # Imported objects live until exit, so garbage collection would scan them for nothing.
        gc.set_threshold(2_000_000)
        atexit.register(gc.freeze)
    args, status = Namespace(), EXIT_FAILURE
    try:
        args = parse_arguments(argv)
        _run_command(args)
        return 0
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except UsageError as error:
        message, status = str(error), EXIT_USAGE
    except ClinpredError as error:
        message = error.message
    except KeyboardInterrupt:
        message, status = "Interrupted.", EXIT_INTERRUPTED
    except MemoryError:
        message = "Out of memory. Keep only the required rows and columns."
    except OSError as error:
        message = f"Cannot write the output: {error.strerror or error}."
    except Exception as error:
        message = f"Internal error in clinpred. Please report this: {error!r}."
    _print_diagnostic("error", message, args)
    return status


def _run_command(args: Namespace) -> None:
    check_outputs(args)
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", ClinpredWarning)
        for category in (DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        text, writers = COMMANDS[args.command](args)
        write_outputs(args, writers)
    try:
        _print_output(text)
    finally:
        messages = (getattr(record.message, "message", record.message) for record in records)
        for message in {str(message): message for message in messages}.values():
            _print_diagnostic("warning", message, args)


def _print_output(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    content = escape_control_characters(text).encode(encoding, "backslashreplace")
    try:
        print(content.decode(encoding), flush=True)
    except OSError:  # otherwise Python flushes again at exit, and prints a traceback
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def _print_diagnostic(severity: str, message: object, args: Namespace) -> None:
    line = format_message(t"{severity}: {message}", vars(args)).replace("\n", " ")
    print(escape_control_characters(line), file=sys.stderr)
