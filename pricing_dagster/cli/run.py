"""pricing run"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import click

from pricing_dagster.cli.shared import (
    DIFFERS,
    finish,
    json_option,
    note,
    open_project,
    printable,
    project_argument,
    quarter_option,
)


@contextmanager
def _progress() -> Iterator[tuple[Callable[[str], None], Callable[[], None]]]:
    """What writes a line of progress, and what counts a step. On a terminal there is a bar below the lines."""
    if not sys.stderr.isatty():
        yield note, lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    from pricing_dagster.engine.order import STEPS

    # Dagster redirects standard error during a run, to keep a copy, so the bar has its own way to the terminal.
    with os.fdopen(os.dup(sys.stderr.fileno()), "w", encoding=sys.stderr.encoding, errors="replace") as terminal:
        console = Console(file=terminal, highlight=False)
        with Progress(console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
            task = bar.add_task("Reviewing", total=len(STEPS))
            yield lambda line: console.out(printable(line)), lambda: bar.advance(task)


def review_and_report(project: Path, quarter: str | None, fresh: bool, as_json: bool) -> NoReturn:
    with _progress() as (say, advance):
        review = open_project(project).run(quarter, fresh=fresh, progress=say, on_step=advance)
    result = {
        "review_id": review.review_id,
        "quarter": review.quarter,
        "pack": review.pack.relative_to(review.folder).as_posix(),
        **review.results,
    }
    result |= {
        "holdout_looks": review.record["holdout_looks"],
        "chain_head": review.entry.hash,
        "reused": review.reused,
        "seconds": review.seconds,
    }
    where = (
        f"\n\nReview:     {review.review_id}\nPack:       {os.path.relpath(review.pack)}\nChain head: "
        f"{review.entry.hash}"
    )
    finish(
        as_json,
        result,
        "" if as_json else f"\n{review.summary.to_text()}{where}",
        DIFFERS if review.blocking_gates else 0,
    )


@click.command("run")
@project_argument
@quarter_option
@click.option("--fresh", is_flag=True, help="Redo every asset, and reuse nothing.")
@json_option
def command(project: Path, quarter: str | None, fresh: bool, as_json: bool) -> None:
    """Review a quarter, and write its pack."""
    review_and_report(project, quarter, fresh, as_json)
