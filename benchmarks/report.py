"""Measuring a command, and printing results as Markdown."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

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
    output: str = field(default="", repr=False)

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


class Peak:
    """Watches the resident memory of the largest of some processes."""

    def __init__(self, processes, every=0.02):
        self._processes, self._every, self._most, self._done = processes, every, 0, threading.Event()

    def _sample(self):
        with suppress(psutil.NoSuchProcess):
            self._most = max([self._most, *(process.memory_info().rss for process in self._processes())])

    def _watch(self):
        while not self._done.wait(self._every):
            self._sample()

    def __enter__(self):
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._done.set()

    def take(self):
        """The peak in MB since it was last taken."""
        self._sample()
        most, self._most = self._most, 0
        return most / 2**20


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


def print_columns(corner, columns):
    """Each column is a mapping from a row's name to its figure."""
    names = next(iter(columns.values()))
    print_table([corner, *columns], [[name, *(column[name] for column in columns.values())] for name in names])
