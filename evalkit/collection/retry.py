"""Retries with exponential backoff, for throttling, server errors and lost responses."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from cntrl.common.errors import InputError

MAX_ATTEMPTS = 12
"""The delays between these attempts add up to about 30 seconds."""

Result = TypeVar("Result")


class TransientError(InputError):
    """A failure that a retry may resolve. The request may or may not have taken effect."""


def call_with_retry(function: Callable[[], Result], max_attempts: int = MAX_ATTEMPTS) -> Result:
    """Call `function`, which must be idempotent, until it raises no `TransientError` or `max_attempts` is reached."""
    for attempt in range(max_attempts - 1):
        try:
            return function()
        except TransientError:
            sleep_before_retry(min(8, 0.1 * 2**attempt) * random.uniform(0.5, 1))
    return function()


def sleep_before_retry(seconds: float) -> None:
    time.sleep(seconds)
