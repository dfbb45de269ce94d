"""pricing approve"""

from pathlib import Path

import click

from pricing_dagster.cli.shared import finish, json_option, open_project, project_argument


@click.command("approve")
@project_argument
@click.argument("review_id", metavar="ID")
@click.option("--by", required=True, help="Who decides.")
@click.option("--why", default="", help="The reason, such as the minute of a meeting.")
@click.option(
    "--waive",
    "waived",
    multiple=True,
    metavar="NAME=REASON",
    help="Accept an assumed setting, or a failed gate that no standing waiver covers. May be repeated.",
)
@click.option("--withdraw", is_flag=True, help="Withdraw this review's approval, which brings back the one before.")
@json_option
def command(
    project: Path, review_id: str, by: str, why: str, waived: tuple[str, ...], withdraw: bool, as_json: bool
) -> None:
    """Sign off a review, or withdraw that."""
    from pricing_dagster.store.approvals import approved_review, waivers_of

    if withdraw and waived:
        raise click.UsageError("--waive goes with an approval, and not with --withdraw.")
    opened = open_project(project)
    waivers = {name.strip(): reason.strip() for name, _, reason in (text.partition("=") for text in waived)}
    entry = opened.withdraw(review_id, by, why) if withdraw else opened.approve(review_id, by, why, waivers)
    chain = opened.chain()
    in_force = approved_review(chain)
    result = {
        "review_id": entry.review_id,
        "kind": entry.kind,
        "approved": in_force and in_force.review_id,
        "waivers": waivers_of(chain, entry.review_id),
        "chain_head": entry.hash,
    }
    standing = (
        f"Review {in_force.review_id} is in force, and is MLflow's champion."
        if in_force
        else "No review is now approved."
    )
    finish(
        as_json, result, f"Recorded the {entry.kind} of {entry.review_id} by {by}. {standing}\nChain head: {entry.hash}"
    )
