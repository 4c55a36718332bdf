"""Conversion of the groups of a model with ``fit_by`` to and from the schema."""

import numpy as np

from clinpred.export.model_file import schema
from clinpred.export.model_file.schema_validation import check_equation, require_condition
from clinpred.fitting.by_group.equation import GroupedEquation, GroupFit
from clinpred.fitting.equation import Equation


def serialize_groups(equation: GroupedEquation) -> schema.FitBy:
    """Return the record of each group's coefficients."""
    groups = [
        schema.Group(level, fit.method, fit.coef.tolist(), fit.covariance_root.tolist())
        for level, fit in equation.fits.items()
    ]
    return schema.FitBy(equation.column, groups)


def deserialize_groups(average: Equation, record: schema.FitBy) -> GroupedEquation:
    """Return the equation of these groups, or raise ``ModelFileError`` if it is inconsistent."""
    size, design = len(average.coef), average.design
    require_condition(
        record.column not in design.parsed.columns and average.baseline is None,
        "fit_by does not apply to this formula",
    )
    fits = {}
    for group in record.groups:
        rows = [group.coefficients, *group.covariance_factor]
        require_condition(
            len(rows) == size + 1 and all(len(row) == size for row in rows),
            f"the group {group.level!r} does not match the formula",
        )
        fits[group.level] = GroupFit(group.method, np.array(rows[0]), np.array(rows[1:]))
    require_condition(0 < len(fits) == len(record.groups), "the groups are absent or repeated")
    equation = GroupedEquation(average, record.column, fits)
    for group_equation in equation.groups.values():
        check_equation(group_equation)
    return equation
