"""The settings' limits as the optimiser takes them, and a tariff that keeps them once it is rounded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import exprel

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.features.tariff.tables import DECIMALS, Tariff
from pricing_dagster.stages.models.pricing import TINY
from pricing_dagster.stages.rates.cells import Cells, Outcome
from pricing_dagster.stages.rates.optimiser import Limits, Solution, solve
from pricing_dagster.stages.rates.quadratic import ConflictError
from pricing_dagster.stages.rates.settings import Rates
from pricing_dagster.stages.rates.table_rules import TableRule

_GRID = 10.0**DECIMALS
_BASE_REACH = 5.0  # the log of the base rate stays this near the change that is needed
_TRACE = 1e-8
_MISS_ALLOWED = 1e-6
_MARGINS = 2e-5 * 3.0 ** np.arange(6)  # how far inside the limits to solve, on each try
_RULE_OUT_OF_REACH = (
    "review.yaml: today's renewal prices are too far above new business for rates.renewal_rule to be met. "
    "Widen rates.level_bound or policy_bound."
)
_JUDGEMENT_OUT_OF_REACH = (
    "review.yaml: the relativities given under rates.tables or models.factors cannot be met within rates.policy_bound, "
    "rates.renewal_rule and features.monotone. Change them, or widen those limits and rates.level_bound."
)


@dataclass(frozen=True)
class Proposal:
    """A rounded tariff, a fresh evaluation of it, and the solution that it came from."""

    tariff: Tariff
    outcome: Outcome
    solution: Solution
    limits: Limits
    order_names: list[str]
    meets_target: bool


def _logs(tariff: Tariff) -> Floats:
    return np.asarray(np.log(np.concatenate([[tariff.base], *tariff.relativities])))


def _orderings(
    current: Tariff, starts: list[int], directions: Mapping[str, int], settings: Rates
) -> list[tuple[str, int, int]]:
    """Each pair of variables in which the first's relativity may not exceed the second's."""
    found: list[tuple[str, int, int]] = []
    for start, factor in zip(starts, current.factors, strict=False):
        direction = directions.get(factor.feature, 0)
        bands = range(start, start + factor.ordinary - 1)
        if direction > 0:
            found += [("monotone", band, band + 1) for band in bands]
        elif direction < 0:
            found += [("monotone", band + 1, band) for band in bands]
    rule = settings.renewal_rule
    if rule:
        features = [factor.feature for factor in current.factors]
        if rule.feature not in features:
            raise SettingsError(
                f"review.yaml: rates.renewal_rule.feature names {rule.feature!r}, which is not a feature. Add it "
                "to features."
            )
        at = features.index(rule.feature)
        factor = current.factors[at]
        new = int(factor.band_of(pl.Series(rule.feature, [rule.new_business]))[0])
        if new >= factor.ordinary or any(at in (pair.first, pair.second) for pair in current.pairs):
            raise SettingsError(
                f"review.yaml: rates.renewal_rule needs {rule.new_business!r} to be a value of {rule.feature}, and "
                "that feature to be in no two-way table."
            )
        found += [
            ("renewal_rule", starts[at] + band, starts[at] + new) for band in range(len(factor.bands)) if band != new
        ]
    return found


def _level_bounds(current: Tariff, rules: Sequence[TableRule]) -> tuple[Floats, Floats]:
    """Each level's least and greatest log move. They end on rounded relativities, so rounding cannot cross them."""
    logs = _logs(current)
    bound = np.concatenate([[0], *(np.full(len(rule.least), rule.bound) for rule in rules)])
    lower = np.minimum(np.log(np.ceil(np.exp(logs) * (1 - bound) * _GRID - 1e-6) / _GRID) - logs, 0)
    upper = np.maximum(np.log(np.maximum(np.floor(np.exp(logs) * (1 + bound) * _GRID + 1e-6), 1) / _GRID) - logs, 0)
    least = np.log(np.concatenate([[TINY], *(np.maximum(rule.least, TINY) for rule in rules)])) - logs
    most = np.log(np.concatenate([[np.inf], *(rule.most for rule in rules)])) - logs
    return np.clip(lower, least, most), np.clip(upper, least, most)


def _keeps_its_average(rule: TableRule, today: Floats) -> bool:
    """A table that is given a relativity has its scale set by that. The base rate takes up the difference."""
    return bool(((rule.least <= today) & (today <= rule.most) & (rule.least < rule.most)).all())


def _averages(cells: Cells, current: Tariff, furthest: Floats) -> Floats:
    """Each table keeps its average by exposure, to which a log move a adds exposure x relativity x (e^a - 1).

    That is made linear by the chord from no move to the `furthest`, where most levels end.
    """
    weight = cells.design.totals(cells.exposure) / cells.exposure.sum() * np.exp(_logs(current))
    return cells.by_table(weight * exprel(furthest))


def make_limits(
    cells: Cells,
    current: Tariff,
    technical: Tariff,
    target: float,
    directions: Mapping[str, int],
    settings: Rates,
    rules: Sequence[TableRule],
) -> tuple[Limits, list[str]]:
    """Unless the aim is margin, each level stays between today's relativity and its technical one."""
    logs = _logs(current)
    lower, upper = _level_bounds(current, rules)
    needed = np.log(cells.cost.sum() / cells.premium.sum() / target)
    lower[0], upper[0] = min(needed, 0) - _BASE_REACH, max(needed, 0) + _BASE_REACH
    furthest = np.clip(_logs(technical) - logs, lower, upper)
    pairs = _orderings(current, cells.design.starts.tolist(), directions, settings)
    unit = np.eye(len(logs))
    names = [name for name, _, _ in pairs]
    order = np.array([unit[first] - unit[second] for _, first, second in pairs]).reshape(-1, len(logs))
    policy = None
    if settings.policy_bound is not None:
        policy = float(np.log1p(-settings.policy_bound)), float(np.log1p(settings.policy_bound))
    most_margin = settings.objective == "margin"
    averages = _averages(cells, current, np.zeros(len(logs)) if most_margin else furthest)
    averages = averages[np.array(list(map(_keeps_its_average, rules, current.relativities, strict=True)), dtype=bool)]
    limits = Limits(target, lower, upper, order, -order @ logs, averages, settings.volume_floor, policy, most_margin)
    near_lower, near_upper = lower.copy(), upper.copy()
    if not most_margin:
        nearest = np.clip(0, lower, upper)
        near_lower[1:] = np.minimum(furthest, nearest)[1:]
        near_upper[1:] = np.maximum(furthest, nearest)[1:]
    # Nothing in the objective settles a level that has no policies today.
    is_idle = (cells.design.totals(cells.exposure) == 0) & ~order.any(axis=0)
    near_lower[is_idle] = near_upper[is_idle] = furthest[is_idle]
    return _widened_for_rules(limits, names, near_lower, near_upper), names


def _widened_for_rules(limits: Limits, names: list[str], lower: Floats, upper: Floats) -> Limits:
    """The limits with these narrower bounds, as far as the declared orderings allow."""
    if (limits.order @ np.clip(0, lower, upper) <= limits.order_room).all():  # the least moves keep every rule
        return replace(limits, lower=lower, upper=upper)
    forced = _least_departure(limits, lower, upper)
    if forced is None and "monotone" in names:
        # Today's tables are too far out of order to mend in one review; the monotonicity gate says so.
        limits = _as_disordered_as_today(limits, names)
        forced = _least_departure(limits, lower, upper)
    if forced is None:
        raise _out_of_reach(limits)
    # One rounding step more than is needed, as an interior-point solver needs room between its bounds.
    lower = np.where(forced < lower - _TRACE, np.maximum(forced - 1 / _GRID, limits.lower), lower)
    upper = np.where(forced > upper + _TRACE, np.minimum(forced + 1 / _GRID, limits.upper), upper)
    return replace(limits, lower=lower, upper=upper)


def _least_departure(limits: Limits, lower: Floats, upper: Floats) -> Floats | None:
    """The moves that keep the rules and the level bound, and stray least from these bounds. None if there are none."""
    from scipy.optimize import linprog  # slow to import, and seldom needed

    unit = np.eye(len(lower))
    weight = limits.averages.sum(axis=0) + 1e-6  # even a level with no exposure strays no more than it must
    # The variables are each level's move, and then how far it strays.
    found = linprog(
        np.r_[0 * weight, weight],
        A_ub=np.block([[limits.order, 0 * limits.order], [unit, -unit], [-unit, -unit]]),
        b_ub=np.r_[limits.order_room, upper, -lower],
        A_eq=np.hstack([limits.averages, 0 * limits.averages]),
        b_eq=np.zeros(len(limits.averages)),
        bounds=[*zip(limits.lower, limits.upper, strict=True), *[(0, None)] * len(lower)],
    )
    return np.asarray(found.x)[: len(lower)] if found.success else None


def _as_disordered_as_today(limits: Limits, names: list[str]) -> Limits:
    """Bands that are out of their declared order today may stay so, but may get no worse."""
    room = np.where(np.array(names) == "monotone", np.maximum(limits.order_room, 0), limits.order_room)
    return replace(limits, order_room=room)


def propose(
    cells: Cells, current: Tariff, limits: Limits, order_names: list[str], start: Solution | None = None
) -> Proposal:
    """Solve a little inside the limits, and further inside until the rounded tables keep them too."""
    rounding = 0.5 * 10.0**-current.premium_decimals / float((cells.premium / cells.exposure).min())
    for room in _MARGINS:
        reach = room * 10 + rounding
        inside = replace(
            limits,
            target=limits.target * (1 - room),
            volume_floor=limits.volume_floor and limits.volume_floor + room,
            policy=limits.policy and (min(limits.policy[0] + reach, 0), max(limits.policy[1] - reach, 0)),
        )
        start = _solved(cells, inside, order_names, start)
        if limits.most_margin and start.variables[0] > limits.upper[0] - 1 / _GRID:
            raise SettingsError(
                "review.yaml: with demand this insensitive to price, margin grows without end. Set "
                "rates.policy_bound, or remove rates.objective."
            )
        exact = cells.outcome(cells.design.times(start.variables))
        values = np.exp(_logs(current) + start.variables.round(9))
        tariff = replace(current, base=float(values[0]), relativities=tuple(cells.design.split(values))).rounded()
        outcome = cells.outcome(cells.design.times(_logs(tariff) - _logs(current)))
        reachable, holds_volume = inside.misses(exact) < _MISS_ALLOWED
        if not holds_volume and start.converged:
            raise SettingsError(
                "review.yaml: rates.volume_floor cannot be met: the other limits allow at most "
                f"{exact.volume:.1%}. Lower it, or widen them."
            )
        low, high = limits.policy or (-np.inf, np.inf)
        keeps_policy_bound = low <= outcome.change.min() and outcome.change.max() <= high
        keeps_floor = outcome.volume >= (limits.volume_floor or 0)
        keeps_target = outcome.loss_ratio <= limits.target or not reachable
        if keeps_policy_bound and keeps_floor and keeps_target:
            return Proposal(tariff, outcome, start, limits, order_names, bool(reachable))
    if start is not None and not start.converged:
        raise SettingsError(
            "review.yaml: the search for tables within the limits under rates did not converge. Lower volume_floor, "
            "or widen level_bound or policy_bound."
        )
    raise SettingsError(
        "review.yaml: the limits under rates are too tight to hold once the tables are rounded. Widen level_bound "
        "or policy_bound."
    )


def _solved(cells: Cells, limits: Limits, order_names: list[str], start: Solution | None) -> Solution:
    try:
        return solve(cells, limits, start)
    except ConflictError:
        if not order_names and not _moves_are_given(limits):
            raise
    if "monotone" in order_names:  # as when the bound on a policy leaves no room to mend today's order
        return _solved(cells, _as_disordered_as_today(limits, order_names), ["renewal_rule"], start)
    raise _out_of_reach(limits)


def _moves_are_given(limits: Limits) -> bool:
    return bool(np.clip(0, limits.lower, limits.upper).any())


def _out_of_reach(limits: Limits) -> SettingsError:
    return SettingsError(_JUDGEMENT_OUT_OF_REACH if _moves_are_given(limits) else _RULE_OUT_OF_REACH)
