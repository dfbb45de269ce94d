"""One project's place in a Dagster deployment: its keys, partitions and the edges of its graph."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import dagster as dg

from pricing_dagster.core.errors import StoreError
from pricing_dagster.core.schema import Table
from pricing_dagster.engine.order import STEP_OF, STEPS
from pricing_dagster.engine.run import Run
from pricing_dagster.orchestration import metadata
from pricing_dagster.orchestration.notes import STALE_KIND, Note
from pricing_dagster.orchestration.quarters import Quarters
from pricing_dagster.orchestration.session import FRESH_TAG, Context, Session
from pricing_dagster.project.deployment import Deployment
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages import STAGES
from pricing_dagster.stages.governance.gates import advice_by_gate
from pricing_dagster.stages.governance.schemas import GATES
from pricing_dagster.stages.governance.waivers import check_gate_names
from pricing_dagster.store.chain import AUDIT_RECORD

SCHEMA_CHECK = "schema"
_RETRIES = 3


@cache
def _ancestors(asset: str) -> frozenset[str]:
    inputs = STEP_OF[asset].inputs if asset in STEP_OF else ()
    return frozenset(inputs).union(*map(_ancestors, inputs))


def nearest(inputs: Sequence[str]) -> list[str]:
    """Less each input that another is made from. What is upstream of what is unchanged, on a quarter of the edges."""
    implied = frozenset[str]().union(*map(_ancestors, inputs))
    return [name for name in inputs if name not in implied]


@dataclass(frozen=True)
class Layout:
    choices: Choices
    deployment: Deployment
    partitions: Quarters
    prefix: str = ""
    notes: Mapping[str, Note] = field(default_factory=dict)

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.prefix, asset] if self.prefix else asset)

    def name(self, name: str) -> str:
        return f"{self.prefix}_{name}" if self.prefix else name

    def session(self, context: Context) -> Session:
        session: Session = getattr(context.resources, self.name("pricing"))
        return session

    def working(self, context: Context) -> AbstractContextManager[Run]:
        return self.session(context).working(context)

    def is_fresh(self, context: Context) -> bool:
        """Asking for part of the graph is asking for it to be done again. A whole review reuses what it can."""
        selection = context.run.asset_selection
        return FRESH_TAG in context.run.tags or bool(selection and self.key(AUDIT_RECORD.name) not in selection)

    def require_upstream(self, context: Context, run: Run, inputs: Sequence[str]) -> None:
        """Stop if the run should first have made something upstream, and has not.

        Dagster has only the nearest edges, so in a selection with a gap it would go on past a failure, on old tables.
        """
        selected = context.job_def.asset_layer.executable_asset_keys
        step_keys = context.run.step_keys_to_execute
        steps = {key.partition(".")[0] for key in step_keys or ()}
        upstream = frozenset(inputs).union(*map(_ancestors, inputs))
        unmade = [
            name
            for name, step in STEP_OF.items()
            if name in upstream and name not in run.plan.pinned
            if self.key(name) in selected and (step_keys is None or self.name(step.name) in steps)
        ]
        if unmade:
            raise StoreError(
                f"This run should first have made {unmade[0]}, which failed or has not finished. Put that right, or "
                "select the assets in between too."
            )

    def in_turn(self, step: str) -> dict[str, int]:
        """Of the steps that Dagster finds ready, the one that is earliest in the review goes first."""
        names = [each.name for each in STEPS]
        return {"dagster/priority": len(names) - names.index(step) if step in names else 0}

    @property
    def op_options(self) -> dict[str, Any]:
        """On workers a step has three more tries, after a tenth, three tenths and seven tenths of the patience."""
        retries = dg.RetryPolicy(_RETRIES, self.deployment.patience_seconds / 10, dg.Backoff.EXPONENTIAL)
        return {
            "required_resource_keys": {self.name("pricing")},
            "retry_policy": retries if self.deployment.has_workers else None,
        }

    def spec(self, stage: str, table: Table, inputs: Sequence[str], code_version: str) -> dg.AssetSpec:
        note = self.notes.get(table.name)
        return dg.AssetSpec(
            self.key(table.name),
            deps=map(self.key, nearest(inputs)),
            description=f"{note.text}\n\n{table.description}" if note else table.description,
            metadata={"dagster/column_schema": metadata.column_schema(table)},
            skippable=True,
            group_name=f"{STAGES.index(stage) + 1}_{stage}",  # the UI lists groups by name
            code_version=code_version,
            kinds={"deltalake", STALE_KIND} if note and note.is_stale else {"deltalake"},
        ).with_io_manager_key(self.name("pricing_tables"))

    def check_specs(self, tables: Sequence[Table]) -> list[dg.AssetCheckSpec]:
        checks = [(table.name, SCHEMA_CHECK, "The pandera schema, and the hash in the ledger.") for table in tables]
        if any(table is GATES for table in tables):
            gates = advice_by_gate(self.choices.gates)
            check_gate_names(self.choices.settings.governance.waivers, gates)
            checks += [(GATES.name, gate, f"If it fails: {advice}") for gate, advice in gates.items()]
        return [
            dg.AssetCheckSpec(check, asset=self.key(asset), description=words, partitions_def=self.partitions)
            for asset, check, words in checks
        ]

    def assets(
        self, name: str, stage: str, tables: Sequence[Table], inputs: Sequence[str], code_version: str
    ) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
        """A decorator for the function that makes these tables."""
        return dg.multi_asset(
            name=self.name(name),
            specs=[self.spec(stage, table, inputs, code_version) for table in tables],
            check_specs=self.check_specs(tables),
            partitions_def=self.partitions,
            can_subset=True,
            op_tags=None if self.deployment.has_workers else self.in_turn(name),  # Celery has its own priorities
            **self.op_options,
        )
