"""Reading a project's policies and claims."""

import json
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import SettingsError, raise_all
from pricing_dagster.core.packing import release_memory
from pricing_dagster.core.periods import Quarter
from pricing_dagster.stages.ingest.book_files import Uses, read_book_files
from pricing_dagster.stages.ingest.cells import Typed
from pricing_dagster.stages.ingest.last_day import last_day
from pricing_dagster.stages.ingest.mapping import has_dated_claims, map_book, outcome_columns
from pricing_dagster.stages.ingest.schemas import EXTRACT, FILE_PREFIX, ExtractRow
from pricing_dagster.stages.ingest.settings import Claims, Policies
from pricing_dagster.stages.ingest.sources import ROW


@dataclass(frozen=True)
class Extract:
    """`problems` are unreadable feature cells. They stop a run, but `pricing check` goes on to look for more."""

    raw_policies: Columns
    raw_claims: pl.DataFrame
    extract: pl.DataFrame
    excluded_rows: pl.DataFrame
    problems: list[str]


def read_extract(
    folder: Path,
    policies: Policies,
    claims: Claims,
    uses: Uses,
    valuation_date: date | None,
    quarter: Quarter,
    today: date,
) -> Extract:
    """Read and map both files, and work out the day that they run to, unless `valuation_date` gives it."""
    policy_file, excluded_by, claim_file, problems = read_book_files(folder, policies, claims, uses, quarter)
    raw_policies, raw_claims, excluded_rows, notes = map_book(
        policy_file, excluded_by, claim_file, policies, claims, _columns_kept(policy_file, claims, uses)
    )
    day, origin = (
        (valuation_date, "valuation_date") if valuation_date else last_day(raw_policies, raw_claims, policies, today)
    )
    if policies.time == "dates" and not (claims.date or valuation_date):
        notes.append(
            f"Claims have no dates, so all are taken to have happened by {day}. If they run later, set valuation_date."
        )
    sources = {role: _description(file) for role, file in (("policies", policy_file), ("claims", claim_file)) if file}
    del policy_file, excluded_by, claim_file
    release_memory()
    raw_policies = _only_what_is_read(raw_policies, uses, day, probe=not problems)
    row = ExtractRow(
        time=policies.time,
        dated_claims=has_dated_claims(policies, claims),
        extract_date=day,
        extract_date_from=origin,
        runs_later=_has_claims_after(day, raw_policies, raw_claims, claims),
        sources=json.dumps(sources),
        notes=json.dumps(notes),
    )
    return Extract(raw_policies, raw_claims, EXTRACT.from_rows([asdict(row)]), excluded_rows, problems)


def _has_claims_after(day: date, raw_policies: Columns, raw_claims: pl.DataFrame, claims: Claims) -> bool:
    """An undated claim is known to be later only if its term starts later."""
    if claims.date:
        return bool((raw_claims["date"] > day).any())
    later = raw_policies[(raw_policies["start_date"] > day).arg_true()]
    return any(later[key].is_in(raw_claims[key].implode()).any() for key in ("policy_row", "match_key"))


def _columns_kept(file: Typed, claims: Claims, uses: Uses) -> list[str]:
    """The features and, if there are transforms, all that they could read."""
    columns = [name for name in file.rows.columns if name != ROW]
    outcomes = outcome_columns(claims, columns)
    raise_all(
        (
            f"review.yaml: {name!r} is an outcome (claims.per_policy). Remove it from features and protected."
            for name in uses.features
            if name in outcomes
        ),
        SettingsError,
    )
    return sorted(
        name for name in columns if name not in outcomes and (uses.quoted is not None or name in uses.features)
    )


def _only_what_is_read(raw_policies: Columns, uses: Uses, day: date, *, probe: bool) -> Columns:
    """Names and addresses stay out of the store. An extract with problems is never stored, so it needs no `probe`."""
    own = {name.removeprefix(FILE_PREFIX): name for name in raw_policies.columns if name.startswith(FILE_PREFIX)}
    unnamed = [name for name in own if name not in (*uses.features, *(uses.quoted or ()))]
    if not unnamed or not probe:
        return raw_policies
    has_begun = (raw_policies["start_date"] <= day).fill_null(True)
    is_used = has_begun & raw_policies["policy_id"].is_not_null() & (raw_policies["exposure"] > 0)
    visible = raw_policies.named(own).without(*uses.protected)[is_used.arg_true()]
    unread = uses.unread(visible, unnamed) if visible.height else unnamed
    return raw_policies.without(*(own[name] for name in unread))


def _description(file: Typed) -> dict[str, object]:
    source = file.source
    return {
        "name": source.name,
        "delta_version": source.version,
        "skipped": source.skipped,
        "reading": asdict(file.reading),
    }
