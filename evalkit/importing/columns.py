"""Column lookup by name, and parsers for platform-specific cell formats."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from cntrl.common.errors import InputError
from cntrl.common.tables import Table, TableRequest, build_table_from_records, normalize_column, strip_column_prefix
from evalkit.importing.mapping import normalize_value

DEFAULT_COLUMNS = {
    "item": ["HITId", "item", "item_id"],
    "rater": ["WorkerId", "worker", "rater", "rater_id", "annotator", "annotator_id", "participant_id", "PROLIFIC_PID"],
    "system": ["system", "model"],
    "system_a": ["system_a", "model_a", "system1", "model1"],
    "system_b": ["system_b", "model_b", "system2", "model2"],
    "task": ["task"],
    "prompt": ["prompt_id"],
    "seconds": ["WorkTimeInSeconds", "seconds"],
    "submitted_at": ["SubmitTime", "submitted_at"],
    "reward": ["Reward"],
    "assignment": ["AssignmentId"],
    "status": ["AssignmentStatus", "status"],
}
"""For each role, the columns that are used if the mapping names none."""

TASK_ANSWERS_COLUMN = "Answer.taskAnswers"
TRUE_VALUES = {"true", "on", "yes", normalize_value("1"), "wahr", "vrai"}
FALSE_VALUES = {"false", "off", "no", normalize_value("0"), "falsch", "faux", ""}
_UTC_OFFSETS = {"PDT": "-0700", "PST": "-0800", "UTC": "+0000", "GMT": "+0000"}
_STRING_OR_CONSTANT_PATTERN = re.compile(r'"(?:[^"\\]|\\.)*"?|True|False|None')
_JSON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}


def find_column(table: Table, name: str) -> str | None:
    """Match `name` exactly, or else after `normalize_column`, or else after `strip_column_prefix`."""
    for normalize_spelling in (str, normalize_column, strip_column_prefix):
        matches = [column for column in table.cells if normalize_spelling(column) == normalize_spelling(name)]
        if len(matches) > 1:
            raise InputError(f"{table.path}: `{name}` could be `{matches[0]}` or `{matches[1]}`. Give the full name.")
        if matches:
            return matches[0]
    return None


def require_column(table: Table, name: str) -> str:
    """Return `find_column(table, name)`, or raise an `InputError` that lists similar columns."""
    if column := find_column(table, name):
        return column
    suggestions = get_close_matches(name, table.columns, 5) or table.columns[:40]
    raise InputError(
        f"{table.path} has no column `{name}`. It has: {', '.join(column[:60] for column in suggestions)}."
    )


def find_default_column(table: Table, role: str) -> str | None:
    """Return the first of `DEFAULT_COLUMNS[role]` that `table` has."""
    # Only systems and prompts are HIT inputs: `Input.worker` or `Answer.status` has another meaning.
    prefixes = ("", "input.") if role.startswith(("system", "prompt")) else ("",)
    columns = {normalize_column(column): column for column in table.cells}
    names = (prefix + normalize_column(name) for name in DEFAULT_COLUMNS[role] for prefix in prefixes)
    return next((columns[name] for name in names if name in columns), None)


def map_unique(cells: pd.Series, function: Callable[[str], Any]) -> pd.Series:
    """Return `cells.map(function)`, calling `function` once for each distinct value."""
    codes, values = pd.factorize(cells)
    return pd.Series(np.array([function(value) for value in values], dtype=object)[codes], cells.index, dtype=object)


def read_answers(table: Table, name: str) -> pd.Series:
    """Return the column `name`, or the checked option of the radio button columns `name.*`."""
    stem = name.removesuffix(".*")
    option_columns = [
        column for column in table.cells if strip_column_prefix(column).rpartition(".")[0] == strip_column_prefix(stem)
    ]
    if not option_columns or (stem == name and find_column(table, name)):
        cells = table.cells[require_column(table, name)]
        return cells.mask(cells == "{}", "")  # MTurk writes `{}` for an empty field.
    if len(option_columns) == 1 and option_columns[0].endswith(".label"):  # a <crowd-classifier>
        return table.cells[option_columns[0]]

    states = pd.DataFrame({column: map_unique(table.cells[column], normalize_value) for column in option_columns})
    is_checked = states.isin(TRUE_VALUES)
    if (is_invalid := ~(is_checked | states.isin(FALSE_VALUES)).all(axis=1)).any():
        raise InputError(
            f"{table.format_location(is_invalid.idxmax())}: the columns `{stem}.*` must each contain True or False."
        )
    if (is_ambiguous := is_checked.sum(axis=1) > 1).any():
        raise InputError(
            f"{table.format_location(is_ambiguous.idxmax())}: more than one of `{stem}.*` is True. Keep only one."
        )
    options = map_unique(is_checked.idxmax(axis=1), lambda column: column.rpartition(".")[2])
    return options.where(is_checked.any(axis=1), "")


def expand_task_answers(table: Table, request: TableRequest) -> Table:
    """Replace the JSON column of a <crowd-form> by one `Answer.*` column for each field."""
    if not (column := find_column(table, TASK_ANSWERS_COLUMN)):
        return table
    records = (
        (line_number, {"Answer": _parse_task_answers(table, line_number, cell)})
        for line_number, cell in table.cells[column].items()
    )
    answer_table = build_table_from_records(table.path, records, request)
    new_cells = answer_table.cells.drop(columns=table.columns, errors="ignore")
    return replace(
        table, columns=table.columns + answer_table.columns, cells=table.cells.drop(columns=column).join(new_cells)
    )


def _parse_task_answers(table: Table, line_number: int, cell: str) -> dict[str, Any]:
    """Parse a JSON list of one object. Some published files spell JSON's constants `True`, `False` and `None`."""
    text = _STRING_OR_CONSTANT_PATTERN.sub(lambda match: _JSON_CONSTANTS.get(match[0], match[0]), cell or "[{}]")
    with suppress(ValueError, RecursionError):
        match json.loads(text):
            case [dict() as answers]:
                return answers
    raise InputError(
        f"{table.format_location(line_number)}: `{TASK_ANSWERS_COLUMN}` is not a JSON list of one object. "
        "Restore the cell from the original batch file, or write it with `json.dumps`."
    )


def parse_amounts(cells: pd.Series) -> pd.Series:
    """Parse durations and rewards such as `83`, `$0.20` or `0,20 €`. Other values give NaN, as does `1,200`."""

    def parse_amount(cell: str) -> float:
        match = re.fullmatch(r"\D{0,4}(?![1-9]\d{0,2},\d{3}\b)(\d+(?:[.,]\d+)?(?:[eE][-+]?\d\d?)?)\D{0,8}", cell)
        return float(match[1].replace(",", ".")) if match else np.nan

    return map_unique(cells, parse_amount).astype(float)


def parse_timestamps(cells: pd.Series) -> pd.Series:
    """Parse ISO 8601 or MTurk's `Thu Sep 22 21:46:25 PDT 2016` into epoch seconds. Other values give NaN."""
    texts = map_unique(cells, lambda cell: re.sub("|".join(_UTC_OFFSETS), lambda match: _UTC_OFFSETS[match[0]], cell))
    epoch = pd.Timestamp(0, tz="UTC")
    mturk_seconds, iso_seconds = (
        (pd.to_datetime(texts, format=time_format, errors="coerce", utc=True) - epoch).dt.total_seconds()
        for time_format in ("%a %b %d %H:%M:%S %z %Y", "ISO8601")
    )
    return mturk_seconds.fillna(iso_seconds)
