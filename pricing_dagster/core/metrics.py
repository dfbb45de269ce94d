"""Measures of fit. Those that take a `weight` take rates; `poisson_deviance` takes counts."""

import numpy as np

from pricing_dagster.core.arrays import Floats

_USUAL_FREQUENCY = 0.1
_LEAST_SHARE = 1e-4  # in a stability index, where an empty level would make it infinite


def cover_with_claims(count: Floats, exposure: Floats) -> Floats:
    """The part of each row's exposure that its claims fell on, had it been kept risk by risk.

    Summing risks to cells hides their noise, and so most of the deviance. A risk is a year of cover or, in a smaller
    unit such as payroll, as much as has one chance in ten of a claim.

    >>> cover_with_claims(np.array([30.0, 0.0]), np.array([200.0, 0.5]))
    array([30. ,  0.5])
    """
    one_risk = max(1.0, _USUAL_FREQUENCY * exposure.sum() / max(count.sum(), 1))
    return np.asarray(np.minimum(exposure, one_risk * np.maximum(count, 1)))


def unit_deviance(actual: Floats, predicted: Floats, power: float) -> Floats:
    """Tweedie unit deviance: Poisson at power 1, gamma at 2.

    For any other power p it is 2 [y^(2-p) / ((1-p) (2-p)) - y mu^(1-p) / (1-p) + mu^(2-p) / (2-p)].

    >>> unit_deviance(np.array([4000.0]), np.array([1000.0]), 1.5).round(4)
    array([126.4911])
    """
    if power == 1:
        return np.asarray(2 * (actual * np.log(np.where(actual > 0, actual, 1) / predicted) - actual + predicted))
    if power == 2:
        return np.asarray(2 * (actual / predicted - 1 - np.log(actual / predicted)))
    one = 1 - power
    two = 2 - power
    return np.asarray(2 * (actual**two / (one * two) - actual * predicted**one / one + predicted**two / two))


def poisson_deviance(claims: Floats, expected_claims: Floats, exposure: Floats) -> float:
    """For a year of cover: sum 2 [N ln(N / mu) - (N - mu)] / sum exposure, with N and mu counts.

    >>> round(poisson_deviance(np.array([0.0, 2]), np.array([1.0, 1]), np.array([1.0, 1])), 4)  # 2 ln 2
    1.3863
    """
    return float(unit_deviance(claims, expected_claims, 1).sum() / exposure.sum())


def gamma_deviance(cost: Floats, severity: Floats, claims: Floats) -> float:
    """The mean over claims of 2 [y / mu - 1 - ln(y / mu)].

    >>> round(gamma_deviance(np.array([500.0, 2000]), np.array([1000.0, 1000]), np.array([1.0, 1])), 4)
    0.5
    """
    return float(np.average(unit_deviance(cost, severity, 2), weights=claims))


def rmse(actual: Floats, predicted: Floats, weight: Floats) -> float:
    """Root mean squared error: sqrt(sum w (y - mu)^2 / sum w).

    >>> rmse(np.array([10.0, 14]), np.array([10.0, 10]), np.array([3.0, 1]))
    2.0
    """
    return float(np.sqrt(np.average((actual - predicted) ** 2, weights=weight)))


def mae(actual: Floats, predicted: Floats, weight: Floats) -> float:
    """Mean absolute error: sum w |y - mu| / sum w.

    >>> mae(np.array([10.0, 14]), np.array([10.0, 10]), np.array([3.0, 1]))
    1.0
    """
    return float(np.average(np.abs(actual - predicted), weights=weight))


def mape(actual: Floats, predicted: Floats, weight: Floats) -> float:
    """Mean absolute percentage error, as a fraction: sum w |1 - mu / y| / sum w.

    It is undefined where the actual is zero, so it is only ever taken over claims.

    >>> mape(np.array([100.0, 200]), np.array([100.0, 100]), np.array([1.0, 1]))
    0.25
    """
    if not actual.all():
        raise ValueError("mape is undefined where the actual is zero")
    return float(np.average(np.abs(1 - predicted / actual), weights=weight))


def r2(actual: Floats, predicted: Floats, weight: Floats) -> float:
    """The share of variance explained: 1 - sum w (y - mu)^2 / sum w (y - mean y)^2. It is 0 if y never varies.

    >>> r2(np.array([0.0, 4]), np.array([1.0, 3]), np.array([1.0, 1]))
    0.75
    """
    flat = np.full(len(actual), np.average(actual, weights=weight))
    spread = rmse(actual, flat, weight)
    return 1 - (rmse(actual, predicted, weight) / spread) ** 2 if spread else 0.0


def lorenz_curve(loss: Floats, rate: Floats, exposure: Floats) -> tuple[Floats, Floats]:
    """Cumulative shares of exposure and of loss, cheapest rate first, with equal rates as one step.

    >>> lorenz_curve(np.array([300.0, 100]), np.array([200.0, 50]), np.array([1.0, 1]))
    (array([0. , 0.5, 1. ]), array([0.  , 0.25, 1.  ]))
    """
    order = np.argsort(rate)
    last_of_tie = np.r_[np.diff(rate[order]) != 0, True]

    def cumulative_share(values: Floats) -> Floats:
        return np.asarray(np.r_[0, np.cumsum(values[order])[last_of_tie]] / values.sum())

    return cumulative_share(exposure), cumulative_share(loss)


def gini(loss: Floats, rate: Floats, exposure: Floats) -> float:
    """One less twice the area under the Lorenz curve. A flat rate gives 0, as does a book with no loss.

    >>> gini(np.array([0.0, 100, 200, 300]), np.array([50.0, 100, 100, 200]), np.array([1, 0.5, 1, 0.5]))
    0.5
    """
    if loss.sum() <= 0:
        return 0.0
    exposure_share, loss_share = lorenz_curve(loss, rate, exposure)
    return round(float(1 - 2 * np.trapezoid(loss_share, exposure_share)), 12) + 0.0  # adding 0 turns -0.0 into 0.0


def murphy(claims: Floats, expected_claims: Floats, exposure: Floats) -> dict[str, float]:
    """Murphy's decomposition: Poisson deviance = uncertainty - discrimination + miscalibration.

    Uncertainty is a flat rate's deviance. With the rates recalibrated by isotonic regression, discrimination is what
    they save on the flat rate, and miscalibration is what they save on the rates as given.

    >>> parts = murphy(np.array([1.0, 3]), np.array([2.0, 6]), np.array([1.0, 1]))
    >>> {name: round(part, 3) for name, part in parts.items()}
    {'uncertainty': 0.523, 'discrimination': 0.523, 'miscalibration': 1.227}
    """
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
    p = np.maximum(before / before.sum(), _LEAST_SHARE)
    q = np.maximum(after / after.sum(), _LEAST_SHARE)
    return float((q - p) @ np.log(q / p))
