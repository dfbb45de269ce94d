"""Coverage by decile on the holdout, with a verdict that allows for noise."""

from typing import Any

import numpy as np
import polars as pl
from scipy.special import betaln, chdtrc

from pricing_dagster.core.arrays import Floats, Mask
from pricing_dagster.stages.intervals.calibration import BIN_SIZE, equal_bins, outcomes
from pricing_dagster.stages.intervals.conformal import Interval, rank
from pricing_dagster.stages.intervals.schemas import COVERAGE
from pricing_dagster.stages.models.validation import Validation

TOLERANCE = 0.05
_BANDS = 10
FALSE_ALARMS = 0.01  # this gate's part of the 5% that all gates share, split among the intervals


def covered_distribution(size: int, calibration_size: int, level: float) -> Floats:
    """The chance that a correct interval covers at most 0, 1, ... `size` outcomes: BetaBinomial(m, k, n + 1 - k)."""
    k, covered = rank(calibration_size, level), np.arange(size + 1)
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
    count = min(_BANDS, len(covered) // BIN_SIZE)
    if not count and _is_clearly_low(covered, calibration_size, level, false_alarms / _BANDS):
        count = 1
    if not count or rank(calibration_size, level) > calibration_size:
        figures = {"coverage": float(covered.mean()), "predicted": float(predicted.mean())} if len(covered) else {}
        return [
            {"decile": 1, "size": len(covered), **figures, "pattern": "too few to tell", "verdict": "insufficient_data"}
        ]
    bins = equal_bins(predicted, count)
    size, hits = np.bincount(bins), np.bincount(bins, covered)
    rows = []
    for number, (m, hit) in enumerate(zip(size.tolist(), hits.astype(int).tolist(), strict=True)):
        chances = covered_distribution(m, calibration_size, level)
        lower, upper = np.minimum(np.searchsorted(chances, [0.025, 0.975]) / m, 1)
        failed = hit / m < level - TOLERANCE and chances[hit] < false_alarms / len(size)
        rows.append(
            {"decile": number + 1, "size": m, "predicted": predicted[bins == number].mean(), "coverage": hit / m}
            | {
                "noise_lower": lower,
                "noise_upper": upper,
                "chance": chances[hit],
                "verdict": "fail" if failed else "warn" if covered.mean() < level - TOLERANCE else "pass",
            }
            | {"pattern": _pattern(hits / size, size.astype(float))}
        )
    return rows


def _pattern(coverage: Floats, size: Floats) -> str:
    mean = float(np.average(coverage, weights=size))
    unevenness = size @ (coverage - mean) ** 2 / max(mean * (1 - mean), 1e-9)
    if len(size) < 3 or np.ptp(coverage) < 0.05 or chdtrc(len(size) - 1, unevenness) > 0.05:
        return "flat"
    low, middle, high = (part.mean() for part in np.array_split(coverage, 3))
    if middle < min(low, high) - 0.01:
        return "dipping in the middle"
    return "falling with risk" if high < low - 0.02 else "rising with risk" if low < high - 0.02 else "uneven"


def measure_coverage(holdout: Validation, calibration: pl.DataFrame) -> pl.DataFrame:
    level, found = calibration["level"][0], outcomes(holdout)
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
