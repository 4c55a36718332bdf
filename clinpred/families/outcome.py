"""An outcome's family, the coding of its values, and the checks on them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError, FormulaError, format_values, warn
from clinpred.families.base import Family
from clinpred.families.registry import FamilyArgument, LinkArgument, resolve_family
from clinpred.families.stacked import StackedFamily
from clinpred.families.target import Target
from clinpred.formula.expression import LOGICAL_OPERATIONS, Node, evaluate_expression
from clinpred.formula.parser import Formula, parse_formula, quote_name
from clinpred.frames import columns
from clinpred.frames.blanks import (
    BlankPattern,
    check_blank_counts,
    describe_fill_remedy,
    reject_blank_events,
)
from clinpred.frames.columns import (
    CategoricalArray,
    ColumnValues,
    Level,
    as_level,
    as_number,
    describe_invalid_values,
    normalise_text,
)
from clinpred.frames.rows import Weighting, to_row_indexer
from clinpred.messages import Message, Option
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.censoring import CENSORED, COMPETING, EVENT
from clinpred.numerics.tolerance import merge_tied_times, snap_to_integers
from clinpred.options import check_positive, reject_options
from clinpred.result import format_horizon
lazy from clinpred.tables.date_columns import convert_to_days, read_dates
lazy from clinpred.tables.dates import is_date_text

_BOOLEAN_WORDS = {
    "yes": 1,
    "y": 1,
    "true": 1,
    "t": 1,
    "no": 0,
    "n": 0,
    "false": 0,
    "f": 0,
    "checked": 1,
    "unchecked": 0,
}
_EVENT_LABEL = re.compile("died|dea[dt]|deceas|expir|yes", re.IGNORECASE)
MAX_CAUSE_COUNT = 10
_CENSORING_VALUES = (0, "censored", "censor", "alive", "none", "event-free")


class EncodedRows(NamedTuple):
    """Outcomes as numbers. ``rows`` holds positions in the frame, twice for ``cbind``."""

    outcome: Outcome
    y: FloatArray
    time: FloatArray | None
    weights: FloatArray
    weighting: Weighting
    rows: IntArray


@dataclass(frozen=True)
class Outcome:
    """An outcome as written, its family, and the values that mean event and no event.

    For a time to event, ``non_event`` means censored. With ``has_competing_events``, any third
    value is a competing event; without, it is rejected. ``censored_levels`` holds the values, if
    several, that a status such as ``cause == 1`` censors. A model of competing events knows its
    ``causes``, which are encoded as 1, 2, and so on, and rejects any other.
    """

    text: str
    family: Family
    event: Level | None = None
    non_event: Level | None = None
    has_competing_events: bool = False
    censored_levels: tuple[Level, ...] = ()
    causes: tuple[Level, ...] = ()

    @classmethod
    def from_formula(
        cls, formula: Formula, family: FamilyArgument, event: object, link: LinkArgument = None
    ) -> Outcome:
        """Return the outcome of ``formula``, before its values are read."""
        if formula.response is None:
            raise FormulaError(f"{formula.text!r} names no outcome. Write outcome ~ predictors.")
        is_timed = formula.time is not None
        if family is None:
            family = "cox" if is_timed else "binomial"
        family = resolve_family(family, link)
        if family.target is not Target.CENSORED:
            reject_options("to Surv(time, status), which is a time to event", family=is_timed)
        elif not is_timed:
            raise FormulaError(
                f"A {family.title} model is declared as Surv(time, status) ~ predictors."
            )
        if formula.non_events is not None:
            is_other = family.target is not Target.BINARY
            reject_options("to cbind(events, non_events)", family=is_other, event=event)
        if not pd.api.types.is_scalar(event) and event is not None:
            raise ClinpredError(
                t"{Option('event', event)} must be one value. For several, write the outcome as "
                t"I(y %in% c('a', 'b'))."
            )
        if not family.target.is_risk:
            reject_options(f"to a {family.name} outcome", event=event)
        event = None if event is None else as_level(event)
        return cls(formula.outcome_text, family, event, None, family.has_competing_events)

    def infer_family(self, frame: pd.DataFrame) -> Outcome:
        """Return the cause-specific outcome if ``event`` is one of over two values of a status."""
        if not self.is_timed or self.event is None:
            return self
        raw = {name: columns.read_column(frame, name) for name in self.response.columns}
        status = columns.to_categorical(evaluate_expression(self.response, raw, {}))
        if len({*map(_normalise_level, status.get_observed_levels())}) < 3:
            return self
        return replace(self, family=resolve_family("cause_specific"), has_competing_events=True)

    def select_cause(self, cause: object) -> Outcome:
        """Return the outcome whose event is ``cause``, for predictions only."""
        if not self.family.has_competing_events:
            reject_options(f"to a {self.family.name} model, which has one event", cause=True)
        causes = self.causes if self.family.is_stacked else (self.event,)
        for level in causes if pd.api.types.is_scalar(cause) else ():
            if _normalise_level(level) == _normalise_level(as_level(cause)):
                return replace(self, event=level)
        raise ClinpredError(
            t"{Option('cause', cause)} must be a cause that this model predicts: "
            t"{format_values(causes)}. For another, fit a model with that {Option('event')}."
        )

    @property
    def block_labels(self) -> tuple[Level, ...]:
        """The label of each linear predictor, which is empty if there is only one."""
        return self.family.list_blocks(self) if isinstance(self.family, StackedFamily) else ("",)

    @property
    def block_count(self) -> int:
        """The number of linear predictors."""
        return len(self.block_labels)

    def indicate_event(self, y: FloatArray) -> FloatArray:
        """Return the encoded outcome ``y``, with 0 for a competing event."""
        return (y == EVENT).astype(float) if self.has_competing_events else y

    @classmethod
    def from_text(
        cls,
        frame: pd.DataFrame,
        text: str,
        family: FamilyArgument,
        event: object,
        censored: object = None,
        link: LinkArgument = None,
    ) -> Outcome:
        """Return the outcome that ``outcome=`` names: a column, an expression or ``Surv(...)``."""
        is_name = not isinstance(text, str) or not set(text) & set("(=<>`")
        if is_name or columns.find_column(frame.columns, text):
            columns.get_series(frame, text)
            text = quote_name(text)
        outcome = cls.from_formula(parse_formula(f"{text} ~ 1"), family, event, link)
        if not outcome.is_timed:
            reject_options("without Surv(time, status)", censored=censored)
            return outcome
        non_event = None if censored is None else as_level(censored)
        has_competing_events = outcome.has_competing_events or event is not None
        return replace(outcome, non_event=non_event, has_competing_events=has_competing_events)

    @property
    def target(self) -> Target:
        """The kind of outcome, on which code outside this package may branch."""
        return self.family.select_target()

    @property
    def prediction_name(self) -> str:
        """``risk``, ``count`` or ``mean``."""
        return self.target.prediction_name

    @property
    def is_risk(self) -> bool:
        """Whether predictions are probabilities."""
        return self.target.is_risk

    @property
    def is_binary(self) -> bool:
        """Whether the outcome is yes or no, without censoring."""
        return self.target is Target.BINARY

    @property
    def is_timed(self) -> bool:
        """Whether this is a time to event."""
        return self.target is Target.CENSORED

    @property
    def is_count(self) -> bool:
        """Whether the outcome is a count."""
        return self.target is Target.COUNT

    @property
    def is_continuous(self) -> bool:
        """Whether the outcome has no events to count."""
        return self.target is Target.CONTINUOUS

    @property
    def is_grouped(self) -> bool:
        """Whether the outcome is ``cbind(events, non_events)``."""
        return self._formula.non_events is not None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the outcome reads."""
        return self._formula.outcome_columns

    @property
    def _formula(self) -> Formula:
        return parse_formula(f"{self.text} ~ 1")

    @property
    def response(self) -> Node:
        """The expression that gives the outcome; for a time to event, the status."""
        assert self._formula.response is not None
        return self._formula.response

    def count_limiting_cases(self, n: int, events: int | None) -> int:
        """Return the events, or non-events if fewer; for a continuous outcome, ``n``."""
        if events is None:
            return n
        return min(events, n - events) if self.is_risk else events

    def describe_prediction(self, horizon: float | None) -> str:
        """Return what is predicted, such as ``risk by time 5``."""
        return self.prediction_name + format_horizon(horizon)

    def is_equivalent_to(self, other: Outcome) -> bool:
        """Return whether both mean the same event. One that names none means 1, True or yes."""
        events = {
            _normalise_level(1 if outcome.event is None else outcome.event)
            for outcome in (self, other)
        }
        return (self.text, self.target) == (other.text, other.target) and len(events) == 1

    def require_risk(self, feature: str) -> None:
        """Raise ClinpredError, naming ``feature``, unless predictions are probabilities."""
        if not self.is_risk:
            raise ClinpredError(
                f"{feature} needs risks, but {self.text} is a {self.family.name} outcome. "
                "Model a yes/no outcome or a time to event."
            )

    def check_horizon(self, horizon: float | None) -> float | None:
        """Return the horizon, which a time to event needs and nothing else takes."""
        if not self.is_timed:
            reject_options(f"to a {self.family.name} outcome", horizon=horizon)
            return None
        if horizon is None:
            raise ClinpredError(
                t"{self.text} is a time to event, so a risk needs a time. "
                t"Pass {Option('horizon')}, in the units of the time column."
            )
        return check_positive("horizon", horizon)

    def describe(self) -> str:
        """Return the outcome and its coding, in words."""
        if not self.is_risk or self.event is None or self.is_grouped:
            return self.text
        if self.censored_levels:
            return (
                f"{self.text} (censored: {format_values(self.censored_levels)}; if one of these "
                "is a competing event, risks are overstated)"
            )
        label = "censored" if self.is_timed else "no event"
        clauses = [f"event: {self.event}"]
        if self.non_event is not None:
            clauses.append(f"{label}: {self.non_event}")
        if others := [cause for cause in self.causes if cause != self.event]:
            clauses.append(f"competing: {', '.join(map(str, others))}")
        elif self.has_competing_events:
            clauses.append("other values compete")
        return f"{self.text} ({'; '.join(clauses)})"

    def read_columns(
        self, frame: pd.DataFrame, groups: Mapping[str, CategoricalArray] | None = None
    ) -> dict[str, ColumnValues]:
        """Return the raw columns of the outcome.

        Raises DataError if blank cells stand for one outcome, in all rows or in one of ``groups``.
        """
        dates = _read_subtracted_dates(self._formula.time, frame)
        raw = {n: dates[n] if n in dates else columns.read_column(frame, n) for n in self.columns}
        blanks = {name: columns.is_missing(values) for name, values in raw.items()}
        if not self.is_continuous and any(is_blank.any() for is_blank in blanks.values()):
            self._check_blanks(raw, blanks, groups or {})
        return raw

    def _check_blanks(
        self,
        raw: Mapping[str, ColumnValues],
        blanks: Mapping[str, BoolArray],
        groups: Mapping[str, CategoricalArray],
    ) -> None:
        """Raise DataError if the status, or else the time, is blank for the non-events."""
        name, is_blank = _find_blanks(self.response, blanks)
        if not self.is_risk or self.is_grouped:
            counts = columns.to_numbers(evaluate_expression(self.response, raw, {}), name)
            check_blank_counts(name, counts, is_blank, groups)
            return
        is_event = self._find_events(raw) & ~is_blank
        is_non_event = ~is_event & ~is_blank
        labels = columns.to_categorical(raw[name])
        if (
            len(labels.get_observed_levels()) == 1
            and self._is_usual_non_event(labels.get_observed_levels()[0])
            and not is_event.any()
        ):
            reject_blank_events(name, is_blank, self.describe_blank_remedy(name, labels, True))
        remedy = self.describe_blank_remedy(name, labels, False)
        # Follow-up can be complete, so a time to event may have no censored rows.
        min_share = 0.1 if self.is_timed else 0
        BlankPattern(name, is_event, is_non_event, is_blank, min_share, remedy).check(groups)
        if (time := self._formula.time) is None:
            return
        # Rows without the event may all be competing events, with the censored rows blank.
        is_censored = labels.map_levels(map(self._is_usual_non_event, labels.levels), False)
        BlankPattern(name, ~is_blank & ~is_censored, is_censored, is_blank, 0.5, remedy).check({})
        name, has_no_time = _find_blanks(time, blanks)
        masks = is_event & ~has_no_time, is_non_event & ~has_no_time, is_non_event & has_no_time
        remedy = Message("Give each patient without the event the time of last follow-up.")
        BlankPattern(name, *masks, min_share, remedy).check(groups)

    def describe_blank_remedy(self, name: str, values: ColumnValues, is_event: bool) -> Message:
        """Return the instruction for stating what a blank in the column ``name`` means."""
        labels = columns.to_categorical(values)
        return describe_fill_remedy(name, self._suggest_value(name, labels, is_event), is_event)

    def _find_events(self, raw: Mapping[str, ColumnValues]) -> BoolArray:
        """Return the mask of rows with the event, without checking the other values."""
        labels = columns.to_categorical(evaluate_expression(self.response, raw, {}))
        event = _normalise_level(1 if self.event is None else self.event)
        return labels.map_levels(
            (_normalise_level(level) == event for level in labels.levels), False
        )

    def _is_usual_non_event(self, level: Level) -> bool:
        """Return whether a raw value is the declared non-event or, without one, a usual one."""
        if self.non_event is not None and self.response.op == "column":
            return _normalise_level(level) == _normalise_level(self.non_event)
        return _normalise_level(level) in _CENSORING_VALUES

    def _suggest_value(self, name: str, labels: CategoricalArray, is_event: bool) -> Level:
        """Return a value of column ``name`` that means the event or none, coded as ``labels``."""
        levels = labels.get_observed_levels()
        is_text = any(isinstance(level, str) for level in levels)
        defaults: list[Level] = ["N", "Y"] if is_text else [0, 1]
        if len(self.response.columns) > 1:
            return defaults[is_event]
        declared = self.event if is_event else self.non_event
        if declared is not None and self.response.op == "column":
            return declared
        candidates = [
            *filter(self._is_usual_non_event, levels),
            *(() if self.is_timed else levels),
            *(node.value for node in self.response.walk() if node.op == "constant"),
            *defaults,
        ]
        unique = tuple(dict.fromkeys(v for v in candidates if isinstance(v, str) == is_text))
        is_event_value = self._find_events({name: CategoricalArray(np.arange(len(unique)), unique)})
        return unique[(is_event_value == is_event).argmax()]

    def read_trials(self, frame: pd.DataFrame) -> FloatArray:
        """Return the two counts of ``cbind`` in shape (rows, 2), with NaN where one is missing."""
        raw = {name: columns.read_column(frame, name) for name in self.columns}
        nodes = filter(None, (self.response, self._formula.non_events))
        return np.column_stack(
            [columns.to_numbers(evaluate_expression(node, raw, {}), node.text) for node in nodes]
        )

    def encode_rows(
        self,
        raw: Mapping[str, ColumnValues],
        index: pd.Index,
        rows: IntArray,
        weights: FloatArray,
        weighting: Weighting,
    ) -> EncodedRows:
        """Encode the complete ``rows`` of a frame with columns ``raw``, ``index`` and ``weights``.

        A row of ``cbind`` becomes one of events and one of non-events, with frequency weights.
        """
        indexer = to_row_indexer(rows, len(index))
        raw, index = {name: values[indexer] for name, values in raw.items()}, index[indexer]
        weights = weighting.scale_weights(weights[indexer])
        if (non_events := self._formula.non_events) is None:
            return EncodedRows(*self.encode(raw, index), weights, weighting, rows)
        if weighting.is_sampling:
            raise ClinpredError(
                t"{Option('weight_type', 'sampling')} does not apply to {self.text}, whose rows "
                t"are groups of patients. Give one row per patient."
            )
        counts = [_read_counts(node, raw, index) for node in (self.response, non_events)]
        frequencies = np.column_stack(counts) * weights[:, None]
        groups, is_non_event = np.nonzero(frequencies)
        if not len(groups):
            raise DataError(f"Both counts of {self.text} are 0 in every row.")
        return EncodedRows(
            replace(self, event=1, non_event=0), 1.0 - is_non_event, None,
            frequencies[groups, is_non_event], replace(weighting, kind="frequency"), rows[groups],
        )  # fmt: skip

    def encode(
        self, raw: Mapping[str, ColumnValues], index: pd.Index
    ) -> tuple[Outcome, FloatArray, FloatArray | None]:
        """Return the outcome with its coding resolved, its values as numbers, and any times.

        ``raw`` holds complete rows. A status is 0 for censored, 1 for the event and 2 or
        more for a competing event.
        """
        response, time = self.response, self._formula.time
        if not self.is_risk:
            values = (_read_counts if self.is_count else _read_numbers)(response, raw, index)
            is_invalid, requirement = self.family.find_invalid_values(values)
            _reject_values(response, values, is_invalid, index, requirement)
            return self, values, None
        labels = _read_labels(response, raw, index)
        resolved = self._resolve_coding(response, labels.levels)
        statuses = [resolved._get_status(response, v, labels.levels) for v in labels.levels]
        if resolved.has_competing_events and COMPETING not in statuses and not resolved.causes:
            resolved = replace(resolved, has_competing_events=False)
        status = labels.map_levels(statuses)
        if time is None:
            return resolved, status, None
        resolved = replace(resolved, censored_levels=_find_censored_levels(response, raw))
        times = merge_tied_times(_read_numbers(time, raw, index))
        _reject_values(time, times, times < 0, index, "a time of 0 or more")
        return resolved, status, times

    def learn_causes(self, frame: pd.DataFrame) -> Outcome:
        """Return the outcome of a model of competing events, with the ``causes`` in ``frame``."""
        if not self.family.has_competing_events:
            return self
        raw = {name: columns.read_column(frame, name) for name in self.response.columns}
        status = columns.to_categorical(evaluate_expression(self.response, raw, {}))
        levels = status.get_observed_levels()
        resolved = self._resolve_coding(self.response, levels)
        assert resolved.event is not None
        causes = {_normalise_level(level): level for level in levels}
        for level in (resolved.event, resolved.non_event):
            causes.pop(_normalise_level(level), None)
        if not 0 < len(causes) < MAX_CAUSE_COUNT:
            raise DataError(
                t"{Option('family', self.family.name)} needs 2 to {MAX_CAUSE_COUNT} causes, but "
                t"{self.response.text!r} holds {format_values(levels)}. With one cause, use "
                t"{Option('family', 'cox')}; with many, merge them. The time comes first in Surv()."
            )
        return replace(resolved, causes=(resolved.event, *causes.values()))

    def _resolve_coding(self, node: Node, levels: tuple[Level, ...]) -> Outcome:
        """Return the outcome with the event and the non-event inferred from ``levels``."""
        event, non_event = self.event, self.non_event
        if event is None:
            if not {_normalise_level(v) for v in levels} <= {0, 1}:
                raise DataError(self._describe_ambiguous_event(node, levels))
            event = next((v for v in levels if _normalise_level(v) == 1), 1)
        others = [v for v in levels if _normalise_level(v) != _normalise_level(event)]
        if non_event is None and len(others) == len(levels) > 1:
            raise DataError(
                t"{Option('event', event)} is not a value of {node.text!r}, which holds "
                t"{format_values(levels)}. Pass one of these."
            )
        if non_event is None and self.is_timed and others:
            non_event = self._find_censoring_value(node, event, others)
        elif non_event is None and others:
            non_event = next((v for v in others if _normalise_level(v) == 0), others[0])
        elif non_event is None and self.event is None:
            non_event = 0
        return replace(self, event=event, non_event=non_event)

    def _find_censoring_value(self, node: Node, event: Level, others: list[Level]) -> Level:
        conventional = [v for v in others if _normalise_level(v) in _CENSORING_VALUES]
        if conventional or (_normalise_level(event), [_normalise_level(v) for v in others]) in (
            (2, [1]),
            (0, [1]),
        ):
            return (conventional or others)[0]
        remedy = t"If all are censored, write Surv(time, {node.text} == {event!r})"
        if self.family.has_competing_events:
            remedy = t"Code the censored rows as 0 or 'censored'"
        elif self.has_competing_events:
            remedy = t"Pass {Option('censored')} with the value that means censored"
        raise DataError(
            t"Beside the event, {node.text!r} holds {format_values(others)}, which could mean "
            t"censored or a competing event. {remedy}."
        )

    def _describe_ambiguous_event(self, node: Node, levels: tuple[Level, ...]) -> Message:
        if len(levels) <= 2:
            remedy = t"Say which is the event, as in {Option('event', _suggest_event(levels))}."
        elif self.is_timed and len(levels) > 10:
            remedy = t"If these are times, put them first, as in Surv(time, status)."
        elif self.is_timed:
            remedy = (
                t"If these are competing events, name the cause to predict with "
                t"{Option('event')}. Otherwise correct the stray values, or put the time first."
            )
        elif all(isinstance(level, int | float) and 0 <= level <= 1 for level in levels):
            remedy = (
                t"A yes/no outcome has two values. If these are proportions, write the outcome as "
                t"cbind(events, non_events), and do not pass the totals as {Option('weights')}."
            )
        else:
            remedy = (
                t"A yes/no outcome has two values. If one code is the event, write it as in "
                t"I({node.text} == {_suggest_event(levels)!r}). Correct stray values or mark "
                t"them as missing. For counts or measurements, pass "
                t"{Option('family', 'poisson')} or {Option('family', 'gaussian')}."
            )
        values = format_values(_round_levels(levels))
        return Message(t"The outcome {node.text!r} holds {values}. {remedy}")

    def _get_status(self, node: Node, level: Level, levels: tuple[Level, ...]) -> float:
        for status, declared in ((EVENT, self.event), (CENSORED, self.non_event)):
            if declared is not None and _normalise_level(level) == _normalise_level(declared):
                return status
        for status, cause in enumerate(self.causes, EVENT):
            if _normalise_level(level) == _normalise_level(cause):
                return status
        if self.causes:
            raise DataError(
                t"The outcome {node.text!r} holds {level!r}, which is neither censored "
                t"({self.non_event!r}) nor one of the model's causes, "
                t"{format_values(self.causes)}. Recode it, or mark it as missing."
            )
        if self.has_competing_events:
            return COMPETING
        condition = f"{node.text} == {self.event!r}"
        remedy = t"Correct the third value or mark it as missing."
        if not self.is_timed:
            remedy = (
                t"If every other value means no event, write the outcome as I({condition}). If "
                t"{level!r} is an error or means unknown, correct it or mark it as missing."
            )
        if len(levels) < 3:
            remedy = t"Code the outcome as it was coded for the model, or check {Option('event')}."
        if self.is_timed:
            remedy += (
                t" If it is a competing event, a Cox model would overstate risk by censoring it: "
                t"combine the events, or fit {Option('family', 'cause_specific')} with "
                t"{Option('event')} naming the cause. For its cause-specific hazard alone, write "
                t"Surv(time, {node.text} == {self.event!r})."
            )
        raise DataError(
            t"The outcome {node.text!r} holds {format_values(levels)}, but {level!r} is neither "
            t"the event ({self.event!r}) nor its absence ({self.non_event!r}). {remedy}"
        )


@lru_cache(maxsize=256)
def _normalise_level(level: Level) -> float | str:
    """Return a value in the form in which outcomes are compared: yes, True and "1" are all 1."""
    number = as_number(level)
    return (
        _BOOLEAN_WORDS.get(normalise_text(str(level)), normalise_text(str(level)))
        if number is None
        else number
    )


def _suggest_event(levels: tuple[Level, ...]) -> Level:
    """Return the example for a message, which users copy: not 0 or "alive" if there is another."""
    others = [v for v in levels if _normalise_level(v) not in _CENSORING_VALUES] or [*levels]
    return next((v for v in others if _EVENT_LABEL.search(str(v))), others[-1])


def _round_levels(levels: tuple[Level, ...]) -> list[Level]:
    """Return ``levels`` with floats at 4 significant digits, unless that gives an integer."""
    rounded = (float(f"{level:.4g}") if isinstance(level, float) else 0.0 for level in levels)
    return [new if new % 1 else old for old, new in zip(levels, rounded, strict=True)]


def _find_blanks(node: Node, blanks: Mapping[str, BoolArray]) -> tuple[str, BoolArray]:
    """Return the column of ``node`` with the most blanks, and the rows with a blank in any."""
    name = max(node.columns, key=lambda column: np.count_nonzero(blanks[column]))
    return name, np.logical_or.reduce([blanks[column] for column in node.columns])


def _read_subtracted_dates(time: Node | None, frame: pd.DataFrame) -> dict[str, FloatArray]:
    """Return, in days, the date columns of each difference such as ``exit - entry`` in ``time``."""

    def is_date(name: str) -> bool:
        column = columns.get_series(frame, name)
        return columns.holds_dates(column) or any(is_date_text(str(v)) for v in column.dropna()[:1])

    return {
        name: convert_to_days(read_dates(frame, name).values)
        for node in (time.walk() if time else ())
        if node.op == "-"
        and all(arg.columns and all(map(is_date, arg.columns)) for arg in node.args)
        for name in node.columns
    }


def _read_labels(node: Node, raw: Mapping[str, ColumnValues], index: pd.Index) -> CategoricalArray:
    values = evaluate_expression(node, raw, {})
    if not isinstance(values, CategoricalArray):
        if 0 < np.count_nonzero(ones := values == 1) == np.count_nonzero(values) < len(values):
            return CategoricalArray(
                ones.astype(np.intp), (False, True) if node.op in LOGICAL_OPERATIONS else (0, 1)
            )
        _reject_values(node, values, ~np.isfinite(values), index, "a finite value")
        if node.op in LOGICAL_OPERATIONS:
            values = CategoricalArray(values.astype(np.intp), (False, True))
    labels = columns.to_categorical(values)
    return labels.recode(labels.get_observed_levels())


def _read_numbers(node: Node, raw: Mapping[str, ColumnValues], index: pd.Index) -> FloatArray:
    values = columns.to_numbers(evaluate_expression(node, raw, {}), node.text)
    _reject_values(
        node, values, ~(np.abs(values) <= columns.MAX_MAGNITUDE), index, "a finite number"
    )
    return values


def _read_counts(node: Node, raw: Mapping[str, ColumnValues], index: pd.Index) -> FloatArray:
    values = _read_numbers(node, raw, index)
    if (values != np.round(values)).any():
        values = snap_to_integers(values)
    is_invalid = (values < 0) | (values != np.round(values))
    _reject_values(node, values, is_invalid, index, "a count of 0 or more")
    return values


def _reject_values(
    node: Node, values: FloatArray, is_invalid: BoolArray, index: pd.Index, requirement: str
) -> None:
    if is_invalid.any():
        raise DataError(
            f"{node.text!r} must be {requirement}, but is "
            f"{describe_invalid_values(values, index, is_invalid)}. Correct the value or mark it "
            "as missing."
        )


def _find_censored_levels(status: Node, raw: Mapping[str, ColumnValues]) -> tuple[Level, ...]:
    """Return the values that a ``status`` such as ``cause == 1`` censors, and warn, if several."""
    if status.op == "column" or len(status.columns) > 1:
        return ()
    is_censored = np.asarray(evaluate_expression(status, raw, {}) == 0)
    censored = (
        columns.to_categorical(raw[status.columns[0]][is_censored]).get_observed_levels()
        if is_censored.any()
        else ()
    )
    if len(censored) > 1:
        warn(
            t"{status.text} treats {format_values(censored)} all as censored. If one of them is a "
            t"competing event, such as death from another cause, the risks are overstated. "
            t"To allow for competing events, write the column alone as the status, and name the "
            t"cause with {Option('event')}."
        )
    return censored if len(censored) > 1 else ()
