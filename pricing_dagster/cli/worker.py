"""pricing worker"""

from pathlib import Path

import click

from pricing_dagster.cli.shared import note, project_argument


@click.command("worker")
@project_argument
@click.option("--steps", default=1, show_default=True, type=click.IntRange(1, 64), help="How many to do at once.")
def command(project: Path, steps: int) -> None:
    """Do the steps of runs started elsewhere, as deployment.yaml arranges."""
    from pricing_dagster.orchestration.workers import serve
    from pricing_dagster.project.folder import load_choices

    choices = load_choices(project.resolve())
    note(f"Starting a worker for {choices.settings.name}. Ctrl-C stops it, and its step is then tried again.")
    serve(choices.folder, steps)
