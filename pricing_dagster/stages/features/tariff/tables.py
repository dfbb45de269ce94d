"""A base rate and multiplicative tables: their layout, their rows, and looking a risk up in them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.core.columns import Tabular
from pricing_dagster.core.parallel import each_if_large
from pricing_dagster.stages.features.spec import Feature, as_numbers, require_columns

BASE = "base rate"
MISSING = "(missing)"
UNSEEN = "(unseen)"
DECIMALS = 4  # of a relativity
CENTS = 2
LAYOUT: dict[str, Any] = {
    **dict.fromkeys(("table", "feature", "kind", "level"), pl.String),
    **dict.fromkeys(("lower", "upper"), pl.Float64),
    **dict.fromkeys(("band", "other_feature", "other_band"), pl.String),
    "cell": pl.Int32,
}


def _decimals_for(number: float, figures: int) -> int:
    return figures - 1 - math.floor(math.log10(number)) if number > 0 else 0


def decimals_of(proposed_tables: pl.DataFrame) -> int:
    """What a review's premiums are rounded to. A review of format 1 does not say, and rounds to the cent."""
    return int(proposed_tables.row(0, named=True).get("premium_decimals") or CENTS)


@dataclass(frozen=True)
class Factor:
    """One feature's bands. They end with the band for an empty cell and, for levels, the band for any not listed."""

    feature: str
    bands: tuple[str, ...]
    cuts: tuple[float, ...] = ()
    levels: Mapping[str, int] | None = None

    @property
    def ordinary(self) -> int:
        """The number of bands, without those for missing and unseen values."""
        return len(self.bands) - (1 if self.levels is None else 2)

    @cached_property
    def _coding(self) -> tuple[Feature, Ints]:
        levels = self.levels or {}
        return Feature(self.feature, "categorical", True, tuple(levels)), np.array(
            [self.ordinary, *levels.values(), self.ordinary + 1]
        )

    def band_of(self, cells: pl.Series) -> Ints:
        if self.levels is None:
            values = as_numbers(cells)
            return np.where(np.isnan(values), self.ordinary, np.searchsorted(self.cuts, values, side="right")).astype(
                np.uint16
            )
        feature, band = self._coding
        return band.astype(np.uint16)[feature.encode(cells)]

    def band_of_codes(self, feature: Feature) -> Ints:
        """The band for each of a model's codes."""
        bands = self.band_of(pl.Series(self.feature, [None, *(feature.points or feature.levels)], strict=False))
        return bands if feature.is_numeric else np.r_[bands, len(self.bands) - 1]

    def rows(self) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]]
        if self.levels is None:
            ends = [None, *self.cuts, None]
            rows = [
                {"kind": "range", "lower": ends[cell], "upper": ends[cell + 1], "cell": cell}
                for cell in range(self.ordinary)
            ]
        else:
            rows = [
                {"kind": "level", "level": level, "cell": cell}
                for level, cell in sorted(self.levels.items(), key=lambda item: item[::-1])
            ]
        special: list[dict[str, Any]] = [
            {"kind": kind, "cell": cell}
            for cell, kind in zip(range(self.ordinary, len(self.bands)), ("missing", "unseen"), strict=False)
        ]
        return [
            {"table": self.feature, "feature": self.feature, "band": self.bands[row["cell"]], **row}
            for row in rows + special
        ]

    @classmethod
    def from_rows(cls, rows: list[dict[str, Any]]) -> Factor:
        bands = tuple({row["cell"]: row["band"] for row in rows}.values())
        if rows[-1]["kind"] == "unseen":
            return cls(rows[0]["feature"], bands, levels={row["level"]: row["cell"] for row in rows[:-2]})
        return cls(rows[0]["feature"], bands, cuts=tuple(row["lower"] for row in rows[1:-1]))


@dataclass(frozen=True)
class Pair:
    """A two-way table over the bands of two factors. Neighbouring bands share a cell, and so a relativity."""

    first: int
    second: int
    cell: Ints


@dataclass(frozen=True)
class Tariff:
    """`relativities` has an array for each factor and then each pair, with an entry for each cell."""

    factors: tuple[Factor, ...]
    pairs: tuple[Pair, ...] = ()
    base: float = 1.0
    relativities: tuple[Floats, ...] = ()

    @property
    def premium_decimals(self) -> int:
        """Cents, or four figures where the rate is for a small unit, such as a dollar of payroll."""
        return max(CENTS, _decimals_for(self.base, 4))

    @property
    def sizes(self) -> list[int]:
        return [len(factor.bands) for factor in self.factors] + [int(pair.cell.max()) + 1 for pair in self.pairs]

    @property
    def table_features(self) -> list[tuple[str, ...]]:
        features = [factor.feature for factor in self.factors]
        return [
            *((name,) for name in features),
            *((features[pair.first], features[pair.second]) for pair in self.pairs),
        ]

    @property
    def names(self) -> list[str]:
        return [" x ".join(features) for features in self.table_features]

    def cells(self, rows: Tabular) -> list[Ints]:
        """Each row's cell in each table."""
        require_columns(rows, [factor.feature for factor in self.factors])
        bands = each_if_large(lambda factor: factor.band_of(rows[factor.feature]), self.factors, rows.height)
        return self.with_pair_cells(bands)

    def with_pair_cells(self, bands: Sequence[Ints]) -> list[Ints]:
        return [*bands, *(pair.cell[bands[pair.first], bands[pair.second]].astype(np.uint16) for pair in self.pairs)]

    def rate(self, cells: Sequence[Ints], count: int) -> Floats:
        """The annual premium of `count` rows, before rounding."""
        premium = np.full(count, float(self.base))
        for relativity, cell in zip(self.relativities, cells, strict=True):
            premium *= relativity.take(cell)
        return premium

    def premium(self, rows: pl.DataFrame, decimals: int) -> Floats:
        return self.rate(self.cells(rows), rows.height).round(decimals)

    def rounded(self) -> Tariff:
        least = 10.0**-DECIMALS
        return replace(
            self,
            base=round(self.base, max(DECIMALS, _decimals_for(self.base, 6))),
            relativities=tuple(np.maximum(r.round(DECIMALS), least) for r in self.relativities),
        )

    def layout(self) -> pl.DataFrame:
        """A row for the base rate, then for each range, level and pair of bands."""
        rows: list[dict[str, Any]] = [{"table": BASE, "kind": "base", "cell": 0}]
        rows += [row for factor in self.factors for row in factor.rows()]
        for name, pair in zip(self.names[len(self.factors) :], self.pairs, strict=True):
            first, second = self.factors[pair.first], self.factors[pair.second]
            fixed = {"table": name, "kind": "pair", "feature": first.feature, "other_feature": second.feature}
            rows += [
                fixed | {"band": first.bands[a], "other_band": second.bands[b], "cell": cell}
                for (a, b), cell in np.ndenumerate(pair.cell)
            ]
        return pl.DataFrame(rows, schema=LAYOUT)

    def spread(self, layout: pl.DataFrame, base: float, by_table: Sequence[Floats]) -> Floats:
        """A figure for each cell of each table, as a column of `layout`."""
        table = layout.select(pl.struct("table", pl.col("kind") == "base").rle_id()).to_series().to_numpy()
        starts = np.cumsum([0, 1, *self.sizes])
        return np.asarray(np.concatenate([[base], *by_table])[starts[table] + layout["cell"].to_numpy()])

    def column(self, layout: pl.DataFrame) -> Floats:
        return self.spread(layout, self.base, self.relativities)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, column: str) -> Tariff:
        """The tariff whose relativities are in this `column` of a table laid out as `layout` gives."""
        tables = [rows.to_dicts() for rows in frame[1:].partition_by("table", maintain_order=True)]
        factors = tuple(Factor.from_rows(rows) for rows in tables if rows[0]["kind"] != "pair")
        features = [factor.feature for factor in factors]
        pairs = []
        for rows in tables[len(factors) :]:
            first, second = features.index(rows[0]["feature"]), features.index(rows[0]["other_feature"])
            pairs.append(
                Pair(first, second, np.array([row["cell"] for row in rows]).reshape(len(factors[first].bands), -1))
            )
        relativities = tuple(
            np.array([value for _, value in sorted({row["cell"]: row[column] for row in rows}.items())])
            for rows in tables
        )
        return cls(factors, tuple(pairs), frame[column][0], relativities)
