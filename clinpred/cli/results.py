"""A result as the text that a command prints."""

from argparse import Namespace
from textwrap import fill

import pandas as pd

from clinpred.cli.formatting import format_message
from clinpred.result import Result, build_display_tables, format_table

MAX_PRINTED_ROWS = 1000


def format_result(result: Result, args: Namespace, row_notes: tuple[str, ...] = ()) -> str:
    """Return ``result`` as it prints in Python, but with longer tables and flags in its notes."""
    tables = build_display_tables(result)
    notes = (format_message(note, vars(args)) for note in (*result.notes, *row_notes))
    return "\n\n".join(
        [
            *(format_head(heading, table, MAX_PRINTED_ROWS) for heading, table in tables.items()),
            "\n".join(fill(note, 100, break_on_hyphens=False) for note in notes),
        ]
    ).rstrip()


def format_head(heading: str, table: pd.DataFrame, max_rows: int) -> str:
    text = format_table(heading, table.iloc[:max_rows])
    if len(table) > max_rows:
        text += f"\nThese are the first {max_rows:,} of {len(table):,} rows. --csv writes them all."
    return text
