"""The holdout's terms in the groups of a protected column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.levels import level_names
from pricing_dagster.stages.features.spec import fit_spec
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX
from pricing_dagster.stages.models.explain import display_bands
from pricing_dagster.stages.models.validation import Validation

LEAST_TERMS = 30  # for a group to be scored
_MOST_UNBANDED_VALUES = 12
_BANDS = 5


@dataclass(frozen=True)
class Groups:
    """`of_term` is each holdout term's group, as its place in `names`."""

    column: str
    of_term: Ints
    names: list[str]

    @cached_property
    def terms(self) -> Ints:
        return np.bincount(self.of_term, minlength=len(self.names))

    @property
    def scored(self) -> Ints:
        """The groups that are large enough to compare."""
        return np.flatnonzero(self.terms >= LEAST_TERMS)

    def total(self, values: Floats) -> Floats:
        return total_by(self.of_term, values, len(self.names))


def groups_of(raw_policies: Columns, column: str, holdout: Validation) -> Groups:
    """A number with many values, such as age, is put in bands."""
    cells = raw_policies[FILE_PREFIX + column].gather(holdout.column("policy_row"))
    numbers = level_names(cells).cast(pl.Float64, strict=False)
    if numbers.count() == cells.count() and cells.n_unique() > _MOST_UNBANDED_VALUES:
        feature = fit_spec(numbers.to_frame(), [cells.name], [], {}).features[0]
        codes = feature.encode(numbers)
        band, names = display_bands(feature, total_by(codes, holdout.exposure, feature.size), _BANDS)
        return Groups(column, band[codes], names)
    feature = fit_spec(cells.to_frame(), [], [cells.name], {}).features[0]
    return Groups(column, feature.encode(cells), feature.labels)
