"""Whole claims, with large losses and catastrophes taken out before modelling."""

from itertools import product

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, weighted_quantile
from pricing_dagster.errors import SettingsError, suggestion
from pricing_dagster.folds.book import BASES, Book
from pricing_dagster.losses.schemas import CAPPED_CLAIMS
from pricing_dagster.losses.settings import Losses

CAPPED_SHARE = 0.005
LEAST_CAPPED = 5
LEAST_COST = 1e-6  # payments and recoveries that cancel can leave a rounding error
c = pl.col


def capped(amount: Floats, count: Floats, cap: float | None) -> Floats:
    """A row of several claims is capped at the cap for each."""
    return amount if cap is None else np.minimum(amount, cap * np.maximum(count, 1))


def default_cap(amount: Floats, count: Floats) -> float | None:
    """The cost that one claim in 200 exceeds (five claims at least), to two figures. Under 100 claims, none."""
    paid = (amount > 0) & (count > 0)
    claims = count[paid].sum()
    if claims < 100:
        return None
    share = 1 - max(CAPPED_SHARE, LEAST_CAPPED / claims)
    return float(f"{float(weighted_quantile(amount[paid] / count[paid], count[paid], share)):.2g}")


def learned_claims(book: Book, claims: pl.DataFrame, basis: str) -> pl.DataFrame:
    return claims.filter(book.training(basis)[book.block[claims["experience_row"].to_numpy()]])


def estimated_cap(claims: pl.DataFrame) -> float | None:
    ordinary = claims.filter(~c("catastrophe"))
    return default_cap(ordinary["claim_amount"].to_numpy(), ordinary["claim_count"].to_numpy())


def cap_claims(book: Book, used_claims: pl.DataFrame, settings: Losses) -> pl.DataFrame:
    by_peril = whole_claims(used_claims, settings).sort("peril", "claim").partition_by("peril")
    frames = []
    for basis, own in product(BASES, by_peril):
        cap, _ = settings.select("cap", own["peril"][0], estimated_cap(learned_claims(book, own, basis)))
        seen = capped(own["claim_amount"].to_numpy(), own["claim_count"].to_numpy(), cap)
        columns = {"basis": pl.lit(basis), "cap": cap, "capped_amount": np.where(own["catastrophe"], 0, seen)}
        frames.append(CAPPED_CLAIMS.shaped(own.with_columns(**columns)))
    return pl.concat(frames)


def whole_claims(used_claims: pl.DataFrame, settings: Losses) -> pl.DataFrame:
    perils = used_claims["peril"].unique().sort().to_list()
    for name in (name for name in settings.perils_named if name.casefold() not in map(str.casefold, perils)):
        raise SettingsError(
            f"review.yaml: losses names the peril {name!r}, which has no claims. {suggestion(name, perils)}"
        )
    if settings.catastrophes and used_claims["date"].null_count():
        raise SettingsError(
            "review.yaml: losses.catastrophes needs claims.date. Give it, or mark the claims with claims.event."
        )
    during = [
        c("date").is_between(event.start, event.end)
        & (c("peril").str.to_lowercase().is_in([p.lower() for p in event.perils]) | (not event.perils))
        for event in settings.catastrophes
    ]
    claims = used_claims.group_by("claim", maintain_order=True).agg(
        c("experience_row", "peril", "date").first(),
        c("claim_count", "claim_amount").sum(),
        catastrophe=pl.any_horizontal(c("event").is_not_null(), *during).any(),
    )
    # Frequency counts the claims that severity is measured on, so that those without a cost can move neither.
    has_cost = c("claim_amount") > LEAST_COST
    return claims.with_columns(claim_count=c("claim_count") * has_cost, nil_count=c("claim_count") * ~has_cost)
