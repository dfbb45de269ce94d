"""From a file's own columns to the roles that a review needs."""

from collections.abc import Collection
from dataclasses import replace
from itertools import chain

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.packing import packed_columns
from pricing_dagster.stages.ingest.cells import Typed
from pricing_dagster.stages.ingest.claim_rows import claims_in_own_file, claims_in_policy_file
from pricing_dagster.stages.ingest.excluded_claims import excluded_rows, split_claims
from pricing_dagster.stages.ingest.exclusions import STAYS
from pricing_dagster.stages.ingest.expressions import columns_of
from pricing_dagster.stages.ingest.roles import Roles
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX, RAW_CLAIMS, RAW_POLICIES
from pricing_dagster.stages.ingest.settings import Claims, Policies
from pricing_dagster.stages.ingest.sources import ROW
from pricing_dagster.stages.ingest.term_dates import close_terms, term_dates

c = pl.col


def match_columns(policies: Policies, claims: Claims) -> dict[str, str]:
    """Each claims column that finds a policy, and the policy column that it must equal."""
    if claims.per_policy:
        return {}
    return claims.match if isinstance(claims.match, dict) else {name: name for name in claims.match or policies.id}


def has_dated_claims(policies: Policies, claims: Claims) -> bool:
    return bool(claims.date) and policies.time != "none"


def outcome_columns(claims: Claims, columns: Collection[str]) -> set[str]:
    """The policy file's columns that hold its claims."""
    mappings = (mapping for peril in claims.per_policy.values() for mapping in (peril.count, peril.amount))
    return {name for mapping in mappings for name in columns_of(mapping, columns)}


def _terms(policy_file: Typed, policies: Policies, match: dict[str, str], keep: list[str]) -> pl.DataFrame:
    """Each term's roles. `order` and `rest`, a hash of the columns kept, serve only to sort the terms."""
    roles = Roles(policy_file, "policies")
    matching = replace(roles, section="claims")
    return roles.select(
        policy_id=roles.key(policies.id, "id") if policies.id else c(ROW).cast(pl.String),
        order=roles.key(policies.id, "id", unpadded=True),
        match_key=matching.key(match.values(), "match"),
        unpadded_key=matching.key(match.values(), "match", unpadded=True),
        group=roles.key([policies.group] if policies.group else [], "group", unpadded=True),
        exposure=roles.number(policies.exposure, "exposure"),
        premium=roles.number(policies.premium, "premium"),
        **term_dates(roles, policies),
        rest=pl.lit(pl.concat(part.hash_rows() for part in policy_file.rows.only(keep).parts()) if keep else 0),
    )


def map_book(
    policy_file: Typed,
    excluded_by: pl.Series,
    claim_file: Typed | None,
    policies: Policies,
    claims: Claims,
    keep: list[str],
) -> tuple[Columns, pl.DataFrame, pl.DataFrame, list[str]]:
    """`raw_policies`, `raw_claims`, `excluded_rows`, and notes. The first two do not depend on the files' row order.

    Excluded rows are parted from the rest here, so that no later step can learn from them by mistake.
    """
    match = match_columns(policies, claims)
    terms = _terms(policy_file, policies, match, keep).with_columns(rule=excluded_by)
    # A spreadsheet drops leading zeros. They are ignored in matching, unless they alone tell two policies apart.
    is_padded = not terms["unpadded_key"].equals(terms["match_key"])
    unpadded = not is_padded or terms["unpadded_key"].n_unique() == terms["match_key"].n_unique()
    terms, notes = close_terms(terms.with_columns(match_key="unpadded_key") if unpadded else terms, policies)
    if not policies.id:  # each row is a policy, numbered by its place in key order
        terms = terms.with_columns(policy_id=pl.lit(None, pl.String))
    own_claims = claims_in_policy_file(Roles(policy_file, "claims.per_policy"), claims) if claims.per_policy else None
    terms = terms.drop("unpadded_key")
    excluded_terms = terms.filter(~STAYS)
    terms = terms.drop("rule")
    order = _key_order(terms, own_claims)
    order = order.filter(excluded_by.is_null().gather(order))
    terms = terms.drop("order", "rest")
    # A large book has no room for two copies, so each column is let go as it is put in order.
    terms = pl.DataFrame([terms.drop_in_place(name).rechunk().gather(order) for name in terms.columns])
    terms = terms.with_columns(policy_row=pl.int_range(pl.len(), dtype=pl.Int32))
    if not policies.id:
        terms = terms.with_columns(policy_id=c("policy_row").cast(pl.String))
    if own_claims is not None:
        empty = {name: pl.lit(None) for name in RAW_CLAIMS.columns if name not in own_claims.columns}
        own_claims = own_claims.with_columns(**empty).drop("policy_row")
        rows = own_claims.join(terms.select("source_row", "policy_row"), on="source_row").sort("policy_row", "peril")
        rows = rows.with_columns(claim=pl.int_range(pl.len()))
        excluded_claims = own_claims.join(
            excluded_terms.select("source_row", "rule"), on="source_row", maintain_order="left"
        )
    else:
        assert claim_file is not None
        rows = claims_in_own_file(Roles(claim_file, "claims"), claims, match, unpadded, policies.time != "none")
        rows, excluded_claims = split_claims(
            rows, Columns.of(terms), excluded_terms, has_dated_claims(policies, claims)
        )
    kept = policy_file.rows.named({FILE_PREFIX + name: name for name in keep})[order]
    raw_policies = packed_columns(chain(RAW_POLICIES.shaped(terms), kept), len(RAW_POLICIES.columns) + len(keep))
    return raw_policies, RAW_CLAIMS.shaped(rows), excluded_rows(excluded_terms, excluded_claims), notes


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
