"""Type inference for columns of text cells. An ambiguous column raises instead of guessing."""

from collections.abc import Callable, Collection
from functools import cache, partial
from unicodedata import normalize

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clinpred.errors import DataError, format_values, warn
from clinpred.frames.integers import MAX_EXACT_INTEGER
from clinpred.messages import Option
from clinpred.tables import buffers
from clinpred.tables.dates import DateOrder, parse_dates
from clinpred.tables.grid import TableBody, map_columns
from clinpred.tables.markers import NULL_LITERALS, SUPPRESSED, mask_error_values, mask_null_literals

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", ".")
_BOOLEANS = ("TRUE", "True", "true", "FALSE", "False", "false")
_SPACES = " \u00a0\u202f'’"
_GROUPING = {".": f",{_SPACES}", ",": f".{_SPACES}"}
_HEAD_SIZE = 50
_NUMBER_BYTES = b"0123456789.+-()_xXabcdefABCDEFintyINTY"
"""Every byte that Arrow accepts in a number, as in -1e5, 0xff, Infinity and NaN."""

type Candidates = dict[str, pa.Array]
"""A column's numbers under each decimal mark that fits it. The key is "" if it has no mark."""


def infer_types(
    body: TableBody,
    names: Collection[str],
    *,
    decimal: str | None,
    dates: DateOrder | None,
    text: Collection[str],
    labels: Collection[str],
    missing: Collection[str],
) -> pd.DataFrame:
    """Return the columns ``names``, each in the type that all its cells share, or else as text."""
    columns = {name: _mask_tokens(cells, missing) for name, cells in body.columns.items()}
    if body.grid.may_have_errors:
        columns |= {name: mask_error_values(name, columns[name]) for name in names}
    separator = body.grid.separator
    point_is_default = separator in (",", None)
    parse = partial(
        _parse_numbers, decimal_marks=decimal or ".,", point_is_default=point_is_default
    )

    def parse_columns(selected: Collection[str]) -> dict[str, Candidates]:
        selected = [name for name in selected if name not in text and name not in labels]
        candidates = map_columns(parse, [columns[name] for name in selected])
        return dict(zip(selected, candidates, strict=True))

    @cache
    def find_unambiguous_marks() -> set[str]:
        all_columns = parsed | parse_columns(columns.keys() - parsed)
        return {mark for marks in all_columns.values() if len(marks) == 1 for mark in marks} - {""}

    def is_comma_certain(name: str) -> bool:
        # Beside a decimal comma, the point in another column's 1.132 may group thousands.
        return _has_decimal_comma(columns[name]) and not any(
            "." in parsed[other] and _all_match(columns[other], r"[^.]*|[1-9]\d{0,2}(\.\d{3})+")
            for other in parsed
        )

    def select_candidate(name: str, candidates: Candidates) -> pa.Array:
        is_unusual = "," in candidates and point_is_default and decimal is None
        if len(candidates) > 1 or (is_unusual and not is_comma_certain(name)):
            # The other columns decide, if they agree on one decimal mark.
            for mark in candidates:
                if find_unambiguous_marks() == {mark} and not (point_is_default and mark == ","):
                    return candidates[mark]
            raise _build_decimal_error(name, columns[name], r"\d[.,]|[.,]\d")
        if separator is None and decimal is None and _has_ambiguous_comma(columns[name]):
            raise _build_decimal_error(name, columns[name], ",")
        return next(iter(candidates.values()))

    parsed, result = parse_columns(names), {name: columns[name] for name in names}
    for name in names:
        find_quoted = partial(body.find_quoted_literals, name)
        if parsed.get(name):
            result[name] = _restore_suppressed(select_candidate(name, parsed[name]), columns[name])
        elif name in parsed:
            result[name] = _convert_non_numeric(name, columns[name], dates, find_quoted)
        elif name not in text:
            result[name] = _convert_labels(name, columns[name], find_quoted)
    return pa.table(result).to_pandas()


def _restore_suppressed(numbers: pa.Array, cells: pa.Array) -> pa.Array:
    """Return ``numbers``; as text with a decimal point if ``cells`` has suppression marks."""
    if numbers.null_count == cells.null_count:
        return numbers
    is_suppressed = pc.is_in(cells, pa.array(SUPPRESSED))
    if not is_suppressed.true_count:
        return numbers
    return pc.if_else(is_suppressed, cells, numbers.cast(pa.string()))


def _mask_tokens(cells: pa.Array, tokens: Collection[str]) -> pa.Array:
    if not tokens or not buffers.may_contain(cells, tokens):
        return cells
    is_token = pc.is_in(cells, pa.array(tokens, pa.string()))
    return pc.if_else(is_token, None, cells) if is_token.true_count else cells


def _get_head_bytes(cells: pa.Array) -> bytes:
    return buffers.get_bytes(cells[:_HEAD_SIZE]).tobytes()


def _all_match(cells: pa.Array, pattern: str) -> bool:
    """Return whether every cell matches. Most mismatches show in the first rows, tested first."""
    return all(
        pc.match_substring_regex(sample, f"^(?:{pattern})$").false_count == 0
        for sample in (cells[: _HEAD_SIZE**2], cells)
    )


def _build_number_pattern(decimal_mark: str) -> str:
    integer = rf"[1-9]\d{{0,2}}(?:[{_GROUPING[decimal_mark]}]\d{{3}})+|\d+"
    return rf"[-+−]?(?:(?:{integer})(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+)(?:[eE][-+]?\d+)?"


def _parse_numbers(cells: pa.Array, decimal_marks: str, point_is_default: bool) -> Candidates:
    """Return the numbers under each decimal mark that fits; nothing for text or codes."""
    if buffers.has_leading_zero(cells):
        return {}
    cells = _rewrite_percentages(cells)
    numbers = _cast_to_numbers(cells)
    if numbers is None or (numbers.type == pa.float64() and pc.is_nan(numbers).true_count):
        cells = _mask_tokens(cells, (*MISSING, *SUPPRESSED))
        numbers = _cast_to_numbers(cells)
    if numbers is not None and numbers.type == pa.float64() and _are_codes(cells):
        return {}
    if numbers is None:
        parsed = {
            decimal_mark: _parse_with_decimal(cells, decimal_mark) for decimal_mark in decimal_marks
        }
    elif numbers.type == pa.int64() or numbers.null_count == len(numbers):
        parsed = {"": numbers}
    else:
        parsed = {".": numbers} if "." in decimal_marks else {}
        if "," in decimal_marks and not (parsed and point_is_default):
            parsed[","] = _parse_with_decimal(cells, ",")
    candidates = {
        mark: values
        for mark, values in parsed.items()
        if values is not None and not _exceeds_float_precision(values, cells)
    }
    if len(candidates) == 2 and candidates["."].equals(candidates[","]):
        return {"": candidates["."]}
    return candidates


def _rewrite_percentages(cells: pa.Array) -> pa.Array:
    """Return 12.5% as 12.5e-2, provided that every number other than 0 has a percent sign."""
    if b"%" not in buffers.get_bytes(cells[: _HEAD_SIZE**2]).tobytes():
        return cells
    if not _all_match(_mask_tokens(cells, (*MISSING, *SUPPRESSED)), r".*%|0"):
        return cells
    return pc.replace_substring_regex(cells, f"[{_SPACES}]*%$", "e-2")


def _are_codes(cells: pa.Array) -> bool:
    """Return True for labels such as ward 1E2. Programs write a number's exponent with a sign."""
    if b"." in _get_head_bytes(cells) or buffers.may_contain(cells, ["."]):
        return False
    return pc.match_substring_regex(cells, r"^\d+[eE]\d+$").true_count > 0


def _has_decimal_comma(cells: pa.Array) -> bool:
    """Return True for a value such as 0,25 or 1129,97, which is not a list of codes like 1,2."""
    return pc.match_substring_regex(cells, r"^-?0,\d\d|\d{3},\d\d?$|,\d{4}|%$").true_count > 0


def _has_ambiguous_comma(cells: pa.Array) -> bool:
    """Return True if every comma is as in 1,250, which a workbook does not disambiguate."""
    if not buffers.may_contain(cells, [","]):
        return False
    return _all_match(cells.filter(pc.match_substring(cells, ",")), r"[-+]?[1-9]\d*,\d{3}")


def _cast_to_numbers(cells: pa.Array) -> pa.Array | None:
    """Return int64 or float64 values, or None. A failing cast is slow, so test the head first."""
    head = _get_head_bytes(cells)
    if head.translate(None, _NUMBER_BYTES):
        return None
    for dtype in [pa.float64()] if b"." in head else [pa.int64(), pa.float64()]:
        try:
            return cells.cast(dtype)
        except pa.ArrowInvalid:
            continue
    return None


def _parse_with_decimal(cells: pa.Array, decimal_mark: str) -> pa.Array | None:
    """Return ``cells`` as numbers with ``decimal_mark`` and any digit grouping, or None."""
    pattern = _build_number_pattern(decimal_mark)
    if not _all_match(cells[:_HEAD_SIZE], pattern):
        return None
    if decimal_mark == "," and not buffers.may_contain(cells, ["."]):
        # Without digit grouping, a cast validates the column faster than the pattern does.
        numbers = _cast_to_numbers(buffers.replace_commas(cells))
        if numbers is not None and not pc.is_finite(numbers).false_count:
            return numbers
    if not _all_match(cells, pattern):
        return None
    cells = pc.replace_substring(cells, "." if decimal_mark == "," else ",", "")
    cells = buffers.replace_commas(cells)
    if (numbers := _cast_to_numbers(cells)) is not None:
        return numbers
    cells = pc.replace_substring_regex(cells, f"[{_SPACES}]", "")
    return _cast_to_numbers(pc.replace_substring(cells, "−", "-"))


def _exceeds_float_precision(numbers: pa.Array, cells: pa.Array) -> bool:
    """Return True for integer identifiers with more digits than float64 holds."""
    if _get_head_bytes(cells).strip(b"+-0123456789"):
        return False
    if max(abs(bound or 0) for bound in pc.min_max(numbers).as_py().values()) < MAX_EXACT_INTEGER:
        return False
    return pc.ascii_is_decimal(pc.ascii_ltrim(cells, "+-")).false_count == 0


def _build_decimal_error(name: str, cells: pa.Array, pattern: str) -> DataError:
    value = cells.filter(pc.match_substring_regex(cells, pattern))[0].as_py()
    return DataError(
        t"Column {name!r} holds {value!r}, and the file does not show which mark is the decimal "
        t"one. Set {Option('decimal', ',')} or {Option('decimal', '.')}, or "
        t"{Option('text', [name])} if these are not numbers."
    )


def _convert_non_numeric(
    name: str, cells: pa.Array, order: DateOrder | None, find_quoted: Callable[[], pa.Array]
) -> pa.Array:
    present = _mask_tokens(cells, MISSING)
    if _all_match(present, "|".join(_BOOLEANS)):
        return present.cast(pa.bool_())
    if (timestamps := parse_dates(name, present, order)) is not None:
        return timestamps
    if present.null_count > cells.null_count:
        cells = _convert_labels(name, cells, find_quoted)
    return _normalize_text(cells)


def _convert_labels(name: str, cells: pa.Array, find_quoted: Callable[[], pa.Array]) -> pa.Array:
    """Mask unquoted null literals, and warn of the other ``MISSING`` texts, which may be labels."""
    markers = set(pc.unique(cells).to_pylist()) & set(MISSING)
    if retained := sorted(markers - set(NULL_LITERALS)):
        warn(
            t"Column {name!r} holds {format_values(retained)}, kept as text. Set "
            t"{Option('missing', retained)} if that means no value, or {Option('text', [name])} "
            t"if it is a label."
        )
    return mask_null_literals(name, cells, find_quoted()) if markers - set(retained) else cells


def _normalize_text(cells: pa.Array) -> pa.Array:
    """Return ``cells`` in NFC, with ordinary spaces in place of no-break spaces."""
    if not buffers.may_have_spaces(cells) or pc.string_is_ascii(cells).false_count == 0:
        return cells
    encoded = cells.dictionary_encode()
    texts = [
        normalize("NFC", text).replace("\u00a0", " ") for text in encoded.dictionary.to_pylist()
    ]
    return pa.array(texts).take(encoded.indices)
