"""Whether the indicated change finds the truth, or the review stops for the true reason.

python -m benchmarks.indication hard
python -m benchmarks.indication random|plain [BOOKS] [FIRST_SEED]
"""

import multiprocessing
import sys
from collections import Counter

import numpy as np

from benchmarks.report import print_table
from simulation.hard_books import HARD, random_troubles
from simulation.indication import holds, reviewed


def hard(pool):
    outcomes = pool.map(reviewed, [troubles for troubles, _ in HARD.values()])
    rows = [
        [
            name,
            f"{t.true_change:+.0%}",
            f"{100 * o.error:+.1f}",
            ", ".join(o.failed),
            "yes" if holds(o, gate) else "**no**",
        ]
        for (name, (t, gate)), o in zip(HARD.items(), outcomes, strict=True)
    ]
    print_table(["Book", "True change", "Error, in points", "Stopped by", "Holds"], rows)


def _summary(name, outcomes):
    error = 100 * np.array([outcome.error for outcome in outcomes])
    return [
        name,
        str(len(outcomes)),
        f"{error.mean():+.1f} ({error.std() / len(error) ** 0.5:.1f})",
        f"{np.sqrt(np.mean(error**2)):.1f}",
        f"{np.mean([outcome.is_covered for outcome in outcomes]):.1%}",
        f"{np.mean([bool(outcome.failed) for outcome in outcomes]):.1%}",
    ]


def at_random(pool, most, books=200, first_seed=1):
    seeds = range(first_seed, first_seed + books)
    kinds, troubles = zip(*(random_troubles(seed, most) for seed in seeds), strict=True)
    outcomes = pool.starmap(reviewed, zip(troubles, seeds, strict=True), chunksize=2)
    rows = [_summary("All", outcomes)] + [
        _summary(kind, [outcome for outcome, own in zip(outcomes, kinds, strict=True) if kind in own])
        for kind in sorted({kind for own in kinds for kind in own})
    ]
    print_table(["With", "Books", "Mean error (standard error)", "Root mean square", "Covered", "Blocked"], rows)
    print("Blocked by:", dict(Counter(gate for outcome in outcomes for gate in outcome.failed)))
    print("Seeds:", {seed: o.failed for seed, o in zip(seeds, outcomes, strict=True) if o.failed}, file=sys.stderr)


if __name__ == "__main__":
    part, *numbers = sys.argv[1:]
    with multiprocessing.get_context("spawn").Pool() as workers:
        hard(workers) if part == "hard" else at_random(workers, {"random": 3, "plain": 0}[part], *map(int, numbers))
