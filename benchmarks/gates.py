"""How often the gates block a correct model, and how often they flag each planted fault.

python -m benchmarks.gates [BOOKS_AT_EACH_SIZE] [FIRST_SEED]
"""

import multiprocessing
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.report import print_table
from pricing_dagster.project.demo import simulate_book
from simulation.books import VALUATION, make_project, review_in_memory
from simulation.faults import GATE_OF, faults_in_the_data, faults_in_the_review, is_flagged

SIZES = (10_000, 25_000, 200_000)


def one_book(job):
    size, seed = job
    book = simulate_book(size, VALUATION, seed)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        clean = review_in_memory(make_project(folder, book))
        failed = clean.frames["gates"].filter(verdict="fail")["gate"].unique().to_list()
        planted = [*faults_in_the_review(clean), *faults_in_the_data(folder, book, seed)]
    return size, failed, [fault for fault, gates in planted if is_flagged(fault, gates)]


def main(books=100, first_seed=1_000):
    counts, culprits = Counter(), Counter()
    jobs = [(size, seed) for seed in range(first_seed, first_seed + books) for size in SIZES]
    with multiprocessing.get_context("spawn").Pool() as pool:
        for number, (size, failed, flagged) in enumerate(pool.imap(one_book, jobs), 1):
            counts.update((size, name) for name in (*flagged, *["blocked"] * bool(failed)))
            culprits.update(f"{gate} at {size:,}" for gate in failed)
            print(f"{number} of {len(jobs)}", size, failed, sorted(set(GATE_OF) - set(flagged)), file=sys.stderr)
    labels = {"blocked": "A correct model is blocked"} | {fault: f"Flagged: {fault}" for fault in GATE_OF}
    rows = [[label, *(f"{counts[size, name] / books:.0%}" for size in SIZES)] for name, label in labels.items()]
    print_table([f"Of {books} books with", *(f"{size:,} terms" for size in SIZES)], rows)
    print("False alarms:", dict(culprits))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
