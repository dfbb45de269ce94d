"""pricing init"""

from datetime import date
from pathlib import Path
from typing import Any

import click

from pricing_dagster.cli.shared import finish, format_options, json_option


@click.command("init")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
@click.option("--policies", required=True, metavar="FILE", help="The policy file, a glob or a Delta table.")
@click.option("--claims", metavar="FILE", help="The claims file, unless claims are columns of the policy file.")
@click.option("--claims-sheet", help="The claims' sheet of a workbook.")
@format_options
@json_option
def command(
    folder: Path, policies: str, claims: str | None, claims_sheet: str | None, as_json: bool, **form: Any
) -> None:
    """Draft a project from a team's own files. Nothing is overwritten, and .gitignore is added to."""
    from pricing_dagster.engine.check import Findings, check_project
    from pricing_dagster.project.drafting.project import draft_project
    from pricing_dagster.project.folder import Choices
    from pricing_dagster.store.store import Store

    def check(choices: Choices) -> Findings:
        return check_project(choices, Store(str(folder / "store")), None, date.today())

    files, doubts = draft_project(folder, policies, claims, form, claims_sheet, check=check)
    lines = [
        f"Wrote {', '.join(files)} in {folder}.",
        *(["", "Look at the lines marked CHECK in review.yaml:"] if doubts else []),
        *(f"  {doubt}" for doubt in doubts),
    ]
    finish(as_json, {"files": files, "unsure": doubts}, "\n".join([*lines, "", f"Then: pricing check {folder}"]))
