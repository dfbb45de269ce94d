"""Commands that cannot go on say so in a line."""

import signal
import socket
import subprocess
import sys

import pytest

from simulation.books import make_project
from tests.support import pricing


def test_the_ui_refuses_a_busy_port(review, monkeypatch):
    monkeypatch.setattr("pricing_dagster.orchestration.ui.serve", lambda *_: pytest.fail("Dagster was started"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        ran = pricing("ui", review.folder, "--port", server.getsockname()[1])
    assert (ran.status, "Choose another with --port" in ran.err, "http://" in ran.err) == (1, True, False)


@pytest.mark.slow
@pytest.mark.parametrize("after", ["Reviewing", "feature_spec", "frequency_tuning"])
def test_ctrl_c_ends_a_run_in_one_line(after, small_book, tmp_path):
    command = [sys.executable, "-m", "pricing_dagster", "run", make_project(tmp_path, small_book)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as run:
        next(line for line in run.stderr if after in line)
        run.send_signal(signal.SIGINT)
        rest = run.stderr.read()
    assert (run.returncode, "Traceback" in rest) == (1, False), rest
    assert rest.endswith("Error: It was interrupted. What was finished is kept.\n")
