"""`fit_models` against the three peers, on the same rows in one run; then whole reviews against the same peers' times.

python -m benchmarks.models [--seed N] [--textbook BOOK ...] [BOOK ...]

The real books are read from ../shared. The textbook recipe takes minutes a book, so it runs only where asked.
"""

import argparse
import json
import shutil
import subprocess
import sys

import numpy as np
import polars as pl

from benchmarks.peers import judge
from benchmarks.report import BOOKS, WORK, measure, print_table
from benchmarks.simulated import KINDS, simulate
from pricing_dagster import fit_models
from pricing_dagster.core.metrics import unit_deviance

REAL = ("pg16_fleet", "pg15", "fremtpl2")
NAMES = {"ours": "Ours", "lightgbm": "LightGBM", "tboost": "t-boost", "textbook": "Textbook"}
_LIBRARY = {"lightgbm": "lightgbm", "tboost": "t_boost", "textbook": "catboost"}


def peers_python():
    python = WORK / "peers/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", WORK / "peers"], check=True)
        subprocess.run(
            [
                python,
                "-m",
                "pip",
                "install",
                "-q",
                "catboost",
                "lightgbm",
                "optuna",
                "pandas",
                "polars",
                "pyarrow",
                "t-boost",
            ],
            check=True,
        )
    return python


def run(tool, book, truth):
    """Seconds from reading the files to predictions, with imports left out on every side; peak memory; and accuracy."""
    files = [WORK / f"{book}.{part}.parquet" for part in ("train", "test", tool)]
    if tool == "ours":
        measured = measure(sys.executable, "-m", "benchmarks.ours", *files)
    else:
        script = f"import sys, {_LIBRARY[tool]}; from benchmarks import peers; peers.main(*sys.argv[1:])"
        measured = measure(peers_python(), "-c", script, tool, *files)
    predicted = pl.read_parquet(files[2])
    if truth is None:
        accuracy = tuple(judge(pl.read_parquet(files[1]), predicted).values())
    else:
        accuracy = (float(np.std(np.log(predicted["frequency"] * predicted["severity"] / truth).to_numpy())),)
    return json.loads(measured.output.splitlines()[-1])["seconds"], measured.megabytes, accuracy


def compare(book, seed, textbook):
    truth = None
    if book in KINDS:
        train, test, truth = simulate(book, seed)
        train.write_parquet(WORK / f"{book}.train.parquet")
        test.write_parquet(WORK / f"{book}.test.parquet")
    found = {tool: run(tool, book, truth) for tool in NAMES if tool != "textbook" or book in textbook}
    print(book, found, file=sys.stderr)
    return found


def report(results):
    def cell(found, digits):
        return (
            f"{found[0]:.2f} s, {found[1]:.0f} MB: " + ", ".join(f"{value:.{digits}f}" for value in found[2])
            if found
            else ""
        )

    def faster(found):
        return [found[peer][0] / found["ours"][0] for peer in ("lightgbm", "tboost")]

    real = {book: found for book, found in results.items() if book in REAL}
    rows = [
        [book, *(cell(found.get(tool), 2) for tool in NAMES), *(f"{times:.1f}x" for times in faster(found))]
        for book, found in real.items()
    ]
    print_table(["Book", *NAMES.values(), "Against LightGBM", "Against t-boost"], rows)
    rows, ratios = [], []
    for book, found in ((book, found) for book, found in results.items() if book in KINDS):
        ratios.append(
            [*faster(found), found["ours"][2][0] / min(found[peer][2][0] for peer in found if peer != "ours")]
        )
        rows.append(
            [
                book,
                *(cell(found[tool], 3) for tool in list(NAMES)[:3]),
                *map(str.format, ("{:.1f}x", "{:.1f}x", "{:.2f}"), ratios[-1], strict=True),
            ]
        )
    if ratios:
        rows.append(
            [
                "Median",
                "",
                "",
                "",
                *map(str.format, ("{:.1f}x", "{:.1f}x", "{:.2f}"), np.median(ratios, axis=0), strict=True),
            ]
        )
        print_table(
            ["Book", *list(NAMES.values())[:3], "Against LightGBM", "Against t-boost", "Spread over the best peer's"],
            rows,
        )


def published():
    """100 x the mean Poisson deviance of a test row, with no rescaling."""
    folder, c = BOOKS / "fremtpl2", pl.col
    claims = pl.read_parquet(folder / "claims.parquet").group_by("IDpol").len()
    book = pl.read_parquet(folder / "policies.parquet").with_columns(
        c("IDpol").cast(pl.Int32), exposure=c("Exposure").clip(upper_bound=1)
    )
    book = (
        book.join(pl.read_parquet(folder / "published_splits.parquet"), on="IDpol")
        .join(claims, on="IDpol", how="left")
        .sort("IDpol")
    )
    rows = []
    for split, count, best in (
        ("split_nsw", c("ClaimNb").clip(upper_bound=4), 31.468),
        ("split_wm", c("len").fill_null(0), 23.667),
    ):
        learn, test = (
            book.with_columns(claim_count=count, claim_amount=count).filter(c(split) == side)
            for side in ("learn", "test")
        )
        models = fit_models(
            learn, ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"], ["Area", "VehBrand", "VehGas", "Region"]
        )
        expected = (models.predict(test)["frequency"] * test["exposure"]).to_numpy()
        rows.append(
            [
                split,
                f"{100 * unit_deviance(test['claim_count'].to_numpy().astype(float), expected, 1).mean():.3f}",
                best,
            ]
        )
    print_table(["Split", "Ours", "Best published"], rows)


def whole_reviews(results):
    rows = []
    for book in (book for book in results if book in REAL):
        shutil.rmtree(WORK / book, ignore_errors=True)
        (WORK / book).mkdir()
        for file in (BOOKS / book).iterdir():
            shutil.copyfile(file, WORK / book / file.name)
        review = measure(sys.executable, "-m", "pricing_dagster", "run", WORK / book)
        peer = "textbook" if "textbook" in results[book] else "lightgbm"
        theirs = results[book][peer][0]
        rows.append(
            [
                book,
                review,
                f"{NAMES[peer]}, {theirs:.0f} s",
                f"{theirs / review.seconds:.1f}x",
            ]
        )
    print_table(["Book", "`pricing run`, start to pack", "A peer's modelling alone", "Ratio"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", nargs="*", default=[*REAL, *KINDS])
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--textbook", nargs="*", default=REAL[:2])
    options = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    if set(REAL) & set(options.books):
        subprocess.run([sys.executable, BOOKS.parent / "bench/splits.py", WORK], check=True, stdout=subprocess.DEVNULL)
    results = {book: compare(book, options.seed, options.textbook) for book in options.books}
    report(results)
    if "fremtpl2" in results:
        published()
    whole_reviews(results)


if __name__ == "__main__":
    main()
