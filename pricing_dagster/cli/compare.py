"""pricing compare"""

from pathlib import Path

import click

from pricing_dagster.cli.shared import finish, json_option, open_project, project_argument, table
from pricing_dagster.core.errors import PricingError


@click.command("compare")
@project_argument
@click.option("--review", "review_id", metavar="ID", help="Show a sealed review's scenarios, and not review.yaml's.")
@json_option
def command(project: Path, review_id: str | None, as_json: bool) -> None:
    """Set the scenarios in review.yaml side by side."""
    from pricing_dagster.stages.reports.scenarios import scenario_lines

    opened = open_project(project)
    scenarios = opened.review(review_id).table("scenarios") if review_id else opened.compare()
    if scenarios.is_empty():
        raise PricingError("There are no scenarios to compare. Name some under `scenarios` in review.yaml.")
    notes = [f"{name}: {note}" for name, note in scenarios.select("scenario", "note").rows()]
    text = "\n".join([table(["", *scenarios["scenario"]], scenario_lines(scenarios)), "", *notes])
    finish(as_json, {"scenarios": scenarios.to_dicts()}, text)
