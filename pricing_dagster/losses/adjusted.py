"""Every block on one level: developed to ultimate, and trended to the priced date."""

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats, Mask
from pricing_dagster.folds.book import Book
from pricing_dagster.losses.development import known_shares
from pricing_dagster.losses.peril import TARGETS, PerilExperience
from pricing_dagster.losses.schemas import ADJUSTED_EXPERIENCE
from pricing_dagster.losses.trend import in_years


def ultimate(reported: Floats, known: Floats, volume: Floats, learned: Mask, method: str) -> Floats:
    """Chain ladder scales what is known. Bornhuetter-Ferguson adds what is expected, at the Cape Cod rate."""
    if method == "chain_ladder":
        return reported / known
    rate = reported[learned].sum() / (volume * known)[learned].sum()
    return np.asarray(reported + rate * volume * (1 - known))


def adjust_experience(
    book: Book, capped_claims: pl.DataFrame, development: pl.DataFrame, trend: pl.DataFrame, method: str
) -> pl.DataFrame:
    monthly, exposure, priced = book.monthly_exposure, book.block_exposure, trend["priced_date"][0]
    years = np.where(exposure > 0, in_years(priced) - book.block_times, 0) if priced else np.zeros(book.block_count)
    labels = {"period": book.period_of_block, "label": [book.label(period) for period in book.period_of_block]}
    frames = []
    for basis, peril in development.select("basis", "peril").unique(maintain_order=True).rows():
        counts_known, cost_known = known_shares(development.filter(basis=basis, peril=peril), monthly)
        frequency, severity = (
            (1 + trend.filter(basis=basis, peril=peril, target=target)["selected"].item()) ** years
            for target in TARGETS
        )
        own = PerilExperience(
            book,
            capped_claims.filter(basis=basis, peril=peril),
            counts_known / frequency,
            cost_known / counts_known / severity,
        )
        count, cost, learned = own.by_block(own.count), own.by_block(own.capped), book.training(basis)
        ultimate_count = np.maximum(ultimate(count, counts_known, exposure / frequency, learned, method), 0)
        ultimate_cost = ultimate(cost, cost_known, exposure / frequency / severity, learned, method)
        columns = {
            "basis": basis,
            "peril": peril,
            "block": np.arange(book.block_count),
            **labels,
            "exposure": exposure,
            "claim_count": count,
            "claim_amount": own.by_block(own.amount),
            "capped_cost": cost,
            "ultimate_count": ultimate_count,
            "ultimate_cost": ultimate_cost,
            "years": years,
            "projected_count": ultimate_count * frequency,
            "projected_cost": ultimate_cost * frequency * severity,
            "count_factor": own.count_factor,
            "cost_factor": own.cost_factor,
        }
        frames.append(ADJUSTED_EXPERIENCE.shaped(pl.DataFrame(columns).filter(exposure > 0)))
    return pl.concat(frames)
