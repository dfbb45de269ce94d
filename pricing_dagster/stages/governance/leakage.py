"""The gate on features that know the outcome, or that are a price already."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.core.metrics import cover_with_claims, gini
from pricing_dagster.core.parallel import each_if_large
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.governance.copies import copies_a_price, copies_cost
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, z_score
from pricing_dagster.stages.governance.verdicts import Result

DETERMINES = 0.75  # of a perfect ranking of claimants

# Values that rule claims out have under this share of the claims that the other values' rate would give them.
# A real difference so large would show in the premium, so a book with premium can be held to more.
_CLAIM_FREE = {"premium": 0.08, "exposure": 0.025}
_CLAIM_FREE_SUSPECT = 4  # times that share, on the training rows
_CLAIM_FREE_TESTED = 3  # times that share, which the holdout must be significantly under

# Values that mark claimants.
_HIGH_FREQUENCY = 3  # times the book's, on the training rows
_UNPRICED = 8  # times the rest's claims. No tariff would long ignore a true factor so strong.

# Values that promise a claim.
_MOSTLY_CLAIMANTS = 0.8  # of their training terms
_ALL_CLAIM = 0.25  # of the claim-free terms that chance would leave


@dataclass(frozen=True)
class Outcomes:
    """Each term's claims. Suspect values are chosen on the `trained` terms, and tested on the rest."""

    count: Floats
    exposure: Floats
    premium: Floats | None
    trained: Mask

    def sides(self, codes: Ints, size: int, values: Floats) -> tuple[Floats, Floats]:
        """Totals by code, for the training terms and for the holdout."""
        learned = total_by(codes, values * self.trained, size)
        return learned, total_by(codes, values, size) - learned

    @cached_property
    def perfect_gini(self) -> float:
        """The holdout's Gini when ranked by its own claims."""
        count = self.count[~self.trained]
        exposure = self.exposure[~self.trained]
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


@gate(advice="Remove it from features, or replace it with its value as known when the term began.")
def leakage(evidence: Evidence) -> Iterator[Result]:
    """No feature may be known only after a claim, or copy the cost or a price."""
    release = evidence.release
    book = evidence.book
    trained = book.by_term(book.exposure, book.holdout) == 0
    premium = None if evidence.rates is None else np.maximum(evidence.rates, 0) * release.exposure
    outcomes = Outcomes(release.count, release.exposure, premium, trained)
    features = release.models.spec.features

    def by_outcome(index: int) -> tuple[float, str | None, str | None]:
        power, knows = knows_the_outcome(outcomes, codes[index], features[index])
        return power, knows, _marks_claimants(outcomes, codes[index], features[index])

    codes = release.codes
    tested = each_if_large(by_outcome, range(len(features)), len(trained))
    found = []
    for index, (feature, (_, why, marks)) in enumerate(zip(features, tested, strict=True)):
        if why is None and feature.is_numeric:
            why = copies_cost(evidence, index) or copies_a_price(evidence, index, feature)
        if why:
            found.append(Result("fail", why, subject=feature.name))
        elif marks:
            found.append(Result("warn" if premium is None else "fail", marks, subject=feature.name))
    strongest = max([0.0, *(power for power, _, _ in tested)])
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
    """Some values have almost no claims, like the blanks of a field that is filled in after an accident."""
    limit = _CLAIM_FREE["exposure" if outcomes.premium is None else "premium"]
    learned, claims = outcomes.sides(codes, feature.size, outcomes.count)
    learned_years, years = outcomes.sides(codes, feature.size, outcomes.exposure)
    suspect = learned < _CLAIM_FREE_SUSPECT * limit * learned_years * learned.sum() / max(learned_years.sum(), 1e-300)
    due = min(_at_the_others_rate(outcomes, codes, suspect, claims, years))
    seen = claims[suspect].sum()
    if due < LEAST_CLAIMS or seen > limit * due or -z_score(seen, _CLAIM_FREE_TESTED * limit * due, 1.0) < critical_z():
        return None
    return (
        f"Holdout terms with {_commonest(feature, suspect, years)} have {seen:,.0f} claims where the rest would "
        f"suggest {due:,.0f}, as if it were filled in after a claim."
    )


def _marks_claimants(outcomes: Outcomes, codes: Ints, feature: Feature) -> str | None:
    """Some values have far more claims than their premium allows for, like a field often set after an accident."""
    learned, claims = outcomes.sides(codes, feature.size, outcomes.count)
    learned_years, years = outcomes.sides(codes, feature.size, outcomes.exposure)
    suspect = learned > _HIGH_FREQUENCY * learned_years * learned.sum() / max(learned_years.sum(), 1e-300)
    due = max(_at_the_others_rate(outcomes, codes, suspect, claims, years))
    seen = claims[suspect].sum()
    if seen < LEAST_CLAIMS or not 0 < _UNPRICED * due < seen or z_score(seen, _UNPRICED / 2 * due, 1.0) < critical_z():
        return None
    ignored = "" if outcomes.premium is None else ", even for their premium,"
    return (
        f"Holdout terms with {_commonest(feature, suspect, years)} have{ignored} {seen / due:.0f} times the claims of "
        "the rest, as if it were filled in after a claim."
    )


def _promises_a_claim(outcomes: Outcomes, codes: Ints, feature: Feature) -> str | None:
    """Some values nearly always have a claim, though chance leaves e^-(expected claims) of any risks without one."""
    learned_terms, terms = outcomes.sides(codes, feature.size, np.ones(len(codes)))
    learned_claimants, claimants = outcomes.sides(codes, feature.size, (outcomes.count > 0).astype(float))
    suspect = learned_claimants > _MOSTLY_CLAIMANTS * learned_terms
    chosen = suspect[codes] & ~outcomes.trained
    if not chosen.any() or learned_claimants.sum() > _MOSTLY_CLAIMANTS * learned_terms.sum():
        return None
    exposure = outcomes.exposure[chosen]
    due = float(np.exp(-exposure * outcomes.count[chosen].sum() / exposure.sum()).sum())
    free = (terms - claimants)[suspect].sum()
    if free >= _ALL_CLAIM * due or -z_score(free, due, 1.0) < 2 * critical_z():
        return None
    return (
        f"Of {terms[suspect].sum():,.0f} holdout terms with {_commonest(feature, suspect, terms)}, "
        f"{claimants[suspect].sum():,.0f} have a claim, as if it were filled in after one."
    )
