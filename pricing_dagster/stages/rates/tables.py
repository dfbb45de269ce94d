"""The technical and current rating tables of a review, and how much of the models' skill they keep."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats, Ints, Mask, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.metrics import gini, unit_deviance
from pricing_dagster.stages.features.tariff.tables import Factor, Tariff
from pricing_dagster.stages.folds.years import YearWeights
from pricing_dagster.stages.losses.noise import as_events
from pricing_dagster.stages.models.pricing import TINY, PricingModels
from pricing_dagster.stages.models.validation import Validation
from pricing_dagster.stages.rates.declared import held_tables
from pricing_dagster.stages.rates.distil import Brief, Priced, distil
from pricing_dagster.stages.rates.layouts import on_layout, widened
from pricing_dagster.stages.rates.marginal_totals import fit_relativities, rebased
from pricing_dagster.stages.rates.schemas import RATING_TABLES, TABLE_FIT

MOST_TERMS = 150_000  # the tables copy prices that have no noise, so a sample this large loses nothing
_MOST_SPREAD = 100  # the mean square of a claim over its squared mean
_TWEEDIE_POWER = 1.5
_LEAST_SKILL = 1e-4  # below this, a share of the models' skill means nothing


def _priced(valid: Validation, features: Columns, blocks: Mask, rates: Floats | None = None) -> Priced:
    """A sample of the terms in these blocks, at the `rates` given or else at the models' prices."""
    terms, exposure = valid.book.terms_in(blocks)
    picked = np.sort(np.random.default_rng(0).permutation(len(terms))[:MOST_TERMS])
    terms = terms[picked]
    codes = valid.all_codes.take(terms, axis=1)
    return Priced(
        features[terms],
        codes,
        exposure[picked],
        valid.models.price(codes).pure_premium if rates is None else rates[terms],
    )


@dataclass(frozen=True)
class Tariffs:
    """The technical tariff and, for a book with premium, today's, in one layout."""

    technical: Tariff
    current: Tariff | None

    def with_factors(self, factors: tuple[Factor, ...]) -> Tariffs:
        """The same prices in finer bands."""
        layout = widened(self.technical, factors)
        return Tariffs(on_layout(self.technical, layout), self.current and on_layout(self.current, layout))


def make_tariffs(
    release: Validation, latest: Validation, features: Columns, rates: Floats | None, brief: Brief
) -> Tariffs:
    charged = None if rates is None else _priced(latest, features, latest.blocks, rates)
    technical = distil(release.models, _priced(release, features, release.blocks), charged, brief)
    today = technical.cells(features[latest.terms])
    current = None
    if brief.supplied:
        current = on_layout(brief.supplied, technical)
    elif rates is not None:
        current = fit_relativities(technical, today, rates[latest.terms], latest.exposure, {}, {})
    technical, current = _averaging_alike(
        technical, current, today, latest.exposure, held_tables(technical, brief.judgements)
    )
    return Tariffs(rebased(technical, today, latest.prices.pure_premium, latest.exposure), current)


def _averaging_alike(
    technical: Tariff, current: Tariff | None, cells: list[Ints], exposure: Floats, held: Collection[int]
) -> tuple[Tariff, Tariff | None]:
    """Each table with the same average on today's book in both, so that their relativities compare level by level.

    It is today's average, unless the technical table is `held` at what an actuary gave.
    """
    if current is None:
        return technical, None
    technical_tables = list(technical.relativities)
    current_tables = list(current.relativities)
    base = current.base
    for number, cell in enumerate(cells):
        weight = total_by(cell, exposure, technical.sizes[number])
        today = weight @ current_tables[number]
        average = weight @ technical_tables[number]
        if number in held:
            current_tables[number] = current_tables[number] * average / today
            base *= today / average
        else:
            technical_tables[number] = technical_tables[number] * today / average
    technical = replace(technical, relativities=tuple(technical_tables)).rounded()
    return technical, replace(current, base=float(base), relativities=tuple(current_tables))


def table_fit(
    current: Tariff | None,
    today: list[Ints],
    holdout: Validation,
    latest: Validation,
    features: Columns,
    rates: Floats | None,
    brief: Brief,
) -> pl.DataFrame:
    """`today` has the cells of the latest year's terms."""
    fit: dict[str, object] = {**_skill_kept(holdout, features, brief)}
    if current:
        fit["current_from"] = "supplied" if brief.supplied else "inferred"
    if current and latest.book.has_premium:
        paid = latest.book.premium_by_term(latest.blocks)[latest.terms] / latest.exposure
        charged = paid if brief.supplied or rates is None else rates[latest.terms]
        fit |= _agreement(current.rate(today, len(paid)), charged, latest.exposure)
    return TABLE_FIT.from_rows([fit])


def rating_tables(tariffs: Tariffs, cells: list[Ints], release: Validation) -> pl.DataFrame:
    """Each band's relativities, its experience, and a 90% interval from its expected claims."""
    technical = tariffs.technical
    current = tariffs.current
    layout = technical.layout()

    def totals(values: Floats) -> Floats:
        return technical.spread(
            layout,
            values.sum(),
            [total_by(cell, values, size) for cell, size in zip(cells, technical.sizes, strict=True)],
        )

    # Compound Poisson: the variance of a band's cost is its expected claims times the mean square of a claim.
    expected = totals(release.expected_count * YearWeights(release.book, "relativities").of_terms(release.terms))
    relativity = technical.column(layout)
    variance = min(release.claims.spread, _MOST_SPREAD) / np.maximum(expected, 1)
    if any(model.large for model in release.models.severity.values()):
        whole = np.maximum(totals(release.expected_amount), TINY)
        above_cap = np.maximum(1 - totals(release.expected_capped) / whole, 0)
        one_loss = release.excess.sum() / as_events(release.excess).sum()
        variance = variance * (1 - above_cap) ** 2 + above_cap * np.minimum(one_loss / whole, 1)
    reach = np.where(expected >= 1, np.exp(Z90 * np.sqrt(variance)), np.nan)
    columns = {"exposure": totals(release.exposure), "claims": totals(release.count), "technical": relativity}
    flat = totals(release.flat_cost)
    for name, cost in (("observed", release.loaded), ("modelled", release.expected_amount)):
        columns[name] = totals(cost) / np.where(flat > 0, flat, np.nan) / (cost.sum() / flat[0])
    columns |= {"technical_lower": relativity / reach, "technical_upper": relativity * reach}
    return RATING_TABLES.shaped(
        layout.with_columns(**columns, current=current.column(layout) if current else None).fill_nan(None)
    )


def _skill_kept(holdout: Validation, features: Columns, brief: Brief) -> dict[str, float | None]:
    """Tables made in the same way from the judged models, and judged beside them.

    Skill is 1 - Tweedie deviance / that of a flat rate, on capped cost, with each set of prices scaled to its total.
    """
    models: PricingModels = holdout.models
    tariff = distil(models, _priced(holdout, features, holdout.book.training("judged")), None, brief)
    modelled = holdout.prices.pure_premium
    tabled = tariff.rate(tariff.cells(features[holdout.terms]), len(modelled))
    cost = np.maximum(holdout.capped, 0)
    volume = holdout.expected_capped / modelled

    def deviance(rate: Floats) -> float:
        expected = rate * volume * max(cost.sum(), 1e-9) / (rate @ volume)
        return float(
            holdout.exposure @ unit_deviance(cost / holdout.exposure, expected / holdout.exposure, _TWEEDIE_POWER)
        )

    flat = deviance(holdout.flat_cost / volume)
    model_skill = 1 - deviance(modelled) / flat
    table_skill = 1 - deviance(tabled) / flat
    return {
        "model_skill": model_skill,
        "table_skill": table_skill,
        "skill_kept": table_skill / model_skill if model_skill > _LEAST_SKILL else None,
        "model_gini": gini(cost, modelled, holdout.exposure),
        "table_gini": gini(cost, tabled, holdout.exposure),
    }


def _agreement(tariff: Floats, charged: Floats, exposure: Floats) -> dict[str, float]:
    """The R-squared of a tariff on the log premium charged, and the share of exposure that it gets within 10%."""
    paid = charged > 0
    error = np.log(tariff[paid] / charged[paid])
    logs = np.log(charged[paid])
    weight = exposure[paid]
    spread = float(np.average((logs - np.average(logs, weights=weight)) ** 2, weights=weight))
    explained = 1 - float(np.average(error**2, weights=weight)) / spread if spread > 1e-12 else 1.0
    return {
        "current_r2": explained,
        "current_within_10": float(np.average(np.abs(np.expm1(error)) <= 0.1, weights=weight)),
    }
