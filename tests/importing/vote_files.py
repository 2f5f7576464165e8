"""Synthetic vote files."""

import csv
import random

HEADER = ["item", "rater", "left", "right", "choice", "seconds"]
PAIRWISE_OPTIONS = "--answer choice --a 1 --b 2 --tie same --system-a left --system-b right".split()
PAIRWISE_ARGUMENTS = {"answer": "choice", "a": 1, "b": 2, "tie": "same", "system_a": "left", "system_b": "right"}


def build_vote_rows():
    """Return 36 rows for `HEADER`: 12 items with 3 votes each."""
    rng = random.Random(0)
    return [
        [f"p{item}", f"worker-{rater}", *rng.sample(["ours", "thé base"], 2), rng.choice([1, 1, 2, "same"]), 4.5 + item]
        for item in range(12)
        for rater in rng.sample(range(8), 3)
    ]


def write_csv(path, rows, header=HEADER, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as stream:
        csv.writer(stream, **dialect).writerows([header, *rows])
    return path
