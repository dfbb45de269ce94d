"""pricing diff"""

from pathlib import Path
from typing import Any

import click

from pricing_dagster.cli.shared import finish, json_option, open_project, project_argument
from pricing_dagster.core.words import change, listed


def _changes(title: str, changes: dict[str, list[Any]]) -> str:
    def shown(value: Any) -> str:
        return (
            f"{value:,.2f}"
            if isinstance(value, float) and abs(value) > 100
            else f"{value:.6g}"
            if isinstance(value, float)
            else str(value)
        )

    return "\n".join(
        [
            f"{title}:{' unchanged' * (not changes)}",
            *(f"  {key}: {shown(was)} -> {shown(now)}" for key, (was, now) in changes.items()),
        ]
    )


def _report(found: dict[str, Any]) -> str:
    lines = ["From {} to {}".format(*found["reviews"])]
    for name in ("policies", "claims"):
        rows = found[name]
        where = f" (in {listed(list(rows['columns_corrected']))})" * bool(rows["corrected"])
        lines.append(
            f"{name.capitalize()}: {rows['added']:,} added, {rows['removed']:,} removed, {rows['corrected']:,} "
            f"corrected{where}"
        )
    features = "; ".join(f"{how} {', '.join(names)}" for how, names in found["features"].items() if names) or "the same"
    lines += [
        _changes("Settings", found["settings"]),
        f"Features: {features}{'; transforms.py changed' * found['transforms_changed']}",
    ]
    lines += [
        _changes("Libraries", found["libraries"]),
        f"Assets that differ: {listed(found['assets'], 12) or 'none'}",
        _changes("Metrics", found["metrics"]),
    ]
    prices = found["prices"]
    moves = (
        f", pure premium moves {change(prices['mean_change'])}; nine in ten move between {change(prices['p5'])} "
        f"and {change(prices['p95'])}" * bool(prices["terms"])
    )
    return "\n".join([*lines, f"Prices: {prices['terms']:,} terms are in both{moves}"])


@click.command("diff")
@project_argument
@click.argument("before", metavar="ID")
@click.argument("after", metavar="ID")
@json_option
def command(project: Path, before: str, after: str, as_json: bool) -> None:
    """Show what changed between two reviews."""
    found = open_project(project).diff(before, after)
    finish(as_json, found, _report(found))
