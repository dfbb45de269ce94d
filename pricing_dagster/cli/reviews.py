"""pricing reviews"""

from pathlib import Path

import click

from pricing_dagster.cli.shared import columns, finish, json_option, open_project, project_argument
from pricing_dagster.core.words import change, decimal


@click.command("reviews")
@project_argument
@json_option
def command(project: Path, as_json: bool) -> None:
    """List the reviews, check the audit chain and print its head."""
    from pricing_dagster.store import approvals
    from pricing_dagster.store.purges import is_purged

    chain = open_project(project).chain()
    listed, rows = [], []
    for entry in approvals.reviews(chain):
        results = entry.body["results"]
        status = approvals.status(chain, entry.review_id)
        waived = approvals.waivers_of(chain, entry.review_id)
        failed = approvals.failed_gates(results)
        purged = is_purged(entry, chain)
        listed.append(
            {
                "review_id": entry.review_id,
                "quarter": entry.quarter,
                "sealed_at": entry.recorded_at,
                "status": status,
                "failed_gates": failed,
                "waivers": waived,
                "purged": purged,
            }
        )
        listed[-1] |= {key: results[key] for key in ("holdout", "rate_change", "assumed")}
        gates = f"failed {', '.join(failed)}" if failed else "none failed"
        rate = change(results["rate_change"]) + " (assumed target)" * ("target_loss_ratio" in results["assumed"])
        rows.append(
            [
                entry.review_id,
                entry.recorded_at[:16],
                ("purged, " if purged else "") + status + f", waiving {', '.join(waived)}" * bool(waived),
                gates,
                decimal(results["holdout"]["gini"]),
                rate,
            ]
        )
    head = chain[-1].hash if chain else None
    table = columns(["Review", "Sealed (UTC)", "Status", "Gates", "Gini", "Indicated"], rows, words=4)
    finish(
        as_json,
        {"reviews": listed, "records": len(chain), "chain_head": head},
        f"{table}\n\nThe chain of {len(chain)} records is whole. Its head is {head}"
        if chain
        else "There are no reviews yet.",
    )
