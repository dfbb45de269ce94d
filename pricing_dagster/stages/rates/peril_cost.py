"""One peril's projected cost: how it would move with another trend, and how uncertain it is."""

from dataclasses import dataclass
from typing import TypedDict, cast

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats


class _Trend(TypedDict):
    """What is read from a row of `trend`. It has a `reason` only if it was selected."""

    estimate: float
    selected: float
    reason: str | None
    future: float
    future_years: float
    years: float
    projection_error: float


@dataclass(frozen=True)
class PerilCost:
    """One peril's history, and its projected `cost` on the latest year's exposure.

    `history`, `loads`, `trends` and `development` are its rows of `adjusted_experience`, `large_losses`, `trend` and
    `development`, on the release basis.
    """

    name: str
    cost: float
    history: pl.DataFrame
    loads: dict[str, float]
    trends: dict[str, _Trend]
    development: pl.DataFrame
    monthly_exposure: Floats

    @classmethod
    def from_tables(
        cls,
        name: str,
        cost: float,
        monthly_exposure: Floats,
        adjusted: pl.DataFrame,
        large_losses: pl.DataFrame,
        development: pl.DataFrame,
        trend: pl.DataFrame,
    ) -> PerilCost:
        own = {"basis": "release", "peril": name}
        return cls(
            name=name,
            cost=cost,
            history=adjusted.filter(**own),
            loads=large_losses.filter(**own).select(pl.col(pl.Float64)).row(0, named=True),
            trends={row["target"]: cast(_Trend, row) for row in trend.filter(**own).to_dicts()},
            development=development.filter(**own),
            monthly_exposure=monthly_exposure,
        )

    def total(self, column: str) -> float:
        return float(self.history[column].to_numpy().sum())

    @property
    def load(self) -> float:
        """The factor from capped cost to all cost, with any selections."""
        return 1 + self.loads["excess_load"] + self.loads["catastrophe_load"]

    @property
    def estimated_load(self) -> float:
        """The same, before selections."""
        return 1 + self.loads["estimated_excess_load"] + self.loads["estimated_catastrophe_load"]

    def retrended(self, **yearly: float) -> float:
        """The factor on its cost, were these the trends: the mean of ((1 + new) / (1 + selected)) ^ years, by cost.

        A future trend that was selected apart keeps its distance from the past one.
        """
        ratio = np.prod([(1 + trend) / (1 + self.trends[target]["selected"]) for target, trend in yearly.items()])
        projected = self.history["weighted_cost"].to_numpy()
        if projected.sum() <= 0:
            return 1.0
        return float(projected @ ratio ** self.history["years"].to_numpy() / projected.sum())

    @property
    def at_estimated_trends(self) -> float:
        """The factor on its cost, were no trend selected."""
        trends = self.trends.values()
        as_past = np.prod([((1 + row["selected"]) / (1 + row["future"])) ** row["future_years"] for row in trends])
        return float(as_past) * self.retrended(**{target: row["estimate"] for target, row in self.trends.items()})

    @property
    def unknown_share(self) -> float:
        """The share of ultimate cost that development adds."""
        return 1 - self.total("capped_cost") / self.total("ultimate_cost") if self.total("ultimate_cost") > 0 else 0.0

    @property
    def variance(self) -> float:
        """The variance of the logarithm of its cost, from the sampling of claims and the errors of trend and steps.

        A trend selected where none could be measured is taken as given.
        """
        in_doubt = (row for row in self.trends.values() if row["years"] > 1 or row["reason"] is None)
        return float(self.loads["relative_variance"] + sum(row["projection_error"] ** 2 for row in in_doubt))

    def development_error(self) -> float:
        """The standard error that the link ratios and the tail add to the logarithm of its cost (after Mack, 1993).

        Young months are developed most and sway the trend most, so each month counts by its influence on the line.
        """
        weight = self.monthly_exposure * self.development["cost_share"].to_numpy()
        weight = weight / weight.sum()
        age = np.arange(len(weight)) / 12
        older = age - weight @ age
        spread = weight @ older**2
        years = np.average(self.history["years"].to_numpy(), weights=self.history["exposure"].to_numpy())
        is_estimated = self.trends["severity"]["reason"] is None and spread > 0
        influence = weight * (1 - older * years / spread) if is_estimated else weight
        # A link's error is shared by every month that has not yet passed it.
        variance = self.development["cost_error"].to_numpy() ** 2
        by_link = np.maximum(variance - np.r_[variance[1:], 0], 0)
        return float(np.sqrt(by_link @ influence.cumsum() ** 2))
