"""Publishing an MTurk template with its batch CSV."""

import html
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cntrl.common.errors import InputError
from cntrl.common.progress import console_output, logger
from evalkit.api.study import Study, StudyLike
from evalkit.collection.batches import create_batch_hits, read_batch
from evalkit.collection.ownership import claim_ownership
from evalkit.collection.study_client import StudyClient
from evalkit.collection.target import connect_to_server, select_origin
from evalkit.study.storage.publications import ServerRecord, save_server

_MAX_RATER_COUNT, _MAX_MINUTES = 1_000_000, 10_080


@dataclass(frozen=True)
class BatchResult:
    """The result of `publish_batch`.

    Attributes:
        link: The raters' link. A sandbox's ends with the call.
        created_count: The number of HITs that this call created.
        row_count: The number of rows in the batch, one for each HIT.
        warnings: Parts of the template that may not work.
    """

    link: str = field(repr=False)
    created_count: int
    row_count: int
    warnings: list[str] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON-compatible values."""
        return asdict(self)

    def _repr_html_(self) -> str:
        texts = (f"New HITs: {self.created_count:,} of {self.row_count:,}", f"Link for raters: {self.link}")
        return "".join(f"<p>{html.escape(text)}</p>" for text in (*texts, *self.warnings))


def publish_batch(
    study: StudyLike,
    *,
    template: str | os.PathLike[str],
    rows: str | os.PathLike[str],
    sandbox: bool = False,
    server: str | None = None,
    title: str | None = None,
    raters: int = 3,
    minutes: int = 60,
    markup: bool = False,
    port: int = 0,
    take_over: bool = False,
    on_publish: Callable[[BatchResult], None] | None = None,
    verbose: bool = False,
) -> BatchResult:
    """Publish one HIT for each row of a CSV file. Calling it again creates no duplicates.

    `collect_votes(study, csv=...)` writes the answers as MTurk's results CSV.

    Args:
        study: The directory for the batch's records. It is created if necessary, and must contain no outputs.
        template: The path of an HTML file with `${column}` placeholders.
        rows: The path of the CSV file.
        sandbox: Use a rating server on this machine, and block until `KeyboardInterrupt`. This requires `verbose` or
            `on_publish`, which deliver the link.
        server: The URL of a live server. Its keys are read from `EVALKIT_ACCESS_KEY` and `EVALKIT_SECRET_KEY`.
        title: The title that raters see. By default, the template's file name.
        raters: The number of answers for each HIT.
        minutes: The time allowed for one HIT.
        markup: Insert the cells as HTML, without escaping.
        port: The sandbox's port; 0 selects a free one.
        take_over: Make this directory the owner of the live HITs.
        on_publish: Called with the result once the HITs are open.
        verbose: Print messages, progress and the raters' link to standard error.

    Returns:
        The raters' link and the HIT counts.

    Raises:
        InputError: A file or an argument is invalid, the template was published with other options, the server
            rejects a request, or `study` is a copy of the directory that owns the HITs.

    Example:
        >>> url = "https://rate.example.org"
        >>> evalkit.publish_batch("reviews", template="sentiment.html", rows="reviews.csv", server=url).link
    """
    origin = select_origin(sandbox, server)
    for option, value, maximum in (("--raters", raters, _MAX_RATER_COUNT), ("--minutes", minutes, _MAX_MINUTES)):
        if not (isinstance(value, int) and 1 <= value <= maximum):
            raise InputError(f"{option} {value}: give a whole number from 1 to {maximum:,}.")
    if sandbox and not (verbose or on_publish):
        raise InputError("A sandbox blocks while you vote. To receive its link, pass `verbose=True` or `on_publish`.")
    with console_output(verbose):
        study, batch = Study(study), read_batch(Path(template), Path(rows), markup)
        if study.read_outputs():
            raise InputError(f"{study.path} is a study of stories. Give the batch a directory of its own with --study.")
        warnings = []
        if "<crowd-" in batch.page_template:
            warnings.append(
                "The template's <crowd-...> elements need Amazon's script, which may be gone. Try a HIT yourself."
            )
            logger.warning(warnings[0])

        with connect_to_server(study.path, origin, server, port) as mturk:
            mturk.call_operation("get_account_balance")  # wrong keys or a wrong URL must not create the directory
            study = Study.open_or_create(study.path)
            study_client = StudyClient(mturk, study.read_settings().id)
            activity = study_client.fetch_activity()
            if server:
                claim_ownership(study, study_client, activity, take_over=take_over)
            with study.open_database() as connection:
                save_server(connection, ServerRecord(origin, mturk.url, activity.server))
            link, created_count = create_batch_hits(
                study_client,
                study.open_database,
                batch,
                title=title or Path(template).stem,
                duration_minutes=minutes,
                rater_count=raters,
            )
            result = BatchResult(link, created_count, len(batch.rows), warnings)
            if on_publish:
                on_publish(result)
            else:
                logger.info(f"Link for raters: {link}")
            if sandbox:
                logger.info("Press Ctrl-C to stop.")
                with suppress(KeyboardInterrupt):
                    while True:
                        time.sleep(60)
        return result
