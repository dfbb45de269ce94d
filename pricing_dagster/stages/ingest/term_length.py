"""How long the book's policies run, as its own rows show, and when each row's term began."""

from datetime import date

import polars as pl

from pricing_dagster.core.arrays import weighted_quantile
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.periods import MONTH_DAYS, month_start

A_YEAR = 12.0
_LONGEST = 60  # months; a longer term is open-ended, and is repriced each year
_USUAL = 0.1  # of cover. Adjustments and cancellations spread over every length, and none has so much.
_DAYS_OFF = 3
c = pl.col


def term_months(raw_policies: Columns, valuation: date) -> float:
    """The usual lengths among the latest year's terms as they were written, averaged by the cover that they give."""
    terms = raw_policies.frame(["start_date", "end_date", "term_share"])
    terms = terms.filter(c("start_date") <= valuation, c("end_date") > c("start_date"), c("term_share") > 0)
    if terms.is_empty():
        return A_YEAR
    year_ago = month_start(terms.select(c("start_date").max()).item(), -11)
    months = (c("end_date") - c("start_date")).dt.total_days() / c("term_share") / MONTH_DAYS
    months = pl.when(months > _LONGEST + 1).then(A_YEAR).otherwise(months)
    lengths = terms.filter(c("start_date") >= year_ago).group_by(months=months).len().sort("months")
    lengths = lengths.with_columns(cover=c("months") * c("len") / c("months").dot("len"))

    whole = lengths.filter((c("months") - c("months").round()).abs() * MONTH_DAYS <= _DAYS_OFF, c("months") > 0.5)
    usual = whole.group_by(c("months").round(), maintain_order=True).agg(c("cover").sum()).filter(c("cover") >= _USUAL)
    if usual.height:
        return round(float(usual.select(c("months").dot("cover") / c("cover").sum()).item()), 1)
    # Rows cut at each year's end have every length, and only the longest show the term's.
    return round(float(weighted_quantile(lengths["months"].to_numpy(), lengths["cover"].to_numpy(), 0.9)), 1)


def written_on(rows: pl.DataFrame, months: float) -> pl.Series:
    """The day that each row's term began. A row that carries on after an adjustment keeps that day's rates.

    `rows` has policy, start_date and end_date, in order. A short row that follows on from another is dated from the
    last anniversary of the policy's first row, or of its latest whole one.
    """
    term = months * MONTH_DAYS
    days = (c("end_date") - c("start_date")).dt.total_days()
    is_whole = days >= term - _DAYS_OFF
    if months != A_YEAR:  # the book may mix lengths
        is_whole |= pl.any_horizontal((days - usual * MONTH_DAYS).abs() <= _DAYS_OFF for usual in (1, 3, 6))
    follows = ((c("policy") == c("policy").shift()) & (c("start_date") <= c("end_date").shift())).fill_null(False)
    # A short row on the extract's first day was probably cut there, so its end is the anniversary.
    is_cut = ~is_whole & (c("start_date") == c("start_date").min())
    anchor = pl.when(is_whole | ~follows).then(pl.when(is_cut).then("end_date").otherwise("start_date")).forward_fill()
    since = (c("start_date") - anchor).dt.total_days().clip(0)
    into_term = since - ((since + 2 * _DAYS_OFF) / term).floor() * term
    earlier = pl.duration(days=pl.when(into_term > 2 * _DAYS_OFF).then(into_term.round()).otherwise(0))
    return rows.select(c("start_date") - earlier).to_series()
