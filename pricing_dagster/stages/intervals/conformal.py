"""Split conformal prediction: scores, their bound, and the interval that the bound gives.

Lei, G'Sell, Rinaldo, Tibshirani and Wasserman, Distribution-free predictive inference for regression, JASA (2018).
"""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.metrics import unit_deviance

POWERS = {"claim_cost": 2.0, "annual_loss": 1.5}  # each interval's Tweedie variance power


def steadied(predicted: Floats) -> Floats:
    """Predictions to seven digits, so that a flat rate's rounding noise does not sort risks into bands."""
    return np.maximum(predicted, 1e-12).astype(np.float32).astype(float)


def _scale(predicted: Floats, score: str, power: float) -> Floats:
    return predicted ** {"raw": 0.0, "pearson": 0.5, "pearson_weighted": power / 2}[score]


def conformal_scores(actual: Floats, predicted: Floats, score: str, power: float) -> Floats:
    """How far each outcome is from its prediction: |y - mu| / mu^k, or the root of the Tweedie deviance.

    k is 0 for `raw`, 1/2 for `pearson` and power / 2 for `pearson_weighted`.

    >>> conformal_scores(np.array([1500.0]), np.array([1000.0]), "pearson_weighted", 2.0)
    array([0.5])
    """
    if score == "deviance":
        return np.sqrt(np.maximum(unit_deviance(actual, predicted, power), 0))
    return np.asarray(np.abs(actual - predicted) / _scale(predicted, score, power))


def rank(size: int, level: float) -> int:
    """k = ceil((n + 1) level), safe from a product that lands a hair above a whole number."""
    return math.ceil(round((size + 1) * level, 9))


def conformal_bound(scores: Floats, level: float) -> float:
    """The k-th smallest score, or infinity if there are fewer than k.

    >>> conformal_bound(np.arange(1.0, 101), 0.9), conformal_bound(np.arange(1.0, 6), 0.9)
    (91.0, inf)
    """
    k = rank(len(scores), level)
    return float(np.partition(scores, k - 1)[k - 1]) if k <= len(scores) else math.inf


def invert(predicted: Floats, bound: Floats, score: str, power: float) -> tuple[Floats, Floats]:
    """The least and greatest outcomes whose score is within the bound."""
    if score != "deviance":
        reach = bound * _scale(predicted, score, power)
        return np.maximum(predicted - reach, 0), predicted + reach
    if power == 1.5:  # the deviance is 4 (sqrt y - sqrt mu)^2 / sqrt mu
        reach = bound * predicted**0.25 / 2
        return np.maximum(np.sqrt(predicted) - reach, 0) ** 2, (np.sqrt(predicted) + reach) ** 2
    from scipy.special import lambertw

    # With r = y / mu, the gamma deviance gives r exp(-r) = exp(-1 - bound^2 / 2).
    bounds, which = np.unique(bound, return_inverse=True)
    low, high = (-lambertw(-np.exp(-1 - np.maximum(bounds, 1e-6) ** 2 / 2), branch).real for branch in (0, -1))
    return predicted * low[which], predicted * high[which]


@dataclass(frozen=True)
class Interval:
    """One interval's bounds, by band of prediction."""

    kind: str
    score: str
    band_from: Floats
    bounds: Floats
    least_size: int

    @classmethod
    def from_table(cls, calibration: pl.DataFrame, basis: str, kind: str, peril: str | None) -> Interval:
        rows = calibration.filter(pl.col("peril").eq_missing(peril), basis=basis, interval=kind)
        return cls(
            kind,
            rows["score"][0],
            rows["band_from"].to_numpy(),
            rows["bound"].fill_null(math.inf).to_numpy(),
            min(rows["size"]),
        )

    def around(self, predicted: Floats) -> tuple[Floats, Floats]:
        """The lower and upper ends for each prediction."""
        bound = self.bounds[np.searchsorted(self.band_from, steadied(predicted), side="right") - 1]
        lower, upper = invert(np.maximum(predicted, 1e-12), bound, self.score, POWERS[self.kind])
        # Any policy may have a year without a claim. Reaching down to zero can only add coverage.
        return lower if self.kind == "claim_cost" else np.zeros(len(lower)), upper
