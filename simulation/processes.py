"""Servers and commands in processes of their own."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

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
        [sys.executable, "-m", *map(str, command), "--port", str(port)],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        eventually(lambda: (ask(f"http://127.0.0.1:{port}", "{assetNodes {id}}") or {}).get("assetNodes"), 120)
        processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
        assert {
            each.laddr.ip for process in processes for each in process.net_connections() if each.status == "LISTEN"
        } == {"127.0.0.1"}
        yield f"http://127.0.0.1:{port}"
    finally:
        children = psutil.Process(server.pid).children(recursive=True)
        os.killpg(server.pid, signal.SIGINT)
        for straggler in psutil.wait_procs([psutil.Process(server.pid), *children], 20)[1]:
            straggler.kill()


def _repository(address):
    query = "{repositoriesOrError {... on RepositoryConnection {nodes {name location {name}}}}}"
    (found,) = ask(address, query)["repositoriesOrError"]["nodes"]
    return f'repositoryName: "{found["name"]}", repositoryLocationName: "{found["location"]["name"]}"'


def launch(address, quarter):
    """Start the job as the UI does, and give the run's id."""
    tags = f'{{tags: [{{key: "dagster/partition", value: "{quarter}"}}]}}'
    wanted = f'{{selector: {{{_repository(address)}, jobName: "rate_review"}}, executionMetadata: {tags}}}'
    reply = ask(
        address, f"mutation {{launchRun(executionParams: {wanted}) {{... on LaunchRunSuccess {{run {{id}}}}}}}}"
    )
    return reply["launchRun"]["run"]["id"]


def backfill(address, quarters):
    partitions = f'{{partitionSetName: "rate_review_partition_set", repositorySelector: {{{_repository(address)}}}}}'
    wanted = f"{{selector: {partitions}, partitionNames: {json.dumps(list(map(str, quarters)))}}}"
    launched = ask(address, f"mutation {{launchPartitionBackfill(backfillParams: {wanted}) {{__typename}}}}")
    assert launched == {"launchPartitionBackfill": {"__typename": "LaunchBackfillSuccess"}}


def started(*arguments, **options):
    """A `pricing` command, whose output can be read once it ends."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.Popen([sys.executable, "-m", "pricing_dagster", *map(str, arguments)], **options)


@contextmanager
def working(folders):
    """A worker for each copy of a project."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    workers = [started("worker", folder, cwd=folder, **quiet) for folder in folders]
    try:
        yield workers
    finally:
        for worker in workers:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()
