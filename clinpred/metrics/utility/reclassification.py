"""How patients move between risk groups when one model replaces another."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clinpred.errors import ClinpredError, DataError
from clinpred.metrics.paired import check_paired, collect_shared_notes
from clinpred.metrics.predictions import Predictions
from clinpred.metrics.utility.classification import (
    check_cutoffs,
    format_band_names,
    round_exact_counts,
)
from clinpred.metrics.utility.positives import (
    compute_class_fractions,
    compute_patient_fraction,
    is_followup_too_short,
)
from clinpred.numerics.arrays import FloatArray, IntArray
from clinpred.numerics.inference.cell_intervals import (
    compute_cell_interval,
    count_thresholds_reached,
)
from clinpred.numerics.inference.intervals import compute_student_quantile
from clinpred.numerics.tolerance import is_above, is_below, snap_to
from clinpred.options import check_choice, check_proportion
from clinpred.result import INTERVAL_COLUMNS, Result, format_percent

_GAIN = np.array([[1, 0, -1], [-1, 0, 1]])
"""The gain from a lower, unchanged or higher risk (columns), for a non-event and an event."""


@dataclass(frozen=True, repr=False, eq=False)
class Reclassification(Result):
    """Net reclassification and integrated discrimination improvement over the first model.

    ``nri_events`` is the proportion of events that move up minus the proportion that move down,
    and ``nri_nonevents`` the reverse for non-events. ``nri_additive`` is their sum (-2 to 2).
    ``nri_absolute`` is the net proportion of all patients moved correctly (-1 to 1). ``idi`` is the
    gain in the mean risk of events minus that of non-events. For a time to event, patients who move
    are divided by their observed risk, and the IDI uses censoring weights.

    References
    ----------
    Pencina MJ, D'Agostino RB Sr, D'Agostino RB Jr, Vasan RS (2008). Evaluating the added predictive
    ability of a new marker. Statistics in Medicine 27, 157-172.

    Examples
    --------
    >>> data = cp.datasets.load("nwtco")
    >>> data["old"] = 0.06 * data["stage"]
    >>> data["new"] = data["old"] * data["histol"] ** 1.5
    >>> result = cp.compare(["old", "new"], data, outcome="rel").reclassification([0.2])
    >>> result.to_frame()["estimate"].round(3)
    measure
    nri_events       0.208
    nri_nonevents   -0.042
    nri_additive     0.167
    nri_absolute    -0.006
    idi              0.086
    Name: estimate, dtype: float64
    """

    named: Mapping[str, Predictions]
    cutoffs: FloatArray | None
    measures: pd.DataFrame
    has_short_followup: bool

    def to_frame(self) -> pd.DataFrame:
        """Return each measure and ``model``, with ``estimate``, ``lower`` and ``upper``."""
        return self.measures.copy()

    def table(self, model: str | None = None) -> pd.DataFrame:
        """Cross-tabulate the risk groups under the first model and another.

        Parameters
        ----------
        model : str, optional
            The other model. It is required if there are several.

        Returns
        -------
        pandas.DataFrame
            Patients by outcome and first group (rows), and by new group (columns).

        Examples
        --------
        >>> data = cp.datasets.load("nwtco")
        >>> data["old"] = 0.06 * data["stage"]
        >>> data["new"] = data["old"] * data["histol"] ** 1.5
        >>> comparison = cp.compare(["old", "new"], data, outcome="rel")
        >>> comparison.reclassification([0.2]).table().loc["event"]
        new    <20%  >=20%
        old
        <20%    339    119
        >=20%     0    113
        """
        first, *others = self.named
        if self.cutoffs is None:
            raise ClinpredError("A reclassification table needs groups. Pass cutoffs.")
        model = check_choice(
            "model", others[0] if model is None and len(others) == 1 else model, others
        )
        old, names = self.named[first], format_band_names(self.cutoffs)
        cell_codes = count_thresholds_reached(old.risk, self.cutoffs) * len(names)
        cell_codes += count_thresholds_reached(self.named[model].risk, self.cutoffs)
        index = pd.MultiIndex.from_product([["event", "no event"], names], names=["outcome", first])
        counts = _count_cells(old, cell_codes, len(names) ** 2).reshape(-1, len(names))
        return pd.DataFrame(counts, index, pd.Index(names, name=model))

    @property
    def title(self) -> str:
        name, first = next(iter(self.named.items()))
        description = (
            "without groups"
            if self.cutoffs is None
            else "at " + ", ".join(map(format_percent, self.cutoffs))
        )
        return f"Reclassification {description}, against {name}: {first.describe()}"

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [
            "nri_additive weighs events and non-events equally, however few the events, so it can "
            "flatter. nri_absolute is the net share of all patients who move the right way."
        ]
        if any(predictions.is_apparent for predictions in self.named.values()):
            notes.append(
                "These figures are apparent: they favour the larger model, and the intervals do "
                "not allow for the fitting. Judge an added term by the likelihood-ratio test."
            )
        if self.has_short_followup:
            notes.append(
                "Follow-up of those who move up, or down, ends before the horizon. Their last "
                "observed risk is used."
            )
        return (*notes, *collect_shared_notes(self.named.values()))


def compute_reclassification(
    named: Mapping[str, Predictions], cutoffs: object = None, level: float = 0.95
) -> Reclassification:
    """Compare each model with the first. Without ``cutoffs``, any change of risk counts."""
    old, level = check_paired(named, 2), check_proportion("level", level)
    old.outcome.require_risk("Reclassification")
    if np.ptp(old.response[old.censoring_weights > 0]) == 0:
        raise DataError(
            f"Reclassification needs patients with and without the event, but there are "
            f"{old.describe()}. Give data with both."
        )
    edges = None if cutoffs is None else check_cutoffs(cutoffs)
    ranks = [
        predictions.risk if edges is None else count_thresholds_reached(predictions.risk, edges)
        for predictions in named.values()
    ]
    rows, has_short_followup = [], False
    for (name, new), rank in list(zip(named.items(), ranks, strict=True))[1:]:
        direction = is_above(rank, ranks[0]).astype(int) - is_below(rank, ranks[0])
        has_short_followup |= is_followup_too_short(old, direction < 0) or is_followup_too_short(
            old, direction > 0
        )
        measures = _compute_nri(old, direction, level) | {"idi": _compute_idi(old, new, level)}
        rows += [(measure, name, *map(float, limits)) for measure, limits in measures.items()]
    table = pd.DataFrame(rows, columns=["measure", "model", *INTERVAL_COLUMNS])
    return Reclassification(dict(named), edges, table.set_index("measure"), has_short_followup)


def _compute_nri(
    predictions: Predictions, direction: IntArray, level: float
) -> dict[str, FloatArray]:
    (down, down_influence), (up, up_influence) = (
        compute_class_fractions(predictions, direction < 0),
        compute_class_fractions(predictions, direction > 0),
    )
    total, total_influence = compute_class_fractions(predictions, np.ones(len(direction), bool))
    net, net_influence = _GAIN[:, 2] * (up - down), _GAIN[:, 2:] * (up_influence - down_influence)
    patient_fraction = compute_patient_fraction(predictions)[:, None]
    counts = (np.stack([down, total - down - up, up], -1) / patient_fraction).ravel()

    student_factor = predictions.compute_student_factor(level)

    def compute_limits(
        value: float, influence: FloatArray, cell_influences: FloatArray, bound: int
    ) -> FloatArray:
        se = np.sqrt(predictions.compute_variance(influence)) * student_factor
        interval = compute_cell_interval(
            value, se, (cell_influences * patient_fraction).ravel(), counts, level
        )
        return np.clip([value, *interval], -bound, bound)

    nri = net / total
    nri_influence = (net_influence - nri[:, None] * total_influence) / total[:, None]
    cell_influences = (_GAIN - nri[:, None]) / total[:, None]
    return {
        "nri_events": compute_limits(nri[1], nri_influence[1], cell_influences * [[0], [1]], 1),
        "nri_nonevents": compute_limits(nri[0], nri_influence[0], cell_influences * [[1], [0]], 1),
        "nri_additive": compute_limits(nri.sum(), nri_influence.sum(0), cell_influences, 2),
        "nri_absolute": compute_limits(net.sum(), net_influence.sum(0), _GAIN - net.sum(), 1),
    }


def _compute_idi(old: Predictions, new: Predictions, level: float) -> FloatArray:
    """Return the IDI with Student's limits, since a few events can dominate its variance."""
    value, influence = 0.0, np.zeros(len(old.y))
    for sign, members in ((1, old.response), (-1, 1 - old.response)):
        fraction, fraction_influence = old.compute_mean(members)
        gain, gain_influence = old.compute_mean(members * (snap_to(new.risk, old.risk) - old.risk))
        value += sign * gain / fraction
        influence += sign * (gain_influence - gain / fraction * fraction_influence) / fraction
    t = compute_student_quantile(old.compute_degrees_of_freedom(influence), level)
    return value + np.array([0, -t, t]) * np.sqrt(old.compute_variance(influence))


def _count_cells(predictions: Predictions, cell_codes: IntArray, cell_count: int) -> FloatArray:
    """Return the events and non-events in each cell; estimates under censoring."""
    total = np.bincount(cell_codes, predictions.weights, cell_count)
    events = np.bincount(cell_codes, predictions.weights * predictions.response, cell_count).astype(
        float
    )
    if predictions.outcome.is_timed:
        for code in np.flatnonzero(total):
            events[code] = (
                np.nan
                if is_followup_too_short(predictions, cell_codes == code)
                else total[code] * predictions.estimate_observed(cell_codes == code)[0]
            )
    return round_exact_counts(predictions, np.stack([events, total - events]))
