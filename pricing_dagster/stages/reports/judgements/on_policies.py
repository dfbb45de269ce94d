"""Rules that exclude rows, beside what each took out."""

from collections.abc import Iterator, Sequence

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.judgements import Judgement
from pricing_dagster.stages.ingest.exclusions import exclusion_totals
from pricing_dagster.stages.ingest.settings import Exclusion


def on_policies(set_aside: pl.DataFrame, rules: Sequence[Exclusion]) -> Iterator[Judgement]:
    for rule in exclusion_totals(rules, set_aside).to_dicts():
        if rule["terms"]:
            terms, claims, cost = (words.count(rule[name]) for name in ("terms", "claims", "cost"))
            taken = f"{terms} terms, and {claims} claims costing {cost}"
            yield Judgement("policies.exclude", rule["where"], taken, "excluded", rule["reason"])
        else:
            why = "It is true of no row that the rules before it leave."
            yield Judgement("policies.exclude", rule["where"], None, why, rule["reason"], applies=False)
