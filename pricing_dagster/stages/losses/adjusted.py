"""Every block on one level: developed to ultimate, and trended to the priced date."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Mask
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.folds.years import YearWeights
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


@dataclass(frozen=True)
class _Levelled:
    """By block. A `level` is the claims or cost for a year of cover, over those of the priced date."""

    counts_known: Floats
    cost_known: Floats
    count_level: Floats
    cost_level: Floats
    ultimate_count: Floats
    ultimate_cost: Floats


@dataclass(frozen=True)
class _Course:
    """One peril on one basis: its development, each month's level, and the blocks that it learns from."""

    development: pl.DataFrame
    frequency: Floats
    severity: Floats
    learned: Mask
    method: str

    def levelled(self, monthly_exposure: Floats, count: Floats, cost: Floats) -> _Levelled:
        exposure = monthly_exposure.sum(axis=1)
        has_cover = exposure > 0
        by_month = monthly_exposure / np.where(has_cover, exposure, 1)[:, None]
        count_level = np.where(has_cover, by_month @ self.frequency, 1)
        cost_level = np.where(has_cover, by_month @ (self.frequency * self.severity), 1)
        claims = by_month * self.frequency
        counts_known, cost_known = known_shares(self.development, claims, claims * self.severity)
        ultimate_count = np.maximum(ultimate(count, counts_known, exposure * count_level, self.learned, self.method), 0)
        ultimate_cost = ultimate(cost, cost_known, exposure * cost_level, self.learned, self.method)
        return _Levelled(counts_known, cost_known, count_level, cost_level, ultimate_count, ultimate_cost)


def adjust_experience(
    book: Book, capped_claims: pl.DataFrame, development: pl.DataFrame, projection: Projection, method: str
) -> pl.DataFrame:
    """`adjusted_experience`: each block's claims and capped cost as reported, at ultimate, and at the priced level."""
    exposure = book.block_exposure
    divisor = np.where(exposure > 0, exposure, 1)
    years = book.monthly_exposure @ projection.years(book.months) / divisor
    labels = {"period": book.period_of_block, "label": [book.label(period) for period in book.period_of_block]}
    weights = YearWeights(book, "level")
    weighted_exposure = weights.weighted_monthly_exposure()
    frames = []
    for basis, peril in development.select("basis", "peril").unique(maintain_order=True).rows():
        frequency, severity = (
            projection.of(basis=basis, peril=peril, target=target).level(book.months) for target in TARGETS
        )
        course = _Course(
            development.filter(basis=basis, peril=peril), frequency, severity, book.training(basis), method
        )
        unadjusted = np.ones(book.block_count)
        own = PerilExperience(book, capped_claims.filter(basis=basis, peril=peril), unadjusted, unadjusted)
        count = own.by_block(own.count)
        cost = own.by_block(own.capped)
        whole = course.levelled(book.monthly_exposure, count, cost)
        weight = weights.of_claims(own.claims)
        weighted = course.levelled(
            weighted_exposure, own.by_block(own.count * weight), own.by_block(own.capped * weight)
        )
        count_factor = whole.counts_known * whole.count_level
        columns = {
            "basis": basis,
            "peril": peril,
            "block": np.arange(book.block_count),
            **labels,
            "exposure": exposure,
            "claim_count": count,
            "claim_amount": own.by_block(own.amount),
            "capped_cost": cost,
            "ultimate_count": whole.ultimate_count,
            "ultimate_cost": whole.ultimate_cost,
            "years": years,
            "projected_count": whole.ultimate_count / whole.count_level,
            "projected_cost": whole.ultimate_cost / whole.cost_level,
            "weight": 1.0 if weights.are_even else weighted_exposure.sum(axis=1) / divisor,
            "weighted_count": weighted.ultimate_count / weighted.count_level,
            "weighted_cost": weighted.ultimate_cost / weighted.cost_level,
            "cost_level": whole.cost_level,
            "count_factor": count_factor,
            "cost_factor": whole.cost_known * whole.cost_level / count_factor,
        }
        frames.append(ADJUSTED_EXPERIENCE.shaped(pl.DataFrame(columns).filter(exposure > 0)))
    return pl.concat(frames)
