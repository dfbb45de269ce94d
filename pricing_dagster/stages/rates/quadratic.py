"""A convex quadratic programme, solved by PIQP's interior-point method."""

from dataclasses import dataclass

import numpy as np
import piqp

from pricing_dagster.core.arrays import Floats

_ACCURACY = 1e-11
_INFEASIBLE = 1e-7  # a residual above this means that the constraints cannot all hold
_ACTIVE = 1e-6  # a constraint with less slack than this binds
_STEP_SHARE = 0.9  # of the way to a bound. At PIQP's own 0.99, one programme in a hundred cycles without end.


class ConflictError(Exception):
    """The bounds and orderings contradict each other, whatever the target."""


@dataclass(frozen=True)
class Constraint:
    """lower <= matrix @ variables <= upper. Columns that the matrix lacks are zero."""

    matrix: Floats
    lower: Floats | float
    upper: Floats | float


def minimise_quadratic(
    quadratic: Floats, linear: Floats, bounds: tuple[Floats, Floats], constraints: list[Constraint]
) -> tuple[Floats, list[Floats]]:
    """The x that minimises x'Qx / 2 + c'x, and the multipliers of the bounds and then of each constraint.

    Variables are scaled to unit curvature first: a rare level's is a millionth of the base's.
    """
    scale = np.diag(quadratic) ** -0.5
    padded = [np.pad(each.matrix, ((0, 0), (0, len(linear) - each.matrix.shape[1]))) for each in constraints]
    rows = np.vstack(padded) * scale
    lower = np.concatenate([np.broadcast_to(each.lower, len(each.matrix)) for each in constraints])
    upper = np.concatenate([np.broadcast_to(each.upper, len(each.matrix)) for each in constraints])
    is_equality = lower == upper
    is_inequality = ~is_equality & ~(np.isinf(lower) & np.isinf(upper))

    solver = piqp.DenseSolver()
    solver.settings.tau = _STEP_SHARE
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = _ACCURACY
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = _ACCURACY
    solver.setup(
        np.asfortranarray(quadratic * np.outer(scale, scale)),
        linear * scale,
        np.asfortranarray(rows[is_equality]),
        upper[is_equality],
        np.asfortranarray(rows[is_inequality]),
        lower[is_inequality],
        upper[is_inequality],
        bounds[0] / scale,
        bounds[1] / scale,
    )
    solver.solve()
    found = solver.result
    if found.info.status != piqp.PIQP_SOLVED and found.info.primal_res > _INFEASIBLE:
        raise ConflictError

    # An interior-point method leaves a trace of a multiplier on limits that are slack.
    on_rows = np.zeros(len(rows))
    on_rows[is_equality] = found.y
    on_rows[is_inequality] = found.z_u * (found.s_u < _ACTIVE) - found.z_l * (found.s_l < _ACTIVE)
    on_bounds = found.z_bu * (found.s_bu * scale < _ACTIVE) - found.z_bl * (found.s_bl * scale < _ACTIVE)
    on_constraints = np.split(on_rows, np.cumsum([len(each.matrix) for each in constraints[:-1]]))
    return found.x * scale, [on_bounds / scale, *on_constraints]
