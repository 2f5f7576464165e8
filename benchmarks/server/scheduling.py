"""The latency of saving an answer and assigning the next HIT, over HTTP, with 1,000 and 100,000 open HITs.

    python benchmarks/server/scheduling.py

Requests alternate between the two servers, so that background load affects both equally.
"""

import asyncio
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from evalkit.collection.browser import Browser
from evalkit.protocol import schemas
from evalkit.protocol.credentials import Credentials
from evalkit.protocol.questions import build_html_question
from evalkit.server import hits
from evalkit.server.app import serve_in_background
from evalkit.server.context import AppContext
from evalkit.server.store import ServerStore

HIT_COUNTS = (1_000, 100_000)
RATER_COUNT, HITS_PER_RATER = 100, 20


def create_hits(store, hit_count):
    hit_type = schemas.HitType(Title="Stories", Description="Rate", Reward="0", AssignmentDurationInSeconds=600)
    type_id = hits.create_hit_type(store, hit_type)["HITTypeId"]
    question = build_html_question("<p>A story.</p>")
    request = schemas.CreateHitWithType(
        HITTypeId=type_id, Question=question, LifetimeInSeconds=86_400, MaxAssignments=5
    )
    for _ in range(hit_count):
        hits.create_hit_with_type(store, request)
    return f"/projects/{type_id}/tasks"


async def measure_latencies(url, link):
    latencies = []
    with closing(Browser(url)) as browser:
        page = await browser.fetch_page((await browser.fetch_page(link)).form_action, {"action": "agree"})
        for _ in range(HITS_PER_RATER):
            answer = {"assignmentId": dict(parse_qsl(urlsplit(page.frame_url).query))["assignmentId"], "choice": "a"}
            start_time = time.perf_counter()
            page = await browser.fetch_page("/mturk/externalSubmit", answer)
            latencies.append(1000 * (time.perf_counter() - start_time))
    return latencies


def main():
    with ExitStack() as stack:
        temporary_directory, servers = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        for hit_count in HIT_COUNTS:
            store = stack.enter_context(ServerStore.open(temporary_directory / str(hit_count)))
            link = asyncio.run(store.run_transaction(lambda: create_hits(store, hit_count)))  # noqa: B023
            servers[hit_count] = (
                stack.enter_context(serve_in_background(AppContext(store, Credentials.generate_random()))),
                link,
            )
        latencies = {hit_count: [] for hit_count in HIT_COUNTS}
        for _ in range(RATER_COUNT):
            for hit_count, (server, link) in servers.items():
                latencies[hit_count] += asyncio.run_coroutine_threadsafe(
                    measure_latencies(server.url, link), server.loop
                ).result(60)
    print("| Open HITs | Assignments | Median (ms) |\n|--:|--:|--:|")
    for hit_count in HIT_COUNTS:
        print(f"| {hit_count:,} | {len(latencies[hit_count]):,} | {statistics.median(latencies[hit_count]):.2f} |")


if __name__ == "__main__":
    main()
