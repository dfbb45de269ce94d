"""Today's book by rating cell, and what a change in prices would do to its volume, premium and cost."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.rates.design import Design

_LARGEST_EXPONENT = 200  # keeps exp() finite


@dataclass(frozen=True)
class Cells:
    """Today's book.

    `indicated` is each cell's indicated log change, and `left_for_cost` the share of premium that expenses leave for
    claims. Unless `demand_counts`, premium and cost are those of today's book, and volume is only an illustration.
    """

    design: Design
    exposure: Floats
    premium: Floats
    cost: Floats
    indicated: Floats
    retention: float
    elasticity: float
    left_for_cost: float = 1.0
    demand_counts: bool = True

    @property
    def beta(self) -> float:
        """The fall in the log odds of renewal for a unit rise in log price: -elasticity / (1 - retention)."""
        return -self.elasticity / (1 - self.retention)

    @cached_property
    def weight(self) -> Floats:
        """Each cell's share of today's premium."""
        return np.asarray(self.premium / self.premium.sum())

    @cached_property
    def miss_unit(self) -> float:
        """The unit of a miss of the target. It grows with a loss ratio over 100%, so that volume still comes first."""
        return max(float(self.cost.sum() / self.premium.sum()), 1.0)

    @cached_property
    def gram(self) -> Floats:
        """X'WX, for the design X and the shares of premium W."""
        return self.design.gram(self.weight)

    def by_table(self, weight: Floats) -> Floats:
        """A row for each table, holding its own levels' weights."""
        table = np.searchsorted(self.design.starts, np.arange(self.design.width), side="right")
        return np.asarray((table == np.arange(1, len(self.design.starts))[:, None]) * weight)

    def outcome(self, change: Floats) -> Outcome:
        """After a log price `change`, volume is 1 / (r + (1 - r) exp(beta x change)) of today's, for retention r."""
        lapse_odds_factor = np.exp(np.minimum(self.beta * change, _LARGEST_EXPONENT))
        volume = 1 / (self.retention + (1 - self.retention) * lapse_odds_factor)
        counted = volume if self.demand_counts else 1.0
        premium = self.weight * np.exp(change) * counted
        return Outcome(self, change, volume, premium, self.cost * counted / self.premium.sum())


@dataclass(frozen=True)
class Outcome:
    """Each cell's volume relative to today's, and its premium and cost as shares of today's whole premium."""

    cells: Cells
    change: Floats
    cell_volume: Floats
    cell_premium: Floats
    cell_cost: Floats

    @cached_property
    def premium(self) -> float:
        return float(self.cell_premium.sum())

    @cached_property
    def loss_ratio(self) -> float:
        return float(self.cell_cost.sum()) / self.premium

    @cached_property
    def volume(self) -> float:
        """Exposure, as a share of today's."""
        return float(self.cells.exposure @ self.cell_volume / self.cells.exposure.sum())

    @property
    def margin(self) -> float:
        """Premium after expenses, less cost, as a share of today's premium."""
        return self.premium * (self.cells.left_for_cost - self.loss_ratio)

    @property
    def distance(self) -> float:
        """The mean squared gap between the log changes made and those indicated, weighted by premium."""
        return float(self.cells.weight @ (self.change - self.cells.indicated) ** 2)
