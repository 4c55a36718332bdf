"""A sample size, with the criteria behind it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from clinpred.result import INTERVAL_COLUMNS, Result
from clinpred.sample_size.criteria import round_up_size


class Criterion(NamedTuple):
    """One aim, and the number of patients that it requires."""

    name: str
    n: int
    aim: str


@dataclass(frozen=True, repr=False, eq=False)
class SampleSize(Result):
    """The smallest sample size that meets every criterion, with the size for each.

    Examples
    --------
    >>> size = cp.sample_size.development(parameters=10, prevalence=0.1, auc=0.75)
    >>> size.n == max(size.criteria.values())
    True
    """

    purpose: str
    requirements: tuple[Criterion, ...]
    event_proportion: float | None
    assumptions: tuple[str, ...] = ()

    @property
    def criteria(self) -> dict[str, int]:
        """Patients needed, by criterion."""
        return {criterion.name: criterion.n for criterion in self.requirements}

    @property
    def n(self) -> int:
        """Patients needed."""
        return max(self.criteria.values())

    @property
    def events(self) -> int | None:
        """Events expected among ``n`` patients, rounded up. None for a continuous outcome."""
        return (
            None if self.event_proportion is None else round_up_size(self.n * self.event_proportion)
        )

    @property
    def title(self) -> str:
        events = "" if self.events is None else f" with {self.events:,} events"
        return f"Sample size for {self.purpose}: {self.n:,} patients{events}"

    @property
    def notes(self) -> tuple[str, ...]:
        return self.assumptions

    def to_frame(self) -> pd.DataFrame:
        """Return the size that each criterion requires.

        Returns
        -------
        pandas.DataFrame
            A row per criterion: the size as ``estimate``, ``events`` and ``aim``. A size has no
            interval, so ``lower`` and ``upper`` are NaN.

        Examples
        --------
        >>> size = cp.sample_size.development(parameters=10, prevalence=0.1, auc=0.75)
        >>> size.to_frame().index.tolist()
        ['shrinkage', 'optimism', 'overall_risk']
        """
        frame = pd.DataFrame(self.requirements, columns=["criterion", "estimate", "aim"])
        event_proportion = self.event_proportion
        events = (
            np.nan
            if event_proportion is None
            else [round_up_size(n * event_proportion) for n in frame["estimate"]]
        )
        frame = frame.assign(lower=np.nan, upper=np.nan, events=events).set_index("criterion")
        return frame[[*INTERVAL_COLUMNS, "events", "aim"]]

    def _build_display_table(self) -> pd.DataFrame:
        frame = self.to_frame().dropna(axis="columns").rename_axis(None)
        return frame.rename(columns={"estimate": "patients"})
