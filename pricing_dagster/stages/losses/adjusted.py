"""Every block on one level: developed to ultimate, and trended to the priced date."""

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Mask
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.losses.development import known_shares
from pricing_dagster.stages.losses.peril import TARGETS, PerilExperience
from pricing_dagster.stages.losses.projection import Projection
from pricing_dagster.stages.losses.schemas import ADJUSTED_EXPERIENCE

_LEAST_TO_SCALE = 0.05  # where less is known, the chain ladder has nothing to scale, and the expected rate is used


def ultimate(reported: Floats, known: Floats, volume: Floats, learned: Mask, method: str) -> Floats:
    """Chain ladder scales what is known. Bornhuetter-Ferguson adds what is expected, at the Cape Cod rate.

    Chain ladder:          reported / known
    Bornhuetter-Ferguson:  reported + rate x volume x (1 - known), where rate = sum reported / sum (volume x known)

    Bornhuetter and Ferguson, The actuary and IBNR, Proceedings of the Casualty Actuarial Society 59 (1972).
    """
    rate = reported[learned].sum() / (volume * known)[learned].sum()
    is_scaled = (method == "chain_ladder") & (known >= _LEAST_TO_SCALE)
    return np.where(is_scaled, reported / known, reported + rate * volume * (1 - known))


def adjust_experience(
    book: Book, capped_claims: pl.DataFrame, development: pl.DataFrame, projection: Projection, method: str
) -> pl.DataFrame:
    """`adjusted_experience`: each block's claims and capped cost as reported, at ultimate, and at the priced level."""
    exposure = book.block_exposure
    has_cover = exposure > 0
    by_month = book.monthly_exposure / np.where(has_cover, exposure, 1)[:, None]
    years = by_month @ projection.years(book.months)
    labels = {"period": book.period_of_block, "label": [book.label(period) for period in book.period_of_block]}
    frames = []
    for basis, peril in development.select("basis", "peril").unique(maintain_order=True).rows():
        frequency, severity = (
            projection.of(basis=basis, peril=peril, target=target).level(book.months) for target in TARGETS
        )
        # Each block's claims and cost for a year of cover, over those of the priced date.
        count_level = np.where(has_cover, by_month @ frequency, 1)
        cost_level = np.where(has_cover, by_month @ (frequency * severity), 1)
        counts_known, cost_known = known_shares(
            development.filter(basis=basis, peril=peril), by_month * frequency, by_month * frequency * severity
        )
        count_factor = counts_known * count_level
        own = PerilExperience(
            book, capped_claims.filter(basis=basis, peril=peril), count_factor, cost_known * cost_level / count_factor
        )
        count = own.by_block(own.count)
        cost = own.by_block(own.capped)
        learned = book.training(basis)
        ultimate_count = np.maximum(ultimate(count, counts_known, exposure * count_level, learned, method), 0)
        ultimate_cost = ultimate(cost, cost_known, exposure * cost_level, learned, method)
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
            "projected_count": ultimate_count / count_level,
            "projected_cost": ultimate_cost / cost_level,
            "cost_level": cost_level,
            "count_factor": own.count_factor,
            "cost_factor": own.cost_factor,
        }
        frames.append(ADJUSTED_EXPERIENCE.shaped(pl.DataFrame(columns).filter(exposure > 0)))
    return pl.concat(frames)
