"""Whether the cost above the cap takes a course of its own, which the claims under it cannot show.

Large claims may inflate faster than the rest. They also develop later, so a pattern for whole claims overstates what
the rest have to come. Each year's whole cost, over what its capped cost implies, is regressed on time and on its
development. A slope is 0 or normal before the data, and the posterior mean is taken, so chance moves little.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, total_by

Mixture = list[tuple[float, float, float]]  # each part's weight, mean and standard deviation
_INFLATES_APART = 0.15  # the chance, before the data
_INFLATION_SPREAD = 0.2  # of the excess's yearly trend around that of the rest
_DEVELOPS_LATER = 0.5  # the chance, before the data
_LATER_MEAN = 0.6  # of the most development that the excess could hold
_LATER_SPREAD = 0.4
_LEAST_YEARS = 3
_NEGLIGIBLE = 0.001  # of cost
_LEVEL_SPREAD = 1.0  # of the intercept, so wide as to leave it free


@dataclass(frozen=True)
class Costs:
    """Each row's claims and its cost net of mix, `whole` and `attritional`.

    Attritional cost is capped, or has hidden large losses taken out. It moves as whole cost to the power `elasticity`.
    """

    month: Ints
    count: Floats
    whole: Floats
    attritional: Floats
    elasticity: float


def _posterior(design: Floats, gap: Floats, variance: Floats, priors: list[Mixture]) -> tuple[Floats, Floats]:
    """Each coefficient's mean and standard error, over every combination of the priors' parts."""
    log_weights = []
    means = []
    variances = []
    for parts in product(*priors):
        weight, mean, spread = np.array(parts).T
        with_coefficients = design * spread**2  # each gap's covariance with each
        covariance = with_coefficients @ design.T + np.diag(variance)
        gain = np.linalg.solve(covariance, with_coefficients).T
        residual = gap - design @ mean
        evidence = -(np.linalg.slogdet(covariance)[1] + residual @ np.linalg.solve(covariance, residual)) / 2
        log_weights.append(np.log(weight).sum() + evidence)
        means.append(mean + gain @ residual)
        variances.append(spread**2 - np.diag(gain @ with_coefficients))
    weights = np.exp(log_weights - np.max(log_weights))
    mean = np.average(means, axis=0, weights=weights)
    squares = np.average(variances + (means - mean) ** 2, axis=0, weights=weights)
    return mean, np.sqrt(np.maximum(squares, 0))


def course_above_cap(costs: Costs, year_of_month: Ints, log_known: Floats) -> tuple[Floats, Floats]:
    """For each month: ln(whole cost over what attritional cost implies), and the standard error of development's part.

    `log_known` is the logarithm of each month's known share by a pattern for whole claims, or else 0.
    """
    years, year = np.unique(year_of_month[costs.month], return_inverse=True)
    excess_share = 1 - costs.attritional.sum() / costs.whole.sum()
    if len(years) < _LEAST_YEARS or excess_share < _NEGLIGIBLE:
        return np.zeros(len(log_known)), np.zeros(len(log_known))
    count, whole, attritional = (
        total_by(year, each, len(years)) for each in (costs.count, costs.whole, costs.attritional)
    )
    implied = count * (attritional / count) ** (1 / costs.elasticity)
    implied *= whole.sum() / implied.sum()
    variance = np.sum((costs.whole - costs.attritional) ** 2) / whole.sum() ** 2 * count.sum() / count

    def centred(by_month: Floats) -> Floats:
        return np.asarray(by_month - np.average(by_month[costs.month], weights=costs.count))

    def by_year(by_month: Floats) -> Floats:
        return np.asarray(total_by(year, costs.count * by_month[costs.month], len(years)) / count)

    time = centred(-np.arange(len(log_known)) / 12)
    known = centred(log_known)
    # The excess can hold no more of a year's development than all of it, nor more than its own size.
    most_later = min(excess_share / (1 - excess_share) / max(np.abs(by_year(known)).max(), 1e-9), 1.0)
    priors = [
        [(1.0, 0.0, _LEVEL_SPREAD)],
        [(1 - _INFLATES_APART, 0.0, 0.0), (_INFLATES_APART, 0.0, _INFLATION_SPREAD * excess_share)],
        [(1 - _DEVELOPS_LATER, 0.0, 0.0), (_DEVELOPS_LATER, _LATER_MEAN * most_later, _LATER_SPREAD * most_later)],
    ]
    design = np.column_stack([np.ones(len(years)), by_year(time), by_year(known)])
    means, errors = _posterior(design, np.log(whole / implied), variance, priors)
    _, inflation, lateness = means
    _, _, lateness_error = errors
    return inflation * time + lateness * known, lateness_error * np.abs(log_known)
