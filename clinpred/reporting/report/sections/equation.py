"""The section with all that is needed to compute a prediction."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from clinpred.fitting.inspection.summary import build_summary
from clinpred.reporting.report.analysis.study import Study
from clinpred.reporting.report.document import (
    BLANK,
    Block,
    Cell,
    Facts,
    Section,
    Table,
    Text,
    format_fixed,
    format_scaled_interval,
    format_significant,
)
from clinpred.result import INTERVAL_COLUMNS, format_percent


def build_section(study: Study) -> Section:
    """Return the model's definition, its equation at every horizon, and its coefficients."""
    equation, outcome, labels = study.equation, study.outcome, study.labels
    names = [*(variable.name for variable in equation.design.variables), *outcome.columns]
    legend = [f"{name}: {labels.columns[name]}" for name in names if name in labels.columns]
    legend += [f"time {time:g}: {label}" for time, label in labels.horizons.items()]
    facts = {
        "Model": f"{outcome.family.model_name} regression",
        "Formula": equation.design.formula,
        "Outcome": outcome.describe(),
        "Columns": "\n".join(legend),
        "How it was made": " ".join(step.description for step in equation.history),
        "Missing predictors": "The model fills them in from the others, and widens the interval."
        if equation.imputer
        else "Every predictor is needed for a prediction.",
    }
    blocks = [
        Facts([(term, text) for term, text in facts.items() if text]),
        Text(equation.text(study.horizons if outcome.is_timed else None), "code"),
        *_build_coefficient_tables(study),
    ]
    return Section("equation", "The equation", blocks)


def _build_coefficient_tables(study: Study) -> Iterator[Block]:
    summary, family = build_summary(study.equation, study.level), study.outcome.family
    # Otherwise the effect is on the scale of the link, as the summary's notes explain.
    effect = summary.effect_name if family.is_multiplicative or family.is_additive else "effect"
    note = "These describe prediction, not cause. "
    if study.equation.design.bases:
        note += "A spline's coefficients cannot be read one at a time. "
    note += " ".join(summary.reading)
    table = summary.to_frame()
    ending = f", with {format_percent(study.level)} intervals." if table["se"].count() else "."
    header, *rows = _format_rows(table, "Term", effect)
    yield Table(f"Coefficients{ending}", header, rows, note)
    header, *rows = _format_rows(summary.contrasts, "Contrast", effect)
    caption = f"Predictors with no single {effect}: quartiles or levels compared{ending}"
    yield Table(caption, header, rows)


def _format_rows(table: pd.DataFrame, index_name: str, effect: str) -> Iterator[Any]:
    """Return the header and the rows, without the columns that are absent or blank."""
    effects = (format_scaled_interval(row, 2) for row in table[INTERVAL_COLUMNS].values)
    columns: list[list] = [
        ["Coefficient", *map(format_significant, table.get("coefficient", ()))],
        ["SE", *map(format_significant, table.get("se", ()))],
        [effect.capitalize(), *effects],
        ["p", *map(_format_p_value, table.get("p_value", ()))],
        ["Holds at", *(text or BLANK for text in table.get("at", ()))],
    ]
    columns = [cells for cells in columns if {*cells[1:]} - {BLANK, Cell(BLANK)}]
    names = table.index
    if names.nlevels > 1:
        names = [f"{names.names[0].capitalize()} {label}: {name}" for label, name in names]
    return zip([index_name, *names], *columns, strict=True)


def _format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else format_fixed(value, 3)
