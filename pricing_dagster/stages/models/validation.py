"""A model's predictions set beside what happened, on rows that it was not fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, Mask, of_terms
from pricing_dagster.core.parallel import each_if_large
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.losses.noise import claim_squares, scatter
from pricing_dagster.stages.losses.peril import PerilExperience
from pricing_dagster.stages.models.pricing import TINY, Prices, PricingModels

_MOST_UPLIFT = 100.0  # where recoveries all but cancel the claims


@dataclass(frozen=True)
class Claims:
    """Claims with a cost, at the priced level. `at` is each one's place among the validation's terms."""

    at: Ints
    peril: Ints
    count: Floats
    cost: Floats
    capped: Floats
    expected_capped: Floats

    def scatter_of(self, peril: int) -> float:
        own = self.peril == peril
        return scatter(self.capped[own] / self.expected_capped[own], self.count[own])

    @property
    def spread(self) -> float:
        """The mean square of a capped claim over the square of its mean: what sizes add to a total's variance."""
        cost = self.capped * self.count
        squares = sum(
            claim_squares(cost[self.peril == peril], self.count[self.peril == peril], self.scatter_of(peril)).sum()
            for peril in np.unique(self.peril)
        )
        return float(squares * self.count.sum() / cost.sum() ** 2)


@dataclass(frozen=True)
class Validation:
    """One entry for each term in `blocks`. Expected figures allow for each block's development and trend."""

    book: Book
    perils: Mapping[str, PerilExperience]
    models: PricingModels
    all_codes: Ints
    blocks: Mask
    glm: bool = False

    @cached_property
    def _terms(self) -> tuple[Ints, Floats]:
        return self.book.terms_in(self.blocks)

    @property
    def terms(self) -> Ints:
        return self._terms[0]

    @property
    def exposure(self) -> Floats:
        return self._terms[1]

    @property
    def codes(self) -> Ints:
        return of_terms(self.all_codes, self.terms)

    @cached_property
    def prices(self) -> Prices:
        return self.models.price(self.codes, glm=self.glm)

    def afresh(self) -> Validation:
        """A copy whose figures are freed with it. A large book has no room for those of every fold at once."""
        return replace(self)

    def column(self, name: str) -> Ints:
        """A column of the experience that is the same throughout a term."""
        return self.book.experience[name].to_numpy()[self.book.first_row[self.terms]]

    def _actual(self, measure: str) -> Floats:
        return np.asarray(
            sum(own.by_term(getattr(own, measure), self.blocks)[self.terms] for own in self.perils.values())
        )

    @cached_property
    def count(self) -> Floats:
        return self._actual("count")

    @cached_property
    def capped(self) -> Floats:
        return self._actual("capped")

    @cached_property
    def amount(self) -> Floats:
        return self._actual("amount")

    @cached_property
    def _severity_loads(self) -> dict[str, Floats | float]:
        """Taking the codes copies them, so it is done only where the load varies."""
        models = self.models.severity.items()
        return {peril: model.load_at(self.codes) if model.large else model.load for peril, model in models}

    def unloaded(self, peril: str) -> tuple[Floats, Floats]:
        """Each term's frequency and capped severity, at the priced level."""
        number = self.models.perils.index(peril)
        frequency = self.prices.frequencies[number] / self.models.frequency[peril].load
        return frequency, self.prices.severities[number] / self._severity_loads[peril]

    def expected_of(self, peril: str) -> tuple[Floats, Floats]:
        """One peril's expected claims and capped cost."""
        own = self.perils[peril]
        frequency, severity = self.unloaded(peril)
        for_claims, for_cost = each_if_large(
            lambda factor: self.book.by_term(self.book.exposure, factor * self.blocks)[self.terms],
            (own.count_factor, own.count_factor * own.cost_factor),
            self.book.term_count,
        )
        return frequency * for_claims, frequency * severity * for_cost

    @cached_property
    def _expected(self) -> Floats:
        totals = np.zeros((3, len(self.terms)))
        for peril in self.perils:
            count, cost = self.expected_of(peril)
            totals[0] += count
            totals[1] += cost
            totals[2] += cost * self._severity_loads[peril]
        return np.maximum(totals, 1e-12, out=totals)

    @property
    def expected_count(self) -> Floats:
        return np.asarray(self._expected[0])

    @property
    def expected_capped(self) -> Floats:
        return np.asarray(self._expected[1])

    @property
    def expected_amount(self) -> Floats:
        return np.asarray(self._expected[2])

    @cached_property
    def excess(self) -> Floats:
        return self._actual("excess")

    @property
    def loaded(self) -> Floats:
        """Capped cost with each risk's own load: whole cost, without the randomness of large losses."""
        return np.asarray(self.capped * self.expected_amount / self.expected_capped)

    @property
    def flat_cost(self) -> Floats:
        """What one price for all would expect of each term, given how developed and how long ago its exposure is."""
        return self.expected_amount / np.maximum(self.prices.pure_premium, 1e-12)

    @cached_property
    def claims(self) -> Claims:
        """Those of perils that the model gives a cost."""
        parts = []
        for number, (peril, own) in enumerate(self.perils.items()):
            paid = own.paid(self.blocks) & (self.models.severity[peril].level > TINY)
            at = np.searchsorted(self.terms, own.term[paid])
            count = own.count[paid]
            divisor = count * own.cost_factor[own.block[paid]]  # to one claim, at the priced level
            uplift = self._paid_over_all(own) if paid.any() else 1.0
            expected = self.unloaded(peril)[1][at] * uplift
            cost = own.amount[paid] / divisor
            parts.append((at, np.full(len(at), number), count, cost, own.capped[paid] / divisor, expected))
        return Claims(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def _paid_over_all(self, own: PerilExperience) -> float:
        """The mean claim with a cost over the model's severity, which is a mean over nil claims and recoveries too.

        It is measured outside the validation's blocks, if any claim there has a cost.
        """
        measured = ~self.blocks[own.block]
        if not (measured & (own.capped > 0)).any():
            measured = ~measured
        paid = measured & (own.capped > 0) & (own.count > 0)
        divisor = max(own.count[paid].sum() * own.capped[measured].sum(), TINY)
        return float(np.clip(own.capped[paid].sum() * own.count[measured].sum() / divisor, 1.0, _MOST_UPLIFT))
