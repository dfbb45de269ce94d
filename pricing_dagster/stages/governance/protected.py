"""The holdout's terms in the groups of a protected column."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.features.coding import as_found, feature_of
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX
from pricing_dagster.stages.models.explain import display_bands
from pricing_dagster.stages.models.validation import Validation

LEAST_TERMS = 30  # for a group to be scored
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
    cells = as_found(raw_policies[FILE_PREFIX + column].gather(holdout.column("policy_row")))
    feature = feature_of(cells)
    codes = feature.encode(cells)
    if not feature.is_numeric:
        return Groups(column, codes, feature.labels)
    band, names = display_bands(feature, total_by(codes, holdout.exposure, feature.size), _BANDS)
    return Groups(column, band[codes], names)
