"""A review's findings for readers who are not statisticians."""

from collections.abc import Iterator

import pandas as pd

from clinpred.providers.review.table import WITHHELD_FLAGS
from clinpred.providers.review.wording import describe_scope, describe_selection
from clinpred.reporting.report.document import (
    Facts,
    format_fixed,
    format_inline,
    format_interval,
    format_list,
    format_proportion,
)
from clinpred.reporting.report.review.content import FLAGS, ONE_PATIENT, Level, Paper
from clinpred.result import INTERVAL_COLUMNS, format_count, format_percent

MAX_NAMES, MAX_NAMES_LENGTH = 8, 130
_UNSHOWN_FLAGS = [*WITHHELD_FLAGS, ONE_PATIENT]
_VERDICTS = {
    "high": "That is more than chance readily explains.",
    "low": "That is fewer than chance readily explains.",
    "as expected": "The difference is within what chance explains.",
    "too small": "Too few {events} were expected to judge.",
}
LIMITATIONS = (
    (
        "It does not mean",
        "That care was poor, or good. Errors in the data, differences in coding, illness that the "
        "risk model does not capture, and chance can each raise a flag. Nor is the gap between "
        "observed and expected a count of avoidable events.",
    ),
    (
        "No flag",
        "The absence of a flag does not show that care is as good as elsewhere. A small provider "
        "can differ a great deal and not be flagged.",
    ),
    (
        "It is not a ranking",
        "Each ratio compares a provider with what is expected for its own patients. Two providers "
        "with different patients cannot be ranked by their ratios.",
    ),
    (
        "What to do next",
        "Check the data first, and then whether the risk model suits the provider's patients. If "
        "the difference remains, review resources, processes and cases with the provider.",
    ),
)


def summarise_paper(paper: Paper) -> str:
    """Return the opening lines: who is flagged, what changed, and one's own result."""
    lines = [summarise_flags(paper, paper.top), _describe_changes(paper), *_describe_own(paper)]
    calendar = paper.review.levels.layout.calendar
    if calendar and paper.periods and not calendar.windows["is_complete"][paper.period]:
        lines.append(f"The data do not cover the whole of {paper.period}.")
    return "\n".join(filter(None, lines))


def summarise_flags(paper: Paper, level: Level) -> str:
    """Return who is flagged at ``level`` in the latest period, and how many chance would flag."""
    table, events = level.table, paper.naming.events
    flags = table["lead_flag"]
    if not (shown_count := (~flags.isin(_UNSHOWN_FLAGS)).sum()):
        return f"No result{paper.when} can be shown: all are suppressed to protect small counts."
    if len(table) == 1:
        total = _describe_total(paper, level, table.iloc[0])
        return f"{total} {_VERDICTS[flags.item()].format(events=events)}".strip()
    providers = format_count(shown_count, level.noun)
    providers += f"{' shown' if shown_count < len(table) else ''}{paper.when}"
    standard = "among their peers" if level.uses_peers else ""
    if not flags.isin([*FLAGS, "as expected"]).any():
        return f"Too few {events} were expected to judge any of the {providers}."
    if not flags.isin(FLAGS).any():
        return (
            f"None of the {providers} is flagged as having more or fewer {events} than "
            f"{f'expected {standard}'.strip()}."
        )
    high, low = (level.select_flagged(flag).index for flag in FLAGS)
    predicate = f"{'are' if len(high) > 1 else 'is'} flagged for more {events} than expected"
    chance_count = table["lead_chance"].sum()
    return (
        f"Of the {providers}, {len(high) or 'none'} {f'{predicate} {standard}'.strip()}"
        f"{_list_names(paper, high)}, and {len(low) or 'none'} for fewer{_list_names(paper, low)}. "
        f"Chance alone would give about {format_fixed(chance_count, int(chance_count < 10))} "
        "flags. A flag is a reason to look further, not a verdict on care."
    )


def _format_names(paper: Paper, index: pd.Index) -> str:
    names = [paper.naming.format_title(index.names, key) for key in index]
    has_commas = any("," in name for name in names[:MAX_NAMES])
    if has_commas and len(names) <= MAX_NAMES:
        return "; ".join(names)
    return format_list(names, MAX_NAMES)


def _list_names(paper: Paper, index: pd.Index) -> str:
    """Return the providers in ``index`` in parentheses, or nothing if they would fill lines."""
    text = _format_names(paper, index) if len(index) <= MAX_NAMES else ""
    return f" ({text})" if 0 < len(text) <= MAX_NAMES_LENGTH and "(" not in text else ""


def _describe_changes(paper: Paper) -> str:
    periods, changes = paper.periods, paper.top.changes
    if len(periods) < 2:
        return ""
    was_high, is_high = changes["previous"] == "high", changes["latest"] == "high"
    is_cleared = changes["latest"].isin(["as expected", "low"])
    counts = {
        "newly high": (is_high & ~was_high).sum(),
        "still high": (is_high & was_high).sum(),
        "no longer flagged high": (was_high & is_cleared).sum(),
        "without a usable result, after being high": (was_high & ~is_high & ~is_cleared).sum(),
    }
    if len(paper.top.keys) == 1:
        return f"In {periods[-2]} the result was: {paper.top.history.iloc[0, -2]}."
    phrases = [f"{n:,} {'is' if n == 1 else 'are'} {text}" for text, n in counts.items() if n]
    if not phrases:
        return f"No result shown for {periods[-2]} is high."
    return f"Since {periods[-2]}, {format_list(phrases)}."


def _describe_own(paper: Paper) -> Iterator[str]:
    table, names = paper.top.table, paper.top.names
    for code in paper.naming.labels.highlight[:MAX_NAMES] if paper.top.has_providers else ():
        name = paper.naming.format_title(names, code)
        if code not in table.index or pd.isna((row := table.loc[code])["lead_estimate"]):
            yield f"{name} has no result to show{paper.when}."
            continue
        yield (
            f"{name} had {_describe_counts(paper, row['observed'], row['lead_expected'])}"
            f"{' among its peers' if paper.top.uses_peers else ''}, a ratio of "
            f"{format_fixed(row['lead_estimate'])}: {row['lead_flag']}."
        )


def list_caveats(paper: Paper) -> list[str]:
    """Return what a committee must know before it acts on the flags."""
    caveats = []
    if len(paper.top.table) > 1:
        caveats = [
            _describe_overall(paper),
            describe_discoveries(paper, paper.top),
            _describe_pooled(paper),
            _describe_variation(paper.top),
        ]
    caveats += [*_describe_power(paper.top), *_describe_exclusions(paper)]
    return list(filter(None, caveats))


def _describe_counts(paper: Paper, observed: float, expected: float) -> str:
    qualifier = "about " if paper.review.rounded_counts else ""
    text = f"{qualifier}{paper.naming.labels.format_events(observed)}"
    if pd.notna(expected):
        text += f" against {qualifier}{format_fixed(expected, 1).removesuffix('.0')} expected"
    return text


def _describe_total(paper: Paper, level: Level, row: pd.Series) -> str:
    if pd.isna(row["estimate"]):
        return ""
    ratio = format_inline(format_interval(row[INTERVAL_COLUMNS]), paper.review.level)
    scope = describe_scope(level.latest)
    if paper.when:
        scope = f"In {paper.period}" if scope == "In all" else f"{scope}{paper.when}"
    return (
        f"{scope} there {'was' if row['observed'] == 1 else 'were'} "
        f"{_describe_counts(paper, row['observed'], row['expected'])}, a ratio (O/E) of {ratio}."
    )


def _describe_overall(paper: Paper) -> str:
    level, overall = paper.top, paper.top.latest.overall
    if not (text := _describe_total(paper, level, overall)):
        return ""
    if paper.review.source.is_centred:
        return (
            f"{text} Expected {paper.naming.events} were fitted to these same patients, so "
            "providers are compared with each other, not with an outside standard."
        )
    if overall["p_value"] >= 1 - paper.review.level:
        return text
    consequence = (
        "so flags may reflect a risk model that does not suit these patients, and not the "
        "providers. Recalibrating the model would compare providers with each other."
    )
    if level.uses_peers:
        consequence = (
            "so the risk model may be out of date, or care may have changed everywhere. The "
            "comparison with peers allows for that, and so cannot detect it."
        )
    selection = describe_selection(level.latest)
    return f"{text} The total itself differs from that expected, {consequence}{selection}"


def describe_discoveries(paper: Paper, level: Level) -> str:
    """Return how many flags of ``level`` remain at the false-discovery rate."""
    table, alpha = level.table, paper.review.options.alpha
    if not table["lead_flag"].isin(FLAGS).any():
        return ""
    index = table.index[table["lead_q_value"] < alpha]
    count = (
        f"{len(index):,} flags remain" if len(index) > 1 else f"{len(index) or 'no'} flag remains"
    )
    names = f": {_format_names(paper, index)}" if 0 < len(index) <= MAX_NAMES else ""
    return (
        "The more results are tested, the more are flagged by chance. After allowing for that (a "
        f"q-value below {alpha:g}), {count}{names}."
    )


def _describe_pooled(paper: Paper) -> str:
    if len(paper.periods) < 2:
        return ""
    table = paper.top.pooled_table
    index = table.index[table["lead_flag"] == "high"]
    verb = "are" if len(index) > 1 else "is"
    text = f"Taking all periods together, {len(index) or 'none'} {verb} high."
    if len(others := index.difference(paper.top.select_flagged("high").index, sort=False)):
        text += (
            f" Not flagged{paper.when}, but high over all periods: {_format_names(paper, others)}."
        )
    return text


def _describe_variation(level: Level) -> str:
    review, table = level.latest, level.table
    if level.uses_peers:
        text = "The comparison with peers allows for the usual variation between providers."
        if count := ((table["flag"] == "high") & (table["lead_flag"] != "high")).sum():
            text += (
                f" Against the risk model alone, {count:,} other{'s are' if count > 1 else ' is'} "
                "high, as the full table shows."
            )
        return text
    if review.options.allows_for_variation:
        return (
            "The limits are widened for the usual variation between providers, so a flag means "
            "unusual among providers."
        )
    if review.dispersion.p_value < 0.05:
        return (
            "Results vary more than chance explains (overdispersion; the variance is "
            f"{format_fixed(review.dispersion.factor, 1)} times that of chance). The cause may be "
            "a few unusual providers, or widespread differences in patients, recording or care. "
            "The limits do not allow for it."
        )
    return ""


def _describe_power(level: Level) -> Iterator[str]:
    table = level.table
    if len(ratios := table["detectable"].dropna()):
        subject = "A provider of typical size" if len(table) > 1 else "This provider"
        yield (
            f"{subject} would need a true ratio of {'at least ' if level.uses_peers else ''}"
            f"{format_fixed(ratios.median())} to be flagged high four times in five. Smaller "
            "excesses can be missed, so the absence of a flag is not proof of good care."
        )
    if len(table) > 1 and (count := (table["lead_flag"] == "too small").sum()):
        providers = format_count(count, "provider")
        yield f"{providers} had too little data to be flagged, whatever happened."


def _describe_exclusions(paper: Paper) -> Iterator[str]:
    review, table = paper.review, paper.top.table
    if (flow := review.source.flow).excluded:
        subject = "Some rows were"
        if not review.rule:
            proportion = format_proportion(flow.excluded / flow.total)
            subject = f"{flow.excluded:,} of {flow.total:,} rows ({proportion})"
            subject += " was" if flow.excluded == 1 else " were"
        yield (
            f"{subject} left out for missing values. A provider's ratio can mislead if many of its "
            "rows are missing."
        )
    if count := (table["flag"] == "suppressed").sum():
        yield (
            f"Results are suppressed for {format_count(count, 'provider')}, to protect small "
            "counts. Nothing is said here of whether they would be flagged."
        )
    if count := (table["flag"] == "suppressed at source").sum():
        yield f"The source of the data suppressed counts of {format_count(count, 'provider')}."
    if review.has_trend and (count := len(paper.top.keys) - len(table)):
        yield f"{format_count(count, 'provider')} had earlier results, but none{paper.when}."


def explain_flags(paper: Paper) -> Facts:
    """Return what a flag does and does not mean."""
    method, cause, questions = paper.review.options, "chance", []
    if method.allows_for_variation or paper.top.uses_peers:
        cause += " and the usual variation between providers"
    behaviour = "is set to flag about"
    if method.uses_totals and paper.review.excess_variance and not paper.top.uses_peers:
        behaviour = "takes these counts as Poisson, and so flags over"
    meaning = (
        f"The number of {paper.naming.events} is further from that expected for these patients "
        f"than {cause} would readily explain. The test {behaviour} {format_percent(method.alpha)} "
        "of providers that are truly as expected, so some flags are false alarms."
    )
    if any(level.uses_peers for level in paper.levels):
        text = (
            "Against peers asks whether a provider differs from the others at the same time. "
            "Against the model asks whether it differs from the risk model's prediction, and flags "
            "many providers if the model is out of date. This paper leads with the first."
        )
        questions.append(("Two questions", text))
    return Facts([("It does mean", meaning), *questions, *LIMITATIONS])


def describe_paper(paper: Paper) -> str:
    """Return the subtitle: the outcome, the providers, the periods and any suppression."""
    review, sentences = paper.review, []
    if (predictions := review.source.predictions) is not None:
        subject = paper.naming.display.describe_subject(predictions.outcome, predictions.horizon)
        sentences.append(f"Outcome: {subject}.")
    if selection := review.view.selection:
        sentences.append(f"For {paper.naming.format_title(*zip(*selection, strict=True))}.")
    if (count := len(paper.top.keys if review.has_trend else paper.top.table)) > 1:
        sentences.append(f"{format_count(count, paper.top.noun)}.")
    if len(periods := paper.periods) > 1:
        sentences.append(f"The latest of {len(periods):,} periods is {periods[-1]}.")
    if review.rule:
        sentences.append(f"Small counts are suppressed under the {review.rule.name} rule.")
    return " ".join(sentences)
