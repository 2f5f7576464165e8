"""The key pair that signs requests to the requester API. There are no default keys."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from cntrl.common.errors import InputError
from cntrl.common.files import write_atomically

ACCESS_KEY_VARIABLE = "EVALKIT_ACCESS_KEY"
SECRET_KEY_VARIABLE = "EVALKIT_SECRET_KEY"


@dataclass(frozen=True)
class Credentials:
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)

    @classmethod
    def generate_random(cls) -> Self:
        return cls("EK" + secrets.token_hex(9).upper(), secrets.token_hex(24))

    @classmethod
    def from_environment(cls) -> Self | None:
        """Read both environment variables. Returns None if neither is set."""
        access_key = os.environ.get(ACCESS_KEY_VARIABLE, "").strip()
        secret_key = os.environ.get(SECRET_KEY_VARIABLE, "").strip()
        if bool(access_key) != bool(secret_key):
            missing_variable = SECRET_KEY_VARIABLE if access_key else ACCESS_KEY_VARIABLE
            raise InputError(
                f"{missing_variable} is not set. Set both {ACCESS_KEY_VARIABLE} and {SECRET_KEY_VARIABLE}."
            )
        if not access_key.isascii() or set(access_key) & set("/, \t\n"):
            raise InputError(
                f"{ACCESS_KEY_VARIABLE} cannot be used in a signature. Use letters, digits and dashes only."
            )
        return cls(access_key, secret_key) if access_key else None

    @classmethod
    def read_file(cls, path: Path) -> Self:
        variables = dict(line.partition("=")[::2] for line in path.read_text().split())
        if not (variables.get(ACCESS_KEY_VARIABLE) and variables.get(SECRET_KEY_VARIABLE)):
            raise InputError(
                f"{path} lacks {ACCESS_KEY_VARIABLE} or {SECRET_KEY_VARIABLE}. Delete it to generate new keys."
            )
        return cls(variables[ACCESS_KEY_VARIABLE], variables[SECRET_KEY_VARIABLE])

    def write_file(self, path: Path) -> None:
        """Write an environment file that only its owner can read."""
        try:
            with write_atomically(path) as temporary_path:
                temporary_path.touch(mode=0o600)
                temporary_path.write_text(self.format_environment())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Check disk space and permissions.") from error

    def format_environment(self) -> str:
        """Return one `NAME=value` line for each key."""
        return f"{ACCESS_KEY_VARIABLE}={self.access_key}\n{SECRET_KEY_VARIABLE}={self.secret_key}\n"
