"""pricing diff"""

from pathlib import Path
from typing import Any

import click

from pricing_dagster.cli.shared import finish, json_option, open_project, project_argument
from pricing_dagster.core.words import change, listed

_ASSETS_SHOWN = 12


def _shown(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.2f}" if abs(value) > 100 else f"{value:.6g}"


def _changes(title: str, changes: dict[str, list[object]]) -> str:
    if not changes:
        return f"{title}: unchanged"
    lines = [f"  {key}: {_shown(was)} -> {_shown(now)}" for key, (was, now) in changes.items()]
    return "\n".join([f"{title}:", *lines])


def _rows(title: str, rows: dict[str, Any]) -> str:
    line = f"{title}: {rows['added']:,} added, {rows['removed']:,} removed, {rows['corrected']:,} corrected"
    return f"{line} (in {listed(list(rows['columns_corrected']))})" if rows["corrected"] else line


def _features(features: dict[str, list[str]], transforms_changed: bool) -> str:
    changes = "; ".join(f"{how} {', '.join(names)}" for how, names in features.items() if names)
    line = f"Features: {changes or 'the same'}"
    return f"{line}; transforms.py changed" if transforms_changed else line


def _prices(prices: dict[str, Any]) -> str:
    line = f"Prices: {prices['terms']:,} terms are in both"
    if not prices["terms"]:
        return line
    return (
        f"{line}, pure premium moves {change(prices['mean_change'])}; nine in ten move between {change(prices['p5'])} "
        f"and {change(prices['p95'])}"
    )


def _report(found: dict[str, Any]) -> str:
    lines = [
        "From {} to {}".format(*found["reviews"]),
        _rows("Policies", found["policies"]),
        _rows("Claims", found["claims"]),
        _changes("Settings", found["settings"]),
        _features(found["features"], found["transforms_changed"]),
        *(["The project's own gates changed."] if found["gates_changed"] else []),
        _changes("Libraries", found["libraries"]),
        f"Assets that differ: {listed(found['assets'], _ASSETS_SHOWN) or 'none'}",
        _changes("Metrics", found["metrics"]),
        _prices(found["prices"]),
    ]
    return "\n".join(lines)


@click.command("diff")
@project_argument
@click.argument("before", metavar="ID")
@click.argument("after", metavar="ID")
@json_option
def command(project: Path, before: str, after: str, as_json: bool) -> None:
    """Show what changed between two reviews."""
    found = open_project(project).diff(before, after)
    finish(as_json, found, _report(found))
