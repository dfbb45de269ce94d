"""Earned exposure, premium and claims by term and window, and the account of everything else."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.periods import DAY, Quarter, month_start
from pricing_dagster.stages.ingest.excluded_claims import contested_claims
from pricing_dagster.stages.ingest.fault_columns import claim_columns, term_columns
from pricing_dagster.stages.ingest.matching import match_claims
from pricing_dagster.stages.ingest.reconciliation import read_and_unearned, reconcile, set_aside_rows
from pricing_dagster.stages.ingest.schemas import EXPERIENCE, USED_CLAIMS, ExtractRow
from pricing_dagster.stages.ingest.settings import Claims, DataQuality, Policies
from pricing_dagster.stages.ingest.sources import PART_ROWS
from pricing_dagster.stages.ingest.terms import assess_terms
from pricing_dagster.stages.ingest.windows import make_periods, valuation_date

c = pl.col


@dataclass(frozen=True)
class Earned:
    """The tables that earning gives."""

    periods: pl.DataFrame
    experience: pl.DataFrame
    used_claims: pl.DataFrame
    set_aside: pl.DataFrame
    reconciliation: pl.DataFrame


def earn(
    raw_policies: Columns,
    raw_claims: pl.DataFrame,
    excluded_rows: pl.DataFrame,
    extract: ExtractRow,
    policies: Policies,
    claim_settings: Claims,
    quality: DataQuality,
    quarter: Quarter,
    buffer_months: int,
) -> Earned:
    """Cut the book at the valuation date, and account for each row as used, not yet earned, set aside or excluded."""
    valuation = valuation_date(asdict(extract), quarter)
    dated = extract.dated_claims
    excluded_terms = excluded_rows.filter(file="policies")
    terms = assess_terms(raw_policies, excluded_terms, policies, extract, valuation)
    is_contested = contested_claims(raw_claims, raw_policies, excluded_terms, dated)
    claims = match_claims(raw_claims, terms.with_columns(raw_policies["match_key"]), is_contested, dated, valuation)
    term_column = term_columns(policies, extract.headings("policies"))
    claims_file = "policies" if claim_settings.per_policy else "claims"
    claim_column = claim_columns(policies, claim_settings, extract.headings(claims_file))
    aside = set_aside_rows(terms, claims, excluded_rows, quality, term_column, claim_column)
    terms = terms.drop("end_date", "cover_end", "term_share", "elapsed")
    usable = _usable(terms.with_columns(raw_policies["group"]))
    first_day = usable.select(c("start_date").min()).item()
    last_day = valuation if dated else _last_day_in_full(terms, usable, valuation)
    read = read_and_unearned(terms, claims, excluded_rows)
    del terms
    periods = make_periods(policies.time, first_day, last_day, valuation, buffer_months)
    parts = [_slices(part, periods, split=dated) for part in list(usable.iter_slices(PART_ROWS)) or [usable]]
    del usable
    used = _place_claims(claims.filter(c("fault").is_null() & ~c("later")), pl.concat(parts), periods, dated)
    experience = pl.concat(_with_claims(parts, used))
    return Earned(_with_totals(periods, experience), experience, used, aside, reconcile(read, experience, used, aside))


def _with_claims(parts: list[pl.DataFrame], used: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Part by part, as a column added to the whole would have all the others copied."""
    first = 0
    for part in parts:
        own = used.filter(c("experience_row").is_between(first, first + part.height, "left"))
        rows = own["experience_row"].to_numpy() - first
        totals = {name: total_by(rows, own[name].to_numpy(), part.height) for name in ("claim_count", "claim_amount")}
        yield EXPERIENCE.shaped(part.with_columns(**totals))
        first += part.height


def _last_day_in_full(terms: pl.DataFrame, usable: pl.DataFrame, valuation: date) -> date:
    """Where unfinished terms were left out, the years end before they begin, so that the latest is a whole one."""
    last_start = usable.select(c("start_date").max()).item() or valuation
    left_out = terms.filter(c("fault").is_null(), c("start_date").is_between(last_start, valuation, "right"))
    first = left_out.select(c("start_date").min()).item()
    return max(month_start(first) - DAY, last_start) if first else valuation


def _with_totals(periods: pl.DataFrame, experience: pl.DataFrame) -> pl.DataFrame:
    window = experience["window"].to_numpy()
    measures = ("exposure", "premium", "claim_count", "claim_amount")
    known = (name for name in measures if not experience[name].null_count())
    return periods.with_columns(
        **{name: total_by(window, experience[name].to_numpy(), periods.height) for name in known}
    )


def _window_of(day: pl.Expr, periods: pl.DataFrame) -> pl.Expr:
    if periods["start_date"].null_count():
        return pl.lit(0, pl.Int32)
    return pl.lit(periods["start_date"]).search_sorted(day, side="right").cast(pl.Int32) - 1


def _usable(terms: pl.DataFrame) -> pl.DataFrame:
    """The terms with no fault and some earned cover. A policy with no group is a group of its own."""
    earned = terms.select(
        "policy_row",
        c("policy").cast(pl.Int32),
        "group",
        "start_date",
        "earned_to",
        exposure=c("exposure") * c("earned"),
        premium="premium_earned",
    ).filter(terms["fault"].is_null() & (terms["earned"] > 0))
    group = pl.coalesce(c("group").rank("dense").cast(pl.Int32), -1 - c("policy"))
    return earned.with_columns(group=group.rank("dense").cast(pl.Int32) - 1)


def _slices(terms: pl.DataFrame, periods: pl.DataFrame, split: bool) -> pl.DataFrame:
    """A term is cut at each window's edge if its claims are dated, and otherwise stays in the window it starts in."""
    terms = terms.with_columns(window=_window_of(c("start_date"), periods))
    if not split:
        return terms.rename({"start_date": "from_date", "earned_to": "to_date"})
    last = _window_of(c("earned_to") - pl.duration(days=1), periods)
    slices = terms.with_columns(window=pl.int_ranges("window", last + 1, dtype=pl.Int32)).explode("window")
    slices = slices.with_columns(
        from_date=pl.max_horizontal("start_date", pl.lit(periods["start_date"]).gather(c("window"))),
        to_date=pl.min_horizontal("earned_to", pl.lit(periods["end_date"]).gather(c("window"))),
    )
    share = (c("to_date") - c("from_date")).dt.total_days() / (c("earned_to") - c("start_date")).dt.total_days()
    return slices.with_columns(c("exposure", "premium") * share).drop("start_date", "earned_to")


def _place_claims(claims: pl.DataFrame, experience: pl.DataFrame, periods: pl.DataFrame, dated: bool) -> pl.DataFrame:
    """A term's slices are consecutive rows, one for each window from its first."""
    row = np.searchsorted(experience["policy_row"].to_numpy(), claims["policy_row"].to_numpy())
    if dated:
        claim_window = claims.select(_window_of(c("date"), periods)).to_series().to_numpy()
        row = row + claim_window - experience["window"].to_numpy()[row]
    return USED_CLAIMS.shaped(claims.with_columns(experience_row=row))
