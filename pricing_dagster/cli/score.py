"""pricing score"""

from datetime import date
from pathlib import Path
from typing import Any

import click

from pricing_dagster.cli.shared import finish, format_options, json_option, note, open_project, project_argument
from pricing_dagster.core.words import cost_level


@click.command("score")
@project_argument
@click.argument("source", metavar="INPUT")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path, dir_okay=False), help="A .csv or .parquet file to write."
)
@click.option(
    "--review", "review_id", help="By default the approved review or, before any approval, a sound latest one."
)
@click.option("--by-peril", is_flag=True, help="Add each peril's frequency, severity and interval.")
@click.option(
    "--explain", is_flag=True, help="Add each feature's factor; with the base they multiply to the pure premium."
)
@click.option("--url-env", help="Take INPUT as a SQL query, on the database whose URL is in this environment variable.")
@format_options
@json_option
def command(
    project: Path,
    source: str,
    out: Path,
    review_id: str | None,
    by_peril: bool,
    explain: bool,
    url_env: str | None,
    as_json: bool,
    **form: Any,
) -> None:
    """Price rows shaped like the policy file. Outcomes are not needed."""
    from pricing_dagster.core.errors import DataError
    from pricing_dagster.core.section import checked
    from pricing_dagster.project.inputs import is_read_as, require_free
    from pricing_dagster.reviews.score_files import score_file
    from pricing_dagster.stages.ingest.settings import Query
    from pricing_dagster.store.approvals import default_review, find_review, reviews, status, waivers_of

    if out.suffix.lower() not in (".csv", ".parquet"):
        raise click.BadParameter("it must end in .csv or .parquet.", param_hint="--out")
    opened = open_project(project)
    chain = opened.chain()
    if not url_env and is_read_as(out.resolve(), Path(), source):
        raise DataError(f"--out names {out}, which is read as the input ({source}). Name another file.")
    require_free(out, opened.folder, [entry.body["settings"] for entry in reviews(chain)])
    entry, why = (
        default_review(chain, date.today()) if review_id is None else (find_review(chain, review_id), "as named")
    )
    review = opened.review(entry.review_id)
    waivers = waivers_of(chain, entry.review_id)
    level = cost_level(review.results["priced_date"])
    note(f"Using review {review.review_id} ({why}). Prices are for a year of cover, {level}.")
    for name, objection in review.record["objections"].items():
        note(f"Warning, {name}: {objection}" + (f" Waived: {waivers[name]}" if name in waivers else ""))
    risks = checked(Query, {"query": source, "url_env": url_env}, "--url-env") if url_env else source
    rows, referred = score_file(review.scorer, risks, form, out, by_peril, explain)
    standing = status(chain, review.review_id)
    result = {
        "review_id": review.review_id,
        "approved": standing == "approved",
        "status": standing,
        "rows": rows,
        "referred": referred,
        "out": str(out),
        "priced_date": review.results["priced_date"],
        "failed_gates": review.failed_gates,
        "waivers": waivers,
        "standing_waivers": review.results.get("standing_waivers", []),
    }
    text = f"Priced {rows:,} rows with review {review.review_id} into {out}, and referred {referred:,}."
    finish(as_json, result, text)
