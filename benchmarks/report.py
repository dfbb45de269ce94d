"""Measuring a command, and printing results as Markdown."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
WORK = Path(os.environ.get("PRICING_BENCHMARKS", ROOT / "benchmarks" / ".work"))
BOOKS = ROOT.parent / "shared" / "books"


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    output: str


def measure(*command, allowed=(0, 3)) -> Measured:
    """Wall time, start-up included, and the process's peak resident memory."""
    started = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, cwd=ROOT
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in allowed:
        raise RuntimeError(f"{' '.join(map(str, command))} exited with {process.returncode}: {output}")
    return Measured(time.perf_counter() - started, usage.ru_maxrss / 1024, output)


def print_table(headings, rows):
    print()
    for line in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, line)) + " |")
    print(flush=True)
