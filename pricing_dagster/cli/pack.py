"""pricing pack"""

import os
from pathlib import Path

import click

from pricing_dagster.cli.shared import finish, json_option, open_project, project_argument


@click.command("pack")
@project_argument
@click.argument("review_id", metavar="ID")
@json_option
def command(project: Path, review_id: str, as_json: bool) -> None:
    """Write a review's pack, workbook and tables again, from the store."""
    review = open_project(project).review(review_id)
    path = review.write_pack()
    finish(
        as_json,
        {"review_id": review.review_id, "pack": path.relative_to(review.folder).as_posix()},
        f"Wrote {os.path.relpath(path)}",
    )
