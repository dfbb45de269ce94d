"""Gates on the claims themselves, so that missing or inexplicable claims never become a rate cut."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.stages.governance.calibration import level_surprises
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.projection import CLEAR_STEP, is_wild
from pricing_dagster.stages.governance.significance import critical_z, verdict, z_score
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.ingest.reconciliation import SURELY_SOME
from pricing_dagster.stages.losses.development import BY_YEAR
from pricing_dagster.stages.losses.peril import TARGETS

_ORDINARY_YEAR = 0.08  # only the part of a move beyond this has to be clear
_LEAST_CLAIMS = 10
_OVERRUN = 1.6  # more than a winter gives, and as much as a further month of claims
c = pl.col


@dataclass(frozen=True)
class _Monthly:
    """Claims or capped cost by month, latest first. `doubt` is the variance of a quarter's season."""

    actual: Floats
    expected: Floats
    doubt: float


def _by_month(evidence: Evidence, measure: str) -> _Monthly:
    """Against what development leads one to expect, with the trend and seasons of the years before the holdout.

    A claim without a date is put in the month that its term began, and so is the term's exposure.
    """
    book, months = evidence.book, evidence.book.month_count
    dated = evidence.table("extract")["dated_claims"][0]
    share, targets = ("count_share", TARGETS[:1]) if measure == "count" else ("cost_share", TARGETS)
    began = None if dated else book.start_age
    cover = np.diag(book.monthly_exposure.sum(axis=0)) if began is None else book.by_month(book.exposure, began, months)
    actual, expected, error = np.zeros((3, months))
    for peril, own in evidence.release.perils.items():
        level = evidence.table("development").filter(basis="release", peril=peril)[share].to_numpy()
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
    return _Monthly(actual[latest:], expected[latest:], (error[latest:][:3].sum() / expected[latest:][:3].sum()) ** 2)


def _last_quarter(monthly: _Monthly, dispersion: float) -> tuple[float, float] | None:
    """The last three months against the nine before, and the surprise in that."""
    recent, due = monthly.actual[:3].sum(), monthly.expected[:3].sum()
    before, due_before = monthly.actual[3:12].sum(), monthly.expected[3:12].sum()
    if min(due, before, due_before) < _LEAST_CLAIMS * dispersion:
        return None
    due = due * before / due_before
    return float(recent / due), float(z_score(recent, due, dispersion, dispersion / before + monthly.doubt))


def _has_months(evidence: Evidence) -> bool:
    """One factor for a whole young year does not say what share of its last quarter is due."""
    young = evidence.table("development").filter(c("source").is_in(BY_YEAR), basis="release", age=0)
    return bool(((young["cost_share"] - 1).abs() < evidence.settings.maturity / 4).all())


@gate(advice="Load the missing claims, give development under losses, or set an earlier valuation_date.")
def maturity(evidence: Evidence) -> Iterator[Result]:
    extract, limit = evidence.table("extract").row(0, named=True), evidence.settings.maturity
    if extract["time"] == "none":
        yield Result("not_applicable", "The book has no dates.")
        return
    tests = {}
    if (extract["dated_claims"] or extract["time"] == "dates") and _has_months(evidence):
        subject = (
            "The last three months have" if extract["dated_claims"] else "Terms begun in the last three months have"
        )
        for measure, total, words in (("count", evidence.counts, "claims"), ("capped", evidence.costs, "cost")):
            if found := _last_quarter(_by_month(evidence, measure), total.dispersion):
                tests[f"{subject} {found[0]:.0%} of the {words} that the nine months before would suggest"] = found
    for words, (ratio, z) in tests.items():
        # Undated claims cannot be cut at the valuation date. Any that came after it swell the youngest terms most.
        if not extract["dated_claims"] and ratio > _OVERRUN and z > critical_z(len(tests)):
            finding = (
                f"{words}, as if the claims ran past the valuation date. If so, set valuation_date to their last day."
            )
            yield Result("fail", finding, 1 - ratio, limit)
            return
    if evidence.book.cv_folds["split"][-1] == "out_of_time" and evidence.holdout.expected_count.sum() >= 30:
        ratio, _, surprises = level_surprises(evidence)
        tests[f"The last year has {ratio:.0%} of the cost that earlier years would suggest"] = ratio, min(surprises)
    if not tests:
        yield Result("insufficient_data", "There are too few recent claims to tell.")
        return
    failed = [words for words, (ratio, z) in tests.items() if ratio < 1 - limit and -z > critical_z(len(tests))]
    worst = min(failed or tests, key=lambda words: tests[words][0])
    is_final = (evidence.table("development")["cost_share"] == 1).all()
    final = ", and claims are taken as final" if is_final else ", after development"
    yield Result(verdict(tests[worst][0] < 1 - limit, bool(failed)), f"{worst}{final}.", 1 - tests[worst][0], limit)


def _years_without_claims(evidence: Evidence, perils: list[str]) -> Iterator[str]:
    """Such a year has no index to compare."""
    book = evidence.book
    for peril in perils:
        own = evidence.release.perils[peril]
        share = evidence.table("development").filter(basis="release", peril=peril)["count_share"].to_numpy()
        actual = book.by_period(own.by_block(own.count))
        known = book.by_period(book.monthly_exposure @ share)
        for period in np.flatnonzero((actual == 0) & (known * actual.sum() / known.sum() >= SURELY_SOME)).tolist():
            yield f"{peril} has no claims with a cost in the year {book.label(period)}."


@dataclass(frozen=True)
class _Move:
    """On the log scale. `beyond` is what neither a declared step nor the trend explains."""

    peril: str
    words: str
    size: float
    beyond: float
    error: float


def _moves(evidence: Evidence, peril: str, target: str) -> Iterator[_Move]:
    own = evidence.projection.of(basis="release", peril=peril, target=target)
    yearly, reason = own.trend.select("selected", "reason").row(0)
    trend = 0.0 if reason is None and is_wild(yearly, evidence.settings.trend) else np.log1p(yearly)
    points = evidence.table("trend_points").filter(basis="release", peril=peril, target=target, span="year")
    if target == "frequency":  # the log of a count is as uncertain as the count is small
        points = points.with_columns(c("standard_error") / c("index").clip(upper_bound=1).sqrt())
    for a, b in pairwise(points.to_dicts()):
        size = np.log(b["index"] / a["index"])
        net = size - np.log(b["declared_level"] / a["declared_level"])
        explained = trend * (b["time"] - a["time"])
        beyond = net - np.clip(explained, min(net, 0), max(net, 0))
        words = f"{target} moved {np.expm1(size):+.0%} from the year {a['label']} to the next"
        yield _Move(peril, words, size, beyond, np.hypot(a["standard_error"], b["standard_error"]))
    # A step in the middle of a year shows as two smaller moves.
    for day, change in (
        own.steps.filter(c("chance") > CLEAR_STEP, weight=1, kind="step").select("date", "change").rows()
    ):
        error = points["standard_error"].to_numpy().mean() * 2**0.5
        yield _Move(peril, f"{target} moved {change:+.0%} in {day:%Y-%m}", np.log1p(change), np.log1p(change), error)


@gate(advice="Find the cause. Correct the data, or declare a real step under losses.selections.")
def unexplained_experience(evidence: Evidence) -> Iterator[Result]:
    limit = evidence.settings.unexplained_experience
    if finding := next(_years_without_claims(evidence, evidence.sizeable_perils), None):
        yield Result("fail", finding, -1.0, limit)
        return
    moves = [
        move for peril in evidence.sizeable_perils for target in TARGETS for move in _moves(evidence, peril, target)
    ]
    if not moves:
        yield Result(
            "insufficient_data" if evidence.book.is_dated else "not_applicable",
            "There are not two years to compare.",
        )
        return
    beyond, error = np.array([(abs(move.beyond), move.error) for move in moves]).T
    material = beyond > np.log1p(limit)
    failed = material & (beyond - _ORDINARY_YEAR > critical_z(2 * len(moves)) * error)
    worst = int(np.argmax(beyond + 100 * failed))
    move = moves[worst]
    words = f"For {move.peril}, {move.words}" if evidence.subject(move.peril) else move.words.capitalize()
    judged = verdict(material[worst], failed.any())
    yield Result(judged, f"{words}, net of mix.", float(np.expm1(move.size)), limit)
