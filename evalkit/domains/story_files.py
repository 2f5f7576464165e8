"""Reading story files as prompts and outputs, and matching stories by their first sentences."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from pydantic import ValidationError

from cntrl.common.errors import InputError
from cntrl.common.progress import logger
from cntrl.text.alignment import PromptIndex, compute_prompt_id
from cntrl.text.sentences import join_sentences
from cntrl.text.stories import StoryRecord, read_stories
from cntrl.text.tokens import is_placeholder, tokenize
from evalkit.domains.matching import index_rows, select_system_rows, unify_system_names
from evalkit.study.records import KeywordChange, Output, Prompt


def read_story_prompts(path: Path) -> dict[str, Prompt]:
    rows = _read_original_rows(path)
    if 2 * sum(not _has_continuation(row) for row in rows) >= len(rows):
        # In a list of prompts, a line with two sentences is still one prompt, without a reference.
        rows = [StoryRecord([join_sentences(row.sentences)]) for row in rows]
    return {key: Prompt(id=key, sentences=row.sentences) for key, row in _index_by_prompt(path, rows).items()}


def read_stories_by_prompt(path: Path, system_name: str) -> dict[str, Output]:
    rows = select_system_rows(path, _read_original_rows(path), system_name)
    stories = list(filter(_has_continuation, rows))
    if not stories:
        raise InputError(f"{path} holds only prompts. Give whole stories, or each continuation under `output`.")
    if dropped_count := len(rows) - len(stories):
        logger.warning(f"{path.name}: {dropped_count:,} of {len(rows):,} have no continuation, and are dropped.")
    return {
        key: Output.from_sentences(system_name, key, row.sentences, row.keywords)
        for key, row in _index_by_prompt(path, stories).items()
    }


def read_all_stories(path: Path) -> list[Output]:
    """Return every row of the file, where one that has only a prompt is an empty output."""
    rows = read_stories(path)
    if all(row.is_prompt_only for row in rows):
        raise InputError(f"{path} holds prompts but no stories. Put each continuation under `output`.")
    return [
        Output(
            id="",
            system=system_name,
            prompt_id="",
            sentences=[*row.sentences, ""] if row.is_prompt_only else row.sentences,
            keywords=row.keywords,
            variant_of=row.variant_of,
            change=_parse_change(row),
            is_forced=row.is_forced,
        )
        for row, system_name in zip(rows, unify_system_names(rows), strict=True)
    ]


def match_story_prompts(outputs: Sequence[Output]) -> list[Output]:
    """Return `outputs` with their `prompt_id`, which stays empty if first sentences do not identify the prompts.

    A lone first sentence that another output continues becomes an empty output.
    """
    first_sentences = defaultdict(list)
    for output in outputs:
        if not output.variant_of:
            first_sentences[output.system].append(output.sentences[0])
    known_sentences = max(first_sentences.values(), key=len, default=[])
    sentences_by_id: dict[str, str] = {}
    for sentence in known_sentences:
        sentences_by_id.setdefault(compute_prompt_id(sentence), sentence)
    index = PromptIndex(sentences_by_id)

    def find_prompt_id(sentence: str) -> str:
        key = compute_prompt_id(sentence)
        return key if key in sentences_by_id else next(index.find_keys(sentence), key)

    prompt_ids = [find_prompt_id(output.sentences[0]) for output in outputs]
    continued_ids = {key for key, output in zip(prompt_ids, outputs, strict=True) if any(output.sentences[1:])}
    matched_outputs = []
    for key, output in zip(prompt_ids, outputs, strict=True):
        is_empty = len(output.sentences) == 1 and key in continued_ids
        sentences = [*output.sentences, ""] if is_empty else output.sentences
        matched_outputs.append(output.model_copy(update={"prompt_id": key, "sentences": sentences}))
    if _can_pair_systems([output for output in matched_outputs if not output.variant_of]):
        return matched_outputs
    return [output.model_copy(update={"prompt_id": ""}) for output in matched_outputs]


def _can_pair_systems(outputs: Sequence[Output]) -> bool:
    prompt_ids = defaultdict(list)
    for output in outputs:
        prompt_ids[output.system].append(output.prompt_id)
    pairs = list(combinations(map(set, prompt_ids.values()), 2))
    if any(2 * len(first_ids & second_ids) < min(len(first_ids), len(second_ids)) for first_ids, second_ids in pairs):
        return False
    if all(first_ids == second_ids for first_ids, second_ids in pairs) or any(output.is_empty for output in outputs):
        return True
    # Published corpora were delexicalized by different tools: at equal sizes, a mismatch is not a missing output.
    has_placeholders = any(is_placeholder(token) for output in outputs for token in tokenize(output.sentences[0]))
    return not has_placeholders or len(set(map(len, prompt_ids.values()))) > 1


def _read_original_rows(path: Path) -> list[StoryRecord]:
    """Return the rows that are not variants. A prompt field becomes one element, so that all of it is matched."""

    def join_prompt(row: StoryRecord) -> StoryRecord:
        prompt, continuation = row.sentences[: row.prompt_length], row.sentences[row.prompt_length :]
        separator = prompt[-1][len(prompt[-1].rstrip()) :]
        keywords = row.keywords[:1] + row.keywords[row.prompt_length :]
        return replace(row, sentences=[join_sentences(prompt) + separator, *continuation], keywords=keywords)

    return [join_prompt(row) for row in read_stories(path) if not row.variant_of]


def _has_continuation(row: StoryRecord) -> bool:
    return len(row.sentences) > 1 and not row.is_prompt_only


def _index_by_prompt(path: Path, rows: Sequence[StoryRecord]) -> dict[str, StoryRecord]:
    first_rows = index_rows(rows, lambda row: row.sentences[:1])
    if duplicate_count := len(rows) - len(first_rows):
        logger.warning(
            f"{path.name}: {duplicate_count:,} of {len(rows):,} repeat an earlier first sentence; the first is kept."
        )
    return first_rows


def _parse_change(row: StoryRecord) -> KeywordChange | None:
    try:
        return KeywordChange.model_validate(row.change) if row.change else None
    except ValidationError:  # an unrelated field named `change`
        return None
