"""Servers and commands in processes of their own."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import requests


def eventually(check, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2)
    return found


def ask(address, query):
    try:
        return requests.post(f"{address}/graphql", json={"query": query}, timeout=60).json()["data"]
    except requests.ConnectionError:
        return None


@contextmanager
def serving(*command, folder=None):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    server = subprocess.Popen(
        [sys.executable, "-m", *map(str, command), "--port", str(port)], cwd=folder, start_new_session=True
    )
    try:
        eventually(lambda: (ask(f"http://127.0.0.1:{port}", "{assetNodes {id}}") or {}).get("assetNodes"), 120)
        processes = psutil.Process(server.pid).children(recursive=True)
        assert {
            each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"
        } == {"127.0.0.1"}
        yield f"http://127.0.0.1:{port}"
    finally:
        children = psutil.Process(server.pid).children(recursive=True)
        os.killpg(server.pid, signal.SIGINT)
        for straggler in psutil.wait_procs([psutil.Process(server.pid), *children], 20)[1]:
            straggler.kill()


def backfill(address, quarters):
    query = "{repositoriesOrError {... on RepositoryConnection {nodes {name location {name}}}}}"
    (found,) = ask(address, query)["repositoriesOrError"]["nodes"]
    selector = f'{{repositoryName: "{found["name"]}", repositoryLocationName: "{found["location"]["name"]}"}}'
    partitions = f'{{partitionSetName: "rate_review_partition_set", repositorySelector: {selector}}}'
    wanted = f"{{selector: {partitions}, partitionNames: {json.dumps(list(map(str, quarters)))}}}"
    launched = ask(address, f"mutation {{launchPartitionBackfill(backfillParams: {wanted}) {{__typename}}}}")
    assert launched == {"launchPartitionBackfill": {"__typename": "LaunchBackfillSuccess"}}


def started(*arguments, **options):
    """A `pricing` command, whose output can be read once it ends."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-m", "pricing_dagster", *map(str, arguments)], **options)
