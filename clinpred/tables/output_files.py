"""Validation of output paths, and atomic writes."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clinpred.errors import ClinpredError
from clinpred.messages import format_option_value

PathLike = str | os.PathLike[str]
_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def resolve_path(path: PathLike) -> Path:
    """Return the absolute path, with ``~`` and symbolic links expanded."""
    return Path(os.path.realpath(Path(path).expanduser()))


def check_output_path(path: PathLike) -> Path:
    """Return the resolved ``path``, which must be a new file or a writable regular file.

    A rename replaces a FIFO, a device or a read-only file without an error, so the operating
    system does not make this check.
    """
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str) or "\0" in name:
        raise ClinpredError(
            f"Cannot write to {format_option_value(path)}. Give the path of a file."
        )
    try:
        reason = _find_rejection_reason(name)
    except RuntimeError:
        reason = "its home directory is not known"
    except OSError as error:
        reason = error.strerror
    if reason:
        raise ClinpredError(f"Cannot write {name!r}: {reason}. Give another path.")
    return resolve_path(name)


def _find_rejection_reason(name: str) -> str | None:
    """Return why the file ``name`` must not be written, or None."""
    path = Path(name).expanduser()
    if path.is_dir() or name.endswith(("/", os.sep)):
        return "it names a directory"
    if path.exists() and not path.is_file():
        return "it is not a regular file"
    target = resolve_path(name)
    if not target.parent.is_dir():
        return "its directory does not exist"
    if not _is_writable(target.parent):
        return "its directory is read-only"
    if os.path.lexists(target):
        if not _is_writable(target):
            return "it is read-only"
        target.open("r+b").close()  # raises on Windows while another program has the file open
    return None


def _is_writable(path: Path) -> bool:
    """Test the mode bits too, since ``os.access`` ignores them for root."""
    return bool(path.stat().st_mode & _WRITE_BITS) and os.access(path, os.W_OK)


@contextmanager
def stage_output(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, which replaces ``path`` unless the block raises."""
    target = check_output_path(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".clinpred-") as directory:
        yield (temporary := Path(directory, target.name))
        if target.is_file():
            shutil.copymode(target, temporary)
        temporary.replace(target)


def write_atomically(path: PathLike, content: bytes) -> Path:
    """Write ``content`` so that ``path`` is either complete or unchanged."""
    try:
        with stage_output(path) as temporary, temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise ClinpredError(
            f"Cannot write {str(path)!r}: {error.strerror}. Give a file in a directory that exists "
            "and that you may write to."
        ) from error
    return Path(path).expanduser()
