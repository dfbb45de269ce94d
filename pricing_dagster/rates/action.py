"""The proposed tables, the limits that shaped them, and the frontier around them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.columns import Columns
from pricing_dagster.models.validation import Validation
from pricing_dagster.rates.design import Design
from pricing_dagster.rates.limits import Proposal, make_limits, propose
from pricing_dagster.rates.optimiser import Cells, Solution
from pricing_dagster.rates.schemas import FRONTIER, PROPOSED_TABLES, RATE_ACTION, RATE_LIMITS
from pricing_dagster.rates.settings import Expenses, Rates
from pricing_dagster.rates.tariff import Tariff

_BINDS = 1e-9


@dataclass(frozen=True)
class Market:
    """Today's book by rating cell, under the current tariff."""

    cells: Cells
    current: Tariff
    directions: Mapping[str, int]
    settings: Rates

    @property
    def loss_ratio(self) -> float:
        return float(self.cells.cost.sum() / self.cells.premium.sum())

    def aim_at(self, target: float, start: Solution | None = None) -> Proposal:
        cells = replace(self.cells, indicated=self.cells.indicated - np.log(target))
        vars(cells)["gram"] = self.cells.gram  # the same for every target
        return propose(
            cells, self.current, *make_limits(cells, self.current, target, self.directions, self.settings), start
        )


def market_of(
    tables: pl.DataFrame, features: Columns, latest: Validation, demand: dict[str, Any], drift: float, settings: Rates
) -> Market | None:
    """None for a book without premium. `drift` is what the moving mix of risks will do to the loss ratio."""
    if tables["current"].null_count():
        return None
    current, technical = Tariff.from_frame(tables, "current"), Tariff.from_frame(tables, "technical")
    by_term = {str(number): cell for number, cell in enumerate(current.cells(features[latest.terms]))}
    terms = pl.DataFrame(
        {**by_term, "all": 0, "exposure": latest.exposure, "cost": latest.prices.pure_premium * latest.exposure}
    )
    grouped = terms.group_by("all", *by_term, maintain_order=True).sum()
    cells, exposure = [grouped[name].to_numpy() for name in by_term], grouped["exposure"].to_numpy()
    rate, expenses = current.rate(cells, grouped.height), settings.expenses or Expenses()
    book = Cells(
        Design(cells, current.sizes, grouped.height),
        exposure,
        rate * exposure,
        grouped["cost"].to_numpy() * drift,
        np.log(technical.rate(cells, grouped.height) * drift / rate),
        demand["retention"],
        demand["elasticity"],
        (1 - expenses.variable) / (1 + expenses.claims_handling),
    )
    return Market(book, current, {feature.name: feature.monotone for feature in latest.models.spec.features}, settings)


def _headline(proposal: Proposal) -> dict[str, Any]:
    outcome = proposal.outcome
    return {
        "target_loss_ratio": proposal.limits.target,
        "meets_target": proposal.meets_target,
        "loss_ratio": outcome.loss_ratio,
        "volume": outcome.volume,
        "change": float(outcome.cells.weight @ np.expm1(outcome.change)),
        "premium_change": outcome.premium - 1,
    }


def limit_rows(proposal: Proposal, settings: Rates) -> list[dict[str, Any]]:
    """A shadow price is what the objective gains for a unit rise in the setting."""
    solution, outcome = proposal.solution, proposal.outcome

    def for_bound(multipliers: Any, bound: float) -> float:
        return float(np.maximum(multipliers, 0).sum() / (1 + bound) - np.minimum(multipliers, 0).sum() / (1 - bound))

    rows = [
        ("target_loss_ratio", proposal.limits.target, outcome.loss_ratio, solution.target),
        (
            "level_bound",
            settings.level_bound,
            np.abs(np.expm1(solution.variables[1:])).max(initial=0),
            for_bound(solution.bounds[1:], settings.level_bound),
        ),
    ]
    if settings.volume_floor is not None:
        rows.append(("volume_floor", settings.volume_floor, outcome.volume, solution.volume))
    if settings.policy_bound is not None:
        rows.append(
            (
                "policy_bound",
                settings.policy_bound,
                np.abs(np.expm1(outcome.change)).max(),
                for_bound(solution.policy, settings.policy_bound),
            )
        )
    for name in dict.fromkeys(proposal.order_names):
        rows.append((name, None, None, solution.order[np.array(proposal.order_names) == name].sum()))  # type: ignore[arg-type]
    # Out of reach of the target, multipliers price the miss and not the objective, so only their being above 0
    # means anything.
    return [
        {"limit": name, "setting": setting, "reached": reached, "binds": abs(price) > _BINDS}
        | {"shadow_price": (price if abs(price) > _BINDS else 0.0) if proposal.meets_target else None}
        for name, setting, reached, price in rows
    ]


def rate_action(
    market: Market | None, tables: pl.DataFrame, target: float | None, assumed: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """`rate_action`, `proposed_tables` and `rate_limits`."""
    if market is None or target is None:
        row: dict[str, Any] = {
            "status": "not_applicable",
            "note": "The book has no premium, so the tables hold technical pure premiums.",
            "assumed": [],
        }
        return (
            RATE_ACTION.from_rows([row]),
            PROPOSED_TABLES.shaped(tables.with_columns(relativity="technical")),
            RATE_LIMITS.from_rows([]),
        )
    proposal = market.aim_at(target)
    limits = limit_rows(proposal, market.settings)
    binding = " and ".join(row["limit"].replace("_", " ") for row in limits[1:] if row["binds"])
    note = f"The target is met{f', within the {binding}' if binding else ' with no limit binding'}."
    if not proposal.meets_target:
        note = (
            f"The {binding} block{'' if ' and ' in binding else 's'} the target of {target:.1%}. The best that can be "
            f"reached is {proposal.outcome.loss_ratio:.1%}."
        )
    row = _headline(proposal) | {
        "status": "met" if proposal.meets_target else "blocked",
        "note": note,
        "loss_ratio_today": market.loss_ratio,
        "base_change": proposal.tariff.base / market.current.base - 1,
        "assumed": assumed,
    }
    proposed = PROPOSED_TABLES.shaped(tables.with_columns(relativity=proposal.tariff.column(tables)))
    return RATE_ACTION.from_rows([row]), proposed, RATE_LIMITS.from_rows(limits)


def frontier(market: Market | None, action: dict[str, Any]) -> pl.DataFrame:
    """From the highest loss ratio down, each point starting from the last."""
    if market is None:
        return FRONTIER.from_rows([])
    around = (round(market.loss_ratio + step, 2) for step in (-0.02, 0, 0.02))
    rows, start = [], None
    for target in sorted({target for target in (*market.settings.frontier, *around) if target > 0.01}, reverse=True):
        proposal = market.aim_at(target, start)
        start = proposal.solution
        rows.append(
            _headline(proposal) | {"volume_floor_binds": abs(start.volume) > _BINDS, "assumed": action["assumed"]}
        )
    return FRONTIER.from_rows(rows)
