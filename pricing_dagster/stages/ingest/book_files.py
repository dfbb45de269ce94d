"""Reading the policy file and the claims file, with each column typed for the role that review.yaml gives it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, NoExtractError, PricingError, SettingsError, raise_all
from pricing_dagster.core.periods import Quarter
from pricing_dagster.stages.ingest.cells import Reading, Typed, type_columns
from pricing_dagster.stages.ingest.exclusions import first_rule_met, rule_key
from pricing_dagster.stages.ingest.expressions import columns_of, names_in, unknown_columns
from pricing_dagster.stages.ingest.mapping import match_columns
from pricing_dagster.stages.ingest.settings import Claims, Format, Policies, Query
from pricing_dagster.stages.ingest.sources import read_parts, stacked

_POLICY_KINDS = {"id": "text", "group": "text", "year": "integer", "exposure": "number", "premium": "number"}
_POLICY_KINDS |= dict.fromkeys(("start_date", "end_date", "cancel_date"), "date")
_CLAIM_KINDS = {"id": "text", "peril": "text", "event": "text", "amount": "number"}
_CLAIM_KINDS |= dict.fromkeys(("date", "report_date", "transaction_date", "valued_on"), "date")
_CONDITION = "condition"  # the kind of a rule of policies.exclude


@dataclass(frozen=True)
class _Role:
    """A setting, the column or expression that it names, and the kind of value that it needs."""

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
    studied: Sequence[str] = ()
    quoted: list[str] | None = None
    unread: Callable[[Columns, list[str]], list[str]] = lambda rows, names: names

    @property
    def features(self) -> list[str]:
        return [*self.numeric, *self.categorical, *self.protected, *self.studied]


def _roles(section: Policies | Claims, prefix: str, kinds: dict[str, str]) -> list[_Role]:
    roles = []
    for key, kind in kinds.items():
        given = getattr(section, key) or []
        roles += [_Role(f"{prefix}.{key}", mapping, kind) for mapping in ([given] if isinstance(given, str) else given)]
    return roles


def _policy_roles(policies: Policies, claims: Claims) -> list[_Role]:
    matched = match_columns(policies, claims).values()
    roles = [_Role("claims.match", name, "text") for name in matched if name not in policies.id]
    roles += _roles(policies, "policies", _POLICY_KINDS)
    for name, peril in claims.per_policy.items():
        roles += [_Role(f"claims.per_policy.{name}.{key}", mapping, "number") for key, mapping in peril]
    return roles + [_Role(rule_key(number), rule.where, _CONDITION) for number, rule in enumerate(policies.exclude, 1)]


def _claim_roles(policies: Policies, claims: Claims, policy_file: Typed | None) -> list[_Role]:
    """A column that is matched to a date of the policy file is read as a date too."""
    kinds = policy_file.reading.kinds if policy_file else {}
    roles = [
        _Role("claims.match", in_claims, "date" if kinds.get(in_policies) == "date" else "text")
        for in_claims, in_policies in match_columns(policies, claims).items()
    ]
    return roles + _roles(claims, "claims", _CLAIM_KINDS)


def read_book_files(
    folder: Path, policies: Policies, claims: Claims, uses: Uses, quarter: Quarter
) -> tuple[Typed, pl.Series, Typed | None, list[str]]:
    """The policy file, each row's excluding rule, any claims file, and a message for each unreadable feature.

    Both files are looked at before any mistake is raised, so that one message can list them all.
    """
    if claims.source is not None and not match_columns(policies, claims):
        raise SettingsError("review.yaml: nothing says which policy a claim is for. Give policies.id or claims.match.")
    mistakes: list[PricingError] = []

    def read(name: str, section: Policies | Claims, roles: list[_Role], uses: Uses) -> Typed | None:
        try:
            return _read(folder, _for_quarter(section.source or "", quarter), section.format, name, roles, uses)
        except PricingError as error:
            mistakes.append(error)
            return None

    roles = _policy_roles(policies, claims)
    policy_file = read("policies", policies, roles, uses)
    excluded_by = pl.Series(dtype=pl.Int32)
    problems = []
    if policy_file:
        try:
            excluded_by = first_rule_met(policy_file, policies.exclude)
        except SettingsError as error:
            mistakes.append(error)
        else:
            problems = _unreadable_features(policy_file, excluded_by.is_null(), roles, uses)
    claim_file = None
    if claims.source is not None:
        claim_file = read("claims", claims, _claim_roles(policies, claims, policy_file), Uses([], [], []))
    if policy_file is None or mistakes:
        raise _one_error(mistakes, problems)
    return policy_file, excluded_by, claim_file, problems


def _unreadable_features(file: Typed, stays: pl.Series, roles: list[_Role], uses: Uses) -> list[str]:
    """An unreadable cell in a column that only has a role is no problem here: its row is set aside later."""
    columns = file.rows.columns
    mapped = {column for role in roles if role.kind != _CONDITION for column in columns_of(role.mapping, columns)}
    named = [*(uses.quoted or ()), *_in_conditions(roles, columns)]
    unreadable = {name: cells & stays for name, cells in file.unreadable.items() if (cells & stays).any()}
    checked = dict.fromkeys([*uses.features, *(column for column in named if column not in mapped)])
    return list(replace(file, unreadable=unreadable).problems(checked))


def _in_conditions(roles: list[_Role], columns: list[str]) -> list[str]:
    return [column for role in roles if role.kind == _CONDITION for column in columns_of(role.mapping, columns)]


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
    plain = {f"{section}.format.types": list(form.types), "protected": uses.protected, "models": list(uses.studied)}
    if uses.quoted is None:
        plain |= {"features.numeric": uses.numeric, "features.categorical": uses.categorical}
    unknown = [unknown_columns(role.mapping, columns, role.key, file.name) for role in roles]
    unknown += [
        unknown_columns(name, columns, key, file.name, plain=True) for key, names in plain.items() for name in names
    ]
    raise_all(chain(*unknown), SettingsError)
    # A rule takes its columns as they are read for other uses, so that adding one renames no level and no id.
    in_conditions = _in_conditions(roles, columns)
    roles = [role for role in roles if role.kind != _CONDITION]
    expressions = [role.mapping for role in roles if role.mapping not in columns]
    computed = {name for expression in expressions for name in columns_of(expression, columns)}
    computed |= set(uses.quoted or ())
    # A level or an id is text, unless an expression or a transform may want to compute with it.
    kinds = {name: "text" for name in (*uses.categorical, *uses.protected, *uses.studied) if name not in computed}
    kinds |= {role.mapping: "text" for role in roles if role.kind == "text" and role.mapping not in computed}
    kinds |= dict.fromkeys(uses.numeric, "integer") | {role.mapping: role.kind for role in roles if role.kind != "text"}
    needed = {*kinds, *computed, *in_conditions}
    parts = chain([file], parts)
    if uses.quoted is None:  # nothing can read the other columns, so no time or memory is spent on them
        parts = (part.only(name for name in part.cells.columns if name in needed) for part in parts)
    file = stacked(parts, str(source))
    if not file.cells.height:
        raise DataError(f"{file.name} has no rows. Export it again.")
    return type_columns(file, form, kinds, needed, Reading())
