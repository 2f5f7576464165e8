"""A client for Prolific's researcher API."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx

from cntrl.common.errors import InputError
from evalkit.collection.retry import TransientError, call_with_retry
from evalkit.protocol.urls import is_loopback, is_secure_url

TOKEN_VARIABLE, URL_VARIABLE = "PROLIFIC_API_TOKEN", "PROLIFIC_API_URL"
_DEFAULT_URL = "https://api.prolific.com/api/v1/"
_RETRY_ADVICE = "Run the command again; nothing will be done twice."

JsonObject = dict[str, Any]


class RateLimitError(TransientError):
    """HTTP 429. The request had no effect, so even a payment may be retried."""


class ProlificError(InputError):
    """A request that Prolific rejected with `status_code`."""

    def __init__(self, message: str, status_code: int) -> None:
        super().__init__(message)
        self.status_code = status_code


class Submission(NamedTuple):
    status: str
    was_completed: bool
    """Whether the participant submitted it, regardless of its later status."""
    is_return_requested: bool

    @property
    def occupies_slot(self) -> bool:
        return self.status not in ("RETURNED", "REJECTED", "TIMED-OUT", "SCREENED OUT")

    @property
    def is_in_progress(self) -> bool:
        return self.status in ("RESERVED", "ACTIVE")

    @property
    def is_submitted(self) -> bool:
        return self.status in ("AWAITING REVIEW", "APPROVED", "PARTIALLY APPROVED")


class ProlificClient:
    def __init__(self, token: str, url: str) -> None:
        self._token = token
        self._http_client = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Token {token}"},
            timeout=30,
            trust_env=not is_loopback(urlsplit(url).hostname),
        )

    @classmethod
    def from_environment(cls) -> "ProlificClient":
        token, url = os.environ.get(TOKEN_VARIABLE, "").strip(), os.environ.get(URL_VARIABLE, _DEFAULT_URL)
        if not (token and token.isascii() and token.isprintable()):
            raise InputError(f"Set {TOKEN_VARIABLE} to an API token from your Prolific account's settings.")
        if not is_secure_url(url):
            raise InputError(f"{URL_VARIABLE} must be an https address. Unset it to use Prolific's own.")
        return cls(token, url)

    def send_request(self, method: str, path: str, body: JsonObject | None = None) -> Any:
        """Send one request, with no retry, and return its decoded response."""
        try:
            response = self._http_client.request(method, path, json=body)
        except httpx.HTTPError:
            raise TransientError(f"No response from Prolific. {_RETRY_ADVICE}") from None
        if response.status_code == 429:
            raise RateLimitError(f"Prolific is limiting requests. {_RETRY_ADVICE}")
        if response.status_code >= 500:
            raise TransientError(f"Prolific is failing (HTTP {response.status_code}). {_RETRY_ADVICE}")
        if not response.is_success:
            reason = _extract_error_message(response).replace(self._token, "[token]")[:400]
            advice = f" Check {TOKEN_VARIABLE}." if response.status_code in (401, 403) else ""
            raise ProlificError(f"Prolific refused the request: {reason}.{advice}", response.status_code)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise TransientError(f"Prolific's response was not JSON. {_RETRY_ADVICE}") from None

    def send_with_retry(self, method: str, path: str, body: JsonObject | None = None) -> Any:
        """Send an idempotent request, and retry it after transient errors."""
        return call_with_retry(lambda: self.send_request(method, path, body))

    def find_resource(self, path: str, max_attempts: int = 3) -> JsonObject | None:
        """Return the resource at `path`, or None on HTTP 404."""
        try:
            return call_with_retry(lambda: self.send_request("GET", path), max_attempts)
        except ProlificError as error:
            if error.status_code == 404:
                return None
            raise

    def iterate_results(self, path: str) -> Iterator[JsonObject]:
        """Yield the entries of every page. A page past the end is an error, so only `next` links are followed."""
        while True:
            page = self.send_with_retry("GET", path)
            yield from page["results"]
            next_url = ((page.get("_links") or {}).get("next") or {}).get("href")
            if not next_url:
                return
            # Only the query is used, so that the token cannot be sent to another host.
            path = f"{urlsplit(path).path}?{urlsplit(next_url).query}"

    def fetch_study(self, study_id: str) -> JsonObject:
        return self.send_with_retry("GET", f"studies/{study_id}/")

    def list_submissions(self, study_id: str) -> dict[str, Submission]:
        """Return the study's submissions by id."""
        return {
            row["id"]: Submission(
                row["status"], bool(row.get("completed_at") or row.get("study_code")), bool(row.get("return_requested"))
            )
            for row in self.iterate_results(f"submissions/?study={study_id}&page=1&page_size=100&ordering=started_at")
        }

    def fetch_statuses(self, study_id: str) -> dict[str, str]:
        return get_statuses(self.list_submissions(study_id))

    def has_study(self, study_id: str) -> bool:
        return self.find_resource(f"studies/{study_id}/") is not None

    def verify_submission(self, study_id: str, participant_id: str, submission_id: str) -> bool:
        """Return whether `submission_id` is a current submission of `participant_id` to `study_id`."""
        resource = self.find_resource(f"submissions/{submission_id}/") or {}
        has_ended = resource.get("status") in ("RETURNED", "REJECTED", "TIMED-OUT")
        return (resource.get("study_id"), resource.get("participant")) == (study_id, participant_id) and not has_ended


def get_statuses(submissions: Mapping[str, Submission]) -> dict[str, str]:
    return {submission_id: submission.status for submission_id, submission in submissions.items()}


def _extract_error_message(response: httpx.Response) -> str:
    try:
        body = response.json()
    except ValueError:
        body = None
    error = body.get("error", body) if isinstance(body, dict) else body
    if isinstance(error, dict):
        error = error.get("detail") or error.get("message") or error.get("title") or error
    return str(error or f"HTTP {response.status_code}").rstrip(".")
