"""Gates on the claims themselves, so that missing or inexplicable claims never become a rate cut."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from pricing_dagster.arrays import Floats, total_by
from pricing_dagster.governance.calibration import level_surprises
from pricing_dagster.governance.evidence import Evidence
from pricing_dagster.governance.verdicts import Result, clear, surprise, verdict
from pricing_dagster.ingest.reconciliation import SURELY_SOME
from pricing_dagster.losses.development import age_of


def _by_month(evidence: Evidence, measure: str) -> tuple[Floats, Floats]:
    """Claims or capped cost by month, latest first, and what is expected given development.

    A claim without a date is put in the month that its term began, and so is the term's exposure.
    """
    book, months = evidence.book, evidence.book.month_count
    dated, share = evidence.table("extract")["dated_claims"][0], "count_share" if measure == "count" else "cost_share"
    began = None if dated else age_of(book.experience["from_date"], book)
    exposure = book.monthly_exposure.sum(axis=0) if began is None else total_by(began, book.exposure, months)
    actual, expected = np.zeros((2, months))
    for peril, own in evidence.release.perils.items():
        known = evidence.table("development").filter(basis="release", peril=peril)[share].to_numpy()
        if began is not None:  # on average a term's claims are half a year younger than the term
            known = known[np.where(np.arange(months) < 12, np.arange(months) // 2, np.arange(months) - 6)]
        claims = total_by(
            age_of(own.claims["date"], book) if began is None else began[own.row], getattr(own, measure), months
        )
        actual, expected = actual + claims, expected + exposure * known * max(claims.sum(), 0) / (exposure @ known)
    return actual, expected


def _last_quarter(actual: Floats, expected: Floats, dispersion: float) -> tuple[float, float] | None:
    """The last three months against the nine before, net of the same season in earlier years; and its surprise."""
    age = np.arange(len(actual))
    sets = (age < 3, (age >= 3) & (age < 12), (age >= 12) & (age % 12 < 3), (age >= 12) & (age % 12 >= 3))
    (recent, due), before, season, rest = ((actual[months].sum(), expected[months].sum()) for months in sets)
    if min(due, before[0], before[1]) < 10 * dispersion:
        return None
    due, doubt = due * before[0] / before[1], dispersion / before[0]
    if min(*season, *rest) > 10 * dispersion:
        due = due * (season[0] / season[1]) / (rest[0] / rest[1])
        doubt = doubt + dispersion / season[0] + dispersion / rest[0]
    return float(recent / due), float(surprise(recent, due, dispersion, doubt))


def maturity(evidence: Evidence) -> Iterator[Result]:
    extract, limit = evidence.table("extract").row(0, named=True), evidence.settings.maturity
    if extract["time"] == "none":
        yield Result("maturity", "not_applicable", "The book has no dates, and its claims are taken as final.")
        return
    tests = {}
    if extract["dated_claims"] or extract["time"] == "dates":
        subject = (
            "The last three months have" if extract["dated_claims"] else "Terms begun in the last three months have"
        )
        for measure, total, words in (("count", evidence.counts, "claims"), ("capped", evidence.costs, "cost")):
            if found := _last_quarter(*_by_month(evidence, measure), total.dispersion):
                tests[f"{subject} {found[0]:.0%} of the {words} that the nine months before would suggest"] = found
    if evidence.book.cv_folds["split"][-1] == "out_of_time" and evidence.holdout.expected_count.sum() >= 30:
        ratio, _, surprises = level_surprises(evidence)
        tests[f"The last year has {ratio:.0%} of the cost that earlier years would suggest"] = ratio, min(surprises)
    if not tests:
        yield Result("maturity", "insufficient_data", "There are too few recent claims to tell.")
        return
    failed = [words for words, (ratio, z) in tests.items() if ratio < 1 - limit and -z > clear(len(tests))]
    worst = min(failed or tests, key=lambda words: tests[words][0])
    final = (
        ", and claims are taken as final"
        if (evidence.table("development")["source"] == "none").all()
        else ", after development"
    )
    yield Result(
        "maturity", verdict(tests[worst][0] < 1 - limit, bool(failed)), f"{worst}{final}.", 1 - tests[worst][0], limit
    )


def _years_without_claims(evidence: Evidence, perils: list[str]) -> Iterator[str]:
    """Such a year has no index to compare."""
    book = evidence.book
    for peril in perils:
        own = evidence.release.perils[peril]
        actual, known = book.by_period(own.by_block(own.count)), book.by_period(book.block_exposure * own.count_factor)
        for period in np.flatnonzero((actual == 0) & (known * actual.sum() / known.sum() >= SURELY_SOME)).tolist():
            yield f"{peril} has no claims in the year {book.label(period)}."


def unexplained_experience(evidence: Evidence) -> Iterator[Result]:
    """Perils with under a twentieth of cost are passed over: a jump there cannot move the rate much."""
    losses, limit = evidence.table("large_losses").filter(basis="release"), evidence.settings.unexplained_experience
    sizeable = losses.filter(losses["total"] >= losses["total"].sum() / 20)["peril"].to_list()
    if finding := next(_years_without_claims(evidence, sizeable), None):
        yield Result("unexplained_experience", "fail", finding, -1.0, limit)
        return
    points = evidence.table("trend_points").filter(basis="release").partition_by("peril", "target", maintain_order=True)
    moves = [(a, b) for series in points for a, b in pairwise(series.to_dicts()) if a["peril"] in sizeable]
    if not moves:
        yield Result(
            "unexplained_experience",
            "insufficient_data" if evidence.book.is_dated else "not_applicable",
            "There are not two years to compare.",
        )
        return
    step = np.array([np.log(b["index"] / a["index"]) for a, b in moves])
    material = np.abs(step) > np.log1p(limit)
    # Only the part beyond an ordinary year's trend has to be clear.
    failed = material & (
        np.abs(step) - 0.08
        > clear(2 * len(moves)) * np.array([np.hypot(a["standard_error"], b["standard_error"]) for a, b in moves])
    )
    worst = int(np.argmax(np.abs(step) + 100 * failed))
    a, change = moves[worst][0], float(np.expm1(step[worst]))
    what = a["target"].capitalize() if len(losses) == 1 else f"For {a['peril']}, {a['target']}"
    finding = f"{what} moved {change:+.0%} from the year {a['label']} to the next, net of mix."
    yield Result("unexplained_experience", verdict(material[worst], failed.any()), finding, change, limit)
