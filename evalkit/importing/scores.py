"""Reads a user's table of per-output metric scores, for `evalkit correlate --scores`."""

import math
from collections import Counter
from collections.abc import Container, Mapping
from pathlib import Path

import pandas as pd

from cntrl.common.errors import InputError
from cntrl.common.tables import MAX_ROW_COUNT, Table, TableRequest, read_table, strip_column_prefix
from evalkit.importing.columns import find_column
from evalkit.importing.conversion import normalize_id
from evalkit.importing.mapping import normalize_name
from evalkit.importing.suggestions import quote_value

_ID_COLUMNS = ("story_id", "id", "item", "item_id", "prompt_id")
_MISSING_VALUES = ("", "na", "n/a", "nan", "null", "none")


def read_scores(path: Path, output_keys: Mapping[tuple[str, str], str], output_ids: Container[str]) -> pd.DataFrame:
    """Return the numeric columns of the file at `path`, indexed by output key.

    `output_keys` maps a system and an item to an output's key. An item in `output_ids` identifies its output whatever
    the row's system. Rows that match no output are ignored.
    """
    column_names = {strip_column_prefix(name) for name in ("system", *_ID_COLUMNS)}
    table = read_table(path, TableRequest(column_names, sample_size=MAX_ROW_COUNT + 1))
    id_columns = [column for name in _ID_COLUMNS if (column := find_column(table, name))]
    if not id_columns:
        raise InputError(f"{path} needs a column that names each output: `story_id`, or `item` with `system`.")
    system_column = find_column(table, "system")
    systems = table.cells[system_column] if system_column else [""] * len(table.cells)

    system_counts = Counter(item for _, item in output_keys)
    keys_by_name = {(normalize_name(system), item): key for (system, item), key in output_keys.items()}
    keys_by_unique_item = {item: key for (_, item), key in output_keys.items() if system_counts[item] == 1}

    def find_key(system: str, item: str) -> str | None:
        fallback_key = keys_by_unique_item.get(item) if not system or item in output_ids else None
        return keys_by_name.get((normalize_name(system), item), fallback_key)

    candidate_keys = [
        pd.Series(list(map(find_key, systems, map(normalize_id, table.cells[column]))), table.cells.index)
        for column in id_columns
    ]
    keys = max(candidate_keys, key=pd.Series.count).dropna()
    if keys.empty:
        raise InputError(
            f"{path} names none of the study's outputs. Its `system` and `{id_columns[0]}` must match the systems and "
            "items in `evalkit export-votes`."
        )
    if keys.duplicated().any():
        location = table.format_location(keys.duplicated().idxmax())
        raise InputError(f"{location} scores an output a second time. Keep one row for each output.")
    columns = {name: _parse_scores(table, name) for name in table.cells if name not in (*id_columns, system_column)}
    scores = pd.DataFrame(columns, table.cells.index).loc[keys.index].set_axis(keys).dropna(axis=1, how="all")
    if scores.empty:
        raise InputError(f"{path} has no numeric column. Add one for each metric.")
    return scores


def _parse_scores(table: Table, column: str) -> pd.Series:
    """A mostly non-numeric `column` is not a metric and gives NaN. A mostly numeric one must have no invalid cell."""
    cells = table.cells[column]
    numbers = pd.to_numeric(cells.str.replace(",", ".").str.replace("−", "-"), errors="coerce").astype(float)
    numbers = numbers.where(numbers.abs() < math.inf)
    invalid_cells = cells[numbers.isna() & ~cells.str.lower().isin(_MISSING_VALUES)]
    if len(invalid_cells) > numbers.count():
        return numbers * math.nan
    if cells.str.contains(",").any() and cells.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}|[^,]*").all():
        invalid_cells = cells[cells.str.contains(",")]  # the comma could separate thousands or decimals
    if len(invalid_cells):
        location, value = table.format_location(invalid_cells.index[0]), quote_value(invalid_cells.iloc[0])
        raise InputError(f"{location}: write {value} in `{column}` as a number like 1200.5.")
    return numbers
