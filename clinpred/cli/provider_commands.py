"""The commands that compare and monitor providers."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from clinpred.cli.checks import get_options, reject_flags, require_any, require_option_set
from clinpred.cli.inputs import (
    OUTCOME_OPTIONS,
    Columns,
    check_fit_options,
    fit_model,
    get_labels,
    load_model,
    read_grouped_data,
    select_formula_columns,
    select_model_columns,
    select_rows,
)
from clinpred.cli.options import (
    COUNT_OPTIONS,
    CUSUM_OPTIONS,
    DESIGN_OPTIONS,
    DISPLAY_OPTIONS,
    FIT_OPTIONS,
    PERIOD_OPTIONS,
    REVIEW_OPTIONS,
    UsageError,
)
from clinpred.cli.outputs import CommandOutput, Writers
from clinpred.cli.results import format_result
from clinpred.result import format_table
from clinpred.tables import write_csv
lazy from clinpred.api import providers
lazy from clinpred.providers.cusum.computation import check_cusum_outcome
lazy from clinpred.providers.review.result import OEReview

MAX_DRILL_DOWNS, MAX_PARTS = 10, 10
_PATIENT_OPTIONS = f"horizon censoring_model {DESIGN_OPTIONS}"
_RISK_COLUMN = "the model's prediction"


def run_oe(args: Namespace) -> CommandOutput:
    """Review providers, from a formula, a model, a column of risks or a table of counts."""
    _check_review_options(args)
    options = get_options(args, f"where id {PERIOD_OPTIONS} {REVIEW_OPTIONS}")
    options |= _get_provider_options(args)
    # Case notes are private, so come from the review before it is suppressed.
    rule = options.pop("suppress", None) if args.case_notes else None
    private_review, writers = _compute_review(args, options)
    review = private_review if rule is None else private_review.suppressed(rule)
    write_report = partial(
        review.report, title=args.title, labels=get_labels(args), drill_down=args.drill_down
    )
    return "\n\n".join([format_result(review, args), *_format_drill_downs(review, args)]), {
        **writers,
        "csv": lambda path: write_csv(review.to_frame(), path),
        "report": write_report,
        "workbook": write_report,
        "case_notes": partial(_write_case_notes, private_review, args),
    }


def _check_review_options(args: Namespace) -> None:
    require_option_set(
        args, "formula", "model", "observed expected", "observed expected_rate", "outcome risk"
    )
    require_any(args, "report workbook", required_by="title labels")
    require_any(args, "formula", required_by=f"fit_by link {FIT_OPTIONS} leave_out save")
    require_any(args, "save", required_by="allow_disclosure")
    require_any(args, "model", required_by="allow_extrapolation")
    require_any(args, "case_notes", required_by="max_risk keep")
    require_any(args, "case_notes drill_down", required_by="provider")
    require_any(args, "by", required_by="drill_down provider")
    if args.formula is not None:
        reject_flags(
            args, f"model outcome risk censored {COUNT_OPTIONS}", "together with --formula"
        )
        check_fit_options(args)
    elif args.model is not None:
        reject_flags(args, COUNT_OPTIONS, "together with --model")
    elif args.observed is not None:
        names = f"{OUTCOME_OPTIONS} {_PATIENT_OPTIONS} id case_notes"
        reject_flags(args, names, "to a table of counts")
    else:
        reject_flags(args, COUNT_OPTIONS, "to a table of patients")


def _compute_review(args: Namespace, options: dict[str, Any]) -> tuple[OEReview, Writers]:
    """Return the review, and the writer of a model that was fitted for it."""
    options |= get_options(args, f"{_PATIENT_OPTIONS} leave_out allow_extrapolation")
    if args.formula is not None:
        data = _read_provider_data(args, select_formula_columns(args.formula))
        model = fit_model(args, select_rows(args, data)[0])
        save = partial(model.save, **get_options(args, "allow_disclosure"))
        return model.oe_ratio(data, **options), {"save": save}
    if args.model is not None:
        model = load_model(args)
        return model.oe_ratio(_read_provider_data(args, select_model_columns(model)), **options), {}
    if args.observed is not None:
        columns = Columns([*get_options(args, "observed expected expected_rate n").values()])
        options |= get_options(args, COUNT_OPTIONS)
        return providers.oe_from_counts(_read_provider_data(args, columns), **options), {}
    data = _read_provider_data(args, Columns([args.outcome, args.risk]))
    return providers.oe_ratio(data, **get_options(args, OUTCOME_OPTIONS), **options), {}


def _get_provider_options(args: Namespace) -> dict[str, Any]:
    """Return ``by`` and the options that name providers and events."""
    options = get_options(args, f"by {DISPLAY_OPTIONS}")
    if args.names:
        require_any(args, "by", required_by="names")
        options["names"] = _get_name_columns(args)
    return options


def _get_name_columns(args: Namespace) -> dict[str, str]:
    """Return the column of display names for each ``--by`` column that has one."""
    columns = dict[str, str]()
    for text in args.names or []:
        by, _, name = text.partition("=")
        by, name = (by, name) if name and by in args.by else (args.by[0], text)
        if columns.setdefault(by, name) != name:
            raise UsageError(f"--names is given twice for {by}. Write --names BY_COLUMN=COLUMN.")
    return columns


def _read_provider_data(args: Namespace, columns: Columns) -> pd.DataFrame:
    labels = [*_get_name_columns(args).values(), *get_options(args, "drill_down").values()]
    return read_grouped_data(args, columns, args.by or [], labels)


def _format_drill_downs(review: OEReview, args: Namespace) -> Iterator[str]:
    """Yield the parts of ``--provider``, or else of those that are high in the latest period."""
    if args.drill_down is None:
        return
    top, period = review.aggregate(args.by[0]), None
    if len(review.periods):
        period = review.periods[-1]
        top = review.aggregate([args.by[0], review.periods.name]).select_period()
    table, prefix = top.to_frame(), "peer_" * top.has_peers
    high = table[table[f"{prefix}flag"] == "high"].nsmallest(MAX_DRILL_DOWNS, f"{prefix}p_value")
    for provider in high.index if args.provider is None else [args.provider]:
        parts = review.drill_down(
            provider, by=args.drill_down, period=period, peers=False
        ).to_frame()
        heading = f"Largest excesses of {provider}{f' in {period}' if period else ''}"
        columns = ["observed", "expected", "excess", "estimate", "lower", "upper", "flag"]
        yield format_table(heading, parts[columns].head(MAX_PARTS))


def _write_case_notes(review: OEReview, args: Namespace, path: Path) -> None:
    rows = review.list_low_risk_events(args.provider, **get_options(args, "max_risk"))
    write_csv(rows.rename_axis("row"), path)


def _copy_risks_to_duplicates(data: pd.DataFrame, id_column: str) -> None:
    """Give each excluded copy of a row that row's risk, so that it remains an exact copy."""
    repeated = data[data[id_column].duplicated(keep=False)]
    row_hashes = pd.util.hash_pandas_object(repeated.drop(columns=_RISK_COLUMN), index=False)
    risks = repeated[_RISK_COLUMN].groupby(row_hashes).transform("first")
    data.loc[repeated.index, _RISK_COLUMN] = risks


def run_cusum(args: Namespace) -> CommandOutput:
    """Monitor providers, with the risks of a model or a column."""
    require_option_set(args, "model order", "outcome risk order")
    require_any(args, "report", required_by="title labels")
    require_any(args, "model", required_by="allow_extrapolation")
    if args.suppress is not None:
        reject_flags(args, "cases", "with --suppress, since it lists every patient")
    options = get_options(args, f"order where id {CUSUM_OPTIONS}") | _get_provider_options(args)
    if args.model is None:
        data = _read_provider_data(args, Columns([args.outcome, args.risk]))
        chart = providers.cusum(data, **get_options(args, OUTCOME_OPTIONS), **options)
    else:
        model = load_model(args)
        data = _read_provider_data(args, select_model_columns(model))
        outcome = check_cusum_outcome(model.equation.outcome)
        selection = select_rows(args, data)[0]
        data[_RISK_COLUMN] = model.predict(selection, **get_options(args, "allow_extrapolation"))
        if args.id is not None:
            _copy_risks_to_duplicates(data, args.id)
        options |= {"event": outcome.event} if outcome.is_risk else {"family": "poisson"}
        chart = providers.cusum(data, outcome=outcome.text, risk=_RISK_COLUMN, **options)
    return format_result(chart, args), {
        "report": partial(chart.report, title=args.title, labels=get_labels(args)),
        "csv": lambda path: write_csv(chart.summary(), path),
        "cases": lambda path: write_csv(chart.to_frame(), path),
    }
