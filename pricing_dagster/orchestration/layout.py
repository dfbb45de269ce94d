"""One project's place in a Dagster deployment: its keys, partitions and checks."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import dagster as dg
import polars as pl

from pricing_dagster.core.schema import Table
from pricing_dagster.engine.workbench import Workbench
from pricing_dagster.orchestration import metadata
from pricing_dagster.orchestration.session import FRESH_TAG, Context, Session
from pricing_dagster.project.deployment import Deployment
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.governance.gates import advice_by_gate
from pricing_dagster.stages.governance.schemas import GATES
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.store.chain import AUDIT_RECORD

SCHEMA_CHECK = "schema"


@dataclass(frozen=True)
class Layout:
    choices: Choices
    deployment: Deployment
    partitions: dg.StaticPartitionsDefinition
    prefix: str = ""

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.prefix, asset] if self.prefix else asset)

    def name(self, name: str) -> str:
        return f"{self.prefix}_{name}" if self.prefix else name

    def session(self, context: Context) -> Session:
        session: Session = getattr(context.resources, self.name("pricing"))
        return session

    def working(self, context: Context) -> AbstractContextManager[Workbench]:
        return self.session(context).working(context)

    def is_fresh(self, context: Context) -> bool:
        """Asking for part of the graph is asking for it to be done again. A whole review reuses what it can."""
        selection = context.run.asset_selection
        return FRESH_TAG in context.run.tags or bool(selection and self.key(AUDIT_RECORD.name) not in selection)

    @property
    def op_options(self) -> dict[str, Any]:
        """On workers a step has three more tries, after a tenth, three tenths and seven tenths of the patience."""
        retries = dg.RetryPolicy(3, self.deployment.patience_seconds / 10, dg.Backoff.EXPONENTIAL)
        return {
            "required_resource_keys": {self.name("pricing")},
            "retry_policy": retries if self.deployment.has_workers else None,
        }

    def specs(self, group: str, tables: Sequence[Table], inputs: Sequence[str], version: str) -> list[dg.AssetSpec]:
        return [
            dg.AssetSpec(
                self.key(table.name),
                deps=list(map(self.key, inputs)),
                description=table.description,
                metadata={"dagster/column_schema": metadata.column_schema(table)},
                skippable=True,
                group_name=group,
                code_version=version,
                kinds={"deltalake"},
            )
            for table in tables
        ]

    def check_specs(self, tables: Sequence[Table]) -> list[dg.AssetCheckSpec]:
        checks = [(t.name, SCHEMA_CHECK, "The pandera schema, checked before the table is written.") for t in tables]
        if any(table is GATES for table in tables):
            checks += [
                (GATES.name, gate, f"If it fails: {advice}")
                for gate, advice in advice_by_gate(self.choices.gates).items()
            ]
        return [
            dg.AssetCheckSpec(check, asset=self.key(asset), description=words, partitions_def=self.partitions)
            for asset, check, words in checks
        ]

    def assets(self, name: str, group: str, tables: Sequence[Table], inputs: Sequence[str], version: str) -> Any:
        """A decorator for the function that makes these tables."""
        return dg.multi_asset(
            name=self.name(name),
            specs=self.specs(group, tables, inputs, version),
            check_specs=self.check_specs(tables),
            partitions_def=self.partitions,
            can_subset=True,
            **self.op_options,
        )

    def checks(self, context: Context, asset: str, gates: pl.DataFrame | None = None) -> Iterator[dg.AssetCheckResult]:
        """The selected checks of a table that has been validated and written."""
        found = {SCHEMA_CHECK: ("pass", "")}
        if gates is not None:
            found |= {
                gate: (verdict, " ".join(gates.filter(gate=gate, verdict=verdict)["finding"]))
                for gate, verdict in verdicts(gates).items()
            }
        for name, (verdict, finding) in found.items():
            if dg.AssetCheckKey(self.key(asset), name) in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(
                    passed=verdict != "fail",
                    asset_key=self.key(asset),
                    check_name=name,
                    description=finding or None,
                    metadata={"verdict": verdict},
                )
