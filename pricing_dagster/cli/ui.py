"""pricing ui"""

import socket
from contextlib import suppress
from pathlib import Path

import click

from pricing_dagster.cli.shared import note, project_argument
from pricing_dagster.core.errors import PricingError


def _require_free(port: int) -> None:
    """Dagster would keep its daemon running, and the address would be another server's."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise PricingError(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from None


@click.command("ui")
@project_argument
@click.option("--port", default=3000, show_default=True, type=click.IntRange(1, 65535))
def command(project: Path, port: int) -> None:
    """Start Dagster's UI and daemon, on this machine only."""
    from pricing_dagster.orchestration.ui import serve
    from pricing_dagster.project.folder import load_choices

    folder = load_choices(project.resolve()).folder
    _require_free(port)
    note(f"The UI will be at http://127.0.0.1:{port}. Stop it with Ctrl-C.")
    with suppress(KeyboardInterrupt):
        serve(folder, port)
