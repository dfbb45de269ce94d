"""pricing run"""

import os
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


def review_and_report(project: Path, quarter: str | None, fresh: bool, as_json: bool) -> NoReturn:
    review = open_project(project).run(quarter, fresh=fresh, progress=note)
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
