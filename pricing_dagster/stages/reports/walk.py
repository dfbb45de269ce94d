"""From the last review's indication to this one's."""

import math
from collections.abc import Mapping

from pricing_dagster.core import words
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.reports.exhibit import Exhibit

_UNCHANGED = 5e-5
STEPS = {
    "experience": "New experience",
    "development": "Development",
    "trend": "Trend",
    "selections": "Selections",
    "model": "Model and mix",
}


def walk(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float]:
    """The indication is a product of five factors. Changing them one at a time gives steps that add up."""
    factors = {name: before[name] for name in STEPS}
    steps = {}
    for name, label in STEPS.items():
        was = math.prod(factors.values())
        factors[name] = after[name]
        steps[label] = math.prod(factors.values()) - was
    return steps


def walk_exhibit(review: Sealed, previous: Sealed | None) -> Exhibit:
    now = review.table("indication").row(0, named=True)
    then = previous.table("indication").row(0, named=True) if previous else None
    if previous is None or then is None or None in (now["change"], then["change"]):
        why = (
            "Without premium there is no indication to compare."
            if previous or now["change"] is None
            else "This is the first review, so there is no earlier indication to compare."
        )
        return Exhibit("waterfall", "waterfall", why)
    steps = walk(then, now)
    if max(map(abs, steps.values())) < _UNCHANGED:
        return Exhibit("waterfall", "waterfall", f"The indication is unchanged since review {previous.review_id}.")
    from pricing_dagster.stages.reports.charts.rates import waterfall  # Matplotlib loads only when needed

    largest = max(steps, key=lambda name: abs(steps[name]))
    title = (
        f"Since review {previous.review_id} the indication has gone from {words.change(then['change'])} to "
        f"{words.change(now['change'])}, most of all through {largest.lower()}"
    )
    return waterfall(then["change"], steps, title)
