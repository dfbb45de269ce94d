"""A project, from Python. Each method loads only the libraries that it needs."""

from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pricing_dagster.core.errors import PricingError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.project.places import open_store, open_tracking
from pricing_dagster.reviews.review import Review
from pricing_dagster.store import approvals
from pricing_dagster.store.chain import Entry, read_chain
from pricing_dagster.store.store import DamageError

if TYPE_CHECKING:
    import polars as pl

    from pricing_dagster.engine.check import Findings
    from pricing_dagster.engine.what_if import Workings
    from pricing_dagster.project.folder import Choices
    from pricing_dagster.reviews.monitor import Monitoring
    from pricing_dagster.reviews.purge import Purge
    from pricing_dagster.reviews.replay import Replay
    from pricing_dagster.reviews.what_if import WhatIf


class Project:
    """A folder with a `review.yaml`. Reading its reviews needs only its `store`."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        self._workings: dict[tuple[str, int], Workings] = {}

    def _choices(self) -> Choices:
        from pricing_dagster.project.folder import load_choices

        return load_choices(self.folder)

    def chain(self) -> list[Entry]:
        """Every audit record, oldest first, checked."""
        return read_chain(open_store(self.folder))

    def check(self, quarter: str | None = None) -> Findings:
        from pricing_dagster.engine.check import check_project

        return check_project(
            self._choices(), open_store(self.folder), Quarter.parse(quarter) if quarter else None, date.today()
        )

    def run(
        self,
        quarter: str | None = None,
        *,
        fresh: bool = False,
        progress: Callable[[str], None] = lambda line: None,
        on_step: Callable[[], None] = lambda: None,
    ) -> Review:
        """Review a quarter, by default the one that the extract runs to. A failed gate is recorded, not raised.

        `progress` is given a line now and then, and `on_step` is called as each step is finished or reused.
        """
        from pricing_dagster.orchestration.launch import run_review
        from pricing_dagster.orchestration.progress import Progress

        return run_review(self.folder, Quarter.parse(quarter) if quarter else None, fresh, Progress(progress, on_step))

    def what_if(self, changes: Mapping[str, Any], *, hold_trees: bool = False) -> WhatIf:
        """The latest review's quarter with `changes` merged into review.yaml. Nothing is written.

        Only what the changes touch is done again. With `hold_trees` the trees are not tuned and fitted again but kept
        from the latest review, which is quicker and close to what a run would give.
        """
        from pricing_dagster.reviews.what_if import WhatIf, workings_of

        store = open_store(self.folder)
        chain = read_chain(store)
        latest = Review(self.folder, store, approvals.find_review(chain, "latest"))
        choices = self._choices()
        state = latest.quarter, len(chain)
        if state not in self._workings:
            self._workings = {state: workings_of(choices, store, Quarter.parse(latest.quarter), date.today())}
        return WhatIf(self._workings[state], choices, changes, latest if hold_trees else None)

    def compare(self) -> pl.DataFrame:
        """The `scenarios` table for review.yaml as it stands, whether or not that has been reviewed."""
        from pricing_dagster.stages.rates.scenarios import side_by_side

        scenarios = self._choices().settings.scenarios
        return side_by_side(self.what_if({}).table, scenarios, lambda changes: self.what_if(changes).table)

    def review(self, review_id: str | None = None) -> Review:
        """By id, or `latest`. By default the approved review or, before any approval, a latest that failed no gate."""
        store = open_store(self.folder)
        chain = read_chain(store)
        return Review(
            self.folder,
            store,
            approvals.default_review(chain, date.today())[0]
            if review_id is None
            else approvals.find_review(chain, review_id),
        )

    def reviews(self) -> list[Review]:
        store = open_store(self.folder)
        return [Review(self.folder, store, entry) for entry in approvals.reviews(read_chain(store))]

    def reproduce(self, review_id: str, *, refit: bool = False, on_current_data: bool = False) -> Replay:
        from pricing_dagster.reviews import replay

        try:
            review = self.review(review_id)
        except DamageError as error:
            return replay.Replay(review_id).differs(error.asset, str(error))
        return (
            replay.on_current_data(review, self._choices(), date.today())
            if on_current_data
            else replay.reproduce(review, date.today(), refit=refit)
        )

    def diff(self, before: str, after: str) -> dict[str, Any]:
        from pricing_dagster.reviews.diff import diff

        return diff(self.review(before), self.review(after))

    def approve(self, review_id: str, by: str, why: str = "", waivers: Mapping[str, str] | None = None) -> Entry:
        """`waivers` gives a reason for each failed gate and assumed setting, by name."""
        from pricing_dagster.reviews.approval import approve

        review = self.review(review_id)
        return approve(review, open_tracking(self.folder, review.record["name"]), by, why, waivers or {})

    def withdraw(self, review_id: str, by: str, why: str = "") -> Entry:
        """The approval before it, if any, is in force again."""
        from pricing_dagster.reviews.approval import withdraw

        review = self.review(review_id)
        return withdraw(review, open_tracking(self.folder, review.record["name"]), by, why)

    def plan_purge(self, before: str) -> Purge:
        """What a purge of the quarters before this one would remove. Nothing is changed."""
        from pricing_dagster.reviews.purge import plan_purge

        return plan_purge(open_store(self.folder), Quarter.parse(before))

    def purge(self, plan: Purge, by: str = "", why: str = "") -> Entry | None:
        """Remove it, for good."""
        from pricing_dagster.reviews.purge import purge

        return purge(open_store(self.folder), plan, by, why)

    def monitor(self) -> Monitoring:
        from pricing_dagster.reviews.fresh import fresh_experience
        from pricing_dagster.reviews.monitor import monitor

        if (entry := approvals.approved_review(self.chain())) is None:
            raise PricingError(
                "No review is approved, so there is nothing to monitor. Approve one with `pricing approve`."
            )
        review, choices = self.review(entry.review_id), self._choices()
        return monitor(review, fresh_experience(review, choices, date.today()), choices.settings.governance)
