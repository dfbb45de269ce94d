"""Which review is approved, read from the chain, and what an approval must waive."""

from collections.abc import Mapping
from datetime import date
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
    """The review's standing waivers and those given at its approval, each with its reason."""
    standing = find_review(chain, review_id).as_review["results"].get("waived_gates", {})
    approval = approval_of(chain, review_id)
    return standing | (approval.as_decision["waivers"] if approval else {})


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


def blocking_gates(results: Results) -> list[str]:
    """The failed gates that no standing waiver covered, as at the valuation date."""
    return [gate for gate in failed_gates(results) if gate not in results.get("waived_gates", {})]


def lapsed_waivers(results: Results, today: date) -> dict[str, str]:
    """The gates whose standing waiver covered the review and has expired since, each with its expiry."""
    used = (waiver for waiver in results.get("standing_waivers", []) if waiver["state"] == "used")
    terms = results.get("waived_gates", {})
    return {
        waiver["gate"]: waiver["expires"]
        for waiver in used
        if waiver["gate"] in terms and date.fromisoformat(waiver["expires"]) < today
    }


def default_review(chain: list[Entry], today: date) -> tuple[Entry, str]:
    """The review to price with when none is named, and why."""
    approved = approved_review(chain)
    if approved:
        return approved, "the approved review"
    latest = find_review(chain, "latest")
    if any(entry.kind == "approval" for entry in chain):
        raise PricingError("Every approval has been withdrawn. Approve a review, or name one with --review.")
    results = latest.as_review["results"]
    lapsed = (f"{gate} (its waiver expired on {day})" for gate, day in lapsed_waivers(results, today).items())
    failed = [*blocking_gates(results), *lapsed]
    if failed:
        raise PricingError(
            f"No review is approved, and the latest, {latest.review_id}, failed {', '.join(failed)}. Approve one, or "
            "name it with --review."
        )
    how = "only under standing waivers" if failed_gates(results) else "no gate"
    return latest, f"the latest review, which failed {how}; none is approved"


def check_waivers(review: Entry, waivers: Mapping[str, str], today: date) -> None:
    """Every failed gate and assumed setting must be waived by name, with a reason, and nothing else.

    A standing waiver does that for its gate, until it expires.
    """
    needed = review.as_review["objections"]
    results = review.as_review["results"]
    lapsed = lapsed_waivers(results, today)
    covered = results.get("waived_gates", {}).keys() - lapsed.keys()
    for gate, day in lapsed.items():
        needed[gate] += f" Its standing waiver expired on {day}."
    for name, reason in waivers.items():
        if name not in needed:
            raise PricingError(
                f"Review {review.review_id} has nothing called {name!r} to waive. {suggestion(name, needed)}"
            )
        if not reason.strip():
            raise PricingError(f"The waiver of {name} needs a reason. Write --waive '{name}=why it is acceptable'.")
    unwaived = [f"\n  {name}: {why}" for name, why in needed.items() if name not in {*waivers, *covered}]
    if unwaived:
        raise PricingError(
            f"Review {review.review_id} cannot be approved until each of these is put right, or waived with "
            f"--waive 'NAME=reason':{''.join(unwaived)}"
        )
