"""Coverage by decile on the holdout, with a verdict that allows for noise."""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import betaln, chdtrc

from pricing_dagster.core.arrays import Floats, Mask
from pricing_dagster.stages.intervals.calibration import BIN_SIZE, MOST_BANDS, SIGNIFICANCE, equal_bins, outcomes
from pricing_dagster.stages.intervals.conformal import Interval, rank
from pricing_dagster.stages.intervals.schemas import COVERAGE
from pricing_dagster.stages.models.validation import Validation

TOLERANCE = 0.05  # coverage this far under the level is materially short
_NOISE_RANGE = (0.025, 0.975)
# Differences in coverage: between any bands, between the middle third and both ends, and between the ends.
_UNEVEN = 0.05
_DIP = 0.01
_SLOPE = 0.02
FALSE_ALARMS = 0.01  # this gate's part of the 5% that all gates share, split among the intervals


def covered_distribution(size: int, calibration_size: int, level: float) -> Floats:
    """The chance that a correct interval covers at most 0, 1, ... `size` outcomes: BetaBinomial(m, k, n + 1 - k).

    m is `size`, n is `calibration_size`, and the bound was the k-th smallest of those n scores.
    """
    k = rank(calibration_size, level)
    covered = np.arange(size + 1)
    rest = calibration_size + 1 - k
    ways = -np.log(size + 1) - betaln(covered + 1, size - covered + 1)
    return np.cumsum(np.exp(ways + betaln(covered + k, size - covered + rest) - betaln(k, rest)))


def _is_clearly_low(covered: Mask, calibration_size: int, level: float, false_alarms: float) -> bool:
    """Outcomes that are too few to pass an interval can still be enough to fail it."""
    if rank(calibration_size, level) > calibration_size:
        return False
    return bool(covered_distribution(len(covered), calibration_size, level)[covered.sum()] < false_alarms)


def judge_bins(
    covered: Mask, predicted: Floats, calibration_size: int, level: float, false_alarms: float
) -> list[dict[str, Any]]:
    """A bin fails if it covers five points too little and correct intervals would rarely do so.

    Where the outcomes as a whole cover that little and it could be noise, no bin passes.
    """
    count = min(MOST_BANDS, len(covered) // BIN_SIZE)
    if not count and _is_clearly_low(covered, calibration_size, level, false_alarms / MOST_BANDS):
        count = 1
    if not count or rank(calibration_size, level) > calibration_size:
        figures = {"coverage": float(covered.mean()), "predicted": float(predicted.mean())} if len(covered) else {}
        return [
            {"decile": 1, "size": len(covered), **figures, "pattern": "too few to tell", "verdict": "insufficient_data"}
        ]
    bins = equal_bins(predicted, count)
    sizes = np.bincount(bins)
    hits = np.bincount(bins, covered)
    pattern = _pattern(hits / sizes, sizes.astype(float))
    unless_failed = "warn" if covered.mean() < level - TOLERANCE else "pass"
    rows = []
    for number, (size, hit) in enumerate(zip(sizes.tolist(), hits.astype(int).tolist(), strict=True)):
        chances = covered_distribution(size, calibration_size, level)
        lower, upper = np.minimum(np.searchsorted(chances, _NOISE_RANGE) / size, 1)
        failed = hit / size < level - TOLERANCE and chances[hit] < false_alarms / len(sizes)
        rows.append(
            {
                "decile": number + 1,
                "size": size,
                "predicted": predicted[bins == number].mean(),
                "coverage": hit / size,
                "noise_lower": lower,
                "noise_upper": upper,
                "chance": chances[hit],
                "verdict": "fail" if failed else unless_failed,
                "pattern": pattern,
            }
        )
    return rows


def _pattern(coverage: Floats, size: Floats) -> str:
    """How coverage varies from the lowest risks to the highest, in words."""
    mean = float(np.average(coverage, weights=size))
    chi_squared = size @ (coverage - mean) ** 2 / max(mean * (1 - mean), 1e-9)
    if len(size) < 3 or np.ptp(coverage) < _UNEVEN or chdtrc(len(size) - 1, chi_squared) > SIGNIFICANCE:
        return "flat"
    low, middle, high = (part.mean() for part in np.array_split(coverage, 3))
    if middle < min(low, high) - _DIP:
        return "dipping in the middle"
    if high < low - _SLOPE:
        return "falling with risk"
    return "rising with risk" if low < high - _SLOPE else "uneven"


def measure_coverage(holdout: Validation, calibration: pl.DataFrame) -> pl.DataFrame:
    """The `coverage` table: the judged intervals, on outcomes that they were not calibrated on."""
    level = calibration["level"][0]
    found = outcomes(holdout)
    rows = []
    for (kind, peril), (actual, predicted) in found.items():
        interval = Interval.from_table(calibration, "judged", kind, peril)
        lower, upper = interval.around(predicted)
        covered = (actual >= lower * (1 - 1e-12)) & (actual <= upper * (1 + 1e-12))
        shares = {"marginal": covered, "among_claimants": covered[actual > 0]}
        whole = {"interval": kind, "peril": peril, "level": level} | {
            name: hits.mean() if len(hits) else None for name, hits in shares.items()
        }
        rows += [
            whole | row for row in judge_bins(covered, predicted, interval.least_size, level, FALSE_ALARMS / len(found))
        ]
    return COVERAGE.from_rows(rows)
