"""Conversion of a user's fitted statsmodels model, by refitting it and verifying the result."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
lazy import statsmodels.api as sm

from clinpred.errors import ClinpredError, format_values, warn
from clinpred.fitting.fitted_model import FittedModel
from clinpred.fitting.inspection.coefficients import estimate_coefficients
from clinpred.fitting.inspection.patsy_formula import PatsyFormula
from clinpred.fitting.model_frame import ModelSpec
from clinpred.fitting.options import FitOptions
from clinpred.formula.parser import quote_name
from clinpred.frames.columns import as_frame
from clinpred.frames.rows import Weighting
from clinpred.numerics.arrays import Array, FloatArray, IntArray

_FAMILIES = {
    "Logit": ("binomial", "logit"), "Probit": ("binomial", "probit"),
    "Poisson": ("poisson", "log"), "OLS": ("gaussian", "identity"),
}  # fmt: skip


def import_statsmodels_fit(results: Any) -> tuple[FittedModel, ModelSpec]:
    """Return the fit and the specification that reproduce ``results``."""
    source: Any = getattr(results, "model", None)
    if isinstance(source, sm.NegativeBinomial | sm.NegativeBinomialP):
        raise _build_error(
            "smf.negativebinomial is not a GLM. To estimate alpha, use "
            "ClinicalModel(formula, data, family='negative_binomial').fit()."
        )
    if type(source) not in (sm.GLM, *(getattr(sm, name) for name in _FAMILIES)):
        raise _build_error(
            f"got {type(results).__name__}, not the result of fit() on smf.glm, smf.logit, "
            "smf.probit, smf.poisson or smf.ols."
        )
    if not isinstance(getattr(source, "formula", None), str) or source.exog is None:
        raise _build_error("it has no formula or no data. Fit it with smf.glm(formula, data).")
    if isinstance(source.formula, PatsyFormula):
        raise _build_error("it is the results of a ClinicalModel. Use that model.")
    frame = as_frame(source.data.frame)
    rows = np.delete(np.arange(len(frame)), getattr(source.data, "missing_row_idx", []))
    if len(rows) != len(source.exog):
        raise _build_error("its data have other rows than at the fit. Fit it again.")
    outcome, event = _read_outcome(source)
    terms = source.formula.partition("~")[2].strip()
    formula = f"{outcome} ~ {terms}{_read_offsets(source, frame, rows)}"
    frame, weighting = _read_weights(results, frame, rows)
    frame, weighting = _read_clusters(results, frame, rows, weighting)
    family, link = _FAMILIES.get(type(source).__name__) or (source.family, None)
    spec = ModelSpec.from_arguments(formula, frame, family, event, weighting, link)
    model = FittedModel.fit(spec, FitOptions())
    spec.outcome.family.check_development_outcome(model.model_frame.y)
    _verify_fit(results, model, frame.iloc[rows])
    _verify_covariance(results, model)
    return model, spec


def _build_error(reason: str) -> ClinpredError:
    return ClinpredError(f"from_statsmodels cannot adopt this model: {reason}")


def _read_outcome(source: Any) -> tuple[str, str | None]:
    """Return the left side of the formula, and the event where that is a level."""
    text, names = source.formula.partition("~")[0].strip(), source.endog_names
    if isinstance(names, str):
        return text, None
    if len(names) != 2:
        raise _build_error(f"its outcome has the columns {format_values(names)}, not one or two.")
    # statsmodels models the first level of a text or Boolean outcome: "no", or False.
    if match := re.fullmatch(r".+?\[(.*)\]", names[0]):
        warn(f"statsmodels took {names[0]} as the event, so this model predicts {match[1]!r} too.")
        return text, match[1]
    return f"cbind({', '.join(names)})", None


def _find_column(frame: pd.DataFrame, rows: IntArray, values: FloatArray) -> str | None:
    """Return the name of the first numeric column that equals ``values`` in ``rows``."""
    columns = frame.select_dtypes("number").iloc[rows].astype(float).items()
    return next((str(k) for k, v in columns if np.allclose(v, values, 1e-10, 1e-12)), None)


def _read_offsets(source: Any, frame: pd.DataFrame, rows: IntArray) -> str:
    """Return the offset and the exposure as terms, so that new data can supply them."""
    terms = []
    for keyword in ("offset", "exposure"):  # statsmodels stores the logarithm of the exposure
        if (values := getattr(source, keyword, None)) is None:
            continue
        if keyword == "offset" and (name := _find_column(frame, rows, values)):
            terms.append(quote_name(name))
        elif name := _find_column(frame, rows, np.exp(np.minimum(values, 700))):
            terms.append(f"log({quote_name(name)})")
        else:
            raise _build_error(
                f"its {keyword} is neither a column of the data nor the logarithm of one, so new "
                "data could not supply it. Add it as a column, and fit again."
            )
    return f" + offset({' + '.join(terms)})" if terms else ""


def _read_weights(
    results: Any, frame: pd.DataFrame, rows: IntArray
) -> tuple[pd.DataFrame, Weighting]:
    """Return the frame, with a column of weights if it lacked one, and their type."""
    keywords = [
        keyword
        for keyword in ("freq_weights", "var_weights")
        if np.any(getattr(results.model, keyword, 1) != 1)
    ]
    if not keywords:
        return frame, Weighting()
    is_sampling = "var_weights" in keywords
    if len(keywords) > 1 or (
        is_sampling and getattr(results, "cov_type", None) not in ("HC0", "cluster")
    ):
        raise _build_error(
            "var_weights are supported only as sampling weights, with cov_type='HC0' and no "
            "freq_weights. Give counts of patients as freq_weights, or as 'events + non_events ~'."
        )
    values = getattr(results.model, keywords[0])
    if (name := _find_column(frame, rows, values)) is None:
        frame, name = _add_column(frame, rows, values, keywords[0])
    return frame, Weighting.from_options(name, "sampling" if is_sampling else "frequency")


def _add_column(
    frame: pd.DataFrame, rows: IntArray, values: Array, name: str
) -> tuple[pd.DataFrame, str]:
    """Return ``frame`` with ``values`` in ``rows`` of a new column, and that column's name."""
    while name in frame:
        name += "_"
    return frame.assign(**{name: pd.Series(values, rows).reindex(range(len(frame))).array}), name


def _read_clusters(
    results: Any, frame: pd.DataFrame, rows: IntArray, weighting: Weighting
) -> tuple[pd.DataFrame, Weighting]:
    """Return the frame and the weighting, with the ``groups`` of ``cov_type="cluster"``."""
    if getattr(results, "cov_type", None) != "cluster":
        return frame, weighting
    groups = results.cov_kwds["groups"]
    if np.shape(groups) != rows.shape:
        raise _build_error("its clusters are not one column. Cluster by the outer grouping.")
    name = getattr(groups, "name", None)
    if name not in frame or not np.array_equal(frame[name].iloc[rows], groups):
        frame, name = _add_column(frame, rows, np.asarray(groups), "cluster")
    return frame, replace(weighting, cluster=name)


def _verify_fit(results: Any, model: FittedModel, frame: pd.DataFrame) -> None:
    """Raise ``ClinpredError`` unless the columns, coefficients and predictions agree."""
    equation, expected_matrix = model.equation, results.model.exog
    inputs = equation.read_inputs(frame)
    matrix = equation.design.build_matrix(inputs)[0].T
    if matrix.shape != expected_matrix.shape or not np.allclose(matrix, expected_matrix):
        raise _build_error(
            f"its columns {format_values(results.model.exog_names)} are not reproduced from its "
            "data. patsy places knots and centres before it drops incomplete rows, and ignores "
            "weights: drop those rows or state the knots. Also remove unused levels."
        )
    # The tolerance allows for statsmodels' convergence criterion: 1% of a standard error.
    tolerance = 0.01 * np.sqrt(equation.compute_covariance().diagonal()) + 1e-10
    predictions, expected = equation.predict(inputs, None), np.asarray(results.predict())
    if not np.allclose(equation.coef, results.params, atol=tolerance) or not np.allclose(
        predictions, expected, 1e-3, 1e-4 * expected.std()
    ):
        raise _build_error(
            "its coefficients or predictions are not those of maximum likelihood on its data. It "
            "is penalised, constrained or unconverged, or its data have changed. To use its "
            "coefficients as they are, call from_coefficients."
        )


def _verify_covariance(results: Any, model: FittedModel) -> None:
    """Reject a type of covariance that the model lacks, and warn if standard errors change."""
    equation, cov_type = model.equation, getattr(results, "cov_type", None)
    is_robust = model.weighting.is_sampling or equation.is_risk_ratio
    if cov_type not in ("nonrobust", "cluster") and not (is_robust and cov_type == "HC0"):
        raise _build_error(
            f"cov_type={cov_type!r} would be lost. Fit it with the default covariance, or pass "
            "its params and cov_params() to from_coefficients."
        )
    errors = estimate_coefficients(equation)["se"]
    if not np.allclose(errors, results.bse, rtol=0.05):
        warn(
            "The coefficients equal those of statsmodels, but standard errors differ by over 5%. "
            "summary() states any robust covariance; otherwise it is that of R's glm."
        )
