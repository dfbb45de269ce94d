"""When each term starts and ends, and the exposure that follows from that."""

import polars as pl

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.ingest.exclusions import STAYS
from pricing_dagster.stages.ingest.expressions import unreadable
from pricing_dagster.stages.ingest.open_terms import close_open_terms
from pricing_dagster.stages.ingest.roles import Roles
from pricing_dagster.stages.ingest.settings import Policies
from pricing_dagster.stages.ingest.terms import is_for_part

c = pl.col


def term_dates(roles: Roles, policies: Policies) -> dict[str, pl.Expr]:
    """The start, end and cancellation dates as the file gives them. A year runs from 1 January to the next."""
    if policies.year:
        year = roles.number(policies.year, "year")
        _refuse_numbered_years(roles.select(year=year)["year"], policies.year)
        year = pl.when(year.is_between(1901, 2999) & (year == year.floor())).then(year).cast(pl.Int32)
        return {
            "start_date": pl.date(year, 1, 1),
            "end_date": pl.date(year + 1, 1, 1),
            "cancelled": pl.lit(None, pl.Date),
        }
    dates = {key: roles.date(getattr(policies, key), key) for key in ("start_date", "end_date")}
    if policies.end_date:
        dates["is_open"] = roles.is_empty(policies.end_date, "end_date")
    if policies.cancel_date:  # not knowing when a term was cancelled is not knowing when it ended
        is_known = ~pl.lit(unreadable(policies.cancel_date, roles.typed))
        dates |= {"end_date": pl.when(is_known).then(dates["end_date"]), "is_open": is_known & dates["is_open"]}
    return dates | {"cancelled": roles.date(policies.cancel_date, "cancel_date")}


def _refuse_numbered_years(years: pl.Series, mapping: str) -> None:
    if years.count() and years.drop_nulls().is_between(0, 99).all():
        raise SettingsError(
            f"review.yaml: policies.year ({mapping}) runs from {years.min():g} to {years.max():g}, and trend needs "  # type: ignore[str-bytes-safe]
            f"calendar years. If year 1 is 2021, write `year: {mapping} + 2020`."
        )


def _renews_the_day_after(terms: pl.DataFrame) -> bool:
    """Whether most renewals start on the day after the last term's end date."""
    ordered = terms.select(c("policy_id").hash(), "start_date", "end_date").sort("policy_id", "start_date")
    is_renewed = c("policy_id").shift(-1) == c("policy_id")
    gap = pl.when(is_renewed).then((c("start_date").shift(-1) - c("end_date")).dt.total_days())
    renewals, day_after, same_day = ordered.select(
        renewals=is_renewed.sum(), day_after=(gap == 1).sum(), same_day=(gap == 0).sum()
    ).row(0)
    return bool(day_after > max(same_day, renewals / 2))


def close_terms(terms: pl.DataFrame, policies: Policies) -> tuple[pl.DataFrame, list[str]]:
    """Make each end date the first day without cover, and give each term its exposure.

    What the file leaves unsaid is worked out from the terms that stay, which have no `rule`.
    """
    if policies.time != "dates":
        return terms.with_columns(term_share=1.0).drop("cancelled"), []
    terms, notes = close_open_terms(terms, policies)
    inclusive = policies.end_inclusive
    if inclusive is None:
        inclusive = _renews_the_day_after(terms.filter(STAYS))
        if inclusive:
            notes.append(
                "Renewals start the day after the end date, so end dates count as covered (policies.end_inclusive)."
            )
    start = c("start_date")
    last_day = pl.duration(days=1 if inclusive else 0)
    written_end = c("end_date") + last_day
    cancelled = c("cancelled") + last_day
    end = pl.when(cancelled < written_end).then(pl.max_horizontal(cancelled, start)).otherwise(written_end)
    days = (end - start).dt.total_days()
    span = pl.when(days >= 0).then(days / (start.dt.offset_by("1y") - start).dt.total_days())
    written_days = (written_end - start).dt.total_days()
    share = (days / written_days).fill_nan(1.0)
    exposure = c("exposure") if policies.exposure else span
    if policies.exposure and policies.cancel_date and not is_for_part(terms.filter(STAYS), days, written_days):
        exposure = exposure * share.fill_null(1.0)
        notes.append("Exposure is for the term as written, so it is cut at policies.cancel_date.")
    return terms.with_columns(end_date=end, exposure=exposure, term_share=share).drop("cancelled"), notes
