"""The last two assets: the audit record, which seals a review, and its pack."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from pricing_dagster.core.errors import StoreError
from pricing_dagster.engine.fingerprint import code_hash
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.engine.run import Run
from pricing_dagster.engine.sealing import publish, seal
from pricing_dagster.orchestration import metadata
from pricing_dagster.orchestration.assets import SHORT_HASH, result
from pricing_dagster.orchestration.checks import checks_of, schema_result
from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.notes import pack_link, release_of
from pricing_dagster.orchestration.session import Context
from pricing_dagster.orchestration.webhook import notify
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.stages.reports.summary import summarise
from pricing_dagster.store.approvals import blocking_gates, review_of_run, reviews
from pricing_dagster.store.chain import AUDIT_RECORD, read_chain
from pricing_dagster.store.store import DamageError

_STAGE = "reports"


def _sealed(layout: Layout, context: Context, run: Run) -> dg.MaterializeResult[Any]:
    layout.require_upstream(context, run, list(STEP_OF))
    entry, version = seal(run, context.run.run_id)
    review = Sealed(run.store, entry)
    layout.session(context).name_review(review)
    failed = blocking_gates(review.results)
    # A failed gate stops the release and not the run, so the list of runs must show it in another way.
    release = release_of(review)
    context.instance.add_run_tags(context.run.run_id, {"review": entry.review_id, "release": release})
    if failed:
        text = f"Review {entry.review_id} failed: {', '.join(failed)}."
        context.log.warning(text)
        notify(run.choices.settings, "gate_failed", text, context.log.warning)
    page = metadata.lead(run, f"Review {entry.review_id}: {release}.") | {
        "review_id": entry.review_id,
        "chain_head": entry.hash,
        "delta_version": version,
        "dagster/row_count": entry.sequence,
        "assets": metadata.versions_table(review.assets),
        "results": dg.MetadataValue.json(dict(review.results)),
    }
    return result(layout.key(AUDIT_RECORD.name), page, entry.hash)


def _chain_problem(run: Run) -> str | None:
    try:
        entries = read_chain(run.store)
    except DamageError as error:
        return str(error)
    return None if entries else "No review has been sealed."


def _published(layout: Layout, context: Context, run: Run) -> dg.MaterializeResult[Any]:
    chain = read_chain(run.store)
    sealed = [entry for entry in reviews(chain) if entry.quarter == str(run.quarter)]
    if not sealed:
        raise StoreError(f"{run.quarter} has no sealed review to write a pack from. Materialise audit_record first.")
    review = Sealed(run.store, review_of_run(sealed, context.run.run_id) or sealed[-1])
    version = publish(run, review, chain, context.run.run_id)
    page = metadata.lead(run, f"The pack of review {review.review_id}.") | {
        "pack": dg.MetadataValue.url(pack_link(review)),
        "summary": dg.MetadataValue.md(summarise(review, chain).to_markdown()),
        "folder": f"reviews/{review.review_id}",
        "review_id": review.review_id,
        "dagster/row_count": version.rows,
        **version.reference,
    }
    return result(layout.key(COMMITTEE_PACK.name), page, version.content_hash)


def release_assets(layout: Layout) -> list[dg.AssetsDefinition]:
    code_version = code_hash(_STAGE)[:SHORT_HASH]

    @layout.assets("seal_review", _STAGE, [AUDIT_RECORD], list(STEP_OF), code_version)
    def seal_review(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with layout.working(context) as run:
            if context.selected_asset_keys:
                yield _sealed(layout, context, run)
            yield from schema_result(layout, context, AUDIT_RECORD.name, _chain_problem(run))

    @layout.assets("write_pack", _STAGE, [COMMITTEE_PACK], [AUDIT_RECORD.name], code_version)
    def write_pack(context: dg.AssetExecutionContext) -> Iterator[Any]:
        with layout.working(context) as run:
            is_new = bool(context.selected_asset_keys)
            if is_new:
                yield _published(layout, context, run)
            yield from checks_of(layout, context, run, COMMITTEE_PACK, is_new=is_new)

    return [seal_review, write_pack]
