"""pricing ui"""

import os
import socket
import sys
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
    from pricing_dagster.orchestration.instance import open_instance
    from pricing_dagster.project.folder import load_choices

    folder = load_choices(project.resolve()).folder
    _require_free(port)
    with open_instance(folder) as instance:
        home = instance.root_directory
    note(f"The UI will be at http://127.0.0.1:{port}. Stop it with Ctrl-C.")
    arguments = f"-m dagster dev --host 127.0.0.1 --port {port} --log-level warning -m pricing_dagster.definitions"
    os.chdir(home)
    os.execve(  # noqa: S606
        sys.executable,
        [sys.executable, *arguments.split(), "-d", home],
        os.environ | {"DAGSTER_HOME": home, "PRICING_PROJECT": str(folder)},
    )
