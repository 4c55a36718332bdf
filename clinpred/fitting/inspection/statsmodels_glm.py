"""statsmodels' own fit of a model, started from clinpred's coefficients."""

import warnings

import numpy as np
lazy from statsmodels.formula import options as formula_options
lazy from statsmodels.genmod.generalized_linear_model import GLM, GLMResultsWrapper
lazy from statsmodels.tools.sm_exceptions import DomainWarning, SpecificationWarning

from clinpred.errors import ClinpredError, warn
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.inspection.fitted_rows import FittedRows
from clinpred.fitting.inspection.patsy_formula import PatsyFormula


def fit_statsmodels_glm(model: FittedModel) -> GLMResultsWrapper:
    """Return what ``GLM.fit`` returns. It shares no mutable state with ``model``."""
    _require_plain_glm(model)
    equation, rows = model.equation, FittedRows.from_model(model, "results")
    formula = PatsyFormula(equation.design.formula)
    formula.design, formula.response = equation.design, rows.response.copy()
    is_robust = model.weighting.is_sampling or equation.is_risk_ratio
    with warnings.catch_warnings():
        # The link was checked in our own fit, and HC0 with weights is tested against R.
        warnings.simplefilter("ignore", DomainWarning)
        warnings.simplefilter("ignore", SpecificationWarning)
        results = GLM.from_formula(
            formula, rows.frame.copy(), family=equation.outcome.family.to_statsmodels(),
            offset=rows.build_matrix()[1] if equation.design.parsed.offsets else None,
            freq_weights=rows.frequencies, var_weights=rows.sampling_weights,
        ).fit(
            equation.coef.copy(), cov_type="HC0" if is_robust else "nonrobust",
            use_t=equation.outcome.family.has_scale or model.weighting.has_units,
        )  # fmt: skip
    if model.weighting.has_units:
        _set_design_covariance(results, model)
    tolerance = 1e-3 * np.sqrt(equation.compute_covariance().diagonal()) + 1e-10
    if not np.allclose(results.params, equation.coef, atol=tolerance):
        warn(
            "statsmodels' coefficients differ from params, because the design matrix is "
            "ill-conditioned or the maximum is on a boundary. Use params and summary()."
        )
    return results


def _set_design_covariance(results: GLMResultsWrapper, model: FittedModel) -> None:
    """Set what ``get_robustcov_results`` sets, since statsmodels has no jackknife or strata."""
    unwrapped = results.summary.__self__  # the wrapper does not forward assignments
    unwrapped.cov_type, unwrapped.cov_kwds = "cluster", {"description": model.weighting.describe()}
    unwrapped.cov_params_default = model.equation.compute_covariance()
    unwrapped.df_resid_inference = model.equation.df


def _require_plain_glm(model: FittedModel) -> None:
    options, is_imputed = (
        model.require_development("results").options,
        model.model_frame.inputs.missing,
    )
    if options.method != "ml" or options.is_regularised or is_imputed or model.equation.baseline:
        raise ClinpredError(
            "results is statsmodels' GLMResults, so it exists only for a plain "
            "maximum-likelihood GLM. Use params, cov_params() and summary()."
        )
    if formula_options.formula_engine != "patsy":
        # Another engine would pass the formula's text to eval.
        raise ClinpredError("results requires statsmodels.formula.options.formula_engine='patsy'.")
