"""One review through the Python API, with each step's time and peak memory, and then the speed of scoring.

python -m benchmarks.by_asset PROJECT
"""

import json
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

import psutil


def main(folder: Path) -> None:
    started, process, peak, steps = time.perf_counter(), psutil.Process(), [0], []

    def sample():
        while True:
            peak[0] = max(peak[0], process.memory_info().rss)
            time.sleep(0.02)

    def progress(line):
        steps.append([line.partition(",")[0].partition(":")[0], time.perf_counter() - started, peak[0] / 2**20])
        peak[0] = process.memory_info().rss
        print(line, f"{steps[-1][1]:.1f} s, {steps[-1][2]:.0f} MB", file=sys.stderr)

    threading.Thread(target=sample, daemon=True).start()
    import polars as pl

    from pricing_dagster import Project

    review = Project(folder).run(progress=progress)
    progress("audit_record and committee_pack")
    quotes = pl.read_parquet(folder / "policies.parquet", n_rows=1_000_000)
    review.score(quotes[:1])
    times = [time.perf_counter()]
    for batch in (quotes, *quotes[:200].iter_slices(1)):
        review.score(batch)
        times.append(time.perf_counter())
    each = sorted(after - before for before, after in pairwise(times[1:]))
    print(json.dumps({"steps": steps, "seconds": review.seconds, "batch": times[1] - times[0], "quote": each[100]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
