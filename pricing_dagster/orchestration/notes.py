"""What each asset's description says of the newest quarter.

Dagster marks no partitioned asset as stale, and leads with whichever quarter ran last. A description stands at the top
of an asset's page and on its box in the lineage, and is made when the definitions are loaded.
"""

from dataclasses import dataclass
from datetime import date

from pricing_dagster.core import words
from pricing_dagster.engine.fingerprint import files_changed_since
from pricing_dagster.engine.order import STEP_OF, VIEWS
from pricing_dagster.engine.plan import newest_quarter
from pricing_dagster.engine.run import Run
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.ingest.schemas import EXTRACT
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.store.approvals import blocking_gates, failed_gates, reviews
from pricing_dagster.store.chain import AUDIT_RECORD, read_chain
from pricing_dagster.store.store import Store

PACKS_PATH = "/reviews"  # where `pricing ui` serves them. A link with no host holds wherever the project goes.
STALE_KIND = "stale"
_STALE_PATH = f"/asset-groups~kind%3A%22{STALE_KIND}%22"


@dataclass(frozen=True)
class Note:
    """`text` is Markdown."""

    text: str
    is_stale: bool = False


def pack_link(review: Sealed) -> str:
    return f"{PACKS_PATH}/{review.review_id}/pack.html"


def release_of(review: Sealed) -> str:
    failed = failed_gates(review.results)
    blocking = blocking_gates(review.results)
    if blocking:
        return f"blocked by {', '.join(blocking)}"
    return f"waiving {', '.join(failed)}" if failed else "no gate failed"


def newest_notes(choices: Choices, store: Store) -> dict[str, Note]:
    """For each asset of the newest quarter: why it is stale, or else its headline if it has one."""
    quarter = newest_quarter(store)
    if quarter is None:
        return {}
    run = Run(choices, store, quarter, date.today())
    current = run.plan.versions(STEP_OF)
    sealed = [entry for entry in reviews(read_chain(store)) if entry.quarter == str(quarter)]
    # Sealing reads the sources again, so an unchanged one is known to be current as of then.
    read_at = max([current[EXTRACT.name].written_at, *(entry.recorded_at for entry in sealed)])
    from_files = [name for name, step in STEP_OF.items() if not step.inputs]
    is_newer = files_changed_since(choices, quarter, read_at)
    stale = run.plan.stale(outside=dict.fromkeys(from_files, "a source file is newer") if is_newer else None)
    notes = {
        name: Note(f"**{quarter}: {words.markdown(view.headline(run.tables(current)))}**")
        for name, view in VIEWS.items()
        if view.headline and name not in stale
    }
    reasons = dict(stale)
    if sealed:
        review = Sealed(store, sealed[-1])
        notes[AUDIT_RECORD.name] = Note(f"**Review {review.review_id}: {words.markdown(release_of(review))}.**")
        notes[COMMITTEE_PACK.name] = Note(f"**[Open the pack of review {review.review_id}]({pack_link(review)})**")
        if stale or any(current[name].reference != review.assets[name].reference for name in current):
            reasons |= dict.fromkeys((AUDIT_RECORD.name, COMMITTEE_PACK.name), "its last review is out of date")
    for name, reason in reasons.items():
        earlier = f" {notes[name].text}" if name in notes else ""
        notes[name] = Note(
            f"**Stale for {quarter}: {reason}.** [Show all that are stale]({_STALE_PATH}).{earlier}", is_stale=True
        )
    return notes
