"""A chart with its finding, as stored and as shown."""

from dataclasses import dataclass
from html import escape

from pricing_dagster.core.schema import Table, integer, text

# Each kind of chart, and the tables that it is drawn from.
SOURCES: dict[str, tuple[str, ...]] = {
    "experience": ("periods",),
    "folds": ("cv_folds",),
    "development": ("development",),
    "trend": ("trend_points", "trend", "steps", "large_losses"),
    "seasons": ("seasons", "large_losses"),
    "rate_level": ("rate_level", "premium_checks"),
    "lift": ("lift",),
    "lorenz": ("lift", "performance"),
    "double_lift": ("lift",),
    "importance": ("feature_importance",),
    "tuning": ("frequency_tuning", "severity_tuning"),
    "one_way": ("proposed_tables", "feature_importance"),
    "coverage": ("coverage",),
    "frontier": ("frontier", "rate_action"),
    "impact": ("impact",),
}
EXHIBITS = Table(
    "exhibits",
    "The review's charts, each with the finding that it shows.",
    {
        "kind": text("The kind of chart.", one_of=tuple(SOURCES)),
        "name": text("Its name: the kind, and its subject where there are several."),
        "title": text("Its finding, or why it does not apply."),
        "note": text("How to read it."),
        "svg": text("The drawing.", nullable=True),
    },
    key=("name",),
)
COMMITTEE_PACK = Table(
    "committee_pack",
    "The files written for the committee: the pack, the workbook, the model card, the rating tables and the "
    "audit record.",
    {
        "review_id": text("The review."),
        "file": text("Its path in the project."),
        "bytes": integer("Its size.", least=1),
        "sha256": text("Its hash."),
    },
    key=("file",),
)


@dataclass(frozen=True)
class Exhibit:
    kind: str
    name: str
    title: str
    note: str = ""
    svg: str | None = None

    def _repr_html_(self) -> str:
        caption = f"<figcaption><b>{escape(self.title)}</b></figcaption>"
        return f"<figure>{caption}{self.svg or ''}<p>{escape(self.note)}</p></figure>"

    def __repr__(self) -> str:
        return f"Exhibit({self.name!r}: {self.title})"
