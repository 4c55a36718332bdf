"""Complementary suppression: the further cells to hide so that no total determines a count.

A hidden count is protected when a perturbation of hidden cells changes it by 1 and changes no
total. The perturbed table is then consistent with everything that was published.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray
from clinpred.suppression.margins import Margins

MAX_CANDIDATES = 1024
"""The opposite corners that are tried for one cell's hypercube."""
MAX_SOLVER_WORK = 400_000
"""The limit on the work of one pass of linear programs. Above it, all movable cells are hidden."""


class Directions(NamedTuple):
    """Masks of the cells whose count may change by +1 and by -1 in a perturbation."""

    can_increase: BoolArray
    can_decrease: BoolArray


@dataclass(frozen=True, eq=False)
class Requirement:
    """One kind of count, to be protected in every hidden cell where ``is_required`` is true.

    ``tiers`` are tried in order, from the one that assumes the best-informed reader. The first is
    a preference: the second allows all its perturbations.
    """

    is_required: BoolArray
    tiers: Sequence[Directions]


class SuppressionPattern:
    """The mask ``is_suppressed``, which grows from the primary cells in order of ``ranks``."""

    def __init__(self, margins: Margins, is_primary: BoolArray, ranks: IntArray) -> None:
        self.margins, self.is_suppressed = margins, is_primary.copy()
        self._costs = 1 + ranks / len(ranks)
        self._order = np.argsort(ranks)

    def complete_mask(
        self, requirements: Sequence[Requirement], counts: FloatArray, max_small_count: int
    ) -> BoolArray:
        """Hide cells until every requirement holds, and return the mask.

        No group's hidden cells may sum to 1 to ``max_small_count`` in a row of ``counts``, since
        that sum follows from the group's total.
        """
        is_checked = np.zeros(len(self.is_suppressed), bool)
        while (is_unchecked := self.is_suppressed & ~is_checked).any():
            is_checked |= is_unchecked
            for requirement in requirements:
                self._protect_cells(is_unchecked & requirement.is_required, requirement.tiers)
            for groups in self.margins.groupings:
                self._extend_groups(groups, counts, max_small_count)
        return self.is_suppressed

    def _protect_cells(self, is_pending: BoolArray, tiers: Sequence[Directions]) -> None:
        """Protect the ``is_pending`` cells, and clear them from that mask."""
        for tier in tiers:
            if not is_pending.any():
                return
            is_movable = self.margins.find_movable(*tier)
            directions = Directions(tier.can_increase & is_movable, tier.can_decrease & is_movable)
            self._clear_protected(is_pending, directions)
            for cell in map(int, np.flatnonzero(is_pending & is_movable)):
                if is_pending[cell]:
                    corners = self._find_cheapest_hypercube(cell, directions)
                    self.is_suppressed[corners], is_pending[corners] = True, False
            remaining = np.flatnonzero(is_pending & is_movable)
            if (
                len(remaining) * self.margins.estimate_work(int(is_movable.sum()))
                <= MAX_SOLVER_WORK
            ):
                self._solve_cells(remaining, is_pending, directions)
            elif tier is not tiers[0]:
                self.is_suppressed |= is_movable  # contains every perturbation that exists

    def _solve_cells(self, cells: IntArray, is_pending: BoolArray, directions: Directions) -> None:
        for cell in cells:
            if is_pending[cell]:
                costs = np.where(self.is_suppressed, 1e-3, self._costs)
                perturbed = self.margins.solve_perturbation(cell, *directions, costs)
                self.is_suppressed[perturbed], is_pending[cell] = True, not len(perturbed)

    def _clear_protected(self, is_pending: BoolArray, directions: Directions) -> None:
        """Clear the cells that lie in a hypercube of hidden cells, by a random search."""
        up, down = (self.is_suppressed & allowed for allowed in directions)
        usable, generator = np.flatnonzero(up | down), np.random.default_rng(0)
        for _ in range(32):
            if not len(cells := usable[is_pending[usable]]):
                return
            cells = np.repeat(cells, min(len(usable), 1 + 4096 // len(cells)))
            opposites = generator.choice(usable, len(cells))
            corners, is_valid = self.margins.find_hypercubes(cells, opposites, up, down)
            if not is_valid.any():
                return
            is_pending[corners[:, is_valid]] = False

    def _find_cheapest_hypercube(self, cell: int, directions: Directions) -> IntArray:
        """Return the corners of the hypercube whose newly hidden cells cost least, or no cells."""
        usable = (directions.can_increase | directions.can_decrease) & self.margins.find_peers(cell)
        opposites = self._order[usable[self._order]]
        is_suppressed = self.is_suppressed[opposites]
        opposites = np.append(
            opposites[is_suppressed][:MAX_CANDIDATES], opposites[~is_suppressed][:MAX_CANDIDATES]
        )
        cells = np.full(len(opposites), cell)
        corners, is_valid = self.margins.find_hypercubes(cells, opposites, *directions)
        if not is_valid.any():
            return cells[:0]
        corners = corners[:, is_valid]
        return corners[:, (self._costs[corners] * ~self.is_suppressed[corners]).sum(0).argmin()]

    def _extend_groups(self, groups: IntArray, counts: FloatArray, max_small_count: int) -> None:
        """Hide one more cell in each group that has a small hidden sum or one hidden cell."""
        for values in counts:
            sums = np.bincount(groups, values * self.is_suppressed)
            self._suppress_first(
                groups, ((sums > 0) & (sums <= max_small_count))[groups] & (values > 0)
            )
        self._suppress_first(groups, (np.bincount(groups, self.is_suppressed) == 1)[groups])

    def _suppress_first(self, groups: IntArray, is_eligible: BoolArray) -> None:
        cells = self._order[(is_eligible & ~self.is_suppressed)[self._order]]
        self.is_suppressed[cells[np.unique(groups[cells], return_index=True)[1]]] = True
