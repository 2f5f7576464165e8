"""What both command lines share: the Typer app, error messages and JSON output."""

import atexit
import errno
import gc
import io
import json
import os
import sys
import traceback
from typing import Annotated, Any

import typer

from cntrl.common.errors import InputError
from cntrl.common.escaping import escape_control_characters, escape_standard_streams
from cntrl.common.files import STORAGE_ERRNOS
from cntrl.common.progress import console_output, is_main_process

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
_GC_THRESHOLD = 100_000
"""Importing torch or pandas creates so many objects that the default of 700 causes many full collections."""
_ADVICE_BY_ERRNO = {
    errno.ENOSPC: " Free disk space, then run the command again.",
    errno.EDQUOT: " Free disk space, then run the command again.",
    errno.EROFS: " Use a writable directory.",
    errno.EACCES: " Check the permissions of the file and its directory.",
}


def create_app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: typer.Typer) -> None:
    """Run `app`. An `InputError` or a storage error exits with one message and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The terminal's encoding may lack some characters.
    if not is_main_process():
        _discard_stdout()
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # with torch imported, the collections at exit take more than a second
    sys.excepthook = _print_escaped_traceback
    try:
        with escape_standard_streams(), console_output(True):
            try:
                app([argument for argument in sys.argv[1:] if not argument.startswith("--local_rank=")])  # DeepSpeed
            finally:
                _flush_stdout()
    except InputError as error:
        sys.exit(escape_control_characters(f"Error: {error}"))
    except BrokenPipeError:  # the reader, such as `head`, has exited
        sys.exit(1)
    except OSError as error:
        if error.filename is None and error.errno not in STORAGE_ERRNOS:
            raise
        action = "write the output" if error.filename is None else f"use {error.filename}"
        advice = _ADVICE_BY_ERRNO.get(error.errno or 0, "")
        sys.exit(escape_control_characters(f"Error: cannot {action}: {error.strerror}.{advice}"))


def _flush_stdout() -> None:
    """Raise a write error here: at exit, the interpreter would print it as an ignored exception."""
    try:
        sys.stdout.flush()
    except OSError:
        _discard_stdout()
        raise


def _discard_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _print_escaped_traceback(*exception_info: Any) -> None:
    sys.stderr.write(escape_control_characters("".join(traceback.format_exception(*exception_info))))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
