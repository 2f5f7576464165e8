"""Delimited text (CSV, TSV): delimiter and header detection, row parsing and row validation.

The readers of votes, stories, dialogue and knowledge triples all use this module. It does not import pandas.
"""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
"""The delimiter of a single-column table, whose cells may contain unquoted commas."""
HEADER_SEARCH_ROW_COUNT = 30
MAX_CELL_CHARACTERS = 10_000_000

Row = tuple[int, list[str]]
"""The number of a row's first line, and its cells."""
RowScorer = Callable[[int, Sequence[str]], int]
"""Maps a line number and its cells to a score. The header has the highest score; 0 means no evidence."""


class Header(NamedTuple):
    """The highest-scoring row of a table. A `score` of 0 means that no row was recognized."""

    score: int = 0
    width: int = 0
    line_number: int = 0
    cells: Sequence[str] = ()


def detect_layout(
    path: Path, lines: Sequence[str], score_row: RowScorer, delimiters: str = DELIMITERS
) -> tuple[str, Header]:
    """Return the delimiter and the header of the table that begins with `lines`.

    `delimiters` are ranked by their header's score, then by the number of rows of equal length, then by that length.
    """

    def evaluate_delimiter(delimiter: str) -> tuple[tuple[int, int, int], str, Header]:
        rows = list(islice(parse_rows(path, lines, delimiter, strict=False), HEADER_SEARCH_ROW_COUNT))
        header = find_header(rows, score_row)
        lengths = Counter(len(cells) for _, cells in rows if len(cells) > 1 and header.width > 1)
        row_count, length = max(((count, length) for length, count in lengths.items()), default=(0, 0))
        return (header.score, row_count, length), delimiter, header

    _, delimiter, header = max(map(evaluate_delimiter, delimiters), key=lambda candidate: candidate[0])
    return delimiter if len(header.cells) > 1 else NO_DELIMITER, header


def find_header(rows: Iterable[Row], score_row: RowScorer) -> Header:
    """Return the first of `rows` with the highest score. The wider row wins a tie, because a title has few cells."""
    candidates = (
        Header(score_row(line_number, cells), get_row_width(cells), line_number, cells)
        for line_number, cells in islice(rows, HEADER_SEARCH_ROW_COUNT)
    )
    return max(candidates, key=lambda header: (header.score, header.width), default=Header())


def get_row_width(cells: Sequence[str]) -> int:
    """Return the number of cells, not counting blank cells at the end."""
    return max((width for width, cell in enumerate(cells, 1) if cell.strip()), default=0)


def parse_rows(
    path: Path,
    lines: Iterable[str],
    delimiter: str,
    *,
    first_line: int = 1,
    strict: bool = True,
    skip_initial_space: bool = True,
) -> Iterator[Row]:
    """Yield the non-blank rows of `lines`. If `strict` is set, invalid quoting raises `InputError`."""
    reader = _create_reader(lines, delimiter, strict=strict, skipinitialspace=skip_initial_space)
    line_number = first_line
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line_number, cells
            line_number = first_line + reader.line_num
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}, line {line_number} is not valid CSV ({error}). It is truncated or has an unclosed quote."
            ) from error


def validate_rows(
    path: Path, rows: Iterable[Row], header: list[str], *, pad_short_rows: bool, unit: str = "line"
) -> Iterator[Row]:
    """Yield `rows` with one cell per `header` cell, skipping the repeated headers of concatenated files."""
    width = len(header)
    for line_number, cells in rows:
        if len(cells) != width:
            is_long = get_row_width(cells) > width
            if is_long or (len(cells) < width and not pad_short_rows):
                advice = "Quote cells that contain the delimiter." if is_long else "The file may be truncated."
                raise InputError(
                    f"{path}, {unit} {line_number} has {format_count(len(cells), 'cell')}, "
                    f"but the header has {width}. {advice}"
                )
            cells = cells[:width] + [""] * (width - len(cells))
        if cells != header:
            yield line_number, cells


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line, tolerating invalid quoting. A cell of over `MAX_CELL_CHARACTERS` gives no cells."""
    try:
        return next(_create_reader([line], delimiter))
    except csv.Error:
        return []


def split_literally(line: str, delimiter: str) -> list[str]:
    """Split at every delimiter. Quotation marks are text, unless they enclose a whole cell."""
    cells = line.split(delimiter)
    return list(map(unquote_cell, cells)) if '"' in line else cells


def unquote_cell(cell: str) -> str:
    """Return the content of a validly quoted `cell`, and any other `cell` unchanged."""
    if (stripped_cell := cell.strip()).startswith('"'):
        with suppress(csv.Error):
            return "".join(next(_create_reader([stripped_cell], NO_DELIMITER, strict=True)))
    return cell


def parse_rows_leniently(lines: Iterable[tuple[int, str]], delimiter: str) -> Iterator[Row]:
    """Like `split_literally` on each of the numbered `lines`, but a quoted cell may contain delimiters and newlines."""
    line_numbers: list[int] = []
    fragments: list[str] = []  # Each ends in `delimiter` or a newline.
    for line_number, line in lines:
        *leading_texts, last_text = line.split(delimiter)
        fragments += [*(text + delimiter for text in leading_texts), last_text + "\n"]
        line_numbers += [line_number] * (len(leading_texts) + 1)

    row_start, index, cells = 0, 0, []
    while index < len(fragments):
        cell, fragment_count = unquote_cell(fragments[index][:-1]), 1
        if fragments[index].lstrip(" ").startswith('"'):
            remaining_fragments = map(fragments.__getitem__, range(index, len(fragments)))
            reader = _create_reader(remaining_fragments, delimiter, strict=True, skipinitialspace=True)
            with suppress(csv.Error):
                cell, fragment_count = next(reader)[0], reader.line_num
        cells.append(cell)
        index += fragment_count
        if fragments[index - 1].endswith("\n"):
            yield line_numbers[row_start], cells
            row_start, cells = index, []


def _create_reader(lines: Iterable[str], delimiter: str, **options: Any) -> Any:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    return csv.reader(lines, delimiter=delimiter, **options)
