"""Preparation of the tables and curves that a review's plots draw."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError, format_values
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray
from clinpred.numerics.counts.count_tests import ScaledCountTest
from clinpred.providers.inputs.provider_index import format_provider_label
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.providers.review.options import check_level
from clinpred.result import format_percent
lazy from clinpred.plots.funnel import plot_funnel
lazy from clinpred.plots.providers import plot_caterpillar, plot_trend

MAX_HIGHLIGHTED = 6
OUTER_LEVELS = (0.998,)
MAX_FUNNEL_LABELS, MAX_LABEL_LENGTH, MAX_TOTAL_LABEL_LENGTH = 14, 14, 72
MAX_EXACT_LIMITS, _LIMIT_BIN_COUNT = 300, 30
_PEER_COLUMNS = {
    name: "peer_ratio" if name == "estimate" else f"peer_{name}"
    for name in (
        "flag", "estimate", "expected", "p_value", "q_value", "limit_lower", "limit_upper", "chance"
    )
}  # fmt: skip


def build_lead_table(review: ReviewAnalysis, uses_peers: bool, scale: float = 1) -> pd.DataFrame:
    """Return the published table, with the comparison to lead with in columns named ``lead_*``.

    That is the comparison with peers if ``uses_peers``, and otherwise that with the model.
    """
    table = review.build_published_table(scale)
    columns = {
        f"lead_{name}": table[peer_name if uses_peers else name]
        for name, peer_name in _PEER_COLUMNS.items()
    }
    return table.assign(**columns, is_highlighted=review.is_highlighted)


def draw_funnel(
    review: ReviewAnalysis,
    ax: Axes | None,
    levels: Sequence[float],
    scale: float,
    uses_peers: bool = False,
) -> Axes:
    """Draw the published providers, with control limits at the review's level and ``levels``."""
    table = build_lead_table(review, uses_peers, scale)
    labels, key = assign_funnel_labels(table, review.format_label)
    lines = [f"{label}: {text}" for label, text in key]
    return draw_funnel_table(
        review, table.assign(label=labels), uses_peers, ax, levels, scale, lines
    )


def assign_funnel_labels(
    table: pd.DataFrame, format_label: Callable[[object], str]
) -> tuple[list[str], list[tuple[str, str]]]:
    """Return a short label for each row of a lead table, which may be empty, and their key.

    One's own provider comes first, then high flags, then low. A label is the index entry if all are
    short, and otherwise a number.
    """
    flags, is_own = table["lead_flag"].to_numpy(), table["is_highlighted"].to_numpy()
    is_flagged = (flags == "high") | (flags == "low")
    is_labelled = (is_flagged | (is_own & (is_own.sum() <= 4))) & table["lead_estimate"].notna()
    order = np.lexsort((table["lead_p_value"], flags != "high", ~is_own))
    rows = order[is_labelled.to_numpy()[order]][:MAX_FUNNEL_LABELS]
    texts = [format_provider_label(key) for key in table.index[rows]]
    lengths = [0, *map(len, texts)]
    if max(lengths) > MAX_LABEL_LENGTH or sum(lengths) > MAX_TOTAL_LABEL_LENGTH:
        texts = [str(number + 1) for number in range(len(rows))]
    labels = np.full(len(table), "", object)
    labels[rows] = texts
    pairs = zip(texts, map(format_label, table.index[rows]), strict=True)
    return labels.tolist(), [(text, name) for text, name in pairs if text != name]


def draw_funnel_table(
    review: ReviewAnalysis,
    table: pd.DataFrame,
    uses_peers: bool,
    ax: Axes | None,
    levels: Sequence[float] = OUTER_LEVELS,
    scale: float = 1,
    key: Sequence[str] = (),
) -> Axes:
    """Draw the lead ``table`` of ``review``, which also has the column ``label``."""
    # The published table omits an expected count that rounds to 0.
    expected = review.table["peer_expected" if uses_peers else "expected"].to_numpy()
    points = table.assign(**{name: table[f"lead_{name}"] for name in _PEER_COLUMNS})
    is_plotted, curves = points["estimate"].notna().to_numpy(), {}
    all_levels = dict.fromkeys([review.level, *map(check_level, np.atleast_1d(levels).tolist())])
    for level in all_levels if is_plotted.any() else ():
        is_used = is_plotted[review.providers.is_present]
        x, lower, upper = _compute_limits(review, uses_peers, is_used, level)
        if is_typical := has_typical_limits(review, uses_peers, int(is_plotted.sum())):
            x, lower, upper = _smooth_limits(x, lower, upper)
        name = f"{'Typical ' if is_typical else ''}{format_percent(level)} limits"
        curves[name] = x, scale * lower, scale * upper
    suffix = " among peers" if uses_peers else ""
    axis_labels = (
        f"Expected {review.labels.event_label}{suffix}",
        f"Observed / expected{suffix}{'' if scale == 1 else f' × {scale:g}'}",
    )
    points = points.assign(expected=expected)[is_plotted]
    return plot_funnel(points, curves, scale, axis_labels, key, ax)


def has_typical_limits(review: ReviewAnalysis, uses_peers: bool, point_count: int) -> bool:
    """Return whether the points' own limits are too many or too unequal to join by a line."""
    has_peer_groups = uses_peers and review.table.index.nlevels > 1
    return has_peer_groups or (
        point_count > MAX_EXACT_LIMITS and not _has_smooth_limits(review, uses_peers)
    )


def _has_smooth_limits(review: ReviewAnalysis, uses_peers: bool) -> bool:
    """Return whether the expected count alone determines the control limits."""
    has_common_variance = review.counts.excess is None or review.options.uses_totals
    is_exact = not (uses_peers or review.source.is_estimated or review.rounded_counts)
    has_common_variance &= np.ndim(getattr(review.test, "sd", 0)) == 0
    return bool(is_exact and has_common_variance and np.isinf(review.test.max_count).all())


def _smooth_limits(*columns: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the medians of ``columns`` in equal bins of the logarithm of the first, ascending."""
    bin_count = int(np.clip(len(columns[0]) // 12, 3, _LIMIT_BIN_COUNT))
    table = pd.DataFrame(np.transpose(columns))
    log_x = np.log(columns[0])
    bins = np.digitize(log_x, np.linspace(log_x[0], log_x[-1], bin_count + 1)[1:-1])
    x, lower, upper = table.groupby(bins).median().to_numpy().T
    return x, lower, upper


def _compute_limits(
    review: ReviewAnalysis, uses_peers: bool, is_plotted: BoolArray, level: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return ascending expected counts, and the lower and upper control limits of O/E at them.

    The curves pass through each provider's limits. If E alone determines the limits, they are
    also computed on a grid between the providers.
    """
    test = review.peer_test if uses_peers else review.test
    if _has_smooth_limits(review, uses_peers):
        expected = test.expected[is_plotted]
        grid = np.append(expected, np.geomspace(expected.min() / 1.1, expected.max() * 1.05, 200))
        test = replace(test, observed=0 * grid, expected=grid, max_count=grid + np.inf)
        if isinstance(test, ScaledCountTest):
            test = replace(test, scale=np.ones_like(grid))
        is_plotted = np.ones_like(grid, bool)
    lower, upper = test.compute_limits(level)
    order = np.flatnonzero(is_plotted)[np.argsort(test.expected[is_plotted])]
    x, upper = test.expected[order], np.where(upper < test.max_count, upper, np.inf)
    return x, lower[order] / x, _interpolate_limit(x, upper[order] / x, test.observed[order] / x)


def _interpolate_limit(x: FloatArray, upper: FloatArray, ratios: FloatArray) -> FloatArray:
    """Replace infinite ``upper`` limits by log-log interpolation, but never below ``ratios``."""
    is_finite = np.isfinite(upper)
    if not is_finite.any():
        return upper
    log_upper = np.interp(np.log(x), np.log(x[is_finite]), np.log(upper[is_finite]), np.nan, np.nan)
    return np.where(is_finite, upper, np.maximum(np.exp(log_upper), ratios))


def draw_caterpillar(table: pd.DataFrame, ax: Axes | None, quantity: str, level: float) -> Axes:
    """Draw the rows of ``table`` that have an estimate of ``quantity``, in ascending order."""
    table = _label_rows(table.dropna(subset="estimate").sort_values("estimate", kind="stable"))
    return plot_caterpillar(table, f"{quantity} ({format_percent(level)} interval)", ax)


def draw_trends(
    review: ReviewAnalysis, ax: Axes | None, providers: Sequence[object] | None
) -> Axes:
    """Draw O/E by period, with ``providers`` in colour: by default one's own and the flagged."""
    table = review.build_published_table()
    index, periods = table.index, _find_trend_axis(review, table.index)
    keys = index.droplevel(periods.name) if index.nlevels > 1 else pd.Index(["All"] * len(index))
    codes, keys = keys.factorize()
    names = np.array([_format_key(review, key) for key in keys], object)
    if providers is not None:
        labels = list(map(format_provider_label, keys))
        selected = [labels.index(label) for label in select_providers(providers, labels)]
    else:
        is_flagged = table[review.flag_column].isin(["high", "low"])
        scores = np.bincount(codes, is_flagged + len(periods) * review.is_highlighted)
        order = np.argsort(-scores, kind="stable")[:MAX_HIGHLIGHTED]
        selected = list(
            range(len(keys)) if len(keys) <= MAX_HIGHLIGHTED else order[scores[order] > 0]
        )
    position = periods.get_indexer(index.get_level_values(periods.name))
    points = table.reset_index(drop=True).assign(provider=names[codes], position=position)
    y_label = f"Observed / expected ({format_percent(review.level)} interval)"
    return plot_trend(points, periods, names[selected].tolist(), y_label, ax)


def _find_trend_axis(review: ReviewAnalysis, index: pd.Index) -> pd.Index:
    """Return the periods, or else the sorted numbers in the last level of ``index``."""
    if review.has_trend:
        return pd.Index(review.periods, name=review.period_name)
    labels = pd.Index(index.unique(-1).tolist(), name=index.names[-1])
    if index.nlevels > 1 and pd.api.types.is_any_real_numeric_dtype(labels):
        return labels.sort_values()
    raise ClinpredError(
        t"A trend needs periods. Review with {Option('date')} and {Option('period')}, or with "
        t"{Option('by', ['hospital', 'quarter'])}."
    )


def _format_key(review: ReviewAnalysis, key: object) -> str:
    values = key if isinstance(key, tuple) else (key,)
    return ", ".join(
        map(
            review.labels.format_code,
            review.hierarchy[: len(values)] or [None],
            values,
            strict=True,
        )
    )


def select_providers(providers: object, names: Sequence[str]) -> list[str]:
    """Return the labels of one or more ``providers``, which must be among ``names``."""
    keys = providers if isinstance(providers, list | tuple | pd.Index) else [providers]
    labels = [format_provider_label(key) for key in keys]
    if unknown_labels := [label for label in labels if label not in names]:
        raise ClinpredError(
            f"There is no provider {format_values(unknown_labels)}. "
            f"Choose from {format_values(dict.fromkeys(names))}."
        )
    return labels


def _label_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis([format_provider_label(key) for key in table.index])
