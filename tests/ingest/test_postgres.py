import os

import pytest
import sqlalchemy

from simulation.books import edit_settings, make_project
from tests.support import pricing

pytestmark = pytest.mark.servers


@pytest.fixture
def url():
    if not (address := os.environ.get("PRICING_TEST_POSTGRES")):
        pytest.skip("PostgreSQL is not running: see scripts/services")
    return sqlalchemy.make_url(address)


def test_a_review_from_postgres_equals_one_from_files_and_keeps_no_secret(
    url, review, small_book, tmp_path, monkeypatch
):
    engine = sqlalchemy.create_engine(url)
    for name, frame in (("terms", small_book.policies), ("losses", small_book.claims)):
        types = {"premium": sqlalchemy.Numeric(10, 2), "incurred": sqlalchemy.Numeric(12, 2)} | {
            name: sqlalchemy.Date for name in frame.columns if name.endswith("_date")
        }
        frame.to_pandas().to_sql(name, engine, index=False, if_exists="replace", dtype=types)
    sources = {
        f"{section}.source": {
            "query": f"SELECT * FROM {name} WHERE policy_id LIKE 'P%'",
            "url_env": "PRICING_TEST_POSTGRES",
        }
        for section, name in (("policies", "terms"), ("claims", "losses"))
    }
    ran = pricing("run", make_project(tmp_path, small_book, sources | {"models.trials": 2}), "--json")
    assert ran.json["holdout"] == pytest.approx(review.results["holdout"])
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and url.password.encode() in path.read_bytes()]

    with engine.begin() as connection:
        connection.exec_driver_sql(
            "CREATE OR REPLACE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM terms RETURNING 1'"
        )
    for query in ("SELECT wipe()", "SELECT 1) a; COMMIT; DELETE FROM terms; COMMIT; SELECT * FROM (SELECT 1"):
        edit_settings(tmp_path, {"policies.source.query": query})
        assert "The query on $PRICING_TEST_POSTGRES failed" in pricing("check", tmp_path).err
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM terms").scalar() == small_book.policies.height

    monkeypatch.setenv("PRICING_TEST_POSTGRES", url.set(password="wr0ng-secret").render_as_string(hide_password=False))
    refused = pricing("check", tmp_path)
    assert (refused.status, "wr0ng-secret" in refused.err + refused.out) == (1, False)
