"""Collecting logged warnings, so that a result object can carry them when nothing is printed."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cntrl.common.progress import logger


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            self.messages.append(record.getMessage())


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Yield a list that receives each warning that this thread logs within the block."""
    collector = _WarningCollector()
    logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)
