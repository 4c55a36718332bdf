"""The maximised log-likelihood and Akaike's information criterion, with R's conventions."""

import math

from clinpred.errors import ClinpredError
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.inspection.cox_residuals import CoxResiduals
from clinpred.fitting.inspection.fitted_rows import FittedRows


def require_maximum_likelihood(model: FittedModel, caller: str) -> None:
    """Raise ``ClinpredError`` unless the coefficients maximise the likelihood."""
    options = model.require_development(caller).options
    if options.method != "ml" or options.shrink:
        raise ClinpredError(
            f"{caller} is defined at the maximum of the likelihood, and this model's coefficients "
            "are penalised or shrunk. Use fit() without options, or cross_validate()."
        )


def compute_log_likelihood(model: FittedModel, caller: str = "llf") -> float:
    """Return R's ``logLik``; for a Cox model, the log partial likelihood."""
    require_maximum_likelihood(model, caller)
    family = model.equation.outcome.family
    if model.weighting.is_sampling or model.equation.is_risk_ratio or family.needs_sandwich:
        raise ClinpredError(
            f"{caller} is undefined: with sampling weights, a Poisson model of a 0/1 outcome or a "
            "Fine-Gray model, the fit maximises a pseudo-likelihood. Use the Wald tests of "
            "summary()."
        )
    if family.is_stacked and not model.model_frame.inputs.missing:
        return float(model.problem.evaluate_likelihood(model.solver_coef).value[0])
    rows = FittedRows.from_model(model, caller)
    if rows.time is not None:
        return CoxResiduals(rows).compute_log_likelihood()
    try:
        distribution, scale = family.to_statsmodels(), 1.0
    except ClinpredError:
        raise ClinpredError(
            f"{caller} is undefined: the {family.name} family defines a variance and a deviance, "
            "but no density. Compare models with cross_validate(), or override to_statsmodels."
        ) from None
    mean = family.link.inverse(rows.compute_linear_predictor())
    if model.equation.outcome.is_grouped:
        distribution.initialize(rows.response, rows.frequencies)
    if family.has_scale:
        # R uses the mean deviance here, and Pearson's estimate only for standard errors.
        deviance = distribution.deviance(rows.y, mean, freq_weights=rows.frequencies)
        scale = deviance / rows.frequencies.sum()
    if not scale:
        return math.inf
    value = distribution.loglike(rows.y, mean, freq_weights=rows.frequencies, scale=scale)
    if not math.isfinite(value):
        raise ClinpredError(
            f"{caller} is undefined: statsmodels gives no finite {family.name} density."
        )
    return float(value)


def compute_aic(model: FittedModel) -> float:
    """Return R's ``AIC``, in which an estimated scale or dispersion is a parameter."""
    parameter_count = (
        len(model.equation.params) + model.equation.outcome.family.extra_parameter_count
    )
    return 2 * (parameter_count - compute_log_likelihood(model, "aic"))
