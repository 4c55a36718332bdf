"""The summary of a model with ``fit_by``."""

import pandas as pd

from clinpred.fitting.by_group.equation import GroupedEquation
from clinpred.fitting.inspection.coefficients import estimate_coefficients
from clinpred.options import check_proportion
from clinpred.result import INTERVAL_COLUMNS, Measures


def summarise_groups(equation: GroupedEquation, level: float) -> Measures:
    """Return each group's coefficients with their intervals and the method that gave them."""
    alpha = 1 - check_proportion("level", level)
    tables = {
        name: estimate_coefficients(group, alpha)[[*INTERVAL_COLUMNS, "se"]].assign(
            method=equation.fits[name].method
        )
        for name, group in equation.groups.items()
    }
    return Measures(
        pd.concat(tables, names=[equation.column, "coefficient"]),
        f"Coefficients of {equation.design.formula}, by {equation.column}",
        tuple(step.description for step in equation.history),
    )
