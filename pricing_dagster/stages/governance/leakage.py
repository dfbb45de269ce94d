"""The gate on features that know the outcome, or that are a price already."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.core.metrics import cover_with_claims, gini
from pricing_dagster.stages.features.spec import Feature, as_numbers
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, z_score
from pricing_dagster.stages.governance.verdicts import Result

DETERMINES = 0.75  # of a perfect ranking of claimants
_SAMPLE = 20_000
# Some values are all but free of claims if they have this share of what the other values' rate would give them.
# A real difference so large would show in the premium, so a book with premium can be held to more.
_CLAIM_FREE = {"premium": 0.08, "exposure": 0.025}
_LOUD = 3  # times the book's frequency
_UNPRICED = 8  # times the rest's claims. No tariff would long ignore a true factor so strong.
_ALL_CLAIM = 0.25  # of the claim-free terms that chance would leave
_MOST_INSTALMENTS = 15  # a month's premium is a copy of it too
_INSURED_AMOUNT = 2.5  # times the price, above which a feature is something insured and no premium


@dataclass(frozen=True)
class Outcomes:
    """Each term's claims. Suspect values are chosen on the `trained` terms, and tested on the rest."""

    count: Floats
    exposure: Floats
    premium: Floats | None
    trained: Mask

    def sides(self, codes: Ints, size: int, values: Floats) -> tuple[Floats, Floats]:
        learned = total_by(codes, values * self.trained, size)
        return learned, total_by(codes, values, size) - learned

    @cached_property
    def perfect_gini(self) -> float:
        """Of the outcome itself."""
        count, exposure = self.count[~self.trained], self.exposure[~self.trained]
        claimed = cover_with_claims(count, exposure)[count > 0]
        years = np.r_[claimed, exposure.sum() - claimed.sum()]
        claims = np.r_[count[count > 0], 0]
        return gini(claims, claims / np.maximum(years, 1e-300), years) if count.sum() >= LEAST_CLAIMS else 0.0


def knows_the_outcome(outcomes: Outcomes, codes: Ints, feature: Feature) -> tuple[float, str | None]:
    """How well a feature ranks claimants, as a share of a perfect ranking, and why it is a leak if it is one."""
    perfect = outcomes.perfect_gini
    power = _gini_beyond_premium(outcomes, codes, feature.size) / perfect if perfect > 0 else 0.0
    if power > DETERMINES:
        return power, f"It alone ranks claimants {power:.0%} as well as the outcome does."
    return power, _rules_claims_out(outcomes, codes, feature) or _promises_a_claim(outcomes, codes, feature)


@gate(advice="Remove the feature, or replace it with its value as known when the term began.")
def leakage(evidence: Evidence) -> Iterator[Result]:
    release, book = evidence.release, evidence.book
    trained = book.by_term(book.exposure, book.holdout) == 0
    premium = None if evidence.rates is None else np.maximum(evidence.rates, 0) * release.exposure
    outcomes = Outcomes(release.count, release.exposure, premium, trained)
    found, strongest = [], 0.0
    for index, feature in enumerate(release.models.spec.features):
        power, why = knows_the_outcome(outcomes, release.codes[index], feature)
        strongest = max(strongest, power)
        if why is None and feature.is_numeric:
            why = _copies_cost(evidence, index) or _copies_a_price(evidence, index, feature)
        if why:
            found.append(Result("fail", why, subject=feature.name))
        elif why := _marks_claimants(outcomes, release.codes[index], feature):
            found.append(Result("warn" if premium is None else "fail", why, subject=feature.name))
    finding = f"The strongest feature ranks claimants {strongest:.0%} as well as the outcome does."
    yield from found or [Result("pass", finding, strongest, DETERMINES)]


def _gini_beyond_premium(outcomes: Outcomes, codes: Ints, size: int) -> float:
    """A feature's own Gini on the holdout. What the premium charges for was known when the term began."""
    learned, claims = outcomes.sides(codes, size, outcomes.count)

    def against(volume: Floats) -> float:
        before, after = outcomes.sides(codes, size, volume)
        return gini(claims, (learned + 1) / (before + volume.sum() / outcomes.count.sum()), after)

    return min(against(volume) for volume in (outcomes.exposure, outcomes.premium) if volume is not None)


def _commonest(feature: Feature, chosen: Mask, weight: Floats) -> str:
    label = feature.labels[int(np.argmax(weight * chosen))]
    return f"the value {label}" if np.count_nonzero(weight * chosen) == 1 else f"values such as {label}"


def _at_the_others_rate(outcomes: Outcomes, codes: Ints, chosen: Mask, claims: Floats, years: Floats) -> list[float]:
    """The holdout claims that the chosen values would have, going by exposure and, if there is any, by premium."""
    volumes = [years] if outcomes.premium is None else [years, outcomes.sides(codes, len(chosen), outcomes.premium)[1]]
    return [volume[chosen].sum() * claims[~chosen].sum() / max(volume[~chosen].sum(), 1e-300) for volume in volumes]


def _rules_claims_out(outcomes: Outcomes, codes: Ints, feature: Feature) -> str | None:
    """As does a field that is nearly always filled in after an accident, by being empty."""
    limit = _CLAIM_FREE["exposure" if outcomes.premium is None else "premium"]
    learned, claims = outcomes.sides(codes, feature.size, outcomes.count)
    learned_years, years = outcomes.sides(codes, feature.size, outcomes.exposure)
    quiet = learned < 4 * limit * learned_years * learned.sum() / max(learned_years.sum(), 1e-300)
    due = min(_at_the_others_rate(outcomes, codes, quiet, claims, years))
    seen = claims[quiet].sum()
    if due < LEAST_CLAIMS or seen > limit * due or -z_score(seen, 3 * limit * due, 1.0) < critical_z():
        return None
    return (
        f"Holdout terms with {_commonest(feature, quiet, years)} have {seen:,.0f} claims where the rest would suggest "
        f"{due:,.0f}, as if it were filled in after a claim."
    )


def _marks_claimants(outcomes: Outcomes, codes: Ints, feature: Feature) -> str | None:
    """As does a field that is often filled in after an accident, and sometimes without one."""
    learned, claims = outcomes.sides(codes, feature.size, outcomes.count)
    learned_years, years = outcomes.sides(codes, feature.size, outcomes.exposure)
    loud = learned > _LOUD * learned_years * learned.sum() / max(learned_years.sum(), 1e-300)
    due = max(_at_the_others_rate(outcomes, codes, loud, claims, years))
    seen = claims[loud].sum()
    if seen < LEAST_CLAIMS or not 0 < _UNPRICED * due < seen or z_score(seen, _UNPRICED / 2 * due, 1.0) < critical_z():
        return None
    ignored = "" if outcomes.premium is None else ", even for their premium,"
    return (
        f"Holdout terms with {_commonest(feature, loud, years)} have{ignored} {seen / due:.0f} times the claims of the "
        "rest, as if it were filled in after a claim."
    )


def _promises_a_claim(outcomes: Outcomes, codes: Ints, feature: Feature) -> str | None:
    """However high a risk, chance leaves e^-(expected claims) of its terms without a claim."""
    learned_terms, terms = outcomes.sides(codes, feature.size, np.ones(len(codes)))
    learned_claimants, claimants = outcomes.sides(codes, feature.size, (outcomes.count > 0).astype(float))
    sure = learned_claimants > 0.8 * learned_terms
    chosen = sure[codes] & ~outcomes.trained
    if not chosen.any() or learned_claimants.sum() > 0.8 * learned_terms.sum():
        return None
    exposure = outcomes.exposure[chosen]
    due = float(np.exp(-exposure * outcomes.count[chosen].sum() / exposure.sum()).sum())
    free = (terms - claimants)[sure].sum()
    if free >= _ALL_CLAIM * due or -z_score(free, due, 1.0) < 2 * critical_z():
        return None
    return (
        f"Of {terms[sure].sum():,.0f} holdout terms with {_commonest(feature, sure, terms)}, "
        f"{claimants[sure].sum():,.0f} have a claim, as if it were filled in after one."
    )


def _correlation(first: Floats, second: Floats) -> float:
    """Of ranks, and 0 where either side does not vary."""
    ranks = pl.DataFrame({"a": first, "b": second}).select(pl.corr("a", "b", method="spearman")).item()
    return abs(ranks) if ranks is not None and np.isfinite(ranks) else 0.0


def _copies_cost(evidence: Evidence, index: int) -> str | None:
    """A sum insured gives the cost of a total loss too, but terms without a claim have one as well."""
    release = evidence.release
    codes, claimed = release.codes[index], np.flatnonzero(release.amount > 0)[:_SAMPLE]
    others = np.bincount(codes[release.amount == 0], minlength=1)
    if len(claimed) < 100 or others.max() <= others.sum() / 2:
        return None
    gives_cost = _correlation(codes[claimed].astype(float), release.amount[claimed]) > 0.95
    return "It all but gives the cost of a term's claims." if gives_cost else None


def _copies_a_price(evidence: Evidence, index: int, feature: Feature) -> str | None:
    """Premium also follows what it is a rate on, such as a sum insured, which is a true rating factor."""
    release = evidence.release
    at = np.arange(0, len(release.terms), len(release.terms) // _SAMPLE + 1)
    values = as_numbers(evidence.features[feature.name].gather(at))
    at, values = at[~np.isnan(values)], values[~np.isnan(values)]
    if len(feature.points) < 30 or not len(at):
        return None
    others, price = np.delete(release.codes[:, at], index, axis=0), release.prices.pure_premium[at]
    premiums = [] if evidence.rates is None else [evidence.rates[at], evidence.rates[at] * release.exposure[at]]
    could_be_insured = np.median(values) > _INSURED_AMOUNT * max(np.median(money) for money in (price, *premiums))
    for premium in premiums:
        is_as_large = np.median(values) > np.median(premium) / _MOST_INSTALMENTS
        follows = is_as_large and _correlation(values, premium) > 0.98 and not _is_a_rate_on(premium, values, others)
        if follows and (not could_be_insured or _is_a_formula(values, others)):
            return "It is all but the premium, so the model would copy today's prices."
    if not could_be_insured and _correlation(values, price) > 0.85 and _is_a_formula(values, others):
        return "It is made from several other features and all but sets the price, as a technical premium does."
    return None


def _is_a_formula(values: Floats, others: Ints) -> bool:
    together, alone = _explained(np.log(values) if values.min() > 0 else values, others)
    return together > 0.85 and alone < 0.8


def _is_a_rate_on(premium: Floats, values: Floats, others: Ints) -> bool:
    """Whether the other features set the premium for each unit of it. A copy of the premium holds them already."""
    both = (premium > 0) & (values > 0)
    if both.sum() < 100:
        return False
    log_rate = np.log(premium[both] / values[both])
    return bool(log_rate.std() > 0.02 and _explained(log_rate, others[:, both])[0] > 0.5)


def _explained(values: Floats, others: Ints) -> tuple[float, float]:
    """The share of its variance that the other features explain together, by backfitting, and the best alone."""
    left = values - values.mean()
    whole = max(float(left @ left), 1e-300)
    usable = [codes for codes in others if 20 * len(np.unique(codes)) < len(codes)]

    def means(codes: Ints) -> Floats:
        return np.asarray((np.bincount(codes, left) / np.maximum(np.bincount(codes), 1))[codes])

    alone = max((float(left @ means(codes)) for codes in usable), default=0.0)
    for codes in usable * 4:
        left -= means(codes)
    return 1 - float(left @ left) / whole, alone / whole
