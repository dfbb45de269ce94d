"""Gates on the level of prices, for the book and for each band of risks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats, weighted_quantile
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.large_losses import underpriced_book, underpriced_segments
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, verdict, worst_of, z_score
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.models.validation import Claims

_BANDS = 5
# A peril's squared coefficient of variation is drawn towards 2, as if by this many more claims.
_PRIOR_CLAIMS = 5
_PRIOR_SQUARES = 2 * _PRIOR_CLAIMS


@dataclass(frozen=True)
class HoldoutLevel:
    """Actual over expected capped cost. `z_scores` test total cost, claim numbers and, given any claims, severity."""

    ratio: float
    log_error: float
    z_scores: list[float]


def _trend_variance(evidence: Evidence, target: str, weight: Floats) -> float:
    """What carrying an estimated trend on to the holdout adds to the variance of ln(expected). `weight` is by peril."""
    trend = evidence.table("trend").filter(basis="judged", target=target)
    error = np.where(trend["reason"].is_null(), trend["projection_error"], 0)
    parts = weight / weight.sum() * error
    # With no years to go on, the unknown trend is common to all perils.
    return float(parts.sum() ** 2 if (trend["years"] < 2).all() else parts @ parts)


def _development_variance(evidence: Evidence, weight: Floats) -> float:
    """The same, for the holdout's being less developed than the years before it."""
    rows = evidence.table("development").filter(pl.col("age") < 12, basis="judged")
    error = rows.group_by("peril", maintain_order=True).agg(pl.col("cost_error").mean())["cost_error"].to_numpy()
    return float(np.average(error, weights=weight) ** 2)


def _balance_variance(claims: Claims, weight: Floats) -> float:
    """The same, for severity's being balanced to total cost, which the largest risks sway.

    For a peril it is sum of m^2 / (sum of m)^2 - 1 / n, over n claims with expected costs m.
    """
    count, cost, squares = (
        np.maximum(np.bincount(claims.peril, claims.count * claims.expected_capped**power, len(weight)), 1e-100)
        for power in (0, 1, 2)
    )
    return float((weight / weight.sum()) ** 2 @ np.where(weight > 0, squares / cost**2 - 1 / count, 0))


def _severity_z(evidence: Evidence) -> float:
    """Each claim's actual over expected cost, weighted by 1 / its peril's squared coefficient of variation."""
    claims = evidence.holdout.claims
    all_years = evidence.release.claims
    perils = len(evidence.holdout.prices.frequencies)
    squares = np.bincount(
        all_years.peril, all_years.count * (all_years.capped / all_years.expected_capped - 1) ** 2, perils
    )
    precision = (np.bincount(all_years.peril, minlength=perils) + _PRIOR_CLAIMS) / (squares + _PRIOR_SQUARES)
    weight = claims.count * precision[claims.peril]
    by_peril = np.bincount(claims.peril, weight, perils)
    level_variance = (
        _trend_variance(evidence, "severity", by_peril)
        + _development_variance(evidence, by_peril)
        + _balance_variance(claims, by_peril) * evidence.learning_share
    )
    actual = float(weight @ (claims.capped / claims.expected_capped))
    return float(z_score(actual, weight.sum(), 1 + evidence.learning_share, level_variance))


def holdout_level(evidence: Evidence) -> HoldoutLevel:
    """Allowing for process variance, the models' own sampling error, and the errors in trend and development."""
    holdout = evidence.holdout
    with_model_error = 1 + evidence.learning_share
    claims_by_peril = holdout.prices.frequencies @ holdout.exposure
    cost_by_peril = (holdout.prices.frequencies * holdout.prices.severities) @ holdout.exposure
    count_variance = _trend_variance(evidence, "frequency", claims_by_peril)
    cost_variance = (
        _trend_variance(evidence, "frequency", cost_by_peril)
        + _trend_variance(evidence, "severity", cost_by_peril)
        + _development_variance(evidence, cost_by_peril)
    )
    z_scores = [
        float(z_score(total.actual.sum(), total.expected.sum(), total.dispersion * with_model_error, variance))
        for total, variance in ((evidence.costs, cost_variance), (evidence.counts, count_variance))
    ]
    if len(holdout.claims.at):
        z_scores.append(_severity_z(evidence))
    costs = evidence.costs
    log_error = np.sqrt(costs.dispersion * with_model_error / costs.expected.sum() + cost_variance)
    return HoldoutLevel(float(costs.actual.sum() / costs.expected.sum()), float(log_error), z_scores)


@gate(
    advice="Find what moved the level. Select the trend or declare the step under losses.selections, give "
    "losses.development, or keep unlike years from the level under losses.years."
)
def calibration(evidence: Evidence) -> Iterator[Result]:
    """Actual over expected cost on the holdout, capped and then with large losses."""
    if evidence.holdout.expected_count.sum() < LEAST_CLAIMS:
        yield Result("insufficient_data", f"The holdout should have under {LEAST_CLAIMS} claims.")
        return
    level = holdout_level(evidence)
    limit = evidence.settings.calibration
    gap = level.ratio - 1
    is_significant = max(np.sign(gap) * z for z in level.z_scores) > critical_z(2)
    counts = evidence.counts.actual.sum() / evidence.counts.expected.sum()
    yield Result(
        verdict(abs(gap) > limit, is_significant),
        f"Capped holdout cost is {level.ratio:.1%} of expected, and claim numbers {counts:.1%}.",
        level.ratio,
        1 + np.copysign(limit, gap),
        lower=level.ratio * np.exp(-Z90 * level.log_error),
        upper=level.ratio * np.exp(Z90 * level.log_error),
    )
    yield from underpriced_book(evidence)


@gate(
    advice="Look for a missing feature with models.candidates, and for a year that differs in actual_over_expected. "
    "Add the one under features or weight the other under losses.years, or relax a judgement under "
    "models.factors. For large losses, select a higher cap under losses.selections."
)
def calibration_by_band(evidence: Evidence) -> Iterator[Result]:
    """Actual over expected cost in each fifth of risks by price, relative to the book's."""
    holdout = evidence.holdout
    limit = evidence.settings.calibration_by_band
    yield from underpriced_segments(evidence)
    if holdout.count.sum() < _BANDS * LEAST_CLAIMS:
        yield Result("insufficient_data", f"The holdout has under {_BANDS * LEAST_CLAIMS} claims.")
        return
    price = holdout.prices.pure_premium
    band = np.searchsorted(weighted_quantile(price, holdout.exposure, np.arange(1, _BANDS) / _BANDS), price)
    used = np.unique(band)
    gaps = []
    z_scores = []
    for total in (evidence.costs, evidence.counts):
        actual, expected, dispersion = (values[used] for values in total.by(band, _BANDS))
        expected = expected * actual.sum() / expected.sum()
        gaps.append(actual / expected - 1)
        z_scores.append(z_score(actual, expected, dispersion * (1 + evidence.learning_share)))
    gap = gaps[0]  # in cost, though claim numbers may make it significant
    failed = (np.abs(gap) > limit) & ((np.sign(gap) * z_scores).max(axis=0) > critical_z(2 * _BANDS))
    for at in worst_of(np.abs(gap), failed):
        finding = f"Fifth {used[at] + 1} of risks, from the cheapest, costs {gap[at]:+.1%} against expected."
        judged = verdict(abs(gap[at]) > limit, failed[at])
        yield Result(judged, finding, 1 + gap[at], 1 + np.copysign(limit, gap[at]), f"fifth {used[at] + 1}")
