"""Invalid, oversized and unauthorized requests to a server on loopback."""

import json
import sqlite3
import time
from types import SimpleNamespace

import httpx
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

from cntrl.common.errors import InputError
from evalkit.collection.mturk import MTurkClient
from evalkit.protocol.questions import build_html_question
from evalkit.server import requester_api
from evalkit.server.store import ServerStore
from tests.collection.raters import ScriptedRater
from tests.server.hits import HIT_PARAMETERS, HIT_TYPE, create_hit, open_preview


def sign_request(server, operation, body):
    request = AWSRequest("POST", server.url + "/", {"X-Amz-Target": requester_api.TARGET_PREFIX + operation}, body)
    credentials = Credentials(server.keys.access_key, server.keys.secret_key)
    SigV4Auth(credentials, "mturk-requester", "us-east-1").add_auth(request)
    return dict(request.headers)


def post_request(server, headers, body):
    response = httpx.post(server.url, headers=headers, content=body, trust_env=False, verify=False)
    return response.status_code, response.json().get("__type")


def test_invalid_expired_or_modified_signature_is_rejected(server, monkeypatch):
    for credentials in ({"secret_key": "invalid"}, {"access_key": "invalid"}):
        with pytest.raises(ClientError) as error_info:
            server.create_client(**credentials).get_account_balance()
        assert error_info.value.response["ResponseMetadata"]["HTTPStatusCode"] == 403

    body = json.dumps(HIT_TYPE | HIT_PARAMETERS).encode()
    headers = sign_request(server, "CreateHIT", body)
    unsigned_headers = {"X-Amz-Target": headers["X-Amz-Target"]}
    retargeted_headers = headers | {"X-Amz-Target": requester_api.TARGET_PREFIX + "ListHITs"}
    assert post_request(server, unsigned_headers, body) == (403, "MissingAuthenticationTokenException")
    assert post_request(server, headers, body.replace(b"0.1", b"9.1")) == (403, "InvalidSignatureException")
    assert post_request(server, retargeted_headers, body) == (403, "InvalidSignatureException")
    with monkeypatch.context() as patch:
        patch.setattr(requester_api, "time", SimpleNamespace(time=lambda: time.time() + 310))
        assert post_request(server, headers, body) == (403, "InvalidSignatureException")
    assert server.list_hits() == []
    assert post_request(server, headers, body) == (200, None)


def test_oversized_or_malformed_body_is_rejected(server):
    body = b" " * (requester_api.MAX_BODY_BYTES + 1)
    headers = sign_request(server, "ListHITs", body)
    assert post_request(server, headers, body)[0] == 413
    assert post_request(server, headers, iter([body]))[0] == 413  # without Content-Length
    for body in (b"[" * 100_000, b"\xff", b"null", b'{"HITId": 3}'):
        assert post_request(server, sign_request(server, "GetHIT", body), body) == (400, "RequestError")

    hit = create_hit(server.create_client())
    rater = ScriptedRater(server, f"/mturk/preview?groupId={hit['HITGroupId']}").post_action("agree")
    assert rater.submit_form(essay="x" * 300_000).page.status_code == 413
    assert rater.reload_page().submit_form(essay="x" * 200_000).page.status_code == 200


@pytest.mark.parametrize("entity", ['"aaaaaaaaaa"', 'SYSTEM "no-such-file.txt"'])
def test_xml_entities_are_rejected(server, entity):
    question = f"<!DOCTYPE q [<!ENTITY e {entity}>]>" + build_html_question("x").replace("<![CDATA[x]]>", "&e;")
    with pytest.raises(ClientError, match="entities are not allowed"):
        create_hit(server.create_client(), Question=question)


def test_answer_to_another_raters_assignment_is_rejected(server, publish, evalkit, votes):
    link = publish("--task", "fluency")
    owner, other_rater = ScriptedRater(server, link).start_session(), ScriptedRater(server, link).start_session()
    foreign_form = {"assignmentId": owner.frame_query["assignmentId"], "choice": "a"}
    server.advance_clock(20)
    assert other_rater.open_page("/mturk/externalSubmit", foreign_form).page.status_code == 403

    ((name, value),) = owner.http.cookies.items()
    for cookie in ({}, {name: f"{owner.frame_query['workerId']}.{'0' * 30}"}):
        other_rater.http.cookies = cookie
        assert other_rater.open_page("/mturk/externalSubmit", foreign_form).page.status_code == 403
    other_rater.http.cookies = {name: value}
    other_rater.open_page("/mturk/externalSubmit", foreign_form, headers={"Sec-Fetch-Site": "cross-site"})
    assert other_rater.page.status_code == 403
    evalkit("collect")
    assert votes() == []


def test_invalid_links_are_rejected(server, publish):
    link = publish("--task", "fluency")
    pool_id = link.split("/")[-2]
    for invalid_url in (link[:-1] + "x", f"/projects/{pool_id}/tasks", f"/prolific/{pool_id}", f"/work/{pool_id}"):
        assert ScriptedRater(server, invalid_url).page.status_code in (403, 404)
    assert "Nothing to rate" in ScriptedRater(server, f"/projects/{server.list_hits()[0]['HITTypeId']}/tasks").page.text


def test_new_raters_are_rate_limited(server):
    client = MTurkClient(server.url, server.keys)
    client.call_operation("put_policy", Study="S", Policy={"tasks": {}, "consent": "Hello", "arrivals_per_minute": 2})
    link = client.call_operation("get_activity", Study="S")["Activity"]["invitation"]
    raters = [ScriptedRater(server, link) for _ in range(3)]
    assert [rater.page.status_code for rater in raters] == [200, 200, 429]
    assert raters[0].open_page(link).page.status_code == 200
    server.advance_clock(61)
    assert raters[2].open_page(link).page.status_code == 200


def test_forged_prolific_ids_are_rejected(server, prolific, publish):
    publish("--prolific", "--yes", "--task", "fluency")
    (submission_id, url), (other_submission_id, _) = prolific.start_submission(), prolific.start_submission()
    participant_id = prolific.submissions[submission_id]["participant"]
    forged_urls = [
        url.replace(participant_id, "0" * 24),
        url.replace(submission_id, "0" * 24),
        url.replace(submission_id, other_submission_id),
        url.replace(submission_id, "../studies"),
        url.replace(prolific.study["id"], "0" * 24),
        prolific.study["external_study_url"],
    ]
    assert {ScriptedRater(server, forged_url).page.status_code for forged_url in forged_urls} == {403}
    prolific.fault = lambda name: "fail"
    assert ScriptedRater(server, url).page.status_code == 503
    prolific.fault = lambda name: None
    assert "Before you start" in ScriptedRater(server, url).page.text
    assert {ScriptedRater(server, forged_url).page.status_code for forged_url in forged_urls} == {403}


@pytest.mark.slow
def test_secrets_and_ip_addresses_are_not_stored_or_logged(
    server, prolific, study, evalkit, publish, caplog, monkeypatch
):
    link = publish("--task", "fluency")
    processes = [evalkit("publish-hits", "--server", server.url, "--prolific", "--yes", "--task", "fluency")]
    submission_id, url = prolific.start_submission()
    rater = ScriptedRater(server, url)
    rater.http.headers["X-Forwarded-For"] = "203.0.113.77"
    prolific.end_submission(submission_id, rater.start_session().finish_session().completion_code)
    processes += [evalkit("status", "--json"), evalkit("collect", "--csv", study.path / "results.csv")]
    processes += [evalkit("pay", "--yes"), evalkit("report")]
    monkeypatch.setenv("PROLIFIC_API_TOKEN", prolific.TOKEN + "-mistyped")
    processes.append(evalkit("pay", ok=False))

    paths = [*study.path.rglob("*"), *server.directory.rglob("*")]
    logged_text = caplog.text + "".join(process.stdout + process.stderr for process in processes)
    stored_bytes = b"".join(path.read_bytes() for path in paths if path.is_file()) + logged_text.encode()
    secrets = [server.keys.secret_key, server.keys.access_key, prolific.TOKEN, link.split("/")[-1]]
    personal_data = ["203.0.113.77", prolific.submissions[submission_id]["participant"]]
    assert [value for value in secrets + personal_data if value.encode() in stored_bytes] == []


def test_locked_corrupt_or_newer_database_is_rejected(tmp_path):
    store = ServerStore.open(tmp_path)
    with pytest.raises(InputError, match="Another server"):
        ServerStore.open(tmp_path)
    store.close()
    with sqlite3.connect(tmp_path / "server.sqlite") as connection:
        connection.execute("PRAGMA user_version = 99")
    connection.close()
    with pytest.raises(InputError, match="later release"):
        ServerStore.open(tmp_path)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/server.sqlite").write_text("not a database" * 100)
    with pytest.raises(InputError, match="Restore it"):
        ServerStore.open(tmp_path / "other")


def test_vote_that_cannot_be_saved_is_not_acknowledged(server):
    hit = create_hit(server.create_client())
    rater = open_preview(server, hit).post_action("agree")
    server.store.execute("PRAGMA max_page_count = 1")  # a full disk
    assert rater.submit_form(essay="x" * 100_000).page.status_code == 503
    server.store.execute("PRAGMA max_page_count = 1000000")
    assert rater.reload_page().submit_form(essay="x" * 100_000).page.status_code == 200
    assert server.create_client().list_assignments_for_hit(HITId=hit["HITId"])["NumResults"] == 1
