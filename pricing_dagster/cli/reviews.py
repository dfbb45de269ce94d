"""pricing reviews"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pricing_dagster.cli.shared import finish, json_option, open_project, project_argument, table
from pricing_dagster.core.words import change, decimal

if TYPE_CHECKING:
    from pricing_dagster.store.chain import Entry

_HEADINGS = ("Review", "Sealed (UTC)", "Status", "Gates", "Gini", "Indicated")


@dataclass(frozen=True)
class _Listing:
    """One review, as `--json` gives it."""

    review_id: str
    quarter: str
    sealed_at: str
    status: str
    failed_gates: list[str]
    waivers: dict[str, str]
    standing_waivers: list[dict[str, Any]]
    purged: bool
    holdout: dict[str, Any]
    rate_change: float | None
    assumed: list[str]

    def cells(self) -> list[str]:
        status = f"purged, {self.status}" if self.purged else self.status
        if self.waivers:
            status += f", waiving {', '.join(self.waivers)}"
        gates = f"failed {', '.join(self.failed_gates)}" if self.failed_gates else "none failed"
        indicated = change(self.rate_change)
        if "target_loss_ratio" in self.assumed:
            indicated += " (assumed target)"
        to_the_minute = self.sealed_at[: len("2026-12-31T23:59")]
        return [self.review_id, to_the_minute, status, gates, decimal(self.holdout["gini"]), indicated]


def _listings(chain: list[Entry]) -> list[_Listing]:
    from pricing_dagster.store import approvals
    from pricing_dagster.store.purges import is_purged

    listings = []
    for entry in approvals.reviews(chain):
        results = entry.body["results"]
        listing = _Listing(
            review_id=entry.review_id,
            quarter=entry.quarter,
            sealed_at=entry.recorded_at,
            status=approvals.status(chain, entry.review_id),
            failed_gates=approvals.failed_gates(results),
            waivers=approvals.waivers_of(chain, entry.review_id),
            standing_waivers=results.get("standing_waivers", []),
            purged=is_purged(entry, chain),
            holdout=results["holdout"],
            rate_change=results["rate_change"],
            assumed=results["assumed"],
        )
        listings.append(listing)
    return listings


def _report(listings: list[_Listing], chain: list[Entry]) -> str:
    if not chain:
        return "There are no reviews yet."
    listed = table(_HEADINGS, [listing.cells() for listing in listings], text_columns=4)
    waived = "\n".join(
        f"{listing.review_id} waives {name}: {why}" for listing in listings for name, why in listing.waivers.items()
    )
    head = f"The chain of {len(chain)} records is whole. Its head is {chain[-1].hash}"
    return "\n\n".join(filter(None, [listed, waived, head]))


@click.command("reviews")
@project_argument
@json_option
def command(project: Path, as_json: bool) -> None:
    """List the reviews, check the audit chain and print its head."""
    chain = open_project(project).chain()
    listings = _listings(chain)
    result = {
        "reviews": [asdict(listing) for listing in listings],
        "records": len(chain),
        "chain_head": chain[-1].hash if chain else None,
    }
    finish(as_json, result, "" if as_json else _report(listings, chain))
