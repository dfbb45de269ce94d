"""pricing purge"""

from pathlib import Path

import click

from pricing_dagster.cli.shared import finish, json_option, note, open_project, project_argument, read_quarter, table
from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.words import count


@click.command("purge")
@project_argument
@click.option("--before", required=True, callback=read_quarter, metavar="QUARTER", help="The first quarter to keep.")
@click.option("--by", default="", help="Who decides.")
@click.option("--why", default="", help="The reason, such as a retention policy.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
def command(project: Path, before: str, by: str, why: str, yes: bool, as_json: bool) -> None:
    """Remove earlier quarters' policies and claims from the store, for good."""
    from pricing_dagster.store.approvals import approved_review

    opened = open_project(project)
    plan = opened.plan_purge(before)
    if plan.rows:
        note(table(["Table", "rows"], [[name, count(rows)] for name, rows in plan.rows.items()]))
        note(
            f"\nThese rows, of quarters before {before}, cannot be brought back. Their reviews will still list, "
            "verify, score and show their pack. They cannot be replayed or monitored, even if approved, and later "
            f"reviews will not learn development from them. They are: {', '.join(plan.reviews) or 'none'}."
        )
        in_force = approved_review(opened.chain())
        if in_force and in_force.review_id in plan.reviews:
            note(f"{in_force.review_id} is the approved review, so `pricing monitor` stops until another is approved.")
        if not yes:
            try:
                click.confirm("Remove them?", abort=True, err=True)
            except click.Abort:
                raise PricingError("Nothing was removed. Answer y, or pass --yes.") from None
    entry = opened.purge(plan, by, why)
    result = {"before": before, "reviews": plan.reviews, "rows": plan.rows, "chain_head": entry and entry.hash}
    if entry is None:
        finish(as_json, result, f"No policies or claims are left from before {before}.")
    finish(as_json, result, f"Purged the quarters before {before}. Backups still hold them.\nChain head: {entry.hash}")
