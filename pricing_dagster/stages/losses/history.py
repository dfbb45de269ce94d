"""How claims have moved between the extracts of earlier quarters and this one."""

from collections.abc import Callable, Sequence
from datetime import date

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Mask
from pricing_dagster.core.periods import month_start
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.losses.large import LEAST_COST
from pricing_dagster.stages.losses.schemas import CLAIM_HISTORY

Reader = Callable[[str], pl.DataFrame]
MOST_EXTRACTS = 8
_DAYS_TO_EXTRACT = 45  # an extract taken any later shows amounts that were not known at the valuation date
_SAME_EXPOSURE = 0.02  # a year whose exposure has changed by more is not compared
CORRECTIONS = 0.01  # of claims. Fewer changes than this could be corrections, and not development.
_MISTYPED = 0.001  # of claims' dates
_LEAST_COMPARABLE = 0.5  # of the accident months that two extracts share
_CLAIM = ["match_key", "date", "peril"]
c = pl.col


def _was_taken_then(table: Reader, valuation: date) -> bool:
    """A backfill cuts one later extract at an earlier date, so its claims seem never to move."""
    if not table("extract")["dated_claims"][0]:
        return False
    days_later = (table("raw_claims")["date"] - valuation).dt.total_days().to_numpy()
    # A few mistyped dates do not make it a later extract.
    return bool(np.sum(days_later > _DAYS_TO_EXTRACT) <= len(days_later) * _MISTYPED)


def _same_months(book: Book, periods: pl.DataFrame) -> Mask:
    """The accident months whose cover has not changed since, as it does when old terms leave the extract."""
    exposure = book.monthly_exposure.sum(axis=0)
    same = np.ones(book.month_count, dtype=bool)
    first = book.age_of(periods["start_date"])
    last = np.maximum(book.age_of(periods["end_date"]) + 1, book.age_of(periods["valuation_date"]))
    same[first[0] + 1 :] = False
    for oldest, youngest, then in zip(first, last, periods["exposure"], strict=True):
        months = slice(youngest, oldest + 1)
        same[months] = abs(exposure[months].sum() - then) <= _SAME_EXPOSURE * then
    return same


def _amounts(table: Reader, valuation: date, excluded: pl.DataFrame) -> pl.DataFrame:
    keys = table("raw_claims").select("claim", "match_key").unique("claim")
    claims = table("capped_claims").filter(basis="release").join(keys, on="claim").sort("claim")
    claims = claims.join(excluded, on=["match_key", "date"], how="anti", maintain_order="left")
    by_claim = claims.with_columns(c("peril").str.to_lowercase()).group_by(_CLAIM)
    return by_claim.agg(c("claim_amount").sum(), c("catastrophe").any(), c("cap").max()).with_columns(booked=valuation)


def _can_be_compared(then: pl.DataFrame, later: pl.DataFrame) -> bool:
    """Not if perils were recoded. Nor if nothing has changed, as when a later file is merely cut at an earlier date."""
    valuation = then["booked"][0]
    later = later.filter(c("date") <= valuation)

    def perils(claims: pl.DataFrame) -> set[str]:
        return set(claims.filter(pl.len().over("peril") > CORRECTIONS * pl.len())["peril"])

    if perils(then) - set(later["peril"]) or perils(later) - set(then["peril"]):
        return False
    recent = later.filter(c("date") > month_start(valuation, -12)).join(then, on=_CLAIM, how="left", suffix="_then")
    has_changed = (c("claim_amount") - c("claim_amount_then").fill_null(0)).abs() > LEAST_COST
    return bool(recent.select(has_changed.mean() > CORRECTIONS).item())


def claim_history(book: Book, now: Reader, earlier: Sequence[Reader]) -> pl.DataFrame:
    """`earlier` reads the tables of each earlier quarter's review, latest first."""
    if not earlier or not _was_taken_then(now, book.valuation_date):
        return CLAIM_HISTORY.from_rows([])
    # A claim that only some of the reviews excluded would seem to have come or gone between them.
    excluded = pl.concat(table("excluded_rows").filter(file="claims") for table in (now, *earlier))
    extracts = [_amounts(now, book.valuation_date, excluded)]
    comparable = np.ones(book.month_count, dtype=bool)
    for then in earlier:
        valuation = then("periods")["valuation_date"][0]
        if not _was_taken_then(then, valuation):
            continue
        same = comparable & _same_months(book, then("periods"))
        shared = same[book.age_of(pl.Series([valuation]))[0] :]
        if not shared.any() or shared.mean() < _LEAST_COMPARABLE:
            continue
        amounts = _amounts(then, valuation, excluded)
        if _can_be_compared(amounts, extracts[-1]):
            comparable = same
            extracts.append(amounts)
    if len(extracts) == 1:
        return CLAIM_HISTORY.from_rows([])

    perils = {peril.lower(): peril for peril in now("capped_claims")["peril"].unique()}
    amounts = pl.concat(extracts).filter(c("peril").is_in(perils), ~c("catastrophe").any().over(_CLAIM))
    ages = book.age_of(amounts["date"])
    amounts = amounts.filter((ages < book.month_count) & comparable.take(ages, mode="clip"))
    amounts = amounts.with_columns(c("peril").replace(perils), claim=pl.struct(_CLAIM).rank("dense"))
    # A claim that an extract lacks had no cost then, or has none any more.
    days = amounts.select("booked").unique()
    every = amounts.select("claim", "peril", "date", "cap").unique("claim", keep="first").join(days, how="cross")
    every = every.join(amounts.select("claim", "booked", "claim_amount"), on=["claim", "booked"], how="left")
    every = every.sort("claim", "booked").with_columns(c("claim_amount").fill_null(0))
    changes = every.with_columns(c("claim_amount") - c("claim_amount").shift(fill_value=0).over("claim"))
    return CLAIM_HISTORY.shaped(changes.filter(c("claim_amount").abs() > LEAST_COST))
