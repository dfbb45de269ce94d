"""Writing a review's folder: the pack, the workbook, the model card, the tables to load and the audit record."""

import json
from functools import cache, partial
from hashlib import sha256
from pathlib import Path

import jinja2
import polars as pl

from pricing_dagster.core import words
from pricing_dagster.core.spreadsheets import safe_for_csv
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.features.tariff.exchange import export_files, other_names
from pricing_dagster.stages.ingest.reconciliation import REMEDIES
from pricing_dagster.stages.ingest.windows import by_year
from pricing_dagster.stages.rates.impact import LEAST_TERMS, MOVERS
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK, SOURCES, Exhibit
from pricing_dagster.stages.reports.limitations import assumptions, drift_in_words
from pricing_dagster.stages.reports.model_card import card_markdown, model_card
from pricing_dagster.stages.reports.scenarios import changes_in_words, scenario_lines
from pricing_dagster.stages.reports.summary import Summary, summarise
from pricing_dagster.stages.reports.walk import walk_exhibit
from pricing_dagster.stages.reports.workbook import workbook
from pricing_dagster.store.approvals import status
from pricing_dagster.store.chain import Entry
from pricing_dagster.store.files import write_folder

_STUDIES = ("factor_relativities", "actual_over_expected")  # as CSV, since a workbook would take seconds to write
_NOTABLE_LOAD = 0.05
_MOST_LOADED = 8
_LEAST_SHARE = 0.005  # of the book, for a segment to be listed
c = pl.col


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("pricing_dagster.stages.reports")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        name: getattr(words, name) for name in ("count", "percent", "change", "decimal", "figures", "spaced", "listed")
    }
    return environment


def exhibits_of(review: Sealed) -> list[Exhibit]:
    """The stored charts, and then the walk from the review before."""
    stored = [Exhibit(**row) for row in review.table("exhibits").to_dicts()]
    return [*stored, walk_exhibit(review)]


def _heavily_loaded(curves: pl.DataFrame) -> pl.DataFrame:
    heavy = curves.filter(c("load") > c("load").median() + _NOTABLE_LOAD, c("large_claims") > 0)
    return heavy.sort("load", descending=True).head(_MOST_LOADED)


def _moved_segments(impact: pl.DataFrame) -> pl.DataFrame:
    """The sizeable segments that rise most, and those that fall most."""
    sizeable = impact.filter(c("terms") >= LEAST_TERMS, c("share") >= _LEAST_SHARE, kind="segment")
    ranked = sizeable.sort("change", descending=True)
    return ranked if ranked.height <= 2 * MOVERS else pl.concat([ranked.head(MOVERS), ranked.tail(MOVERS)])


def _set_aside_by_reason(set_aside: pl.DataFrame) -> pl.DataFrame:
    totals = c("policy_rows", "claim_rows", "exposure", "claim_amount").sum()
    return set_aside.group_by("file", "reason", "treatment").agg(totals).sort("file", "reason")


def _adjusted_by_year(adjusted: pl.DataFrame) -> pl.DataFrame:
    totals = c("capped_cost", "ultimate_cost", "projected_cost").sum()
    return adjusted.filter(basis="release").group_by("label", maintain_order=True).agg(totals)


def _latest_years_development(development: pl.DataFrame) -> pl.DataFrame:
    latest = development.filter(c("age") < 12, basis="release")
    means = c("^.*_share$", "tail", "estimated_tail").mean()
    return latest.group_by("peril", "source", "reason", maintain_order=True).agg(means)


def pack_html(review: Sealed, summary: Summary, card: dict[str, list[str]]) -> str:
    """The committee pack, as one page that needs no other file."""

    def rows(name: str, **equal: object) -> list[dict[str, object]]:
        table = review.table(name)
        return (table.filter(**equal) if equal else table).to_dicts()

    tables = review.table("proposed_tables")
    tabled = set(tables["feature"])
    template = _templates().get_template("pack.html.j2")
    return template.render(
        review=review,
        record=review.record,
        results=review.results,
        summary=summary,
        card=card,
        rows=rows,
        money=partial(words.money, currency=review.record["settings"]["reports"]["currency"]),
        exhibits=exhibits_of(review),
        sources={**SOURCES, "waterfall": ("bridge",)},
        assumptions=assumptions(review),
        drift=drift_in_words(review),
        remedies=REMEDIES,
        notes=json.loads(review.table("extract")["notes"][0]),
        years=by_year(review.table("periods")).to_dicts(),
        set_aside=_set_aside_by_reason(review.table("set_aside")).to_dicts(),
        adjusted=_adjusted_by_year(review.table("adjusted_experience")).to_dicts(),
        patterns=_latest_years_development(review.table("development")).to_dicts(),
        segments=_moved_segments(review.table("impact")).to_dicts(),
        loaded=_heavily_loaded(review.table("feature_curves")).to_dicts(),
        changes_in_words=changes_in_words,
        scenario_lines=scenario_lines(review.table("scenarios")),
        untabled=[name for name in review.record["features"] if name not in tabled],
        table_names=tables["table"].unique(maintain_order=True).to_list()[1:],  # the first is the base rate
    )


def _release_status(review: Sealed, chain: list[Entry], summary: Summary) -> str:
    found = status(chain, review.review_id)
    if found == "not approved":
        return "failed" if summary.is_blocked else "draft"
    return found


def write_pack(folder: Path, review: Sealed, chain: list[Entry]) -> pl.DataFrame:
    """Write `reviews/<review_id>` under a project, and return the `committee_pack` table that lists it."""
    summary = summarise(review, chain)
    card = model_card(review, summary)
    about = {
        "review_id": review.review_id,
        "status": _release_status(review, chain, summary),
        "name": review.record["name"],
        "assumed": review.results["assumed"],
        "failed_gates": summary.objections,
        "waivers": summary.waivers,
        "prices": "pure premium" if review.results["rate_change"] is None else "premium",
    }
    history = [vars(entry) | {"record": entry.body} for entry in chain if entry.review_id == review.review_id]
    files = {
        **{
            f"rating_tables/{name}": content
            for name, content in export_files(review.table("proposed_tables"), about).items()
        },
        **{f"{name}.csv": safe_for_csv(review.table(name)).write_csv().encode() for name in _STUDIES},
        "audit.json": json.dumps({**history[0], "approvals": history[1:]}, indent=1).encode(),
        "summary.md": summary.to_markdown().encode(),
        "model_card.md": card_markdown(summary.title, card).encode(),
        "workbook.xlsx": workbook(review, summary),
        "pack.html": pack_html(review, summary, card).encode(),
    }
    paths = {f"reviews/{review.review_id}/{name}": content for name, content in files.items()}
    outdated = [other for name in files if name.endswith(".csv") for other in other_names(name)]
    write_folder(folder / "reviews" / review.review_id, files, outdated)
    review.store.share(f"reviews/{review.review_id}", files, outdated)
    listed = [
        {"review_id": review.review_id, "file": path, "bytes": len(content), "sha256": sha256(content).hexdigest()}
        for path, content in paths.items()
    ]
    return COMMITTEE_PACK.from_rows(listed)
