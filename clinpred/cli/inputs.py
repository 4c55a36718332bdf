"""The data and the model of a command."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from clinpred.cli.checks import get_options, reject_flags, require_any
from clinpred.cli.options import DESIGN_OPTIONS, FIT_OPTIONS, READ_OPTIONS, UsageError
from clinpred.cli.spellings import unify_spellings
from clinpred.formula.parser import expand_dot, parse_formula
from clinpred.frames.blanks import fill_blanks
from clinpred.frames.columns import Level, find_column
from clinpred.tables.dates import parse_dates
from clinpred.tables.reading import TableFile
lazy from clinpred.formula.row_filter import filter_rows, find_filter_columns
lazy from clinpred.frames.duplicates import drop_duplicate_spells
lazy from clinpred.model import ClinicalModel

OUTCOME_OPTIONS = "outcome risk event censored family"
_COLUMN_OPTIONS = "weights cluster survey_strata fit_by date order"


class Columns(NamedTuple):
    """The columns to read. If none is ``required``, all are read.

    ``predictors`` maps each predictor to its levels in the model, if there is one.
    """

    required: Sequence[str]
    optional: Sequence[str] = ()
    predictors: Mapping[str, Sequence[Level]] = {}


def load_model(args: Namespace) -> ClinicalModel:
    """Return the model in the file ``args.model``."""
    reason = "together with --model, which states the outcome and risks"
    reject_flags(args, OUTCOME_OPTIONS, reason)
    return ClinicalModel.load(Path(args.model).expanduser())


def check_fit_options(args: Namespace, random_options: str = "") -> None:
    """Reject the options that a fit would ignore. ``random_options`` also use the seed."""
    require_any(args, "impute", required_by="auxiliary imputation_method")
    require_any(args, "shrink", required_by="shrink_method")
    is_penalised = args.method not in (None, "ml", "firth")
    if not is_penalised and not get_options(args, f"select shrink impute {random_options}"):
        reject_flags(args, "seed", "to a deterministic fit")


def fit_model(args: Namespace, data: pd.DataFrame) -> ClinicalModel:
    """Return ``args.formula`` fitted to ``data``."""
    options = get_options(args, f"family link event fit_by {DESIGN_OPTIONS}")
    fit_options = get_options(args, FIT_OPTIONS)
    if args.shrink_method is not None:
        fit_options["shrink"] = fit_options.pop("shrink_method")
    return ClinicalModel(args.formula, data, **options).fit(**fit_options)


def get_labels(args: Namespace) -> dict[Any, str] | None:
    """Return ``--labels`` as a dict, in which a key that is a horizon is a number."""
    horizons = vars(args).get("horizon") or []
    numbers = {
        f"{time:.15g}": time for time in (horizons if isinstance(horizons, list) else [horizons])
    }
    return {numbers.get(key, key): text for key, text in args.labels or []} or None


def select_rows(args: Namespace, data: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return ``data`` after ``--id`` and ``--where``, and notes that count the rows excluded."""
    if not get_options(args, "id where"):
        return data, ()
    data, notes = drop_duplicate_spells(data, vars(args).get("id"))
    selection = filter_rows(data, args.where)
    return selection.frame, (*notes, *selection.notes)


def select_model_columns(model: ClinicalModel, has_outcome: bool = True) -> Columns:
    """Return the columns that ``model`` requires, and those that it uses if the data have them."""
    equation, population = model.equation, model.equation.population
    predictors = {variable.name: variable.levels for variable in equation.design.variables}
    candidates = [variable.name for variable in equation.design.candidate_variables]
    if not has_outcome:
        return Columns([*predictors], candidates, predictors)
    design_columns = population.weighting.columns if population else ()
    return Columns(
        [*equation.outcome.columns, *predictors], [*candidates, *design_columns], predictors
    )


def select_formula_columns(text: str) -> Columns:
    """Return the columns that a formula uses."""
    if expand_dot(text, ()) != text:
        return Columns([])
    formula = parse_formula(text)
    predictors = {
        name: () for name in formula.mentioned_columns if name not in formula.outcome_columns
    }
    return Columns([*formula.outcome_columns, *formula.mentioned_columns], (), predictors)


def read_data(args: Namespace, columns: Columns, labels: Sequence[str] = ()) -> pd.DataFrame:
    """Read ``columns``, those that the options name, and the other columns ``labels`` as text."""
    typed = [*columns.required, *_list_option_columns(args)]
    keep = vars(args).get("keep") or []
    verbatim = [name for name in keep if name not in (*typed, *columns.optional)]
    options: dict[str, Any] = get_options(args, READ_OPTIONS)
    options["text"] = [*(args.text or []), *verbatim]
    options["replacements"] = _parse_replacements(args)
    fill_values, labels = dict(args.fill_blanks or []), [*labels, *get_options(args, "id").values()]

    def find_more_columns(names: pd.Index) -> list[str]:
        filter_columns = () if args.where is None else find_filter_columns(args.where, names)
        return [*filter_columns, *names.intersection(list(columns.optional))]

    data = TableFile(args.data, **options, numbered=True).read(
        [*typed, *labels, *keep, *fill_values] if columns.required else [],
        [name for name in labels if name not in (*typed, *columns.optional)],
        find_more_columns,
        # Other columns tell duplicate spells from different ones, and subtotals from their parts.
        keep_unused=bool(get_options(args, "id observed")),
    )
    data = fill_blanks(data, fill_values) if fill_values else data
    predictors = {**dict.fromkeys(get_options(args, "fit_by").values(), ()), **columns.predictors}
    for name, levels in predictors.items():
        if name in data and find_column(args.text or (), name) is None:
            data[name] = unify_spellings(data[name], levels)
    return data


def _parse_replacements(args: Namespace) -> dict[str, dict[str, str]]:
    """Return ``--replace`` as the new text of each old text, by column."""
    replacements: dict[str, dict[str, str]] = {}
    for target, new in args.replace or []:
        name, _, old = target.partition(":")
        if not name.strip() or not old.strip():
            raise UsageError(
                f"--replace {f'{target}={new}'!r} must have the form COLUMN:OLD=NEW, such as "
                '"age:90+=90". For blank cells, use --fill-blanks.'
            )
        replacements.setdefault(name.strip(), {})[old.strip()] = new.strip()
    return replacements


def _list_option_columns(args: Namespace) -> list[str]:
    names = [*get_options(args, _COLUMN_OPTIONS).values(), *(vars(args).get("auxiliary") or [])]
    if "~" in (formula := vars(args).get("censoring_model") or ""):
        names += parse_formula(formula).mentioned_columns
    return names


def read_grouped_data(
    args: Namespace, columns: Columns, groups: Sequence[str], labels: Sequence[str] = ()
) -> pd.DataFrame:
    """Read the data, ordering numeric or date ``groups`` by value instead of alphabetically."""
    data = read_data(args, columns, [*groups, *labels])
    for name in set(groups) - {*columns.required, *_list_option_columns(args)}:
        levels = data[name].drop_duplicates().dropna().astype(object)
        if pd.api.types.infer_dtype(levels) != "string":
            continue
        keys = pd.to_numeric(levels, errors="coerce").to_numpy()
        if pd.isna(keys).any():
            dates = parse_dates(name, pa.array(levels.tolist(), pa.string()), args.dates)
            if dates is None:
                continue
            keys = dates.to_numpy(zero_copy_only=False)
        data[name] = pd.Categorical(data[name], levels.iloc[keys.argsort(kind="stable")])
    return data
