"""The real PostgreSQL, Redis and S3 server of scripts/services. One test stops the last, so these never overlap."""

import os
import secrets

import pytest
import sqlalchemy


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.servers)
    item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture
def store():
    if "PRICING_BROKER_URL" not in os.environ or "//127.0.0.1:" not in os.environ.get("AWS_ENDPOINT_URL", ""):
        pytest.skip('start the servers with: eval "$(scripts/services start)"')
    return f"s3://pricing/{secrets.token_hex(4)}/motor"


@pytest.fixture
def deployment(store, monkeypatch):
    """The settings of a deployment with an empty store and empty databases."""
    server = os.environ["PRICING_DAGSTER_URL"]
    with sqlalchemy.create_engine(server, isolation_level="AUTOCOMMIT").connect() as connection:
        for key in ("PRICING_DAGSTER_URL", "PRICING_MLFLOW_URL"):
            connection.exec_driver_sql(f"CREATE DATABASE {(database := f'test_{secrets.token_hex(4)}')}")
            monkeypatch.setenv(key, f"{os.environ[key].rpartition('/')[0]}/{database}")
    names = {f"{name}_url_env": f"PRICING_{name.upper()}_URL" for name in ("dagster", "mlflow", "broker")}
    return {"store": store, **names, "patience_seconds": 15}
