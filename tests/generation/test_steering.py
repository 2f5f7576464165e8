import io
import re

import pytest

from cntrl.text.keywords import contains_keyword

pytestmark = pytest.mark.slow

PROMPT = "Nora took the cat to the lake."


@pytest.fixture
def run_steer(tiny, command, monkeypatch):
    """Run `cntrl steer` on input lines. Returns the continuation, the (number, sentence) proposals and stderr."""

    def run_with_input(*input_lines):
        monkeypatch.setattr("sys.stdin", io.StringIO("".join(line + "\n" for line in input_lines)))
        monkeypatch.setenv("COLUMNS", "500")
        result = command("cntrl", "steer", PROMPT, "--model", tiny / "model", "--knowledge", tiny / "facts.tsv")
        continuation = result.stdout.strip().removeprefix(PROMPT).strip()
        return continuation, re.findall(r"(\d) of 5  (.*)", result.stderr), result.stderr

    return run_with_input


def test_accepting_keeps_the_proposed_sentences(run_steer):
    continuation, proposals, stderr = run_steer("", "", "", "")
    assert continuation == " ".join(sentence for _, sentence in proposals)
    assert len(re.findall(r"keywords .*\(predicted\)\nknowledge ", stderr)) == 4


def test_regenerating_keeps_the_users_keywords(run_steer):
    continuation, proposals, _ = run_steer("strong", "r", "", "q")
    assert [number for number, _ in proposals] == list("2223")
    assert continuation == proposals[2][1]
    assert contains_keyword(continuation, "strong")


def test_going_back_proposes_the_previous_sentence_again(run_steer):
    continuation, proposals, stderr = run_steer("b", "", "b", "wet", "")
    assert "first sentence after yours" in stderr
    assert [number for number, _ in proposals] == list("223223")
    assert proposals[3] == proposals[0]
    assert continuation == proposals[4][1]


def test_invalid_keyword_is_reported_and_the_loop_continues(run_steer):
    continuation, proposals, stderr = run_steer("[/bold]:", "")
    assert "cannot be a keyword" in stderr
    assert continuation == proposals[0][1]
