"""Derives exclusion reasons from a platform's status columns."""

import re

import pandas as pd

from cntrl.common.errors import InputError
from cntrl.common.tables import Table, normalize_column, strip_column_prefix
from evalkit.importing.columns import FALSE_VALUES, TRUE_VALUES, map_unique, parse_timestamps
from evalkit.importing.mapping import ColumnMapping, normalize_value
from evalkit.importing.suggestions import quote_value

MARKED_FOR_REJECTION = "marked for rejection"
NOT_FINISHED = "not finished"

_STATE_COLUMNS = ("assignmentstatus", "submissionstatus", "status")
_FINISHED_COLUMNS = ("finished", "isfinished", "complete", "completed")
_REJECT_COLUMNS = ("reject", "rejected")
_WITHDRAWN_COLUMNS = ("withdrawn", "consentrevoked")
STATUS_COLUMNS = (*_STATE_COLUMNS, *_FINISHED_COLUMNS, *_REJECT_COLUMNS, *_WITHDRAWN_COLUMNS)

_FINISHED_STATES = ("submitted,approved,awaiting review,partially approved,complete,completed,finished,done,ok").split(
    ","
)
_UNFINISHED_STATES = "active,reserved,timed out,started,in progress,incomplete,partial,unfinished,draft".split(",")
_INVALID_STATES = (
    "rejected,returned,withdrawn,consent revoked,screened out,abandoned,expired,cancelled,canceled"
).split(",")
# Qualtrics's `Status` is a response type, exported as a label or as its code.
_RESPONSE_TYPES = {0: "ip address", 4: "imported", 16: "offline", 32: "ex", 48: "ex offline"}
_INVALID_RESPONSE_TYPES = {
    1: "survey preview",
    2: "survey test",
    8: "spam",
    9: "survey preview spam",
    12: "imported spam",
    17: "offline survey preview",
    40: "ex spam",
}


def _format_reason(status: str) -> str:
    return f"status {status.capitalize()}"


def _normalize_status(cell: str) -> str:
    return re.sub(r"(?<=[a-z])[-_](?=[a-z])", " ", normalize_value(cell))


PROVISIONAL_REASONS = (NOT_FINISHED, *map(_format_reason, _UNFINISHED_STATES))
"""Exclusions that end when another copy of the file shows the same answer as finished."""


def read_statuses(table: Table, mapping: ColumnMapping) -> pd.DataFrame:
    """Return each row's exclusion reason (`excluded`, possibly empty) and its flags `finished` and `reject`."""
    assigned_columns = set(map(strip_column_prefix, mapping.get_column_names()))

    def get_columns(names: tuple[str, ...]) -> list[pd.Series]:
        return [
            table.cells[name]
            for name in table.cells
            if normalize_column(name) in names and strip_column_prefix(name) not in assigned_columns
        ]

    def is_marked(cells: pd.Series) -> pd.Series:
        return ~map_unique(cells, normalize_value).isin(FALSE_VALUES)

    is_finished = is_rejected = pd.Series(False, table.cells.index)
    reason_columns = []
    for cells in get_columns(_STATE_COLUMNS):
        known_reasons = _build_status_reasons(has_codes=bool(get_columns(("finished",))))
        reason_columns.append(_look_up_reasons(table, cells, known_reasons | _build_overrides(mapping)))
        is_finished = is_finished | map_unique(cells, _normalize_status).isin(_FINISHED_STATES)
    for cells in get_columns(_FINISHED_COLUMNS):
        known_reasons = dict.fromkeys(FALSE_VALUES, NOT_FINISHED) | dict.fromkeys(["", *TRUE_VALUES], "")
        flags = cells.mask(parse_timestamps(cells).notna(), "true")  # a time of completion
        reason_columns.append(_look_up_reasons(table, flags, known_reasons | _build_overrides(mapping)))
        is_finished = is_finished | (cells != "")
    for cells in get_columns(_WITHDRAWN_COLUMNS):
        reason_columns.append(is_marked(cells).map({True: _format_reason("withdrawn"), False: ""}))
    for cells in get_columns(_REJECT_COLUMNS):
        reason_columns.append((has_mark := is_marked(cells)).map({True: MARKED_FOR_REJECTION, False: ""}))
        is_rejected = is_rejected | has_mark

    final_reasons = pd.Series("", table.cells.index, dtype=object)
    for row_reasons in reason_columns:
        final_reasons = final_reasons.mask(
            (row_reasons != "") & final_reasons.isin(["", *PROVISIONAL_REASONS]), row_reasons
        )
    return pd.DataFrame(
        {"excluded": final_reasons, "finished": is_finished & (final_reasons == ""), "reject": is_rejected}
    )


def _build_status_reasons(has_codes: bool) -> dict[str, str]:
    """Return the exclusion reason for each known status. It is empty if the votes are included."""
    reasons = dict.fromkeys(["", *_FINISHED_STATES, *_RESPONSE_TYPES.values()], "")
    reasons |= {
        name: _format_reason(name)
        for name in (*_UNFINISHED_STATES, *_INVALID_STATES, *_INVALID_RESPONSE_TYPES.values())
    }
    codes = _RESPONSE_TYPES | _INVALID_RESPONSE_TYPES if has_codes else {}
    return reasons | {normalize_value(str(code)): reasons[name] for code, name in codes.items()}


def _build_overrides(mapping: ColumnMapping) -> dict[str, str]:
    included_statuses = {_normalize_status(status): "" for status in mapping.count_status}
    return included_statuses | {_normalize_status(status): _format_reason(status) for status in mapping.exclude_status}


def _look_up_reasons(table: Table, cells: pd.Series, known_reasons: dict[str, str]) -> pd.Series:
    reasons = map_unique(cells, lambda cell: known_reasons.get(_normalize_status(cell)))
    if len(unknown_cells := cells[reasons.isna()]):
        counts = unknown_cells.value_counts()
        values = [f"{quote_value(value)} ({count:,})" for value, count in counts[:20].items()] + ["..."] * (
            len(counts) > 20
        )
        raise InputError(
            f"{table.format_location(unknown_cells.index[0])}: unknown status in `{cells.name}`: "
            f"{', '.join(values)}. Give each with --count-status or --exclude-status, or rename the column if it "
            "contains no status."
        )
    return reasons
