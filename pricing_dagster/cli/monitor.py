"""pricing monitor"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pricing_dagster.cli.shared import DIFFERS, finish, json_option, open_project, project_argument, table
from pricing_dagster.core.words import count, decimal, percent

if TYPE_CHECKING:
    from pricing_dagster.reviews.monitor import Monitoring

_SEGMENTS_SHOWN = 6
_FEATURES_SHOWN = 5


def _actual_against_expected(heading: str, rows: dict[str, dict[str, Any]]) -> str:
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
    return table([heading, "exposure", "claims", "claims A/E", "cost A/E"], cells)


def _furthest_segments(found: Monitoring) -> dict[str, dict[str, Any]]:
    """Those whose claim counts are most standard deviations from what the whole book's A/E would give."""

    def deviations(row: dict[str, Any]) -> float:
        expected = row["expected_count"] * found.overall["count_ratio"]
        return float(abs(row["count"] - expected) / (row["expected_count"] + 1) ** 0.5)

    furthest = sorted(found.by_segment, key=deviations, reverse=True)[:_SEGMENTS_SHOWN]
    return {f"{row['feature']} {row['band']}": row for row in furthest}


def _measures(found: Monitoring) -> str:
    drifted = sorted(found.drift, key=found.drift.__getitem__, reverse=True)[:_FEATURES_SHOWN]
    lines = [
        f"Drift (stability index): {', '.join(f'{name} {found.drift[name]:.3f}' for name in drifted)}",
        f"Unseen values: {', '.join(f'{name} {percent(share)}' for name, share in found.unseen.items()) or 'none'}",
        f"Gini of claim counts: {decimal(found.gini.get('claims'))}, against "
        f"{decimal(found.gini.get('claims_expected'))} expected",
        f"Coverage of the cost of a claim: {percent(found.coverage.get('marginal'))}",
    ]
    return "\n".join(lines)


def _report(found: Monitoring) -> str:
    conclusion = "\n".join([f"Conclusion: {found.conclusion}", *(f"  {reason}" for reason in found.reasons)])
    if not found.overall:
        return conclusion
    quarters = {row["quarter"]: row for row in found.by_period} | {"all": found.overall}
    parts = [
        f"Review {found.review_id} against experience to {found.valuation_date}, developed and trended",
        _actual_against_expected("Quarter", quarters),
        _actual_against_expected("Segments furthest out", _furthest_segments(found)),
        _measures(found),
        conclusion,
    ]
    return "\n\n".join(parts)


@click.command("monitor")
@project_argument
@json_option
def command(project: Path, as_json: bool) -> None:
    """Set new experience against the approved review. Exits 3 if it calls for action."""
    found = open_project(project).monitor()
    status = 0 if found.conclusion == "no action" else DIFFERS
    finish(as_json, asdict(found), "" if as_json else _report(found), status)
