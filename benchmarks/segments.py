"""Books in which some risks cost more than their ordinary claims show, and what those risks are charged.

python -m benchmarks.segments [SEEDS]
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.report import print_table
from simulation.books import review_in_memory
from simulation.segments import KINDS, share_of_cost, simulate, write_book


def one_book(job):
    name, seed = job
    policies, claims = simulate(KINDS[name], seed)
    with tempfile.TemporaryDirectory() as temporary:
        draft = review_in_memory(write_book(Path(temporary), policies, claims))
    failed = draft.frames["gates"].filter(verdict="fail")
    print(name, seed, failed.select("gate", "finding").rows(), file=sys.stderr)
    return share_of_cost(draft, policies, KINDS[name].segment), failed.height > 0


def main(seeds=5):
    rows = []
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in KINDS:
            (steady, _), *random = pool.map(one_book, [(name, seed) for seed in (None, *range(1, seeds + 1))])
            shares, blocked = np.array(random).T
            spread = f"{shares.mean():.2f} ({shares.min():.2f} to {shares.max():.2f})"
            rows.append([name, f"{steady:.2f}", spread, int(blocked.sum())])
    print_table(["Book", "Steady claims", f"{seeds} random books", "Blocked"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
