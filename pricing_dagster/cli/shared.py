"""Options and output that the commands share."""

import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

if TYPE_CHECKING:
    from pricing_dagster.api import Project

DIFFERS = 3  # finished, with a failed gate or a replay that differs
_NEVER_WRAPS = 1_000_000  # characters. An id or a figure that is cut or wrapped could be misread.
project_argument = click.argument("project", type=click.Path(path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")


def read_quarter(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    from pricing_dagster.core.errors import SettingsError
    from pricing_dagster.core.periods import Quarter

    try:
        return text and str(Quarter.parse(text))
    except SettingsError as error:
        raise click.BadParameter(str(error)) from None


quarter_option = click.option(
    "--quarter", callback=read_quarter, help="Such as 2026Q4. By default the quarter that the extract runs to."
)


def format_options(command: Any) -> Any:
    """What settles a file that could be read in two ways."""
    options = (
        click.option("--dates", help='How dates are written, such as "%d/%m/%Y".'),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option("--encoding", help="Such as windows-1252."),
        click.option("--separator", help="Between cells."),
        click.option("--time-zone", help="Where times with a zone become days, such as Europe/Paris."),
        click.option("--sheet", help="The sheet of a workbook."),
        click.option("--missing", multiple=True, help="A cell that means empty. May be repeated."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def open_project(folder: Path) -> Project:
    from pricing_dagster.api import Project

    return Project(folder)


def note(line: str) -> None:
    """Progress and asides go to standard error, so that standard output is the result alone."""
    click.echo(printable(line), err=True)


def printable(text: str) -> str:
    """A cell of the data may hold a terminal's control codes."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else "?"
        for letter in text.replace("\u2212", "-").replace("\u2013", "-")
    )


def finish(as_json: bool, result: dict[str, Any], text: str, status: int = 0) -> NoReturn:
    """Print the result, as JSON or as `text`, on the real standard output, and exit."""
    stream = click.get_current_context().find_root().obj
    click.echo(json.dumps(result, default=str) if as_json else printable(text), file=stream)
    sys.exit(status)


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """A table in plain text. The first `text_columns` are set left, and the rest right."""
    from rich.console import Console  # here, so that a command with no table starts sooner
    from rich.table import Table
    from rich.text import Text

    def plain(cell: str) -> Text:
        return Text(printable(cell).replace("\n", " "))  # in a str, rich would read [brackets] as markup

    laid_out = Table(box=None, pad_edge=False)
    for number, heading in enumerate(headings):
        laid_out.add_column(plain(heading), justify="left" if number < text_columns else "right", no_wrap=True)
    for row in rows:
        laid_out.add_row(*map(plain, row))
    written = io.StringIO()
    console = Console(file=written, width=_NEVER_WRAPS, color_system=None, force_terminal=False, force_jupyter=False)
    console.print(laid_out)
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())
