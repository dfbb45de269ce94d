"""The review's own decision beside those of its scenarios."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.schema import Table, number, text
from pricing_dagster.stages.rates.impact import FALLS_FAR, RISES_FAR
from pricing_dagster.stages.rates.settings import AS_REVIEWED

Reader = Callable[[str], pl.DataFrame]
SCENARIOS = Table(
    "scenarios",
    "The review beside each of its scenarios, if it has any. No gate is run on a scenario.",
    {
        "scenario": text(f"Its name. The first is {AS_REVIEWED}."),
        "changes": text("What it changes in review.yaml, as JSON."),
        "pure_premium": number("The latest year's projected cost for a year of cover.", nullable=True),
        "indicated_change": number("The indicated change.", nullable=True),
        "change": number("The average change that its tables make.", nullable=True),
        "loss_ratio": number("Under those tables.", nullable=True),
        "volume": number("As a share of today's.", nullable=True),
        "share_up": number("The share of the book that pays more than it was charged.", nullable=True),
        "share_down": number("The share that pays less.", nullable=True),
        "share_far_up": number("The share that pays over a tenth more.", nullable=True),
        "share_far_down": number("The share that pays over a tenth less.", nullable=True),
        "note": text("Its rate action in words, or why it could not be worked out."),
    },
    key=("scenario",),
    may_be_empty=True,
)


def side_by_side(
    own: Reader, scenarios: Mapping[str, Mapping[str, Any]], what_if: Callable[[Mapping[str, Any]], Reader]
) -> pl.DataFrame:
    """A scenario that cannot be met, such as limits that conflict, is a finding, and does not stop the review."""
    rows = [{"scenario": AS_REVIEWED, "changes": "{}", **_figures(own)}] if scenarios else []
    for name, changes in scenarios.items():
        try:
            figures = _figures(what_if(changes))
        except PricingError as error:
            figures = {"note": f"It could not be worked out. {error}"}
        rows.append({"scenario": name, "changes": json.dumps(changes, default=str, ensure_ascii=False), **figures})
    return SCENARIOS.from_rows(rows)


def _figures(table: Reader) -> dict[str, Any]:
    indication = table("indication").row(0, named=True)
    action = table("rate_action").row(0, named=True)
    figures = {
        "pure_premium": indication["projected_cost"] / indication["exposure"],
        "indicated_change": indication["change"],
        **{name: action[name] for name in ("change", "loss_ratio", "volume", "note")},
    }
    impact = table("impact")
    changes = impact.filter(kind="against_charged")
    if changes.is_empty():
        return figures
    far = dict(impact.filter(kind="extreme").select("band", "share").rows())
    return figures | {
        **{side: changes["share"].dot(changes[side]) for side in ("share_up", "share_down")},
        "share_far_up": far.get(RISES_FAR, 0.0),
        "share_far_down": far.get(FALLS_FAR, 0.0),
    }
