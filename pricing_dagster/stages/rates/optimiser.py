"""The rate changes that best meet a loss ratio within the limits, by sequential quadratic programming.

The variables are a base change and a log adjustment for each level. Every function is a sum over
cells of a function of that cell's log price change, so one pass gives exact gradients and Hessians.

Each step solves a quadratic model in which the target and the volume floor may be missed at a price, and then
searches along the line to its answer (Nocedal and Wright, Numerical Optimization, 2nd edition, chapter 18).
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import block_diag, eigh

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.rates.cells import Cells, Outcome
from pricing_dagster.stages.rates.quadratic import Constraint, minimise_quadratic

# What a miss costs when the limits cannot all hold: the target gives way first.
_TARGET_PENALTY = 1e2
_VOLUME_PENALTY = 1e4
_PENALTY_MARGIN = 0.1  # above twice the multiplier, so that even a slack limit is never free to miss
_TOLERANCE = 1e-6  # in a cell's log price
_MOST_STEPS = 200
_QUICK_STEPS = 15  # after these, every step must improve on the last
_POINTS_RECALLED = 3
_LONGEST_MOVE = 0.6  # in a cell's log price, in one step
_HALVINGS = 8
_LEAST_CURVATURE = 0.01  # of the greatest
_CUTS_A_ROUND = 150


@dataclass(frozen=True)
class Limits:
    """The target loss ratio, and what holds the tables back from it.

    `lower` and `upper` bound each variable, and `policy` each cell's log change. `order` @ variables <= `order_room`
    keeps declared orderings. `averages` @ variables = 0 holds each table's average, so that the base carries the
    overall change.
    """

    target: float
    lower: Floats
    upper: Floats
    order: Floats
    order_room: Floats
    averages: Floats
    volume_floor: float | None = None
    policy: tuple[float, float] | None = None
    most_margin: bool = False

    def objective(self, outcome: Outcome) -> float:
        return -outcome.margin if self.most_margin else outcome.distance

    def misses(self, outcome: Outcome) -> Floats:
        """How far the target and the volume floor are missed. For the most margin, under the target is no miss."""
        gap = outcome.loss_ratio - self.target
        target_miss = max(gap, 0) if self.most_margin else abs(gap)
        volume_miss = max((self.volume_floor or 0) - outcome.volume, 0)
        return np.array([target_miss, volume_miss])


@dataclass(frozen=True)
class Solution:
    """The variables, and each limit's Lagrange multiplier.

    A multiplier is the fall in the objective for a unit rise in its limit, and 0 where that is slack. `cuts` are the
    cells that the bound on a policy was applied to. Unless it `converged`, the search stopped short of the best.
    """

    variables: Floats
    target: float = 0.0
    volume: float = 0.0
    bounds: Floats = field(default_factory=lambda: np.zeros(0))
    order: Floats = field(default_factory=lambda: np.zeros(0))
    policy: Floats = field(default_factory=lambda: np.zeros(0))
    cuts: Ints = field(default_factory=lambda: np.zeros(0, dtype=int))
    converged: bool = False


def solve(cells: Cells, limits: Limits, start: Solution | None = None) -> Solution:
    """The best variables within the limits or, if the target is out of reach, those that come nearest to it."""
    design = cells.design
    solution = Solution(np.zeros(design.width)) if start is None else Solution(start.variables, cuts=start.cuts)
    variables = np.clip(solution.variables, limits.lower, limits.upper)
    outcome = cells.outcome(design.times(variables))
    history: list[Floats] = []  # the objective and the two misses at each point
    penalty = np.zeros(2)
    for steps in range(_MOST_STEPS):
        solution, change = _step(cells, limits, variables, outcome, solution)
        move = change - outcome.change
        if np.abs(move).max() < _TOLERANCE:
            return replace(solution, converged=True)
        # A step need only beat the worst of the last few points, which lets it follow a curved limit. That can
        # cycle, so once the search is slow each step must beat the last, and the penalties may no longer fall.
        is_slow = steps >= _QUICK_STEPS
        needed = 2 * np.abs([solution.target, solution.volume]) + _PENALTY_MARGIN
        penalty = np.maximum(needed, penalty) if is_slow else needed
        penalty = np.minimum(penalty, [_TARGET_PENALTY / cells.miss_unit, _VOLUME_PENALTY])
        history.append(np.r_[limits.objective(outcome), limits.misses(outcome)])
        recalled = history[-1:] if is_slow else history[-_POINTS_RECALLED:]
        to_beat = max(np.r_[1, penalty] @ past for past in recalled) if steps else np.inf
        length, outcome = _line_search(limits, outcome, move, penalty, to_beat)
        variables = variables + length * (solution.variables - variables)
    return solution


def _line_search(limits: Limits, at: Outcome, move: Floats, penalty: Floats, to_beat: float) -> tuple[float, Outcome]:
    """The share of `move` to take, halved until the objective plus the penalised misses is no worse than `to_beat`."""
    longest = min(1.0, _LONGEST_MOVE / np.abs(move).max())
    for length in longest * 0.5 ** np.arange(_HALVINGS):
        trial = at.cells.outcome(at.change + length * move)
        if limits.objective(trial) + penalty @ limits.misses(trial) <= to_beat + 1e-12:
            break
    return length, trial


def _derivatives(cells: Cells, limits: Limits, at: Outcome, last: Solution) -> tuple[Floats, Floats, Floats, Floats]:
    """Gradients of the objective, the loss ratio and volume, and the Hessian of the Lagrangian.

    With renewal rate r, a cell's volume v has derivatives v x `slope` and v x `bend` in its log price, where
    slope = -beta (1 - r) and bend = -beta (1 - 2r) x slope.
    """
    design = cells.design
    renewal = cells.retention * at.cell_volume
    slope = -cells.beta * (1 - renewal)
    bend = slope * -cells.beta * (1 - 2 * renewal)
    exposure = cells.exposure * at.cell_volume / cells.exposure.sum()
    volume = design.totals(exposure * slope)
    curvature = last.volume * exposure * bend
    if not cells.demand_counts:
        slope = bend = np.zeros(len(slope))
    premium = design.totals(at.cell_premium * (1 + slope))
    cost = design.totals(at.cell_cost * slope)
    loss_ratio = (cost - at.loss_ratio * premium) / at.premium
    # The weights of cost and of premium in the Lagrangian.
    on_cost = last.target / at.premium
    on_premium = -last.target * at.loss_ratio / at.premium
    if limits.most_margin:
        gradient = cost - cells.left_for_cost * premium
        hessian = np.zeros_like(cells.gram)
        on_cost = on_cost + 1
        on_premium = on_premium - cells.left_for_cost
    else:
        gradient = 2 * design.totals(cells.weight * (at.change - cells.indicated))
        hessian = 2 * cells.gram
    if on_cost or last.volume:
        curvature += on_cost * at.cell_cost * bend + on_premium * at.cell_premium * (1 + 2 * slope + bend)
        hessian = hessian + design.gram(curvature)
    return gradient, loss_ratio, volume, hessian


def _convex(hessian: Floats, gram: Floats) -> Floats:
    """The Hessian with each eigenvalue made positive, measured against the spread of premium over the levels."""
    metric = gram + np.diag(1e-5 * np.diag(gram) + 1e-9)  # a table's levels add up to the base, so `gram` is singular
    values, vectors = eigh(hessian, metric)
    back = metric @ vectors
    least = _LEAST_CURVATURE * max(np.abs(values).max(), 1)
    return np.asarray((back * np.maximum(np.abs(values), least)) @ back.T)


def _step(cells: Cells, limits: Limits, variables: Floats, at: Outcome, last: Solution) -> tuple[Solution, Floats]:
    """Solve the quadratic model. Only cells found outside the bound on a policy enter it, a few at a time."""
    design = cells.design
    width = design.width
    gradient, loss_ratio, volume, hessian = _derivatives(cells, limits, at, last)
    # Three slack variables follow the levels': a loss ratio over the target, one under it, and volume under its floor.
    penalties = np.array([_TARGET_PENALTY, 0 if limits.most_margin else _TARGET_PENALTY, _VOLUME_PENALTY])
    convex = _convex(hessian, cells.gram)
    quadratic = block_diag(convex, np.diag(penalties + 1))
    linear = np.r_[gradient - convex @ variables, penalties]
    target = (limits.target - at.loss_ratio + loss_ratio @ variables) / cells.miss_unit
    floor = -np.inf if limits.volume_floor is None else limits.volume_floor - at.volume + volume @ variables
    constraints = [
        Constraint(
            np.r_[loss_ratio / cells.miss_unit, -1, 1, 0][None], -np.inf if limits.most_margin else target, target
        ),
        Constraint(np.r_[volume, 0, 0, 1][None], floor, np.inf),
        Constraint(limits.averages, 0, 0),
        Constraint(limits.order, -np.inf, limits.order_room),
    ]
    bounds = np.r_[limits.lower, 0, 0, 0], np.r_[limits.upper, np.inf, np.inf, np.inf]
    low, high = limits.policy or (-np.inf, np.inf)
    cuts = last.cuts
    while True:
        on_cells = Constraint(design.rows(cuts), low, high)
        found, multipliers = minimise_quadratic(quadratic, linear, bounds, [*constraints, on_cells])
        change = design.times(found[:width])
        excess = np.maximum(change - high, low - change) if limits.policy else np.zeros(0)
        excess[cuts] = 0
        outside = np.flatnonzero(excess > _TOLERANCE)
        if not len(outside):
            break
        furthest = np.argpartition(-excess[outside], min(_CUTS_A_ROUND, len(outside)) - 1)[:_CUTS_A_ROUND]
        cuts = np.r_[cuts, outside[furthest]]
    on_bounds, on_target, on_volume, _, on_order, on_policy = multipliers
    on_target = on_target / cells.miss_unit
    solution = Solution(found[:width], on_target.item(), on_volume.item(), on_bounds[:width], on_order, on_policy, cuts)
    return solution, change
