"""A sealed review, as Python users hold it."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from pricing_dagster.core.errors import PricingError, suggestion
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.store.approvals import Status, blocking_gates, failed_gates, status
from pricing_dagster.store.chain import Entry, read_chain
from pricing_dagster.store.store import Store

if TYPE_CHECKING:
    from pricing_dagster.stages.reports.exhibit import Exhibit
    from pricing_dagster.stages.reports.summary import Summary


class Review(Sealed):
    """`seconds` and `reused` describe the run that made it, and are empty for a review opened later."""

    def __init__(self, folder: Path, store: Store, entry: Entry) -> None:
        super().__init__(store, entry)
        self.folder = folder
        self.seconds: dict[str, float] = {}
        self.reused: list[str] = []

    @property
    def failed_gates(self) -> list[str]:
        return failed_gates(self.results)

    @property
    def blocking_gates(self) -> list[str]:
        """The failed gates that no standing waiver covers."""
        return blocking_gates(self.results)

    @property
    def status(self) -> Status:
        """approved, superseded, withdrawn or not approved."""
        return status(read_chain(self.store), self.review_id)

    @property
    def pack(self) -> Path:
        return self.folder / "reviews" / self.review_id / "pack.html"

    def score(self, quotes: pl.DataFrame, *, by_peril: bool = False) -> pl.DataFrame:
        """Prices for rows shaped like the policy file, in the same order. Outcomes are not needed."""
        return self.scorer.score(pl.DataFrame(quotes), by_peril=by_peril)

    def explain(self, quotes: pl.DataFrame) -> pl.DataFrame:
        """A base and a factor for each feature, which multiply to each row's pure premium."""
        return self.scorer.explain(pl.DataFrame(quotes))

    @property
    def summary(self) -> Summary:
        from pricing_dagster.stages.reports.summary import summarise

        return summarise(self, read_chain(self.store))

    @cached_property
    def charts(self) -> dict[str, Exhibit]:
        """Each chart of the pack, by name. A notebook shows one as a picture."""
        from pricing_dagster.stages.reports.pack import exhibits_of

        return {exhibit.name: exhibit for exhibit in exhibits_of(self)}

    def chart(self, name: str) -> Exhibit:
        if name not in self.charts:
            raise PricingError(f"There is no chart {name!r}. {suggestion(name, self.charts)}")
        return self.charts[name]

    def write_pack(self) -> Path:
        """Write the review's folder again, from the store alone."""
        from pricing_dagster.stages.reports.pack import write_pack

        write_pack(self.folder, self, read_chain(self.store))
        return self.pack

    def _repr_markdown_(self) -> str:
        from pricing_dagster.core.words import markdown

        return f"{self.summary.to_markdown()}\nCharts, with `.chart(name)`: {markdown(', '.join(self.charts))}\n"

    def __repr__(self) -> str:
        return f"Review({self.review_id!r})"
