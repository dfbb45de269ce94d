"""Making a review's numbers again from its record, and trying its models on corrected data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Mask
from pricing_dagster.core.columns import Columns, Tabular
from pricing_dagster.core.errors import DataError, PricingError, StoreError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.core.section import checked
from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.order import STEPS
from pricing_dagster.project.folder import Choices
from pricing_dagster.project.settings import Settings
from pricing_dagster.stages.audit.formats import ADDED
from pricing_dagster.stages.audit.record import libraries
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.features import steps as features_steps
from pricing_dagster.stages.folds import steps as folds_steps
from pricing_dagster.stages.folds.split import PARTS
from pricing_dagster.stages.governance import steps as governance_steps
from pricing_dagster.stages.governance.performance import measure
from pricing_dagster.stages.ingest import steps as ingest_steps
from pricing_dagster.stages.intervals import steps as intervals_steps
from pricing_dagster.stages.losses import steps as losses_steps
from pricing_dagster.stages.models import steps as models_steps
from pricing_dagster.stages.rates import steps as rates_steps
from pricing_dagster.stages.reports import steps as reports_steps
from pricing_dagster.store.store import DamageError

TOLERANCE = 1e-8
_TOLERANCE_NEAR_ZERO = 1e-10
# A review sealed by methods since corrected is checked only on these steps and on its holdout metrics.
_PRICING = (features_steps.derive_features, models_steps.predict_policies)
_RESCORING = (
    *_PRICING,
    intervals_steps.calibrate_intervals,
    intervals_steps.check_coverage,
    rates_steps.indicate_change,
    governance_steps.measure_performance,
)
# Models are compared by what they predict, as their saved form may differ between library versions.
_SAVED_FORMS = ("additive", "trees", "large_losses", "size_model", "estimate", "effects")
_METRICS = {"poisson_deviance": "poisson_deviance", "gamma_deviance": "gamma_deviance", "gini": "lorenz_gini"}


@dataclass
class Replay:
    """`recorded` and `replayed` are holdout metrics. `other_libraries` gives each changed version, then and now."""

    review_id: str
    matches: bool = True
    first_difference: str | None = None
    detail: str = ""
    recorded: dict[str, float | None] = field(default_factory=dict)
    replayed: dict[str, float | None] = field(default_factory=dict)
    other_libraries: dict[str, list[str]] = field(default_factory=dict)
    not_recomputed: list[str] = field(default_factory=list)
    recomputed_by: str | None = None
    purged: list[str] = field(default_factory=list)

    def differs(self, asset: str, detail: str) -> Replay:
        """Only the first difference is kept."""
        return replace(self, matches=False, first_difference=asset, detail=detail) if self.matches else self


def recorded_choices(review: Sealed) -> Choices:
    """The settings, transforms and own gates as they were when the review was sealed."""
    settings = checked(Settings, review.record["settings"], f"The settings of review {review.review_id}")
    return Choices(Path(), settings, review.transforms, review.record.get("gates"))


def difference(recorded: Tabular, replayed: Tabular, ignored: Collection[str] = _SAVED_FORMS) -> str | None:
    """How two tables differ by more than 1e-8, if they do."""
    if recorded.height != replayed.height:
        return f"it has {replayed.height:,} rows, and had {recorded.height:,}"
    for name in recorded.columns:
        if name in ignored:
            continue
        if name not in replayed.columns:
            return f"it has no column {name}"
        same = _same_cells(recorded[name], replayed[name])
        if not same.all():
            return f"{name} differs on {int((~same).sum()):,} rows"
    return None


def _same_cells(was: pl.Series, now: pl.Series) -> Mask:
    if was.dtype != now.dtype:
        return was.cast(pl.String).eq_missing(now.cast(pl.String)).to_numpy()
    if was.dtype == pl.Float64:
        return np.isclose(was, now, rtol=TOLERANCE, atol=_TOLERANCE_NEAR_ZERO, equal_nan=True)
    return was.eq_missing(now).to_numpy()


def _open_tables(review: Sealed) -> tuple[Replay, dict[str, Columns]]:
    """Read every table at its version, which checks its hash. If one is damaged, none is returned."""
    installed = libraries()
    changed = {
        name: [version, installed.get(name, "absent")]
        for name, version in review.record["libraries"].items()
        if installed.get(name) != version
    }
    recorded = {name: review.results["holdout"][name] for name in _METRICS}
    replay = Replay(review.review_id, recorded=recorded, other_libraries=changed, purged=list(review.purged))
    try:
        return replay, {name: review.columns(name) for name in review.assets if name not in replay.purged}
    except DamageError as error:
        return replay.differs(error.asset, str(error)), {}


def _stand_ins(review: Sealed) -> dict[str, Tabular]:
    return {name: review.table(name) for name in ADDED if name not in review.assets}


def reproduce(review: Sealed, today: date, *, refit: bool = False) -> Replay:
    """Rescore from the stored models or, with `refit`, make everything again from the stored raw data."""
    replay, stored = _open_tables(review)
    if not stored or replay.purged:
        return replay
    draft = Draft(recorded_choices(review), review.store, Quarter.parse(review.quarter), today)
    draft.put(_stand_ins(review) | stored)
    refitted = [step for step in STEPS if not step.reads_outside and step is not reports_steps.draw_exhibits]
    steps = [step for step in STEPS if step in _RESCORING or (refit and step in refitted)]
    if review.superseded_version:
        skipped = [name for step in steps if step not in _PRICING for name in step.assets if name in stored]
        steps = list(_PRICING)
        replay = replace(replay, not_recomputed=skipped, recomputed_by=review.superseded_version)
    for step in steps:
        try:
            built = draft.build(step)
        except PricingError as error:
            return replay.differs(step.assets[0], str(error))
        for name in (name for name in built if name in stored):
            detail = difference(stored[name], built[name])
            if detail:
                replay = replay.differs(name, f"{name} was made again, and {detail}.")
            elif stored[name].is_large:  # the stored copy is the same, and takes no memory
                draft.put({name: stored[name]})
        del built
    return _compare_metrics(replay, draft, "audit_record")


def _compare_metrics(replay: Replay, draft: Draft, blame: str) -> Replay:
    replay = replace(replay, replayed={name: measure(draft.table.holdout, metric) for name, metric in _METRICS.items()})
    was, now = (
        pl.DataFrame({"metrics": list(side.values())}, schema={"metrics": pl.Float64})
        for side in (replay.recorded, replay.replayed)
    )
    return replay.differs(blame, "The holdout metrics differ from those recorded.") if difference(was, now) else replay


def on_current_data(review: Sealed, current: Choices, today: date) -> Replay:
    """The judged models, with their own features, caps, development and trend, on today's files as at the same date."""
    replay, stored = _open_tables(review)
    if replay.purged:
        raise StoreError(f"Review {review.review_id} was purged, so there is nothing to compare today's data with.")
    if not stored:
        return replay
    then = recorded_choices(review)
    mapping = {key: getattr(current.settings, key) for key in ("valuation_date", "policies", "claims", "data_quality")}
    unselected = then.settings.losses.model_copy(update={"selections": []})  # the stored tables hold them already
    settings = then.settings.model_copy(update=mapping | {"losses": unselected})
    draft = Draft(
        Choices(current.folder, settings, then.transforms), review.store, Quarter.parse(review.quarter), today
    )
    draft.put(_stand_ins(review) | stored)
    draft.build(ingest_steps.read_sources)
    extract = draft.table("extract")
    if extract["extract_date"][0] > stored["extract"]["extract_date"][0]:
        draft.put({"extract": extract.with_columns(extract_date=review.valuation_date, runs_later=True)})
    for name in ("raw_policies", "raw_claims"):
        unread = set(stored[name].columns) - set(draft.frames[name].columns)  # format 1 kept every column
        detail = difference(stored[name], draft.frames[name], ["source_row", *unread])
        if detail:
            replay = replay.differs(name, f"Today's {name} differs from the review's: {detail}.")
    if review.superseded_version:  # today's files would be earned, counted and trended in another way
        return replace(replay, not_recomputed=["performance"], recomputed_by=review.superseded_version)
    for step in (ingest_steps.earn_experience, folds_steps.split_folds, features_steps.derive_features):
        draft.build(step)
    if set(draft.frames["used_claims"]["peril"]) != set(stored["caps"]["peril"]):
        raise DataError(
            f"Today's claims have other perils than review {review.review_id} has models for. Run a new review instead."
        )
    draft.build(losses_steps.cap_large_losses)
    draft.put({"development": _to_oldest_month(review.table("development"), draft.table.book.month_count)})
    if review.results["holdout"]["split"] == "by_group":
        draft.put({"fold_blocks": _same_groups(stored, draft.frames)})
    draft.build(losses_steps.level_experience)
    return _compare_metrics(replay, draft, "experience")


def _to_oldest_month(development: pl.DataFrame, months: int) -> pl.DataFrame:
    """Corrected data may reach further back, and those months take the pattern's oldest age."""
    ages = pl.DataFrame({"age": range(months)}, schema={"age": pl.Int32})
    return pl.concat(
        ages.join(pattern, on="age", how="left", maintain_order="left").fill_null(strategy="forward")
        for pattern in development.partition_by("basis", "peril")
    )


def _same_groups(stored: Mapping[str, Tabular], now: Mapping[str, Tabular]) -> pl.DataFrame:
    """Keep each policy in its part, as a new split on corrected claims would put training rows in the holdout.

    New policies were not trained on, so they join the holdout.
    """

    def ids(frames: Mapping[str, Tabular]) -> pl.Series:
        return frames["raw_policies"]["policy_id"].gather(frames["experience"]["policy_row"])

    parts = pl.DataFrame([ids(stored), stored["fold_blocks"]["block"] % PARTS]).unique("policy_id")
    part = ids(now).replace_strict(parts["policy_id"], parts["block"], default=PARTS - 1)
    return pl.DataFrame({"block": (now["experience"]["window"] * PARTS + part).cast(pl.Int32)})
