"""Sample sizes for the development and the validation of a model."""

from clinpred.sample_size.development_study import development
from clinpred.sample_size.result import SampleSize
from clinpred.sample_size.validation_study import validation

__all__ = ["SampleSize", "development", "validation"]
