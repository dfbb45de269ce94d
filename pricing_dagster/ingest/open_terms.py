"""The end of a term that is still in force, where the file leaves it empty."""

from datetime import date

import polars as pl

from pricing_dagster.ingest.settings import Policies

_SAME_LENGTH = 3  # days, as months and years differ
c = pl.col


def close_open_terms(terms: pl.DataFrame, policies: Policies, today: date) -> tuple[pl.DataFrame, list[str]]:
    """Give an end to the rows marked `is_open`. Any left without one are set aside as invalid_dates.

    Where most terms have one length, an open one has it too, if that leaves it in force. Where they do not, cover runs
    on to the policy's next row, or past the extract. But then no amount for the whole term could be earned by time.
    """
    start = c("start_date")
    last_start = start.filter(start <= today).max()
    if not terms["is_open"].any():
        return terms.drop("is_open"), []
    days = (c("end_date") - start).dt.total_days()
    usual, share = terms.select(days.median(), share=((days - days.median()).abs() <= _SAME_LENGTH).mean()).row(0)
    if usual and share >= 0.5:
        end = start + pl.duration(days=round(usual))
        end, how = pl.when(end >= last_start).then(end), f"for the usual {usual:.0f} days"
    elif policies.spreads_an_amount:
        return terms.drop("is_open"), []
    else:
        following = start.shift(-1).over("policy_id", order_by="start_date")
        beyond = pl.max_horizontal(start, last_start).dt.offset_by("1y")
        end, how = pl.coalesce(following, beyond), "until the policy's next row, or past the extract's end"
    closed = terms.with_columns(end_date=pl.when("is_open").then(end).otherwise("end_date")).drop("is_open")
    count = terms["end_date"].null_count() - closed["end_date"].null_count()
    return closed, [f"{count:,} terms have no end date, and are taken to be in force {how}."] if count else []
