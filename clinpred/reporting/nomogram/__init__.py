"""The nomogram: additive groups of predictors, their axes and their points."""

from clinpred.reporting.nomogram.points import Nomogram, build_nomogram

__all__ = ["Nomogram", "build_nomogram"]
