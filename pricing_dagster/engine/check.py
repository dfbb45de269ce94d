"""Everything that would stop a run, found at once. Nothing is fitted and nothing is written."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any

import polars as pl

from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.packing import packed
from pricing_dagster.core.periods import Quarter
from pricing_dagster.core.words import listed
from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.order import steps_needed_for
from pricing_dagster.project.folder import Choices
from pricing_dagster.stages.folds.years import require_weight
from pricing_dagster.stages.governance.gates import advice_by_gate
from pricing_dagster.stages.governance.projection import unstated_development
from pricing_dagster.stages.governance.waivers import check_gate_names
from pricing_dagster.stages.ingest import steps as ingest_steps
from pricing_dagster.stages.ingest.exclusions import exclusion_totals
from pricing_dagster.stages.ingest.reconciliation import REMEDIES, faults, totals_read
from pricing_dagster.stages.ingest.windows import by_year
from pricing_dagster.stages.losses.peril import require_perils
from pricing_dagster.stages.losses.projection import effective_date
from pricing_dagster.stages.models.treatment import scale_by_code
from pricing_dagster.stages.rates.current import levels_priced_as_unseen, supplied_tariff
from pricing_dagster.store.store import Store

_LATER_STEPS = steps_needed_for(
    ["supplied_triangle", "demand", "supplied_tariff", "current_relativities", "controls", "development"]
)


@dataclass
class Findings:
    """A part is empty if a problem stopped the check before it."""

    problems: list[str] = field(default_factory=list)
    quarter: str | None = None
    valuation_date: str | None = None
    totals: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reconciliation: list[dict[str, Any]] = field(default_factory=list)
    set_aside: list[dict[str, Any]] = field(default_factory=list)
    excluded: list[dict[str, Any]] = field(default_factory=list)
    by_year: list[dict[str, Any]] = field(default_factory=list)

    def attempt(self, work: Callable[[], object]) -> bool:
        try:
            work()
        except PricingError as error:
            self.problems += str(error).splitlines()
            return False
        return True


def extract_notes(extract: dict[str, Any]) -> list[str]:
    """What was worked out from the data, and the rows that were not data."""
    notes = [
        f"The extract runs to {extract['extract_date']} ({extract['extract_date_from']}).",
        *json.loads(extract["notes"]),
    ]
    sources = json.loads(extract["sources"]).values()
    return notes + [
        f"{source['name']}: skipped {number:,} {what}."
        for source in sources
        for what, number in source["skipped"].items()
    ]


def check_project(choices: Choices, store: Store, quarter: Quarter | None, today: date) -> Findings:
    found, draft = Findings(), Draft(choices, store, quarter, today)

    def read() -> None:
        extract = ingest_steps.extract_of(draft.context(ingest_steps.read_sources))
        draft.put({name: getattr(extract, name) for name in ingest_steps.RAW})
        found.problems += extract.problems
        found.totals = totals_read(extract.raw_policies, extract.raw_claims, extract.excluded_rows)
        found.notes = extract_notes(draft.table.row("extract"))
        found.quarter = str(draft.settle_quarter())

    def earn() -> None:
        earned, problems = ingest_steps.earned_and_problems(draft.context(ingest_steps.earn_experience))
        found.problems += problems
        found.valuation_date = str(earned.periods["valuation_date"][0])
        found.reconciliation = earned.reconciliation.to_dicts()
        found.set_aside = (
            faults(earned.set_aside, earned.reconciliation)
            .select("file", "reason", "rows", "examples", "columns", meaning=pl.col("reason").replace(REMEDIES))
            .to_dicts()
        )
        found.excluded = exclusion_totals(choices.settings.policies.exclude, earned.set_aside).to_dicts()
        found.by_year = by_year(earned.periods).to_dicts()
        if earned.experience.height and earned.used_claims["claim_amount"].sum() > 0:
            draft.put({name: packed(frame) for name, frame in vars(earned).items()})
        effective_date(earned.periods["valuation_date"][0], choices.settings.losses)

    def check_tariff() -> None:
        spec = draft.table.spec("release")
        tariff = supplied_tariff(draft.table("supplied_tariff"), spec)
        if tariff:
            found.notes += [
                f"The current tariff does not list {name} {listed(levels)}, so its row for other levels applies."
                for name, levels in levels_priced_as_unseen(tariff, spec).items()
            ]

    def check_models() -> None:
        settings = choices.settings.models
        found.attempt(partial(require_weight, draft.table.book))
        require_perils("models", settings.perils_named, draft.table("capped_claims")["peril"].unique().sort().to_list())
        for feature in draft.table.spec("release").features:
            for factor in settings.factors:
                if factor.fixed and factor.feature == feature.name:
                    found.attempt(partial(scale_by_code, feature, factor.fixed))

    found.attempt(lambda: check_gate_names(choices.settings.governance.waivers, advice_by_gate(choices.gates)))
    if found.attempt(read):
        found.attempt(earn)
    for step in _LATER_STEPS:
        if step.stage != "ingest" and set(step.inputs) <= set(draft.frames):
            found.attempt(partial(draft.build, step))
    if {"supplied_tariff", "feature_spec"} <= set(draft.frames):
        found.attempt(check_tariff)
    if {"capped_claims", "feature_spec"} <= set(draft.frames):
        found.attempt(check_models)
    if "development" in draft.frames and (unsaid := unstated_development(draft.table("development"))):
        found.notes.append(f"{unsaid} The release will stop there. {advice_by_gate(None)['development']}")
    if "cv_folds" in draft.frames:
        found.notes += [
            f"Fold {fold} ({role}): {note}"
            for fold, role, note in draft.table("cv_folds").select("fold", "role", "note").rows()
        ]
    return found
