"""pricing check"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pricing_dagster.cli.shared import (
    finish,
    json_option,
    note,
    open_project,
    project_argument,
    quarter_option,
    table,
)
from pricing_dagster.core.words import count, decimal, percent, spaced

if TYPE_CHECKING:
    from pricing_dagster.engine.check import Findings


def _control_totals(found: Findings) -> str:
    sides = ["read", "used", "not_yet_earned", "set_aside"]
    if found.excluded:
        sides.append("excluded")
    rows = []
    for row in found.reconciliation:
        digits = 0 if row["measure"].endswith(("rows", "count")) else 2
        rows.append([spaced(row["measure"]), *(decimal(row[side], digits) for side in sides)])
    return table(["Control totals", *map(spaced, sides)], rows)


def _exclusions(found: Findings) -> str:
    measures = ("terms", "exposure", "claims", "cost")
    rows = [[f"{row['where']} ({row['reason']})", *(count(row[name]) for name in measures)] for row in found.excluded]
    return table(["Excluded", *measures], rows)


def _years(found: Findings) -> str:
    rows = [
        [
            row["label"],
            count(row["exposure"]),
            count(row["claim_count"]),
            decimal(row["frequency"], 4),
            count(row["severity"]),
            percent(row["loss_ratio"]),
        ]
        for row in found.by_year
    ]
    return table(["Year", "exposure", "claims", "frequency", "severity", "loss ratio"], rows)


def _report(found: Findings) -> str:
    from pricing_dagster.stages.ingest.reconciliation import describe_fault

    parts = [
        "\n".join(found.notes),
        _control_totals(found) if found.reconciliation else "",
        _exclusions(found) if found.excluded else "",
        "\n".join(f"Set aside, {describe_fault(row)}." for row in found.set_aside),
        _years(found) if found.by_year else "",
        f"Problems to put right: {len(found.problems)}." if found.problems else f"Ready to review {found.quarter}.",
    ]
    return "\n\n".join(filter(None, parts))


@click.command("check")
@project_argument
@quarter_option
@json_option
def command(project: Path, quarter: str | None, as_json: bool) -> None:
    """Read and validate everything. Nothing is fitted or written."""
    found = open_project(project).check(quarter)
    try:
        finish(as_json, asdict(found), "" if as_json else _report(found), 1 if found.problems else 0)
    finally:
        for problem in found.problems:
            note(f"Error: {problem}")
