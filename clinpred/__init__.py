"""Clinical prediction models, from development to hospital reviews."""

# Every import is lazy, so that `import clinpred` and the command line start without pandas.
lazy import clinpred.datasets as datasets
lazy import clinpred.sample_size as sample_size
lazy from clinpred.api.calculator import calculator
lazy from clinpred.api.providers import cusum, oe_from_counts, oe_ratio, standardised_rates
lazy from clinpred.api.utility import brier_by_cohort, compare, decision_curve
lazy from clinpred.api.validation import auc, validate
lazy from clinpred.errors import (
    ClinpredError,
    ClinpredWarning,
    DataError,
    FitError,
    FormulaError,
    ModelFileError,
)
lazy from clinpred.frames.blanks import fill_blanks
lazy from clinpred.metrics.utility.decision_curve import DecisionCurve
lazy from clinpred.model import ClinicalModel
lazy from clinpred.providers.cusum.result import Cusum
lazy from clinpred.providers.review.result import OEReview
lazy from clinpred.tables import read_table
lazy from clinpred.validation.comparison.models import Comparison
lazy from clinpred.validation.external.validation import Validation
lazy from clinpred.validation.internal.result import InternalValidation

__version__ = "0.1.0"
__all__ = [
    "ClinicalModel", "ClinpredError", "ClinpredWarning", "Comparison", "Cusum", "DataError",
    "DecisionCurve", "FitError", "FormulaError", "InternalValidation", "ModelFileError", "OEReview",
    "Validation", "auc", "brier_by_cohort", "calculator", "compare", "cusum", "datasets",
    "decision_curve", "fill_blanks", "oe_from_counts", "oe_ratio", "read_table", "sample_size",
    "standardised_rates", "validate",
]  # fmt: skip
