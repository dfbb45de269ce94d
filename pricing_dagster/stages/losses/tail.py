"""Development past the end of a triangle, from how its later steps die away.

Exponential and inverse-power curves are weighed by the over-dispersed Poisson quasi-likelihood of those steps.
"""

from dataclasses import dataclass

import numpy as np

from pricing_dagster.core.arrays import Z90, Floats, weighted_quantile

HORIZON = 50 * 12  # months, after which nothing moves
_LEAST_STEPS = 3  # to check a curve, and not only to draw one
_LEAST_NOISE = 0.01  # of a step
_CURVE_ERROR = 0.1  # of a tail, as the true curve may be of neither kind
_ENOUGH_STEPS = 5  # to fit a curve to, without the earlier ones
_SLOWING = 0.8  # the last of those steps over the first, at most
_SETTLED = 2e-4  # a triangle that moves by less than this in its last year has stopped
_MEAN_LIVES = np.geomspace(0.02, 5, 120)  # as multiples of the triangle's oldest age
_POWERS = np.geomspace(1.2, 9, 45) - 1
# The prior odds of an inverse-power curve against an exponential one. The two grids are spaced alike in how fast the
# links die away, so these are the odds wherever both kinds fit.
_POWER_ODDS = 1 / 3
_SIGNIFICANT = 2.0  # standard errors; later steps that add up to less are noise


@dataclass(frozen=True)
class Tail:
    """The development still to come at each age asked for, as a share of what is known at the triangle's end."""

    to_come: Floats
    error: float = 0.0


def _curves(ages: Floats, oldest: float) -> Floats:
    """A row for each curve: what it leaves to come at each age, on a scale of its own."""
    ages = np.minimum(np.r_[ages, HORIZON], HORIZON) / oldest
    exponential = np.exp(-ages / _MEAN_LIVES[:, None])
    power = ages ** -_POWERS[:, None]
    both = np.vstack([exponential, power])
    return np.asarray(both[:, :-1] - both[:, -1:])


def fit_tail(since: Floats, until: Floats, step: Floats, noise: Floats, volume: Floats, ages: Floats) -> Tail:
    """Each `step` is the share that became known between two ages in months, seen on `volume` of claims.

    `noise` is its standard error, by how the origins differ.
    """
    no_tail = np.zeros(len(ages))
    last_year = abs(float(step[until > until[-1] - 12].sum())) if len(step) else 0.0
    if last_year < _SETTLED:
        return Tail(no_tail)
    if len(step) == 1:  # one step cannot show how fast it slows
        return Tail(no_tail, abs(float(step[0])))
    # The first steps follow reporting and not settlement, so they are left out where enough others remain.
    later = slice(-max(len(step) // 2, min(len(step) - 1, _ENOUGH_STEPS), 2), None)
    since, until, step, noise, volume = (each[later] for each in (since, until, step, noise, volume))
    if len(step) < _LEAST_STEPS and step[0] * step[-1] < 0:  # only one step has been seen since the direction changed
        return Tail(no_tail, abs(float(step[-1])))
    oldest = float(until[-1])
    direction = np.sign(step @ volume)
    moved = direction * step * volume
    total = moved.sum()
    if total <= 0:
        return Tail(no_tail)

    shape = np.maximum((_curves(since, oldest) - _curves(until, oldest)) * volume, 1e-300)
    amplitude = total / shape.sum(axis=1)
    fitted = shape * amplitude[:, None]
    likelihood = np.log(fitted) @ moved
    squares = ((moved - fitted) ** 2).sum(axis=1).min()
    about_the_curve = squares / total * len(step) / max(len(step) - 2, 1)
    # Some curve passes close to any three steps, so their scatter about it can be far too small.
    between_origins = np.sum((noise * volume) ** 2) / total
    dispersion = max(about_the_curve, between_origins, total * _LEAST_NOISE**2 / len(step))
    prior = np.r_[np.ones(len(_MEAN_LIVES)), np.full(len(_POWERS), _POWER_ODDS)]
    weight = prior * np.exp((likelihood - likelihood.max()) / dispersion)

    credibility = max(1 - _SIGNIFICANT**2 * dispersion / total, 0.0)
    tails = credibility * amplitude * _curves(np.array([oldest]), oldest)[:, 0]
    order = np.argsort(tails, kind="stable")
    middle = order[np.searchsorted(weight[order].cumsum() / weight.sum(), 0.5)]
    # The two kinds of curve can be far apart, so this is the error of the normal with the same 90% interval.
    between_curves = weighted_quantile(np.abs(tails - tails[middle]), weight, 0.9) / Z90
    error = np.hypot(between_curves, tails[middle] * np.sqrt(dispersion / total + _CURVE_ERROR**2))
    error = max(error, (1 - credibility) * last_year / 2)  # a movement that is taken for noise may be real
    speed = shape[middle] / volume / (until - since)
    is_slowing = speed[-1] < _SLOWING * speed[0]
    if not is_slowing or len(step) < _LEAST_STEPS:
        error = max(error, tails[middle] * (0.5 if is_slowing else 1))
    return Tail(direction * credibility * amplitude[middle] * _curves(ages, oldest)[middle], float(error))
