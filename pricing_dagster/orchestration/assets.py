"""Each step of the graph as Dagster assets."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from pricing_dagster.engine.fingerprint import code_hash, settings_hash
from pricing_dagster.engine.run import CheckError, Run
from pricing_dagster.orchestration import metadata
from pricing_dagster.orchestration.by_peril import fanned_out
from pricing_dagster.orchestration.checks import checks_of, schema_result
from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.session import Context
from pricing_dagster.stages.step import Step

SHORT_HASH = 10


def result(key: dg.AssetKey, page: dict[str, Any], content_hash: str) -> dg.MaterializeResult[Any]:
    return dg.MaterializeResult(asset_key=key, metadata=page, data_version=dg.DataVersion(content_hash))


def _materialised(layout: Layout, context: Context, run: Run, step: Step, code_version: str) -> Iterator[Any]:
    session = layout.session(context)
    layout.require_upstream(context, run, step.inputs)
    before = run.plan.versions(step.assets)
    try:
        outcome = run.materialise(step, context.run.run_id, fresh=layout.is_fresh(context), track=session.track)
    except CheckError as error:
        yield from schema_result(layout, context, error.asset, str(error))
        raise
    session.progress.finished(step, None if outcome.reused else run.seconds[step.name])
    for table in step.outputs:
        key = layout.key(table.name)
        version = outcome.versions[table.name]
        page = metadata.describe(table, version, run, layout.key) | {"reused": outcome.reused}
        if key in context.selected_asset_keys:
            yield result(key, page, version.content_hash)
        elif table.name not in before or before[table.name].content_hash != version.content_hash:
            # A step's tables only make sense together, so one that was not selected has changed too.
            tags = {"dagster/data_version": version.content_hash, "dagster/code_version": code_version}
            context.log_event(dg.AssetMaterialization(key, metadata=page, partition=str(run.quarter), tags=tags))
        yield from checks_of(layout, context, run, table, is_new=not outcome.reused)


def step_assets(layout: Layout, step: Step) -> Any:
    code_version = f"{code_hash(step.stage)[:SHORT_HASH]}-{settings_hash(step, layout.choices)[:SHORT_HASH]}"

    def materialise(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with layout.session(context).working(context, reads_files=not step.inputs) as run:
            if context.selected_asset_keys:
                yield from _materialised(layout, context, run, step, code_version)
            else:
                for table in step.outputs:
                    yield from checks_of(layout, context, run, table, is_new=False)

    if step.by_peril and layout.deployment.has_workers:
        return fanned_out(layout, step, code_version, materialise)
    return layout.assets(step.name, step.stage, step.outputs, step.inputs, code_version)(materialise)
