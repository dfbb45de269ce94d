"""Approving a review or withdrawing that, and keeping MLflow's `champion` in step."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pricing_dagster.audit.approvals import approval_of, approved_review, check_waivers
from pricing_dagster.audit.chain import Entry, append, read_chain
from pricing_dagster.errors import PricingError
from pricing_dagster.reviews.review import Review
from pricing_dagster.scoring import served
from pricing_dagster.storage.tracking import Tracking


def approve(review: Review, tracking: Tracking, by: str, why: str, waivers: Mapping[str, str]) -> Entry:
    check_waivers(review.entry, waivers)
    for name in review.assets:  # no one should sign for tables that have been tampered with
        review.columns(name)
    return _recorded(review, tracking, "approval", by, lambda chain: {"why": why, "waivers": dict(waivers)})


def withdraw(review: Review, tracking: Tracking, by: str, why: str) -> Entry:
    def body(chain: list[Entry]) -> dict[str, Any]:
        if approval_of(chain, review.review_id) is None:
            raise PricingError(f"Review {review.review_id} is not approved, so there is nothing to withdraw.")
        return {"why": why}

    return _recorded(review, tracking, "withdrawal", by, body)


def _recorded(review: Review, tracking: Tracking, kind: str, by: str, body: Any) -> Entry:
    if not by.strip():
        raise PricingError("Say who decides, with --by NAME.")
    before = approved_review(read_chain(review.store))
    if kind == "approval":  # first, so that an MLflow that is out of reach stops the approval and not half of it
        _register(review, tracking)
    entry = append(
        review.store, kind, review.review_id, review.quarter, lambda chain: {"by": by.strip(), **body(chain)}
    )[0]
    after = approved_review(read_chain(review.store))
    champion = Review(review.folder, review.store, after) if after else None
    tracking.set_champion(_model_name(champion or review), _register(champion, tracking) if champion else None)
    for changed in {other.review_id: other for other in (review.entry, before, after) if other}.values():
        Review(review.folder, review.store, changed).write_pack()
    return entry


def _model_name(review: Review) -> str:
    return str(review.record["name"]).translate(str.maketrans("/:", "__"))


def _register(review: Review, tracking: Tracking) -> str:
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "scorer")).mkdir()
        served.save_scorer(folder, review.table, review.record["settings"]["policies"], review.record["transforms"])
        requirements = [
            f"{name}=={review.record['libraries'][name]}" for name in ("pricing_dagster", "polars", "catboost")
        ]
        return tracking.register(_model_name(review), review.review_id, served.__name__, folder, requirements)
