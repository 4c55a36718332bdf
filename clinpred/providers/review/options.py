"""The validated options of a review, and the test that they select."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

from clinpred.errors import ClinpredError, DataError
from clinpred.messages import Option
from clinpred.metrics.calibration.observed_expected import ObservedExpectedCounts
from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.numerics.counts.count_tests import CountTest, build_poisson_test, to_scaled_test
from clinpred.numerics.counts.programme_tests import (
    ByarTest,
    TransformedRatioTest,
    estimate_trimmed_sd,
    estimate_winsorised_sd,
)
from clinpred.numerics.tolerance import is_at_least
from clinpred.options import (
    check_booleans,
    check_choice,
    check_positive,
    check_proportion,
    reject_options,
)
from clinpred.providers.review.dispersion import estimate_between_sd
from clinpred.suppression.rules import RuleName, SuppressionRule, select_rule

type IntervalMethod = Literal["mid_p", "exact", "byar"]
type Preset = Literal["shmi", "new_york", "phe", "nhsn", "cqc"]

_CHOICES: dict[str, Any] = {"interval": IntervalMethod, "preset": Preset}
MIN_PROVIDERS = 3
"""The minimum number of providers from which a variance between providers is estimated."""
MIN_NATIONAL_PROVIDERS = {"shmi": 100, "cqc": 50}
"""The same minimum for the presets whose programmes estimate it nationally."""


def check_level(level: object) -> float:
    """Return ``level`` if flags and control limits can be computed at it."""
    if not 0.5 <= (value := check_proportion("level", level)) <= 0.999999:
        raise ClinpredError(t"{Option('level', level)} must lie from 0.5 to 0.999999.")
    return value


@dataclass(frozen=True)
class ReviewOptions:
    """The options that ``oe_ratio`` and ``oe_from_counts`` share."""

    level: float = 0.95
    interval: IntervalMethod | None = None
    preset: Preset | None = None
    overdispersion: bool = False
    recalibrate: bool = False
    reference_rate: float | None = None
    suppress: RuleName | None = None
    between_variance: float | None = None
    peers: bool | None = None

    def __post_init__(self) -> None:
        check_level(self.level)
        check_booleans(overdispersion=self.overdispersion, recalibrate=self.recalibrate)
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, choices)
        if self.suppress is not None:
            select_rule(self.suppress)
        if self.peers is not None:
            check_booleans(peers=self.peers)
        if self.reference_rate is not None:
            check_positive("reference_rate", self.reference_rate)
        if self.preset:
            reason = t"with {Option('preset', self.preset)}, which fixes the method"
            reject_options(reason, interval=self.interval, overdispersion=self.overdispersion)
        if self.interval == "byar":
            reject_options(t"with {Option('interval', 'byar')}", overdispersion=self.overdispersion)
        if self.between_variance is not None:
            self._check_between_variance(self.between_variance)

    def _check_between_variance(self, value: object) -> None:
        option = Option("between_variance", value)
        if self.preset not in MIN_NATIONAL_PROVIDERS:
            raise ClinpredError(t"{option} requires {Option('preset', 'shmi')} or 'cqc'.")
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 10:
            raise ClinpredError(t"{option} must be a number from 0 to 10.")

    def check_provider_count(self, provider_count: int) -> None:
        """Raise DataError if the preset would estimate its variance from too few providers."""
        minimum = MIN_NATIONAL_PROVIDERS.get(self.test_name, 0)
        if self.between_variance is None and provider_count < minimum:
            raise DataError(
                t"{Option('preset', self.preset)} takes its variance between providers from a "
                t"national set of at least {minimum}, but the data hold {provider_count}. Pass the "
                t"programme's published value as {Option('between_variance')}, or leave out "
                t"{Option('preset')}."
            )

    def adapt_to_provider_count(self, provider_count: int) -> ReviewOptions:
        """Return the options for a table of totals, without a variance that it cannot estimate."""
        minimum = MIN_NATIONAL_PROVIDERS.get(self.test_name, MIN_PROVIDERS)
        if self.estimates_variance and provider_count < minimum:
            return replace(self, preset=None, overdispersion=False)
        return self

    @property
    def rule(self) -> SuppressionRule | None:
        """The suppression rule."""
        return None if self.suppress is None else select_rule(self.suppress)

    @property
    def compares_peers(self) -> bool:
        """Whether to compare providers with their peers. A preset keeps to its own method."""
        return self.preset is None if self.peers is None else self.peers

    @property
    def estimates_variance(self) -> bool:
        """Whether the control limits include a variance that is estimated from the providers."""
        return self.allows_for_variation and self.between_variance is None

    @property
    def test_name(self) -> str:
        """The preset, or else the interval method."""
        return self.preset or self.interval or "mid_p"

    @property
    def alpha(self) -> float:
        """``1 - level``, without floating-point error."""
        return round(1 - self.level, 12)

    @property
    def mid_p_weight(self) -> float:
        """The proportion of the observed count's probability that each tail includes."""
        return 1.0 if self.interval == "exact" else 0.5

    @property
    def uses_totals(self) -> bool:
        """Whether the test uses only O and E, and no patient's risk."""
        return self.test_name not in ("mid_p", "exact")

    @property
    def allows_for_variation(self) -> bool:
        """Whether the control limits include the variance between providers."""
        return self.overdispersion or self.preset in MIN_NATIONAL_PROVIDERS

    def find_rated(self, counts: ObservedExpectedCounts) -> BoolArray:
        """Return the mask of the providers that have a ratio. NHSN requires E of at least 1."""
        return ~np.isnan(counts.ratio) & is_at_least(counts.expected, float(self.preset == "nhsn"))

    def build_test(self, counts: ObservedExpectedCounts, periods: IntArray) -> CountTest:
        """Return the test that gives the flags, intervals and limits of cells in ``periods``."""
        test, is_rated = counts.test, self.find_rated(counts)
        if self.estimates_variance and is_rated.sum() < MIN_PROVIDERS:
            raise DataError(
                t"Variation between providers cannot be estimated from {is_rated.sum()}. Review "
                t"{MIN_PROVIDERS} or more, or leave out {Option('overdispersion')} and "
                t"{Option('preset')}."
            )
        if self.overdispersion and (sd := estimate_between_sd(test, is_rated)):
            return replace(to_scaled_test(test), sd=sd)
        if not self.uses_totals:
            return test
        if self.preset == "nhsn":
            return build_poisson_test(test.observed, test.expected)
        totals = test.observed, test.expected, np.full(len(is_rated), np.inf), 1.0
        if not self.allows_for_variation:
            return ByarTest(*totals, exact_below=10 if self.preset == "phe" else 0)
        test = TransformedRatioTest(*totals, log=self.preset == "shmi")
        if self.between_variance is not None:
            return replace(test, sd=float(self.between_variance) ** 0.5)
        return replace(test, sd=self._estimate_programme_sd(test, is_rated, periods))

    def _estimate_programme_sd(
        self, test: TransformedRatioTest, is_rated: BoolArray, periods: IntArray
    ) -> FloatArray | float:
        """Return each period's SD, as the programmes do, or one if any period has too few cells."""
        estimate_sd = estimate_trimmed_sd if self.preset == "shmi" else estimate_winsorised_sd
        z, periods = test.compute_z_scores(), np.unique(periods, return_inverse=True)[1]
        sizes = np.bincount(periods, is_rated)
        if len(sizes) == 1 or sizes.min() < MIN_NATIONAL_PROVIDERS[self.test_name]:
            return estimate_sd(z[is_rated], test.precision[is_rated])
        masks = (is_rated & (periods == period) for period in range(len(sizes)))
        return np.array([estimate_sd(z[mask], test.precision[mask]) for mask in masks])[periods]
