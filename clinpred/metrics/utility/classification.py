"""Patients classified by their risk: the 2x2 table at a threshold, and risk groups."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.messages import Option
from clinpred.metrics.calibration.grouped import (
    compute_group_means,
    compute_inflated_variance,
    count_patients,
    estimate_proportion,
)
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.utility.positives import (
    check_thresholds,
    compute_class_fractions,
    is_followup_too_short,
)
from clinpred.numerics.arrays import Array, BoolArray, FloatArray, divide_or_nan
from clinpred.numerics.inference.cell_intervals import count_thresholds_reached
from clinpred.numerics.tolerance import is_at_least
from clinpred.options import check_proportion
from clinpred.result import INTERVAL_COLUMNS, Measures, Result, format_percent
lazy from clinpred.plots.risk_groups import plot_risk_groups

MAX_CUTOFFS = 100
_SHORT_FOLLOWUP = "is blank where a group's follow-up ends before the horizon."


@dataclass(frozen=True, repr=False, eq=False)
class Classification(Result):
    """The accuracy of classifying patients at a risk threshold.

    Intervals are Wilson's, on the effective sample size under censoring, sampling weights or
    clusters.

    Attributes
    ----------
    threshold : float
        The lowest risk that is positive.
    table : pandas.DataFrame
        The 2x2 table, in patients.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.validate().classify(0.2).table
              event  no event
    positive    241       412
    negative    330      3045
    """

    threshold: float
    table: pd.DataFrame
    measures: pd.DataFrame
    patients: str
    remarks: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """Return ``sensitivity``, ``specificity``, ``ppv`` and ``npv``, with their limits."""
        return self.measures.copy()

    @property
    def title(self) -> str:
        return f"Positive at a risk of {format_percent(self.threshold)} or more: {self.patients}"

    @property
    def notes(self) -> tuple[str, ...]:
        (tp, fp), (fn, tn) = ([f"{n:,.0f}" for n in row] for row in self.table.to_numpy())
        counts = f"Positives: {tp} true, {fp} false. Negatives: {tn} true, {fn} false."
        if self.table.to_numpy().dtype.kind == "f":
            counts += " These are estimates, which allow for censoring or sampling weights."
        return (counts, *self.remarks) if self.table.notna().all(axis=None) else self.remarks


@dataclass(frozen=True, repr=False, eq=False)
class RiskGroups(Measures):
    """The patients, mean ``expected`` risk and observed risk in each band of predicted risk.

    ``estimate`` is the observed risk, with Wilson's interval.

    Examples
    --------
    >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
    >>> model.validate().risk_groups([0.2]).to_frame()["n"].to_dict()
    {'<20%': 3375, '>=20%': 653}
    """

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the observed and the expected risk of each group.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> model = cp.ClinicalModel("rel ~ stage + histol + age", cp.datasets.load("nwtco")).fit()
        >>> ax = model.validate().risk_groups([0.1, 0.3]).plot()
        """
        return plot_risk_groups(self.table, ax)

    def _build_display_table(self) -> pd.DataFrame:
        return self.table.rename(columns={"estimate": "observed"})


def classify_predictions(
    predictions: Predictions, threshold: float, level: float = 0.95
) -> Classification:
    """Return the 2x2 table and its measures, with risk >= ``threshold`` as positive.

    For a time to event, the positives and the negatives are each split by their own observed risk,
    so the counts are estimates.
    """
    level = check_proportion("level", level)
    predictions.outcome.require_risk("A 2x2 table")
    is_positive = is_at_least(predictions.risk, check_proportion("threshold", threshold))
    masks = [is_positive, ~is_positive]
    class_fractions = [compute_class_fractions(predictions, mask) for mask in masks]
    cells, influence = map(np.concatenate, zip(*class_fractions, strict=True))
    cells[np.repeat([is_followup_too_short(predictions, mask) for mask in masks], 2)] = np.nan
    measures = _estimate_accuracy(predictions, is_positive, cells, influence, level)
    counts = cells.reshape(2, 2)[:, ::-1] * predictions.total_weight
    table = pd.DataFrame(
        round_exact_counts(predictions, counts), ["positive", "negative"], ["event", "no event"]
    )
    missing_note = (
        f"A measure {_SHORT_FOLLOWUP}"
        if np.isnan(cells).any()
        else "A share of no patients is blank."
    )
    notes = _collect_notes(predictions, missing_note if measures.estimate.isna().any() else None)
    return Classification(
        threshold, table, measures.rename_axis("measure"), predictions.describe(), notes
    )


def _estimate_accuracy(
    predictions: Predictions,
    is_positive: BoolArray,
    cells: FloatArray,
    influence: FloatArray,
    level: float,
) -> pd.DataFrame:
    """Return the metrics from ``cells``: false and true positives, true and false negatives."""
    is_event = predictions.response > 0
    layout = {
        "sensitivity": (1, 3, is_event),
        "specificity": (2, 0, ~is_event),
        "ppv": (1, 0, is_positive),
        "npv": (2, 3, ~is_positive),
    }
    rows = {}
    for name, (correct, incorrect, members) in layout.items():
        total = cells[correct] + cells[incorrect]
        ratio_influence = divide_or_nan(
            cells[incorrect] * influence[correct] - cells[correct] * influence[incorrect], total**2
        )
        effective_size = predictions.compute_effective_size(members)
        proportion = divide_or_nan(cells[correct], total)
        variance = compute_inflated_variance(predictions, ratio_influence, members, level)
        rows[name] = np.array(estimate_proportion(proportion, variance, effective_size, level))
    return pd.DataFrame.from_dict(rows, "index", columns=INTERVAL_COLUMNS)


def build_risk_groups(predictions: Predictions, cutoffs: object, level: float = 0.95) -> RiskGroups:
    """Return the groups between ``cutoffs``. A risk equal to a cut-off is in the higher group."""
    level, edges = check_proportion("level", level), check_cutoffs(cutoffs)
    predictions.outcome.require_risk("A table of risk groups")
    codes, group_count = count_thresholds_reached(predictions.risk, edges), len(edges) + 1
    table = compute_group_means(predictions, codes, group_count, level).rename(
        columns={"predicted": "expected"}
    )
    table.insert(
        1, "share", np.bincount(codes, predictions.weights, group_count) / predictions.total_weight
    )
    table.insert(2, "events", count_patients(predictions, codes, group_count, predictions.response))
    table.index = pd.Index(format_band_names(edges), name="risk")
    has_short_followup = bool((table["estimate"].isna() & (table["share"] > 0)).any())
    notes = _collect_notes(
        predictions, f"Observed risk {_SHORT_FOLLOWUP}" if has_short_followup else None
    )
    return RiskGroups(table, f"Risk groups: {predictions.describe()}", notes)


def check_cutoffs(cutoffs: object) -> FloatArray:
    """Return ``cutoffs`` in ascending order, if they are strictly between 0 and 1."""
    edges = np.unique(check_thresholds("cutoffs", cutoffs))
    if edges[0] == 0 or len(edges) > MAX_CUTOFFS:
        raise ClinpredError(
            t"{Option('cutoffs')} must be 1 to {MAX_CUTOFFS} risks between the groups. Leave out "
            t"0 and 1."
        )
    return edges


def format_band_names(edges: FloatArray) -> list[str]:
    """Return ``<5%``, ``5% to <20%``, ``>=20%``."""
    names = [format_percent(edge) for edge in edges]
    return [f"<{names[0]}", *(f"{a} to <{b}" for a, b in pairwise(names)), f">={names[-1]}"]


def round_exact_counts(predictions: Predictions, counts: FloatArray) -> Array:
    """Return ``counts`` as integers, unless they are estimates."""
    return counts if predictions.is_estimated else counts.round().astype(int)


def _collect_notes(predictions: Predictions, missing_note: str | None) -> tuple[str, ...]:
    notes = [missing_note] if missing_note else []
    if predictions.is_apparent:
        notes.append("These are apparent figures, from the data that the model was fitted to.")
    return (*notes, *predictions.describe_rows())
