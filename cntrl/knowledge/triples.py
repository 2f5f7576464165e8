"""Knowledge files: triples in the common ConceptNet layouts, or one sentence per line."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

from cntrl.common.delimited import detect_layout, split_line
from cntrl.common.errors import InputError
from cntrl.common.files import open_text
from cntrl.knowledge.templates import is_relation, render_triple

MAX_FACT_CHARACTERS = 1_000
_SAMPLE_LINE_COUNT = 200
_MAX_TITLE_LINE_COUNT = 5
_COLUMN_NAMES = ("relation", "head", "tail")
_RELATION_HEADERS = {"relation", "rel", "predicate"}
_SPACED_RELATION_PATTERN = re.compile(r" +(/r/\S+) +")
_FALSE_LABEL_PATTERN = re.compile(r"0+(?:[.,]0*)?(?:e[+-]?\d+)?|-\d.*|false|no", re.IGNORECASE)

LineSplitter = Callable[[str], list[str]]


def read_facts(path: Path) -> dict[str, str]:
    """Map each distinct knowledge sentence in the file to the words that keywords are matched against."""
    with open_text(path) as stream:
        stripped_lines = enumerate((line.strip(" \n") for line in stream), 1)
        remaining_lines = (numbered_line for numbered_line in stripped_lines if numbered_line[1].strip("\t,;"))
        sample = list(islice(remaining_lines, _SAMPLE_LINE_COUNT))
        lines = chain(sample, remaining_lines)
        if layout := _detect_triple_layout(path, [line[:MAX_FACT_CHARACTERS] for _, line in sample]):
            facts = dict(_parse_triples(path, lines, *layout))
        else:
            facts = {sentence: sentence for sentence in (" ".join(line.split()) for _, line in lines)}
    if not facts:
        raise InputError(
            f"{path} contains no true English facts. Give `relation<TAB>head<TAB>tail`, or one sentence per line."
        )
    if len(longest_fact := max(facts, key=len)) > MAX_FACT_CHARACTERS:
        raise InputError(
            f"{path}: the fact {longest_fact[:40]!r}... has over {MAX_FACT_CHARACTERS:,} characters. Split it."
        )
    return facts


def _detect_triple_layout(path: Path, sample: Sequence[str]) -> tuple[LineSplitter, Sequence[int]] | None:
    """Return the line splitter and the column indices of relation, head and tail, or `None` for plain sentences."""
    delimiter, _ = detect_layout(path, sample, _score_triple_row)
    splitters = _split_at_tabs, _SPACED_RELATION_PATTERN.split, partial(split_line, delimiter=delimiter)
    for split_cells in splitters:
        rows = [cells for line in sample if len(cells := split_cells(line)) >= 3]
        if 2 * len(rows) < len(sample) or not rows:
            continue
        header = [cell.strip().lower() for cell in rows[0]]
        header = ["relation" if name in _RELATION_HEADERS else name for name in header]
        if set(header).issuperset(_COLUMN_NAMES):
            return split_cells, [header.index(name) for name in _COLUMN_NAMES]
        relation_counts = [sum(is_relation(cells[index].strip(' "')) for cells in rows) for index in (0, 1)]
        if "relation" in header[:2]:
            relation_index = header.index("relation")
        elif 2 * max(relation_counts) >= len(rows):
            relation_index = relation_counts.index(max(relation_counts))
        elif split_cells is _split_at_tabs:  # Custom relations: there are fewer distinct relations than heads.
            relation_index = min((1, 0), key=lambda index: len({cells[index] for cells in rows}))
        else:
            continue
        return split_cells, (relation_index, 1 - relation_index, 2)
    return None


def _score_triple_row(line_number: int, cells: Sequence[str]) -> int:
    return len(cells) >= 3 and any(is_relation(cell) or cell.strip().lower() in _RELATION_HEADERS for cell in cells)


def _split_at_tabs(line: str) -> list[str]:
    return line.split("\t")


def _parse_triples(
    path: Path, lines: Iterator[tuple[int, str]], split_cells: LineSplitter, column_indices: Sequence[int]
) -> Iterator[tuple[str, str]]:
    """Yield the sentence, and the head and tail words, of each true English triple."""
    get_triple, label_index = itemgetter(*column_indices), max(column_indices) + 1
    has_started = False
    for line_number, line in lines:
        cells = [cell.strip(' "') for cell in split_cells(line)]
        if len(cells) < label_index or not all(triple := get_triple(cells)):
            if not has_started and line_number <= _MAX_TITLE_LINE_COUNT:
                continue
            raise InputError(f"{path}, line {line_number}: a triple needs three cells. The file may be truncated.")
        has_started = True
        if cells[0].startswith("/a/") and len(cells) > 3:  # ConceptNet 5: edge, relation, head, tail, details
            relation, head, tail, label = *cells[1:4], ""
        else:
            relation, head, tail = triple
            label = cells[label_index] if len(cells) > label_index else ""
        if relation.lower() in _RELATION_HEADERS or _FALSE_LABEL_PATTERN.fullmatch(label):
            continue
        if (head := _parse_english_term(head)) and (tail := _parse_english_term(tail)):
            yield render_triple(relation, head, tail), f"{head} {tail}"


def _parse_english_term(term: str) -> str:
    """Return the words of `term`, or an empty string if it is a URL or in another language."""
    if term.startswith("/c/en/"):
        term = term.split("/")[3]
    elif term.startswith("/c/") or "://" in term:
        return ""
    return " ".join(term.replace("_", " ").lower().split())
