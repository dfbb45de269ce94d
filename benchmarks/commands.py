"""The time and peak memory of each command, of scoring from Python, and of the optimiser.

python -m benchmarks.commands [TERMS ...] [--check TERMS ...] [--shape NAME]
"""

import argparse
import json
import shutil
import sys
import time

import polars as pl

from benchmarks.markets import random_market
from benchmarks.report import WORK, measure, print_table
from benchmarks.shapes import SHAPES


def pricing(*arguments):
    return measure(sys.executable, "-m", "pricing_dagster", *arguments)


def shown(measured):
    return f"{measured.seconds:.1f} s, {measured.megabytes:.0f} MB"


def new_project(terms, shape):
    shutil.rmtree(folder := WORK / "project", ignore_errors=True)
    measure(sys.executable, "-m", "benchmarks.shapes", folder, terms, shape)
    return folder


def store_size(folder):
    return sum(path.stat().st_size for path in (folder / "store").rglob("*") if path.is_file()) / 2**20


def demo():
    shutil.rmtree(folder := WORK / "demo", ignore_errors=True)
    first = pricing("demo", folder, "--json")
    size, seconds = store_size(folder), json.loads(first.output)["seconds"]
    again = pricing("run", folder)
    pl.read_parquet(folder / "policies.parquet").head(20).write_csv(folder / "quotes.csv")
    rows = [
        ["`pricing demo`", shown(first)],
        [
            "An unchanged rerun",
            f"{shown(again)}: {again.seconds / first.seconds:.2f} of the first run, and "
            f"{store_size(folder) - size:.1f} MB more in the store",
        ],
        [
            "The gates",
            f"{seconds['gates'] + seconds['fairness']:.2f} s: "
            f"{(seconds['gates'] + seconds['fairness']) / first.seconds:.0%} of the run",
        ],
        [
            "Charts, pack and workbook",
            f"{seconds['exhibits'] + seconds['committee_pack']:.1f} s; the page is "
            f"{next(folder.rglob('pack.html')).stat().st_size / 1e6:.2f} MB",
        ],
        [
            "`pricing score`, 20 rows",
            shown(pricing("score", folder, folder / "quotes.csv", "--out", folder / "out.csv")),
        ],
        ["`pricing --help`", f"{pricing('--help').seconds:.2f} s"],
    ]
    print_table(["On the demo", "Measured"], rows)


def commands(sizes, shape):
    columns = []
    for terms in sizes:
        folder = new_project(terms, shape)
        found = {"check": shown(pricing("check", folder))}
        python = measure(sys.executable, "-m", "benchmarks.by_asset", folder)
        detail = json.loads(python.output)
        slowest = sorted(detail["seconds"].items(), key=lambda item: -item[1])[:2]
        found |= {
            "A review, from Python": (
                f"{detail['steps'][-1][1]:.1f} s, {max(step[2] for step in detail['steps']):.0f} MB"
            ),
            "Its slowest assets": ", ".join(f"{name} {seconds:.1f} s" for name, seconds in slowest),
            "`review.score`, up to a million rows": f"{detail['batch']:.2f} s",
            "`review.score`, one quote": f"{detail['quote'] * 1000:.1f} ms",
            "run, unchanged": shown(pricing("run", folder)),
            "score": shown(
                pricing(
                    "score", folder, folder / "policies.parquet", "--out", folder / "out.parquet", "--review", "latest"
                )
            ),
            "reproduce": shown(pricing("reproduce", folder, "latest")),
            "diff": shown(pricing("diff", folder, "latest", "latest")),
            "pack": shown(pricing("pack", folder, "latest")),
        }
        columns.append(found)
    print_table(
        [shape, *(f"{terms:,} terms" for terms in sizes)],
        [[name, *(found[name] for found in columns)] for name in columns[0]],
    )


def check_csv(sizes):
    print_table(
        ["`pricing check` on CSV", "Measured"],
        [[f"{terms:,} terms", shown(pricing("check", new_project(terms, "20 features, as CSV")))] for terms in sizes],
    )


def optimiser():
    market, times, start = (
        random_market(1_000_000, [10] * 10, error=0.05, volume_floor=0.85, policy_bound=0.3),
        [time.perf_counter()],
        None,
    )
    market.aim_at(0.7)
    times.append(time.perf_counter())
    for target in (0.76, 0.74, 0.72, 0.70, 0.68):
        start = market.aim_at(target, start).solution
    print_table(
        ["A million policies, 100 levels", "Measured"],
        [
            ["One target", f"{times[1] - times[0]:.1f} s"],
            ["A five-point frontier", f"{time.perf_counter() - times[1]:.1f} s"],
        ],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--check", nargs="*", type=int, default=[1_000_000, 10_000_000])
    parser.add_argument("--shape", choices=SHAPES, default="20 features")
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    demo()
    commands(options.sizes, options.shape)
    check_csv(options.check)
    optimiser()


if __name__ == "__main__":
    main()
