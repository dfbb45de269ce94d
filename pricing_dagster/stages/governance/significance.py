"""The rule that the gates share: fail only a departure that is both material and statistically significant."""

from statistics import NormalDist

import numpy as np

from pricing_dagster.core.arrays import Floats, Mask
from pricing_dagster.store.records import Verdict

# Each gate's chance of failing a correct model. With the coverage gate's own 1%, all together stay under 5%.
FALSE_ALARM = 0.003
LEAST_CLAIMS = 30  # to test anything on


def verdict(is_material: bool, is_significant: bool) -> Verdict:
    """A material departure that could be chance only warns."""
    if not is_material:
        return "pass"
    return "fail" if is_significant else "warn"


def worst_of(departures: Floats, failed: Mask) -> list[int]:
    """The places of the departures that failed, greatest first, or if none did, of the greatest.

    Each failure is reported, so that a waiver of one cannot hide another.
    """
    ranked = np.argsort(-departures, kind="stable")
    return [int(at) for at in (ranked[failed[ranked]] if failed.any() else ranked[:1])]


def critical_z(tests: int = 1) -> float:
    """The z-score at which the worst of this many one-sided tests is significant, by Bonferroni's correction.

    >>> round(critical_z(), 2), round(critical_z(10), 2)
    (2.75, 3.43)
    """
    return NormalDist().inv_cdf(1 - FALSE_ALARM / max(tests, 1))


def z_score(
    actual: Floats | float, expected: Floats | float, dispersion: Floats | float, level_variance: float = 0.0
) -> Floats:
    """How many standard errors a total A is from its expected value E, by the signed root of its Poisson deviance.

        z = sign(A - E) x sqrt(2 (A ln(A / E) - A + E) / (dispersion + level_variance x E))

    That is near normal for a Poisson or compound Poisson total even where claims are few. `dispersion` is the total's
    variance over its mean, and `level_variance` the variance of ln(E) itself.

    >>> round(float(z_score(120, 100, 1.0)), 2)
    1.94
    """
    actual = np.maximum(actual, 1e-12)
    deviance = np.maximum(2 * (actual * np.log(actual / expected) - actual + expected), 0)
    return np.asarray(np.sign(actual - expected) * np.sqrt(deviance / (dispersion + level_variance * expected)))
