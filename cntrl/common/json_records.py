"""Records in JSON and JSON Lines files. This module does not import pandas."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from cntrl.common.errors import InputError
from cntrl.common.files import get_format_suffix, open_text, parse_json, read_json

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


def is_json(path: Path, lines: Iterable[str]) -> bool:
    """Return whether the suffix of `path`, or the beginning of its `lines`, indicates JSON or JSON Lines."""
    if get_format_suffix(path) in (".json", *JSON_LINES_SUFFIXES):
        return True
    return bool(re.match(r'\s*(\{|\[\s*["{\[])', "".join(islice(filter(str.strip, lines), 2))))


def parse_json_lines(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Yield the line number and the value of each non-blank line."""
    for line_number, line in enumerate(lines, 1):
        if line.strip():
            yield line_number, parse_json(line.removesuffix("\n"), path, line_number)


def read_json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    """Stream `parse_json_lines` over a file."""
    with open_text(path) as stream:
        yield from parse_json_lines(path, stream)


def read_json_records(path: Path, nested_path: str = "") -> Iterable[Any]:
    """Read a JSON list, or one record for each leaf at `nested_path`, such as `{id}.gen.{system}.score.{slot}`."""
    document = read_json(path)
    if nested_path:
        return _expand_nested(path, document, nested_path.split("."), {})
    if not isinstance(document, list):
        raise InputError(f"{path} is not a list of records. Describe its layout with `nested` in a mapping file.")
    return document


def flatten_record(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and the value of each leaf of `record`."""
    stack = [("", record)]
    while stack:
        prefix, fields = stack.pop()
        for name, value in fields.items():
            if isinstance(value, dict) and value:
                stack.append((f"{prefix}{name}.", value))
            else:
                yield f"{prefix}{name}", value


def _expand_nested(path: Path, node: Any, steps: Sequence[str], record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield a record for each leaf, with a field for each `{name}` in `steps` and each ancestor's scalar fields."""
    if not steps:
        yield record | (node if isinstance(node, dict) else {"value": node})
        return
    step, children = steps[0], dict(enumerate(node)) if isinstance(node, list) else node
    if not isinstance(children, dict) or not (step.startswith("{") or step in children):
        raise InputError(
            f"{path} has nothing at `{step}` for {record or 'its top level'}. Correct `nested` in the mapping file."
        )
    if step.startswith("{"):
        for key, child in children.items():
            yield from _expand_nested(path, child, steps[1:], record | {step.strip("{}"): key})
    else:
        scalars = {key: value for key, value in children.items() if not isinstance(value, dict | list)}
        yield from _expand_nested(path, children[step], steps[1:], scalars | record)
