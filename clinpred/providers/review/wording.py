"""The findings and methods of a review, as text for a committee."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from clinpred.errors import format_values
from clinpred.messages import Message, Option
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.providers.review.peers import MIN_PEERS
from clinpred.providers.review.table import POWER, WITHHELD_FLAGS
from clinpred.result import format_count, format_percent
from clinpred.suppression.rules import EXCLUSION_NOTE, redact_row_notes

_ORIGINS = {
    "apparent": "Expected counts are in-sample (apparent): the model was fitted on these patients, "
    "which pulls a large provider's ratio towards 1.",
    "external": "Expected counts are external: the risks were taken as given, not fitted here.",
    "recalibrated": "Expected counts come from a model that was recalibrated on these patients.",
    "held out": "Expected counts are held out: each provider's come from the model refitted "
    "without its patients.",
}
_PROGRAMMES = {
    "byar": "Counts were tested as Poisson, by Byar's approximation.",
    "new_york": "As in New York State's cardiac reports, counts were tested as Poisson, by Byar's "
    "approximation.",
    "phe": "As by Public Health England, counts were tested as Poisson: exactly below 10 events, "
    "and otherwise by Byar's approximation.",
    "nhsn": "As by the CDC's NHSN, counts were tested by the mid-P Poisson test, and no ratio is "
    "given where under 1 event was expected.",
    "shmi": "As for the NHS SHMI, log O/E was tested as normal, with a variance between providers "
    "estimated after trimming 10% at each end.",
    "cqc": "As by the Care Quality Commission, the square root of O/E was tested as normal, with a "
    "variance between providers estimated after winsorising 10% at each end (Spiegelhalter 2005).",
}


def describe_title(review: ReviewAnalysis) -> str:
    """Return the heading of the printed table."""
    labels = review.labels
    noun = "" if labels.event_label == "events" else f" {labels.event_label}"
    selection = ", ".join(labels.format_code(*pair) for pair in review.view.selection)
    scope = f" for {selection}" if selection else ""
    grouping = f" by {review.grouping_text}" if len(review.providers.index) > 1 else ""
    return (
        f"Observed/expected{noun}{scope}{grouping}, with {format_percent(review.level)} intervals"
    )


def describe_findings(review: ReviewAnalysis) -> tuple[str, ...]:
    """Return sentences on the flags against peers, and then on the comparison with the model."""
    table = review.build_published_table()
    peer_flags = tuple(_describe_flags(review, table, "peer_")) if review.has_peers else ()
    if len(table) == 1:
        return *peer_flags, *_describe_total(review, table.iloc[0]), *_describe_power(table)
    return (
        *peer_flags,
        *_describe_highlighted(review, table),
        *_describe_total(review, review.overall),
        *_describe_flags(review, table),
        *_describe_miscalibration(review),
        *_describe_power(table),
        *_describe_dispersion(review),
    )


def describe_methods(review: ReviewAnalysis) -> str:
    """Return the paragraph of methods."""
    origin, *data_notes = describe_inputs(review)
    sentences = [
        f"Each provider's observed {review.labels.event_label} were divided by the number expected "
        "from its case mix (O/E; indirect standardisation).",
        origin,
        _describe_test(review),
        f"A provider was flagged when its two-sided p-value was below {1 - review.level:.3g}. The "
        f"{format_percent(review.level)} intervals and the funnel limits invert the same test, "
        "and treat the expected counts as known. A provider that no count could have flagged is "
        "called too small. The q-values are Benjamini and Hochberg's.",
        *_describe_peer_method(review),
        *data_notes,
        "A flag is a reason to check the data and the case mix; alone, it does not show that care "
        "differed.",
    ]
    return " ".join(sentences)


def describe_inputs(review: ReviewAnalysis) -> Iterator[str]:
    """Yield the origin of the expected counts, then notes on excluded and unrated rows."""
    yield _describe_origin(review)
    source, layout = review.levels.input_data.source, review.levels.layout
    table = review.build_published_table()
    yield from layout.redacted_notes if review.rule else layout.notes
    if review.rolling:
        yield "The periods overlap, so their results are related. Totals count each row once."
    if periods := review.levels.disjoint_periods:
        yield f"The periods overlap, so totals use only {format_values(periods)}."
    if (predictions := source.predictions) is not None:
        yield from redact_row_notes(predictions) if review.rule else predictions.describe_rows()
    elif source.flow.excluded:
        yield EXCLUSION_NOTE if review.rule else source.flow.describe()
    if predictions is not None and predictions.weighting.cluster is not None:
        yield "The rows of a provider that lies within one cluster are taken as independent."
    yield from source.notes
    if unrated_count := (table["estimate"].isna() & (table["flag"] == "too small")).sum():
        cause = "under 1 event" if review.options.preset == "nhsn" else "no event"
        is_censored = review.table["observed"].hasnans
        censoring = ", follow-up stops short of the horizon," if is_censored else ""
        yield (
            f"There is no ratio for {format_count(unrated_count, 'provider')}, where {cause} was "
            f"expected{censoring} or no row was complete."
        )
    if excess := review.excess_variance:
        allowance = "The test allows for that"
        if review.options.uses_totals:
            allowance = "This test does not allow for that"
        elif np.ndim(excess.linear):
            allowance += ", with a variance for each provider, since some vary more than others"
        yield (
            f"The counts of a provider's own patients vary {excess.factor:.1f} times as much as "
            f"Poisson counts. {allowance}."
        )
        if excess.outlier_count:
            yield (
                "That leaves out the most extreme counts, which dwarf all others but still count "
                "as observed. Check them: a code such as 999 may stand for a missing value."
            )
    if review.rule:
        yield describe_suppression(review)


def describe_suppression(review: ReviewAnalysis) -> str:
    """Return the sentences that state the suppression rule and its effect."""
    assert review.rule is not None
    text = review.rule.describe_effect(int(review.is_suppressed.sum()), review.row_noun)
    if len(review.levels.chain) == 1 and not review.rolling:
        return text
    if review.has_trend and not review.hierarchy and review.levels.layout.hierarchy:
        return f"{text} Each period's total omits the providers that are suppressed in it."
    return f"{text} A total that is shown at a higher level includes its suppressed parts."


def describe_scope(review: ReviewAnalysis) -> str:
    """Return the phrase that opens a sentence on the total."""
    return "Among those shown" if review.top_level.is_suppressed.any() else "In all"


def describe_selection(review: ReviewAnalysis) -> str:
    """Return the caution that follows a test of the total, if any provider is suppressed."""
    is_selected = review.top_level.is_suppressed.any()
    return " Leaving out small counts also raises the ratio." if is_selected else ""


def _describe_origin(review: ReviewAnalysis) -> str:
    source = review.source
    text, quantity = _ORIGINS[source.origin], "odds" if source.is_risk else "rates"
    if source.predictions is None:
        text = "Expected counts are external: they were given in the table."
    elif source.predictions.outcome.is_timed:
        quantity = "hazards"
    if source.shift is None:
        return text
    factor = "one factor" if review.rounded_counts else f"{np.exp(source.shift):.3g}"
    return (
        f"{text} They were then recalibrated to the overall rate, by multiplying all {quantity} by "
        f"{factor}, so providers are compared with each other."
    )


def _describe_test(review: ReviewAnalysis) -> str:
    options, source, sd = review.options, review.source, getattr(review.test, "sd", 0.0)
    if options.between_variance is not None:
        scale = "log O/E" if options.preset == "shmi" else "the square root of O/E"
        return (
            f"Following the {options.test_name.upper()} method, {scale} was tested as normal, "
            f"with the published variance between providers of {options.between_variance:g}."
        )
    if options.uses_totals:
        extent = f"{np.min(sd):.3f}" + (f" to {np.max(sd):.3f}, by period" if np.ptp(sd) else "")
        caution = f" The SD was {extent}. This estimate is low when providers truly vary."
        return _PROGRAMMES[options.test_name] + (caution if options.allows_for_variation else "")
    distribution = "Poisson"
    if source.is_risk:
        is_scaled = source.is_estimated or source.has_units or review.rounded_counts
        distribution = "binomial" if is_scaled else "Poisson-binomial"
    elif np.isfinite(review.test.max_count).all():
        distribution = "binomial"
    elif review.excess_variance:
        distribution = "scaled Poisson" if sd or review.rounded_counts else "negative binomial"
    variant = "exact" if options.interval == "exact" else "mid-P"
    text = f"Counts were tested by the {variant} {distribution} test"
    if (predictions := source.predictions) is not None and (
        source.is_estimated or source.has_units
    ):
        text += ", on the effective sample size"
        if predictions.horizon is not None:
            name = "Aalen-Johansen" if predictions.outcome.has_competing_events else "Kaplan-Meier"
            if predictions.censoring_model.method != "kaplan_meier":
                name = "censoring-weighted"
            text = (
                f"The observed count is the provider's {name} risk at time "
                f"{predictions.horizon:g} times its patients. {text}"
            )
    if not options.overdispersion:
        return f"{text}, with no allowance for overdispersion between providers."
    return (
        f"{text}. To allow for overdispersion, each provider's true log "
        f"{'odds' if source.is_risk else 'rate'} ratio was taken as normal about 0, with an SD "
        f"({sd:.3f}) estimated from all providers{' shown' if review.is_suppressed.any() else ''} "
        "by maximum likelihood."
    )


def _describe_total(review: ReviewAnalysis, total: pd.Series) -> Iterator[str]:
    if pd.isna(total["estimate"]):
        return
    qualifier, expected = "about " if review.rounded_counts else "", ""
    noun = "" if review.labels.event_label == "events" else f" {review.labels.event_label}"
    if pd.notna(total["expected"]):
        expected = f" against {qualifier}{total['expected']:,.1f}".removesuffix(".0") + " expected"
    yield (
        f"{describe_scope(review)}, {qualifier}{total['observed']:,.0f}{noun} observed{expected}: "
        "O/E "
        f"{total['estimate']:.2f} ({format_percent(review.level)} interval {total['lower']:.2f} "
        f"to {total['upper']:.2f})."
    )


def _describe_peer_method(review: ReviewAnalysis) -> Iterator[str]:
    if review.peers is None:
        return
    names = review.peers.names
    scope = f"the others of the same {' and '.join(names)}" if names else "the others"
    has_slope = review.source.predictions is not None and not review.rounded_counts
    has_slope |= bool(np.isfinite(review.counts.test.max_count).all())
    yield (
        f"Each provider was also compared with its peers, {scope}, where there were at least "
        f"{MIN_PEERS}. For this, the model's intercept {'and slope were' if has_slope else 'was'} "
        "recalibrated to the peers, and the limits were widened by the usual variation between "
        "them, which was estimated without outlying providers (clinpred's own method, after "
        "Spiegelhalter 2005)."
    )


def _describe_flags(review: ReviewAnalysis, table: pd.DataFrame, prefix: str = "") -> Iterator[str]:
    """Yield a sentence on the flags in the columns that start with ``prefix``."""
    flags, phrases = table[f"{prefix}flag"], []
    if not (tested_count := (~flags.isin([*WITHHELD_FLAGS, "too few peers"])).sum()):
        return
    is_named = (
        f"{prefix}flag" == review.flag_column or (table["peer_flag"] == "too few peers").any()
    )
    for flag in ("high", "low"):
        keys = table[f"{prefix}p_value"][flags == flag].sort_values(kind="stable").index
        names = f" ({format_values(map(review.format_label, keys))})"
        phrases.append(f"{len(keys):,} {flag}{names if len(keys) and is_named else ''}")
    alpha, subject = review.options.alpha, "Flags"
    if review.has_peers:
        subject += " against peers" if prefix else " against the model"
    discovery_count = (table[f"{prefix}q_value"] < alpha).sum()
    yield (
        f"{subject} among {format_count(tested_count, review.row_noun)}: {' and '.join(phrases)}. "
        f"Chance alone would give about {table[f'{prefix}chance'].sum():.1f}. At a false-discovery "
        f"rate of {format_percent(alpha)}, {discovery_count or 'none'} "
        f"{'remains' if discovery_count < 2 else 'remain'}."
    )


def _describe_highlighted(review: ReviewAnalysis, table: pd.DataFrame) -> Iterator[str]:
    """Yield the result of each highlighted provider, in the latest period."""
    if len(review.hierarchy) > 1 or not (is_selected := review.is_highlighted).any():
        return
    if review.has_trend:
        is_selected &= table.index.get_level_values(review.period_name) == review.periods[-1]
    for key, row in table[is_selected].iterrows():
        ratio = f"O/E {row['estimate']:.2f}, " if pd.notna(row["estimate"]) else ""
        basis = "against peers" if review.has_peers else "against the model"
        yield f"{review.format_label(key)}: {ratio}{row[review.flag_column]} {basis}."


def _describe_miscalibration(review: ReviewAnalysis) -> Iterator[str]:
    is_one_provider = bool(set(dict(review.view.selection)) - {review.levels.layout.period_name})
    if (
        review.source.is_centred
        or is_one_provider
        or not review.overall["p_value"] < 1 - review.level
    ):
        return
    if review.has_peers:
        yield (
            "The overall ratio differs from 1, so flags against the model may reflect the model "
            f"and not the providers. Peer flags allow for it.{describe_selection(review)}"
        )
    else:
        yield Message(
            t"The overall ratio differs from 1, so flags may reflect the model and not the "
            t"providers. To compare providers with each other, pass {Option('recalibrate', True)}."
            t"{describe_selection(review)}"
        )


def _describe_power(table: pd.DataFrame) -> Iterator[str]:
    sentences = []
    if small_count := (table["flag"] == "too small").sum():
        sentences.append(
            f"{small_count:,} of the {len(table):,} had too little data to be flagged, whatever "
            "happened."
        )
    if len(ratios := table["detectable"].dropna()):
        extent = f" for the median provider (range {ratios.min():.2f} to {ratios.max():.2f})"
        sentences.append(
            f"The smallest true O/E that would be flagged high with {format_percent(POWER)} power "
            f"is {ratios.median():.2f}{extent if len(ratios) > 1 else ''}."
        )
    if sentences:
        yield " ".join(sentences)


def _describe_dispersion(review: ReviewAnalysis) -> Iterator[str]:
    factor, sd, p_value = review.dispersion
    if np.isnan(factor):
        return
    significance = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    advice = t""
    if review.options.allows_for_variation:
        advice = t" The limits allow for overdispersion."
    elif p_value < 0.05 and review.has_peers:
        advice = t" Flags against peers allow for this, and flags against the model do not."
    elif p_value < 0.05:
        advice = t" The limits do not allow for this; {Option('overdispersion', True)} does."
    yield Message(
        t"The variance of the counts is {factor:.2f} times that of chance (SD between providers "
        t"{sd:.2f} on the log scale, {significance}).{advice}"
    )
