"""The curvature that a factor with many levels adds to a block, in a form whose cost hardly grows with the levels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.stages.glm.rows import sampled
from pricing_dagster.stages.glm.terms import Term

_ROWS_A_LEVEL = 30
_GRADE = 0.1  # levels' information is rounded to this step in its logarithm


@dataclass(frozen=True)
class Levels:
    """Each level's information, and its rows' mean of the block's other columns.

    Levels of one `grade` have the same information, so any prior shrinks them alike, and their part
    in the other columns' curvature is summed once, in `grams`.
    """

    mean: Floats
    grade: Ints
    graded_information: Floats
    grams: Floats

    @classmethod
    def none(cls, width: int) -> Levels:
        return cls(np.zeros((0, width)), np.zeros(0, dtype=int), np.zeros(0), np.zeros((0, width, width)))

    @classmethod
    def of(cls, wide: Term, others: list[tuple[Term, Floats]], information: Floats, least_rows: int) -> Levels:
        kept, weight = sampled(information, max(least_rows, _ROWS_A_LEVEL * wide.size))
        level = wide.codes[kept]
        share = weight / total_by(level, weight, wide.size)[level]
        mixes = (sparse.coo_array((share, (level, term.codes[kept])), (wide.size, term.size)) for term, _ in others)
        mean = np.hstack([mix @ basis for mix, (_, basis) in zip(mixes, others, strict=True)])
        steps, grade = np.unique(np.round(np.log(wide.total(information) + 1e-12) / _GRADE), return_inverse=True)
        means_by_grade = (mean[grade == number] for number in range(len(steps)))
        grams = np.array([means.T @ means for means in means_by_grade])
        return cls(mean, grade, np.exp(steps * _GRADE), grams)

    @property
    def information(self) -> Floats:
        return self.graded_information[self.grade]

    def gram(self, weight: Floats) -> Floats:
        """The sum over levels of the outer product of their means, given a weight for each grade."""
        return np.tensordot(weight, self.grams, 1)

    def quadratic(self, matrix: Floats) -> Floats:
        """Each level's mean' x matrix x mean, averaged within its grade."""
        return np.asarray((np.tensordot(self.grams, matrix) / np.bincount(self.grade))[self.grade])
