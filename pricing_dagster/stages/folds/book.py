"""The experience as arrays, with the rows that each basis and fold may learn from."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, chunks, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.periods import DAY, Months, months_between
from pricing_dagster.stages.folds.split import PARTS

# The judged basis sees nothing of the holdout, and gives the reported figures. The release basis gives the prices.
Basis = Literal["judged", "release"]
BASES: tuple[Basis, ...] = ("judged", "release")
_STUB = 0.5  # a last year with less than this share of the exposure of the year before is joined to it
_ROWS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class Book:
    """The rows of experience, each in a block: one window of time, for one part of the groups.

    A set of blocks is a mask with one entry for each block; indexing it by `block` gives a mask of rows. Months are
    numbered by their age, so the valuation month is 0.
    """

    experience: Columns
    periods: pl.DataFrame
    cv_folds: pl.DataFrame
    block: Ints
    year_weights: pl.DataFrame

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

    @property
    def last_row(self) -> Ints:
        return np.asarray(np.r_[self.first_row[1:], len(self.term)] - 1)

    @cached_property
    def term_starts(self) -> pl.Series:
        return self.experience["from_date"].gather(self.first_row)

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

    @property
    def has_calendar_years(self) -> bool:
        return bool(self.periods["end_date"][-1].month == 1)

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
        """The book as it stands: the last year with any exposure, and the one before if the last is only a stub."""
        exposure = self.by_period(self.block_exposure)
        last = int(np.flatnonzero(exposure)[-1])
        is_stub = last > 0 and exposure[last] < _STUB * exposure[last - 1]
        first = last - 1 if is_stub else last
        return np.asarray((self.period_of_block >= first) & (self.period_of_block <= last))

    def training(self, basis: str) -> Mask:
        """The blocks that a basis, or a fold, learns from."""
        by_name = {"release": np.ones(self.block_count, dtype=bool), "judged": ~self.holdout}
        return (by_name | {name: train for name, train, _ in self.folds()})[basis]

    def priced_by(self, basis: str) -> Mask:
        """The blocks that a basis's models, or a fold's, are used on."""
        by_name = {"release": self.latest, "judged": self.holdout}
        return (by_name | {name: valid for name, _, valid in self.folds()})[basis]

    def by_block(self, values: Floats) -> Floats:
        return total_by(self.block, values, self.block_count)

    def by_period(self, by_block: Floats) -> Floats:
        return total_by(self.period_of_block, by_block, int(self.period_of_block.max()) + 1)

    def by_term(self, values: Floats, block_weight: Floats | Mask) -> Floats:
        """Each term's total of its rows' `values`, each times its block's weight."""
        total = np.zeros(self.term_count)
        weight = block_weight.astype(float)
        for part in chunks(len(values)):
            term = self.term[part]
            total[term[0] : term[-1] + 1] += np.bincount(term - term[0], values[part] * weight.take(self.block[part]))
        return total

    def premium_by_term(self, blocks: Mask) -> Floats:
        return self.by_term(self.experience["premium"].to_numpy(), blocks)

    @property
    def month_count(self) -> int:
        return months_between(self.periods["start_date"][0], self.valuation_date) + 1 if self.is_dated else 1

    @cached_property
    def months(self) -> Months:
        return Months.ending(self.valuation_date, self.month_count)

    def age_of(self, days: pl.Series) -> Ints:
        """Months before the valuation month."""
        valuation = self.valuation_date
        ages = valuation.year * 12 + valuation.month - days.dt.year() * 12 - days.dt.month()
        return np.asarray(ages.fill_null(0).to_numpy())

    @property
    def start_age(self) -> Ints:
        """The age of each row's first day."""
        return self.age_of(self.experience["from_date"])

    @cached_property
    def period_of_month(self) -> Ints:
        """Months after the last year, which unfinished terms were left out of, go with it."""
        begun = self.age_of(self.periods["start_date"])[:, None] >= np.arange(self.month_count)
        return np.asarray(self.periods["period"].to_numpy()[begun.sum(axis=0) - 1])

    @cached_property
    def year_ages(self) -> Floats:
        """For each month, the mean age in months of its accident year's claims."""
        # Calendar years may end after the valuation date. Other years are counted back from it.
        ahead = max(-1 - int(self.age_of(self.periods["end_date"])[-1]), 0)
        youngest = (np.arange(self.month_count) + ahead) // 12 * 12 - ahead
        return np.asarray((np.maximum(youngest, 0) + youngest + 12) / 2)

    @cached_property
    def year_of_month(self) -> Ints:
        """Each month's accident year, numbered from 0 for the latest."""
        return np.unique(self.year_ages, return_inverse=True)[1]

    def by_month(self, values: Floats, group: Ints | None = None, groups: int = 1) -> Floats:
        """Each row's value spread evenly over its days, and added up by group and by month, latest first."""
        since, until = (self.experience[name].to_physical().to_numpy() for name in ("from_date", "to_date"))
        edges = self.months.edges[::-1]
        months = self.month_count
        month_of_day = np.searchsorted(edges[:-1], np.arange(edges[0], edges[-1] + 1), side="right") - 1
        # A row's daily rate is switched on at its first day and off after its last.
        switched, in_that_month = np.zeros((2, groups * months))
        for part in chunks(len(since), _ROWS_AT_A_TIME):
            daily = values[part] / (until[part] - since[part])
            for day, rate in ((since[part], daily), (until[part], -daily)):
                month = month_of_day[day - edges[0]]
                cell = month if group is None else group[part] * months + month
                switched += total_by(cell, rate, groups * months)
                in_that_month += total_by(cell, rate * (edges[month + 1] - day), groups * months)
        by_group = switched.reshape(groups, months)
        running = by_group.cumsum(axis=1) - by_group
        by_month = (running * np.diff(edges) + in_that_month.reshape(groups, months))[:, ::-1]
        return np.where(by_month > 1e-9 * by_month.sum(axis=1, keepdims=True), by_month, 0.0)

    @cached_property
    def monthly_exposure(self) -> Floats:
        """Exposure by block and by accident month, latest month first."""
        if not self.is_dated:
            return self.block_exposure[:, None]
        return self.by_month(self.exposure, self.block, self.block_count)

    def share_after(self, day: date, dated_claims: bool) -> Floats:
        """The share of each row's exposure after a day.

        Where claims have no dates, only terms that began after it count.
        """
        since, until = (
            (self.experience[name] - (day + DAY)).dt.total_days().to_numpy() for name in ("from_date", "to_date")
        )
        return np.asarray(np.clip(until / (until - since), 0, 1) if dated_claims else (since >= 0).astype(float))

    def terms_in(self, blocks: Mask, by_row: Floats | None = None) -> tuple[Ints, Floats]:
        """The terms with exposure in these blocks, and how much. `by_row` replaces each row's own."""
        exposure = self.by_term(self.exposure if by_row is None else by_row, blocks)
        terms = np.flatnonzero(exposure)
        return terms, exposure[terms]


def parent_basis(name: str) -> Basis:
    """Fold models share the judged basis's levels, caps and trends."""
    return "release" if name == "release" else "judged"
