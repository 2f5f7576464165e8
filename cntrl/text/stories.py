"""Story files: tables (ROCStories, Story Cloze), Guan's six-line layout, one story per line, JSON and JSON Lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from cntrl.common.errors import InputError
from cntrl.common.files import get_format_suffix, read_lines
from cntrl.common.json_records import is_json
from cntrl.text.entries import (
    Entries,
    get_header_names,
    get_system_name,
    locate_header,
    normalize_field_name,
    parse_json_entries,
    parse_table_entries,
)
from cntrl.text.sentences import split_text, trim_sentences
from cntrl.text.tokens import replace_surrogates, split_sentences

MAX_STORY_CHARACTERS = 100_000
_TEXT_FIELDS = tuple(
    """sentences story text output generation generated generatedtext continuation completion prediction response
    ending""".split()
)
_PROMPT_FIELDS = ("prompt", "context", "firstsentence", "instruction")
_SENTENCE_FIELD_PATTERN = re.compile(r"(?:input)?sentence(\d+)")
_SEPARATOR_LINE_PATTERN = re.compile(r"-{4,}")
_LIST_MARKER_PATTERN = re.compile(r"\s*(?:\d+[.)]|[-*•])\s+")
_FULL_STORY_SENTENCE_COUNT = 5


@dataclass(frozen=True)
class StoryRecord:
    """One entry of a story file."""

    sentences: list[str]
    system: str | None = None
    keywords: list[list[str]] = field(default_factory=list)
    variant_of: str | None = None
    change: dict[str, Any] | None = None
    is_forced: bool | None = None
    is_prompt_only: bool = False
    prompt_length: int = 1
    """The number of `sentences` that the entry's prompt field contains."""


def read_stories(path: Path) -> list[StoryRecord]:
    """Read the stories at `path`, in any supported layout."""
    lines = read_lines(path)
    if is_json(path, lines):
        entries = parse_json_entries(path, lines)
    elif header_location := locate_header(path, lines, _is_story_header):
        entries = parse_table_entries(path, lines, *header_location)
    elif get_format_suffix(path) == ".csv" and lines:
        raise InputError(f"{path} has no header for the stories. Name the columns sentence1, sentence2, ... or story.")
    elif any(_SEPARATOR_LINE_PATTERN.fullmatch(line.strip()) for line in lines):
        entries = _parse_separated_blocks(path, lines)
    else:
        entries = _parse_plain_lines(path, lines)
    stories = [_parse_story(entry, location) for location, entry in entries]
    if not stories:
        raise InputError(f"{path} contains no stories. Put one story on each line.")
    return stories


def _is_story_header(line: str, cells: list[str]) -> bool:
    return any(
        name in _TEXT_FIELDS + _PROMPT_FIELDS or _SENTENCE_FIELD_PATTERN.fullmatch(name)
        for name in get_header_names(cells)
    )


def _parse_separated_blocks(path: Path, lines: Sequence[str]) -> Entries:
    """Parse one sentence per line, with a line of dashes after each story."""
    sentences: list[str] = []
    sentence_counts = set()
    for line_number, line in enumerate(map(str.strip, lines), 1):
        if not _SEPARATOR_LINE_PATTERN.fullmatch(line):
            sentences += [line] if line else []
        elif sentences:
            yield f"{path}, line {line_number}", sentences
            sentence_counts.add(len(sentences))
            sentences = []
    if 0 < len(sentences) < min(sentence_counts, default=0):
        raise InputError(f"{path} ends inside a story. If it is not truncated, end it with a line of dashes.")
    if sentences:
        yield f"{path}, line {len(lines)}", sentences


def _parse_plain_lines(path: Path, lines: Sequence[str]) -> Entries:
    """Parse one story per line, or one sentence per line if blank lines divide the file into equal blocks."""
    groups = groupby(enumerate(lines, 1), key=lambda numbered_line: bool(numbered_line[1].strip()))
    blocks = [list(block) for is_nonblank, block in groups if is_nonblank]
    rows = [row for block in blocks for row in block]
    has_equal_blocks = len(blocks) > 1 and len(set(map(len, blocks))) == 1 and len(blocks[0]) > 2
    if has_equal_blocks and all(len(split_sentences(line)) == 1 for _, line in blocks[0]):
        return ((f"{path}, line {block[0][0]}", [line for _, line in block]) for block in blocks)
    if all(_LIST_MARKER_PATTERN.match(line) for _, line in rows):
        rows = [(line_number, _LIST_MARKER_PATTERN.sub("", line, count=1)) for line_number, line in rows]
    # A tab delimits sentences, so it is not part of the text.
    return ((f"{path}, line {line_number}", line.replace("\t", " ")) for line_number, line in rows)


def _parse_story(entry: Any, location: str) -> StoryRecord:
    if not isinstance(entry, dict):
        return StoryRecord(_parse_sentences(entry, location))
    fields = {normalize_field_name(name): value for name, value in entry.items()}
    keywords, change, is_forced = fields.get("keywords"), fields.get("change"), fields.get("isforced")
    variant_of = str(fields.get("variantof") or "") or None
    prompt = next((fields[name] for name in _PROMPT_FIELDS if _has_text(fields.get(name))), None)
    return StoryRecord(
        sentences=_extract_sentences(fields, location),
        prompt_length=len(_parse_sentences(prompt, location)) if prompt else 1,
        system=get_system_name(fields),
        keywords=keywords if isinstance(keywords, list) and all(map(_is_string_list, keywords)) else [],
        variant_of=variant_of,
        change=change if variant_of and isinstance(change, dict) else None,
        is_forced=is_forced if isinstance(is_forced, bool) else None,
        is_prompt_only=not any(_has_text(fields.get(name)) for name in (*_TEXT_FIELDS, "sentence1", "inputsentence1")),
    )


def _extract_sentences(fields: dict[str, Any], location: str) -> list[str]:
    """Join the prompt field and the text field of an entry, unless the text already begins with the prompt."""
    numbered_sentences = {
        int(match[1]): value for name, value in fields.items() if (match := _SENTENCE_FIELD_PATTERN.fullmatch(name))
    }
    prompts, texts = (
        {name: _parse_sentences(fields[name], location) for name in names if _has_text(fields.get(name))}
        for names in (_PROMPT_FIELDS, _TEXT_FIELDS)
    )
    if numbered_sentences:
        if missing_numbers := sorted(set(range(1, len(numbered_sentences) + 1)) - set(numbered_sentences)):
            raise InputError(f"{location}: the column sentence{missing_numbers[0]} is missing. Add it.")
        cloze_ending = fields.get(f"randomfifthsentencequiz{str(fields.get('answerrightending')).strip()}", "")
        ordered_sentences = [numbered_sentences[number] for number in sorted(numbered_sentences)]
        sentences = _parse_sentences([*ordered_sentences, cloze_ending], location)
        if len(sentences) < _FULL_STORY_SENTENCE_COUNT:
            prompts = {"sentence1": sentences}
        else:  # If the entry also has an output, these columns are the reference story.
            prompts, texts = {}, {f"sentence1 to sentence{len(sentences)}": sentences} | texts
    if len(texts) > 1 and len({normalize_field_name("".join(text)) for text in texts.values()}) > 1:
        raise InputError(f"{location}: {' and '.join(texts)} contain different texts. Keep only the one to be judged.")
    prompt, text = (next(iter(candidates.values()), []) for candidates in (prompts, texts))
    if not prompt and not text:
        raise InputError(f"{location}: no story among {', '.join(fields) or 'its fields'}. Put it under `story`.")
    if prompt and not normalize_field_name("".join(text)).startswith(normalize_field_name("".join(prompt))):
        return prompt + text
    return text


def _has_text(value: Any) -> bool:
    return (isinstance(value, str) or _is_string_list(value)) and bool("".join(value).strip())


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(element, str) for element in value)


def _parse_sentences(value: Any, location: str) -> list[str]:
    if not isinstance(value, str) and not _is_string_list(value):
        raise InputError(f"{location}: a story must be a string or a list of sentences.")
    if sum(map(len, value)) > MAX_STORY_CHARACTERS:
        raise InputError(f"{location}: the story has over {MAX_STORY_CHARACTERS:,} characters. Put one on each line.")
    parts = split_text(value) if isinstance(value, str) else trim_sentences(value)
    if not (sentences := list(map(replace_surrogates, parts))):
        raise InputError(f"{location}: the story is empty. Remove it or fill it in.")
    return sentences
