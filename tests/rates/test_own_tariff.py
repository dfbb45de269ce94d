"""A team's own tariff, as a workbook or CSV files: priced as it is written, or refused with every mistake."""

import json
import tarfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from pricing_dagster import Project
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.features.tariff.exchange import export_files, read_tariff
from pricing_dagster.stages.features.tariff.own_tariff import read_supplied
from pricing_dagster.stages.features.tariff.tables import Tariff
from simulation.books import edit_settings, review_in_memory
from simulation.ordinary import Troubles, write_book
from tests.support import ROOT, pricing

BOOK = pl.DataFrame(
    {
        "driver_age": [17.0, 20, 21, 24, 25, 90, None],
        "use": ["social", "Business", "social", "taxi", "social", "Business", "social"],
    }
)
SHEETS = {
    "Base rate": [["Base rate"], [200]],
    "Driver age": [["Band", "Relativity"], ["17-20", 2], ["21 to 24", 1.5], ["25+", 1], ["Missing", 1.125]],
    "Use": [["Level", "Factor"], ["Social", 0.9], ["business", 1.25], ["Other", 3]],
}
PREMIUMS = [360, 500, 270, 900, 180, 250, 202.5]


def as_workbook(folder, sheets):
    with xlsxwriter.Workbook(folder / "tariff.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return "tariff.xlsx"


def as_files(folder, sheets, separator=",", decimal="."):
    def text(cell):
        return "" if cell is None else f"{cell:.3f}".replace(".", decimal) if isinstance(cell, float) else str(cell)

    (folder / "tariff").mkdir(exist_ok=True)
    for name, rows in sheets.items():
        lines = (separator.join(map(text, row)) + "\n" for row in rows)
        (folder / "tariff" / f"{name}.csv").write_text("".join(lines), encoding="utf-8")
    return "tariff"


def as_european_files(folder, sheets):
    return as_files(folder, sheets, ";", ",")


def load(folder, sheets, save=as_workbook, book=BOOK):
    return Tariff.from_frame(read_supplied(folder, save(folder, sheets), Columns.of(book)), "relativity")


def mistakes(folder, sheets, save=as_workbook, book=BOOK):
    with pytest.raises(DataError, match=r"rates\.current_tariff") as raised:
        load(folder, sheets, save, book)
    return str(raised.value).splitlines()[1:]


def banded(headings, bands, values):
    """A tariff whose bands have the relativities 1, 2, 3 and so on, and a book of these values."""
    rows = [[*([band] if isinstance(band, str) else band), number] for number, band in enumerate(bands, 1)]
    sheets = {"base": [["base"], [1]], "size": [[*headings, "relativity"], *rows]}
    return {"sheets": sheets, "book": pl.DataFrame({"size": values}, schema={"size": pl.Float64})}


@pytest.mark.parametrize("save", [as_workbook, as_files, as_european_files])
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"Base rate": [["Base rate", 200]]},
        {"Base rate": [["Item", "Value"], ["Motor", 200]], "Notes": [["Filed in", 2024], ["By", "Pricing"]]},
        {
            "Use": [
                ["Class of use"],
                [],
                ["use", "relativity", "valid from"],
                *([*row, 2024] for row in SHEETS["Use"][1:]),
            ]
        },
        {
            "Driver age": [
                ["Age from", "Age to", "Factor"],
                [25, None, 1],
                [17, 20, 2],
                [21, 24, 1.5],
                ["blank", None, 1.125],
            ]
        },
    ],
)
def test_a_sheet_or_a_file_for_each_factor(save, change, tmp_path):
    assert load(tmp_path, SHEETS | change, save).premium(BOOK, 2).tolist() == PREMIUMS


@pytest.mark.parametrize("save", [as_workbook, as_files, as_european_files])
def test_one_long_table(save, tmp_path):
    rows = [[name, *row] for name in ("Driver age", "Use") for row in SHEETS[name][1:]]
    tariff = load(tmp_path, {"rates": [["Factor", "Level", "Relativity"], ["Base rate", None, 200], *rows]}, save)
    assert tariff.premium(BOOK, 2).tolist() == PREMIUMS
    assert tariff.factors[0].bands == ("17-20", "21 to 24", "25+", "(missing)")


@pytest.mark.parametrize(
    ("headings", "bands", "values", "expected"),
    [
        (["band"], ["<25", "25\u201369 years", "70+"], [24, 25, 69, 70], [1, 2, 2, 3]),
        (["band"], ["up to 25", "26-70", "over 70"], [25, 26, 70, 71], [1, 2, 2, 3]),
        (["band"], ["<=2.5", ">2.5 to 4", ">4"], [2.5, 2.51, 4, 4.01], [1, 2, 2, 3]),
        (["band"], ["under 21", "21 to under 25", "25 and over"], [20.9, 21, 24.9, 25], [1, 2, 2, 3]),
        (["band"], ["0-0.9", "1.0-1.9", "2 or more"], [0.9, 1, 1.9, 2], [1, 2, 2, 3]),
        (["band"], ["-5--1", "0", "[1, 3)"], [-5, -1, 0, 2.9], [1, 1, 2, 3]),
        (["band"], ["£0 - £9,999", "£10,000+"], [9_999, 10_000], [1, 2]),
        (["level"], ["0", "250", "500"], [0, 250, 500], [1, 2, 3]),
        (["from", "below"], [(17, 21), (21, 25)], [20, 21], [1, 2]),
        (["above", "to"], [(16, 21), (21, 25)], [21, 22, 25], [1, 2, 2]),
        (["min", "max"], [(0, 1.125), (1.125, "inf")], [1.12, 1.13], [1, 2]),  # no term is on the shared end
    ],
)
def test_what_a_bands_ends_mean(headings, bands, values, expected, tmp_path):
    case = banded(headings, bands, values)
    assert load(tmp_path, **case).premium(case["book"], 2).tolist() == expected


@pytest.mark.parametrize(
    ("headings", "bands", "values", "message"),
    [
        (["band"], ["17-21", "21-25"], [21], "row 2: '21-25' and '17-21' in row 1 could each hold 21"),
        (["from", "to"], [(17, 21), (21, 25)], [21], "name the column of upper ends below"),
        (["band"], ["17-20", "21-25"], [20.5], "leave out 20.5"),
        (["level"], ["0", "250"], [100], "leave out 100"),
        (["band"], ["17-20", "22-25"], [17], "leave a gap"),
        (["band"], ["<25", "26+"], [17], "leave a gap"),
        (["band"], ["<25", ">25"], [17], "leave a gap"),
        (["band"], ["17-22", "21-25"], [17], "overlap"),
        (["band"], ["<=25", "25+"], [17], "overlap"),
        (["band"], ["17-20", "17-20"], [17], "is also in"),
        (["band"], ["17-20", "21-25"], [16], "no row prices size 16"),
        (["band"], ["17-20", "21 to under 25"], [25], "no row prices size 25"),
        (["band"], ["17+"], [17, None], "empty on 1 terms"),
        (["band"], ["25-17"], [17], "no number is from 25 to 17"),
        (["band"], ["17-20", "young", "25+"], [22], "'young' is not a band of numbers"),
        (["band"], ["<10.000"], [5], "could be 10 or 10000"),
    ],
)
def test_bands_that_leave_doubt_are_refused(headings, bands, values, message, tmp_path):
    (found,) = mistakes(tmp_path, **banded(headings, bands, values))
    assert message in found


@pytest.mark.parametrize("save", [as_workbook, as_files])
def test_every_mistake_is_listed_with_its_place(save, tmp_path):
    sheets = {
        "driver_age": [["band", "relativity"], ["17-20", "high"], ["20-24", 0], ["26+", "+10%"], ["missing", None]],
        "use": [["level", "relativity"], ["social", 1], ["Social", 2], [None, 1], ["business", -1]],
        "usage": [["level", "relativity"], ["social", 1]],
        "zone": [["use", "north", "south"], ["social", 1, 2]],
    }
    found = [line.removeprefix("tariff.xlsx, sheet ").replace(".csv", "") for line in mistakes(tmp_path, sheets, save)]
    expected = [
        "There is no base rate",
        "driver_age, row 1: 'high' is not a relativity",
        "driver_age, row 2: '20-24' and '17-20' in row 1 could each hold 20",
        "driver_age, row 2: the relativity is 0",
        "driver_age, row 3: '+10%' is not a relativity",
        "driver_age, row 3: '26+' and '20-24' in row 2 leave a gap",
        "driver_age, row 4: it has no relativity",
        "usage, row 1: 'usage' is not a feature",
        "use, row 2: 'Social' is also in",
        "use, row 3: it has no level",
        "use, row 4: the relativity is -1",
        "use: no row prices use 'taxi'",
        "zone: it has no column named relativity",
    ]
    assert [line[: len(start)] for line, start in zip(sorted(found), expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["1.250"]], "could be 1.25 or 1250"),
        ([[0]], "above 0"),
        ([[1], [2]], "also in"),
        ([["TBC"]], "not a number"),
        ([[None]], "is empty"),
    ],
)
def test_a_doubtful_base_rate_is_refused(rows, message, tmp_path):
    base = [["cover", "base rate"], *(["all", *row] for row in rows)]
    (found,) = mistakes(tmp_path, SHEETS | {"Base rate": base}, as_european_files)
    assert message in found


def test_a_file_that_would_go_unread_is_a_mistake(tmp_path):
    (tmp_path / as_files(tmp_path, SHEETS) / "zone.CSV").write_text("level,relativity\na,2\n")
    assert "zone.CSV: only .csv files are read" in mistakes(tmp_path, SHEETS, as_files)[0]


def test_levels_may_be_grouped_or_look_like_ranges_and_a_level_named_other_prices_only_itself(tmp_path):
    book = pl.DataFrame({"cars": ["1-2", "3+", "Other"]})
    rows = [["level", "group", "relativity"], ["1-2", "Few", 1], ["3+", "Rest", 2], ["other", "Rest", 2]]
    sheets = {"base": [["base"], [10]], "cars": rows}
    tariff = load(tmp_path, sheets, book=book)
    assert (tariff.premium(book, 2).tolist(), tariff.factors[0].bands[:2]) == ([10, 20, 20], ("Few", "Rest"))
    rows[2:3] = [["4+", "Rest", 3]]
    found = mistakes(tmp_path, sheets, book=book)
    assert ("has another relativity" in found[0], "no row prices cars '3+'" in found[1]) == (True, True)


def test_a_two_way_table(tmp_path):
    rows = [
        ["use", "driver age", "relativity"],
        ["business", "17-20", 2],
        ["social", "missing", 4],
        ["other", "other", 0.5],
    ]
    premiums = load(tmp_path, SHEETS | {"Young": rows}).premium(BOOK, 2)
    assert (premiums / PREMIUMS).tolist() == [0.5, 2, 0.5, 0.5, 0.5, 0.5, 4]
    unknown, unpriced = mistakes(tmp_path, SHEETS | {"Young": [*rows[:3], ["social", "17-21", 1]]})
    assert "row 3: '17-21' is not a band of driver_age. Did you mean '17-20'?" in unknown
    assert "no row prices Social with 17-20" in unpriced
    without_use = {name: sheet for name, sheet in SHEETS.items() if name != "Use"}
    assert "use has no table of its own" in mistakes(tmp_path, without_use | {"Young": rows})[0]


def test_band_names_reach_the_tables_and_the_export_which_loads_again(tmp_path):
    write_book(tmp_path, Troubles(terms=8_000))
    ages = [["band", "relativity"], ["<25", 1.8], ["25 to under 40", 1.2], ["40+", 1]]
    zones = [
        ["zone", "relativity"],
        *([zone, 1.1] for zone in pl.read_parquet(tmp_path / "policies.parquet")["zone"].unique().sort()[1:]),
    ]
    sheets = {"base": [["base"], [300]], "age": ages, "zone": [*zones, ["other", 0.7]]}
    edit_settings(tmp_path, {"models.trials": 0, "rates.current_tariff": as_workbook(tmp_path, sheets)})
    table = review_in_memory(tmp_path, "choose_action").table
    assert table("rating_tables").filter(table="age", kind="range").select("band", "current").rows() == list(
        map(tuple, ages[1:])
    )
    features = table("features")
    by_age = np.select([features["age"] < 25, features["age"] < 40], [1.8, 1.2], 1)
    by_zone = np.where(features["zone"] == features["zone"].min(), 0.7, 1.1)
    assert table("current_premium")["rate"].to_numpy() == pytest.approx(300 * by_age * by_zone)
    assert f"does not list zone {features['zone'].min()}, so" in pricing("check", tmp_path).out

    files = export_files(table("proposed_tables"), {"review_id": "last", "status": "approved"})
    exported = next(part for part in json.loads(files["tariff.json"])["tables"] if part["name"] == "age")
    assert [row["band"] for row in exported["rows"]] == ["<25", "25 to under 40", "40+", "(missing)"]
    (tmp_path / "export").mkdir()
    for name, content in files.items():
        (tmp_path / "export" / name).write_bytes(content)
    again = read_supplied(tmp_path, "export", Columns.of(features))
    assert again.select("band", "relativity").rows() == table("proposed_tables").select("band", "relativity").rows()


def test_the_export_of_a_review_of_format_1_still_loads(tmp_path):
    with tarfile.open(ROOT / "tests/reviews/stores/format_1.tar.xz") as saved:
        saved.extractall(tmp_path, filter="data")
    review = Project(tmp_path).review()
    export = str(review.write_pack().parent / "rating_tables")
    for source in (export, f"{export}/tariff.json"):
        assert_frame_equal(read_supplied(tmp_path, source, review.columns("features")), read_tariff(tmp_path, source))
