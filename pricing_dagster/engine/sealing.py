"""Sealing a run's tables as a review, and publishing its pack."""

from collections import defaultdict
from typing import Any

from pricing_dagster.core.errors import StoreError
from pricing_dagster.engine.fingerprint import code_hash
from pricing_dagster.engine.order import STEP_OF, STEPS
from pricing_dagster.engine.run import Run
from pricing_dagster.engine.running import looks_outside
from pricing_dagster.stages.audit.record import holdout_looks, review_record
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.stages.reports.pack import write_pack
from pricing_dagster.store.approvals import reviews, standing_approvals
from pricing_dagster.store.chain import AUDIT_RECORD, Entry, append, now
from pricing_dagster.store.hashing import content_hash, json_hash
from pricing_dagster.store.store import AssetVersion

_DAMAGED = "a file of it is missing or damaged"
_MODELLING = ("data_quality", "features", "folds", "losses", "models", "intervals")


def _changed_outside(run: Run) -> dict[str, str]:
    """A review is of the sources as they are, so any that this run has not read are read now and compared."""
    for step in STEPS:
        if looks_outside(step, run.choices) and step.assets[0] not in run.plan.pinned:
            stored = {name: version.content_hash for name, version in run.plan.versions(step.assets).items()}
            if run.build(step).hashes != stored:
                return dict.fromkeys(step.assets, "what it reads has changed")
    return {}


def _modelling_choices(settings: dict[str, Any]) -> list[Any]:
    """What could have been chosen to suit the holdout. A waiver changes no figure."""
    limits = {key: value for key, value in settings["governance"].items() if key != "waivers"}
    return [*(settings[key] for key in _MODELLING), settings["policies"]["exclude"], limits]


def seal(run: Run, run_id: str) -> tuple[Entry, int]:
    """Record the run's versions as a new review, if they are one consistent set."""
    assets = run.plan.versions(STEP_OF)
    damaged = {name: _DAMAGED for name, version in assets.items() if not run.is_sound(version)}
    stale = damaged | run.plan.stale()
    stale = stale or _changed_outside(run)
    if stale:
        by_reason = defaultdict(list)
        for name, reason in stale.items():
            by_reason[reason].append(name)
        listed = "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
        raise StoreError(
            f"Nothing was sealed for {run.quarter}, as these assets are stale: {listed}. Materialise them, or "
            "run `pricing run`."
        )
    settings = run.choices.settings.model_dump(mode="json")
    quarter = str(run.quarter)
    record = review_record(
        run.tables(assets).columns, assets, settings, run.choices.transforms, run.choices.gates, run_id
    )
    choices = json_hash([_modelling_choices(settings), run.choices.transforms])

    def body(chain: list[Entry]) -> dict[str, Any]:
        looks = holdout_looks(chain, record["results"]["holdout"], quarter, choices)
        return {"previous_review": _previous(chain, quarter), "holdout_looks": looks, "choices_hash": choices, **record}

    # The id comes from the run, so that a step which is tried again seals one review and not two.
    return append(run.store, "review", f"{quarter}-{json_hash(run_id)[:8]}", quarter, body)


def publish(run: Run, review: Sealed, chain: list[Entry], run_id: str) -> AssetVersion:
    """Write a review's pack, and record the files written as `committee_pack`."""
    files = write_pack(run.choices.folder, review, chain)
    COMMITTEE_PACK.validate(files)
    version = AssetVersion(
        asset=COMMITTEE_PACK.name,
        quarter=review.quarter,
        delta_version=run.store.write(COMMITTEE_PACK.name, files, review.quarter, run_id),
        content_hash=content_hash(files),
        rows=files.height,
        inputs={AUDIT_RECORD.name: {"review_id": review.review_id, "content_hash": review.entry.hash}},
        settings_hash="",
        code_hash=code_hash("reports"),
        dagster_run_id=run_id,
        mlflow_run_id=None,
        written_at=now(),
    )
    run.store.log([version])
    run.plan.pinned[version.asset] = version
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
