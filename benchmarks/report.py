"""Measuring a command, and printing results as Markdown."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ.get("PRICING_BENCHMARKS", ROOT / "benchmarks" / ".work"))
BOOKS = ROOT.parent / "shared" / "books"
# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print("\\n", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, end="")
sys.exit(status)
"""


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    output: str


def measure(*command, allowed=(0, 3)) -> Measured:
    """Wall time, start-up included, and the process's peak resident memory."""
    started = time.perf_counter()
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    process = subprocess.run(launch, capture_output=True, text=True, cwd=ROOT, check=False)
    output, _, kilobytes = process.stdout.rpartition("\n")
    if process.returncode not in allowed:
        raise RuntimeError(f"{' '.join(map(str, command))} exited with {process.returncode}: {process.stderr}")
    return Measured(time.perf_counter() - started, int(kilobytes) / 1024, output)


def print_table(headings, rows):
    print()
    for line in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, line)) + " |")
    print(flush=True)
