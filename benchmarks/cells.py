"""Whether a book that is summed to cells gets the review that its rows get.

python -m benchmarks.cells [SEEDS]
"""

import multiprocessing
import sys

import numpy as np

from benchmarks.report import print_table
from simulation.cells import LARGE_LOSSES, TRUE_CHANGE, by_cell, coarsely, outcome


def _points(differences):
    return f"{100 * np.sqrt(np.mean(np.square(differences))):.1f}"


def main(seeds=24):
    table = []
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in LARGE_LOSSES:
            rows, *summed = (
                pool.starmap(outcome, [(name, seed, form) for seed in range(1, seeds + 1)])
                for form in (None, by_cell, coarsely)
            )
            for cells, outcomes in zip((50, 10), summed, strict=True):
                pairs = list(zip(rows, outcomes, strict=True))
                errors = (_points([each.change - TRUE_CHANGE for each in own]) for own in (rows, outcomes))
                apart = _points([cell.change - row.change for row, cell in pairs])
                width = np.mean([cell.width / row.width for row, cell in pairs])
                unlike = sum(cell.is_blocked != row.is_blocked for row, cell in pairs)
                table.append([name, cells, apart, *errors, f"{width:.2f}", unlike])
    heads = ["Large losses", "Cells a year", "Apart", "Rows' error", "Cells' error", "Width", "Decided differently"]
    print_table(heads, table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
