"""Removes what is private or licensed from a study's settings and records."""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import Any

from cntrl.config.settings import BUNDLED_MODELS, GPT2_MODEL
from evalkit.metrics.comparability import get_perplexity_vocabulary, is_scoring_model
from evalkit.study.contents import StudyContents
from evalkit.study.records import REFERENCES_SOURCE, AntonymPair, Output, Prompt
from evalkit.study.settings import StudySettings, SystemSettings

_PLACEHOLDER = "-"
_WITHHELD_SOURCE = "withheld"
_CHAT_MODEL = re.compile(r"(chat|openai):([^,]*?)(?:@https?://|,|$)", re.IGNORECASE)
_PUBLIC_SYSTEM_FIELDS = {
    *("seed", "preset", "placebo_share", "antonyms_of", "variants_only", "parameters", "story_score"),
    *("perplexity", "perplexity_signature", "perplexity_is_bound", "without_antonym"),
}


def redact_settings(settings: StudySettings, *, is_trusted: bool = True) -> dict[str, Any]:
    """Return the values of study.toml that an analysis reads. No source in them refers to a file or a host.

    Unless `is_trusted`, the files at the systems' sources are not read.
    """
    systems = (
        settings.systems
        if is_trusted
        else {
            name: system.model_copy(update={"source": _redact_source(system.source)})
            for name, system in settings.systems.items()
        }
    )
    values = settings.model_dump(mode="json", include={"format", "kind", "seed", "display"}, exclude_none=True)
    return values | {
        "id": "archive",
        "systems": {name: _redact_system(system) for name, system in systems.items()},
        "tasks": {
            name: task.model_dump(mode="json", exclude_unset=True, exclude_none=True)
            for name, task in settings.tasks.items()
        },
        "crowd": {
            name: value
            for name, value in settings.crowd
            if isinstance(value, int | float) or (name == "currency" and value)
        },
    }


def redact_records(contents: StudyContents, *, has_texts: bool) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield the name and the rows of each text file. Fields that the user added are dropped."""
    prompts, outputs, pairs = contents.prompts, contents.outputs, contents.pairs
    if not has_texts:
        prompts = [Prompt(id=prompt.id, **_build_placeholder(prompt, _PLACEHOLDER)) for prompt in prompts]
        outputs = list(map(_redact_output, outputs))
        pairs = [pair.model_copy(update={"keyword": _PLACEHOLDER, "antonym": _PLACEHOLDER}) for pair in pairs]
    yield "prompts.jsonl", list(map(_dump_declared_fields, prompts))
    yield "stories.jsonl", list(map(_dump_declared_fields, outputs))
    yield "pairs.jsonl", list(map(_dump_declared_fields, pairs))


def _redact_system(system: SystemSettings) -> dict[str, Any]:
    values = system.model_dump(mode="json", include=_PUBLIC_SYSTEM_FIELDS, exclude_defaults=True)
    if vocabulary := get_perplexity_vocabulary(system):
        values["vocabulary"] = vocabulary
    is_scorer_copy = system.source not in BUNDLED_MODELS and is_scoring_model(system.source)
    return {"source": GPT2_MODEL if is_scorer_copy else _redact_source(system.source), **values}


def _redact_source(source: str) -> str:
    """Keep a chat model's name, which shows whether a judge rated its own outputs."""
    if match := _CHAT_MODEL.match(source):
        model_name = PureWindowsPath(match[2]).name  # splits at both kinds of separator
        return f"{match[1]}:{model_name.replace('@', '-')}"  # `@` is valid only in a source that has a URL
    return source if source in (REFERENCES_SOURCE, *BUNDLED_MODELS) else _WITHHELD_SOURCE


def _redact_output(output: Output) -> Output:
    fields = output.model_dump(include={"id", "system", "prompt_id", "variant_of", "is_forced", "finish_reason"})
    refusal = _PLACEHOLDER if output.refusal else None
    return Output(**fields, refusal=refusal, **_build_placeholder(output, "" if output.is_empty else _PLACEHOLDER))


def _build_placeholder(record: Prompt | Output, text: str) -> dict[str, Any]:
    return {"sentences": [_PLACEHOLDER, text]} if record.sentences else {"text": text}


def _dump_declared_fields(record: Prompt | Output | AntonymPair) -> dict[str, Any]:
    return record.model_dump(mode="json", include=set(type(record).model_fields), exclude_none=True)
