"""Sequential quadratic programming over rating cells.

The variables are a base change and a log adjustment for each level. Every function is a sum over
cells of a function of that cell's log price change, so one pass gives exact gradients and Hessians.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import piqp
from scipy.linalg import block_diag, eigh

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.rates.design import Design

# What a miss costs when the limits cannot all hold: the target gives way first.
_TARGET_PENALTY, _VOLUME_PENALTY = 1e2, 1e4
_CUTS_A_ROUND = 150
_QUICK_STEPS, _MOST_STEPS = 15, 200
_FAR = np.inf
_TOUCHES = 1e-6
_STEP_SHARE = 0.9  # of the way to a bound. At PIQP's own 0.99, one programme in a hundred cycles without end.


class ConflictError(Exception):
    """The bounds and orderings contradict each other, whatever the target."""


@dataclass(frozen=True)
class Cells:
    """Today's book.

    `indicated` is each cell's indicated log change, and `kept` the share of premium left to meet cost. Unless
    customers' response `counts`, premium and cost are those of today's book, and volume is only an illustration.
    """

    design: Design
    exposure: Floats
    premium: Floats
    cost: Floats
    indicated: Floats
    retention: float
    elasticity: float
    kept: float = 1.0
    counts: bool = True

    @property
    def beta(self) -> float:
        return -self.elasticity / (1 - self.retention)

    @cached_property
    def weight(self) -> Floats:
        return np.asarray(self.premium / self.premium.sum())

    @cached_property
    def miss_unit(self) -> float:
        """A miss of the target counts for less on a book that is far out, so that it still gives way before volume."""
        return max(float(self.cost.sum() / self.premium.sum()), 1.0)

    @cached_property
    def gram(self) -> Floats:
        return self.design.gram(self.weight)

    def by_table(self, weight: Floats) -> Floats:
        """A row for each table, holding its own levels' weights."""
        table = np.searchsorted(self.design.starts, np.arange(self.design.width), side="right")
        return np.asarray((table == np.arange(1, len(self.design.starts))[:, None]) * weight)

    def outcome(self, change: Floats) -> "Outcome":
        volume = 1 / (self.retention + (1 - self.retention) * np.exp(np.minimum(self.beta * change, 200)))
        counted = volume if self.counts else 1.0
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
        return float(self.cells.exposure @ self.cell_volume / self.cells.exposure.sum())

    @property
    def margin(self) -> float:
        return self.premium * (self.cells.kept - self.loss_ratio)

    @property
    def distance(self) -> float:
        return float(self.cells.weight @ (self.change - self.cells.indicated) ** 2)


@dataclass(frozen=True)
class Limits:
    """`lower` and `upper` bound each variable, `policy` each cell's log change, and `order` @ variables <=
    `order_room`. `averages` @ variables = 0 holds each table's average, so that the base carries the overall change.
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
    penalty = np.zeros(2)
    for steps in range(_MOST_STEPS):
        solution, change = _step(cells, limits, variables, outcome, solution)
        move = change - outcome.change
        if np.abs(move).max() < 1e-6:
            return solution
        # A step may be worse than the last point but not than the last few, which lets it round a curved limit.
        # That can cycle, so a slow search must then improve at every step, by a measure that no longer eases.
        is_slow = steps >= _QUICK_STEPS
        enough = np.maximum(2 * np.abs([solution.target, solution.volume]) + 0.1, penalty * is_slow)
        penalty = np.minimum(enough, [_TARGET_PENALTY / cells.miss_unit, _VOLUME_PENALTY])
        history.append(np.r_[limits.objective(outcome), limits.misses(outcome)])
        worst = (
            max(np.r_[1, penalty] @ past for past in history[-1 if is_slow else -3 :]) if len(history) > 1 else np.inf
        )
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
    volume = design.totals(exposure * slope)
    curvature = last.volume * exposure * bend
    if not cells.counts:
        slope = bend = np.zeros(len(slope))
    premium, cost = design.totals(at.cell_premium * (1 + slope)), design.totals(at.cell_cost * slope)
    ratio = (cost - at.loss_ratio * premium) / at.premium
    on_cost, on_premium = last.target / at.premium, -last.target * at.loss_ratio / at.premium
    if limits.most_margin:
        gradient = cost - cells.kept * premium
        hessian = 0 * cells.gram
        on_cost = on_cost + 1
        on_premium = on_premium - cells.kept
    else:
        gradient, hessian = 2 * design.totals(cells.weight * (at.change - cells.indicated)), 2 * cells.gram
    if on_cost or last.volume:
        curvature += on_cost * at.cell_cost * bend + on_premium * at.cell_premium * (1 + 2 * slope + bend)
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
    penalties = np.array([_TARGET_PENALTY, _TARGET_PENALTY * (not limits.most_margin), _VOLUME_PENALTY])
    convex = _convex(hessian, cells.gram)
    quadratic = block_diag(convex, np.diag(penalties + 1))
    linear = np.r_[gradient - convex @ variables, penalties]
    target = (limits.target - at.loss_ratio + ratio @ variables) / cells.miss_unit
    floor = -_FAR if limits.volume_floor is None else limits.volume_floor - at.volume + volume @ variables
    fixed = [
        _Rows(np.r_[ratio / cells.miss_unit, -1, 1, 0][None], -_FAR if limits.most_margin else target, target),
        _Rows(np.r_[volume, 0, 0, 1][None], floor, _FAR),
        _Rows(limits.averages, 0, 0),
        _Rows(limits.order, -_FAR, limits.order_room),
    ]
    bounds = np.r_[limits.lower, 0, 0, 0], np.r_[limits.upper, [_FAR] * 3]
    (low, high), cuts = limits.policy or (-_FAR, _FAR), last.cuts
    while True:
        found, multipliers = _quadratic_programme(
            quadratic, linear, bounds, [*fixed, _Rows(design.rows(cuts), low, high)]
        )
        change = design.times(found[:width])
        excess = np.maximum(change - high, low - change) if limits.policy else np.zeros(0)
        excess[cuts] = 0
        outside = np.flatnonzero(excess > 1e-6)
        if not len(outside):
            break
        cuts = np.r_[
            cuts, outside[np.argpartition(-excess[outside], min(_CUTS_A_ROUND, len(outside)) - 1)[:_CUTS_A_ROUND]]
        ]
    on_bounds, on_target, on_volume, _, on_order, on_policy = multipliers
    on_target = on_target / cells.miss_unit
    solution = Solution(found[:width], on_target.item(), on_volume.item(), on_bounds[:width], on_order, on_policy, cuts)
    return solution, change


@dataclass(frozen=True)
class _Rows:
    """lower <= matrix @ variables <= upper. Columns that the matrix lacks are zero."""

    matrix: Floats
    lower: Floats | float
    upper: Floats | float


def _quadratic_programme(
    quadratic: Floats, linear: Floats, bounds: tuple[Floats, Floats], limits: list[_Rows]
) -> tuple[Floats, list[Floats]]:
    """The minimum, and the multipliers of the bounds and of each set of rows.

    Variables are scaled to unit curvature first: a rare level's is a millionth of the base's.
    """
    scale = np.diag(quadratic) ** -0.5
    rows = (
        np.vstack([np.pad(each.matrix, ((0, 0), (0, len(linear) - each.matrix.shape[1]))) for each in limits]) * scale
    )
    lower, upper = (
        np.concatenate([np.broadcast_to(getattr(each, side), len(each.matrix)) for each in limits])
        for side in ("lower", "upper")
    )
    equal, free = lower == upper, np.isinf(lower) & np.isinf(upper)
    sided, solver = ~equal & ~free, piqp.DenseSolver()
    solver.settings.tau = _STEP_SHARE
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-11
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-11
    hessian, equalities, inequalities = map(
        np.asfortranarray, (quadratic * np.outer(scale, scale), rows[equal], rows[sided])
    )
    solver.setup(
        hessian,
        linear * scale,
        equalities,
        upper[equal],
        inequalities,
        lower[sided],
        upper[sided],
        bounds[0] / scale,
        bounds[1] / scale,
    )
    solver.solve()
    found = solver.result
    if found.info.status != piqp.PIQP_SOLVED and found.info.primal_res > 1e-7:
        raise ConflictError
    # An interior-point method leaves a trace of a multiplier on limits that are slack.
    on_rows = np.zeros(len(rows))
    on_rows[equal], on_rows[sided] = found.y, found.z_u * (found.s_u < _TOUCHES) - found.z_l * (found.s_l < _TOUCHES)
    on_bounds = found.z_bu * (found.s_bu * scale < _TOUCHES) - found.z_bl * (found.s_bl * scale < _TOUCHES)
    return found.x * scale, [
        on_bounds / scale,
        *np.split(on_rows, np.cumsum([len(each.matrix) for each in limits[:-1]])),
    ]
