"""Expected counts from expected rates, and detection of rates that are passed as counts."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import special

from clinpred.errors import ClinpredError, DataError
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray
from clinpred.options import check_positive, reject_options
from clinpred.providers.inputs.count_table import read_count_column

_RATE_NAME = re.compile(r"(?<![a-z])(rate|ratio|percent|percentage|pct|proportion)(?![a-z])|%")
_DENOMINATOR = re.compile(r"per[ _]?(1[0, _]*0)")
_MAX_INFERRED_RATIO, _MAX_STATED_RATIO = 3, 30
_MIN_ROW_COUNT = 5


def resolve_expected_counts(
    frame: pd.DataFrame,
    observed: str,
    expected: str | None,
    expected_rate: str | None,
    n: str | None,
    per: float | None = None,
) -> tuple[pd.DataFrame, str, tuple[str, ...]]:
    """Return a frame with a column of expected counts, that column's name, and notes.

    Exactly one of ``expected`` and ``expected_rate`` must be given. A rate is multiplied by ``n``.
    Its denominator is ``per``. By default that is in its name, as in "per 1,000", or else is 1 or
    100, whichever agrees with the observed total.
    """
    if (expected is None) == (expected_rate is None):
        raise ClinpredError(
            t"Pass either {Option('expected')}, the column of expected counts, or "
            t"{Option('expected_rate')} with {Option('n')}."
        )
    events = read_count_column(frame, observed)[0]
    if expected is not None:
        reject_options(t"without {Option('expected_rate')}", per=per)
        check_expected_is_count(frame, events, expected)
        return frame, expected, ()
    assert expected_rate is not None
    if n is None:
        raise ClinpredError(
            t"{Option('expected_rate')} needs {Option('n')}, the column of the number of cases."
        )
    (rates, is_starred), (sizes, is_size_starred) = (
        read_count_column(frame, name) for name in (expected_rate, n)
    )
    denominator = _find_denominator(events, rates, sizes, expected_rate, per)
    counts = pd.Series(rates * sizes / denominator, frame.index)
    if (is_starred | is_size_starred).any():
        counts = counts.astype(object).mask(is_starred | is_size_starred, "*")
    formula = f"{expected_rate} \u00d7 {n}" + (f" / {denominator:,g}" if denominator != 1 else "")
    return frame.assign(**{formula: counts}), formula, (f"Expected counts are {formula}.",)


def check_expected_is_count(frame: pd.DataFrame, observed: FloatArray, name: str) -> None:
    """Raise DataError if the column ``name`` holds rates, judged by its name and its values."""
    expected = read_count_column(frame, name)[0]
    is_valid = (observed >= 0) & (expected >= 0) & np.isfinite(observed + expected)
    if not is_valid.any():
        return
    observed, expected = observed[is_valid], expected[is_valid]
    size_name = next(_find_size_columns(frame[is_valid], observed, expected), None)
    is_named_rate = _RATE_NAME.search(name.casefold()) and (
        re.search(r"(?<![a-z])rate\W*$|%", name.casefold())
        or not _is_compatible(observed.sum(), expected.sum(), 1.2)
    )
    is_proportion = 0 < expected.max() < 1 and observed.sum() > 10 * max(expected.sum(), 2)
    is_proportion = is_proportion and len(observed) > 2 and np.median(observed) > 1
    if size_name or is_named_rate or is_proportion:
        raise DataError(
            t"{Option('expected', name)} appears to hold rates, such as {expected[0]:g}, and not "
            t"counts. Pass it as {Option('expected_rate', name)}, with the number of cases as "
            t"{Option('n', size_name or ...)}."
        )


def _find_denominator(
    events: FloatArray, rates: FloatArray, sizes: FloatArray, name: str, per: float | None
) -> float:
    """Return the denominator of ``rates``. A stated one is rejected only if far from the data."""
    is_valid = np.isfinite(events + rates + sizes)
    observed, product = events[is_valid].sum(), (rates * sizes)[is_valid].sum()
    if per is None and (match := _DENOMINATOR.search(name.casefold())):
        per = int(re.sub(r"\D", "", match[1]))
    candidates, max_ratio = [100.0] if (rates > 1).any() else [1.0, 100.0], _MAX_INFERRED_RATIO
    if per is not None:
        candidates, max_ratio = [check_positive("per", per)], _MAX_STATED_RATIO
    matches = [d for d in candidates if _is_compatible(observed, product / d, max_ratio)]
    if len(matches) != 1:
        raise DataError(
            t"The unit of {Option('expected_rate', name)} is unclear: {observed:g} events were "
            t"observed, and it gives {product:g} expected as a proportion or {product / 100:g} as "
            t"a percentage. Pass its denominator, such as {Option('per', 1000)}."
        )
    return matches[0]


def _is_compatible(observed: float, expected: float, max_ratio: float) -> bool:
    """Return whether the totals agree within ``max_ratio``, or within 3 standard errors."""
    is_near = expected / max_ratio <= observed <= expected * max_ratio
    return is_near or abs(observed - expected) <= 3 * np.sqrt(max(expected, 0))


def _find_size_columns(
    frame: pd.DataFrame, observed: FloatArray, expected: FloatArray
) -> Iterator[str]:
    """Yield the columns of case counts whose product with ``expected`` explains ``observed``.

    Unlike a count, a rate varies less than its quotient by the number of cases.
    """
    if np.count_nonzero(is_positive := expected > 0) < _MIN_ROW_COUNT or observed.max() < 2:
        return
    observed, expected = observed[is_positive], expected[is_positive]
    deviance = _compute_scaled_deviance(observed, expected)
    for name, column in frame[is_positive].items():
        if column.dtype.kind not in "fiu":
            continue
        sizes = column.to_numpy(np.float64, na_value=np.nan)
        if not (
            (sizes >= np.maximum(observed, 1)) & (sizes == np.rint(sizes)) & (sizes < 1e10)
        ).all():
            continue
        if (
            (sizes != observed).any()
            and (sizes != expected).any()
            and np.log(expected / sizes).std() > np.log(expected).std()
            and deviance > 1.25 * _compute_scaled_deviance(observed, expected * sizes) + 15
            and any(_is_compatible(observed.sum(), expected @ sizes / d, 2) for d in (1, 100, 1000))
        ):
            yield str(name)


def _compute_scaled_deviance(observed: FloatArray, expected: FloatArray) -> float:
    """Return the Poisson deviance after scaling ``expected`` to the observed total."""
    return float(2 * special.rel_entr(observed, expected * observed.sum() / expected.sum()).sum())
