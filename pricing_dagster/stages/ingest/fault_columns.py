"""Which of a file's own columns holds the fault of a row that is set aside.

Each function gives an expression for the headings, joined by commas, and never for a cell's value. Where a role is
mapped to several columns, as an id or a sum may be, all of them are named.
"""

from collections.abc import Collection, Iterable

import polars as pl

from pricing_dagster.stages.ingest.expressions import columns_of
from pricing_dagster.stages.ingest.mapping import match_columns
from pricing_dagster.stages.ingest.matching import COST_WITHOUT_CLAIM, INVALID_COUNT
from pricing_dagster.stages.ingest.settings import Claims, Policies

c = pl.col
# A mapping from review.yaml, and the rows on which it is at fault.
_Suspect = tuple[str | None, pl.Expr]


def term_columns(policies: Policies, headings: Collection[str]) -> pl.Expr:
    """For the rows of `assess_terms`. Repeats and overlaps lie between two rows, so they have no column."""
    misdated = c("fault") == "invalid_dates"
    no_start = c("start_date").is_null()
    no_end = c("end_date").is_null()
    ends_before_start = c("end_date") < c("start_date")
    suspects: list[_Suspect] = [(mapping, c("fault") == "missing_id") for mapping in policies.id]
    suspects += [
        (policies.year, misdated),
        (policies.start_date, misdated & (no_start | ends_before_start)),
        (policies.end_date, misdated & (no_end | ~no_start)),
        (policies.cancel_date, misdated & no_end),  # an unreadable cancellation also leaves the end unknown
        (policies.exposure, c("fault") == "invalid_exposure"),
        (policies.premium, c("fault") == "invalid_premium"),
    ]
    return _headings_of(suspects, headings)


def claim_columns(policies: Policies, claims: Claims, headings: Collection[str]) -> pl.Expr:
    """For the rows of `match_claims`. A claim that leaves with its term has no column: the fault is the term's."""
    invalid = c("fault") == "invalid_claims"
    unmatched = c("fault") == "unmatched_claims"
    no_amount = c("claim_amount").is_null()
    suspects: list[_Suspect] = [
        (mapping, unmatched & ~c("outside_cover")) for mapping in match_columns(policies, claims)
    ]
    if policies.time != "none":
        suspects.append((claims.date, (invalid & c("date").is_null()) | (unmatched & c("outside_cover"))))
    suspects += [(mapping, invalid & no_amount) for mapping in claims.amount]
    for name, peril in claims.per_policy.items():
        in_peril = invalid & (c("peril") == name)
        suspects.append((peril.count, in_peril & (INVALID_COUNT | COST_WITHOUT_CLAIM)))
        suspects.append((peril.amount, in_peril & (no_amount | COST_WITHOUT_CLAIM)))
    return _headings_of(suspects, headings)


def _headings_of(suspects: Iterable[_Suspect], headings: Collection[str]) -> pl.Expr:
    at_fault: dict[str, list[pl.Expr]] = {}
    for mapping, rows in suspects:
        for heading in columns_of(mapping, headings) if mapping else []:
            at_fault.setdefault(heading, []).append(rows)
    if not at_fault:
        return pl.lit(None, pl.String)
    named = [pl.when(pl.any_horizontal(rows)).then(pl.lit(heading)) for heading, rows in at_fault.items()]
    return pl.concat_str(named, separator=", ", ignore_nulls=True).replace("", None)
