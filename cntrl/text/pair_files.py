"""Files of posts and responses, or of story contexts and endings."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cntrl.common.delimited import NO_DELIMITER, Row, get_row_width, parse_rows_leniently, split_literally, unquote_cell
from cntrl.common.errors import InputError
from cntrl.common.files import get_format_suffix, read_lines
from cntrl.common.formatting import format_count
from cntrl.common.json_records import is_json
from cntrl.common.kinds import Kind
from cntrl.text.entries import (
    HEADER_SEARCH_LINE_COUNT,
    Entries,
    get_header_names,
    locate_header,
    normalize_field_name,
    number_nonblank_lines,
    parse_json_entries,
    parse_table_entries,
)
from cntrl.text.exchanges import (
    CONTEXT_FIELDS,
    END_OF_TURN,
    REPLY_FIELDS,
    Exchange,
    build_exchange,
    parse_exchanges,
    parse_text,
    split_story,
)
from cntrl.text.stories import read_stories

_ALIGNED_SUFFIX_PATTERN = re.compile(r"\.(post|response)(\.gz)?$", re.IGNORECASE)
_TABLE_SUFFIXES = (".csv", ".tsv")


def get_aligned_sources(source: str) -> list[str]:
    """Return the names of the `.post` and `.response` files if `source` is one of them, or else an empty list."""
    match = _ALIGNED_SUFFIX_PATTERN.search(source)
    if not match:
        return []
    suffixes = ("POST", "RESPONSE") if match[1].isupper() else ("post", "response")
    return [f"{source[: match.start()]}.{suffix}{match[2] or ''}" for suffix in suffixes]


def read_exchanges(path: Path, kind: Kind) -> list[Exchange]:
    """Read every exchange in file order. Adjacent dialogue turns form an exchange, and a reply may be empty."""
    if aligned_paths := list(map(Path, get_aligned_sources(str(path)))):
        context_path, reply_path = aligned_paths
        if context_path.exists() and reply_path.exists():
            return read_aligned_files(context_path, reply_path, kind)
        if path == reply_path:
            raise InputError(f"{path} needs {context_path.name} beside it, with a {kind.prompt_noun} on each line.")
    lines = read_lines(path)
    entries = _parse_entries(path, lines, kind)
    if entries is None and kind.is_dialogue:
        if get_format_suffix(path) in _TABLE_SUFFIXES and lines:
            raise InputError(f"{path} has no header with a `post` column, and is not tab-separated. Add the header.")
        entries = (
            (f"{path}, line {line_number}", {"post": unquote_cell(line)})
            for line_number, line in number_nonblank_lines(lines)
        )
    exchanges = [exchange for location, entry in entries or () for exchange in parse_exchanges(entry, kind, location)]
    if not exchanges and kind.is_dialogue:
        raise InputError(f"{path} contains no posts. Put `post<TAB>response` on each line.")
    return exchanges or [split_story(story.sentences, story.system) for story in read_stories(path)]


def read_plain_replies(path: Path, kind: Kind) -> list[str] | None:
    """Read a file that has only one reply per line. Return `None` if it has another layout."""
    lines = read_lines(path)
    numbered_lines = list(enumerate(lines, 1))
    if lines and normalize_field_name(lines[0]) in REPLY_FIELDS and lines[0].strip('" ')[-1].isalnum():
        rows = parse_rows_leniently(numbered_lines[1:], NO_DELIMITER)
        return [parse_text(cells, f"{path}, line {line_number}") for line_number, cells in rows]
    if aligned_sources := get_aligned_sources(str(path)):
        is_plain = not all(Path(source).exists() for source in aligned_sources)
    else:
        is_plain = get_format_suffix(path) not in _TABLE_SUFFIXES and _parse_entries(path, lines, kind) is None
        if is_plain and not kind.is_dialogue:  # unless most lines are whole stories
            exchanges = read_exchanges(path, kind)
            is_plain = 2 * sum(bool(exchange.reply) for exchange in exchanges) <= len(exchanges)
    if not is_plain:
        return None
    return [parse_text(line, f"{path}, line {line_number}") for line_number, line in numbered_lines]


def read_aligned_files(context_path: Path, reply_path: Path, kind: Kind) -> list[Exchange]:
    """Pair each line of `context_path` with the same line of `reply_path`."""
    contexts, replies = read_lines(context_path), read_lines(reply_path)
    for lines, other_lines in ((contexts, replies), (replies, contexts)):
        while len(lines) > len(other_lines) and not lines[-1].strip():
            lines.pop()
    if len(contexts) != len(replies) or not contexts:
        raise InputError(
            f"{context_path} has {len(contexts):,} lines and {reply_path} has {len(replies):,}. "
            "Each needs one line per pair."
        )
    return [
        build_exchange(
            context.split("\t") if "\t" in context else context, reply, kind, f"{context_path}, line {line_number}"
        )
        for line_number, (context, reply) in enumerate(zip(contexts, replies, strict=True), 1)
        if context.strip() or reply.strip()
    ]


def _parse_entries(path: Path, lines: Sequence[str], kind: Kind) -> Entries | None:
    """Return `None` for plain lines and for the layouts that only `read_stories` parses."""
    if is_json(path, lines):
        return parse_json_entries(path, lines)
    numbered_lines = number_nonblank_lines(lines)
    if header_location := locate_header(path, lines, _is_exchange_header):
        header_line, delimiter = header_location
        if delimiter != "\t":
            return parse_table_entries(path, lines, header_line, delimiter)
        header_text = lines[header_line - 1]
        body = [(number, line) for number, line in numbered_lines if number > header_line and line != header_text]
        return _parse_tab_separated(path, body, header_text.rstrip().split("\t"))
    if kind.is_dialogue and any(END_OF_TURN in line for line in lines):
        return ((f"{path}, line {line_number}", line.split(END_OF_TURN)) for line_number, line in numbered_lines)
    # The majority of lines decides: a title has no tab, a reply may contain tabs, and a story has one per sentence.
    tab_counts = [line.strip().count("\t") or int("\t" in line) for _, line in numbered_lines]
    if 2 * sum(count == 1 or (count > 1 and kind.is_dialogue) for count in tab_counts) < max(1, len(numbered_lines)):
        return None
    first_lines = numbered_lines[:HEADER_SEARCH_LINE_COUNT]
    start = next((index for index, (_, line) in enumerate(first_lines) if "\t" in line.strip()), 0)
    return _parse_tab_separated(path, numbered_lines[start:], ["post", "response"])


def _is_exchange_header(line: str, cells: list[str]) -> bool:
    names = get_header_names(cells)
    # "Post, please" and "Message<TAB>What message?" are dialogue.
    has_only_names = all(cell[-1].isalnum() for cell in cells) and ", " not in line
    return not names.isdisjoint(CONTEXT_FIELDS) and (has_only_names or not names.isdisjoint(REPLY_FIELDS))


def _parse_tab_separated(path: Path, lines: Sequence[tuple[int, str]], columns: list[str]) -> Entries:
    """Parse one row per line. Quoted cells may span tabs and lines only if some line is not a valid row."""
    has_tabs = any("\t" in line.strip() for _, line in lines)

    def is_valid_row(cells: list[str]) -> bool:
        if len(cells) > len(columns):
            return get_row_width(cells) <= len(columns)
        return len(cells) > 1 or not has_tabs

    if all(is_valid_row(line.split("\t")) for _, line in lines):
        rows: Iterator[Row] = ((line_number, split_literally(line, "\t")) for line_number, line in lines)
    else:
        rows = parse_rows_leniently(lines, "\t")
    for line_number, cells in rows:
        if not is_valid_row(cells):
            raise InputError(
                f"{path}, line {line_number} has {format_count(len(cells), 'cell')}, expected {len(columns)}. "
                "Put one tab between a post and its response, or name the columns `post` and `response`."
            )
        while cells and not cells[-1].strip():
            cells.pop()
        yield f"{path}, line {line_number}", dict(zip(columns, cells, strict=False))
