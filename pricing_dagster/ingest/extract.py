"""Reading a project's policies and claims, and working out the day that they run to."""

import json
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl

from pricing_dagster.errors import DataError, SettingsError, suggestion
from pricing_dagster.ingest.cells import Reading, Typed, type_columns
from pricing_dagster.ingest.expressions import columns_of, names_in
from pricing_dagster.ingest.mapping import map_book, match_columns, outcome_columns
from pricing_dagster.ingest.schemas import EXTRACT
from pricing_dagster.ingest.settings import Claims, Format, Policies, Query
from pricing_dagster.ingest.sources import ROW, read_source
from pricing_dagster.periods import Quarter

Roles = list[tuple[str | None, str]]


@dataclass(frozen=True)
class Uses:
    """The policy file's columns that later stages read. `quoted` is every string in the transforms, if any."""

    numeric: list[str]
    categorical: list[str]
    protected: list[str]
    quoted: list[str] | None = None


@dataclass(frozen=True)
class Extract:
    raw_policies: pl.DataFrame
    raw_claims: pl.DataFrame
    extract: pl.DataFrame


def read_extract(
    folder: Path, policies: Policies, claims: Claims, uses: Uses, valuation_date: date | None, quarter: Quarter, today: date
) -> Extract:
    match = match_columns(policies, claims)
    roles: Roles = [(name, "text") for name in (*policies.id, policies.group, *match.values())]
    roles += [(name, "date") for name in (policies.start_date, policies.end_date, policies.cancel_date)]
    roles += [(name, "number") for name in (policies.exposure, policies.premium)] + [(policies.year, "integer")]
    roles += [(name, "number") for peril in claims.per_policy.values() for name in (peril.count, peril.amount)]
    policy_file = _read(folder, policies.source, policies.format, "policies", quarter, roles, uses)
    claim_file = None
    if claims.source is not None:
        roles = [(ours, policy_file.reading.kinds.get(theirs, "text")) for ours, theirs in match.items()]
        roles = [(name, "date" if kind == "date" else "text") for name, kind in roles]
        roles += [(name, "text") for name in (*claims.id, claims.peril, claims.event)]
        roles += [(name, "date") for name in (claims.date, claims.report_date, claims.transaction_date, claims.valued_on)]
        roles += [(name, "number") for name in claims.amount]
        claim_file = _read(folder, claims.source, claims.format, "claims", quarter, roles, Uses([], [], []))
    keep = _columns_kept(policy_file, claims, uses)
    raw_policies, raw_claims, notes = map_book(policy_file, claim_file, policies, claims, keep)
    day, origin = (valuation_date, "valuation_date") if valuation_date else _last_day(raw_policies, raw_claims, policies, today)
    claimed = raw_policies.filter(
        pl.col("policy_row").is_in(raw_claims["policy_row"].implode()) | pl.col("match_key").is_in(raw_claims["match_key"].implode())
    )
    files = {"policies": policy_file, "claims": claim_file}
    facts = {
        "time": policies.time,
        "dated_claims": bool(claims.date) and policies.time != "none",
        "extract_date": day,
        "extract_date_from": origin,
        "runs_later": bool((claimed["start_date"] > day).any()),
        "sources": json.dumps({role: _description(file) for role, file in files.items() if file}),
        "notes": json.dumps(notes),
    }
    return Extract(raw_policies, raw_claims, EXTRACT.from_rows([facts]))


def _read(folder: Path, source: str | Query, form: Format, section: str, quarter: Quarter, roles: Roles, uses: Uses) -> Typed:
    if isinstance(source, Query):
        source = source.model_copy(update={"query": source.query.replace("{quarter}", str(quarter))})
    else:
        source = source.replace("{quarter}", str(quarter))
    mappings = [mapping for mapping, _ in roles if mapping]
    features = [*uses.numeric, *uses.categorical, *uses.protected]
    wanted = [*(name for mapping in mappings for name in names_in(mapping)), *features, *form.types, *(uses.quoted or ())]
    file = read_source(folder, source, form, wanted, f"{section}.format.")
    if file.cells.is_empty():
        raise DataError(f"{file.name} has no rows. Export it again.")
    columns = file.cells.columns
    for name in (name for name in form.types if name not in columns):
        raise SettingsError(f"review.yaml: {section}.format.types names {name!r}, not a column of {file.name}. {suggestion(name, columns)}")
    computed = {name for mapping in mappings if mapping not in columns for name in columns_of(mapping, columns)}
    quoted = set(uses.quoted or ())
    # A level or an id is text, unless an expression or a transform may want to compute with it.
    kinds = {name: "text" for name in (*uses.categorical, *uses.protected) if name not in computed | quoted}
    kinds |= {name: "integer" for name in uses.numeric if name in columns}
    kinds |= {name: kind for name, kind in roles if name in columns and name and (kind != "text" or name not in computed | quoted)}
    needed = {*kinds, *computed, *quoted}
    if uses.quoted is None:  # nothing can read the other columns, so no time is spent on them
        kinds = {name: "text" for name in columns if name not in computed and file.cells[name].dtype == pl.String} | kinds
    typed = type_columns(file, form, kinds, needed, Reading())
    mapped = {name for mapping in mappings for name in columns_of(mapping, columns)}
    typed.require_readable([name for name in (*features, *quoted) if name not in mapped])
    return typed


def _columns_kept(file: Typed, claims: Claims, uses: Uses) -> list[str]:
    """Without transforms only the features are stored, so names and addresses stay out of the store."""
    columns = [name for name in file.rows.columns if name != ROW]
    outcomes = outcome_columns(claims, columns)
    for key, names in (("features.numeric", uses.numeric), ("features.categorical", uses.categorical), ("protected", uses.protected)):
        for name in names:
            if name in outcomes:
                raise SettingsError(f"review.yaml: {key} names {name!r}, which is an outcome (claims.per_policy). Remove it.")
            if name not in columns and (uses.quoted is None or key == "protected"):
                raise SettingsError(f"review.yaml: {key} names {name!r}, which is not a column of {file.source.name}. {suggestion(name, columns)}")
    used = {*uses.numeric, *uses.categorical, *uses.protected}
    return sorted(name for name in columns if name not in outcomes and (uses.quoted is not None or name in used))


def _description(file: Typed) -> dict[str, Any]:
    source = file.source
    return {"name": source.name, "delta_version": source.version, "skipped": source.skipped, "reading": asdict(file.reading)}


def _last_day(raw_policies: pl.DataFrame, raw_claims: pl.DataFrame, policies: Policies, today: date) -> tuple[date, str]:
    """Never an end date: terms in force run past the day that the extract was taken."""
    if policies.time == "none":
        return Quarter.last_completed(today).end, "the last completed quarter, as the data has no dates"
    days = pl.concat([raw_policies["start_date"], *([] if policies.year else [raw_claims["date"]])])
    latest = days.filter(days <= today).max()
    if not isinstance(latest, date):
        raise DataError(f"No policy starts on or before today. Check policies.{'year' if policies.year else 'start_date'} in review.yaml.")
    if policies.year:
        return min(date(latest.year, 12, 31), today), "the data's last year"
    return latest, "the latest claim or start date"
