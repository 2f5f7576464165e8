"""Converts result objects to JSON values and to DataFrames, which have the same keys."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any, get_args

import pandas as pd

from evalkit.analysis.results import IntervalEstimate, TestResult

_INLINED_FIELDS = ("tally", "outcome")
"""Fields whose own fields are written into the parent object."""


def to_json(value: Any) -> Any:
    """Convert a result object, or a list of them, to new plain lists and dictionaries."""
    if isinstance(value, list):
        return [to_json(element) for element in value]
    if isinstance(value, dict):
        return {str(key): to_json(element) for key, element in value.items()}
    if isinstance(value, Enum):
        return value.value
    if not is_dataclass(value):
        return value
    json_object: dict[str, Any] = {}
    for field in fields(value):
        field_value = to_json(getattr(value, field.name))
        json_object |= field_value if field.name in _INLINED_FIELDS else {field.name: field_value}
    return json_object | {"verdict": value.verdict} if isinstance(value, TestResult) else json_object


def to_frame(records: Sequence[Any], record_type: type) -> pd.DataFrame:
    """One row for each record, with its JSON keys as columns even if there are no `records`.

    An `IntervalEstimate` field `x` becomes the float columns `x`, `x_ci_low` and `x_ci_high`.
    """
    frame = pd.DataFrame(to_json(list(records)), columns=_list_json_keys(record_type))
    for field in fields(record_type):
        if IntervalEstimate in (field.type, *get_args(field.type)):
            index, intervals = frame.columns.get_loc(field.name), frame.pop(field.name)
            columns = {field.name: "estimate", f"{field.name}_ci_low": "ci_low", f"{field.name}_ci_high": "ci_high"}
            for offset, (column, key) in enumerate(columns.items()):
                values = [interval and interval[key] for interval in intervals]
                frame.insert(index + offset, column, pd.Series(values, dtype=float))
    return frame


def _list_json_keys(record_type: Any) -> list[str]:
    keys = []
    for field in fields(record_type):
        keys += _list_json_keys(field.type) if field.name in _INLINED_FIELDS else [field.name]
    return [*keys, "verdict"] if record_type is TestResult else keys
