"""A formula that patsy, and so statsmodels, evaluates with clinpred's design and not ``eval``.

This uses patsy's documented factor protocol and its ``__patsy_get_model_desc__`` hook.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import patsy

from clinpred.formula.design import Design, Inputs
from clinpred.formula.factor import Factor
from clinpred.frames.columns import Data, as_frame
from clinpred.numerics.arrays import FloatArray


class PatsyFormula(str):
    """The text of a formula, with its learned ``design`` and its encoded ``response``.

    statsmodels evaluates the formula again when it unpickles results, so both stay with the text.
    ``response`` is (row,), or (row, 2) for counts of events and non-events.
    """

    design: Design
    response: FloatArray

    def __patsy_get_model_desc__(self, environment: object) -> patsy.ModelDesc:
        factors = {
            factor: _PatsyFactor(factor.label, partial(_evaluate_factor, self.design, factor))
            for factor in self.design.parsed.factors
        }
        response = _PatsyFactor(self.design.parsed.outcome_text, lambda _: self.response)
        terms = [patsy.Term([factors[f] for f in term.factors]) for term in self.design.terms]
        return patsy.ModelDesc([patsy.Term([response])], terms)


@dataclass(frozen=True, eq=False)
class _PatsyFactor:
    """A factor with nothing to memorise. patsy fixes the names of the methods."""

    label: str
    evaluate: Callable[[Data], object]
    origin = None

    def name(self) -> str:
        return self.label

    def memorize_passes_needed(self, state: object, environment: object) -> int:
        return 0

    def eval(self, state: object, data: Data) -> object:
        return self.evaluate(data)


def _evaluate_factor(design: Design, factor: Factor, data: Data) -> object:
    """Return a (row, column) array or a ``Categorical``, missing where an input is missing."""
    frame = as_frame(data)
    variables = (v for v in design.variables if v.name in factor.node.columns)
    inputs = Inputs({v.name: v.read_values(frame) for v in variables}, frame.index)
    is_complete = ~np.any([np.zeros(len(frame), bool), *inputs.missing.values()], axis=0)
    values = design.evaluate_factor(factor, inputs[is_complete]).T
    levels = design.levels.get(factor.label)
    padded = np.full((len(frame), *values.shape[1:]), -1 if levels else np.nan)
    padded[is_complete] = values
    if not levels:
        return padded
    category = pd.Categorical.from_codes(padded, pd.Index(map(str, levels), dtype=object))
    # patsy reads this attribute. Its C() would look up the level of each row in Python.
    contrast = factor.options.get("contrast", "Treatment")
    reference = [str(factor.get_reference_level(levels))] if contrast == "Treatment" else []
    category.contrast = getattr(patsy, contrast)(*reference)
    return category
