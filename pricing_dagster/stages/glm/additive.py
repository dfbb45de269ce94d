"""A fitted additive model: tables of log relativities, read by code."""

from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, chunks, look_up


class _SavedInteraction(TypedDict):
    features: tuple[int, int]
    bands: list[list[int]]
    table: list[list[float]]


class SavedAdditive(TypedDict):
    """An additive model as its JSON holds it."""

    effects: list[list[float]]
    variances: list[list[float]]
    interactions: list[_SavedInteraction]


@dataclass(frozen=True)
class Interaction:
    """A table over the bands of two features."""

    features: tuple[int, int]
    bands: tuple[Ints, Ints]
    table: Floats

    def effect(self, codes: Ints) -> Floats:
        first, second = (band.take(codes[index]) for index, band in zip(self.features, self.bands, strict=True))
        return np.asarray(self.table.take(first * self.table.shape[1] + second))


@dataclass(frozen=True)
class Additive:
    """Each feature's effect by code, the variance of that estimate, and the interactions kept.

    `converged` is about the fit, and is not saved with the tables.
    """

    effects: tuple[Floats, ...]
    variances: tuple[Floats, ...]
    interactions: tuple[Interaction, ...] = ()
    converged: bool = True

    @property
    def is_flat(self) -> bool:
        return not self.interactions and not any(table.any() for table in self.effects)

    def log_relativity(self, codes: Ints) -> Floats:
        """The sum of each risk's main effects and interactions."""
        by_feature = zip(self.effects, codes, strict=True)
        total = look_up(((table, own_codes) for table, own_codes in by_feature if table.any()), codes.shape[1])
        for interaction in self.interactions:
            for part in chunks(len(total)):
                total[part] += interaction.effect(codes[:, part])
        return total

    def variance(self, codes: Ints) -> Floats:
        """Of each risk's log relativity, from the main effects alone."""
        return look_up(zip(self.variances, codes, strict=True), codes.shape[1])

    def scaled(self, power: float) -> Additive:
        """Every relativity raised to a power."""
        return Additive(
            tuple(power * table for table in self.effects),
            tuple(power**2 * table for table in self.variances),
            tuple(replace(pair, table=power * pair.table) for pair in self.interactions),
            self.converged,
        )

    def plus(self, other: Additive) -> Additive:
        """The product of two sets of relativities, whose errors are taken to be independent."""
        return Additive(
            tuple(map(np.add, self.effects, other.effects, strict=True)),
            tuple(map(np.add, self.variances, other.variances, strict=True)),
            (*self.interactions, *other.interactions),
            self.converged and other.converged,
        )

    def to_dict(self) -> SavedAdditive:
        return {
            "effects": [table.tolist() for table in self.effects],
            "variances": [table.tolist() for table in self.variances],
            "interactions": [
                {
                    "features": pair.features,
                    "bands": [band.tolist() for band in pair.bands],
                    "table": pair.table.tolist(),
                }
                for pair in self.interactions
            ],
        }

    @classmethod
    def from_dict(cls, saved: SavedAdditive) -> Additive:
        interactions = (
            Interaction(
                (pair["features"][0], pair["features"][1]),
                (np.array(pair["bands"][0]), np.array(pair["bands"][1])),
                np.array(pair["table"]),
            )
            for pair in saved["interactions"]
        )
        return cls(
            tuple(map(np.array, saved["effects"])), tuple(map(np.array, saved["variances"])), tuple(interactions)
        )
