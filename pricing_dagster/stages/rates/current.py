"""Premium at current rates. It never comes from the model, or inadequate rates could not show."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, SettingsError, raise_all
from pricing_dagster.core.periods import MONTH_DAYS, YEAR_DAYS
from pricing_dagster.stages.features.spec import FeatureSpec
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.ingest.settings import Policies
from pricing_dagster.stages.ingest.term_length import written_on
from pricing_dagster.stages.rates import checks
from pricing_dagster.stages.rates.like_risks import PremiumReview, review_premium
from pricing_dagster.stages.rates.rate_level import RateLevel, measure_level
from pricing_dagster.stages.rates.schemas import CURRENT_PREMIUM, PREMIUM_CHECKS, RATE_LEVEL
from pricing_dagster.stages.rates.settings import RateChange, Rates

_AN_INSTANT = 1e-4  # months. A policy year's premium is all at the rates of the days that its terms began.
_LARGE = 0.9  # the quantile of premium at which a term's weight is capped
_SWEEPS = 4
_PRECISE = 0.005  # a half-month's standard error
_LEAST_VARIANCE_REMOVED = 0.2  # by a policy's last term, for it to be used as a control variate


def parallelogram(year: int, changes: Sequence[RateChange], term_months: float) -> float:
    """The on-level factor for a calendar year's earned premium, if terms were written evenly through time.

    This is the parallelogram method (Werner and Modlin, Basic Ratemaking, chapter 5): today's rate level over the
    year's average, in which each change counts for the share of the year's cover that was written after it.
    """
    term = term_months / 12

    def written_since(day: date) -> float:
        since = day.year - year + (day.month - 1 + (day.day - 1) / MONTH_DAYS) / 12
        # The share of cover in force at time t that was written since then rises in a line from 0 to 1 over a term.
        area = [max(t, 0) ** 2 / (2 * term) - max(t - term, 0) ** 2 / (2 * term) for t in (1 - since, -since)]
        return area[0] - area[1]

    level = average = 1.0
    for change in sorted(changes, key=lambda change: change.date):
        average += level * change.change * written_since(change.date)
        level *= 1 + change.change
    return level / average


def supplied_tariff(table: pl.DataFrame, spec: FeatureSpec) -> Tariff | None:
    """The tariff under rates.current_tariff, if any. Each of its tables must be for a feature of the same kind."""
    if table.is_empty():
        return None
    tariff = Tariff.from_frame(table, "relativity")
    is_numeric = {feature.name: feature.is_numeric for feature in spec.features}
    raise_all(
        (
            f"review.yaml: rates.current_tariff has a table for {factor.feature!r}. List it under "
            f"features.{'numeric' if factor.levels is None else 'categorical'}."
            for factor in tariff.factors
            if is_numeric.get(factor.feature) != (factor.levels is None)
        ),
        SettingsError,
    )
    return tariff


def levels_priced_as_unseen(tariff: Tariff, spec: FeatureSpec) -> dict[str, list[str]]:
    """For each table, any levels of the book that it does not list. One may be misspelled in the tariff."""
    held = {feature.name: pl.Series(feature.levels, dtype=pl.String) for feature in spec.features}
    unlisted = {
        factor.feature: held[factor.feature].filter(factor.band_of(held[factor.feature]) > factor.ordinary).to_list()
        for factor in tariff.factors
    }
    return {name: levels for name, levels in unlisted.items() if levels}


def declared_factors(
    starts: pl.Series, valuation: date, policies: Policies, settings: Rates, term_months: float
) -> list[Floats]:
    """For each term, the declared changes that it has not had, and the declared trend up to the valuation date.

    Years do not show when policies renew, so they give two answers: evenly through the year, and on its first day.
    """
    years_ago = (valuation - starts).dt.total_days().to_numpy() / YEAR_DAYS
    growth = 1 + settings.premium_trend.value if settings.premium_trend else 1.0
    by_start = np.ones(len(starts))
    for change in settings.rate_changes:
        by_start[(starts < change.date).to_numpy()] *= 1 + change.change
    if policies.time != "year":
        return [by_start * growth**years_ago]
    term = _AN_INSTANT if policies.by_policy_year else term_months
    by_year = {year: parallelogram(year, settings.rate_changes, term) for year in starts.dt.year().unique()}
    evenly = starts.dt.year().replace_strict(by_year, return_dtype=pl.Float64).to_numpy()
    return [evenly * growth ** (years_ago - 0.5 + term / 24), by_start * growth**years_ago]


def current_premium(
    book: Book,
    raw_policies: Columns,
    features: Columns,
    spec: FeatureSpec,
    codes: Ints,
    supplied: Tariff | None,
    policies: Policies,
    settings: Rates,
    term_months: float,
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """`current_premium`, `rate_level` and `premium_checks`."""
    has_declared = bool(settings.rate_changes or settings.premium_trend)
    if has_declared and not book.is_dated:
        raise SettingsError(
            "review.yaml: rates.rate_changes and rates.premium_trend need policies with dates or a year. Give them, "
            "or remove it."
        )
    rows = book.experience["policy_row"].gather(book.first_row)
    tariff = supplied.rate(supplied.cells(features), features.height) if supplied else None
    dated_terms = raw_policies[rows] if policies.time == "dates" and (book.has_premium or supplied) else None
    written, days, cover = _as_written(book, dated_terms, term_months)
    if not book.has_premium:
        terms = pl.DataFrame({"policy_row": rows, "cover": cover, "paid": None, "charged": None, "rate": tariff})
        terms = terms.clear() if tariff is None else terms
        return CURRENT_PREMIUM.shaped(terms), RATE_LEVEL.from_rows([]), PREMIUM_CHECKS.from_rows([])
    latest = book.by_term(book.exposure, book.latest)
    if book.premium_by_term(book.latest).sum() <= 0:
        raise DataError(
            "The latest year's premium adds up to nothing. Correct policies.premium in review.yaml, or remove it."
        )

    as_charged = settings.premium_as_charged
    premium = review_premium(book, raw_policies, spec.features, codes, policies, as_charged)
    charged = premium.charged(as_charged)
    found = list(checks.of_the_file(premium, latest, raw_policies["source_row"].gather(rows), policies, as_charged))
    rate = charged
    levels = RATE_LEVEL.from_rows([])
    error = 0.0
    if book.is_dated:
        timings = declared_factors(written, book.valuation_date, policies, settings, term_months)
        measured = [(declared, _level_beyond(declared, written, days, cover, book, premium)) for declared in timings]
        # The timing that leaves the least change unexplained is taken to be the book's.
        declared, level = min(measured, key=lambda pair: round(float(np.abs(np.diff(pair[1].fitted)).sum()), 3))
        error = level.today_error
        rate = charged * declared * np.exp(-level.fitted)[level.bucket]
        used = float(rate @ latest / (charged @ latest))
        as_declared = float(charged * declared @ latest / (charged @ latest))
        found.append(checks.of_the_level(level, used, as_declared, policies, has_declared))
        levels = _level_table(level, declared)
    if tariff is not None:
        found.append(checks.of_the_tariff(float(tariff @ latest), float(rate @ latest), error))
    premiums = {"paid": premium.reread, "charged": charged, "rate": rate if tariff is None else tariff}
    terms = pl.DataFrame({"policy_row": rows, "cover": cover, **premiums})
    return CURRENT_PREMIUM.shaped(terms), levels, PREMIUM_CHECKS.from_rows([asdict(check) for check in found])


def _as_written(book: Book, dated_terms: Columns | None, term_months: float) -> tuple[pl.Series, Ints | None, Floats]:
    """The day that each row's term began, the row's length in days, and its cover with running terms in full."""
    cover = book.by_term(book.exposure, book.training("release"))
    if dated_terms is None:
        return book.term_starts, None, cover
    dates = dated_terms.frame(["start_date", "end_date"])
    days = (dates["end_date"] - dates["start_date"]).dt.total_days().to_numpy()
    earned_days = (book.experience["to_date"].gather(book.last_row) - book.term_starts).dt.total_days().to_numpy()
    is_running = (dates["end_date"] > book.valuation_date).to_numpy()
    cover *= np.where(is_running, np.maximum(np.minimum(days, YEAR_DAYS) / earned_days, 1), 1)
    written = written_on(dates.with_columns(book.experience["policy"].gather(book.first_row)), term_months)
    return written, days, cover


def _level_beyond(
    declared: Floats, written: pl.Series, days: Ints | None, cover: Floats, book: Book, premium: PremiumReview
) -> RateLevel:
    """What the file shows beyond the declared changes. `days` is each row's length, or None for year-only data."""
    ratio = np.where(premium.is_odd, 1, premium.reread * declared / premium.relativity)
    # Each term counts by its premium, up to a large one's.
    weight = np.minimum(premium.relativity, np.quantile(premium.relativity, _LARGE))
    weight *= cover * (~premium.is_odd & (written == book.term_starts).to_numpy())
    policy, group = (book.experience[name].to_numpy()[book.first_row] for name in ("policy", "group"))
    if days is None:
        return measure_level(written, ratio, weight, group, by_year=True)
    ratio = ratio / _short_term_loading(ratio, weight, days, book.age_of(written))
    level = measure_level(written, ratio, weight, group, by_year=False)
    if np.median(level.error) < _PRECISE:
        return level
    controlled = _net_of_last_term(ratio, np.exp(level.fitted + level.season)[level.bucket], weight, policy)
    return level if controlled is None else measure_level(written, controlled, weight, group, by_year=False)


def _net_of_last_term(ratio: Floats, level: Floats, weight: Floats, policy: Ints) -> Floats | None:
    """What the features miss in a policy's premium mostly carries over to its renewal, so its last term is a control.

    The ratios, less the part that a regression on the last term's residual explains. None where that would take out
    too little of the noise to matter.
    """
    rows = np.flatnonzero(weight)
    level = level * np.average(ratio / level, weights=weight)
    residual = (ratio / level - 1)[rows]
    last = np.r_[0, np.where(policy[rows][1:] == policy[rows][:-1], residual[:-1], 0)]
    carried = (weight[rows] * last) @ residual / max(weight[rows] @ last**2, 1e-300)
    if carried**2 * (weight[rows] @ last**2) < _LEAST_VARIANCE_REMOVED * (weight[rows] @ residual**2):
        return None
    controlled = ratio.copy()
    controlled[rows] -= carried * last * level[rows]
    return controlled


def _short_term_loading(ratio: Floats, weight: Floats, days: Ints, month: Ints) -> Floats:
    """What terms of each length pay over others begun in the same month. More short terms are no rate rise."""
    # Lengths are grouped by doubling, from 0 for one day to 9 for a year.
    length = np.round(np.log2(np.clip(days, 1, YEAR_DAYS) / YEAR_DAYS * 512)).astype(int)

    def mean_by(codes: Ints, values: Floats) -> Floats:
        totals = np.bincount(codes, weight * values)
        weights = np.bincount(codes, weight)
        return np.asarray(np.divide(totals, weights, out=np.ones(len(totals)), where=weights > 0)[codes])

    loading = np.ones(len(ratio))
    for _ in range(_SWEEPS):
        loading = mean_by(length, ratio / mean_by(month, ratio / loading))
    return loading


def _level_table(level: RateLevel, declared: Floats) -> pl.DataFrame:
    declared_level = level.terms / total_by(level.bucket, declared, len(level.terms))
    columns = {
        "from_date": level.since,
        "terms": level.terms,
        "measured": np.exp(level.measured) * declared_level,
        "standard_error": level.error,
        "declared": declared_level,
        "used": np.exp(level.fitted) * declared_level,
    }
    return RATE_LEVEL.shaped(pl.DataFrame(columns))
