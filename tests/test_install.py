"""Installed outside the checkout, from a wheel and from git, the package runs the demo."""

import json
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.servers


def test_a_wheel_and_a_git_url_both_run_the_demo(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run(sys.executable, "-m", "venv", "env")
    pip, pricing = tmp_path / "env/bin/pip", tmp_path / "env/bin/pricing"
    for number, source in enumerate((next(tmp_path.glob("*.whl")), f"git+{ROOT.as_uri()}")):
        run(pip, "install", "-q", source)
        result = json.loads(run(pricing, "demo", f"demo{number}", "--json"))
        assert (result["totals"]["policies"], result["rate_action"]["status"]) == (100_000, "met")
        run(pricing, "approve", f"demo{number}", result["review_id"], "--by", "Chief actuary")
        run(pip, "uninstall", "-q", "-y", "pricing_dagster")
