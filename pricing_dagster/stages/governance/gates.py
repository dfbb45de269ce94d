"""Running every gate."""

from collections.abc import Callable, Iterator
from dataclasses import asdict

import polars as pl

from pricing_dagster.stages.governance import (
    behaviour,
    calibration,
    challengers,
    experience,
    fairness,
    integrity,
    leakage,
    performance,
    premium,
    projection,
)
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.schemas import GATES
from pricing_dagster.stages.governance.settings import METRICS
from pricing_dagster.stages.governance.verdicts import ADVICE, Result

Check = Callable[[Evidence], Iterator[Result]]
CHECKS: tuple[Check, ...] = (
    calibration.coverage,
    performance.metric_gates,
    challengers.challenger_flat,
    challengers.challenger_glm,
    challengers.challenger_tariff,
    challengers.challenger_approved,
    calibration.calibration,
    calibration.calibration_by_band,
    performance.stability,
    fairness.fairness_gates,
    integrity.out_of_time,
    integrity.split_overlap,
    integrity.train_serve_skew,
    leakage.leakage,
    behaviour.robustness,
    behaviour.monotonicity,
    behaviour.drift,
    experience.maturity,
    experience.unexplained_experience,
    projection.development,
    projection.trend,
    premium.premium,
    premium.rate_level,
    premium.current_tariff,
)
_SEVERAL = {"metric_gates": METRICS, "fairness_gates": fairness.NAMES}
_OTHERWISE = {
    "pass": "Nothing.",
    "not_applicable": "Nothing.",
    "insufficient_data": "Treat this as untested until there is more data.",
}


def _results(check: Check, evidence: Evidence) -> list[Result]:
    try:
        return list(check(evidence))
    except Exception as error:  # a gate that could not look has not passed
        finding = f"The gate could not be computed ({type(error).__name__}: {str(error)[:200]})."
        return [Result(gate, "fail", finding) for gate in _SEVERAL.get(check.__name__, (check.__name__,))]


def run_gates(evidence: Evidence) -> pl.DataFrame:
    results = [result for check in CHECKS for result in _results(check, evidence)]
    return GATES.from_rows(
        [asdict(result) | {"advice": _OTHERWISE.get(result.verdict, ADVICE[result.gate])} for result in results]
    )


def advice_by_gate(own_gates: str | None) -> dict[str, str]:
    """Every gate's name, in order, and what to do if it fails. `own_gates` is the text of the project's file."""
    return dict(ADVICE)
