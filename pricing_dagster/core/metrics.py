"""Measures of fit. Those that take a `weight` take rates; `poisson_deviance` takes counts."""

import numpy as np

from pricing_dagster.core.arrays import Floats

_USUAL_FREQUENCY = 0.1


def cover_with_claims(count: Floats, exposure: Floats) -> Floats:
    """The part of each row's exposure that its claims fell on, had it been kept risk by risk.

    Summing risks to cells hides their noise, and so most of the deviance. A risk is a year of cover or, in a smaller
    unit such as payroll, as much as has one chance in ten of a claim.
    """
    one_risk = max(1.0, _USUAL_FREQUENCY * exposure.sum() / max(count.sum(), 1))
    return np.asarray(np.minimum(exposure, one_risk * np.maximum(count, 1)))


def unit_deviance(actual: Floats, predicted: Floats, power: float) -> Floats:
    """Tweedie unit deviance: Poisson at power 1, gamma at 2.

    >>> unit_deviance(np.array([4000.0]), np.array([1000.0]), 1.5).round(4)
    array([126.4911])
    """
    if power == 1:
        return np.asarray(2 * (actual * np.log(np.where(actual > 0, actual, 1) / predicted) - actual + predicted))
    if power == 2:
        return np.asarray(2 * (actual / predicted - 1 - np.log(actual / predicted)))
    one, two = 1 - power, 2 - power
    return np.asarray(2 * (actual**two / (one * two) - actual * predicted**one / one + predicted**two / two))


def poisson_deviance(claims: Floats, expected_claims: Floats, exposure: Floats) -> float:
    """sum 2[N ln(N / mu) - (N - mu)] / sum e, with mu a count."""
    return float(unit_deviance(claims, expected_claims, 1).sum() / exposure.sum())


def gamma_deviance(cost: Floats, severity: Floats, claims: Floats) -> float:
    """The mean over claims of 2[y / mu - 1 - ln(y / mu)]."""
    return float(np.average(unit_deviance(cost, severity, 2), weights=claims))


def rmse(actual: Floats, predicted: Floats, weight: Floats) -> float:
    return float(np.sqrt(np.average((actual - predicted) ** 2, weights=weight)))


def mae(actual: Floats, predicted: Floats, weight: Floats) -> float:
    return float(np.average(np.abs(actual - predicted), weights=weight))


def mape(actual: Floats, predicted: Floats, weight: Floats) -> float:
    """Undefined where the actual is zero, so it is only ever taken over claims."""
    if not actual.all():
        raise ValueError("mape is undefined where the actual is zero")
    return float(np.average(np.abs(1 - predicted / actual), weights=weight))


def r2(actual: Floats, predicted: Floats, weight: Floats) -> float:
    flat = np.full(len(actual), np.average(actual, weights=weight))
    spread = rmse(actual, flat, weight)
    return 1 - (rmse(actual, predicted, weight) / spread) ** 2 if spread else 0.0


def lorenz_curve(loss: Floats, rate: Floats, exposure: Floats) -> tuple[Floats, Floats]:
    """Cumulative shares of exposure and of loss, cheapest rate first, with equal rates as one step."""
    order = np.argsort(rate)
    last_of_tie = np.r_[np.diff(rate[order]) != 0, True]
    shares = (np.r_[0, np.cumsum(values[order])[last_of_tie]] / values.sum() for values in (exposure, loss))
    return next(shares), next(shares)


def gini(loss: Floats, rate: Floats, exposure: Floats) -> float:
    """One less twice the area under the Lorenz curve. A flat rate gives 0, as does a book with no loss.

    >>> gini(np.array([0.0, 100, 200, 300]), np.array([50.0, 100, 100, 200]), np.array([1, 0.5, 1, 0.5]))
    0.5
    """
    if loss.sum() <= 0:
        return 0.0
    exposure_share, loss_share = lorenz_curve(loss, rate, exposure)
    return round(float(1 - 2 * np.trapezoid(loss_share, exposure_share)), 12) + 0.0


def murphy(claims: Floats, expected_claims: Floats, exposure: Floats) -> dict[str, float]:
    """Poisson deviance = uncertainty - discrimination + miscalibration, by isotonic recalibration."""
    from scipy.optimize import isotonic_regression

    # To seven digits, or the division's rounding would rank risks that have one and the same rate.
    tie = np.unique((expected_claims / exposure).astype(np.float32), return_inverse=True)[1]
    years = np.bincount(tie, exposure)
    recalibrated = isotonic_regression(np.bincount(tie, claims) / years, weights=years).x[tie] * exposure
    deviance = poisson_deviance(claims, expected_claims, exposure)
    best = poisson_deviance(claims, np.maximum(recalibrated, 1e-300), exposure)
    uncertainty = poisson_deviance(claims, exposure * max(claims.sum(), 1e-300) / exposure.sum(), exposure)
    return {"uncertainty": uncertainty, "discrimination": uncertainty - best, "miscalibration": deviance - best}


def stability_index(before: Floats, after: Floats) -> float:
    """Population stability index of two sets of weights by level: sum (q - p) ln(q / p).

    >>> round(stability_index(np.array([70.0, 30.0]), np.array([10.0, 90.0])), 4)
    1.8267
    """
    p, q = (np.maximum(weights / weights.sum(), 1e-4) for weights in (before, after))
    return float((q - p) @ np.log(q / p))
