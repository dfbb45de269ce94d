"""The models against their rivals on the holdout: a flat rate, the GLM, today's tariff and the approved review."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pricing_dagster.core import metrics
from pricing_dagster.core.arrays import Z90, Floats
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, verdict
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.models.validation import Validation

_ALIKE = 1e-9


@dataclass(frozen=True)
class _Outcome:
    """What each holdout term had, on `years` of cover. `volume` turns an annual rate into what to expect of it.

    `spread` is the variance of `actual` over its mean, and `power` the Tweedie power that suits it.
    """

    words: str
    actual: Floats
    years: Floats
    volume: Floats
    spread: Floats
    power: float = 1.5


@dataclass(frozen=True)
class _Contest:
    """The model's deviance over the rival's, less 1, and the standard error of that."""

    words: str
    gap: float
    error: float


def _contest(evidence: Evidence, outcome: _Outcome, ours: Floats, theirs: Floats) -> _Contest:
    """Each side is scaled to the actual total, so that only the ranking is compared."""
    keep, power = outcome.years > 0, outcome.power
    actual, years = np.maximum(outcome.actual[keep], 0), outcome.years[keep]

    def levelled(rate: Floats) -> Floats:
        expected = (np.maximum(rate, np.median(rate) / 100 + 1e-12) * outcome.volume)[keep]
        return np.asarray(expected * actual.sum() / expected.sum())

    claimed = metrics.cover_with_claims(evidence.holdout.count[keep], years)

    def deviance(expected: Floats) -> float:
        rate = expected / years
        with_claims = claimed @ metrics.unit_deviance(actual / claimed, rate, power)
        return float(with_claims + (years - claimed) @ metrics.unit_deviance(0 * rate, rate, power))

    sides = levelled(ours), levelled(theirs)
    own, rival = map(deviance, sides)
    # The gap in deviance is linear in each outcome, with this slope.
    first, second = (2 * _natural_parameter(expected / years, power) for expected in sides)
    slope, better = np.zeros((2, len(keep)))
    better[keep] = sides[own > rival]
    slope[keep] = first - second
    slope -= np.average(slope, weights=better)
    variance = max(evidence.squares(slope * (outcome.actual - better)), float(slope**2 @ (better * outcome.spread)))
    return _Contest(outcome.words, own / rival - 1, np.sqrt(variance) / rival)


def _natural_parameter(rate: Floats, power: float) -> Floats:
    return np.log(rate) if power == 1 else rate ** (1 - power) / (1 - power)


def _judged(evidence: Evidence, name: str, contests: list[_Contest]) -> Result:
    """The worst contest gives the verdict. One in which both sides price alike says nothing."""
    limit = evidence.settings.challenger
    contests = sorted(contests, key=lambda each: (abs(each.gap) <= _ALIKE, -each.gap))
    failed = [each for each in contests if each.gap - limit > critical_z(len(contests)) * each.error]
    shown = (failed or contests)[0]
    finding = f"The model prices as {name} does."
    if abs(shown.gap) > _ALIKE:
        way = "above" if shown.gap > 0 else "below"
        finding = f"On {shown.words}, the model's deviance is {abs(shown.gap):.2%} {way} {name}'s."
    reach = Z90 * shown.error
    judged = verdict(shown.gap > limit, bool(failed))
    return Result(judged, finding, shown.gap, limit, None, shown.gap - reach, shown.gap + reach)


def _challenge(
    evidence: Evidence, name: str, rival: Floats, seen: tuple[Floats, Floats, Floats] | None = None
) -> Result:
    """On capped cost, which is steady, and on whole cost, which shows who brings large losses.

    `seen` is the share of each term that counts, with its capped cost and its excess. By default, all of it.
    """
    holdout = evidence.holdout
    share, capped, excess = seen or (np.ones(len(rival)), holdout.capped, holdout.excess)
    if holdout.count @ share < LEAST_CLAIMS or np.maximum(capped, 0).sum() <= 0:
        return Result("insufficient_data", f"Under {LEAST_CLAIMS} claims are new to both sides.")
    price, years = holdout.prices.pure_premium, holdout.exposure * share
    spread = evidence.cost_variance / holdout.expected_capped
    outcomes = [_Outcome("capped cost", capped, years, holdout.expected_capped / price * share, spread)]
    if excess.any():
        outcomes.append(_Outcome("cost with large losses", capped + excess, years, holdout.flat_cost * share, spread))
    return _judged(evidence, name, [_contest(evidence, outcome, price, rival) for outcome in outcomes])


@gate(advice="The models found patterns that did not last: find what changed, or use fewer features.")
def challenger_flat(evidence: Evidence) -> Iterator[Result]:
    """Frequency and severity apart, since skill in one can hide harm in the other."""
    holdout = evidence.holdout
    if holdout.count.sum() < LEAST_CLAIMS:
        yield Result("insufficient_data", f"The holdout has under {LEAST_CLAIMS} claims.")
        return
    frequency, flat = np.maximum(holdout.prices.frequency, 1e-300), np.ones(len(holdout.terms))
    counts = _Outcome("claim numbers", holdout.count, holdout.exposure, holdout.expected_count / frequency, flat, 1)
    contests = [_contest(evidence, counts, frequency, flat), *_severity_contest(holdout)]
    yield _judged(evidence, "a flat rate", contests)


def _severity_contest(holdout: Validation) -> Iterator[_Contest]:
    """Gamma deviance against one cost for each peril, with each side at the peril's actual level."""
    claims = holdout.claims
    if len(claims.at) < LEAST_CLAIMS:
        return

    def deviances(expected: Floats) -> Floats:
        ratios = np.bincount(claims.peril, claims.count * claims.capped / expected)[claims.peril]
        level = ratios / np.bincount(claims.peril, claims.count)[claims.peril]
        return claims.count * metrics.unit_deviance(claims.capped, expected * level, 2)

    ours, flat = deviances(claims.expected_capped), deviances(np.ones(len(claims.at)))
    # A row of n claims shows the scatter of one, and hides that of the other n - 1.
    whole = flat.sum() + min(ours.mean(), flat.mean()) * (claims.count - 1).sum()
    if whole > 1e-9:
        worse = ours - flat
        yield _Contest("the cost of a claim", worse.sum() / whole, np.sqrt(worse @ worse) / whole)


@gate(advice="The trees cost accuracy on the holdout: set models.trials to 0 to release the GLM.")
def challenger_glm(evidence: Evidence) -> Iterator[Result]:
    yield _challenge(evidence, "the GLM", evidence.glm.prices.pure_premium)


@gate(advice="Today's tariff ranks risks better: add the rating factors that it has and the model lacks.")
def challenger_tariff(evidence: Evidence) -> Iterator[Result]:
    if evidence.rates is None:
        yield Result("not_applicable", "The book has no premium.")
    else:
        yield _challenge(evidence, "today's tariff", evidence.rates[evidence.holdout.terms])


@gate(advice="Keep the approved review, or restore the features that it had.")
def challenger_approved(evidence: Evidence) -> Iterator[Result]:
    approved, book, holdout = evidence.table("approved_prices"), evidence.book, evidence.holdout
    if approved.is_empty() or approved["pure_premium"].null_count():
        why = (
            "This extract lacks a column that the approved review needs."
            if approved.height
            else "No approved review is older than the holdout's end."
        )
        yield Result("not_applicable", why)
        return
    seen_to, dated = approved["seen_to"][0], evidence.table("extract")["dated_claims"][0]
    unseen = book.share_after(seen_to, dated)
    share = book.by_term(book.exposure * unseen, book.holdout)[holdout.terms] / holdout.exposure
    capped, excess = np.zeros((2, len(share)))
    for own in holdout.perils.values():
        is_new = (own.claims["date"] > seen_to).to_numpy() if dated else unseen[own.row]
        capped += own.by_term(own.capped * is_new, book.holdout)[holdout.terms]
        excess += own.by_term(own.excess * is_new, book.holdout)[holdout.terms]
    name, prices = f"review {approved['review_id'][0]}", approved["pure_premium"].to_numpy()
    yield _challenge(evidence, name, prices, (share, capped, excess))
