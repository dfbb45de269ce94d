"""Sequential quadratic programming over rating cells.

The variables are a base change and a log adjustment for each level. Every function is a sum over
cells of a function of that cell's log price change, so one pass gives exact gradients and Hessians.
"""

from dataclasses import dataclass, field
from functools import cached_property

import daqp
import numpy as np
from scipy.linalg import eigh

from pricing_dagster.arrays import Floats, Ints
from pricing_dagster.rates.design import Design

# What a miss costs when the limits cannot all hold: the target gives way first.
_TARGET_PENALTY, _VOLUME_PENALTY = 1e3, 1e6
_CUTS_A_ROUND = 60
_FAR = 1e30


class ConflictError(Exception):
    """The bounds and orderings contradict each other, whatever the target."""


@dataclass(frozen=True)
class Cells:
    """Today's book. `indicated` is each cell's indicated log change, and `kept` the share of premium left to meet cost."""

    design: Design
    exposure: Floats
    premium: Floats
    cost: Floats
    indicated: Floats
    retention: float
    elasticity: float
    kept: float = 1.0

    @property
    def beta(self) -> float:
        return -self.elasticity / (1 - self.retention)

    @cached_property
    def weight(self) -> Floats:
        return np.asarray(self.premium / self.premium.sum())

    @cached_property
    def gram(self) -> Floats:
        return self.design.gram(self.weight)

    def outcome(self, change: Floats) -> "Outcome":
        volume = 1 / (self.retention + (1 - self.retention) * np.exp(np.minimum(self.beta * change, 200)))
        return Outcome(
            self, change, volume, self.weight * np.exp(change) * volume, self.cost * volume / self.premium.sum()
        )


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
        return float(self.cells.exposure @ self.cell_volume / self.cells.exposure.sum())

    @property
    def margin(self) -> float:
        return self.premium * (self.cells.kept - self.loss_ratio)

    @property
    def distance(self) -> float:
        return float(self.cells.weight @ (self.change - self.cells.indicated) ** 2)


@dataclass(frozen=True)
class Limits:
    """`lower` and `upper` bound each variable, `policy` each cell's log change, and `order` @ variables <= `order_room`."""

    target: float
    lower: Floats
    upper: Floats
    order: Floats
    order_room: Floats
    volume_floor: float | None = None
    policy: tuple[float, float] | None = None
    most_margin: bool = False

    def objective(self, outcome: Outcome) -> float:
        return -outcome.margin if self.most_margin else outcome.distance

    def misses(self, outcome: Outcome) -> Floats:
        """For the most margin, a loss ratio under the target is no miss."""
        gap = outcome.loss_ratio - self.target
        return np.array(
            [max(gap, 0) if self.most_margin else abs(gap), max((self.volume_floor or 0) - outcome.volume, 0)]
        )


@dataclass(frozen=True)
class Solution:
    """A multiplier is the fall in the objective for a unit rise in its limit, and 0 where that is slack."""

    variables: Floats
    target: float = 0.0
    volume: float = 0.0
    bounds: Floats = field(default_factory=lambda: np.zeros(0))
    order: Floats = field(default_factory=lambda: np.zeros(0))
    policy: Floats = field(default_factory=lambda: np.zeros(0))
    cuts: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))


def solve(cells: Cells, limits: Limits, start: Solution | None = None) -> Solution:
    """The best variables within the limits or, if the target is out of reach, those that come nearest to it."""
    design = cells.design
    solution = Solution(np.zeros(design.width)) if start is None else Solution(start.variables, cuts=start.cuts)
    variables, outcome, history = solution.variables, cells.outcome(design.times(solution.variables)), []
    for _ in range(80):
        solution, change = _step(cells, limits, variables, outcome, solution)
        move = change - outcome.change
        if np.abs(move).max() < 1e-6:
            return solution
        # A step may be worse than the last point but not than the last few, which lets it round a curved limit.
        penalty = np.minimum(2 * np.abs([solution.target, solution.volume]) + 0.1, [_TARGET_PENALTY, _VOLUME_PENALTY])
        history.append(np.r_[limits.objective(outcome), limits.misses(outcome)])
        worst = max(np.r_[1, penalty] @ past for past in history[-3:]) if len(history) > 1 else np.inf
        for length in min(1.0, 0.6 / np.abs(move).max()) * 0.5 ** np.arange(8):
            trial = cells.outcome(outcome.change + length * move)
            if limits.objective(trial) + penalty @ limits.misses(trial) <= worst + 1e-12:
                break
        variables, outcome = variables + length * (solution.variables - variables), trial
    return solution


def _derivatives(cells: Cells, limits: Limits, at: Outcome, last: Solution) -> tuple[Floats, Floats, Floats, Floats]:
    """Gradients of the objective, the loss ratio and volume, and the Hessian of the Lagrangian."""
    design, chance = cells.design, cells.retention * at.cell_volume
    slope = -cells.beta * (1 - chance)  # each cell's elasticity
    bend = slope * -cells.beta * (1 - 2 * chance)
    exposure = cells.exposure * at.cell_volume / cells.exposure.sum()
    premium, cost = design.totals(at.cell_premium * (1 + slope)), design.totals(at.cell_cost * slope)
    ratio, volume = (cost - at.loss_ratio * premium) / at.premium, design.totals(exposure * slope)
    on_cost, on_premium = last.target / at.premium, -last.target * at.loss_ratio / at.premium
    if limits.most_margin:
        gradient, hessian, on_cost, on_premium = (
            cost - cells.kept * premium,
            0 * cells.gram,
            on_cost + 1,
            on_premium - cells.kept,
        )
    else:
        gradient, hessian = 2 * design.totals(cells.weight * (at.change - cells.indicated)), 2 * cells.gram
    if on_cost or last.volume:
        curvature = (on_cost * at.cell_cost + last.volume * exposure) * bend + on_premium * at.cell_premium * (
            1 + 2 * slope + bend
        )
        hessian = hessian + design.gram(curvature)
    return gradient, ratio, volume, hessian


def _convex(hessian: Floats, gram: Floats) -> Floats:
    """The Hessian with no curvature below a floor, measured against the spread of premium over the levels."""
    metric = gram + np.diag(1e-5 * np.diag(gram) + 1e-9)
    values, vectors = eigh(hessian, metric)
    back = metric @ vectors
    return np.asarray((back * np.maximum(np.abs(values), 0.01 * max(np.abs(values).max(), 1))) @ back.T)


def _step(cells: Cells, limits: Limits, variables: Floats, at: Outcome, last: Solution) -> tuple[Solution, Floats]:
    """Solve the quadratic model. Only cells found outside the bound on a policy enter it, a few at a time."""
    design, width = cells.design, cells.design.width
    gradient, ratio, volume, hessian = _derivatives(cells, limits, at, last)
    # Three slack variables follow the levels': the loss ratio's miss either way, and volume's.
    quadratic = np.diag(np.r_[np.zeros(width), 1.0, 1.0, 1.0])
    quadratic[:width, :width] = _convex(hessian, cells.gram)
    linear = np.r_[
        gradient - quadratic[:width, :width] @ variables,
        _TARGET_PENALTY,
        0 if limits.most_margin else _TARGET_PENALTY,
        _VOLUME_PENALTY,
    ]
    # Within a table, adjustments average nothing by premium, so that the base carries the overall change.
    averages = [
        np.r_[np.zeros(a), cells.gram[0, a:b], np.zeros(width - b)]
        for a, b in zip(design.starts, design.starts[1:], strict=False)
    ]
    target = limits.target - at.loss_ratio + ratio @ variables
    floor = -_FAR if limits.volume_floor is None else limits.volume_floor - at.volume + volume @ variables
    low, high = limits.policy or (-_FAR, _FAR)
    cuts, orders, tables = last.cuts, len(limits.order), len(averages)
    while True:
        rows = np.pad(np.vstack([ratio, volume, *averages, limits.order, design.rows(cuts)]), ((0, 0), (0, 3)))
        rows[0, width : width + 2], rows[1, -1] = (-1, 1), 1
        lower = np.r_[
            limits.lower,
            0,
            0,
            0,
            -_FAR if limits.most_margin else target,
            floor,
            np.zeros(tables),
            np.full(orders, -_FAR),
            np.full(len(cuts), low),
        ]
        upper = np.r_[
            limits.upper, [_FAR] * 3, target, _FAR, np.zeros(tables), limits.order_room, np.full(len(cuts), high)
        ]
        found, _, status, info = daqp.solve(
            quadratic,
            linear,
            rows,
            upper,
            lower,
            np.zeros(len(upper), dtype=np.intc),
            primal_tol=1e-9,
            iter_limit=20_000,
        )
        if status < 1:
            raise ConflictError(status)
        change = design.times(found[:width])
        excess = np.maximum(change - high, low - change) if limits.policy else np.zeros(0)
        outside = np.setdiff1d(np.flatnonzero(excess > 1e-8), cuts, assume_unique=True)
        if not len(outside):
            break
        cuts = np.r_[
            cuts, outside[np.argpartition(-excess[outside], min(_CUTS_A_ROUND, len(outside)) - 1)[:_CUTS_A_ROUND]]
        ]
    bounds, _, (on_target, on_volume), _, order, policy = np.split(
        info["lam"], np.cumsum([width, 3, 2, tables, orders])
    )
    return Solution(found[:width], float(on_target), float(on_volume), bounds, order, policy, cuts), change
