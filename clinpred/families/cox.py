"""Cox's proportional hazards model, with Efron's correction for ties."""

from dataclasses import dataclass, field

from clinpred.families.base import BaselineEstimate, Family, Response
from clinpred.families.links import UNIT_INTERVAL
from clinpred.families.target import Target
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.likelihoods.cox import CoxLikelihood, RiskSets, TimeTrend
from clinpred.numerics.links import CLOGLOG
from clinpred.numerics.matrices import ColumnProducts, Matrix, to_dense


@dataclass(frozen=True, eq=False)
class SurvivalResponse(Response):
    """A status, with the patients at risk at each event time."""

    risk_sets: RiskSets = field(kw_only=True)


class Cox(Family):
    """The risk by a horizon is the inverse link of ``lp`` plus the log baseline hazard."""

    name, title, target = "cox", "Cox", Target.CENSORED
    link_names, standard_link, mean_range = ("cloglog",), CLOGLOG, UNIT_INTERVAL
    has_intercept = False

    @property
    def effect_name(self) -> str:
        return "hazard ratio"

    def encode_response(
        self, y: FloatArray, time: FloatArray | None, unit_weights: FloatArray | None
    ) -> Response:
        assert time is not None
        risk_sets = RiskSets(time, y == 1, unit_weights)
        return SurvivalResponse(y, risk_sets.order, risk_sets=risk_sets)

    def build_likelihood(
        self,
        design_matrix: Matrix,
        response: Response,
        weights: FloatArray,
        offset: FloatArray | None = None,
        products: ColumnProducts | None = None,
    ) -> CoxLikelihood:
        assert isinstance(response, SurvivalResponse)
        return CoxLikelihood(response.risk_sets, to_dense(design_matrix), weights, offset, products)

    def estimate_baseline(self, likelihood: CoxLikelihood, coef: FloatArray) -> BaselineEstimate:
        times = likelihood.risk_sets.times[::-1].copy()
        return BaselineEstimate(times, *likelihood.estimate_baseline(coef))

    def sum_baseline_influence(
        self,
        likelihood: CoxLikelihood,
        coef: FloatArray,
        groups: IntArray,
        group_count: int,
        steps: IntArray,
    ) -> FloatArray:
        return likelihood.sum_baseline_influence(coef, groups, group_count, steps)

    def compute_log_baseline(
        self, likelihood: CoxLikelihood, coef: FloatArray, horizon: float
    ) -> FloatArray:
        return likelihood.compute_log_hazard(coef, horizon)

    def compute_time_trend(self, likelihood: CoxLikelihood, coef: FloatArray) -> TimeTrend:
        return likelihood.compute_time_trend(coef)

    def format_prediction(self) -> str:
        return "risk by time t = 1 - S0(t) ^ exp(lp)"
