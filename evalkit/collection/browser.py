"""A minimal HTTP client for simulated raters on loopback. benchmarks/rehearsal.py compares it with httpx."""

import asyncio
import html
import re
from typing import NamedTuple, cast
from urllib.parse import urlencode, urlsplit

from httptools import HttpResponseParser

_OPTION_PATTERN = re.compile(r'type="radio" name="\w+" value="([^"]*)" required> <span>(.*?)</span>', re.DOTALL)
_FORM_PATTERN = re.compile(r'<form[^>]* action="([^"]+)"')
_FRAME_PATTERN = re.compile(r'<iframe [^>]*src="([^"]+)"')

_Response = tuple[int, dict[bytes, bytes], bytes]
"""The status code, the headers with lower-case names, and the body."""


class BrowserPage(NamedTuple):
    status_code: int
    text: str

    @property
    def form_action(self) -> str:
        """The target of the first form."""
        return _FORM_PATTERN.findall(self.text)[0]

    @property
    def options(self) -> dict[str, str]:
        """The labels of the radio buttons, by value."""
        return {html.unescape(value): html.unescape(label) for value, label in _OPTION_PATTERN.findall(self.text)}

    @property
    def frame_url(self) -> str | None:
        return match[1].replace("&amp;", "&") if (match := _FRAME_PATTERN.search(self.text)) else None


class Browser:
    """Keeps one cookie and one connection, which is reopened after a failure."""

    def __init__(self, url: str) -> None:
        self._url_parts = urlsplit(url)
        self._connection: _Connection | None = None
        self.cookie = ""

    async def fetch_page(self, path: str, form: dict[str, str] | None = None) -> BrowserPage:
        """GET `path`, or POST `form` to it, and follow redirects."""
        if not self._connection or self._connection.transport.is_closing():
            host, port = self._url_parts.hostname or "", self._url_parts.port or 80
            _, self._connection = await asyncio.get_running_loop().create_connection(_Connection, host, port)
        body = urlencode(form or {})
        status_code, headers, content = await self._connection.send_request(
            f"{'POST' if form else 'GET'} {path} HTTP/1.1\r\n"
            f"Host: {self._url_parts.netloc}\r\nCookie: {self.cookie}\r\n"
            f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        )
        if cookie := headers.get(b"set-cookie"):
            self.cookie = cookie.decode().partition(";")[0]
        if location := headers.get(b"location"):
            return await self.fetch_page(location.decode())
        return BrowserPage(status_code, content.decode())

    def close(self) -> None:
        if self._connection:
            self._connection.transport.close()


class _Connection(asyncio.Protocol):
    """Handles one request at a time. httptools calls the `on_*` methods."""

    _response: asyncio.Future[_Response] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def send_request(self, request: str) -> asyncio.Future[_Response]:
        self._parser = HttpResponseParser(self)
        self._headers: dict[bytes, bytes] = {}
        self._body = b""
        self._response = asyncio.get_running_loop().create_future()
        self.transport.write(request.encode())
        return self._response

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._response and not self._response.done():
            self._response.set_result((self._parser.get_status_code(), self._headers, self._body))

    def connection_lost(self, error: Exception | None) -> None:
        if self._response and not self._response.done():
            self._response.set_exception(ConnectionResetError("the server closed the connection"))
