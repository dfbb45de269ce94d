"""The gate on the latest claims, so that claims which are missing never become a rate cut."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.stages.governance.calibration import holdout_level
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, verdict, z_score
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.losses.development import BY_YEAR
from pricing_dagster.stages.losses.peril import TARGETS

_LEAST_EFFECTIVE_CLAIMS = 10  # a total over its dispersion
_OVERRUN = 1.6  # more than a winter gives, and as much as a further month of claims
_LAST_QUARTER = slice(0, 3)
_REST_OF_YEAR = slice(3, 12)
c = pl.col


@dataclass(frozen=True)
class _Monthly:
    """Claims or capped cost by month, latest first. `season_variance` is that of the last quarter's log level."""

    actual: Floats
    expected: Floats
    season_variance: float


@dataclass(frozen=True)
class _Test:
    """`ratio` is actual over expected."""

    words: str
    ratio: float
    z: float


def _by_month(evidence: Evidence, measure: Literal["count", "capped"]) -> _Monthly:
    """Against what development leads one to expect, with the trend and seasons of the years before the holdout.

    A claim without a date is put in the month that its term began, and so is the term's exposure.
    """
    book = evidence.book
    months = book.month_count
    known_share = "count_share" if measure == "count" else "cost_share"
    targets = TARGETS[:1] if measure == "count" else TARGETS
    began = None if evidence.table("extract")["dated_claims"][0] else book.start_age
    cover = np.diag(book.monthly_exposure.sum(axis=0)) if began is None else book.by_month(book.exposure, began, months)
    actual, expected, error = np.zeros((3, months))
    for peril, own in evidence.release.perils.items():
        level = evidence.table("development").filter(basis="release", peril=peril)[known_share].to_numpy()
        variance = np.zeros(months)
        for target in targets:
            projection = evidence.projection.of(basis="judged", peril=peril, target=target)
            level = level * projection.level(book.months)
            variance += projection.season(book.months, "error") ** 2
        month = book.age_of(own.claims["date"]) if began is None else began[own.row]
        claims = total_by(month, getattr(own, measure), months)
        scale = max(claims.sum(), 0) / (cover @ level).sum()
        actual += claims
        expected += cover @ level * scale
        error += cover @ (level * variance**0.5) * scale
    latest = int(np.argmax(expected > 0))
    season_error = error[latest:][_LAST_QUARTER].sum() / expected[latest:][_LAST_QUARTER].sum()
    return _Monthly(actual[latest:], expected[latest:], season_error**2)


def _last_quarter(evidence: Evidence, has_dated_claims: bool) -> Iterator[_Test]:
    """The last three months against the nine before, in claims and in cost."""
    subject = "The last three months" if has_dated_claims else "Terms begun in the last three months"
    for what, monthly, dispersion in (
        ("claims", _by_month(evidence, "count"), evidence.counts.dispersion),
        ("cost", _by_month(evidence, "capped"), evidence.costs.dispersion),
    ):
        actual = monthly.actual[_LAST_QUARTER].sum()
        expected = monthly.expected[_LAST_QUARTER].sum()
        actual_before = monthly.actual[_REST_OF_YEAR].sum()
        expected_before = monthly.expected[_REST_OF_YEAR].sum()
        if min(expected, actual_before, expected_before) < _LEAST_EFFECTIVE_CLAIMS * dispersion:
            continue
        expected = expected * actual_before / expected_before
        ratio = float(actual / expected)
        z = float(z_score(actual, expected, dispersion, dispersion / actual_before + monthly.season_variance))
        yield _Test(f"{subject} have {ratio:.0%} of the {what} that the nine months before would suggest", ratio, z)


def _is_developed_by_month(evidence: Evidence) -> bool:
    """One factor for a whole young year does not say what share of its last quarter is due, unless it is near 1."""
    young = evidence.table("development").filter(c("source").is_in(BY_YEAR), basis="release", age=0)
    return bool(((young["cost_share"] - 1).abs() < evidence.settings.maturity / 4).all())


@gate(
    advice="Load the missing claims, give losses.development, or set an earlier valuation_date. Where claims have no "
    "dates, take out the youngest terms with policies.exclude."
)
def maturity(evidence: Evidence) -> Result:
    """How far the last quarter or year falls short of what earlier ones suggest, after development and trend."""
    extract = evidence.table("extract").row(0, named=True)
    limit = evidence.settings.maturity
    if extract["time"] == "none":
        return Result("not_applicable", "The book has no dates.")
    tests: list[_Test] = []
    if (extract["dated_claims"] or extract["time"] == "dates") and _is_developed_by_month(evidence):
        tests += _last_quarter(evidence, extract["dated_claims"])
    for test in tests:
        # Undated claims cannot be cut at the valuation date. Any that came after it swell the youngest terms most.
        if not extract["dated_claims"] and test.ratio > _OVERRUN and test.z > critical_z(len(tests)):
            cause = "as if the claims ran past the valuation date. If so, set valuation_date to their last day"
            return Result("fail", f"{test.words}, {cause}.", 1 - test.ratio, limit)
    if evidence.is_out_of_time and evidence.holdout.expected_count.sum() >= LEAST_CLAIMS:
        level = holdout_level(evidence)
        words = f"The last year has {level.ratio:.0%} of the cost that earlier years would suggest"
        tests.append(_Test(words, level.ratio, min(level.z_scores)))
    if not tests:
        return Result("insufficient_data", "There are too few recent claims to tell.")
    failed = [test for test in tests if test.ratio < 1 - limit and -test.z > critical_z(len(tests))]
    worst = min(failed or tests, key=lambda test: test.ratio)
    is_final = (evidence.table("development")["cost_share"] == 1).all()
    basis = "and claims are taken as final" if is_final else "after development"
    return Result(verdict(worst.ratio < 1 - limit, bool(failed)), f"{worst.words}, {basis}.", 1 - worst.ratio, limit)
