"""Confirms the cost of a Prolific study, and keeps its slot count in line with the missing votes.

A slot, which Prolific calls a place, pays for one rater's session.
"""

import math
from collections.abc import Callable, Mapping

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count, format_list
from cntrl.common.progress import logger
from evalkit.collection.collector import ConnectionFactory
from evalkit.collection.lifecycle import StudyLifecycle, StudyState, count_occupied_slots
from evalkit.collection.prolific import JsonObject, Submission
from evalkit.collection.prolific_draft import DraftBuilder, list_requirements
from evalkit.collection.retry import MAX_ATTEMPTS
from evalkit.collection.state import CollectionState
from evalkit.collection.study_client import Activity
from evalkit.design.pricing import count_required_raters
from evalkit.protocol.raters import RaterStage
from evalkit.protocol.urls import is_secure_url
from evalkit.study.storage.publications import Recruitment, read_recruitment, save_recruitment

RESERVE_SHARE = 0.1
"""The user confirms this share of slots beyond the plan. They open only to replace excluded or short sessions."""

_COST_COMPONENTS = ("rewards", "fees", "tax")


class Recruiter:
    def __init__(self, draft_builder: DraftBuilder, open_database: ConnectionFactory, budget: float | None) -> None:
        self._draft_builder, self._open_database, self._budget = draft_builder, open_database, budget
        self._prolific, self._server = draft_builder.prolific, draft_builder.server
        self._settings = draft_builder.settings
        self._has_adjusted = False
        self.blocked_reason: str | None = None
        """Why nobody could join at the last `adjust_slots`, if the user can resolve it."""
        if not is_secure_url(self._server.url):
            raise InputError("Prolific's raters need an https address. Put the server behind TLS: see docs/hosting.md.")

    def confirm_cost(
        self, state: CollectionState, submissions: Mapping[str, Submission], confirm: Callable[[str], bool]
    ) -> bool:
        """Create or update the draft, and return False if `confirm` declines its cost. Spends nothing."""
        recruitment, prolific_study = self._prepare_study(state)
        sessions = state.plan_sessions(self._settings, recruitment.minutes)
        if slow_task_names := [name for name, session in sessions.items() if session.minutes > recruitment.minutes]:
            raise InputError(
                f"Prolific's reward is fixed at {recruitment.minutes} minutes, too few for {slow_task_names[0]}."
            )

        slot_count = prolific_study["total_available_places"]
        required_count = max(self._count_required_slots(state, submissions, recruitment.minutes), slot_count)
        lifecycle = StudyLifecycle.from_server(self._server, self._prolific, recruitment.id)
        if lifecycle.observe_state(prolific_study, submissions) is StudyState.STOPPED and state.remaining_count:
            required_count = max(required_count, slot_count + 1)
        max_votes = {group: {"": record.max_votes} for group, record in state.records.items()}
        planned_count = max(required_count, count_required_raters(max_votes, state.rater_caps, sessions))
        if planned_count <= recruitment.approved_places:
            return True
        max_count = self._limit_to_budget(recruitment, math.ceil(planned_count * (1 + RESERVE_SHARE)))
        if max_count <= recruitment.approved_places:
            return True
        self._log_quote(recruitment, prolific_study, min(required_count, max_count))
        max_cost = recruitment.format_amount(self._fetch_cost(recruitment, max_count))
        if not confirm(f"Spend up to {max_cost} in all, on at most {max_count:,} places?"):
            return False
        with self._open_database() as connection:
            save_recruitment(connection, recruitment._replace(approved_places=max_count))
        return True

    def adjust_slots(
        self, recruitment: Recruitment, state: CollectionState, submissions: Mapping[str, Submission]
    ) -> None:
        """Publish, pause or resume the study, and add slots for missing votes up to the confirmed count."""
        lifecycle = StudyLifecycle.from_server(self._server, self._prolific, recruitment.id)
        prolific_study = self._prolific.fetch_study(recruitment.id)
        study_state = lifecycle.observe_state(prolific_study, submissions)
        is_first_call, self._has_adjusted, self.blocked_reason = not self._has_adjusted, True, None
        if not state.remaining_count:
            if not any(hit.available for hit in state.activity.hits):
                lifecycle.pause_study()
            return
        if study_state is StudyState.MANUALLY_PAUSED:
            self.blocked_reason = (
                f"Prolific study {recruitment.id} was paused on Prolific's site. Start it there to resume recruiting."
            )
            return
        is_stopped = study_state is StudyState.STOPPED
        if is_stopped and not is_first_call:
            raise InputError("The study was stopped on Prolific. Run this command again to try to restart it.")

        current_count = prolific_study["total_available_places"]
        slot_count = self._choose_slot_count(recruitment, state, submissions, current_count, is_stopped=is_stopped)
        if is_stopped:
            lifecycle.restart_study(current_count, slot_count)
        elif slot_count > current_count:
            lifecycle.set_slot_count(slot_count)

        is_full = count_occupied_slots(submissions) >= slot_count
        if study_state is StudyState.DRAFT:
            lifecycle.publish_draft()
        elif study_state is StudyState.SUSPENDED and not is_full:
            lifecycle.resume_study(submissions)
        elif is_full and (pending_ids := _find_pending_returns(state.activity, submissions)):
            self.blocked_reason = (
                f"Prolific study {recruitment.id} is full, with {format_count(len(pending_ids), 'submission')} asked "
                f"to be returned: {', '.join(pending_ids)}. "
                "Recruiting resumes when one is returned, or reviewed on Prolific's site."
            )

    def _prepare_study(self, state: CollectionState) -> tuple[Recruitment, JsonObject]:
        """Return the published Prolific study, or else a draft that follows the current settings."""
        with self._open_database() as connection:
            stored_recruitment = read_recruitment(connection, include_draft=True)
        prolific_study = (
            self._prolific.find_resource(f"studies/{stored_recruitment.id}/", MAX_ATTEMPTS)
            if stored_recruitment
            else None
        )
        if stored_recruitment and not prolific_study and stored_recruitment.approved_places:
            raise InputError(
                f"Prolific does not show study {stored_recruitment.id}. Use the token of the account that made it."
            )
        if stored_recruitment and prolific_study and prolific_study["status"] != "UNPUBLISHED":
            self._draft_builder.check_entry_url(prolific_study, state.activity)
            return stored_recruitment, prolific_study

        minutes = max(session.minutes for session in state.plan_sessions(self._settings, None).values())
        prolific_study = self._draft_builder.save_draft(
            prolific_study["id"] if prolific_study else None,
            state.activity,
            minutes,
            max(1, self._count_required_slots(state, {}, minutes)),
        )
        currency = self._fetch_projected_cost(prolific_study["id"])["rewards"]["currency"]
        price = (prolific_study["id"], prolific_study["estimated_completion_time"], prolific_study["reward"])
        approved_count = (
            stored_recruitment.approved_places if stored_recruitment and stored_recruitment[:3] == price else 0
        )
        recruitment = Recruitment(*price, currency, list_requirements(self._settings), approved_count)
        with self._open_database() as connection:
            save_recruitment(connection, recruitment)
        slot_count = prolific_study["total_available_places"]
        if (affordable_count := self._limit_to_budget(recruitment, slot_count)) < slot_count:
            raise InputError(
                f"--budget pays for {affordable_count} places, and the study starts with {slot_count}. Raise it."
            )
        return recruitment, prolific_study

    def _choose_slot_count(
        self,
        recruitment: Recruitment,
        state: CollectionState,
        submissions: Mapping[str, Submission],
        current_count: int,
        *,
        is_stopped: bool,
    ) -> int:
        """Return at least `current_count`. Raises `InputError` if all slots are used and no more are allowed."""
        required_count = self._count_required_slots(state, submissions, recruitment.minutes)
        if is_stopped:
            required_count = max(required_count, current_count + 1)
        if required_count <= current_count:
            return current_count
        slot_count = min(required_count, self._limit_to_budget(recruitment, recruitment.approved_places))
        submitted_count = sum(submission.is_submitted for submission in submissions.values())
        if slot_count <= current_count and (is_stopped or submitted_count >= current_count):
            raise InputError(
                f"All {current_count} approved places are used, and {state.remaining_count:,} votes are missing. "
                "Run this command again to approve more, with a higher --budget if you gave one."
            )
        return max(current_count, slot_count)

    def _count_required_slots(self, state: CollectionState, submissions: Mapping[str, Submission], minutes: int) -> int:
        """Return a lower bound on the total slot count, since Prolific cannot decrease it.

        Sessions in progress count only through their missing votes. Submissions with a return request do not count.
        """
        completed_ids = {rater.submission for rater in state.activity.raters if rater.stage == RaterStage.COMPLETED}
        pending_return_ids = set(_find_pending_returns(state.activity, submissions))
        used_count = sum(
            submission.is_submitted or (submission_id in completed_ids and submission.occupies_slot)
            for submission_id, submission in submissions.items()
            if submission_id not in pending_return_ids
        )
        sessions = state.plan_sessions(self._settings, minutes)
        return used_count + count_required_raters(state.missing, state.rater_caps, sessions)

    def _fetch_projected_cost(self, prolific_id: str) -> JsonObject:
        """Return the `rewards`, `fees` and `tax` of the study's slots, without bonuses."""
        return self._prolific.send_with_retry("GET", f"studies/{prolific_id}/cost/?is_projected=true")["rewards"]

    def _fetch_cost(self, recruitment: Recruitment, slot_count: int) -> float:
        """Return the cost in cents at the study's own fee and tax rates, which may differ from the account's."""
        projection = self._fetch_projected_cost(recruitment.id)
        if reward_total := projection["rewards"]["amount"]:
            cost_total = sum(projection[component]["amount"] for component in _COST_COMPONENTS)
            return recruitment.reward * slot_count * cost_total / reward_total
        # A study that was stopped before its first submission may have a projection of 0.
        body = {"reward": recruitment.reward, "total_available_places": slot_count}
        return self._prolific.send_with_retry("POST", "study-cost-calculator/", body)["total_cost"]

    def _limit_to_budget(self, recruitment: Recruitment, slot_count: int) -> int:
        if self._budget is None or (cost := self._fetch_cost(recruitment, slot_count)) <= self._budget * 100:
            return slot_count
        return math.floor(slot_count * self._budget * 100 / cost)

    def _log_quote(self, recruitment: Recruitment, prolific_study: JsonObject, slot_count: int) -> None:
        noun = "draft" if prolific_study["status"] == "UNPUBLISHED" else "study"
        reward = recruitment.format_amount(recruitment.reward)
        cost = recruitment.format_amount(self._fetch_cost(recruitment, slot_count))
        logger.info(f"Prolific {noun} {recruitment.id} pays {reward} for a run of about {recruitment.minutes} minutes.")
        logger.info(f"It requires {format_list(recruitment.requirements) or 'no qualification'}.")
        logger.info(
            f"With fees, the {slot_count:,} places needed so far cost {cost}. More open only as votes are missing."
        )


def _find_pending_returns(activity: Activity, submissions: Mapping[str, Submission]) -> list[str]:
    """Return the unreviewed submissions with a return request, from a completion code or from Prolific's site."""
    dismissed_stages = (RaterStage.NO_CONSENT, RaterStage.SCREENED_OUT)
    dismissed_ids = {rater.submission for rater in activity.raters if rater.stage in dismissed_stages}
    return [
        submission_id
        for submission_id, submission in submissions.items()
        if submission.status == "AWAITING REVIEW" and (submission.is_return_requested or submission_id in dismissed_ids)
    ]
