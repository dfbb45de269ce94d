"""The gate on the prediction intervals."""

from collections.abc import Iterator

from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.intervals.coverage import TOLERANCE
from pricing_dagster.stages.intervals.summary import coverage_summary


@gate(
    advice="Do not quote the intervals. Try another intervals.score or, to release prices without intervals, say why "
    "under governance.waivers."
)
def coverage(evidence: Evidence) -> Iterator[Result]:
    """The worst row of the `coverage` table, which holds the tests, for each kind of interval that fails."""
    table = evidence.table("coverage")
    summary = coverage_summary(table)
    failed = table.filter(verdict="fail").sort("coverage")
    floor = summary["level"] - TOLERANCE
    low = table.filter(verdict="warn").sort("marginal")
    if failed.height:
        for row in failed.unique(["interval", "peril"], keep="first", maintain_order=True).to_dicts():
            what = _intervals(row["interval"], row["peril"])
            finding = f"{what} cover {row['coverage']:.1%} in risk band {row['decile']}, more than noise can explain."
            subject = "annual loss" if row["interval"] == "annual_loss" else row["peril"]
            yield Result("fail", finding, row["coverage"], floor, subject)
    elif low.height:
        row = low.row(0, named=True)
        what = _intervals(row["interval"], row["peril"])
        finding = f"{what} cover only {row['marginal']:.1%}, though there are too few claims to rule out noise."
        yield Result("warn", finding, row["marginal"], floor)
    elif summary["verdict"] == "pass":
        finding = (
            f"Claim-cost intervals cover {summary['marginal']:.1%}, and at least {summary['min_decile']:.1%} in each "
            "risk band."
        )
        yield Result("pass", finding, summary["min_decile"], floor)
    else:
        finding = "There are too few single claims to measure coverage."
        yield Result("insufficient_data", finding, summary["marginal"], floor)


def _intervals(interval: str, peril: str | None) -> str:
    if interval == "annual_loss":
        return "Annual-loss intervals"
    return f"{peril} claim-cost intervals" if peril else "Claim-cost intervals"
