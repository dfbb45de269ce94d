"""The end of a term that is still in force, where the file leaves it empty."""

import polars as pl

from pricing_dagster.core.periods import MONTH_DAYS
from pricing_dagster.stages.ingest.exclusions import STAYS
from pricing_dagster.stages.ingest.settings import Policies

_SAME_LENGTH = 3  # days, as months and years differ
_COMMON = 0.08  # of terms. Cancellations leave fewer than this at any one length.
_BOOKED_AHEAD = 0.01  # of starts may be after the extract was taken
c = pl.col


def _common_lengths(terms: pl.DataFrame) -> pl.DataFrame:
    """The `days` and `share` of each whole number of months that many finished terms ran for."""
    closed = terms.select(days=(c("end_date") - c("start_date")).dt.total_days()).drop_nulls()
    months = (c("days") / MONTH_DAYS).round()
    whole = closed.filter(months > 0, (c("days") - months * MONTH_DAYS).abs() <= _SAME_LENGTH)
    lengths = whole.group_by(months=months).agg(c("days").median(), share=pl.len() / max(closed.height, 1))
    return lengths.filter(c("share") >= _COMMON)


def close_open_terms(terms: pl.DataFrame, policies: Policies) -> tuple[pl.DataFrame, list[str]]:
    """Give an end to the rows marked `is_open`. Any left without one are set aside as invalid_dates.

    Where terms have one length, an open one has it too, if that leaves it in force. Where they have none, cover runs
    on to the policy's next row, or past the extract. But then no amount for the whole term could be earned by time.
    """
    if not terms["is_open"].any():
        return terms.drop("is_open"), []
    start = c("start_date")
    last_start = start.filter(STAYS).to_physical().quantile(1 - _BOOKED_AHEAD, "lower").cast(pl.Int32).cast(pl.Date)
    lengths = _common_lengths(terms.filter(STAYS))
    if lengths.height == 1 and lengths["share"][0] >= 0.5:
        usual = round(lengths["days"][0])
        end = start + pl.duration(days=usual)
        end = pl.when((end >= last_start) | c("cancelled").is_not_null()).then(end)
        how = f"for the usual {usual} days"
    elif lengths["share"].sum() < 0.5 and not policies.spreads_an_amount:
        following = start.shift(-1).over("policy_id", order_by="start_date")
        beyond = pl.max_horizontal(start, last_start).dt.offset_by("2y")
        end = pl.coalesce(following, beyond)
        how = "until the policy's next row, or past the extract's end"
    else:
        return terms.drop("is_open"), []
    closed = terms.with_columns(end_date=pl.when("is_open").then(end).otherwise("end_date")).drop("is_open")
    count = (terms["end_date"].is_null() & closed["end_date"].is_not_null() & terms["rule"].is_null()).sum()
    return closed, [f"{count:,} terms have no end date, and are taken to be in force {how}."] if count else []
