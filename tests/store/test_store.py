import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import polars as pl
import pytest
from deltalake import DeltaTable

from pricing_dagster.core.errors import StoreError
from pricing_dagster.project.places import open_tracking
from pricing_dagster.store.hashing import content_hash
from pricing_dagster.store.store import AssetVersion, Store

ROWS = pl.DataFrame(
    {
        "a b": [3, None, 1],
        "text": ["Zürich", "", None],
        "x": [0.1, None, -2.0],
        "day": [date(2024, 2, 29), None, date(1950, 1, 1)],
        "flag": [True, False, None],
        "bytes": [b"\x00", None, b""],
        "list": [["a"], [], None],
    }
)


def written(store, frame, name="t"):
    return AssetVersion(
        name,
        "2024Q4",
        store.write(name, frame, "2024Q4", "a run"),
        content_hash(frame),
        frame.height,
        {},
        "",
        "",
        None,
        None,
        "",
    )


def test_every_version_keeps_its_rows_order_and_columns(tmp_path):
    store = Store(str(tmp_path / "a store #1 é%20"))
    frames = [ROWS, ROWS.reverse().rename({"x": "y"}).with_columns(pl.col("a b").cast(pl.String)), ROWS.clear()]
    versions = [written(store, frame) for frame in frames]
    assert all(store.read(version).frame().equals(frame) for version, frame in zip(versions, frames, strict=True))


def test_the_hash_sees_each_kind_of_change_and_not_the_layout():
    changed = [
        ROWS.reverse(),
        ROWS.rename({"x": "y"}),
        ROWS.fill_null(0),
        ROWS.with_columns(text=pl.Series(["Z", "ürich", None])),
        ROWS.with_columns(pl.col("x") + 1e-16),
    ]
    assert len({content_hash(frame) for frame in (ROWS, *changed)}) == 6
    assert content_hash(
        pl.concat([ROWS[:1], ROWS[1:]], rechunk=False).with_columns(pl.col("text").cast(pl.Categorical))
    ) == content_hash(ROWS)


def test_writers_that_race_never_mix_their_rows(tmp_path):
    def write(number):
        store = Store(str(tmp_path))
        store.log([version := written(store, pl.DataFrame({f"own_{number}": [number] * 50}))])
        return version

    with ThreadPoolExecutor(8) as threads:
        versions = list(threads.map(write, range(8)))
    store = Store(str(tmp_path))
    assert [store.read(version).frame().row(0) for version in versions] == [(number,) for number in range(8)]
    assert len(store.versions("2024Q4")) == 8


def test_old_versions_do_not_expire(tmp_path):
    """Delta goes by the age of its log files and of each removal, so both are put ten years back."""
    import os
    import re

    store = Store(str(tmp_path))
    first = written(store, ROWS)
    for number in range(250):
        written(store, ROWS.with_columns(x=float(number)))
        for path in (tmp_path / "tables/t/_delta_log").glob("*.json") if number % 50 == 40 else ():
            path.write_text(re.sub(r'(imestamp":)\d+', r"\g<1>1400000000000", path.read_text()))
            os.utime(path, (1.4e9, 1.4e9))
    table = DeltaTable(store.uri("t"))
    table.create_checkpoint()
    table.cleanup_metadata()
    table.vacuum(dry_run=False)
    assert store.read(first).frame().equals(ROWS)


def test_a_newer_format_is_refused(tmp_path):
    written(Store(str(tmp_path)), ROWS)
    log = tmp_path / "tables/asset_versions/_delta_log" / f"{0:020}.json"
    log.write_text(
        log.read_text().replace(json.dumps({"pricing.format": "2"}, separators=",:")[1:-1], '"pricing.format":"3"')
    )
    with pytest.raises(StoreError, match=r"has format 3.*Upgrade"):
        Store(str(tmp_path))


def test_a_column_named_position_is_stored_as_it_is(tmp_path):
    store, rows = Store(str(tmp_path)), pl.DataFrame({"_position": [7, 3, 7]})
    assert store.read(written(store, rows))["_position"].to_list() == [7, 3, 7]


@pytest.mark.parametrize("name", ["a[1]", "a%20b", "a?b"])
def test_tables_and_mlflow_stay_in_a_folder_of_any_name(name, tmp_path):
    store = Store(str(tmp_path / name / "store"))
    assert store.read(written(store, ROWS))["a b"].equals(ROWS["a b"])
    open_tracking(tmp_path / name, "book").client()
    assert list(tmp_path.iterdir()) == [tmp_path / name]
    assert (tmp_path / name / "store/mlflow/mlflow.db").exists()
