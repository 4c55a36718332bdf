"""Reading published coefficients and their covariance, and matching their names to a design's."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, format_values
from clinpred.formula.parser import bracket_label
from clinpred.formula.terms import INTERCEPT
from clinpred.frames.columns import MAX_MAGNITUDE
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.linear_algebra import compute_matrix_root

_HEADINGS = ("coefficient", "coefficients", "coef", "coef.", "beta", "b", "estimate")
"""In order of priority: in a table with ``coefficient`` too, ``estimate`` holds ratios."""
_SUBSTITUTIONS = (
    (r"\s|`|\[T\.True\]", ""), ('"', "'"), (r"\^", "**"), ("&&?", "and"), (r"\|\|?", "or"),
    ("!(?!=)", "not"), ("%in%", "in"), (r"(?<==)TRUE\b", "True"), (r"(?<==)FALSE\b", "False"),
)  # fmt: skip
_RATIO = re.compile(r"a?(or|hr|i?rr)|exp\W.*|(odds|hazard|rate|risk).?ratio", re.I)


def read_named_numbers(values: Any, description: str) -> dict[str, float]:
    """Return numbers by name, from a dict, a Series, or a table of names and numbers."""
    values = _to_pandas(values)
    if isinstance(values, pd.DataFrame):
        values = _select_number_column(_index_by_name(values), description)
    if not isinstance(values, Mapping | pd.Series):
        raise ClinpredError(
            f"Give the {description} by name, as in {{'Intercept': -2, 'age': 0.04}}."
        )
    if isinstance(values, pd.Series) and _RATIO.fullmatch(str(values.name)):
        raise ClinpredError(
            f"{values.name!r} holds ratios. The {description} are their logarithms."
        )
    numbers = {
        str(name): check_finite(value, f"In the {description}, {name!r}")
        for name, value in values.items()
    }
    if len(numbers) < len(values):
        raise ClinpredError(f"A name stands twice in the {description}. Give each once.")
    return numbers


def check_finite(value: object, description: str) -> float:
    """Return ``value`` if it is a finite number."""
    number: Any = float(value) if isinstance(value, Decimal | np.floating) else value
    is_number = isinstance(number, Real) and not isinstance(number, bool)
    if not (is_number and abs(number) < MAX_MAGNITUDE):
        raise ClinpredError(f"{description} is {value!r}. Give a finite number.")
    return float(number)


def _to_pandas(values: Any) -> Any:
    is_convertible = not isinstance(values, pd.DataFrame | pd.Series) and hasattr(
        values, "to_pandas"
    )
    return values.to_pandas() if is_convertible else values


def _index_by_name(frame: pd.DataFrame) -> pd.DataFrame:
    """Return ``frame`` indexed by its first text column, unless its index is text already."""
    text_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiu"]
    is_unlabelled = frame.index.inferred_type != "string"
    return (
        frame.set_index(text_columns[0])
        if text_columns and is_unlabelled and frame.columns.is_unique
        else frame
    )


def _select_number_column(frame: pd.DataFrame, description: str) -> pd.Series:
    headings = [str(name).strip().lower() for name in frame.columns]
    indices = [headings.index(heading) for heading in _HEADINGS if heading in headings]
    if not indices and len(headings) != 1:
        raise ClinpredError(
            f"The table of {description} has the columns {format_values(frame.columns)}. Give a "
            "row for each name, and call the column of numbers 'coefficient'."
        )
    return frame.iloc[:, indices[0] if indices else 0]


def _normalise_name(name: str) -> tuple[str, ...]:
    """Return ``name`` without differences of spacing, quoting, or the order of an interaction."""
    name = bracket_label(name)
    for pattern, replacement in _SUBSTITUTIONS:
        name = re.sub(pattern, replacement, name)
    if name.lower() in ("(intercept)", "intercept", "const", "_cons", "constant"):
        name = INTERCEPT
    return tuple(sorted(name.split(":")))


def _to_r_name(name: str) -> str:
    return re.sub(r"\[T\.(.*?)\](?=:|$)", r"\1", name.replace("[T.True]", "TRUE"))


def match_names(labels: Sequence[object], names: Sequence[str], description: str) -> list[int]:
    """Return the index in ``labels`` of each of the design's ``names``."""
    texts = [str(name) for name in labels]
    exact_indices = {text: index for index, text in enumerate(texts)}
    normalised_indices = {_normalise_name(text): index for index, text in enumerate(texts)}
    indices = [
        exact_indices.get(
            name,
            normalised_indices.get(
                _normalise_name(name), normalised_indices.get(_normalise_name(_to_r_name(name)), -1)
            ),
        )
        for name in names
    ]
    if sorted(indices) != list(range(len(texts))):
        missing = [n for n, i in zip(names, indices, strict=True) if i < 0 or indices.count(i) > 1]
        unexpected = [text for index, text in enumerate(texts) if index not in indices]
        differences = {"Missing": missing, "Not expected": unexpected}.items()
        raise ClinpredError(
            f"The names of the {description} do not match the formula, which expects "
            f"{format_values(names, 100)}.",
            *(f" {heading}: {format_values(values)}." for heading, values in differences if values),
        )
    return indices


def read_covariance_root(covariance: Any, order: list[int], names: Sequence[str]) -> FloatArray:
    """Return a root of ``covariance``, matched by label or else indexed by ``order``."""
    covariance, rows, columns = _to_pandas(covariance), order, order
    if isinstance(covariance, pd.DataFrame):
        covariance = _index_by_name(covariance)
        if covariance.columns.inferred_type != "integer":
            rows = columns = match_names(list(covariance.columns), names, "covariance")
        if covariance.index.inferred_type != "integer":
            rows = match_names(list(covariance.index), names, "covariance")
    try:
        matrix = np.array(covariance, float).reshape(len(names), len(names))[np.ix_(rows, columns)]
    except (TypeError, ValueError, OverflowError) as error:
        raise ClinpredError(
            f"The covariance must be {len(names)} by {len(names)} numbers. Standard errors alone "
            "do not give the uncertainty of a risk."
        ) from error
    if (np.abs(matrix) < MAX_MAGNITUDE).all():
        root, standard_errors = compute_matrix_root(matrix), np.sqrt(np.abs(matrix.diagonal()))
        if (
            np.abs(root @ root.T - matrix) <= 1e-4 * np.outer(standard_errors, standard_errors)
        ).all():
            return root
    raise ClinpredError(
        "The covariance is not symmetric and positive semi-definite. Check it for typing errors, "
        "give more digits, and put variances on the diagonal."
    )
