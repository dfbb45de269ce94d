"""Reading a project's policies and claims."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, NoExtractError, PricingError, SettingsError, raise_all
from pricing_dagster.core.packing import release_memory
from pricing_dagster.core.periods import Quarter
from pricing_dagster.stages.ingest.cells import Reading, Typed, type_columns
from pricing_dagster.stages.ingest.expressions import columns_of, names_in, unknown_columns
from pricing_dagster.stages.ingest.last_day import last_day
from pricing_dagster.stages.ingest.mapping import map_book, match_columns, outcome_columns
from pricing_dagster.stages.ingest.schemas import EXTRACT, FILE_PREFIX
from pricing_dagster.stages.ingest.settings import Claims, Format, Policies, Query
from pricing_dagster.stages.ingest.sources import ROW, read_parts, stacked

_POLICY_KINDS = {"id": "text", "group": "text", "year": "integer", "exposure": "number", "premium": "number"}
_POLICY_KINDS |= dict.fromkeys(("start_date", "end_date", "cancel_date"), "date")
_CLAIM_KINDS = {"id": "text", "peril": "text", "event": "text", "amount": "number"}
_CLAIM_KINDS |= dict.fromkeys(("date", "report_date", "transaction_date", "valued_on"), "date")


@dataclass(frozen=True)
class _Role:
    key: str
    mapping: str
    kind: str


@dataclass(frozen=True)
class Uses:
    """The policy file's columns that later stages read. `quoted` is every string in the transforms, if any.

    `unread` is given some rows and some of their columns, and says which of those the transforms can do without.
    """

    numeric: list[str]
    categorical: list[str]
    protected: list[str]
    quoted: list[str] | None = None
    unread: Callable[[Columns, list[str]], list[str]] = lambda rows, names: names

    @property
    def features(self) -> list[str]:
        return [*self.numeric, *self.categorical, *self.protected]


@dataclass(frozen=True)
class Extract:
    """`problems` are unreadable feature cells. They stop a run, but `pricing check` goes on to look for more."""

    raw_policies: Columns
    raw_claims: pl.DataFrame
    extract: pl.DataFrame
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
    policy_file, claim_file, problems = _read_both(folder, policies, claims, uses, quarter)
    raw_policies, raw_claims, notes = map_book(
        policy_file, claim_file, policies, claims, _columns_kept(policy_file, claims, uses)
    )
    day, origin = (
        (valuation_date, "valuation_date") if valuation_date else last_day(raw_policies, raw_claims, policies, today)
    )
    if policies.time == "dates" and not (claims.date or valuation_date):
        notes.append(
            f"Claims have no dates, so all are taken to have happened by {day}. If they run later, set valuation_date."
        )
    sources = {role: _description(file) for role, file in (("policies", policy_file), ("claims", claim_file)) if file}
    del policy_file, claim_file
    release_memory()
    raw_policies = _only_what_is_read(raw_policies, uses, day, probe=not problems)
    later = raw_policies[(raw_policies["start_date"] > day).arg_true()]
    facts = {
        "time": policies.time,
        "dated_claims": bool(claims.date) and policies.time != "none",
        "extract_date": day,
        "extract_date_from": origin,
        "runs_later": bool((raw_claims["date"] > day).any())
        if claims.date
        else any(later[key].is_in(raw_claims[key].implode()).any() for key in ("policy_row", "match_key")),
        "sources": json.dumps(sources),
        "notes": json.dumps(notes),
    }
    return Extract(raw_policies, raw_claims, EXTRACT.from_rows([facts]), problems)


def _roles(section: Policies | Claims, prefix: str, kinds: dict[str, str]) -> list[_Role]:
    given = ((key, kind, getattr(section, key)) for key, kind in kinds.items())
    return [
        _Role(f"{prefix}.{key}", mapping, kind)
        for key, kind, value in given
        for mapping in ([value] if isinstance(value, str) else value or ())
    ]


def _read_both(
    folder: Path, policies: Policies, claims: Claims, uses: Uses, quarter: Quarter
) -> tuple[Typed, Typed | None, list[str]]:
    """Both files are looked at before any mistake is raised, so that one message can list them all."""
    match = match_columns(policies, claims)
    if claims.source is not None and not match:
        raise SettingsError("review.yaml: nothing says which policy a claim is for. Give policies.id or claims.match.")
    mistakes: list[PricingError] = []
    problems: list[str] = []

    def read(name: str, section: Policies | Claims, roles: list[_Role], uses: Uses) -> Typed | None:
        try:
            typed = _read(folder, _for_quarter(section.source or "", quarter), section.format, name, roles, uses)
        except PricingError as error:
            mistakes.append(error)
            return None
        mapped = {column for role in roles for column in columns_of(role.mapping, typed.rows.columns)}
        problems.extend(
            typed.problems(
                column
                for column in dict.fromkeys([*uses.features, *(uses.quoted or ())])
                if column not in mapped or column in uses.features
            )
        )
        return typed

    roles = [_Role("claims.match", name, "text") for name in match.values() if name not in policies.id] + _roles(
        policies, "policies", _POLICY_KINDS
    )
    roles += [
        _Role(f"claims.per_policy.{name}.{key}", mapping, "number")
        for name, peril in claims.per_policy.items()
        for key, mapping in peril
    ]
    policy_file, claim_file = read("policies", policies, roles, uses), None
    if claims.source is not None:
        dates = {name for name, kind in policy_file.reading.kinds.items() if kind == "date"} if policy_file else set()
        roles = [_Role("claims.match", ours, "date" if theirs in dates else "text") for ours, theirs in match.items()]
        claim_file = read("claims", claims, roles + _roles(claims, "claims", _CLAIM_KINDS), Uses([], [], []))
    if policy_file is None or mistakes:
        raise _one_error(mistakes, problems)
    return policy_file, claim_file, problems


def _one_error(mistakes: list[PricingError], problems: list[str]) -> PricingError:
    """It is a `NoExtractError` only if nothing else is wrong, since waiting would not mend a broken file."""
    message = "\n".join([*map(str, mistakes), *problems])
    broken = [mistake for mistake in mistakes if not isinstance(mistake, NoExtractError)]
    if broken:
        return type(broken[0])(message)
    return DataError(message) if problems else NoExtractError(message)


def _for_quarter(source: str | Query, quarter: Quarter) -> str | Query:
    if isinstance(source, Query):
        return source.model_copy(update={"query": quarter.fill_in(source.query)})
    return quarter.fill_in(source)


def _read(folder: Path, source: str | Query, form: Format, section: str, roles: list[_Role], uses: Uses) -> Typed:
    wanted = [
        *(name for role in roles for name in names_in(role.mapping)),
        *uses.features,
        *form.types,
        *(uses.quoted or ()),
    ]
    parts = read_parts(folder, source, form, wanted, f"{section}.format.")
    file = next(parts)
    columns = file.cells.columns
    plain = {f"{section}.format.types": list(form.types), "protected": uses.protected}
    if uses.quoted is None:
        plain |= {"features.numeric": uses.numeric, "features.categorical": uses.categorical}
    unknown = [unknown_columns(role.mapping, columns, role.key, file.name) for role in roles]
    unknown += [
        unknown_columns(name, columns, key, file.name, plain=True) for key, names in plain.items() for name in names
    ]
    raise_all(chain(*unknown), SettingsError)
    computed = {
        name for role in roles if role.mapping not in columns for name in columns_of(role.mapping, columns)
    } | set(uses.quoted or ())
    # A level or an id is text, unless an expression or a transform may want to compute with it.
    kinds = {name: "text" for name in (*uses.categorical, *uses.protected) if name not in computed}
    kinds |= {role.mapping: "text" for role in roles if role.kind == "text" and role.mapping not in computed}
    kinds |= dict.fromkeys(uses.numeric, "integer") | {role.mapping: role.kind for role in roles if role.kind != "text"}
    needed = {*kinds, *computed}
    parts = chain([file], parts)
    if uses.quoted is None:  # nothing can read the other columns, so no time or memory is spent on them
        parts = (part.only(name for name in part.cells.columns if name in needed) for part in parts)
    file = stacked(parts, str(source))
    if not file.cells.height:
        raise DataError(f"{file.name} has no rows. Export it again.")
    return type_columns(file, form, kinds, needed, Reading())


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


def _description(file: Typed) -> dict[str, Any]:
    source = file.source
    return {
        "name": source.name,
        "delta_version": source.version,
        "skipped": source.skipped,
        "reading": asdict(file.reading),
    }
