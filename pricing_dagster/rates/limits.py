"""The settings' limits as the optimiser takes them, and a tariff that keeps them once it is rounded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pricing_dagster.arrays import Floats
from pricing_dagster.errors import SettingsError
from pricing_dagster.rates.optimiser import Cells, ConflictError, Limits, Outcome, Solution, solve
from pricing_dagster.rates.settings import Rates
from pricing_dagster.rates.tariff import DECIMALS, Tariff

_GRID = 10.0**DECIMALS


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
    found = []
    for start, factor in zip(starts, current.factors, strict=False):
        if direction := directions.get(factor.feature):
            found += [
                ("monotone", *(start + band, start + band + 1)[::direction]) for band in range(factor.ordinary - 1)
            ]
    if rule := settings.renewal_rule:
        features = [factor.feature for factor in current.factors]
        if rule.feature not in features:
            raise SettingsError(
                f"review.yaml: rates.renewal_rule.feature names {rule.feature!r}, which is not a feature. Add it "
                "to features."
            )
        at = features.index(rule.feature)
        factor = current.factors[at]
        new = int(current.factors[at].band_of(pl.Series(rule.feature, [rule.new_business]))[0])
        if new >= factor.ordinary or any(at in (pair.first, pair.second) for pair in current.pairs):
            raise SettingsError(
                f"review.yaml: rates.renewal_rule needs {rule.new_business!r} to be a value of {rule.feature}, and "
                "that feature to be in no two-way table."
            )
        found += [
            ("renewal_rule", starts[at] + band, starts[at] + new) for band in range(len(factor.bands)) if band != new
        ]
    return found  # type: ignore[return-value]


def make_limits(
    cells: Cells, current: Tariff, target: float, directions: Mapping[str, int], settings: Rates
) -> tuple[Limits, list[str]]:
    logs, bound = _logs(current), settings.level_bound
    # Bounds sit on the grid that relativities are rounded to, so rounding cannot cross them.
    lower = np.minimum(np.log(np.ceil(np.exp(logs) * (1 - bound) * _GRID - 1e-6) / _GRID) - logs, 0)
    upper = np.maximum(np.log(np.maximum(np.floor(np.exp(logs) * (1 + bound) * _GRID + 1e-6), 1) / _GRID) - logs, 0)
    lower[0], upper[0] = -5, 5
    pairs, unit = _orderings(current, cells.design.starts.tolist(), directions, settings), np.eye(len(logs))
    order = np.array([unit[first] - unit[second] for _, first, second in pairs]).reshape(-1, len(logs))
    policy = (
        None
        if settings.policy_bound is None
        else (float(np.log1p(-settings.policy_bound)), float(np.log1p(settings.policy_bound)))
    )
    limits = Limits(
        target, lower, upper, order, -order @ logs, settings.volume_floor, policy, settings.objective == "margin"
    )
    return limits, [name for name, _, _ in pairs]


def propose(
    cells: Cells, current: Tariff, limits: Limits, order_names: list[str], start: Solution | None = None
) -> Proposal:
    """Solve a little inside the limits, and further inside until the rounded tables keep them too."""
    for room in 2e-5 * 3.0 ** np.arange(6):
        reach = room * 10 + 0.005 / float((cells.premium / cells.exposure).min())  # premiums are rounded to the cent
        inside = replace(
            limits,
            target=limits.target - room,
            volume_floor=limits.volume_floor and limits.volume_floor + room,
            policy=limits.policy and (min(limits.policy[0] + reach, 0), max(limits.policy[1] - reach, 0)),
        )
        start = _solved(cells, inside, order_names, start)
        exact = cells.outcome(cells.design.times(start.variables))
        values = np.exp(_logs(current) + start.variables).round(9)
        tariff = replace(current, base=float(values[0]), relativities=tuple(cells.design.split(values))).rounded()
        outcome = cells.outcome(cells.design.times(_logs(tariff) - _logs(current)))
        reachable, holds_volume = inside.misses(exact) < 1e-6
        if not holds_volume:
            raise SettingsError(
                "review.yaml: rates.volume_floor cannot be met: the other limits allow at most "
                f"{exact.volume:.1%}. Lower it, or widen them."
            )
        within = not limits.policy or (
            limits.policy[0] <= outcome.change.min() and outcome.change.max() <= limits.policy[1]
        )
        if (
            within
            and outcome.volume >= (limits.volume_floor or 0)
            and (outcome.loss_ratio <= limits.target or not reachable)
        ):
            return Proposal(tariff, outcome, start, limits, order_names, bool(reachable))
    raise SettingsError(
        "review.yaml: the limits under rates are too tight to hold once the tables are rounded. Widen level_bound "
        "or policy_bound."
    )


def _solved(cells: Cells, limits: Limits, order_names: list[str], start: Solution | None) -> Solution:
    try:
        return solve(cells, limits, start)
    except ConflictError:
        if not order_names:
            raise
    if "monotone" in order_names:
        # Today's tables are too far out of order to mend in one review; the monotonicity gate says so.
        room = np.where(np.array(order_names) == "monotone", np.maximum(limits.order_room, 0), limits.order_room)
        return _solved(cells, replace(limits, order_room=room), ["renewal_rule"], start)
    raise SettingsError(
        "review.yaml: today's renewal prices are too far above new business for rates.renewal_rule to be met. "
        "Widen rates.level_bound or policy_bound."
    )
