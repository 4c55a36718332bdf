"""The fields of the form that a calculator's models share."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from clinpred.errors import ClinpredError, format_values
from clinpred.export.javascript import is_imputable, serialize_level
from clinpred.fitting.equation import Equation
from clinpred.formula.variable import Variable
from clinpred.frames.columns import Level, as_level, as_number
from clinpred.messages import Option
from clinpred.options import check_keys, check_mapping, check_text
from clinpred.reporting.display_labels import DisplayLabels, format_number, round_inward

type ModelInput = tuple[Variable, Equation]
type Bounds = tuple[float | None, float | None]


def build_fields(
    inputs: Sequence[ModelInput],
    labels: DisplayLabels,
    units: Mapping[str, str],
    limits: Mapping[str, object],
) -> list[dict[str, Any]]:
    """Return a field for each input column, in formula order.

    A field with ``choices``, pairs of value and label, is a select element. Others are numeric.
    """
    inputs_by_name: dict[str, list[ModelInput]] = {}
    for variable, equation in inputs:
        inputs_by_name.setdefault(variable.name, []).append((variable, equation))
    choices = {name: _merge_choices(usages, labels) for name, usages in inputs_by_name.items()}
    # Options may name a column that selection dropped.
    unused = {
        variable.name for _, equation in inputs for variable in equation.design.candidate_variables
    } - choices.keys()
    check_keys("units", (name for name in units if name not in unused), choices)
    numeric_names = [name for name in choices if not choices[name]]
    check_keys("limits", (name for name in limits if name not in unused), numeric_names)
    fields = []
    for name, usages in inputs_by_name.items():
        # The union of the development ranges. A column used only in an offset has none.
        ends = [end for _, equation in usages for end in equation.design.ranges.get(name, ())]
        bounds = (min(ends), max(ends)) if ends and not choices[name] else None
        minimum, maximum = (
            _check_limits(name, limits[name]) if name in limits else _widen_range(bounds)
        )
        hint = bounds and " to ".join(map(format_number, round_inward(*bounds)))
        fields.append({
            "name": name,
            "label": labels.get_column_label(name),
            "unit": check_text(f"units[{name!r}]", units[name]) if name in units else "",
            "choices": choices[name],
            "minimum": minimum,
            "maximum": maximum,
            "hint": f"Range studied: {hint}" if hint else "",
            "is_optional": any(is_imputable(equation, name) for _, equation in usages),
        })  # fmt: skip
    return fields


def serialize_fixed_values(
    values: object, equation: Equation, labels: DisplayLabels, units: Mapping[str, str]
) -> dict[str, Any]:
    """Validate one model's entry of ``fixed``, and return its values and their description."""
    variables = {variable.name: variable for variable in equation.design.variables}
    raw_values = check_mapping("Each value of fixed", values)
    check_keys("fixed", raw_values, variables)
    pairs, texts = [], []
    for name, raw_value in raw_values.items():
        variable, value = variables[name], as_level(raw_value)
        if choices := labels.list_choices(variable, equation.design):
            check_keys(f"fixed[...][{name!r}]", [value], choices)
            value = choices[choices.index(value)]
        elif isinstance(value, str) or as_number(value) is None:
            raise ClinpredError(
                t"{Option('fixed')} sets {name!r} to {raw_value!r}; expected a finite number."
            )
        value_text = labels.format_value(variable, value)
        text = f"{labels.get_column_label(name)}: {value_text} {units.get(name, '')}"
        pairs.append((name, serialize_level(value)))
        texts.append(text.strip())
    return {"fixed": pairs, "fixed_text": "; ".join(texts)}


def _merge_choices(usages: Sequence[ModelInput], labels: DisplayLabels) -> list[tuple[Level, str]]:
    """Return the union of the models' levels. A model that lacks one reports that on the page."""
    pairs = [(variable, labels.list_choices(variable, model.design)) for variable, model in usages]
    kinds = {variable.kind for variable, _ in pairs}
    has_range = any(variable.low is not None and not levels for variable, levels in pairs)
    if has_range and kinds == {"number"}:
        return []
    choices = {
        serialize_level(value): labels.format_value(variable, value)
        for variable, levels in pairs
        for value in levels
    }
    strings = [value for value in choices if isinstance(value, str)]
    if strings and kinds != {"category"}:
        raise ClinpredError(
            f"Column {usages[0][0].name!r} holds numbers in one model and {format_values(strings)} "
            "in another. Use the same coding in both, or rename one column."
        )
    return list(choices.items())


def _widen_range(bounds: tuple[float, float] | None) -> Bounds:
    """Widen a range by its width on each side and round it, without crossing 0.

    These default limits reject a misplaced decimal point and most values in another unit.
    """
    if bounds is None or bounds[0] == bounds[1]:
        return None, None
    low, high = bounds
    width = high - low
    step = 10.0 ** math.floor(math.log10(width / 2))
    minimum = float(format_number(math.floor((low - width) / step) * step))
    maximum = float(format_number(math.ceil((high + width) / step) * step))
    return (max(minimum, 0.0) if low >= 0 else minimum), maximum


def _check_limits(name: str, limits: object) -> Bounds:
    match limits:
        case [Real() as lower, Real() as upper] if lower < upper:
            return tuple(float(bound) if math.isfinite(bound) else None for bound in (lower, upper))  # type: ignore[return-value]
    raise ClinpredError(f"limits[{name!r}] must be (lowest, highest), not {limits!r}.")
