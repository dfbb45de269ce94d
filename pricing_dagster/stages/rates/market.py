"""Today's book by rating cell, and the tables that best reach a loss ratio on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.models.validation import Validation
from pricing_dagster.stages.rates.cells import Cells
from pricing_dagster.stages.rates.design import Design
from pricing_dagster.stages.rates.limits import Proposal, make_limits, propose
from pricing_dagster.stages.rates.optimiser import Limits, Solution
from pricing_dagster.stages.rates.settings import Expenses, Rates
from pricing_dagster.stages.rates.table_rules import TableRule

MOST_UNSEEN = 0.05  # of premium may move further than any change that demand was fitted to


@dataclass(frozen=True)
class Market:
    """`seen` is the range of log price changes that demand was fitted to, if it was."""

    cells: Cells
    current: Tariff
    technical: Tariff
    directions: Mapping[str, int]
    settings: Rates
    rules: Sequence[TableRule]
    seen: tuple[float, float] | None = None

    @property
    def loss_ratio(self) -> float:
        return float(self.cells.cost.sum() / self.cells.premium.sum())

    def aim_at(self, target: float, start: Solution | None = None) -> Proposal:
        """Demand shapes the tables only if it is stated, or fitted to changes like those that it would bring."""
        if self.cells.demand_counts:
            proposal = self._proposed(target, start, demand_counts=True)
            if self._demand_covers(proposal):
                return proposal
        return self._proposed(target, start, demand_counts=False)

    def _proposed(self, target: float, start: Solution | None, *, demand_counts: bool) -> Proposal:
        cells = replace(self.cells, indicated=self.cells.indicated - np.log(target), demand_counts=demand_counts)
        vars(cells)["gram"] = self.cells.gram  # the same for every target
        settings = self.settings if demand_counts else self.settings.model_copy(update={"objective": "indicated"})
        limits, names = make_limits(cells, self.current, self.technical, target, self.directions, settings, self.rules)
        return propose(cells, self.current, self._within_seen(limits), names, start)

    def _within_seen(self, limits: Limits) -> Limits:
        """The most margin is sought only among the changes seen."""
        if not (limits.most_margin and self.seen):
            return limits
        low, high = limits.policy or self.seen
        return replace(limits, policy=(max(low, self.seen[0]), min(high, self.seen[1])))

    def _demand_covers(self, proposal: Proposal) -> bool:
        """Whether the proposed changes lie within those that demand was fitted to."""
        if self.seen is None:
            return True
        if proposal.limits.most_margin:
            return proposal.meets_target
        change = proposal.outcome.change
        return float(self.cells.weight @ ((change < self.seen[0]) | (change > self.seen[1]))) <= MOST_UNSEEN


def market_of(
    tables: pl.DataFrame,
    today: list[Ints],
    latest: Validation,
    demand: Mapping[str, Any],
    drift: float,
    settings: Rates,
    rules: Sequence[TableRule],
) -> Market | None:
    """None for a book without premium.

    `today` has the cells of the latest year's terms, and `drift` is what the moving mix will do to the loss ratio.
    """
    if tables["current"].null_count():
        return None
    current = Tariff.from_frame(tables, "current")
    technical = Tariff.from_frame(tables, "technical")
    by_term = {str(number): cell for number, cell in enumerate(today)}
    cost = latest.prices.pure_premium * latest.exposure
    # The constant key leaves one cell where the tariff has no tables.
    terms = pl.DataFrame({**by_term, "all": 0, "exposure": latest.exposure, "cost": cost})
    grouped = terms.group_by("all", *by_term, maintain_order=True).sum()
    cells = [grouped[name].to_numpy() for name in by_term]
    exposure = grouped["exposure"].to_numpy()
    rate = current.rate(cells, grouped.height)
    expenses = settings.expenses or Expenses()
    book = Cells(
        design=Design(cells, current.sizes, grouped.height),
        exposure=exposure,
        premium=rate * exposure,
        cost=grouped["cost"].to_numpy() * drift,
        indicated=np.log(_as_judged(technical, rules, cells, exposure) * drift / rate),
        retention=demand["retention"],
        elasticity=demand["elasticity"],
        left_for_cost=(1 - expenses.variable) / (1 + expenses.claims_handling),
        demand_counts=demand["elasticity_from"] != "assumed",
    )
    directions = {feature.name: feature.monotone for feature in latest.models.spec.features}
    seen = None
    if demand["elasticity_from"] == "fitted":
        seen = float(np.log1p(demand["seen_from"])), float(np.log1p(demand["seen_to"]))
    return Market(book, current, technical, directions, settings, rules, seen)


def _as_judged(technical: Tariff, rules: Sequence[TableRule], cells: Sequence[Ints], exposure: Floats) -> Floats:
    """Each cell's technical rate with an actuary's relativities in place, at the same total.

    Aiming at this leaves the base rate to take up the difference, and no other level is bent to make up for it.
    """
    tables = zip(technical.relativities, rules, strict=True)
    judged = replace(technical, relativities=tuple(np.clip(own, rule.least, rule.most) for own, rule in tables))
    estimated, rate = (tariff.rate(cells, len(exposure)) for tariff in (technical, judged))
    return np.asarray(rate * ((estimated @ exposure) / (rate @ exposure)))
