"""Whether the cost above the cap takes a course of its own, which the claims under it cannot show.

Large claims may inflate faster than the rest. They also develop later, so a pattern for whole claims overstates what
the rest have to come. Each year's whole cost, over what its capped cost implies, is regressed on time and on its
development. A slope is 0 or normal before the data, and the posterior mean is taken, so chance moves little.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from pricing_dagster.arrays import Floats, Ints, total_by

Mixture = list[tuple[float, float, float]]  # each part's weight, mean and standard deviation
_INFLATES_APART = 0.15  # the chance, before the data
_INFLATION_SPREAD = 0.2  # of the excess's yearly trend around that of the rest
_DEVELOPS_LATER = 0.5  # the chance, before the data
_LATER_MEAN = 0.6  # of the most development that the excess could hold
_LATER_SPREAD = 0.4
_LEAST_YEARS = 3
_ANY_LEVEL = 10.0


@dataclass(frozen=True)
class Costs:
    """Each row's claims and its cost net of mix, `whole` and `steady`: capped, or with hidden large losses taken out.

    Steady cost moves as whole cost to the power of `moving`.
    """

    month: Ints
    count: Floats
    whole: Floats
    steady: Floats
    moving: float


def _posterior(design: Floats, gap: Floats, variance: Floats, priors: list[Mixture]) -> tuple[Floats, Floats]:
    """The coefficients' mean and covariance."""
    log_weights, means, covariances = [], [], []
    for parts in product(*priors):
        weight, mean, spread = np.array(parts).T
        total = design * spread**2 @ design.T + np.diag(variance)
        gain = np.linalg.solve(total, design * spread**2).T
        surprise = gap - design @ mean
        evidence = -(np.linalg.slogdet(total)[1] + surprise @ np.linalg.solve(total, surprise)) / 2
        log_weights.append(np.log(weight).sum() + evidence)
        means.append(mean + gain @ surprise)
        covariances.append(np.diag(spread**2) - gain @ design * spread**2)
    weights = np.exp(log_weights - np.max(log_weights))
    within = np.average(covariances, axis=0, weights=weights)
    return np.average(means, axis=0, weights=weights), within + np.cov(np.transpose(means), aweights=weights, ddof=0)


def course_above_cap(costs: Costs, year_of_month: Ints, log_known: Floats) -> tuple[Floats, Floats]:
    """For each month: ln(whole cost over what steady cost implies), and the standard error of development's part.

    `log_known` is the logarithm of each month's known share by a pattern for whole claims, or else 0.
    """
    nothing = np.zeros(len(log_known))
    years, year = np.unique(year_of_month[costs.month], return_inverse=True)
    excess_share = 1 - costs.steady.sum() / costs.whole.sum()
    if len(years) < _LEAST_YEARS or excess_share <= 0:
        return nothing, nothing
    count, whole, steady = (total_by(year, each, len(years)) for each in (costs.count, costs.whole, costs.steady))
    implied = count * (steady / count) ** (1 / costs.moving)
    implied *= whole.sum() / implied.sum()
    monthly = np.column_stack([np.ones(len(nothing)), -np.arange(len(nothing)) / 12, log_known])
    design = np.column_stack(
        [total_by(year, costs.count * each[costs.month], len(years)) / count for each in monthly.T]
    )
    centre = np.average(design[:, 1:], axis=0, weights=count)
    design[:, 1:] -= centre

    most_later = min(excess_share / (1 - excess_share) / max(np.abs(design[:, 2]).max(), 1e-9), 1.0)
    priors = [
        [(1.0, 0.0, _ANY_LEVEL)],
        [(1 - _INFLATES_APART, 0.0, 0.0), (_INFLATES_APART, 0.0, _INFLATION_SPREAD * excess_share)],
        [(1 - _DEVELOPS_LATER, 0.0, 0.0), (_DEVELOPS_LATER, _LATER_MEAN * most_later, _LATER_SPREAD * most_later)],
    ]
    variance = np.sum((costs.whole - costs.steady) ** 2) / whole.sum() ** 2 * count.sum() / count
    mean, covariance = _posterior(design, np.log(whole / implied), variance, priors)
    return (monthly[:, 1:] - centre) @ mean[1:], np.abs(log_known) * np.sqrt(max(covariance[2, 2], 0))
