"""Parsing `chat:MODEL` and `openai:MODEL[@URL]`, each followed by optional `,NAME=VALUE` options.

A source is stored in studies, so it must contain no key, and no error message repeats a value that may be one.
"""

import re
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cntrl.common.errors import InputError

_PREFIXES = ("chat:", "openai:")
_OPTION_SEPARATOR = re.compile(r",\s*(?=\w+=)")
_KEY_ADVICE = "Put the key in an environment variable, and append `,api_key_env=VARIABLE` to the source."
_LOCAL_OPTIONS = ("max_tokens", "temperature", "concurrency")
_ENDPOINT_OPTIONS = (*_LOCAL_OPTIONS, "api_key_env", "max_retries", "timeout")


class ChatSource(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    backend: Literal["chat", "openai"]
    model: str
    url: str | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0)
    """If unset: the request's default, or that of a model that rejects the parameter."""
    concurrency: int = Field(default=8, ge=1, le=256)
    """The maximum number of simultaneous requests, or the batch size of a local model."""
    api_key_env: str | None = Field(default=None, pattern=r"^[A-Z_][A-Z0-9_]*$")
    max_retries: int = Field(default=5, ge=0)
    timeout: float = Field(default=600, gt=0)

    @classmethod
    def from_string(cls, source: str) -> Self:
        """Parse a `source` for which `is_chat_source` holds. Raises `InputError` if it is invalid."""
        backend, _, remainder = source.partition(":")
        location, *option_strings = _OPTION_SEPARATOR.split(remainder)
        options = dict(option.split("=", 1) for option in option_strings)
        valid_names = _ENDPOINT_OPTIONS if backend == "openai" else _LOCAL_OPTIONS
        if unknown_names := options.keys() - valid_names:
            raise InputError(
                f"`{backend}:` has no option `{min(unknown_names)}`. Choose from {', '.join(valid_names)}."
            )
        model, url = _split_url(location) if backend == "openai" else (_resolve_directory(location), None)
        if not model:
            raise InputError(f"`{backend}:` needs a model name, as in {backend}:Qwen/Qwen3-8B.")
        try:
            return cls.model_validate({"backend": backend, "model": model, "url": url, **options})
        except ValidationError as error:
            violation = error.errors()[0]
            name = violation["loc"][0]
            advice = f"give an upper-case name. {_KEY_ADVICE}" if name == "api_key_env" else f"{violation['msg']}."
            raise InputError(f"Option `{name}` of {backend}:{model}: {advice}") from None

    @property
    def is_local(self) -> bool:
        return self.backend == "chat"

    @property
    def location(self) -> str:
        """The source without its options."""
        return f"{self.backend}:{self.model}" + (f"@{self.url}" if self.url else "")

    def __str__(self) -> str:
        options = self.model_dump(include=set(_ENDPOINT_OPTIONS), exclude_defaults=True)
        return ",".join([self.location, *(f"{name}={value}" for name, value in options.items())])


def is_chat_source(source: str) -> bool:
    return source.startswith(_PREFIXES)


def _resolve_directory(model: str) -> str:
    """Make a model directory independent of the working directory. A hub name is unchanged."""
    path = Path(model).expanduser()
    return str(path.resolve()) if model and path.is_dir() else model


def _split_url(location: str) -> tuple[str, str | None]:
    """Split `MODEL[@URL]`. With a URL, the model's name may contain `@`."""
    if not (match := re.fullmatch(r"(.*?)@(https?://.*)", location, re.IGNORECASE | re.DOTALL)):
        if "@" in location or "://" in location:  # otherwise the prompts would be sent to OpenAI
            raise InputError("Give the endpoint's whole URL after `@`, as in openai:MODEL@http://localhost:8000/v1.")
        return location, None
    return match[1], normalize_url(match[2], f"The URL of openai:{match[1]}")


def normalize_url(url: str, label: str) -> str:
    """Return the base `url` of an endpoint. `label` is the subject of the error message for an invalid one."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not url.isprintable():
        raise InputError(f"{label} is invalid. Write it as in http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(f"{label} must have no user name, password, query or fragment. {_KEY_ADVICE}")
    return url.rstrip("/").removesuffix("/chat/completions")
