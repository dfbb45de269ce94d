"""Each step of the graph as Dagster assets, then the audit record and the pack."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from pricing_dagster.core.errors import StoreError
from pricing_dagster.engine.fingerprint import code_hash, settings_hash
from pricing_dagster.engine.order import STEP_OF, STEPS
from pricing_dagster.engine.sealing import publish, seal
from pricing_dagster.engine.workbench import CheckError
from pricing_dagster.orchestration import metadata
from pricing_dagster.orchestration.by_peril import fanned_out
from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.progress import progress_line
from pricing_dagster.orchestration.session import Context
from pricing_dagster.orchestration.webhook import notify
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.governance.schemas import GATES
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.stages.reports.summary import summarise
from pricing_dagster.stages.step import Step
from pricing_dagster.store.approvals import failed_gates, review_of_run, reviews
from pricing_dagster.store.chain import AUDIT_RECORD, read_chain


def _step_assets(layout: Layout, step: Step) -> Any:
    def materialise(context: dg.AssetExecutionContext) -> Iterator[Any]:
        session = layout.session(context)
        with session.working(context, reads_files=not step.inputs) as bench:
            before = {name: bench.current(name) for name in step.assets}
            fresh = layout.is_fresh(context) and bool(context.selected_asset_keys)
            try:
                outcome = bench.materialise(step, context.run.run_id, fresh=fresh, track=session.tracker.track)
            except CheckError as error:
                for result in layout.checks(context, error.asset):
                    yield result._replace(passed=False, description=str(error), metadata={})
                raise
            session.progress(progress_line(step, None if outcome.reused else bench.seconds[step.name]))
            for table in step.outputs:
                key, version = layout.key(table.name), outcome.versions[table.name]
                details = metadata.describe(table, version, bench, layout.key) | {"reused": outcome.reused}
                if key in context.selected_asset_keys:
                    yield _result(key, details, version.content_hash)
                elif (was := before[table.name]) is None or was.content_hash != version.content_hash:
                    # A step's tables only make sense together, so one that was not selected has changed too.
                    tags = {"dagster/data_version": version.content_hash, "dagster/code_version": code_version}
                    context.log_event(
                        dg.AssetMaterialization(key, metadata=details, partition=context.partition_key, tags=tags)
                    )
                yield from layout.checks(context, table.name, bench.open(version).frame() if table is GATES else None)

    code_version = f"{code_hash(step.stage)[:10]}-{settings_hash(step, layout.choices)[:10]}"
    if step.by_peril and layout.deployment.has_workers:
        return fanned_out(layout, step, code_version, materialise)
    return layout.assets(step.name, step.stage, step.outputs, step.inputs, code_version)(materialise)


def _result(key: dg.AssetKey, details: dict[str, Any], content_hash: str) -> dg.MaterializeResult[Any]:
    return dg.MaterializeResult(asset_key=key, metadata=details, data_version=dg.DataVersion(content_hash))


def _record(layout: Layout, context: Context) -> Iterator[Any]:
    with layout.working(context) as bench:
        if context.selected_asset_keys:
            entry, version = seal(bench, context.run.run_id)
            review = Sealed(bench.store, entry)
            layout.session(context).tracker.name_review(review)
            details = {
                "review_id": entry.review_id,
                "chain_head": entry.hash,
                "delta_version": version,
                "dagster/row_count": entry.sequence,
                "assets": metadata.versions_table(review.assets),
                "results": dg.MetadataValue.json(review.results),
            }
            yield _result(layout.key(AUDIT_RECORD.name), details, entry.hash)
            if failed := failed_gates(review.results):
                text = f"Review {entry.review_id} failed: {', '.join(failed)}."
                notify(bench.choices.settings, "gate_failed", text, context.log.warning)
        read_chain(bench.store)
        yield from layout.checks(context, AUDIT_RECORD.name)


def _pack(layout: Layout, context: Context) -> Iterator[Any]:
    with layout.working(context) as bench:
        chain = read_chain(bench.store)
        if not (sealed := [entry for entry in reviews(chain) if entry.quarter == str(bench.quarter)]):
            raise StoreError(
                f"{bench.quarter} has no sealed review to write a pack from. Materialise audit_record first."
            )
        review = Sealed(bench.store, review_of_run(sealed, context.run.run_id) or sealed[-1])
        version = publish(bench, review, chain, context.run.run_id)
        folder = layout.deployment.store or bench.choices.folder
        details = {
            "dagster/row_count": version.rows,
            **version.reference,
            "review_id": review.review_id,
            "pack": dg.MetadataValue.path(f"{folder}/reviews/{review.review_id}/pack.html"),
            "summary": dg.MetadataValue.md(summarise(review, chain).to_markdown()),
        }
        if context.selected_asset_keys:
            yield _result(layout.key(COMMITTEE_PACK.name), details, version.content_hash)
        yield from layout.checks(context, COMMITTEE_PACK.name)


def review_assets(layout: Layout) -> list[dg.AssetsDefinition]:
    def seal_review(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _record(layout, context)

    def write_pack(context: dg.AssetExecutionContext) -> Iterator[Any]:
        yield from _pack(layout, context)

    return [
        *(_step_assets(layout, step) for step in STEPS),
        layout.assets("seal_review", "audit", [AUDIT_RECORD], list(STEP_OF), code_hash("reports")[:10])(seal_review),
        layout.assets("write_pack", "reports", [COMMITTEE_PACK], [AUDIT_RECORD.name], code_hash("reports")[:10])(
            write_pack
        ),
    ]
