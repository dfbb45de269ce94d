"""What the proposed tables do to customers' prices, in groups and never by policy."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.core.parallel import each_if_large
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.models.validation import Validation
from pricing_dagster.stages.rates.schemas import IMPACT

LEAST_TERMS = 30
MOVERS = 5
DOUBLES = "doubles or more"
HALVES = "halves or less"
RISES_FAR = "rises over a tenth"
FALLS_FAR = "falls over a tenth"
_FAR = 0.1
PAST_BOUND = "past the policy bound"
_MOVER_FACTORS = 3
_SAME = 1e-4  # a premium on file is rounded


@dataclass(frozen=True)
class Customers:
    """The latest year's terms, with each one's cell in each table and the annual premium that it was charged."""

    cells: list[Ints]
    exposure: Floats
    charged: Floats

    @classmethod
    def of(cls, current: Tariff, cells: list[Ints], latest: Validation, charged: Floats) -> Customers:
        """`charged` is for every term. One that paid nothing, or has no premium on file, stands at the tariff's."""
        paid = charged[latest.terms]
        return cls(cells, latest.exposure, np.where(paid > 0, paid, current.rate(cells, len(paid))))

    def premium(self, tariff: Tariff) -> Floats:
        return tariff.rate(self.cells, len(self.exposure))

    def change(self, tariff: Tariff) -> Floats:
        return self.premium(tariff) / self.charged - 1


def is_past(change: Floats, bound: float) -> Mask:
    return np.abs(change) > bound + _SAME


@dataclass(frozen=True)
class _Group:
    """A row of `impact`."""

    kind: str
    table: str | None
    band: str
    terms: float
    share: float
    change: float
    share_up: float
    share_down: float


def impact(proposed_tables: pl.DataFrame, customers: Customers | None, policy_bound: float | None) -> pl.DataFrame:
    """The change in premium by its size, at its extremes, by band, and for the segments that move most."""
    if customers is None:
        return IMPACT.from_rows([])
    current = Tariff.from_frame(proposed_tables, "current")
    proposed = Tariff.from_frame(proposed_tables, "relativity")
    exposure = customers.exposure
    on_tariff = customers.premium(current)
    after = customers.premium(proposed)

    def measures(before: Floats) -> list[Floats]:
        moves = after > before * (1 + _SAME), after < before * (1 - _SAME)
        return [np.ones(len(exposure)), exposure, *(exposure * each for each in (before, after, *moves))]

    against_charged = measures(customers.charged)

    def grouped(
        kind: str, table: str | None, group: Ints, names: list[str], by_term: list[Floats] = against_charged
    ) -> list[_Group]:
        totals = each_if_large(lambda values: total_by(group, values, len(names)), by_term, len(group))
        terms, years, old_premium, new_premium, years_up, years_down = totals
        all_years = exposure.sum()
        return [
            _Group(
                kind=kind,
                table=table,
                band=names[at],
                terms=terms[at],
                share=years[at] / all_years,
                change=new_premium[at] / old_premium[at] - 1,
                share_up=years_up[at] / years[at],
                share_down=years_down[at] / years[at],
            )
            for at in np.flatnonzero(terms)
        ]

    change = after / customers.charged - 1
    rows = grouped("spread", None, *_buckets(after / on_tariff - 1), measures(on_tariff))
    rows += grouped("against_charged", None, *_buckets(change))
    extremes = {
        DOUBLES: change >= 1,
        HALVES: change <= -0.5,
        RISES_FAR: change > _FAR,
        FALLS_FAR: change < -_FAR,
        PAST_BOUND: is_past(change, policy_bound or np.inf),
    }
    for name, chosen in extremes.items():
        rows += [
            row for row in grouped("extreme", None, chosen.astype(np.uint8), ["the rest", name]) if row.band == name
        ]
    for factor, cell in zip(current.factors, customers.cells, strict=False):
        rows += grouped("segment", factor.feature, cell, list(factor.bands))
    if current.factors:
        segments = grouped("mover", None, *_most_moved_factors(current, proposed, customers.cells))
        ranked = sorted((row for row in segments if row.terms >= LEAST_TERMS), key=lambda row: -row.change)
        rows += ranked if len(ranked) <= 2 * MOVERS else ranked[:MOVERS] + ranked[-MOVERS:]
    return IMPACT.from_rows([vars(row) for row in rows])


def _most_moved_factors(current: Tariff, proposed: Tariff, cells: list[Ints]) -> tuple[Ints, list[str]]:
    """Each term's segment, and the segments' names, from crossing the factors whose relativities move most."""
    moves = [
        np.std(np.log(proposed.relativities[at] / current.relativities[at]).take(cells[at]))
        for at in range(len(current.factors))
    ]
    top = np.argsort(moves, kind="stable")[::-1][:_MOVER_FACTORS].tolist()
    factors = [current.factors[at] for at in top]
    sizes = [len(factor.bands) for factor in factors]
    crossed = np.ravel_multi_index([cells[at] for at in top], sizes)
    present = np.unique(crossed)
    names = [
        "; ".join(f"{factor.feature} {factor.bands[band]}" for factor, band in zip(factors, bands, strict=True))
        for bands in zip(*np.unravel_index(present, sizes), strict=True)
    ]
    return np.searchsorted(present, crossed), names


def _buckets(change: Floats) -> tuple[Ints, list[str]]:
    """Steps of five points, or of more where nearly all changes would not fit in fourteen."""
    low, high = np.quantile(change, [0.01, 0.99]) * 100
    step = next((step for step in (5, 10, 20, 50) if high - low <= 12 * step), 100)
    edges = np.arange(np.floor(low / step), min(np.floor(high / step), np.floor(low / step) + 20) + 2) * step
    names = [
        f"under {edges[0]:+.0f}%",
        *(f"{a:+.0f}% to {b:+.0f}%" for a, b in pairwise(edges)),
        f"{edges[-1]:+.0f}% and over",
    ]
    return np.searchsorted(edges / 100, change, side="right"), names
