"""Compares the CPU time of a rehearsal with the kit's HTTP client and with httpx: `python -m benchmarks.rehearsal`."""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path
from unittest import mock

import httpx

from evalkit.api.publishing import publish_hits
from evalkit.collection import rehearsal
from evalkit.collection.browser import Browser, BrowserPage
from tests.collection.studies import create_study


class HttpxBrowser:
    """The interface of `Browser`, implemented with httpx."""

    def __init__(self, url: str) -> None:
        base_url = httpx.URL(url).copy_with(path="/")
        # The server is plain HTTP on loopback. `verify=False` keeps loading certificates out of the measurement.
        self._client = httpx.AsyncClient(base_url=base_url, follow_redirects=True, trust_env=False, verify=False)
        self.cookie = ""

    async def fetch_page(self, path: str, form: dict[str, str] | None = None) -> BrowserPage:
        if not self.cookie:
            self._client.cookies.clear()
            self.cookie = "stored by httpx"
        response = await self._client.request("POST" if form else "GET", path, data=form)
        return BrowserPage(response.status_code, response.text)

    def close(self) -> None:
        self._close_task = asyncio.create_task(self._client.aclose())


def measure_rehearsal(browser_class: type, prompt_count: int) -> tuple[int, float]:
    """Return the number of votes and the CPU seconds, which include the server's."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.object(rehearsal, "Browser", browser_class):
        study = create_study(Path(directory) / "study", prompt_count)
        start_time = time.process_time()
        result = publish_hits(study, sandbox=True, rehearse=True)
        return result.vote_count, time.process_time() - start_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=200)
    prompt_count = parser.parse_args().prompts
    measure_rehearsal(Browser, prompt_count=2)  # loads modules and templates
    for browser_class in (Browser, HttpxBrowser):
        vote_count, cpu_seconds = measure_rehearsal(browser_class, prompt_count)
        print(f"{browser_class.__name__}: {vote_count:,} votes in {cpu_seconds:.1f} CPU seconds")


if __name__ == "__main__":
    main()
