"""Copied, moved and restored study directories."""

import platform
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from cntrl.common.errors import InputError
from evalkit.api.study import Study
from evalkit.cli import collect
from evalkit.collection.mturk import MTurkClient
from evalkit.collection.runner import CollectionRunner
from evalkit.design.registration import read_registrations
from evalkit.server import requester_api
from evalkit.server.app import serve_in_background
from evalkit.server.context import AppContext
from evalkit.study.votes import Origin
from tests.collection.conftest import KEYS, RatingServer
from tests.collection.helpers import create_runner, create_study_client
from tests.collection.raters import ScriptedRater
from tests.collection.studies import SYSTEMS, create_study

pytestmark = pytest.mark.slow

PAY_REQUEST = "POST bulk-bonus-payments/ID/pay/"


@pytest.fixture
def run_in_directory(command, server):
    def run_command(directory, name, *arguments, **options):
        task = ("--task", "fluency") if name == "publish-hits" else ()
        return command("evalkit", name, "--study", directory, "--server", server.url, *task, *arguments, **options)

    return run_command


@pytest.fixture
def copy_study(study, tmp_path):
    return lambda name="copy": shutil.copytree(study.path, tmp_path / name)


@pytest.fixture
def submission(publish, complete_submission):
    publish("--prolific", "--task", "fluency", "--yes")
    return complete_submission()


def get_open_hit_ids(server):
    return {hit["HITId"] for hit in server.list_hits() if hit["HITStatus"] == "Assignable"}


def get_bonuses(prolific):
    """The first payment is the reward."""
    return [cents for _, cents in prolific.payments[1:]]


def restore_backup(backup, directory):
    shutil.rmtree(directory)
    shutil.copytree(backup, directory)


def delete_server_metadata(server):
    with closing(sqlite3.connect(server.directory / "server.sqlite")) as connection, connection:
        connection.execute("DELETE FROM study_metadata")


def delete_study_metadata(directory, name):
    with Study(directory).open_database() as connection:
        connection.execute("DELETE FROM crowd_notes WHERE name = ?", (name,))


def test_a_copy_collects_votes_but_cannot_change_the_live_hits(study, server, publish, run_in_directory, copy_study):
    ScriptedRater(server, publish("--task", "fluency")).start_session().finish_session()
    copy, expected = copy_study(), get_open_hit_ids(server)
    assert "Collected 4 new votes" in run_in_directory(copy, "collect").stdout
    Study(copy).update_settings({"crowd": {"items": 1}})
    for arguments in (["publish-hits"], ["collect", "--close"]):
        assert f"belong to {study.path}" in run_in_directory(copy, *arguments, ok=False).stderr
    assert "Published 0 new HITs" in run_in_directory(study.path, "publish-hits").stdout
    assert get_open_hit_ids(server) == expected != set()


def test_a_copy_made_before_publishing_needs_its_own_id(study, server, run_in_directory, copy_study):
    copy = create_study(copy_study(), seed=1)
    run_in_directory(study.path, "publish-hits")
    expected = get_open_hit_ids(server)
    assert "set a new `id`" in run_in_directory(copy.path, "publish-hits", ok=False).stderr
    copy.update_settings({"id": "0123456789abcdef"})
    assert "Published 4 new HITs" in run_in_directory(copy.path, "publish-hits").stdout
    assert get_open_hit_ids(server) > expected


def test_a_copy_cannot_change_the_prolific_study(prolific, submission, run_in_directory, copy_study):
    copy = Study(copy_study())
    run_in_directory(copy.path, "collect", "--close", ok=False)
    copy.update_settings({"id": "0123456789abcdef"})
    assert (
        "when the study was published"
        in run_in_directory(copy.path, "publish-hits", "--prolific", "--yes", ok=False).stderr
    )
    assert prolific.study["status"] == "ACTIVE"


def test_a_copy_on_another_server_does_not_adopt_the_prolific_study(prolific, publish, command, copy_study, tmp_path):
    copy, options = copy_study(), ("--prolific", "--yes")
    publish(*options, "--task", "fluency")
    other_server = RatingServer(tmp_path / "other-server")
    with closing(other_server.store), serve_in_background(AppContext(other_server.store, KEYS)) as background_server:
        result = command(
            "evalkit", "publish-hits", "--study", copy, "--server", background_server.url, *options, ok=False
        )
    assert "sends raters to another server" in result.stderr
    assert prolific.study["total_available_places"] == 2


def test_a_moved_or_restored_study_keeps_its_hits(study, server, run_in_directory, copy_study, tmp_path):
    unpublished_backup = copy_study("backup")
    run_in_directory(study.path, "publish-hits")
    expected = get_open_hit_ids(server)
    restore_backup(unpublished_backup, study.path)
    assert "Published 0 new HITs" in run_in_directory(study.path, "publish-hits").stdout
    directory = study.path
    for copy_then_delete in (False, True):
        destination = tmp_path / f"moved-{copy_then_delete}"
        if copy_then_delete:
            shutil.copytree(directory, destination)
            shutil.rmtree(directory)
        else:
            directory.rename(destination)
        directory = destination
        assert "Published 0 new HITs" in run_in_directory(directory, "publish-hits").stdout
    assert get_open_hit_ids(server) == expected


def test_a_restored_backup_resumes_a_study_that_was_closed_later(
    study, prolific, submission, run_in_directory, copy_study
):
    backup = copy_study("backup")
    run_in_directory(study.path, "collect", "--close")
    restore_backup(backup, study.path)
    run_in_directory(study.path, "publish-hits", "--prolific")
    assert (prolific.has_open_slot(), prolific.study["total_available_places"]) == (True, 2)


@pytest.mark.parametrize(
    ("options", "other_options", "message"),
    [
        ([], ["--close-early"], "published with --design paper, and must finish"),
        (["--close-early"], [], "published with --design paper --close-early"),
        (["--design", "adaptive", "--wave", 24], [], "published with --design adaptive"),
        (["--design", "adaptive", "--wave", 24], ["--design", "adaptive", "--wave", 32], "published with --wave 24"),
    ],
)
def test_a_backup_made_before_publishing_keeps_the_design(
    study, server, run_in_directory, copy_study, monkeypatch, options, other_options, message
):
    monkeypatch.setattr(CollectionRunner, "watch_collection", lambda self, state: state)
    backup = copy_study("backup")
    run_in_directory(study.path, "publish-hits", *options)
    expected = get_open_hit_ids(server)
    restore_backup(backup, study.path)
    assert message in run_in_directory(study.path, "publish-hits", *other_options, ok=False).stderr
    assert "Published 0 new HITs" in run_in_directory(study.path, "publish-hits", *options).stdout
    assert get_open_hit_ids(server) == expected


def test_a_backup_made_before_publishing_recovers_the_stopping_rule(study, run_in_directory, copy_study, monkeypatch):
    """The rule is for a family of two comparisons, which the second command's options do not imply."""
    monkeypatch.setattr(CollectionRunner, "watch_collection", lambda self, state: state)
    backup = copy_study("backup")
    run_in_directory(study.path, "publish-hits", "--design", "adaptive", "--wave", 24, "--task", "coherence")
    original_registrations = read_registrations(study, Origin.HUMAN)
    restore_backup(backup, study.path)
    run_in_directory(study.path, "publish-hits", "--design", "adaptive")
    ((group_id, registration),) = read_registrations(study, Origin.HUMAN).items()
    assert registration.rule == original_registrations[group_id].rule
    assert registration.rule.wave == 24


def test_a_new_host_name_does_not_make_the_directory_a_copy(study, run_in_directory, monkeypatch):
    run_in_directory(study.path, "publish-hits")
    monkeypatch.setattr(platform, "node", lambda: "new-container")
    assert "Published 0 new HITs" in run_in_directory(study.path, "publish-hits").stdout


def test_another_machine_takes_over_on_request_and_stops_the_old_watcher(
    study, server, run_in_directory, copy_study, monkeypatch
):
    watcher = create_runner(study, MTurkClient(server.url, server.keys))
    watcher.start_collection(bool)
    copy = copy_study()
    with monkeypatch.context() as patch:
        patch.setattr(platform, "node", lambda: "other-machine")
        assert "add --take-over" in run_in_directory(copy, "publish-hits", ok=False).stderr
        assert "Published 0 new HITs" in run_in_directory(copy, "publish-hits", "--take-over").stdout
        run_in_directory(copy, "collect", "--close")
    with pytest.raises(InputError, match="--take-over"):
        watcher.run_step()
    assert get_open_hit_ids(server) == set()


def test_a_format_1_study_is_protected_from_its_first_status(study, server, run_in_directory, copy_study):
    run_in_directory(study.path, "publish-hits")
    delete_server_metadata(server)
    delete_study_metadata(study.path, "owner")
    run_in_directory(study.path, "status")
    run_in_directory(copy_study(), "collect", "--close", ok=False)
    assert "Published 0 new HITs" in run_in_directory(study.path, "publish-hits").stdout


def test_a_diverged_copy_does_not_close_hits_that_have_no_owner(study, server, run_in_directory, copy_study):
    copy = create_study(copy_study(), seed=1)
    run_in_directory(study.path, "publish-hits")
    expected = get_open_hit_ids(server)
    delete_server_metadata(server)
    assert "is a copy" in run_in_directory(copy.path, "publish-hits", ok=False).stderr
    assert get_open_hit_ids(server) == expected


def test_the_server_stores_no_path_and_no_system_name(study, server, run_in_directory):
    run_in_directory(study.path, "publish-hits")
    document = create_study_client(study, server.url, server.keys).fetch_document("OWNER")
    assert document.value
    assert study.path.parent.name not in str(document.value)
    designs = create_study_client(study, server.url, server.keys).fetch_document("DESIGNS").value
    assert designs
    assert not [system for system in SYSTEMS if system in str(designs)]


@pytest.mark.parametrize("is_listed", [True, False], ids=["listed", "still processing"])
def test_a_copy_or_a_backup_pays_only_the_difference(
    study, prolific, submission, run_in_directory, copy_study, is_listed
):
    copy, backup = copy_study(), copy_study("backup")
    run_in_directory(study.path, "pay", "--yes", "--bonus", "0.50")
    if not is_listed:
        prolific.submissions[submission]["bonuses"].clear()
    run_in_directory(copy, "pay", "--yes", "--bonus", "0.50")
    restore_backup(backup, study.path)
    run_in_directory(study.path, "pay", "--yes", "--bonus", "0.50")
    assert get_bonuses(prolific) == [50]
    run_in_directory(copy, "pay", "--yes", "--bonus", "0.75")
    assert get_bonuses(prolific) == [50, 25]


def test_a_copy_does_not_repeat_a_payment_whose_response_was_lost(
    study, prolific, submission, run_in_directory, copy_study
):
    copy = copy_study()
    prolific.fault = lambda name: "fail" if name == PAY_REQUEST else None
    for directory in (study.path, copy):
        assert "not sent again" in run_in_directory(directory, "pay", "--yes", "--bonus", "0.50", ok=False).stderr
    assert prolific.requests.count(PAY_REQUEST) == 1


def test_two_copies_that_confirm_at_the_same_time_pay_once(
    study, prolific, submission, run_in_directory, copy_study, monkeypatch
):
    run_in_directory(study.path, "pay", "--yes")
    copy = copy_study()

    def pay_from_copy(question):
        monkeypatch.setattr(collect, "prompt_for_confirmation", lambda question: True)
        run_in_directory(copy, "pay", "--bonus", "0.50")
        return True

    monkeypatch.setattr(collect, "prompt_for_confirmation", pay_from_copy)
    assert "at the same time" in run_in_directory(study.path, "pay", "--bonus", "0.50", ok=False).stderr
    assert get_bonuses(prolific) == [50]


@pytest.mark.parametrize("remaining_record", ["prolific", "study", "format 1 table"])
def test_any_one_record_prevents_a_second_payment(
    study, server, prolific, submission, run_in_directory, remaining_record
):
    run_in_directory(study.path, "pay", "--yes", "--bonus", "0.50")
    delete_server_metadata(server)
    if remaining_record != "prolific":
        prolific.submissions[submission]["bonuses"].clear()
    if remaining_record != "study":
        delete_study_metadata(study.path, "bonus totals")
    if remaining_record == "format 1 table":
        with study.open_database() as connection:
            connection.execute("INSERT INTO bonuses VALUES (?, 50, 0, ?, 1)", (submission, time.time()))
    run_in_directory(study.path, "pay", "--yes", "--bonus", "0.50")
    assert get_bonuses(prolific) == [50]


def test_a_metadata_write_whose_response_was_lost_succeeds_on_retry(study, proxy):
    proxy.fault = lambda name: "lose" if name == "PutMetadata" and proxy.requests.count(name) == 1 else None
    client = create_study_client(study, proxy.url, KEYS)
    client.fetch_document("TEST").write_value({"amounts": [1, 2.5]})
    assert client.fetch_document("TEST").value == {"amounts": [1, 2.5]}


def test_a_server_of_an_earlier_release_is_named(study, run_in_directory, monkeypatch):
    monkeypatch.delitem(requester_api.OPERATIONS, "GetMetadata")
    assert "Upgrade the kit there" in run_in_directory(study.path, "publish-hits", ok=False).stderr
