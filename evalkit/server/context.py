"""What all request handlers share: the application's dependencies, and a size-limited body reader."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

from starlette.requests import ClientDisconnect, Request

from evalkit.protocol.credentials import Credentials
from evalkit.server.store import ServerStore

BODY_TIMEOUT_SECONDS = 60


class ParticipantRegistry(Protocol):
    """Prolific's records. The methods block, and raise `InputError` if Prolific is unreachable."""

    def has_study(self, study_id: str, /) -> bool: ...

    def verify_submission(self, study_id: str, participant_id: str, submission_id: str, /) -> bool: ...


@dataclass(frozen=True)
class AppContext:
    store: ServerStore
    credentials: Credentials
    prolific: ParticipantRegistry | None = None
    waive_qualifications: bool = False
    """Whether to ignore the qualification requirements that only Amazon could check."""


async def read_body(request: Request, max_bytes: int) -> bytes | None:
    """Return the body, or None if it exceeds `max_bytes`, times out or is incomplete."""
    if int(request.headers.get("content-length", 0)) > max_bytes:
        return None
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    return None
    except (TimeoutError, ClientDisconnect):
        return None
    return bytes(body)
