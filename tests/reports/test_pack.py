import io
import json
import re
import subprocess
from html.parser import HTMLParser

import openpyxl
import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.stages.reports.workbook import workbook
from simulation.books import make_project
from tests.browser import open_page

pytestmark = pytest.mark.slow
HOSTILE = {
    "Capital": "<script>alert(1)</script>",
    "Coast": "=1+1",
    "East": "Zürich",
    "North": "$a^$ *?",
    "South": "![x](http://example.invalid/x)",
}


@pytest.fixture(scope="module")
def hostile(small_book, tmp_path_factory):
    policies = small_book.policies.with_columns(pl.col("region").replace(HOSTILE))
    claims = small_book.claims.with_columns(pl.col("peril").replace({"glass": "=2+2", "injury": "<img src=x>"}))
    hot = policies.filter((pl.col("use") == "social") & (pl.col("vehicle_value") > 20_000))
    extra = hot.select(
        "policy_id", loss_date="start_date", reported_date="start_date", peril=pl.lit("damage"), incurred=2_000.0
    )
    changes = {"name": "</title><script>alert(2)</script>", "models.trials": 1}
    return Project(
        make_project(
            tmp_path_factory.mktemp("hostile"),
            small_book,
            changes,
            policies=policies,
            claims=pl.concat([claims, extra]),
        )
    ).run()


def test_users_text_stays_text_in_the_page_the_workbook_and_markdown(hostile):
    tags, words = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), words.append
    parser.feed(hostile.pack.read_text(encoding="utf-8"))
    assert not tags & {"script", "img"}
    assert {"=1+1", "Zürich", "<img src=x>"} <= set(map(str.strip, words))
    book = openpyxl.load_workbook(hostile.pack.with_name("workbook.xlsx"))
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row if cell.value in ("=1+1", "=2+2")]
    assert {cell.data_type for cell in cells} == {"s"}
    assert not re.search(
        r"(?<!\\)[<\[]", hostile.pack.with_name("model_card.md").read_text(encoding="utf-8") + hostile._repr_markdown_()
    )


def test_the_pack_names_its_sources_and_holds_no_policy(review):
    page = review.pack.read_text(encoding="utf-8")
    assert page.count("Source:") > page.count("<figure") + page.count("<table") > 30
    assert not re.search(r"P\d{7}", page)
    assert f"pricing reproduce PROJECT {review.review_id}" in page
    assert all(version.content_hash[:12] in page for version in review.assets.values())
    assert list(review.summary.points) == [
        "Model performance",
        "Interval coverage",
        "Pure premium",
        "Rate action",
        "Limitations",
    ]
    assert "<svg" in review.chart("lift")._repr_html_()


@pytest.mark.servers
def test_in_a_browser_there_is_no_error_or_request_and_page_one_is_the_record(hostile):
    trouble = []
    with open_page() as page:
        for event in ("console", "pageerror", "dialog"):
            page.on(event, trouble.append)
        page.on("request", lambda request: request.url == hostile.pack.as_uri() or trouble.append(request.url))
        page.goto(hostile.pack.as_uri())
        shown = {
            figure.get_attribute("data-figure"): figure.inner_text().replace("\u2212", "-")
            for figure in page.locator("[data-figure]").all()
        }
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    audit = json.loads(hostile.pack.with_name("audit.json").read_text())
    results = audit["record"]["results"]
    assert not trouble
    assert shown == {
        "review_id": audit["review_id"],
        "rate_change": f"{results['rate_change']:+.1%}",
        "loss_ratio_today": f"{results['rate_action']['loss_ratio_today']:.1%}",
        "p50": f"€{results['pure_premium']['p50']:,.0f}",
        "gini": f"{results['holdout']['gini']:.3f}",
        "coverage": f"{results['coverage']['marginal']:.1%}",
    }


def in_libreoffice(path, folder, *options):
    command = [
        "soffice",
        f"-env:UserInstallation={(folder / 'profile').as_uri()}",
        "--headless",
        *options,
        "--convert-to",
        "xlsx",
        "--outdir",
        folder / "out",
        path,
    ]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "out" / f"{path.stem}.xlsx"


@pytest.mark.servers
@pytest.mark.parametrize("region", ["=1+1", "zürich ", "$a^$ *?", "nowhere", None])
def test_libreoffice_recalculates_the_indication_and_a_premium(region, hostile, small_book, tmp_path):
    """openpyxl drops the values that were saved with the formulas, so every number here is LibreOffice's own."""
    quote = small_book.policies[7].with_columns(
        region=pl.lit(region, pl.String),
        use=pl.lit("social"),
        vehicle_value=31_000.0,
        annual_km=pl.lit(None, pl.Float64),
    )
    risk = hostile.scorer.features(hostile.scorer.source_of(quote))[0].row(0, named=True)
    book = openpyxl.load_workbook(hostile.pack.with_name("workbook.xlsx"))
    for name, value in (row for row in book["Calculator"].iter_rows(max_col=2) if row[0].value in risk):
        value.value = risk[name.value]
        value.data_type = "s" if isinstance(risk[name.value], str) else "n"
    expected = hostile.results["rate_change"]
    if region is None:  # and an actuary adds a point to every peril's severity trend
        for row in range(20, 23):
            book["Indication"][f"C{row}"].value += 0.01
        expected = hostile.table("sensitivity").filter(selection="Severity trend")["if_higher"].item()
    book.save(tmp_path / "edited.xlsx")
    done = openpyxl.load_workbook(in_libreoffice(tmp_path / "edited.xlsx", tmp_path), data_only=True)
    assert hostile.scorer.tariff.pairs
    assert done["Indication"]["B4"].value == pytest.approx(expected, abs=1e-9)
    assert done["Calculator"].cell(done["Calculator"].max_row, 5).value == hostile.score(quote)["premium"].item()


@pytest.mark.servers
def test_an_exported_table_stays_text_in_a_spreadsheet(hostile, tmp_path):
    opened = openpyxl.load_workbook(
        in_libreoffice(
            next(hostile.pack.parent.glob("rating_tables/??_region.*csv")), tmp_path, "--infilter=CSV:44,34,76"
        )
    ).active
    levels = [row[3] for row in opened.iter_rows(min_row=2) if row[3].value]
    assert {cell.data_type for cell in levels} == {"s"}
    assert {"=1+1", "Zürich"} <= {cell.value.removeprefix("'") for cell in levels}


def test_a_table_too_long_for_one_sheet_goes_on_over_more(review, monkeypatch):
    monkeypatch.setattr("pricing_dagster.stages.reports.workbook.MOST_ROWS", 40)
    sheets = pl.read_excel(io.BytesIO(workbook(review, review.summary)), sheet_id=0, has_header=False)
    parts = [rows for name, rows in sheets.items() if name.startswith("Rating tables")]
    assert len(parts) > 1
    assert sum(rows.height - 3 for rows in parts) == review.table("proposed_tables").height
