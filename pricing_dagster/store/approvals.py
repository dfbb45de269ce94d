"""Which review is approved, read from the chain, and what an approval must waive."""

from collections.abc import Mapping
from typing import Literal

from pricing_dagster.core.errors import PricingError, StoreError, suggestion
from pricing_dagster.store.chain import Entry
from pricing_dagster.store.records import Results

Status = Literal["approved", "superseded", "withdrawn", "not approved"]


def reviews(chain: list[Entry]) -> list[Entry]:
    """By quarter and then by when they were sealed, so that a backfill is never the latest."""
    return sorted(
        (entry for entry in chain if entry.kind == "review"), key=lambda entry: (entry.quarter, entry.sequence)
    )


def find_review(chain: list[Entry], review_id: str) -> Entry:
    """By its id, the start of it, or `latest`."""
    sealed = reviews(chain)
    if not sealed:
        raise StoreError("This project has no review yet. Make one with `pricing run`.")
    if review_id == "latest":
        return sealed[-1]
    found = [entry for entry in sealed if review_id and entry.review_id.startswith(review_id)]
    if len(found) != 1:
        problem = f"{len(found)} reviews start with {review_id!r}." if found else f"There is no review {review_id!r}."
        raise StoreError(
            f"{problem} {suggestion(review_id, (entry.review_id for entry in reversed(found or sealed)))} `pricing "
            "reviews` lists them."
        )
    return found[0]


def review_of_run(chain: list[Entry], run_id: str) -> Entry | None:
    return next((entry for entry in reversed(reviews(chain)) if entry.as_review["dagster_run_id"] == run_id), None)


def standing_approvals(chain: list[Entry]) -> list[Entry]:
    """Approvals not withdrawn, oldest first. The last is in force."""
    standing: dict[str, Entry] = {}
    for entry in chain:
        if entry.kind in ("approval", "withdrawal"):
            standing.pop(entry.review_id, None)
        if entry.kind == "approval":
            standing[entry.review_id] = entry
    return list(standing.values())


def approval_of(chain: list[Entry], review_id: str) -> Entry | None:
    return next((entry for entry in standing_approvals(chain) if entry.review_id == review_id), None)


def waivers_of(chain: list[Entry], review_id: str) -> dict[str, str]:
    approval = approval_of(chain, review_id)
    return approval.as_decision["waivers"] if approval else {}


def approved_review(chain: list[Entry]) -> Entry | None:
    standing = standing_approvals(chain)
    return find_review(chain, standing[-1].review_id) if standing else None


def status(chain: list[Entry], review_id: str) -> Status:
    standing = [entry.review_id for entry in standing_approvals(chain)]
    if review_id in standing:
        return "approved" if review_id == standing[-1] else "superseded"
    was_withdrawn = any(entry.kind == "withdrawal" and entry.review_id == review_id for entry in chain)
    return "withdrawn" if was_withdrawn else "not approved"


def failed_gates(results: Results) -> list[str]:
    return [gate for gate, verdict in results["gates"].items() if verdict == "fail"]


def default_review(chain: list[Entry]) -> tuple[Entry, str]:
    """The review to price with when none is named, and why."""
    approved = approved_review(chain)
    if approved:
        return approved, "the approved review"
    latest = find_review(chain, "latest")
    if any(entry.kind == "approval" for entry in chain):
        raise PricingError("Every approval has been withdrawn. Approve a review, or name one with --review.")
    failed = failed_gates(latest.as_review["results"])
    if failed:
        raise PricingError(
            f"No review is approved, and the latest, {latest.review_id}, failed {', '.join(failed)}. Approve one, or "
            "name it with --review."
        )
    return latest, "the latest review, which failed no gate; none is approved"


def check_waivers(review: Entry, waivers: Mapping[str, str]) -> None:
    """Every failed gate and assumed setting must be waived by name, with a reason, and nothing else."""
    needed = review.as_review["objections"]
    for name, reason in waivers.items():
        if name not in needed:
            raise PricingError(
                f"Review {review.review_id} has nothing called {name!r} to waive. {suggestion(name, needed)}"
            )
        if not reason.strip():
            raise PricingError(f"The waiver of {name} needs a reason. Write --waive '{name}=why it is acceptable'.")
    unwaived = [f"\n  {name}: {why}" for name, why in needed.items() if name not in waivers]
    if unwaived:
        raise PricingError(
            f"Review {review.review_id} cannot be approved until each of these is put right, or waived with "
            f"--waive 'NAME=reason':{''.join(unwaived)}"
        )
