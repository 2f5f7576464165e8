"""The models that the recipe trains, and their budgets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

RANKER_PART, KNOWLEDGE_PART = "ranker", "knowledge"
SHARED_PART_PRESETS = {RANKER_PART: "--preset paper", KNOWLEDGE_PART: "--preset guan"}
MAIN_ROW = "124M"
"""The baseline of the ablations. In the antonym test, the other sizes continue its stories."""


class TableRow(NamedTuple):
    table_numbers: str
    """One digit for each of the paper's tables that contains this row."""
    train_options: str
    source: str | None = None
    """An earlier row or shared part, which is passed to `--from`."""


@dataclass(frozen=True)
class Profile:
    summary: str
    seed_count: int
    prompt_count: int | None
    """`None` for the whole test split."""
    shared_part_options: Mapping[str, str]
    """Training options for the parts that are trained once, before the rows that reuse them."""
    rows: Mapping[str, TableRow]
    prepare_options: str = ""
    budget_options: str = ""
    """Training options for every row."""


_COMMON_ROWS = {
    MAIN_ROW: TableRow("457", "--preset paper", RANKER_PART),
    "gpt2": TableRow("4", "--preset gpt2"),
    "guan": TableRow("4", "--preset guan", KNOWLEDGE_PART),
    "dynamic-no-knowledge": TableRow("7", "--preset paper --without-knowledge"),
    "static": TableRow("7", "--planning static", RANKER_PART),
    "static-no-knowledge": TableRow("7", "--preset paper --planning static --without-knowledge"),
}
_SMALL_BERT = "sentence-transformers/all-MiniLM-L6-v2"
_SHARDING_OPTIONS = "--zero 3 --gradient-checkpointing"

PROFILES = {
    "cpu": Profile(
        summary=(
            "**This is a small-scale run.** Every language model was trained on the same 128 stories for one "
            "epoch; the paper used 88,344 stories for five. The ranker is a BERT with 23M parameters instead of 336M, "
            "and all three sizes share the 124M keyword predictor."
        ),
        seed_count=1,
        prompt_count=100,
        prepare_options="--limit 1000",
        shared_part_options={
            RANKER_PART: f"--ranker-base {_SMALL_BERT} --batch-size 8 --steps 64 --validations 2",
            KNOWLEDGE_PART: "--steps 80 --validations 1",
        },
        budget_options="--batch-size 2 --steps 64 --validations 1",
        rows={
            **_COMMON_ROWS,
            "82M": TableRow("45", "--base 82M --keyword-base 124M", MAIN_ROW),
            "355M": TableRow("45", "--base 355M --keyword-base 124M", MAIN_ROW),
        },
    ),
    "gpu": Profile(
        summary="The paper's budgets and sizes, on public checkpoints.",
        seed_count=3,
        prompt_count=None,
        budget_options="--batch-size 32",  # Guan et al.'s batch size of 10 is not divisible by 4 or 8 ranks
        shared_part_options={RANKER_PART: "--ranker-base 336M", KNOWLEDGE_PART: ""},
        rows={
            **_COMMON_ROWS,
            "355M": TableRow("45", "--base 355M", RANKER_PART),
            "774M": TableRow("4", "--base 774M", RANKER_PART),
            "2B": TableRow("48", f"--base 2B {_SHARDING_OPTIONS}", RANKER_PART),
            "8B": TableRow("45", f"--base 8B --keyword-base 2B {_SHARDING_OPTIONS}", "2B"),
            "2B-2B-110M": TableRow("8", "--ranker-base 110M", "2B"),
            "2B-774M-110M": TableRow("8", "--keyword-base 774M", "2B-2B-110M"),
        },
    ),
}
