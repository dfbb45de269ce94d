"""Gates on the way from reported claims to the priced date, so that neither development nor trend is a guess."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import critical_z, verdict
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.losses.course import LASTING_MONTHS

LEAST_MONTHS = 18  # of experience; with fewer, a trend cannot be told from seasons
CLEAR_STEP = 0.9
_STRAY = 0.01  # of the fullest month's exposure
_WILD_TAIL = 1.5
_UNKNOWN_DEVELOPMENT = 0.25  # the standard error of the last year's known share
c = pl.col


def unstated_development(development: pl.DataFrame) -> str | None:
    """In words, the perils for which nothing says whether a claim's cost is final."""
    unstated = development.filter(c("source").is_in(["none", "reports"]), basis="release")
    perils = unstated["peril"].unique(maintain_order=True)
    if perils.is_empty():
        return None
    whose = f" for {', '.join(perils)}" if len(perils) < development["peril"].n_unique() else ""
    if (unstated["source"] == "reports").all():
        return f"Late reports are developed, but nothing says whether a reported claim's cost can still move{whose}."
    return f"Nothing says whether recent claims can still move{whose}, and they are taken as final."


def _last_year(evidence: Evidence, peril: str) -> dict[str, Any]:
    rows = evidence.table("development").filter(c("age") < 12, basis="release", peril=peril)
    return rows.select(c(pl.Float64).mean(), c("source", "estimated_from", "reason").first()).row(0, named=True)


def _development_doubts(evidence: Evidence, row: dict[str, Any]) -> Iterator[tuple[str, float]]:
    limit = evidence.settings.development
    if row["source"] == "final" and row["estimated_from"] not in ("none", "reports"):
        gap = float(np.log(row["cost_share"] / row["estimated_cost_share"]))
        if abs(gap) > max(limit, critical_z(2) * row["estimated_cost_error"]):
            known = f"{row['estimated_cost_share']:.0%} of the last year's cost is known"
            yield f"Claims are stated to be final, but by the {row['estimated_from']}, {known}.", gap
    if row["source"] == "factors" and row["tail_error"] > limit:
        yield "The factors stop before the book's oldest year, and before they reach 1.", row["tail_error"]
    elif row["tail_error"] > limit or (row["reason"] is None and abs(np.log(row["tail"])) > np.log(_WILD_TAIL)):
        tail = f"{row['tail']:.2f}, give or take {row['tail_error']:.2f}"
        yield f"Claims are still moving at the triangle's oldest age, and the tail is {tail}.", row["tail_error"]
    elif row["cost_error"] > _UNKNOWN_DEVELOPMENT:
        yield f"The last year's development is known only to within {row['cost_error']:.0%}.", row["cost_error"]


@gate(
    advice="Give claims.valued_on or claims.transaction_date, or a triangle or factors under losses.development;"
    " select a tail; or if claims do not move, say why in losses.development.final."
)
def development(evidence: Evidence) -> Iterator[Result]:
    limit = evidence.settings.development
    if unstated := unstated_development(evidence.table("development")):
        yield Result("fail", unstated)
        return
    rows = {peril: _last_year(evidence, peril) for peril in evidence.sizeable_perils}
    doubts = [
        Result("fail", finding, figure, limit, evidence.subject(peril))
        for peril, row in rows.items()
        for finding, figure in _development_doubts(evidence, row)
    ]
    peril = min(rows, key=lambda peril: rows[peril]["cost_share"])
    row = rows[peril]
    origin = f"as stated ({row['reason']})" if row["source"] == "final" else f"by the {row['source']}"
    finding = f"{row['cost_share']:.0%} of the last year's cost is known, {origin}."
    yield from doubts or [Result("pass", finding, row["tail_error"], limit, evidence.subject(peril))]


def is_wild(yearly: float, limit: float) -> bool:
    return bool(abs(np.log1p(yearly)) > np.log1p(limit))


def _months_of_experience(evidence: Evidence) -> int:
    exposure = evidence.book.monthly_exposure.sum(axis=0)
    return int((exposure > _STRAY * exposure.max()).sum())


def _trend_doubts(evidence: Evidence, peril: str) -> Iterator[Result]:
    limit, subject = evidence.settings.trend, evidence.subject(peril)
    own = evidence.projection.of(basis="release", peril=peril)
    estimated = dict(own.trend.filter(c("reason").is_null()).select("target", "estimate").rows())
    if estimated and (months := _months_of_experience(evidence)) < LEAST_MONTHS:
        finding = f"A trend in {' or '.join(estimated)} needs {LEAST_MONTHS} months of claims, and there are {months}."
        yield Result("fail", finding)
        return
    if len(estimated) > 1 and not any(is_wild(yearly, limit) for yearly in estimated.values()):
        estimated = {"cost": float(np.prod(1 + np.array(list(estimated.values()))) - 1)}
    for target, yearly in estimated.items():
        if is_wild(yearly, limit):
            finding = f"{target.capitalize()} is moving {yearly:+.0%} a year, which is too steep to project."
            yield Result("fail", finding, yearly, limit, subject)
    for step in own.steps.filter(c("reason").is_null(), weight=0).to_dicts():
        finding = (
            f"{step['target'].capitalize()} moved {step['change']:+.0%} in {step['date']:%Y-%m}. Under "
            f"{LASTING_MONTHS} months cannot show whether that will last, and it is not projected."
        )
        if abs(step["change"]) > evidence.settings.calibration:
            judged = verdict(True, step["chance"] > CLEAR_STEP)
            yield Result(judged, finding, step["change"], evidence.settings.calibration, subject)


@gate(advice="Check that no claims are missing, then select the trend or the step under losses.selections.")
def trend(evidence: Evidence) -> Iterator[Result]:
    if not evidence.book.is_dated:
        yield Result("not_applicable", "The book has no dates, so prices are at its own cost level.")
        return
    doubts = dict.fromkeys(doubt for peril in evidence.sizeable_perils for doubt in _trend_doubts(evidence, peril))
    trends = evidence.table("trend").filter(c("peril").is_in(evidence.sizeable_perils), basis="release")
    steepest = trends.sort(c("selected").abs(), maintain_order=True).row(-1, named=True)
    finding = f"The steepest trend is {steepest['selected']:+.1%} a year, in {steepest['target']}."
    subject = evidence.subject(steepest["peril"])
    yield from doubts or [Result("pass", finding, steepest["selected"], evidence.settings.trend, subject)]
