"""Recruiting and paying, against a fake Prolific."""

import io
import itertools
import subprocess
import sys
from collections import Counter

import pytest

from evalkit.collection import payments
from evalkit.collection.mturk import MTurkClient
from evalkit.collection.prolific import ProlificClient
from evalkit.study.votes import Origin
from tests.collection.helpers import is_live, read_methods_sentences
from tests.collection.raters import ScriptedRater
from tests.collection.studies import create_study

RECRUIT_OPTIONS = ("--prolific", "--task", "fluency")
REWARD_CENTS = 80  # 2 minutes to start and 5 pages of 20 seconds, rounded up to 4 minutes, at $12 an hour


class SimulatedKill(BaseException):
    pass


@pytest.fixture
def run_until_killed(monkeypatch):
    """Run a command, and return whether it was killed: before a write to a service at even points, else after."""

    def run_command(kill_point, command):
        kill_points = itertools.count()

        def inject_kill(method):
            def send_or_raise(self, name, *arguments):
                if name in ("GET", "get_activity", "get_metadata"):
                    return method(self, name, *arguments)
                if next(kill_points) == kill_point:
                    raise SimulatedKill
                response = method(self, name, *arguments)
                if next(kill_points) == kill_point:
                    raise SimulatedKill
                return response

            return send_or_raise

        with monkeypatch.context() as patch:
            patch.setattr(ProlificClient, "send_request", inject_kill(ProlificClient.send_request))
            patch.setattr(MTurkClient, "_send_request", inject_kill(MTurkClient._send_request))
            try:
                command()
            except SimulatedKill:
                return True
        return False

    return run_command


def test_nothing_is_spent_without_a_yes(study, server, prolific, evalkit, monkeypatch):
    for user_input in ("", "\n", "n\n"):
        monkeypatch.setattr(sys, "stdin", io.StringIO(user_input))
        stderr = evalkit("publish-hits", "--server", server.url, *RECRUIT_OPTIONS).stderr
    assert "the 2 places needed so far cost 2.13 USD" in stderr
    assert "Spend up to 3.20 USD in all, on at most 3 places?" in stderr
    assert (prolific.study["status"], prolific.balance, server.list_hits()) == ("UNPUBLISHED", 1_000_000, [])
    assert not is_live(study)
    assert (prolific.study["reward"], prolific.study["estimated_completion_time"]) == (REWARD_CENTS, 4)
    assert prolific.study["filters"] == [
        {"filter_id": "approval_rate", "selected_range": {"lower": 91}},
        {"filter_id": "approval_numbers", "selected_range": {"lower": 1001}},
        {"filter_id": "current-country-of-residence", "selected_values": ["1"]},
    ]

    study.update_settings({"crowd": {"hourly_rate": 15}})
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    evalkit("publish-hits", "--server", server.url, *RECRUIT_OPTIONS)
    assert (prolific.study["status"], prolific.study["reward"], len(server.list_hits())) == ("ACTIVE", 100, 4)
    assert "Spend" not in evalkit("publish-hits", "--server", server.url, *RECRUIT_OPTIONS).stderr


@pytest.mark.slow
def test_prolific_errors_are_reported_and_publish_nothing(study, server, prolific, evalkit):
    def get_error_message(**crowd_settings):
        study.update_settings({"crowd": crowd_settings})
        return evalkit("publish-hits", "--server", server.url, *RECRUIT_OPTIONS, "--yes", ok=False).stderr

    assert "does not list 'UK'" in get_error_message(countries=["UK"])
    assert "under the minimum" in get_error_message(countries=["united kingdom"], hourly_rate=6)
    prolific.balance = 0
    assert "Insufficient funds" in get_error_message(hourly_rate=12)
    del prolific.filters[3]
    assert "no longer offers the filter approval_rate" in get_error_message()
    assert prolific.study["status"] == "UNPUBLISHED"


@pytest.mark.parametrize("server", [{"prolific": None}], indirect=True)
def test_a_server_that_cannot_check_participants_stops_the_launch(server, prolific, evalkit):
    stderr = evalkit("publish-hits", "--server", server.url, *RECRUIT_OPTIONS, "--yes", ok=False).stderr
    assert "no PROLIFIC_API_TOKEN" in stderr
    assert prolific.study["status"] == "UNPUBLISHED"


@pytest.mark.slow
def test_a_complete_study_pays_all_raters_and_replaces_excluded_votes(
    study, server, prolific, evalkit, publish, complete_submission, votes
):
    publish(*RECRUIT_OPTIONS, "--yes")
    complete_submission(status="RETURNED")
    submission_id, url = prolific.start_submission()
    ScriptedRater(server, url).start_session().answer_hit()
    assert "2 of 5" in ScriptedRater(server, url).page.text  # on another device
    prolific.end_submission(submission_id, status="TIMED-OUT")
    server.advance_clock(601)
    publish(*RECRUIT_OPTIONS)
    failed_checks_id, no_code_id = complete_submission(fail_checks=True), complete_submission(code="NOCODE")
    assert not prolific.has_open_slot()

    publish(*RECRUIT_OPTIONS)
    assert prolific.study["total_available_places"] == 3
    prolific.end_submission(no_answers_id := prolific.start_submission()[0])
    publish(*RECRUIT_OPTIONS, "--yes")
    last_id = complete_submission()

    assert no_answers_id in evalkit("pay", "--yes").stdout
    assert "3 submissions were already approved" in evalkit("pay", "--yes").stdout
    assert sorted(prolific.payments) == sorted(
        (submission_id, REWARD_CENTS) for submission_id in (failed_checks_id, no_code_id, last_id)
    )
    assert [vote.reward for vote in votes()] == [0.2] * 8
    assert Counter(votes(excluded=True)) == {
        "Prolific submission returned": 4,
        "Prolific submission timed out": 1,
        "failed attention checks": 4,
    }
    assert (
        "0.80 USD for a run estimated at 4 minutes (12.00 USD an hour)"
        in read_methods_sentences(study, Origin.HUMAN)[1]
    )

    assert "100 characters" in evalkit("pay", "--reject", no_answers_id, "--reason", "No", "--yes", ok=False).stderr
    evalkit("pay", "--reject", no_answers_id, "--reason", "We have no answers from you. " * 4, "--yes")
    assert prolific.submissions[no_answers_id]["status"] == "REJECTED"


@pytest.mark.slow
def test_slot_count_never_exceeds_the_confirmed_maximum(server, prolific, publish, complete_submission, monkeypatch):
    publish(*RECRUIT_OPTIONS, "--yes")
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    while prolific.has_open_slot():
        complete_submission(fail_checks=True)
        publish(*RECRUIT_OPTIONS)
    assert prolific.study["total_available_places"] == 3


@pytest.mark.parametrize("submission_count", [21, 100])
def test_every_page_of_submissions_is_read(prolific, submission_count):
    prolific.submissions = {
        f"{n:024x}": {"participant": "", "code": "", "status": "ACTIVE"} for n in range(submission_count)
    }
    assert len(ProlificClient.from_environment().fetch_statuses("any")) == submission_count


@pytest.mark.slow
def test_publishing_killed_at_any_point_finishes_on_the_next_run(server, prolific, command, run_until_killed, tmp_path):
    for kill_point in itertools.count():
        prolific.studies.clear()
        prolific.balance, initial_hit_count = 1000, len(server.list_hits())
        study = create_study(tmp_path / str(kill_point), prompt_count=2, raters_per_item=1)
        arguments = (
            "evalkit",
            "publish-hits",
            "--study",
            study.path,
            "--server",
            server.url,
            *RECRUIT_OPTIONS,
            "--yes",
        )
        if not run_until_killed(kill_point, lambda: command(*arguments)):  # noqa: B023
            break
        command(*arguments)
        assert (prolific.study["status"], prolific.balance, len(server.list_hits()) - initial_hit_count) == (
            "ACTIVE",
            840,
            2,
        )
    assert kill_point == 18


@pytest.mark.slow
def test_paying_killed_at_any_point_pays_once(
    prolific, evalkit, publish, complete_submission, run_until_killed, monkeypatch
):
    publish(*RECRUIT_OPTIONS, "--yes")
    submission_ids = [complete_submission(), complete_submission()]
    monkeypatch.setattr(payments, "BONUS_TIMEOUT_SECONDS", 0)
    for kill_point in itertools.count():
        prolific.payments.clear()
        for submission_id in submission_ids:
            prolific.submissions[submission_id]["status"] = "AWAITING REVIEW"
        arguments = ("pay", "--yes", "--bonus", f"{(kill_point + 1) / 4}")
        if not run_until_killed(kill_point, lambda: evalkit(*arguments)):  # noqa: B023
            break
        evalkit(*arguments)
        assert sorted(prolific.payments) == sorted(itertools.product(submission_ids, [25, REWARD_CENTS]))
    assert kill_point == 10


@pytest.mark.parametrize("fault", ["throttle", "fail", "fail after", "lose"])
@pytest.mark.slow
def test_a_fault_on_every_first_attempt_duplicates_nothing(
    prolific, evalkit, publish, complete_submission, fault, monkeypatch
):
    prolific.fault = lambda name: fault if prolific.requests.count(name) == 1 else None
    publish(*RECRUIT_OPTIONS, "--yes")
    submission_ids = [complete_submission(), complete_submission()]
    if fault == "fail":  # indistinguishable from a payment that is still being processed
        for _ in range(2):
            assert "not sent again" in evalkit("pay", "--yes", "--bonus", "0.50", ok=False).stderr
        assert prolific.requests.count("POST bulk-bonus-payments/ID/pay/") == 1
        monkeypatch.setattr(payments, "BONUS_TIMEOUT_SECONDS", 0)
    for _ in range(2):
        evalkit("pay", "--yes", "--bonus", "0.50")
    assert len(prolific.studies) == 1
    assert sorted(prolific.payments) == sorted(itertools.product(submission_ids, [50, REWARD_CENTS]))


@pytest.mark.slow
def test_a_delayed_bonus_is_not_counted_as_a_later_one(prolific, evalkit, publish, complete_submission, monkeypatch):
    publish(*RECRUIT_OPTIONS, "--yes")
    submission_id = complete_submission()
    evalkit("pay", "--yes", "--bonus", "0.50")
    listed_bonuses = prolific.submissions[submission_id]["bonuses"]
    delayed_bonus = listed_bonuses.pop()
    prolific.fault = lambda name: "fail" if name == "POST bulk-bonus-payments/ID/pay/" else None
    assert "not sent again" in evalkit("pay", "--yes", "--bonus", "0.75", ok=False).stderr
    listed_bonuses.append(delayed_bonus)
    prolific.fault = lambda name: None
    monkeypatch.setattr(payments, "BONUS_TIMEOUT_SECONDS", 0)
    evalkit("pay", "--yes", "--bonus", "0.75")
    assert prolific.payments == [(submission_id, REWARD_CENTS), (submission_id, 50), (submission_id, 25)]


@pytest.mark.slow
def test_concurrent_processes_create_one_study_and_one_payment(study, server, prolific, complete_submission):
    def run_concurrently(*arguments):
        command_line = [sys.executable, "-m", "evalkit", *arguments, "--study", study.path, "--yes"]
        processes = [
            subprocess.Popen(command_line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)
        ]
        assert [process.wait() for process in processes] == [0, 0]

    run_concurrently("publish-hits", "--server", server.url, *RECRUIT_OPTIONS)
    assert (len(prolific.studies), len(server.list_hits())) == (1, 4)
    submission_id = complete_submission()
    run_concurrently("pay", "--bonus", "1")
    assert prolific.payments == [(submission_id, REWARD_CENTS), (submission_id, 100)]
