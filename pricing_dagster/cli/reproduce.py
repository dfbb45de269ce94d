"""pricing reproduce"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pricing_dagster.cli.shared import DIFFERS, finish, json_option, open_project, project_argument, table
from pricing_dagster.core.words import decimal

if TYPE_CHECKING:
    from pricing_dagster.reviews.replay import Replay

_DIGITS = 10


def _verdict(replay: Replay) -> str:
    if not replay.matches:
        return f"differs, first at {replay.first_difference}. {replay.detail}"
    if replay.purged:
        return "cannot be replayed, as its policies and claims were purged. The rest of it matches its hashes."
    return "replays to 1e-8."


def _report(replay: Replay, on_current_data: bool) -> str:
    parts = []
    if replay.replayed:
        rows = [
            [name, decimal(value, _DIGITS), decimal(replay.replayed[name], _DIGITS)]
            for name, value in replay.recorded.items()
        ]
        parts.append(table(["Holdout", "recorded", "on today's data" if on_current_data else "replayed"], rows))
    parts += [f"{name} was {then}, and is now {now}." for name, (then, now) in replay.other_libraries.items()]
    if replay.not_recomputed:
        parts.append(
            f"These were checked against their hashes and not recomputed, as methods have since been corrected: "
            f"{', '.join(replay.not_recomputed)}. pricing_dagster {replay.recomputed_by} recomputes them."
        )
    return "\n".join([*parts, f"Review {replay.review_id} {_verdict(replay)}"])


@click.command("reproduce")
@project_argument
@click.argument("review_id", metavar="ID")
@click.option("--refit", is_flag=True, help="Also tune and fit again, from the stored raw data.")
@click.option("--on-current-data", is_flag=True, help="Judge the same models on today's source files.")
@json_option
def command(project: Path, review_id: str, refit: bool, on_current_data: bool, as_json: bool) -> None:
    """Replay a review from the store alone.

    This runs the transforms kept in its record, so a store is trusted like code.
    """
    if refit and on_current_data:
        raise click.UsageError("Choose --refit or --on-current-data. To refit on today's data, use `pricing run`.")
    replay = open_project(project).reproduce(review_id, refit=refit, on_current_data=on_current_data)
    text = "" if as_json else _report(replay, on_current_data)
    finish(as_json, asdict(replay), text, 0 if replay.matches else DIFFERS)
