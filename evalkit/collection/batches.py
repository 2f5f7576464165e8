"""Batches in the format of MTurk's requester site: an HTML template with `${column}` placeholders, and a CSV file."""

import html
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cntrl.common.errors import InputError
from cntrl.common.files import open_text
from cntrl.common.progress import track_progress
from cntrl.common.tables import TableRequest, read_table, strip_column_prefix
from evalkit.collection.collector import ConnectionFactory
from evalkit.collection.rendering import build_question_xml
from evalkit.collection.study_client import StudyClient
from evalkit.design.catalog import hash_identifier
from evalkit.protocol.questions import encode_as_ascii
from evalkit.protocol.schemas import YEAR_SECONDS, HitType
from evalkit.study.storage.publications import get_metadata, save_batch_rows, set_metadata

MAX_ROW_COUNT = 250_000
ANNOTATION_PREFIX = "evalkit-batch:"
"""Precedes the row's key in the annotation of a batch HIT."""

_PLACEHOLDER_PATTERN = re.compile(r"\$\{([\w -]+)\}")
_SUBMITTING_FORM_PATTERN = re.compile(r"externalSubmit|<crowd-form", re.IGNORECASE)
_FORM_TAG_PATTERN = re.compile(r"</?form\b[^>]*>", re.IGNORECASE)
_SUBMIT_BUTTON_PATTERN = re.compile(r"""type\s*=\s*["']?submit""", re.IGNORECASE)
_SUBMIT_BUTTON = '<p><input type="submit" id="submitButton" value="Submit"></p>'
# The characters that could end a JavaScript string, beyond those that `html.escape` replaces.
_SCRIPT_ESCAPES = {ord(character): f"&#{ord(character)};" for character in "\\`$\n\r"}


class Batch(NamedTuple):
    rows_path: Path
    page_template: str
    rows: dict[int, dict[str, str]]
    """By line number."""
    markup: bool
    """Whether cells are inserted as HTML, without escaping."""

    def render_question(self, line_number: int) -> str:
        def format_cell(placeholder: re.Match[str]) -> str:
            cell = self.rows[line_number][placeholder[1]]
            return cell if self.markup else encode_as_ascii(html.escape(cell).translate(_SCRIPT_ESCAPES))

        page = _PLACEHOLDER_PATTERN.sub(format_cell, self.page_template)
        return build_question_xml(page, f"{self.rows_path}, line {line_number}: its HIT")


def read_batch(template_path: Path, rows_path: Path, allow_markup: bool) -> Batch:
    """Read a batch and render every row, so that an invalid row raises `InputError` before any HIT is sent."""
    with open_text(template_path) as stream:
        template = stream.read()
    placeholders = list(dict.fromkeys(_PLACEHOLDER_PATTERN.findall(template)))
    if not placeholders:
        raise InputError(f"{template_path} has no ${{column}} placeholder. Give the template first, then the CSV.")
    request = TableRequest([strip_column_prefix(name) for name in placeholders], sample_size=MAX_ROW_COUNT + 1)
    table = read_table(rows_path, request)
    if len(table.cells) > MAX_ROW_COUNT:
        raise InputError(f"{rows_path} has more than {MAX_ROW_COUNT:,} rows. Split it into several batches.")
    unmatched_names = {name.casefold(): name for name in placeholders if name not in table.columns}
    cells = table.cells.rename(
        columns=lambda column: column if column in placeholders else unmatched_names.get(column.casefold(), column)
    )
    if missing_names := [name for name in placeholders if name not in cells]:
        raise InputError(
            f"{rows_path} has no column for ${{{missing_names[0]}}} in {template_path}. "
            f"Its columns are {', '.join(table.columns)}."
        )
    batch = Batch(rows_path, _wrap_template(template), cells.to_dict("index"), allow_markup)
    for line_number in batch.rows:
        batch.render_question(line_number)
    return batch


def create_batch_hits(
    server: StudyClient,
    open_database: ConnectionFactory,
    batch: Batch,
    *,
    title: str,
    duration_minutes: int,
    rater_count: int,
) -> tuple[str, int]:
    """Create the missing HITs, and return the raters' link and their count. A row's key is a hash of its page."""
    hit_type = HitType(
        Title=title[:128],
        Description="Answer one HIT after another, and stop when you like.",
        # HIT types with equal properties share a link, so without this two studies would share their raters.
        Keywords=server.study_digest,
        Reward="0.00",
        AssignmentDurationInSeconds=duration_minutes * 60,
        AutoApprovalDelayInSeconds=0,
    )
    salt = hash_identifier(server.study_id, batch.page_template, batch.markup)
    occurrence_counts: Counter[str] = Counter()
    hit_keys = {}
    for line_number in batch.rows:
        digest = hash_identifier(salt, batch.render_question(line_number))
        occurrence_counts[digest] += 1
        hit_keys[line_number] = f"{digest}-{occurrence_counts[digest]}"

    metadata_key = f"batch {salt} {server.url}"
    options = [hit_type.Title, hit_type.AssignmentDurationInSeconds, rater_count]
    with open_database() as connection:
        if (stored_options := get_metadata(connection, metadata_key)) and stored_options != options:
            stored_title, stored_seconds, stored_rater_count = stored_options
            raise InputError(
                f"This template was published as {stored_title!r}, with {stored_seconds // 60} minutes and "
                f"{stored_rater_count} raters. Give the same options, or use another --study."
            )
        set_metadata(connection, metadata_key, options)
        save_batch_rows(connection, {hit_keys[line_number]: row for line_number, row in batch.rows.items()})

    hit_type_id = server.mturk.call_operation("create_hit_type", **hit_type.model_dump())["HITTypeId"]
    created_count = 0
    with track_progress("Publishing HITs", len(hit_keys)) as advance:
        for line_number, hit_key in hit_keys.items():
            created_count += server.mturk.create_hit(
                hit_key,
                HITTypeId=hit_type_id,
                Question=batch.render_question(line_number),
                MaxAssignments=rater_count,
                LifetimeInSeconds=YEAR_SECONDS,
                RequesterAnnotation=ANNOTATION_PREFIX + hit_key,
            )
            advance(1)
    return f"{server.url}/projects/{hit_type_id}/tasks", created_count


def _wrap_template(template: str) -> str:
    """Add the doctype, and the form and submit button that MTurk's requester site supplied."""
    if not _SUBMITTING_FORM_PATTERN.search(template):
        button = "" if _SUBMIT_BUTTON_PATTERN.search(template) else _SUBMIT_BUTTON
        template = (
            '<form id="mturk_form" name="mturk_form" method="post" action="/mturk/externalSubmit">'
            '<input type="hidden" id="assignmentId" name="assignmentId">'
            f"\n{_FORM_TAG_PATTERN.sub('', template)}\n{button}</form>"
        )
    return f'<!DOCTYPE html>\n<meta charset="utf-8">\n{template}'
