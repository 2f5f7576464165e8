"""The interface and the files that the prepared data of all presets share."""

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from cntrl.common.errors import InputError
from cntrl.common.files import read_json, write_text
from cntrl.common.json_records import read_json_lines

MANIFEST_FILE = "prepared.json"
STORIES_FILE = "stories.jsonl"
VALIDATION_FRACTION = 0.05
_FORMAT_VERSION = 1

Item = TypeVar("Item")


class RawExample(NamedTuple):
    sentences: list[str]
    """A story's sentences, or a context followed by its reply."""
    is_target: bool = True
    """False if the example contributes only to corpus statistics, such as a non-question in a data set of questions."""


class DatasetBuilder(Protocol):
    """The steps of data preparation that differ between the transformer and the recurrent presets."""

    @property
    def example_description(self) -> str:
        """A plural noun phrase for usable examples, for error messages."""

    def read_examples(self, source: str, split: str) -> list[RawExample]:
        """Read a file, a URL or a Hugging Face data set, whose default split is `split`."""

    def split_examples(self, examples: list[RawExample]) -> tuple[list[RawExample], list[RawExample]]:
        """Return the training examples, and `VALIDATION_FRACTION` of the target examples for validation."""

    def write_dataset(
        self,
        directory: Path,
        train_texts: list[list[str]],
        valid_texts: list[list[str]],
        auxiliary_texts: list[list[str]],
    ) -> dict[str, int]:
        """Write the prepared data, and return counts to report. `auxiliary_texts` holds the non-target examples."""


def sample_items(items: Sequence[Item], max_count: int) -> list[Item]:
    """Return up to `max_count` of `items`, sampled with a fixed seed."""
    return random.Random(0).sample(items, min(max_count, len(items)))


def read_manifest(directory: Path) -> dict[str, Any]:
    if not (directory / MANIFEST_FILE).is_file():
        raise InputError(f"{directory} contains no prepared data. Run `cntrl prepare FILE --out {directory}` first.")
    manifest = read_json(directory / MANIFEST_FILE)
    if manifest["format"] != _FORMAT_VERSION:
        raise InputError(f"{directory} was prepared by another release. Prepare it again.")
    return manifest


def read_story_records(directory: Path) -> list[dict[str, Any]]:
    """Return the `sentences` and `keywords` of each story that was prepared for the transformer presets."""
    return [record for _, record in read_json_lines(directory / STORIES_FILE)]


@contextmanager
def replace_manifest(directory: Path, manifest: Mapping[str, Any]) -> Iterator[None]:
    """Delete the manifest on entry and write `manifest` on success, so that partly written data has no manifest."""
    (directory / MANIFEST_FILE).unlink(missing_ok=True)
    yield
    write_text(directory / MANIFEST_FILE, json.dumps({"format": _FORMAT_VERSION, **manifest}, indent=2))
