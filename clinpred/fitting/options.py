"""The checked options of ``fit``."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from clinpred.errors import ClinpredError
from clinpred.families.outcome import Outcome
from clinpred.fitting.imputation.options import NO_IMPUTATION, ImputationMethod, ImputationOptions
from clinpred.fitting.solver.whitening import WhiteningScope
from clinpred.messages import Option
from clinpred.options import (
    SEED,
    check_choice,
    check_count,
    check_proportion,
    check_seed,
    reject_options,
)

type FitMethod = Literal["ml", "firth", "ridge", "lasso", "elastic_net"]
type Shrinkage = bool | Literal["harrell"]
METHODS = {
    "ml": "maximum likelihood",
    "firth": "Firth's penalised likelihood",
    "ridge": "ridge",
    "lasso": "the lasso",
    "elastic_net": "the elastic net",
}
MAX_RESAMPLES = 100_000


@dataclass(frozen=True)
class FitOptions:
    """The validated options of ``fit``."""

    method: FitMethod = "ml"
    penalty: float | None = None
    l1_ratio: float = 1.0
    select: bool = False
    force: tuple[str, ...] = ()
    shrink: Shrinkage = False
    impute: ImputationOptions = NO_IMPUTATION
    n_boot: int = 200
    seed: int = SEED

    @classmethod
    def from_arguments(
        cls,
        outcome: Outcome,
        method: FitMethod,
        *,
        penalty: float | None,
        l1_ratio: float | None,
        select: str | None,
        force: str | Sequence[str] | None,
        shrink: Shrinkage,
        impute: bool | int | None,
        n_boot: int | None,
        seed: int,
        imputation_method: ImputationMethod | None = None,
        auxiliary: str | Sequence[str] | None = None,
    ) -> FitOptions:
        """Return the options, or raise ClinpredError if one is invalid or does not apply."""
        check_choice("method", method, METHODS)
        if method in ("ml", "firth"):
            if penalty is not None:
                raise ClinpredError(
                    t"{Option('penalty')} does not apply to {Option('method', method)}. Pass "
                    t"{Option('method', 'ridge')}, 'lasso' or 'elastic_net', or leave it out."
                )
        else:
            reject_options(
                t"to {Option('method', method)}, which shrinks by itself",
                select=select,
                shrink=shrink,
            )
        if method != "elastic_net":
            reject_options(t"to {Option('method', method)}, only to elastic_net", l1_ratio=l1_ratio)
        if method == "firth" and outcome.family.has_scale:
            raise ClinpredError("Firth's method is for events. With an estimated scale, use 'ml'.")
        if method == "firth" and outcome.family.link.is_bounded:
            raise ClinpredError(
                t"{Option('method', 'firth')} does not apply to the {outcome.family.link.name} "
                t"link, at whose boundary the penalty is infinite. Use another link or method."
            )
        if shrink and outcome.family.is_stacked:
            raise ClinpredError(
                t"{Option('shrink')} needs one calibration slope, but the {outcome.family.name} "
                t"family has several linear predictors. Use {Option('method', 'ridge')}."
            )
        if penalty is not None and not (isinstance(penalty, Real) and 0 <= penalty < 1e100):
            raise ClinpredError(
                t"{Option('penalty', penalty)} must be 0 or more, or left out to tune it."
            )
        if select is None:
            reject_options(t"without {Option('select', 'backward')}", force=force)
        ratio = check_proportion("l1_ratio", 0.5 if l1_ratio is None else l1_ratio)
        options = cls(
            method,
            None if penalty is None else float(penalty),
            {"ridge": 0.0, "elastic_net": ratio}.get(method, 1.0),
            select is not None and bool(check_choice("select", select, ["backward"])),
            (force,) if isinstance(force, str) else tuple(force or ()),
            check_choice("shrink", shrink, Literal["harrell"])
            if isinstance(shrink, str)
            else bool(shrink),
            ImputationOptions.from_arguments(impute, imputation_method, auxiliary),
            check_count("n_boot", 200 if n_boot is None else n_boot, 20, MAX_RESAMPLES),
            check_seed(seed),
        )
        if not options.is_regularised:
            reject_options("to a fit with no penalty, selection or shrinkage", n_boot=n_boot)
        return options

    @property
    def is_penalised(self) -> bool:
        """Whether this is ridge, lasso or elastic net."""
        return self.method not in ("ml", "firth")

    @property
    def whitening_scope(self) -> WhiteningScope:
        """The scope of decorrelation. A penalty is defined on the unrotated columns."""
        return "columns" if self.is_penalised else "design"

    @property
    def is_regularised(self) -> bool:
        """Whether intervals need the full model, because the fit selects or shrinks."""
        return self.is_penalised or self.select or bool(self.shrink)
