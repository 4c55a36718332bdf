"""SPSS, Stata, SAS and R data files."""

import codecs
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat
lazy import rdata

from clinpred.errors import DataError, format_values, warn
from clinpred.frames.columns import as_level
from clinpred.messages import Option
from clinpred.result import format_count
from clinpred.tables.markers import mask_missing_values

_UNKNOWN_LABEL = re.compile(
    r"unknown|missing|refused|n/?a|no (answer|data)|do(n.t| not) know"
    r"|not (known|recorded|stated|done|measured|available|applicable)",
    re.IGNORECASE,
)
_READERS: dict[str, Callable[..., Any]] = {
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".dta": pyreadstat.read_dta,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}


def read_labelled_file(path: Path, encoding: str | None, missing: Collection[str]) -> pd.DataFrame:
    """Read an SPSS, Stata or SAS file, and apply its value labels."""
    frame, metadata = _READERS[path.suffix.lower()](
        path, encoding=encoding and codecs.lookup(encoding).name, dates_as_pandas_datetime=True
    )
    for name, column in frame.items():
        if column.dtype.kind == "O":
            column = column.mask(column == "").infer_objects()
        if labels := metadata.variable_value_labels.get(name):
            column = _apply_value_labels(column, labels, missing)
        frame[name] = column
    return frame


def read_r_file(path: Path, name: str | None, missing: Collection[str]) -> pd.DataFrame:
    """Read the data frame of an ``.rds`` file, or the one called ``name`` in an ``.RData`` file."""
    constructors = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "Date": lambda days, _: _convert_r_times(days, "D", None),
        "POSIXct": lambda seconds, attrs: _convert_r_times(seconds, "s", attrs.get("tzone")),
        "integer64": lambda bits, _: _convert_r_long_integers(bits),
        "haven_labelled": lambda values, attrs: _convert_r_labelled(values, attrs, missing),
    }
    # rdata warns of each class without a constructor, such as tbl_df, and uses its parent class.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="rdata")
        content = rdata.read_rds(path, constructor_dict=constructors, default_encoding="utf-8")
    objects = content if isinstance(content, dict) else {path.stem: content}
    frames = {str(key): value for key, value in objects.items() if isinstance(value, pd.DataFrame)}
    if not frames:
        raise DataError("It holds no data frame. Convert the object with as.data.frame() in R.")
    if name not in frames and (name is not None or len(frames) > 1):
        raise DataError(
            t"It has the data frames {format_values(frames)}. Choose with {Option('sheet')}."
        )
    frame = frames[name or next(iter(frames))].rename(columns=str)
    has_row_names = not frame.index.astype(str).str.isdecimal().all()
    return frame.rename_axis("row name").reset_index(drop=not has_row_names)


def _apply_value_labels(
    column: pd.Series, labels: Mapping[Any, str], missing: Collection[str]
) -> pd.Series:
    """Return categories in the order of their codes if each value has a label, else the codes.

    Codes that share a label become one category. Among numbers, a code such as 99 that is labelled
    "Unknown" is missing.
    """
    missing_codes = [code for code, label in labels.items() if label in missing]
    values = mask_missing_values(column, missing).mask(column.isin(missing_codes))
    codes = sorted(values.dropna().unique())
    if codes and all(code in labels for code in codes):
        categories = dict.fromkeys(labels[code] for code in codes)
        return values.map(labels).astype(pd.CategoricalDtype(list(categories), ordered=True))
    if unknown := [code for code in codes if _UNKNOWN_LABEL.fullmatch(labels.get(code, ""))]:
        warn(
            f"Column {column.name!r} has {format_count(values.isin(unknown).sum(), 'value')} "
            f"labelled {format_values(labels[code] for code in unknown)}, read as missing."
        )
        values, codes = values.mask(values.isin(unknown)), [c for c in codes if c not in unknown]
    if used := [f"{as_level(code)} = {labels[code]}" for code in codes if code in labels]:
        warn(
            t"Column {column.name!r} is read as numbers, since only some values have labels: "
            t"{format_values(used)}. If a label means no value, list it in {Option('missing')}."
        )
    return values


def _convert_r_times(values: Any, unit: Any, time_zone: Any) -> pd.api.extensions.ExtensionArray:
    times = pd.to_datetime(np.ma.filled(values.astype(float), np.nan), unit=unit).as_unit("us")
    if time_zone is not None and time_zone[0]:
        times = times.tz_localize("UTC").tz_convert(str(time_zone[0]))
    return times.array


def _convert_r_long_integers(bits: Any) -> pd.arrays.IntegerArray:
    """Return bit64's integers, which R stores in the bytes of doubles."""
    values = np.asarray(bits, np.float64).view(np.int64)
    return pd.arrays.IntegerArray(values, values == np.iinfo(np.int64).min)


def _convert_r_labelled(values: Any, attrs: Mapping[str, Any], missing: Collection[str]) -> Any:
    labels = attrs["labels"].to_series()
    column = pd.Series(values, name=str(np.ravel(attrs.get("label", "labelled"))[0]))
    return _apply_value_labels(column, dict(zip(labels, labels.index, strict=True)), missing).array
