"""pricing monitor"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pricing_dagster.cli.shared import DIFFERS, columns, finish, json_option, open_project, project_argument
from pricing_dagster.core.words import count, decimal, percent

if TYPE_CHECKING:
    from pricing_dagster.reviews.monitor import Monitoring


def _table(heading: str, rows: dict[str, dict[str, Any]]) -> str:
    cells = [
        [
            name,
            count(row["exposure"]),
            count(row["count"]),
            percent(row["count_ratio"], 0),
            percent(row["cost_ratio"], 0),
        ]
        for name, row in rows.items()
    ]
    return columns([heading, "exposure", "claims", "claims A/E", "cost A/E"], cells)


def _report(found: "Monitoring") -> str:
    parts = []
    if found.overall:
        furthest = sorted(
            found.by_segment,
            key=lambda row: (
                -abs(row["count"] - row["expected_count"] * found.overall["count_ratio"])
                / (row["expected_count"] + 1) ** 0.5
            ),
        )
        drifted = sorted(found.drift.items(), key=lambda item: -item[1])[:5]
        lines = [
            f"Drift (stability index): {', '.join(f'{name} {index:.3f}' for name, index in drifted)}",
            f"Unseen values: {', '.join(f'{name} {percent(share)}' for name, share in found.unseen.items()) or 'none'}",
            f"Gini of claim counts: {decimal(found.gini.get('claims'))}, against "
            f"{decimal(found.gini.get('claims_expected'))} expected",
            f"Coverage of the cost of a claim: {percent(found.coverage.get('marginal'))}",
        ]
        parts = [
            f"Review {found.review_id} against experience to {found.valuation_date}, developed and trended",
            _table("Quarter", {row["quarter"]: row for row in found.by_period} | {"all": found.overall}),
            _table("Segments furthest out", {f"{row['feature']} {row['band']}": row for row in furthest[:6]}),
            "\n".join(lines),
        ]
    return "\n\n".join(
        [*parts, "\n".join([f"Conclusion: {found.conclusion}", *(f"  {reason}" for reason in found.reasons)])]
    )


@click.command("monitor")
@project_argument
@json_option
def command(project: Path, as_json: bool) -> None:
    """Set new experience against the approved review. Exits 3 if it calls for action."""
    found = open_project(project).monitor()
    finish(as_json, asdict(found), _report(found), 0 if found.conclusion == "no action" else DIFFERS)
