"""Approving a review or withdrawing that, and keeping MLflow's `champion` in step."""

import tempfile
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path

from pricing_dagster.core.errors import PricingError, TrackingError
from pricing_dagster.reviews.review import Review
from pricing_dagster.scoring import served
from pricing_dagster.store.approvals import approval_of, approved_review, check_waivers, reviews
from pricing_dagster.store.chain import Entry, append, read_chain
from pricing_dagster.store.records import DecisionRecord, Kind
from pricing_dagster.store.tracking import Tracking


def approve(review: Review, tracking: Tracking, by: str, why: str, waivers: Mapping[str, str]) -> Entry:
    """Record the approval, once every objection is waived and every table matches its hash."""
    _require_name(by)
    check_waivers(review.entry, waivers, date.today())
    for name in review.kept_assets:  # no one should sign for tables that have been tampered with
        review.columns(name)
    with tracking.reporting():  # first, so that nothing is recorded if MLflow cannot be reached
        _register(review, tracking)
    return _record_decision(
        review, tracking, "approval", lambda chain: {"by": by.strip(), "why": why, "waivers": dict(waivers)}
    )


def withdraw(review: Review, tracking: Tracking, by: str, why: str) -> Entry:
    """Withdrawing again adds no record, and finishes what was cut short."""

    def body(chain: list[Entry]) -> DecisionRecord:
        if approval_of(chain, review.review_id) is None:
            raise PricingError(f"Review {review.review_id} is not approved, so there is nothing to withdraw.")
        return {"by": by.strip(), "why": why}

    _require_name(by)
    if review.status != "withdrawn":
        return _record_decision(review, tracking, "withdrawal", body)
    _update_views(review, tracking, [review.entry])
    return next(entry for entry in reversed(read_chain(review.store)) if entry.review_id == review.review_id)


def _require_name(by: str) -> None:
    if not by.strip():
        raise PricingError("Say who decides, with --by NAME.")


def _record_decision(
    review: Review, tracking: Tracking, kind: Kind, body: Callable[[list[Entry]], DecisionRecord]
) -> Entry:
    before = approved_review(read_chain(review.store))
    entry, _ = append(review.store, kind, review.review_id, review.quarter, body)
    _update_views(review, tracking, [review.entry, before])
    return entry


def _update_views(review: Review, tracking: Tracking, changed: list[Entry | None]) -> None:
    """Bring the packs and MLflow into line with the chain. Neither is left behind because the other failed."""
    chain = read_chain(review.store)
    in_force = approved_review(chain)
    try:
        for entry in {entry.review_id: entry for entry in (*changed, in_force) if entry}.values():
            Review(review.folder, review.store, entry).write_pack()
    finally:
        _move_champion(Review(review.folder, review.store, in_force) if in_force else None, chain, tracking)


def _move_champion(champion: Review | None, chain: list[Entry], tracking: Tracking) -> None:
    """A book that was renamed has a registered model under each name."""
    others = [entry for entry in reviews(chain) if champion is None or entry.review_id != champion.review_id]
    try:
        with tracking.reporting():
            if champion:
                tracking.set_champion(_model_name(champion.entry), _register(champion, tracking))
            tracking.clear_champion(set(map(_model_name, others)), {entry.review_id for entry in others})
    except TrackingError as error:
        raise TrackingError(
            f"The decision is on record, but MLflow's champion may not follow it. {error} Then repeat this command."
        ) from None


def _model_name(review: Entry) -> str:
    return review.as_review["name"].translate(str.maketrans("/:", "__"))


def _register(review: Review, tracking: Tracking) -> str:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "scorer")
        folder.mkdir()
        served.save_scorer(folder, review.table, review.record["settings"]["policies"], review.transforms)
        requirements = [
            f"{name}=={review.record['libraries'][name]}" for name in ("pricing_dagster", "polars", "catboost")
        ]
        return tracking.register(_model_name(review.entry), review.review_id, served.__name__, folder, requirements)
