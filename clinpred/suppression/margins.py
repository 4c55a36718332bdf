"""The totals of a table, and perturbations of its cells that leave every total unchanged."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
import pandas as pd
lazy from scipy import optimize, sparse

from clinpred.numerics.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Margins:
    """The cells of a table, which may be sparse, as ``codes`` of shape (column, cell).

    A margin groups the cells by a subset of the columns. The empty subset is the grand total.
    """

    codes: IntArray

    @classmethod
    def from_index(cls, index: pd.Index) -> Margins:
        """Build from one index entry per cell. Levels that are equivalent count as one column."""
        levels = index.codes if isinstance(index, pd.MultiIndex) else [np.arange(len(index))]
        columns = {(codes := pd.factorize(level)[0]).tobytes(): codes for level in levels}
        return cls(np.array(list(columns.values())))

    @cached_property
    def groupings(self) -> list[IntArray]:
        """Each cell's group in each margin, except margins in which every group is one cell."""
        columns = range(len(self.codes))
        subsets = (list(subset) for size in columns for subset in combinations(columns, size))
        groupings = map(self._group_cells, subsets)
        return [groups for groups in groupings if not _is_unique(groups)]

    def find_movable(self, can_increase: BoolArray, can_decrease: BoolArray) -> BoolArray:
        """Return a mask outside which no perturbation exists.

        A cell moves only if another cell of its group can move the opposite way, in every margin.
        """
        up, down = can_increase.copy(), can_decrease.copy()
        while True:
            previous_count = up.sum() + down.sum()
            for groups in self.groupings:
                up &= np.bincount(groups, down)[groups] > down
                down &= np.bincount(groups, up)[groups] > up
            if up.sum() + down.sum() == previous_count:
                return up | down

    def find_peers(self, cell: int) -> BoolArray:
        """Return the mask of the cells that can be the corner opposite ``cell`` in a hypercube."""
        is_free = self._layout[0]
        return ((self.codes != self.codes[:, [cell]]) == is_free[:, None]).all(0)

    def find_hypercubes(
        self, cells: IntArray, opposites: IntArray, can_increase: BoolArray, can_decrease: BoolArray
    ) -> tuple[IntArray, BoolArray]:
        """Return the corners of the hypercube of each pair of cells, and whether it can move.

        Adding 1 and -1 at alternate corners changes no total (Repsilber 1994). ``corners`` has the
        shape (corner, pair).
        """
        is_free, strides, keys = self._layout
        steps = (self.codes[:, opposites] - self.codes[:, cells]) * strides[:, None]
        is_valid = ((steps != 0) == is_free[:, None]).all(0)
        choices = np.array(list(product((0, 1), repeat=int(is_free.sum()))))
        corner_keys = keys.to_numpy()[cells] + choices @ steps[is_free]
        corners = keys.get_indexer(corner_keys.ravel()).reshape(corner_keys.shape)
        up, down, is_even = can_increase[corners], can_decrease[corners], choices.sum(1) % 2 == 0
        can_move = up[is_even].all(0) & down[~is_even].all(0)
        can_move |= down[is_even].all(0) & up[~is_even].all(0)
        return corners, is_valid & can_move & (corners >= 0).all(0)

    def estimate_work(self, cell_count: int) -> int:
        """Return the relative time of ``solve_perturbation``, which is linear up to two columns."""
        return cell_count * (1 if self._layout[0].sum() <= 2 else 1 + cell_count // 40)

    def solve_perturbation(
        self, cell: int, can_increase: BoolArray, can_decrease: BoolArray, costs: FloatArray
    ) -> IntArray:
        """Return the cells of the cheapest perturbation that moves ``cell`` by 1, or no cells."""

        up, down = np.flatnonzero(can_increase), np.flatnonzero(can_decrease)
        cells, signs = np.append(up, down), np.repeat([1.0, -1.0], [len(up), len(down)])
        variables = np.arange(len(cells))
        totals = sparse.vstack(
            [sparse.coo_array((signs, (groups[cells], variables))) for groups in self.groupings]
        )
        for sign in signs[cells == cell]:
            lower = (cells == cell) & (signs == sign)
            bounds = np.column_stack([lower, lower | (cells != cell)]).astype(float)
            solution = optimize.linprog(
                costs[cells], A_eq=totals, b_eq=np.zeros(totals.shape[0]), bounds=bounds
            )
            if solution.success:
                return cells[solution.x > 1e-9]
        return cells[:0]

    @cached_property
    def _layout(self) -> tuple[BoolArray, IntArray, pd.Index]:
        """The columns that a hypercube spans, their strides, and a key for each cell.

        A column that the others determine, as a hospital does its region, is constant within one.
        """
        is_free = np.ones(len(self.codes), bool)
        for column in range(len(self.codes)):
            is_free[column] = False
            is_free[column] = not _is_unique(self._group_cells(np.flatnonzero(is_free).tolist()))
        strides = np.cumprod([1, *(self.codes.max(1)[:-1] + 1)])
        return is_free, strides, pd.Index(strides @ self.codes)

    def _group_cells(self, columns: list[int]) -> IntArray:
        groups = np.zeros(self.codes.shape[1], np.intp)
        for codes in self.codes[columns]:
            groups = pd.factorize(groups * len(groups) + codes)[0]
        return groups


def _is_unique(groups: IntArray) -> bool:
    return bool(groups.max() + 1 == len(groups))
