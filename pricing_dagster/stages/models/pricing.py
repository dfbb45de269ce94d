"""The models of every peril together: what turns a risk into a price."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, chunks
from pricing_dagster.core.parallel import each_if_large
from pricing_dagster.stages.features.spec import FeatureSpec, apply_spec, check_batch
from pricing_dagster.stages.glm.additive import Additive, SavedAdditive

if TYPE_CHECKING:
    from pricing_dagster.stages.models.trees import Trees

TINY = 1e-300  # keeps a divisor off zero


class _SavedLargeLosses(TypedDict):
    additive: SavedAdditive
    level: float
    share: float


@dataclass(frozen=True)
class LargeLosses:
    """The `share` of a peril's price that pays for cost above the cap, and how it varies with the risk.

    A risk's relativity is its excess for each unit of capped cost, over the book's. `level` makes that average 1.
    """

    additive: Additive
    level: float
    share: float

    def relativity(self, codes: Ints) -> Floats:
        return np.asarray(self.level * np.exp(self.additive.log_relativity(codes)))

    def to_dict(self) -> _SavedLargeLosses:
        return {"additive": self.additive.to_dict(), "level": self.level, "share": self.share}

    @classmethod
    def from_dict(cls, saved: _SavedLargeLosses) -> LargeLosses:
        return cls(Additive.from_dict(saved["additive"]), saved["level"], saved["share"])


@dataclass(frozen=True)
class Regression:
    """One frequency or severity model: a level, an additive model, and trees where they improve on it.

    `level` goes with the whole model and `glm_level` with its additive part alone: each is balanced.
    `load` returns the cost that was kept from the model, and is left out of `predict`. It is an average, of which
    the part in `large` goes to the risks that bring large losses.
    """

    additive: Additive
    trees: Trees | None = None
    level: float = 1.0
    glm_level: float = 1.0
    load: float = 1.0
    large: LargeLosses | None = None

    @property
    def kind(self) -> Literal["flat", "additive", "boosted"]:
        if self.trees:
            return "boosted"
        return "flat" if self.additive.is_flat else "additive"

    def predict(self, codes: Ints, *, glm: bool = False) -> Floats:
        """level x exp(additive + trees), before the load. With `glm`, the additive part alone at its own level."""
        log_relativity = self.additive.log_relativity(codes)
        if self.trees and not glm and codes.shape[1]:
            log_relativity += self.trees.log_relativity(codes)
        return np.asarray((self.glm_level if glm else self.level) * np.exp(log_relativity))

    def load_at(self, codes: Ints) -> Floats | float:
        """Each risk's own load."""
        if self.large is None:
            return self.load
        return self.load * (1 - self.large.share + self.large.share * self.large.relativity(codes))

    def to_row(self) -> dict[str, Any]:
        saved = {
            "additive": json.dumps(self.additive.to_dict()),
            "trees": self.trees.to_bytes() if self.trees else None,
            "large_losses": json.dumps(self.large.to_dict()) if self.large else None,
        }
        return {"kind": self.kind, "level": self.level, "glm_level": self.glm_level, "load": self.load, **saved}

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Regression:
        trees = None
        if row["trees"]:
            from pricing_dagster.stages.models.trees import Trees  # CatBoost takes a second to import

            trees = Trees.from_bytes(row["trees"])
        additive = Additive.from_dict(json.loads(row["additive"]))
        large = LargeLosses.from_dict(json.loads(row["large_losses"])) if row.get("large_losses") else None
        return cls(additive, trees, row["level"], row["glm_level"], row["load"], large)

    @classmethod
    def estimate_from_row(cls, row: Mapping[str, Any]) -> Regression:
        """The additive model that the data alone gave, before any judgement."""
        if row.get("estimate"):
            return cls.from_row(json.loads(row["estimate"]))
        return replace(cls.from_row({**row, "trees": None}), level=row["glm_level"])


@dataclass(frozen=True)
class Prices:
    """Claims a year and the cost of a claim, loads included, with a row for each peril."""

    frequencies: Floats
    severities: Floats

    @property
    def frequency(self) -> Floats:
        return np.asarray(sum(self.frequencies))

    @cached_property
    def pure_premium(self) -> Floats:
        return np.asarray(sum(map(np.multiply, self.frequencies, self.severities, strict=True)))

    @property
    def severity(self) -> Floats:
        return self.pure_premium / np.maximum(self.frequency, TINY)

    def columns(self) -> dict[str, Floats]:
        frequency = self.frequency
        severity = self.severity
        return {"frequency": frequency, "severity": severity, "pure_premium": frequency * severity}


@dataclass(frozen=True)
class PricingModels:
    """A frequency and a severity model for each peril, and the features that they expect."""

    spec: FeatureSpec
    frequency: Mapping[str, Regression]
    severity: Mapping[str, Regression]

    @classmethod
    def from_tables(
        cls, spec: FeatureSpec, frequency: pl.DataFrame, severity: pl.DataFrame, basis: str, *, estimated: bool = False
    ) -> PricingModels:
        """With `estimated`, the additive models as they would be without any judgement."""
        from_row = Regression.estimate_from_row if estimated else Regression.from_row

        def load(table: pl.DataFrame) -> dict[str, Regression]:
            return {row["peril"]: from_row(row) for row in table.filter(basis=basis).to_dicts()}

        return cls(spec, load(frequency), load(severity))

    @property
    def perils(self) -> list[str]:
        return list(self.frequency)

    def encode(self, rows: pl.DataFrame) -> Ints:
        """The rows as codes, refusing a batch that has plainly been recoded."""
        codes = apply_spec(self.spec, rows)
        check_batch(self.spec, rows, codes)
        return codes

    def price(self, codes: Ints, *, glm: bool = False) -> Prices:
        """Each peril's loaded frequency and severity, for risks that are already encoded."""

        def loaded(models: Mapping[str, Regression]) -> Floats:
            by_peril = list(models.values())
            prices = np.empty((len(by_peril), codes.shape[1]))

            def price_part(part: slice) -> None:
                for row, model in zip(prices, by_peril, strict=True):
                    row[part] = model.load_at(codes[:, part]) * model.predict(codes[:, part], glm=glm)

            each_if_large(price_part, chunks(codes.shape[1]), codes.shape[1])
            return prices

        return Prices(loaded(self.frequency), loaded(self.severity))

    def predict(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`frequency`, `severity` and `pure_premium` for a year of cover, one row for each row given."""
        return pl.DataFrame(self.price(self.encode(pl.DataFrame(rows))).columns())

    def uncertainty(self, codes: Ints, prices: Prices) -> Floats:
        """The standard error of ln(pure premium) that comes of estimating the features' effects."""
        shares = prices.frequencies * prices.severities / np.maximum(prices.pure_premium, TINY)
        variance = np.zeros(codes.shape[1])
        for share, frequency, severity in zip(shares, self.frequency.values(), self.severity.values(), strict=True):
            both = frequency.additive.plus(severity.additive)
            variance += share**2 * both.variance(codes)
            large = severity.large
            if large:
                large_share = 1 - (1 - large.share) * severity.load / severity.load_at(codes)
                variance += (share * large_share) ** 2 * large.additive.variance(codes)
        return np.sqrt(variance)
