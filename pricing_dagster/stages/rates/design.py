"""The design matrix of a tariff, kept as each row's cell in each table."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, look_up, total_by

_MOST_JOINT_CELLS = 1_000


@dataclass(frozen=True)
class _Joint:
    """Neighbouring tables read as one: each row's `cell`, and each cell's `columns`, which go at `place`."""

    cell: Ints
    columns: Floats
    place: slice

    @property
    def size(self) -> int:
        return len(self.columns)

    def crossed(self, other: _Joint) -> _Joint:
        columns = np.hstack([np.repeat(self.columns, other.size, axis=0), np.tile(other.columns, (self.size, 1))])
        return _Joint(self.cell * other.size + other.cell, columns, slice(self.place.start, other.place.stop))


class Design:
    """Column 0 is the base, and then each table has a column for each cell.

    Small tables are read together through one joint cell, which saves most passes over the rows.
    """

    def __init__(self, cells: Sequence[Ints], sizes: Sequence[int], count: int) -> None:
        self.count = count
        self.starts = np.cumsum([1, *sizes])
        self.width = int(self.starts[-1])
        self._joints = [_Joint(np.zeros(count, dtype=np.intp), np.ones((1, 1)), slice(0, 1))]
        # `gram` crosses two joint cells, and a crossing with more cells than there are rows would be mostly empty.
        most_cells = min(_MOST_JOINT_CELLS, count**0.5)
        for cell, start, size in zip(cells, self.starts, sizes, strict=False):
            table = _Joint(cell.astype(np.intp), np.eye(size), slice(start, start + size))
            if self._joints[-1].size * size <= most_cells:
                table = self._joints.pop().crossed(table)
            self._joints.append(table)

    def split(self, coefficients: Floats) -> list[Floats]:
        """Each table's part of a vector."""
        return list(np.split(coefficients, self.starts)[1:-1])

    def times(self, coefficients: Floats) -> Floats:
        return look_up(((joint.columns @ coefficients[joint.place], joint.cell) for joint in self._joints), self.count)

    def totals(self, values: Floats) -> Floats:
        return np.concatenate([total_by(joint.cell, values, joint.size) @ joint.columns for joint in self._joints])

    def rows(self, at: Ints) -> Floats:
        return np.hstack([joint.columns[joint.cell[at]] for joint in self._joints])

    def gram(self, weight: Floats) -> Floats:
        gram = np.zeros((self.width, self.width))
        for joint in self._joints:
            by_cell = total_by(joint.cell, weight, joint.size)
            gram[joint.place, joint.place] = joint.columns.T @ (joint.columns * by_cell[:, None])
        for first, second in combinations(self._joints, 2):
            by_both = total_by(first.cell * second.size + second.cell, weight, first.size * second.size)
            block = first.columns.T @ by_both.reshape(first.size, second.size) @ second.columns
            gram[first.place, second.place] = block
            gram[second.place, first.place] = block.T
        return gram
