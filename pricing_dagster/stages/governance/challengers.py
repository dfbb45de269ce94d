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

_ROUNDING = 1e-9
# Tweedie powers
_POISSON = 1
_COMPOUND = 1.5
_GAMMA = 2
_PRICE_FLOOR = 0.01  # of the median, so that one nil price cannot decide a comparison


@dataclass(frozen=True)
class _Outcome:
    """What each holdout term had, on `years` of cover. `volume` turns an annual rate into what to expect of it.

    `dispersion` is the variance of `actual` over its mean, and `power` the Tweedie power that suits it.
    """

    words: str
    actual: Floats
    years: Floats
    volume: Floats
    dispersion: Floats
    power: float = _COMPOUND


@dataclass(frozen=True)
class _Comparison:
    """The model's deviance over the rival's, less 1, and the standard error of that."""

    words: str
    gap: float
    error: float


def _compare(evidence: Evidence, outcome: _Outcome, ours: Floats, theirs: Floats) -> _Comparison:
    """Tweedie deviance, with each side scaled to the actual total so that only the ranking is compared."""
    keep = outcome.years > 0
    actual = np.maximum(outcome.actual[keep], 0)
    years = outcome.years[keep]
    years_with_claims = metrics.cover_with_claims(evidence.holdout.count[keep], years)

    def rebased(rate: Floats) -> Floats:
        expected = (np.maximum(rate, np.median(rate) * _PRICE_FLOOR + 1e-12) * outcome.volume)[keep]
        return np.asarray(expected * actual.sum() / expected.sum())

    def deviance(expected: Floats) -> float:
        rate = expected / years
        with_claims = years_with_claims @ metrics.unit_deviance(actual / years_with_claims, rate, outcome.power)
        claim_free = (years - years_with_claims) @ metrics.unit_deviance(0 * rate, rate, outcome.power)
        return float(with_claims + claim_free)

    model = rebased(ours)
    rival = rebased(theirs)
    model_deviance = deviance(model)
    rival_deviance = deviance(rival)
    # The gap in deviance is linear in each term's outcome, so its variance is the sum of slope^2 x the outcome's.
    # The better side stands for the truth.
    expected = np.zeros(len(keep))
    expected[keep] = rival if model_deviance > rival_deviance else model
    slope = np.zeros(len(keep))
    slope[keep] = 2 * (
        _natural_parameter(model / years, outcome.power) - _natural_parameter(rival / years, outcome.power)
    )
    slope -= np.average(slope, weights=expected)
    observed = evidence.clustered_variance(slope * (outcome.actual - expected))
    modelled = float(slope**2 @ (expected * outcome.dispersion))
    error = np.sqrt(max(observed, modelled)) / rival_deviance
    return _Comparison(outcome.words, model_deviance / rival_deviance - 1, error)


def _natural_parameter(rate: Floats, power: float) -> Floats:
    return np.log(rate) if power == _POISSON else rate ** (1 - power) / (1 - power)


def _judge(evidence: Evidence, name: str, comparisons: list[_Comparison]) -> Result:
    """The worst comparison gives the verdict. One in which both sides price alike says nothing."""
    limit = evidence.settings.challenger
    comparisons = sorted(comparisons, key=lambda each: (abs(each.gap) <= _ROUNDING, -each.gap))
    failed = [each for each in comparisons if each.gap - limit > critical_z(len(comparisons)) * each.error]
    shown = (failed or comparisons)[0]
    finding = f"The model prices as {name} does."
    if abs(shown.gap) > _ROUNDING:
        way = "above" if shown.gap > 0 else "below"
        finding = f"On {shown.words}, the model's deviance is {abs(shown.gap):.2%} {way} {name}'s."
    margin = Z90 * shown.error
    judged = verdict(shown.gap > limit, bool(failed))
    return Result(judged, finding, shown.gap, limit, lower=shown.gap - margin, upper=shown.gap + margin)


def _challenge(
    evidence: Evidence, name: str, rival: Floats, unseen: tuple[Floats, Floats, Floats] | None = None
) -> Result:
    """On capped cost, which is steady, and on whole cost, which shows who brings large losses.

    `unseen` is the share of each term that is new to the rival, with its capped cost and excess. By default, all.
    """
    holdout = evidence.holdout
    share, capped, excess = unseen or (np.ones(len(rival)), holdout.capped, holdout.excess)
    if holdout.count @ share < LEAST_CLAIMS or np.maximum(capped, 0).sum() <= 0:
        return Result("insufficient_data", f"Under {LEAST_CLAIMS} claims are new to both sides.")
    price = holdout.prices.pure_premium
    years = holdout.exposure * share
    dispersion = evidence.cost_variance / holdout.expected_capped
    outcomes = [_Outcome("capped cost", capped, years, holdout.expected_capped / price * share, dispersion)]
    if excess.any():
        outcomes.append(
            _Outcome("cost with large losses", capped + excess, years, holdout.flat_cost * share, dispersion)
        )
    return _judge(evidence, name, [_compare(evidence, outcome, price, rival) for outcome in outcomes])


@gate(
    advice="The models found patterns that did not last, which actual_over_expected shows by year. Leave the feature "
    "out under models.factors, or weight the years that differ under losses.years."
)
def challenger_flat(evidence: Evidence) -> Iterator[Result]:
    """Frequency and severity apart, since skill in one can hide harm in the other."""
    holdout = evidence.holdout
    if holdout.count.sum() < LEAST_CLAIMS:
        yield Result("insufficient_data", f"The holdout has under {LEAST_CLAIMS} claims.")
        return
    frequency = np.maximum(holdout.prices.frequency, 1e-300)
    flat = np.ones(len(holdout.terms))
    counts = _Outcome(
        "claim numbers", holdout.count, holdout.exposure, holdout.expected_count / frequency, flat, _POISSON
    )
    comparisons = [_compare(evidence, counts, frequency, flat), *_compare_severity(holdout)]
    yield _judge(evidence, "a flat rate", comparisons)


def _compare_severity(holdout: Validation) -> Iterator[_Comparison]:
    """Gamma deviance against one cost for each peril, with each side at the peril's actual level."""
    claims = holdout.claims
    if len(claims.at) < LEAST_CLAIMS:
        return

    def deviances(expected: Floats) -> Floats:
        ratios = np.bincount(claims.peril, claims.count * claims.capped / expected)[claims.peril]
        level = ratios / np.bincount(claims.peril, claims.count)[claims.peril]
        return claims.count * metrics.unit_deviance(claims.capped, expected * level, _GAMMA)

    ours = deviances(claims.expected_capped)
    flat = deviances(np.ones(len(claims.at)))
    # A row of n claims shows the deviance of only one, so the mean is added for each of the others.
    whole = flat.sum() + min(ours.mean(), flat.mean()) * (claims.count - 1).sum()
    if whole > _ROUNDING:
        worse = ours - flat
        yield _Comparison("the cost of a claim", worse.sum() / whole, np.sqrt(worse @ worse) / whole)


@gate(advice="The trees cost accuracy on the holdout: set models.trials to 0 to release the GLM.")
def challenger_glm(evidence: Evidence) -> Iterator[Result]:
    """The models against their own additive part, without the trees."""
    yield _challenge(evidence, "the GLM", evidence.glm.prices.pure_premium)


@gate(
    advice="Today's tariff ranks risks better: add its rating factors under features, or start from it with "
    "models.towards_current_tariff."
)
def challenger_tariff(evidence: Evidence) -> Iterator[Result]:
    """The models against each term's premium at current rates."""
    if evidence.rates is None:
        yield Result("not_applicable", "The book has no premium.")
    else:
        yield _challenge(evidence, "today's tariff", evidence.rates[evidence.holdout.terms])


@gate(advice="Keep the approved review, or restore its features and models.factors.")
def challenger_approved(evidence: Evidence) -> Iterator[Result]:
    """Against the approved review, on only the experience after its valuation date."""
    approved = evidence.table("approved_prices")
    book = evidence.book
    holdout = evidence.holdout
    if approved.is_empty() or approved["pure_premium"].null_count():
        why = (
            "This extract lacks a column that the approved review needs."
            if approved.height
            else "No approved review is older than the holdout's end."
        )
        yield Result("not_applicable", why)
        return
    seen_to = approved["seen_to"][0]
    dated = evidence.table("extract")["dated_claims"][0]
    unseen = book.share_after(seen_to, dated)
    share = book.by_term(book.exposure * unseen, book.holdout)[holdout.terms] / holdout.exposure
    capped, excess = np.zeros((2, len(share)))
    for own in holdout.perils.values():
        is_new = (own.claims["date"] > seen_to).to_numpy() if dated else unseen[own.row]
        capped += own.by_term(own.capped * is_new, book.holdout)[holdout.terms]
        excess += own.by_term(own.excess * is_new, book.holdout)[holdout.terms]
    name = f"review {approved['review_id'][0]}"
    prices = approved["pure_premium"].to_numpy()
    yield _challenge(evidence, name, prices, (share, capped, excess))
