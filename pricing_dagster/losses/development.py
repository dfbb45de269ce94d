"""How much of each accident month's claims is known by the valuation date."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, Ints, total_by
from pricing_dagster.errors import SettingsError
from pricing_dagster.folds.book import BASES, Book
from pricing_dagster.losses.schemas import DEVELOPMENT
from pricing_dagster.losses.settings import Losses, for_peril
from pricing_dagster.losses.triangles import to_ultimate, triangle_factors
from pricing_dagster.periods import DAY, month_start

OWN_PATTERN = 300  # claims; a peril with fewer takes the whole book's pattern
_LEAST_SHARE = 0.002
c = pl.col


def age_of(days: pl.Series, book: Book) -> Ints:
    """Months before the valuation month."""
    valuation = book.valuation_date
    return np.asarray(
        (valuation.year * 12 + valuation.month - days.dt.year() * 12 - days.dt.month()).fill_null(0).to_numpy()
    )


def fit_development(
    book: Book,
    used_claims: pl.DataFrame,
    large_losses: pl.DataFrame,
    capped_claims: pl.DataFrame,
    triangle: pl.DataFrame,
    settings: Losses,
) -> pl.DataFrame:
    if not book.is_dated and (triangle.height or settings.development.factors):
        raise SettingsError(
            "review.yaml: losses.development needs policies with dates or a year. Give them, or remove it."
        )
    frames = []
    for basis in BASES:
        caps = large_losses.filter(basis=basis)
        movements = _movements(book, basis, used_claims, caps, capped_claims.filter(basis=basis))
        for peril, claims in caps.select("peril", "claims").rows():
            own = movements.filter(peril=peril) if claims >= OWN_PATTERN else movements
            columns = _pattern(book, peril, own, triangle, settings)
            frames.append(pl.DataFrame({"basis": basis, "peril": peril, "age": np.arange(book.month_count), **columns}))
    return pl.concat(map(DEVELOPMENT.shaped, frames))


def _movements(
    book: Book, basis: str, used_claims: pl.DataFrame, caps: pl.DataFrame, capped_claims: pl.DataFrame
) -> pl.DataFrame:
    """Each change in a claim's count and capped cost, for the claims that this basis may learn from."""
    rows = used_claims.filter(book.training(basis)[book.block[used_claims["experience_row"].to_numpy()]])
    rows = rows.filter(c("reported").is_not_null()).join(
        capped_claims.filter("catastrophe"), on="claim", how="anti", maintain_order="left"
    )
    so_far = pl.min_horizontal(c("claim_amount").cum_sum().over("claim"), "cap")
    rows = rows.join(caps.select("peril", "cap"), on="peril", maintain_order="left").with_columns(so_far=so_far)
    booked = pl.coalesce(pl.when(c("booked").n_unique() > 1).then("booked"), "reported")  # one snapshot is no history
    return rows.with_columns(booked=booked, cost=c("so_far") - c("so_far").shift(fill_value=0).over("claim"))


def _pattern(
    book: Book, peril: str, movements: pl.DataFrame, triangle: pl.DataFrame, settings: Losses
) -> dict[str, Any]:
    supplied = triangle.filter(c("peril").str.to_lowercase() == peril.lower())
    supplied = supplied if supplied.height else triangle.filter(c("peril").is_null())
    counts = _from_claims(book, movements, "reported", "claim_count")
    source = "claims" if movements["booked"].n_unique() > 1 else "none"
    costs = _from_claims(book, movements, "booked", "cost")
    if supplied.height:
        source, costs = "triangle", _from_factors(book, triangle_factors(supplied, "amounts"), costs)
        counts = _from_factors(book, triangle_factors(supplied, "counts"), counts)
    columns: dict[str, Any] = {"estimated_count_share": counts, "estimated_cost_share": costs}
    tail, reason = settings.select("tail", peril, 1.0)
    if factors := for_peril(settings.development.factors, peril):
        source, reason = "factors", "; ".join(filter(None, (factors.reason, reason)))
        counts, costs = _from_factors(book, factors.counts, counts), _from_factors(book, factors.amounts, costs)
    return columns | {"source": source, "count_share": counts, "cost_share": costs / (tail or 1), "reason": reason}


def _from_claims(book: Book, movements: pl.DataFrame, known_on: str, measure: str) -> Floats:
    """A chain ladder on accident months, so that a part-year is as easy as a whole one."""
    months, origin, known = book.month_count, age_of(movements["date"], book), age_of(movements[known_on], book)
    lag, (apart, since) = np.clip(origin - known, 0, None), _snapshots(known)
    increments = total_by(origin * months + lag, movements[measure].to_numpy(), months * months).reshape(months, months)
    # An unfinished valuation month would look like a slow one, so it does not shape the pattern.
    unfinished = apart == 1 and (book.valuation_date + DAY).day != 1
    months_ago = np.arange(months)[:, None] - np.arange(months)[None, :]
    observed = (months_ago >= since + unfinished) & (months_ago <= known.max(initial=0))
    cumulative, share = np.where(observed, increments.cumsum(axis=1), np.nan), np.zeros(months)
    for phase in range(min(apart, months - since)):  # months seen at the same ages are developed together
        ladder = cumulative[since + phase :: apart, phase::apart]
        share[since + phase :: apart] = 1 / to_ultimate(ladder[:, : len(ladder)])
    if unfinished and movements.height:
        elapsed = book.valuation_date.day / (month_start(book.valuation_date, 1) - DAY).day
        share = elapsed * share + (1 - elapsed) * np.r_[0, share[:-1]]
    return np.asarray(np.maximum(share, _LEAST_SHARE))


def _snapshots(known: Ints) -> tuple[int, int]:
    """Where claims are seen only each quarter or year: the months between looks, and since the last."""
    apart = int(np.gcd.reduce(known - known.min(), initial=12)) if len(known) >= 20 else 1
    if apart == 1:
        return 1, 0
    return apart, int(known.min() if known.min() <= apart else known.min() % apart)


def _from_factors(book: Book, factors: Mapping[int, float], otherwise: Floats) -> Floats:
    """An accident year's factor applies to the whole year, and is interpolated between the ages given."""
    if not factors:
        return otherwise
    year_ends = book.periods.group_by("period").agg(c("end_date").max()).sort("period")["end_date"]
    youngest = age_of(year_ends, book)[::-1] + 1  # the age of each year's last month, latest year first
    mean_age = (np.maximum(youngest, 0) + youngest + 12) / 2
    ages = sorted(factors)
    claim_ages = [max(age - 6, age / 2) for age in ages]
    share = np.interp(mean_age, [0, *claim_ages], [0, *(1 / factors[age] for age in ages)])
    return np.asarray(share[np.searchsorted(youngest, np.arange(book.month_count), side="right") - 1])


def known_shares(development: pl.DataFrame, exposure: Floats) -> tuple[Floats, Floats]:
    """For one basis and peril, the share of each block's claims, and of its cost, that is known."""
    total = exposure.sum(axis=1)
    count, cost = (
        np.divide(exposure @ development[name].to_numpy(), total, out=np.ones(len(total)), where=total > 0)
        for name in ("count_share", "cost_share")
    )
    return count, cost
