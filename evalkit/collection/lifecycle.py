"""The state of a published Prolific study, and the transitions that resume or pause recruiting.

STOP is never sent. Prolific's API specification says that an additional slot restarts a stopped study, but its help
pages call a stop final. PAUSE is reversible according to both.
"""

from collections.abc import Mapping
from enum import Enum, auto

from pydantic import BaseModel

from cntrl.common.errors import InputError
from evalkit.collection.prolific import JsonObject, ProlificClient, ProlificError, Submission
from evalkit.collection.retry import call_with_retry
from evalkit.collection.study_client import SharedDocument, StudyClient

_DOCUMENT_NAME = "RECRUITING"
_ENDED_STATUSES = ("AWAITING REVIEW", "COMPLETED")


class StudyState(Enum):
    DRAFT = auto()
    RUNNING = auto()
    """Active, full, or in a status that needs no transition."""
    SUSPENDED = auto()
    """Paused by the kit, or by Prolific when a full study lost a submission."""
    MANUALLY_PAUSED = auto()
    STOPPED = auto()


class _LifecycleHistory(BaseModel):
    """What earlier polls observed, stored on the rating server. Prolific's API does not say who paused a study."""

    is_suspended: bool = False
    released_while_active: frozenset[str] = frozenset()
    """Submissions whose return or rejection cannot have caused a later pause."""
    restart_slot_count: int = 0
    """The slot count of the last attempt to restart a stopped study, if it failed."""


class StudyLifecycle:
    def __init__(self, prolific: ProlificClient, prolific_id: str, history_document: SharedDocument) -> None:
        self._prolific, self._prolific_id, self._history_document = prolific, prolific_id, history_document
        self._path = f"studies/{prolific_id}/"

    @classmethod
    def from_server(cls, server: StudyClient, prolific: ProlificClient, prolific_id: str) -> "StudyLifecycle":
        return cls(prolific, prolific_id, server.fetch_document(_DOCUMENT_NAME))

    def observe_state(self, prolific_study: JsonObject, submissions: Mapping[str, Submission]) -> StudyState:
        """Classify `prolific_study`, which must have been fetched after `submissions`, and update the history."""
        status, slot_count = prolific_study["status"], prolific_study["total_available_places"]
        if status == "ACTIVE":
            self._save_history(_LifecycleHistory(released_while_active=_find_released_ids(submissions)))
        if status == "UNPUBLISHED":
            return StudyState.DRAFT
        if status not in ("PAUSED", *_ENDED_STATUSES):
            return StudyState.RUNNING
        history = self._load_history()
        released_count = len(_find_released_ids(submissions) - history.released_while_active)
        was_full = (
            not any(submission.is_in_progress for submission in submissions.values())
            and sum(submission.is_submitted for submission in submissions.values()) + released_count >= slot_count
        )
        if status == "PAUSED":
            if was_full and not history.is_suspended:
                # Saved now, because raising the slot count makes `was_full` false.
                self._save_history(history.model_copy(update={"is_suspended": True}))
            return StudyState.SUSPENDED if was_full or history.is_suspended else StudyState.MANUALLY_PAUSED
        if count_occupied_slots(submissions) >= slot_count:
            return StudyState.RUNNING
        return StudyState.SUSPENDED if was_full and status == "AWAITING REVIEW" else StudyState.STOPPED

    def publish_draft(self) -> None:
        self._send_transition("PUBLISH", ("UNPUBLISHED",))

    def pause_study(self) -> None:
        """Pause an active study. One that is already paused keeps its cause, so a manual pause is never resumed."""
        if self._fetch_status() == "ACTIVE":
            self._save_history(self._load_history().model_copy(update={"is_suspended": True}))
            self._send_transition("PAUSE", ("ACTIVE",))

    def resume_study(self, submissions: Mapping[str, Submission]) -> None:
        self._send_transition("START", ("PAUSED", "AWAITING REVIEW"))
        self._save_history(_LifecycleHistory(released_while_active=_find_released_ids(submissions)))

    def set_slot_count(self, slot_count: int) -> None:
        self._prolific.send_with_retry("PATCH", self._path, {"total_available_places": slot_count})

    def restart_study(self, current_slot_count: int, slot_count: int) -> None:
        """Try once to restart a stopped study by raising its slot count, and raise `InputError` if that fails."""
        history, reason = self._load_history(), ""
        if history.restart_slot_count != current_slot_count:
            self._save_history(history.model_copy(update={"restart_slot_count": slot_count}))
            try:
                self.set_slot_count(slot_count)
            except ProlificError as error:
                reason = f" {error}"
        if self._fetch_status() in _ENDED_STATUSES:
            raise InputError(
                f"Prolific study {self._prolific_id} was stopped, and a further place did not restart it.{reason} "
                "Restart it on Prolific's site if that is offered, or run this command without --prolific to invite "
                "raters by link."
            )

    def _fetch_status(self) -> str:
        return self._prolific.fetch_study(self._prolific_id)["status"]

    def _send_transition(self, action: str, source_statuses: tuple[str, ...]) -> None:
        """Send `action` if the status is in `source_statuses`. Each retry checks again, which makes it idempotent."""

        def send_request() -> None:
            if self._prolific.send_request("GET", self._path)["status"] in source_statuses:
                self._prolific.send_request("POST", f"{self._path}transition/", {"action": action})

        call_with_retry(send_request)

    def _load_history(self) -> _LifecycleHistory:
        return _LifecycleHistory.model_validate(self._history_document.value)

    def _save_history(self, history: _LifecycleHistory) -> None:
        if history != self._load_history():
            self._history_document.write_value(history.model_dump(mode="json"))


def count_occupied_slots(submissions: Mapping[str, Submission]) -> int:
    return sum(submission.occupies_slot for submission in submissions.values())


def _find_released_ids(submissions: Mapping[str, Submission]) -> frozenset[str]:
    """Return the ids of the submissions that awaited review and were then returned or rejected."""
    return frozenset(
        submission_id
        for submission_id, submission in submissions.items()
        if submission.status == "REJECTED" or (submission.status == "RETURNED" and submission.was_completed)
    )
