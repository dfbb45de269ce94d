import os
import time
from datetime import date

import pytest

from pricing_dagster import Project, build_definitions
from pricing_dagster.core.periods import Quarter
from simulation.books import edit_settings, make_project
from tests.support import write_files


def offered(folder):
    keys = build_definitions(folder).resolve_job_def("rate_review").partitions_def.get_partition_keys()
    return keys[0], keys[-1]


def test_the_quarters_offered_are_those_that_the_book_covers(small_book, project, tmp_path):
    first = str(Quarter.of(small_book.policies["start_date"].min()))
    new = make_project(tmp_path / "new", small_book, {"valuation_date": None})
    assert offered(new) == offered(project.folder) == (first, "2025Q4")


def test_a_newer_extract_may_reach_any_quarter_that_has_ended(project):
    edit_settings(project.folder, {"valuation_date": None})
    for file in project.folder.glob("*.*"):
        os.utime(file, (0, 0))
    assert offered(project.folder)[1] == "2025Q4"
    os.utime(project.folder / "claims.csv", (time.time() + 5,) * 2)
    assert offered(project.folder)[1] == str(Quarter.last_completed(date.today()))


@pytest.mark.slow
def test_a_process_that_loaded_last_quarter_can_run_this_one(small_book, tmp_path):
    quick = {"models.trials": 0, "claims.peril": None, "rates.frontier": []}
    make_project(tmp_path, small_book, quick | {"valuation_date": "2025-09-30"})
    job = build_definitions(tmp_path).resolve_job_def("rate_review")
    assert "2025Q4" not in job.partitions_def.get_partition_keys()
    edit_settings(tmp_path, {"valuation_date": "2025-12-31"})
    assert job.execute_in_process(partition_key="2025Q4").success
    assert Project(tmp_path).review("latest").quarter == "2025Q4"


def test_a_book_of_years_is_offered_at_each_years_end(tmp_path):
    settings = {
        "name": "years",
        "policies": {"source": "policies.csv", "id": "id", "year": "year", "exposure": "cover"},
        "claims": {"per_policy": {"all": {"count": "claims", "amount": "cost"}}},
        "features": {"numeric": ["age"]},
    }
    write_files(tmp_path, settings, policies_csv="id,year,cover,claims,cost,age\n1,2009,1,1,90,30\n2,2010,1,0,0,40\n")
    assert build_definitions(tmp_path).resolve_job_def("rate_review").partitions_def.get_partition_keys() == [
        "2009Q4",
        "2010Q4",
    ]
