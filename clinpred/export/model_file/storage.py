"""Saving and loading of model files."""

import codecs
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from clinpred.errors import ClinpredError, ModelFileError
from clinpred.export.disclosure import check_disclosure, check_horizons, redact_equation
from clinpred.export.model_file.deserialization import deserialize_equation
from clinpred.export.model_file.format1 import migrate_format1
from clinpred.export.model_file.groups import deserialize_groups, serialize_groups
from clinpred.export.model_file.schema import FORMAT_VERSION, Document, Header
from clinpred.export.model_file.schema_validation import require_condition
from clinpred.export.model_file.serialization import serialize_equation
from clinpred.fitting.by_group.equation import GroupedEquation
from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.rare_groups import record_rare_groups
from clinpred.tables.output_files import PathLike, write_atomically

MAX_BYTES = 256 * 2**20


def save_model(
    model: FittedModel, path: PathLike, horizons: object, allow_disclosure: bool
) -> Path:
    """Write the equation. Numbers are written so that they read back to the same bits.

    Unless ``allow_disclosure`` is set, the file holds nothing that determines a patient's row.
    """
    groups = None
    if isinstance(model.equation, GroupedEquation):
        groups, model = serialize_groups(model.equation), FittedModel(model.equation.average)
    exact_horizons = check_horizons(model.equation, horizons)
    if allow_disclosure:
        equation = record_rare_groups(FittedModel(model.equation_with_uncertainty), model).equation
    else:
        check_disclosure(model)
        equation = redact_equation(model.equation_with_uncertainty, exact_horizons)
    document = msgspec.structs.replace(serialize_equation(equation), fit_by=groups)
    content = f"{_format_json(msgspec.to_builtins(document, enc_hook=np.generic.item))}\n".encode()
    if len(content) > MAX_BYTES:
        raise ModelFileError(
            f"The model file would exceed the limit of {MAX_BYTES >> 20} MB. Use fewer terms."
        )
    try:
        _decode_equation(content, FORMAT_VERSION)
    except (msgspec.DecodeError, ModelFileError) as error:
        raise ModelFileError(
            f"The model was not saved, since it could not be loaded again: {error}. "
            "Rescale any column with very large or very small values."
        ) from error
    return write_atomically(path, content)


def _format_json(value: Any, depth: int = 0) -> str:
    """Return JSON with a line for each key, and for each row of a matrix."""
    match value:
        case dict() if value:
            template = "{{{}}}"
            items = [
                f"{_format_json(key)}: {_format_json(item, depth + 1)}"
                for key, item in value.items()
            ]
        case list([list() | dict(), *_]):
            template, items = "[{}]", [_format_json(item, depth + 1) for item in value]
        case _:
            return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    newline = "\n" + "  " * depth
    return template.format(",".join(f"{newline}  {item}" for item in items) + newline)


def load_equation(path: PathLike) -> Equation:
    """Return the equation in the file at ``path``, or raise ModelFileError if it is invalid."""
    name, content = repr(str(path)), _read_bytes(path)
    try:
        version = msgspec.json.decode(content, type=Header).format_version
        if version <= FORMAT_VERSION:
            return _decode_equation(content, version)
    except (msgspec.DecodeError, ClinpredError, UnicodeError, RecursionError) as error:
        raise ModelFileError(
            f"{name} is not a valid clinpred model file: {str(error).rstrip('.')}. "
            "Restore it from a copy, or save the model again."
        ) from error
    raise ModelFileError(
        f"{name} has format {version}, from a newer clinpred; this one reads up to format "
        f"{FORMAT_VERSION}. Upgrade clinpred."
    )


def _read_bytes(path: PathLike) -> bytes:
    name = repr(str(path))
    try:
        file = Path(path)
        if file.stat().st_size <= MAX_BYTES and file.is_file():
            return file.read_bytes().removeprefix(codecs.BOM_UTF8)
    except (OSError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ModelFileError(f"Cannot read {name}: {reason}. Pass a model file's path.") from error
    raise ModelFileError(f"{name} must be a file within the limit of {MAX_BYTES >> 20} MB.")


def _decode_equation(content: bytes, version: int) -> Equation:
    document = _decode_document(content, version)
    equation = deserialize_equation(document)
    return equation if document.fit_by is None else deserialize_groups(equation, document.fit_by)


def _decode_document(content: bytes, version: int) -> Document:
    if version == 1:
        return migrate_format1(content)
    require_condition(version == FORMAT_VERSION, "the format version is not known")
    return msgspec.json.decode(content, type=Document)
