"""The experience as arrays, with the rows that each basis and fold may learn from."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, Ints, Mask, chunks, total_by
from pricing_dagster.columns import Columns
from pricing_dagster.folds.split import PARTS
from pricing_dagster.periods import DAY, YEAR_DAYS, month_start, months_between

BASES = ("judged", "release")


@dataclass(frozen=True)
class Book:
    """A set of blocks is a mask with one entry for each block; indexing it by `block` gives a mask of rows."""

    experience: Columns
    periods: pl.DataFrame
    cv_folds: pl.DataFrame
    block: Ints

    @property
    def block_count(self) -> int:
        return self.periods.height * PARTS

    @cached_property
    def term(self) -> Ints:
        """Each row's term, as a row of `features`."""
        return self.experience["policy_row"].rle_id().to_numpy().astype(np.int32)

    @property
    def term_count(self) -> int:
        return int(self.term[-1]) + 1

    @cached_property
    def first_row(self) -> Ints:
        """Each term's first row of experience."""
        return np.flatnonzero(np.r_[True, self.term[1:] != self.term[:-1]]).astype(np.int32)

    @cached_property
    def first_period(self) -> Ints:
        """The year that each term began in."""
        return self.period_of_block.astype(np.uint16)[self.block[self.first_row]]

    @cached_property
    def exposure(self) -> Floats:
        return self.experience["exposure"].to_numpy()

    @cached_property
    def has_premium(self) -> bool:
        return not self.experience["premium"].null_count()

    @cached_property
    def period_of_block(self) -> Ints:
        return np.repeat(self.periods["period"].to_numpy(), PARTS)

    @cached_property
    def block_exposure(self) -> Floats:
        return self.by_block(self.exposure)

    @property
    def valuation_date(self) -> Any:
        return self.periods["valuation_date"][0]

    @property
    def is_dated(self) -> bool:
        return not self.periods["start_date"].null_count()

    def label(self, period: int) -> str:
        return str(self.periods.filter(period=period)["label"][0])

    def blocks(self, numbers: list[int]) -> Mask:
        return np.isin(np.arange(self.block_count), numbers)

    def folds(self, role: str | None = None) -> list[tuple[str, Mask, Mask]]:
        """Each fold's name, and the blocks that it trains and validates on."""
        rows = (row for row in self.cv_folds.to_dicts() if role in (None, row["role"]))
        return [
            (f"fold_{row['fold']}", self.blocks(row["train_blocks"]), self.blocks(row["valid_blocks"])) for row in rows
        ]

    @cached_property
    def holdout(self) -> Mask:
        return self.folds("holdout")[0][2]

    @cached_property
    def latest(self) -> Mask:
        """The last year with any exposure: the book as it stands."""
        return np.asarray(self.period_of_block == self.period_of_block[self.block_exposure > 0].max())

    def training(self, basis: str) -> Mask:
        """The blocks that a basis, or a fold, learns from."""
        by_name = {"release": np.ones(self.block_count, dtype=bool), "judged": ~self.holdout}
        return (by_name | {name: train for name, train, _ in self.folds()})[basis]

    def by_block(self, values: Floats) -> Floats:
        return total_by(self.block, values, self.block_count)

    def by_period(self, by_block: Floats) -> Floats:
        return total_by(self.period_of_block, by_block, int(self.period_of_block.max()) + 1)

    def by_term(self, values: Floats, block_weight: Floats | Mask) -> Floats:
        total, weight = np.zeros(self.term_count), block_weight.astype(float)
        for part in chunks(len(values)):
            term = self.term[part]
            total[term[0] : term[-1] + 1] += np.bincount(term - term[0], values[part] * weight.take(self.block[part]))
        return total

    def premium_by_term(self, blocks: Mask) -> Floats:
        return self.by_term(self.experience["premium"].to_numpy(), blocks)

    def days(self) -> Iterator[tuple[slice, Ints, Ints]]:
        """A run of rows at a time: its place, and each row's first day and the day after its last, from 1970."""
        since, until = (self.experience[name].to_physical().to_numpy() for name in ("from_date", "to_date"))
        return ((part, since[part], until[part]) for part in chunks(len(since), 1_000_000))

    @cached_property
    def block_times(self) -> Floats:
        """Each block's mean accident date, in years."""
        middle = sum(
            total_by(self.block[part], self.exposure[part] * (since + until) / 2, self.block_count)
            for part, since, until in self.days()
        )
        return np.asarray(1970 + middle / np.maximum(self.block_exposure, 1e-300) / YEAR_DAYS)

    @property
    def month_count(self) -> int:
        return months_between(self.periods["start_date"][0], self.valuation_date) + 1 if self.is_dated else 1

    @cached_property
    def monthly_exposure(self) -> Floats:
        """Exposure by block and by accident month, latest month first."""
        if not self.is_dated:
            return self.block_exposure[:, None]
        starts = [month_start(self.valuation_date, 1 - age) for age in range(self.month_count, -1, -1)]
        edges = np.array(starts, dtype="datetime64[D]").astype(int)
        days = edges[-1] - edges[0] + 1
        starts_less_ends = np.zeros(size := self.block_count * days)
        for part, since, until in self.days():
            daily, origin = self.exposure[part] / (until - since), self.block[part] * days - edges[0]
            starts_less_ends += total_by(origin + since, daily, size) - total_by(origin + until, daily, size)
        by_day = starts_less_ends.reshape(-1, days).cumsum(axis=1)[:, :-1]
        by_month = np.add.reduceat(by_day, edges[:-1] - edges[0], axis=1)[:, ::-1]
        return np.where(by_month > 1e-9 * self.block_exposure[:, None], by_month, 0.0)

    def share_after(self, day: date, dated_claims: bool) -> Floats:
        """The share of each row's exposure after a day.

        Where claims have no dates, only terms that began after it count.
        """
        since, until = (
            (self.experience[name] - (day + DAY)).dt.total_days().to_numpy() for name in ("from_date", "to_date")
        )
        return np.asarray(np.clip(until / (until - since), 0, 1) if dated_claims else (since >= 0).astype(float))

    def terms_in(self, blocks: Mask) -> tuple[Ints, Floats]:
        """The terms with exposure in these blocks, and how much."""
        exposure = self.by_term(self.exposure, blocks)
        terms = np.flatnonzero(exposure)
        return terms, exposure[terms]


def parent_basis(name: str) -> str:
    """Fold models share the judged basis's levels, caps and trends."""
    return "release" if name == "release" else "judged"
