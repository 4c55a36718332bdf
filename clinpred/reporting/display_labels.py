"""Display labels for columns, their values, the event and horizons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Self

import numpy as np

from clinpred.errors import ClinpredError, format_values
from clinpred.families.outcome import Outcome
from clinpred.fitting.equation import Equation
from clinpred.formula.design import Design
from clinpred.formula.variable import Variable, is_indicator
from clinpred.frames.columns import Level, as_level, as_number
from clinpred.messages import Option
from clinpred.numerics.tolerance import round_up
from clinpred.options import check_keys, check_mapping, check_text
from clinpred.reporting.message_catalog import MESSAGES


@dataclass(frozen=True)
class DisplayLabels:
    """The validated ``labels`` option. Anything without a label is displayed as in the data."""

    columns: dict[str, str] = field(default_factory=dict)
    values: dict[str, dict[Level, str]] = field(default_factory=dict)
    horizons: dict[float, str] = field(default_factory=dict)

    @classmethod
    def from_option(cls, labels: object, equations: Sequence[Equation]) -> Self:
        """Parse ``{column: label, column: (label, {value: label}), horizon: label}``."""
        parsed, outcomes = cls(), [equation.outcome for equation in equations]
        variables = [item for equation in equations for item in equation.design.candidate_variables]
        allowed_keys = [variable.name for variable in variables]
        for outcome in outcomes:
            allowed_keys += [*outcome.columns, outcome.text, outcome.response.text]
        for key, label in check_mapping("labels", labels).items():
            if isinstance(key, Real) and any(outcome.is_timed for outcome in outcomes):
                parsed.horizons[float(key)] = check_text(f"labels[{key!r}]", label)
                continue
            check_keys("labels", [key], allowed_keys)
            match (key, label) if isinstance(label, Mapping) else label:
                case [label, value_labels]:
                    matches = [variable for variable in variables if variable.name == key]
                    parsed.values[key] = _parse_value_labels(key, value_labels, matches)
            parsed.columns[key] = check_text(f"labels[{key!r}]", label)
        return parsed

    def get_column_label(self, name: str) -> str:
        """Return the label of the column ``name``."""
        return self.columns.get(name, name)

    def format_value(self, variable: Variable, value: Level) -> str:
        """Return a value's label. An unlabelled 0/1 value keeps its code: 1 may not mean yes."""
        if label := self.values.get(variable.name, {}).get(value):
            return label
        answer = MESSAGES["yes" if value else "no"]
        if isinstance(value, bool):
            return answer
        return f"{answer} ({value})" if _is_zero_one(variable) and value in (0, 1) else str(value)

    def list_choices(self, variable: Variable, design: Design) -> tuple[Level, ...]:
        """Return the selectable values of ``variable``, or none if it is continuous."""
        if variable.kind == "category":
            return variable.levels or _list_compared_values(variable.name, design)
        if variable.kind == "boolean":
            return (False, True)
        return tuple(self.values.get(variable.name, (0, 1) if _is_zero_one(variable) else ()))

    def describe_subject(self, outcome: Outcome, horizon: float | None) -> str:
        """Return the label of the predicted quantity, such as ``Death within 5 years``."""
        event = self._describe_event(outcome)
        if horizon is None:
            return event
        if not self.horizons:
            return MESSAGES["by_time"].format(event=event, horizon=format_number(horizon))
        if horizon not in self.horizons:
            raise ClinpredError(
                t"{Option('labels')} has no label for the horizon: it names "
                t"{format_values(map(as_level, self.horizons))}, but not "
                t"{Option('horizon', as_level(horizon))}. Add a label for it."
            )
        return MESSAGES["within"].format(event=event, horizon=self.horizons[horizon])

    def _describe_event(self, outcome: Outcome) -> str:
        response = outcome.response
        name = str(response.value) if response.op == "column" else response.text
        if label := self.columns.get(outcome.text) or self.columns.get(name):
            return label[0].upper() + label[1:] if label.split()[0].islower() else label
        if labelled_columns := [column for column in response.columns if column in self.columns]:
            raise ClinpredError(
                t"{Option('labels')} names {format_values(labelled_columns)}, but the outcome is "
                t"{name}. Label the expression too, as in {Option('labels', {name: '...'})}."
            )
        is_default = outcome.event in (None, 1) or str(outcome.event).casefold() in ("yes", "true")
        return name if is_default else f"{name} = {outcome.event}"


def format_number(value: float) -> str:
    """Format ``value`` without an exponent, to at most 12 significant digits."""
    return np.format_float_positional(value + 0.0, precision=12, fractional=False, trim="-")


def round_inward(low: float, high: float) -> tuple[float, float]:
    """Round ``low`` up and ``high`` down, to about three significant digits."""

    def round_lower_bound(value: float) -> float:
        magnitude = min(abs(value), high - low) or 1.0
        step = min(10.0 ** (math.floor(math.log10(magnitude)) - 2), 1.0)
        return float(format_number(float(round_up(value / step)) * step))

    return round_lower_bound(low), -round_lower_bound(-high) + 0.0


def _is_zero_one(variable: Variable) -> bool:
    return variable.levels == (0, 1) or is_indicator(variable)


def _parse_value_labels(
    name: str, mapping: object, variables: Sequence[Variable]
) -> dict[Level, str]:
    """Validate labels of a category's levels, or of every value of a numeric column."""
    option = f"labels[{name!r}]"
    pairs = check_mapping(f"The second element of {option}", mapping).items()
    labels = {as_level(value): check_text(f"{option}[{value!r}]", label) for value, label in pairs}
    if not variables:
        raise ClinpredError(f"{option} is an outcome, so it takes one string that names the event.")
    if len(set(labels.values())) < len(labels):
        raise ClinpredError(f"{option} gives two values the same label. Labels must be unique.")
    if levels := [level for variable in variables for level in variable.levels]:
        check_keys(option, labels, levels)
    elif variables[0].kind == "boolean":
        check_keys(option, labels, (False, True))
    elif variables[0].kind == "number" and (
        len(labels) < 2 or any(isinstance(key, str) or as_number(key) is None for key in labels)
    ):
        raise ClinpredError(
            f"{option} labels {format_values(labels)}, but the column holds numbers. Label every "
            "number that it may take, as in {0: 'Female', 1: 'Male'}."
        )
    return labels


def _list_compared_values(name: str, design: Design) -> tuple[Level, ...]:
    """Return the values with which the formula compares column ``name``, and one for the rest."""
    comparisons = design.parsed.iterate_comparisons()
    constants = [value for column, values in comparisons if column == name for value in values]
    return tuple(dict.fromkeys([*constants, MESSAGES["other"]]))
