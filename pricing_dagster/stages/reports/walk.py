"""The bridge from the last review's indication, as a chart."""

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.reports.exhibit import Exhibit

_UNCHANGED = 5e-5


def walk_exhibit(review: Sealed) -> Exhibit:
    previous = review.record["previous_review"]
    bridge = review.table("bridge")
    if bridge.is_empty():
        why = (
            "Without premium there is no indication to compare."
            if previous or review.results["rate_change"] is None
            else "This is the first review, so there is no earlier indication to compare."
        )
        return Exhibit("waterfall", "waterfall", why)
    largest = bridge.sort(pl.col("change").abs()).row(-1, named=True)
    if abs(largest["change"]) < _UNCHANGED:
        return Exhibit("waterfall", "waterfall", f"The indication is unchanged since review {previous}.")
    from pricing_dagster.stages.reports.charts.rates import waterfall  # Matplotlib loads only when needed

    title = (
        f"Since review {previous} the indication has gone from {words.change(bridge['before'][0])} to "
        f"{words.change(bridge['after'][-1])}, most of all through {largest['step'].lower()}"
    )
    return waterfall(bridge, title)
