"""The book by accident month. Two reviews cut their years at different dates, but they share their months."""

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.periods import month_start
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.rates.schemas import ACCIDENT_MONTHS

c = pl.col


def accident_months(
    book: Book,
    premiums: Columns,
    pure_premium: Floats,
    capped_claims: pl.DataFrame,
    adjusted: pl.DataFrame,
    large_losses: pl.DataFrame,
    development: pl.DataFrame,
) -> pl.DataFrame:
    """`accident_months`. `premiums` is `current_premium`, and the other tables are on the release basis."""
    if not premiums.height:
        return ACCIDENT_MONTHS.from_rows([])

    def earned(yearly: Floats) -> Floats:
        return _spread(book, yearly[book.term] * book.exposure)

    exposure = book.monthly_exposure.sum(axis=0)
    modelled = earned(pure_premium)
    unknown = modelled * _unknown_share(book, adjusted, large_losses, development)
    first_days = [month_start(book.valuation_date, -age) for age in range(book.month_count)]
    columns = {
        "month": first_days if book.is_dated else None,
        "is_latest": book.latest @ book.monthly_exposure > 0,
        "exposure": exposure,
        "charged": earned(premiums["charged"].to_numpy()) if book.has_premium else None,
        "premium": earned(premiums["rate"].to_numpy()),
        "modelled": modelled,
        "ultimate": _reported(book, capped_claims) + unknown,
    }
    return ACCIDENT_MONTHS.shaped(pl.DataFrame(columns).filter(exposure > 0).reverse())


def _spread(book: Book, by_row: Floats) -> Floats:
    """Each row's value spread over its days, and added up by month. A book without dates has one month."""
    if not book.is_dated:
        return np.array([by_row.sum()])
    # `by_month` drops what is negative, as a month of recoveries is, so the two signs go apart.
    gains = book.by_month(np.maximum(by_row, 0))[0]
    return np.asarray(gains - book.by_month(np.maximum(-by_row, 0))[0] if by_row.min() < 0 else gains)


def _reported(book: Book, claims: pl.DataFrame) -> Floats:
    """The whole cost reported. Claims without dates are spread over their rows' cover."""
    amount = claims["claim_amount"].to_numpy()
    if book.is_dated and not claims["date"].null_count():
        return total_by(book.age_of(claims["date"]), amount, book.month_count)
    return _spread(book, total_by(claims["experience_row"].to_numpy(), amount, len(book.exposure)))


def _unknown_share(book: Book, adjusted: pl.DataFrame, large_losses: pl.DataFrame, development: pl.DataFrame) -> Floats:
    """Each month's cost still to come, at its own cost level, over its modelled cost at the priced level.

    For a peril it is level x ((1 - capped share known) + excess load x (1 - excess share known)) / the whole load.
    """
    to_come = np.zeros(book.month_count)
    whole = 0.0
    for loads in large_losses.to_dicts():
        blocks = adjusted.filter(peril=loads["peril"])
        exposure = book.monthly_exposure[blocks["block"].to_numpy()]
        level = blocks["cost_level"].to_numpy() @ exposure / np.maximum(exposure.sum(axis=0), 1e-300)
        unknown = (1 - c("cost_share")) + loads["excess_load"] * (1 - c("excess_share"))
        capped = blocks["projected_cost"].to_numpy().sum()
        to_come += capped * level * development.filter(peril=loads["peril"]).select(unknown).to_series().to_numpy()
        whole += capped * (1 + loads["excess_load"] + loads["catastrophe_load"]) * (1 + loads["set_aside_cost_load"])
    return to_come / max(whole, 1e-300)
