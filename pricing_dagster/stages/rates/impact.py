"""What the proposed tables do to customers' prices, in groups and never by policy."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.models.validation import Validation
from pricing_dagster.stages.rates.schemas import IMPACT
from pricing_dagster.stages.rates.tariff import Tariff

LEAST_TERMS = 30
MOVERS = 5
DOUBLES, HALVES, PAST_BOUND = "doubles or more", "halves or less", "past the policy bound"
_SAME = 1e-4  # a premium on file is rounded


@dataclass(frozen=True)
class Customers:
    """The latest year's terms, with each one's cell in each table and the annual premium that it was charged."""

    cells: list[Ints]
    exposure: Floats
    charged: Floats

    @classmethod
    def of(cls, current: Tariff, features: Columns, latest: Validation, charged: Floats) -> "Customers":
        """`charged` is for every term. One that paid nothing, or has no premium on file, stands at the tariff's."""
        cells, paid = current.cells(features[latest.terms]), charged[latest.terms]
        return cls(cells, latest.exposure, np.where(paid > 0, paid, current.rate(cells, len(paid))))

    def premium(self, tariff: Tariff) -> Floats:
        return tariff.rate(self.cells, len(self.exposure))

    def change(self, tariff: Tariff) -> Floats:
        return self.premium(tariff) / self.charged - 1


def is_past(change: Floats, bound: float) -> Mask:
    return np.abs(change) > bound + _SAME


def impact(proposed_tables: pl.DataFrame, customers: Customers | None, policy_bound: float | None) -> pl.DataFrame:
    if customers is None:
        return IMPACT.from_rows([])
    current, proposed = (Tariff.from_frame(proposed_tables, column) for column in ("current", "relativity"))
    cells, exposure = customers.cells, customers.exposure
    before, after = customers.premium(current), customers.premium(proposed)

    def summary(
        kind: str, table: str | None, group: Ints, names: list[str], start: Floats = customers.charged
    ) -> list[dict[str, Any]]:
        measures = (
            np.ones(len(group)),
            exposure,
            exposure * start,
            exposure * after,
            exposure * (after > start * (1 + _SAME)),
            exposure * (after < start * (1 - _SAME)),
        )
        count, years, was, now, up, down = (total_by(group, values, len(names)) for values in measures)
        return [
            {
                "kind": kind,
                "table": table,
                "band": names[i],
                "terms": count[i],
                "share": years[i] / exposure.sum(),
                "change": now[i] / was[i] - 1,
            }
            | {"share_up": up[i] / years[i], "share_down": down[i] / years[i]}
            for i in np.flatnonzero(count)
        ]

    change = customers.change(proposed)
    rows = summary("spread", None, *_buckets(after / before - 1), before)
    rows += summary("against_charged", None, *_buckets(change))
    extremes = {DOUBLES: change >= 1, HALVES: change <= -0.5, PAST_BOUND: is_past(change, policy_bound or np.inf)}
    for name, chosen in extremes.items():
        rows += [row for row in summary("extreme", None, chosen.astype(int), ["", name]) if row["band"]]
    for factor, cell in zip(current.factors, cells, strict=False):
        rows += summary("segment", factor.feature, cell, list(factor.bands))
    moved = [
        np.std(np.log(new / old)[cell])
        for new, old, cell in zip(proposed.relativities, current.relativities, cells, strict=True)
    ]
    if top := np.argsort(moved[: len(current.factors)], kind="stable")[::-1][:3].tolist():
        sizes = [current.sizes[i] for i in top]
        joint, group = np.unique(np.ravel_multi_index([cells[i] for i in top], sizes), return_inverse=True)
        names = [
            "; ".join(
                f"{current.factors[i].feature} {current.factors[i].bands[band]}"
                for i, band in zip(top, bands, strict=True)
            )
            for bands in zip(*np.unravel_index(joint, sizes), strict=True)
        ]
        ranked = sorted(
            (row for row in summary("mover", None, group, names) if row["terms"] >= LEAST_TERMS),
            key=lambda row: -row["change"],
        )
        rows += ranked if len(ranked) <= 2 * MOVERS else ranked[:MOVERS] + ranked[-MOVERS:]
    return IMPACT.from_rows(rows)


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
