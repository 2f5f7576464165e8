"""Formatting of values in messages."""

import re
from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or the plural of `noun`, such as `1,200 stories`."""
    plural_noun = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"
    return f"{count:,} {noun if count == 1 else plural_noun}"


def format_list(parts: Iterable[str], conjunction: str = "and") -> str:
    """Join `parts` as in `a, b and c`. No parts give an empty string."""
    *leading_parts, last_part = list(parts) or [""]
    return f"{', '.join(leading_parts)} {conjunction} {last_part}" if leading_parts else last_part
