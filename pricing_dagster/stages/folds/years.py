"""How much each calendar year counts, where an actuary has said."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.folds.book import Book

# A year can count towards how risks differ, and not towards what they cost overall or how that is moving.
# `counted` is 1 for any year that has a weight towards the level, and otherwise 0.
Purpose = Literal["relativities", "level", "counted"]


@dataclass(frozen=True)
class YearWeights:
    """A dated claim and a day of cover take their own year's weight. Where claims have no dates, a term takes that of
    the year in which it began.
    """

    book: Book
    purpose: Purpose

    @property
    def _given(self) -> dict[int, float]:
        weights = self.book.year_weights.with_columns(counted=pl.col("level").ceil())
        return dict(weights.select("year", self.purpose).rows())

    @property
    def are_even(self) -> bool:
        return set(self._given.values()) <= {1}

    @property
    def _by_start(self) -> bool:
        return bool(self.book.year_weights["by_start"].any())

    @property
    def of_months(self) -> Floats:
        """Latest first."""
        if self.are_even:
            return np.ones(self.book.month_count)
        given = self._given
        return np.array([given.get(int(time), 1.0) for time in self.book.months.time])

    def weighted_exposure(self) -> Floats:
        """For each row of experience."""
        book = self.book
        if self.are_even:
            return book.exposure
        if self._by_start:
            return np.asarray(book.exposure * self.of_months[book.start_age])
        edges = book.months.edges[::-1]
        weighted_days = np.r_[0, np.cumsum(np.diff(edges) * self.of_months[::-1])]
        since, until = (book.experience[name].to_physical().to_numpy() for name in ("from_date", "to_date"))
        covered = np.interp(until, edges, weighted_days) - np.interp(since, edges, weighted_days)
        return np.asarray(book.exposure * covered / (until - since))

    def weighted_monthly_exposure(self) -> Floats:
        """By block and accident month."""
        book = self.book
        if self._by_start and not self.are_even:
            return book.by_month(self.weighted_exposure(), book.block, book.block_count)
        return np.asarray(book.monthly_exposure * self.of_months)

    def of_terms(self, terms: Ints) -> Floats | float:
        """The mean over each one's cover."""
        if self.are_even:
            return 1.0
        book = self.book
        weighted, whole = (
            book.by_term(by, book.training("release")) for by in (self.weighted_exposure(), book.exposure)
        )
        return np.asarray(weighted[terms] / whole[terms])

    def of_claims(self, claims: pl.DataFrame) -> Floats:
        if self.are_even:
            return np.ones(claims.height)
        book = self.book
        age = book.start_age[claims["experience_row"].to_numpy()] if self._by_start else book.age_of(claims["date"])
        return np.asarray(self.of_months[age])


def require_weight(book: Book) -> None:
    if not (book.training("judged") @ YearWeights(book, "level").weighted_monthly_exposure()).any():
        raise SettingsError(
            "review.yaml: losses.years leaves no experience before the holdout to set a level from, so the models "
            "could not be tested. Give an earlier year some weight, however little."
        )
