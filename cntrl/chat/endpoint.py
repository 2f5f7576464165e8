"""An OpenAI-compatible endpoint, through the official SDK, which retries 408, 409, 429 and 5xx with backoff."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import openai
from pydantic import ValidationError

from cntrl.chat.completions import parse_completion
from cntrl.chat.concurrency import run_concurrently
from cntrl.chat.credentials import Credentials
from cntrl.chat.records import CONTENT_FILTER, CONTEXT_LENGTH, ChatRequest, ChatResponse
from cntrl.chat.sources import ChatSource
from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.common.progress import logger

_MAX_CONSECUTIVE_FAILURES = 3
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_ERROR_CHARACTERS = 300
_MIN_SECRET_LENGTH = 16
"""A shorter key, such as `EMPTY`, is a placeholder that may occur in ordinary text."""
_LOOPBACK_PATTERNS = ("all://localhost", "all://127.0.0.1", "all://[::1]", "all://0.0.0.0")
"""These hosts bypass HTTP_PROXY, which would send the key and the prompts to another machine."""
_REQUEST_ERROR_STATUSES = (400, 403, 413, 422)
_CONTEXT_LENGTH_ERROR = re.compile(r"context[ _](length|size|window)|maximum model length|prompt is too long", re.I)
_CONTENT_FILTER_ERROR = re.compile(r"content_filter|content_policy|invalid_prompt")
_ADVICE_BY_STATUS = {
    401: "Check the key. An endpoint named with `@URL` gets one only from `,api_key_env=VARIABLE`.",
    404: "Check the model's name and the URL, which usually ends in /v1.",
    429: "Check your quota, or append `,concurrency=1` to the source.",
}


class EndpointBackend:
    def __init__(self, source: ChatSource) -> None:
        self._source, self._credentials = source, Credentials.from_environment(source)
        self._rejected_parameters: set[str] = set()
        self.identity = f"{source.model}@{self._credentials.url}"

    def send_requests(
        self, requests: Mapping[str, ChatRequest], on_response: Callable[[str, ChatResponse], None]
    ) -> None:
        """Raise `InputError` if a request fails. Requests in flight are completed first, since they are paid for."""
        errors: list[InputError] = []
        consecutive_failures = response_count = 0

        def send_request(key: str) -> None:
            nonlocal consecutive_failures, response_count
            if consecutive_failures >= _MAX_CONSECUTIVE_FAILURES:
                return
            try:
                response = self._fetch_response(client, requests[key])
            except InputError as error:
                errors.append(error)
                consecutive_failures += 1
            else:
                on_response(key, response)
                consecutive_failures, response_count = 0, response_count + 1

        with self._create_client() as client:
            run_concurrently(send_request, requests, self._source.concurrency)
        if errors:
            saved = f" Cached {format_count(response_count, 'response')}." if response_count else ""
            raise InputError(f"{errors[0]}{saved} Run the same command again to continue.")

    def _create_client(self) -> openai.OpenAI:
        credentials = self._credentials
        # A redirect would send the prompts, and any custom headers, to a host that the user did not name.
        hooks = {"request": [credentials.filter_headers]}
        return openai.OpenAI(
            api_key="none",  # replaced by the hook; the SDK requires one, and would read it from the environment
            base_url=credentials.url,
            max_retries=self._source.max_retries,
            timeout=openai.Timeout(self._source.timeout, connect=_CONNECT_TIMEOUT_SECONDS),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, event_hooks=hooks, mounts=dict.fromkeys(_LOOPBACK_PATTERNS)
            ),
        )

    def _build_parameters(self, request: ChatRequest) -> tuple[dict[str, Any], set[str]]:
        """Return the request's body, and the names in it that may be omitted or replaced if the model rejects them."""
        source = self._source
        optional: dict[str, Any] = {"seed": request.seed, "temperature": request.default_temperature}
        optional["logprobs"] = bool(request.choices) or None
        required: dict[str, Any] = {"model": source.model, "messages": request.messages}
        if source.temperature is not None:
            required["temperature"], optional["temperature"] = source.temperature, None
        optional["max_tokens"] = source.max_tokens or request.default_max_tokens
        rejected_names = set(self._rejected_parameters)
        if optional["max_tokens"] and "max_tokens" in rejected_names:
            required["max_completion_tokens"] = optional["max_tokens"]
        optional = {name: value for name, value in optional.items() if value is not None and name not in rejected_names}
        return required | optional, set(optional)

    def _fetch_response(self, client: openai.OpenAI, request: ChatRequest) -> ChatResponse:
        parameters, optional_names = self._build_parameters(request)
        try:
            body = client.chat.completions.with_raw_response.create(**parameters).http_response.text
        except openai.APIStatusError as error:
            if error.status_code in _REQUEST_ERROR_STATUSES:
                if _CONTENT_FILTER_ERROR.search(error.response.text):
                    return ChatResponse("", CONTENT_FILTER, self._source.model)
                if _CONTEXT_LENGTH_ERROR.search(error.response.text):
                    if request.default_max_tokens:  # the limit itself counts against the context window
                        return self._fetch_response(client, replace(request, default_max_tokens=None))
                    return ChatResponse("", CONTEXT_LENGTH, self._source.model)
                if self._omit_rejected_parameter(error, optional_names, request.default_temperature):
                    return self._fetch_response(client, request)
            advice = _ADVICE_BY_STATUS.get(error.status_code, "")
            if error.response.is_redirect:
                advice = "Redirects are not followed. Give the final URL."
            detail = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            raise self._create_error(f"returned HTTP {error.status_code}", str(detail or ""), advice) from None
        except openai.APIConnectionError as error:
            advice = "Check the URL, and that the server is running."
            raise self._create_error("did not answer", str(error.__cause__ or error), advice) from None
        if len(self._credentials.api_key) >= _MIN_SECRET_LENGTH:
            body = self._credentials.redact_key(body)
        try:
            return parse_completion(body, request, self._source.model)
        except ValidationError:
            raise self._create_error("returned no chat completion", body, "Check the URL.") from None

    def _omit_rejected_parameter(
        self, error: openai.APIStatusError, optional_names: set[str], temperature: float
    ) -> bool:
        """Return whether `error` names one of `optional_names`, which later requests then omit."""
        description = str(error.param or error.response.text)
        names = sorted(name for name in optional_names if re.search(rf"\b{name}\b", description))
        if names == ["temperature"] and "temperature" not in self._rejected_parameters:
            logger.warning(
                f"{self._source.location} rejects a temperature of {temperature:g}, so it samples at its default."
            )
        self._rejected_parameters.update(names[:1])
        return bool(names)

    def _create_error(self, event: str, detail: str, advice: str) -> InputError:
        detail = " ".join(self._credentials.redact_key(detail).split())[:_MAX_ERROR_CHARACTERS].rstrip(".")
        subject = f"{self._credentials.url} (model {self._source.model})"
        return InputError(f"{subject} {event}{f': {detail}' if detail else ''}. {advice}".strip())
