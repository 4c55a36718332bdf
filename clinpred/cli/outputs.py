"""Output files of a command: all are written or none, and never over an input."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from clinpred.cli.options import OUTPUT_SUFFIXES
from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.tables.output_files import (
    check_output_path,
    resolve_path,
    stage_output,
    write_atomically,
)
lazy from clinpred.cli.analysis_file import format_analysis

type Writers = Mapping[str, Callable[[Path], object]]
"""The function that writes each output to a path, keyed by option name."""
type CommandOutput = tuple[str, Writers]
"""The text that a command prints, and its writers."""

DATA_PLACEHOLDER = "{data}"
"""In the path of an output, stands for the name of the data file without its extension."""


def check_outputs(args: Namespace) -> None:
    """Raise for an output path that cannot or must not be written, before any computation."""
    inputs = filter(None, map(vars(args).get, ("data", "model", "analysis")))
    reserved = [(t"an input", path) for path in inputs]
    for name, path in _get_output_paths(args).items():
        for role, other_path in reserved:
            if _is_same_file(path, other_path):
                raise ClinpredError(t"{Option(name, path)} is also {role}. Give another name.")
        if not path.lower().endswith(OUTPUT_SUFFIXES[name]):
            raise ClinpredError(t"{Option(name, path)} must end in {OUTPUT_SUFFIXES[name][0]}.")
        check_output_path(path)
        reserved.append((t"the file of {Option(name)}", path))


def write_outputs(args: Namespace, writers: Writers) -> None:
    """Write every output to a temporary file. They are renamed only after all have succeeded."""
    writers = {**writers, "save_command": partial(_write_analysis, args)}
    with ExitStack() as stack:
        for name, path in _get_output_paths(args).items():
            temporary = stack.enter_context(stage_output(path))
            try:
                writers[name](temporary)
            except ClinpredError as error:
                if repr(str(temporary)) not in str(error):
                    raise
                raise ClinpredError(str(error).replace(repr(str(temporary)), repr(path))) from error


def _write_analysis(args: Namespace, path: Path) -> None:
    write_atomically(path, format_analysis(args).encode())


def _get_output_paths(args: Namespace) -> dict[str, str]:
    stem = Path(args.data.removesuffix(".gz")).stem
    paths = {name: vars(args).get(name) for name in OUTPUT_SUFFIXES}
    return {
        name: path.replace(DATA_PLACEHOLDER, stem)
        for name, path in paths.items()
        if path is not None
    }


def _is_same_file(first_path: str, second_path: str) -> bool:
    first, second = resolve_path(first_path), resolve_path(second_path)
    return first == second or (first.exists() and second.exists() and first.samefile(second))
