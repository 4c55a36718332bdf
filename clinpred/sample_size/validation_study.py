"""Sample size for the external validation of a model of a binary outcome."""

import math
from collections.abc import Callable
from numbers import Real

from scipy import special

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.numerics.arrays import Array
from clinpred.options import check_positive, check_proportion, reject_options
from clinpred.result import format_number, format_percent
from clinpred.sample_size import criteria as size
from clinpred.sample_size.result import Criterion, SampleSize

Pair = tuple[float, float]
NET_BENEFIT_WIDTH = 0.2


def validation(
    *,
    prevalence: float,
    auc: float,
    logit_normal: Pair | None = None,
    beta: Pair | None = None,
    oe_ratio: float = 1.0,
    threshold: float | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    oe_width: float = 0.2,
    slope_width: float = 0.2,
    auc_width: float = 0.1,
    net_benefit_width: float | None = None,
) -> SampleSize:
    """Return the sample size for an external validation of a model of a binary outcome.

    Parameters
    ----------
    prevalence, auc : float
        The expected proportion of patients with the event, and the expected AUC.
    logit_normal : tuple of float, optional
        The mean and standard deviation of a normal linear predictor.
    beta : tuple of float, optional
        The shape parameters of a beta distribution of risks. Without either distribution, the
        linear predictor is normal in each outcome group, with the given AUC.
    oe_ratio : float, default 1
        The expected ratio of observed to expected events.
    threshold : float, optional
        A risk threshold, which adds a criterion for the standardised net benefit.
    sensitivity, specificity : float, optional
        Their values at ``threshold``. By default they follow from the distribution of risks.
    oe_width, slope_width, auc_width, net_benefit_width : float
        The full width required of each 95% interval. ``net_benefit_width`` defaults to 0.2.

    Returns
    -------
    SampleSize
        The required size, and the size for each criterion.

    Notes
    -----
    For O/E, ``n = (1 - prevalence) / (prevalence * se**2)``, where ``se`` is that of log(O/E). R's
    pmvalsampsize simulates and rounds where this integrates, so the sizes differ slightly.

    References
    ----------
    Riley RD et al. (2021). Minimum sample size for external validation of a clinical prediction
    model with a binary outcome. Statistics in Medicine 40: 4230-4251.

    Examples
    --------
    >>> list(cp.sample_size.validation(prevalence=0.1, auc=0.75).criteria)
    ['oe_ratio', 'calibration_slope', 'auc']
    """
    prevalence, auc = check_proportion("prevalence", prevalence), size.check_auc(auc)
    threshold = None if threshold is None else check_proportion("threshold", threshold)
    widths = {"oe_width": oe_width, "slope_width": slope_width, "auc_width": auc_width}
    oe_width, slope_width, auc_width = (_check_width(*pair) for pair in widths.items())
    cdf, distribution_text = _resolve_distribution(prevalence, auc, logit_normal, beta)
    risks = size.RiskDistribution.from_cdf(cdf, threshold)
    oe_size = size.solve_oe_ratio_size(prevalence, check_positive("oe_ratio", oe_ratio), oe_width)
    criteria = [
        _build_precision_criterion("oe_ratio", oe_size, oe_width),
        _build_precision_criterion(
            "calibration_slope", size.solve_slope_size(risks, slope_width), slope_width
        ),
        _build_precision_criterion(
            "auc", size.solve_auc_size(prevalence, auc, auc_width), auc_width
        ),
    ]
    notes = [
        f"Assumes a calibration slope of 1, and {distribution_text}.",
        *_describe_mismatch(risks, prevalence),
    ]
    if threshold is None:
        unused = {"sensitivity": sensitivity, "specificity": specificity}
        reject_options(
            t"without {Option('threshold')}", **unused, net_benefit_width=net_benefit_width
        )
    else:
        accuracy = _resolve_accuracy(risks, threshold, sensitivity, specificity)
        width = NET_BENEFIT_WIDTH if net_benefit_width is None else net_benefit_width
        n = size.solve_net_benefit_size(
            prevalence, threshold, *accuracy, _check_width("net_benefit_width", width)
        )
        criteria.append(_build_precision_criterion("net_benefit", n, width))
        notes.append(
            f"Net benefit is standardised, at a threshold of {format_percent(threshold)} with "
            f"sensitivity {format_number(accuracy[0])} and specificity "
            f"{format_number(accuracy[1])}."
        )
    return SampleSize("validation", tuple(criteria), prevalence, tuple(notes))


def _build_precision_criterion(name: str, n: int, width: float) -> Criterion:
    return Criterion(name, n, f"95% interval {width:g} wide")


def _check_width(name: str, width: float) -> float:
    max_width = 1 if name == "auc_width" else 4
    if not 1e-4 <= check_positive(name, width) <= max_width:
        raise ClinpredError(
            t"{Option(name, width)} must lie from 0.0001 to {max_width}, such as 0.2."
        )
    return float(width)


def _check_pair(name: str, value: object) -> Pair:
    if (
        not isinstance(value, tuple | list)
        or len(value) != 2
        or not all(isinstance(number, Real) and math.isfinite(number) for number in value)
    ):
        raise ClinpredError(t"{Option(name, value)} must be two numbers, such as (1.3, 1.8).")
    return float(value[0]), float(value[1])


def _resolve_distribution(
    prevalence: float, auc: float, logit_normal: Pair | None, beta: Pair | None
) -> tuple[Callable[[Array], Array], str]:
    """Return the linear predictor's distribution function, and its description."""
    if logit_normal is not None:
        reject_options(t"beside {Option('logit_normal')}", beta=beta)
        mean, sd = _check_pair("logit_normal", logit_normal)
        check_positive("the SD in logit_normal", sd)
        text = f"a normal linear predictor with mean {mean:g} and SD {sd:g}"
        return lambda linear_predictor: special.ndtr((linear_predictor - mean) / sd), text
    if beta is not None:
        a, b = (
            check_positive("each value in beta", number) for number in _check_pair("beta", beta)
        )
        text = f"risks that follow a beta({a:g}, {b:g}) distribution"
        return lambda linear_predictor: special.betainc(a, b, special.expit(linear_predictor)), text
    return size.build_binormal_cdf(
        auc, prevalence
    ), "a linear predictor that is normal in each outcome group"


def _describe_mismatch(risks: size.RiskDistribution, prevalence: float) -> list[str]:
    if abs(risks.mean - prevalence) <= 0.2 * min(prevalence, 1 - prevalence):
        return []
    return [
        f"That distribution has a mean risk of {format_number(risks.mean)}, far from the "
        f"prevalence of {format_number(prevalence)}. The size for the slope rests on the "
        "distribution: check it."
    ]


def _resolve_accuracy(
    risks: size.RiskDistribution,
    threshold: float,
    sensitivity: float | None,
    specificity: float | None,
) -> Pair:
    if sensitivity is None and specificity is None:
        return risks.compute_accuracy(threshold)
    if sensitivity is None or specificity is None:
        raise ClinpredError(
            t"Give both {Option('sensitivity')} and {Option('specificity')}, or neither."
        )
    return check_proportion("sensitivity", sensitivity), check_proportion(
        "specificity", specificity
    )
