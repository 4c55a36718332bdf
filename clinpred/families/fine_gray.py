"""Competing risks, by Fine and Gray's (1999) model of the subdistribution hazard."""

from clinpred.families.base import Response
from clinpred.families.cox import Cox, SurvivalResponse
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.likelihoods.fine_gray import FineGrayLikelihood, SubdistributionSets
from clinpred.numerics.matrices import ColumnProducts, Matrix, to_dense


class FineGray(Cox):
    """The absolute risk of one cause has the form of a Cox model's risk."""

    name, title = "fine_gray", "Fine-Gray"
    has_competing_events = needs_sandwich = True

    @property
    def effect_name(self) -> str:
        return "subdistribution hazard ratio"

    def encode_response(
        self, y: FloatArray, time: FloatArray | None, unit_weights: FloatArray | None
    ) -> Response:
        assert time is not None
        risk_sets = SubdistributionSets(time, y, unit_weights)
        return SurvivalResponse(y, risk_sets.order, risk_sets=risk_sets)

    def build_likelihood(  # type: ignore[override]
        self,
        design_matrix: Matrix,
        response: Response,
        weights: FloatArray,
        offset: FloatArray | None = None,
        products: ColumnProducts | None = None,
    ) -> FineGrayLikelihood:
        assert isinstance(response, SurvivalResponse)
        assert isinstance(response.risk_sets, SubdistributionSets)
        return FineGrayLikelihood(response.risk_sets, to_dense(design_matrix), weights, offset)
