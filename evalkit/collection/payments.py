"""Approvals, rejections and bonuses on Prolific. Every rater with answers is paid, even for excluded votes."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from cntrl.common.errors import InputError
from cntrl.common.formatting import format_count
from cntrl.common.progress import logger
from evalkit.collection.bonus_log import BonusLog
from evalkit.collection.prolific import ProlificClient, ProlificError, RateLimitError
from evalkit.collection.retry import TransientError, call_with_retry
from evalkit.collection.study_client import Rater
from evalkit.protocol.raters import RaterStage
from evalkit.study.storage.publications import Recruitment

MIN_REASON_CHARACTERS = 100
BONUS_TIMEOUT_SECONDS = 3600
"""Prolific pays a bonus within minutes, so one that is not listed after this time is considered lost."""
_APPROVAL_BATCH_SIZE, _BONUS_BATCH_SIZE = 1000, 200


class PaymentOutcome(NamedTuple):
    submission_count: int
    """The number of submissions that this call approved, rejected or paid a bonus for."""
    messages: list[str]


class PaymentProcessor:
    """Every method is idempotent, also across copies of a study, and calls `confirm` before it changes anything."""

    def __init__(self, prolific: ProlificClient, recruitment: Recruitment, confirm: Callable[[str], bool]) -> None:
        self._prolific, self._recruitment, self._confirm = prolific, recruitment, confirm

    def approve_submissions(self, raters: Sequence[Rater]) -> PaymentOutcome:
        """Approve the unreviewed submissions of the `raters` who gave answers or completed their session."""
        statuses = self._fetch_statuses()
        completed_ids = {rater.submission for rater in raters if rater.stage == RaterStage.COMPLETED}
        payable_ids = completed_ids | {rater.submission for rater in raters if rater.answered}
        unreviewed_ids = _select_by_status(statuses, "AWAITING REVIEW")
        due_ids = [submission_id for submission_id in unreviewed_ids if submission_id in payable_ids]
        messages = [f"{len(_select_by_status(statuses, 'APPROVED')):,} submissions were already approved."]
        amount, approved_count = self._recruitment.format_amount(len(due_ids) * self._recruitment.reward), 0
        if due_ids and self._confirm(f"Approve {format_count(len(due_ids), 'submission')}, paying {amount}?"):
            for batch in _split_into_batches(due_ids, _APPROVAL_BATCH_SIZE):
                call_with_retry(partial(self._approve_unreviewed_submissions, batch))
            approved_count = len(set(due_ids).intersection(_select_by_status(self._fetch_statuses(), "APPROVED")))
            messages.append(f"Approved {approved_count:,} more.")
            if approved_count < len(due_ids):
                messages.append(f"Prolific is still processing {len(due_ids) - approved_count:,}; run this again.")
        elif due_ids:
            messages.append(f"{len(due_ids):,} are waiting. To pay them, answer y or add --yes.")
        if empty_ids := [submission_id for submission_id in unreviewed_ids if submission_id not in payable_ids]:
            messages.append(f"Left for you to review, since they gave no answers: {', '.join(empty_ids)}.")
        timed_out_ids = _select_by_status(statuses, "TIMED-OUT")
        if late_ids := [submission_id for submission_id in timed_out_ids if submission_id in completed_ids]:
            messages.append(f"Finished but timed out, so approve them on Prolific's site: {', '.join(late_ids)}.")
        return PaymentOutcome(approved_count, messages)

    def reject_submissions(self, submission_ids: Sequence[str], reason: str) -> PaymentOutcome:
        statuses = self._fetch_statuses()
        for submission_id in submission_ids:
            if (status := statuses.get(submission_id, "not in this study")) not in ("AWAITING REVIEW", "REJECTED"):
                raise InputError(
                    f"--reject {submission_id}: only a submission that awaits review can be rejected; "
                    f"it is {status.lower()}."
                )
        due_ids = [
            submission_id for submission_id in dict.fromkeys(submission_ids) if statuses[submission_id] != "REJECTED"
        ]
        if due_ids and not self._confirm(f"Refuse to pay {format_count(len(due_ids), 'submission')}? This is final."):
            return PaymentOutcome(0, ["Nobody was rejected."])
        body = {"action": "REJECT", "message": reason, "rejection_category": "OTHER"}
        for submission_id in due_ids:
            self._prolific.send_with_retry("POST", f"submissions/{submission_id}/transition/", body)
        return PaymentOutcome(len(due_ids), [f"Rejected {format_count(len(due_ids), 'submission')}."])

    def pay_bonuses(self, bonus_log: BonusLog, target_total: int) -> PaymentOutcome:
        """Raise the total bonus of each approved submission to `target_total` cents."""
        approved_ids = _select_by_status(self._fetch_statuses(), "APPROVED")
        unconfirmed_count, paid_totals = 0, {}
        for submission_id in approved_ids:
            if (paid_total := self._fetch_paid_total(bonus_log, submission_id)) is None:
                unconfirmed_count += 1
            elif paid_total < target_total:
                paid_totals[submission_id] = paid_total
        amount = self._recruitment.format_amount(target_total * len(paid_totals) - sum(paid_totals.values()))
        recipients_text = format_count(len(paid_totals), "rater")
        if paid_totals and not self._confirm(f"Pay {amount} in bonuses, plus fees, to {recipients_text}?"):
            return PaymentOutcome(0, ["No bonus was paid."])
        for batch in _split_into_batches(list(paid_totals), _BONUS_BATCH_SIZE):
            batch_totals = {submission_id: paid_totals[submission_id] for submission_id in batch}
            self._send_bonuses(bonus_log, batch_totals, target_total)
            unconfirmed_count += sum(
                self._is_unconfirmed(bonus_log, submission_id, target_total) for submission_id in batch
            )
        if unconfirmed_count:
            raise InputError(
                f"Prolific has not confirmed the bonuses of {format_count(unconfirmed_count, 'rater')}, so they were "
                "not sent again. Run this command later: it sends those that have not appeared within an hour."
            )
        message = f"Paid bonuses to {recipients_text}; {len(approved_ids) - len(paid_totals):,} already had theirs."
        return PaymentOutcome(len(paid_totals), [message])

    def _approve_unreviewed_submissions(self, submission_ids: Collection[str]) -> None:
        """Approve those of `submission_ids` that still await review, so that a retry repeats none."""
        unreviewed_ids = _select_by_status(self._fetch_statuses(), "AWAITING REVIEW")
        if due_ids := [submission_id for submission_id in unreviewed_ids if submission_id in submission_ids]:
            self._prolific.send_request("POST", "submissions/bulk-approve/", {"submission_ids": due_ids})

    def _send_bonuses(self, bonus_log: BonusLog, paid_totals: Mapping[str, int], target_total: int) -> None:
        """Log the attempt and then pay, because Prolific pays again on each repeat. Only a rejection withdraws it."""
        amounts = {submission_id: target_total - paid_total for submission_id, paid_total in paid_totals.items()}
        csv_bonuses = "\n".join(f"{submission_id},{cents / 100:.2f}" for submission_id, cents in amounts.items())
        bulk_payment = self._prolific.send_with_retry(
            "POST", "submissions/bonus-payments/", {"study_id": self._recruitment.id, "csv_bonuses": csv_bonuses}
        )
        if round(bulk_payment["amount"]) != sum(amounts.values()):
            amount = self._recruitment.format_amount(bulk_payment["amount"])
            raise InputError(f"Prolific read the bonuses as {amount}, so they were not paid.")

        def send_payment() -> bool:
            """Return whether Prolific acknowledged the payment."""
            bonus_log.record_attempt(paid_totals, target_total)
            try:
                self._prolific.send_request("POST", f"bulk-bonus-payments/{bulk_payment['id']}/pay/")
            except (RateLimitError, ProlificError):
                bonus_log.record_response(amounts, is_accepted=False)
                raise
            except TransientError:
                return False
            return True

        # The response is logged outside the retry loop: a failure of the rating server must not repeat the payment.
        if call_with_retry(send_payment):
            bonus_log.record_response(amounts, is_accepted=True)

    def _fetch_paid_total(self, bonus_log: BonusLog, submission_id: str) -> int | None:
        """Return the total in cents, or None while an unacknowledged payment may still appear on Prolific."""
        submission = self._prolific.send_with_retry("GET", f"submissions/{submission_id}/")
        entry = bonus_log.get_entry(submission_id)
        paid_total = max(round(sum(submission.get("bonus_payments") or [])), entry.accepted_total)
        is_recent = time.time() - entry.attempted_at <= BONUS_TIMEOUT_SECONDS
        return None if paid_total < entry.attempted_total and is_recent else paid_total

    def _is_unconfirmed(self, bonus_log: BonusLog, submission_id: str, target_total: int) -> bool:
        if bonus_log.get_entry(submission_id).accepted_total >= target_total:
            return False
        return (self._fetch_paid_total(bonus_log, submission_id) or 0) < target_total

    def _fetch_statuses(self) -> dict[str, str]:
        return self._prolific.fetch_statuses(self._recruitment.id)


def build_confirmation(auto_confirm: bool, confirm: Callable[[str], bool] | None) -> Callable[[str], bool]:
    """Return the function that decides whether to spend money. With neither argument, it raises `InputError`."""

    def confirm_spending(question: str) -> bool:
        if auto_confirm:
            logger.info(f"{question} Yes (--yes).")
            return True
        if confirm is None:
            raise InputError(f"{question} To answer, pass `yes=True` or a `confirm` callback.")
        return confirm(question) is True  # the "n" that `confirm=input` returns is truthy

    return confirm_spending


def _select_by_status(statuses: Mapping[str, str], expected_status: str) -> list[str]:
    return [submission_id for submission_id, status in statuses.items() if status == expected_status]


def _split_into_batches(submission_ids: list[str], batch_size: int) -> list[list[str]]:
    return [submission_ids[start : start + batch_size] for start in range(0, len(submission_ids), batch_size)]
