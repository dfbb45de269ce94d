"""What the governance stage's tables show."""

from collections import Counter

from pricing_dagster.core import words
from pricing_dagster.stages.governance.verdicts import verdicts
from pricing_dagster.stages.governance.waivers import waived_gates
from pricing_dagster.stages.view import Reader, View, as_metrics, first_row, whole


def _gates(table: Reader) -> str:
    found = verdicts(table("gates"))
    waived = list(waived_gates(table("gates")))
    blocking = [gate for gate, verdict in found.items() if verdict == "fail" and gate not in waived]
    number = Counter(found.values())
    untested = number["insufficient_data"] + number["not_applicable"]
    failures = {"Release is blocked by": blocking, "Failed under a standing waiver:": waived}
    outcome = " ".join(f"{how} {words.listed(gates)}." for how, gates in failures.items() if gates) or "No gate failed."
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
