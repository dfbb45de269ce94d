"""What only a real server shows: PostgreSQL's own types, Redis's certificates, and erasing from a bucket."""

import os
import socket
import subprocess
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from celery import Celery

from pricing_dagster.core.errors import OutageError
from pricing_dagster.orchestration.workers import celery_settings, require_broker
from pricing_dagster.project.deployment import Deployment
from pricing_dagster.stages.ingest.settings import Format, Query
from pricing_dagster.stages.ingest.sources import read_source
from pricing_dagster.store import places
from pricing_dagster.store.erasing import erase
from pricing_dagster.store.store import Store
from simulation.processes import eventually


@pytest.mark.parametrize(("session", "zone"), [("Europe/Paris", None), ("UTC", "Europe/Paris")])
def test_uuids_and_times_with_a_zone(session, zone, store, monkeypatch):
    monkeypatch.setenv("PGTZ", session)
    query = "SELECT CAST(md5('a') AS uuid) AS id, timestamptz '2025-01-01 00:00+01:00' AS start"
    source = Query(query=query, url_env="PRICING_DAGSTER_URL")
    cells = read_source(Path(), source, Format(time_zone=zone), ["id", "start"], "").cells
    assert cells.frame(["id", "start"]).row(0) == ("0cc175b9-c0f1-b6a8-31c3-99e269772661", date(2025, 1, 1))


def test_a_version_is_erased_from_a_bucket(store):
    opened = Store(store, "motor")
    first, _ = (opened.write("features", pl.DataFrame({"name": [name]}), "2025Q4", "run") for name in ("old", "new"))
    erase(opened.uri("features"), [first])
    (file,) = places.listed(opened.uri("features"))
    assert pl.read_parquet(places.read(f"{opened.uri('features')}/{file}"))["name"].to_list() == ["new"]


def test_redis_over_tls_is_trusted_only_with_the_right_certificate(deployment, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    made = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*made.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"redis-server --bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no".split()
    settings = Deployment(**deployment)

    def connect(url):
        monkeypatch.setitem(os.environ, "PRICING_BROKER_URL", url)
        given = celery_settings(settings)
        app = Celery(broker=given["broker"], backend=given["backend"], set_as_current=False)
        require_broker(app, settings)
        return app.backend.client.ping()

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*options, "--tls-cert-file", certificate, "--tls-key-file", key], cwd=tmp_path) as server:
        try:
            eventually(is_up)
            assert connect(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={certificate}")
            for url in (f"rediss://127.0.0.1:{port}/0", f"rediss://localhost:{port}/0?ssl_ca_certs={certificate}"):
                with pytest.raises(OutageError):
                    connect(url)
        finally:
            server.kill()
