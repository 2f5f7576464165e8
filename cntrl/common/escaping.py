"""Escaping control characters on standard output and standard error, so that user text cannot control a terminal."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from cntrl.common.files import attribute_write_errors

# C0 except tab and line ends, DEL, C1, and the bidirectional embeddings, overrides and isolates.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_NON_PRINTING_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Replace each control character with its Python escape, such as `\x1b`."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def sanitize_line(text: str) -> str:
    """Collapse `text` to one line, and replace its control and bidirectional characters with U+FFFD."""
    return " ".join(_NON_PRINTING_CHARACTER.sub("\ufffd", text).split())


class EscapingStream:
    """A proxy for a text stream that escapes what is written, and names the stream in a storage error."""

    def __init__(self, stream: Any, description: str) -> None:
        self.unescaped_stream, self._description = stream, Path(description)

    def write(self, text: str) -> int:
        with attribute_write_errors(self._description):
            self.unescaped_stream.write(escape_control_characters(text))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        with attribute_write_errors(self._description):
            self.unescaped_stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped_stream, name)


def unwrap_stream(stream: Any) -> Any:
    """Return the stream that is wrapped by any `EscapingStream`, or by the proxy of a Rich progress bar."""
    while wrapped_stream := getattr(stream, "unescaped_stream", None) or getattr(stream, "rich_proxied_file", None):
        stream = wrapped_stream
    return stream


@contextmanager
def escape_standard_streams() -> Iterator[None]:
    stdout: Any = EscapingStream(sys.stdout, "standard output")
    stderr: Any = EscapingStream(sys.stderr, "standard error")
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


@contextmanager
def redirect_user_code_output() -> Iterator[None]:
    """Send both streams to standard error unescaped: the user's own Python code may draw progress bars or colors."""
    stream = sys.stderr
    while isinstance(stream, EscapingStream):
        stream = stream.unescaped_stream
    with redirect_stdout(stream), redirect_stderr(stream):
        yield
