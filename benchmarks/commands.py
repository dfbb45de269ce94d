"""Time and peak memory of every command, of a run from the UI and of Python, by size, shape and asset.

python -m benchmarks.commands [PART ...] [--terms N ...] [--shape-terms N]

The part `workers` needs the variables that `scripts/services start` prints.
"""

import argparse
import json
import os
import secrets
import shutil
import sys
import time
from datetime import date

import polars as pl
import psutil
import yaml

from benchmarks.report import WORK, Measured, Peak, measure, print_columns, print_table
from benchmarks.shapes import SHAPES
from pricing_dagster import Project
from pricing_dagster.core.periods import Quarter
from pricing_dagster.orchestration.instance import open_instance
from pricing_dagster.project.demo import simulate_book
from simulation.books import edit_settings, make_project
from simulation.markets import random_market
from simulation.processes import eventually, launch, serving, working


def pricing(*arguments):
    return measure(sys.executable, "-m", "pricing_dagster", *arguments)


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder


def new_project(terms, shape="20 features"):
    measure(sys.executable, "-m", "benchmarks.shapes", emptied(WORK / "project"), terms, shape)
    return WORK / "project"


def store_size(folder, part=""):
    return sum(path.stat().st_size for path in (folder / "store" / part).rglob("*") if path.is_file()) / 2**20


def rerun(folder):
    before = store_size(folder)
    return {"`run`, unchanged": pricing("run", folder), "It adds": f"{store_size(folder) - before:.2f} MB"}


def scored(folder, source="policies.parquet"):
    return pricing("score", folder, folder / source, "--out", folder / "out.parquet", "--review", "latest")


def from_python(folder):
    found = json.loads(measure(sys.executable, "-m", "benchmarks.by_asset", folder).output)
    steps = {name: Measured(*figures) for name, figures in found["steps"].items()}
    whole = Measured(sum(step.seconds for step in steps.values()), max(step.megabytes for step in steps.values()))
    return whole, steps, found


def from_the_ui(folder):
    """From the request to the run's end. Memory is that of the largest process, which is the run's."""
    with serving("pricing_dagster", "ui", folder) as address, open_instance(folder) as instance:
        started = time.perf_counter()
        with Peak(lambda: psutil.Process().children(recursive=True), every=0.25) as peak:
            run_id = launch(address, "2025Q4")
            eventually(lambda: instance.get_run_by_id(run_id).is_finished, 3_600)
        assert instance.get_run_by_id(run_id).is_success
        return Measured(time.perf_counter() - started, peak.take())


def demo(options):
    first = pricing("demo", folder := emptied(WORK / "demo"), "--json")
    seconds = json.loads(first.output)["seconds"]
    pl.read_parquet(folder / "policies.parquet").head(20).write_csv(folder / "quotes.csv")
    found = {
        "`pricing demo`": first,
        **rerun(folder),
        "The gates": f"{seconds['gates'] + seconds['fairness']:.2f} s",
        "Charts, pack and workbook": f"{seconds['exhibits'] + seconds['committee_pack']:.1f} s",
        "`score`, 20 rows": scored(folder, "quotes.csv"),
        "`--help`": f"{pricing('--help').seconds:.2f} s",
    }
    print_columns("On the demo", {"Measured": found})


def sizes(options):
    columns, by_asset = {}, {}
    for terms in options.terms:
        folder, name = new_project(terms), f"{terms:,} terms"
        files = ("--policies", folder / "policies.parquet", "--claims", folder / "claims.csv")
        found = {"`init`": pricing("init", emptied(WORK / "drafted"), *files), "`check`": pricing("check", folder)}
        found["A review, from Python"], by_asset[name], python = from_python(folder)
        emptied(folder / "store")
        found["A review, from the UI"] = from_the_ui(folder)
        emptied(folder / "store")
        found |= {"`run`": pricing("run", folder), "Its tables": f"{store_size(folder, 'tables'):,.0f} MB"}
        found |= rerun(folder) | {
            "`score`": scored(folder),
            "`review.score`, up to a million rows": f"{python['batch']:.2f} s",
            "`review.score`, one quote": f"{python['quote'] * 1000:.1f} ms",
        }
        first, review = Project(folder).reviews()
        waivers = (f"--waive={objection}=a benchmark" for objection in review.record["objections"])
        found |= {
            "`reviews`": pricing("reviews", folder),
            "`reproduce`": pricing("reproduce", folder, "latest"),
            "`diff`": pricing("diff", folder, first.review_id, "latest"),
            "`pack`": pricing("pack", folder, "latest"),
            "`approve`": pricing("approve", folder, "latest", "--by", "Pricing committee", *waivers),
        }
        edit_settings(folder, {"valuation_date": date(2026, 3, 31)})
        columns[name] = found | {"`monitor`": pricing("monitor", folder)}
        print(name, columns[name], file=sys.stderr)
    print_columns("20 features, three perils", columns)
    print_columns("Step, by its first asset", by_asset)


def shapes(options):
    rows = []
    for shape in list(SHAPES)[2:]:
        whole, steps, _ = from_python(folder := new_project(options.shape_terms, shape))
        slowest = sorted(steps, key=lambda name: -steps[name].seconds)[:3]
        listed = ", ".join(f"{name} {steps[name].seconds:.0f} s" for name in slowest)
        rows.append([shape, whole, listed, scored(folder)])
    print_table([f"{options.shape_terms:,} terms", "A review", "Its slowest steps", "`score`"], rows)


def text_files(options):
    columns = {}
    for terms in options.terms[-2:]:
        folder = new_project(terms, "20 features, as CSV")
        columns[f"{terms:,} terms"] = {"`check`": pricing("check", folder)}
    print_columns("From CSV", columns)


def quarters(options):
    """Ten years of real reviews, each of a new extract."""
    folder, columns = emptied(WORK / "quarters"), {}
    for number in range(1, 41):
        book = simulate_book(10_000, Quarter.parse("2015Q4").shifted(number).end, number)
        make_project(folder, book)
        if number not in (1, 40):
            Project(folder).run()
            continue
        columns[f"Quarter {number}"] = {
            "`run`": pricing("run", folder),
            **rerun(folder),
            "`reviews`": pricing("reviews", folder),
            "`score`": scored(folder),
            "`reproduce`": pricing("reproduce", folder, "latest"),
            "The store": f"{store_size(folder):,.0f} MB",
        }
    print_columns("10,000 terms", columns)


def workers(options):
    """Two workers and the servers share this machine's cores, so this shows the overhead and not the gain."""
    if "PRICING_BROKER_URL" not in os.environ:
        return
    columns = {}
    for terms in options.terms[1:3]:
        names = {f"{name}_url_env": f"PRICING_{name.upper()}_URL" for name in ("dagster", "mlflow", "broker")}
        deployment = {"store": f"s3://pricing/{secrets.token_hex(4)}/motor", **names}
        ((folder := new_project(terms)) / "deployment.yaml").write_text(yaml.safe_dump(deployment))
        with working([folder, folder]) as started:
            parents = [psutil.Process(worker.pid) for worker in started]
            with Peak(lambda parents=parents: [own for each in parents for own in each.children()], 0.1) as peak:
                found = {"`run`": pricing("run", folder)}
            found["A worker"] = f"{peak.take():,.0f} MB"
            found["`run`, unchanged"] = pricing("run", folder)
        columns[f"{terms:,} terms"] = found | {"`reproduce`": pricing("reproduce", folder, "latest")}
    print_columns("Two workers, S3 and PostgreSQL", columns)


def optimiser(options):
    market = random_market(1_000_000, [10] * 10, error=0.05, volume_floor=0.85, policy_bound=0.3)
    times, start = [time.perf_counter()], None
    market.aim_at(0.7)
    times.append(time.perf_counter())
    for target in (0.76, 0.74, 0.72, 0.70, 0.68):
        start = market.aim_at(target, start).solution
    found = {"One target": times[1] - times[0], "A five-point frontier": time.perf_counter() - times[1]}
    print_columns("A million policies, 100 levels", {"Measured": {name: f"{s:.1f} s" for name, s in found.items()}})


PARTS = {part.__name__: part for part in (demo, sizes, shapes, text_files, quarters, workers, optimiser)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--terms", nargs="+", type=int, default=[10_000, 100_000, 1_000_000, 10_000_000])
    parser.add_argument("--shape-terms", type=int, default=1_000_000)
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    for part in options.parts:
        PARTS[part](options)


if __name__ == "__main__":
    main()
