"""How much of each accident month's claims is known by the valuation date, and what says so."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.folds.book import BASES, Book
from pricing_dagster.stages.losses.history import CORRECTIONS
from pricing_dagster.stages.losses.ladder import Pattern
from pricing_dagster.stages.losses.large import learned_claims
from pricing_dagster.stages.losses.movements import capped_movements, excess_power, pattern_of
from pricing_dagster.stages.losses.schemas import DEVELOPMENT
from pricing_dagster.stages.losses.settings import Losses, for_peril
from pricing_dagster.stages.losses.triangles import claim_ages, triangle_by_peril, triangle_pattern
from pricing_dagster.stages.losses.yearly import by_month

OWN_PATTERN = 300  # claims; a peril with fewer takes the whole book's pattern
BY_YEAR = ("triangle", "factors")  # the sources that give one figure for a whole accident year
LEAST_SHARE = 0.002  # known, so that no factor is infinite
_SIGNIFICANT_SHORTFALL = 3.0  # standard errors
_MORE_THAN_TREND = 0.08  # a smaller shortfall in a year's claims could be trend
Source = Literal["none", "final", "reports", "claims", "extracts", "triangle", "factors"]
c = pl.col


@dataclass(frozen=True)
class _Known:
    """`counts` is None where nothing says how the number of claims develops."""

    source: Source
    costs: Pattern
    counts: Pattern | None = None
    excess_power: float = 1.0


def fit_development(
    book: Book,
    used_claims: pl.DataFrame,
    capped_claims: pl.DataFrame,
    triangle: pl.DataFrame,
    history: pl.DataFrame,
    settings: Losses,
) -> pl.DataFrame:
    """`development`: for each basis, peril and accident month, the shares of claims and of cost that are known.

    The estimate comes from the first of these that there is: a supplied triangle, the claims' own ledger, earlier
    extracts, and report dates. Selected factors, or a statement that claims are final, then replace it.
    """
    if not book.is_dated and (triangle.height or not all(given.is_final for given in settings.development.factors)):
        raise SettingsError(
            "review.yaml: a triangle or factors under losses.development need policies with dates or a year. Give "
            "them, or remove it."
        )
    perils = capped_claims["peril"].unique(maintain_order=True).to_list()
    supplied = triangle_by_peril(triangle, perils, settings.development.triangle)
    frames = []
    for basis in BASES:
        claims = capped_claims.filter(basis=basis)
        ordinary = learned_claims(book, claims, basis).filter(~c("catastrophe"))
        movements = learned_claims(book, capped_movements(_dated_rows(used_claims, claims)), basis)
        # Like a supplied triangle, these serve both bases: a short history has no other look at the youngest links.
        between_extracts = capped_movements(history)
        for peril in perils:
            own = (c("peril") == peril) | (ordinary.filter(peril=peril)["claim_count"].sum() < OWN_PATTERN)
            own_claims = claims.filter(peril=peril)
            reports = _from_reports(book, movements.filter(own))
            extracts = _from_extracts(book, between_extracts.filter(own))
            if extracts and extracts.source == "reports":
                if not reports.counts:
                    reports = extracts
                extracts = None
            estimated = _from_ledger(book, movements.filter(own)) or extracts or reports
            if supplied[peril].height:
                estimated = _from_triangle(book, own_claims, supplied[peril], estimated)
            columns = _selected(book, peril, estimated, reports, own_claims, settings)
            frames.append(pl.DataFrame({"basis": basis, "peril": peril, "age": np.arange(book.month_count), **columns}))
    return pl.concat(map(DEVELOPMENT.shaped, frames))


def _dated_rows(used_claims: pl.DataFrame, capped_claims: pl.DataFrame) -> pl.DataFrame:
    """The rows that say when they became known."""
    rows = used_claims.filter(c("reported").is_not_null(), c("date").is_not_null())
    return rows.join(capped_claims.filter(~c("catastrophe")).select("claim", "cap"), on="claim", maintain_order="left")


def _from_reports(book: Book, movements: pl.DataFrame) -> _Known:
    """Late reports alone, with each reported claim's cost as it stands."""
    if movements["reported"].n_unique() < 2:
        return _Known("none", Pattern.final(book.month_count))
    return _learned(book, "reports", movements, "reported")


def _from_ledger(book: Book, movements: pl.DataFrame) -> _Known | None:
    if movements["booked"].drop_nulls().n_unique() < 2:  # one snapshot is no history
        return None
    return _learned(book, "claims", movements.with_columns(pl.coalesce("booked", "reported")), "booked")


def _from_extracts(book: Book, movements: pl.DataFrame) -> _Known | None:
    """Extracts in which claims only arrive, and never change, show late reports and no more."""
    if movements["booked"].n_unique() < 2:
        return None
    claims = movements["claim"].n_unique()
    years = max(np.ptp(book.age_of(movements["date"])) / 12, 1)
    has_moved = movements.height - claims > CORRECTIONS * claims / years
    return _learned(book, "extracts" if has_moved else "reports", movements, "booked")


def _learned(book: Book, source: Source, movements: pl.DataFrame, known_on: str) -> _Known:
    costs, counts = (pattern_of(book, movements, known_on, measure) for measure in ("cost", "count"))
    return _Known(source, costs, counts, excess_power(book, movements, known_on))


def _from_triangle(book: Book, claims: pl.DataFrame, triangle: pl.DataFrame, otherwise: _Known) -> _Known:
    def monthly(measure: str) -> Pattern:
        ages, pattern = triangle_pattern(triangle, measure, book)
        error = np.interp(book.year_ages, claim_ages(ages), pattern.error)
        return replace(pattern, share=by_month(book, claims, ages, pattern.share), error=error)

    return _Known("triangle", monthly("amounts"), monthly("counts") if triangle["counts"].count() else otherwise.counts)


def _from_factors(book: Book, claims: pl.DataFrame, factors: Mapping[int, float]) -> Pattern:
    ages = np.array(sorted(factors))
    share = by_month(book, claims, ages, 1 / np.array([factors[age] for age in ages]))
    # Factors that stop short of 1 and of the book's oldest year leave the older years to guesswork.
    still_to_develop = abs(factors[ages[-1]] - 1) if book.year_ages[-1] >= ages[-1] else 0.0
    return Pattern(share, np.zeros(len(share)), tail_error=still_to_develop)


def _selected(
    book: Book, peril: str, estimated: _Known, reports: _Known, claims: pl.DataFrame, settings: Losses
) -> dict[str, Any]:
    given = for_peril(settings.development.factors, peril)
    chosen = estimated
    reason = given.reason if given else settings.development.final
    if given and not given.is_final:
        counts = _from_factors(book, claims, given.counts) if given.counts else estimated.counts
        chosen = _Known("factors", _from_factors(book, claims, given.amounts), counts)
    elif reason:
        chosen = replace(reports, source="final")

    tail, tail_reason = settings.select("tail", peril, chosen.costs.tail)
    cost_share = np.maximum(chosen.costs.share * chosen.costs.tail / (tail or 1), LEAST_SHARE)
    variance = chosen.costs.error**2
    if tail_reason:  # a selected tail has no error
        variance = variance - (chosen.costs.tail_error / chosen.costs.tail) ** 2

    def count_share(known: _Known) -> Floats:
        share = np.maximum(known.counts.share, LEAST_SHARE) if known.counts else np.ones(book.month_count)
        if known.source in BY_YEAR:
            share = share * _counts_implied(book, claims, known.costs.share / share, share)
        return np.asarray(np.maximum(share, LEAST_SHARE))

    return {
        "source": chosen.source,
        "estimated_from": estimated.source,
        "estimated_count_share": count_share(estimated),
        "estimated_cost_share": np.maximum(estimated.costs.share, LEAST_SHARE),
        "estimated_cost_error": estimated.costs.error,
        "count_share": count_share(chosen),
        "cost_share": cost_share,
        "excess_share": cost_share**chosen.excess_power,
        "cost_error": np.sqrt(np.maximum(variance, 0)),
        "estimated_tail": estimated.costs.tail,
        "tail": tail,
        "tail_error": 0.0 if tail_reason else chosen.costs.tail_error,
        "reason": "; ".join(filter(None, (reason, tail_reason))) or None,
    }


def _counts_implied(book: Book, claims: pl.DataFrame, cost_share: Floats, count_share: Floats) -> Floats:
    """A young year that is clearly short of claims with a cost is taken to await them, as under a paid triangle.

    Their share cannot be under that of cost, and it moves development between frequency and severity without
    changing the total. So the holdout's own count may set it: no model, and no expected cost, depends on that.
    """
    if (cost_share >= 1).all():
        return np.ones(book.month_count)
    year = book.year_of_month
    years = int(year.max()) + 1
    began = book.age_of(book.experience["from_date"].gather(claims["experience_row"]))
    count = total_by(year[began], claims["claim_count"].to_numpy(), years)
    exposure = total_by(year[book.age_of(book.experience["from_date"])], book.exposure, years)
    exposure *= total_by(year, count_share, years) / np.bincount(year)
    least = total_by(year, cost_share, years) / np.bincount(year)
    share = np.ones(years)
    for young in reversed(np.flatnonzero((exposure[:-1] > 0) & (count[1:] > 0) & (least[:-1] < 1))):
        older = young + 1
        expected = count[older] / share[older] / exposure[older] * exposure[young]
        error = np.sqrt(expected + expected**2 / count[older])
        if expected - count[young] > max(_SIGNIFICANT_SHORTFALL * error, _MORE_THAN_TREND * expected):
            share[young] = max(count[young] / expected, least[young], LEAST_SHARE)
    return np.asarray(share[year])


def known_shares(development: pl.DataFrame, counts: Floats, costs: Floats) -> tuple[Floats, Floats]:
    """For one basis and peril, the share that is known of each row's claims and cost, given both by month."""

    def mean(weight: Floats, share: str) -> Floats:
        total = weight.sum(axis=1)
        known = weight @ development[share].to_numpy()
        return np.asarray(np.divide(known, total, out=np.ones(len(total)), where=total > 0))

    return mean(counts, "count_share"), mean(costs, "cost_share")
