"""What the gates look at."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.governance.protected import Groups, groups_of
from pricing_dagster.stages.governance.settings import Governance
from pricing_dagster.stages.losses.projection import Projection
from pricing_dagster.stages.models.validation import Validation
from pricing_dagster.stages.rates.scorer import Scorer
from pricing_dagster.stages.rates.settings import AsCharged

_SIZEABLE = 0.05  # of cost


@dataclass(frozen=True)
class Total:
    """Claims or capped cost for each holdout term. `variance` is that of `actual`, and is greater on large risks."""

    actual: Floats
    expected: Floats
    variance: Floats

    @property
    def dispersion(self) -> float:
        """The variance of the book's total, over its mean."""
        return float(self.variance.sum() / self.expected.sum())

    def by(self, band: Ints, size: int) -> tuple[Floats, Floats, Floats]:
        """Actual, expected and dispersion in each band."""
        actual, expected, variance = (
            total_by(band, values, size) for values in (self.actual, self.expected, self.variance)
        )
        return actual, expected, variance / np.maximum(expected, 1e-300)


@dataclass(frozen=True)
class Evidence:
    """`holdout` and `glm` are the judged models on the holdout, and `release` the released ones on all experience.

    `rates` is each term's annual premium at current rates.
    """

    table: Callable[[str], pl.DataFrame]
    raw_policies: Columns
    features: Columns
    predictions: Columns
    holdout: Validation
    glm: Validation
    folds: dict[str, Validation]
    release: Validation
    rates: Floats | None
    scorer: Scorer
    protected: list[str]
    settings: Governance
    premium_is: str
    as_charged: AsCharged

    @property
    def book(self) -> Book:
        return self.holdout.book

    @property
    def charged(self) -> Floats:
        """Each term's annual premium as charged, with odd ones replaced."""
        return self.table("current_premium")["charged"].to_numpy()

    @cached_property
    def projection(self) -> Projection:
        return Projection.read(self.table)

    @cached_property
    def sizeable_perils(self) -> list[str]:
        """Those with a twentieth of cost, as reported or as projected. No other can move the rate much."""
        reported = self.table("large_losses").filter(basis="release").select("peril", "total")
        projected = self.table("indication").drop_nulls("peril").select("peril", total="projected_cost")
        is_sizeable = pl.col("total") >= pl.min_horizontal(pl.col("total").sum() * _SIZEABLE, pl.col("total").max())
        return sorted({peril for costs in (reported, projected) for peril in costs.filter(is_sizeable)["peril"]})

    @property
    def is_out_of_time(self) -> bool:
        return bool(self.book.cv_folds["split"][-1] == "out_of_time")

    def subject(self, peril: str) -> str | None:
        """A finding names its peril only where there are several."""
        return peril if len(self.release.perils) > 1 else None

    @cached_property
    def protected_groups(self) -> list[Groups]:
        return [groups_of(self.raw_policies, column, self.holdout) for column in self.protected]

    @cached_property
    def group(self) -> Ints:
        """Terms of one policyholder or fleet are correlated, so noise is measured by group."""
        return np.unique(self.holdout.column("group"), return_inverse=True)[1]

    def clustered_variance(self, values: Floats) -> float:
        """The variance of a sum of holdout residuals: the sum over groups of each group's total, squared."""
        return float((np.bincount(self.group, values) ** 2).sum())

    def _total(self, actual: Floats, expected: Floats, variance: Floats) -> Total:
        """The compound Poisson variance, raised if the holdout's groups scatter more than it allows."""
        level = max(actual.sum(), 1e-9) / expected.sum()
        overdispersion = self.clustered_variance(actual - expected * level) / (variance.sum() * level)
        return Total(actual, expected, variance * max(overdispersion, 1.0))

    @cached_property
    def counts(self) -> Total:
        return self._total(self.holdout.count, self.holdout.expected_count, self.holdout.expected_count)

    @cached_property
    def cost_variance(self) -> Floats:
        return self.cost_variance_in(self.holdout)

    def cost_variance_in(self, valid: Validation) -> Floats:
        """Expected claims x the mean square of a claim. Sizes are taken from all years, as one may have been calm."""
        variance = np.zeros(len(valid.terms))
        for number, peril in enumerate(valid.perils):
            count, cost = valid.expected_of(peril)
            variance += cost**2 / np.maximum(count, 1e-300) * (1 + self.release.claims.scatter_of(number))
        return np.maximum(variance, 1e-300)

    @cached_property
    def costs(self) -> Total:
        return self._total(self.holdout.capped, self.holdout.expected_capped, self.cost_variance)

    @cached_property
    def learning_share(self) -> float:
        """The holdout over the training rows: the models' own sampling error, as a share of the holdout's."""
        return float(self.holdout.exposure.sum() / self.book.block_exposure[~self.book.holdout].sum())
