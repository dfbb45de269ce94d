"""The loads that return to the price, once, what the models do not see."""

from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.losses.large import learned_claims
from pricing_dagster.stages.losses.noise import claim_squares
from pricing_dagster.stages.losses.schemas import LARGE_LOSSES
from pricing_dagster.stages.losses.settings import Losses

c = pl.col


def fit_loads(
    book: Book,
    caps: pl.DataFrame,
    capped_claims: pl.DataFrame,
    set_aside: pl.DataFrame,
    development: pl.DataFrame,
    adjusted: pl.DataFrame,
    settings: Losses,
) -> pl.DataFrame:
    """`large_losses`. A load is excess or catastrophe cost over capped cost, with each claim at the priced level."""
    spread = _set_aside_loads(capped_claims.filter(basis="release"), set_aside)
    rows = []
    for (basis, peril), own in capped_claims.partition_by("basis", "peril", as_dict=True).items():
        key = {"basis": basis, "peril": peril}
        claims = learned_claims(book, own, str(basis))
        level = np.ones(book.block_count)
        level[adjusted.filter(**key)["block"].to_numpy()] = adjusted.filter(**key)["cost_level"].to_numpy()
        exposure = book.training(str(basis)) @ YearWeights(book, "level").weighted_monthly_exposure()
        capped_known, excess_known = (
            exposure @ development.filter(**key).select("cost_share", "excess_share").to_numpy()
        )
        trended = YearWeights(book, "level").of_claims(claims) / level[book.block[claims["experience_row"].to_numpy()]]
        cap = caps.filter(**key).drop("size_model").row(0, named=True)
        row = cap | _loads(claims, trended, capped_known / excess_known, cap["scatter"], cap["peril"], settings)
        # The holdout's own claims exclude those set aside, so the judged prices carry no load for them.
        rows.append(row | {name: load if basis == "release" else 0.0 for name, load in spread.items()})
    return LARGE_LOSSES.from_rows(rows)


def _set_aside_loads(claims: pl.DataFrame, set_aside: pl.DataFrame) -> dict[str, float]:
    """The claims set aside over those used. One with no valid amount is taken to cost the average."""
    count = float(claims["claim_count"].sum())
    cost = float(claims["claim_amount"].sum())
    uncosted = (c("reason") == "invalid_claims") & (c("claim_amount") == 0)
    loaded = set_aside.filter(treatment="loaded").with_columns(
        claim_amount=pl.when(uncosted).then(c("claim_count") * cost / count).otherwise("claim_amount")
    )
    return {
        "set_aside_count_load": float(loaded.filter(c("claim_amount") > 0)["claim_count"].sum()) / count,
        "set_aside_cost_load": float(loaded["claim_amount"].sum()) / cost,
    }


def _loads(
    claims: pl.DataFrame, trended: Floats, slower: float, scatter: float, peril: str, settings: Losses
) -> dict[str, Any]:
    """`trended` takes each claim to the priced level and weights its year.

    `slower` is the excess's development over capped cost's.
    """
    amount, count, kept = claims.select("claim_amount", "claim_count", "capped_amount").to_numpy().T
    is_ordinary = ~claims["catastrophe"].to_numpy()
    excess = (amount - kept) * is_ordinary
    catastrophe = amount * ~is_ordinary
    row: dict[str, Any] = {
        "claims": count @ is_ordinary,
        "claims_capped": count @ (excess > 0),
        "total": amount.sum(),
        "capped": kept.sum(),
        "excess": excess.sum(),
        "catastrophe": catastrophe.sum(),
        "least_cap": claims["cap"].min(),
        "greatest_cap": claims["cap"].max(),
    }
    base = kept @ trended
    estimates = {
        "excess_load": excess @ trended * slower / base if base > 0 else 0.0,
        "catastrophe_load": catastrophe @ trended / base if base > 0 else 0.0,
    }
    for what, estimate in estimates.items():
        row[f"estimated_{what}"] = estimate
        row[what], row[f"{what}_reason"] = settings.select(what, peril, estimate)
    ordinary = (kept + excess * slower) * trended
    # A catastrophe is one draw, however many claims it brings.
    catastrophe_cost = catastrophe @ trended
    variance = claim_squares(ordinary, count, scatter).sum() + catastrophe_cost**2
    return row | {"relative_variance": min(variance / max((ordinary.sum() + catastrophe_cost) ** 2, 1e-300), 1.0)}
