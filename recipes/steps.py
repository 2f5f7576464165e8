"""Running `cntrl` and `evalkit` commands as resumable steps, and formatting their results."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cntrl.common.errors import InputError
from cntrl.common.files import read_json, write_text
from cntrl.common.progress import logger


class StepRunner:
    """Runs each named step once. `launcher`, such as `torchrun --nproc-per-node 8`, starts the distributed steps."""

    def __init__(self, output_directory: Path, launcher: str = "") -> None:
        self._record_directory, self._launcher = output_directory / "done", shlex.split(launcher)

    def run_step(self, name: str, *command: object, distributed: bool = False, memory_options: str = "") -> None:
        """Run `python -m COMMAND`, unless the step `name` has finished.

        `memory_options` do not affect the result, so they are not recorded and may change between runs.
        """
        arguments = list(map(str, command))
        if record := self.read_record(name):
            if record["command"] != arguments:
                raise InputError(f"The step {name} was run as `{shlex.join(record['command'])}`. Use a new --out.")
            return
        logger.info(f"\n[{name}] {shlex.join(arguments)}")
        start_time = time.monotonic()
        launcher = self._launcher if distributed and self._launcher else [sys.executable]
        command_line = [*launcher, "-m", *arguments, *shlex.split(memory_options)]
        if subprocess.run(command_line, stdout=sys.stderr, check=False).returncode:
            raise InputError(f"The step {name} failed. Fix the cause, then repeat the command to resume.")
        minutes = round((time.monotonic() - start_time) / 60, 1)
        write_text(self._get_record_path(name), json.dumps({"command": arguments, "minutes": minutes}) + "\n")

    def read_record(self, name: str) -> dict[str, Any] | None:
        """Return the `command` and `minutes` of the step `name`, or `None` if it has not finished."""
        path = self._get_record_path(name)
        return read_json(path) if path.exists() else None

    def _get_record_path(self, name: str) -> Path:
        return self._record_directory / f"{name}.json"


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows))
