"""User text reaches the terminal as text."""

import json
import re
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text

from cntrl.common.console import EscapingConsole
from cntrl.common.escaping import escape_control_characters, escape_standard_streams, redirect_user_code_output
from cntrl.common.progress import console_output, track_progress

NAME = "\x1b[35m[/b]:cat:\x1b]2;x\x07\x9b2J\u202e\x08z"
ESCAPED_NAME = r"\x1b[35m[/b]:cat:\x1b]2;x\x07\x9b2J\u202e\x08z"


@pytest.fixture(autouse=True)
def _force_terminal(monkeypatch):
    for variable, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}.items():
        monkeypatch.setenv(variable, value)


def assert_name_is_escaped(output):
    without_styles = re.sub(r"\x1b\[[01]m", "", output)  # the table's own bold
    assert ESCAPED_NAME in output and not re.search("[\x1b\x07\x08\x9b\u202e]", without_styles)


@given(st.text(st.characters(max_codepoint=0x2070)))
def test_only_tabs_and_line_ends_remain(text):
    escaped = escape_control_characters(text)
    assert {character for character in escaped.replace("\r\n", "\n") if unicodedata.category(character) == "Cc"} <= {
        "\t",
        "\n",
    }
    assert escape_control_characters(escaped) == escaped


def test_ordinary_text_is_unchanged():
    text = "naïve\t👩\u200d💻 می\u200cروم שלום\u200f C:\\new [b]\r\n"
    assert escape_control_characters(text) == text


def test_system_name_is_escaped_in_table_and_exact_in_json(command, tmp_path):
    path = tmp_path / "stories.jsonl"
    path.write_text(json.dumps({"system": NAME, "story": "Ann sang. We left."}))
    table = command("evalkit", "metrics", path).stdout
    assert_name_is_escaped(table)
    assert r"\x1b[1m" not in table
    output = command("evalkit", "metrics", path, "--json").stdout
    assert output.replace("\n", "").isprintable() and json.loads(output)["systems"][0]["name"] == NAME


@pytest.mark.parametrize("arguments", [("cntrl", "generate", "--prompts"), ("evalkit", "metrics")])
def test_file_name_is_escaped_in_error(command, arguments):
    assert_name_is_escaped(command(*arguments, NAME, ok=False).stderr)


@pytest.mark.parametrize("program", ["cntrl", "evalkit"])
def test_usage_error_has_no_control_characters(command, program):
    assert command(program, "--" + NAME, ok=False).stderr.replace("\n", "").isprintable()


def test_console_keeps_its_styles_and_escapes_content(capsys):
    with escape_standard_streams():
        EscapingConsole().print(Text("a\x1b[2J", style="bold"))
    assert capsys.readouterr().out == "\x1b[1ma\\x1b[2J\x1b[0m\n"


def test_progress_bar_escapes_label_and_messages(capsys):
    with escape_standard_streams(), console_output(True), track_progress(NAME, 1):
        print("message", NAME, file=sys.stderr)
    output = capsys.readouterr().err
    assert f"message {ESCAPED_NAME}" in output and output.count(ESCAPED_NAME) > 1
    assert "\x1b[35m[" not in output and "\x1b]" not in output


def test_user_code_writes_unescaped_to_standard_error(capsys):
    with escape_standard_streams(), redirect_user_code_output():
        print("\r50%", end="")
    assert capsys.readouterr() == ("", "\r50%")
