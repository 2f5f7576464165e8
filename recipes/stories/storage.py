"""Storing the comparison's study without any text of ROCStories, and restoring it from the corpus."""

import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from cntrl.common.files import write_text
from cntrl.common.json_records import read_json_lines
from cntrl.text.alignment import compute_prompt_id

HUMAN_SYSTEM = "people"


def store_study(study_directory: Path, results_directory: Path) -> None:
    """Drop each output's first sentence, the human-written continuations, and the directories of the sources."""
    settings = tomlkit.parse((study_directory / "study.toml").read_text(encoding="utf-8")).unwrap()
    for table, key in [(settings, "prompts"), *((system, "source") for system in settings["systems"].values())]:
        if Path(table[key]).is_absolute():
            table[key] = f"/{Path(table[key]).name}"
    write_text(results_directory / "study.toml", tomlkit.dumps(settings))
    outputs = [
        output | {"sentences": [] if output["system"] == HUMAN_SYSTEM else output["sentences"][1:]}
        for _, output in read_json_lines(study_directory / "stories.jsonl")
    ]
    _write_json_lines(results_directory / "continuations.jsonl", outputs)
    shutil.copy(study_directory / "pairs.jsonl", results_directory)


def restore_study(results_directory: Path, test_stories: Sequence[Sequence[str]], study_directory: Path) -> None:
    """Invert `store_study`."""
    stories = {compute_prompt_id(story[0]): list(story) for story in test_stories}
    outputs = [
        output | {"sentences": [story[0], *(story[1:] if output["system"] == HUMAN_SYSTEM else output["sentences"])]}
        for _, output in read_json_lines(results_directory / "continuations.jsonl")
        for story in [stories[output["prompt_id"]]]
    ]
    prompt_ids = dict.fromkeys(output["prompt_id"] for output in outputs)
    _write_json_lines(study_directory / "stories.jsonl", outputs)
    _write_json_lines(study_directory / "prompts.jsonl", ({"id": key, "sentences": stories[key]} for key in prompt_ids))
    for file_name in ("study.toml", "pairs.jsonl"):
        shutil.copy(results_directory / file_name, study_directory)


def _write_json_lines(path: Path, records: Iterable[dict[str, Any]]) -> None:
    write_text(
        path, "".join(json.dumps(record, ensure_ascii=False, separators=(",", ":")) + "\n" for record in records)
    )
