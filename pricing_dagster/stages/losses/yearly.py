"""From factors for whole accident years to the share known of each accident month."""

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.losses.triangles import claim_ages

# A known share under this multiple of the part of the year that has passed is a share of the whole year's cost, its
# unearned months included.
_WITH_UNEARNED = 1.1
_CLAIMS_A_MONTH = 200  # at which a month's own frequency has half the weight
_EXACT = 1e6  # the weight that makes a least-squares row a constraint


def _seasons(book: Book, claims: pl.DataFrame) -> Floats:
    """Roughly how a year's claims fall by calendar month, from the months that are a year old."""
    is_old = np.arange(book.month_count) >= 12
    count = total_by(book.age_of(claims["date"]), claims["claim_count"].to_numpy(), book.month_count) * is_old
    exposure = book.monthly_exposure.sum(axis=0) * is_old
    due = np.bincount(book.months.of_year, exposure, 12) * count.sum() / max(exposure.sum(), 1e-300)
    return np.asarray((np.bincount(book.months.of_year, count, 12) + _CLAIMS_A_MONTH) / (due + _CLAIMS_A_MONTH))


def _curve(ages: Ints, shares: Floats, seasons: Floats, months: int) -> Floats:
    """The smoothest share by month that averages to each accident year's. It may bend most where claims are young."""
    size = max(months, int(ages[-1]))
    since_january = ages[:, None] - 1 - np.arange(size)
    averages = np.where((since_january >= 0) & (since_january < 12), seasons[since_january % 12], 0)
    averages /= averages.sum(axis=1, keepdims=True)
    stiffness = (np.arange(1, size - 1)[:, None] + 3.0) ** 1.5
    bends = np.diff(np.eye(size), 2, axis=0) * stiffness
    flat_after = np.diff(np.eye(size), axis=0)[ages[-1] - 2 :] * _EXACT
    design = np.vstack([averages * _EXACT, bends, flat_after])
    return np.asarray(np.linalg.lstsq(design, np.r_[shares * _EXACT, np.zeros(len(design) - len(ages))])[0][:months])


def by_month(book: Book, claims: pl.DataFrame, ages: Ints, shares: Floats) -> Floats:
    """`shares` are of an accident year's whole cost, at its `ages` in months.

    Dated claims take one share for each of the review's years, which is exact where those are calendar years.
    """
    is_dated = not claims["date"].null_count()
    seasons = _seasons(book, claims) if is_dated else np.ones(12)
    passed = (seasons.cumsum() / seasons.sum())[np.minimum(ages, 12) - 1]
    shares = np.where(shares <= _WITH_UNEARNED * passed, shares / passed, shares)
    if len(ages) < 2 or (is_dated and book.has_calendar_years):
        return np.asarray(np.interp(book.year_ages, np.r_[0, claim_ages(ages)], np.r_[0, shares]))
    if 12 in ages and ages[-1] > 12:  # the younger ages depend on how cover fell within the year, and are not needed
        ages, shares = ages[ages >= 12], shares[ages >= 12]
    curve = np.maximum(_curve(ages, shares, seasons, book.month_count), 0)
    if not is_dated:  # each term takes the shares of the months that it covers
        return np.asarray(curve)
    year = book.year_of_month
    weight = seasons[book.months.of_year]
    return np.asarray((np.bincount(year, weight * curve) / np.bincount(year, weight))[year])
