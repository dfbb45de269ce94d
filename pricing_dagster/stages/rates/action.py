"""The proposed tables, the limits that shaped them, and the frontier around them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.features.tariff.tables import DECIMALS, Tariff
from pricing_dagster.stages.glm.convergence import warn_not_converged
from pricing_dagster.stages.rates.impact import Customers, is_past
from pricing_dagster.stages.rates.indication import loss_ratio_to_aim_at
from pricing_dagster.stages.rates.limits import Proposal
from pricing_dagster.stages.rates.marginal_totals import rebased
from pricing_dagster.stages.rates.market import Market
from pricing_dagster.stages.rates.schemas import FRONTIER, PROPOSED_TABLES, RATE_ACTION, RATE_LIMITS
from pricing_dagster.stages.rates.table_rules import TableRule

_BINDS = 1e-9
_DRAWN_IN = 0.002  # bounds are tightened by up to this, so that rounding cannot cross them
_SHOWN = 5e-4  # the least difference in a loss ratio that shows in print
_ROUNDING = 0.6 * 10.0**-DECIMALS  # a little more than rounding can move a relativity
_AROUND_TODAY = (-0.02, 0, 0.02)  # the frontier always has these points, from today's loss ratio
_LEAST_TARGET = 0.01
_NOT_CONVERGED = (
    "The search for the proposed tables did not converge. Their figures are right, but better tables may exist "
    "within the limits."
)
_CAUSES = {
    "renewal_rule": "The renewal rule",
    "monotone": "The declared direction",
    "rates.tables": "A judgement",
    "models": "A judgement",
}
c = pl.col


class Headline(TypedDict):
    """The columns that `rate_action` and `frontier` share."""

    target_loss_ratio: float
    meets_target: bool
    loss_ratio: float
    volume: float
    change: float
    premium_change: float
    demand_counts: bool


class LimitRow(TypedDict):
    """A row of `rate_limits`."""

    limit: str
    setting: float | None
    reached: float | None
    binds: bool
    shadow_price: float | None


def _headline(proposal: Proposal) -> Headline:
    outcome = proposal.outcome
    return {
        "target_loss_ratio": proposal.limits.target,
        "meets_target": proposal.meets_target,
        "loss_ratio": outcome.loss_ratio,
        "volume": outcome.volume,
        "change": float(outcome.cells.weight @ np.expm1(outcome.change)),
        "premium_change": float(outcome.cells.weight @ (np.exp(outcome.change) * outcome.cell_volume)) - 1,
        "demand_counts": outcome.cells.demand_counts,
    }


def _price_of_bound(multipliers: Floats, bound: float) -> float:
    """The optimiser's bounds are ln(1 + bound) and ln(1 - bound), so the chain rule gives the setting's price."""
    return float(np.maximum(multipliers, 0).sum() / (1 + bound) - np.minimum(multipliers, 0).sum() / (1 - bound))


def limit_rows(proposal: Proposal, market: Market, against_charged: Floats) -> list[LimitRow]:
    """The target and then each limit. A shadow price is what the objective gains for a unit rise in the setting."""
    settings = market.settings
    solution = proposal.solution
    outcome = proposal.outcome

    def row(name: str, setting: float | None, reached: float | None, price: float) -> LimitRow:
        binds = abs(price) > _BINDS
        shadow_price: float | None = price if binds else 0.0
        # Out of reach of the target, a multiplier prices the miss. Short of convergence, it prices nothing.
        if not (proposal.meets_target and solution.converged):
            shadow_price = None
        return LimitRow(limit=name, setting=setting, reached=reached, binds=binds, shadow_price=shadow_price)

    moves = np.abs(np.expm1(solution.variables[1:]))
    has_own_rule = [
        (rule.least == rule.most) | (rule.least > today) | (rule.most < today) | (rule.bound != settings.level_bound)
        for rule, today in zip(market.rules, market.current.relativities, strict=True)
    ]
    is_judged = np.concatenate([np.zeros(0, dtype=bool), *has_own_rule])
    moves[is_judged] = 0
    # Any other level is held by its current or technical value.
    at_bound = ~is_judged & (moves >= settings.level_bound - _DRAWN_IN)
    level_price = _price_of_bound(solution.bounds[1:] * at_bound, settings.level_bound)
    rows = [
        row("target_loss_ratio", proposal.limits.target, outcome.loss_ratio, solution.target),
        row("level_bound", settings.level_bound, moves.max(initial=0), level_price),
    ]
    if settings.volume_floor is not None:
        rows.append(row("volume_floor", settings.volume_floor, outcome.volume, solution.volume))
    if settings.policy_bound is not None:
        policy_price = _price_of_bound(solution.policy, settings.policy_bound)
        rows.append(row("policy_bound", settings.policy_bound, np.abs(against_charged).max(), policy_price))
    if is_judged.any():
        is_held = np.abs(solution.bounds[1:][is_judged]).max() > _BINDS
        rows.append(
            LimitRow(limit="table_judgements", setting=None, reached=None, binds=bool(is_held), shadow_price=None)
        )
    for name in dict.fromkeys(proposal.order_names):
        rows.append(row(name, None, None, solution.order[np.array(proposal.order_names) == name].sum()))
    return rows


def _with_relativities(tables: pl.DataFrame, tariff: Tariff, forced_by: pl.Expr) -> pl.DataFrame:
    is_base = c("kind") == "base"
    tables = tables.with_columns(relativity=tariff.column(tables))
    ends = "current", "technical"
    outside = (c("relativity") - c("relativity").clip(pl.min_horizontal(ends), pl.max_horizontal(ends))).abs()
    return PROPOSED_TABLES.shaped(
        tables.with_columns(
            premium_decimals=pl.when(is_base).then(tariff.premium_decimals),
            forced_by=pl.when(~is_base, outside > _ROUNDING).then(forced_by),
        )
    )


def _judged_tables(layout: Tariff, rules: Sequence[TableRule]) -> dict[str, str]:
    return {name: rule.setting for name, rule in zip(layout.names, rules, strict=True) if rule.setting}


def _cause(by_table: Mapping[str, str], otherwise: str | None = None) -> pl.Expr:
    return c("table").replace_strict(by_table, default=otherwise, return_dtype=pl.String)


def _forced_by(market: Market, proposal: Proposal) -> pl.Expr:
    """The only setting that can take a row outside its current and technical relativities."""
    judged = _judged_tables(market.current, market.rules)
    if proposal.limits.most_margin:
        return _cause(judged, "objective")
    rules = {name: "monotone" for name, direction in market.directions.items() if direction}
    if market.settings.renewal_rule:
        rules[market.settings.renewal_rule.feature] = "renewal_rule"
    return _cause(rules | judged)


def _on_the_target(proposal: Proposal, limits: list[LimitRow], stated: float) -> str:
    aim = "target"
    why = ""
    if abs(proposal.limits.target - stated) > _SHOWN:
        aim = "aim"
        why = "The claims are only partly credible, so the aim is the indicated change and not the target. "
    if not proposal.solution.converged:  # so which limits bind, and what can be reached, are not known
        met = "met" if proposal.meets_target else "not met"
        return f"{_NOT_CONVERGED} {why}The {aim} of {proposal.limits.target:.1%} is {met}."
    names = [row["limit"].replace("_", " ") for row in limits[1:] if row["binds"]]
    binding = " and ".join(names)
    if proposal.meets_target:
        return f"{why}The {aim} is met{f', within the {binding}' if binding else ' with no limit binding'}."
    return (
        f"{why}The {binding} {'block' if len(names) > 1 else 'blocks'} the {aim} of {proposal.limits.target:.1%}. "
        f"The best that can be reached is {proposal.outcome.loss_ratio:.1%}."
    )


def _on_demand(market: Market, proposal: Proposal) -> str:
    if market.seen:
        low, high = np.expm1(market.seen)
        why = f"Demand was fitted to price changes of {low:+.0%} to {high:+.0%}"
        if proposal.outcome.cells.demand_counts:
            return f"{why}, and margin is sought only among them." if proposal.limits.most_margin else ""
        why += " and these go further"
    elif market.cells.demand_counts:
        return ""
    else:
        why = "Demand is assumed"
    if abs(proposal.solution.volume) > _BINDS:
        return f"{why}, yet the volume floor rests on it. State rates.demand.elasticity, or remove the floor."
    margin = ", and the tables follow the indication, not margin" if market.settings.objective == "margin" else ""
    return f"{why}, so volume is only an illustration{margin}."


def _on_forced_levels(proposed: pl.DataFrame) -> str:
    forced = proposed.drop_nulls("forced_by").unique(["table", "cell"], maintain_order=True)
    if "objective" in forced["forced_by"]:
        return f"Seeking margin puts {forced.height} levels outside their current and technical relativities."
    return " ".join(
        f"{_CAUSES[rule]} puts {count} "
        f"{'levels' if count > 1 else 'level'} of {table} outside the range from current to technical."
        for rule, table, count in forced.group_by("forced_by", "table", maintain_order=True).len().rows()
    )


def _on_the_policy_bound(customers: Customers, change: Floats, bound: float | None) -> str:
    share = np.average(is_past(change, bound or np.inf), weights=customers.exposure)
    if not share:
        return ""
    return (
        f"The policy bound of {bound:.0%} holds against today's tariff, but {share:.{0 if share > 0.01 else 2}%} of "
        "the book moves further from the premium that it was charged."
    )


def technical_action(
    tables: pl.DataFrame, rules: Sequence[TableRule], today: list[Ints], exposure: Floats
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The same three tables as `rate_action` gives, for a book with no premium. The total stays the technical one."""
    technical = Tariff.from_frame(tables, "technical")
    tariff = technical
    judged = _judged_tables(technical, rules)
    if judged:
        within = (np.clip(own, rule.least, rule.most) for own, rule in zip(technical.relativities, rules, strict=True))
        tariff = replace(technical, relativities=tuple(within)).rounded()
        tariff = rebased(tariff, today, technical.rate(today, len(exposure)), exposure)
    note = "The book has no premium, so the tables hold technical pure premiums."
    action = RATE_ACTION.from_rows([{"status": "not_applicable", "note": note, "assumed": []}])
    return action, _with_relativities(tables, tariff, _cause(judged)), RATE_LIMITS.from_rows([])


def rate_action(
    market: Market, customers: Customers, tables: pl.DataFrame, indication: Mapping[str, Any], assumed: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """`rate_action`, `proposed_tables` and `rate_limits`."""
    target = loss_ratio_to_aim_at(indication, market.settings)
    assert target is not None  # a book with a market has premium
    proposal = market.aim_at(target)
    change = customers.change(proposal.tariff)
    limits = limit_rows(proposal, market, change)
    proposed = _with_relativities(tables, proposal.tariff, _forced_by(market, proposal))
    notes = (
        _on_the_target(proposal, limits, indication["target_loss_ratio"]),
        _on_demand(market, proposal),
        _on_forced_levels(proposed),
        _on_the_policy_bound(customers, change, market.settings.policy_bound),
    )
    row = {
        **_headline(proposal),
        "status": "met" if proposal.meets_target else "blocked",
        "note": " ".join(filter(None, notes)),
        "loss_ratio_today": market.loss_ratio,
        "base_change": proposal.tariff.base / market.current.base - 1,
        "assumed": assumed,
    }
    return RATE_ACTION.from_rows([row]), proposed, RATE_LIMITS.from_rows([dict(limit) for limit in limits])


def frontier(market: Market | None, action: Mapping[str, Any]) -> pl.DataFrame:
    """From the highest loss ratio down, each point starting from the last."""
    if market is None:
        return FRONTIER.from_rows([])
    around = (round(market.loss_ratio + step, 2) for step in _AROUND_TODAY)
    targets = {target for target in (*market.settings.frontier, *around) if target > _LEAST_TARGET}
    rows = []
    start = None
    for target in sorted(targets, reverse=True):
        proposal = market.aim_at(target, start)
        start = proposal.solution
        if not start.converged:
            warn_not_converged(f"The frontier's point at a loss ratio of {target:.0%}")
        floor_binds = abs(start.volume) > _BINDS
        rows.append({**_headline(proposal), "volume_floor_binds": floor_binds, "assumed": action["assumed"]})
    return FRONTIER.from_rows(rows)
