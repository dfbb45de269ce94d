"""A peril's claims month by month, beside what its mix of risks and its development would lead one to expect."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.stages.features.spec import FeatureSpec
from pricing_dagster.stages.folds.book import Basis, Book
from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.convergence import warn_not_converged
from pricing_dagster.stages.glm.fit import fit_additive
from pricing_dagster.stages.glm.rows import Rows, thinned
from pricing_dagster.stages.losses.above_cap import Costs, course_above_cap
from pricing_dagster.stages.losses.course import Series
from pricing_dagster.stages.losses.development import BY_YEAR, known_shares
from pricing_dagster.stages.losses.hidden import are_cells, without_hidden_losses
from pricing_dagster.stages.losses.peril import PerilExperience, Target

LEAST_CLAIMS = 20
MOST_MONTHS = 180  # older claims stay in the level, and say nothing of today's trend
_LEAST_ELASTICITY = 0.25  # with a lower one, as under a very low cap, noise would be multiplied too far
_MATURE = 0.02  # a year within this of its ultimate no longer develops
_YEARLY_ERROR = 0.15  # of the development, where factors for calendar years are fitted to other spans
_MIX_TERMS = (50_000, 500_000)  # claim-free terms. Three for each claim are plenty to say how the mix moved.


@dataclass(frozen=True)
class Totals:
    """By accident month or, for claims without dates, by the month that their term began. Latest first.

    `cover` spreads each of those over accident months, in expected claims. `noise` is the variance of `actual`,
    in the unit of `expected`. `elasticity` is the share of a change in the level that shows in `actual`.
    `expected_error` is the standard error of ln(expected).
    """

    actual: Floats
    expected: Floats
    noise: Floats
    cover: Floats
    is_count: bool
    elasticity: float = 1.0
    expected_error: Floats | float = 0.0

    def weighted(self, weight: Floats) -> Totals:
        """Each month keeps its ratio, with `weight` times the information."""
        scaled = {name: weight * getattr(self, name) for name in ("actual", "expected", "noise")}
        return replace(self, **scaled, cover=self.cover * weight[:, None])


def share_below_cap(amount: Floats, capped: Floats) -> float:
    """How much capped cost rises when every claim costs 1% more: a claim already at the cap does not move.

    The excess is a load on capped cost, so the trend that is applied must be that of whole claims.

    >>> share_below_cap(np.array([100.0, 700, 5_000]), np.array([100.0, 700, 200]))
    0.8
    """
    return max(float(capped[capped >= amount].sum() / capped.sum()), _LEAST_ELASTICITY)


def observe(
    book: Book, claims: pl.DataFrame, development: pl.DataFrame, basis: Basis, spec: FeatureSpec, codes: Ints
) -> dict[Target, Totals]:
    """Frequency and severity, on the same claims. Nothing, for a peril with too few."""
    counts_known, cost_known = known_shares(development, book.monthly_exposure, book.monthly_exposure)
    counted = YearWeights(book, "counted")
    own = PerilExperience(
        book, claims.filter(counted.of_claims(claims) > 0), counts_known, cost_known / counts_known, "counted"
    )
    blocks = book.training(basis)
    learned = blocks[own.block]
    if own.count[learned].sum() < LEAST_CLAIMS or own.capped[learned].sum() <= 0:
        return {}
    months = book.month_count
    is_dated = not claims["date"].null_count()
    month = book.age_of(own.claims["date"]) if is_dated else book.start_age[own.row]
    count = total_by(month, own.count * learned, months)

    rows = own.rows("frequency", blocks, codes)
    sample = thinned(rows, np.ones(len(rows)), per_claim=1, least=int(np.clip(3 * rows.claims, *_MIX_TERMS)))[0]
    mix = _fit_mix(sample, spec)
    dispersion = rows.dispersion(rows.levelled(np.exp(mix.log_relativity(rows.codes))))
    del rows, sample
    risk = book.exposure * np.exp(mix.log_relativity(codes))[book.term] * blocks[book.block]
    cover = np.diag(book.by_month(risk)[0]) if is_dated else book.by_month(risk, book.start_age, months)
    cover = cover * counted.of_months[:, None]
    count_cover = cover * development["count_share"].to_numpy()
    count_cover *= count.sum() / count_cover.sum()
    expected = count_cover.sum(axis=1)
    frequency = Totals(count, expected, dispersion * expected, count_cover, is_count=True)

    costs, net_cost, dispersion = _net_of_mix(own, blocks, month, spec, codes)
    counts_known, cost_known = known_shares(development, cover, cover)
    log_known = np.log(cost_known / counts_known)
    is_by_year = development["source"][0] in BY_YEAR
    above_cap, expected_error = course_above_cap(costs, book.year_of_month, log_known * is_by_year)
    # A supplied pattern is that of whole claims, and capped claims move less.
    developed = costs.elasticity * above_cap - log_known * (costs.elasticity if is_by_year else 1)
    cost = total_by(month, net_cost, months) * np.exp(developed)
    if cost.sum() <= 0:
        return {"frequency": frequency}
    if is_by_year and not (is_dated and book.has_calendar_years):
        frequency = replace(frequency, expected_error=_YEARLY_ERROR * np.log(cost_known))
        expected_error = np.hypot(expected_error, frequency.expected_error)
    actual = cost * count.sum() / cost.sum()
    severity = Totals(actual, count, dispersion * count, count_cover, False, costs.elasticity, expected_error)
    return {"frequency": frequency, "severity": severity}


def _fit_mix(rows: Rows, spec: FeatureSpec) -> Additive:
    mix = fit_additive(rows, spec.features, detail=False)
    if not mix.converged:
        warn_not_converged("The model of the mix of risks, which trend is measured net of,")
    return mix


def _net_of_mix(
    own: PerilExperience, blocks: Mask, month: Ints, spec: FeatureSpec, codes: Ints
) -> tuple[Costs, Floats, float]:
    """The claims with a cost; each row's attritional cost, net of mix; and that cost's variance for each claim."""
    rows = own.rows("severity", blocks, codes)
    paid = own.paid(blocks)
    ordinary = None
    if are_cells(rows):
        whole = replace(rows, observed=rows.observed * own.amount[paid] / own.capped[paid], period=month[paid])
        ordinary = without_hidden_losses(whole, spec.features)
    if ordinary:
        attritional = np.zeros(len(paid))
        attritional[paid] = ordinary.level * rows.weight * own.cost_factor[own.block[paid]]
        costs = Costs(
            month[paid], rows.weight, own.amount[paid] / ordinary.relativity, attritional[paid], elasticity=1.0
        )
        return costs, attritional, ordinary.dispersion
    mix = _fit_mix(rows, spec)
    dispersion = rows.dispersion(rows.levelled(np.exp(mix.log_relativity(rows.codes))))
    relativity = np.exp(mix.log_relativity(codes.take(own.term, axis=1)))
    attritional = own.capped * blocks[own.block] / relativity
    elasticity = share_below_cap(own.amount[paid], own.capped[paid])
    costs = Costs(month[paid], rows.weight, (own.amount / relativity)[paid], attritional[paid], elasticity)
    return costs, attritional, dispersion


def together(perils: list[Totals]) -> Totals:
    """The whole book, with each peril weighted by the inverse of its dispersion."""
    weights = [peril.expected.sum() / peril.noise.sum() for peril in perils]

    def total(name: str, power: int = 1) -> Floats:
        return np.asarray(sum(w**power * getattr(peril, name) for w, peril in zip(weights, perils, strict=True)))

    information = [peril.expected.sum() ** 2 / peril.noise.sum() for peril in perils]
    elasticity = np.average([peril.elasticity for peril in perils], weights=information)
    expected_error = np.mean([peril.expected_error * np.ones(len(peril.actual)) for peril in perils], axis=0)
    return Totals(
        total("actual"),
        total("expected"),
        total("noise", 2),
        total("cover"),
        perils[0].is_count,
        elasticity,
        expected_error,
    )


def cells_of(book: Book, development: pl.DataFrame, target: Target) -> Ints:
    """Each month's cell, named by its latest month.

    A factor for a whole year says nothing of the months within it, so a year that still develops is one cell.
    """
    cells = np.arange(book.month_count)
    yearly = development.filter(pl.col("source").is_in(BY_YEAR))
    for own in yearly.partition_by("peril"):
        is_young = np.abs(own["cost_share"].to_numpy() - 1) > _MATURE
        if target == "frequency":
            is_young &= (np.abs(own["count_share"].to_numpy() - 1) > _MATURE) | (cells < 12)
        cells = np.where(is_young, np.searchsorted(book.year_ages, book.year_ages), cells)
    return cells


def as_series(totals: Totals, cells: Ints) -> tuple[Series, Ints]:
    """The months pooled into `cells`, less those that are empty or too old, and the age of each."""
    pool = np.eye(len(cells))[cells].T
    expected = pool @ totals.expected
    ages = np.flatnonzero(expected > 1e-9)
    ages = ages[ages < ages[0] + MOST_MONTHS]
    pool = pool[ages]
    expected = expected[ages]
    cover = pool @ totals.cover
    variance = pool @ totals.noise / expected**2
    expected_variance = (pool @ (totals.expected_error * totals.expected) / expected) ** 2
    ratio = pool @ totals.actual / expected
    cover /= cover.sum(axis=1, keepdims=True)
    return Series(ratio, variance, cover, totals.is_count, totals.elasticity, expected_variance), ages
