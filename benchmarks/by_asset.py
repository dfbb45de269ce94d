"""One review through the Python API, with each step's time and peak memory, and then the speed of scoring.

python -m benchmarks.by_asset PROJECT
"""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.report import Peak


def main(folder: Path) -> None:
    times, steps, process = [time.perf_counter()], {}, psutil.Process()

    def progress(line):
        """Each step's time takes in Dagster's own, up to the line that says it is done."""
        name = line.partition(":")[0].partition(",")[0] if line.endswith(" s") else "start-up and reading"
        times.append(time.perf_counter())
        seconds, megabytes = steps.get(name, (0, 0))
        steps[name] = (seconds + times[-1] - times[-2], max(megabytes, peak.take()))
        print(line, f"({steps[name][1]:.0f} MB)", file=sys.stderr)

    with Peak(lambda: [process]) as peak:
        from pricing_dagster import Project

        review = Project(folder).run(progress=progress)
        progress(f"audit_record and committee_pack: {review.seconds['committee_pack']:.1f} s")
    import polars as pl

    quotes = pl.read_parquet(folder / "policies.parquet", n_rows=1_000_000)
    review.score(quotes[:1])
    times = [time.perf_counter()]
    for batch in (quotes, *quotes[:200].iter_slices(1)):
        review.score(batch)
        times.append(time.perf_counter())
    each = sorted(after - before for before, after in pairwise(times[1:]))
    print(json.dumps({"steps": steps, "batch": times[1] - times[0], "quote": each[100]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
