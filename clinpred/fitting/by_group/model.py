"""The fitted model of ``fit_by``."""

from typing import NoReturn

import pandas as pd

from clinpred.errors import ClinpredError
from clinpred.fitting.by_group.equation import GroupedEquation
from clinpred.fitting.by_group.training import check_fit_by, fit_groups
from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.imputation.options import ImputationOptions
from clinpred.fitting.model_frame import ModelSpec
from clinpred.fitting.options import FitOptions
from clinpred.frames.rows import Weighting
from clinpred.messages import Option
from clinpred.options import reject_options


class GroupedModel(FittedModel):
    """A ``GroupedEquation``, with the data on which it was fitted unless it was loaded."""

    equation: GroupedEquation

    @classmethod
    def from_spec(cls, spec: ModelSpec, options: FitOptions, column: str) -> GroupedModel:
        """Fit ``spec`` within each level of ``column``."""
        reject_options(
            t"with {Option('fit_by', column)}, which has its own rule for sparse groups",
            method=options.method != "ml", select=options.select, shrink=options.shrink,
            impute=bool(options.impute),
        )  # fmt: skip
        return cls(fit_groups(spec, column), spec.frame, spec.weighting)

    def require_development(self, feature: str) -> NoReturn:
        """Raise ClinpredError, since ``feature`` needs the fit of a single model."""
        raise ClinpredError(
            t"{feature} does not apply to a model with {Option('fit_by')}. Validate it on a later "
            t"period, or fit one group's rows as an ordinary model."
        )

    @property
    def resampling_model(self) -> NoReturn:
        """Raise ClinpredError, since resampling repeats the fit of a single model."""
        self.require_development("Resampling")

    def recalibrate(
        self,
        frame: pd.DataFrame | None,
        method: str,
        prevalence: float | None,
        weighting: Weighting,
        impute: ImputationOptions,
        horizon: float | None,
    ) -> GroupedModel:
        """Return the model refitted to ``frame``, which is the only update that applies."""
        equation = self.equation
        if frame is None or method != "refit":
            raise ClinpredError(
                t"The groups of {Option('fit_by', equation.column)} drift separately, so one "
                t"correction does not apply. Pass data and {Option('method', 'refit')}."
            )
        reject_options("to a refit", prevalence=prevalence, horizon=horizon)
        spec = ModelSpec(equation.design.parsed, frame, equation.outcome, weighting)
        check_fit_by(spec, equation.column)
        return self.from_spec(spec, FitOptions(impute=impute), equation.column)


def wrap_equation(equation: Equation) -> FittedModel:
    """Return the model, without data, of a loaded ``equation``."""
    return (GroupedModel if isinstance(equation, GroupedEquation) else FittedModel)(equation)
