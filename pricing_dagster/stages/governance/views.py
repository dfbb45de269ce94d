"""What the governance stage's tables show."""

from collections import Counter

from pricing_dagster.core import words
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.stages.view import Reader, View, as_metrics, first_row, whole


def _gates(table: Reader) -> str:
    found = verdicts(table("gates"))
    failed = [gate for gate, verdict in found.items() if verdict == "fail"]
    number = Counter(found.values())
    untested = number["insufficient_data"] + number["not_applicable"]
    outcome = f"Release is blocked by {words.listed(failed)}." if failed else "No gate failed."
    return f"{outcome} {number['pass']} passed, {number['warn']} warned and {untested} tested nothing."


VIEWS = {
    "performance": View(
        figures=first_row,
        formats={words.percent: ["actual_over_expected"]},
        rows=whole("performance"),
        logged=lambda table: as_metrics("holdout", table("performance").row(0, named=True)),
    ),
    "lift": View(chart="lift"),
    "gates": View(_gates, lambda rows: Counter(sorted(verdicts(rows.frame()).values())), rows=whole("gates")),
}
