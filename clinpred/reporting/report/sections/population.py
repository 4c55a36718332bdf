"""The section that compares the development population with each other cohort."""

from itertools import batched

import numpy as np
import pandas as pd

from clinpred.export.disclosure import MIN_GROUP_SIZE
from clinpred.export.published_ranges import round_ranges
from clinpred.formula.variable import Variable, is_indicator
from clinpred.reporting.report.analysis.evidence import (
    MAX_DESCRIBED_COHORTS,
    MIN_PATIENTS,
    Evidence,
)
from clinpred.reporting.report.analysis.study import Study, suppress_warnings
from clinpred.reporting.report.document import (
    BLANK,
    Block,
    Bullets,
    Cell,
    Row,
    Section,
    Table,
    Text,
    format_fixed,
    format_list,
    format_proportion,
    format_significant,
    join_unique,
)
from clinpred.result import format_count
from clinpred.validation.external.generalisability import assess_generalisability

MIN_DIFFERENCE = 0.25
"""The standardised difference from which two populations are said to differ."""
COHORTS_PER_TABLE = 3
_WITHHELD = Cell("withheld")
_GUIDE = Text(
    "A model can be trusted only for patients like those in whom it was developed or validated. "
    "Compare yours with them, and check that the setting, the period and the way in which each "
    "predictor is measured are alike, which the data cannot show."
)
type Comparisons = dict[Evidence, pd.DataFrame]


def build_section(study: Study) -> Section:
    """Return the distribution of the predictors in development and in each other cohort."""
    with suppress_warnings():
        by_horizon = {
            item: assess_generalisability(
                study.model.equation, item.frame, horizon=item.predictions.horizon,
                weighting=item.predictions.weighting, level=study.level,
            ).table
            for item in study.cohorts
            if item.predictions.origin != "apparent" and item.predictions.n >= MIN_PATIENTS
        }  # fmt: skip
    comparisons = {item: table for item, table in by_horizon.items() if item.is_last_horizon}
    blocks: list[Block] = [_GUIDE]
    sentences = [_describe_differences(study, *pair) for pair in comparisons.items()]
    if len(comparisons) > MAX_DESCRIBED_COHORTS:
        blocks.append(Bullets(list(filter(None, sentences))))
        sentences = [
            f"It was applied to {len(comparisons)} other cohorts, which are described below."
        ]
    variables = study.equation.design.variables
    if any(
        comparisons or variable.proportions or variable.low is not None for variable in variables
    ):
        batches = list(batched(comparisons.items(), COHORTS_PER_TABLE, strict=False)) or [()]
        blocks += [_build_predictor_table(study, dict(batch)) for batch in batches]
    blocks.append(_build_case_mix_table(by_horizon))
    if not study.external:
        sentences.append("Whether it fits any other population is untested here.")
    answer = join_unique([_describe_development(study), *sentences], "\n")
    return Section("population", "5. Whom does it fit?", blocks, answer)


def _describe_development(study: Study) -> str:
    population = study.equation.population
    if population is None or population.n is None:
        return "The patients in whom it was developed are not recorded: see its publication."
    text = f"It was fitted to {format_count(population.n, 'patient')}"
    if population.events is not None:
        text += f" with {format_count(population.events, 'event')}"
    return f"{text} over all follow-up." if study.outcome.is_timed else f"{text}."


def _list_row_keys(variable: Variable, *tables: pd.DataFrame) -> list[str]:
    """Return the index labels that belong to ``variable`` in the comparison ``tables``."""
    if variable.kind != "category":
        return [variable.name]
    prefix = f"{variable.name} = "
    observed = dict.fromkeys(
        key for table in tables for key in table.index if key.startswith(prefix)
    )
    return [f"{prefix}{level}" for level in variable.levels] or list(observed)


def _describe_differences(study: Study, cohort: Evidence, table: pd.DataFrame) -> str:
    sizes = table["standardised_difference"].abs()
    differences = pd.Series({
        study.labels.get_column_label(variable.name):
            sizes.reindex(_list_row_keys(variable, table)).max()
        for variable in study.equation.design.variables
    }, dtype=float).dropna().sort_values(ascending=False, kind="stable")  # fmt: skip
    clauses = []
    if names := format_list(differences.index[differences >= MIN_DIFFERENCE], 4):
        clauses.append(f"patients differ from the development patients in {names}")
    elif len(differences):
        clauses.append("each predictor's average is near that in development")
    if (proportion := table["estimate"].get("extrapolated", 0)) > 0:
        clauses.append(
            f"{format_proportion(proportion)} have a value outside the development range"
        )
    prefix = cohort.prefix.removesuffix(cohort.horizon_suffix)
    return f"{prefix}, {'; '.join(clauses)}." if clauses else ""


def _build_predictor_table(study: Study, comparisons: Comparisons) -> Table:
    rows = []
    for variable in round_ranges(study.equation).design.variables:
        name = study.labels.get_column_label(variable.name)
        value_labels = study.labels.values.get(variable.name, {})
        level_labels = {str(value): label for value, label in value_labels.items()}
        keys = _list_row_keys(variable, *comparisons.values()) or [variable.name]
        withheld = [
            item for item in comparisons if _has_rare_level(variable, item, comparisons[item])
        ]
        for index, key in enumerate(keys):
            level = key.removeprefix(variable.name).removeprefix(" = ")
            cells = (
                _WITHHELD if item in withheld else _format_cohort_value(variable, table, key)
                for item, table in comparisons.items()
            )
            header = Cell(f"{name}: {level_labels.get(level, level)}" if level else name)
            rows.append([header, _format_development_value(variable, index), *cells])
    note = "Shares of patients, or means. In development, the rounded range follows in brackets"
    if comparisons:
        note += (
            "; in other cohorts, the difference from development in standard deviations (SD), "
            f"marked from {MIN_DIFFERENCE}"
        )
    if any(row[1] == Cell(BLANK) for row in rows):
        note += ". A dash stands for what is not recorded"
    if any(_WITHHELD in row[1:] for row in rows):
        note += f". Shares are withheld where a value is held by under {MIN_GROUP_SIZE} patients"
    titles = ["Predictor", "Development", *(item.name for item in comparisons)]
    return Table("The patients' predictors.", titles, rows, f"{note}.")


def _is_discrete(variable: Variable) -> bool:
    return variable.kind != "number" or is_indicator(variable)


def _has_rare_level(variable: Variable, cohort: Evidence, table: pd.DataFrame) -> bool:
    """Return True if a level has few patients, whose count the other proportions would disclose."""
    proportions = table["estimate"].reindex(_list_row_keys(variable, table)).to_numpy()
    counts = np.rint(np.r_[proportions, 1 - proportions] * cohort.predictions.n)
    return _is_discrete(variable) and any((counts > 0) & (counts < MIN_GROUP_SIZE))


def _format_development_value(variable: Variable, level_index: int) -> Cell:
    mean = np.nan if variable.mean is None else variable.mean
    if _is_discrete(variable):
        proportions = variable.proportions
        return Cell(format_proportion(proportions[level_index] if proportions else mean))
    if variable.low is None or variable.high is None:
        return Cell(format_significant(mean))
    low, high = (
        format_significant(limit) if limit % 1 else format_fixed(limit, 0)
        for limit in (variable.low, variable.high)
    )
    return Cell(format_significant(mean), f"({low} to {high})")


def _format_cohort_value(variable: Variable, table: pd.DataFrame, key: str) -> Cell:
    if key not in table.index:
        return Cell(BLANK)
    value, difference = table.loc[key, ["estimate", "standardised_difference"]]
    sign = "+" if round(difference, 2) > 0 else ""
    return Cell(
        format_proportion(value) if _is_discrete(variable) else format_significant(value),
        "" if np.isnan(difference) else f"({sign}{format_fixed(difference)} SD)",
        "caution" if abs(difference) >= MIN_DIFFERENCE else "",
    )


def _build_case_mix_table(comparisons: Comparisons) -> Table:
    rows: list[Row] = [
        [
            item.header,
            item.format_cell("auc"),
            format_fixed(table.at["case_mix_auc", "estimate"], 3),
        ]
        for item, table in comparisons.items()
        if "case_mix_auc" in table.index and not item.outcome.has_competing_events
    ]
    note = (
        "Patients who are more alike are harder to tell apart. The last column is the AUC to "
        "expect in these patients if the model's risks are right. An observed AUC well below "
        "it points to effects that do not carry over, not to case mix."
    )
    header = ["Data", "Observed AUC", "Expected AUC"]
    return Table("The AUC that case mix implies.", header, rows, note)
