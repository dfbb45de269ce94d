"""From a file's own columns to the roles that a review needs."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import chain

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.core.levels import level_names
from pricing_dagster.core.packing import packed_columns
from pricing_dagster.stages.ingest.cells import Typed
from pricing_dagster.stages.ingest.expressions import columns_of, evaluate, unreadable
from pricing_dagster.stages.ingest.open_terms import close_open_terms
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX, RAW_CLAIMS, RAW_POLICIES
from pricing_dagster.stages.ingest.settings import Claims, Policies
from pricing_dagster.stages.ingest.sources import ROW
from pricing_dagster.stages.ingest.spellings import id_text
from pricing_dagster.stages.ingest.terms import is_for_part

MAX_PERILS = 50
ONLY_PERIL = "all"
_NO_EVENT = ["0", "false", "n", "no", "none"]  # the column may be a flag
c = pl.col


@dataclass(frozen=True)
class _Roles:
    """Evaluates one file's mappings, each as the type that its role needs."""

    typed: Typed
    section: str
    ids: dict[str, pl.Series] = field(default_factory=dict)  # one column often serves as several keys

    def select(self, **columns: pl.Expr) -> pl.DataFrame:
        return self.typed.rows.frame([ROW]).select(source_row=ROW, **columns)

    def _value(self, mapping: str, key: str) -> pl.Series:
        return evaluate(mapping, self.typed, f"{self.section}.{key}")

    def _wrong_type(self, mapping: str, key: str, kind: str) -> SettingsError:
        return SettingsError(
            f"review.yaml: {self.section}.{key} ({mapping}) does not give a {kind} in {self.typed.source.name}. "
            f"Name another column, or say how this one is written under {self.typed.source.setting.rstrip('.')}."
        )

    def number(self, mapping: str | None, key: str) -> pl.Expr:
        if mapping is None:
            return pl.lit(None, pl.Float64)
        value = self._value(mapping, key)
        if not (value.dtype.is_numeric() or value.dtype == pl.Boolean) or unreadable(mapping, self.typed).all():
            raise self._wrong_type(mapping, key, "number")
        finite = pl.lit(value.cast(pl.Float64))
        return pl.when(finite.is_finite()).then(finite)

    def amount(self, mappings: list[str], key: str) -> pl.Expr:
        """A sum in which an empty cell is nothing, unless all are empty or one cannot be read."""
        parts = [self.number(mapping, key) for mapping in mappings]
        spoiled = pl.any_horizontal(pl.lit(unreadable(mapping, self.typed)) for mapping in mappings)
        return pl.when(pl.coalesce(parts).is_not_null() & ~spoiled).then(pl.sum_horizontal(parts))

    def date(self, mapping: str | None, key: str) -> pl.Expr:
        if mapping is None:
            return pl.lit(None, pl.Date)
        value = self._value(mapping, key)
        if (value.count() and value.dtype not in (pl.Date, pl.Datetime)) or unreadable(mapping, self.typed).all():
            raise self._wrong_type(mapping, key, "date")
        day = pl.lit(value.cast(pl.Date))
        return pl.when(day.dt.year().is_between(1901, 9999)).then(day)

    def is_empty(self, mapping: str, key: str) -> pl.Expr:
        return pl.lit(self._value(mapping, key).is_null() & ~unreadable(mapping, self.typed))

    def level(self, mapping: str | None, key: str) -> pl.Expr:
        return pl.lit(None, pl.String) if mapping is None else pl.lit(level_names(self._value(mapping, key)))

    def _id(self, mapping: str, key: str, unpadded: bool) -> pl.Series:
        if mapping not in self.ids:
            self.ids[mapping] = id_text(self._value(mapping, key))
        text = self.ids[mapping]
        return text.str.replace(r"^0+(\d+)$", "$1") if unpadded and text.str.starts_with("0").any() else text

    def key(self, mappings: Iterable[str], key: str, *, unpadded: bool = False) -> pl.Expr:
        parts = [pl.lit(self._id(mapping, key, unpadded)) for mapping in mappings]
        if len(parts) == 1:
            return parts[0]
        escaped = (part.str.replace_many(["\\", "|"], ["\\\\", "\\|"]) for part in parts)
        return pl.concat_str(escaped, separator="|") if parts else pl.lit(None, pl.String)


def match_columns(policies: Policies, claims: Claims) -> dict[str, str]:
    """Each claims column that finds a policy, and the policy column that it must equal."""
    if claims.per_policy:
        return {}
    return claims.match if isinstance(claims.match, dict) else {name: name for name in claims.match or policies.id}


def outcome_columns(claims: Claims, columns: Collection[str]) -> set[str]:
    mappings = (mapping for peril in claims.per_policy.values() for mapping in (peril.count, peril.amount))
    return {name for mapping in mappings for name in columns_of(mapping, columns)}


def _terms(policy_file: Typed, policies: Policies, match: dict[str, str], keep: list[str]) -> pl.DataFrame:
    roles = _Roles(policy_file, "policies")
    matching = replace(roles, section="claims")
    return roles.select(
        policy_id=roles.key(policies.id, "id") if policies.id else c(ROW).cast(pl.String),
        order=roles.key(policies.id, "id", unpadded=True),
        match_key=matching.key(match.values(), "match"),
        unpadded_key=matching.key(match.values(), "match", unpadded=True),
        group=roles.key([policies.group] if policies.group else [], "group", unpadded=True),
        exposure=roles.number(policies.exposure, "exposure"),
        premium=roles.number(policies.premium, "premium"),
        **_term_dates(roles, policies),
        rest=pl.lit(pl.concat(part.hash_rows() for part in policy_file.rows.only(keep).parts()) if keep else 0),
    )


def map_book(
    policy_file: Typed, claim_file: Typed | None, policies: Policies, claims: Claims, keep: list[str]
) -> tuple[Columns, pl.DataFrame, list[str]]:
    """`raw_policies`, `raw_claims`, and notes on what was worked out. Neither depends on the files' row order."""
    match = match_columns(policies, claims)
    terms = _terms(policy_file, policies, match, keep)
    # A spreadsheet drops leading zeros. They are ignored in matching, unless they alone tell two policies apart.
    is_padded = not terms["unpadded_key"].equals(terms["match_key"])
    unpadded = not is_padded or terms["unpadded_key"].n_unique() == terms["match_key"].n_unique()
    terms, notes = _close_terms(terms.with_columns(match_key="unpadded_key") if unpadded else terms, policies)
    if not policies.id:  # each row is a policy, numbered by its place in key order
        terms = terms.with_columns(policy_id=pl.lit(None, pl.String))
    own = _claims_in_policy_file(_Roles(policy_file, "claims.per_policy"), claims) if claims.per_policy else None
    order = _key_order(terms := terms.drop("unpadded_key"), own)
    terms = terms.drop("order", "rest")
    # A large book has no room for two copies, so each column is let go as it is put in order.
    terms = pl.DataFrame([terms.drop_in_place(name).rechunk().gather(order) for name in terms.columns])
    terms = terms.with_columns(policy_row=pl.int_range(pl.len(), dtype=pl.Int32))
    if not policies.id:
        terms = terms.with_columns(policy_id=c("policy_row").cast(pl.String))
    if own is not None:
        rows = own.join(terms.select("source_row", "policy_row"), on="source_row").sort("policy_row", "peril")
        empty = {name: pl.lit(None) for name in RAW_CLAIMS.columns if name not in rows.columns}
        rows = rows.with_columns(**empty).with_columns(claim=pl.int_range(pl.len()))
    else:
        assert claim_file is not None
        rows = _claims_file(_Roles(claim_file, "claims"), claims, match, unpadded, policies.time != "none")
    kept = policy_file.rows.named({FILE_PREFIX + name: name for name in keep})[order]
    raw_policies = packed_columns(chain(RAW_POLICIES.shaped(terms), kept), len(RAW_POLICIES.columns) + len(keep))
    return raw_policies, RAW_CLAIMS.shaped(rows), notes


def _term_dates(roles: _Roles, policies: Policies) -> dict[str, pl.Expr]:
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


def _close_terms(terms: pl.DataFrame, policies: Policies) -> tuple[pl.DataFrame, list[str]]:
    """Make each end date the first day without cover, and give each term its exposure."""
    if policies.time != "dates":
        return terms.with_columns(term_share=1.0).drop("cancelled"), []
    terms, notes = close_open_terms(terms, policies)
    inclusive = policies.end_inclusive
    if inclusive is None:
        ordered = terms.select(c("policy_id").hash(), "start_date", "end_date").sort("policy_id", "start_date")
        renewals = ordered.filter(c("policy_id").shift(-1) == c("policy_id")).height
        gap = pl.when(c("policy_id").shift(-1) == c("policy_id")).then(
            (c("start_date").shift(-1) - c("end_date")).dt.total_days()
        )
        day_after, same_day = ordered.select((gap == 1).sum().alias("after"), (gap == 0).sum()).row(0)
        if inclusive := bool(day_after > max(same_day, renewals / 2)):
            notes.append(
                "Renewals start the day after the end date, so end dates count as covered (policies.end_inclusive)."
            )
    start, extra = c("start_date"), pl.duration(days=int(bool(inclusive)))
    written_end = c("end_date") + extra
    cancelled = c("cancelled") + extra
    end = pl.when(cancelled < written_end).then(pl.max_horizontal(cancelled, start)).otherwise(written_end)
    days = (end - start).dt.total_days()
    span = pl.when(days >= 0).then(days / (start.dt.offset_by("1y") - start).dt.total_days())
    written_days = (written_end - start).dt.total_days()
    share, exposure = (days / written_days).fill_nan(1.0), c("exposure") if policies.exposure else span
    if policies.exposure and policies.cancel_date and not is_for_part(terms, days, written_days):
        exposure = exposure * share.fill_null(1.0)
        notes.append("Exposure is for the term as written, so it is cut at policies.cancel_date.")
    return terms.with_columns(end_date=end, exposure=exposure, term_share=share).drop("cancelled"), notes


def _key_order(terms: pl.DataFrame, own_claims: pl.DataFrame | None) -> pl.Series:
    """Of rows that repeat a key, the one that says most comes first: the most cost, cover and premium."""
    cost = c("term_share")
    if own_claims is not None:
        totals = own_claims.group_by("source_row").agg(c("claim_amount").sum() + c("claim_count").sum() * 1e-6)
        cost = c("source_row").replace_strict(totals["source_row"], totals["claim_amount"], default=0.0)
    rest = pl.lit(terms.drop("source_row").hash_rows())
    return terms.select(
        pl.arg_sort_by("order", "policy_id", "start_date", -cost, -c("exposure"), -c("premium"), rest, nulls_last=True)
    ).to_series()


def _claims_in_policy_file(roles: _Roles, claims: Claims) -> pl.DataFrame:
    def cell(mapping: str, key: str) -> pl.Expr:
        return pl.when(~pl.lit(unreadable(mapping, roles.typed))).then(roles.number(mapping, key).fill_null(0))

    perils = []
    for name, peril in claims.per_policy.items():
        count, amount = cell(peril.count, f"{name}.count"), roles.number(peril.amount, f"{name}.amount")
        amount = pl.when(count == 0).then(cell(peril.amount, f"{name}.amount")).otherwise(amount)
        rows = roles.select(peril=pl.lit(name), claim_count=count, claim_amount=amount)
        perils.append(rows.filter(c("claim_count").ne_missing(0) | c("claim_amount").ne_missing(0)))
    return pl.concat(perils)


def _claims_file(roles: _Roles, claims: Claims, match: dict[str, str], unpadded: bool, dated: bool) -> pl.DataFrame:
    booked = (
        roles.date(claims.transaction_date, "transaction_date")
        if claims.transaction_date
        else roles.date(claims.valued_on, "valued_on")
    )
    event = roles.level(claims.event, "event")
    rows = roles.select(
        claim_id=roles.key(claims.id, "id"),
        match_key=roles.key(match, "match", unpadded=unpadded),
        policy_row=pl.lit(None),
        peril=roles.level(claims.peril, "peril").fill_null("unknown" if claims.peril else ONLY_PERIL),
        date=roles.date(claims.date if dated else None, "date"),
        reported=roles.date(claims.report_date, "report_date"),
        booked=booked,
        event=pl.when(~event.str.to_lowercase().is_in(_NO_EVENT)).then(event),
        claim_amount=roles.amount(claims.amount, "amount"),
    )
    rows = rows.with_columns(
        c("peril").replace_strict(_one_spelling(rows["peril"], roles.typed.source.name), return_dtype=pl.String)
    )
    if claims.valued_on:  # a claim that a later snapshot recodes is still one claim
        key = ["match_key", "claim_id"]
        alone = c("claim_id").is_not_null() & (pl.len() == c("booked").n_unique()).over(key)
        rows = rows.with_columns(
            pl.when(alone).then(c(name).last().over(key, order_by="booked")).otherwise(name)
            for name in ("date", "peril")
        )
    identity = ["match_key", "date", "peril", "claim_id"]
    rows = rows.sort(
        *identity, c("claim_amount").is_null(), "booked", "claim_amount", "reported", "event", nulls_last=True
    )
    is_new = c("claim_id").is_null() | pl.struct(identity).is_first_distinct()
    rows = rows.with_columns(claim_count=is_new.cast(pl.Float64), claim=is_new.cum_sum() - 1)
    if claims.valued_on:
        rows = rows.with_columns(c("claim_amount") - c("claim_amount").shift(fill_value=0).over("claim"))
    return rows.with_columns(reported=pl.coalesce(c("reported").min().over("claim"), c("booked").min().over("claim")))


def _one_spelling(perils: pl.Series, source: str) -> dict[str, str]:
    counts = perils.value_counts().sort("count", "peril")
    commonest = {name.casefold(): name for name in counts["peril"]}
    if len(commonest) > MAX_PERILS:
        raise DataError(
            f"{source}: claims.peril has {len(commonest):,} values, and the limit is {MAX_PERILS}. "
            "Name another column, or group them with a CASE expression."
        )
    return {name: commonest[name.casefold()] for name in counts["peril"]}
