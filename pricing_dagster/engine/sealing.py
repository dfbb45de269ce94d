"""Opening a workbench on a project, and sealing what is on it as a review."""

import time
from collections import defaultdict
from datetime import date
from typing import Any

from pricing_dagster.core.errors import StoreError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.fingerprint import code_hash
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.engine.workbench import Workbench
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.audit.record import holdout_looks, review_record
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.ingest.steps import read_sources
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.stages.reports.pack import write_pack
from pricing_dagster.store.approvals import reviews, standing_approvals
from pricing_dagster.store.chain import AUDIT_RECORD, Entry, append, now
from pricing_dagster.store.hashing import content_hash, json_hash
from pricing_dagster.store.store import AssetVersion, Store

_MODELLING = ("data_quality", "features", "folds", "losses", "models", "intervals", "governance")


def open_workbench(choices: Choices, store: Store, quarter: Quarter | None, today: date) -> Workbench:
    """Reads the sources, and writes nothing. The quarter is by default the one that the extract runs to."""
    draft = Draft(choices, store, quarter, today)
    started = time.perf_counter()
    frames = draft.build(read_sources)
    bench = Workbench(choices, store, draft.settle_quarter(), today)
    bench.hold(read_sources, frames)
    bench.seconds[read_sources.name] = time.perf_counter() - started
    return bench


def seal(bench: Workbench, run_id: str) -> tuple[Entry, int]:
    """Record the workbench's versions as a new review, if they are one consistent set."""
    if stale := bench.stale():
        by_reason = defaultdict(list)
        for name, reason in stale.items():
            by_reason[reason].append(name)
        listed = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
        raise StoreError(
            f"Nothing was sealed for {bench.quarter}, as these assets are stale: {listed}. Materialise them, or "
            "run `pricing run`."
        )
    assets = {name: version for name in STEP_OF if (version := bench.current(name))}
    settings, quarter = bench.choices.settings.model_dump(mode="json"), str(bench.quarter)
    record = review_record(
        bench.tables(assets).columns, assets, settings, bench.choices.transforms, bench.choices.gates, run_id
    )
    choices = json_hash([[settings[key] for key in _MODELLING], bench.choices.transforms])

    def body(chain: list[Entry]) -> dict[str, Any]:
        looks = holdout_looks(chain, record["results"]["holdout"], quarter, choices)
        return {"previous_review": _previous(chain, quarter), "holdout_looks": looks, "choices_hash": choices, **record}

    # The id comes from the run, so that a step which is tried again seals one review and not two.
    return append(bench.store, "review", f"{quarter}-{json_hash(run_id)[:8]}", quarter, body)


def publish(bench: Workbench, review: Sealed, chain: list[Entry], run_id: str) -> AssetVersion:
    """Write a review's pack, and record the files written as `committee_pack`."""
    files = write_pack(bench.choices.folder, review, chain)
    COMMITTEE_PACK.validate(files)
    version = AssetVersion(
        asset=COMMITTEE_PACK.name,
        quarter=review.quarter,
        delta_version=bench.store.write(COMMITTEE_PACK.name, files),
        content_hash=content_hash(files),
        rows=files.height,
        inputs={AUDIT_RECORD.name: {"review_id": review.review_id, "content_hash": review.entry.hash}},
        settings_hash="",
        code_hash=code_hash("reports"),
        dagster_run_id=run_id,
        mlflow_run_id=None,
        written_at=now(),
    )
    bench.store.log([version])
    return version


def _previous(chain: list[Entry], quarter: str) -> str | None:
    """The review to explain this one against: the last earlier quarter's, approved if one is, or else this
    quarter's last.
    """
    approved = {entry.review_id for entry in standing_approvals(chain)}
    earlier = [entry for entry in reviews(chain) if entry.quarter < quarter]
    if earlier:
        return max(earlier, key=lambda entry: (entry.quarter, entry.review_id in approved, entry.sequence)).review_id
    return next((entry.review_id for entry in reversed(reviews(chain)) if entry.quarter == quarter), None)
