"""The gate on moves in frequency or severity that nothing explains."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.projection import LIKELY_STEP, is_too_steep
from pricing_dagster.stages.governance.significance import critical_z, verdict, worst_of
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.ingest.reconciliation import SURELY_SOME
from pricing_dagster.stages.losses.peril import TARGETS

_ORDINARY_YEAR = 0.08  # on the log scale; only the part of a move beyond this has to be significant
c = pl.col


def _years_without_claims(evidence: Evidence, perils: list[str]) -> Iterator[str]:
    """Such a year has no index to compare."""
    book = evidence.book
    weights = YearWeights(book, "level")
    for peril in perils:
        own = evidence.release.perils[peril]
        share = evidence.table("development").filter(basis="release", peril=peril)["count_share"].to_numpy()
        actual = book.by_period(own.by_block(own.count * weights.of_claims(own.claims)))
        known = book.by_period(weights.weighted_monthly_exposure() @ share)
        for period in np.flatnonzero((actual == 0) & (known * actual.sum() / known.sum() >= SURELY_SOME)).tolist():
            yield f"{peril} has no claims with a cost in the year {book.label(period)}."


@dataclass(frozen=True)
class _Move:
    """On the log scale. `unexplained` is what neither a declared step nor the trend explains."""

    peril: str
    target: str
    words: str
    size: float
    unexplained: float
    error: float


def _moves(evidence: Evidence, peril: str, target: str) -> Iterator[_Move]:
    own = evidence.projection.of(basis="release", peril=peril, target=target)
    yearly, reason = own.trend.select("selected", "reason").row(0)
    trend = 0.0 if reason is None and is_too_steep(yearly, evidence.settings.trend) else np.log1p(yearly)
    points = evidence.table("trend_points").filter(basis="release", peril=peril, target=target, span="year")
    if target == "frequency":  # the variance of a log count is 1 / the count, so it is greater in a low year
        points = points.with_columns(c("standard_error") / c("index").clip(upper_bound=1).sqrt())
    for earlier, later in pairwise(points.to_dicts()):
        size = np.log(later["index"] / earlier["index"])
        net = size - np.log(later["declared_level"] / earlier["declared_level"])
        explained = trend * (later["time"] - earlier["time"])
        unexplained = net - np.clip(explained, min(net, 0), max(net, 0))
        words = f"{target} moved {np.expm1(size):+.0%} from the year {earlier['label']} to the next"
        yield _Move(
            peril, target, words, size, unexplained, np.hypot(earlier["standard_error"], later["standard_error"])
        )
    # A step in the middle of a year shows as two smaller moves.
    steps = own.steps.filter(c("chance") > LIKELY_STEP, weight=1, kind="step")
    for day, change in steps.select("date", "change").rows():
        error = points["standard_error"].to_numpy().mean() * 2**0.5
        words = f"{target} moved {change:+.0%} in {day:%Y-%m}"
        yield _Move(peril, target, words, np.log1p(change), np.log1p(change), error)


@gate(
    advice="Find the cause. Correct the data, declare a real step under losses.selections, or keep the years that "
    "differ from the level under losses.years."
)
def unexplained_experience(evidence: Evidence) -> Iterator[Result]:
    """Moves from one year to the next, net of mix, trend and declared steps."""
    limit = evidence.settings.unexplained_experience
    finding = next(_years_without_claims(evidence, evidence.sizeable_perils), None)
    if finding:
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
    unexplained, error = np.array([(abs(move.unexplained), move.error) for move in moves]).T
    material = unexplained > np.log1p(limit)
    failed = material & (unexplained - _ORDINARY_YEAR > critical_z(2 * len(moves)) * error)
    for at in worst_of(unexplained, failed):
        move = moves[at]
        subject = f"{move.peril} {move.target}" if evidence.subject(move.peril) else move.target
        finding = f"{move.words.capitalize()}, net of mix."
        bound = float(np.expm1(np.copysign(np.log1p(limit), move.size)))
        yield Result(verdict(material[at], failed[at]), finding, float(np.expm1(move.size)), bound, subject)
