"""The validated options of a CUSUM."""

from dataclasses import dataclass

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.options import check_booleans, check_positive, reject_options
from clinpred.suppression.rules import RuleName, SuppressionRule, select_rule

DEFAULT_RUN_LENGTH = 10_000


@dataclass(frozen=True)
class CusumOptions:
    """The options of ``clinpred.cusum``. ``ratios`` holds one ratio for each direction."""

    ratios: tuple[float, ...]
    threshold: float | None
    run_length: float
    reset: bool
    rule: SuppressionRule | None


def build_cusum_options(
    odds_ratio: object,
    threshold: float | None,
    run_length: float | None,
    reset: bool,
    suppress: RuleName | None,
) -> CusumOptions:
    """Validate the keyword arguments of ``clinpred.cusum``."""
    values = odds_ratio if isinstance(odds_ratio, list | tuple) else [odds_ratio]
    ratios = tuple(check_positive("odds_ratio", value) for value in values)
    is_in_range = all(1.01 <= max(ratio, 1 / ratio) <= 1000 for ratio in ratios)
    if not is_in_range or not 0 < len(ratios) == len({ratio > 1 for ratio in ratios}):
        raise ClinpredError(
            t"{Option('odds_ratio', odds_ratio)} must be from 1.01 to 1,000 for worsening, the "
            t"inverse of that for improvement, or one of each, such as 2 and 0.5."
        )
    check_booleans(reset=reset)
    if threshold is not None:
        reject_options(t"with {Option('threshold')}", run_length=run_length)
        if not 0.01 <= check_positive("threshold", threshold) <= 25:
            raise ClinpredError(
                t"{Option('threshold', threshold)} must be from 0.01 to 25, such as 4.5."
            )
    run_length = DEFAULT_RUN_LENGTH if run_length is None else run_length
    if not 2 <= check_positive("run_length", run_length) <= 1e9:
        raise ClinpredError(t"{Option('run_length', run_length)} must be from 2 to 1e9 cases.")
    rule = None if suppress is None else select_rule(suppress)
    return CusumOptions(ratios, threshold, run_length, reset, rule)
