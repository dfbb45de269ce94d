"""pricing demo"""

from datetime import date
from pathlib import Path

import click

from pricing_dagster.cli.run import review_and_report
from pricing_dagster.cli.shared import json_option, note


@click.command("demo")
@click.argument("folder", default="demo", type=click.Path(path_type=Path))
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Make a simulated motor book in FOLDER, and review it."""
    from pricing_dagster.project.demo import make_demo

    note(f"The demo project is in {folder}.")
    make_demo(folder.resolve(), date.today())
    review_and_report(folder, None, False, as_json)
