"""The section for reproducing a report: versions, seeds and hashes of the data."""

import hashlib
import platform
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version

import numpy as np

from clinpred.frames.columns import CategoricalArray
from clinpred.metrics.predictions import Predictions
from clinpred.numerics.arrays import Array
from clinpred.reporting.pages import get_package_version
from clinpred.reporting.report.document import Facts, Section, Text

_LIBRARIES = ("numpy", "scipy", "pandas", "statsmodels", "matplotlib")
NO_SEED = "None: no random numbers are used."


def hash_repr(value: object) -> str:
    """Return the SHA-256 of the ASCII representation of ``value``."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def hash_columns(columns: Iterable[Array | CategoricalArray]) -> str:
    """Return the SHA-256 of the values in row order, independent of dtype and category order."""
    digest = hashlib.sha256()
    for values in columns:
        if isinstance(values, CategoricalArray):
            levels = tuple(sorted(values.get_observed_levels(), key=str))
            digest.update(ascii(list(map(str, levels))).encode())
            values = values.recode(levels).codes
        # Normalise the bit patterns of NaN and -0.0.
        numbers = np.ascontiguousarray(values + 0.0, "<f8")
        numbers[np.isnan(numbers)] = np.nan
        digest.update(numbers.data)
    return digest.hexdigest()


def hash_predictions(predictions: Predictions, *extra_columns: Array) -> str:
    """Return the hash of the outcomes, predictions, weights and groups of the rows used."""
    columns: list = [predictions.y, predictions.risk, predictions.weights, predictions.time]
    columns += [*predictions.groups.values(), *extra_columns]
    return hash_columns(values for values in columns if values is not None)


def build_section(seed: str, hashes: Iterable[tuple[str, str]], scope: str) -> Section:
    """Return the last section. ``scope`` says what ``hashes`` cover, as (name, hash) pairs."""
    hash_facts = [(f"Hash of {name}", value) for name, value in hashes]
    facts = Facts([("Software", _describe_software()), ("Seed", seed), *hash_facts])
    note = f"A hash is the SHA-256 of {scope}. " if hash_facts else ""
    note += "The same script, data and versions give this file again, byte for byte."
    return Section("record", "Record", [facts, Text(note, "note")])


@cache
def _describe_software() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return f"clinpred {get_package_version()}, Python {platform.python_version()}, {libraries}"
