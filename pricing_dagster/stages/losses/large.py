"""Whole claims, with large losses and catastrophes taken out before modelling."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Ints
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.parallel import each
from pricing_dagster.stages.features.spec import FeatureSpec, apply_spec
from pricing_dagster.stages.folds.book import Basis, Book
from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.losses.caps import Cap, capped, fit_cap
from pricing_dagster.stages.losses.peril import require_perils
from pricing_dagster.stages.losses.schemas import CAPPED_CLAIMS, CAPS
from pricing_dagster.stages.losses.settings import Catastrophe, Losses

LEAST_COST = 1e-6  # payments and recoveries that cancel can leave a rounding error
c = pl.col


def learned_claims(book: Book, claims: pl.DataFrame, basis: str) -> pl.DataFrame:
    """The claims that a basis may learn from."""
    return claims.filter(book.training(basis)[book.block[claims["experience_row"].to_numpy()]])


@dataclass(frozen=True)
class Claimants:
    """The rows of experience that have a claim, in order, and their features as each basis codes them."""

    rows: Ints
    specs: Mapping[Basis, FeatureSpec]
    codes: Mapping[Basis, Ints]

    @classmethod
    def of(cls, book: Book, claims: pl.DataFrame, features: Columns, specs: Mapping[Basis, FeatureSpec]) -> Claimants:
        rows = np.unique(claims["experience_row"].to_numpy())
        risks = features[book.term[rows]].frame()
        return cls(rows, specs, {basis: apply_spec(spec, risks) for basis, spec in specs.items()})

    def codes_of(self, claims: pl.DataFrame, basis: Basis) -> Ints:
        return self.codes[basis].take(np.searchsorted(self.rows, claims["experience_row"].to_numpy()), axis=1)


def _by_peril(used_claims: pl.DataFrame, settings: Losses) -> list[pl.DataFrame]:
    return whole_claims(used_claims, settings).sort("peril", "claim").partition_by("peril")


def fit_caps(book: Book, used_claims: pl.DataFrame, claimants: Claimants, settings: Losses) -> pl.DataFrame:
    """A selected cap, such as a treaty's retention, is the same for every risk."""

    def fit(job: tuple[Basis, pl.DataFrame]) -> dict[str, Any]:
        basis, own = job
        paid = learned_claims(book, own, basis).filter(~c("catastrophe"), c("claim_count") > 0)
        paid = paid.filter(YearWeights(book, "relativities").of_claims(paid) > 0)
        amount, count = paid.select("claim_amount", "claim_count").to_numpy().T
        period = book.period_of_block[book.block[paid["experience_row"].to_numpy()]]
        rows = Rows(False, claimants.codes_of(paid, basis), amount / count, count, period)
        estimate = fit_cap(rows, claimants.specs[basis].features)
        selected, reason = settings.select("cap", own["peril"][0], estimate.amount)
        used = Cap(selected, scatter=estimate.scatter) if reason else estimate
        about = {"basis": basis, "peril": own["peril"][0], "estimated_cap": estimate.amount, "cap_reason": reason}
        return about | used.to_row()

    return CAPS.from_rows(each(fit, product(claimants.specs, _by_peril(used_claims, settings))))


def apply_caps(used_claims: pl.DataFrame, claimants: Claimants, caps: pl.DataFrame, settings: Losses) -> pl.DataFrame:
    """`capped_claims`: each claim on each basis, with the part that models see. They see none of a catastrophe."""
    by_peril = _by_peril(used_claims, settings)
    frames = []
    for basis in claimants.specs:
        for own in by_peril:
            cap = Cap.from_row(caps.filter(basis=basis, peril=own["peril"][0]).row(0, named=True))
            limit = cap.at(claimants.codes_of(own, basis))
            seen = capped(own["claim_amount"].to_numpy(), own["claim_count"].to_numpy(), limit)
            columns = {"cap": limit if cap.amount else None, "capped_amount": np.where(own["catastrophe"], 0, seen)}
            frames.append(CAPPED_CLAIMS.shaped(own.with_columns(basis=pl.lit(basis), **columns)))
    return pl.concat(frames)


def falls_in(event: Catastrophe) -> pl.Expr:
    is_of_its_perils = c("peril").str.to_lowercase().is_in([peril.lower() for peril in event.perils])
    return c("date").is_between(event.start, event.end) & (is_of_its_perils | (not event.perils))


def whole_claims(used_claims: pl.DataFrame, settings: Losses) -> pl.DataFrame:
    """One row for each claim, with its movements added up and any catastrophe marked."""
    require_perils("losses", settings.perils_named, used_claims["peril"].unique().sort().to_list())
    if settings.catastrophes and used_claims["date"].null_count():
        raise SettingsError(
            "review.yaml: losses.catastrophes needs claims.date. Give it, or mark the claims with claims.event."
        )
    during = map(falls_in, settings.catastrophes)
    claims = used_claims.group_by("claim", maintain_order=True).agg(
        c("experience_row", "peril", "date").first(),
        c("claim_count", "claim_amount").sum(),
        catastrophe=pl.any_horizontal(c("event").is_not_null(), *during).any(),
    )
    # Frequency counts the claims that severity is measured on, so that those without a cost can move neither.
    has_cost = c("claim_amount") > LEAST_COST
    return claims.with_columns(claim_count=c("claim_count") * has_cost, nil_count=c("claim_count") * ~has_cost)
