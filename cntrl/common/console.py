"""The Rich console of both command lines. Importing Rich is slow, so commands import this module when they run."""

import sys
from collections.abc import Iterable
from typing import Any

from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.text import Text

from cntrl.common.escaping import escape_control_characters, unwrap_stream


class EscapingConsole(Console):
    """Writes its own styles to the terminal, and treats all content as text: no markup, emoji codes or controls."""

    def __init__(self, *, stderr: bool = False, width: int | None = None) -> None:
        stream = unwrap_stream(sys.stderr if stderr else sys.stdout)
        super().__init__(file=stream, width=width, markup=False, emoji=False, highlight=False)

    def render_str(self, text: str, **options: Any) -> Text:
        """Escaping before layout keeps table columns aligned."""
        return super().render_str(escape_control_characters(text), **options)

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else segment._replace(text=escape_control_characters(segment.text))
