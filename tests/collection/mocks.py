"""Loopback services with injectable faults: a proxy for the rating server, and a fake Prolific."""

import json
import re
import secrets
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TIMESTAMP = "2027-01-01T12:00:00Z"


class MockService:
    """An HTTP server with fault injection.

    `fault(request_name)` returns None, "throttle", "fail" (no effect), "fail after" (takes effect, then HTTP 502) or
    "lose" (takes effect, with no response).
    """

    def __init__(self):
        self.fault = lambda name: None
        self.requests = []
        self.lock = threading.RLock()
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle_method(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                name = service.get_request_name(self)
                service.requests.append(name)
                fault = service.fault(name)
                if fault in ("throttle", "fail"):
                    status, response_body = service.THROTTLED if fault == "throttle" else (503, b"<html>Down</html>")
                else:
                    status, response_body = service.handle_request(self, body)
                if fault == "fail after":
                    status, response_body = 502, b"Bad gateway"
                if fault == "lose":
                    self.close_connection = True
                    return
                self.send_response(status)
                self.send_header("Content-Length", str(len(response_body)))
                self.end_headers()
                self.wfile.write(response_body)

            do_GET = do_POST = do_PATCH = handle_method

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class FaultProxy(MockService):
    THROTTLED = 400, b'{"__type": "ThrottlingException", "message": "Rate exceeded"}'

    def __init__(self, target):
        self.target = urlsplit(target).netloc
        super().__init__()

    def get_request_name(self, request):
        return request.headers.get("X-Amz-Target", "").rpartition(".")[2]

    def handle_request(self, request, body):
        connection = HTTPConnection(self.target)
        connection.request(request.command, request.path, body, dict(request.headers))
        response = connection.getresponse()
        response_body = response.status, response.read()
        connection.close()
        return response_body


class ApiError(Exception):
    pass


class FakeProlific(MockService):
    """Written from Prolific's API documentation; the live service has not been tried."""

    TOKEN = "dummy-prolific-token"
    THROTTLED = 429, b'{"error": {"status": 429, "detail": "Too many requests"}}'
    FEE = 1 / 3
    """The account's rate, which the cost calculator uses."""

    def __init__(self):
        self.studies, self.submissions, self.orders = {}, {}, {}
        self.balance = 1_000_000
        self.study_fee_rate, self.study_tax_rate = self.FEE, 0
        self.stop_behavior = "refuse"
        """What raising a stopped study's slot count does: "restart", "refuse" or "ignore". The documents disagree."""
        self._is_stopped = False
        self.payments = []
        """(submission, cents) for every payment, rewards and bonuses alike."""
        self.filters = [
            *({"filter_id": f"other-{number}", "type": "range"} for number in range(3)),
            {"filter_id": "approval_rate", "type": "range"},
            {"filter_id": "approval_numbers", "type": "range"},
            {
                "filter_id": "current-country-of-residence",
                "type": "select",
                "choices": {"0": "United Kingdom", "1": "United States"},
            },
        ]
        super().__init__()

    @property
    def study(self):
        (study,) = self.studies.values()
        return study

    def has_open_slot(self):
        return self.study["status"] == "ACTIVE" and self._count_occupied_slots() < self.study["total_available_places"]

    def start_submission(self):
        """Let a new participant take a slot. Return the submission id and the URL that they are sent to."""
        assert self.has_open_slot()
        resource_id, participant_id = secrets.token_hex(12), secrets.token_hex(12)
        self.submissions[resource_id] = {"participant": participant_id, "status": "ACTIVE", "code": None, "bonuses": []}
        url = self.study["external_study_url"]
        for name, value in (
            ("PROLIFIC_PID", participant_id),
            ("STUDY_ID", self.study["id"]),
            ("SESSION_ID", resource_id),
        ):
            url = url.replace("{{%" + name + "%}}", value)
        return resource_id, url

    def end_submission(self, resource_id, code="NOCODE", status="AWAITING REVIEW"):
        is_submitted = status == "AWAITING REVIEW"
        actions = {entry["code"]: entry["actions"][0]["action"] for entry in self.study["completion_codes"]}
        self.submissions[resource_id] |= {
            "code": code if is_submitted else None,
            "status": status,
            "completed_at": TIMESTAMP if is_submitted else None,
            "return_requested": TIMESTAMP if actions.get(code) == "REQUEST_RETURN" else None,
        }
        if self._is_full():
            self.study["status"] = "AWAITING REVIEW"

    def release_submission(self, resource_id, status="RETURNED"):
        """Return or reject a submission that awaits review. A full study pauses itself (help article 360010963354)."""
        if self._is_full():
            self.study["status"] = "PAUSED"
        self.submissions[resource_id]["status"] = status

    def apply_transition(self, action):
        """The researcher's action on Prolific's site."""
        self._transition_study(self.study, action)

    def _is_full(self):
        submitted_count = sum(entry["status"] in ("AWAITING REVIEW", "APPROVED") for entry in self.submissions.values())
        return submitted_count >= self.study["total_available_places"]

    def get_request_name(self, request):
        return f"{request.command} {re.sub('[0-9a-f]{24}', 'ID', urlsplit(request.path).path.lstrip('/'))}"

    def handle_request(self, request, body):
        resource_id = next(iter(re.findall("[0-9a-f]{24}", urlsplit(request.path).path)), None)
        try:
            if request.headers["Authorization"] != f"Token {self.TOKEN}":
                raise ApiError(401, f"Bad credentials: {request.headers['Authorization']}")
            with self.lock:
                status, response_body = self._route_request(
                    self.get_request_name(request), resource_id, request.path, json.loads(body or "{}")
                )
        except ApiError as error:
            status, detail = error.args
            response_body = {"error": {"status": status, "title": "Error", "detail": detail}}
        return status, json.dumps(response_body).encode()

    def _route_request(self, name, resource_id, path, body):
        if resource_id and resource_id not in self.studies | self.submissions | self.orders:
            raise ApiError(404, "Not found")
        match name:
            case "GET filters/":
                return 200, {"results": self.filters}
            case "GET studies/":
                return 200, self._paginate(list(self.studies.values()), path)
            case "POST studies/":
                study = self._validate_study(body) | {"id": secrets.token_hex(12), "status": "UNPUBLISHED"}
                self.studies[study["id"]] = study
                return 201, study
            case "GET studies/ID/":
                return 200, self.studies[resource_id]
            case "PATCH studies/ID/":
                return 200, self._update_study(self.studies[resource_id], body)
            case "GET studies/ID/cost/":
                study = self.studies[resource_id]
                is_projected = "is_projected=true" in path
                rewards = study["reward"] * (
                    study["total_available_places"] if is_projected else self._count_occupied_slots()
                )
                fees = rewards * self.study_fee_rate
                amounts = {"rewards": rewards, "fees": fees, "tax": fees * self.study_tax_rate}
                return 200, {"rewards": {part: {"amount": cents, "currency": "USD"} for part, cents in amounts.items()}}
            case "POST study-cost-calculator/":
                return 200, {"total_cost": body["reward"] * body["total_available_places"] * (1 + self.FEE)}
            case "POST studies/ID/transition/":
                return 200, self._transition_study(self.studies[resource_id], body["action"])
            case "GET submissions/":
                rows = [
                    {
                        "id": resource_id,
                        "participant_id": entry["participant"],
                        "study_code": entry["code"],
                        "status": entry["status"],
                        "completed_at": entry.get("completed_at"),
                        "return_requested": entry.get("return_requested"),
                    }
                    for resource_id, entry in self.submissions.items()
                ]
                return 200, self._paginate(rows, path)
            case "GET submissions/ID/":
                entry = self.submissions[resource_id]
                detail = {
                    "entered_code": entry["code"],
                    "study_id": self.study["id"],
                    "bonus_payments": entry["bonuses"],
                }
                return 200, detail | {"id": resource_id, "participant": entry["participant"], "status": entry["status"]}
            case "POST submissions/bulk-approve/":
                for submission in body["submission_ids"]:
                    if self.submissions[submission]["status"] != "AWAITING REVIEW":
                        raise ApiError(400, "Not awaiting review")
                    self.submissions[submission]["status"] = "APPROVED"
                    self.payments.append((submission, self.study["reward"]))
                return 200, "The request to bulk approve has been made successfully."
            case "POST submissions/ID/transition/":
                if body["action"] != "REJECT" or len(body["message"]) < 100:
                    raise ApiError(400, {"message": ["At least 100 characters"]})
                self.release_submission(resource_id, "REJECTED")
                return 200, {}
            case "POST submissions/bonus-payments/":
                lines = [line.split(",") for line in body["csv_bonuses"].splitlines()]
                order = [(submission, round(float(amount) * 100)) for submission, amount in lines]
                self.orders[resource_id := secrets.token_hex(12)] = order
                return 201, {"id": resource_id, "amount": sum(cents for _, cents in order)}
            case "POST bulk-bonus-payments/ID/pay/":
                for submission, cents in self.orders[resource_id]:  # not idempotent
                    self.submissions[submission]["bonuses"].append(cents)
                    self.payments.append((submission, cents))
                return 202, "Paid"
        raise ApiError(404, "Not found")

    def _paginate(self, rows, path):
        query = dict(parse_qsl(urlsplit(path).query))
        page, size = int(query.get("page", 1)), 20
        if page > 1 and (page - 1) * size >= len(rows):
            raise ApiError(404, "Invalid page")
        query = "&".join(f"{name}={value}" for name, value in (query | {"page": page + 1}).items())
        next_url = f"{self.url}{urlsplit(path).path}?{query}" if page * size < len(rows) else None
        return {"results": rows[(page - 1) * size : page * size], "_links": {"next": {"href": next_url}}}

    def _validate_study(self, study):
        required = {"name", "description", "external_study_url", "prolific_id_option", "completion_codes"}
        if missing := required - study.keys():
            raise ApiError(400, {name: ["This field is required."] for name in missing})
        if study["reward"] * 60 / study["estimated_completion_time"] < 800:
            raise ApiError(400, "The reward is under the minimum of $8.00 an hour")
        filter_choices = {entry["filter_id"]: entry.get("choices", {}) for entry in self.filters}
        for entry in study["filters"]:
            if (
                entry["filter_id"] not in filter_choices
                or set(entry.get("selected_values", [])) - filter_choices[entry["filter_id"]].keys()
            ):
                raise ApiError(400, "Unknown filter")
        return study

    def _update_study(self, study, changes):
        if study["status"] != "UNPUBLISHED":
            added_count = changes.get("total_available_places", 0) - study["total_available_places"]
            if changes.keys() != {"total_available_places"} or added_count < 0:
                raise ApiError(400, "A published study cannot be changed")
            if self._is_stopped and self.stop_behavior == "refuse":
                raise ApiError(400, "A stopped study cannot be changed")
            self._reserve_funds(study, added_count)
            self._is_stopped &= self.stop_behavior != "restart"
            if added_count and study["status"] != "PAUSED" and not self._is_stopped:
                study["status"] = "ACTIVE"
        study |= self._validate_study(study | changes)
        return study

    def _transition_study(self, study, action):
        has_unreviewed = any(entry["status"] == "AWAITING REVIEW" for entry in self.submissions.values())
        stopped_status = "AWAITING REVIEW" if has_unreviewed else "COMPLETED"
        transitions = {
            ("UNPUBLISHED", "PUBLISH"): "ACTIVE",
            ("AWAITING REVIEW", "START"): "ACTIVE",
            ("ACTIVE", "PAUSE"): "PAUSED",
            ("PAUSED", "START"): "ACTIVE",
            ("ACTIVE", "STOP"): stopped_status,
            ("PAUSED", "STOP"): stopped_status,
        }
        if (study["status"], action) not in transitions or self._is_stopped:
            raise ApiError(400, f"Cannot {action} a study that is {study['status']}")
        if action == "PUBLISH":
            self._reserve_funds(study, study["total_available_places"])
        self._is_stopped = action == "STOP"
        study["status"] = transitions[study["status"], action]
        return study

    def _reserve_funds(self, study, slot_count):
        if (
            cost := slot_count * study["reward"] * (1 + self.study_fee_rate * (1 + self.study_tax_rate))
        ) > self.balance:
            raise ApiError(400, "Insufficient funds")
        self.balance -= cost

    def _count_occupied_slots(self):
        return sum(entry["status"] not in ("RETURNED", "TIMED-OUT", "REJECTED") for entry in self.submissions.values())
