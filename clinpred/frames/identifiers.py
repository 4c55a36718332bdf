"""Detection of group labels that are probably two spellings of one identifier."""

import re
import unicodedata
from collections.abc import Sequence

import pandas as pd

from clinpred.errors import DataError
from clinpred.numerics.arrays import IntArray

_SEPARATOR = "\0"
_MAX_REPORTED_PAIRS = 5
# Accents, zero-width characters and punctuation. A sign ("A-", "-1") is kept, and so is any
# separator between two digits ("1.5", "1-10").
_IGNORED = re.compile(
    r"[\u0300-\u036f\u200b-\u200d\u2060\ufeff\xad'\u2018\u2019`\"*\u2020]"
    r"|[.,;:_/()](?!\d)|(?<=[^\W\d])[-.,;:_/(]+(?=\w)|(?<=\w)[-\u2013\u2014](?=[^\W\d])"
)
# Leading zeros and a trailing ".0" of a label's only number.
_PADDED_NUMBER = re.compile(r"\0([^\d\0.]*+)(?=0\d|\d++\.0)0*(\d+)(?:\.0+)?(?=[^\d\0]*+\0)")


def check_distinct_identifiers(levels: Sequence[object], column_name: str) -> None:
    """Raise DataError if two ``levels`` differ only in punctuation, accents or leading zeros."""
    if not any(isinstance(level, str) for level in levels):
        return
    first_by_key: dict[str, object] = {}
    pairs = [
        f"{first!r} and {level!r}"
        for key, level in zip(_normalize_identifiers(levels), levels, strict=True)
        if key and (first := first_by_key.setdefault(key, level)) != level
    ]
    if pairs:
        omitted_count = len(pairs) - _MAX_REPORTED_PAIRS
        suffix = f"; {omitted_count:,} more pairs" if omitted_count > 0 else ""
        raise DataError(
            f"Column {column_name!r} has labels that differ only in punctuation, accents or "
            f"leading zeros: {'; '.join(pairs[:_MAX_REPORTED_PAIRS])}{suffix}. "
            "Spell each pair one way, or rename one label if they are different groups."
        )


def find_unpadded_codes(
    frame: pd.DataFrame, levels: Sequence[object], codes: IntArray
) -> dict[object, str]:
    """Map each level such as "1" to "0001", if a column of names in ``frame`` confirms the pairs.

    Without that evidence they can be different codes, as the diagnoses 042 and 42 are.
    """
    padded = {
        int(level): code
        for code, level in enumerate(levels)
        if isinstance(level, str) and level[:1] == "0" and 1 < len(level) < 20 and level.isdecimal()
    }
    code_by_text = {str(level): code for code, level in enumerate(levels)} if padded else {}
    pairs = [(code_by_text[str(n)], code) for n, code in padded.items() if str(n) in code_by_text]
    for _, column in frame.items() if pairs else ():
        if column.dtype.kind != "O":
            continue
        name_codes, names = pd.factorize(column.astype(str))
        name_sets = pd.Series(name_codes).groupby(codes).unique().map(set)
        # A column with few values, such as a region, would confirm any pair.
        is_specific = len(names) > 1 and name_sets.map(len).sum() <= 2 * len(names)
        is_shared = [name_sets.get(a, set()) & name_sets.get(b, set()) - {-1} for a, b in pairs]
        if is_specific and sum(map(bool, is_shared)) >= 0.8 * len(pairs):
            return {levels[a]: str(levels[b]) for a, b in pairs}
    return {}


def _normalize_identifiers(levels: Sequence[object]) -> list[str]:
    """Return a comparison key per level. Levels are joined so that each regex runs once."""
    text = _SEPARATOR.join(["", *(str(level).replace(_SEPARATOR, "") for level in levels), ""])
    text = "".join(unicodedata.normalize("NFKD", text).casefold().replace("&", "and").split())
    text = _PADDED_NUMBER.sub(r"\0\1\2", _IGNORED.sub("", text))
    return text.split(_SEPARATOR)[1:-1]
