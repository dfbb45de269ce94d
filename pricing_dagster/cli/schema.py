"""pricing schema"""

import json

import click

from pricing_dagster.cli.shared import finish


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of review.yaml, for an editor's completion."""
    from pricing_dagster.project.settings import Settings

    finish(False, {}, json.dumps(Settings.model_json_schema(), indent=1))
