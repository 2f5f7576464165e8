"""The `System` interface, and the forms of a system's source: a model, a chat, a function, a file or references."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from cntrl.chat.sources import ChatSource, is_chat_source
from cntrl.common.errors import InputError
from cntrl.config.settings import BUNDLED_MODELS
from evalkit.generation.antonyms import VARIANT_SUFFIXES, AntonymSelector, VariantRequest
from evalkit.metrics.domain import ReferenceScores
from evalkit.study.records import REFERENCES_SOURCE, Output, Prompt

_FUNCTION_PATTERN = re.compile(r"[\w.]+:\w+")
_PATH_PATTERN = re.compile(r".*\.(txt|csv|tsv|jsonl?|gz|xlsx|eval)|[./~].*", re.IGNORECASE)

Batch = list[list[Output]]
"""For each of several consecutive prompts or requests, the outputs that were generated for it."""


class System(ABC):
    takes_keywords: bool = False

    @abstractmethod
    def generate_batches(
        self, name: str, prompts: Sequence[Prompt], selector: AntonymSelector | None, seed: int
    ) -> Iterable[Batch]:
        """Yield an output of system `name` for each prompt, each followed by the variants that `selector` requests."""

    def generate_variant_batches(self, name: str, requests: Sequence[VariantRequest], seed: int) -> Iterable[Batch]:
        """Yield a variant for each request, whose original is another system's. Requires `takes_keywords`."""
        raise TypeError(f"{type(self).__name__} takes no keywords.")

    def score_references(self, references: Sequence[Sequence[str]], seed: int) -> ReferenceScores:
        """Measure the likelihood of `references`, which may be empty. Only models have one."""
        return ReferenceScores({})


class StoredSystem(System):
    """Outputs that already exist, keyed by the id of the study's prompt that each answers."""

    def __init__(self, outputs: Mapping[str, Output]) -> None:
        self.outputs = outputs

    def generate_batches(
        self, name: str, prompts: Sequence[Prompt], selector: AntonymSelector | None, seed: int
    ) -> Iterable[Batch]:
        yield [[self._copy_output(name, prompt.id)] for prompt in prompts]

    def _copy_output(self, name: str, prompt_id: str) -> Output:
        """An output with sentences may have been matched loosely, and then has another prompt id."""
        output = self.outputs[prompt_id]
        return Output.from_sentences(name, prompt_id, output.sentences, output.keywords) if output.sentences else output


def resolve_system_source(name: str, source: str | os.PathLike[str]) -> str:
    """Validate `name` and `source`, and return the source to store, in which a path is absolute."""
    is_path, source = not isinstance(source, str), os.fspath(source)
    is_chat = not is_path and is_chat_source(source)
    source = str(ChatSource.from_string(source)) if is_chat else source  # refuses a key, which `option` would print
    option = f"--system {name}={source}"
    if not (name and source):
        raise InputError(f"{option}: give a name and a source, as in `--system baseline=outputs.txt`.")
    if ":" in name or name.endswith(VARIANT_SUFFIXES):
        raise InputError(f"{option}: a name must not contain `:`, or end in -ant or -placebo.")
    if is_chat:
        return source
    path = Path(source).expanduser()
    if (is_path or source not in (*BUNDLED_MODELS, REFERENCES_SOURCE)) and path.exists():
        return str(path.resolve())
    if is_path or _PATH_PATTERN.fullmatch(source):
        raise InputError(f"{option}: there is no file or directory {source}. Check the path.")
    return source


def is_file_source(source: str) -> bool:
    return Path(source).is_absolute() and not Path(source).is_dir()


def is_function_source(source: str) -> bool:
    return bool(_FUNCTION_PATTERN.fullmatch(source)) and not is_chat_source(source)


def is_model_source(source: str) -> bool:
    """Return whether `source` is a story or dialogue model."""
    return is_runnable_source(source) and not (is_function_source(source) or is_chat_source(source))


def is_runnable_source(source: str) -> bool:
    """Return whether `source` is a model, a chat or a function, which can answer any prompt."""
    return source != REFERENCES_SOURCE and not is_file_source(source)
