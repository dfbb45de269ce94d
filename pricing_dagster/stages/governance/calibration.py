"""Gates on the level of prices, and on the intervals around them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats, weighted_quantile
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.large_losses import underpriced_book, underpriced_segments
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, verdict, z_score
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.intervals.coverage import TOLERANCE
from pricing_dagster.stages.intervals.summary import coverage_summary
from pricing_dagster.stages.models.validation import Claims

_BANDS = 5


@gate(advice="Do not quote the intervals: find what changed in the holdout, or try another intervals.score.")
def coverage(evidence: Evidence) -> Iterator[Result]:
    table = evidence.table("coverage")
    summary, failed = coverage_summary(table), table.filter(verdict="fail").sort("chance")
    floor = summary["level"] - TOLERANCE
    low = table.filter(verdict="warn").sort("marginal")
    if failed.height:
        row = failed.row(0, named=True)
        finding = (
            f"{_named(row)} cover {row['coverage']:.1%} in risk band {row['decile']}, more than noise can explain."
        )
        yield Result("fail", finding, row["coverage"], floor)
    elif low.height:
        row = low.row(0, named=True)
        finding = f"{_named(row)} cover only {row['marginal']:.1%}, though there are too few claims to rule out noise."
        yield Result("warn", finding, row["marginal"], floor)
    elif summary["verdict"] == "pass":
        finding = (
            f"Claim-cost intervals cover {summary['marginal']:.1%}, and at least {summary['min_decile']:.1%} in each "
            "risk band."
        )
        yield Result("pass", finding, summary["min_decile"], floor)
    else:
        finding = "There are too few single claims to measure coverage."
        yield Result("insufficient_data", finding, summary["marginal"], floor)


def _named(row: dict[str, Any]) -> str:
    if row["interval"] == "annual_loss":
        return "Annual-loss intervals"
    return f"{row['peril']} claim-cost intervals" if row["peril"] else "Claim-cost intervals"


def trend_doubt(evidence: Evidence, target: str, weight: Floats) -> float:
    """The variance of ln(expected) that comes of carrying an estimated trend on to the holdout, given each
    peril's weight.
    """
    trend = evidence.table("trend").filter(basis="judged", target=target)
    error = np.where(trend["reason"].is_null(), trend["projection_error"], 0)
    parts = weight / weight.sum() * error
    # With no years to go on, the unknown trend is common to all perils.
    return float(parts.sum() ** 2 if (trend["years"] < 2).all() else parts @ parts)


def _development_doubt(evidence: Evidence, weight: Floats) -> float:
    """The same, for the holdout's being less developed than the years before it."""
    rows = evidence.table("development").filter(pl.col("age") < 12, basis="judged")
    error = rows.group_by("peril", maintain_order=True).agg(pl.col("cost_error").mean())["cost_error"].to_numpy()
    return float(np.average(error, weights=weight) ** 2)


def _balance_doubt(claims: Claims, weight: Floats) -> float:
    """Severity is balanced to total cost, which the largest risks sway. This is the variance that adds to its level."""
    count, cost, squares = (
        np.maximum(np.bincount(claims.peril, claims.count * claims.expected_capped**power, len(weight)), 1e-100)
        for power in (0, 1, 2)
    )
    return float((weight / weight.sum()) ** 2 @ np.where(weight > 0, squares / cost**2 - 1 / count, 0))


def level_surprises(evidence: Evidence) -> tuple[float, float, list[float]]:
    """Actual over expected cost, the standard error of its log, and the surprise in cost, in counts and in the
    cost of a claim.
    """
    holdout, more = evidence.holdout, 1 + evidence.learning_share
    claims_by_peril = holdout.prices.frequencies @ holdout.exposure
    cost_by_peril = (holdout.prices.frequencies * holdout.prices.severities) @ holdout.exposure
    doubts = (
        sum(trend_doubt(evidence, target, cost_by_peril) for target in ("frequency", "severity"))
        + _development_doubt(evidence, cost_by_peril),
        trend_doubt(evidence, "frequency", claims_by_peril),
    )
    found = [
        float(z_score(total.actual.sum(), total.expected.sum(), total.dispersion * more, doubt))
        for total, doubt in zip((evidence.costs, evidence.counts), doubts, strict=True)
    ]
    # A peril whose claims all cost much the same shows a wrong level soonest, so it weighs most.
    claims, every, perils = holdout.claims, evidence.release.claims, len(cost_by_peril)
    scatter = np.bincount(every.peril, every.count * (every.capped / every.expected_capped - 1) ** 2, perils) + 10
    weight = claims.count * ((np.bincount(every.peril, minlength=perils) + 5) / scatter)[claims.peril]
    if len(weight):
        by_peril = np.bincount(claims.peril, weight, perils)
        doubt = trend_doubt(evidence, "severity", by_peril) + _development_doubt(evidence, by_peril)
        doubt += _balance_doubt(claims, by_peril) * evidence.learning_share
        found.append(
            float(z_score(float(weight @ (claims.capped / claims.expected_capped)), weight.sum(), more, doubt))
        )
    costs = evidence.costs
    return (
        float(costs.actual.sum() / costs.expected.sum()),
        float(np.sqrt(costs.dispersion * more / costs.expected.sum() + doubts[0])),
        found,
    )


@gate(advice="Find what moved the level, and select the trend, step or development that explains it.")
def calibration(evidence: Evidence) -> Iterator[Result]:
    if evidence.holdout.expected_count.sum() < LEAST_CLAIMS:
        yield Result("insufficient_data", f"The holdout should have under {LEAST_CLAIMS} claims.")
        return
    (ratio, error, surprises), limit = level_surprises(evidence), evidence.settings.calibration
    is_clear = max(np.sign(ratio - 1) * z for z in surprises) > critical_z(2)
    counts = evidence.counts.actual.sum() / evidence.counts.expected.sum()
    finding = f"Capped holdout cost is {ratio:.1%} of expected, and claim numbers {counts:.1%}."
    yield Result(
        verdict(abs(ratio - 1) > limit, is_clear),
        finding,
        ratio - 1,
        limit,
        None,
        ratio * np.exp(-Z90 * error) - 1,
        ratio * np.exp(Z90 * error) - 1,
    )
    yield from underpriced_book(evidence)


@gate(advice="Look at the band that is off in the lift chart, or at its large losses, and for a feature missing there.")
def calibration_by_band(evidence: Evidence) -> Iterator[Result]:
    holdout, limit = evidence.holdout, evidence.settings.calibration_by_band
    yield from underpriced_segments(evidence)
    if holdout.count.sum() < _BANDS * LEAST_CLAIMS:
        yield Result("insufficient_data", f"The holdout has under {_BANDS * LEAST_CLAIMS} claims.")
        return
    price = holdout.prices.pure_premium
    band = np.searchsorted(weighted_quantile(price, holdout.exposure, np.arange(1, _BANDS) / _BANDS), price)
    used, ratios, surprises = np.unique(band), [], []
    for total in (evidence.costs, evidence.counts):
        actual, expected, dispersion = (values[used] for values in total.by(band, _BANDS))
        expected = expected * actual.sum() / expected.sum()
        ratios.append(actual / expected - 1)
        surprises.append(z_score(actual, expected, dispersion * (1 + evidence.learning_share)))
    gap = ratios[0]
    failed = (np.abs(gap) > limit) & ((np.sign(gap) * surprises).max(axis=0) > critical_z(2 * _BANDS))
    worst = int(np.argmax(np.abs(gap) + 100 * failed))
    finding = (
        f"The fifth of risks furthest out, number {used[worst] + 1} from the cheapest, costs {gap[worst]:+.1%} against "
        "expected."
    )
    yield Result(verdict(abs(gap[worst]) > limit, failed.any()), finding, gap[worst], limit)
