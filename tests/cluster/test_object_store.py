"""Delta tables and the audit chain on the real S3 server."""

import http.client
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

from pricing_dagster import Project
from pricing_dagster.core.errors import StoreError
from pricing_dagster.store import bucket
from pricing_dagster.store.chain import append, read_chain
from pricing_dagster.store.store import Store
from simulation.processes import started
from tests.support import pricing


def keys(uri):
    pages = boto3.client("s3").get_paginator("list_objects_v2")
    prefix = uri.removeprefix("s3://pricing/")
    return [
        item["Key"] for page in pages.paginate(Bucket="pricing", Prefix=prefix) for item in page.get("Contents", [])
    ]


@pytest.fixture
def moved(review, store, tmp_path):
    """A project that holds only deployment.yaml, whose store was copied to the bucket file by file."""
    tables = review.folder / "store/tables"
    files = {path.relative_to(tables).as_posix(): path.read_bytes() for path in tables.rglob("*") if path.is_file()}
    bucket.upload(f"{store}/tables", files)
    (tmp_path / "deployment.yaml").write_text(f"store: {store}")
    return tmp_path


def test_a_store_copied_to_the_bucket_and_back_is_whole(moved, review, store, tmp_path_factory):
    assert Project(moved).reproduce(review.review_id).matches
    assert Project(moved).review("latest").write_pack().read_bytes() == review.pack.read_bytes()
    assert any(key.endswith(f"reviews/{review.review_id}/pack.html") for key in keys(store))
    restored = tmp_path_factory.mktemp("restored")
    for key in keys(f"{store}/tables"):
        (path := restored / "store" / key.partition("/motor/")[2]).parent.mkdir(parents=True, exist_ok=True)
        boto3.client("s3").download_file("pricing", key, path)
    assert Project(restored).reproduce(review.review_id).matches


def test_a_file_lost_from_the_bucket_is_damage_and_a_wrong_key_or_bucket_is_not(moved, store):
    wrong = started("reviews", moved, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "not-the-secret"})
    error = wrong.communicate()[1]
    assert (wrong.returncode, "AWS_*" in error, "not-the-secret" in error) == (1, True, False)
    boto3.client("s3").delete_object(Bucket="pricing", Key=keys(f"{store}/tables/trend/part")[0])
    lost = pricing("reproduce", moved, "latest", "--json")
    assert (lost.status, lost.json["first_difference"]) == (3, "trend")
    (moved / "deployment.yaml").write_text("store: s3://misspelt/motor")
    assert (ran := pricing("reviews", moved)).status == 1
    assert "bucket" in ran.err


def test_writers_that_race_each_add_one_record(store):
    def write(number):
        return append(Store(store), "review", f"review-{number}", "2025Q4", lambda chain: {"seen": len(chain)})

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(16)))
    chain = read_chain(Store(store))
    assert [entry.body["seen"] for entry in chain] == list(range(16))
    assert len({entry.review_id for entry in chain}) == 16


@contextmanager
def behind_a_proxy(monkeypatch, status_for):
    """The server, with the status of its replies changed."""
    server = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            (connection := http.client.HTTPConnection(server)).request(self.command, self.path, body, self.headers)
            reply = connection.getresponse()
            content = reply.read()
            self.send_response(status := status_for(self, reply.status))
            for name, value in reply.getheaders() if status == reply.status else ():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content * (status == reply.status))

        do_GET = do_PUT = do_HEAD = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        bucket._client.cache_clear()
        try:
            yield
        finally:
            proxy.shutdown()
            bucket._client.cache_clear()


def test_a_server_that_ignores_conditions_is_refused(store, monkeypatch):
    with behind_a_proxy(monkeypatch, lambda request, status: 200 if status == 412 else status):
        with pytest.raises(StoreError, match="honours If-None-Match"):
            append(Store(store), "review", "first", "2025Q4", lambda chain: {"by": "a test"})
        assert not keys(f"{store}/tables")


def test_a_commit_whose_reply_is_lost_is_not_made_twice(store, monkeypatch):
    lost = []

    def lose_one(request, status):
        if (request.command, status, lost) == ("PUT", 200, []) and request.path.endswith(
            f"record/_delta_log/{1:020}.json"
        ):
            lost.append(request.path)
            return 503
        return status

    with behind_a_proxy(monkeypatch, lose_one):
        append(Store(store), "approval", "first", "2025Q4", lambda chain: {"by": "a test"})
        assert (len(lost), len(read_chain(Store(store)))) == (1, 1)


def test_a_second_book_is_refused_the_store_of_the_first(moved, store):
    append(Store(store, "Demo motor"), "withdrawal", "none", "2025Q4", lambda chain: {"by": "a test"})
    (moved / "review.yaml").write_text("name: Home")
    ran = pricing("score", moved, "quotes.csv", "--out", moved / "prices.csv")
    assert (ran.status, "is the store of 'Demo motor'" in ran.err) == (1, True)
    (moved / "review.yaml").write_text("name: Demo motor")
    assert pricing("reviews", moved).status == 0
