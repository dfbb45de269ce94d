"""The entry point. A user's mistake is one message and exit status 1."""

import atexit
import gc
import json
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from pricing_dagster.cli import (
    approve,
    check,
    compare,
    demo,
    diff,
    init,
    monitor,
    pack,
    purge,
    reproduce,
    reviews,
    run,
    schema,
    score,
    ui,
    worker,
)
from pricing_dagster.cli.shared import note
from pricing_dagster.core.errors import INTERRUPTED, PricingError

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class _Pricing(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        # Imports make millions of lasting objects. Searching them for garbage, then and at exit, doubles their time.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
        wants_json = "--json" in ctx.args
        ctx.obj = sys.stdout  # where `finish` prints the result
        try:
            # A transform or a library may print, and standard output is for the result alone.
            with redirect_stdout(sys.stdout if "--help" in ctx.args else sys.stderr):
                return super().invoke(ctx)
        except (PricingError, KeyboardInterrupt) as error:
            message = INTERRUPTED if isinstance(error, KeyboardInterrupt) else str(error)
            note(f"Error: {message}")
            if wants_json:
                click.echo(json.dumps({"error": message}))
            sys.exit(1)


@click.group(
    cls=_Pricing,
    commands=[
        each.command
        for each in (
            demo,
            init,
            check,
            run,
            ui,
            worker,
            score,
            reviews,
            pack,
            reproduce,
            diff,
            compare,
            approve,
            monitor,
            purge,
            schema,
        )
    ],
)
@click.version_option(package_name="pricing_dagster")
def main() -> None:
    """An insurer's quarterly rate review.

    Exit status: 0 done; 3 finished, with a failed gate or a replay that differs; 1 could not finish; 2 wrong usage.
    """
