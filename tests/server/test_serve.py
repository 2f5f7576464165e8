"""`evalkit serve` as a process."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import takewhile
from types import SimpleNamespace

import pytest

from evalkit.collection.mturk import MTurkClient
from evalkit.protocol.credentials import Credentials
from tests.server.hits import HIT_PARAMETERS, HIT_TYPE, open_preview


@contextmanager
def run_server_process(directory, stop_signal):
    """Yield the server's startup output and its URL, then send `stop_signal`."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("EVALKIT_")}
    arguments = [sys.executable, "-m", "evalkit", "serve", "--data", directory, "--port", "0"]
    with subprocess.Popen(
        arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            output = ""
            while "Serving" not in output and process.poll() is None:
                output += process.stdout.readline()
            yield output, output.split()[-1]
        finally:
            process.send_signal(stop_signal)
        assert process.stdout.read() == ""  # no request is logged
    assert process.returncode == (-stop_signal if stop_signal == signal.SIGKILL else 0)


@pytest.mark.slow
def test_keys_are_not_logged_and_an_acknowledged_answer_survives_a_kill(tmp_path):
    with run_server_process(tmp_path, signal.SIGKILL) as (output, url):
        credentials = Credentials.read_file(tmp_path / "keys.env")
        assert credentials.secret_key not in output
        assert credentials.access_key not in output
        assert str(tmp_path / "keys.env") in output
        assert (tmp_path / "keys.env").stat().st_mode & 0o077 == 0
        hit = MTurkClient(url, credentials).call_operation("create_hit", **HIT_TYPE | HIT_PARAMETERS)["HIT"]
        open_preview(SimpleNamespace(url=url), hit).post_action("agree").submit_form(word="kept")
    with run_server_process(tmp_path, signal.SIGTERM) as (output, url):
        assert credentials.secret_key not in output
        (assignment,) = MTurkClient(url, credentials).iterate_results(
            "list_assignments_for_hit", "Assignments", HITId=hit["HITId"]
        )
    assert "kept" in assignment["Answer"]
    assert b"kept" in (tmp_path / "server.sqlite").read_bytes()  # a clean stop checkpoints the log


@pytest.mark.slow
def test_new_keys_are_shown_once_on_a_terminal(tmp_path, monkeypatch):
    monkeypatch.delenv("EVALKIT_ACCESS_KEY")
    monkeypatch.delenv("EVALKIT_SECRET_KEY")

    def read_startup_output():
        controller_fd, terminal_fd = pty.openpty()
        arguments = [sys.executable, "-m", "evalkit", "serve", "--data", tmp_path, "--port", "0"]
        with os.fdopen(controller_fd) as controller, subprocess.Popen(arguments, stdout=terminal_fd) as process:
            os.close(terminal_fd)
            try:
                return "".join(takewhile(lambda line: not line.startswith("Serving"), controller))
            finally:
                process.kill()

    first_output, second_output = read_startup_output(), read_startup_output()
    credentials = Credentials.read_file(tmp_path / "keys.env")
    assert credentials.format_environment() in first_output
    assert credentials.secret_key not in second_output


def test_incomplete_key_pair_and_port_in_use_are_rejected(command, server, tmp_path, monkeypatch):
    arguments = ("evalkit", "serve", "--data", tmp_path / "data", "--port", server.url.rpartition(":")[2])
    assert "Cannot listen" in command(*arguments, ok=False).stderr
    monkeypatch.delenv("EVALKIT_SECRET_KEY")
    assert "EVALKIT_SECRET_KEY is not set" in command(*arguments, ok=False).stderr
