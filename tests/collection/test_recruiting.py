"""Pauses, stops, return requests and the quote, against a fake Prolific."""

from types import SimpleNamespace

import pytest

from evalkit.collection import runner
from tests.collection.raters import ScriptedRater

pytestmark = pytest.mark.slow

RECRUIT_OPTIONS = ("--prolific", "--task", "fluency", "--yes")
REJECTION_REASON = "We have no answers from you. " * 4


@pytest.fixture
def publish_to_prolific(evalkit, server):
    return lambda *arguments, **options: evalkit(
        "publish-hits", "--server", server.url, *RECRUIT_OPTIONS, *arguments, **options
    )


@pytest.fixture
def watch_collection(publish_to_prolific, monkeypatch):
    """Run `--watch`, with one callback before each poll. A poll past the last callback fails the test."""

    def run_watch(*callbacks, **options):
        remaining_callbacks = list(callbacks)

        def run_next_callback(seconds):
            assert remaining_callbacks, "--watch is still waiting"
            remaining_callbacks.pop(0)()

        monkeypatch.setattr(runner, "time", SimpleNamespace(sleep=run_next_callback))
        result = publish_to_prolific("--watch", **options)
        assert not remaining_callbacks
        return result

    return run_watch


@pytest.fixture
def decline_consent(server, prolific):
    def run_session():
        submission_id, url = prolific.start_submission()
        prolific.end_submission(submission_id, ScriptedRater(server, url).post_action("decline").completion_code)
        return submission_id

    return run_session


@pytest.mark.parametrize("status", ["RETURNED", "REJECTED"])
def test_an_automatic_pause_is_resumed(prolific, publish_to_prolific, evalkit, complete_submission, status):
    publish_to_prolific()
    submission_id, _ = complete_submission(), complete_submission()
    if status == "REJECTED":
        evalkit("pay", "--reject", submission_id, "--reason", REJECTION_REASON, "--yes")
    else:
        prolific.release_submission(submission_id)
    assert prolific.study["status"] == "PAUSED"
    assert "Prolific is recruiting" in publish_to_prolific().stdout
    assert (prolific.has_open_slot(), prolific.study["total_available_places"]) == (True, 2)


def test_watch_finishes_after_an_automatic_pause(prolific, watch_collection, complete_submission, votes):
    def fill_and_return():
        submission_id, _ = complete_submission(), complete_submission(fail_checks=True)
        prolific.release_submission(submission_id)

    watch_collection(fill_and_return, complete_submission, complete_submission)
    assert (len(votes()), prolific.study["total_available_places"]) == (8, 3)


def test_an_automatic_pause_is_resumed_after_a_failure_that_followed_adding_slots(
    prolific, publish_to_prolific, complete_submission
):
    publish_to_prolific()
    submission_id, _ = complete_submission(), complete_submission(fail_checks=True)
    prolific.release_submission(submission_id)
    prolific.fault = lambda name: "fail" if name == "POST studies/ID/transition/" else None
    publish_to_prolific(ok=False)
    assert (prolific.study["status"], prolific.study["total_available_places"]) == ("PAUSED", 3)
    prolific.fault = lambda name: None
    publish_to_prolific()
    assert prolific.has_open_slot()


def test_a_manual_pause_is_reported_and_kept(prolific, publish_to_prolific, evalkit, complete_submission):
    publish_to_prolific()
    complete_submission(fail_checks=True)
    prolific.apply_transition("PAUSE")
    evalkit("collect", "--close")
    output = publish_to_prolific().stdout
    assert "was paused on Prolific's site" in output
    assert "is recruiting" not in output
    assert (prolific.study["status"], prolific.study["total_available_places"]) == ("PAUSED", 2)


def test_watch_reports_a_manual_pause_once_after_an_earlier_return(prolific, watch_collection, complete_submission):
    def finish_and_pause():
        complete_submission()
        prolific.apply_transition("PAUSE")

    def assert_paused():
        assert prolific.study["status"] == "PAUSED"

    result = watch_collection(
        lambda: prolific.release_submission(complete_submission()),
        finish_and_pause,
        assert_paused,
        lambda: prolific.apply_transition("START"),
        complete_submission,
    )
    assert result.stderr.count("was paused on Prolific's site") == 1


@pytest.mark.parametrize("is_requested_by_code", [True, False])
def test_a_return_request_opens_no_extra_slot(
    prolific, publish_to_prolific, complete_submission, decline_consent, is_requested_by_code
):
    publish_to_prolific()
    if is_requested_by_code:
        submission_id = decline_consent()
    else:
        prolific.end_submission(submission_id := prolific.start_submission()[0])
        prolific.submissions[submission_id]["return_requested"] = "2027-01-01T12:00:00Z"
    complete_submission()
    assert f"1 submission asked to be returned: {submission_id}" in publish_to_prolific().stdout
    prolific.release_submission(submission_id)
    publish_to_prolific()
    assert (prolific.has_open_slot(), prolific.study["total_available_places"]) == (True, 2)


def test_an_ignored_return_request_is_replaced_once_it_is_approved(
    prolific, publish_to_prolific, complete_submission, decline_consent
):
    publish_to_prolific()
    submission_id, _ = decline_consent(), complete_submission()
    prolific.submissions[submission_id]["status"] = "APPROVED"
    publish_to_prolific()
    assert (prolific.has_open_slot(), prolific.study["total_available_places"]) == (True, 3)


def test_the_quote_uses_the_projected_cost_of_the_study(prolific, publish_to_prolific):
    prolific.study_fee_rate, prolific.study_tax_rate = 0.5, 0.2
    output = publish_to_prolific().stderr
    assert "the 2 places needed so far cost 2.56 USD" in output
    assert "Spend up to 3.84 USD in all, on at most 3 places?" in output
    assert 1_000_000 - prolific.balance == pytest.approx(256)


def test_the_budget_uses_the_projected_cost_of_the_study(prolific, publish_to_prolific):
    prolific.study_fee_rate, prolific.study_tax_rate = 0.5, 0.2
    assert "--budget pays for 1 places" in publish_to_prolific("--budget", "2.50", ok=False).stderr
    assert prolific.balance == 1_000_000


def test_a_closed_study_reopens_without_a_further_slot(prolific, publish_to_prolific, evalkit):
    publish_to_prolific()
    evalkit("collect", "--close")
    assert prolific.study["status"] == "PAUSED"
    publish_to_prolific()
    assert (prolific.has_open_slot(), prolific.study["total_available_places"]) == (True, 2)


def test_a_finished_study_with_unused_slots_can_replace_a_later_return(
    prolific, publish_to_prolific, complete_submission
):
    publish_to_prolific()
    prolific.study["total_available_places"] = 3
    submission_id, _ = complete_submission(), complete_submission()
    assert "funds stay reserved" in publish_to_prolific().stdout
    assert not prolific.has_open_slot()
    prolific.release_submission(submission_id)
    publish_to_prolific()
    assert (prolific.has_open_slot(), prolific.study["total_available_places"]) == (True, 3)


@pytest.mark.parametrize("behavior", ["restart", "refuse", "ignore"])
@pytest.mark.parametrize("has_submission", [False, True])
def test_the_restart_of_a_stopped_study_is_verified(
    prolific, publish_to_prolific, complete_submission, behavior, has_submission
):
    prolific.stop_behavior = behavior
    publish_to_prolific()
    if has_submission:
        complete_submission(status="RETURNED")
        complete_submission()
    prolific.apply_transition("STOP")
    for _ in range(2):
        result = publish_to_prolific(ok=behavior == "restart")
        assert ("did not restart it" in result.stderr) != prolific.has_open_slot()
    assert prolific.study["total_available_places"] == (2 if behavior == "refuse" else 3)
