"""Each step of the graph as Dagster assets, then the audit record and the pack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dagster as dg
import polars as pl

from pricing_dagster.audit.approvals import failed_gates, reviews
from pricing_dagster.audit.chain import AUDIT_RECORD, read_chain
from pricing_dagster.audit.sealed import Sealed
from pricing_dagster.errors import StoreError
from pricing_dagster.governance.verdicts import ADVICE, verdicts
from pricing_dagster.graph.sealing import publish, seal
from pricing_dagster.graph.step import Step, code_hash
from pricing_dagster.graph.steps import STEP_OF, STEPS
from pricing_dagster.graph.workbench import CheckError
from pricing_dagster.orchestration import metadata
from pricing_dagster.orchestration.session import FRESH_TAG, Session
from pricing_dagster.orchestration.webhook import notify
from pricing_dagster.project.folder import Choices
from pricing_dagster.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.reports.summary import summarise
from pricing_dagster.schema import Table

SCHEMA_CHECK = "schema"


@dataclass(frozen=True)
class Graph:
    """One project's place in a Dagster deployment."""

    choices: Choices
    partitions: dg.StaticPartitionsDefinition
    prefix: str = ""

    def key(self, asset: str) -> dg.AssetKey:
        return dg.AssetKey([self.prefix, asset] if self.prefix else asset)

    def name(self, name: str) -> str:
        return f"{self.prefix}_{name}" if self.prefix else name

    def session(self, context: dg.AssetExecutionContext) -> Session:
        session: Session = getattr(context.resources, self.name("pricing"))
        return session

    def assets(self, name: str, group: str, tables: Sequence[Table], inputs: Sequence[str], code_version: str) -> Any:
        """A decorator for the function that makes these tables."""
        shared: dict[str, Any] = {
            "deps": list(map(self.key, inputs)),
            "group_name": group,
            "code_version": code_version,
            "kinds": {"deltalake"},
        }
        specs = [
            dg.AssetSpec(
                self.key(t.name),
                description=t.description,
                metadata={"dagster/column_schema": metadata.column_schema(t)},
                skippable=True,
                **shared,
            )
            for t in tables
        ]
        checks = [(t.name, SCHEMA_CHECK, "The pandera schema, checked before the table is written.") for t in tables]
        checks += [
            ("gates", gate, f"If it fails: {advice}")
            for gate, advice in ADVICE.items()
            if group == "governance" and tables[0].name == "gates"
        ]
        return dg.multi_asset(
            name=self.name(name),
            specs=specs,
            check_specs=[
                dg.AssetCheckSpec(check, asset=self.key(asset), description=words, partitions_def=self.partitions)
                for asset, check, words in checks
            ],
            partitions_def=self.partitions,
            can_subset=True,
            required_resource_keys={self.name("pricing")},
        )

    def checks(
        self, context: dg.AssetExecutionContext, asset: str, frame: pl.DataFrame | None = None
    ) -> Iterator[dg.AssetCheckResult]:
        """The selected checks of a table that has been validated and written."""
        found = {SCHEMA_CHECK: ("pass", "")}
        if asset == "gates" and frame is not None:
            found |= {
                gate: (verdict, " ".join(frame.filter(gate=gate, verdict=verdict)["finding"]))
                for gate, verdict in verdicts(frame).items()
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


def _step_assets(graph: Graph, step: Step) -> dg.AssetsDefinition:
    def materialise(context: dg.AssetExecutionContext) -> Iterator[Any]:
        session = graph.session(context)
        with session.reporting():
            bench = session.workbench(context)
            # Asking for part of the graph is asking for it to be done again. A whole review reuses what it can.
            whole = not context.run.asset_selection or graph.key(AUDIT_RECORD.name) in context.run.asset_selection
            fresh = FRESH_TAG in context.run.tags or (not whole and bool(context.selected_asset_keys))
            before = {name: bench.current(name) for name in step.assets}
            try:
                outcome = bench.materialise(step, context.run.run_id, fresh=fresh, track=session.tracker.track)
            except CheckError as error:
                yield from (
                    result._replace(passed=False, description=str(error), metadata={})
                    for result in graph.checks(context, error.asset)
                    if result.check_name == SCHEMA_CHECK
                )
                raise
            session.progress(
                f"{', '.join(step.assets)}: {'reused' if outcome.reused else f'{bench.seconds[step.name]:.1f} s'}"
            )
            for table in step.outputs:
                key, version = graph.key(table.name), outcome.versions[table.name]
                details = metadata.describe(table, version, bench, graph.key) | {"reused": outcome.reused}
                if key in context.selected_asset_keys:
                    yield dg.MaterializeResult(
                        asset_key=key, metadata=details, data_version=dg.DataVersion(version.content_hash)
                    )
                elif (was := before[table.name]) is None or was.content_hash != version.content_hash:
                    # A step's tables only make sense together, so one that was not selected has changed too.
                    tags = {"dagster/data_version": version.content_hash, "dagster/code_version": code_version}
                    context.log_event(
                        dg.AssetMaterialization(key, metadata=details, partition=context.partition_key, tags=tags)
                    )
                yield from graph.checks(context, table.name, bench.frame(version))

    code_version = f"{code_hash()[:10]}-{step.settings_hash(graph.choices)[:10]}"
    assets: dg.AssetsDefinition = graph.assets(step.name, step.group, step.outputs, step.inputs, code_version)(
        materialise
    )
    return assets


def _audit_asset(graph: Graph) -> dg.AssetsDefinition:
    def record(context: dg.AssetExecutionContext) -> Iterator[Any]:
        session = graph.session(context)
        with session.reporting():
            bench = session.workbench(context)
            if context.selected_asset_keys:
                entry, version = seal(bench, context.run.run_id)
                session.sealed, review = entry, Sealed(bench.store, entry)
                session.tracker.tag("review_id", entry.review_id)
                details: dict[str, Any] = {
                    "review_id": entry.review_id,
                    "chain_head": entry.hash,
                    "delta_version": version,
                    "dagster/row_count": entry.sequence,
                }
                details |= {
                    "assets": metadata.versions_table(review.assets),
                    "results": dg.MetadataValue.json(review.results),
                }
                yield dg.MaterializeResult(
                    asset_key=graph.key(AUDIT_RECORD.name), metadata=details, data_version=dg.DataVersion(entry.hash)
                )
                if failed := failed_gates(review.results):
                    notify(
                        bench.choices.settings,
                        "gate_failed",
                        f"Review {entry.review_id} failed: {', '.join(failed)}.",
                        context.log.warning,
                    )
            read_chain(bench.store)
            yield from graph.checks(context, AUDIT_RECORD.name)

    assets: dg.AssetsDefinition = graph.assets("seal_review", "audit", [AUDIT_RECORD], list(STEP_OF), code_hash()[:10])(
        record
    )
    return assets


def _pack_asset(graph: Graph) -> dg.AssetsDefinition:
    def write(context: dg.AssetExecutionContext) -> Iterator[Any]:
        session = graph.session(context)
        with session.reporting():
            bench = session.workbench(context)
            chain = read_chain(bench.store)
            sealed = [entry for entry in reviews(chain) if entry.quarter == str(bench.quarter)]
            if not sealed:
                raise StoreError(
                    f"{bench.quarter} has no sealed review to write a pack from. Materialise audit_record first."
                )
            review = Sealed(
                bench.store,
                next((entry for entry in sealed if entry.body["dagster_run_id"] == context.run.run_id), sealed[-1]),
            )
            version = publish(bench, review, chain, context.run.run_id)
            details = {"dagster/row_count": version.rows, **version.reference, "review_id": review.review_id}
            details["pack"] = dg.MetadataValue.path(session.folder / "reviews" / review.review_id / "pack.html")
            details["summary"] = dg.MetadataValue.md(summarise(review, chain).to_markdown())
            if context.selected_asset_keys:
                yield dg.MaterializeResult(
                    asset_key=graph.key(COMMITTEE_PACK.name),
                    metadata=details,
                    data_version=dg.DataVersion(version.content_hash),
                )
            yield from graph.checks(context, COMMITTEE_PACK.name)

    assets: dg.AssetsDefinition = graph.assets(
        "write_pack", "reports", [COMMITTEE_PACK], [AUDIT_RECORD.name], code_hash()[:10]
    )(write)
    return assets


def review_assets(graph: Graph) -> list[dg.AssetsDefinition]:
    return [*(_step_assets(graph, step) for step in STEPS), _audit_asset(graph), _pack_asset(graph)]
