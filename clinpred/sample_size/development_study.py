"""Sample size for the development of a model."""

import math
from numbers import Real

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.options import check_count, check_positive, check_proportion, reject_options
from clinpred.result import format_number, format_percent
from clinpred.sample_size import criteria as size
from clinpred.sample_size.result import Criterion, SampleSize

SHRINKAGE = 0.9
RISK_MARGIN = 0.05
MEAN_MARGIN = 0.1
MAX_PARAMETERS = 100_000
_ACCEPTED_R2 = "which takes r2_cox_snell= or r2_nagelkerke="


def development(
    *,
    parameters: int,
    prevalence: float | None = None,
    rate: float | None = None,
    follow_up: float | None = None,
    horizon: float | None = None,
    mean: float | None = None,
    sd: float | None = None,
    r2_cox_snell: float | None = None,
    r2_nagelkerke: float | None = None,
    auc: float | None = None,
    r2: float | None = None,
    shrinkage: float = SHRINKAGE,
    margin: float | None = None,
) -> SampleSize:
    """Return the sample size for developing a model, by Riley's criteria.

    Describe the outcome and the performance expected in new patients. A binary outcome takes
    ``prevalence`` and one of ``r2_cox_snell``, ``r2_nagelkerke`` and ``auc``. A time to event takes
    ``rate``, ``follow_up``, ``horizon`` and one of the two R2. A continuous outcome takes ``r2``.

    Parameters
    ----------
    parameters : int
        The number of candidate coefficients, without the intercept.
    prevalence : float, optional
        The proportion of patients with the event.
    rate : float, optional
        Events per patient and unit of time.
    follow_up, horizon : float, optional
        The mean follow-up, and the time at which risk is predicted, in that unit.
    mean, sd : float, optional
        The mean and standard deviation of a continuous outcome, if its mean must be precise.
    r2_cox_snell, r2_nagelkerke, auc : float, optional
        The expected performance, free of optimism.
    r2 : float, optional
        The expected adjusted R2 of a linear model.
    shrinkage : float, default 0.9
        The minimum expected calibration slope.
    margin : float, optional
        The error allowed in the overall risk (default 0.05), or in the mean as a proportion of
        it (default 0.1).

    Returns
    -------
    SampleSize
        The required size, and the size for each criterion.

    Notes
    -----
    For p parameters and shrinkage S, the main criterion is ``n = p / ((S - 1) log(1 - R2 / S))``.
    Unlike R's pmsampsize, this converts an AUC to R2 by quadrature, and enforces the margin for a
    time to event and for a continuous mean.

    References
    ----------
    Riley RD et al. (2020). Calculating the sample size required for developing a clinical
    prediction model. BMJ 368: m441.

    Examples
    --------
    >>> cp.sample_size.development(parameters=24, prevalence=0.174, r2_cox_snell=0.288).n
    662
    """
    parameters = check_count("parameters", parameters, 1, MAX_PARAMETERS)
    shrinkage = check_proportion("shrinkage", shrinkage)
    margin = None if margin is None else check_proportion("margin", margin)
    survival_options = {"rate": rate, "follow_up": follow_up, "horizon": horizon}
    performance = {"r2_cox_snell": r2_cox_snell, "r2_nagelkerke": r2_nagelkerke, "auc": auc}
    if prevalence is not None:
        reject_options("to a binary outcome", **survival_options, mean=mean, sd=sd)
        reject_options(f"to a binary outcome, {_ACCEPTED_R2}", r2=r2)
        return _solve_binary(parameters, shrinkage, margin or RISK_MARGIN, prevalence, performance)
    if any(value is not None for value in survival_options.values()):
        reject_options("to time to event", mean=mean, sd=sd)
        reject_options(f"to time to event, {_ACCEPTED_R2}", r2=r2, auc=performance.pop("auc"))
        times = (check_positive(name, value) for name, value in survival_options.items())
        return _solve_survival(parameters, shrinkage, margin or RISK_MARGIN, performance, *times)
    if r2 is None:
        raise ClinpredError(
            t"Describe the outcome: {Option('prevalence')} if it is binary; {Option('rate')}, "
            t"{Option('follow_up')} and {Option('horizon')} for time to event; {Option('r2')} if "
            t"it is continuous."
        )
    reject_options("to a continuous outcome", **performance)
    return _solve_continuous(parameters, shrinkage, margin, check_proportion("r2", r2), mean, sd)


def _solve_binary(
    parameters: int,
    shrinkage: float,
    margin: float,
    prevalence: float,
    performance: dict[str, float | None],
) -> SampleSize:
    prevalence = check_proportion("prevalence", prevalence)
    max_r2 = size.compute_max_r2_binary(prevalence)
    r2 = _resolve_cox_snell(performance, prevalence, max_r2, shrinkage)
    criteria = (
        *_build_overfitting_criteria(r2, parameters, max_r2, shrinkage),
        _build_risk_criterion(prevalence, margin),
    )
    return SampleSize(
        "development", criteria, prevalence, (_describe_assumptions(r2, max_r2, parameters),)
    )


def _solve_survival(
    parameters: int,
    shrinkage: float,
    margin: float,
    performance: dict[str, float | None],
    *times: float,
) -> SampleSize:
    rate, follow_up, horizon = times
    event_proportion = rate * follow_up
    if not 0 < event_proportion <= 1:
        raise ClinpredError(
            t"{Option('rate', rate)} and {Option('follow_up', follow_up)} give "
            t"{event_proportion:.3g} events per patient, but a patient has at most one. Give the "
            t"rate per person, in the time unit of follow_up."
        )
    max_r2 = size.compute_max_r2_survival(event_proportion)
    r2 = _resolve_cox_snell(performance, event_proportion, max_r2, shrinkage)
    aim = f"overall risk by time {horizon:g} within {margin:g}"
    overall = Criterion("overall_risk", size.solve_risk_size(horizon, rate, follow_up, margin), aim)
    criteria = (*_build_overfitting_criteria(r2, parameters, max_r2, shrinkage), overall)
    return SampleSize(
        "development", criteria, event_proportion, (_describe_assumptions(r2, max_r2, parameters),)
    )


def _solve_continuous(
    parameters: int,
    shrinkage: float,
    margin: float | None,
    r2: float,
    mean: float | None,
    sd: float | None,
) -> SampleSize:
    criteria = [
        _build_shrinkage_criterion(
            size.solve_linear_shrinkage_size(r2, parameters, shrinkage), shrinkage
        ),
        Criterion(
            "optimism", size.solve_linear_optimism_size(r2, parameters), "R2 inflated by 0.05"
        ),
        Criterion("residual_sd", size.solve_residual_sd_size(parameters), "residual SD within 10%"),
    ]
    if mean is None and sd is None:
        reject_options(t"without {Option('mean')} and {Option('sd')}", margin=margin)
    elif not isinstance(mean, Real) or not 0 < abs(mean) < math.inf:
        raise ClinpredError(
            t"{Option('mean', mean)} must be a number other than 0, since the margin is a share "
            t"of it. For a centred outcome, leave out {Option('mean')} and {Option('sd')}."
        )
    else:
        margin = margin or MEAN_MARGIN
        n = size.solve_mean_size(r2, parameters, check_positive("sd", sd), margin * abs(mean))
        criteria.append(Criterion("mean", n, f"mean outcome within {format_percent(margin)}"))
    note = f"Assumes {parameters:,} candidate parameters and an adjusted R2 of {format_number(r2)}."
    return SampleSize("development", tuple(criteria), None, (note,))


def _resolve_cox_snell(
    performance: dict[str, float | None], event_proportion: float, max_r2: float, shrinkage: float
) -> float:
    """Return the Cox-Snell R2, from whichever measure of strength was given."""
    specified = [(name, value) for name, value in performance.items() if value is not None]
    if len(specified) != 1:
        raise ClinpredError(
            t"Give exactly one of {', '.join(f'{name}=' for name in performance)}. "
            t"If nothing is known, Riley et al. suggest {Option('r2_nagelkerke', 0.15)}."
        )
    name, value = specified[0][0], check_proportion(*specified[0])
    if name == "auc":
        r2 = size.convert_auc_to_r2(size.check_auc(value), event_proportion)
    else:
        r2 = value * max_r2 if name == "r2_nagelkerke" else value
    limit = min(max_r2, shrinkage, 1 - size.OPTIMISM * max_r2)
    if not 0 < r2 < limit:
        raise ClinpredError(
            t"{Option(name, value)} means a Cox-Snell R2 of {format_number(r2)}, which must lie "
            t"between 0 and {format_number(limit)} for this outcome and shrinkage. Check which "
            t"kind of R2 it is."
        )
    return r2


def _build_shrinkage_criterion(n: int, shrinkage: float) -> Criterion:
    return Criterion("shrinkage", n, f"calibration slope of {shrinkage:g} in new patients")


def _build_overfitting_criteria(
    r2: float, parameters: int, max_r2: float, shrinkage: float
) -> tuple[Criterion, Criterion]:
    optimism = size.solve_optimism_size(r2, parameters, max_r2)
    return (
        _build_shrinkage_criterion(size.solve_shrinkage_size(r2, parameters, shrinkage), shrinkage),
        Criterion("optimism", optimism, "Nagelkerke's R2 inflated by 0.05"),
    )


def _build_risk_criterion(prevalence: float, margin: float) -> Criterion:
    n = size.solve_prevalence_size(prevalence, margin)
    return Criterion("overall_risk", n, f"overall risk within {margin:g}")


def _describe_assumptions(r2: float, max_r2: float, parameters: int) -> str:
    return (
        f"Assumes {parameters:,} candidate parameters and a Cox-Snell R2 of {format_number(r2)} "
        f"(Nagelkerke's {format_number(r2 / max_r2)})."
    )
