"""Reading of CSV, workbook and typed data files, and writing of CSV."""

from clinpred.tables.reading import read_table
from clinpred.tables.writing import write_csv

__all__ = ["read_table", "write_csv"]
