"""The calculator: one offline HTML page that computes what ``predict_ci`` computes."""

import base64
import hashlib
from collections.abc import Mapping
from importlib import resources
from numbers import Real
from operator import methodcaller
from pathlib import Path
from typing import Any

import msgspec

from clinpred.errors import ClinpredError
from clinpred.export.disclosure import check_disclosure, redact_equation
from clinpred.export.javascript import serialize_for_javascript
from clinpred.export.published_ranges import round_ranges
from clinpred.families.baseline import Baseline
from clinpred.families.interpolated_baseline import check_separation
from clinpred.fitting.equation import Equation
from clinpred.fitting.fitted_model import FittedModel
from clinpred.messages import Option
from clinpred.metrics.paired import check_names
from clinpred.options import check_keys, check_mapping, check_proportion, check_text
from clinpred.reporting.calculator.form import build_fields, serialize_fixed_values
from clinpred.reporting.display_labels import DisplayLabels
from clinpred.reporting.message_catalog import CONFIDENCE_RULES, MESSAGES, PATIENT_LEVEL
from clinpred.reporting.pages import get_package_version, write_page
from clinpred.reporting.sentences import ExplanationConfig, list_horizons
from clinpred.tables.output_files import PathLike

_ASSET_FILES = {
    "script": (
        "calculator_engine.js",
        "calculator_stacked.js",
        "calculator_sentences.js",
        "calculator_page.js",
    ),
    "style": ("calculator.css",),
}


def write_calculator(
    models: Mapping[str, FittedModel],
    path: PathLike,
    *,
    title: str | None = None,
    labels: Mapping[Any, Any] | None = None,
    units: Mapping[str, str] | None = None,
    limits: Mapping[str, tuple[float, float]] | None = None,
    fixed: Mapping[str, Mapping[str, object]] | None = None,
    horizon: Any = None,
    threshold: Any = None,
    cutoffs: Any = None,
    level: float = 0.95,
    allow_disclosure: bool = False,
) -> Path:
    """Write the page. ``clinpred.calculator`` documents the parameters."""
    equations = {name: model.equation_with_uncertainty for name, model in models.items()}
    check_names(equations)
    level, units = check_proportion("level", level), check_mapping("units", units)
    display_labels = DisplayLabels.from_option(labels, list(equations.values()))
    check_keys("fixed", fixed := check_mapping("fixed", fixed), equations)
    horizons, thresholds, cutoffs = _distribute_options(equations, horizon, threshold, cutoffs)
    horizons = {name: list_horizons(equations[name], horizons.get(name)) for name in equations}
    if not allow_disclosure:
        equations = _redact_equations(models, horizons)
    records, inputs = [], []
    for name, equation in equations.items():
        variables = equation.design.variables
        record = {
            "name": name,
            "labels": [
                (variable.name, display_labels.get_column_label(variable.name))
                for variable in variables
            ],
            **serialize_fixed_values(fixed.get(name), equation, display_labels, units),
        }
        for time in horizons[name]:
            config = ExplanationConfig.from_options(
                equation, display_labels, time, thresholds.get(name), cutoffs.get(name), level
            )
            records.append(record | serialize_for_javascript(equation, time) | {"config": config})
        fixed_names = fixed.get(name) or ()
        inputs += [
            (variable, equation) for variable in variables if variable.name not in fixed_names
        ]
    data = {
        "fields": build_fields(inputs, display_labels, units, check_mapping("limits", limits)),
        "models": records,
        "levels": {"clinician": level, "patient": PATIENT_LEVEL},
        "messages": MESSAGES,
        "confidence_rules": CONFIDENCE_RULES,
    }
    has_risk = any(equation.outcome.is_risk for equation in equations.values())
    default_title = "Risk calculator" if has_risk else "Calculator"
    context = {
        "title": default_title if title is None else check_text("title", title),
        "data": msgspec.to_builtins(data, enc_hook=methodcaller("tolist")),
        "equations": equations,
        "version": get_package_version(),
    }
    return write_page("calculator.html", context | _read_assets(), path)


def _redact_equations(
    models: Mapping[str, FittedModel], horizons: Mapping[str, list[float]]
) -> dict[str, Equation]:
    """Check each distinct model, with all its horizons together, and round its ranges."""
    redacted: dict[Equation, Equation] = {}
    baseline_horizons: dict[Baseline, list[float]] = {}
    for name, model in models.items():
        equation = model.equation_with_uncertainty
        if equation not in redacted:
            check_disclosure(model)
            redacted[equation] = round_ranges(equation)
        for baseline in equation.baselines:
            baseline_horizons.setdefault(baseline, []).extend(horizons[name])
    for baseline, times in baseline_horizons.items():
        check_separation(baseline, times)
    for equation in redacted:
        if len(equation.baselines) > 1:  # The page needs the hazards at all earlier times.
            redacted[equation] = redact_equation(equation, baseline_horizons[equation.baselines[0]])
    return {name: redacted[model.equation_with_uncertainty] for name, model in models.items()}


def _distribute_options(
    equations: Mapping[str, Equation], horizon: Any, threshold: Any, cutoffs: Any
) -> list[Mapping[str, Any]]:
    """Return the three options by model name. A shared value goes to the models that accept it."""
    timed_names = [name for name in equations if equations[name].outcome.is_timed]
    risk_names = [name for name in equations if equations[name].outcome.is_risk]
    outcomes = {equation.outcome.text for equation in equations.values()}
    if isinstance(threshold, Real) and not risk_names and len(outcomes) > 1:
        raise ClinpredError(
            t"The outcomes differ in their units. Pass {Option('threshold')}{{name: value}}."
        )
    options = []
    for option, value, names in (
        ("horizon", horizon, timed_names),
        ("threshold", threshold, risk_names),
        ("cutoffs", cutoffs, risk_names),
    ):
        is_by_name = isinstance(value, Mapping)
        if is_by_name and option == "cutoffs":  # It may instead map categories to numbers.
            is_by_name = not all(isinstance(item, Real) for item in value.values())
        options.append(value if is_by_name else dict.fromkeys(names or equations, value))
        check_keys(option, options[-1], equations)
    return options


def _read_assets() -> dict[str, Any]:
    """Return the script and the style, with the hashes that the Content-Security-Policy allows."""
    directory, assets = resources.files("clinpred.reporting") / "templates", dict[str, Any]()
    for key, names in _ASSET_FILES.items():
        text = "".join((directory / name).read_text(encoding="utf-8") for name in names)
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        assets |= {key: text, f"{key}_hash": f"sha256-{digest}"}
    return assets
