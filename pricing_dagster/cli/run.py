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
    project_argument,
    quarter_option,
)


@contextmanager
def _progress_bar() -> Iterator[Callable[[], None]]:
    """On a terminal, below the lines of progress. Yields what moves it on by a step."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    from pricing_dagster.engine.order import STEPS

    with Progress(console=Console(file=sys.stderr), transient=True) as bar:
        task = bar.add_task("Reviewing", total=len(STEPS))
        yield lambda: bar.advance(task)


def review_and_report(project: Path, quarter: str | None, fresh: bool, as_json: bool) -> NoReturn:
    with _progress_bar() as advance:
        review = open_project(project).run(quarter, fresh=fresh, progress=note, on_step=advance)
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
        DIFFERS if review.failed_gates else 0,
    )


@click.command("run")
@project_argument
@quarter_option
@click.option("--fresh", is_flag=True, help="Redo every asset, and reuse nothing.")
@json_option
def command(project: Path, quarter: str | None, fresh: bool, as_json: bool) -> None:
    """Review a quarter, and write its pack."""
    review_and_report(project, quarter, fresh, as_json)
