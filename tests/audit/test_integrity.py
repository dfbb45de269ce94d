"""Tampering is detected and named."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from pricing_dagster.project.places import open_store
from pricing_dagster.store.chain import append
from pricing_dagster.store.hashing import json_hash
from tests.support import pricing


def table(project, name):
    return DeltaTable(project.folder / "store/tables" / name)


@pytest.fixture
def chained(project, review):
    """A review, an approval and a withdrawal, and the file of each."""
    for kind in ("approval", "withdrawal"):
        append(
            open_store(project.folder),
            kind,
            review.review_id,
            review.quarter,
            lambda chain: {"by": "A", "why": "", "waivers": {}},
        )
    return sorted(
        map(Path, table(project, "audit_record").file_uris()), key=lambda path: pl.read_parquet(path)["sequence"][0]
    )


def edit(files, project, rehash=False):
    row = pl.read_parquet(files[0]).with_columns(
        pl.col("record").str.replace('"rate_change": ', '"rate_change": 1, "was": ', literal=True)
    )
    row.with_columns(hash=pl.lit(json_hash(row.drop("hash").row(0, named=True))) if rehash else "hash").write_parquet(
        files[0]
    )


def cut_the_log(files, project):
    max((project.folder / "store/tables/audit_record/_delta_log").glob("*.json")).unlink()


TAMPERING = {
    "record 1, of review ID, was edited": edit,
    "record 1, of review ID, was edited.": lambda files, project: edit(files, project, rehash=True),
    "record 2 was removed": lambda files, project: pl.read_parquet(files[1]).clear().write_parquet(files[1]),
    "missing or damaged": lambda files, project: files[1].unlink(),
    "is a RESTORE": lambda files, project: table(project, "audit_record").restore(2),
    "record 3, of review ID, was removed": cut_the_log,
    "record 1, of review ID, was removed": lambda files, project: shutil.rmtree(
        project.folder / "store/tables/audit_record"
    ),
}


@pytest.mark.parametrize("named", TAMPERING)
def test_a_changed_record_is_named(named, chained, project, review):
    assert pricing("reviews", project.folder, "--json").json["chain_head"] == project.chain()[-1].hash
    TAMPERING[named](chained, project)
    listed = pricing("reviews", project.folder)
    replayed = pricing("reproduce", project.folder, review.review_id, "--json")
    assert (listed.status, replayed.status, replayed.json["first_difference"]) == (1, 3, "audit_record")
    assert named.replace("ID", review.review_id) in listed.err


@pytest.mark.parametrize("how", ["swapped", "missing", "garbled"])
def test_a_changed_data_file_is_named_and_never_reused(how, project, review):
    path = Path(table(project, "severity_model").file_uris()[0])
    if how == "swapped":
        pl.read_parquet(path).with_columns(pl.col("level") * 0.9).write_parquet(path)
    else:
        path.unlink() if how == "missing" else path.write_bytes(path.read_bytes()[:-200])
    replayed = pricing("reproduce", project.folder, review.review_id, "--json")
    assert (replayed.status, replayed.json["first_difference"]) == (3, "severity_model")
    scored = pricing(
        "score",
        project.folder,
        project.folder / "policies.parquet",
        "--out",
        project.folder / "out.csv",
        "--review",
        "latest",
    )
    assert (scored.status, "severity_model" in scored.err, (project.folder / "out.csv").exists()) == (1, True, False)
    if how == "swapped":
        assert project.reproduce(project.run().review_id).matches
