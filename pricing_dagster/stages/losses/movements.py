"""Triangles by accident month, from the dated movements of single claims."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.periods import share_of_month
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.losses.ladder import Pattern, develop
from pricing_dagster.stages.losses.large import LEAST_COST

_LEAST_VOLUME = 0.02  # a new book's first months are too thin to set the factor that every later month takes
_LEAST_ROWS = 20  # to tell snapshots from chance
_STRAY = 0.05  # a month with under this share of a usual snapshot's rows holds only misdated ones
_SIGNIFICANT = 2.0  # standard errors
_POWERS = np.geomspace(0.5, 8, 57)
c = pl.col


def capped_movements(rows: pl.DataFrame) -> pl.DataFrame:
    """Each row's change in its claim's `count`, capped `cost` and `excess`. A claim counts only while it has a cost.

    Each also has the extract's last dates, which the rows of one peril or of the training years may not reach.
    """
    rows = rows.with_columns(cs.by_name("reported", "booked", require_all=False).max().name.prefix("last_"))
    # A running total for each of a million claims takes a gigabyte, and a claim of one row needs none.
    several = rows["claim"].is_duplicated()
    running = rows.select("claim", "claim_amount").filter(several).select(c("claim_amount").cum_sum().over("claim"))
    rows = rows.with_columns(so_far=rows["claim_amount"].clone().scatter(several.arg_true(), running.to_series()))
    rows = rows.with_columns(cost=pl.min_horizontal("so_far", "cap"), count=(c("so_far") > LEAST_COST).cast(pl.Float64))
    rows = rows.with_columns(excess=c("so_far") - c("cost"))
    goes_on = (c("claim") == c("claim").shift()).fill_null(False)
    return rows.with_columns(c(name) - goes_on * c(name).shift(fill_value=0) for name in ("count", "cost", "excess"))


@dataclass(frozen=True)
class _Triangle:
    """Accident months, latest first, by months since.

    A look is a month in which the claims were valued. Looks are `apart` months apart, and the last was `since` ago.
    """

    cumulative: Floats
    apart: int
    since: int


def _triangle(book: Book, movements: pl.DataFrame, known_on: str, measure: str) -> _Triangle:
    months = book.month_count
    origin = book.age_of(movements["date"])
    known = book.age_of(movements[known_on])
    looks, apart = _looks(known)
    last = 0 if apart == 1 else book.age_of(movements[f"last_{known_on}"].head(1))[0]
    looks = np.union1d(looks, np.arange(looks[0], last - 1, -apart))
    if apart == 1 and share_of_month(book.valuation_date) < 1:  # each month is looked at on the valuation date's day
        known = known - (movements[known_on].dt.day() > book.valuation_date.day).to_numpy()
    cell = origin * months + np.clip(origin - known, 0, None)
    increments = total_by(cell, movements[measure].to_numpy(), months * months).reshape(months, months)
    observed = np.isin(np.subtract.outer(np.arange(months), np.arange(months)), looks)
    return _Triangle(np.where(observed, increments.cumsum(axis=1), np.nan), apart, int(looks[0]))


def _develop(triangle: _Triangle) -> Pattern:
    return develop(triangle.cumulative, np.arange(len(triangle.cumulative)) + 0.5, triangle.apart, _LEAST_VOLUME)


def excess_power(book: Book, movements: pl.DataFrame, known_on: str) -> float:
    """The power p at which share of excess known = (share of capped cost known) ^ p.

    Claims grow past the cap late, and are too few for a chain ladder of their own. This p is the one that best
    gives the excess's earlier diagonals from its latest.
    """
    excess = _triangle(book, movements, known_on, "excess").cumulative
    share = np.maximum(_develop(_triangle(book, movements, known_on, "cost")).share, 1e-9)
    observed = ~np.isnan(excess)
    latest = np.where(observed, np.arange(len(share)), 0).max(axis=1)
    origin, age = np.nonzero(observed)
    back = share[age] / share[latest[origin]]
    now = excess[origin, latest[origin]]
    by_origin = total_by(origin, now * back - excess[origin, age], len(share))
    # As far as the accident months agree that the excess is slower or quicker than capped cost.
    credibility = 1 - _SIGNIFICANT**2 * (by_origin @ by_origin) / max(by_origin.sum() ** 2, LEAST_COST)
    if credibility <= 0 or abs(by_origin.sum()) < 1:
        return 1.0
    gaps = np.array([now @ back**power - excess[origin, age].sum() for power in _POWERS])
    return float(1 + credibility * (_POWERS[np.abs(gaps).argmin()] - 1))


def shares_at(share: Floats, elapsed_then: float, elapsed_now: float) -> Floats:
    """A pattern measured with `elapsed_then` of the valuation month gone, restated to when `elapsed_now` has."""

    def mean_ages(elapsed: float) -> Floats:
        return np.concatenate([[elapsed / 2], np.arange(1, len(share)) - 0.5 + elapsed])

    # Some of a claim is usually known at once, so the line does not start from nothing.
    return np.asarray(np.interp(mean_ages(elapsed_now), np.r_[0, mean_ages(elapsed_then)], np.r_[share[0] / 2, share]))


def pattern_of(book: Book, movements: pl.DataFrame, known_on: str, measure: str) -> Pattern:
    """A chain ladder on accident months, so that a part-year is as easy as a whole one."""
    months = book.month_count
    triangle = _triangle(book, movements, known_on, measure)
    pattern = _develop(triangle)
    since = triangle.since
    share = np.r_[np.zeros(since), pattern.share][:months]
    elapsed = share_of_month(book.valuation_date)
    if triangle.apart == 1:
        share[0] /= elapsed  # the rest of the valuation month's claims have yet to happen
    elif since == 0:
        share = shares_at(share, 1.0, elapsed)
    error = np.r_[np.full(since, pattern.error[0]), pattern.error][:months]
    return Pattern(share, error, pattern.tail, pattern.tail_error)


def _looks(known: Ints) -> tuple[Ints, int]:
    """The months in which claims were looked at, latest first, and the commonest gap between two of them.

    A ledger is a look every month. Snapshots may be missing or uneven, and a few of their rows misdated.
    """
    rows = np.bincount(known)
    usual = np.quantile(rows[rows > 0], 0.75, method="lower")
    is_regular = len(known) >= _LEAST_ROWS and np.gcd.reduce(known - known.min()) > 1
    looks = np.flatnonzero(rows > _STRAY * usual)
    gaps = np.subtract.outer(looks, looks)
    if (usual < _LEAST_ROWS and not is_regular) or len(looks) < 2:
        return np.arange(len(rows)), 1
    if np.median(np.diff(looks)) == 1:
        return looks, 1
    pairs = np.bincount(gaps[gaps > 0])
    return looks, len(pairs) - 1 - int(pairs[::-1].argmax())
