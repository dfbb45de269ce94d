"""One peril's experience on one basis, and the regression rows that it gives."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, of_terms, total_by
from pricing_dagster.core.errors import SettingsError, suggestion
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.folds.years import Purpose, YearWeights
from pricing_dagster.stages.glm.rows import Rows

Target = Literal["frequency", "severity"]
TARGETS: tuple[Target, ...] = ("frequency", "severity")
_SHARE_DECIMALS = 12


@dataclass(frozen=True)
class PerilExperience:
    """Claims, and the factors by block that take a prediction at the priced level to what that block has reported.

    Its regression rows follow the years' weights only if it is `weighted_for` a purpose.
    """

    book: Book
    claims: pl.DataFrame
    count_factor: Floats
    cost_factor: Floats
    weighted_for: Purpose | None = None

    @cached_property
    def row(self) -> Ints:
        return self.claims["experience_row"].to_numpy()

    @cached_property
    def block(self) -> Ints:
        return self.book.block[self.row]

    @cached_property
    def term(self) -> Ints:
        return self.book.term[self.row]

    @cached_property
    def count(self) -> Floats:
        return np.where(self.claims["catastrophe"], 0.0, self.claims["claim_count"])

    @cached_property
    def capped(self) -> Floats:
        return self.claims["capped_amount"].to_numpy()

    @cached_property
    def amount(self) -> Floats:
        return self.claims["claim_amount"].to_numpy()

    @cached_property
    def excess(self) -> Floats:
        """Cost above the cap. A catastrophe has none, as it is loaded apart."""
        return np.where(self.claims["catastrophe"], 0.0, self.amount - self.capped)

    @cached_property
    def _weight(self) -> Floats:
        if self.weighted_for is None:
            return np.ones(self.claims.height)
        return YearWeights(self.book, self.weighted_for).of_claims(self.claims)

    def without_level(self) -> PerilExperience:
        """The same experience with each factor as a share of its greatest, which is all that relativities depend on.

        The shares are rounded, so that a factor common to every block, such as future trend, leaves no trace.
        """
        has_cover = self.book.block_exposure > 0
        count_factor, cost_factor = (
            np.where(has_cover, np.round(factor / factor[has_cover].max(), _SHARE_DECIMALS), 1.0)
            for factor in (self.count_factor, self.cost_factor)
        )
        return replace(self, count_factor=count_factor, cost_factor=cost_factor)

    def digest(self, target: Target) -> bytes:
        """Of all that one target's rows take from the claims and the factors."""
        own = (self.count_factor,) if target == "frequency" else (self.cost_factor, self.capped, self.amount)
        return hashlib.sha256(b"".join(part.tobytes() for part in (self.row, self.count, self._weight, *own))).digest()

    def by_block(self, values: Floats) -> Floats:
        return total_by(self.block, values, self.book.block_count)

    def by_term(self, values: Floats, blocks: Mask) -> Floats:
        return total_by(self.term, values * blocks[self.block], self.book.term_count)

    def paid(self, blocks: Mask) -> Mask:
        """The claims in these blocks that a gamma model can take."""
        return np.asarray(blocks[self.block] & (self.count * self._weight > 0) & (self.capped > 0))

    def priced_excess(self, blocks: Mask) -> Floats:
        """For each severity row, its excess at the priced level."""
        paid = self.paid(blocks)
        return np.asarray((self.excess * self._weight)[paid] / self.cost_factor[self.block[paid]])

    def rows(self, target: Target, blocks: Mask, codes: Ints) -> Rows:
        """A term's windows are one frequency row, which loses nothing as its features do not change."""
        book = self.book
        if target == "severity":
            paid = self.paid(blocks)
            cost = self.capped[paid] / self.count[paid] / self.cost_factor[self.block[paid]]
            return Rows(
                False,
                codes.take(self.term[paid], axis=1),
                cost,
                (self.count * self._weight)[paid],
                book.period_of_block[self.block[paid]],
            )
        by_row = YearWeights(book, self.weighted_for).weighted_exposure() if self.weighted_for else book.exposure
        exposure = book.by_term(by_row, self.count_factor * blocks)
        terms = np.flatnonzero(exposure)
        frequency = self.by_term(self.count * self._weight, blocks)[terms] / exposure[terms]
        return Rows(
            True,
            of_terms(codes, terms),
            frequency,
            exposure[terms],
            book.first_period[terms],
        )


def require_perils(section: str, named: Iterable[str], perils: list[str]) -> None:
    for name in named:
        if name.casefold() not in map(str.casefold, perils):
            raise SettingsError(
                f"review.yaml: {section} names the peril {name!r}, which has no claims. {suggestion(name, perils)}"
            )


def peril_experiences(
    book: Book, capped_claims: pl.DataFrame, adjusted: pl.DataFrame, basis: str
) -> dict[str, PerilExperience]:
    found = {}
    for (peril,), rows in adjusted.filter(basis=basis).partition_by("peril", as_dict=True).items():
        factors = np.ones((2, book.block_count))
        factors[:, rows["block"].to_numpy()] = rows.select("count_factor", "cost_factor").to_numpy().T
        found[str(peril)] = PerilExperience(book, capped_claims.filter(basis=basis, peril=peril), *factors)
    return found
