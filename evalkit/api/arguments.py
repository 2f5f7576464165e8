"""Conversion of arguments that take either one value or several."""

from collections.abc import Iterable
from typing import TypeVar

Value = TypeVar("Value")


def to_list(values: str | Iterable[Value] | None) -> list[str | Value]:
    """Return `values` as a list. A string is one value, and None is no value."""
    if values is None:
        return []
    return [values] if isinstance(values, str) else list(values)
