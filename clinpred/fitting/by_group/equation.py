"""An equation that predicts each row with the coefficients of the row's group."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, format_values
from clinpred.fitting.equation import Equation, HistoryStep
from clinpred.formula.design import Design, Inputs
from clinpred.formula.variable import Variable
from clinpred.frames.columns import CategoricalArray, Level, find_level
from clinpred.messages import Option
from clinpred.numerics.arrays import FloatArray, IntArray, split_by_group
from clinpred.numerics.resampling import run_parallel

type GroupMethod = Literal["separate", "shrunk", "intercept", "average"]
GROUP_METHODS: dict[GroupMethod, str] = {
    "separate": "fitted by maximum likelihood",
    "shrunk": "shrunk towards the average group",
    "intercept": "given the average group's slopes and a shrunk intercept",
    "average": "given the average group's coefficients",
}


@dataclass(frozen=True, eq=False)
class GroupFit:
    """A group's coefficients, the root of their covariance, and how they were estimated."""

    method: GroupMethod
    coef: FloatArray
    covariance_root: FloatArray


class _GroupedDesign(Design):
    """A design whose last variable, which is in no term, selects the coefficients."""

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return (*Design(**_get_fields(self)).variables, self.candidate_variables[-1])


class GroupedEquation(Equation):
    """The equations of a model with ``fit_by``, which share the design of ``average``.

    It has no single ``coef``, so any computation that needs one raises ``ClinpredError``.
    """

    average: Equation
    column: str
    fits: dict[Level, GroupFit]

    def __init__(self, average: Equation, column: str, fits: dict[Level, GroupFit]) -> None:
        variables = (*average.design.candidate_variables, Variable(column, "category", (*fits,)))
        design = replace(
            _GroupedDesign(**_get_fields(average.design)), candidate_variables=variables
        )
        vars(self).update(average=average, column=column, fits=fits, design=design)
        vars(self).update(
            outcome=average.outcome, population=average.population, history=average.history
        )

    def reject_single_equation(self) -> NoReturn:
        """Raise the error for a feature that needs one set of coefficients."""
        raise ClinpredError(
            t"This needs one set of coefficients, but {Option('fit_by', self.column)} gives one "
            t"for each of {len(self.fits):,} groups. Use get_group({next(iter(self.fits))!r}) for "
            t"the model of one group, or fit the model again without {Option('fit_by')}."
        )

    coef = covariance_root = property(reject_single_equation)

    @cached_property
    def groups(self) -> dict[Level, Equation]:
        """The equation of each group."""
        return {
            level: Equation(
                self.average.design,
                self.outcome,
                fit.coef,
                fit.covariance_root,
                history=(self._describe_group(level),),
            )
            for level, fit in self.fits.items()
        }

    def _describe_group(self, level: Level) -> HistoryStep:
        method = GROUP_METHODS[self.fits[level].method]
        description = f"The model for {self.column} = {level!r}, {method}."
        return HistoryStep("fit", description, self.history[0].details)

    def get_group(self, group: object) -> Equation:
        """Return the equation of ``group``, or raise ClinpredError if there is none."""
        if (level := find_level(self.fits, group)) is None:
            raise ClinpredError(
                f"Column {self.column!r} had no group {group!r} when the model was fitted. Use one "
                f"of {format_values(self.fits)}."
            )
        return self.groups[level]

    def text(self, horizon: float | Sequence[float] | None = None) -> str:
        """Return the equation of each group, under its name."""
        return "\n\n".join(
            f"{equation.history[0].description}\n{equation.text(horizon)}"
            for equation in self.groups.values()
        )

    @property
    def params(self) -> Any:
        """The coefficients, with a row for each group."""
        index = pd.Index([*self.fits], name=self.column)
        return pd.DataFrame([fit.coef for fit in self.fits.values()], index, [*self.design.names])

    @property
    def has_intervals(self) -> bool:
        """True, since every group has a covariance."""
        return True

    def predict_outputs(
        self, inputs: Inputs, horizons: Sequence[float | None] | None
    ) -> FloatArray:
        """Return predictions of shape (rows, outputs)."""
        return self._map_groups(lambda group, rows: group.predict_outputs(rows, horizons), inputs)

    def compute_linear_predictor(self, inputs: Inputs) -> FloatArray:
        """Return the linear predictor of each row."""
        return self._map_groups(Equation.compute_linear_predictor, inputs)

    def predict_ci(self, inputs: Inputs, horizon: float | None, level: float) -> pd.DataFrame:
        """Return predictions with the intervals of each row's group."""
        groups = self._split_inputs(inputs)
        table = pd.concat(
            [group.predict_ci(inputs[rows], horizon, level) for group, rows in groups]
        )
        order = np.argsort(np.concatenate([rows for _, rows in groups]))
        return table.iloc[order]

    def _split_inputs(self, inputs: Inputs) -> list[tuple[Equation, IntArray]]:
        """Return each group's equation and rows. Rows with no group join the first, to give NaN."""
        labels = inputs.values[self.column]
        assert isinstance(labels, CategoricalArray)
        indices = split_by_group(np.maximum(labels.codes, 0), len(self.fits))
        pairs = list(zip(self.groups.values(), indices, strict=True))
        return [pair for pair in pairs if len(pair[1])] or pairs[:1]

    def _map_groups(
        self, function: Callable[[Equation, Inputs], FloatArray], inputs: Inputs
    ) -> FloatArray:
        groups = self._split_inputs(inputs)

        def map_block(block: range) -> list[FloatArray]:
            return [function(groups[k][0], inputs[groups[k][1]]) for k in block]

        blocks = split_groups(len(groups), len(inputs))
        results = [*chain.from_iterable(run_parallel(map_block, blocks, -1, "Groups"))]
        combined = np.empty((len(inputs), *results[0].shape[1:]))
        for (_, rows), values in zip(groups, results, strict=True):
            combined[rows] = values
        return combined


def split_groups(group_count: int, row_count: int) -> list[range]:
    """Return blocks of groups with about 200,000 rows each, for threads."""
    size = max(group_count * 200_000 // max(row_count, 1), 1)
    return [range(group_count)[start : start + size] for start in range(0, group_count, size)]


def _get_fields(design: Design) -> dict[str, Any]:
    return {name: getattr(design, name) for name in design.__dataclass_fields__}
