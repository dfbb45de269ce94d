"""A file as people save it gives the clean file's result, through `check` and through `score`, or names its doubt."""

import csv
import gzip
import io
import sqlite3
from contextlib import closing
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from deltalake import write_deltalake

from pricing_dagster import Project
from pricing_dagster.project.demo import simulate_book
from pricing_dagster.stages.ingest import delimited
from simulation.books import VALUATION, edit_settings, make_project
from tests.support import pricing

MONEY, IDS = ("premium", "vehicle_value", "incurred"), ("policy_id",)


def as_text(
    frame, *, separator=",", cell=lambda name, value: value, header=str, above="", below="", between="", end="\n"
):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end)
    writer.writerow(map(header, frame.columns))
    for number, row in enumerate(frame.iter_rows(named=True)):
        writer.writerow("" if value is None else value for value in (cell(name, value) for name, value in row.items()))
        text.write(between * (number % 50 == 7))
    return above + text.getvalue() + below


def spelled(kind, write, names=None):
    return lambda name, value: write(value) if isinstance(value, kind) and (names is None or name in names) else value


def with_totals(frame):
    return (
        as_text(frame)
        + ",".join(["Total", *(f"{frame[name].sum():.2f}" if name in MONEY else "" for name in frame.columns[1:])])
        + "\n"
    )


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "semicolons and decimal commas": lambda f: as_text(f, separator=";", cell=spelled(float, european)),
    "tabs": lambda f: as_text(f, separator="\t"),
    "thousands and currency signs": lambda f: as_text(f, cell=spelled(float, lambda v: f"£{v:,.2f}", MONEY)),
    "spaces and a trailing euro sign": lambda f: as_text(
        f, separator=";", cell=spelled(float, lambda v: european(v).replace(".", "\u00a0") + " €", MONEY)
    ),
    "day first": lambda f: as_text(f, cell=spelled(date, lambda v: f"{v:%d/%m/%Y}")),
    "month first, with a time": lambda f: as_text(f, cell=spelled(date, lambda v: f"{v.month}/{v.day}/{v.year} 0:00")),
    "month names": lambda f: as_text(f, cell=spelled(date, lambda v: f"{v:%d-%b-%Y}")),
    "Excel serial dates": lambda f: as_text(f, cell=spelled(date, lambda v: (v - date(1899, 12, 30)).days)),
    "a byte-order mark and CRLF": lambda f: as_text(f, end="\r\n").encode("utf-8-sig"),
    "UTF-16": lambda f: as_text(f, separator="\t").encode("utf-16"),
    "a title above the header": lambda f: as_text(f, above="Motor extract, all branches\nRun on: 2026-01-05\n\n"),
    "empty rows and a note": lambda f: as_text(f, between="\n" + "," * (f.width - 1) + "\n", below="End of report\n"),
    "a totals row": with_totals,
    "NA": lambda f: as_text(f, cell=spelled(type(None), lambda v: "NA")),
    "scientific notation": lambda f: as_text(f, cell=spelled(float, lambda v: f"{v:.8E}", MONEY)),
    "headers in another case": lambda f: as_text(f, header=lambda name: f" {name.upper().replace('_', ' ')} "),
    "levels in another case": lambda f: as_text(
        f, cell=spelled(str, lambda v: f" {v.upper()}  ", ("region", "use", "fuel", "peril"))
    ),
    "ids with leading zeros": lambda f: as_text(
        f, cell=spelled(str, lambda v: v.zfill(9) if "premium" in f.columns else v, IDS)
    ),
    "12.0 in one file and 12 in the other": lambda f: as_text(
        f, cell=spelled(str, lambda v: v if "premium" in f.columns else v + ".0", IDS)
    ),
}


@pytest.fixture(scope="module")
def book():
    made = simulate_book(1_500, VALUATION, seed=5)
    plain_id = pl.col("policy_id").str.strip_prefix("P").cast(pl.Int64).cast(pl.String)
    return (
        made,
        made.policies.with_columns(plain_id, pl.col("region").replace("Coast", "Côte")),
        made.claims.with_columns(plain_id),
    )


def project_of(folder, book, policies, claims, changes=None, ending="csv"):
    make_project(
        folder,
        book[0],
        {"policies.source": f"policies.{ending}", "claims.source": f"claims.{ending}", "models.trials": 0}
        | (changes or {}),
    )
    for name, content in (("policies", policies), ("claims", claims)):
        (folder / f"{name}.{ending}").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@pytest.fixture(scope="module")
def clean(book, tmp_path_factory):
    folder = project_of(tmp_path_factory.mktemp("clean"), book, as_text(book[1]), as_text(book[2]))
    Project(folder).run()
    return folder, checked(folder), scored(folder, folder / "policies.csv")


def checked(folder):
    ran = pricing("check", folder, "--json")
    assert ran.status == 0, ran.err
    return {key: ran.json[key] for key in ("totals", "reconciliation", "by_year", "set_aside")}


def scored(folder, source, *options, out=None):
    out = out or source.with_name("scored.parquet")
    ran = pricing("score", folder, source, "--out", out, "--review", "latest", *options)
    assert ran.status == 0, ran.err
    return pl.read_parquet(out).drop("policy_id")


def assert_as_clean(clean, folder, source, *options):
    assert checked(folder) == clean[1]
    assert scored(clean[0], source, *options, out=folder / "scored.parquet").equals(clean[2])


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_result(form, book, clean, tmp_path):
    assert_as_clean(
        clean, project_of(tmp_path, book, FORMS[form](book[1]), FORMS[form](book[2])), tmp_path / "policies.csv"
    )


def test_a_large_file_read_in_parts_is_the_same(book, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_PART_BYTES", 20_000)
    noted = book[1].with_columns(note=pl.lit('two\nlines, "quoted"'))
    assert_as_clean(clean, project_of(tmp_path, book, as_text(noted), as_text(book[2])), tmp_path / "policies.csv")


def test_gzip(book, clean, tmp_path):
    project_of(
        tmp_path, book, *(gzip.compress(as_text(frame, separator="\t").encode()) for frame in book[1:]), ending="tsv.gz"
    )
    assert_as_clean(clean, tmp_path, tmp_path / "policies.tsv.gz")


def test_excel_by_sheet(book, clean, tmp_path):
    sources = {f"{name}.source": "book.xlsx" for name in ("policies", "claims")}
    make_project(tmp_path, book[0], sources)
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as workbook:
        for name, frame in zip(("Terms", "Losses"), book[1:], strict=True):
            frame.write_excel(workbook, name, position="B4")
            workbook.get_worksheet_by_name(name).write("A1", "Motor extract")
    assert "Set policies.format.sheet to one of: Terms, Losses" in pricing("check", tmp_path).err
    edit_settings(tmp_path, {"policies.format.sheet": "Terms", "claims.format.sheet": "Losses"})
    assert_as_clean(clean, tmp_path, tmp_path / "book.xlsx", "--sheet", "Terms")


def test_a_glob_of_files(book, clean, tmp_path):
    project_of(tmp_path, book, "", as_text(book[2]), {"policies.source": "part_*.csv"})
    for number, part in enumerate(book[1].iter_slices(600)):
        (tmp_path / f"part_{number}.csv").write_text(
            as_text(part.select(sorted(part.columns, reverse=bool(number)))), encoding="utf-8"
        )
    assert_as_clean(clean, tmp_path, tmp_path / "part_*.csv")


@pytest.mark.slow
def test_a_delta_table_and_its_version(book, clean, tmp_path):
    project_of(tmp_path, book, "", as_text(book[2]), {"policies.source": "terms"})
    for rows in (book[1].head(5), book[1]):
        write_deltalake(tmp_path / "terms", rows, mode="overwrite")
    assert_as_clean(clean, tmp_path, tmp_path / "terms")
    assert Project(tmp_path).run().record["sources"]["policies"]["delta_version"] == 1


def test_a_sqlite_query_which_cannot_write(book, clean, tmp_path, monkeypatch):
    with closing(sqlite3.connect(tmp_path / "book.db")) as database:
        book[1].with_columns(pl.col(pl.Date).cast(pl.String)).to_pandas().to_sql("terms", database, index=False)
    monkeypatch.setenv("BOOK_URL", f"sqlite:///{tmp_path / 'book.db'}")
    project_of(
        tmp_path, book, "", as_text(book[2]), {"policies.source": {"query": "DELETE FROM terms", "url_env": "BOOK_URL"}}
    )
    assert "The query on $BOOK_URL failed" in pricing("check", tmp_path).err
    edit_settings(tmp_path, {"policies.source.query": "SELECT * FROM terms WHERE region NOT LIKE '%:x%';"})
    assert_as_clean(clean, tmp_path, "SELECT * FROM terms", "--url-env", "BOOK_URL")


def test_a_windows_encoding_is_asked_for_and_then_read(book, clean, tmp_path):
    project_of(tmp_path, book, as_text(book[1]).encode("cp1252"), as_text(book[2]))
    assert "Set policies.format.encoding" in pricing("check", tmp_path).err
    assert (
        "Set --encoding"
        in pricing(
            "score", clean[0], tmp_path / "policies.csv", "--out", tmp_path / "out.csv", "--review", "latest"
        ).err
    )
    edit_settings(tmp_path, {"policies.format.encoding": "windows-1252"})
    assert_as_clean(clean, tmp_path, tmp_path / "policies.csv", "--encoding", "windows-1252")


@pytest.mark.parametrize(
    ("cell", "setting", "value"),
    [
        (spelled(date, lambda v: f"03/04/{v.year}"), "dates", "%d/%m/%Y"),
        (spelled(date, lambda v: f"{v:%d/%m/%y}"), "dates", "%d/%m/%y"),
        (spelled(float, lambda v: "1,234"), "decimal", "."),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_decides_it(cell, setting, value, book, tmp_path):
    project_of(tmp_path, book, as_text(book[1]), as_text(book[2], cell=cell))
    assert f"claims.format.{setting}" in pricing("check", tmp_path).err
    edit_settings(tmp_path, {f"claims.format.{setting}": value})
    ran = pricing("check", tmp_path, "--json")
    assert "ambiguous" not in ran.err
    assert ran.json["totals"]["claim_amount"] == pytest.approx(
        1234 * book[2].height if setting == "decimal" else book[2]["incurred"].sum()
    )


@pytest.mark.slow
def test_one_quote_is_read_as_the_book_was(book, clean, tmp_path):
    day_first = FORMS["day first"]
    review = Project(project_of(tmp_path, book, day_first(book[1]), day_first(book[2]))).run()
    quote = book[1].filter(pl.all_horizontal(pl.col(pl.Date).dt.day() <= 12)).head(1)
    (path := tmp_path / "quote.csv").write_text(day_first(quote), encoding="utf-8")
    assert scored(tmp_path, path)["pure_premium"].equals(review.score(quote)["pure_premium"])
    assert "Set --dates" in pricing("score", clean[0], path, "--out", tmp_path / "out.csv", "--review", "latest").err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:-30], "a file cut short"),
        (lambda text: text.replace(",Capital,", ",Capital, inner,", 1), "cells, and the header has"),
        (
            lambda text: text[:-2000].rpartition(",")[0] + ',"1\n' + text[-1500:].partition("\n")[2],
            "open quotation mark",
        ),
        (lambda text: text.replace("Capital", "x" * 100_001, 1), "100,000 bytes"),
        (lambda text: ",".join(f"c{n}" for n in range(2_001)) + "\n", "the limit is 2,000"),
        (lambda text: text.replace("fuel", "Region", 1), "two columns called"),
        (lambda text: text.partition("\n")[0], "has no rows"),
        (lambda text: "", "is empty"),
    ],
)
def test_a_broken_file_is_refused_by_name(spoil, message, book, tmp_path):
    ran = pricing("check", project_of(tmp_path, book, spoil(as_text(book[1])), as_text(book[2])))
    assert ran.status == 1
    assert "policies.csv" in ran.err
    assert message in ran.err


def test_ids_that_differ_only_in_leading_zeros_stay_apart(book, tmp_path):
    twin = (
        book[1].filter(pl.col("policy_id") == book[2]["policy_id"][0]).with_columns(policy_id="0" + pl.col("policy_id"))
    )
    found = checked(project_of(tmp_path, book, as_text(pl.concat([book[1], twin])), as_text(book[2])))
    assert not found["set_aside"]


def test_check_reports_every_problem_at_once(book, tmp_path):
    policies = book[1].with_columns(
        pl.when(pl.int_range(pl.len()) == 4)
        .then(pl.lit("lots"))
        .otherwise(pl.col("annual_km").cast(pl.String))
        .alias("annual_km")
    )
    claims = book[2].with_columns(
        policy_id=pl.when(pl.int_range(pl.len()) < 9).then(pl.lit("X")).otherwise("policy_id")
    )
    changes = {"data_quality.control_totals.policies": 7, "rates.current_tariff": "nowhere.json"}
    ran = pricing("check", project_of(tmp_path, book, as_text(policies), as_text(claims), changes), "--json")
    assert (ran.status, len(ran.json["problems"]), (tmp_path / "store").exists()) == (1, 4, False)
    assert all(
        part in ran.err
        for part in (
            "'lots' in row 5",
            "control_totals.policies",
            "9 rows of claims, such as row 1, 2, 3",
            "nowhere.json",
        )
    )
