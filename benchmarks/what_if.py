"""What-ifs on fremtpl2, as published and with a simulated premium; then superglm's refit of the same frequency.

python -m benchmarks.what_if
"""

import json
import shutil
import subprocess
import sys
import time
from statistics import median

import numpy as np
import polars as pl

from benchmarks.report import BOOKS, ROOT, WORK, measure, print_columns, print_table
from pricing_dagster import Project
from simulation.books import edit_settings

WHY = {"reason": "To time it"}
TRIES = 3


def _table(**judgement):
    return {"rates": {"tables": [judgement | WHY]}}


def _selection(**judgement):
    return {"losses": {"selections": [judgement | WHY]}}


def _factor(**judgement):
    return {"models": {"factors": [judgement | WHY]}}


# Each try has other values, so that none is remembered from the one before.
CHANGES = {
    "A table: select a level": lambda n: _table(feature="Region", select={"R24": 0.95 + n / 100}),
    "A table: bound it": lambda n: _table(feature="DrivAge", bound=0.02 + n / 100),
    "A selection: the cap": lambda n: _selection(what="cap", value=30_000 + 1_000 * n),
    "A selection: the excess load": lambda n: _selection(what="excess_load", value=0.3 + n / 100),
    "A factor: bands": lambda n: _factor(feature="DrivAge", bands=[21, 25, 30 + n, 50, 70]),
    "A factor: a fixed scale": lambda n: _factor(feature="VehGas", fixed={"Diesel": 1.1 + n / 100, "Regular": 1}),
    "A factor: smoothing": lambda n: _factor(feature="VehAge", smoothing=1 + n / 2),
}


def reviewed(name, *, with_premium):
    folder = WORK / name
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(BOOKS / "fremtpl2", folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    if with_premium:
        rate = 200 * (pl.col("BonusMalus") / 60) * np.exp(0.03 * (pl.col("VehPower") - 6))
        policies = pl.read_parquet(folder / "policies.parquet")
        earned = (rate * pl.col("Exposure").clip(upper_bound=1)).round(2)
        policies.with_columns(Premium=earned).write_parquet(folder / "policies.parquet")
        edit_settings(folder, {"policies.premium": "Premium"})
    measure(sys.executable, "-m", "pricing_dagster", "run", folder)
    return folder


def seconds(project, changes):
    """Until the indication can be read, and until the tables to load and their impact can."""
    started = time.perf_counter()
    tried = project.what_if(changes, hold_trees="models" in changes)
    indicated = time.perf_counter()
    tried.table("impact")
    return indicated - started, time.perf_counter() - started


def what_ifs(folder):
    project = Project(folder)
    times = {"The first of all, with no change": f"{seconds(project, {})[1]:.1f} s"}
    for name, changes in CHANGES.items():
        first, *later = (seconds(project, changes(n)) for n in range(1 + TRIES))
        indication, tables = np.median(later, axis=0)
        times[name] = f"{indication:.2f} s, {tables:.2f} s ({first[1]:.1f})"
    return times


def superglm_python():
    python = WORK / "superglm/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "superglm", "polars", "pyarrow"], check=True)
    return python


def main():
    books = {"As published": reviewed("what_if", with_premium=False)}
    books["With a premium"] = reviewed("what_if_premium", with_premium=True)
    print_columns("Indication, tables (first try)", {name: what_ifs(folder) for name, folder in books.items()})
    refits = measure(superglm_python(), ROOT / "benchmarks/superglm_refit.py", BOOKS / "fremtpl2").output
    print_table(["superglm", "Median"], [["Frequency alone", f"{median(json.loads(refits.splitlines()[-1])):.2f} s"]])


if __name__ == "__main__":
    main()
