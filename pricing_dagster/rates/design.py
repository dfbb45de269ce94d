"""The design matrix of a tariff, kept as each row's cell in each table."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from pricing_dagster.arrays import Floats, Ints, total_by

_JOINT_CELLS = 1_000


class Design:
    """Column 0 is the base, and then each table has a column for each cell.

    Small tables are read together through one joint cell, which saves most passes over the rows.
    """

    def __init__(self, cells: Sequence[Ints], sizes: Sequence[int], count: int) -> None:
        self.count, self.starts = count, np.cumsum([1, *sizes])
        self.width = int(self.starts[-1])
        self._groups: list[tuple[Ints, Floats]] = [(np.zeros(count, dtype=np.intp), np.eye(1, self.width))]
        for cell, start, size in zip(cells, self.starts, sizes, strict=False):
            own = np.eye(size, self.width, int(start))
            joint, columns = self._groups[-1]
            if len(columns) * size <= _JOINT_CELLS:
                self._groups[-1] = joint * size + cell, (columns[:, None] + own).reshape(-1, self.width)
            else:
                self._groups.append((cell.astype(np.intp), own))

    def split(self, coefficients: Floats) -> list[Floats]:
        """Each table's part of a vector."""
        return list(np.split(coefficients, self.starts)[1:-1])

    def times(self, coefficients: Floats) -> Floats:
        total = np.zeros(self.count)
        for joint, columns in self._groups:
            total += (columns @ coefficients).take(joint)
        return total

    def totals(self, values: Floats) -> Floats:
        return np.asarray(sum(total_by(joint, values, len(columns)) @ columns for joint, columns in self._groups))

    def rows(self, at: Ints) -> Floats:
        return np.asarray(sum(columns[joint[at]] for joint, columns in self._groups))

    def gram(self, weight: Floats) -> Floats:
        gram = np.zeros((self.width, self.width))
        groups = [
            (joint, used := np.flatnonzero(columns.any(axis=0)), columns[:, used]) for joint, columns in self._groups
        ]
        for joint, used, columns in groups:
            gram[np.ix_(used, used)] = columns.T @ (columns * total_by(joint, weight, len(columns))[:, None])
        for (joint, used, columns), (other, other_used, other_columns) in combinations(groups, 2):
            both = total_by(joint * len(other_columns) + other, weight, len(columns) * len(other_columns))
            gram[np.ix_(used, other_used)] = block = columns.T @ both.reshape(len(columns), -1) @ other_columns
            gram[np.ix_(other_used, used)] = block.T
        return gram
