"""The public function that writes a calculator for several models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clinpred.errors import ClinpredError
from clinpred.model import ClinicalModel, get_fitted_model
from clinpred.tables.output_files import PathLike
lazy from clinpred.reporting.calculator import write_calculator


def calculator(
    models: Mapping[str, ClinicalModel],
    path: PathLike,
    *,
    title: str | None = None,
    labels: Mapping[Any, Any] | None = None,
    units: Mapping[str, str] | None = None,
    limits: Mapping[str, tuple[float, float]] | None = None,
    fixed: Mapping[str, Mapping[str, object]] | None = None,
    horizon: float | Sequence[float] | Mapping[str, Any] | None = None,
    threshold: float | Mapping[str, float] | None = None,
    cutoffs: Sequence[float] | Mapping[str, Any] | None = None,
    level: float = 0.95,
    allow_disclosure: bool = False,
) -> Path:
    """Write one offline HTML page with one form and a result for each model and horizon.

    The page computes the values of ``predict_ci`` and the sentences of ``explain``. Each of
    ``horizon``, ``threshold`` and ``cutoffs`` is either one value for all the models that accept
    it, or ``{model name: value}``.

    Parameters
    ----------
    models : dict of str to ClinicalModel
        Fitted models by display name. One model may appear under several names.
    path : str or Path
        The output file, ending in ``.html``.
    title : str, optional
        The heading of the page.
    labels : dict, optional
        Labels of a column (``{"age": "Age"}``), a column and its values
        (``{"sex": ("Sex", {0: "Female", 1: "Male"})}``), the event (``{"died": "Death"}``) and
        each horizon (``{1826: "5 years"}``).
    units : dict of str to str, optional
        The unit displayed beside a column's label.
    limits : dict of str to (float, float), optional
        The minimum and maximum that a field accepts. The default is the development range,
        widened by its width on each side.
    fixed : dict, optional
        ``{model name: {column: value}}`` sets an input, such as a treatment, in place of the form.
    horizon : float, sequence of float or dict, optional
        The times at which a time-to-event model gives a risk.
    threshold : float or dict, optional
        Adds the probability that the true value is at least ``threshold``.
    cutoffs : sequence of float or dict, optional
        The boundaries of risk categories, or ``{category: lower bound}``.
    level : float, default 0.95
        The confidence level of the clinician's interval.
    allow_disclosure : bool, default False
        Accept models and horizons that ``save`` rejects because they disclose a patient, and
        leave predictor ranges unrounded.

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> data = cp.datasets.load("gbsg")
    >>> model = cp.ClinicalModel("Surv(rfstime, status) ~ nodes + hormon", data).fit()
    >>> cp.calculator(
    ...     {"Untreated": model, "Treated": model},
    ...     "recurrence.html",
    ...     fixed={"Untreated": {"hormon": 0}, "Treated": {"hormon": 1}},
    ...     horizon=[365, 1826],
    ...     labels={"status": "Recurrence", 365: "1 year", 1826: "5 years"},
    ... ).name
    'recurrence.html'
    """
    if not isinstance(models, Mapping) or not all(
        isinstance(model, ClinicalModel) for model in models.values()
    ):
        raise ClinpredError("models must hold fitted models by name, as in {'Death': model}.")
    return write_calculator(
        {name: get_fitted_model(model) for name, model in models.items()}, path, title=title,
        labels=labels, units=units, limits=limits, fixed=fixed, horizon=horizon,
        threshold=threshold, cutoffs=cutoffs, level=level, allow_disclosure=allow_disclosure,
    )  # fmt: skip
