"""Running the rating server, and backing up its data."""

import html
import os
import threading
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from cntrl.common.errors import InputError
from cntrl.common.progress import console_output, logger, track_progress
from evalkit.protocol.credentials import SECRET_KEY_VARIABLE, Credentials
from evalkit.protocol.urls import is_loopback
from evalkit.server.backup import create_backup

MIN_PUBLIC_SECRET_LENGTH = 16


@dataclass(frozen=True)
class RatingServer:
    """A running rating server. As a context manager, it stops when the block exits.

    Attributes:
        url: The base URL of the requester API and of the raters' pages.
        credentials: The `access_key` and `secret_key` that sign API requests. They are never displayed.
        key_file: The file that stores `credentials`, or None if they came from the environment.
        has_new_keys: Whether this call generated `credentials`.
        warnings: Problems with the configuration, such as a short secret key.
    """

    url: str
    credentials: Credentials = field(repr=False)
    key_file: Path | None
    has_new_keys: bool = field(repr=False)
    warnings: list[str] = field(repr=False)
    _stopped: threading.Event = field(repr=False)
    _resources: ExitStack = field(repr=False)

    def wait_until_stopped(self) -> None:
        """Block until another thread stops the server, or until `KeyboardInterrupt`."""
        # A timeout lets the main thread handle a signal that was delivered to another thread.
        while not self._stopped.wait(timeout=0.5):
            pass

    def close(self) -> None:
        """Finish the pending requests, stop the server and unlock its data directory."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


@dataclass(frozen=True)
class BackupResult:
    """A completed backup.

    Attributes:
        path: The backup file.
        hit_count: The number of HITs in it, without deleted ones.
        answer_count: The number of answers in it, without attention checks.
    """

    path: Path
    hit_count: int
    answer_count: int

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `evalkit backup --json`."""
        return {"path": str(self.path), "hits": self.hit_count, "answers": self.answer_count}

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def serve_ratings(
    data: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    waive_qualifications: bool = False,
    verbose: bool = False,
) -> RatingServer:
    """Start the rating server in a background thread, and return once it accepts connections.

    The keys come from `EVALKIT_ACCESS_KEY` and `EVALKIT_SECRET_KEY`. If those are unset, the keys are read from
    `keys.env` in `data`, or generated and saved there. Set `PROLIFIC_API_TOKEN` to admit raters from Prolific.

    Args:
        data: The directory of the server's database. It is created if necessary.
        host: The address to listen on.
        port: The TCP port; 0 selects a free one.
        waive_qualifications: Ignore the qualification requirements that only Amazon could check, such as locale.
        verbose: Print warnings to standard error.

    Returns:
        The running server. Call its `close` method, or use it in a `with` block.

    Raises:
        InputError: The port or the directory is in use, the database is damaged, only one key is set, or the secret
            key is too short for a `host` other than loopback.

    Example:
        ```python
        with evalkit.serve_ratings("ratings", port=8000) as server:
            print(server.url)
            server.wait_until_stopped()
        ```
    """
    from evalkit.collection.prolific import TOKEN_VARIABLE, ProlificClient
    from evalkit.server.app import create_listener, serve_listener
    from evalkit.server.context import AppContext
    from evalkit.server.store import ServerStore

    if not isinstance(port, int) or not 0 <= port <= 65535:
        raise InputError(f"port must be an integer from 0 to 65535, not {port!r}.")
    credentials = Credentials.from_environment()
    with console_output(verbose):
        warnings = _check_secret_length(credentials, host) if credentials else []
    prolific = ProlificClient.from_environment() if os.environ.get(TOKEN_VARIABLE) else None
    with ExitStack() as resources:
        listener = resources.enter_context(create_listener(host, port))
        store = resources.enter_context(ServerStore.open(Path(data)))
        key_file, has_new_keys = None, False
        if not credentials:
            key_file = Path(data) / "keys.env"
            if has_new_keys := not key_file.exists():
                Credentials.generate_random().write_file(key_file)
            credentials = Credentials.read_file(key_file)
        context = AppContext(store, credentials, prolific, waive_qualifications)
        server = resources.enter_context(serve_listener(context, listener))
        return RatingServer(
            server.url, credentials, key_file, has_new_keys, warnings, server.stopped, resources.pop_all()
        )


def back_up_server(
    data: str | os.PathLike[str], file: str | os.PathLike[str], *, overwrite: bool = False, verbose: bool = False
) -> BackupResult:
    """Copy a rating server's database to one file. The server may be running.

    Args:
        data: The server's data directory.
        file: The backup to write, outside `data`. It does not contain the API keys.
        overwrite: Replace `file` if it exists.
        verbose: Show progress on standard error.

    Returns:
        The path of the backup, and its HIT and answer counts.

    Raises:
        InputError: `data` has no valid database, or `file` exists or cannot be written.

    Example:
        ```python
        evalkit.back_up_server("ratings", "backups/monday.sqlite").answer_count
        ```
    """
    with console_output(verbose), track_progress("Copying and checking the database", None):
        return BackupResult(Path(file), *create_backup(Path(data), Path(file), overwrite=overwrite))


def _check_secret_length(credentials: Credentials, host: str) -> list[str]:
    """Return the warnings about a short secret key on loopback. On any other `host`, raise `InputError`."""
    if len(credentials.secret_key) >= MIN_PUBLIC_SECRET_LENGTH:
        return []
    message = (
        f"{SECRET_KEY_VARIABLE} could be guessed. "
        f"Use at least {MIN_PUBLIC_SECRET_LENGTH} random characters on a public server."
    )
    if not is_loopback(host):
        raise InputError(message)
    logger.warning(message)
    return [message]
