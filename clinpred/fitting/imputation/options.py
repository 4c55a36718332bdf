"""The checked options of multiple imputation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.options import check_choice, check_count, reject_options

type ImputationMethod = Literal["smcfcs", "pmm"]
METHODS: dict[ImputationMethod, str] = {
    "smcfcs": "chained equations compatible with the formula (SMC-FCS)",
    "pmm": "chained equations with predictive mean matching",
}
DEFAULT_COUNT = 20


@dataclass(frozen=True)
class ImputationOptions:
    """``count`` imputations by ``method``, which also reads the ``auxiliary`` columns.

    It is false if ``count`` is 0.
    """

    count: int = 0
    method: ImputationMethod = "smcfcs"
    auxiliary: tuple[str, ...] = ()

    @classmethod
    def from_arguments(
        cls,
        impute: bool | int | None,
        imputation_method: ImputationMethod | None = None,
        auxiliary: str | Sequence[str] | None = None,
    ) -> ImputationOptions:
        """Validate the arguments of a public function that have these names."""
        names = _check_auxiliary(auxiliary)
        if not (count := _check_imputation_count(impute)):
            reject_options(
                t"without {Option('impute')}",
                imputation_method=imputation_method,
                auxiliary=names or None,
            )
        method = "smcfcs" if imputation_method is None else imputation_method
        return cls(count, check_choice("imputation_method", method, METHODS), names)

    def __bool__(self) -> bool:
        return self.count > 0

    def describe_method(self) -> str:
        """Return the name of the method and of any auxiliary columns, to follow "by"."""
        suffix = f" and the auxiliary columns {', '.join(self.auxiliary)}" if self.auxiliary else ""
        return METHODS[self.method] + suffix


NO_IMPUTATION = ImputationOptions()


def _check_imputation_count(impute: bool | int | None) -> int:
    """Return the number of imputations: 0 for None or False, 20 for True, or ``impute``."""
    if impute is None or isinstance(impute, bool):
        return DEFAULT_COUNT if impute else 0
    return check_count("impute", impute, 2, 200)


def _check_auxiliary(auxiliary: str | Sequence[str] | None) -> tuple[str, ...]:
    if auxiliary is None or isinstance(auxiliary, str):
        return () if auxiliary is None else (auxiliary,)
    names = tuple(auxiliary) if isinstance(auxiliary, Iterable) else (auxiliary,)
    if not all(isinstance(name, str) for name in names):
        raise ClinpredError(t"{Option('auxiliary', auxiliary)} must be a list of column names.")
    return tuple(dict.fromkeys(map(str, names)))
