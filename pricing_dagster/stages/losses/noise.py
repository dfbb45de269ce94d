"""The sampling noise in claims' cost, whether a row is one claim or the total of many."""

import numpy as np

from pricing_dagster.core.arrays import Floats

_COUNTED_IN_FULL = 0.95  # of large losses. The rest count as the next largest, so that none decides a result alone.


def as_events(excess: Floats) -> Floats:
    """Large losses in a unit that gives their total the variance of a Poisson count, which is its mean.

    >>> as_events(np.array([0.0, 9_000, 0, 9_000, 9_000]))
    array([0., 1., 0., 1., 1.])
    """
    counted = np.minimum(excess, np.quantile(excess[excess > 0], _COUNTED_IN_FULL, method="lower"))
    return np.asarray(counted * counted.sum() / (counted @ counted))


def scatter(over_expected: Floats, count: Floats) -> float:
    """The variance of one claim over its expected cost, from rows' means. The mean of n claims has 1 / n of it."""
    return float(np.mean(count * (over_expected - 1) ** 2)) if len(count) else 0.0


def claim_squares(amount: Floats, count: Floats, claim_scatter: Floats | float) -> Floats:
    """The sum of the squares of each row's claims, which is its part of a compound Poisson total's variance.

    >>> claim_squares(np.array([500.0, 4_000]), np.array([1, 4]), 0.5)
    array([ 250000., 5500000.])
    """
    claims = np.maximum(count, 1)
    return np.asarray((amount / claims) ** 2 * (claims + (claims - 1) * claim_scatter))
