"""Large losses and catastrophes: taken out before modelling, and loaded back once."""

from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, weighted_quantile
from pricing_dagster.errors import SettingsError, suggestion
from pricing_dagster.folds.book import BASES, Book
from pricing_dagster.losses.schemas import CAPPED_CLAIMS, LARGE_LOSSES
from pricing_dagster.losses.settings import Losses

CAPPED_SHARE = 0.005
LEAST_CAPPED = 5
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


def cap_claims(
    book: Book, used_claims: pl.DataFrame, set_aside: pl.DataFrame, settings: Losses
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`large_losses` and `capped_claims`."""
    claims = whole_claims(used_claims, settings)
    uncosted = (c("reason") == "invalid_claims") & (c("claim_amount") == 0)
    mean_cost = float(claims["claim_amount"].sum()) / float(claims["claim_count"].sum())
    loaded = set_aside.filter(treatment="loaded").with_columns(
        claim_amount=pl.when(uncosted).then(c("claim_count") * mean_cost).otherwise("claim_amount")
    )
    # The holdout's own claims exclude those set aside, so the judged prices carry no load for them.
    spread = {
        f"set_aside_{kind}_load": float(loaded[name].sum()) / float(claims[name].sum())
        for kind, name in (("count", "claim_count"), ("cost", "claim_amount"))
    }
    rows, frames = [], []
    for basis in BASES:
        for (peril,), own in claims.sort("peril", "claim").partition_by("peril", as_dict=True).items():
            learned = own.filter(book.training(basis)[book.block[own["experience_row"].to_numpy()]])
            row = _loads(learned, str(peril), settings) | {
                key: load * (basis == "release") for key, load in spread.items()
            }
            rows.append({"basis": basis, "peril": peril, **row})
            seen = capped(own["claim_amount"].to_numpy(), own["claim_count"].to_numpy(), row["cap"])
            frames.append(own.with_columns(basis=pl.lit(basis), capped_amount=np.where(own["catastrophe"], 0, seen)))
    return LARGE_LOSSES.from_rows(rows), CAPPED_CLAIMS.shaped(pl.concat(frames))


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
    return used_claims.group_by("claim", maintain_order=True).agg(
        c("experience_row", "peril", "date").first(),
        c("claim_count", "claim_amount").sum(),
        catastrophe=pl.any_horizontal(c("event").is_not_null(), *during).any(),
    )


def _loads(claims: pl.DataFrame, peril: str, settings: Losses) -> dict[str, Any]:
    ordinary = claims.filter(~c("catastrophe"))
    amount, count = ordinary["claim_amount"].to_numpy(), ordinary["claim_count"].to_numpy()
    row: dict[str, Any] = {"claims": count.sum(), "total": claims["claim_amount"].to_numpy().sum()}

    def choose(what: str, estimate: float | None) -> None:
        row[f"estimated_{what}"], (row[what], row[f"{what}_reason"]) = estimate, settings.select(what, peril, estimate)

    choose("cap", default_cap(amount, count))
    kept = capped(amount, count, row["cap"])
    row |= {"capped": kept.sum(), "excess": (amount - kept).sum(), "claims_capped": count[kept < amount].sum()}
    row["catastrophe"] = claims.filter("catastrophe")["claim_amount"].to_numpy().sum()
    for what in ("excess", "catastrophe"):
        choose(f"{what}_load", row[what] / row["capped"] if row["capped"] > 0 else 0.0)
    squares = (amount**2).sum() + row["catastrophe"] ** 2  # a catastrophe is one draw, however many claims it brings
    return row | {"relative_variance": min(squares / max(row["total"] ** 2, 1e-300), 1.0)}
