"""The rules of `policies.exclude`: which rows of the policy file they take out, and how much each takes."""

from collections.abc import Sequence

import polars as pl

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.ingest.cells import Typed
from pricing_dagster.stages.ingest.expressions import holds
from pricing_dagster.stages.ingest.settings import Exclusion

c = pl.col
STAYS = c("rule").is_null()


def rule_key(number: int) -> str:
    """How a message names a rule. They are numbered from 1."""
    return f"policies.exclude (rule {number})"


def first_rule_met(file: Typed, rules: Sequence[Exclusion]) -> pl.Series:
    """For each row, the number of the first rule that excludes it, or null if it stays."""
    first = pl.repeat(None, file.rows.height, dtype=pl.Int32, eager=True)
    for number, rule in enumerate(rules, 1):
        is_met = holds(rule.where, file, rule_key(number))
        first = first.scatter((is_met & first.is_null()).arg_true(), number)
    if not first.null_count():
        raise SettingsError(
            f"review.yaml: policies.exclude leaves no row of {file.source.name}. Each `where` must be true of the "
            "rows to leave out, and false of those to keep."
        )
    return first


def exclusion_totals(rules: Sequence[Exclusion], set_aside: pl.DataFrame) -> pl.DataFrame:
    """Each rule's `where` and `reason`, with the `terms`, `exposure`, `premium`, `claims` and `cost` that it took out.

    A rule that met no row has zeros. A row that meets several rules counts under the first.
    """
    schema = {"where": pl.String, "reason": pl.String}
    listed = pl.DataFrame([rule.model_dump() for rule in rules], schema=schema)
    listed = listed.with_columns(rule=pl.int_range(1, pl.len() + 1, dtype=pl.Int32))
    totals = set_aside.group_by("rule").agg(
        terms=c("policy_rows").sum(),
        exposure=c("exposure").sum(),
        premium=c("premium").sum(),
        claims=c("claim_count").sum(),
        cost=c("claim_amount").sum(),
    )
    return listed.join(totals, on="rule", how="left", maintain_order="left").drop("rule").fill_null(0)
