"""The validation results that a report shows: one for each cohort and horizon."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from clinpred.families.outcome import Outcome
from clinpred.metrics.predictions import Predictions
from clinpred.reporting.report.document import (
    SHORT_LABELS,
    Cell,
    Table,
    format_inline,
    format_list,
    format_metric,
    join_unique,
)
from clinpred.result import format_percent
from clinpred.validation.external.validation import Validation
from clinpred.validation.groups.subgroups import Subgroups
from clinpred.validation.internal.result import InternalValidation

MIN_SLOPE = 0.9
"""A corrected calibration slope below this signals overfitting."""
MIN_PATIENTS = 10
"""The minimum number of patients for a calibration point, a ROC step or a subgroup's row."""
MAX_DESCRIBED_COHORTS = 3
"""With more cohorts, an answer summarises them instead of giving a sentence for each."""
NO_PATIENTS = (
    "Not known. A published or saved model holds no patients, and no validation cohort was given."
)
_BASIS_LABELS = {"apparent": "apparent", "internal": "corrected for optimism", "external": ""}


@dataclass(frozen=True, eq=False)
class Evidence:
    """The performance in one cohort at one horizon.

    ``prefix`` begins a sentence, as in "In the validation cohort". ``frame`` is the cohort before
    exclusions. ``horizon_suffix``, such as " by time 5", is empty unless the report has several
    horizons. Whatever the horizons share is stated once, where ``is_last_horizon``.
    """

    name: str
    prefix: str
    basis: Literal["apparent", "internal", "external"]
    result: Validation | InternalValidation
    frame: pd.DataFrame | None = None
    groups: Subgroups | None = None
    caution: str = ""
    horizon_suffix: str = ""
    is_last_horizon: bool = True

    @property
    def predictions(self) -> Predictions:
        """The outcomes and predictions."""
        return self.result.predictions

    @property
    def outcome(self) -> Outcome:
        """The definition of the outcome."""
        return self.predictions.outcome

    @property
    def is_apparent(self) -> bool:
        """Whether the model was fitted or recalibrated on these patients."""
        return self.basis == "apparent"

    @property
    def header(self) -> Cell:
        """The row header: the name, any horizon, and the basis."""
        return Cell(self.name + self.horizon_suffix, _BASIS_LABELS[self.basis])

    @property
    def label(self) -> str:
        """The header in one line."""
        name, basis, _ = self.header
        return f"{name} ({basis})" if basis else name

    @property
    def limiting_count(self) -> int:
        """The number of events, or of non-events if smaller; of patients for a measurement."""
        return self.outcome.count_limiting_cases(self.predictions.n, self.predictions.events)

    @property
    def primary_metric(self) -> str:
        """The name of the metric of discrimination."""
        if self.outcome.is_risk:
            return "auc"
        return "r2" if self.outcome.is_continuous else "r2_deviance"

    @property
    def mean_metric(self) -> str:
        """The name of the metric of calibration in the large."""
        return "calibration_intercept" if self.outcome.is_continuous else "oe_ratio"

    def get_interval(self, metric: str) -> list[float]:
        """Return the estimate, lower limit and upper limit of ``metric``."""
        return self.result.table.loc[metric].tolist()[:3]

    def format_cell(self, metric: str) -> Cell:
        """Return ``metric`` for a table."""
        return format_metric(metric, self.get_interval(metric), self.outcome.is_risk)

    def format_inline(self, metric: str) -> str:
        """Return ``metric`` for a sentence."""
        return format_inline(self.format_cell(metric), self.result.level)


def format_horizons(horizons: Sequence[float], labels: dict[float, str]) -> str:
    """Return ``by time 1 and 5``, or ``within one year and five years`` if there are ``labels``."""
    texts = (labels.get(horizon, f"{horizon:g}") for horizon in horizons)
    return f"{'within' if labels else 'by time'} {format_list(texts)}"


def mark_horizons(evidence: list[Evidence], labels: dict[float, str]) -> list[Evidence]:
    """Return ``evidence`` with each horizon named in its texts, if there are several."""
    horizons = [item.predictions.horizon or 0 for item in evidence]
    if len(set(horizons)) < 2:
        return evidence
    return [
        replace(
            item,
            horizon_suffix=(suffix := f" {format_horizons([horizon], labels)}"),
            prefix=item.prefix + suffix,
            is_last_horizon=horizon == horizons[-1],
        )
        for item, horizon in zip(evidence, horizons, strict=True)
    ]


def split_by_horizon(evidence: Sequence[Evidence]) -> list[list[Evidence]]:
    """Return a list for each horizon, in increasing order."""
    suffixes = dict.fromkeys(item.horizon_suffix for item in evidence)
    return [[item for item in evidence if item.horizon_suffix == suffix] for suffix in suffixes]


def select_strongest(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Return the external evidence if there is any, else the internal, else the apparent."""
    for basis in ("external", "internal"):
        if selected := [item for item in evidence if item.basis == basis]:
            return selected
    return list(evidence)


def build_answer(evidence: Sequence[Evidence], summarise: Callable[[list[Evidence]], str]) -> str:
    """Return ``summarise`` of the strongest evidence at each horizon, without duplicates."""
    answers = map(summarise, split_by_horizon(select_strongest(evidence)))
    return join_unique(answers, "\n") or NO_PATIENTS


def build_metrics_table(
    evidence: Sequence[Evidence], topic: str, metrics: Sequence[str], note: str
) -> Table:
    """Return a row for each cohort and horizon, with those ``metrics`` that the target has."""
    first = evidence[0].result
    metrics = [name for name in metrics if name in first.table.index]
    header = ["Data", *(SHORT_LABELS[name] for name in metrics)]
    rows: list[list] = [[item.header, *map(item.format_cell, metrics)] for item in evidence]
    if len(metrics) == 1:
        header += ["Patients", "Events"]
        for row, item in zip(rows, evidence, strict=True):
            tested = getattr(item.result, "held_out", item.result)
            row += [f"{tested.n:,}", f"{tested.events:,}"]
    return Table(f"{topic}, with {format_percent(first.level)} intervals.", header, rows, note)
