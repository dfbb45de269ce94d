"""Gates on the way from reported claims to the priced date, so that neither development nor trend is a guess."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
import polars as pl

from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import critical_z, verdict
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.losses.course import LASTING_MONTHS

LEAST_MONTHS = 18  # of experience; with fewer, a trend cannot be told from seasons
LIKELY_STEP = 0.9  # the chance that a step is real
_NEGLIGIBLE_MONTH = 0.01  # of the fullest month's exposure
_GREATEST_TAIL = 1.5
_GREATEST_DEVELOPMENT_ERROR = 0.25  # the standard error of the last year's known share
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


@dataclass(frozen=True)
class _LastYear:
    """A peril's rows of `development` for the last twelve accident months, averaged."""

    source: str
    estimated_from: str
    reason: str | None
    cost_share: float
    cost_error: float
    estimated_cost_share: float
    estimated_cost_error: float
    tail: float
    tail_error: float


def _last_year(evidence: Evidence, peril: str) -> _LastYear:
    rows = evidence.table("development").filter(c("age") < 12, basis="release", peril=peril)
    means = rows.select(c(pl.Float64).mean(), c("source", "estimated_from", "reason").first())
    return _LastYear(*means.select(field.name for field in fields(_LastYear)).row(0))


def _development_faults(year: _LastYear, limit: float) -> Iterator[tuple[str, float]]:
    """Each finding, with its figure."""
    if year.source == "final" and year.estimated_from not in ("none", "reports"):
        gap = float(np.log(year.cost_share / year.estimated_cost_share))
        if abs(gap) > max(limit, critical_z(2) * year.estimated_cost_error):
            known = f"{year.estimated_cost_share:.0%} of the last year's cost is known"
            yield f"Claims are stated to be final, but by the {year.estimated_from}, {known}.", gap
    if year.source == "factors" and year.tail_error > limit:
        yield "The factors stop before the book's oldest year, and before they reach 1.", year.tail_error
    elif year.tail_error > limit or (year.reason is None and abs(np.log(year.tail)) > np.log(_GREATEST_TAIL)):
        tail = f"{year.tail:.2f}, give or take {year.tail_error:.2f}"
        yield f"Claims are still moving at the triangle's oldest age, and the tail is {tail}.", year.tail_error
    elif year.cost_error > _GREATEST_DEVELOPMENT_ERROR:
        yield f"The last year's development is known only to within {year.cost_error:.0%}.", year.cost_error


@gate(
    advice="Give claims.valued_on or claims.transaction_date, or a triangle or factors under losses.development;"
    " select a tail; or if claims do not move, say why in losses.development.final."
)
def development(evidence: Evidence) -> Iterator[Result]:
    """Something must say how each peril's claims develop, and say it closely enough to price on."""
    limit = evidence.settings.development
    unstated = unstated_development(evidence.table("development"))
    if unstated:
        yield Result("fail", unstated)
        return
    years = {peril: _last_year(evidence, peril) for peril in evidence.sizeable_perils}
    faults = [
        Result("fail", finding, figure, limit, evidence.subject(peril))
        for peril, year in years.items()
        for finding, figure in _development_faults(year, limit)
    ]
    least_developed = min(years, key=lambda peril: years[peril].cost_share)
    year = years[least_developed]
    origin = f"as stated ({year.reason})" if year.source == "final" else f"by the {year.source}"
    finding = f"{year.cost_share:.0%} of the last year's cost is known, {origin}."
    yield from faults or [Result("pass", finding, year.tail_error, limit, evidence.subject(least_developed))]


def is_too_steep(yearly: float, limit: float) -> bool:
    """On the log scale, so that a fall is held to the reciprocal of a rise."""
    return bool(abs(np.log1p(yearly)) > np.log1p(limit))


def _months_of_experience(evidence: Evidence) -> int:
    exposure = YearWeights(evidence.book, "level").weighted_monthly_exposure().sum(axis=0)
    return int((exposure > _NEGLIGIBLE_MONTH * exposure.max()).sum())


def _trend_faults(evidence: Evidence, peril: str) -> Iterator[Result]:
    limit = evidence.settings.trend
    subject = evidence.subject(peril)
    own = evidence.projection.of(basis="release", peril=peril)
    estimated = dict(own.trend.filter(c("future_reason").is_null()).select("target", "estimate").rows())
    months = _months_of_experience(evidence)
    if estimated and months < LEAST_MONTHS:
        finding = f"A trend in {' or '.join(estimated)} needs {LEAST_MONTHS} months of claims, and there are {months}."
        yield Result("fail", finding)
        return
    if len(estimated) > 1 and not any(is_too_steep(yearly, limit) for yearly in estimated.values()):
        estimated = {"cost": float(np.prod(1 + np.array(list(estimated.values()))) - 1)}
    for target, yearly in estimated.items():
        if is_too_steep(yearly, limit):
            finding = f"{target.capitalize()} is moving {yearly:+.0%} a year, which is too steep to project."
            yield Result("fail", finding, yearly, limit, subject)
    for step in own.steps.filter(c("reason").is_null(), weight=0).to_dicts():
        finding = (
            f"{step['target'].capitalize()} moved {step['change']:+.0%} in {step['date']:%Y-%m}. Under "
            f"{LASTING_MONTHS} months cannot show whether that will last, and it is not projected."
        )
        if abs(step["change"]) > evidence.settings.calibration:
            judged = verdict(is_material=True, is_significant=step["chance"] > LIKELY_STEP)
            yield Result(judged, finding, step["change"], evidence.settings.calibration, subject)


@gate(advice="Check that no claims are missing, then select the trend or the step under losses.selections.")
def trend(evidence: Evidence) -> Iterator[Result]:
    """An estimated trend needs enough months, must not be too steep, and must not end in a step too new to judge."""
    if not evidence.book.is_dated:
        yield Result("not_applicable", "The book has no dates, so prices are at its own cost level.")
        return
    faults = dict.fromkeys(fault for peril in evidence.sizeable_perils for fault in _trend_faults(evidence, peril))
    trends = evidence.table("trend").filter(c("peril").is_in(evidence.sizeable_perils), basis="release")
    steepest = trends.sort(c("selected").abs(), maintain_order=True).row(-1, named=True)
    finding = f"The steepest trend is {steepest['selected']:+.1%} a year, in {steepest['target']}."
    subject = evidence.subject(steepest["peril"])
    yield from faults or [Result("pass", finding, steepest["selected"], evidence.settings.trend, subject)]
