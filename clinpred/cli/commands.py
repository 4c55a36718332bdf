"""Each command reads its table, calls the library, and returns what to print and to write."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from clinpred.cli.checks import get_options, require_any, require_option_set
from clinpred.cli.inputs import (
    OUTCOME_OPTIONS,
    Columns,
    check_fit_options,
    fit_model,
    get_labels,
    load_model,
    read_data,
    read_grouped_data,
    select_formula_columns,
    select_model_columns,
    select_rows,
)
from clinpred.cli.options import DESIGN_OPTIONS, UsageError
from clinpred.cli.outputs import CommandOutput
from clinpred.cli.provider_commands import run_cusum, run_oe
from clinpred.cli.results import format_head, format_result
from clinpred.errors import ClinpredError, warn
from clinpred.messages import Option
from clinpred.options import reject_options
from clinpred.result import format_percent
from clinpred.tables import write_csv
lazy from clinpred.api import validation


def run_fit(args: Namespace) -> CommandOutput:
    """Fit a model."""
    require_option_set(args, "formula")
    require_any(args, "report calculator", required_by="title labels horizon")
    require_any(args, "save", required_by="horizons")
    require_any(args, "save report calculator", required_by="allow_disclosure")
    check_fit_options(args, "report")
    data, notes = select_rows(args, read_data(args, select_formula_columns(args.formula)))
    model = fit_model(args, data)
    summary = model.summary(**get_options(args, "level"))
    page_options = get_options(args, "title horizon level allow_disclosure")
    page_options["labels"] = get_labels(args)
    return format_result(summary, args, notes), {
        "csv": lambda path: write_csv(_name_terms(summary.to_frame()), path),
        "save": partial(model.save, **get_options(args, "horizons allow_disclosure")),
        "report": lambda path: model.report(path, **page_options, **get_options(args, "seed")),
        "calculator": lambda path: model.calculator(path, **page_options),
    }


def _name_terms(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename_axis([*table.index.names[:-1], table.index.names[-1] or "term"])


def run_predict(args: Namespace) -> CommandOutput:
    """Predict each row of the data file, once per horizon."""
    if args.data.lower().endswith(".json"):
        raise UsageError(f"The model comes first: clinpred predict {args.data} {args.model}")
    model, keep = load_model(args), list(dict.fromkeys(args.keep or []))
    data, notes = select_rows(args, read_data(args, select_model_columns(model, False), keep))
    data, has_horizons = data.rename_axis("row"), isinstance(args.horizon, list)
    quantity = model.equation.outcome.describe_prediction(None if has_horizons else args.horizon)
    options = get_options(args, "horizon level allow_extrapolation")
    title = f"Predicted {quantity}"
    if model.equation.has_intervals:
        table = model.predict_ci(data, **options)
        title += f", with {format_percent(args.level or 0.95)} intervals"
    else:
        reject_options("to a model whose uncertainty is unknown", level=args.level)
        warn("The model does not state its uncertainty, so there are no intervals.")
        predictions = model.predict(data, **options)
        table = (predictions.unstack() if has_horizons else predictions).to_frame("estimate")
    if duplicates := set(keep) & {*table.index.names, *table.columns}:
        raise ClinpredError(
            t"{Option('keep', min(duplicates))} is also a column of the result. Rename it."
        )
    table = table.join(data[keep], on="row")[[*keep, *table.columns]]
    return "\n".join([format_head(title, table, 20), *notes]), {"csv": partial(write_csv, table)}


def run_validate(args: Namespace) -> CommandOutput:
    """Validate a model or a column of risks."""
    require_option_set(args, "model", "outcome risk")
    require_any(args, "report", required_by="title")
    require_any(args, "n_boot impute", required_by="seed")
    require_any(args, "model", required_by="impute allow_extrapolation")
    require_any(args, "impute", required_by="auxiliary imputation_method")
    options = get_options(
        args,
        f"by horizon {DESIGN_OPTIONS} level smoother knots censoring_model n_boot impute auxiliary "
        "imputation_method seed suppress allow_extrapolation",
    )
    validate: Callable[..., Any]
    if args.model is not None:
        model = load_model(args)
        validate, columns = model.validate, select_model_columns(model)
    else:
        risks = args.risk if isinstance(args.risk, list) else [args.risk]
        if len(risks) > 1 and not isinstance(args.horizon, list):
            raise UsageError("--risk is repeated, which requires one --horizon for each.")
        validate, columns = validation.validate, Columns([args.outcome, *risks])
        options |= get_options(args, OUTCOME_OPTIONS)
    groups = [] if args.by is None else [args.by]
    data, notes = select_rows(args, read_grouped_data(args, columns, groups))
    result = validate(data, **options)
    return format_result(result, args, () if args.suppress else notes), {
        "csv": lambda path: write_csv(result.to_frame(), path),
        "report": lambda path: result.report(path, title=args.title),
    }


def run_drift(args: Namespace) -> CommandOutput:
    """Validate a model in each period, and test for a trend."""
    require_option_set(args, "model date")
    model = load_model(args)
    data, notes = select_rows(args, read_data(args, select_model_columns(model)))
    names = (
        f"date period year_start tolerance horizon censoring_model {DESIGN_OPTIONS} level "
        "allow_extrapolation"
    )
    result = model.monitor_drift(data, **get_options(args, names))
    return format_result(result, args, notes), {"csv": partial(write_csv, result.to_frame())}


COMMANDS = {
    "fit": run_fit,
    "predict": run_predict,
    "validate": run_validate,
    "oe": run_oe,
    "cusum": run_cusum,
    "drift": run_drift,
}
