"""The interface that every model family implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from clinpred.errors import ClinpredError, format_values
from clinpred.families.baseline import Baseline
from clinpred.families.links import REALS, Interval, build_link, parse_expression
from clinpred.families.target import Target
from clinpred.formula.expression import Node
from clinpred.messages import Option
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.likelihoods.glm import Likelihood
from clinpred.numerics.links import Link
from clinpred.numerics.matrices import ColumnProducts, Matrix
lazy from clinpred.families.outcome import Outcome


@dataclass(frozen=True, eq=False)
class Response:
    """The outcome as a likelihood takes it. ``row_order`` is set if that needs sorted rows."""

    y: FloatArray
    row_order: IntArray | None = None


class BaselineEstimate(NamedTuple):
    """At each event time: the log cumulative hazard, its variance, and the column means."""

    times: FloatArray
    log_hazard: FloatArray
    variance: FloatArray
    means: FloatArray

    def to_baseline(self, followup: FloatArray | None) -> Baseline:
        """Return the form that an equation stores, from each patient's ``followup`` time."""
        assert followup is not None
        return Baseline.from_estimates(*self, followup)


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the outcome, with the link from its mean to the linear predictor.

    A subclass with a ``name``, in any module of ``clinpred.families``, is registered automatically.
    Its dataclass fields, which must be numbers, are stored in model files. Most families derive
    from ``GlmFamily``. In array shapes, ``batch`` counts resamples.

    Attributes
    ----------
    name : str
        The value of ``family=``.
    title : str
        The name in printed text.
    link_names : tuple of str
        The valid links. The first is the default.
    mean_range : tuple of float
        The limits of a prediction.
    has_scale : bool
        Whether a dispersion is estimated, which multiplies the covariance.
    has_intercept : bool
        False if a baseline replaces the intercept.
    has_competing_events : bool
        Whether a status has several causes, which ``encode_response`` receives as 1, 2, and so on.
    is_stacked : bool
        Whether there are several linear predictors. See ``StackedFamily``.
    needs_sandwich : bool
        Whether the likelihood is a weighted one, whose information is not the inverse covariance.
    standard_link : Link or None
        The link of the logistic, Poisson, linear or Cox model.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    target: ClassVar[Target]
    link_names: ClassVar[tuple[str, ...]]
    mean_range: ClassVar[Interval] = REALS
    has_scale: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    has_competing_events: ClassVar[bool] = False
    is_stacked: ClassVar[bool] = False
    needs_sandwich: ClassVar[bool] = False
    standard_link: ClassVar[Link | None] = None

    link: Link

    @classmethod
    def from_link(cls, link_name: str | None = None, /, **parameters: Any) -> Self:
        """Return the family with a link, by default its first."""
        link_name = cls.link_names[0] if link_name is None else link_name
        if link_name.partition("(")[0] not in cls.link_names:
            raise ClinpredError(
                t"{Option('link', link_name)} does not apply to the {cls.name} family. Use one of "
                t"{format_values(cls.link_names, 20)}."
            )
        return cls(build_link(link_name, cls.mean_range), **parameters)

    @property
    def parameters(self) -> Mapping[str, float]:
        """The numbers, beside the name and the link, that a model file needs to restore it."""
        return {field.name: float(getattr(self, field.name)) for field in fields(self)[1:]}

    @property
    def is_standard(self) -> bool:
        """Whether this is the logistic, log-linear Poisson, linear or Cox model."""
        return self.link is self.standard_link

    @property
    def is_least_squares(self) -> bool:
        """Whether the log-likelihood is quadratic in the coefficients."""
        return self.is_standard and self.has_scale

    @property
    def is_additive(self) -> bool:
        """Whether a coefficient is a difference between predictions."""
        return self.link.name == "identity"

    @property
    def is_multiplicative(self) -> bool:
        """Whether the exponential of a coefficient is a ratio."""
        return self.effect_name.endswith("ratio") or self.link.name == "log"

    @property
    def extra_parameter_count(self) -> int:
        """The number of estimated parameters besides the coefficients."""
        return int(self.has_scale)

    @property
    def has_dispersion(self) -> bool:
        """Whether the variance has a parameter besides the mean."""
        return self.has_scale

    @property
    def model_name(self) -> str:
        """The word before "model" or "regression" in printed text."""
        is_default = self.link.name == self.link_names[0]
        return self.title if is_default else f"{self.title} ({self.link.name} link)"

    @property
    @abstractmethod
    def effect_name(self) -> str:
        """What a coefficient, or its exponential if ``is_multiplicative``, estimates."""

    def describe_dispersion(self, scale: float | None) -> str:
        """Return a summary's note on the estimated ``scale``, or an empty string for no note."""
        if scale is None or self.is_standard or not self.has_scale:
            return ""
        return f"The dispersion (scale) is {scale:.4g}, estimated from the Pearson residuals."

    def has_same_likelihood(self, other: Family) -> bool:
        """Return whether models of the two families can be nested."""
        return self == other

    def find_invalid_values(self, y: FloatArray) -> tuple[BoolArray, str]:
        """Return the mask of outcomes that the family rules out, and the requirement in words."""
        return np.zeros(y.shape, bool), ""

    def check_development_outcome(self, y: FloatArray) -> None:
        """Raise ``DataError`` if ``y`` needs another family. New data and resamples are exempt."""
        return

    def encode_response(
        self, y: FloatArray, time: FloatArray | None, unit_weights: FloatArray | None
    ) -> Response:
        """Return the response of all resamples. ``unit_weights`` weighs one copy of each row."""
        return Response(y)

    @abstractmethod
    def build_likelihood(
        self,
        design_matrix: Matrix,
        response: Response,
        weights: FloatArray,
        offset: FloatArray | None = None,
        products: ColumnProducts | None = None,
    ) -> Likelihood:
        """Return the likelihood under each row of ``weights``, of shape (batch, rows).

        ``design_matrix`` is (coefficients, rows). All rows are in ``response.row_order``.
        """

    def solve_intercept(
        self, linear_predictor: FloatArray, y: FloatArray, weights: FloatArray
    ) -> FloatArray:
        """Return the maximum-likelihood constant to add to each row of a (batch, rows) array."""
        raise NotImplementedError

    def split_outcome(self, outcome: Outcome, y: FloatArray) -> list[tuple[Outcome, FloatArray]]:
        """Return each block's outcome and values if the likelihood is their product, else none."""
        return []

    def estimate_parameters(self, y: FloatArray, mean: FloatArray, weights: FloatArray) -> Self:
        """Return the family with its free parameters estimated at the fitted ``mean``."""
        return self

    def estimate_baseline(self, likelihood: Any, coef: FloatArray) -> BaselineEstimate | None:
        """Return the baseline of a batch of one, if the family has one."""
        return None

    def sum_baseline_influence(
        self, likelihood: Any, coef: FloatArray, groups: IntArray, group_count: int, steps: IntArray
    ) -> FloatArray:
        """Return each group's influence on the log baseline, at the event times ``steps``."""
        raise NotImplementedError

    def compute_log_baseline(self, likelihood: Any, coef: FloatArray, horizon: float) -> FloatArray:
        """Return, for each of a batch, the constant of the linear predictor at ``horizon``."""
        raise NotImplementedError

    def compute_time_trend(self, likelihood: Any, coef: FloatArray) -> Any:
        """Return the ``TimeTrend`` on which a test of proportional hazards is based."""
        raise ClinpredError(f"The {self.name} family does not assume proportional hazards.")

    def compute_variance(self, mean: FloatArray) -> FloatArray:
        """Return the variance of one outcome, apart from any scale."""
        return mean * (1 - mean)

    def compute_unit_deviance(self, y: FloatArray, mean: FloatArray) -> FloatArray:
        """Return each row's deviance. A family with ``has_scale`` must define it."""
        raise NotImplementedError

    def compute_working_terms(
        self, y: FloatArray, mean: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each row's score and expected information for its linear predictor."""
        derivative = self.link.mean_derivative(mean)
        if self.is_standard:
            return y - mean, derivative
        ratio = derivative / np.maximum(self.compute_variance(mean), 1e-300)
        return (y - mean) * ratio, derivative * ratio

    def is_risk_ratio(self, y: FloatArray, offset: FloatArray | None) -> bool:
        """Return whether the likelihood is only a device to estimate risk ratios from 0/1 ``y``."""
        return False

    def detect_overdispersion(
        self, y: FloatArray, mean: FloatArray, weights: FloatArray, parameter_count: int
    ) -> BoolArray:
        """Return, for each of a batch, whether ``y`` varies more than the family allows."""
        return np.zeros(weights.shape[:-1], bool)

    def predict_outputs(self, linear_predictor: FloatArray) -> FloatArray:
        """Return predictions of shape (rows, outputs), from linear predictors of that shape."""
        return self.link.inverse(linear_predictor)

    def select_target(self, output: int = 0) -> Target:
        """Return the target with which one column of ``predict_outputs`` is compared."""
        return self.target

    def to_statsmodels(self) -> Any:
        """Return a new statsmodels family object with the same link and parameters."""
        raise ClinpredError(f"The {self.name} family is not a GLM of statsmodels.")

    def format_prediction(self) -> str:
        """Return the line of a printed equation that turns ``lp`` into the prediction."""
        name = "expected count" if self.target is Target.COUNT else self.target.prediction_name
        return f"{name} = {self.link.inverse_formula}"

    def build_prediction_graph(self) -> Node:
        """Return the expression from the column ``lp`` to the prediction."""
        return parse_expression(self.link.inverse_formula)

    def build_link_graph(self) -> Node:
        """Return the expression from the column ``prediction`` to the linear predictor."""
        return parse_expression(self.link.forward_formula)
