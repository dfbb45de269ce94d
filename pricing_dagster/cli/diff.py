"""pricing diff"""

from pathlib import Path
from typing import Any

import click

from pricing_dagster.cli.shared import finish, json_option, open_project, project_argument
from pricing_dagster.core.words import change, figures, listed, percent

_ASSETS_SHOWN = 12
_LEVELS_SHOWN = 3
_ACTION_FORMS = {"change": change, "loss_ratio_today": percent, "loss_ratio": percent, "volume": percent}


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
    return f"{line}, pure premium {_moves(prices)}"


def _moves(prices: dict[str, Any]) -> str:
    spread = f"nine in ten move between {change(prices['p5'])} and {change(prices['p95'])}"
    return f"moves {change(prices['mean_change'])}; {spread}"


def _bridge(steps: list[dict[str, Any]]) -> list[str]:
    if not steps:
        return []
    lines = [f"Indicated change: {change(steps[0]['before'])} -> {change(steps[-1]['after'])}"]
    return lines + [f"  {row['step']}: {change(row['change'])} {row['note'] or ''}".rstrip() for row in steps]


def _action(changes: dict[str, list[Any]]) -> str:
    written: dict[str, list[object]] = {
        key: list(map(_ACTION_FORMS.get(key, _shown), values)) for key, values in changes.items()
    }
    return _changes("Rate action", written)


def _table(rows: list[dict[str, Any]]) -> str:
    """The rows that moved most, and how many came or went."""
    moved = [
        f"{row['level']} {figures(row['before'], 4)} -> {figures(row['after'], 4)} ({change(row['change'])})".strip()
        for row in rows
        if row["change"] is not None
    ]
    parts = moved[:_LEVELS_SHOWN]
    counts = {
        "more moved": len(moved) - len(parts),
        "added": sum(row["before"] is None for row in rows),
        "removed": sum(row["after"] is None for row in rows),
    }
    return "; ".join(parts + [f"{number:,} {how}" for how, number in counts.items() if number])


def _tables(tables: dict[str, list[dict[str, Any]]]) -> str:
    if not tables:
        return "Proposed tables: unchanged"
    return "\n".join(["Proposed tables:", *(f"  {name}: {_table(rows)}" for name, rows in tables.items())])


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
        *_bridge(found["bridge"]),
        _action(found["rate_action"]),
        _tables(found["tables"]),
    ]
    if found["premiums"]["terms"]:
        lines.append(f"Proposed premium {_moves(found['premiums'])}")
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
