"""Every gate, in order, and the table of what they find."""

from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Any

import polars as pl

from pricing_dagster.stages.governance import (
    behaviour,
    calibration,
    challengers,
    coverage,
    experience,
    fairness,
    integrity,
    leakage,
    maturity,
    performance,
    premium,
    projection,
)
from pricing_dagster.stages.governance.definition import Gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.own_gates import Reader, load_own_gates, own_results
from pricing_dagster.stages.governance.schemas import GATES
from pricing_dagster.stages.governance.verdicts import Result, not_computed
from pricing_dagster.store.records import Verdict

_ON_ACCURACY = (
    coverage.coverage,
    *performance.METRIC_GATES,
    challengers.challenger_flat,
    challengers.challenger_glm,
    challengers.challenger_tariff,
    challengers.challenger_approved,
    calibration.calibration,
    calibration.calibration_by_band,
    performance.stability,
)
_ON_FAIRNESS = (
    fairness.loss_ratio_parity,
    fairness.group_mean_gap,
    fairness.calibration_parity,
    fairness.error_parity,
    fairness.proxy,
)
_ON_SOUNDNESS = (
    integrity.out_of_time,
    integrity.split_overlap,
    integrity.train_serve_skew,
    leakage.leakage,
    behaviour.robustness,
    behaviour.monotonicity,
    behaviour.drift,
    maturity.maturity,
    experience.unexplained_experience,
    projection.development,
    projection.trend,
    premium.premium,
    premium.rate_level,
    premium.current_tariff,
)
BUILT_IN = {gate.name: gate for gate in (*_ON_ACCURACY, *_ON_FAIRNESS, *_ON_SOUNDNESS)}
_ADVICE_UNLESS_FLAGGED: dict[Verdict, str] = {
    "pass": "Nothing.",
    "not_applicable": "Nothing.",
    "insufficient_data": "Treat this as untested until there is more data.",
}
_LONGEST_REASON = 200

_Found = list[tuple[Gate[Any], Result]]


def advice_by_gate(own_gates: str | None) -> dict[str, str]:
    """Every gate's name, in order, and what to do if it fails. `own_gates` is the text of the project's file."""
    gates: list[Gate[Any]] = [*BUILT_IN.values(), *load_own_gates(own_gates, BUILT_IN)]
    return {gate.name: gate.advice for gate in gates}


def run_gates(evidence: Evidence) -> pl.DataFrame:
    """The built-in gates' rows of the `gates` table. Those on fairness go one protected column at a time."""
    place: dict[str | None, int] = {column: number for number, column in enumerate(evidence.protected)}
    by_column = sorted(_run(_ON_FAIRNESS, evidence), key=lambda found: place.get(found[1].subject, 0))
    return _table([*_run(_ON_ACCURACY, evidence), *by_column, *_run(_ON_SOUNDNESS, evidence)])


def run_own_gates(source: str | None, table: Reader, readable: Collection[str]) -> pl.DataFrame:
    """The rows of the gates that `source` defines, which may read only the `readable` tables."""
    gates = load_own_gates(source, BUILT_IN)
    return _table([(gate, result) for gate in gates for result in own_results(gate, table, readable)])


def _run(gates: Iterable[Gate[Evidence]], evidence: Evidence) -> _Found:
    found: _Found = []
    for gate in gates:
        try:
            results = gate(evidence)
        except Exception as error:
            results = [not_computed(f"{type(error).__name__}: {str(error)[:_LONGEST_REASON]}")]
        found += [(gate, result) for result in results]
    return found


def _table(found: _Found) -> pl.DataFrame:
    return GATES.from_rows(
        [
            {"gate": gate.name, **asdict(result), "advice": _ADVICE_UNLESS_FLAGGED.get(result.verdict, gate.advice)}
            for gate, result in found
        ]
    )
