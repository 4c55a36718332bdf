import pytest
import statsmodels.formula.api as smf

from clinpred import datasets
from clinpred.api.providers import oe_ratio


@pytest.fixture(scope="session")
def logit_results():
    data = datasets.load("medpar")
    return smf.logit("died ~ age80 + white + hmo + C(type)", data).fit(disp=0, tol=1e-12)


@pytest.fixture
def medpar(logit_results):
    return datasets.load("medpar").assign(risk=logit_results.predict())


@pytest.fixture
def review_medpar(medpar):
    def build_review(data=medpar, **options):
        return oe_ratio(data, **{"outcome": "died", "risk": "risk", "by": "provnum"} | options)

    return build_review
